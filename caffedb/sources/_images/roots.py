"""Which container a path of images means: a folder, an archive, tars, Parquet files or an LMDB."""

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
    archive_around,
    archive_file,
    archive_of,
    head_of,
    refuse_as_no_archive,
)
from caffedb._files.base import Container
from caffedb._files.folder import Folder
from caffedb._files.lmdb import ImageLmdb
from caffedb._files.members import Member, Tar, is_visible
from caffedb._files.parquet import Parquet, is_parquet
from caffedb._files.streams import Scratch
from caffedb._format.signatures import Kind, identify
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels import webdataset
from caffedb._labels.parquet import open_parquet
from caffedb._labels.splits import check_one_split, missing_from
from caffedb._store.directory import holds_lmdb
from caffedb._util.files import StrPath
from caffedb._util.wording import counted, printable, quoted, some_of, warn
from caffedb.errors import DataError, NotFoundError

_ARCHIVE_SUFFIX = re.compile(r"(?i)\.(tar(\.\w+)?|tgz|tbz2?|txz|zip|7z|rar)\Z")
_MOST_IN_BRACES = 1_000_000

_Groups = Sequence[Sequence[str]]
"""Files, in a group for each name that braces spell out. Only braces may mix splits."""


def open_root(path: StrPath, *, path_column: str | int | None = None) -> Container:
    """`path` may be a pattern, or go on into an archive. `path_column` is for Parquet files."""
    name = str(Path(path))
    if os.path.isdir(name):
        return _open_folder(name, path_column)
    if os.path.isfile(name):
        kind = identify(head_of(name))
        if kind is Kind.LMDB:
            return ImageLmdb(name)
        if kind is Kind.PARQUET or is_parquet(name):
            return open_parquet(name, [name], path_column)
    elif is_parquet(name) and (groups := _matches(name)):
        return _open_tables(name, groups, path_column)
    elif TAR_SUFFIX.search(name) and (groups := _matches(name)):
        return _open_tars(name, groups)
    return _open_archive(name)


def _open_folder(name: str, column: str | int | None) -> Container:
    """A folder is of another kind only if it has no images."""
    folder = Folder(name)
    files = sorted(folder.files_unless_images())
    if files and holds_lmdb(Path(name)):
        return ImageLmdb(name)
    tars = [file for file in files if TAR_SUFFIX.search(file) and Path(file).parent == Path(name)]
    # img2dataset puts a table about each shard beside it.
    about_tars = {TAR_SUFFIX.sub(".parquet", tar) for tar in tars}
    if tables := [file for file in files if is_parquet(file) and file not in about_tars]:
        return _open_tables(name, [tables], column)
    if others := sorted(filter(_ARCHIVE_SUFFIX.search, {*files} - {*tars})):
        suffix = TAR_SUFFIX.search(tars[0]) if tars else None
        example = os.path.join(glob.escape(name), f"*{suffix[0]}") if suffix else others[0]
        raise DataError(
            f"{name} has no images, but archives that are not tars at its top "
            f"({printable(some_of(others))}); unpack them, or choose, as with {quoted(example)}"
        )
    return _open_tars(name, [tars]) if tars else folder


def _matches(pattern: str) -> _Groups:
    """Each name that braces spell out, as in WebDataset's `shard-{000..009}.tar`, must be there."""
    if (found := sorted(glob.glob(pattern, recursive=True))) or "{" not in pattern:
        return [found] if found else []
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


def _missing(name: str, files: Sequence[str]) -> str | None:
    """Files that braces name are meant, whatever others there may be."""
    is_named = not (os.path.exists(name) or re.search(r"[*?\[]", name))
    return None if is_named else missing_from(name, files)


def _open_tables(name: str, groups: _Groups, column: str | int | None) -> Parquet:
    for files in groups:
        check_one_split(name, files)
    files = sorted(set(chain.from_iterable(groups)), key=_with_padded_numbers)
    tables = open_parquet(name, files, column)
    tables.incomplete = _missing(name, files)
    return tables


def _with_padded_numbers(file: str) -> tuple[str, str]:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), file), file


def _open_tars(name: str, groups: _Groups) -> Archive:
    paths, scratch = list(dict.fromkeys(chain.from_iterable(groups))), Scratch()
    tars = []
    for path in paths:
        if not isinstance(file := archive_file(path, scratch), Tar):
            refuse_as_no_archive(path, "a tar")
        tars.append((TAR_SUFFIX.sub("", os.path.basename(path)), archive_of(file)))
    root = _joined(name, tars, groups, "")
    root.incomplete = root.incomplete or _missing(name, paths)
    return root


def _open_archive(name: str) -> Archive:
    archive, folder = archive_around(name, "a folder or an archive of images")
    inner = _archives_in(archive)
    if inner and not any(map(webdataset.is_image, archive.paths)):
        root = _joined(name, [_inner_tar(archive, path) for path in inner], [inner], folder)
        root.incomplete = root.incomplete or (None if folder else missing_from(name, inner))
        return root
    if ignored := [quoted(path) for path in inner if path.startswith(folder)]:
        count = counted(len(ignored), "archive")
        warn(f"{name}: ignored {count} beside its images ({some_of(ignored)})")
    root = archive.unwrapped(name, folder, IMAGE_SUFFIX.search)
    unclear = [entry for entry, is_folder in root.entries() if is_folder and not entry.isascii()]
    if unclear and root.parts[0].has_legacy_folders:
        root.why_no_classes = (
            f"the zip does not say how the name of the class {quoted(unclear[0])} is encoded; "
            "unpack it with its code page, as `unzip -O cp936` does for Chinese"
        )
    return root


def _archives_in(archive: Archive) -> list[str]:
    return list(filter(is_visible, filter(_ARCHIVE_SUFFIX.search, archive.paths)))


def _inner_tar(outer: Archive, path: str) -> tuple[str, Archive]:
    if not (isinstance(file := outer.parts[0], Tar) and path.lower().endswith(".tar")):
        raise _too_deep(outer.name, path)
    members = file.members(within=outer.member(outer.existing(path)))
    return TAR_SUFFIX.sub("", path), Archive(f"{outer.name}: {quoted(path)}", [file], members)


def _too_deep(name: str, path: str) -> DataError:
    return DataError(
        f"{name}: {quoted(path)} is an archive inside an archive, and only plain tars in one tar "
        "can be read so; unpack the outer one first"
    )


def _joined(
    name: str, tars: Sequence[tuple[str, Archive]], groups: _Groups, folder: str
) -> Archive:
    """Shards are read as one archive, and any other tar as a folder that has its stem."""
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
    root = archive.unwrapped(name, folder, IMAGE_SUFFIX.search)
    if are_shards:
        root.why_no_classes = (
            "its tars are numbered as shards are, but no image has a .cls file with its label; "
            "unpack them if their folders are the classes"
        )
    return root


def _share_names(tars: Iterable[Archive]) -> bool:
    files = [path for tar in tars for path in tar.paths if path[-1] != "/" and is_visible(path)]
    return len(set(files)) < len(files)


def _folder_for(stem: str, tar: Archive) -> str:
    """cat.tar may well hold cat/ itself."""
    name = os.path.basename(stem)
    return f"{stem}/".removesuffix(f"{name}/" if tar.entries() == [(name, True)] else "")
