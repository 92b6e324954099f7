"""The headers of a tar file.

Python's tarfile takes a cut or damaged header for the end of the archive, and reads an extended
header of any size into memory.
"""

import re
from collections.abc import Iterator

from caffedb._util.wording import quoted
from caffedb.errors import DataError
from caffedb.sources._images.roots.archive_files import CUT_SHORT, ReadAt, damaged
from caffedb.sources._images.roots.members import Member, member_path, refuse_link

BLOCK = 512
_MOST_EXTENSION_BYTES = 1 << 20
_MOST_PADDING_BYTES = 4 << 20
_FILES, _LINKS, _FOLDERS = b"0\x007", b"12", b"5D"
_EXTENSIONS = b"xgLKV"
_PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=]*)=")


def starts_a_tar(block: bytes) -> bool:
    """By the header's checksum, which counts its own field as spaces."""
    return len(block) == BLOCK and _number(block[148:156]) == sum(block) - sum(block[148:156]) + 256


def tar_members(read: ReadAt) -> Iterator[Member]:
    offset, extension_bytes = 0, 0
    extended: dict[bytes, bytes] = {}
    while not _is_end(block := read(offset, BLOCK), offset):
        kind, size = block[156], _number(block[124:136])
        if kind not in _EXTENSIONS and b"size" in extended:
            size = _number(extended[b"size"], 10)
        if not 0 <= size < 1 << 60:
            raise damaged("the archive", f"the header at byte {offset:,} has no valid size")
        offset += BLOCK
        if kind in _EXTENSIONS:
            extension_bytes += BLOCK + size
            if extension_bytes > _MOST_EXTENSION_BYTES:
                raise damaged("the archive", f"the header at byte {offset:,} is above 1 MiB")
            extended |= _extension(kind, read(offset, size))
        else:
            name = (extended.get(b"path") or _name(block)).decode(errors="surrogateescape")
            is_folder = kind in _FOLDERS or (kind in _FILES and name.endswith("/"))
            path = member_path(name, is_folder=is_folder)
            is_sparse = any(key.startswith(b"GNU.sparse") for key in extended)
            if kind in _LINKS:
                refuse_link(path)
            elif is_sparse or not (is_folder or kind in _FILES):
                raise DataError(
                    f"{quoted(path)} is a device, a pipe or a sparse file; pack plain files only"
                )
            elif path:
                yield Member(path, offset, size)
            size = 0 if kind in b"125" else size
            extended, extension_bytes = {}, 0
        offset += size + -size % BLOCK
    _check_padding(read(offset, _MOST_PADDING_BYTES + 1), offset)


def _is_end(block: bytes, offset: int) -> bool:
    if len(block) < BLOCK:
        raise DataError(CUT_SHORT)
    if starts_a_tar(block):
        return False
    if any(block):
        raise damaged("the archive", f"the header at byte {offset:,} has a wrong checksum")
    return True


def _check_padding(padding: bytes, offset: int) -> None:
    """An unfinished download may have zeros for what it lacks, and zeros mark a tar's end."""
    if len(padding) > _MOST_PADDING_BYTES or padding.count(0) < len(padding):
        raise DataError(
            f"the archive goes on after its end at byte {offset:,}, so it is damaged or is several "
            "joined together; download it again, or give a folder of the parts"
        )


def _number(field: bytes, base: int = 8) -> int:
    """Negative if it is none."""
    if field[:1] == b"\x80":  # GNU's form for 8 GiB and more.
        return int.from_bytes(field[1:], "big")
    try:
        return int(field.partition(b"\0")[0].strip() or b"0", base)
    except ValueError:
        return -1


def _name(block: bytes) -> bytes:
    name = block[:100].partition(b"\0")[0]
    has_prefix = block[345] and block[257:263] == b"ustar\0"
    return block[345:500].partition(b"\0")[0] + b"/" + name if has_prefix else name


def _extension(kind: int, content: bytes) -> dict[bytes, bytes]:
    """What a GNU long name or a pax header says of the next member."""
    if kind == ord("L"):
        return {b"path": content.partition(b"\0")[0]}
    fields, start = {}, 0
    while kind == ord("x") and (record := _PAX_RECORD.match(content, start)):
        start += int(record[1])
        if start <= record.end():
            raise damaged("the archive", "an extended header has a wrong length")
        fields[record[2]] = content[record.end() : start - 1]
    return fields
