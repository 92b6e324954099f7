"""Convert between arrays and the compiled Datum message, which defines the format."""

import math
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from numpy.typing import ArrayLike

from caffedb._format.arrays import (
    Array,
    Indices,
    Shape,
    as_chw,
    as_label,
    as_numbers,
    could_be_hwc,
    value_warning,
)
from caffedb._format.encode import RecordKind
from caffedb._format.signatures import has_fork_label, other_format, wrapped_messages
from caffedb._image.codec import decode_record
from caffedb._image.header import read_header, shape_from_start
from caffedb._util.checks import DECODE_MODES, check_choice
from caffedb._util.persistence import public
from caffedb._util.wording import shape_text, warn
from caffedb.errors import DataError
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum
from caffedb.proto.datum_pb2 import Datum

__all__ = ["array_to_datum", "datum_to_array"]

DATUM_STARTS = list(b"\x08\x22")
"""The tags of `channels` and `data`. SSD's record starts with neither."""


@public
@dataclass(frozen=True, eq=False, init=False)
class Boxes:
    """Boxes holds the K bounding boxes of one image.

    corners, labels, difficult: lists or arrays for the fields of these names.
    """

    corners: Array
    """K x 4 float32: xmin, ymin, xmax and ymax, as fractions of the width and the height.
    They are below 0 or above 1 where a box reaches beyond its image."""
    labels: Indices
    """The class of each box, as int64."""
    difficult: Array
    """Whether each box is marked as difficult. By default none is."""

    def __init__(
        self, corners: ArrayLike, labels: ArrayLike, difficult: ArrayLike | None = None
    ) -> None:
        numbers = as_numbers(corners, "the corners")
        if numbers.shape[1:] != (4,) and numbers.size:
            raise DataError(f"the corners must be K x 4, not {shape_text(numbers.shape)}")
        count = numbers.size // 4
        classes = as_numbers(labels, "the labels")
        flags = np.zeros(count) if difficult is None else difficult
        if classes.shape != (count,) or np.shape(flags) != (count,) or (classes % 1).any():
            raise DataError(
                f"there are {count} boxes, so give as many whole labels, and as many of difficult"
            )
        vars(self).update(
            corners=numbers.reshape(count, 4).astype(np.float32),
            labels=classes.astype(np.int64),
            difficult=np.array(flags, bool),
        )

    def __len__(self) -> int:
        """Return the number of boxes."""
        return len(self.labels)


def array_to_datum(image: ArrayLike, label: int = 0) -> Datum:
    """Return the Datum that holds an image and its label.

    image: a CHW or HW array. uint8 goes to `data`, and any other numbers to `float_data`.
    label: an integer that fits in int32.

    An array that looks like HWC is refused, and so are NaN and infinity.
    """
    array = as_chw(image)
    otherwise = "or store it as it is with caffedb.io.array_to_datum"
    if could_be_hwc(array.shape):
        raise DataError(
            f"an image of {shape_text(array.shape)} looks like HWC, and a Datum is CHW; pass "
            f"image.transpose(2, 0, 1), {otherwise}"
        )
    if array.dtype.kind == "f" and not np.isfinite(array).all():
        raise DataError(f"the image has NaN or infinite values; replace them, {otherwise}")
    return datum_of(array, label)


def datum_of(array: Array, label: int) -> Datum:
    """Return the Datum of a CHW array, whatever it holds, as pycaffe makes it."""
    if warning := value_warning(array):
        warn(warning)
    channels, height, width = array.shape
    datum = Datum(channels=channels, height=height, width=width, label=as_label(label))
    if array.dtype == np.uint8:
        datum.data = array.tobytes()
    else:
        datum.float_data.extend(array.astype(np.float32).ravel().tolist())
    return datum


def datum_to_array(datum: Datum, *, decode: str = "native") -> Array:
    """Return the image of a Datum as a new CHW array, uint8 or float32.

    datum: a Datum from `caffedb.proto`, or from your own `caffe_pb2`.
    decode: how an encoded image is decoded. "native" keeps the file's own channels, and gives
        float32 if it has more than 8 bits. "color" always gives three channels, and "gray" gives
        one. Colours are BGR.
    """
    check_choice("decode", decode, DECODE_MODES)
    data = datum.data
    if getattr(datum, "encoded", False):  # Caffe's earliest Datum has no such field.
        return np.ascontiguousarray(decode_record(data, decode))
    shape = _checked_shape(datum, len(data))
    if data:
        return np.frombuffer(data, np.uint8).reshape(shape).copy()
    return np.array(datum.float_data, np.float32).reshape(shape)


def parse_datum(value: bytes) -> Datum:
    """Return the Datum in a database's value. Parsing proves little, so its content is checked."""
    datum = _parse_if_datum(value)
    if datum is None:
        return _unwrap(value)
    is_unusual = len(UnknownFieldSet(datum)) or datum.ByteSize() != len(value)
    if is_unusual and has_fork_label(value):
        raise DataError(
            "the label field is that of a fork of Caffe (several labels, a float, or a field of "
            "its own); read it with that fork's caffe_pb2 and write it again with Writer"
        )
    if not datum.encoded:
        _checked_shape(datum, len(datum.data))
    return datum


def is_annotated(value: bytes | memoryview) -> bool:
    """Return whether a value that `parse_datum` accepts is SSD's."""
    starts_as_a_datum = any(byte in DATUM_STARTS for byte in value[:1])
    return not starts_as_a_datum and _parse_if_datum(bytes(value)) is None


def parse_boxes(value: bytes) -> Boxes | None:
    """Return the boxes in a value that `parse_datum` accepts, or None if it is a plain Datum."""
    return parse_annotations(value)[0]


def parse_annotations(value: bytes) -> tuple[Boxes | None, int]:
    """Return what `parse_boxes` does, and how many annotations have no box, as some of SSD's."""
    if not is_annotated(value):
        return None, 0
    unreadable = DataError("the record's annotations are damaged, or are not SSD's boxes")
    try:
        record = AnnotatedDatum.FromString(value)
    except DecodeError:
        raise unreadable from None
    # A type that the message does not list, as a fork's may be, is kept as an unknown field.
    unknown: Any = UnknownFieldSet(record)
    if any(field.field_number in record.DESCRIPTOR.fields_by_number for field in unknown):
        raise unreadable
    items = [(group, item) for group in record.annotation_group for item in group.annotation]
    boxed = [(group.group_label, item.bbox) for group, item in items if item.HasField("bbox")]
    boxes = Boxes(
        [(box.xmin, box.ymin, box.xmax, box.ymax) for _, box in boxed],
        [label for label, _ in boxed],
        [box.difficult for _, box in boxed],
    )
    return boxes, len(items) - len(boxed)


def with_label(value: bytes, label: int) -> bytes:
    """Return the record with another label. Its image is not decoded."""
    datum = _parse_if_datum(value)
    if datum is None:
        raise DataError("the record is SSD's, whose labels are those of its boxes")
    datum.label = label
    return datum.SerializeToString()


def kind_of(datum: Datum) -> RecordKind | None:
    """Return the kind of a checked Datum, or None if it is encoded."""
    if datum.encoded:
        return None
    return RecordKind((datum.channels, datum.height, datum.width), is_float=not datum.data)


def _parse_if_datum(value: bytes) -> Datum | None:
    try:
        datum = Datum.FromString(value)
    except DecodeError:
        return None
    has_shape = datum.channels and datum.height and datum.width
    return datum if has_shape or datum.data or datum.float_data else None


def _unwrap(value: bytes) -> Datum:
    """Return the Datum inside SSD's AnnotatedDatum, or raise to say what else the value is."""
    wrapped = wrapped_messages(value)
    if len(wrapped) == 1 and _parse_if_datum(wrapped[0]) is not None:
        with suppress(DataError):
            return parse_datum(wrapped[0])
    unknown = f"damaged or of another format (it starts with {value[:12]!r})"
    what = (other_format(value) or unknown) if value else "empty"
    raise DataError(f"the value is not a Caffe Datum: it is {what}")


def _checked_shape(datum: Datum, data_size: int) -> Shape:
    shape = (datum.channels, datum.height, datum.width)
    # Like Caffe, take `data` where a record has both.
    size, unit = (data_size, "bytes") if data_size else (len(datum.float_data), "floats")
    if min(shape) < 1 or size != math.prod(shape):
        raise DataError(
            f"the Datum's shape is {shape_text(shape)} (C x H x W = {math.prod(shape):,}), but "
            f"it holds {size:,} {unit}; it is damaged or was written wrongly, so build it again"
        )
    return shape


def form_of(record: bytes, decode: str = "native") -> RecordKind:
    """Return the shape and type of a record's data, once it is decoded."""
    datum = parse_datum(record)
    if raw := kind_of(datum):
        return raw
    if decode == "native" and (shape := shape_from_start(datum.data)):
        return RecordKind(shape, is_float=read_header(datum.data).bits > 8)
    return form_of_array(decode_record(datum.data, decode))


def form_of_array(image: Array) -> RecordKind:
    return RecordKind(image.shape[-3:], is_float=image.dtype != np.uint8)
