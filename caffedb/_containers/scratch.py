"""Room on the disk for what is too large for memory."""

import mmap
import os
import tempfile
import threading
import weakref
from collections.abc import Iterable
from typing import IO

from caffedb._util.files import map_descriptor, mapping, scratch_space


class Scratch:
    """A file without a name, which grows and can be read meanwhile. A pickle of it is empty."""

    def __init__(self) -> None:
        self.lock, self.size = threading.RLock(), 0
        self._file: IO[bytes] | None = None

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Scratch, ()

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


def spooled(chunks: Iterable[bytes]) -> bytes | mmap.mmap:
    """The chunks, joined in a scratch file that goes with the map."""
    scratch = Scratch()
    for chunk in filter(None, chunks):
        scratch.append(chunk)
    with mapping("the unpacked file", scratch.size):
        return b"" if scratch._file is None else map_descriptor(scratch._file.fileno())
