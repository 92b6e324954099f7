"""Opening users' files, and saying what is wrong with those that cannot be used."""

import errno
import mmap
import os
import re
import stat
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from caffedb.errors import DataError, Error, NotFoundError, StorageError

StrPath = str | os.PathLike[str]

_IMPOSTORS = (
    (rb"\Z", "the file is empty; download or copy it again"),
    (
        rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body|\?xml|!--)",
        "this is a web page (HTML or XML), not the data; download the file itself",
    ),
    (
        rb"version https://git-lfs",
        "this is a Git LFS pointer, not the data; fetch it with `git lfs pull`",
    ),
)


@contextmanager
def reading(path: StrPath) -> Iterator[None]:
    """Turn the system's errors into ours, naming `path`."""
    try:
        yield
    except Error:
        raise
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(f"{path}: no such file or folder") from None
    except OSError as error:
        raise _storage_error(f"{path}: cannot read it: {error.strerror or error}", error) from None


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Turn the system's errors into ours, naming `path`."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = f"the disk is full ({error.strerror}); free some space or write elsewhere"
        else:
            cause = f"cannot write it: {error.strerror or error}"
        raise _storage_error(f"{path}: {cause}", error) from None


def scratch_space() -> AbstractContextManager[None]:
    """`writing`, for temporary files."""
    return writing(f"the scratch folder {tempfile.gettempdir()} (set TMPDIR to use another)")


def _storage_error(message: str, cause: OSError) -> StorageError:
    error = StorageError(message)
    error.errno = cause.errno
    return error


def refuse_impostor(head: bytes) -> None:
    """Raise if `head` starts one of the things that a failed download leaves behind."""
    for pattern, cause in _IMPOSTORS:
        if re.match(pattern, head):
            raise DataError(cause)


def map_file(path: Path) -> mmap.mmap:
    """Map a data file for reading. It is unmapped when the last reference to it goes."""
    with reading(path):
        if not stat.S_ISREG(path.stat().st_mode):
            raise DataError(f"{path}: expected a file, but this is a folder, pipe or device")
        with path.open("rb") as file:
            try:
                refuse_impostor(file.read(256))
            except DataError as error:
                raise DataError(f"{path}: {error}") from None
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def file_version(path: StrPath) -> tuple[int, int]:
    """What changes when a file does, and is the same on every machine that mounts it."""
    with reading(path):
        status = os.stat(path)
    return status.st_size, status.st_mtime_ns


def is_hidden(name: str) -> bool:
    """Whether a system or a tool, rather than the user, made this entry of a folder."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


_SYSTEM_NAMES = frozenset(
    {
        "$recycle.bin",
        "@eadir",
        "__macosx",
        "__pycache__",
        "desktop.ini",
        "ehthumbs.db",
        "icon\r",
        "lost+found",
        "system volume information",
        "thumbs.db",
    }
)


def visible_entries(folder: StrPath) -> list[tuple[str, bool]]:
    """The names in a folder, sorted and without hidden ones, and whether each is a folder."""
    with reading(folder), os.scandir(folder) as scan:
        return sorted((entry.name, entry.is_dir()) for entry in scan if not is_hidden(entry.name))


def visible_files(folder: Path, depth: int) -> list[Path]:
    """The files in `folder` and up to `depth` levels below it."""
    found = []
    for name, is_folder in visible_entries(folder):
        if not is_folder:
            found.append(folder / name)
        elif depth and os.access(folder / name, os.R_OK | os.X_OK):
            found += visible_files(folder / name, depth - 1)
    return found
