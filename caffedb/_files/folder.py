"""A folder of the file system."""

import mmap
import os
import stat
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from caffedb._files.base import Container, check_size
from caffedb._files.streams import CHUNK_BYTES
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._store.directory import holds_database
from caffedb._util.files import file_version, is_hidden, map_file, visible_entries
from caffedb.errors import DataError


class Folder(Container):
    """Its paths are relative to it, or absolute."""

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
        # File by file, so that fixing one that is not yet packed does not prevent a resume.
        return file_version(self.location(path))

    def for_workers(self) -> "Folder":
        return Folder(os.path.abspath(self.name))

    def witnesses(self, paths: Iterable[str]) -> dict[str, object]:
        file = next(filter(os.path.isfile, map(self.location, paths)), self.name)
        return {file: None}

    def has_file(self, path: str) -> bool:
        is_plain = path[:1] != "/" and path[1:2] != ":"  # Joining costs as much as the look-up.
        try:
            return stat.S_ISREG(
                os.stat(self._prefix + path if is_plain else self.location(path)).st_mode
            )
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
        """The visible files at any depth, or none as soon as one may be an image."""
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
