"""Handle bytes that may be too many for memory, with streams, decompression and scratch files."""

import importlib
import io
import mmap
import os
import tempfile
import threading
import weakref
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, BinaryIO
from zipfile import BadZipFile

from caffedb._util.files import map_descriptor, mapping, scratch_space
from caffedb.errors import DataError, Error

CHUNK_BYTES = 1 << 20
GZIP_MAGIC = b"\x1f\x8b"


def cut_short(what: str = "the archive") -> DataError:
    return DataError(f"{what} is cut short; download or copy it again")


def damaged(what: str, cause: object) -> DataError:
    return DataError(f"{what} is damaged ({cause}); download or copy it again")


@contextmanager
def decompressing(module: str, what: str) -> Iterator[Any]:
    """Yield a codec's module, which some builds of Python lack, and reword its errors."""
    try:
        codec = importlib.import_module(module)
    except ImportError:
        raise DataError(f"this Python has no {module} module; unpack the archive first") from None
    try:
        yield codec
    except EOFError:
        raise cut_short(what) from None
    except (OSError, BadZipFile, zlib.error, getattr(codec, "LZMAError", OSError)) as error:
        if isinstance(error, Error) or getattr(error, "errno", None):
            raise
        raise damaged(what, error) from None


def decompress(file: Any, module: str = "gzip", what: str = "the gzip file") -> BinaryIO:
    """Return a stream that unpacks a file. It gives all that lies before a flaw, then raises."""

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


def read_chunks(stream: Any, most: int) -> Iterator[bytes]:
    """Yield the first `most` bytes of a stream, in chunks."""
    while chunk := stream.read(min(CHUNK_BYTES, most)):
        most -= len(chunk)
        yield chunk


class ScratchFile:
    """A scratch file has no name, and can be read while it grows. A pickle of it is empty."""

    def __init__(self) -> None:
        self.lock, self.size = threading.RLock(), 0
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ScratchFile, ()

    def append(self, chunk: bytes) -> None:
        with self.lock, scratch_space():
            if self._file is None:
                self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
            self._file.seek(self.size)
            rest = memoryview(chunk)
            while rest:
                rest = rest[self._file.write(rest) :]
            self.size += len(chunk)

    def read(self, offset: int, size: int) -> bytes:
        if self._file is None or size <= 0:
            return b""
        with scratch_space():
            if hasattr(os, "pread"):  # A forked process shares the position, but not the lock.
                return os.pread(self._file.fileno(), size, offset)
            with self.lock:
                self._file.seek(offset)
                return self._file.read(size)


def spool(chunks: Iterable[bytes]) -> bytes | mmap.mmap:
    """Write the chunks to a scratch file, and return a map of it. The file goes with the map."""
    scratch = ScratchFile()
    for chunk in filter(None, chunks):
        scratch.append(chunk)
    with mapping("the unpacked file", scratch.size):
        return b"" if scratch._file is None else map_descriptor(scratch._file.fileno())
