"""Present a zip or tar file, or several tars, as the folder that unpacking them would give."""

import os
import re
import tarfile
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from pathlib import Path
from typing import NoReturn

from caffedb._files.container import Container, Folder, IndexedContainer, check_size
from caffedb._files.members import ArchiveFile, CompressedTar, Member, Tar, Zip, is_visible
from caffedb._files.streams import CHUNK_BYTES, ScratchFile, decompress
from caffedb._format.signatures import (
    HEAD_BYTES,
    Kind,
    identify,
    map_file,
    refuse_other_kind,
    refuse_placeholder,
)
from caffedb._image.header import format_of, unknown_format
from caffedb._util.files import StrPath, reading
from caffedb._util.wording import located, quoted, some_of
from caffedb.errors import DataError, NotFoundError

TAR_SUFFIX = re.compile(r"(?i)\.(tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)\Z")
METADATA_MEMBERS = "__classes__", "__targets__"
"""The members that describe their shard. The webdataset and datasets libraries skip such names."""
METADATA_FOLDER = ".__notes__/"
"""A hidden folder at the top, with a folder for each of those names, into which they are moved."""

_COMPRESSIONS = {b"\x1f\x8b\x08": "gzip", b"BZh": "bz2", b"\xfd7z": "lzma"}
_ZIP_STARTS = (b"PK\3\4", b"PK\5\6", b"PK\7\10")
_FIELDS = len(Member._fields) - 1
_LARGE_BYTES = 32 << 20
_MOST_DATASET_BYTES = 2 << 30
_MOST_DATASET_MEMBERS = 10_000


class Archive(IndexedContainer):
    """An archive keeps the fields of its members in one array, since there may be millions."""

    class_folder_error: str | None = None
    """The message to give if its folders would be taken for classes."""

    def __init__(self, name: str, parts: Sequence[ArchiveFile], members: Iterable[Member]) -> None:
        self.parts, self._fields = parts, array("q")
        paths: list[str] = []
        with located(name):
            for member in members:
                if (base := member.path.rpartition("/")[2]) in METADATA_MEMBERS:
                    paths.append(f"{METADATA_FOLDER}{base}/{len(paths)}/{base}")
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
        return self.member(self.position_of(path)).size

    def chunks(self, path: str, size: int = CHUNK_BYTES) -> Iterator[bytes]:
        member = self.member(self.position_of(path))
        return self.parts[member.file].chunks(member, size)

    def read(self, path: str) -> bytes:
        member = self.member(self.position_of(path))
        check_size(member.size)
        # A small archive can claim a huge file, so its start has to earn it the memory.
        if member.size > _LARGE_BYTES and not format_of(head := self.head(path)):
            raise unknown_format(head)
        return b"".join(self.parts[member.file].chunks(member, member.size + 1))

    def subtree(self, name: str, folder: str, matters: Callable[[str], object]) -> "Archive":
        """Return the archive's `folder`, less outer folders beside which no file `matters`."""
        if folder and not self.has_folder(folder):
            tops = [quoted(f"{top}/" if is_folder else top) for top, is_folder in self.entries()]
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
            if member.path.startswith((top, METADATA_FOLDER))
        )
        archive = Archive(name, self.parts, members) if top else self
        archive.name, archive.top = name, top.removeprefix(folder)
        return archive


def read_head(path: StrPath) -> bytes:
    """Return the first bytes of a file. Raise if they show that it holds no data."""
    with reading(path), open(path, "rb") as file, located(path):
        refuse_placeholder(head := file.read(HEAD_BYTES))
    return head


def open_archive_file(path: StrPath, scratch: ScratchFile) -> ArchiveFile | None:
    """Open a zip or a tar by its content, whatever its name. Return None for any other file."""
    name, head = str(path), read_head(path)
    if _starts_a_tar(name, head[: tarfile.BLOCKSIZE]):
        return Tar(name)
    if module := _COMPRESSIONS.get(head[:3]):
        # Whoever reads it as another kind of file will say what is wrong with it.
        with suppress(DataError), reading(name), open(name, "rb") as file:
            if _starts_a_tar(name, decompress(file, module).read(tarfile.BLOCKSIZE)):
                return CompressedTar(name, module, scratch)
    # NumPy's and PyTorch's files are zips too, but an error should say what they are.
    is_plain = identify(head) in (Kind.ZIP, None) or name.lower().endswith(".zip")
    return Zip(name) if is_plain and head.startswith(_ZIP_STARTS) else None


def _starts_a_tar(name: str, head: bytes) -> bool:
    """Tell whether a file starts as a tar does. An empty one is all zeros, so its name decides."""
    try:
        tarfile.TarInfo.frombuf(head, "utf-8", "surrogateescape")
    except tarfile.HeaderError:
        return head[257:262] == b"ustar" or bool(TAR_SUFFIX.search(name) and not any(head))
    return True


def archive_of(file: ArchiveFile) -> Archive:
    return Archive(file.name, [file], file.members())


def open_zip(path: StrPath) -> Archive | None:
    """Open a zip file of any kind, such as a .npz. Return None for any other file."""
    return archive_of(Zip(str(path))) if read_head(path).startswith(_ZIP_STARTS) else None


def refuse_as_no_archive(path: StrPath, expected: str) -> NoReturn:
    content = map_file(Path(path))
    with located(path):
        refuse_other_kind(content, expected)
    raise DataError(f"{path}: this is not {expected}; give a folder, a .zip or a .tar")


def split_archive_path(path: Path) -> tuple[Path, str] | None:
    """Return the file that `path` is or leads into, and the rest as a folder with a slash."""
    for file in filter(os.path.isfile, (path, *path.parents)):
        return file, "".join(f"{part}/" for part in path.relative_to(file).parts)
    return None


def open_enclosing_archive(path: StrPath, expected: str) -> tuple[Archive, str]:
    """Open the archive that `path` is or leads into, and return it with the rest of the path."""
    if (split := split_archive_path(Path(path))) is None:
        if os.path.exists(path):
            raise DataError(f"{path}: this is a pipe or a device; save the archive to a file first")
        raise NotFoundError(f"{path}: no such folder or file; give {expected}")
    file = open_archive_file(split[0], ScratchFile()) or refuse_as_no_archive(split[0], expected)
    return archive_of(file), split[1]


def open_files(path: StrPath) -> Container:
    """Open a folder, an archive or a folder in an archive, with files of any kind."""
    name = str(Path(path))
    if os.path.isdir(name):
        return Folder(name)
    archive, folder = open_enclosing_archive(name, "a folder or an archive")
    return archive.subtree(name, folder, re.compile(r"(?i)(?!readme|licen[cs]e)").match)


def read_file(path: StrPath) -> bytes:
    """Read a file on the disk, or one inside an archive, as COCO's annotations are published."""
    split = split_archive_path(Path(path))
    if split is None or not split[1]:
        with reading(path):
            return Path(path).read_bytes()
    archive, inner = open_enclosing_archive(path, "an archive")[0], split[1].removesuffix("/")
    if not archive.has_file(inner):
        raise NotFoundError(f"{path}: no such file in the archive")
    with located(path):
        check_size(archive.size(inner))
        return b"".join(archive.chunks(inner))


def open_dataset(path: Path) -> Container | None:
    """Open the folder or archive of a published dataset. Return None for any other file."""
    with reading(path):
        if path.is_dir():
            return Folder(str(path))
    map_file(path)  # It refuses what is no file of data.
    file = open_archive_file(path, ScratchFile())
    return Archive(str(path), [file], _limit_members(file)) if file else None


def _limit_members(file: ArchiveFile) -> Iterator[Member]:
    """Yield the members within limits. A tar may be unpacked whole, so its sizes add up."""
    total, is_tar = 0, isinstance(file, Tar)
    for number, member in enumerate(file.members()):
        total = total + member.size if is_tar else member.size
        if total > _MOST_DATASET_BYTES or (is_tar and number >= _MOST_DATASET_MEMBERS):
            raise DataError(
                f"at {quoted(member.path)} the archive passes the limit of 2 GiB or 10,000 files; "
                "unpack it and give the folder"
            )
        yield member
