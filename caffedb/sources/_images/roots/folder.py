"""A folder of image files."""

import os
import stat
from collections.abc import Iterable
from pathlib import Path

from caffedb._store.directory import holds_database
from caffedb._util.files import file_version, visible_entries
from caffedb.errors import DataError
from caffedb.sources._images.roots.base import IMAGE_SUFFIX, Root, check_size, starts_an_image


class FolderRoot(Root):
    """Its paths are relative to it, or absolute."""

    def __init__(self, folder: str) -> None:
        super().__init__(folder)
        self._prefix = os.path.join(folder, "")
        self._suffixes: dict[str, set[str]] = {}

    def read(self, path: str) -> bytes:
        place = self.place(path)
        try:
            status = os.stat(place)
            if not stat.S_ISREG(status.st_mode):
                raise DataError("this is not a file")
            check_size(status.st_size)
            with open(place, "rb") as file:
                return file.read()
        except FileNotFoundError:
            raise DataError("the file is missing") from None
        except UnicodeError:
            raise DataError("the file is missing, or this locale cannot spell its name") from None
        except OSError as error:
            raise DataError(f"the file cannot be read ({error.strerror})") from None

    def version(self, path: str) -> object:
        # File by file, so that fixing one that is not yet packed does not prevent a resume.
        return file_version(self.place(path))

    def for_workers(self) -> "FolderRoot":
        return FolderRoot(os.path.abspath(self.name))

    def witnesses(self, paths: Iterable[str]) -> dict[str, object]:
        file = next(filter(os.path.isfile, map(self.place, paths)), self.name)
        return {file: None}

    def has_file(self, path: str) -> bool:
        is_plain = path[:1] != "/" and path[1:2] != ":"  # Joining costs as much as the look-up.
        try:
            return stat.S_ISREG(
                os.stat(self._prefix + path if is_plain else self.place(path)).st_mode
            )
        except (OSError, ValueError):
            return False

    def images_with_stem(self, stem: str) -> list[str]:
        folder = os.path.dirname(stem)
        if folder not in self._suffixes:
            # The suffixes alone are kept, as a folder may hold millions of names.
            try:
                with os.scandir(self.place(folder)) as scan:
                    matches = (IMAGE_SUFFIX.search(entry.name) for entry in scan)
                    self._suffixes[folder] = {match[0] for match in matches if match}
            except (OSError, ValueError):
                return []
        paths = sorted(filter(self.has_file, (stem + end for end in self._suffixes[folder])))
        if len(paths) > 1:  # Where case is ignored, a.jpg and a.JPG are one file.
            return list({os.stat(self.place(path)): path for path in paths}.values())
        return paths

    def entries(self, folder: str = "") -> list[tuple[str, bool]]:
        found = visible_entries(self.place(folder) if folder else self.name)
        return [
            (name, is_folder)
            for name, is_folder in found
            if not (is_folder and self.holds_masks(os.path.join(folder, name)))
        ]

    def may_be_image(self, path: str) -> bool:
        if IMAGE_SUFFIX.search(path) or not self.has_file(path):
            return True
        try:
            with open(self.place(path), "rb") as file:
                return starts_an_image(file.read(32))
        except OSError:
            return True

    def is_database(self, folder: str) -> bool:
        return holds_database(Path(self.name, folder))
