"""Write the bytes of a plain Datum without the compiled message.

This is the fast path of every build. Property tests hold it equal to the compiled message.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import repeat

import numpy as np

from caffedb._format.arrays import MAX_RECORD_BYTES, Array, Shape, payload_size
from caffedb._util.wording import size_text
from caffedb.errors import DataError

FLOAT_TAG = 0x35
_LABEL_TAG = 0x28
TAGGED_FLOAT = np.dtype([("tag", "u1"), ("value", "<f4")])
NOT_ENCODED = b"\x38\x00"
"""`encoded: false`, with which convert_imageset ends its raw records."""


@dataclass(frozen=True)
class RecordKind:
    """The shape and type of a raw record fix all its bytes but the pixels and the label."""

    shape: Shape
    is_float: bool

    @cached_property
    def head(self) -> bytes:
        """The bytes before the pixels, or before the label that the floats follow."""
        dimensions = b"\x08%b\x10%b\x18%b" % tuple(map(_varint, self.shape))
        return dimensions if self.is_float else dimensions + b"\x22" + _varint(self.payload_size)

    @cached_property
    def payload_size(self) -> int:
        return payload_size(self.shape, is_float=self.is_float)


def encode_block(images: Array, labels: Sequence[int] | Array) -> list[bytes]:
    """Serialise a Datum for each of the NCHW images, whose values and labels have been checked."""
    kind = RecordKind(images.shape[1:], is_float=images.dtype != np.uint8)
    stored: Array
    if not kind.is_float and not ((numbers := np.asarray(labels, np.int64)) >> 7).any():
        # With labels from 0 to 127, all records have one length, and need no joining one by one.
        stored = np.empty((len(images), len(kind.head) + kind.payload_size + 2), np.uint8)
        stored[:, : len(kind.head)] = np.frombuffer(kind.head, np.uint8)
        stored[:, len(kind.head) : -2] = images.reshape(len(images), kind.payload_size)
        stored[:, -2], stored[:, -1] = _LABEL_TAG, numbers
        return _rows(stored, stored.shape[1])
    if kind.is_float:
        # Filling every byte with the tag is quicker than filling every fifth.
        stored = np.full(images.size * 5, FLOAT_TAG, np.uint8).view(TAGGED_FLOAT)
        stored = stored.reshape(images.shape)
        stored["value"] = images
    else:
        stored = np.ascontiguousarray(images)
    heads, payloads = repeat(kind.head), _rows(stored, math.prod(kind.shape) * stored.itemsize)
    fields = map(_label_field, np.asarray(labels).tolist())
    in_order = (heads, fields, payloads) if kind.is_float else (heads, payloads, fields)
    return list(map(b"".join, zip(*in_order, strict=False)))


def _rows(array: Array, size: int) -> list[bytes]:
    rows: list[bytes] = np.frombuffer(array.data, f"V{size}").tolist()
    return rows


def raw_value(image: Array, label: int) -> bytes:
    """Serialise the Datum of a CHW image, as convert_imageset does."""
    return encode_block(image[None], [label])[0] + NOT_ENCODED


def encoded_value(image_file: bytes, label: int) -> bytes:
    if len(image_file) > MAX_RECORD_BYTES:
        raise DataError(
            f"an image file of {size_text(len(image_file))} is above the limit of 1 GiB"
        )
    return b"\x22%b%b%b\x38\x01" % (_varint(len(image_file)), image_file, _label_field(label))


def annotated_value(datum: bytes, shape: Shape | None, annotation: bytes) -> bytes:
    """Serialise SSD's AnnotatedDatum. Give `shape` for an encoded Datum, which has it there too."""
    head = b"" if shape is None else RecordKind(shape, is_float=True).head
    return b"\x0a%b%b%b%b" % (_varint(len(head) + len(datum)), head, datum, annotation)


@lru_cache(maxsize=1 << 15)
def _label_field(label: int) -> bytes:
    return bytes([_LABEL_TAG]) + _varint(label)


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1  # A negative int32 is sent as its 64-bit two's complement.
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)
