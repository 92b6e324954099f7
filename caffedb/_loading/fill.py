"""Filling one batch, which is allocated once, in one call or by several threads."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from caffedb._format.arrays import Array, Indices, Shape
from caffedb._loading.decode import Records
from caffedb._loading.transform import Transform
from caffedb._util.wording import shape_text
from caffedb.errors import DataError

Allocator = Callable[[Shape, np.dtype[Any]], Array]


class Batch(NamedTuple):
    images: Array
    """NCHW."""
    labels: Indices


def fill_batch(records: Records, transform: Transform | None = None, draws: Any = None) -> Batch:
    """`draws` holds the random numbers that the transform gets for each record."""
    return Filling(records, transform, draws, np.empty).fill(range(len(records))).batch()


class Filling:
    """A batch on its way. Threads may fill different rows at the same time."""

    def __init__(
        self, records: Records, transform: Transform | None, draws: Array, allocate: Allocator
    ) -> None:
        self._records, self._transform, self._draws = records, transform, draws
        self._allocate = allocate
        self._labels = np.empty(len(records.positions), np.int64)
        self._images: dict[None, Array] = {}  # `setdefault` settles a race without a lock.
        self._misfits: dict[int, Array] = {}

    def fill(self, rows: range) -> "Filling":
        """Small plain records go together. Each other record goes alone into its place."""
        records, transform = self._records, self._transform
        goes_together = records.are_small and not (transform and transform._resamples)
        left = self._fill_plain() if goes_together and len(rows) == len(self._labels) else rows
        for row in left:
            record = records.stored(row)
            self._labels[row] = record.label
            try:
                if transform is None:
                    image = record.image()
                    self._slot(row, image.shape, image.dtype)[...] = image
                else:
                    transform._convert_record(record, self._draws[row], partial(self._slot, row))
            except DataError as error:
                raise records.fault(row, error) from None
        if left:
            records.check_unchanged()
        return self

    def batch(self) -> Batch:
        if not self._misfits:
            return Batch(self._images[None], self._labels)
        images = [self._misfits.get(row, image) for row, image in enumerate(self._images[None])]
        view, positions = self._records.view, self._records.positions.tolist()
        for position, image in zip(positions, images, strict=True):
            if image.shape != images[0].shape:
                remedy = (
                    "crop them with Transform(crop_size=...), or build with --height and --width"
                    if len(image) == len(images[0])
                    else 'use Transform(channel_order="rgb"), or Reader(decode="color")'
                )
                raise DataError(
                    f"records of different shapes cannot be batched: {view.place(positions[0])} is "
                    f"{shape_text(images[0].shape)}, and {view.place(position)} is "
                    f"{shape_text(image.shape)}; {remedy}"
                )
        return Batch(np.stack(images), self._labels)  # Bytes among floats become floats.

    def _fill_plain(self) -> list[int]:
        """Returns the rows that are left."""
        images, self._labels, left = self._records.copy_plain()
        if images is not None and self._transform is not None:
            try:
                ordered = self._transform._in_channel_order(images, self._records.view)
                images = self._transform._convert_block(ordered, self._draws)
            except DataError as error:
                raise self._records.fault(min({*range(len(images))} - {*left}), error) from None
        if images is not None:
            self._images[None] = images
        return left

    def _slot(self, row: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
        if not self._images:
            self._images.setdefault(None, self._allocate((len(self._labels), *shape), dtype))
        slot: Array = self._images[None][row]
        if (shape, dtype) != (slot.shape, slot.dtype):
            slot = self._misfits[row] = np.empty(shape, dtype)
        return slot
