"""Scaling a part of an image as Pillow's antialiased bilinear filter does, at OpenCV's speed.

Pillow weighs pixels by a triangle as wide as the shrink. A blur followed by plain bilinear
sampling comes close to that, and a large shrink first averages whole blocks of pixels.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from caffedb._format.arrays import Array, Shape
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


def block_sides(box: Box, size: Shape) -> tuple[int, int]:
    """How many pixels, down and across, may be averaged into one before `resample`."""
    down, across = box.height / size[0], box.width / size[1]
    return int(down / _LEFT_FOR_THE_BLUR) or 1, int(across / _LEFT_FOR_THE_BLUR) or 1


def resample(pixels: Array, box: Box, size: Shape, *, mirror: bool = False) -> Array:
    """The box of HW or HWC pixels, scaled to a height and width."""
    cv2, top, left = opencv(), int(box.top), int(box.left)
    pixels = pixels[top : math.ceil(box.top + box.height), left : math.ceil(box.left + box.width)]
    box = Box(box.top - top, box.left - left, box.height, box.width)
    down, across = block_sides(box, size)
    if down * across > 1:
        pixels = cv2.resize(pixels, None, fx=1 / across, fy=1 / down, interpolation=cv2.INTER_AREA)
        box = box.reduced(down, across)
    step_y, step_x = box.height / size[0], box.width / size[1]
    edges = cv2.BORDER_REPLICATE
    if max(step_y, step_x) > _LEAST_SHRINK_TO_BLUR:
        kernels = _kernel(round(step_x, 2)), _kernel(round(step_y, 2))
        pixels = cv2.sepFilter2D(pixels, -1, *kernels, borderType=edges)
    if max(*pixels.shape[:2], *size) > _LONGEST_SIDE:
        scaled: Array = cv2.resize(pixels, size[::-1])
        return np.ascontiguousarray(scaled[:, ::-1]) if mirror else scaled
    start_x, step_x = (box.left + box.width, -step_x) if mirror else (box.left, step_x)
    # From the centre of each new pixel to its place among the centres of the old ones.
    to_source = [[step_x, 0, start_x + step_x / 2 - 0.5], [0, step_y, box.top + step_y / 2 - 0.5]]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return np.asarray(cv2.warpAffine(pixels, np.array(to_source), size[::-1], None, flags, edges))


def resample_planes(image: Array, box: Box, size: Shape, *, mirror: bool) -> list[Array]:
    """Reads a CHW image where it lies: as planes, or interleaved as a decoder leaves it."""
    step = image.strides[0] // image.itemsize
    if len(image) == 3 and abs(step) == 1 and image.strides[2] == 3 * image.itemsize:
        scaled = resample(image[::step].transpose(1, 2, 0), box, size, mirror=mirror)
        return list(opencv().split(scaled)[::step])
    return [resample(plane, box, size, mirror=mirror) for plane in image]


def nearest_chw(image: Array, box: Box, size: Shape, *, mirror: bool) -> Array:
    """`resample_planes` for class numbers, which must not be blended."""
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
