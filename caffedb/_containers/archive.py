"""A zip or tar file, or several tars, as the folder that unpacking them would give."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, NoReturn

from caffedb._containers import tar, zip
from caffedb._containers.base import Packed, check_size
from caffedb._containers.compressed import (
    CHUNK_BYTES,
    COMPRESSIONS,
    ArchiveFile,
    CompressedFile,
    first_bytes,
)
from caffedb._containers.members import Member, Members, Objection, refuse
from caffedb._containers.scratch import Scratch, spooled
from caffedb._format.arrays import MAX_RECORD_BYTES
from caffedb._format.signatures import HEAD_BYTES, identify, refuse_other_kind
from caffedb._image.header import format_of, unknown_format
from caffedb._util.impostors import OtherKindError, refuse_impostor
from caffedb._util.wording import quoted
from caffedb.errors import DataError

_LARGE_BYTES = 32 << 20
_MOST_IDENTIFIED_BYTES = 64 << 20  # Some kinds are known by their size, and MNIST has 47 MB.


class Format(NamedTuple):
    name: str
    starts: Callable[[bytes], bool]
    members: Callable[[ArchiveFile, Objection], Iterator[Member]]
    chunks: Callable[[ArchiveFile, Member, int], Iterator[bytes]]
    may_be_compressed: bool = False
    """As a whole, which only a format that can be listed from its start allows."""


TAR = Format("tar", tar.starts, tar.members, tar.chunks, may_be_compressed=True)
ZIP = Format("zip", zip.starts, zip.members, zip.chunks)
FORMATS = (TAR, ZIP)


class Archive(Packed):
    def __init__(
        self, name: str, form: Format, files: Sequence[ArchiveFile], members: Members, top: str = ""
    ) -> None:
        super().__init__(name, [file.path for file in files], members.paths)
        self.format, self._archives, self._members, self.top = form, files, members, top

    def size(self, path: str) -> int:
        return self._members[self.existing(path)].size

    def chunks(self, path: str, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        member = self._members[self.existing(path)]
        return self.format.chunks(self._archives[member.file], member, size)

    def read(self, path: str) -> bytes:
        check_size(size := self.size(path))
        # A small archive can claim a huge file, so its start has to earn it the memory.
        if size > _LARGE_BYTES and not format_of(head := self.head(path)):
            raise unknown_format(head)
        return b"".join(self.chunks(path, size + 1))


def opened(name: str, scratch: Scratch) -> tuple[ArchiveFile, Format | None]:
    """Its content tells what a file is, whatever its name. The format is None for no archive."""
    file = ArchiveFile(name)
    head = file.read(0, HEAD_BYTES)
    refuse_impostor(head)
    if not TAR.starts(head) and (kind := identify(head)) in COMPRESSIONS:
        file, head = CompressedFile(name, kind, scratch), b""
        with suppress(DataError), file.stream() as stream:  # Whoever reads it will say so.
            head = stream.read(512)
        return file, next((f for f in FORMATS if f.may_be_compressed and f.starts(head)), None)
    return file, next((form for form in FORMATS if form.starts(head)), None)


def listed(file: ArchiveFile, form: Format, object_to: Objection = refuse) -> Iterator[Member]:
    for member in form.members(file, object_to):
        if isinstance(file, CompressedFile) and member.size > MAX_RECORD_BYTES:
            raise DataError(
                f"{quoted(member.path)} is above the limit of 1 GiB for a file in a compressed "
                "tar; decompress the archive first"
            )
        yield member


def member_of(name: str, path: str) -> bytes | None:
    """The file under just this path in an archive, if there is one."""
    file, form = opened(name, Scratch())
    if form is None:
        refuse_as_no_archive(file, "an archive")
    for member in list(listed(file, form)):
        if member.path == path:
            check_size(member.size)
            return b"".join(form.chunks(file, member, CHUNK_BYTES))
    return None


def refuse_as_no_archive(file: ArchiveFile, wanted: str) -> NoReturn:
    most, start = HEAD_BYTES, ""
    if isinstance(file, CompressedFile):
        most, start = _MOST_IDENTIFIED_BYTES, f"this is {file.kind.value[0]}, and once unpacked, "
    try:
        with file.stream() as stream:
            refuse_other_kind(spooled(first_bytes(stream, most)), wanted)
    except OtherKindError as error:
        raise OtherKindError(f"{start}{error}") from None
    raise DataError(f"{start}this is not {wanted}; give a folder, a .zip or a .tar")
