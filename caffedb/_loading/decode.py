"""From the records that a view has found to arrays. Every read goes through here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from caffedb._format.arrays import Array, Indices, Shape
from caffedb._format.gather import Matched
from caffedb._format.spans import LARGE_BYTES
from caffedb._store.view import View
from caffedb.datum import datum_to_array
from caffedb.errors import DataError
from caffedb.proto.datum_pb2 import Datum

Images = Array | list[Array]
"""NCHW, or a CHW array for each record where they may differ."""

_FEWEST_FOR_FAST_PATH = 12  # Below this, its fixed cost outweighs the compiled message's.


@dataclass
class Stored:
    """One record, not yet copied or decoded."""

    view: View
    content: Array | Datum
    """Its pixels where they lie in the file, or its message."""
    label: int

    def image(self) -> Array:
        """CHW, as the view serves it. It may be read-only and have any strides."""
        content = self.content
        if isinstance(content, np.ndarray):
            image, is_encoded = content, False
        else:
            image, is_encoded = datum_to_array(content, decode=self.view.decode), content.encoded
        if self.view.flips_channels and len(image) == 3:
            return image[::-1]
        if self.view.flips_channels and len(image) == 4 and is_encoded:
            return image[[2, 1, 0, 3]]
        return image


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

    def stored(self, row: int) -> Stored:
        if self.matched is not None and (image := self.matched.image(row)) is not None:
            return Stored(self.view, image, self.matched.labels.item(row))
        return _parsed(self.view, self.positions.item(row))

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
        if self.matched is not None:
            self.view.check_unchanged(self.matched.payloads)

    def fault(self, row: int, cause: DataError) -> DataError:
        return DataError(f"{self.view.place(self.positions.item(row))}: {cause}")


Slot = Callable[[Shape, np.dtype[Any]], Array]
"""Gives the place in the batch for an image of this shape and type."""


def find_records(view: View, positions: Indices, size: int) -> Iterator[Records]:
    """The records at these positions, `size` at a time."""
    # Matching the records of several batches at once spreads NumPy's cost for each call.
    step = size * max(1, view.records_in(view.matched_at_once) // size)
    for first in range(0, len(positions), step):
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
        images[row], labels[row] = read_one(records.view, records.positions.item(row))
    return images, labels


def read_one(view: View, position: int) -> tuple[Array, int]:
    record = _parsed(view, position)
    try:
        return np.ascontiguousarray(record.image()), record.label
    except DataError as error:
        raise DataError(f"{view.place(position)}: {error}") from None


def _parsed(view: View, position: int) -> Stored:
    datum = view.datum(position)
    return Stored(view, datum, datum.label)


@cache
def keep_freed_memory() -> None:
    """Without this, a loop over batches spends over half its time in page faults.

    glibc gives freed memory back to the system once there is twice as much as the largest block
    that was ever freed, up to 32 MB. This block is never touched, so it costs nothing.
    """
    np.empty(30 << 20, np.uint8)
