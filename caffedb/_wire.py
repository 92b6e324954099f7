"""The bytes of a plain Datum, written without the compiled message.

This is the fast path of every uint8 build. It needs neither protobuf nor NumPy, whose import
takes longer than packing MNIST. Property tests hold it equal to the compiled message.
"""

import math
from collections.abc import Iterable
from functools import lru_cache
from itertools import repeat

from caffedb._messages import shape_text, size_text
from caffedb.errors import DataError

Shape = tuple[int, ...]

FLOAT_TAG = 0x35
NOT_ENCODED = b"\x38\x00"
"""`encoded: false`, with which convert_imageset ends its raw records."""
MAX_RECORD_BYTES = 1 << 30


def _varint(number: int) -> bytes:
    number &= (1 << 64) - 1  # A negative int32 is sent as its 64-bit two's complement.
    groups = bytearray()
    while number > 0x7F:
        groups.append(number & 0x7F | 0x80)
        number >>= 7
    groups.append(number)
    return bytes(groups)


@lru_cache(maxsize=1024)
def head(shape: Shape, *, is_float: bool) -> bytes:
    """What comes before the pixels, or before the label that the floats follow."""
    channels, height, width = map(_varint, shape)
    dimensions = b"\x08%b\x10%b\x18%b" % (channels, height, width)
    return dimensions if is_float else dimensions + b"\x22" + _varint(math.prod(shape))


@lru_cache(maxsize=1 << 15)
def label_field(label: int) -> bytes:
    return b"\x28" + _varint(label)


def payload_size(shape: Shape, *, is_float: bool) -> int:
    # Caffe does not pack float_data, so each float has a tag byte of its own.
    return math.prod(shape) * (5 if is_float else 1)


def check_record_shape(shape: Shape, *, is_float: bool = False) -> None:
    size = payload_size(shape, is_float=is_float)
    if not size:
        raise DataError(f"an image of {shape_text(shape)} has no pixels")
    if size > MAX_RECORD_BYTES:
        raise DataError(
            f"an image of {shape_text(shape)} makes a record of {size_text(size)}, "
            "above the limit of 1 GiB; resize or tile it"
        )


def plain_values(
    shape: Shape, payloads: Iterable[bytes], labels: Iterable[int], *, is_float: bool = False
) -> list[bytes]:
    """Serialised Datums, from each one's pixels or tagged floats."""
    start, fields = repeat(head(shape, is_float=is_float)), map(label_field, labels)
    in_order = (start, fields, payloads) if is_float else (start, payloads, fields)
    return list(map(b"".join, zip(*in_order, strict=False)))


def encoded_value(image_file: bytes, label: int) -> bytes:
    if len(image_file) > MAX_RECORD_BYTES:
        raise DataError(
            f"an image file of {size_text(len(image_file))} is above the limit of 1 GiB"
        )
    return b"\x22%b%b%b\x38\x01" % (_varint(len(image_file)), image_file, label_field(label))
