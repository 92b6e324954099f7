"""Anything indexable that gives images and labels."""

import io
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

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
from caffedb._image.jpeg import upright
from caffedb._image.jpeg_segments import ORIENTATION_TAG
from caffedb._util.options import CHANNEL_ORDERS, LAYOUTS, check_choice, check_class_names
from caffedb._util.wording import located, warn
from caffedb.errors import DataError, UsageError
from caffedb.sources._base import Block, Positions, Source, SourceInfo, block_size_for
from caffedb.sources._targets import target_records

_IMAGE_KEYS = ("image", "img", "pixel_values")
_LABEL_KEYS = ("label", "labels", "fine_label", "target")
_MASK_KEYS = ("mask", "annotation", "segmentation")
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
    """A source of the items of a dataset, such as one from torchvision or Hugging Face.

    items: anything with a length that can be indexed, and that gives (image, label) pairs or dicts.
        It is read from one thread, unless the build is given `workers`.
    images_key, labels_key: the keys of the image and the label in a dict, if they are ambiguous.
    layout: "chw" or "hwc", if an array's shape does not show where the channels are.
    gray: whether PIL images are stored with one channel. By default they are if the first is gray.
    class_names: the name of each label. By default they come from the dataset, if it has them.
    channel_order: "rgb" or "bgr". PIL images are converted to this order, which is BGR by default.
        Arrays and tensors are stored as they are, and the order is only recorded.

    An image is an array, a tensor or a PIL image. It may also be an undecoded file as Hugging Face
    has it, `{"bytes": ..., "path": ...}`, which is treated as the PIL image that it holds. PIL
    images are converted by the same rules as image files.

    With the build's `labels_out`, a label may also be a float, a vector, or a mask as an array or a
    PIL image.
    """
    check_choice("layout", layout, LAYOUTS)
    check_choice("channel_order", channel_order, CHANNEL_ORDERS)
    name = f"the {type(items).__name__}"
    if not len(items):
        raise DataError(f"{name} has no images, so there is nothing to build")
    with located(f"{name}, item 0"):
        first = items[0]
        keys = _keys(first, images_key, labels_key)
        image = _opened(first[keys[0]], "image")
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

    def pair(self, item: Any) -> tuple[Array, Any]:
        try:
            image, label = map(_opened, (item[key] for key in self.keys), ("image", "label"))
            if isinstance(image, Image.Image):
                return as_chw(self._from_picture(image)), _turned_like(image, label)
        except (LookupError, TypeError, OSError) as error:
            raise DataError(f"it does not give an image and a label ({error!r})") from error
        return array_pair((image, label), self.layout)

    def _from_picture(self, picture: Any) -> Array:
        turned: Any = ImageOps.exif_transpose(picture)
        if _is_deep(turned):
            return np.stack([np.asarray(turned)] * (1 if self.gray else 3))
        if self.gray and self.gray_is_a_guess and not _is_gray(turned):
            raise DataError("it is in colour, but item 0 is gray; pass gray=False or gray=True")
        if self.gray:
            return np.asarray(turned.convert("L"))
        planes = np.asarray(turned.convert("RGBA")).transpose(2, 0, 1)
        return planes[:3] if self.channel_order == "rgb" else planes[2::-1]


class _DatasetSource(Source):
    def __init__(self, items: Any, reading: _Reading, info: SourceInfo) -> None:
        self.info = info
        self._items, self._reading = items, reading
        self._has_labels_out = False

    def check_labels(self, *, has_labels_out: bool) -> None:
        self._has_labels_out = has_labels_out

    def records(self, positions: Positions) -> Block:
        items = (self._items[position] for position in positions)
        return block_of_pairs(
            self, positions, items, self._reading.pair, self._reading.layout, self._has_labels_out
        )


def _keys(item: Any, images: str | None, labels: str | None) -> tuple[str | int, str | int]:
    if isinstance(item, Mapping):
        usual = _LABEL_KEYS if any(key in item for key in _LABEL_KEYS) else _MASK_KEYS
        return (
            _key(item, "images_key", (images,) if images else _IMAGE_KEYS),
            _key(item, "labels_key", (labels,) if labels else usual),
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
    is_remapped = getattr(items, "target_transform", None) is not None
    names = getattr(feature, "names", None) or (not is_remapped and getattr(items, "classes", None))
    is_usable = isinstance(names, list | tuple) and all(isinstance(name, str) for name in names)
    return list(names) if names and is_usable else None


def _is_gray(picture: Any) -> bool:
    return picture.mode in _GRAY_MODES or _is_deep(picture)


def _is_deep(picture: Any) -> bool:
    return bool(picture.mode[0] in "IF")


def _turned_like(picture: Image.Image, label: Any) -> Any:
    """A PIL mask gets its own EXIF rotation, or else its image's."""
    if not isinstance(label, Image.Image):
        return label
    turn = label.getexif().get(ORIENTATION_TAG, 1)
    if turn == 1 and label.size == picture.size:
        turn = picture.getexif().get(ORIENTATION_TAG, 1)
    return upright(np.asarray(label), turn)


def _label_or_zero(label: Any) -> int:
    """Where the label is an int32, both databases have it, so that `split` divides them alike."""
    try:
        return as_label(label)
    except DataError:
        return 0


def _opened(value: Any, role: str) -> Any:
    """A tensor as an array, and an image file as a PIL image."""
    if value is None:
        raise DataError(f"its {role} is null; filter such items out")
    if isinstance(value, Mapping) and ("bytes" in value or "path" in value):
        return _picture_in(value.get("bytes"), value.get("path"), role)
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value


def _picture_in(content: bytes | None, path: str | None, role: str) -> Image.Image:
    if content is None and not path:
        raise DataError(f"its {role} has neither bytes nor a path; filter such items out")
    try:
        with Image.open(str(path) if content is None else io.BytesIO(content)) as picture:
            picture.load()
    except FileNotFoundError:
        raise DataError(f"its {role} has no bytes, and there is no file {path}") from None
    except UnidentifiedImageError:
        raise DataError(f"its {role} is not an image file; filter such items out") from None
    except Exception as error:  # Pillow's parsers raise many kinds.
        raise DataError(f"its {role} cannot be decoded ({error}); fix or remove it") from None
    return picture


def array_pair(item: tuple[Any, Any], layout: str | None) -> tuple[Array, Any]:
    image = as_numbers(item[0], "an image")
    return as_chw(channels_first(image, layout) if image.ndim == 3 else image), item[1]


def block_of_pairs(
    source: Source,
    positions: Positions,
    items: Iterable[Any],
    as_pair: Callable[[Any], tuple[Array, Any]],
    layout: str | None = None,
    has_labels_out: bool = False,
) -> Block:
    values, label_values = [], []
    shapes: dict[Shape, str] = {}
    warnings: dict[str, str] = {}
    for position, item in zip(positions, items, strict=True):
        place = source.place(position)
        with located(place):
            image, label = as_pair(item)
            found = warnings_about(image)
            if has_labels_out:
                target, more = target_records(as_numbers(label, "a label")[None], layout)
                label, found = _label_or_zero(label), found | more
                label_values += encode_block(target, [label])
            else:
                label = as_label(label)
        warnings = {kind: f"{place}: {warning}" for kind, warning in found.items()} | warnings
        shapes.setdefault(image.shape, place)
        values += encode_block(image[None], [label])
    return Block(values, label_values=label_values, shapes=shapes, warnings=warnings)
