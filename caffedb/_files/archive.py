"""A zip or tar file, or several tars, as the folder that unpacking them would give."""

import os
import re
import tarfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from caffedb._files.base import Container, File, Packed, check_size
from caffedb._files.folder import Folder
from caffedb._files.members import ArchiveFile, CompressedTar, Member, Tar, Zip, is_visible
from caffedb._files.streams import CHUNK_BYTES, Scratch, decompressed
from caffedb._format.signatures import HEAD_BYTES, Kind, identify, refuse_other_kind
from caffedb._image.header import format_of, unknown_format
from caffedb._util.files import StrPath, map_file, reading, refuse_impostor
from caffedb._util.wording import located, quoted, some_of
from caffedb.errors import DataError, NotFoundError

TAR_SUFFIX = re.compile(r"(?i)\.(tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)\Z")
NOTE_NAMES = "__classes__", "__targets__"
"""Members that describe their shard. The webdataset and datasets libraries skip such names."""
NOTES = ".__notes__/"
"""A hidden folder at the top, with a folder for each of those names, into which they are moved."""

_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bz2", b"\xfd7z": "lzma"}
_ZIP_STARTS = (b"PK\3\4", b"PK\5\6", b"PK\7\10")
_FIELDS = len(Member._fields) - 1
_LARGE_BYTES = 32 << 20
_MOST_DATASET_BYTES = 2 << 30
_MOST_DATASET_MEMBERS = 10_000


class Archive(Packed):
    """Its members are packed into an array, since there may be millions."""

    why_no_classes: str | None = None
    """What to say if its folders would be taken for classes."""

    def __init__(self, name: str, parts: Sequence[ArchiveFile], members: Iterable[Member]) -> None:
        self.parts, self._fields = parts, array("q")
        paths: list[str] = []
        with located(name):
            for member in members:
                if (base := member.path.rpartition("/")[2]) in NOTE_NAMES:
                    paths.append(f"{NOTES}{base}/{len(paths)}/{base}")
                elif member.path:
                    paths.append(member.path)
                else:
                    continue
                self._fields.extend(member[1:])
        super().__init__(name, list(dict.fromkeys(part.path for part in parts)), paths)
        self.incomplete = next((part.incomplete for part in parts if part.incomplete), None)
        for path, following in pairwise(self._sorted):
            if path == following and not path.endswith("/") and is_visible(path):
                raise DataError(f"{name} holds {quoted(path)} twice; pack it again with one")

    def member(self, number: int) -> Member:
        start = number * _FIELDS
        return Member(self.paths[number], *self._fields[start : start + _FIELDS])

    def members(self) -> Iterator[Member]:
        return map(self.member, range(len(self.paths)))

    def size(self, path: str) -> int:
        return self.member(self.existing(path)).size

    def chunks(self, path: str, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        member = self.member(self.existing(path))
        return self.parts[member.file].chunks(member, size)

    def read(self, path: str) -> bytes:
        member = self.member(self.existing(path))
        check_size(member.size)
        # A small archive can claim a huge file, so its start has to earn it the memory.
        if member.size > _LARGE_BYTES and not format_of(head := self.head(path)):
            raise unknown_format(head)
        return b"".join(self.parts[member.file].chunks(member, member.size + 1))

    def unwrapped(self, name: str, folder: str, matters: Callable[[str], object]) -> "Archive":
        """The `folder` that `name` means, less outer folders beside which nothing `matters`."""
        if folder and not self.has_folder(folder):
            tops = [quoted(top + "/" * is_folder) for top, is_folder in self.entries()]
            raise NotFoundError(f"{name}: no such folder in the archive, which has {some_of(tops)}")
        top = folder
        while True:
            entries = [entry for entry in self.entries(top[:-1]) if entry[1] or matters(entry[0])]
            if len(entries) != 1 or not entries[0][1]:
                break
            top += f"{entries[0][0]}/"
        members = (
            Member(member.path.removeprefix(top), *member[1:])
            for member in self.members()
            if member.path.startswith((top, NOTES))
        )
        archive = Archive(name, self.parts, members) if top else self
        archive.name, archive.top = name, top.removeprefix(folder)
        return archive


def head_of(path: StrPath) -> bytes:
    with reading(path), open(path, "rb") as file, located(path):
        refuse_impostor(head := file.read(HEAD_BYTES))
    return head


def archive_file(path: StrPath, scratch: Scratch) -> ArchiveFile | None:
    """Its content tells what a file is, whatever its name. None if it is no archive."""
    name, head = str(path), head_of(path)
    if _starts_a_tar(name, head[: tarfile.BLOCKSIZE]):
        return Tar(name)
    if module := _COMPRESSIONS.get(head[:3]):
        # Whoever reads it as another kind of file will say what is wrong with it.
        with suppress(DataError), reading(name), open(name, "rb") as file:
            if _starts_a_tar(name, decompressed(file, module).read(tarfile.BLOCKSIZE)):
                return CompressedTar(name, module, scratch)
    # NumPy's and PyTorch's files are zips too, but one is better told what they are.
    is_plain = identify(head) in (Kind.ZIP, None) or name.lower().endswith(".zip")
    return Zip(name) if is_plain and head.startswith(_ZIP_STARTS) else None


def _starts_a_tar(name: str, head: bytes) -> bool:
    """An empty tar is all zeros, so only its name can tell."""
    try:
        tarfile.TarInfo.frombuf(head, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return head[257:262] == b"ustar" or bool(TAR_SUFFIX.search(name) and not any(head))
    return True


def archive_of(file: ArchiveFile) -> Archive:
    return Archive(file.name, [file], file.members())


def open_archive(path: StrPath) -> Archive | None:
    """A zip file of any kind, such as a .npz. None for another file."""
    return archive_of(Zip(str(path))) if head_of(path).startswith(_ZIP_STARTS) else None


def refuse_as_no_archive(path: StrPath, wanted: str) -> NoReturn:
    content = map_file(Path(path))
    with located(path):
        refuse_other_kind(content, wanted)
    raise DataError(f"{path}: this is not {wanted}; give a folder, a .zip or a .tar")


def file_around(path: Path) -> tuple[Path, str] | None:
    """The file that `path` is or leads into, and the rest as a folder with a slash, or nothing."""
    for file in filter(os.path.isfile, (path, *path.parents)):
        return file, "".join(f"{part}/" for part in path.relative_to(file).parts)
    return None


def archive_around(path: StrPath, wanted: str) -> tuple[Archive, str]:
    """The archive that `path` is or leads into, and the rest as `file_around` gives it."""
    if (found := file_around(Path(path))) is None:
        if os.path.exists(path):
            raise DataError(f"{path}: this is a pipe or a device; save the archive to a file first")
        raise NotFoundError(f"{path}: no such folder or file; give {wanted}")
    file = archive_file(found[0], Scratch()) or refuse_as_no_archive(found[0], wanted)
    return archive_of(file), found[1]


def open_files(path: StrPath) -> Container:
    """A folder, an archive or a folder in an archive, with files of any kind."""
    name = str(Path(path))
    if os.path.isdir(name):
        return Folder(name)
    archive, folder = archive_around(name, "a folder or an archive")
    return archive.unwrapped(name, folder, re.compile(r"(?i)(?!readme|licen[cs]e)").match)


def read_file(path: StrPath) -> bytes:
    """A file on the disk, or one inside an archive, as COCO's annotations are published."""
    found = file_around(Path(path))
    if found is None or not found[1]:
        with reading(path):
            return Path(path).read_bytes()
    archive, inner = archive_around(path, "an archive")[0], found[1].removesuffix("/")
    if not archive.has_file(inner):
        raise NotFoundError(f"{path}: no such file in the archive")
    with located(path):
        check_size(archive.size(inner))
        return b"".join(archive.chunks(inner))


def open_dataset(path: Path) -> Container | None:
    """Where the few files of a published dataset are. None for a file that is no archive."""
    with reading(path):
        if path.is_dir():
            return Folder(str(path))
    map_file(path)  # It refuses what is no file of data.
    file = archive_file(path, Scratch())
    return Archive(str(path), [file], _limited(file)) if file else None


def _limited(file: ArchiveFile) -> Iterator[Member]:
    """A tar may have to be unpacked whole. Of a zip file, only the members that are used are."""
    total, is_tar = 0, isinstance(file, Tar)
    for number, member in enumerate(file.members()):
        total = member.size + total * is_tar
        if total > _MOST_DATASET_BYTES or (is_tar and number >= _MOST_DATASET_MEMBERS):
            raise DataError(
                f"at {quoted(member.path)} the archive passes the limit of 2 GiB or 10,000 files; "
                "unpack it and give the folder"
            )
        yield member


def alone(path: Path) -> File:
    return File(Folder(str(path.parent)), path.name)
