"""Read Datums quickly: many of one kind at once, or one without copying it.

A record is plain only if every byte of it outside the pixels is accounted for. All others are left
to the compiled message, and property tests hold the two equal.
"""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from caffedb._format.arrays import Array, Indices, Shape
from caffedb._format.encode import FLOAT_TAG, NOT_ENCODED, TAGGED_FLOAT, RecordKind
from caffedb._format.spans import Spans

# The first six bytes of a label field, as one little-endian word: under this mask, the tag and the
# varint's continuation bits must be what the field's size calls for. No word matches -1.
_LABEL_MASK = 0xF8_80808080_FF
_NEGATIVE_SIZE, _NEGATIVE_END = 11, b"\xff\xff\xff\xff\x01"
_LABEL_FRAMES = np.full(_NEGATIVE_SIZE + len(NOT_ENCODED) + 1, -1, np.int64)
_LABEL_FRAMES[[0, 2, 3, 4, 5, 6]] = 0, 0x28, 0x8028, 0x808028, 0x80808028, 0x8080808028
_LABEL_FRAMES[_NEGATIVE_SIZE] = 0xF8_80808080_28

_DATA_TAG, _ENCODED, _SHORTEST_ENCODED = 0x22, b"\x38\x01", 16
_GROUP_SHIFTS, _GROUP_PLACES = np.arange(8, 48, 8), np.arange(0, 35, 7)  # Of the data's length.

_VARINT = rb"([\x80-\xff]{0,4}[\0-\x7f]|[\x80-\xff]{9}\x01)"
_HEAD = re.compile(rb"(?:\x08%b\x10%b\x18%b)?\x22%b" % (_VARINT, _VARINT, _VARINT, _VARINT))
_TAIL = re.compile(rb"(?:\x28%b)?(?:\x38([\0\x01]))?" % _VARINT)


@dataclass
class Matched:
    """These records were matched with one kind. A row that is not plain holds another's data."""

    kind: RecordKind
    is_plain: Array
    payloads: Spans
    labels: Indices

    def __getitem__(self, rows: slice) -> "Matched":
        return Matched(self.kind, self.is_plain[rows], self.payloads[rows], self.labels[rows])

    def images(self) -> tuple[Array, Array]:
        """Return a new NCHW array, and which of its rows are right."""
        shape = (len(self.labels), *self.kind.shape)
        payloads = self.payloads.copy(self.kind.payload_size)
        if not self.kind.is_float:
            return np.ndarray(shape, np.uint8, payloads), self.is_plain
        floats: Array = np.ndarray(shape, TAGGED_FLOAT, payloads)
        is_tagged = (floats["tag"] == FLOAT_TAG).reshape(len(floats), -1).all(axis=1)
        return floats["value"].astype(np.float32, order="C"), self.is_plain & is_tagged

    def image(self, row: int) -> Array | None:
        """Return a read-only view of one CHW image, or None if the record is not plain."""
        if not self.is_plain[row]:
            return None
        payload = self.payloads.view(row)
        if not self.kind.is_float:
            return payload.reshape(self.kind.shape)
        floats = payload.view(TAGGED_FLOAT).reshape(self.kind.shape)
        return floats["value"] if (floats["tag"] == FLOAT_TAG).all() else None


def parse_ends(value: memoryview) -> tuple[Shape | None, memoryview, int] | None:
    """Parse a uint8 or encoded record from its two ends, or return None if it is unusual.

    The result is the shape, or None for an image file; the pixels or the file; and the label.
    """
    if not (head := _HEAD.match(value)):
        return None
    start, size = head.end(), _decode_varint(head[4])
    end = start + size
    if not (0 < size < 2**31 and end <= len(value) and (tail := _TAIL.fullmatch(value, end))):
        return None
    label = _decode_varint(tail[1])
    if label >= 2**31 and not -(2**31) <= (label := label - 2**64) < 0:
        return None
    if tail[2] == b"\1":
        return None, value[start:end], label
    shape = _decode_varint(head[1]), _decode_varint(head[2]), _decode_varint(head[3])
    return (shape, value[start:end], label) if math.prod(shape) == size else None


@lru_cache(maxsize=4096)
def _decode_varint(varint: bytes | None) -> int:
    number = 0
    for byte in (varint or b"")[::-1]:
        number = number << 7 | byte & 0x7F
    return number


def match(kind: RecordKind, values: Spans) -> Matched | None:
    """Parse the values from their two ends, or return None if most are not of this kind."""
    spare = values.sizes - (len(kind.head) + kind.payload_size)
    fits = (spare >= 0) & (spare < len(_LABEL_FRAMES))
    if 2 * np.count_nonzero(fits) <= len(fits):
        return None
    if not fits.all():
        # A record that fits stands in for the others, so that no read below leaves a buffer.
        rows = np.where(fits, np.arange(len(fits)), fits.argmax())
        values, spare = values[rows], spare[rows]

    fits &= values.take(values.starts, f"S{len(kind.head)}") == kind.head
    ending = values.take(values.starts + values.sizes - 2, "<u2")
    label_sizes = spare - 2 * ((ending == int.from_bytes(NOT_ENCODED, "little")) & (spare >= 2))
    # Fields go in the order of their numbers: data, label, float_data.
    after_head = values.starts + len(kind.head)
    label_starts = after_head if kind.is_float else after_head + kind.payload_size
    labels, are_labels = _read_labels(values, label_starts, label_sizes)
    starts = after_head + label_sizes if kind.is_float else after_head
    sizes = np.full(len(values), kind.payload_size, np.int64)
    payloads = Spans(values.buffers, starts, sizes, values.owners)
    return Matched(kind, fits & are_labels, payloads, labels)


def match_files(values: Spans) -> tuple[Spans, Indices] | None:
    """Return the image files and the labels of encoded records, or None unless all are plain."""
    if values.sizes.min() < _SHORTEST_ENCODED:
        return None
    head = values.take(values.starts, "<i8")
    groups = head[:, None] >> _GROUP_SHIFTS
    lengths = (groups & 0x80).argmin(axis=1) + 1
    sizes = ((groups & 0x7F) << _GROUP_PLACES).sum(axis=1) & (1 << 7 * lengths) - 1
    starts, ends = values.starts + 1 + lengths, values.starts + values.sizes - len(_ENCODED)
    label_sizes = ends - starts - sizes
    is_plain = (head & 0xFF == _DATA_TAG) & (head >> 8 * lengths & 0x80 == 0) & (sizes > 0)
    is_plain &= (label_sizes >= 0) & (label_sizes <= _NEGATIVE_SIZE)
    if not (is_plain & (values.take(ends, "S2") == _ENCODED)).all():
        return None
    labels, are_labels = _read_labels(values, starts + sizes, label_sizes)
    files = Spans(values.buffers, starts, sizes, values.owners)
    return (files, labels) if are_labels.all() else None


def _read_labels(values: Spans, starts: Indices, sizes: Indices) -> tuple[Indices, Array]:
    """Return the int32 in each label field, and whether it is one. An absent label is 0."""
    low_sizes = np.minimum(sizes, 6)
    # The eight bytes that end there are all in the record, or else the label is absent.
    words = values.take(np.maximum(starts + low_sizes - 8, 0), "<i8")
    words = (words >> 16 & (1 << 48) - 1) >> 48 - 8 * low_sizes
    are_labels = words & _LABEL_MASK == _LABEL_FRAMES[sizes]
    negative = np.flatnonzero(sizes == _NEGATIVE_SIZE)
    if len(negative):
        are_labels[negative] &= values[negative].take(starts[negative] + 6, "S5") == _NEGATIVE_END
    labels = words >> 8 & 0x7F
    for group in range(1, low_sizes.max() - 1):
        labels |= words >> 8 + group & 0x7F << 7 * group
    return labels.astype(np.int32).astype(np.int64), are_labels
