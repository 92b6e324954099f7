"""Anything indexable that gives images and labels."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from PIL import Image

from caffedb._format.arrays import (
    Array,
    as_chw,
    wide_bytes_warning,
)
from caffedb._image.picture import is_gray, picture_in, pixels_of, turned_like
from caffedb._labels.words import label_columns
from caffedb._targets.meaning import of_images, of_targets, without_labels
from caffedb._targets.storing import form_of_array
from caffedb._util.options import CHANNEL_ORDERS, LAYOUTS, check_choice, check_class_names
from caffedb._util.wording import located, warn
from caffedb.errors import DataError, UsageError
from caffedb.reader import Reader, Record, view_of
from caffedb.sources._base import Block, Positions, Source, SourceInfo, block_size_for
from caffedb.sources._items import array_pair, block_of_pairs, plain_label, target_record

_IMAGE_KEYS = ("image", "img", "pixel_values")
_LABEL_KEYS = ("label", "labels", "fine_label", "target")
_MASK_KEYS = ("mask", "annotation", "segmentation")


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
        A `Reader` works too.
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
            gray = is_gray(image) if is_guess else gray
            channel_order = None if gray else channel_order or "bgr"
        elif gray:
            raise UsageError("gray is for PIL images; arrays and tensors are stored as they are")
        elif isinstance(items, Reader):
            layout, channel_order = "chw", channel_order or view_of(items).true_order(None)
        reading = _Reading(keys, layout, bool(gray), is_guess, channel_order)
        pixels, label = reading.pair(first)
    if warning := wide_bytes_warning(pixels):
        warn(f"{name}, item 0: {warning}")
    info = SourceInfo(
        name=name,
        count=len(items),
        block_size=min(64, block_size_for(pixels.nbytes)),
        meaning=of_images(
            check_class_names(_own_names(items, keys[1]) if class_names is None else class_names)
        ),
        channel_order=channel_order,
    )
    return _DatasetSource(items, reading, label, info)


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
                return as_chw(self._from_picture(image)), turned_like(image, label)
        except (LookupError, TypeError, OSError) as error:
            raise DataError(f"it does not give an image and a label ({error!r})") from error
        return array_pair((image, label), self.layout)

    def _from_picture(self, picture: Any) -> Array:
        if self.gray and self.gray_is_a_guess and not is_gray(picture):
            raise DataError("it is in colour, but item 0 is gray; pass gray=False or gray=True")
        return pixels_of(picture, gray=self.gray, channel_order=self.channel_order)


class _DatasetSource(Source):
    def __init__(self, items: Any, reading: _Reading, first_label: Any, info: SourceInfo) -> None:
        self.info = info
        self._items, self._reading, self._first_label = items, reading, first_label

    def for_job(self, *, has_labels_out: bool, shuffle: bool) -> Source:
        if not has_labels_out:
            return self
        label, names = self._first_label, self.info.meaning.class_names
        with located(self.place(0)):
            form = form_of_array(target_record(label, self._reading.layout)[0])
        are_labels = plain_label(label) is not None
        info = replace(
            self.info,
            meaning=self.info.meaning if are_labels else without_labels(self.info.meaning),
            label_meaning=of_targets(form, names, are_labels=are_labels),
        )
        return _DatasetSource(self._items, self._reading, label, info)

    def records(self, positions: Positions) -> Block:
        items = (self._items[position] for position in positions)
        reading, kind = self._reading, self.info.label_meaning.kind
        return block_of_pairs(self, positions, items, reading.pair, reading.layout, kind)


def _keys(item: Any, images: str | None, labels: str | None) -> tuple[str | int, str | int]:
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
        view = view_of(items)
        own = view.target_meaning.names if view.targets else view.target_meaning.names_of_labels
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
        return picture_in(value.get("bytes"), value.get("path"), role)
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value
