"""Open a path of images as a folder, an archive, tars, Parquet files or an LMDB."""

import glob
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, starmap
from pathlib import Path

from braceexpand import braceexpand

from caffedb._files.archive import (
    TAR_SUFFIX,
    Archive,
    archive_of,
    open_archive_file,
    open_enclosing_archive,
    read_head,
    refuse_as_no_archive,
)
from caffedb._files.container import Container, Folder
from caffedb._files.lmdb import ImageLmdb
from caffedb._files.members import Member, Tar, is_visible
from caffedb._files.parquet import Parquet, is_parquet
from caffedb._files.streams import ScratchFile
from caffedb._format.signatures import Kind, identify
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels import webdataset
from caffedb._labels.splits import check_one_split, describe_missing_shards
from caffedb._labels.table import open_parquet
from caffedb._store.directory import holds_lmdb
from caffedb._util.files import StrPath
from caffedb._util.wording import counted, printable, quoted, some_of, warn
from caffedb.errors import DataError, NotFoundError

_ARCHIVE_SUFFIX = re.compile(r"(?i)\.(tar(\.\w+)?|tgz|tbz2?|txz|zip|7z|rar)\Z")
_MOST_IN_BRACES = 1_000_000

_Groups = Sequence[Sequence[str]]
"""Each name that braces spell out has a group of files. Only braces may mix splits."""


def open_root(path: StrPath, *, path_column: str | int | None = None) -> Container:
    """Open a path, which may be a pattern or go on into an archive. The column is for Parquet."""
    name = str(Path(path))
    if os.path.isdir(name):
        return _open_folder(name, path_column)
    if os.path.isfile(name):
        kind = identify(read_head(name))
        if kind is Kind.LMDB:
            return ImageLmdb(name)
        if kind is Kind.PARQUET or is_parquet(name):
            return open_parquet(name, [name], path_column)
    elif is_parquet(name) and (groups := _expand(name)):
        return _open_tables(name, groups, path_column)
    elif TAR_SUFFIX.search(name) and (groups := _expand(name)):
        return _open_tars(name, groups)
    return _open_archive(name)


def _open_folder(name: str, column: str | int | None) -> Container:
    """Open a folder. Only one without images may stand for an LMDB, Parquet files or tars."""
    folder = Folder(name)
    files = sorted(folder.files_unless_images())
    if files and holds_lmdb(Path(name)):
        return ImageLmdb(name)
    tars = [file for file in files if TAR_SUFFIX.search(file) and Path(file).parent == Path(name)]
    # img2dataset puts a table about each shard beside it.
    about_tars = {TAR_SUFFIX.sub(".parquet", tar) for tar in tars}
    if tables := [file for file in files if is_parquet(file) and file not in about_tars]:
        return _open_tables(name, [tables], column)
    if archives := sorted(filter(_ARCHIVE_SUFFIX.search, {*files} - {*tars})):
        suffix = TAR_SUFFIX.search(tars[0]) if tars else None
        example = os.path.join(glob.escape(name), f"*{suffix[0]}") if suffix else archives[0]
        raise DataError(
            f"{name} has no images, but archives that are not tars at its top "
            f"({printable(some_of(archives))}); unpack them, or choose, as with {quoted(example)}"
        )
    return _open_tars(name, [tars]) if tars else folder


def _expand(pattern: str) -> _Groups:
    """Return a pattern's files. Each name in braces, as in `shard-{000..009}.tar`, must exist."""
    if (files := sorted(glob.glob(pattern, recursive=True))) or "{" not in pattern:
        return [files] if files else []
    ranges = re.findall(r"(\d+)\.\.-?(\d+)", pattern)
    if math.prod(abs(int(end) - int(start)) + 1 for start, end in ranges) > _MOST_IN_BRACES:
        raise DataError(f"{pattern} names more than {_MOST_IN_BRACES:,} files; correct its numbers")
    try:
        names = braceexpand(pattern, escape=False)
    except ValueError:  # A brace is not closed.
        return []
    groups = []
    for name in names:
        groups.append([name] if os.path.exists(name) else sorted(glob.glob(name, recursive=True)))
        if not groups[-1]:
            raise NotFoundError(f"{pattern}: there is no {name}; fetch it, or leave it out")
    return groups


def _missing_shards(name: str, files: Sequence[str]) -> str | None:
    """Describe the shards that a set lacks, unless braces have named just these files."""
    is_named = not (os.path.exists(name) or re.search(r"[*?\[]", name))
    return None if is_named else describe_missing_shards(name, files)


def _open_tables(name: str, groups: _Groups, column: str | int | None) -> Parquet:
    for files in groups:
        check_one_split(name, files)
    files = sorted(set(chain.from_iterable(groups)), key=_with_padded_numbers)
    tables = open_parquet(name, files, column)
    tables.incomplete = _missing_shards(name, files)
    return tables


def _with_padded_numbers(file: str) -> tuple[str, str]:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), file), file


def _open_tars(name: str, groups: _Groups) -> Archive:
    paths, scratch = list(dict.fromkeys(chain.from_iterable(groups))), ScratchFile()
    tars = []
    for path in paths:
        if not isinstance(file := open_archive_file(path, scratch), Tar):
            refuse_as_no_archive(path, "a tar")
        tars.append((TAR_SUFFIX.sub("", os.path.basename(path)), archive_of(file)))
    root = _join_tars(name, tars, groups, "")
    root.incomplete = root.incomplete or _missing_shards(name, paths)
    return root


def _open_archive(name: str) -> Archive:
    archive, folder = open_enclosing_archive(name, "a folder or an archive of images")
    inner = _archives_in(archive)
    if inner and not any(map(webdataset.is_image, archive.paths)):
        root = _join_tars(name, [_inner_tar(archive, path) for path in inner], [inner], folder)
        if not (root.incomplete or folder):
            root.incomplete = describe_missing_shards(name, inner)
        return root
    if ignored := [quoted(path) for path in inner if path.startswith(folder)]:
        count = counted(len(ignored), "archive")
        warn(f"{name}: ignored {count} beside its images ({some_of(ignored)})")
    root = archive.subtree(name, folder, IMAGE_SUFFIX.search)
    unclear = [entry for entry, is_folder in root.entries() if is_folder and not entry.isascii()]
    if unclear and root.parts[0].has_legacy_folders:
        root.class_folder_error = (
            f"the zip does not say how the name of the class {quoted(unclear[0])} is encoded; "
            "unpack it with its code page, as `unzip -O cp936` does for Chinese"
        )
    return root


def _archives_in(archive: Archive) -> list[str]:
    return list(filter(is_visible, filter(_ARCHIVE_SUFFIX.search, archive.paths)))


def _inner_tar(outer: Archive, path: str) -> tuple[str, Archive]:
    if not (isinstance(file := outer.parts[0], Tar) and path.lower().endswith(".tar")):
        raise _too_deep(outer.name, path)
    members = file.members(within=outer.member(outer.position_of(path)))
    return TAR_SUFFIX.sub("", path), Archive(f"{outer.name}: {quoted(path)}", [file], members)


def _too_deep(name: str, path: str) -> DataError:
    return DataError(
        f"{name}: {quoted(path)} is an archive inside an archive, and only plain tars in one tar "
        "can be read so; unpack the outer one first"
    )


def _join_tars(
    name: str, tars: Sequence[tuple[str, Archive]], groups: _Groups, folder: str
) -> Archive:
    """Read shards as one archive, and any other tar as a folder that has its stem."""
    for _, tar in tars:
        if deeper := _archives_in(tar):
            raise _too_deep(tar.name, deeper[0])
    are_shards = any(starmap(webdataset.is_shard, tars))
    for files in groups if are_shards else ():
        check_one_split(name, files)
    are_apart = not are_shards or _share_names(tar for _, tar in tars)

    def members() -> Iterator[Member]:
        for number, (stem, tar) in enumerate(tars):
            if are_apart:
                yield Member(f"{stem}/", 0, 0)
            start = _folder_for(stem, tar) if are_apart else ""
            for member in tar.members():
                yield member._replace(path=start + member.path, file=number)

    archive = Archive(name, [tar.parts[0] for _, tar in tars], members())
    root = archive.subtree(name, folder, IMAGE_SUFFIX.search)
    if are_shards:
        root.class_folder_error = (
            "its tars are numbered as shards are, but no image has a .cls file with its label; "
            "unpack them if their folders are the classes"
        )
    return root


def _share_names(tars: Iterable[Archive]) -> bool:
    files = [path for tar in tars for path in tar.paths if path[-1] != "/" and is_visible(path)]
    return len(set(files)) < len(files)


def _folder_for(stem: str, tar: Archive) -> str:
    """Return the folder for a tar's members. It is none if cat.tar holds cat/ itself."""
    name = os.path.basename(stem)
    return f"{stem}/".removesuffix(f"{name}/" if tar.entries() == [(name, True)] else "")
