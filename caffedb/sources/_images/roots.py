"""Which container a path of images means."""

import glob
import math
import os
import re
from pathlib import Path

from braceexpand import braceexpand

from caffedb._containers.base import Container
from caffedb._containers.compressed import ArchiveFile
from caffedb._containers.folder import Folder
from caffedb._containers.lmdb import ImageLmdb
from caffedb._containers.numbered import missing_from
from caffedb._containers.parquet import Parquet, is_parquet
from caffedb._format.signatures import HEAD_BYTES, Kind, identify
from caffedb._labels.splits import one_split
from caffedb._store.directory import holds_lmdb
from caffedb._util.files import StrPath
from caffedb._util.wording import some_of
from caffedb.errors import DataError, NotFoundError
from caffedb.sources._images.archives import (
    TAR_SUFFIX,
    file_around,
    is_archive,
    open_archive,
    open_tars,
    warn_of_archives,
)

_MOST_IN_BRACES = 1_000_000


def open_root(path: StrPath, *, path_column: str | int | None = None) -> Container:
    """`path_column` chooses among the columns of Parquet files."""
    name = str(Path(path))
    return (_open_folder if os.path.isdir(name) else _open_file)(name, path_column)


def _open_folder(name: str, column: str | int | None) -> Container:
    """A folder is of another kind only if it has no images of its own."""
    folder = Folder(name)
    files = folder.files_unless_images()
    if files and holds_lmdb(Path(name)):
        return ImageLmdb(name)
    tars = [file for file in files if TAR_SUFFIX.search(file) and Path(file).parent == Path(name)]
    # img2dataset puts a table about each shard beside it.
    about_tars = {TAR_SUFFIX.sub(".parquet", tar) for tar in tars}
    if tables := [file for file in files if is_parquet(file) and file not in about_tars]:
        return _checked(_open_tables(name, tables, column, may_mix=False))
    others = sorted(filter(is_archive, (os.path.relpath(f, name) for f in {*files} - {*tars})))
    if tars:
        warn_of_archives(name, others, "its tars")
        return _checked(open_tars(name, sorted(tars), may_mix=False))
    if others:
        raise DataError(
            f"{name} has no images, only archives ({some_of(others)}); give one of them, such as "
            f"{os.path.join(name, others[0])}, or unpack them"
        )
    return folder


def _open_file(name: str, column: str | int | None) -> Container:
    """`name` may be a pattern, or go on into an archive, as `data.zip/train` does."""
    exists = os.path.exists(name)
    kind = identify(ArchiveFile(name).read(0, HEAD_BYTES)) if os.path.isfile(name) else None
    if kind is Kind.LMDB:
        return ImageLmdb(name)
    # A file that is named, if only by braces, is meant whatever others there may be.
    is_named = exists or not re.search(r"[*?\[]", name)
    if kind is Kind.PARQUET or is_parquet(name):
        tables = [name] if exists else _matches(name) or [name]
        return _checked(_open_tables(name, tables, column, may_mix=True), is_named=is_named)
    if TAR_SUFFIX.search(name) and not exists and (tars := _matches(name)):
        return _checked(open_tars(name, tars, may_mix=True), is_named=is_named)
    if found := file_around(Path(name)):
        return open_archive(name, str(found[0]), found[1])
    if exists:
        raise DataError(f"{name}: this is a pipe or a device; save the archive to a file first")
    raise NotFoundError(f"{name}: no such folder or file; give the one that holds the images")


def _checked(root: Container, *, is_named: bool = False) -> Container:
    root.incomplete = None if is_named else missing_from(root.name, root.files)
    return root


def _open_tables(
    name: str, files: list[str], column: str | int | None, *, may_mix: bool
) -> Parquet:
    return Parquet(name, one_split(name, files, may_mix=may_mix), column)


def _matches(pattern: str) -> list[str]:
    """Each name that braces spell out, as in WebDataset's `shard-{000..009}.tar`, must be there."""
    if (found := sorted(glob.glob(pattern, recursive=True))) or "{" not in pattern:
        return found
    ranges = re.findall(r"(\d+)\.\.-?(\d+)", pattern)
    if math.prod(abs(int(end) - int(start)) + 1 for start, end in ranges) > _MOST_IN_BRACES:
        raise DataError(f"{pattern} names more than {_MOST_IN_BRACES:,} files; correct its numbers")
    try:
        names = braceexpand(pattern, escape=False)
    except ValueError:  # A brace is not closed.
        return []
    for name in names:
        if not (own := [name] if os.path.exists(name) else sorted(glob.glob(name))):
            raise NotFoundError(f"{pattern}: there is no {name}; fetch it, or leave it out")
        found += own
    return list(dict.fromkeys(found))
