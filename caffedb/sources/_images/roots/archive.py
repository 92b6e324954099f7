"""A zip or tar file, or several tars, as the folder that unpacking them would give."""

import posixpath
from collections.abc import Sequence

from caffedb._image.header import format_of, unknown_format
from caffedb._util.files import is_hidden
from caffedb._util.wording import located, quoted, some_of, warn
from caffedb.errors import DataError, NotFoundError
from caffedb.sources._images.roots import webdataset
from caffedb.sources._images.roots.archive_contents import Contents
from caffedb.sources._images.roots.base import (
    IMAGE_SUFFIX,
    OwnImages,
    PackedRoot,
    check_size,
    starts_an_image,
)
from caffedb.sources._images.roots.members import Member, Members
from caffedb.sources._images.roots.zip import read_zip_head, read_zip_member

_HEAD_BYTES = 64
_LARGE_BYTES = 32 << 20


class ArchiveRoot(PackedRoot):
    def __init__(self, name: str, contents: Contents, folder: str, *, by_class: bool) -> None:
        """`folder` is the part of the archive that `name` means, with a slash, or nothing."""
        self._archives, self._is_zip = contents.files, contents.is_zip
        self._class_names = contents.class_names
        paths = _below(folder, contents.members.paths)
        if folder and not paths:
            tops = sorted(_entries(contents.members.paths))
            raise NotFoundError(f"{name}: no such folder in the archive, which has {some_of(tops)}")
        self._is_webdataset = webdataset.has_labels(paths)
        if by_class and contents.are_shards and not self._is_webdataset:
            raise DataError(
                f"{name}: its tars are numbered as shards are, but no image has a .cls file with "
                "its label; give --list or --no-labels, or unpack them if each is a class"
            )
        top = _single_top(paths)
        if by_class and top and not self._is_webdataset and _is_flat(_below(top, paths)):
            top, lone = posixpath.split(top[:-1])
            top = posixpath.join(top, "")
            warn(
                f"{name}: all its images are in the folder {quoted(lone)}, which becomes the only "
                "class; if that is not meant, give --list or --no-labels"
            )
        self._members = _members_below(folder + top, contents.members)
        super().__init__(name, [file.path for file in self._archives], self._members.paths)
        self.top = top

    def read_member(self, number: int) -> bytes:
        member = self._members[number]
        check_size(member.size)
        # A small archive can claim a huge file, so its start has to earn it the memory.
        if member.size > _LARGE_BYTES and not format_of(head := self._head(member)):
            raise unknown_format(head)
        return self._content(member)

    def may_be_image(self, path: str) -> bool:
        if IMAGE_SUFFIX.search(path) or (number := self.number_of(path)) is None:
            return True
        try:
            return starts_an_image(self._head(self._members[number])[:32])
        except DataError:
            return True

    def is_database(self, folder: str) -> bool:
        return any(self.has_file(f"{folder}/{part}data.mdb") for part in ("", "part-00000/"))

    def own_images(self, *, with_labels: bool, needs_labels: bool) -> OwnImages | None:
        if not self._is_webdataset:
            return None
        if not with_labels:
            return OwnImages(filter(webdataset.is_image, self._members.paths))
        with located(self.name):
            names = webdataset.parse_class_names(map(self._names_text, self._class_names))
        return webdataset.read_samples(self.name, self._members.paths, self._label_text, names)

    def _label_text(self, path: str) -> bytes:
        number = self.number_of(path)
        assert number is not None
        member = self._members[number]
        is_small = member.size < webdataset.MOST_LABEL_BYTES
        return self._content(member) if is_small else self._head(member)

    def _names_text(self, member: Member) -> bytes:
        if member.size > webdataset.MOST_CLASS_NAMES_BYTES:
            raise DataError(f"{quoted(member.path)} is above the limit of 64 MiB for class names")
        return self._content(member)

    def _content(self, member: Member) -> bytes:
        file = self._archives[member.file]
        if self._is_zip:
            return read_zip_member(file, member)
        return file.read(member.offset, member.size)

    def _head(self, member: Member) -> bytes:
        file = self._archives[member.file]
        if self._is_zip:
            return read_zip_head(file, member, _HEAD_BYTES)
        return file.read(member.offset, min(member.size, _HEAD_BYTES))


def _below(folder: str, paths: Sequence[str]) -> Sequence[str]:
    return [path[len(folder) :] for path in paths if path.startswith(folder)] if folder else paths


def _members_below(folder: str, members: Members) -> Members:
    if not folder:
        return members
    below = (member for member in members if member.path.startswith(folder))
    return Members(Member(member.path[len(folder) :], *member[1:]) for member in below)


def _entries(paths: Sequence[str]) -> set[str]:
    """The visible names at the top. Those of folders end in a slash."""
    names = {path[: path.find("/") + 1] or path for path in paths}
    return {name for name in names if name and not is_hidden(name.rstrip("/"))}


def _is_flat(paths: Sequence[str]) -> bool:
    return not any(name.endswith("/") for name in _entries(paths))


def _single_top(paths: Sequence[str]) -> str:
    """The folders that wrap everything but the likes of a README."""
    top = ""
    while True:
        names = [name for name in _entries(paths) if name[-1] == "/" or IMAGE_SUFFIX.search(name)]
        if len(names) != 1 or names[0][-1] != "/":
            return top
        top, paths = top + names[0], _below(names[0], paths)
