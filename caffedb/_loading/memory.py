"""Allocate and reuse the memory of batches, since the system is slow to clear new pages."""

import math
import os
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from threading import Lock
from typing import Any, cast

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._util.wording import shape_text
from caffedb.errors import DataError

Allocator = Callable[[Shape, np.dtype[Any]], Array]
Images = Array | list[Array]
"""An NCHW array, or a CHW array for each record where they may differ."""

_LEAST_RECYCLED = 1 << 20
_MOST_SHAPES = 2  # The images', and their targets'.


def empty(
    shape: Shape, dtype: np.dtype[Any], interleaved: bool, allocate: Allocator = np.empty
) -> Array:
    """Return an NCHW array, whose memory is NHWC if it is interleaved."""
    if not interleaved:
        return allocate(shape, dtype)
    return allocate((shape[0], *shape[2:], shape[1]), dtype).transpose(0, 3, 1, 2)


@cache
def keep_freed_memory() -> None:
    """Make glibc keep freed memory, or small batches spend half their time in page faults.

    glibc gives freed memory back to the system once there is twice as much as the largest block
    that was ever freed, up to 32 MB. This block is never touched, so it costs nothing.
    """
    np.empty(30 << 20, np.uint8)


class Recycler:
    """A recycler gives out a batch's memory again once no array or tensor refers to it.

    A shorter batch, such as an epoch's last, takes the start of a longer one's memory.
    """

    def __init__(self) -> None:
        self._free: dict[object, deque[Array]] = {}

    def empty(self, shape: Shape, dtype: np.dtype[Any]) -> Array:
        size = math.prod(shape) * dtype.itemsize
        if size < _LEAST_RECYCLED:
            return np.empty(shape, dtype)
        if len(self._free) > _MOST_SHAPES:
            self._free = {}
        free = self._free.setdefault((shape[1:], dtype), deque(maxlen=2))
        try:
            memory = free.pop()
        except IndexError:
            memory = None
        if memory is None or memory.size < size:
            memory = np.empty(size, np.uint8)
        # Through a memoryview, so that every later view keeps this array alive, not `memory`.
        array = np.frombuffer(memory.data[:size], dtype)
        weakref.finalize(array, _give_back, weakref.ref(free), memory)
        return array.reshape(shape)


def _give_back(owner: "weakref.ref[deque[Array]]", memory: Array) -> None:
    if (free := owner()) is not None:
        free.append(memory)


class Canvas:
    """A canvas holds the images of some batches. Threads may fill different rows at once.

    With an allocator, the first images of a batch to arrive decide the shape of one array for all.
    Images that do not fit it get arrays of their own, as all do without an allocator.
    """

    def __init__(
        self, count: int, batch_size: int, allocate: Allocator | None, channels_last: bool = False
    ) -> None:
        self._count, self._batch_size = count, batch_size
        self.allocate, self._channels_last = allocate, channels_last
        self._batches: dict[int, Array] = {}
        """The array of each batch, by its first row."""
        self._misfits: dict[int, Array] = {}
        self._locks: dict[int, Lock] = {}
        """A lock for each process, since a fork may copy one while it is held."""

    def _batch_of(self, row: int) -> range:
        first = row - row % self._batch_size
        return range(first, min(first + self._batch_size, self._count))

    def place(self, rows: range, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """Return the array for the images of these rows, which have this shape each."""
        first = rows.start - rows.start % self._batch_size
        if self.allocate and first not in self._batches:
            # Threads that arrive together would otherwise each take the memory of a batch.
            with self._locks.setdefault(os.getpid(), Lock()):
                if first not in self._batches:
                    size = len(self._batch_of(first)), *shape
                    self._batches[first] = empty(size, dtype, self._channels_last, self.allocate)
        whole = self._batches.get(first)
        if whole is not None and whole.shape[1:] == shape and whole.dtype == dtype:
            return whole[rows.start - first : rows.stop - first]
        part = empty((len(rows), *shape), dtype, self._channels_last)
        self._misfits.update(enumerate(part, rows.start))
        return part

    def adopt(self, rows: range, images: Array) -> None:
        """Take an array that nothing else uses, without a copy if it is a whole batch."""
        if rows == self._batch_of(rows.start):
            self._batches[rows.start] = images
        else:
            self.place(rows, images.shape[1:], images.dtype)[...] = images

    def at(self, row: int) -> Array:
        """Return the place of an image that has been put there."""
        first = self._batch_of(row).start
        return self._misfits[row] if row in self._misfits else self._batches[first][row - first]

    def take(self, rows: Sequence[int]) -> Images:
        """Return the images in these rows of one batch, and let go of them."""
        batch, misfits = self._batch_of(rows[0]), self._misfits
        whole: Any = self._batches.pop(batch.start, None)
        if len(rows) == len(batch) and not (misfits and any(row in misfits for row in rows)):
            return cast(Array, whole)
        return [misfits.pop(row) if row in misfits else whole[row - batch.start] for row in rows]

    def take_stacked(self, rows: Sequence[int], place: Callable[[int], str]) -> Array:
        images = self.take(rows)
        if not isinstance(images, list):
            return images
        first = images[0]
        for row, image in zip(rows, images, strict=True):
            if image.shape != first.shape:
                remedy = (
                    "crop them with Transform(crop_size=...), or resize them with `caffedb copy "
                    "--height H --width W`"
                    if len(image) == len(first)
                    else 'use Transform(channel_order="rgb"), or Reader(decode="color")'
                )
                raise DataError(
                    f"records of different shapes cannot be batched: {place(rows[0])} is "
                    f"{shape_text(first.shape)}, and {place(row)} is "
                    f"{shape_text(image.shape)}; {remedy}"
                )
        dtype = np.result_type(*{image.dtype for image in images})  # Bytes among floats are floats.
        return np.stack(images, out=empty((len(rows), *first.shape), dtype, self._channels_last))
