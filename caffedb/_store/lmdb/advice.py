"""Telling the system which parts of a mapped file are about to be read.

Touching a page that is not in memory reads all around it, up to megabytes. Touching one that was
asked for reads nothing more. Asking sets no mode on the map, so its other users keep read-ahead.
"""

import mmap
import os
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path

if sys.platform != "win32":
    import resource

_PIECE_BYTES = 128 << 10  # Linux cuts a request to the device's read-ahead, by default this.
_QUIET_RECORDS = 128
_RECORDS_BETWEEN_LOOKS = 16
_MEMORY_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def ask_for(buffer: mmap.mmap, ranges: Iterable[tuple[int, int]]) -> None:
    """Start reading the bytes from each start to its end, if the system takes such advice."""
    with suppress(AttributeError, OSError):
        for start, end in _joined(ranges):
            for piece in range(start, end, _PIECE_BYTES):
                buffer.madvise(mmap.MADV_WILLNEED, piece, min(_PIECE_BYTES, end - piece))


def release(buffer: mmap.mmap) -> None:
    with suppress(AttributeError, OSError):
        buffer.madvise(mmap.MADV_DONTNEED)


def _joined(ranges: Iterable[tuple[int, int]]) -> list[list[int]]:
    """In the file's order, starting on pages, and with neighbours as one."""
    joined: list[list[int]] = []
    for start, end in sorted(ranges):
        if joined and start - joined[-1][1] < mmap.PAGESIZE:
            joined[-1][1] = max(joined[-1][1], end)
        else:
            joined.append([start - start % mmap.PAGESIZE, end])
    return joined


class Habits:
    """What earlier reads tell of the next. Threads may race here, since only speed is at stake."""

    def __init__(self) -> None:
        self._next = -1
        self._disk_reads = -1
        self._quiet_for = self._unseen = 0

    def goes_on(self, first: int, count: int) -> bool:
        """Whether this run of records starts where the last one ended."""
        expected, self._next = self._next, first + count
        return first == expected

    def may_be_cold(self, count: int) -> bool:
        """Whether to ask for `count` more records. Not once many have needed no disk."""
        self._unseen += count
        if self._unseen >= _RECORDS_BETWEEN_LOOKS:
            if (disk_reads := _disk_reads()) != self._disk_reads:
                self._disk_reads, self._quiet_for = disk_reads, 0
            quiet_for = self._quiet_for  # These records have yet to show what they need.
            self._quiet_for, self._unseen = quiet_for + self._unseen, 0
            return quiet_for < _QUIET_RECORDS
        return self._quiet_for < _QUIET_RECORDS


def _disk_reads() -> int:
    """A number that grows when this process reads from a disk, or waits for a page."""
    if sys.platform == "win32":
        return 0
    usage = resource.getrusage(resource.RUSAGE_SELF)
    return usage.ru_inblock + usage.ru_majflt


@cache
def cache_bytes() -> int:
    """How much of a file can be expected to stay in memory: half of what we may use."""
    limits = []
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * mmap.PAGESIZE)
    for path in _MEMORY_LIMITS:
        with suppress(OSError, ValueError):
            limits.append(int(Path(path).read_text()))
    return min(limits, default=0) // 2
