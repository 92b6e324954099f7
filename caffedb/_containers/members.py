"""What an archive holds, and where."""

import re
from array import array
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from caffedb._util.files import is_hidden
from caffedb._util.wording import quoted
from caffedb.errors import DataError

_MOST_NAME_LENGTH = 4096
_MOST_DEPTH = 100
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/")

Objection = Callable[[str], None]
"""Told of a member that is no plain file under a plain name, or of an odd end. It may raise."""


def refuse(objection: str) -> None:
    raise DataError(objection)


def overlook(objection: str) -> None:
    """For the formats that look for a few files by their names."""


class Member(NamedTuple):
    path: str
    """A folder's ends in a slash. It is empty for what is passed over, but counts for limits."""
    offset: int
    size: int
    packed_size: int = 0
    """This and the next two are a zip file's."""
    method: int = 0
    checksum: int = 0
    file: int = 0
    """The number of the archive, where a root has several."""


class Members:
    """Packed into an array, since an archive may hold millions."""

    _WIDTH = len(Member._fields) - 1

    def __init__(self, members: Iterable[Member]) -> None:
        self.paths: list[str] = []
        self._numbers = array("q")
        passed_over = {""}  # And each folder, once it has been seen.
        for member in members:
            if member.path not in passed_over:
                self.paths.append(member.path)
                self._numbers.extend(member[1:])
            if member.path.endswith("/"):
                passed_over.add(member.path)

    def __getitem__(self, number: int) -> Member:
        start = number * self._WIDTH
        return Member(self.paths[number], *self._numbers[start : start + self._WIDTH])

    def __iter__(self) -> Iterator[Member]:
        return map(self.__getitem__, range(len(self.paths)))

    def where(self, is_wanted: Callable[[str], object]) -> list[Member]:
        return [self[number] for number, path in enumerate(self.paths) if is_wanted(path)]


def member_path(name: str, object_to: Objection, *, is_folder: bool) -> str:
    """The name without `./` and doubled slashes. It is empty for the archive's own folder."""
    parts = [part for part in name.split("/") if part not in ("", ".")]
    if len(name) > _MOST_NAME_LENGTH or len(parts) > _MOST_DEPTH or "\0" in name:
        object_to(
            f"the name {quoted(name[:100])} is no path of up to {_MOST_NAME_LENGTH:,} characters "
            f"and {_MOST_DEPTH} levels; pack the files again under plain names"
        )
        return ""
    if ".." in parts or (parts and _ABSOLUTE.match(name)):
        object_to(
            f"{quoted(name)} leads outside the archive; pack the files again with relative names"
        )
    return "/".join(parts) + ("/" if is_folder and parts else "")


def is_visible(path: str) -> bool:
    return not any(map(is_hidden, path.split("/")))


def link_in(path: str, object_to: Objection) -> None:
    if is_visible(path):
        object_to(
            f"{quoted(path)} is a link, not a file; pack the files themselves, as "
            "`tar --dereference --hard-dereference` and `zip` without -y do"
        )
