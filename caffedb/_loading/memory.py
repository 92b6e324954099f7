"""Memory for batches. The system clears each page that it hands out, which is slow."""

import math
import weakref
from collections import deque
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from caffedb._format.arrays import Array, Shape

Allocator = Callable[[Shape, np.dtype[Any]], Array]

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
    """Without this, a loop over small batches spends over half its time in page faults.

    glibc gives freed memory back to the system once there is twice as much as the largest block
    that was ever freed, up to 32 MB. This block is never touched, so it costs nothing.
    """
    np.empty(30 << 20, np.uint8)


class Recycler:
    """Gives out a batch's memory again once no array or tensor refers to any part of it.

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
