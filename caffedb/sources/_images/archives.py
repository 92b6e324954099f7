"""The folder of images that an archive, a tar of tars or several tars stand for."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

from caffedb._containers import tar
from caffedb._containers.archive import TAR, Archive, Format, listed, opened, refuse_as_no_archive
from caffedb._containers.compressed import ArchiveFile, cut_short
from caffedb._containers.members import Member, Members, is_visible, refuse
from caffedb._containers.numbered import missing_from
from caffedb._containers.scratch import Scratch
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels import webdataset
from caffedb._labels.splits import check_shards
from caffedb._labels.words import ANNOTATION_SUFFIX
from caffedb._util.files import is_hidden
from caffedb._util.wording import counted, located, quoted, some_of, warn
from caffedb.errors import DataError, NotFoundError

TAR_SUFFIX = re.compile(r"(?i)\.(tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)\Z")
_ARCHIVE_SUFFIX = re.compile(r"(?i)\.(tar(\.\w+)?|tgz|tbz2?|txz|zip|7z|rar)\Z")
_WANTED = "a folder or an archive of images"


def open_archive(name: str, path: str, folder: str) -> Archive:
    """`folder` is the part of the archive at `path` that `name` means, with a slash, or nothing."""
    with located(path):
        file, form = _opened(path, Scratch())
        members = Members(listed(file, form))
        inner, parts = members.where(is_archive), []
        if inner and not any(map(webdataset.is_image, members.paths)):
            if odd := [m for m in inner if form is not TAR or m.path[-4:].lower() != ".tar"]:
                raise _too_deep(odd[0].path)
            parts = [(own.path, _inner_tar(file, own)) for own in inner]
    if parts:
        members = _joined(path, parts, may_mix=False)
    else:
        warn_of_archives(path, [member.path for member in inner], "its images")
    archive = _as_folder(name, form, [file], members, folder)
    if not folder:
        archive.incomplete = missing_from(name, [own for own, _ in parts])
    return archive


def open_annotation_files(name: str, path: str, folder: str) -> Archive:
    """As `open_archive`, without the outer folders that all the annotations share."""
    with located(path):
        file, form = _opened(path, Scratch())
        members = Members(listed(file, form))
    paths = [own for own in _below(folder, members.paths) if is_visible(own)]
    files = [own for own in paths if own[-4:].lower() == ".xml"]
    if not (files := files or list(filter(ANNOTATION_SUFFIX.search, paths))):
        raise NotFoundError(f"{name} has no annotations; the archive has {some_of(members.paths)}")
    top = posixpath.join(posixpath.commonpath(list(map(posixpath.dirname, files))), "")
    archive = Archive(name, form, [file], Members(_inside(folder + top, members)), top)
    archive.check_each_once()
    return archive


def open_tars(name: str, paths: Sequence[str], *, may_mix: bool) -> Archive:
    """`name` is the folder or the pattern that gave `paths`."""
    files, parts, scratch = [], [], Scratch()
    for number, path in enumerate(paths):
        with located(path):
            file, form = _opened(path, scratch)
            found = listed(file, TAR if form is TAR else refuse_as_no_archive(file, _WANTED))
            parts.append(
                (os.path.basename(path), _flat(own._replace(file=number) for own in found))
            )
        files.append(file)
    members = _joined(name, parts, may_mix=may_mix)
    return _as_folder(name, TAR, files, members, "")


def file_around(path: Path) -> tuple[Path, str] | None:
    """The file that `path` is or leads into, and the rest as a folder with a slash, or nothing."""
    for file in filter(os.path.isfile, (path, *path.parents)):
        return file, "".join(f"{part}/" for part in path.relative_to(file).parts)
    return None


def is_archive(path: str) -> bool:
    return bool(_ARCHIVE_SUFFIX.search(path)) and is_visible(path)


def warn_of_archives(name: str, passed_over: Sequence[str], beside: str) -> None:
    if passed_over:
        warn(
            f"{name}: ignored {counted(len(passed_over), 'archive')} beside {beside} "
            f"({some_of([quoted(path) for path in passed_over])})"
        )


def _opened(path: str, scratch: Scratch) -> tuple[ArchiveFile, Format]:
    file, form = opened(path, scratch)
    with file.stream() as stream:
        is_an_empty_tar = form is None and stream.read(1024) == bytes(1024)
    return file, form or (TAR if is_an_empty_tar else refuse_as_no_archive(file, _WANTED))


def _as_folder(
    name: str,
    form: Format,
    files: list[ArchiveFile],
    members: Members,
    folder: str,
) -> Archive:
    paths = _below(folder, members.paths)
    if folder and not paths:
        tops = sorted(_entries(members.paths))
        raise NotFoundError(f"{name}: no such folder in the archive, which has {some_of(tops)}")
    if paths and not any(map(webdataset.is_image, paths)):
        _check_for_images(Archive(name, form, files, members))
    top = _single_top(paths)
    if folder or top or members.where(webdataset.is_about_its_shard):
        members = Members(_inside(folder + top, members))
    archive = Archive(name, form, files, members, top)
    archive.check_each_once()
    return archive


def _check_for_images(archive: Archive) -> None:
    """Only their content can tell now. Masks may also be arrays."""
    files = [path for path in archive.paths if path[-1] != "/" and is_visible(path)]
    if not files or any(archive.may_be_image(path) or path[-4:] == ".npy" for path in files):
        return
    remedy = "`caffedb build --help` names the commands for other data"
    if packed := next((path for path in files if path.endswith(("data.mdb", ".parquet"))), None):
        remedy = f"unpack it, and give {posixpath.dirname(packed) or packed}"
        if packed.endswith(".mdb"):
            remedy += (
                " to `caffedb info` if it is Caffe's, or to this command if it has image files"
            )
    raise DataError(f"{archive.name} has no images, only {some_of(files)}; {remedy}")


def _inside(folder: str, members: Members) -> Iterator[Member]:
    for number, member in enumerate(members):
        if webdataset.is_about_its_shard(member.path):
            yield member._replace(path=f".{posixpath.basename(member.path)}/{number}")
        elif member.path.startswith(folder):
            yield member._replace(path=member.path[len(folder) :])


def _below(folder: str, paths: Sequence[str]) -> Sequence[str]:
    return [path[len(folder) :] for path in paths if path.startswith(folder)] if folder else paths


def _entries(paths: Sequence[str]) -> set[str]:
    """The visible names at the top. Those of folders end in a slash."""
    names = {path[: path.find("/") + 1] or path for path in paths}
    return {name for name in names if name and not is_hidden(name.rstrip("/"))}


def _single_top(paths: Sequence[str]) -> str:
    """The folders that wrap everything but the likes of a README."""
    top = ""
    while True:
        names = [name for name in _entries(paths) if name[-1] == "/" or IMAGE_SUFFIX.search(name)]
        if len(names) != 1 or names[0][-1] != "/":
            return top
        top, paths = top + names[0], _below(names[0], paths)


def _inner_tar(file: ArchiveFile, outer: Member) -> Members:
    def read_inside(offset: int, size: int) -> bytes:
        if offset > outer.size:
            raise cut_short()
        return read(outer.offset + offset, min(size, outer.size - offset))

    with located(quoted(outer.path)), file.scanning() as read:
        found = tar.members_in(read_inside, refuse, quoted(outer.path))
        return _flat(member._replace(offset=outer.offset + member.offset) for member in found)


def _flat(found: Iterable[Member]) -> Members:
    members = Members(found)
    if deeper := next(filter(is_archive, members.paths), None):
        raise _too_deep(deeper)
    return members


def _too_deep(path: str) -> DataError:
    return DataError(
        f"{quoted(path)} is an archive inside an archive, and only plain tars in one tar can be "
        "read so; unpack the outer one first"
    )


def _joined(name: str, tars: Sequence[tuple[str, Members]], *, may_mix: bool) -> Members:
    """Shards are read as one archive, and any other tar as a folder of its name."""
    parts = [(TAR_SUFFIX.sub("", path), members) for path, members in tars]
    if not any(webdataset.is_shard(os.path.basename(stem), own.paths) for stem, own in parts):
        return Members(chain.from_iterable(_in_folder(*part) for part in parts))
    check_shards(name, [path for path, _ in tars], may_mix=may_mix)
    files = [
        {path for path in own.paths if path[-1] != "/" and not webdataset.is_about_its_shard(path)}
        for _, own in parts
    ]
    share_names = len(set[str]().union(*files)) < sum(map(len, files))
    return Members(chain.from_iterable(_in_folder(*p) if share_names else p[1] for p in parts))


def _in_folder(stem: str, members: Members) -> Iterator[Member]:
    folder, name = f"{stem}/", f"{os.path.basename(stem)}/"
    yield Member(folder, 0, 0)
    if all(path.startswith(name) for path in members.paths if is_visible(path)):
        folder = folder.removesuffix(name)  # cat.tar may well hold cat/.
    for member in members:
        if is_visible(member.path):
            yield member._replace(path=folder + member.path)
