"""Define the interface to wherever files are kept, and implement it for a folder."""

import mmap
import os
import posixpath
import stat
from abc import ABC, abstractmethod
from array import array
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO

from caffedb._files.streams import CHUNK_BYTES, as_stream, spool
from caffedb._format.arrays import MAX_RECORD_BYTES
from caffedb._format.signatures import map_file
from caffedb._image.header import IMAGE_SUFFIX, starts_an_image
from caffedb._store.directory import holds_database
from caffedb._util.files import file_version, is_hidden, visible_entries
from caffedb._util.persistence import digest_of
from caffedb._util.wording import located, printable
from caffedb.errors import DataError


class Container(ABC):
    """A container lists files and reads them. Any number of threads may read at once."""

    top = ""
    """An archive's outer folders, which its paths leave out. It ends in a slash."""
    files: Sequence[str] = ()
    """The files that the members are packed in, which no output may replace."""
    incomplete: str | None = None
    """The message to give if some of those files are missing."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def read(self, path: str) -> bytes:
        """Return a file's bytes. A `DataError` gives the cause alone, and may be skipped."""

    def chunks(self, path: str, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        """Yield a file in pieces, for when it may be large or only its start is wanted."""
        yield self.read(path)

    def mapped(self, path: str) -> bytes | mmap.mmap:
        with located(self.place(path)):
            return spool(self.chunks(path))

    @abstractmethod
    def version(self, path: str) -> object:
        """Return a value that changes when this file does. A resume compares its `repr`."""

    def for_workers(self) -> "Container":
        """Return a container that pickles, and reads the same files on another machine."""
        return self

    @abstractmethod
    def required_files(self, paths: Iterable[str]) -> dict[str, object]:
        """Return the files that a worker must see to read `paths`, with any versions."""

    @abstractmethod
    def has_file(self, path: str) -> bool: ...

    @abstractmethod
    def has_folder(self, path: str) -> bool: ...

    @abstractmethod
    def images_with_stem(self, stem: str) -> list[str]: ...

    @abstractmethod
    def entries(self, folder: str = "") -> list[tuple[str, bool]]:
        """Return the visible names in a folder, sorted, and whether each is a folder."""

    def below(self, depth: int, folder: str = "") -> Iterator["File"]:
        """Yield the files in a folder, and up to `depth` levels below it."""
        for name, is_folder in self.entries(folder):
            path = posixpath.join(folder, name)
            if not is_folder:
                yield File(self, path)
            elif depth and (self.files or os.access(self.location(path), os.R_OK | os.X_OK)):
                yield from self.below(depth - 1, path)

    def may_be_image(self, path: str) -> bool:
        """Tell by name or content whether a file is an image. An unreadable one may be."""
        try:
            return bool(IMAGE_SUFFIX.search(path)) or starts_an_image(self.head(path))
        except DataError:
            return True

    def head(self, path: str) -> bytes:
        return next(self.chunks(path, 64), b"")[:64]

    def place(self, path: str) -> str:
        """Return a file's location for a message, in which it must not start a new line."""
        return printable(self.location(path))

    def location(self, path: str) -> str:
        """Return where a file is, or would be if its archive were a folder."""
        # The paths within have slashes, which Windows' backslashes should not be mixed with.
        return os.path.join(self.name, self.top, path).replace(os.sep, "/")

    def out_of_order(self) -> "Container":
        """Return the container to use for a list or a shuffle, whose reads jump about."""
        return self

    def is_database(self, folder: str) -> bool:
        return any(self.has_file(f"{folder}/{part}data.mdb") for part in ("", "part-00000/"))

    def identity(self, folder: str) -> str:
        """Return a path that is the same for a folder and for any link to it."""
        return os.path.realpath(self.location(folder))


@dataclass(frozen=True)
class File:
    """A file is one member of a container, for the formats that have a few large ones."""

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


class IndexedContainer(Container):
    """This container keeps its members in a few `files`, and finds them by a sorted index."""

    def __init__(self, name: str, files: Sequence[str], paths: Sequence[str]) -> None:
        super().__init__(name)
        self.files, self.paths = [os.path.abspath(file) for file in files], paths
        self._versions = [file_version(file) for file in files]
        self._version = digest_of(self._versions)
        self._numbers = array("q", sorted(range(len(paths)), key=paths.__getitem__))
        self._sorted = [paths[number] for number in self._numbers]

    def find(self, path: str) -> int | None:
        """Return the position of a member in `paths`, or None if it is not there."""
        if "./" in path or "//" in path:  # A list may spell it so.
            path = posixpath.normpath(path)
        index = bisect_left(self._sorted, path)
        return self._numbers[index] if self._sorted[index : index + 1] == [path] else None

    def position_of(self, path: str) -> int:
        if (number := self.find(path)) is None:
            raise DataError("the file is missing")
        return number

    def version(self, path: str) -> object:
        return self._version

    def required_files(self, paths: Iterable[str]) -> dict[str, object]:
        return dict(zip(self.files, self._versions, strict=True))

    def has_file(self, path: str) -> bool:
        return not path.endswith("/") and self.find(path) is not None

    def has_folder(self, path: str) -> bool:
        return any(self.starting_with(posixpath.join(path, "")))

    def images_with_stem(self, stem: str) -> list[str]:
        start = posixpath.normpath(f"{stem}.x")[:-1]
        ends = (path[len(start) - 1 :] for path in self.starting_with(start))
        return [stem + end for end in ends if IMAGE_SUFFIX.match(end)]

    def entries(self, folder: str = "") -> list[tuple[str, bool]]:
        start = f"{folder}/" if folder else ""
        parts = (path[len(start) :].partition("/") for path in self.starting_with(start))
        entries = {(name, bool(slash)) for name, slash, _ in parts}
        return sorted(entry for entry in entries if entry[0] and not is_hidden(entry[0]))

    def starting_with(self, start: str) -> Iterator[str]:
        index = bisect_left(self._sorted, start)
        while index < len(self._sorted) and self._sorted[index].startswith(start):
            yield self._sorted[index]
            index += 1


def check_size(size: int) -> None:
    if size > MAX_RECORD_BYTES:
        raise DataError("the file is above the limit of 1 GiB")


def row_names(names_as_written: Iterable[str | None]) -> list[str]:
    """Return a plain path for each row of a table. An absent or repeated name gets its number."""
    names = [_plain_path(name or "") for name in names_as_written]
    counts = Counter(names)
    for row, name in enumerate(names):
        if not name or counts[name] > 1:
            unique = f"row-{row}/{name}".rstrip("/")
            while unique in counts:
                unique = f"row-{row}/{unique}"
            names[row] = unique
    return names


def _plain_path(name: str) -> str:
    parts = name.replace("\0", "_").split("/")
    plain = "/".join(part for part in parts if part not in ("", ".", ".."))
    return name if plain == name else plain  # Millions of names are then not held twice.


class Folder(Container):
    """This container is a folder on the disk. Its paths are relative to it, or absolute."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self._prefix = os.path.join(folder, "")
        self._suffixes: dict[str, set[str]] = {}

    def read(self, path: str) -> bytes:
        return b"".join(self.chunks(path, -1))

    def mapped(self, path: str) -> mmap.mmap:
        return map_file(Path(self.location(path)))

    def chunks(self, path: str, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        location = self.location(path)
        try:
            status = os.stat(location)
            if not stat.S_ISREG(status.st_mode):
                raise DataError("this is not a file")
            check_size(status.st_size if size < 0 else size)
            # Windows makes room for all that is asked for, however little is there.
            size = min(size, max(status.st_size, mmap.PAGESIZE))
            with open(location, "rb", buffering=0) as file:
                yield from [file.read()] if size < 0 else iter(partial(file.read, size), b"")
        except FileNotFoundError:
            raise DataError("the file is missing") from None
        except UnicodeError:
            raise DataError("the file is missing, or this locale cannot spell its name") from None
        except OSError as error:
            raise DataError(f"the file cannot be read ({error.strerror})") from None

    def version(self, path: str) -> object:
        # Each file has a version, so that fixing one that is not yet packed allows a resume.
        return file_version(self.location(path))

    def for_workers(self) -> "Folder":
        return Folder(os.path.abspath(self.name))

    def required_files(self, paths: Iterable[str]) -> dict[str, object]:
        file = next(filter(os.path.isfile, map(self.location, paths)), self.name)
        return {file: None}

    def has_file(self, path: str) -> bool:
        is_plain = path[:1] != "/" and path[1:2] != ":"  # Joining costs as much as the look-up.
        try:
            status = os.stat(self._prefix + path if is_plain else self.location(path))
            return stat.S_ISREG(status.st_mode)
        except (OSError, ValueError):
            return False

    def has_folder(self, path: str) -> bool:
        return os.path.isdir(self.location(path))

    def images_with_stem(self, stem: str) -> list[str]:
        folder = os.path.dirname(stem)
        if folder not in self._suffixes:
            # The suffixes alone are kept, as a folder may hold millions of names.
            try:
                with os.scandir(self.location(folder)) as scan:
                    matches = (IMAGE_SUFFIX.search(entry.name) for entry in scan)
                    self._suffixes[folder] = {match[0] for match in matches if match}
            except (OSError, ValueError):
                return []
        paths = sorted(filter(self.has_file, (stem + end for end in self._suffixes[folder])))
        if len(paths) > 1:  # Where case is ignored, a.jpg and a.JPG are one file.
            return list({os.stat(self.location(path)): path for path in paths}.values())
        return paths

    def entries(self, folder: str = "") -> list[tuple[str, bool]]:
        return visible_entries(self.location(folder) if folder else self.name)

    def files_unless_images(self) -> list[str]:
        """Return the visible files at any depth, or none as soon as one may be an image."""
        files, waiting, seen = [], [""], {self.identity("")}
        try:
            while waiting:
                with os.scandir(self.location(parent := waiting.pop())) as scan:
                    for entry in (entry for entry in scan if not is_hidden(entry.name)):
                        path = os.path.join(parent, entry.name)
                        if not entry.is_dir():
                            if self.may_be_image(path):
                                return []
                            files.append(self.location(path))
                        elif (identity := self.identity(path)) not in seen:
                            seen.add(identity)
                            waiting.append(path)
        except OSError:  # Reading it as a folder says what is wrong.
            return []
        return files

    def is_database(self, folder: str) -> bool:
        return holds_database(Path(self.name, folder))


def file_at(path: Path) -> File:
    return File(Folder(str(path.parent)), path.name)
