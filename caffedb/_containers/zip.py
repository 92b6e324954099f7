"""The members of a zip file. zipfile lists them, but it reads on one thread and without a bound."""

import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator
from itertools import chain

from caffedb._containers.compressed import ArchiveFile, damaged, decompressing
from caffedb._containers.members import Member, Objection, link_in, member_path
from caffedb._format.signatures import Kind, identify
from caffedb._util.wording import quoted, warn
from caffedb.errors import DataError

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED, _UTF_8 = 0x1, 0x800
_UNICODE_PATH = 0x7075
_MODULES = {zipfile.ZIP_DEFLATED: "zlib", zipfile.ZIP_BZIP2: "bz2", zipfile.ZIP_LZMA: "lzma"}
_OTHER_METHODS = {9: "Deflate64", 93: "Zstandard", 95: "xz", 98: "PPMd"}
_MOST_LZMA_MEMORY = 256 << 20


def starts(head: bytes) -> bool:
    return identify(head) is Kind.ZIP or head[:4] == b"PK\7\10"


def members(file: ArchiveFile, object_to: Objection) -> Iterator[Member]:
    with file.opened() as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                entries, end = archive.infolist(), archive.start_dir
        except (zipfile.BadZipFile, NotImplementedError, ValueError, struct.error) as error:
            raise DataError(
                f"the archive is cut short, damaged or one part of several ({error}); download "
                "or copy it again, whole"
            ) from None
    _check_apart(entries, end)
    guessed = None
    for entry in entries:
        if (name := _utf_8_name(entry)) is None:
            name = guessed = entry.orig_filename
        # Some tools of Windows write backslashes. In Shift-JIS and GBK, one may be half a letter.
        name = name if name is guessed and "/" in name else name.replace("\\", "/")
        path = member_path(name, object_to, is_folder=name.endswith("/"))
        if stat.S_ISLNK(entry.external_attr >> 16):
            link_in(path, object_to)
        elif path:
            _check_readable(entry, path)
            sizes = entry.file_size, entry.compress_size
            yield Member(path, entry.header_offset, *sizes, entry.compress_type, entry.CRC)
    if guessed:
        warn(
            f"{file.name} has names that are not UTF-8, which are read as code page 437, such as "
            f"{quoted(guessed)}; if that is wrong, unpack it with their encoding"
        )


def _utf_8_name(entry: zipfile.ZipInfo) -> str | None:
    """macOS writes UTF-8 without saying so. Other tools add it in a field, for their own name."""
    if entry.flag_bits & _UTF_8 or entry.orig_filename.isascii():
        return entry.orig_filename
    stored, extra = entry.orig_filename.encode("cp437"), entry.extra
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        field, extra = extra[4 : 4 + size], extra[4 + size :]
        if kind == _UNICODE_PATH and field[:5] == struct.pack("<BI", 1, zlib.crc32(stored)):
            stored = field[5:] or stored
    try:
        return stored.decode()
    except UnicodeError:
        return None


def _check_apart(entries: list[zipfile.ZipInfo], end: int) -> None:
    """Members that share their bytes could expand without any bound."""
    for entry in sorted(entries, key=lambda entry: -entry.header_offset):
        last_start = end - entry.compress_size - _LOCAL_HEADER.size
        if not 0 <= entry.header_offset <= last_start or entry.file_size >> 60:
            raise damaged("the archive", f"{quoted(entry.filename)} overlaps another part of it")
        end = entry.header_offset


def _check_readable(entry: zipfile.ZipInfo, path: str) -> None:
    method = entry.compress_type
    if entry.flag_bits & _ENCRYPTED:
        raise DataError(f"{quoted(path)} is encrypted; unpack the archive with its password")
    if method != zipfile.ZIP_STORED and method not in _MODULES:
        raise DataError(
            f"{quoted(path)} is compressed with {_OTHER_METHODS.get(method, f'method {method}')}, "
            "which cannot be read; unpack the archive first"
        )


def chunks(file: ArchiveFile, member: Member, size: int) -> Iterator[bytes]:
    """Nothing is unpacked much beyond the size in the header."""
    left, checksum = member.size, 0
    packed = _packed(file, member, size + 4096)
    for chunk in _unpacked(packed, member.method, min(size, member.size + 1)):
        if (left := left - len(chunk)) < 0:
            raise damaged("the file", f"it expands beyond the {member.size:,} bytes of its header")
        checksum = zlib.crc32(chunk, checksum)
        yield chunk
    if left or checksum != member.checksum:
        raise damaged("the file", "its checksum is wrong")


def _packed(file: ArchiveFile, member: Member, size: int) -> Iterator[bytes]:
    with file.opened() as stream:
        stream.seek(member.offset)
        signature, *lengths = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
        if signature != b"PK\3\4":
            raise damaged("the file", "its header is not where the archive's list says")
        stream.seek(sum(lengths), 1)
        for start in range(0, member.packed_size, size):
            yield stream.read(min(size, member.packed_size - start))


def _unpacked(pieces: Iterator[bytes], method: int, size: int) -> Iterator[bytes]:
    if method == zipfile.ZIP_STORED:
        yield from pieces
        return
    with decompressing(_MODULES[method], "the file") as codec:
        if method == zipfile.ZIP_DEFLATED:
            decompressor = codec.decompressobj(-zlib.MAX_WBITS)
        elif method == zipfile.ZIP_BZIP2:
            decompressor = codec.BZ2Decompressor()
        else:
            # With "size unknown" after its five bytes of properties, this is a .lzma file.
            decompressor = codec.LZMADecompressor(codec.FORMAT_ALONE, _MOST_LZMA_MEMORY)
            first = next(pieces, b"")
            pieces = chain([first[4:9] + b"\xff" * 8 + first[9:]], pieces)
        for packed in pieces:
            while not decompressor.eof and (chunk := decompressor.decompress(packed, size)):
                yield chunk
                packed = getattr(decompressor, "unconsumed_tail", b"")
