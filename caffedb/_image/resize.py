"""Resize an image for a build or a copy, and tell its target how to follow."""

from dataclasses import dataclass

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._image.codec import to_chw
from caffedb._image.move import Box, scaled, with_short_side
from caffedb._image.opencv import opencv
from caffedb._options.building import SizeOptions
from caffedb._util.wording import option
from caffedb.errors import UsageError


@dataclass(frozen=True)
class Extent:
    """An extent relates an array of pixels to the upright image that they show."""

    size: Shape
    """The height and width of the image."""
    reduction: int = 1
    """The factor by which decoding divided both."""
    multiple: int = 1
    """How many times as high and as wide the pixels are, if they are those of its target."""

    def multiplied(self, size: Shape) -> Shape:
        return size[0] * self.multiple, size[1] * self.multiple


@dataclass(frozen=True, kw_only=True)
class Resizer(SizeOptions):
    """A resizer gives images the size that its options ask for."""

    def __post_init__(self) -> None:
        super().__post_init__()
        has_frame = (self.height, self.width, self.resize_mode) != (None, None, "squash")
        if self.short_side is not None and has_frame:
            raise UsageError(
                f"{option('short_side')} keeps each image's aspect, so it excludes "
                f"{option('height')}, {option('width')} and {option('resize_mode')}"
            )
        if has_frame and None in (self.height, self.width):
            raise UsageError(f"resizing needs both {option('height')} and {option('width')}")

    @property
    def resizes(self) -> bool:
        return self.height is not None or self.short_side is not None

    def size_for(self, size: Shape) -> Shape:
        """Return the height and width that an image of this size gets."""
        if self.height is not None and self.width is not None:
            return self.height, self.width
        if self.short_side is not None and min(size) > self.short_side:
            return with_short_side(size, self.short_side)
        return size

    def resize(self, pixels: Array, extent: Extent, *, blends: bool = True, fill: int = 0) -> Array:
        """Return HW or HWC pixels in their new size. It is the same array if they have that.

        blends: otherwise each new pixel is the nearest old one, as class numbers need.
        fill: what the padding holds.
        """
        if (size := self.size_for(extent.size)) == extent.size:
            return pixels
        if self.height is None:
            height, width = (side / extent.reduction for side in extent.multiplied(extent.size))
            interpolation = "bilinear" if blends else "nearest"
            return scaled(pixels, Box(0, 0, height, width), extent.multiplied(size), interpolation)
        taken, inner = self._parts(extent.size)
        resized = _stretch(_centre(pixels, taken, extent), extent.multiplied(inner), blends=blends)
        if inner == size:
            return resized
        padded = np.full((*extent.multiplied(size), *pixels.shape[2:]), fill, pixels.dtype)
        _centre(padded, inner, extent)[...] = resized
        return padded

    def window_of(self, size: Shape) -> Box | None:
        """Return what a record shows of an image of this size, or None if it is just the whole."""
        if self.resize_mode == "squash":
            return None
        new, (taken, inner) = np.array(self.size_for(size)), np.array(self._parts(size))
        step = taken / inner
        corner = (size - taken) // 2 - (new - inner) // 2 * step
        return Box(*corner.tolist(), *(new * step).tolist())

    def _parts(self, size: Shape) -> tuple[Shape, Shape]:
        """Return the size of the central part that is taken of an image, and the size it gets."""
        new = self.size_for(size)
        taken = _largest_within(size, like=new) if self.resize_mode == "crop" else size
        return taken, _largest_within(new, like=size) if self.resize_mode == "pad" else new


@dataclass(frozen=True)
class Fit:
    """A fit tells a target what a build or a copy does to its image."""

    options: Resizer
    size: Shape
    """The height and width of the upright image, before it is resized."""
    orientation: int = 1
    """The EXIF orientation that sets the target upright."""

    @property
    def new_size(self) -> Shape:
        return self.options.size_for(self.size)

    @property
    def moves(self) -> bool:
        return self.orientation != 1 or self.new_size != self.size


def _stretch(pixels: Array, size: Shape, *, blends: bool) -> Array:
    if not blends:
        return scaled(pixels, Box(0, 0, *pixels.shape[:2]), size, "nearest")
    # Only OpenCV gives Caffe's pixels, but it has limits on the channels.
    if pixels.shape[2:] not in ((), (3,)):
        return np.dstack([_stretch(plane, size, blends=True) for plane in to_chw(pixels)])
    resized: Array = opencv().resize(pixels, size[::-1])
    return resized


def _largest_within(frame: Shape, like: Shape) -> Shape:
    scale = min(frame[0] / like[0], frame[1] / like[1])
    return max(1, round(like[0] * scale)), max(1, round(like[1] * scale))


def _centre(pixels: Array, size: Shape, extent: Extent) -> Array:
    """Return a view of the centre. Even in a larger target, its edges are the image's pixels'."""
    margins = (np.floor_divide(pixels.shape[:2], extent.multiple) - size) // 2
    (top, left), (height, width) = extent.multiplied(tuple(margins)), extent.multiplied(size)
    return pixels[top : top + height, left : left + width]
