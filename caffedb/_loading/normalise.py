"""A transform's mean, and its scale or std. Each way of applying them gives the same bits."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._image.opencv import opencv
from caffedb._util.wording import shape_text, warn
from caffedb.errors import DataError

_LONG_RUN = 1 << 14
_UNITS_WARNING = (
    "the mean and std look like those for pixels from 0 to 1, but these images are uint8, from 0 "
    "to 255; multiply the mean and the std by 255"
)


class Normaliser:
    """The mean is CHW, and the others are C x 1 x 1. One value may stand for all channels."""

    def __init__(self, mean: Array, scale: Array | None, std: Array | None) -> None:
        self._mean, self._scale, self._std = mean, scale, std
        top, spread = mean.max(), 1 if std is None else std.max()
        is_for_fractions = 0 <= top < 1 and spread <= 1 and (top > 0 or spread < 1)
        self._warnings_to_give = [_UNITS_WARNING] if is_for_fractions else []

    def check(self, shape: Shape, pixels: Array) -> None:
        """That the settings fit an image of this shape, and the units of these pixels."""
        for name, values in (("mean", self._mean), ("scale", self._scale), ("std", self._std)):
            if values is not None and values.shape not in (shape, (shape[0], 1, 1), (1, 1, 1)):
                raise DataError(
                    f"the {name} is {shape_text(values.shape)}, but the image is "
                    f"{shape_text(shape)}; give one value for each channel"
                    + (", or a mean image of the size before cropping" if name == "mean" else "")
                )
        if self._warnings_to_give and pixels.dtype == np.uint8 and pixels.max(initial=0) > 1:
            with suppress(IndexError):  # Another thread has just given it.
                warn(self._warnings_to_give.pop())

    def without_mean(self, images: Array) -> Array:
        """NCHW images as new floats, which still need `rescale`."""
        floats = images.astype(np.float32, order="C")
        together = _LONG_RUN // self._mean.size
        tiled = 0
        if self._mean.shape == floats.shape[1:] and 1 < together <= len(floats):
            # NumPy is slow to broadcast a short array, so take several images as one.
            tiled = len(floats) - len(floats) % together
            groups = floats[:tiled].reshape(-1, together * self._mean.size)
            groups -= np.tile(self._mean.ravel(), together)
        floats[tiled:] -= self._mean
        return floats

    def rescale(self, floats: Array) -> None:
        if self._scale is not None:
            floats *= self._scale
        if self._std is not None:
            floats /= self._std

    def write(self, image: Array, mean: Array, result: Array) -> None:
        """`mean` is the part of the mean that belongs to this part of a CHW image."""
        np.subtract(image, mean, out=result)
        self.rescale(result)

    def write_planes(self, planes: Sequence[Array], result: Array) -> None:
        """For scaled images, whose mean has one value for each channel."""
        if planes[0].dtype != np.uint8:
            self.write(np.array(planes), self._mean, result)
            return
        for channel, plane in enumerate(planes):  # One pass, where arithmetic takes three.
            opencv().LUT(plane, self._tables[channel % len(self._tables)], result[channel])

    @cached_property
    def _tables(self) -> Array:
        """What each byte becomes, for each channel or for all."""
        count = max(len(own) for own in (self._mean, self._scale, self._std) if own is not None)
        tables = np.empty((count, 1, 256), np.float32)
        self.write(np.arange(256, dtype=np.uint8), self._mean, tables)
        return tables
