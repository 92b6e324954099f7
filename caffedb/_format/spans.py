"""Locate many values in mapped files, and copy a piece of each in few calls."""

import mmap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from caffedb._format.arrays import Array, Indices

Buffer = bytes | mmap.mmap | memoryview

LARGE_BYTES = 16 << 10
"""From this size on, a call for each record costs little beside copying it."""
_FEWEST_FOR_A_CALL = 32
_dtype = lru_cache(np.dtype)


@dataclass
class Spans:
    """Spans say where values lie in buffers. They are not frozen, since that slows each batch."""

    buffers: Sequence[Buffer]
    starts: Indices
    sizes: Indices
    owners: Indices | None = None
    """Which buffer holds each value. None if there is only one."""

    @classmethod
    def of(cls, values: list[bytes]) -> "Spans":
        """Return the spans of values that are copied into one buffer."""
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        return cls([b"".join(values)], np.cumsum(sizes) - sizes, sizes)

    @classmethod
    def apart(cls, values: Sequence[Buffer]) -> "Spans":
        """Return the spans of values that each stay in a buffer of their own."""
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        return cls(values, np.zeros_like(sizes), sizes, np.arange(len(values), dtype=np.int64))

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice | Indices) -> "Spans":
        owners = None if self.owners is None else self.owners[rows]
        return Spans(self.buffers, self.starts[rows], self.sizes[rows], owners)

    def __iter__(self) -> Iterator[bytes]:
        slices = map(slice, self.starts.tolist(), (self.starts + self.sizes).tolist())
        if self.owners is None:
            return map(bytes, map(self.buffers[0].__getitem__, slices))
        owners = self.owners.tolist()
        return (bytes(self.buffers[i][at]) for i, at in zip(owners, slices, strict=True))

    def views(self) -> Iterator[memoryview]:
        slices = map(slice, self.starts.tolist(), (self.starts + self.sizes).tolist())
        if self.owners is None:
            return map(memoryview(self.buffers[0]).__getitem__, slices)
        owners = self.owners.tolist()
        return (memoryview(self.buffers[i])[at] for i, at in zip(owners, slices, strict=True))

    def view(self, row: int) -> Array:
        """Return a view of one value's bytes."""
        buffer = self.buffers[0 if self.owners is None else self.owners.item(row)]
        return np.frombuffer(buffer, np.uint8, self.sizes.item(row), self.starts.item(row))

    def take(self, offsets: Indices, dtype: str) -> Array:
        """Return a new array of the `dtype` at each offset, in the buffer of that row's value."""
        if self.owners is None:
            taken: Array = at_every_byte(self.buffers[0], dtype)[offsets]
        elif len(self) < _FEWEST_FOR_A_CALL * len(self.buffers):
            buffers, size = self.buffers, np.dtype(dtype).itemsize
            places = zip(self.owners.tolist(), offsets.tolist(), strict=True)
            pieces = [buffers[owner][start : start + size] for owner, start in places]
            taken = np.frombuffer(bytearray().join(pieces), dtype)
        else:
            taken = np.empty(len(self), dtype)
            for owner, rows in self._by_owner:
                taken[rows] = at_every_byte(self.buffers[owner], dtype)[offsets[rows]]
        return taken

    def copy(self, size: int) -> Array:
        """Return a new array of the values, which all have this size."""
        if size < LARGE_BYTES:
            return self.take(self.starts, f"V{size}")
        copied = np.empty((len(self), size), np.uint8)
        for row in range(len(self)):
            copied[row] = self.view(row)
        return copied

    @cached_property
    def _by_owner(self) -> list[tuple[int, Indices]]:
        assert self.owners is not None
        return group_rows(self.owners)


def group_rows(owners: Indices) -> list[tuple[int, Indices]]:
    """Return each number that occurs, with the rows that hold it."""
    counts = np.bincount(owners)
    # NumPy sorts narrow integers in linear time.
    rows = np.argsort(owners.astype(np.min_scalar_type(len(counts))), kind="stable")
    present = np.flatnonzero(counts)
    ends = np.cumsum(counts[present]).tolist()
    return [
        (owner, rows[start:end])
        for owner, start, end in zip(present.tolist(), [0, *ends], ends, strict=False)
    ]


def at_every_byte(buffer: Buffer, dtype: str) -> Array:
    """Return a view whose item `i` is the `dtype` that starts at byte `i`."""
    item = _dtype(dtype)
    return np.ndarray(len(buffer) - item.itemsize + 1, item, buffer, 0, (1,))
