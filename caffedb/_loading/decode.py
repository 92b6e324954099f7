"""From the records that a view has found to arrays. Every read goes through here."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from caffedb._format.arrays import Array, Indices, Shape
from caffedb._format.gather import Matched, outline
from caffedb._format.spans import LARGE_BYTES
from caffedb._image import jpeg
from caffedb._image.codec import decode_record, red_for_blue, to_chw
from caffedb._image.jpeg_segments import Frame
from caffedb._store.view import View
from caffedb.datum import datum_to_array
from caffedb.errors import DataError

Images = Array | list[Array]
"""NCHW, or a CHW array for each record where they may differ."""

_FEWEST_FOR_FAST_PATH = 12  # Below this, its fixed cost outweighs the compiled message's.


@dataclass
class Stored:
    """One record, not yet decoded."""

    view: View
    content: Array | bytes
    """Its pixels, perhaps where they lie in the file, or its image file."""
    label: int

    def image(self, *, as_colour: bool = False) -> Array:
        """CHW, as the view serves it. It may be read-only and have any strides.

        `as_colour` brings an image file with alpha or deep values to three channels of 8 bits.
        """
        if not isinstance(self.content, bytes):
            flips = self.view.flips_channels and len(self.content) == 3
            return self.content[::-1] if flips else self.content
        image = decode_record(self.content, self.view.decode)
        if as_colour and (len(image) == 4 or image.dtype != np.uint8):
            image = decode_record(self.content, "color")
        return self._in_served_order(image)

    def jpeg_frame(self) -> Frame | None:
        """If this is a JPEG that can be decoded at a reduced scale."""
        if not isinstance(self.content, bytes):
            return None
        return jpeg.reducible_frame(self.content, self.view.decode)

    def reduced_jpeg(self, frame: Frame, most: int) -> tuple[Array, int]:
        """The image with its sides divided by up to `most`, and by how much they were."""
        pixels, reduction = jpeg.decode_reduced(bytes(self.content), frame, self.view.decode, most)
        return self._in_served_order(to_chw(pixels)), reduction

    def _in_served_order(self, decoded: Array) -> Array:
        return red_for_blue(decoded) if self.view.flips_channels else decoded


@dataclass
class Records:
    """The records of one batch: found, but not yet copied or decoded."""

    view: View
    positions: Indices
    matched: Matched | None

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def are_small(self) -> bool:
        return self.matched is not None and self.matched.kind.payload_size < LARGE_BYTES

    @property
    def are_vectors(self) -> bool:
        return self.matched is not None and self.matched.kind.shape[1:] == (1, 1)

    def stored(self, row: int) -> Stored:
        if self.matched is not None and (image := self.matched.image(row)) is not None:
            return Stored(self.view, image, self.matched.labels.item(row))
        return _stored(self.view, self.positions.item(row))

    def copy_plain(self) -> tuple[Array | None, Indices, list[int]]:
        """The plain records at one stroke: NCHW, the labels, and the rows that are left to fill."""
        if self.matched is None:
            return None, np.empty(len(self), np.int64), list(range(len(self)))
        images, is_right = self.matched.images()
        self.check_unchanged()
        if self.view.flips_channels and images.shape[1] == 3:
            images = images[:, ::-1].copy()
        right = np.count_nonzero(is_right)
        left = [] if right == len(images) else np.flatnonzero(~is_right).tolist()
        return images if right else None, self.matched.labels.copy(), left

    def check_unchanged(self) -> None:
        spans = self.matched.payloads if self.matched else self.view.spans(self.positions)
        self.view.check_unchanged(spans)

    def fault(self, row: int, cause: DataError) -> DataError:
        return DataError(f"{self.view.place(self.positions.item(row))}: {cause}")


Slot = Callable[[Shape, np.dtype[Any]], Array]
"""Gives the place in the batch for an image of this shape and type."""


def find_records(view: View, positions: Indices, size: int) -> Iterator[Records]:
    """The records at these positions, `size` at a time."""
    # Matching the records of several batches at once spreads NumPy's cost for each call.
    step = size * max(1, view.records_in(view.matched_at_once) // size)
    view.expect(positions[:step])
    for first in range(0, len(positions), step):
        view.expect(positions[first + step : first + 2 * step])  # The disk works a step ahead.
        chosen = positions[first : first + step]
        is_worth_it = len(chosen) >= min(_FEWEST_FOR_FAST_PATH, view.records_in(LARGE_BYTES))
        matched = view.match(chosen) if is_worth_it else None
        for start in range(0, len(chosen), size):
            rows = slice(start, start + size)
            yield Records(view, chosen[rows], matched and matched[rows])


def records_at(view: View, positions: Indices) -> Records:
    return next(find_records(view, positions, len(positions)))


def read_each(records: Records) -> tuple[Images, Indices]:
    """For callers that take images one by one, so that their shapes may differ."""
    block, labels, left = records.copy_plain()
    if block is not None and not left:
        return block, labels
    images = [np.empty(0)] * len(records) if block is None else list(block)
    for row in left:
        images[row], labels[row] = _read(records.view, records.positions.item(row))
    return images, labels


def read_labelled(view: View, positions: Indices) -> tuple[Images, Sequence[Any]]:
    """`read_each`, with each record's label as an int, or else its target."""
    images, labels = read_each(records_at(view, positions))
    if view.targets is None:
        return images, labels.tolist()
    targets = read_each(records_at(view.targets, positions))[0]
    return images, [as_targets(target[None], view.targets)[0] for target in targets]


def as_targets(block: Array, view: View) -> Array:
    """NCHW targets as (N, K) if they are vectors, and as (N, H, W) if they have one channel."""
    # A mask that is cropped to one pixel is still a mask.
    are_vectors = block.shape[2:] == (1, 1) and all(k and k.shape[1:] == (1, 1) for k in view.kinds)
    if are_vectors:
        return block[:, :, 0, 0]
    return block[:, 0] if block.shape[1] == 1 else block


def read_one(view: View, position: int) -> tuple[Array, int]:
    view.expect_one(position)
    return _read(view, position)


def _read(view: View, position: int) -> tuple[Array, int]:
    record = _stored(view, position)
    try:
        image = np.require(record.image(), requirements=("C", "W"))
    except DataError as error:
        raise DataError(f"{view.place(position)}: {error}") from None
    view.check_unchanged_at(position)
    return image, record.label


def _stored(view: View, position: int) -> Stored:
    if (found := outline(view.value(position))) is None:
        datum = view.datum(position)
        return Stored(view, datum.data if datum.encoded else datum_to_array(datum), datum.label)
    if found.shape is None:
        return Stored(view, bytes(found.payload), found.label)
    return Stored(view, np.ndarray(found.shape, np.uint8, found.payload), found.label)
