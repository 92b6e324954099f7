"""The fast paths of reading: many Datums of one kind at once, and one without copying it.

A record is plain only if every byte of it outside the pixels is accounted for. All others are
left to the compiled message, and property tests hold the two equal.
"""

import math
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from caffedb._format.arrays import Array, Indices, Shape
from caffedb._format.encode import FLOAT_TAG, NOT_ENCODED, TAGGED_FLOAT, RecordKind
from caffedb._format.spans import Spans

# The first six bytes of a label field, as one little-endian word: under this mask, the tag and the
# varint's continuation bits must be what the field's size calls for. No word matches -1.
_LABEL_MASK = 0xF8_80808080_FF
_NEGATIVE_SIZE, _NEGATIVE_END = 11, b"\xff\xff\xff\xff\x01"
_LABEL_FRAMES = np.full(_NEGATIVE_SIZE + len(NOT_ENCODED) + 1, -1)
_LABEL_FRAMES[[0, 2, 3, 4, 5, 6]] = 0, 0x28, 0x8028, 0x808028, 0x80808028, 0x8080808028
_LABEL_FRAMES[_NEGATIVE_SIZE] = 0xF8_80808080_28

_VARINT = rb"([\x80-\xff]{0,4}[\0-\x7f]|[\x80-\xff]{9}\x01)"
_HEAD = re.compile(rb"(?:\x08%b\x10%b\x18%b)?\x22%b" % (_VARINT, _VARINT, _VARINT, _VARINT))
_TAIL = re.compile(rb"(?:\x28%b)?(?:\x38([\0\x01]))?" % _VARINT)


@dataclass
class Matched:
    """Records held against one kind. The row of one that is not plain holds another's data."""

    kind: RecordKind
    is_plain: Array
    payloads: Spans
    labels: Indices

    def __getitem__(self, rows: slice) -> "Matched":
        return Matched(self.kind, self.is_plain[rows], self.payloads[rows], self.labels[rows])

    def images(self) -> tuple[Array, Array]:
        """A new NCHW array, and which of its rows are right."""
        shape = (len(self.labels), *self.kind.shape)
        payloads = self.payloads.copy(self.kind.payload_size)
        if not self.kind.is_float:
            return np.ndarray(shape, np.uint8, payloads), self.is_plain
        floats: Array = np.ndarray(shape, TAGGED_FLOAT, payloads)
        is_tagged = (floats["tag"] == FLOAT_TAG).reshape(len(floats), -1).all(axis=1)
        return floats["value"].astype(np.float32, order="C"), self.is_plain & is_tagged

    def image(self, row: int) -> Array | None:
        """One CHW image, read-only and where it lies. None if the record is not plain."""
        if not self.is_plain[row]:
            return None
        payload = self.payloads.view(row)
        if not self.kind.is_float:
            return payload.reshape(self.kind.shape)
        floats = payload.view(TAGGED_FLOAT).reshape(self.kind.shape)
        return floats["value"] if (floats["tag"] == FLOAT_TAG).all() else None


class Outline(NamedTuple):
    shape: Shape | None
    """None for an encoded record."""
    payload: memoryview
    """The bytes of the pixels, or of the image file."""
    label: int


def outline(value: memoryview) -> Outline | None:
    """One record of bytes, of any shape or encoded, from its two ends. None if it is unusual."""
    if not (head := _HEAD.match(value)):
        return None
    *shape, size = map(_number, head.groups())
    end = head.end() + size
    if not (0 < size < 2**31 and end <= len(value) and (tail := _TAIL.fullmatch(value, end))):
        return None
    label = _number(tail[1])
    label -= (label >> 63) << 64
    is_encoded = tail[2] == b"\1"
    if not -(2**31) <= label < 2**31 or not (is_encoded or math.prod(shape) == size):
        return None
    return Outline(None if is_encoded else tuple(shape), value[head.end() : end], label)


@lru_cache(maxsize=4096)
def _number(varint: bytes | None) -> int:
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(varint or b""))


def match(kind: RecordKind, values: Spans) -> Matched | None:
    """Reads a few bytes at each end of the values. None if most are not of this kind."""
    spare = values.sizes - (len(kind.head) + kind.payload_size)
    fits = (spare >= 0) & (spare < len(_LABEL_FRAMES))
    if 2 * np.count_nonzero(fits) <= len(fits):
        return None
    if not fits.all():
        # A record that fits stands in for the others, so that no read below leaves a buffer.
        stand_ins = np.where(fits, np.arange(len(fits)), fits.argmax())
        values, spare = values[stand_ins], spare[stand_ins]

    fits &= values.take(values.starts, f"S{len(kind.head)}") == kind.head
    ending = values.take(values.starts + values.sizes - 2, "<u2")
    label_sizes = spare - 2 * ((ending == int.from_bytes(NOT_ENCODED, "little")) & (spare >= 2))
    # Fields go in the order of their numbers: data, label, float_data.
    after_head = values.starts + len(kind.head)
    label_starts = after_head if kind.is_float else after_head + kind.payload_size
    labels, are_labels = _read_labels(values, label_starts, label_sizes)
    starts = after_head + label_sizes if kind.is_float else after_head
    sizes = np.full(len(values), kind.payload_size)
    payloads = Spans(values.buffers, starts, sizes, values.owners)
    return Matched(kind, fits & are_labels, payloads, labels)


def _read_labels(values: Spans, starts: Indices, sizes: Indices) -> tuple[Indices, Array]:
    """The int32 in each label field, and whether it is one. An absent label is 0."""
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
