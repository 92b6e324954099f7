"""The place that holds the images. Lists and class folders ask it, never the file system."""

import os
import re
import stat
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from caffedb._image.header import format_of
from caffedb._store.directory import holds_database
from caffedb._util.files import visible_entries
from caffedb._util.wording import quoted, some_of
from caffedb.errors import DataError, NotFoundError

IMAGE_ENDING = r"\.(?i:jpe?g|jpe|jfif|png|bmp|dib|tiff?|webp|p[bgpn]m|gif|jp2|avif|heic)"
IMAGE_SUFFIX = re.compile(rf"{IMAGE_ENDING}\Z")


class Root:
    """A folder. Its paths are relative to it, or absolute."""

    def __init__(self, folder: str) -> None:
        if not os.path.isdir(folder):
            raise NotFoundError(f"{folder}: no such folder; give the folder that holds the images")
        self.name = folder
        self._prefix = os.path.join(folder, "")
        self.hidden: str | None = None
        """The `identity` of a folder that is passed over, because it holds the masks."""
        self._suffixes: dict[str, set[str]] = {}

    def place(self, path: str) -> str:
        return os.path.join(self.name, path)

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
        """The visible names in a folder, sorted, and whether each is a folder."""
        found = visible_entries(self.place(folder) if folder else self.name)
        return [
            (name, is_folder)
            for name, is_folder in found
            if not (
                is_folder
                and self.hidden
                and self.identity(os.path.join(folder, name)) == self.hidden
            )
        ]

    def may_be_image(self, path: str) -> bool:
        """By its name or its content. What cannot be read may be one."""
        if IMAGE_SUFFIX.search(path) or not self.has_file(path):
            return True
        try:
            with open(self.place(path), "rb") as file:
                head = file.read(32)
        except OSError:
            return True
        kind = format_of(head)
        return kind is not None and (kind != "BMP" or b"\0" in head)  # Text may start with "BM".

    def is_database(self, folder: str) -> bool:
        return holds_database(Path(self.name, folder))

    def identity(self, folder: str) -> str:
        """The same for a folder and for any link to it."""
        return os.path.realpath(self.place(folder))


def find_file(root: Root, name: str) -> tuple[str, str] | None:
    """The name for the key, and the path, of the file that a list calls `name`."""
    if name[:1] != "/" and root.has_file(name):
        return name, name
    for spelling, path in _spellings(name):
        if root.has_file(path):
            return spelling, path
    return None


def find_by_stem(root: Root, stem: str) -> tuple[str, str] | None:
    """`find_file`, for a name that leaves out the suffix."""
    if not stem or IMAGE_SUFFIX.search(stem):
        return None
    for spelling, path in _spellings(stem):
        if images := root.images_with_stem(path):
            if len(images) > 1:
                raise DataError(f"{quoted(stem)} could be {some_of(images)}; write its suffix")
            return spelling + images[0][len(path) :], images[0]
    return None


def _spellings(name: str) -> Iterator[tuple[str, str]]:
    for spelling in dict.fromkeys([name, name.replace("\\", "/")]):
        # Caffe joins the root and the path as text, so a leading slash means under the root.
        for path in dict.fromkeys([spelling.lstrip("/"), spelling]):
            yield spelling, path
            if not path.isascii():
                yield spelling, unicodedata.normalize("NFC", path)
                yield spelling, unicodedata.normalize("NFD", path)
                # Under a locale that is not UTF-8, the names on disk mostly still are.
                yield spelling, os.fsdecode(path.encode(errors="surrogateescape"))
