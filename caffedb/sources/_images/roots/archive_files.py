"""An archive's bytes by their offset. What is compressed as a whole goes through scratch."""

import importlib
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import IO, Any

from caffedb._util.files import file_version, reading
from caffedb.errors import DataError, StorageError
from caffedb.sources._archives import CHUNK_BYTES, Stream
from caffedb.sources._scratch import Scratch

ReadAt = Callable[[int, int], bytes]
"""Takes an offset and a size, and gives less only at the end."""

CUT_SHORT = "the archive is cut short; download or copy it again"


def damaged(what: str, cause: object) -> DataError:
    return DataError(f"{what} is damaged ({cause}); download or copy the archive again")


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
        raise DataError(CUT_SHORT) from None
    except (OSError, zlib.error, getattr(codec, "LZMAError", OSError)) as error:
        if isinstance(error, StorageError) or getattr(error, "errno", None):
            raise
        raise damaged(what, error) from None


class ArchiveFile:
    """Opened for each read, so that threads share nothing and shards need no descriptors."""

    def __init__(self, name: str) -> None:
        self.name, self.path = name, os.path.abspath(name)
        self._version = file_version(name)

    def read(self, offset: int, size: int) -> bytes:
        with self.opened() as file:
            file.seek(offset)
            return file.read(size)

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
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
                if offset > self._version[0]:
                    return b""
                file.seek(offset)
                return file.read(size)

            yield read


class CompressedFile(ArchiveFile):
    """Offsets count the unpacked bytes. Another machine unpacks it when it first reads it."""

    def __init__(self, name: str, module: str, scratch: Scratch) -> None:
        super().__init__(name)
        self._module, self._scratch = module, scratch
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

        with self.opened() as file, decompressing(self._module, "the archive") as codec:
            stream: Stream = codec.open(file)
            yield read
        self._start, self._size = start, scratch.size - start
