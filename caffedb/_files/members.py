"""List and read the members of zip and tar files, with checks that zipfile and tarfile lack."""

import os
import re
import stat
import struct
import tarfile
import zipfile
import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, BinaryIO, NamedTuple

from caffedb._files.streams import (
    CHUNK_BYTES,
    ScratchFile,
    cut_short,
    damaged,
    decompress,
    decompressing,
)
from caffedb._format.arrays import MAX_RECORD_BYTES
from caffedb._util.files import file_version, is_hidden, reading, version_in
from caffedb._util.wording import printable, quoted
from caffedb.errors import DataError, StorageError

_ReadAt = Callable[[int, int], bytes]
"""A function that reads `size` bytes at an offset, and returns fewer only at the end."""

_MOST_NAME_LENGTH = 4096
_MOST_DEPTH = 100
_MOST_BYTES = 1 << 60
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")

_LOCAL_HEADER = struct.Struct("<26xHH")
_ENCRYPTED, _UTF_8 = 0x1, 0x800
_UNICODE_PATH = 0x7075
_MODULES = {
    zipfile.ZIP_STORED: "zlib",
    zipfile.ZIP_DEFLATED: "zlib",
    zipfile.ZIP_BZIP2: "bz2",
    zipfile.ZIP_LZMA: "lzma",
}
_BYTES_AT_ONCE = {zipfile.ZIP_BZIP2: 128, zipfile.ZIP_LZMA: 4096}
"""With these methods zipfile expands all that it reads, which can be a million times as much."""

_MOST_HEADER_BYTES = 1 << 20
_USUAL_PADDING_BYTES = 2 * tarfile.BLOCKSIZE + tarfile.RECORDSIZE
_MOST_PADDING_BYTES = 4 << 20
_GNU_FOLDER, _GNU_VOLUME = b"D", b"V"


class Member(NamedTuple):
    path: str
    """The path, with a slash after a folder. It is empty if the member only counts for limits."""
    offset: int
    size: int
    packed_size: int = 0
    """The compressed size, which like the next two fields only a zip file has."""
    method: int = 0
    checksum: int = 0
    file: int = 0
    """The number of the member's file, where an archive has several."""


def is_visible(path: str) -> bool:
    return not any(map(is_hidden, path.split("/")))


class ArchiveFile(ABC):
    """An archive file is opened for each read, so that threads and forks share nothing."""

    incomplete: str | None = None
    has_legacy_folders = False
    """Whether the name of a folder is in a code page that the file does not state."""

    def __init__(self, name: str) -> None:
        self.name, self.path = printable(name), os.path.abspath(name)
        self._version = file_version(name)

    @abstractmethod
    def members(self) -> Iterator[Member]: ...

    @abstractmethod
    def chunks(self, member: Member, size: int) -> Iterator[bytes]: ...

    @contextmanager
    def _opened(self) -> Iterator[BinaryIO]:
        with reading(self.name), open(self.path, "rb") as file:
            if version_in(os.fstat(file.fileno())) != self._version:
                raise StorageError(f"{self.name} has changed since it was listed; start again")
            yield file


def _member_path(name: str, *, is_folder: bool, is_special: bool) -> str:
    """Return a member's name without `./` and doubled slashes, or "" if it is to be passed over."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    path = "/".join(parts)
    leads_outside = ".." in parts or (parts and _ABSOLUTE.match(name))
    if leads_outside or len(name) > _MOST_NAME_LENGTH or len(parts) > _MOST_DEPTH or "\0" in name:
        raise DataError(
            f"{quoted(name[:100])} leads outside the archive, or is no path of up to "
            f"{_MOST_NAME_LENGTH:,} characters and {_MOST_DEPTH} levels; pack the files again "
            "under plain, relative names"
        )
    if is_special and is_visible(path):
        raise DataError(
            f"{quoted(path)} is a link, a device, a pipe or a sparse file; pack plain files, "
            "as `tar --dereference --hard-dereference` and `zip` without -y do"
        )
    return "" if is_special else path + ("/" if is_folder and parts else "")


class Zip(ArchiveFile):
    def members(self) -> Iterator[Member]:
        with self._opened() as file:
            try:
                with zipfile.ZipFile(file) as archive:
                    entries, end = archive.infolist(), archive.start_dir
            except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error) as error:
                raise DataError(
                    f"the archive is cut short, damaged or one part of several ({error}); "
                    "download or copy it again, whole"
                ) from None
        _check_no_overlap(entries, end)
        for entry in entries:
            name, is_link = self._name_of(entry), stat.S_ISLNK(entry.external_attr >> 16)
            if path := _member_path(name, is_folder=name.endswith("/"), is_special=is_link):
                _check_readable(entry, path)
                sizes = entry.file_size, entry.compress_size
                yield Member(path, entry.header_offset, *sizes, entry.compress_type, entry.CRC)

    def _name_of(self, entry: zipfile.ZipInfo) -> str:
        """Return the name that `unzip` shows. macOS writes UTF-8 without saying so."""
        name = entry.orig_filename
        if not entry.flag_bits & _UTF_8 and (entry.extra or not name.isascii()):
            try:
                name = _unicode_path(name.encode("cp437"), entry.extra).decode()
            except UnicodeError:
                # In Shift-JIS and GBK, a backslash may be half a letter.
                name = name if "/" in name else name.replace("\\", "/")
                self.has_legacy_folders |= not name.rpartition("/")[0].isascii()
                return name
        return name.replace("\\", "/")

    def chunks(self, member: Member, size: int) -> Iterator[bytes]:
        """Yield a member without a `ZipFile`, which holds every entry and one offset for forks."""
        entry = zipfile.ZipInfo()
        entry.filename, entry.compress_type, entry.CRC = member.path, member.method, member.checksum
        entry.file_size, entry.compress_size = member.size, member.packed_size
        with self._opened() as file, decompressing(_MODULES[member.method], "the file"):
            file.seek(member.offset)
            file.seek(sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))), os.SEEK_CUR)
            most = _BYTES_AT_ONCE.get(member.method, member.packed_size)
            packed: Any = SimpleNamespace(read=lambda count: file.read(min(count, most)))
            stream = zipfile.ZipExtFile(packed, "r", entry)
            while chunk := stream.read1(size):
                yield chunk


def _unicode_path(stored: bytes, extra: bytes) -> bytes:
    """Return the name in Info-ZIP's field if it is current. zipfile reads it from Python 3.12."""
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH and field[:5] == struct.pack("<BI", 1, zlib.crc32(stored)):
            return field[5:] or stored
    return stored


def _check_no_overlap(entries: list[zipfile.ZipInfo], end: int) -> None:
    """Raise if members share their bytes, with which they could expand without any bound."""
    for entry in sorted(entries, key=lambda entry: -entry.header_offset):
        last_start = end - entry.compress_size - _LOCAL_HEADER.size
        if not 0 <= entry.header_offset <= last_start or entry.file_size > _MOST_BYTES:
            raise damaged("the archive", f"{quoted(entry.filename)} overlaps another part of it")
        end = entry.header_offset


def _check_readable(entry: zipfile.ZipInfo, path: str) -> None:
    if entry.flag_bits & _ENCRYPTED:
        raise DataError(f"{quoted(path)} is encrypted; unpack the archive with its password")
    if entry.compress_type not in _MODULES:
        raise DataError(
            f"{quoted(path)} is compressed in another way than deflate, bzip2 or LZMA, such as "
            "Deflate64; unpack the archive first"
        )


class Tar(ArchiveFile):
    def members(self, within: Member | None = None) -> Iterator[Member]:
        """Yield the members of this tar, or those of a plain tar `within` it."""
        start, end = (within.offset, within.offset + within.size) if within else (0, _MOST_BYTES)
        with self.reader() as read:
            headers: Any = _HeaderReader(read, start, end)
            try:
                archive: Any = tarfile.TarFile(fileobj=headers, encoding="utf-8")
                is_empty = archive.firstmember is None  # Python 3.10 would seek before the start.
                while not is_empty and (entry := archive.next()):
                    archive.members.clear()  # There may be millions.
                    headers.allowance = _MOST_HEADER_BYTES
                    yield _tar_member(entry, headers.last)
            except DataError:
                raise
            except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as e:
                raise cut_short() if headers.is_at_the_end else damaged("the archive", e) from None
            self._check_end(read(archive.offset, min(end - archive.offset, _MOST_PADDING_BYTES)))

    def _check_end(self, rest: bytes) -> None:
        """Raise for a cut or a bad header, and note a stopped download. tarfile sees an end."""
        if len(rest) < tarfile.BLOCKSIZE:
            raise cut_short()
        if rest.count(0) < len(rest) or len(rest) == _MOST_PADDING_BYTES:
            raise DataError(
                "the archive goes on after its end, so it has a damaged header or is several "
                "joined together; download it again, or unpack it with `tar --ignore-zeros -xf`"
            )
        if len(rest) > _USUAL_PADDING_BYTES:
            self.incomplete = (
                f"{self.name} ends in {len(rest):,} zero bytes, as a download that stopped does, "
                "where tar leaves about 10 KiB; download it again"
            )

    def chunks(self, member: Member, size: int) -> Iterator[bytes]:
        with self.reader() as read:
            for start in range(0, member.size, size):
                yield read(member.offset + start, min(size, member.size - start))

    @contextmanager
    def reader(self) -> Iterator[_ReadAt]:
        with self._opened() as file:

            def read(offset: int, size: int) -> bytes:
                file.seek(min(offset, self._version[0]))
                return file.read(size)

            yield read


class CompressedTar(Tar):
    """This tar is unpacked to a scratch file as it is listed, or when a worker first reads it."""

    def __init__(self, name: str, module: str, scratch: ScratchFile) -> None:
        super().__init__(name)
        self._module, self._scratch = module, scratch
        self._span: tuple[int, int] | None = None
        """The tar's start and end in the scratch file, once it is unpacked."""

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_span": None}

    def members(self, within: Member | None = None) -> Iterator[Member]:
        for member in super().members(within):
            if member.size > MAX_RECORD_BYTES:
                raise DataError(
                    f"{quoted(member.path)} is above the limit of 1 GiB for a file in a compressed "
                    "tar; decompress the archive first"
                )
            yield member

    def chunks(self, member: Member, size: int) -> Iterator[bytes]:
        with self._scratch.lock:
            if self._span is None:
                with self.reader() as read:
                    read(_MOST_BYTES, 0)
        return super().chunks(member, size)

    @contextmanager
    def reader(self) -> Iterator[_ReadAt]:
        """Yield a read function. It unpacks only what is asked for, so a bad header stops it."""
        scratch = self._scratch
        if self._span:
            start, end = self._span
            yield lambda offset, size: scratch.read(start + offset, min(size, end - start - offset))
            return

        def read(offset: int, size: int) -> bytes:
            while scratch.size < start + offset + size and (chunk := stream.read(CHUNK_BYTES)):
                scratch.append(chunk)
            return scratch.read(start + offset, min(size, scratch.size - start - offset))

        with self._opened() as file:
            start, stream = scratch.size, decompress(file, self._module, "the archive")
            yield read
        self._span = start, scratch.size


def _tar_member(entry: tarfile.TarInfo, header: bytes) -> Member:
    if not 0 <= entry.size <= _MOST_BYTES:
        raise damaged("the archive", f"the header at byte {entry.offset:,} has no size")
    name = "" if entry.type == _GNU_VOLUME else entry.name
    if header[257:265] == tarfile.GNU_MAGIC and header[345]:
        # tarfile takes the time that `tar --incremental` puts here for an outer folder.
        name = name.removeprefix(f"{header[345:356].decode('latin-1')}/")
    is_folder = entry.isdir() or entry.type in (_GNU_FOLDER, _GNU_VOLUME) or name.endswith("/")
    is_special = not (is_folder or entry.isreg()) or entry.issparse()
    path = _member_path(name, is_folder=is_folder, is_special=is_special)
    return Member(path, entry.offset_data, entry.size)


class _HeaderReader:
    """This is the file that tarfile reads. It limits headers, which tarfile would load whole."""

    def __init__(self, read: _ReadAt, start: int, end: int) -> None:
        self._read, self._position, self._end = read, start, end
        self.allowance, self.last, self.is_at_the_end = _MOST_HEADER_BYTES, b"", False

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        self.allowance -= size
        if size < 0 or self.allowance < 0:
            raise damaged("the archive", f"the header at byte {self._position:,} is above 1 MiB")
        self.last = self._read(self._position, max(0, min(size, self._end - self._position)))
        self._position += len(self.last)
        self.is_at_the_end = len(self.last) < size
        return self.last
