"""Describe images as the kernels take them, and the plan by which they are moved."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from caffedb._format.arrays import Array, Indices, Shape

_REDUCTIONS = np.array([1, 1, 2, 2, 4, 4, 4, 4, 8])


@cache
def kernels() -> Any:
    """Import the kernels on first use, because Numba takes most of a second to start."""
    return import_module("caffedb._image.kernels")


class Box(NamedTuple):
    """A box is a part of an image. Its edges may lie between those of pixels."""

    top: float
    left: float
    height: float
    width: float


class Run(NamedTuple):
    """A run is images that lie in one buffer, and have the same type, channels and layout."""

    values: Array
    """The buffer, as a flat array of uint8 or float32."""
    starts: Indices
    """Where each image starts in it."""
    sizes: Indices
    """The height and width of each image."""
    channels: int
    interleaved: bool = False
    """Whether a pixel's channels lie side by side, as a decoder leaves them, or in planes."""
    flips: bool = False
    """Whether the channels are to be taken in reverse order."""

    @classmethod
    def of_block(cls, images: Array) -> "Run":
        """Return the run of an NCHW array. One that is contiguous as NHWC is not copied."""
        count, channels, height, width = images.shape
        if interleaved := images.strides[1] == images.itemsize:
            images = images.transpose(0, 2, 3, 1)
        starts = np.arange(0, images.size, images.size // count, dtype=np.int64)
        sizes = np.array([[height, width]], np.int64).repeat(count, axis=0)
        return cls(images.ravel(), starts, sizes, channels, interleaved)

    @classmethod
    def of(cls, images: Sequence[Array]) -> "Run":
        """Return the run of some CHW arrays, in the layout that the first has in memory."""
        first = images[0]
        flips, interleaved = first.strides[0] < 0, abs(first.strides[0]) == first.itemsize
        axes, step = (1, 2, 0) if interleaved else (0, 1, 2), -1 if flips else 1
        flat: list[Any] = [image[::step].transpose(axes).ravel() for image in images]
        # NumPy would let go of the GIL for each image, and then have to queue for it.
        values = np.frombuffer(b"".join(flat), first.dtype) if len(flat) > 1 else flat[0]
        starts = np.array([0, *accumulate(map(len, flat[:-1]))], np.int64)
        sizes = np.array([image.shape[1:] for image in images], np.int64)
        return cls(values, starts, sizes, len(first), interleaved, flips)


@dataclass
class Plan:
    """A plan says what a transform does to some images. Each array has a row for each."""

    frames: Indices
    """The height and width of the image, as it is stored."""
    boxes: Array
    """The top, left, height and width of the part that is taken. It may reach into padding."""
    sizes: Indices
    """The height and width of the result."""
    mirrors: Array
    scales: bool = False
    """Whether the boxes are scaled. If not, they are of whole pixels and have those sizes."""
    cuts_first: bool = False
    """Whether a box is cut out and then scaled, so that no pixel around it counts."""
    pads: bool = False

    def __getitem__(self, rows: slice) -> "Plan":
        arrays = self.frames[rows], self.boxes[rows], self.sizes[rows], self.mirrors[rows]
        return Plan(*arrays, self.scales, self.cuts_first, self.pads)

    def __setitem__(self, rows: slice, part: "Plan") -> None:
        for name in ("frames", "boxes", "sizes", "mirrors"):
            getattr(self, name)[rows] = getattr(part, name)

    @property
    def only_mirrors(self) -> bool:
        return not (self.scales or self.pads) and self.sizes.tolist() == self.frames.tolist()


def moved(image: Array, plan: Plan, interpolation: str, fill: int = 0) -> Array:
    """Return CHW bytes or floats after the plan of their one image. `fill` is for padding."""
    out = np.empty((1, *plan.sizes[0], len(image)), image.dtype).transpose(0, 3, 1, 2)
    kernels().move(Run.of([image]), plan, out, interpolation, fill=fill)
    return out.squeeze(0)


def scaled(pixels: Array, box: Box, size: Shape, interpolation: str = "bilinear") -> Array:
    """Return the box of HW or HWC pixels of any type, scaled to a height and width."""
    frames, sizes = np.array([[pixels.shape[:2]], [size]], np.int64)
    plan = Plan(frames, np.array([box], np.float64), sizes, np.zeros(1, bool), scales=True)
    taken = np.atleast_3d(pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32))
    result = moved(taken.transpose(2, 0, 1), plan, interpolation).transpose(1, 2, 0)
    if result.dtype.kind == "f" and pixels.dtype.kind != "f":
        result = np.rint(result)
    return result.astype(pixels.dtype, copy=False).reshape(*size, *pixels.shape[2:])


def reductions_for(box_sizes: ArrayLike, sizes: ArrayLike) -> Indices:
    """Return by how much libjpeg may divide the sides of each image whose box is to shrink.

    Enough of the shrink is left to the filter for the result to stay within half a level of
    Pillow's. A small result needs more, since the edges of its box count for more.
    """
    spare = (np.divide(box_sizes, sizes) / (3.5 + np.divide(128, sizes))).min(axis=1)
    reductions: Indices = _REDUCTIONS.take(spare.astype(np.int64), mode="clip")
    return reductions


def with_short_side(size: Shape, side: int) -> Shape:
    """Return the height and width that torchvision's Resize gives."""
    height, width = size
    return (side, side * width // height) if height <= width else (side * height // width, side)
