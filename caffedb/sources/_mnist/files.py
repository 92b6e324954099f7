"""Finding MNIST's files by their names, in a folder or in a zip archive."""

import mmap
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from caffedb._util.files import map_file, reading, visible_files
from caffedb._util.signatures import HEAD_BYTES, Kind, identify
from caffedb._util.wording import located, quoted, some_of
from caffedb.errors import DataError, NotFoundError, UsageError
from caffedb.sources._archives import MAX_ARCHIVE_BYTES, unpack
from caffedb.sources._images.roots.archive_files import ArchiveFile
from caffedb.sources._images.roots.members import Member, is_visible
from caffedb.sources._images.roots.zip import zip_members

_IDX_NAME = re.compile(r"(?i)(.*)(images|labels)(?:[-._]idx\d(?:[-._][a-z]+)?)?(?:\.gz)?")
_TABLE_NAME = re.compile(r"(?i)(.*)\.[ct]sv(?:\.gz)?")
_SPLIT_WORDS = {"train": "train", "test": "test", "t10k": "test"}
_DEPTH = 3


class Files:
    """Those of the file system."""

    def below(self, folder: Path, depth: int) -> list[Path]:
        return visible_files(folder, depth)

    def on_disk(self, path: Path) -> Path:
        return path

    def content(self, path: Path) -> bytes | mmap.mmap:
        return map_file(path)

    @contextmanager
    def open(self, path: Path) -> Iterator[IO[bytes]]:
        map_file(path)  # It refuses what is no file of data.
        with reading(path), path.open("rb") as file:
            yield file


class ZippedFiles(Files):
    """The members of a zip archive, with the paths they would have if it were a folder."""

    def __init__(self, archive: Path) -> None:
        self._archive = archive
        self._members: dict[Path, Member] = {}
        with located(archive):
            for member in zip_members(ArchiveFile(str(archive))):
                if member.path[-1] != "/" and is_visible(member.path):
                    if archive / member.path in self._members:
                        raise _refused(member, "is in the archive twice")
                    self._members[archive / member.path] = member

    def below(self, folder: Path, depth: int) -> list[Path]:
        return sorted(path for path in self._members if folder in path.parents[: depth + 1])

    def on_disk(self, path: Path) -> Path:
        return self._archive

    def content(self, path: Path) -> bytes | mmap.mmap:
        member = self._members[path]
        if member.size > MAX_ARCHIVE_BYTES:
            raise DataError(f"{path} is above the limit of 2 GiB; unpack it and give the folder")
        with self.open(path) as file:
            return unpack(file, member.size + 1)  # The byte too many reaches the checksum.

    @contextmanager
    def open(self, path: Path) -> Iterator[IO[bytes]]:
        member = self._members[path]
        # A table is streamed, and zipfile expands the other methods without a limit.
        if member.method not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            with located(self._archive):
                raise _refused(member, "is not compressed with Deflate")
        try:
            with reading(self._archive), zipfile.ZipFile(self._archive) as opened:
                entry = next(e for e in opened.infolist() if e.header_offset == member.offset)
                with opened.open(entry) as file:
                    yield file
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
            raise DataError(
                f"{self._archive}: the zip archive is cut short or damaged ({error}); "
                "download or copy it again"
            ) from None


def _refused(member: Member, finding: str) -> DataError:
    return DataError(f"{quoted(member.path)} {finding}; unpack it and give the folder")


@dataclass(frozen=True)
class _Named:
    """A file whose name says what it holds."""

    path: Path
    prefix: str
    role: str

    @property
    def home(self) -> Path:
        """Its folder, past one of its own name that unzipping made."""
        folder = self.path.parent
        own = _named(folder)
        return folder.parent if own and own.prefix == self.prefix else folder

    @property
    def split(self) -> str | None:
        words = re.split(r"[-._ ]", self.prefix)
        return next((_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS), None)


def _named(path: Path) -> _Named | None:
    if match := _IDX_NAME.fullmatch(path.name):
        return _Named(path, match[1].lower(), match[2].lower())
    match = _TABLE_NAME.fullmatch(path.name)
    return _Named(path, match[1].lower(), "table") if match else None


def _search(files: Files, folder: Path, depth: int, role: str) -> list[_Named]:
    """The files of this role, with an unpacked copy before its gzipped twin."""
    found = filter(None, map(_named, files.below(folder, depth)))
    return sorted((f for f in found if f.role == role), key=lambda f: f.path.suffix == ".gz")


def find_images(src: Path, split: str | None) -> tuple[Files, Path]:
    """The IDX file of images or the table that `src` is or holds."""
    with reading(src):
        is_folder = src.is_dir()
    if is_folder:
        files = Files()
        return files, _choose(src, _candidates(files, src), split or "train")
    if identify(map_file(src)[:HEAD_BYTES]) is not Kind.ZIP:
        return Files(), _alone(src, split)
    files = ZippedFiles(src)
    candidates = _candidates(files, src)
    if not candidates:
        held = some_of([quoted(path.name) for path in files.below(src, _DEPTH)]) or "no files"
        raise DataError(
            f"{src}: this is a zip archive of {held}, not of IDX files or a CSV file; if they are "
            "archives unpack it first, and if they are images use `caffedb build images`"
        )
    if len(candidates) == 1 and not (split and candidates[0].split):
        return files, candidates[0].path
    return files, _choose(src, candidates, split or "train")


def _candidates(files: Files, folder: Path) -> list[_Named]:
    return _search(files, folder, _DEPTH, "images") + _search(files, folder, _DEPTH, "table")


def _alone(path: Path, split: str | None) -> Path:
    named = _named(path)
    if split and named and named.split not in (None, split):
        raise UsageError(f"{path} is the {named.split} split; give its folder to take {split}")
    return path


def _choose(src: Path, every: Sequence[_Named], split: str) -> Path:
    found = [file for file in every if file.split == split]
    found = [file for file in found if file.role == "images"] or found  # Kaggle may ship both.
    found = [file for file in found if file.home == src] or found
    datasets = {(file.home, file.prefix): file.path for file in reversed(found)}
    remedy = "give the file" if src.is_dir() else "unpack it and give the file"
    if len(datasets) > 1:
        raise DataError(
            f"{src} holds several datasets ({some_of(sorted(datasets.values()))}); "
            f"{remedy} with the images that you want"
        )
    if not datasets:
        other = next((file for file in every if file.split), None)
        hint = f"for {other.path.name}, use --split {other.split}" if other else remedy
        example = "train" if split == "train" else "t10k"
        raise NotFoundError(
            f"{src} has no {split} images, such as {example}-images-idx3-ubyte.gz or "
            f"{split}.csv; {hint}"
        )
    return found[0].path


def find_labels(files: Files, images: Path) -> Path:
    named = _named(images)
    if named is not None:
        for file in _search(files, named.home, 1, "labels"):
            if (file.home, file.prefix) == (named.home, named.prefix):
                return file.path
    raise NotFoundError(f"{images}: found no labels file beside it; name one with --labels")
