"""Caffe's transform_param, and the usual recipe for photos."""

import os
import sys
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from caffedb._format.arrays import Array, Shape, as_numbers
from caffedb._image.resample import Box, block_sides, nearest_chw, resample_planes, with_short_side
from caffedb._loading.crops import (
    BOX_DRAWS,
    WINDOW_DRAWS,
    Windows,
    box_of_resized,
    mirrored,
    random_box,
)
from caffedb._loading.decode import Slot, Stored
from caffedb._loading.normalise import Normaliser
from caffedb._loading.prototxt import transform_settings
from caffedb._store.view import View
from caffedb._util.files import StrPath
from caffedb._util.options import CHANNEL_ORDERS, check_choice, check_whole
from caffedb._util.pickling import StablePickle
from caffedb._util.wording import shape_text
from caffedb.blob import as_mean, load_mean
from caffedb.errors import DataError, UsageError

_FLOAT = np.dtype(np.float32)
_MEAN_WINDOWS_BYTES = 4 << 20


class Transform(StablePickle):
    """Crops, mirrors and normalises images, and gives them as float32.

    train: whether the crop and the mirror are random. Otherwise the crop is the centre, and nothing
        is mirrored.
    mean: a mean file, an image of the uncropped size, or one value for each channel or for all. It
        must be in the channel order of the images.
    scale, std: the result is `(x - mean) * scale` or `(x - mean) / std`. Give at most one of them,
        as a number or as a number for each channel.
    crop_size: the side of the square that is cut out.
    mirror: in training, mirror half the images.
    resize: scale the short side to this before the crop, as torchvision's Resize does.
    crop_area: in training, take a random box whose share of the area is in this range, such as
        (0.08, 1.0), and scale it to `crop_size`, as RandomResizedCrop does. `resize` then applies
        only outside training.
    channel_order: "rgb" or "bgr". Batches and the PyTorch Dataset then give the transform three
        channels in this order, whatever is stored. If you call it yourself, colour images must
        already be in this order.

    With only Caffe's settings, the result is bit for bit what its Data layer gives. `resize` and
    `crop_area` are antialiased, need the images extra, and cannot be used with a mean image.

    If a Reader has targets, a mask gets the same crop, scaling and mirror as its image. A uint8
    mask is scaled by the nearest pixel, and a float target bilinearly. Neither is normalised.
    """

    _pickled = "_train _mirror _crop _mean _scale _std _resize _crop_area _channel_order"
    _resize: int | None = None
    _crop_area: tuple[float, float] | None = None
    _channel_order: str | None = None

    def __init__(
        self,
        *,
        train: bool,
        mean: StrPath | ArrayLike | None = None,
        scale: ArrayLike | None = None,
        std: ArrayLike | None = None,
        crop_size: int | None = None,
        mirror: bool = False,
        resize: int | None = None,
        crop_area: tuple[float, float] | None = None,
        channel_order: str | None = None,
    ) -> None:
        if scale is not None and std is not None:
            raise UsageError("give scale or std, not both")
        check_choice("channel_order", channel_order, CHANNEL_ORDERS)
        self._train, self._mirror = bool(train), bool(train and mirror)
        self._crop = 0 if crop_size is None else check_whole("crop_size", crop_size)
        self._channel_order = channel_order
        if isinstance(mean, str | os.PathLike):
            self._mean = load_mean(mean)
        else:
            self._mean = as_mean(np.atleast_1d(0 if mean is None else mean))
        self._scale = None if scale is None else _per_channel("scale", scale)
        self._std = None if std is None else _per_channel("std", std)
        if self._std is not None and (self._std <= 0).any():
            raise UsageError(f"std must be above 0, not {self._std.ravel().tolist()}")
        if (resize is not None or crop_area is not None) and self._mean.shape[1:] != (1, 1):
            raise UsageError(
                "a mean image does not fit images that are scaled; with resize or crop_area, give "
                "one value for each channel, as channel_stats does"
            )
        if resize is not None:
            self._resize = check_whole("resize", resize, least=1)
        if crop_area is not None:
            area = _checked_area(crop_area, self._crop)
            if train:
                self._resize, self._crop_area = None, area
        if self._resize and self._resize < self._crop:
            raise UsageError(f"resize must be at least crop_size, {self._crop}, not {resize}")

    @classmethod
    def imagenet(cls, train: bool = True, crop_size: int = 224) -> "Transform":
        """Return the transform that the pretrained models of torchvision and timm expect.

        train: take a random box of 8% to 100% of the area, scale it to `crop_size`, and mirror half
            the images. Otherwise the short side is scaled to `crop_size / 0.875`, and the centre is
            cut out.
        crop_size: the height and width of the result.

        The result is RGB, and is normalised by torchvision's mean and std.
        """
        return cls(
            train=train,
            mean=np.multiply((0.485, 0.456, 0.406), 255),
            std=np.multiply((0.229, 0.224, 0.225), 255),
            crop_size=crop_size,
            mirror=True,
            resize=check_whole("crop_size", crop_size, least=1) * 8 // 7,
            crop_area=(0.08, 1.0),
            channel_order="rgb",
        )

    @classmethod
    def from_prototxt(
        cls, path: StrPath, phase: str = "train", layer: str | None = None
    ) -> "Transform":
        """Return the transform of a Caffe net's Data layer, exact wherever nothing is random.

        path: the net, or its solver. As in Caffe, the mean file is found from the current folder.
        phase: "train" or "test".
        layer: the name of the Data layer, if that phase has several.

        It warns of each setting that it does not follow: a mirror in testing, `force_color`,
        `force_gray`, and the settings of a fork of Caffe.
        """
        return cls(**transform_settings(Path(path), phase, layer))

    def __call__(self, images: Any, rng: "np.random.Generator | int | None" = None) -> Any:
        """Return the transformed images as a new array, or as a tensor if they were a tensor.

        images: NCHW images, or one CHW image.
        rng: a NumPy generator or a seed for the random choices. Without it, a tensor uses PyTorch's
            generator, and an array gets new choices on each call.
        """
        torch: Any = sys.modules.get("torch")
        is_tensor = torch is not None and isinstance(images, torch.Tensor)
        array = as_numbers(images, "the images")
        if array.ndim not in (3, 4):
            raise DataError(f"a Transform takes NCHW or CHW, not {shape_text(array.shape)}")
        batch = array if array.ndim == 4 else array[None]
        if not self._is_random:
            draws = np.zeros((len(batch), self._draws))
        elif is_tensor and rng is None:
            draws = torch.rand(len(batch), self._draws, dtype=torch.float64, device="cpu").numpy()
        else:
            draws = np.random.default_rng(rng).random((len(batch), self._draws))
        convert = self._resample_block if self._resamples else self._convert_block
        result = convert(self._in_channel_order(batch, None), draws)
        result = result if array.ndim == 4 else result[0]
        return torch.from_numpy(result) if is_tensor else result

    def __repr__(self) -> str:
        settings = {"train": self._train, "crop_size": self._crop or None, "mirror": self._mirror}
        listed = " ".join(
            f"{name}={value}" for name, value in (settings | self._for_photos).items()
        )
        return f"<caffedb.Transform {listed}>"

    @property
    def _for_photos(self) -> dict[str, object]:
        settings: dict[str, object] = {
            "resize": self._resize,
            "crop_area": self._crop_area,
            "channel_order": self._channel_order,
        }
        return {name: value for name, value in settings.items() if value is not None}

    @property
    def _description(self) -> tuple[object, ...]:
        """Loader states hold its digest, so it never changes for the same settings."""
        crop, arrays = self._crop or None, (self._mean, self._scale, self._std)
        text = f"<caffedb.Transform train={self._train} crop_size={crop} mirror={self._mirror}>"
        values = (None if array is None else (array.shape, array.tobytes()) for array in arrays)
        return text, *values, *self._for_photos.items()

    @property
    def _is_random(self) -> bool:
        return self._mirror or (self._train and bool(self._crop))

    @property
    def _resamples(self) -> bool:
        return bool(self._resize or self._crop_area)

    @property
    def _moves_pixels(self) -> bool:
        return bool(self._crop or self._mirror or self._resamples)

    @property
    def _draws(self) -> int:
        """How many random numbers each image needs."""
        return BOX_DRAWS if self._crop_area else WINDOW_DRAWS

    def _check_view(self, view: View) -> None:
        """Warns if the colours that are to be put in order have an order that is only a guess."""
        if self._channel_order:
            view.true_order(None)

    def _image_bytes(self, view: View) -> int | None:
        """About what a transformed image takes, if that is known."""
        if self._crop:
            return 4 * max([3, *(kind.shape[0] for kind in view.kinds if kind)]) * self._crop**2
        return 4 * view.image_bytes if view.image_bytes and not self._resize else None

    def _in_channel_order(self, images: Array, view: View | None) -> Array:
        """A view of CHW or NCHW images. Without a database's view, their order is assumed."""
        if self._channel_order is None:
            return images
        channels = self._channels(images.shape[-3:], view)
        if channels == (0, 0, 0):
            return np.broadcast_to(images, (*images.shape[:-3], 3, *images.shape[-2:]))
        return images[..., ::-1, :, :] if channels[0] else images

    def _channels(self, shape: Shape, view: View | None) -> tuple[int, int, int]:
        """Which of an image's channels give the three of `channel_order`."""
        if shape[0] not in (1, 3):
            raise DataError(f"channel_order needs a gray or colour image, not {shape_text(shape)}")
        if shape[0] == 1:
            return 0, 0, 0
        is_reversed = view is not None and view.served_order != self._channel_order
        return (2, 1, 0) if is_reversed else (0, 1, 2)

    def _convert_block(self, images: Array, draws: Array) -> Array:
        self._check(images.shape[1:], images)
        windows = self._windows(images.shape[1:])
        result: Array
        if windows is None:
            result = self._normaliser.without_mean(images)
        elif self._mean.shape[1:] == (1, 1):  # Moving bytes is cheaper than moving floats.
            result = self._normaliser.without_mean(windows.cut(images, windows.choose(draws)))
        elif (means := self._mean_windows) is not None:
            chosen = windows.choose(draws)
            result = windows.cut(images, chosen).astype(np.float32)
            result -= means[chosen]
        else:
            result = windows.cut(self._normaliser.without_mean(images), windows.choose(draws))
        self._normaliser.rescale(result)
        return result

    def _convert_record(self, record: Stored, draws: Array, slot: Slot) -> Shape:
        """Takes the record from the file to its place in the batch. Returns its stored size."""
        as_colour = self._channel_order is not None
        if not self._resamples:
            image = self._in_channel_order(record.image(as_colour=as_colour), record.view)
            self._cut_into(image, draws, slot)
            return image.shape[1:]
        frame: Shape
        if jpeg := record.jpeg_frame():
            frame = jpeg.size
            box, size = self._box(frame, draws)
            image, reduction = record.reduced_jpeg(jpeg, min(block_sides(box, size)))
            box = box.reduced(reduction, reduction)
        else:
            image = record.image(as_colour=as_colour)
            frame = image.shape[1:]
            box, size = self._box(frame, draws)
        self._scale_into(image, box, size, draws, slot, record.view)
        return frame

    def _moved_target(self, target: Array, frame: Shape, draws: Array) -> Array:
        """A CHW target with the crop, scale and mirror of its image, whose size was `frame`."""
        if (self._crop or self._resamples) and target.shape[1:] != frame:
            raise DataError(
                f"the target is {shape_text(target.shape[1:])}, but its image is "
                f"{shape_text(frame)}, so they cannot be cropped or scaled alike; build both in "
                "one size"
            )
        if self._resamples:
            scale = nearest_chw if target.dtype == np.uint8 else resample_planes
            return np.asarray(scale(target, *self._box(frame, draws), mirror=self._mirrors(draws)))
        windows = self._windows(target.shape)
        assert windows is not None
        rows, columns, is_mirrored = windows.slices(draws)
        return target[:, rows, columns][:, :, :: -1 if is_mirrored else 1]

    def _mirrors(self, draws: Array) -> bool:
        return self._mirror and bool(draws[2] >= 0.5)

    def _cut_into(self, image: Array, draws: Array, slot: Slot) -> None:
        self._check(image.shape, image)
        mean = self._mean
        if (windows := self._windows(image.shape)) is not None:
            rows, columns, is_mirrored = windows.slices(draws)
            image = image[:, rows]
            if is_mirrored:  # NumPy is slow to compute with what it must read backwards.
                width = image.shape[2]
                image, mean = mirrored(image), self._mirrored_mean
                columns = slice(width - columns.stop, width - columns.start)
            image = image[:, :, columns]
            mean = mean if mean.shape[1:] == (1, 1) else mean[:, rows, columns]
        self._normaliser.write(image, mean, slot(image.shape, _FLOAT))

    @cached_property
    def _mirrored_mean(self) -> Array:
        return self._mean[:, :, ::-1].copy()

    def _box(self, frame: Shape, draws: Array) -> tuple[Box, Shape]:
        """The part of the image to take, and the size to scale it to."""
        if self._crop_area:
            return random_box(frame, self._crop_area, draws.tolist()), (self._crop, self._crop)
        resized = with_short_side(frame, self._resize or 0)
        size = (self._crop, self._crop) if self._crop else resized
        return box_of_resized(frame, resized, size, draws.tolist() if self._train else None), size

    def _scale_into(
        self, image: Array, box: Box, size: Shape, draws: Array, slot: Slot, view: View | None
    ) -> None:
        planes = resample_planes(image, box, size, mirror=self._mirrors(draws))
        if self._channel_order is not None:
            planes = [planes[channel] for channel in self._channels(image.shape, view)]
        self._check((len(planes), *size), planes[0])
        self._normaliser.write_planes(planes, slot((len(planes), *size), _FLOAT))

    def _resample_block(self, images: Array, draws: Array) -> Array:
        if images.dtype != np.uint8:
            images = images.astype(np.float32)
        size = self._box(images.shape[2:], np.zeros(self._draws))[1]
        result = np.empty((*images.shape[:2], *size), np.float32)
        for image, own, slot in zip(images, draws, result, strict=True):
            box = self._box(image.shape[1:], own)[0]
            self._scale_into(image, box, size, own, lambda *_: slot, None)  # noqa: B023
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

    @cached_property
    def _normaliser(self) -> Normaliser:
        return Normaliser(self._mean, self._scale, self._std)

    def _check(self, shape: Shape, pixels: Array) -> None:
        self._normaliser.check(shape, pixels)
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


def _checked_area(given: ArrayLike, crop: int) -> tuple[float, float]:
    area = as_numbers(given, "crop_area")
    if area.shape != (2,) or not 0 < area[0] <= area[1] <= 1:
        raise UsageError(f"crop_area must be two shares, such as (0.08, 1.0), not {given!r}")
    if not crop:
        raise UsageError("crop_area needs crop_size, the size to which its box is scaled")
    return float(area[0]), float(area[1])
