"""Map a file without keeping it open, and tell the system which parts of it will be read."""

import ctypes
import mmap
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

if sys.platform != "win32":
    import resource

_MAP_FIXED = 0x10  # On Linux, macOS and the BSDs. The mmap module does not name it.
_PIECE_BYTES = 128 << 10  # Linux cuts a request to the device's read-ahead, by default this.
_QUIET_RECORDS = 128
_RECORDS_BETWEEN_LOOKS = 16
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def map_detached(descriptor: int) -> mmap.mmap:
    """Map a whole file and keep no descriptor, so that `ulimit -n` does not limit the shards."""
    if sys.platform == "win32":  # It keeps a handle, of which there are millions.
        return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ)
    if sys.version_info >= (3, 13):
        return mmap.mmap(descriptor, 0, access=mmap.ACCESS_READ, trackfd=False)
    # Older Pythons keep a copy of the descriptor, though the system needs none. So the file is
    # mapped over an anonymous map, whose object then serves it and in the end unmaps it.
    size = os.fstat(descriptor).st_size
    buffer = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
    address = np.frombuffer(buffer, np.uint8).ctypes.data
    flags = mmap.MAP_SHARED | _MAP_FIXED
    if _system_mmap()(address, size, mmap.PROT_READ, flags, descriptor, 0) != address:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
    return buffer


@cache
def _system_mmap() -> Any:
    function = ctypes.CDLL(None, use_errno=True).mmap
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
    function.restype = ctypes.c_void_p
    return function


def prefetch(buffer: mmap.mmap, ranges: Iterable[tuple[int, int]]) -> None:
    """Start reading the bytes from each start to its end, if the system takes such advice."""
    with suppress(AttributeError, OSError):
        for start, end in _merged(ranges):
            for piece in range(start, end, _PIECE_BYTES):
                buffer.madvise(mmap.MADV_WILLNEED, piece, min(_PIECE_BYTES, end - piece))


def release(buffer: mmap.mmap) -> None:
    with suppress(AttributeError, OSError):
        buffer.madvise(mmap.MADV_DONTNEED)


def _merged(ranges: Iterable[tuple[int, int]]) -> list[list[int]]:
    """Sort the ranges, start each on a page, and merge those that are neighbours."""
    merged: list[list[int]] = []
    for start, end in sorted(ranges):
        if merged and start - merged[-1][1] < mmap.PAGESIZE:
            merged[-1][1] = max(merged[-1][1], end)
        else:
            merged.append([start - start % mmap.PAGESIZE, end])
    return merged


class AccessPattern:
    """Predict the next read from earlier ones. Threads may race, since only speed is at stake."""

    def __init__(self) -> None:
        self._next = -1
        self._disk_reads = -1
        self._quiet_for = self._unseen = 0

    def is_sequential(self, first: int, count: int) -> bool:
        """Note a run of records, and return whether it starts where the last one ended."""
        expected, self._next = self._next, first + count
        return first == expected

    def may_be_cold(self, count: int) -> bool:
        """Return whether to prefetch `count` more records. Stop once many have needed no disk."""
        self._unseen += count
        if self._unseen >= _RECORDS_BETWEEN_LOOKS:
            if (disk_reads := _disk_reads()) != self._disk_reads:
                self._disk_reads, self._quiet_for = disk_reads, 0
            quiet_for = self._quiet_for  # These records have yet to show what they need.
            self._quiet_for, self._unseen = quiet_for + self._unseen, 0
            return quiet_for < _QUIET_RECORDS
        return self._quiet_for < _QUIET_RECORDS


def _disk_reads() -> int:
    """Return a number that grows when this process reads from a disk, or waits for a page."""
    if sys.platform == "win32":
        return 0
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_inblock + usage.ru_majflt


@cache
def cache_bytes() -> int:
    """Return how much of a file can be expected to stay in memory: half of what we may use."""
    limits = []
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE)
    for path in _MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits, default=0) // 2
