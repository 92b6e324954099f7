"""Finding the file that a list means, however it spells the name."""

import os
import unicodedata
from collections.abc import Iterator

from caffedb._util.wording import quoted, some_of
from caffedb.errors import DataError
from caffedb.sources._images.roots.base import IMAGE_SUFFIX, Root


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
