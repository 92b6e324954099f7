"""Whatever holds image files. Each kind has a module here, and a place in `open_root`."""

import glob
import os
from pathlib import Path

from caffedb._store.directory import holds_lmdb
from caffedb._util.files import StrPath
from caffedb._util.signatures import HEAD_BYTES, Kind, identify
from caffedb._util.wording import some_of
from caffedb.errors import DataError, NotFoundError
from caffedb.sources._images.roots.archive import ArchiveRoot
from caffedb.sources._images.roots.archive_contents import (
    TAR_SUFFIX,
    is_archive,
    read_archive,
    read_tars,
    warn_of_archives,
)
from caffedb.sources._images.roots.archive_files import ArchiveFile
from caffedb.sources._images.roots.base import Columns, Root
from caffedb.sources._images.roots.containers import files_unless_images
from caffedb.sources._images.roots.folder import FolderRoot
from caffedb.sources._images.roots.lmdb import LmdbRoot
from caffedb.sources._images.roots.parquet import ParquetRoot, is_parquet
from caffedb.sources._images.roots.parquet.splits import one_split

_NO_COLUMNS = Columns()


def open_root(path: StrPath, columns: Columns = _NO_COLUMNS, *, by_class: bool = False) -> Root:
    """`columns` are for a root that is a table. `by_class` says that folders are to be classes."""
    name = str(Path(path))
    opener = _open_folder if os.path.isdir(name) else _open_file
    return opener(name, columns, by_class)


def _open_folder(name: str, columns: Columns, by_class: bool) -> Root:
    """A folder is of another kind only if it has no images of its own."""
    folder = FolderRoot(name)
    files = files_unless_images(folder)
    if files and holds_lmdb(Path(name)):
        return LmdbRoot(name)
    tars = sorted(
        file for file in files if TAR_SUFFIX.search(file) and Path(file).parent == Path(name)
    )
    # img2dataset puts a table about each shard beside it.
    about_tars = {TAR_SUFFIX.sub(".parquet", tar) for tar in tars}
    if tables := [file for file in files if is_parquet(file) and file not in about_tars]:
        return ParquetRoot(name, one_split(name, tables, may_mix=False), columns)
    others = sorted(
        filter(is_archive, (os.path.relpath(file, name) for file in {*files} - {*tars}))
    )
    if others and not tars:
        raise DataError(
            f"{name} has no images, only archives ({some_of(others)}); give one of them, such as "
            f"{os.path.join(name, others[0])}, or unpack them"
        )
    if tars:
        warn_of_archives(name, others, "its tars")
        return ArchiveRoot(name, read_tars(name, tars), "", by_class=by_class)
    return folder


def _open_file(name: str, columns: Columns, by_class: bool) -> Root:
    kind = identify(ArchiveFile(name).read(0, HEAD_BYTES)) if os.path.isfile(name) else None
    if kind is Kind.LMDB:
        return LmdbRoot(name)
    if kind is Kind.PARQUET or is_parquet(name):
        tables = [name] if os.path.exists(name) else glob.glob(name, recursive=True) or [name]
        return ParquetRoot(name, one_split(name, tables, may_mix=True), columns)
    if TAR_SUFFIX.search(name) and not os.path.exists(name) and (tars := sorted(glob.glob(name))):
        return ArchiveRoot(name, read_tars(name, tars), "", by_class=by_class)
    return _open_archive(name, by_class)


def _open_archive(name: str, by_class: bool) -> Root:
    """`name` may go on into an archive, as `data.zip/train` does."""
    path = Path(name)
    file = next(filter(os.path.isfile, (path, *path.parents)), None)
    if file is None and os.path.exists(path):
        raise DataError(f"{name}: this is a pipe or a device; save the archive to a file first")
    if file is None:
        raise NotFoundError(f"{name}: no such folder or file; give the one that holds the images")
    folder = "".join(f"{part}/" for part in path.relative_to(file).parts)
    return ArchiveRoot(name, read_archive(str(file)), folder, by_class=by_class)
