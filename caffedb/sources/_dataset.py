"""Anything indexable that gives images and labels."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from PIL import Image

from caffedb._format.arrays import (
    Array,
    as_chw,
    wide_bytes_warning,
)
from caffedb._image.picture import is_gray, picture_in, pixels_of, turned_like
from caffedb._labels.words import label_columns
from caffedb._schema import KINDS, Schema
from caffedb._util.options import CHANNEL_ORDERS, LAYOUTS, check_choice, check_class_names
from caffedb._util.wording import located, warn
from caffedb.datum import form_of_array
from caffedb.errors import DataError, UsageError
from caffedb.reader import Reader, Record, dataset_of
from caffedb.sources._base import (
    Block,
    Positions,
    Source,
    block_size_for,
    cannot_be_sent,
    schema_of_images,
)
from caffedb.sources._items import array_pair, block_of_pairs, plain_label, target_record
from caffedb.sources._targets import schema_of_labels, schema_of_targets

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
    target_kind: str | None = None,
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
    target_kind: the same as in `arrays`.

    An image is an array, a tensor or a PIL image. It may also be an undecoded file as Hugging Face
    has it, `{"bytes": ..., "path": ...}`, which is treated as the PIL image that it holds. PIL
    images are converted by the same rules as image files.

    With the build's `labels_out`, a label may also be a float, a vector, or a mask as an array or a
    PIL image.
    """
    check_choice("layout", layout, LAYOUTS)
    check_choice("channel_order", channel_order, CHANNEL_ORDERS)
    check_choice("target_kind", target_kind, (None, *KINDS))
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
            layout, channel_order = "chw", channel_order or _order_of(items)
        reading = _Reading(keys, layout, bool(gray), is_guess, channel_order)
        pixels, label = reading.pair(first)
        is_a_picture = isinstance(_opened(first[keys[1]], "label"), Image.Image)
    if warning := wide_bytes_warning(pixels):
        warn(f"{name}, item 0: {warning}")
    names = check_class_names(_own_names(items, keys[1]) if class_names is None else class_names)
    schema, unfit = schema_of_images(names, channel_order), None
    targets = schema_of_labels(schema)
    with located(f"{name}, item 0"):
        if fault := plain_label(label)[1]:
            form = form_of_array(target_record(label, layout)[0])
            order = "rgb" if is_a_picture else None  # A PIL target is stored as it is.
            targets = schema_of_targets(form, target_kind, names, order)
            schema = Schema(None, None, None, channel_order, is_labelled=False)
            unfit = DataError(
                f"{name}, item 0: {fault}; labels_out stores floats, vectors and masks"
            )
        elif target_kind not in (None, targets.target.name):
            schema = schema.as_kind(KINDS[str(target_kind)], form_of_array(pixels))
    return _DatasetSource(
        items,
        reading,
        name=name,
        count=len(items),
        block_size=min(64, block_size_for(pixels.nbytes)),
        schema=schema,
        targets=targets,
        unfit=unfit,
    )


def _order_of(reader: Reader) -> str | None:
    data = dataset_of(reader)
    return data.channel_order or (data.served_order if data.records.is_encoded else None)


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
    def __init__(self, items: Any, reading: _Reading, **facts: Any) -> None:
        super().__init__(**facts)
        self._items, self._reading = items, reading

    def reopener(self) -> Callable[[], Source]:
        raise cannot_be_sent(self)

    def records(self, positions: Positions) -> Block:
        items = (self._items[position] for position in positions)
        return block_of_pairs(self, positions, items, self._reading.pair, self._reading.layout)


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
        return picture_in(value.get("bytes"), value.get("path"), role)
    return value.detach().cpu().numpy() if hasattr(value, "detach") else value
