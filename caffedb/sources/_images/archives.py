"""Former names, until nothing imports them."""

# ruff: noqa
# mypy: ignore-errors
import posixpath
from caffedb._containers.archive import file_around, open_files
from caffedb._containers.members import is_visible
from caffedb._labels.words import ANNOTATION_SUFFIX
from caffedb._util.wording import some_of
from caffedb.errors import NotFoundError


def open_annotation_files(name, path, folder):
    archive = open_files(name)
    paths = list(filter(is_visible, archive.paths))
    files = [own for own in paths if own[-4:].lower() == ".xml"]
    if not (files := files or list(filter(ANNOTATION_SUFFIX.search, paths))):
        raise NotFoundError(f"{name} has no annotations; the archive has {some_of(paths)}")
    top = posixpath.commonpath(list(map(posixpath.dirname, files)))
    return archive.inside(posixpath.join(top, ""))
