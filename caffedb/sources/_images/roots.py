"""Which container a path of images means: a folder, an archive, tars, Parquet files or an LMDB."""

import glob
import math
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from braceexpand import braceexpand

from caffedb._containers.archive import (
    NOTES,
    TAR_SUFFIX,
    Archive,
    archive_file,
    archive_of,
    checked_archive,
    head_of,
    refuse_as_no_archive,
)
from caffedb._containers.base import Container
from caffedb._containers.folder import Folder
from caffedb._containers.lmdb import ImageLmdb
from caffedb._containers.members import InnerTar, Member, Tar, is_visible
from caffedb._containers.parquet import Parquet, is_parquet
from caffedb._containers.streams import Scratch
from caffedb._format.signatures import Kind, identify
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels import webdataset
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
            return Parquet(name, [name], path_column)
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
        example = _pattern_for(name, tars[0]) if tars else others[0]
        raise DataError(
            f"{name} has no images, but archives that are not tars at its top "
            f"({printable(some_of(others))}); unpack them, or choose, as with {quoted(example)}"
        )
    return _open_tars(name, [tars]) if tars else folder


def _pattern_for(folder: str, tar: str) -> str:
    return os.path.join(glob.escape(folder), "*" + tar.removeprefix(TAR_SUFFIX.sub("", tar)))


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
    tables = Parquet(name, files, column)
    tables.incomplete = _missing(name, files)
    return tables


def _with_padded_numbers(file: str) -> tuple[str, str]:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(20), file), file


def _open_tars(name: str, groups: _Groups) -> Archive:
    tars, scratch = {}, Scratch()
    for path in dict.fromkeys(chain.from_iterable(groups)):
        if not isinstance(file := archive_file(path, scratch), Tar):
            refuse_as_no_archive(path, "a tar")
        tars[path] = archive_of(file)
    stems = [TAR_SUFFIX.sub("", os.path.basename(path)) for path in tars]
    archive = _joined(name, stems, list(tars.values()), groups)
    archive.incomplete = archive.incomplete or _missing(name, list(tars))
    return _as_root(name, archive, "")


def _open_archive(name: str) -> Archive:
    archive, folder = checked_archive(name, "a folder or an archive of images")
    file, inner = archive.parts[0], _archives_in(archive)
    if any(map(webdataset.is_image, archive.paths)):
        if ignored := [quoted(member.path) for member in inner if member.path.startswith(folder)]:
            count = counted(len(ignored), "archive")
            warn(f"{name}: ignored {count} beside its images ({some_of(ignored)})")
        archive = webdataset.with_notes(archive)
    elif inner:
        tars, paths = [], [member.path for member in inner]
        for member in inner:
            if not (isinstance(file, Tar) and member.path.lower().endswith(".tar")):
                raise _too_deep(file.name, member.path)
            tars.append(archive_of(InnerTar(file, member)))
        archive = _joined(file.name, [path[:-4] for path in paths], tars, [paths])
        missing = None if folder else missing_from(name, paths)
        archive.incomplete = file.incomplete or archive.incomplete or missing
    return _as_root(name, archive, folder)


def _as_root(name: str, archive: Archive, folder: str) -> Archive:
    root = archive.unwrapped(name, folder, IMAGE_SUFFIX.search)
    root.why_no_classes = archive.why_no_classes
    if root.parts[0].has_legacy_folders:
        folders = [entry for entry, is_folder in root.entries() if is_folder]
        if legacy := next((entry for entry in folders if not entry.isascii()), None):
            root.why_no_classes = (
                f"the zip does not say how the name of the class {quoted(legacy)} is encoded; "
                "unpack it with its code page, as `unzip -O cp936` does for Chinese"
            )
    return root


def _archives_in(archive: Archive) -> list[Member]:
    paths = filter(is_visible, filter(_ARCHIVE_SUFFIX.search, archive.paths))
    return [archive.member(archive.existing(path)) for path in paths]


def _too_deep(name: str, path: str) -> DataError:
    return DataError(
        f"{name}: {quoted(path)} is an archive inside an archive, and only plain tars in one tar "
        "can be read so; unpack the outer one first"
    )


def _joined(name: str, stems: Sequence[str], tars: Sequence[Archive], groups: _Groups) -> Archive:
    """Shards are read as one archive, and any other tar as a folder of its name."""
    for tar in tars:
        if deeper := _archives_in(tar):
            raise _too_deep(tar.name, deeper[0].path)
    are_shards = any(map(webdataset.is_shard, stems, tars))
    if are_shards:
        for files in groups:
            check_one_split(name, files)
    tars = [webdataset.with_notes(tar, number) for number, tar in enumerate(tars)]
    are_apart = not are_shards or _share_names(tars)

    def members() -> Iterator[Member]:
        for number, (stem, tar) in enumerate(zip(stems, tars, strict=True)):
            if are_apart:
                yield Member(f"{stem}/", 0, 0)
            folder = _folder_for(stem, tar) if are_apart else ""
            for member in tar.members():
                if member.path.startswith(NOTES):
                    yield member._replace(file=number)
                elif is_visible(member.path):
                    yield member._replace(path=folder + member.path, file=number)

    archive = Archive(name, [tar.parts[0] for tar in tars], members())
    archive.check()
    if are_shards:
        archive.why_no_classes = (
            "its tars are numbered as shards are, but no image has a .cls file with its label; "
            "unpack them if their folders are the classes"
        )
    return archive


def _share_names(tars: Sequence[Archive]) -> bool:
    files = [path for tar in tars for path in tar.paths if path[-1] != "/" and is_visible(path)]
    return len(set(files)) < len(files)


def _folder_for(stem: str, tar: Archive) -> str:
    """cat.tar may well hold cat/ itself."""
    name = os.path.basename(stem)
    return f"{stem}/".removesuffix(f"{name}/" if tar.entries() == [(name, True)] else "")
