"""Finding the file that a list means, however it spells the name."""

import os
import posixpath
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from caffedb._containers.base import Container
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._util.files import decoded_name
from caffedb._util.wording import quoted, some_of
from caffedb.errors import DataError


def find_file(root: Container, name: str) -> tuple[str, str] | None:
    """The name for the key, and the path, of the file that a list calls `name`."""
    if name[:1] != "/" and "\\" not in name and not root.top and root.has_file(name):
        return name, name
    for spelling, path in _spellings(name):
        if found := list(filter(root.has_file, _below_top(root, path))):
            if len(found) > 1:
                places = some_of([root.place(path) for path in found], 5, " or ")
                raise DataError(f"{quoted(name)} could be {places}; unpack the archive")
            return spelling, found[0]
    return None


def find_by_stem(root: Container, stem: str) -> tuple[str, str] | None:
    """`find_file`, for a name that leaves out the suffix."""
    if not stem or IMAGE_SUFFIX.search(stem):
        return None
    for spelling, path in _spellings(stem):
        if images := images_with_stem(root, path):
            if len(images) > 1:
                raise DataError(f"{quoted(stem)} could be {some_of(images)}; write its suffix")
            return spelling + "." + images[0].rpartition(".")[2], images[0]
    return None


def is_absolute(path: str) -> bool:
    """A list may be written for another system, so a leading slash counts on Windows too."""
    return path[:1] == "/" or (path[1:2] == ":" and os.path.isabs(path))


def relative_paths(path: str, roots: Iterable[Container]) -> tuple[str, list[str]]:
    """By which an image's mask or annotation should go, and all by which it may, the best first.

    An absolute path counts from a root that holds it. Failing that, it loses its outer folders one
    by one, except where that makes it the path of another image.
    """
    if not is_absolute(path):
        return path, [path]
    inside = {root: own for root in roots if (own := path_inside(root, path))}
    free = (tail for tail in tails(path) if not any(root.has_file(tail) for root in inside))
    return next(iter(inside.values()), posixpath.basename(path)), [*inside.values(), *free]


def path_inside(root: Container, absolute: str) -> str | None:
    folder, name = posixpath.split(absolute)
    for resolve in (os.path.abspath, os.path.realpath):  # A link may lead in, or out.
        with suppress(ValueError):
            return Path(resolve(folder), name).relative_to(resolve(root.name)).as_posix()
    return None


def tails(path: str) -> Iterator[str]:
    while path := path.partition("/")[2]:
        yield path


def images_with_stem(root: Container, stem: str) -> list[str]:
    return [path for each in _below_top(root, stem) for path in root.images_with_stem(each)]


def _below_top(root: Container, path: str) -> Iterator[str]:
    """A path may start with the outer folders of an archive, or with the last few of them."""
    yield path
    top, path = root.top, path.removeprefix("./")
    while top:
        if path.startswith(top):
            yield path[len(top) :]
        top = top.partition("/")[2]


def _spellings(name: str) -> Iterator[tuple[str, str]]:
    # Windows finds a file by either separator, and must give it the key that others do.
    for spelling in dict.fromkeys([name.replace(os.sep, "/"), name, name.replace("\\", "/")]):
        # Caffe joins the root and the path as text, so a leading slash means under the root.
        for path in dict.fromkeys([spelling.lstrip("/"), spelling]):
            yield spelling, path
            if not path.isascii():
                yield spelling, unicodedata.normalize("NFC", path)
                yield spelling, unicodedata.normalize("NFD", path)
                # Under a locale that is not UTF-8, the names on disk mostly still are.
                yield spelling, decoded_name(path.encode(errors="surrogateescape"))
