"""gzip, tar and .npz files. What is compressed is unpacked once to a scratch file and mapped."""

import gzip
import math
import mmap
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path, PurePosixPath
from typing import Any, Protocol

import numpy as np

from caffedb._format.arrays import Array, Shape, check_plain_numbers, read_npy_header
from caffedb._util.files import map_file, reading
from caffedb._util.signatures import Kind, refuse_other_kind
from caffedb._util.wording import located, quoted, shape_text
from caffedb.errors import DataError
from caffedb.sources._scratch import spooled

GZIP_MAGIC = b"\x1f\x8b"
MOST_DEFLATE_RATIO = 1032
CHUNK_BYTES = 1 << 20
ZIP_MAGIC = b"PK"
MAX_ARCHIVE_BYTES = 2 << 30
_MAX_MEMBERS = 10_000
_MOST_IDENTIFIED_BYTES = 64 << 20  # Some kinds are known by their size, and MNIST has 47 MB.


class Stream(Protocol):
    def read(self, size: int, /) -> bytes: ...


@contextmanager
def gunzipped(buffer: mmap.mmap) -> Iterator[Stream]:
    buffer.seek(0)
    try:
        with gzip.GzipFile(fileobj=buffer, mode="rb") as stream:
            yield stream
    except EOFError:
        raise DataError("the gzip file is cut short; download or copy it again") from None
    except (gzip.BadGzipFile, zlib.error) as error:
        raise DataError(f"the gzip file is damaged ({error}); download or copy it again") from None


def unpack(stream: Stream, most: int) -> bytes | mmap.mmap:
    """Up to `most` bytes of the stream."""

    def chunks(left: int) -> Iterator[bytes]:
        while chunk := stream.read(min(CHUNK_BYTES, left)):
            left -= len(chunk)
            yield chunk

    return spooled(chunks(most))


class _Metered:
    """Lets tarfile read no more than the headers so far have promised."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self.allowance = CHUNK_BYTES

    def read(self, size: int) -> bytes:
        chunk = self._stream.read(size)
        self.allowance -= len(chunk)
        if self.allowance < 0:
            raise DataError("the archive expands beyond what its headers promise")
        return chunk


def read_members(
    buffer: mmap.mmap, is_wanted: Callable[[PurePosixPath], bool]
) -> dict[PurePosixPath, bytes | mmap.mmap]:
    members, total = {}, 0
    with gunzipped(buffer) if buffer[:2] == GZIP_MAGIC else nullcontext(buffer) as stream:
        metered: Any = _Metered(stream)
        try:
            with tarfile.open(fileobj=metered, mode="r|", bufsize=1 << 16) as archive:
                for number, member in enumerate(archive):
                    total += max(member.size, 0)
                    if total > MAX_ARCHIVE_BYTES or number >= _MAX_MEMBERS:
                        raise DataError(
                            f"at {quoted(member.name)} the archive passes the limit of 2 GiB or "
                            f"{_MAX_MEMBERS:,} files; unpack it and give the folder"
                        )
                    metered.allowance = member.size + CHUNK_BYTES
                    name = PurePosixPath(member.name)
                    if member.isfile() and is_wanted(name):
                        content: Any = archive.extractfile(member)
                        members[name] = unpack(content, member.size)
        except (tarfile.TarError, RecursionError) as error:
            _refuse_other_content(buffer)
            raise DataError(
                f"this is not a tar archive, or it is cut short ({error}); download it again"
            ) from None
        while metered.read(1 << 16):  # gzip's checksum is at the very end.
            pass
    return members


def _refuse_other_content(buffer: mmap.mmap) -> None:
    """Raise if this is a gzip file of something other than a tar archive."""
    if buffer[:2] != GZIP_MAGIC:
        return
    with gunzipped(buffer) as stream:
        content = unpack(stream, _MOST_IDENTIFIED_BYTES)
    with located("once unpacked"):
        refuse_other_kind(content, "a tar archive", Kind.TAR)


@contextmanager
def _opened(path: Path) -> Iterator[zipfile.ZipFile]:
    with reading(path), located(path):
        try:
            with zipfile.ZipFile(path) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeError) as error:
            refuse_other_kind(map_file(path), "a .npz file", Kind.NPZ, Kind.ZIP)
            raise DataError(f"the .npz file is cut short or damaged ({error})") from None


def npz_shapes(path: Path) -> dict[str, Shape]:
    """The shape of each array, by its key."""
    shapes = {}
    with _opened(path) as archive:
        if not any(name.endswith(".npy") for name in archive.namelist()):
            refuse_other_kind(map_file(path), "a .npz file of arrays", Kind.NPZ)
        for name in archive.namelist():
            if name.endswith(".npy"):
                with archive.open(name) as member, located(quoted(name)):
                    shapes[name.removesuffix(".npy")] = read_npy_header(member)[0]
    return shapes


def map_npz_array(path: Path, key: str) -> Array:
    with _opened(path) as archive:
        with archive.open(f"{key}.npy") as member, located(quoted(key)):
            shape, is_fortran, dtype = read_npy_header(member)
            check_plain_numbers(dtype)
            size = math.prod(shape) * dtype.itemsize
            content = unpack(member, size + 1)  # The byte too many reaches the checksum.
        if len(content) != size:
            raise DataError(
                f"{quoted(key)} is not the {shape_text(shape)} that its header promises"
            )
    return np.ndarray(shape, dtype, content, order="F" if is_fortran else "C")
