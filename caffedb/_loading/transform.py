"""Define `Transform`, which has Caffe's transform_param and the usual recipe for photos."""

import os
import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import NPY_MAGIC, Array, Shape, as_numbers
from caffedb._format.net import DataLayer, no_data_layer, read_nets
from caffedb._format.signatures import map_file
from caffedb._image.move import Run
from caffedb._loading.memory import empty
from caffedb._loading.plan import Geometry
from caffedb._loading.recipe import AS_STORED, Augment, JointAugment, Recipe, validate_functions
from caffedb._loading.validation import IMAGENET_MEAN, validate_call
from caffedb._schema.target import FlipPairs
from caffedb._util.checks import CHANNEL_ORDERS, check_choice, check_whole
from caffedb._util.files import StrPath
from caffedb._util.persistence import PickledByArguments, public
from caffedb._util.wording import placed, quoted, shape_text, some_of, warn
from caffedb.blob import as_mean, load_mean
from caffedb.errors import DataError, NotFoundError, UsageError
from caffedb.proto.blob_pb2 import BlobProto

_LONGEST_SIDE = 1 << 20
_IMAGENET_STD = np.multiply((0.229, 0.224, 0.225), 255)
_OPTIONAL = """resize crop_area channel_order padding augment dtype channels_last interpolation
    flip_pairs joint_augment"""
"""The settings that a Transform's description leaves out while they have their defaults."""


@public
class Transform(PickledByArguments):
    """A Transform crops, mirrors and normalises images, and by default gives them as float32.

    train: whether the crop and the mirror are random. Otherwise the crop is the centre, and nothing
        is mirrored.
    mean: a mean file, an image of the uncropped size, or one value for each channel or for all. A
        file is in the channel order that the database stores, and is converted with the images.
        Numbers and arrays are in the order that the images are given in. A mean is refused if it
        fits the records only with red and blue exchanged, or is for pixels from 0 to 1 where they
        go to 255, or the reverse.
    scale, std: the result is `(x - mean) * scale` or `(x - mean) / std`. Give at most one of them,
        as a number or as a number for each channel.
    crop_size: the side of the square that is cut out, or a height and a width.
    mirror: in training, mirror half the images.
    resize: scale the short side to this before the crop, as torchvision's Resize does. A pair is an
        exact height and width.
    crop_area: in training, take a random box whose share of the area is in this range, such as
        (0.08, 1.0), and scale it to `crop_size`, as RandomResizedCrop does. `resize` then applies
        only outside training.
    channel_order: "rgb" or "bgr". Batches and the PyTorch Dataset then give the transform three
        channels in this order, whatever is stored. If you call it yourself, colour images must
        already be in this order.
    padding: add this many black pixels on each side, after `resize` and before the crop, whatever
        `train` is. A mask gets 255 there, and a mean image gets 0.
    augment: in training, `augment(image, rng)` is called with each HWC image, after the mirror
        and before the normalising, and returns an image of the same shape and type. That is uint8,
        or float32 for float records. `rng` is a NumPy generator. In batches it depends only on the
        seed, the epoch and the record's place in the epoch. Several threads may call the function
        at once. It must not move pixels if there are targets that should move with them.
    joint_augment: in training, `joint_augment(image, target, rng)` is called just before `augment`
        and in the same way, and returns the image and the target. A mask is H x W, a picture HWC or
        with one channel H x W, keypoints are K x 2, and boxes are a `Boxes`. Arrays must keep their
        shape and their type. Boxes are then clipped, and a point that has left the image is NaN.
    flip_pairs: the pairs of keypoints that change places in a mirror, by their numbers from 0 or by
        their names, such as `[("left_eye", "right_eye")]`. Keypoints are not mirrored without it.
        It may be empty.
    dtype: "float32", "float16" or "uint8". uint8 is not normalised, so it takes no mean, scale or
        std.
    channels_last: the shape stays NCHW, but the memory is NHWC, so that `transpose(0, 2, 3, 1)` is
        contiguous.
    interpolation: "bilinear" or "bicubic", for `resize` and `crop_area`. Both are antialiased, and
        on average within half a level of Pillow's pixels.

    With only Caffe's settings, the result is bit for bit what its Data layer gives. `resize` and
    `crop_area` cannot be used with a mean image.

    If a Reader has targets, they get the same crop, padding, scaling and mirror as their images,
    and are not normalised. A mask is scaled by the nearest pixel. A picture is scaled as its image
    is, unless it is a depth map with holes, which is scaled as a mask is. It may have a whole
    multiple of its image's size. A keypoint that is cropped away becomes NaN.
    Boxes are clipped to the result, and those left with no area are dropped.
    """

    _pickled = f"""train mirror crop_size mean mean_is_stored scale std {_OPTIONAL}
        forced_channels from_net"""
    _mean_is_stored = _from_net = False
    _forced_channels: int | None = None
    _resize: int | Shape | None = None
    _crop_area: tuple[float, float] | None = None
    _channel_order: str | None = None
    _padding, _dtype, _channels_last = 0, "float32", False
    _augment: Augment | None = None
    _interpolation = "bilinear"
    _flip_pairs: FlipPairs | None = None
    _joint_augment: JointAugment | None = None

    def __init__(
        self,
        *,
        train: bool,
        mean: StrPath | ArrayLike | None = None,
        scale: ArrayLike | None = None,
        std: ArrayLike | None = None,
        crop_size: int | tuple[int, int] | None = None,
        mirror: bool = False,
        resize: int | tuple[int, int] | None = None,
        crop_area: tuple[float, float] | None = None,
        channel_order: str | None = None,
        padding: int = 0,
        augment: Augment | None = None,
        dtype: DTypeLike = "float32",
        channels_last: bool = False,
        interpolation: str = "bilinear",
        flip_pairs: Iterable[Iterable[int | str]] | None = None,
        joint_augment: JointAugment | None = None,
    ) -> None:
        check_choice("interpolation", interpolation, ("bilinear", "bicubic"))
        check_choice("channel_order", channel_order, CHANNEL_ORDERS)
        check_choice("channels_last", channels_last, (False, True))
        self._train, self._mirror = bool(train), bool(train and mirror)
        self._channel_order, self._channels_last = channel_order, bool(channels_last)
        self._augment, self._joint_augment = (augment, joint_augment) if train else (None, None)
        validate_functions(self._augment, self._joint_augment)
        self._flip_pairs = None if flip_pairs is None else _checked_pairs(flip_pairs)
        self._interpolation = interpolation

        self._dtype = _checked_dtype(dtype)
        if scale is not None and std is not None:
            raise UsageError("give scale or std, not both")
        if self._dtype == "uint8" and not (mean is None and scale is None and std is None):
            raise UsageError(
                'dtype="uint8" is not normalised; leave out mean, scale and std, and apply them '
                "to each batch on its device"
            )
        if isinstance(mean, str | os.PathLike):
            self._mean, self._mean_is_stored = load_mean(mean), True
        else:
            self._mean = as_mean(np.atleast_1d(0 if mean is None else mean))
        self._scale = None if scale is None else _per_channel("scale", scale)
        self._std = None if std is None else _per_channel("std", std)
        if self._std is not None and (self._std <= 0).any():
            raise UsageError(f"std must be above 0, not {self._std.ravel().tolist()}")

        self._crop_size = 0 if crop_size is None else _checked_crop(crop_size, least=0)
        self._padding = check_whole("padding", padding, most=_LONGEST_SIDE)
        if (resize is not None or crop_area is not None) and self._mean.shape[1:] != (1, 1):
            raise UsageError(
                "a mean image does not fit images that are scaled; with resize or crop_area, give "
                "one value for each channel, as channel_stats does"
            )
        if resize is not None:
            self._resize = _side_or_size("resize", resize, least=1)
        if crop_area is not None:
            area = _checked_area(crop_area, bool(self._crop_size))
            if train:
                self._resize, self._crop_area = None, area
        if self._resize:
            # A short side may be either, so it need only hold the shorter side of the crop.
            needed = np.min(self._crop_size) if isinstance(self._resize, int) else self._crop_size
            if np.any(np.add(self._resize, 2 * self._padding) < needed):
                raise UsageError(
                    f"resize must be at least crop_size, {self._crop_size}, not {resize}"
                )

    @classmethod
    def imagenet(
        cls,
        train: bool,
        crop_size: int | tuple[int, int] = 224,
        *,
        augment: Augment | None = None,
        dtype: DTypeLike = "float32",
        channels_last: bool = False,
        interpolation: str = "bilinear",
        flip_pairs: Iterable[Iterable[int | str]] | None = None,
        joint_augment: JointAugment | None = None,
    ) -> "Transform":
        """Return ImageNet's classic recipe, which torchvision's first weights were trained with.

        train: take a random box of 8% to 100% of the area, scale it to `crop_size`, and mirror half
            the images. Otherwise the short side is scaled to `crop_size / 0.875`, and the centre is
            cut out.
        crop_size: the side of the result, or its height and width. If those differ, the whole image
            is scaled to them divided by 0.875 outside training.
        augment, dtype, channels_last, interpolation, flip_pairs, joint_augment: as for any
            Transform.

        The result is RGB. Unless it is uint8, it is normalised by torchvision's mean and std.
        """
        crop: Any = _checked_crop(crop_size, least=1)
        is_normalised = _checked_dtype(dtype) != "uint8"
        return cls(
            train=train,
            crop_size=crop,
            mirror=True,
            resize=(np.array(crop) * 8 // 7).tolist(),
            crop_area=(0.08, 1.0),
            channel_order="rgb",
            augment=augment,
            dtype=dtype,
            channels_last=channels_last,
            interpolation=interpolation,
            flip_pairs=flip_pairs,
            joint_augment=joint_augment,
            mean=IMAGENET_MEAN if is_normalised else None,
            std=_IMAGENET_STD if is_normalised else None,
        )

    @classmethod
    def from_prototxt(
        cls, path: StrPath, phase: str = "train", layer: str | None = None
    ) -> "Transform":
        """Return the transform of a Caffe net's Data layer, exact wherever nothing is random.

        path: the net, or its solver. As in Caffe, the mean file is found from the current folder.
        phase: "train" or "test".
        layer: the name of the Data layer, if that phase has several.

        Colours stay in their stored order, as in Caffe, even in `caffedb.torch`. A Reader's
        `channel_order` converts them, and the mean with them.

        `force_gray` and `force_color` decide how records are decoded, and an image that then has
        other channels is refused. So is a setting that only a fork of Caffe has. A mirror in
        testing is left out, with a warning.
        """
        data_layer = _find_layer(Path(path), phase, layer)
        settings = data_layer.transform
        try:
            if unknown := some_of(data_layer.fork_settings, 20):
                raise DataError(
                    f"a Transform cannot follow {unknown}, which only a fork of Caffe has; correct "
                    "or remove that in a copy of the net, or give Transform the settings yourself"
                )
            if settings.force_color and settings.force_gray:
                raise DataError("Caffe refuses force_color with force_gray; keep one")
            mean = load_layer_mean(data_layer)
        except (DataError, NotFoundError) as error:
            raise placed(data_layer.place, error) from None
        start = f"{data_layer.place}: the Transform does not follow"
        if settings.mirror and not data_layer.is_training:
            warn(f"{start} mirror, since it mirrors nothing in testing")
        if ignored := some_of(data_layer.ignored_settings):
            warn(f"{start} {ignored} in data_param, and nor does Caffe")
        transform = cls(
            train=data_layer.is_training,
            mean=mean,
            scale=settings.scale if settings.HasField("scale") else None,
            crop_size=settings.crop_size or None,
            mirror=settings.mirror,
        )
        transform._mean_is_stored = transform._from_net = True
        if settings.force_gray or settings.force_color:
            transform._forced_channels = 1 if settings.force_gray else 3
        return transform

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
        validate_call(recipe := self._recipe, batch)
        draws = draw_numbers(recipe, len(batch), torch if is_tensor and rng is None else None, rng)
        result = _transform_batch(batch, recipe, draws)
        result = result if array.ndim == 4 else result[0]
        return torch.from_numpy(result) if is_tensor else result

    def __repr__(self) -> str:
        added = "".join(f" {name}={value}" for name, value in _optional_settings(self).items())
        return f"<caffedb.Transform {_summary(self)}{added}>"

    @cached_property
    def _flipped_recipe(self) -> Recipe:
        return replace(self._recipe, mean=np.ascontiguousarray(self._mean[::-1]))

    @cached_property
    def _recipe(self) -> Recipe:
        crop = self._crop_size
        size = (crop, crop) if isinstance(crop, int) else crop
        geometry = Geometry(
            is_random=self._train and bool(crop),
            resize=self._resize,
            padding=self._padding,
            crop=size if crop else None,
            area=self._crop_area,
            mirror=self._mirror,
        )
        return Recipe(
            channel_order=self._channel_order,
            forced_channels=self._forced_channels,
            from_net=self._from_net,
            geometry=geometry,
            interpolation=self._interpolation,
            flip_pairs=self._flip_pairs,
            joint_augment=self._joint_augment,
            augment=self._augment,
            mean=self._mean,
            mean_is_stored=self._mean_is_stored and len(self._mean) == 3,
            scale=AS_STORED.scale if self._scale is None else self._scale,
            std=AS_STORED.std if self._std is None else self._std,
            dtype=np.dtype(self._dtype),
            channels_last=self._channels_last,
            bytes_for='dtype="uint8"' if self._dtype == "uint8" else None,
        )


def recipe_of(transform: Any, data: Dataset, order: str | None = None) -> Recipe | None:
    """Return a Transform's recipe for these records, or None for any other kind of callable.

    `order` is the channel order of a later step, where this one has none.
    """
    if not isinstance(transform, Transform) or type(transform).__call__ is not Transform.__call__:
        return None
    flips = transform._recipe.mean_is_stored and data.flips(transform._channel_order or order)
    return transform._flipped_recipe if flips else transform._recipe


def settings_of(transform: Any) -> Recipe:
    """Return any Transform's recipe as it was set, even if a subclass overrides `__call__`."""
    recipe: Recipe = transform._recipe
    return recipe


def description_of(transform: Transform) -> tuple[object, ...]:
    """Describe the settings. Loader states hold the digest of this, so it must never change."""
    arrays = transform._mean, transform._scale, transform._std
    values = (None if array is None else (array.shape, array.tobytes()) for array in arrays)
    optional = _optional_settings(transform)
    added = [(name, callable(value) or value) for name, value in optional.items()]
    return f"<caffedb.Transform {_summary(transform)}>", *values, *added


def draw_numbers(recipe: Recipe, count: int, torch: Any, rng: Any = None) -> Array:
    """Draw the random numbers for some images, from PyTorch if it is given, or else from `rng`."""
    shape = count, recipe.geometry.draws
    if not recipe.is_random:
        return np.zeros(shape)
    if torch is None:
        return np.random.default_rng(rng).random(shape)
    return np.asarray(torch.rand(*shape, dtype=torch.float64, device="cpu"))


def _summary(transform: Transform) -> str:
    crop = transform._crop_size or None
    return f"train={transform._train} crop_size={crop} mirror={transform._mirror}"


def _optional_settings(transform: Transform) -> dict[str, object]:
    values = {name: getattr(transform, f"_{name}") for name in _OPTIONAL.split()}
    return {name: v for name, v in values.items() if v != getattr(Transform, f"_{name}")}


def _transform_batch(images: Array, recipe: Recipe, draws: Array) -> Array:
    """Return the result for a caller's NCHW images, which are in the right channel order."""
    if not images.size:
        shape = (1, *np.maximum(images.shape[1:], 1))
        recipe, draws = replace(recipe, augment=None), np.zeros((1, draws.shape[1]))
        return _transform_batch(np.zeros(shape, images.dtype), recipe, draws)[:0]
    images = np.require(images, np.uint8 if images.dtype == np.uint8 else np.float32, ["C", "A"])
    run, place = Run.of_block(images), "image {}".format
    channels = recipe.channels_for(images.shape[1:], images.dtype, place)
    planned = recipe.checked_plan(run, draws, place)
    shape = len(images), channels, *planned.sizes[0].tolist()
    out = empty(shape, recipe.dtype, recipe.channels_last)
    recipe.apply(run, planned, draws, out, place)
    return out


def _side_or_size(name: str, value: Any, least: int) -> int | Shape:
    if not isinstance(value, tuple | list) and not getattr(value, "ndim", 0):
        return check_whole(name, value, least=least)
    if len(value) != 2:
        raise UsageError(f"{name} must be a whole number, or a height and a width, not {value!r}")
    return tuple(check_whole(f"each side of {name}", side, least=1) for side in value)


def _checked_crop(value: Any, least: int) -> int | Shape:
    """Return the crop's size. A square becomes its side, so that both forms are one setting."""
    crop = _side_or_size("crop_size", value, least)
    return crop[0] if isinstance(crop, tuple) and crop[0] == crop[1] else crop


def _checked_dtype(value: Any) -> str:
    """Return the name of a NumPy or PyTorch type, if a Transform can give it."""
    name = getattr(value, "__name__", None) or str(value).removeprefix("torch.")
    check_choice("dtype", name, ("float32", "float16", "uint8"))
    return name


def _checked_pairs(value: Any) -> FlipPairs:
    pairs = [
        tuple(pair) if np.iterable(pair) and not isinstance(pair, str) else ()
        for pair in (value if np.iterable(value) else [value])
    ]
    if any(len(pair) != 2 for pair in pairs):
        raise UsageError(
            f"flip_pairs must be pairs of keypoints, such as [(0, 1), (3, 4)], not {value!r}"
        )
    name = "each number in flip_pairs"
    return tuple(
        tuple(str(point) if isinstance(point, str) else check_whole(name, point) for point in pair)
        for pair in pairs
    )


def _per_channel(name: str, values: ArrayLike) -> Array:
    with np.errstate(over="ignore"):
        array = as_numbers(values, name).astype(np.float32)
    if array.size != len(np.atleast_1d(array)) or not array.size or not np.isfinite(array).all():
        raise UsageError(f"{name} must be a finite number, or one for each channel")
    return array.reshape(-1, 1, 1)


def _checked_area(value: ArrayLike, has_crop: bool) -> tuple[float, float]:
    area = as_numbers(value, "crop_area")
    if area.shape != (2,) or not 0 < area[0] <= area[1] <= 1:
        raise UsageError(f"crop_area must be two shares, such as (0.08, 1.0), not {value!r}")
    if not has_crop:
        raise UsageError("crop_area needs crop_size, the size to which its box is scaled")
    return float(area[0]), float(area[1])


def load_layer_mean(layer: DataLayer) -> Array | None:
    """Return a layer's mean as CHW, or C x 1 x 1 for mean_value. Errors do not name the layer."""
    settings = layer.transform
    if settings.HasField("mean_file") and settings.mean_value:
        raise DataError("it has both mean_file and mean_value, which Caffe refuses; keep one")
    if not settings.HasField("mean_file"):
        return as_mean(list(settings.mean_value)) if settings.mean_value else None
    file = layer.find("mean_file", settings.mean_file)
    content = map_file(file)
    if content[: len(NPY_MAGIC)] == NPY_MAGIC:
        raise DataError(f"Caffe cannot read the .npy file {file}; save the mean as .binaryproto")
    mean, blob = load_mean(file), BlobProto.FromString(content[:])
    is_legacy = any(map(blob.HasField, ("num", "channels", "height", "width")))
    axes = [blob.num, blob.channels, blob.height, blob.width] if is_legacy else blob.shape.dim
    if (*axes, 1, 1, 1)[:4] != (1, *mean.shape):  # Caffe adds missing axes at the end.
        raise DataError(
            f"its mean_file {file} is {shape_text(tuple(axes))}, but Caffe needs four axes, "
            f"1x{shape_text(mean.shape)}; load it with caffedb.load_mean and save it with save_mean"
        )
    return mean


def _find_layer(path: Path, phase: str, name: str | None) -> DataLayer:
    check_choice("phase", str(phase).lower(), ("train", "test"))
    nets = read_nets(path)
    if not any(net.data_layers for net in nets):
        raise no_data_layer(path, nets)
    nets = [net for net in nets if net.phase == phase.upper()]
    for warning in filter(None, (net.level_warning for net in nets)):
        warn(warning)
    layers = [layer for net in nets for layer in net.data_layers]
    usual = [layer for net in nets if not net.lifts_an_exclusion for layer in net.data_layers]
    chosen = _named(usual, name) or _named(layers, name)
    names = list(dict.fromkeys(quoted(layer.message.name) for layer in layers))
    if not layers:
        raise DataError(f"{path} has no Data layer in the {phase.lower()} phase; try the other")
    if len({layer.message.name for layer in chosen}) != 1:
        raise UsageError(
            f"{path}: choose a Data layer of that phase with layer=, from {some_of(names, 20)}"
        )
    if len({str(layer.transform) for layer in chosen}) > 1:
        raise DataError(f"{chosen[0].place}: layers of this name differ in settings; rename them")
    return chosen[0]


def _named(layers: list[DataLayer], name: str | None) -> list[DataLayer]:
    return [layer for layer in layers if name in (None, layer.message.name)]
