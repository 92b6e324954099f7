"""Cropping and mirroring whole batches."""

import math
from dataclasses import dataclass

import numpy as np

from caffedb._arrays import Array
from caffedb._wire import Shape

DRAWS = 3
"""Uniform numbers for each image: the crop's top, its left, and whether to mirror."""


@dataclass(frozen=True)
class Windows:
    """The ways to take a picture of `size` from one of `frame`, numbered from 0."""

    frame: Shape
    size: Shape
    is_central: bool
    may_mirror: bool

    def __len__(self) -> int:
        return math.prod(self._choices)

    def choose(self, draws: Array) -> Array:
        choices = self._choices
        return np.asarray(np.ravel_multi_index(tuple((draws * choices).astype(np.intp).T), choices))

    def cut(self, images: Array, chosen: Array) -> Array:
        """A new array with the chosen window of each NCHW image."""
        tops, lefts, mirrored = np.unravel_index(chosen, self._choices)
        if self.is_central:
            tops, lefts = tops + self._room[0] // 2, lefts + self._room[1] // 2
        result = _crops(np.ascontiguousarray(images), self.size, tops, lefts)
        if self.may_mirror:
            _mirror(result, np.flatnonzero(mirrored))
        return result

    @property
    def _room(self) -> Shape:
        return self.frame[0] - self.size[0], self.frame[1] - self.size[1]

    @property
    def _choices(self) -> Shape:
        """How many there are for each draw."""
        corners = (1, 1) if self.is_central else (self._room[0] + 1, self._room[1] + 1)
        return *corners, 2 if self.may_mirror else 1


def _crops(images: Array, size: Shape, tops: Array, lefts: Array) -> Array:
    """Moving a row of pixels as one item halves the time."""
    count, channels, height, width = images.shape
    steps = (channels * height * width, height * width, width, 1, width)
    rows: Array = np.ndarray(
        (count, channels, height - size[0] + 1, width - size[1] + 1, size[0]),
        f"V{size[1] * images.itemsize}",
        images,
        strides=tuple(images.itemsize * step for step in steps),
    )
    chosen = np.ascontiguousarray(rows[np.arange(count), :, tops, lefts])
    return np.ndarray((count, channels, *size), images.dtype, chosen)


def _mirror(images: Array, chosen: Array) -> None:
    """In place. Reversing whole images and then the order of their rows beats many short rows."""
    flat = images.reshape(len(images), math.prod(images.shape[1:]))
    if images.itemsize == 1:  # Changing the byte order reverses up to eight pixels at a time.
        word = math.gcd(flat.shape[1], 8)
        words = flat[chosen].view(f">u{word}")
        backwards = words[:, ::-1].astype(f"<u{word}", order="C").view(np.uint8)
    else:
        backwards = np.ascontiguousarray(flat[chosen, ::-1])
    row = f"V{images.shape[3] * images.itemsize}"
    flat.view(row)[chosen] = backwards.view(row)[:, ::-1]
