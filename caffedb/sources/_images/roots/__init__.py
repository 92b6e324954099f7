"""Whatever holds image files. Each kind has a module here, and a place in `open_root`."""

import os
from pathlib import Path

from caffedb._util.files import StrPath
from caffedb.errors import NotFoundError
from caffedb.sources._images.roots.base import Columns, Root
from caffedb.sources._images.roots.folder import FolderRoot

_NO_COLUMNS = Columns()


def open_root(path: StrPath, columns: Columns = _NO_COLUMNS) -> Root:
    """`columns` are for a root that is a table."""
    name = str(Path(path))
    return _open_folder(name, columns) if os.path.isdir(name) else _open_file(name, columns)


def _open_folder(name: str, columns: Columns) -> Root:
    """A folder is of another kind only if it has no images of its own."""
    return FolderRoot(name)


def _open_file(name: str, columns: Columns) -> Root:
    raise NotFoundError(f"{name}: no such folder; give the folder that holds the images")
