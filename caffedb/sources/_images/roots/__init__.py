"""Whatever holds image files. Each kind has a module here, and a place in `open_root`."""

import glob
import os
from pathlib import Path

from caffedb._store.directory import holds_lmdb
from caffedb._util.files import StrPath, map_file
from caffedb._util.signatures import HEAD_BYTES, Kind, identify
from caffedb.errors import NotFoundError
from caffedb.sources._images.roots.base import Columns, Root
from caffedb.sources._images.roots.containers import files_unless_images
from caffedb.sources._images.roots.folder import FolderRoot
from caffedb.sources._images.roots.lmdb import LmdbRoot
from caffedb.sources._images.roots.parquet import ParquetRoot, is_parquet
from caffedb.sources._images.roots.parquet.splits import one_split

_NO_COLUMNS = Columns()


def open_root(path: StrPath, columns: Columns = _NO_COLUMNS) -> Root:
    """`columns` are for a root that is a table."""
    name = str(Path(path))
    return _open_folder(name, columns) if os.path.isdir(name) else _open_file(name, columns)


def _open_folder(name: str, columns: Columns) -> Root:
    """A folder is of another kind only if it has no images of its own."""
    folder = FolderRoot(name)
    files = files_unless_images(folder)
    if files and holds_lmdb(Path(name)):
        return LmdbRoot(name)
    if tables := list(filter(is_parquet, files)):
        return ParquetRoot(name, one_split(name, tables, may_mix=False), columns)
    return folder


def _open_file(name: str, columns: Columns) -> Root:
    kind = identify(map_file(Path(name))[:HEAD_BYTES]) if os.path.isfile(name) else None
    if kind is Kind.LMDB:
        return LmdbRoot(name)
    if kind is Kind.PARQUET or is_parquet(name):
        tables = [name] if os.path.exists(name) else glob.glob(name, recursive=True) or [name]
        return ParquetRoot(name, one_split(name, tables, may_mix=True), columns)
    raise NotFoundError(f"{name}: no such folder; give the folder that holds the images")
