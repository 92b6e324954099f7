"""Plan which part of each image a transform takes, as Caffe and torchvision choose it.

Nothing here touches a pixel. A size is a height and a width, and each array has a row for each
image.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from caffedb._format.arrays import Array, Indices, Shape
from caffedb._image.move import Plan
from caffedb._util.wording import shape_text

_WINDOW_DRAWS = 3
"""The uniform numbers that each image needs: the crop's top, its left, and whether to mirror."""
_ATTEMPTS = 10
"""How often a random box is tried. Each attempt draws an area and an aspect ratio."""
_MAX_ASPECT_RATIO = 4 / 3


@dataclass(frozen=True)
class Geometry:
    """These settings move pixels, in this order: resize, padding, crop and mirror."""

    is_random: bool = False
    """Whether the crop is at a random place, and not at the centre."""
    resize: int | Shape | None = None
    """The short side, or the exact size."""
    padding: int = 0
    crop: Shape | None = None
    area: tuple[float, float] | None = None
    """The share of the area of a random box, which is scaled to `crop`."""
    mirror: bool = False

    @cached_property
    def scales(self) -> bool:
        return bool(self.resize or self.area)

    @cached_property
    def moves_pixels(self) -> bool:
        return bool(self.crop or self.mirror or self.padding or self.scales)

    @cached_property
    def size(self) -> Shape | None:
        """The size of every result, or None if it depends on the images."""
        if self.crop or not isinstance(self.resize, tuple):
            return self.crop
        return tuple(side + 2 * self.padding for side in self.resize)

    @property
    def draws(self) -> int:
        """How many random numbers each image needs."""
        return _WINDOW_DRAWS + (2 * _ATTEMPTS if self.area else 0)

    def describe_misfit(self, shape: Shape) -> str:
        """Return the message for a CHW image that is too small for the crop."""
        assert self.crop
        crop = self.crop[0] if self.crop[0] == self.crop[1] else shape_text(self.crop)
        size = _resized(np.array([shape[1:]]), self.resize)[0] + 2 * self.padding
        changed = f", which becomes {shape_text(size)}" if self.resize or self.padding else ""
        return (
            f"a crop_size of {crop} is larger than the image, {shape_text(shape)}{changed}; "
            "give a smaller crop_size, or enlarge the images with resize or padding"
        )


def plan(geometry: Geometry, frames: Indices, draws: Array) -> tuple[Plan, Array]:
    """Return what happens to images of these sizes, and which of them are large enough for it."""
    padding = geometry.padding
    resized = _resized(frames, geometry.resize)
    whole = resized + 2 * padding if padding else resized
    sizes = whole if geometry.crop is None else np.full_like(whole, geometry.crop)
    taken, is_central = sizes, None
    if geometry.area:
        taken, is_central = _random_sizes(whole, geometry.area, draws[:, _WINDOW_DRAWS:])
    room = whole - taken
    if geometry.is_random:
        corners = (draws[:, :2] * (room + 1)).astype(np.int64)
    else:  # torchvision rounds where Caffe cuts off.
        corners = np.rint(room / 2) if geometry.resize else room // 2
    if is_central is not None:
        corners = np.where(is_central[:, None], room // 2, corners)
    boxes = np.concatenate([corners - padding if padding else corners, taken], axis=1)
    if geometry.resize:
        boxes = boxes * np.tile(frames / resized, 2)
    mirrors = draws[:, 2] >= 0.5 if geometry.mirror else np.zeros(len(frames), bool)
    planned = Plan(frames, boxes, sizes, mirrors, geometry.scales, bool(geometry.area), padding > 0)
    return planned, (room[:, 0] | room[:, 1]) >= 0


def _resized(frames: Indices, resize: int | Shape | None) -> Indices:
    """Return the sizes that torchvision's Resize would give."""
    if isinstance(resize, int):
        resized: Indices = resize * frames // frames.min(axis=1, keepdims=True)
        return resized
    return frames if resize is None else np.full_like(frames, resize)


def _random_sizes(
    frames: Indices, area: tuple[float, float], draws: Array
) -> tuple[Indices, Array]:
    """Return box sizes as RandomResizedCrop draws them, and for which images no attempt fitted."""
    heights, widths = frames[:, :1], frames[:, 1:]
    pixels = heights * widths * (area[0] + draws[:, 0::2] * (area[1] - area[0]))
    ratios = _MAX_ASPECT_RATIO ** (2 * draws[:, 1::2] - 1)
    tall, wide = np.rint(np.sqrt(pixels / ratios)), np.rint(np.sqrt(pixels * ratios))
    fits = (tall * wide > 0) & (tall <= heights) & (wide <= widths)
    first = np.arange(len(frames)), fits.argmax(axis=1)
    has_failed = ~fits[first]
    largest = np.minimum(frames, np.rint(frames[:, ::-1] * _MAX_ASPECT_RATIO))
    sizes = np.where(has_failed[:, None], largest, np.array([tall[first], wide[first]]).T)
    return sizes.astype(np.int64), has_failed
