"""The few files of a published dataset: in a folder, in an archive, or one by itself."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from caffedb._containers.archive import Archive, listed, opened
from caffedb._containers.base import Container, File
from caffedb._containers.folder import Folder
from caffedb._containers.members import Member, Members, Objection, is_visible
from caffedb._containers.scratch import Scratch
from caffedb._util.files import map_file, reading
from caffedb._util.wording import located, quoted, some_of
from caffedb.errors import DataError

_MOST_BYTES = 2 << 30
_MOST_MEMBERS = 10_000


def open_dataset(path: Path, object_to: Objection) -> Container | None:
    """None if `path` is a file, and no archive."""
    with reading(path):
        if path.is_dir():
            return Folder(str(path))
    map_file(path)  # It refuses what is no file of data.
    with located(path):
        file, form = opened(str(path), Scratch())
        if form is None:
            return None
        members = _limited(listed(file, form, object_to), form.may_be_compressed)
        return Archive(str(path), form, [file], Members(m for m in members if is_visible(m.path)))


def holds_other_files(archive: Archive, wanted: str) -> DataError:
    held = some_of([quoted(file.path.name) for file in archive.below(100)]) or "no files"
    return DataError(
        f"{archive.name}: this is a {archive.format.name} archive of {held}, not of {wanted}; if "
        "they are archives unpack it first, and if they are images use `caffedb build images`"
    )


def alone(path: Path) -> File:
    return File(Folder(str(path.parent)), path.name)


def _limited(members: Iterable[Member], counts_all: bool) -> Iterator[Member]:
    """A tar may have to be unpacked whole. Of a zip file, only the members that are used are."""
    total = 0
    for number, member in enumerate(members):
        total = member.size + total * counts_all
        if total > _MOST_BYTES or (counts_all and number >= _MOST_MEMBERS):
            raise DataError(
                f"at {quoted(member.path) if member.path else 'a special file'} the archive passes "
                f"the limit of 2 GiB or {_MOST_MEMBERS:,} files; unpack it and give the folder"
            )
        yield member
