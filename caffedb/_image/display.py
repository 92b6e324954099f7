"""Turn any record's values into a picture that people can look at, and classes into colours."""

from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
from PIL import Image

from caffedb._format.arrays import Array
from caffedb._image.mask import IGNORED

Colour = tuple[int, int, int]

_PALETTE_SIZE = 96
_LEAST_STEP = 0.2
"""The least distance in Oklab from a class's colour to those of the two classes before it."""
_TO_CONES = [[0.4122, 0.5363, 0.0514], [0.2119, 0.6807, 0.1074], [0.0883, 0.2817, 0.63]]
_TO_OKLAB = [[0.2105, 0.7936, -0.0041], [1.978, -2.4286, 0.4506], [0.0259, 0.7828, -0.8087]]


@dataclass(frozen=True)
class Display:
    """A display is the rule by which an image's values become the colours on a screen."""

    order: str | None = None
    """The channel order of a colour image."""
    bands: tuple[int, ...] = ()
    """The channel to show as gray, or those to show as red, green and blue."""
    low: float | None = None
    high: float | None = None
    """The values to show as black and as white."""
    stretches: bool = False
    """Whether floats may have any range, as depths do. Otherwise they may be to 1 or to 255."""

    def bands_of(self, image: Array) -> tuple[int, ...]:
        """Return the channels to show of a CHW image: its colours, or else its first channel."""
        if self.bands and max(self.bands) < len(image):
            return self.bands
        if len(image) in (3, 4):
            return (0, 1, 2) if self.order == "rgb" else (2, 1, 0)
        return (0,)

    def range_of(self, values: Array) -> tuple[float, float]:
        """Return the values to show as black and as white."""
        low, high = 0.0, 255.0
        if values.dtype != np.uint8:
            finite = values[np.isfinite(values)]
            least, most = (float(finite.min()), float(finite.max())) if finite.size else (0, 0)
            is_plain = least >= 0 and most <= 255 and not self.stretches
            low, high = (0, 1 if most <= 1 else 255) if is_plain else (least, most)
        return low if self.low is None else self.low, high if self.high is None else self.high

    def picture_of(self, image: Array) -> Image.Image:
        """Return a CHW image as a gray or RGB picture, in which NaN is black."""
        if image.shape[1:] == (1, 1) and len(image) not in (3, 4):
            image = image.reshape(1, 1, -1)
        values = image[list(self.bands_of(image))]
        low, high = self.range_of(values)
        if values.dtype != np.uint8 or (low, high) != (0, 255):
            scaled = (values.astype(np.float64) - low) * (255 / (high - low or 1))
            values = np.rint(np.nan_to_num(scaled).clip(0, 255)).astype(np.uint8)
        planes = list(map(Image.fromarray, values))
        return Image.merge("RGB", planes) if len(planes) == 3 else planes[0]


def class_colour(number: int) -> Colour:
    return (255, 255, 255) if number == IGNORED else _palette()[(number - 1) % _PALETTE_SIZE]


@cache
def _palette() -> list[Colour]:
    """Return colours that are each as far as can be from the earlier ones, black and white."""
    colours = np.array(list(product(range(0, 256, 51), repeat=3)))
    places = np.cbrt((colours / 255) ** 2.2 @ np.transpose(_TO_CONES)) @ np.transpose(_TO_OKLAB)
    distances = np.linalg.norm(places[:, None] - places, axis=2)
    stands_out = (np.hypot(*places.T[1:]) > 0.08) & (places[:, 0] > 0.52)
    chosen = [0, len(colours) - 1, colours.tolist().index([255, 0, 0])]
    while len(chosen) < 2 + _PALETTE_SIZE:
        is_free = stands_out & (distances[chosen[-2:]].min(axis=0) > _LEAST_STEP)
        chosen.append(int((distances[chosen].min(axis=0) * is_free).argmax()))
    return [(red, green, blue) for red, green, blue in colours[chosen[2:]].tolist()]
