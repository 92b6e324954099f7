"""The fast path between NumPy blocks and Datums of one common layout.

A record is recognised only if every byte of it outside the pixels is accounted for. All others
are left to the compiled message, and property tests hold the two equal.
"""

import math
import mmap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from caffedb import _wire
from caffedb._arrays import Array, Indices

_TAGGED_FLOAT = np.dtype([("tag", "u1"), ("value", "<f4")])
_NOT_ENCODED = int.from_bytes(_wire.NOT_ENCODED, "little")

# A label field of up to four bytes, as one little-endian word: under this mask, the tag and the
# varint's continuation bits must be what its size, the index, calls for. No word matches -1.
_LABEL_MASK = 0x808080FF
_LABEL_FRAMES = np.array([0, -1, 0x28, 0x8028, 0x808028, -1, -1])


@dataclass(frozen=True)
class Layout:
    shape: _wire.Shape
    is_float: bool

    @cached_property
    def head(self) -> bytes:
        return _wire.head(self.shape, is_float=self.is_float)

    @cached_property
    def payload_size(self) -> int:
        return _wire.payload_size(self.shape, is_float=self.is_float)


@dataclass(frozen=True)
class Spans:
    """Where some values lie in a buffer."""

    buffer: bytes | mmap.mmap
    starts: Indices
    sizes: Indices

    @classmethod
    def of(cls, values: list[bytes]) -> "Spans":
        sizes = np.fromiter(map(len, values), np.int64, len(values))
        return cls(b"".join(values), np.cumsum(sizes) - sizes, sizes)

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, rows: slice) -> "Spans":
        return Spans(self.buffer, self.starts[rows], self.sizes[rows])

    def __iter__(self) -> Iterator[bytes]:
        ends = self.starts + self.sizes
        return map(self.buffer.__getitem__, map(slice, self.starts.tolist(), ends.tolist()))


def at_every_byte(buffer: bytes | mmap.mmap, dtype: str) -> Array:
    """A view whose item `i` is the `dtype` that starts at byte `i`."""
    count = len(buffer) - np.dtype(dtype).itemsize + 1
    return np.ndarray(count, dtype, buffer, strides=(1,))


def encode_block(images: Array, labels: Iterable[int]) -> list[bytes]:
    """Serialised Datums for NCHW images whose values and labels have been checked."""
    is_float = images.dtype != np.uint8
    rows: Array
    if is_float:
        # Filling every byte with the tag is quicker than filling every fifth.
        rows = np.full(images.size * 5, _wire.FLOAT_TAG, np.uint8).view(_TAGGED_FLOAT)
        rows = rows.reshape(images.shape)
        rows["value"] = images
    else:
        rows = np.ascontiguousarray(images)
    shape = images.shape[1:]
    payloads = np.frombuffer(rows.data, f"V{math.prod(shape) * rows.itemsize}").tolist()
    return _wire.plain_values(shape, payloads, labels, is_float=is_float)


def decode_blocks(
    layout: Layout, spans: Spans, size: int
) -> Iterator[tuple[Array, Indices] | None]:
    """NCHW images and labels, `size` at a time; None for a block with a record of another kind."""
    recognised, starts, labels = _match(layout, spans)
    all_recognised = recognised.all()
    payloads = at_every_byte(spans.buffer, f"V{min(layout.payload_size, len(spans.buffer))}")
    for first in range(0, len(spans), size):
        rows = slice(first, first + size)
        images = None
        if all_recognised or recognised[rows].all():
            images = _as_images(layout, payloads[starts[rows]])
        yield None if images is None else (images, labels[rows].copy())


def block_labels(layout: Layout, spans: Spans) -> Indices | None:
    """The labels that `decode_blocks` would give for one block. Pixel bytes are not touched."""
    if layout.is_float:  # Each float's tag is part of the structure.
        block = next(decode_blocks(layout, spans, len(spans)))
        return None if block is None else block[1]
    recognised, _, labels = _match(layout, spans)
    return labels if recognised.all() else None


def _match(layout: Layout, spans: Spans) -> tuple[Array, Indices, Indices]:
    """For each value: whether it has the layout, where its payload starts, and its label."""
    head_size = len(layout.head)
    starts, spare = spans.starts, spans.sizes - (head_size + layout.payload_size)
    fits = (spare >= 0) & (spare < len(_LABEL_FRAMES))
    if not fits.any():
        return fits, starts, starts
    if not fits.all():
        # A record that fits stands in for the others, so that no read below leaves the buffer.
        stand_ins = np.where(fits, np.arange(len(fits)), fits.argmax())
        starts, spare = starts[stand_ins], spare[stand_ins]

    fits &= at_every_byte(spans.buffer, f"S{head_size}")[starts] == layout.head
    after_head = starts + head_size
    after_payload = after_head + layout.payload_size
    ending = at_every_byte(spans.buffer, "<u2")[after_payload + spare - 2]
    label_size = spare - 2 * ((ending == _NOT_ENCODED) & (spare >= 2))

    # Fields go in the order of their numbers: data, label, float_data.
    label_end = (after_head if layout.is_float else after_payload) + label_size
    word = at_every_byte(spans.buffer, "<u4")[label_end - 4].astype(np.int64)
    word >>= 32 - 8 * np.minimum(label_size, 4)
    fits &= word & _LABEL_MASK == _LABEL_FRAMES[label_size]
    labels = (word >> 8 & 0x7F) | (word >> 9 & 0x7F << 7) | (word >> 10 & 0x7F << 14)
    return fits, label_end if layout.is_float else after_head, labels


def _as_images(layout: Layout, payloads: Array) -> Array | None:
    shape = (len(payloads), *layout.shape)
    if not layout.is_float:
        return np.ndarray(shape, np.uint8, payloads)
    floats: Array = np.ndarray(shape, _TAGGED_FLOAT, payloads)
    if (floats["tag"] != _wire.FLOAT_TAG).any():
        return None
    return floats["value"].astype(np.float32, order="C")
