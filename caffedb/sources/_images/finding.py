"""Finding the file that a list means, however it spells the name."""

import os
import unicodedata
from collections.abc import Iterator

from caffedb._util.wording import quoted, some_of
from caffedb.errors import DataError
from caffedb.sources._images.roots.base import IMAGE_SUFFIX, Root


def find_file(root: Root, name: str) -> tuple[str, str] | None:
    """The name for the key, and the path, of the file that a list calls `name`."""
    if name[:1] != "/" and not root.top and root.has_file(name):
        return name, name
    for spelling, path in _spellings(name):
        if found := list(filter(root.has_file, _below_top(root, path))):
            if len(found) > 1:
                places = some_of([root.place(path) for path in found], 5, " or ")
                raise DataError(f"{quoted(name)} could be {places}; unpack the archive")
            return spelling, found[0]
    return None


def find_by_stem(root: Root, stem: str) -> tuple[str, str] | None:
    """`find_file`, for a name that leaves out the suffix."""
    if not stem or IMAGE_SUFFIX.search(stem):
        return None
    for spelling, path in _spellings(stem):
        if images := images_with_stem(root, path):
            if len(images) > 1:
                raise DataError(f"{quoted(stem)} could be {some_of(images)}; write its suffix")
            return spelling + "." + images[0].rpartition(".")[2], images[0]
    return None


def images_with_stem(root: Root, stem: str) -> list[str]:
    return [path for each in _below_top(root, stem) for path in root.images_with_stem(each)]


def _below_top(root: Root, path: str) -> Iterator[str]:
    """A path may start with the outer folders of an archive, or with the last few of them."""
    yield path
    top, path = root.top, path.removeprefix("./")
    while top:
        if path.startswith(top):
            yield path[len(top) :]
        top = top.partition("/")[2]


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
