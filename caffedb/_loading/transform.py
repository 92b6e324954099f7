"""Caffe's transform_param."""

import os
import sys
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from caffedb._arrays import Array, as_numbers
from caffedb._files import StrPath
from caffedb._loading.windows import DRAWS, Windows
from caffedb._messages import shape_text
from caffedb._options import check_whole
from caffedb._wire import Shape
from caffedb.blob import as_mean, load_mean
from caffedb.errors import DataError, UsageError

_LONG_RUN = 1 << 14
_MEAN_WINDOWS_BYTES = 4 << 20


class Transform:
    """`(x - mean) * scale` or `(x - mean) / std`, then a crop and a mirror, in float32.

    Without `std`, the result is bit for bit what Caffe's Data layer gives. `mean` is a file, an
    image of the uncropped size, or one value for each channel or for all; it must be in the
    channel order of the images. With `train`, the crop is random and half the images are
    mirrored if `mirror`. Without it, the crop is the centre and nothing is mirrored.
    """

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
        if not self._is_random:
            draws = np.zeros((len(batch), DRAWS))
        elif is_tensor and rng is None:
            draws = torch.rand(len(batch), DRAWS, dtype=torch.float64, device="cpu").numpy()
        else:
            draws = np.random.default_rng(rng).random((len(batch), DRAWS))
        result = self._apply(batch, draws)
        result = result if array.ndim == 4 else result[0]
        return torch.from_numpy(result) if is_tensor else result

    def __repr__(self) -> str:
        crop = self._crop or None
        return f"<caffedb.Transform train={self._train} crop_size={crop} mirror={self._mirror}>"

    @property
    def _is_random(self) -> bool:
        return self._mirror or (self._train and bool(self._crop))

    @property
    def _description(self) -> tuple[object, ...]:
        arrays = (self._mean, self._scale, self._std)
        return repr(self), *(None if a is None else (a.shape, a.tobytes()) for a in arrays)

    def _apply(self, images: Array, draws: Array) -> Array:
        self._check(images.shape[1:])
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
        if self._scale is not None:
            result *= self._scale
        if self._std is not None:
            result /= self._std
        return result

    def _windows(self, shape: Shape) -> Windows | None:
        if not (self._crop or self._mirror):
            return None
        size = (self._crop, self._crop) if self._crop else shape[1:]
        return Windows(shape[1:], size, is_central=not self._train, may_mirror=self._mirror)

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
