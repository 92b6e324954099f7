"""The members of a tar file.

By itself, tarfile takes a cut or damaged header for the end of the archive, and reads an extended
header of any size into memory.
"""

import tarfile
from collections.abc import Iterator
from typing import Any

from caffedb._containers.compressed import ArchiveFile, ReadAt, cut_short, damaged
from caffedb._containers.members import Member, Objection, link_in, member_path, refuse
from caffedb._util.wording import quoted, warn
from caffedb.errors import DataError

_MOST_HEADER_BYTES = 1 << 20
_USUAL_PADDING_BYTES = 2 * tarfile.BLOCKSIZE + tarfile.RECORDSIZE
_MOST_PADDING_BYTES = 4 << 20
_GNU_FOLDER, _GNU_VOLUME = b"D", b"V"


def starts(head: bytes) -> bool:
    return head[257:262] == b"ustar" or _is_header(head[: tarfile.BLOCKSIZE])


def members(file: ArchiveFile, object_to: Objection) -> Iterator[Member]:
    with file.scanning() as read:
        yield from members_in(read, object_to, file.name)


def members_in(read: ReadAt, object_to: Objection, name: str = "an inner tar") -> Iterator[Member]:
    headers: Any = _Headers(read)
    try:
        archive: Any = tarfile.TarFile(fileobj=headers, encoding="utf-8")
        is_empty = archive.firstmember is None  # Python 3.10 would then seek to before the start.
        while not is_empty and (entry := archive.next()):
            archive.members.clear()  # There may be millions.
            headers.allowance = _MOST_HEADER_BYTES
            if not 0 <= entry.size < 1 << 60:
                raise damaged("the archive", f"the header at byte {entry.offset:,} has no size")
            is_folder = entry.isdir() or entry.type == _GNU_FOLDER or entry.name.endswith("/")
            path = member_path(entry.name, object_to, is_folder=is_folder)
            is_plain = (is_folder or entry.isreg()) and not entry.issparse()
            if is_link := entry.issym() or entry.islnk():
                link_in(path, object_to)
            elif not is_plain and entry.type != _GNU_VOLUME:
                object_to(
                    f"{quoted(path)} is a device, a pipe or a sparse file; pack plain files only"
                )
            yield Member(path if is_plain and not is_link else "", entry.offset_data, entry.size)
    except DataError:
        raise
    except (tarfile.TarError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise cut_short() if headers.is_at_the_end else damaged("the archive", error) from None
    _check_end(read(archive.offset, _MOST_PADDING_BYTES + 1), archive.offset, object_to, name)


def chunks(file: ArchiveFile, member: Member, size: int) -> Iterator[bytes]:
    for start in range(0, member.size, size):
        yield file.read(member.offset + start, min(size, member.size - start))


class _Headers:
    """The file that tarfile gets, from which it can read only so much for each member."""

    def __init__(self, read: ReadAt) -> None:
        self._read, self._position = read, 0
        self.allowance, self.is_at_the_end = _MOST_HEADER_BYTES, False

    def tell(self) -> int:
        return self._position

    def seek(self, position: int) -> None:
        self._position = position

    def read(self, size: int) -> bytes:
        self.allowance -= size
        if size < 0 or self.allowance < 0:
            raise damaged("the archive", f"the header at byte {self._position:,} is above 1 MiB")
        content = self._read(self._position, size)
        self._position, self.is_at_the_end = self._position + len(content), len(content) < size
        return _essentials(content) if _is_header(content) else content


def _checksum(block: bytes | bytearray) -> int:
    """It counts its own field as spaces."""
    return sum(block) - sum(block[148:156]) + 8 * ord(" ")


def _is_header(block: bytes) -> bool:
    stated = block[148:156].partition(b"\0")[0].strip().lstrip(b"0")
    return len(block) == tarfile.BLOCKSIZE and stated == b"%o" % _checksum(block)


def _essentials(header: bytes) -> bytes:
    """tarfile stops at a mode, owner, time or device that is no number. It also takes the times
    in a header of `tar --incremental` for the start of the name, which POSIX has there."""
    block = bytearray(header)
    for start, end in (
        (100, 124),
        (136, 148),
        (329, 345 if header[257:263] == b"ustar\0" else 346),
    ):
        block[start:end] = bytes(end - start)
    block[148:156] = b"%06o\0 " % _checksum(block)
    return bytes(block)


def _check_end(rest: bytes, offset: int, object_to: Objection, name: str) -> None:
    """An unfinished download may have zeros for what it lacks, and zeros mark a tar's end."""
    if len(rest) < tarfile.BLOCKSIZE:
        object_to(str(cut_short()))
    elif any(rest[: tarfile.BLOCKSIZE]):
        object_to(
            str(damaged("the archive", f"the header at byte {offset:,} has a wrong checksum"))
        )
    elif len(rest) > _MOST_PADDING_BYTES or rest.count(0) < len(rest):
        (refuse if len(rest) > _MOST_PADDING_BYTES else object_to)(
            f"the archive goes on after its end at byte {offset:,}, so it is damaged or is several "
            "joined together; download it again, or give a folder of the parts"
        )
    elif len(rest) > _USUAL_PADDING_BYTES:
        warn(
            f"{name} ends in {len(rest):,} zero bytes, where tar leaves about 10 KiB; if its "
            "download stopped early, files are missing, so download it again"
        )
