"""Make a source of anything indexable that gives images and labels."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from caffedb._dataset.opening import dataset_of
from caffedb._format.arrays import Array, as_chw, as_numbers, wide_bytes_warning
from caffedb._image.orientation import orientation_for
from caffedb._image.pil_images import (
    has_white_as_zero,
    is_gray,
    load_image,
    orientation_of,
    pixels_of,
    rotate_label,
)
from caffedb._image.resize import Fit, Resizer
from caffedb._labels.text import find_label_columns
from caffedb._options.building import DRAWN_ON
from caffedb._schema import CLASS, KINDS, MASK, Schema
from caffedb._schema.target import sample_positions
from caffedb._util.checks import CHANNEL_ORDERS, LAYOUTS, check_choice, check_class_names
from caffedb._util.wording import located, warn
from caffedb.errors import DataError, UsageError
from caffedb.reader import Reader, Record
from caffedb.sources._array_source import ItemSource, are_binary, blur_advice, infer_schemas
from caffedb.sources._base import Block, Positions, Source, block_size_for, cannot_be_sent

_IMAGE_KEYS = ("image", "img", "pixel_values")
_LABEL_KEYS = ("label", "labels", "fine_label", "target")
_MASK_KEYS = ("mask", "annotation", "segmentation")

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
    """Return a source of the items of a dataset, such as one from torchvision or Hugging Face.

    items: anything with a length that can be indexed, and that gives (image, label) pairs or dicts.
        A `Reader` works too. It is read from one thread, unless the build is given `workers`.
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
        keys = _find_keys(first, images_key, labels_key)
        image, label = _image_and_label(first, keys)
    infers_gray, is_labelled, kind = gray is None, True, KINDS.get(target_kind or "")
    if isinstance(image, Image.Image):
        gray = is_gray(image) if infers_gray else gray
        channel_order = None if gray else channel_order or "bgr"
    elif gray:
        raise UsageError("gray is for PIL images; arrays and tensors are stored as they are")
    elif isinstance(items, Reader):
        data = dataset_of(items)
        served = data.channel_order or (data.served_order if data.records.is_encoded else None)
        layout, channel_order, binary_masks = "chw", channel_order or served, False
        is_labelled = data.schema.is_labelled
        kind = kind or (
            data.kind if data.targets and data.target_half.schema.kind_is_stated else None
        )
    names = check_class_names(_names_in(items, keys[1]) if class_names is None else class_names)
    plain = Schema(CLASS if is_labelled else None, names, None, channel_order, is_labelled)
    source = _Dataset(
        items=items,
        keys=keys,
        gray=bool(gray),
        infers_gray=infers_gray,
        drawn_on=drawn_on,
        layout=layout,
        kind=kind,
        name=name,
        count=len(items),
        block_size=1,
        schema=plain,
        targets=Schema(),  # Item 0 settles both schemas below.
    )
    order = "rgb" if isinstance(label, Image.Image) else None  # A PIL target is stored as it is.
    with located(place):
        pixels, label = source.unpack(first)
        _, source.needs_labels_out = source.class_label(label, place)
        target = source.target_of(pixels, label) if source.needs_labels_out else None
        source.schema, source.targets = infer_schemas(
            plain, pixels, target, kind, str(keys[1]), order
        )
    with located(name):
        source.targets.target.check_sample(source.sample_targets())
    if warning := wide_bytes_warning(pixels, len(pixels)):
        warn(f"{place}: {warning}")
    source.block_size = min(64, block_size_for(pixels.nbytes))
    if binary_masks and MASK in (source.schema.kind, source.targets.kind):
        source.made_masks_binary = are_binary(source.masks(), names)
    return source


@dataclass(kw_only=True, eq=False, repr=False)
class _Dataset(ItemSource):
    items: Any
    keys: _Keys
    gray: bool
    infers_gray: bool
    drawn_on: str | None

    def reopener(self) -> Callable[[], Source]:
        raise cannot_be_sent(self)

    def records(self, positions: Positions) -> Block:
        return self.block_of(positions, (self.items[position] for position in positions))

    def unpack(self, item: Any) -> tuple[Array, Any]:
        image, label = _image_and_label(item, self.keys)
        if not isinstance(image, Image.Image):
            return as_chw(image, self.layout), label
        if self.gray and self.infers_gray and not is_gray(image):
            raise DataError("it is in colour, but item 0 is gray; pass gray=False or gray=True")
        try:
            pixels = pixels_of(image, gray=self.gray, channel_order=self.schema.channel_order)
            return (pixels := as_chw(pixels)), self._rotate_label(label, image, pixels)
        except OSError as error:  # Pillow decodes a file only now.
            raise DataError(f"it cannot be decoded ({error}); fix or remove it") from error

    def _rotate_label(self, label: Any, image: Image.Image, pixels: Array) -> Any:
        """Make a mask or keypoints follow the EXIF rotation of their image."""
        if not (self.kind and self.kind.has_coordinates):
            return rotate_label(image, label, self.drawn_on)
        size = pixels.shape[1:]
        orientation = orientation_for(orientation_of(image), size, None, self.drawn_on)
        fit = Fit(Resizer(), size, orientation)
        return self.kind.fitted(self.target_of(pixels, label)[0], fit, Schema(self.kind))

    def sample_targets(self) -> Iterator[Array]:
        for position in sample_positions(len(self)):
            with suppress(DataError):  # The build reports it when it gets there.
                yield self.target_of(*self.unpack(self.items[position]))[0]

    def masks(self) -> Iterator[Array]:
        """Yield each mask as NCHW, without decoding its image."""
        for position in range(len(self)):
            with located(self.place(position)):
                image, label = _image_and_label(item := self.items[position], self.keys)
                is_the_image = self.schema.kind is MASK
                if getattr(image if is_the_image else label, "format", None) == "JPEG":
                    raise DataError(f"its mask is a JPEG, which blurs it; {blur_advice()}")
                if isinstance(label, Image.Image) and has_white_as_zero(label):
                    raise DataError(
                        "its mask is black and white, and its palette gives white the number 0; "
                        'have the dataset convert("L") it, or give it as an array'
                    )
                mask = self.unpack(item)[0] if is_the_image else as_numbers(label, "a label")
            if (plane := np.atleast_2d(mask.squeeze())).ndim == 2:  # Others are refused later.
                yield plane[None, None]


def _image_and_label(item: Any, keys: _Keys) -> tuple[Any, Any]:
    try:
        return _open_value(item[keys[0]], "image"), _open_value(item[keys[1]], "label")
    except (LookupError, TypeError) as error:
        raise DataError(f"it does not give an image and a label ({error!r})") from error


def _find_keys(item: Any, images_key: str | None, labels_key: str | None) -> _Keys:
    if isinstance(item, Mapping):
        names = [key for key in item if isinstance(key, str)]
        usual = (
            [key for key in _LABEL_KEYS if key in item]
            or [key for key in _MASK_KEYS if key in item]
            or [names[column] for column in find_label_columns(names)]
        )
        return (
            _only_key(item, "images_key", [images_key] if images_key else _IMAGE_KEYS),
            _only_key(item, "labels_key", [labels_key] if labels_key else usual),
        )
    if isinstance(item, Record):
        return 1, 2
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise DataError(f"expected (image, label) or a dict, but it is a {type(item).__name__}")
    return 0, 1


def _only_key(item: Mapping[str, Any], keyword: str, candidates: Iterable[str]) -> str:
    keys = [key for key in candidates if key in item]
    if len(keys) != 1:
        raise DataError(f"it has the keys {list(item)}; say which to take with {keyword}")
    return keys[0]


def _names_in(items: Any, labels_key: str | int) -> list[str] | None:
    """Return the class names of a Reader, or of a dataset from Hugging Face or torchvision."""
    if isinstance(items, Reader):
        data = dataset_of(items)
        stored = data.targets.schema.names if data.targets else data.schema.names_of_labels
        return list(stored) if stored else None
    features = getattr(items, "features", None)
    feature = features.get(labels_key) if isinstance(features, Mapping) else None
    is_remapped = getattr(items, "target_transform", None) is not None
    names = getattr(feature, "names", None) or (not is_remapped and getattr(items, "classes", None))
    is_usable = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return list(names) if names and is_usable else None


def _open_value(value: Any, role: str) -> Any:
    """Return a tensor as an array, and an image file as a PIL image."""
    if value is None:
        raise DataError(f"its {role} is null; filter such items out")
    if isinstance(value, Mapping) and ("bytes" in value or "path" in value):
        value = load_image(value.get("bytes"), value.get("path"), role)
    if getattr(value, "format", None) == "TIFF" and value.is_animated:
        raise DataError(
            f"its {role} is a TIFF of several pages, and a record holds one; have the dataset give "
            "one page, as a PIL image's copy() does"
        )
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value
