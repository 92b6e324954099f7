"""Anything indexable that gives images and labels."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from caffedb._format.arrays import (
    Array,
    Shape,
    as_chw,
    as_label,
    as_numbers,
    check_pixels,
    wide_bytes_warning,
)
from caffedb._format.encode import encode_block
from caffedb._image.convert import Fit, ImageOptions, turn_for
from caffedb._image.picture import (
    has_white_as_zero,
    is_gray,
    orientation_of,
    picture_in,
    pixels_of,
    turned_like,
)
from caffedb._labels.words import label_columns
from caffedb._options.building import DRAWN_ON
from caffedb._schema import CLASS, KINDS, MASK, Schema, Target, infer_kind
from caffedb._schema.mask import sampled
from caffedb._util.checks import CHANNEL_ORDERS, LAYOUTS, check_choice, check_class_names
from caffedb._util.wording import located, warn
from caffedb.errors import DataError, UsageError
from caffedb.reader import Reader, Record, dataset_of
from caffedb.sources._base import (
    Block,
    Positions,
    Source,
    block_size_for,
    cannot_be_sent,
)
from caffedb.sources._targets import (
    are_binary,
    as_stored,
    as_targets,
    blur_advice,
    form_of_targets,
    label_record,
    schemas_of,
    target_warnings,
)

_IMAGE_KEYS = ("image", "img", "pixel_values")
_LABEL_KEYS = ("label", "labels", "fine_label", "target")
_MASK_KEYS = ("mask", "annotation", "segmentation")
_LABELS_OUT = "labels_out stores floats, vectors and masks"

_Keys = tuple[str | int, str | int]


def dataset(
    items: Any,
    *,
    images_key: str | None = None,
    labels_key: str | None = None,
    layout: str | None = None,
    gray: bool | None = None,
    class_names: Iterable[str] | None = None,
    channel_order: str | None = None,
    target_kind: str | None = None,
    binary_masks: bool = True,
    drawn_on: str | None = None,
) -> Source:
    """A source of the items of a dataset, such as one from torchvision or Hugging Face.

    items: anything with a length that can be indexed, and that gives (image, label) pairs or dicts.
        A `Reader` works too.
        It is read from one thread, unless the build is given `workers`.
    images_key, labels_key: the keys of the image and the label in a dict, if they are ambiguous.
    layout: "chw" or "hwc", if an array's shape does not show where the channels are.
    gray: whether PIL images are stored with one channel. By default they are if the first is gray.
    class_names: the name of each label. By default they come from the dataset, if it has them.
    channel_order: "rgb" or "bgr". PIL images are converted to this order, which is BGR by default.
        Arrays and tensors are stored as they are, and the order is only recorded.
    target_kind, binary_masks: the same as in `arrays`. To find that all masks hold only 0 and 255,
        the items are read once more. The masks of a `Reader` are stored as they are.
    drawn_on: "upright" or "stored", for the target of a PIL image with an EXIF rotation, where
        its size does not show on which of the two it was drawn.

    An image is an array, a tensor or a PIL image. It may also be an undecoded file as Hugging Face
    has it, `{"bytes": ..., "path": ...}`, which is treated as the PIL image that it holds. PIL
    images are converted by the same rules as image files.

    With the build's `labels_out`, a label may also be a float, a vector or keypoints, or a mask or
    another picture as an array or a PIL image.
    """
    check_choice("layout", layout, LAYOUTS)
    check_choice("channel_order", channel_order, CHANNEL_ORDERS)
    check_choice("target_kind", target_kind, (None, *KINDS))
    check_choice("drawn_on", drawn_on, (None, *DRAWN_ON))
    name = f"the {type(items).__name__}"
    if not len(items):
        raise DataError(f"{name} has no images, so there is nothing to build")
    place = f"{name}, item 0"
    with located(place):
        first = items[0]
        keys = _keys(first, images_key, labels_key)
        image, label = _fields(first, keys)
    is_guess, is_labelled, kind = gray is None, True, KINDS.get(target_kind or "")
    if isinstance(image, Image.Image):
        gray = is_gray(image) if is_guess else gray
        channel_order = None if gray else channel_order or "bgr"
    elif gray:
        raise UsageError("gray is for PIL images; arrays and tensors are stored as they are")
    elif isinstance(items, Reader):
        data = dataset_of(items)
        served = data.channel_order or (data.served_order if data.records.is_encoded else None)
        layout, channel_order, binary_masks = "chw", channel_order or served, False
        is_labelled = data.schema.is_labelled
        kind = kind or (data.kind if data.targets and data.holder.schema.kind_is_sure else None)
    names = check_class_names(_own_names(items, keys[1]) if class_names is None else class_names)
    plain = Schema(CLASS if is_labelled else None, names, None, channel_order, is_labelled)
    source = _Dataset(
        items=items,
        keys=keys,
        gray=bool(gray),
        gray_is_a_guess=is_guess,
        drawn_on=drawn_on,
        layout=layout,
        kind=kind,
        name=name,
        count=len(items),
        block_size=1,
        schema=plain,
    )
    order = "rgb" if isinstance(label, Image.Image) else None  # A PIL target is stored as it is.
    with located(place):
        pixels, label = source.pair(first)
        if fault := _class_label(label)[1]:
            source.unfit = DataError(f"{place}: {fault}; {_LABELS_OUT}")
        target = source.target(pixels, label) if fault else None
        source.schema, source.targets = schemas_of(
            plain, pixels, target, kind, order, source=str(keys[1])
        )
    with located(name):
        source.targets.target.check_set(source.sample())
    if warning := wide_bytes_warning(pixels, len(pixels)):
        warn(f"{place}: {warning}")
    source.block_size = min(64, block_size_for(pixels.nbytes))
    if binary_masks and MASK in (source.schema.kind, source.targets.kind):
        source.made_masks_binary = are_binary(source.masks(), names)
    return source


@dataclass(kw_only=True, eq=False, repr=False)
class ItemSource(Source):
    """A source of images that come one by one, each with its label."""

    layout: str | None
    kind: Target | None = None
    """Of the targets, if the user has said it."""

    def pair(self, item: Any) -> tuple[Array, Any]:
        """Its CHW image, and its label."""
        raise NotImplementedError

    def target(self, image: Array, label: Any) -> Array:
        return as_targets(
            as_numbers(label, "a label")[None], image.shape[1:], self.layout, self.kind
        )

    def block_of(self, positions: Positions, items: Iterable[Any]) -> Block:
        values: list[bytes] = []
        targets, unfit = dict[int, bytes](), None
        shapes: dict[Shape, str] = {}
        warnings: dict[str, str] = {}
        for position, item in zip(positions, items, strict=True):
            place = self.place(position)
            with located(place):
                image, label = self.pair(item)
                if self.schema.kind is MASK:
                    image = as_stored(image, MASK, is_binary=self.made_masks_binary)
                found = {warning: warning} if (warning := check_pixels(image)) else {}
                number, fault = _class_label(label)
                if self.targets and (fault or self.unfit):
                    target = self._stored(self.target(image, label), self.targets)
                    if odd := self.targets.target.fault_in(target, image.shape[1:]):
                        raise DataError(odd[1])
                    found |= target_warnings(target, self.targets.target)
                    targets[len(values)] = encode_block(target, [number])[0]
            if fault and not unfit:
                unfit = DataError(f"{place}: {fault}" + f"; {_LABELS_OUT}" * bool(self.targets))
            warnings = {kind: f"{place}: {text}" for kind, text in found.items()} | warnings
            shapes.setdefault(image.shape, place)
            values += encode_block(image[None], [number])
        # Among numbers with a fraction, some may happen to be whole.
        mixed = [targets.get(row) or label_record(v) for row, v in enumerate(values) if targets]
        return Block(values, targets=mixed or None, shapes=shapes, warnings=warnings, unfit=unfit)

    def _stored(self, target: Array, schema: Schema) -> Array:
        if schema.target.misfit(form := form_of_targets(target), ()):
            raise DataError(
                f"its target is of the kind {infer_kind(form).name}, but that of item 0 is of the "
                f"kind {schema.target.name}; give all the same type and the same number of axes"
            )
        return as_stored(target, schema.target, is_binary=self.made_masks_binary)


@dataclass(kw_only=True, eq=False, repr=False)
class _Dataset(ItemSource):
    items: Any
    keys: _Keys
    gray: bool
    gray_is_a_guess: bool
    drawn_on: str | None

    def reopener(self) -> Callable[[], Source]:
        raise cannot_be_sent(self)

    def records(self, positions: Positions) -> Block:
        return self.block_of(positions, (self.items[position] for position in positions))

    def pair(self, item: Any) -> tuple[Array, Any]:
        image, label = _fields(item, self.keys)
        if not isinstance(image, Image.Image):
            return as_chw(image, self.layout), label
        if self.gray and self.gray_is_a_guess and not is_gray(image):
            raise DataError("it is in colour, but item 0 is gray; pass gray=False or gray=True")
        try:
            pixels = pixels_of(image, gray=self.gray, channel_order=self.schema.channel_order)
            return (pixels := as_chw(pixels)), self._upright(label, image, pixels)
        except OSError as error:  # Pillow decodes a file only now.
            raise DataError(f"it cannot be decoded ({error}); fix or remove it") from error

    def _upright(self, label: Any, image: Image.Image, pixels: Array) -> Any:
        if not (self.kind and self.kind.has_coordinates):
            return turned_like(image, label, self.drawn_on)
        size = pixels.shape[1:]
        fit = Fit(ImageOptions(), size, turn_for(orientation_of(image), size, None, self.drawn_on))
        return self.kind.fitted(self.target(pixels, label)[0], fit, Schema(self.kind))

    def sample(self) -> Iterator[Array]:
        for position in sampled(len(self)):
            with suppress(DataError):  # It is reported in its turn.
                yield self.target(*self.pair(self.items[position]))[0]

    def masks(self) -> Iterator[Array]:
        """Each as NCHW. Their images are not decoded."""
        for position in range(len(self)):
            with located(self.place(position)):
                image, label = _fields(item := self.items[position], self.keys)
                is_the_image = self.schema.kind is MASK
                if getattr(image if is_the_image else label, "format", None) == "JPEG":
                    raise DataError(f"its mask is a JPEG, which blurs it; {blur_advice()}")
                if isinstance(label, Image.Image) and has_white_as_zero(label):
                    raise DataError(
                        "its mask is black and white, and its palette gives white the number 0; "
                        'have the dataset convert("L") it, or give it as an array'
                    )
                mask = self.pair(item)[0] if is_the_image else as_numbers(label, "a label")
            if (plane := np.atleast_2d(mask.squeeze())).ndim == 2:  # Others are refused later.
                yield plane[None, None]


def _class_label(label: Any) -> tuple[int, DataError | None]:
    """The int32 that both databases of a pair have, or else 0 and why it is none."""
    try:
        return as_label(label), None
    except DataError as error:
        return 0, error


def _fields(item: Any, keys: _Keys) -> tuple[Any, Any]:
    try:
        return _opened(item[keys[0]], "image"), _opened(item[keys[1]], "label")
    except (LookupError, TypeError) as error:
        raise DataError(f"it does not give an image and a label ({error!r})") from error


def _keys(item: Any, images: str | None, labels: str | None) -> _Keys:
    if isinstance(item, Mapping):
        names = [key for key in item if isinstance(key, str)]
        headed = tuple(names[i] for i in label_columns(names))
        usual = next((own for own in (_LABEL_KEYS, _MASK_KEYS) if item.keys() & {*own}), headed)
        return (
            _key(item, "images_key", (images,) if images else _IMAGE_KEYS),
            _key(item, "labels_key", (labels,) if labels else usual),
        )
    if isinstance(item, Record):
        return 1, 2
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise DataError(f"expected (image, label) or a dict, but it is a {type(item).__name__}")
    return 0, 1


def _key(item: Mapping[str, Any], option: str, usual: tuple[str, ...]) -> str:
    found = [key for key in usual if key in item]
    if len(found) != 1:
        raise DataError(f"it has the keys {list(item)}; say which to take with {option}")
    return found[0]


def _own_names(items: Any, labels_key: str | int) -> list[str] | None:
    if isinstance(items, Reader):
        data = dataset_of(items)
        own = data.targets.schema.names if data.targets else data.schema.names_of_labels
        return list(own) if own else None
    features = getattr(items, "features", None)
    feature = features.get(labels_key) if isinstance(features, Mapping) else None
    is_remapped = getattr(items, "target_transform", None) is not None
    names = getattr(feature, "names", None) or (not is_remapped and getattr(items, "classes", None))
    is_usable = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return list(names) if names and is_usable else None


def _opened(value: Any, role: str) -> Any:
    """A tensor as an array, and an image file as a PIL image."""
    if value is None:
        raise DataError(f"its {role} is null; filter such items out")
    if isinstance(value, Mapping) and ("bytes" in value or "path" in value):
        value = picture_in(value.get("bytes"), value.get("path"), role)
    if getattr(value, "format", None) == "TIFF" and value.is_animated:
        raise DataError(
            f"its {role} is a TIFF of several pages, and a record holds one; have the dataset give "
            "one page, as a PIL image's copy() does"
        )
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value
