"""Anything indexable that gives images and labels."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from caffedb._format.arrays import (
    Array,
    Shape,
    as_chw,
    as_label,
    as_numbers,
    channels_first,
    warnings_about,
    wide_bytes_warning,
)
from caffedb._format.encode import encode_block
from caffedb._util.options import CHANNEL_ORDERS, LAYOUTS, check_choice, check_class_names
from caffedb._util.wording import located, warn
from caffedb.errors import DataError, UsageError
from caffedb.sources._base import Block, Positions, Source, SourceInfo, block_size_for

_IMAGE_KEYS = ("image", "img", "pixel_values")
_LABEL_KEYS = ("label", "labels", "fine_label", "target")
_GRAY_MODES = ("1", "L", "LA", "La")


def dataset(
    items: Any,
    *,
    images_key: str | None = None,
    labels_key: str | None = None,
    layout: str | None = None,
    gray: bool | None = None,
    class_names: Iterable[str] | None = None,
    channel_order: str | None = None,
) -> Source:
    """Any sized indexable of (image, label) or of dicts, as torchvision and Hugging Face have.

    Arrays and tensors are stored as they are, with `channel_order` recorded; `layout` is needed
    only where it is ambiguous. PIL images follow the rule for image files and are stored as BGR,
    or as `channel_order` says; they are gray if the first is, or as `gray` says. Class names
    come from the dataset where it has them. `items` is read from one thread, unless the build
    is given `workers`.
    """
    check_choice("layout", layout, LAYOUTS)
    check_choice("channel_order", channel_order, CHANNEL_ORDERS)
    name = f"the {type(items).__name__}"
    if not len(items):
        raise DataError(f"{name} has no images, so there is nothing to build")
    with located(f"{name}, item 0"):
        first = items[0]
        keys = _keys(first, images_key, labels_key)
        image = first[keys[0]]
        is_guess = gray is None
        if isinstance(image, Image.Image):
            gray = _is_gray(image) if is_guess else gray
            channel_order = None if gray else channel_order or "bgr"
        elif gray:
            raise UsageError("gray is for PIL images; arrays and tensors are stored as they are")
        reading = _Reading(keys, layout, bool(gray), is_guess, channel_order)
        pixels = reading.pair(first)[0]
    if warning := wide_bytes_warning(pixels):
        warn(f"{name}, item 0: {warning}")
    info = SourceInfo(
        name=name,
        count=len(items),
        block_size=min(64, block_size_for(pixels.nbytes)),
        class_names=check_class_names(
            _own_names(items, keys[1]) if class_names is None else class_names
        ),
        channel_order=channel_order,
    )
    return _DatasetSource(items, reading, info)


@dataclass(frozen=True)
class _Reading:
    keys: tuple[str | int, str | int]
    layout: str | None
    gray: bool
    gray_is_a_guess: bool
    channel_order: str | None

    def pair(self, item: Any) -> tuple[Array, int]:
        try:
            image, label = (_from_tensor(item[key]) for key in self.keys)
            if isinstance(image, Image.Image):
                return as_chw(self._from_picture(image)), as_label(label)
        except (LookupError, TypeError, OSError) as error:
            raise DataError(f"it does not give an image and a label ({error!r})") from error
        return array_pair((image, label), self.layout)

    def _from_picture(self, picture: Any) -> Array:
        upright: Any = ImageOps.exif_transpose(picture)
        if _is_deep(upright):
            return np.stack([np.asarray(upright)] * (1 if self.gray else 3))
        if self.gray and self.gray_is_a_guess and not _is_gray(upright):
            raise DataError("it is in colour, but item 0 is gray; pass gray=False or gray=True")
        if self.gray:
            return np.asarray(upright.convert("L"))
        planes = np.asarray(upright.convert("RGBA")).transpose(2, 0, 1)
        return planes[:3] if self.channel_order == "rgb" else planes[2::-1]


class _DatasetSource(Source):
    def __init__(self, items: Any, reading: _Reading, info: SourceInfo) -> None:
        self.info = info
        self._items, self._reading = items, reading

    def records(self, positions: Positions) -> Block:
        items = (self._items[position] for position in positions)
        return block_of_pairs(self, positions, items, self._reading.pair)


def _keys(item: Any, images: str | None, labels: str | None) -> tuple[str | int, str | int]:
    if isinstance(item, Mapping):
        return (
            _key(item, "images_key", (images,) if images else _IMAGE_KEYS),
            _key(item, "labels_key", (labels,) if labels else _LABEL_KEYS),
        )
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise DataError(f"expected (image, label) or a dict, but it is a {type(item).__name__}")
    return 0, 1


def _key(item: Mapping[str, Any], option: str, usual: tuple[str, ...]) -> str:
    found = [key for key in usual if key in item]
    if len(found) != 1:
        raise DataError(f"it has the keys {list(item)}; say which to take with {option}")
    return found[0]


def _own_names(items: Any, labels_key: str | int) -> list[str] | None:
    features = getattr(items, "features", None)
    feature = features.get(labels_key) if isinstance(features, Mapping) else None
    names = getattr(feature, "names", None) or getattr(items, "classes", None)
    is_usable = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return list(names) if names and is_usable else None


def _is_gray(picture: Any) -> bool:
    return picture.mode in _GRAY_MODES or _is_deep(picture)


def _is_deep(picture: Any) -> bool:
    return bool(picture.mode[0] in "IF")


def _from_tensor(value: Any) -> Any:
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def array_pair(item: tuple[Any, Any], layout: str | None) -> tuple[Array, int]:
    image = as_numbers(item[0], "an image")
    return as_chw(channels_first(image, layout) if image.ndim == 3 else image), as_label(item[1])


def block_of_pairs(
    source: Source,
    positions: Positions,
    items: Iterable[Any],
    as_pair: Callable[[Any], tuple[Array, int]],
) -> Block:
    values = []
    shapes: dict[Shape, str] = {}
    warnings: dict[str, str] = {}
    for position, item in zip(positions, items, strict=True):
        place = source.place(position)
        with located(place):
            image, label = as_pair(item)
            found = warnings_about(image)
        warnings = {kind: f"{place}: {warning}" for kind, warning in found.items()} | warnings
        shapes.setdefault(image.shape, place)
        values += encode_block(image[None], [label])
    return Block(values, shapes=shapes, warnings=warnings)
