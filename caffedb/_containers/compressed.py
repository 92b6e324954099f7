"""Files that are compressed as a whole: as streams, or through scratch to be read anywhere."""

import importlib
import io
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, BinaryIO

from caffedb._containers.scratch import Scratch
from caffedb._format.signatures import Kind
from caffedb._util.files import file_version, reading
from caffedb.errors import DataError, Error, StorageError

CHUNK_BYTES = 1 << 20
COMPRESSIONS = {Kind.GZIP: "gzip", Kind.BZIP2: "bz2", Kind.XZ: "lzma"}
GZIP_MAGIC = b"\x1f\x8b"

ReadAt = Callable[[int, int], bytes]
"""Takes an offset and a size, and gives less only at the end."""


def cut_short(what: str = "the archive") -> DataError:
    return DataError(f"{what} is cut short; download or copy it again")


def damaged(what: str, cause: object) -> DataError:
    return DataError(f"{what} is damaged ({cause}); download or copy it again")


@contextmanager
def decompressing(module: str, what: str) -> Iterator[Any]:
    """Gives the module, which some builds of Python lack, and words its errors."""
    try:
        codec = importlib.import_module(module)
    except ImportError:
        raise DataError(f"this Python has no {module} module; unpack the archive first") from None
    try:
        yield codec
    except EOFError:
        raise cut_short(what) from None
    except (OSError, zlib.error, getattr(codec, "LZMAError", OSError)) as error:
        if isinstance(error, Error) or getattr(error, "errno", None):
            raise
        raise damaged(what, error) from None


def decompressed(file: Any, module: str = "gzip", what: str = "the gzip file") -> BinaryIO:
    """Whatever lies before a flaw is given before the flaw is raised."""

    def chunks() -> Iterator[bytes]:
        with decompressing(module, what) as codec, codec.open(file) as stream:
            yield from iter(partial(stream.read1, CHUNK_BYTES), b"")

    return as_stream(chunks())


def as_stream(chunks: Iterator[bytes]) -> BinaryIO:
    return io.BufferedReader(_Chunks(chunks))


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks, self._rest = filter(None, chunks), memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        rest = self._rest or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(rest))
        buffer[:size], self._rest = rest[:size], rest[size:]
        return size


def first_bytes(stream: Any, most: int) -> Iterator[bytes]:
    while chunk := stream.read(min(CHUNK_BYTES, most)):
        most -= len(chunk)
        yield chunk


class ArchiveFile:
    """Opened for each read, so that threads share nothing and shards need no descriptors."""

    def __init__(self, name: str) -> None:
        self.name, self.path = name, os.path.abspath(name)
        self._version = file_version(name)

    def read(self, offset: int, size: int) -> bytes:
        with self.scanning() as read:
            return read(offset, size)

    @contextmanager
    def opened(self) -> Iterator[BinaryIO]:
        with reading(self.name), open(self.path, "rb") as file:
            status = os.fstat(file.fileno())
            if (status.st_size, status.st_mtime_ns) != self._version:
                raise StorageError(f"{self.name} has changed since it was listed; start again")
            yield file

    @contextmanager
    def scanning(self) -> Iterator[ReadAt]:
        """A quicker `read`, for one thread that goes through all the headers."""
        with self.opened() as file:

            def read(offset: int, size: int) -> bytes:
                file.seek(min(offset, self._version[0]))
                return file.read(size)

            yield read

    def stream(self) -> AbstractContextManager[BinaryIO]:
        return self.opened()


class CompressedFile(ArchiveFile):
    """Offsets count the unpacked bytes. Another machine unpacks it when it first reads it."""

    def __init__(self, name: str, kind: Kind, scratch: Scratch) -> None:
        super().__init__(name)
        self.kind, self._scratch = kind, scratch
        self._start: int | None = None
        self._size = 0

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_start": None}

    def read(self, offset: int, size: int) -> bytes:
        with self._scratch.lock:
            if self._start is None:
                with self.scanning() as read:
                    read(self._size, 1)
        assert self._start is not None
        return self._scratch.read(self._start + offset, min(size, self._size - offset))

    @contextmanager
    def scanning(self) -> Iterator[ReadAt]:
        """Unpacks no further than is asked for, so that a bad header stops it early."""
        scratch, start = self._scratch, self._scratch.size

        def read(offset: int, size: int) -> bytes:
            while scratch.size - start < offset + size and (chunk := stream.read(CHUNK_BYTES)):
                scratch.append(chunk)
            return scratch.read(start + offset, min(size, scratch.size - start - offset))

        if self._start is not None:
            yield self.read
            return
        with self.stream() as stream:
            yield read
        self._start, self._size = start, scratch.size - start

    @contextmanager
    def stream(self) -> Iterator[BinaryIO]:
        with self.opened() as file:
            yield decompressed(file, COMPRESSIONS[self.kind], "the archive")
