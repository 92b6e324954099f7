"""Listing all that a zip file, a tar file, a tar of tars or a folder of tars holds."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from caffedb._format.arrays import MAX_RECORD_BYTES
from caffedb._util.signatures import HEAD_BYTES, Kind, identify, refuse_impostor, refuse_other_kind
from caffedb._util.wording import counted, located, quoted, some_of, warn
from caffedb.errors import DataError
from caffedb.sources._images.roots import webdataset
from caffedb.sources._images.roots.archive_files import (
    CUT_SHORT,
    ArchiveFile,
    CompressedFile,
    ReadAt,
)
from caffedb.sources._images.roots.members import Member, Members, is_visible
from caffedb.sources._images.roots.tar import BLOCK, starts_a_tar, tar_members
from caffedb.sources._images.roots.zip import zip_members
from caffedb.sources._scratch import Scratch

TAR_SUFFIX = re.compile(r"(?i)\.(tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)\Z")
_ARCHIVE_SUFFIX = re.compile(r"(?i)\.(tar(\.\w+)?|tgz|tbz2?|txz|zip|7z|rar)\Z")
_MODULES = {Kind.GZIP: "gzip", Kind.BZIP2: "bz2", Kind.XZ: "lzma"}
_SPLIT = re.compile(r"(?<![a-z])(train|val|test)(?:ing|id|idation)?(?![a-z])")
_WANTED = "a folder or an archive of images"


@dataclass(frozen=True)
class Contents:
    files: list[ArchiveFile]
    members: Members
    class_names: list[Member]
    """The members that hold a WebDataset's, one for each shard."""
    is_zip: bool = False
    are_shards: bool = False


@dataclass(frozen=True)
class _Part:
    """One of several tars."""

    path: str
    members: Members


def read_archive(name: str) -> Contents:
    """Its content tells what a file is, whatever its name."""
    with located(name):
        file = _opened(name, Scratch())
        is_zip = _is_zip(file)
        members = Members(zip_members(file) if is_zip else _members_of_tar(file))
        inner = members.where(is_archive)
        if inner and not any(map(webdataset.is_image, members.paths)):
            if odd := [m for m in inner if is_zip or not m.path.lower().endswith(".tar")]:
                raise _too_deep(odd[0].path)
            return _joined([file], [_inner_tar(file, member) for member in inner])
    warn_of_archives(name, [member.path for member in inner], "its images")
    names = members.where(webdataset.holds_class_names)
    if names:
        members = Members(member for member in members if member not in names)
    return Contents([file], members, names, is_zip)


def warn_of_archives(name: str, passed_over: Sequence[str], beside: str) -> None:
    if passed_over:
        warn(
            f"{name}: ignored {counted(len(passed_over), 'archive')} beside {beside} "
            f"({some_of([quoted(path) for path in passed_over])})"
        )


def read_tars(name: str, paths: Sequence[str]) -> Contents:
    """`name` is the folder or the pattern that gave `paths`."""
    files, parts, scratch = [], [], Scratch()
    for number, path in enumerate(paths):
        with located(path):
            files.append(_opened(path, scratch))
            members = (Member(*member[:-1], number) for member in _members_of_tar(files[-1]))
            parts.append(_part(os.path.basename(path), Members(members)))
    with located(name):
        return _joined(files, parts)


def _opened(name: str, scratch: Scratch) -> ArchiveFile:
    file = ArchiveFile(name)
    head = file.read(0, HEAD_BYTES)
    refuse_impostor(head)
    kind = None if starts_a_tar(head[:BLOCK]) else identify(head)
    return CompressedFile(name, _MODULES[kind], scratch) if kind in _MODULES else file


def _is_zip(file: ArchiveFile) -> bool:
    if isinstance(file, CompressedFile):
        return False
    head = file.read(0, HEAD_BYTES)
    return not starts_a_tar(head[:BLOCK]) and (identify(head) is Kind.ZIP or head[:4] == b"PK\7\10")


def _members_of_tar(file: ArchiveFile) -> Iterator[Member]:
    is_compressed = isinstance(file, CompressedFile)
    with file.scanning() as read:
        _check_is_tar(read(0, HEAD_BYTES), "once unpacked, " if is_compressed else "")
        for member in tar_members(read):
            if is_compressed and member.size > MAX_RECORD_BYTES:
                raise DataError(
                    f"{quoted(member.path)} is above the limit of 1 GiB for a file in a "
                    "compressed tar; decompress the archive first"
                )
            yield member


def _check_is_tar(head: bytes, when: str) -> None:
    if starts_a_tar(head[:BLOCK]) or (head and not any(head)):
        return
    try:
        refuse_other_kind(head, _WANTED, Kind.TAR)
    except DataError as error:
        raise DataError(f"{when}{error}") from None
    if identify(head) is not Kind.TAR:
        raise DataError(f"{when}this is not {_WANTED}; give a folder, a .zip or a .tar")


def _inner_tar(file: ArchiveFile, outer: Member) -> _Part:
    def members(read: ReadAt) -> Members:
        def read_inside(offset: int, size: int) -> bytes:
            if offset > outer.size:
                raise DataError(CUT_SHORT)
            return read(outer.offset + offset, min(size, outer.size - offset))

        found = tar_members(read_inside)
        return Members(Member(m.path, outer.offset + m.offset, m.size) for m in found)

    with located(quoted(outer.path)):
        if isinstance(file, CompressedFile):  # It is unpacked by now.
            return _part(outer.path, members(file.read))
        with file.scanning() as read:
            return _part(outer.path, members(read))


def _part(path: str, members: Members) -> _Part:
    if deeper := next(filter(is_archive, members.paths), None):
        raise _too_deep(deeper)
    return _Part(path, members)


def is_archive(path: str) -> bool:
    return bool(_ARCHIVE_SUFFIX.search(path)) and is_visible(path)


def _too_deep(path: str) -> DataError:
    return DataError(
        f"{quoted(path)} is an archive inside an archive, and only plain tars in one tar can be "
        "read so; unpack the outer one first"
    )


def _joined(files: list[ArchiveFile], parts: list[_Part]) -> Contents:
    """Shards are read as one archive, and any other tar as a folder of its name."""
    stems = [TAR_SUFFIX.sub("", part.path) for part in parts]
    are_shards = any(
        webdataset.is_shard(os.path.basename(stem), part.members.paths)
        for stem, part in zip(stems, parts, strict=True)
    )
    if are_shards:
        _refuse_several_splits(stems)
    names = [
        member for part in parts for member in part.members.where(webdataset.holds_class_names)
    ]
    if are_shards and not _share_names(parts):
        members = chain.from_iterable(part.members for part in parts)
    else:
        members = chain.from_iterable(map(_in_folder, stems, parts))
    kept = (member for member in members if not webdataset.holds_class_names(member.path))
    return Contents(files, Members(kept), names, are_shards=are_shards)


def _refuse_several_splits(stems: Sequence[str]) -> None:
    splits = {match[1]: stem for stem in stems if (match := _SPLIT.search(stem.lower()))}
    if len(splits) > 1:
        raise DataError(
            f"it has the shards of several sets ({some_of(list(splits.values()))}); choose one set "
            "with a pattern in quotes, such as 'shards/train-*.tar'"
        )


def _share_names(parts: Sequence[_Part]) -> bool:
    seen: set[str] = set()
    for part in parts:
        paths = part.members.paths
        own = {p for p in paths if p[-1] != "/" and not webdataset.holds_class_names(p)}
        if not seen.isdisjoint(own):
            return True
        seen |= own
    return False


def _in_folder(stem: str, part: _Part) -> Iterator[Member]:
    folder = f"{stem}/"
    yield Member(folder, 0, 0)
    name = f"{os.path.basename(stem)}/"
    if all(path.startswith(name) for path in part.members.paths if is_visible(path)):
        folder = folder.removesuffix(name)  # cat.tar may well hold cat/.
    for member in part.members:
        if is_visible(member.path):
            yield Member(folder + member.path, *member[1:])
