"""The members of a zip file. zipfile lists them, but it reads on one thread and without a bound."""

import stat
import struct
import zipfile
import zlib
from collections.abc import Iterator

from caffedb._util.wording import quoted, warn
from caffedb.errors import DataError
from caffedb.sources._images.roots.archive_files import ArchiveFile, damaged, decompressing
from caffedb.sources._images.roots.members import Member, member_path, refuse_link

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ENCRYPTED, _UTF_8 = 0x1, 0x800
_MODULES = {zipfile.ZIP_DEFLATED: "zlib", zipfile.ZIP_BZIP2: "bz2", zipfile.ZIP_LZMA: "lzma"}
_OTHER_METHODS = {9: "Deflate64", 93: "Zstandard", 95: "xz", 98: "PPMd"}
_MOST_LZMA_MEMORY = 256 << 20
_BYTES_FOR_A_HEAD = 1 << 20  # bzip2 gives nothing before a whole block.


def zip_members(file: ArchiveFile) -> Iterator[Member]:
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
        name = _utf_8_name(entry)
        if name is None:
            name = guessed = entry.orig_filename
        name = name.replace("\\", "/")  # Some tools of Windows write these.
        path = member_path(name, is_folder=name.endswith("/"))
        if stat.S_ISLNK(entry.external_attr >> 16):
            refuse_link(path)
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
    """macOS writes UTF-8 without saying so."""
    if entry.flag_bits & _UTF_8 or entry.orig_filename.isascii():
        return entry.orig_filename
    try:
        return entry.orig_filename.encode("cp437").decode()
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


def read_zip_head(file: ArchiveFile, member: Member, size: int) -> bytes:
    return _unpacked(file, member, min(member.packed_size, _BYTES_FOR_A_HEAD), size)


def read_zip_member(file: ArchiveFile, member: Member) -> bytes:
    most_packed = 2 * member.size + 4096  # No method makes data grow more than that.
    content = _unpacked(file, member, min(member.packed_size, most_packed), member.size + 1)
    if len(content) > member.size:
        raise damaged("the file", f"it expands beyond the {member.size:,} bytes of its header")
    if len(content) < member.size or zlib.crc32(content) != member.checksum:
        raise damaged("the file", "its checksum is wrong")
    return content


def _unpacked(file: ArchiveFile, member: Member, packed_size: int, most: int) -> bytes:
    with file.opened() as stream:
        stream.seek(member.offset)
        signature, *lengths = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
        if signature != b"PK\3\4":
            raise damaged("the file", "its header is not where the archive's list says")
        stream.seek(sum(lengths), 1)
        packed = stream.read(packed_size)
    if member.method == zipfile.ZIP_STORED:
        return packed[:most]
    with decompressing(_MODULES[member.method], "the file") as codec:
        if member.method == zipfile.ZIP_DEFLATED:
            decompressor = codec.decompressobj(-zlib.MAX_WBITS)
        elif member.method == zipfile.ZIP_BZIP2:
            decompressor = codec.BZ2Decompressor()
        else:
            # With "size unknown" after its five bytes of properties, this is a .lzma file.
            decompressor = codec.LZMADecompressor(codec.FORMAT_ALONE, _MOST_LZMA_MEMORY)
            packed = packed[4:9] + b"\xff" * 8 + packed[9:]
        content: bytes = decompressor.decompress(packed, most)
    return content
