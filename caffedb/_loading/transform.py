"""Caffe's transform_param."""

import math
import os
import sys
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from caffedb._format.arrays import Array, Shape, as_numbers
from caffedb._loading.decode import Slot, Stored
from caffedb._util.files import StrPath
from caffedb._util.options import check_whole
from caffedb._util.pickling import StablePickle
from caffedb._util.wording import shape_text, warn
from caffedb.blob import as_mean, load_mean
from caffedb.errors import DataError, UsageError

_LONG_RUN = 1 << 14
_MEAN_WINDOWS_BYTES = 4 << 20


@dataclass(frozen=True)
class _Windows:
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

    def slices(self, draws: Array) -> tuple[slice, slice, slice]:
        """The window of one CHW image."""
        top, left, mirrored = (draws * self._choices).astype(np.intp).tolist()
        if self.is_central:
            top, left = self._room[0] // 2, self._room[1] // 2
        bottom, right = top + self.size[0], left + self.size[1]
        columns = (
            slice(right - 1, left - 1 if left else None, -1) if mirrored else slice(left, right)
        )
        return slice(None), slice(top, bottom), columns

    @property
    def _room(self) -> Shape:
        return self.frame[0] - self.size[0], self.frame[1] - self.size[1]

    @property
    def _choices(self) -> Shape:
        """How many there are for each draw."""
        corners = (1, 1) if self.is_central else (self._room[0] + 1, self._room[1] + 1)
        return *corners, 2 if self.may_mirror else 1


class Transform(StablePickle):
    """`(x - mean) * scale` or `(x - mean) / std`, then a crop and a mirror, in float32.

    Without `std`, the result is bit for bit what Caffe's Data layer gives. `mean` is a file, an
    image of the uncropped size, or one value for each channel or for all; it must be in the
    channel order of the images. With `train`, the crop is random and half the images are
    mirrored if `mirror`. Without it, the crop is the centre and nothing is mirrored.
    """

    _pickled = "_train _mirror _crop _mean _scale _std"

    def __init__(
        self,
        *,
        train: bool,
        mean: StrPath | ArrayLike | None = None,
        scale: float | None = None,
        std: ArrayLike | None = None,
        crop_size: int | None = None,
        mirror: bool = False,
    ) -> None:
        if scale is not None and std is not None:
            raise UsageError("give scale or std, not both")
        self._train, self._mirror = bool(train), bool(train and mirror)
        self._crop = 0 if crop_size is None else check_whole("crop_size", crop_size)
        if isinstance(mean, str | os.PathLike):
            self._mean = load_mean(mean)
        else:
            self._mean = as_mean(np.atleast_1d(0 if mean is None else mean))
        self._scale = None if scale is None else _per_channel("scale", scale)
        self._std = None if std is None else _per_channel("std", std)
        if self._std is not None and (self._std <= 0).any():
            raise UsageError(f"std must be above 0, not {self._std.ravel().tolist()}")

    def __call__(self, images: Any, rng: "np.random.Generator | int | None" = None) -> Any:
        """Transform NCHW images, or one CHW image, into a new array; a tensor gives a tensor.

        Random choices come from `rng`. Without it they come from PyTorch's generator for a
        tensor, and are fresh on each call for an array.
        """
        torch: Any = sys.modules.get("torch")
        is_tensor = torch is not None and isinstance(images, torch.Tensor)
        array = as_numbers(images, "the images")
        if array.ndim not in (3, 4):
            raise DataError(f"a Transform takes NCHW or CHW, not {shape_text(array.shape)}")
        batch = array if array.ndim == 4 else array[None]
        if not (self._mirror or (self._train and self._crop)):
            draws = np.zeros((len(batch), self._draws))
        elif is_tensor and rng is None:
            draws = torch.rand(len(batch), self._draws, dtype=torch.float64, device="cpu").numpy()
        else:
            draws = np.random.default_rng(rng).random((len(batch), self._draws))
        result = self._convert_block(batch, draws)
        result = result if array.ndim == 4 else result[0]
        return torch.from_numpy(result) if is_tensor else result

    def __repr__(self) -> str:
        crop = self._crop or None
        return f"<caffedb.Transform train={self._train} crop_size={crop} mirror={self._mirror}>"

    @property
    def _draws(self) -> int:
        """How many random numbers each image needs."""
        return 3  # The crop's top, its left, and whether to mirror.

    @property
    def _description(self) -> tuple[object, ...]:
        """Loader states hold its digest, so it never changes for the same settings."""
        crop, arrays = self._crop or None, (self._mean, self._scale, self._std)
        text = f"<caffedb.Transform train={self._train} crop_size={crop} mirror={self._mirror}>"
        return text, *(None if a is None else (a.shape, a.tobytes()) for a in arrays)

    def _convert_block(self, images: Array, draws: Array) -> Array:
        self._check(images.shape[1:])
        self._warn_of_units(images)
        windows = self._windows(images.shape[1:])
        result: Array
        if windows is None:
            result = self._subtract_mean(images)
        elif self._mean.shape[1:] == (1, 1):  # Moving bytes is cheaper than moving floats.
            result = self._subtract_mean(windows.cut(images, windows.choose(draws)))
        elif (means := self._mean_windows) is not None:
            chosen = windows.choose(draws)
            result = windows.cut(images, chosen).astype(np.float32)
            result -= means[chosen]
        else:
            result = windows.cut(self._subtract_mean(images), windows.choose(draws))
        self._rescale(result)
        return result

    def _convert_record(self, record: Stored, draws: Array, slot: Slot) -> None:
        image, mean = record.image(), self._mean
        self._check(image.shape)
        self._warn_of_units(image)
        if (windows := self._windows(image.shape)) is not None:
            window = windows.slices(draws)
            image, mean = image[window], mean if mean.shape[1:] == (1, 1) else mean[window]
        result = slot(image.shape, np.dtype(np.float32))
        np.subtract(image, mean, out=result)
        self._rescale(result)

    def _rescale(self, floats: Array) -> None:
        if self._scale is not None:
            floats *= self._scale
        if self._std is not None:
            floats /= self._std

    def _windows(self, shape: Shape) -> _Windows | None:
        if not (self._crop or self._mirror):
            return None
        size = (self._crop, self._crop) if self._crop else shape[1:]
        return _Windows(shape[1:], size, is_central=not self._train, may_mirror=self._mirror)

    @cached_property
    def _mean_windows(self) -> Array | None:
        """The mean image in every window, if that is small."""
        windows = self._windows(self._mean.shape)
        if windows is None or len(windows) * self._mean.nbytes > _MEAN_WINDOWS_BYTES:
            return None
        copies = np.broadcast_to(self._mean, (len(windows), *self._mean.shape))
        return windows.cut(copies, np.arange(len(windows)))

    def _subtract_mean(self, images: Array) -> Array:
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

    @cached_property
    def _units_warnings(self) -> list[str]:
        """The warning that is still to be given, if the settings are for pixels from 0 to 1."""
        mean, std = self._mean.max(), 1 if self._std is None else self._std.max()
        if not (0 <= mean < 1 and std <= 1 and (mean > 0 or std < 1)):
            return []
        return [
            "the mean and std look like those for pixels from 0 to 1, but these images are uint8, "
            "from 0 to 255; multiply the mean and the std by 255"
        ]

    def _warn_of_units(self, images: Array) -> None:
        if self._units_warnings and images.dtype == np.uint8 and images.max(initial=0) > 1:
            with suppress(IndexError):  # Another thread has just given it.
                warn(self._units_warnings.pop())

    def _check(self, shape: Shape) -> None:
        for name, values in (("mean", self._mean), ("scale", self._scale), ("std", self._std)):
            if values is not None and values.shape not in (shape, (shape[0], 1, 1), (1, 1, 1)):
                raise DataError(
                    f"the {name} is {shape_text(values.shape)}, but the image is "
                    f"{shape_text(shape)}; give one value for each channel"
                    + (", or a mean image of the size before cropping" if name == "mean" else "")
                )
        if self._crop > min(shape[1:]):
            raise DataError(
                f"a crop_size of {self._crop} is larger than the image, {shape_text(shape)}"
            )


def _per_channel(name: str, values: ArrayLike) -> Array:
    with np.errstate(over="ignore"):
        array = as_numbers(values, name).astype(np.float32)
    if array.size != len(np.atleast_1d(array)) or not array.size or not np.isfinite(array).all():
        raise UsageError(f"{name} must be a finite number, or one for each channel")
    return array.reshape(-1, 1, 1)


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
