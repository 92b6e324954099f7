"""What is asked of the place that holds the files."""

import mmap
import os
import posixpath
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from caffedb._files.streams import CHUNK_BYTES, as_stream, spooled
from caffedb._format.arrays import MAX_RECORD_BYTES
from caffedb._image.header import IMAGE_SUFFIX, starts_an_image
from caffedb._util.digest import digest_of
from caffedb._util.files import file_version, is_hidden
from caffedb._util.wording import located, printable
from caffedb.errors import DataError


class Container(ABC):
    """Names, and the bytes for a name. Any number of threads may read at once."""

    top = ""
    """An archive's outer folders, which its paths leave out. It ends in a slash."""
    files: Sequence[str] = ()
    """Those that the members are packed in, which no output may replace."""
    incomplete: str | None = None
    """What to say if some of those files are missing."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def read(self, path: str) -> bytes:
        """A `DataError` gives the cause alone, and is what `skip_bad` goes past."""

    def chunks(self, path: str, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        """For a file that may be too large to `read`, or of which only the start is wanted."""
        yield self.read(path)

    def mapped(self, path: str) -> bytes | mmap.mmap:
        with located(self.place(path)):
            return spooled(self.chunks(path))

    @abstractmethod
    def version(self, path: str) -> object:
        """What changes when this file does. A resume compares its `repr`."""

    def for_workers(self) -> "Container":
        """One that pickles, and reads on another machine with the same files."""
        return self

    @abstractmethod
    def witnesses(self, paths: Iterable[str]) -> dict[str, object]:
        """Files that a worker must see to read `paths`, with their versions if those matter."""

    @abstractmethod
    def has_file(self, path: str) -> bool: ...

    @abstractmethod
    def has_folder(self, path: str) -> bool: ...

    @abstractmethod
    def images_with_stem(self, stem: str) -> list[str]: ...

    @abstractmethod
    def entries(self, folder: str = "") -> list[tuple[str, bool]]:
        """The visible names in a folder, sorted, and whether each is a folder."""

    def below(self, depth: int, folder: str = "") -> Iterator["File"]:
        """The files in a folder, and up to `depth` levels below it."""
        for name, is_folder in self.entries(folder):
            path = posixpath.join(folder, name)
            if not is_folder:
                yield File(self, path)
            elif depth and (self.files or os.access(self.location(path), os.R_OK | os.X_OK)):
                yield from self.below(depth - 1, path)

    def may_be_image(self, path: str) -> bool:
        """By its name or its content. What cannot be read may be one."""
        try:
            return bool(IMAGE_SUFFIX.search(path)) or starts_an_image(self.head(path))
        except DataError:
            return True

    def head(self, path: str) -> bytes:
        return next(self.chunks(path, 64), b"")[:64]

    def place(self, path: str) -> str:
        """For messages, in which a name must not start a line of its own."""
        return printable(self.location(path))

    def location(self, path: str) -> str:
        """Where a file is, or would be if its archive were a folder."""
        # The paths within have slashes, which Windows' backslashes should not be mixed with.
        return os.path.join(self.name, self.top, path).replace(os.sep, "/")

    def out_of_order(self) -> "Container":
        """The container for a list or a shuffle, whose reads jump about."""
        return self

    def is_database(self, folder: str) -> bool:
        return any(self.has_file(f"{folder}/{part}data.mdb") for part in ("", "part-00000/"))

    def identity(self, folder: str) -> str:
        """The same for a folder and for any link to it."""
        return os.path.realpath(self.location(folder))


@dataclass(frozen=True)
class File:
    """One file of a container, for the formats that have a few large ones."""

    container: Container
    name: str

    @property
    def path(self) -> Path:
        return Path(self.container.location(self.name))

    @property
    def on_disk(self) -> Path:
        return Path(self.container.name) if self.container.files else self.path

    def mapped(self) -> bytes | mmap.mmap:
        return self.container.mapped(self.name)

    def stream(self) -> BinaryIO:
        return as_stream(self.container.chunks(self.name))


class Packed(Container):
    """Members of a few `files`, known by a flat list of paths and read by their number in it."""

    def __init__(self, name: str, files: Sequence[str], paths: Sequence[str]) -> None:
        super().__init__(name)
        self.files, self.paths = [os.path.abspath(file) for file in files], paths
        self._versions = [file_version(file) for file in files]
        self._version = digest_of(self._versions)
        self._numbers = array("q", sorted(range(len(paths)), key=paths.__getitem__))
        self._sorted = [paths[number] for number in self._numbers]

    def number_of(self, path: str) -> int | None:
        if "./" in path or "//" in path:  # A list may spell it so.
            path = posixpath.normpath(path)
        at = bisect_left(self._sorted, path)
        return self._numbers[at] if self._sorted[at : at + 1] == [path] else None

    def existing(self, path: str) -> int:
        if (number := self.number_of(path)) is None:
            raise DataError("the file is missing")
        return number

    def version(self, path: str) -> object:
        return self._version

    def witnesses(self, paths: Iterable[str]) -> dict[str, object]:
        return dict(zip(self.files, self._versions, strict=True))

    def has_file(self, path: str) -> bool:
        return not path.endswith("/") and self.number_of(path) is not None

    def has_folder(self, path: str) -> bool:
        return any(self.starting_with(posixpath.join(path, "")))

    def images_with_stem(self, stem: str) -> list[str]:
        start = posixpath.normpath(f"{stem}.x")[:-1]
        ends = (path[len(start) - 1 :] for path in self.starting_with(start))
        return [stem + end for end in ends if IMAGE_SUFFIX.match(end)]

    def entries(self, folder: str = "") -> list[tuple[str, bool]]:
        start = f"{folder}/" if folder else ""
        parts = (path[len(start) :].partition("/") for path in self.starting_with(start))
        found = {(name, bool(slash)) for name, slash, _ in parts}
        return sorted(entry for entry in found if entry[0] and not is_hidden(entry[0]))

    def starting_with(self, start: str) -> Iterator[str]:
        at = bisect_left(self._sorted, start)
        while at < len(self._sorted) and self._sorted[at].startswith(start):
            yield self._sorted[at]
            at += 1


def check_size(size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise DataError("the file is above the limit of 1 GiB")


def row_names(given: Iterable[str | None]) -> list[str]:
    """Plain paths for the rows of a table or a database. One that is absent or repeated gets the
    number of its row."""
    names = [_plain(name or "") for name in given]
    counts = Counter(names)
    for row, name in enumerate(names):
        if not name or counts[name] > 1:
            unique = f"row-{row}/{name}".rstrip("/")
            while unique in counts:
                unique = f"row-{row}/{unique}"
            names[row] = unique
    return names


def _plain(name: str) -> str:
    parts = name.replace("\0", "_").split("/")
    plain = "/".join(part for part in parts if part not in ("", ".", ".."))
    return name if plain == name else plain  # Millions of names are then not held twice.
