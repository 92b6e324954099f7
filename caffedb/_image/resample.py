"""Scaling a part of an image as Pillow's antialiased bilinear filter does, at OpenCV's speed.

Pillow weighs pixels by a triangle as wide as the shrink. A blur followed by plain bilinear
sampling comes close to that, and a large shrink first averages whole blocks of pixels.
"""

from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from caffedb._format.arrays import Array, Indices, Shape
from caffedb._image.opencv import opencv

_LEFT_FOR_THE_BLUR = 2.5
"""The shrink that must remain after averaging blocks, for the blur to hide their aliasing."""
_LEAST_SHRINK_TO_BLUR = 1.15
_LONGEST_SIDE = 32_000  # warpAffine keeps coordinates in 16 bits.


class Box(NamedTuple):
    """A part of an image. Its edges may lie between those of pixels."""

    top: float
    left: float
    height: float
    width: float

    def reduced(self, down: int, across: int) -> "Box":
        return Box(self.top / down, self.left / across, self.height / down, self.width / across)


def block_sides(box_sizes: ArrayLike, sizes: ArrayLike) -> Indices:
    """How many pixels, down and across, may be averaged into one before the rest is scaled."""
    return np.maximum((np.divide(box_sizes, sizes) / _LEFT_FOR_THE_BLUR).astype(np.int64), 1)


class Warps:
    """How to scale a box of each of some images. The arguments have a row for each."""

    def __init__(self, boxes: Array, sizes: Indices, mirrors: Array) -> None:
        starts, lengths = boxes[:, :2], boxes[:, 2:]
        corners, blocks = np.floor(starts), block_sides(lengths, sizes)
        cuts = np.concatenate([corners, np.ceil(starts + lengths)], axis=1).astype(np.int64)
        starts, lengths = (starts - corners) / blocks, lengths / blocks
        steps = lengths / sizes
        # From the centre of each new pixel to its place among the centres of the old ones.
        matrices = np.zeros((len(boxes), 2, 3))
        matrices[:, 0, 0] = across = np.where(mirrors, -steps[:, 1], steps[:, 1])
        matrices[:, 0, 2] = starts[:, 1] + mirrors * lengths[:, 1] + across / 2 - 0.5
        matrices[:, 1, 1] = steps[:, 0]
        matrices[:, 1, 2] = starts[:, 0] + steps[:, 0] / 2 - 0.5
        self._cuts, self._matrices = cuts.tolist(), list(matrices)
        self._blocks, self._steps = blocks, steps
        self._blurs = (steps.max(axis=1) > _LEAST_SHRINK_TO_BLUR).tolist()
        self._may_be_long = max(lengths.max(), sizes.max()) > _LONGEST_SIDE // 2

    def run(self, rows: slice, images: Iterable[Array], places: Iterable[Array]) -> None:
        """Write these rows' HW or HWC pixels to their places."""
        cv2 = opencv()
        warp = _warp_at_any_length if self._may_be_long else cv2.warpAffine
        flags, edges = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP, cv2.BORDER_REPLICATE
        for row, pixels, place in zip(range(rows.start, rows.stop), images, places, strict=True):
            if not place.size:
                continue
            top, left, bottom, right = self._cuts[row]
            pixels = pixels[top:bottom, left:right]
            if self._blurs[row]:
                pixels = _blurred(pixels, *self._blocks[row].tolist(), *self._steps[row].tolist())
            warp(pixels, self._matrices[row], place.shape[1::-1], place, flags, edges)


def resample(pixels: Array, box: Box, size: Shape) -> Array:
    """The box of HW or HWC pixels, scaled to a height and width."""
    scaled = np.empty((*size, *pixels.shape[2:]), pixels.dtype)
    Warps(np.array([box]), np.array([size]), np.zeros(1, bool)).run(np.s_[0:1], [pixels], [scaled])
    return scaled


def _blurred(pixels: Array, down: int, across: int, step_y: float, step_x: float) -> Array:
    cv2 = opencv()
    if down * across > 1:
        pixels = cv2.resize(pixels, None, fx=1 / across, fy=1 / down, interpolation=cv2.INTER_AREA)
    kernels = _kernel(round(step_x, 2)), _kernel(round(step_y, 2))
    blurred = np.empty(pixels.shape, pixels.dtype)  # OpenCV would take the GIL to allocate it.
    cv2.sepFilter2D(pixels, -1, *kernels, blurred, (-1, -1), 0, cv2.BORDER_REPLICATE)
    return blurred


def _warp_at_any_length(pixels: Array, matrix: Array, size: Shape, out: Array, *how: int) -> None:
    if max(*pixels.shape, *size) <= _LONGEST_SIDE:
        opencv().warpAffine(pixels, matrix, size, out, *how)
    else:
        out[...] = opencv().resize(pixels, size)[:, :: -1 if matrix[0, 0] < 0 else 1]


def nearest_chw(image: Array, box: Box, size: Shape, *, mirror: bool) -> Array:
    """`resample` for class numbers, which must not be blended."""
    rows = box.top + (np.arange(size[0]) + 0.5) * (box.height / size[0])
    columns = box.left + (np.arange(size[1]) + 0.5) * (box.width / size[1])
    chosen = image.take(rows.astype(np.intp), axis=1, mode="clip")
    return chosen.take(columns.astype(np.intp)[:: -1 if mirror else 1], axis=2, mode="clip")


def with_short_side(size: Shape, side: int) -> Shape:
    """The height and width that torchvision's Resize gives."""
    height, width = size
    return (side, side * width // height) if height <= width else (side * height // width, side)


@lru_cache(maxsize=512)
def _kernel(shrink: float) -> Array:
    if shrink <= 2:
        # With bilinear sampling's own 1/6, this has the triangle's variance, shrink^2 / 6.
        side = max(0, (shrink * shrink - 1) / 12)
        return np.array([side, 1 - 2 * side, side], np.float32)
    triangle = 1 - np.abs(np.arange(-int(shrink), int(shrink) + 1)) / shrink
    weights: Array = (triangle / triangle.sum()).astype(np.float32)
    return weights
