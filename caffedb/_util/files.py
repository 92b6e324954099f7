"""Open and list users' files, and turn the system's errors into ones that name the file."""

import errno
import mmap
import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from caffedb._util.wording import size_text
from caffedb.errors import Error, NotFoundError, StorageError

StrPath = str | os.PathLike[str]
_SHARING_VIOLATION = 32
_SYSTEM_NAMES = {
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


@contextmanager
def reading(path: StrPath) -> Iterator[None]:
    """Turn the system's errors in reading into ours, naming `path`."""
    try:
        yield
    except Error:
        raise
    except (FileNotFoundError, NotADirectoryError):
        file = next(filter(os.path.isfile, Path(path).parents), None)
        advice = f"; {file} is a file, so if it is an archive, extract this first" if file else ""
        raise NotFoundError(f"{path}: no such file or folder{advice}") from None
    except OSError as error:
        raise storage_error(f"{path}: cannot read it: {error.strerror or error}", error) from None


@contextmanager
def writing(path: StrPath) -> Iterator[None]:
    """Turn the system's errors in writing into ours, naming `path`."""
    try:
        yield
    except Error:
        raise
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            cause = f"the disk is full ({error.strerror}); free some space or write elsewhere"
        elif getattr(error, "winerror", None) == _SHARING_VIOLATION:
            cause = (
                "it is in use, and Windows cannot replace what is open; close every Reader of it, "
                "drop their slices and batches, and stop other programs that use it"
            )
        else:
            cause = f"cannot write it: {error.strerror or error}"
        raise storage_error(f"{path}: {cause}", error) from None


def scratch_space() -> AbstractContextManager[None]:
    """Turn the system's errors in writing temporary files into ours."""
    return writing(f"the scratch folder {tempfile.gettempdir()} (set TMPDIR to use another)")


def storage_error(message: str, cause: OSError) -> StorageError:
    error = StorageError(message)
    error.errno = cause.errno
    return error


def map_descriptor(descriptor: int) -> mmap.mmap:
    return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)


@contextmanager
def mapping(what: StrPath, size: int) -> Iterator[None]:
    """Say why the system would not map `size` bytes. Its own words blame the memory."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOMEM:
            cause = (
                "the process has run out of address space or of maps; "
                "raise `ulimit -v`, or vm.max_map_count for very many shards"
            )
        elif error.errno == errno.ENODEV:
            cause = "its file system does not allow that; copy it to another"
        else:
            raise
        message = f"{what}: cannot map its {size_text(size)} into memory, because {cause}"
        raise storage_error(message, error) from None


def file_version(path: StrPath) -> tuple[int, int]:
    """Return a file's size and modification time, which every machine that mounts it agrees on."""
    with reading(path):
        return version_in(os.stat(path))


def version_in(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns


def decoded_name(name: bytes) -> str:
    """Decode a file name as `os.fsdecode` does, but without raising on Windows."""
    return name.decode(sys.getfilesystemencoding(), "surrogateescape")


def is_hidden(name: str) -> bool:
    """Return whether a system or a tool, rather than the user, made this entry of a folder."""
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES


def visible_entries(folder: StrPath) -> list[tuple[str, bool]]:
    """Return the sorted names in a folder that are not hidden, and whether each is a folder."""
    with reading(folder), os.scandir(folder) as scan:
        return sorted((entry.name, entry.is_dir()) for entry in scan if not is_hidden(entry.name))
