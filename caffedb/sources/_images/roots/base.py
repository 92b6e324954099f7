"""What lists and class folders ask of the place that holds the images."""

import os
import posixpath
import re
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from itertools import pairwise

from caffedb._format.arrays import MAX_RECORD_BYTES
from caffedb._image.header import format_of
from caffedb._util.digest import digest_of
from caffedb._util.files import file_version, is_hidden
from caffedb._util.wording import quoted
from caffedb.errors import DataError

IMAGE_ENDING = r"\.(?i:jpe?g|jpe|jfif|png|bmp|dib|tiff?|webp|p[bgpn]m|gif|jp2|avif|heic)"
IMAGE_SUFFIX = re.compile(rf"{IMAGE_ENDING}\Z")


@dataclass(frozen=True)
class Columns:
    """The columns that the user chose, each by its heading or a number from 1."""

    path: str | int | None = None
    labels: tuple[str | int, ...] = ()


@dataclass(frozen=True)
class OwnImages:
    """A root's images in its own order. Their paths go in the keys."""

    paths: Iterable[str]
    labels: Iterable[float] | None = None
    """Row after row, of equal length. None gives every image the label 0."""
    class_names: tuple[str, ...] | None = None
    faults: Mapping[str, str] = field(default_factory=dict)
    """What is wrong with some of the paths, which only `skip_bad` goes past."""


class Root(ABC):
    """Names, and the bytes for a name. Any number of threads may read at once."""

    has_columns = False
    """Whether --path-column and --label-column mean something without a list."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.hidden: str | None = None
        """The `identity` of a folder that is skipped, because it holds the masks."""
        self.top = ""
        """An archive's outer folders, which its paths leave out. It ends in a slash."""
        self.files: Sequence[str] = ()
        """Those that the images are packed in, which no output may replace."""
        self.is_read_in_order = True
        """Cleared before the first read if a list or a shuffle will make the reads jump about."""

    @abstractmethod
    def read(self, path: str) -> bytes:
        """A `DataError` gives the cause alone, and is what `skip_bad` goes past."""

    @abstractmethod
    def version(self, path: str) -> object:
        """What changes when this file does. A resume compares its `repr`."""

    @abstractmethod
    def for_workers(self) -> "Root":
        """A copy that pickles, and reads on another machine with the same files."""

    @abstractmethod
    def witnesses(self, paths: Iterable[str]) -> dict[str, object]:
        """Files that a worker must see to read `paths`, with their versions if those matter."""

    @abstractmethod
    def has_file(self, path: str) -> bool: ...

    @abstractmethod
    def images_with_stem(self, stem: str) -> list[str]: ...

    @abstractmethod
    def entries(self, folder: str = "") -> list[tuple[str, bool]]:
        """The visible names in a folder, sorted, and whether each is a folder."""

    def own_images(self, *, with_labels: bool, needs_labels: bool) -> OwnImages | None:
        """None leaves the order and the labels to the class folders.

        Labels are not looked at unless `with_labels`, and may be absent unless `needs_labels`.
        """
        return None

    def may_be_image(self, path: str) -> bool:
        """By its name or its content. What cannot be read may be one."""
        try:
            return bool(IMAGE_SUFFIX.search(path)) or starts_an_image(self.read(path)[:32])
        except DataError:
            return True

    def place(self, path: str) -> str:
        return os.path.join(self.name, self.top, path)

    def holds_masks(self, folder: str) -> bool:
        return self.hidden is not None and self.identity(folder) == self.hidden

    def is_database(self, folder: str) -> bool:
        return False

    def identity(self, folder: str) -> str:
        """The same for a folder and for any link to it."""
        return os.path.realpath(self.place(folder))


class PackedRoot(Root):
    """Members of a few `files`, known by a flat list of paths and read by their number in it.

    A subclass that keeps files open leaves them out in `__getstate__`, and opens them again.
    """

    def __init__(self, name: str, files: Sequence[str], paths: Sequence[str]) -> None:
        super().__init__(name)
        self.files = [os.path.abspath(file) for file in files]
        self._versions = [file_version(file) for file in files]
        self._version = digest_of(self._versions)
        self._numbers = array("q", sorted(range(len(paths)), key=paths.__getitem__))
        self._sorted = [paths[number] for number in self._numbers]
        if twice := next((a for a, b in pairwise(self._sorted) if a == b), None):
            raise DataError(f"{name} holds {quoted(twice)} twice; pack it again with one of them")

    @abstractmethod
    def read_member(self, number: int) -> bytes: ...

    def number_of(self, path: str) -> int | None:
        if "./" in path or "//" in path:
            path = posixpath.normpath(path)
        at = bisect_left(self._sorted, path)
        return self._numbers[at] if self._sorted[at : at + 1] == [path] else None

    def read(self, path: str) -> bytes:
        if (number := self.number_of(path)) is None:
            raise DataError("the file is missing")
        return self.read_member(number)

    def version(self, path: str) -> object:
        return self._version

    def for_workers(self) -> "Root":
        return copy(self)

    def witnesses(self, paths: Iterable[str]) -> dict[str, object]:
        return dict(zip(self.files, self._versions, strict=True))

    def has_file(self, path: str) -> bool:
        return not path.endswith("/") and self.number_of(path) is not None

    def images_with_stem(self, stem: str) -> list[str]:
        start = posixpath.normpath(f"{stem}.x")[:-1]
        ends = (path[len(start) - 1 :] for path in self._starting_with(start))
        return [stem + end for end in ends if IMAGE_SUFFIX.match(end)]

    def entries(self, folder: str = "") -> list[tuple[str, bool]]:
        start = f"{folder}/" if folder else ""
        parts = (path[len(start) :].partition("/") for path in self._starting_with(start))
        found = {(name, bool(slash)) for name, slash, _ in parts}
        return sorted(
            (name, is_folder)
            for name, is_folder in found
            if name and not is_hidden(name) and not (is_folder and self.holds_masks(start + name))
        )

    def _starting_with(self, start: str) -> Iterator[str]:
        at = bisect_left(self._sorted, start)
        while at < len(self._sorted) and self._sorted[at].startswith(start):
            yield self._sorted[at]
            at += 1


def check_size(size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise DataError("the file is above the limit of 1 GiB")


def starts_an_image(head: bytes) -> bool:
    kind = format_of(head)
    return kind is not None and (kind != "BMP" or b"\0" in head)  # Text may start with "BM".
