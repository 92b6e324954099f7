"""Filling one batch, which is allocated once, in one call or by several threads."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from caffedb._format.arrays import Array, Indices, Shape
from caffedb._loading.decode import Records, as_targets, records_at
from caffedb._loading.transform import Transform
from caffedb._util.wording import shape_text
from caffedb.errors import DataError

Allocator = Callable[[Shape, np.dtype[Any]], Array]


class Batch(NamedTuple):
    """The images and labels of several records. It is a named tuple."""

    images: Array
    """The NCHW images. They are uint8 or float32 as stored, or float32 after a transform."""
    labels: Indices
    """The int64 labels, or the targets if the Reader has them: (N, K), (N, H, W) or NCHW."""


def fill_batch(records: Records, transform: Transform | None = None, draws: Any = None) -> Batch:
    """`draws` holds the random numbers that the transform gets for each record."""
    targets = records.view.targets and records_at(records.view.targets, records.positions)
    filling = Filling(records, targets or None, transform, draws, np.empty)
    return filling.fill(range(len(records))).batch()


class Filling:
    """A batch on its way. Threads may fill different rows at the same time."""

    def __init__(
        self,
        records: Records,
        targets: Records | None,
        transform: Transform | None,
        draws: Array,
        allocate: Allocator,
    ) -> None:
        self._records, self._targets = records, targets
        self._transform, self._draws = transform, draws
        self._labels = np.empty(len(records.positions), np.int64)
        self._images = _Slots(records, allocate)
        self._target_slots = None if targets is None else _Slots(targets, allocate)

    def fill(self, rows: range) -> "Filling":
        """Small plain records go together. Each other record goes alone into its place."""
        records, transform = self._records, self._transform
        goes_together = records.are_small and not (transform and transform._resamples)
        left = self._fill_plain() if goes_together and len(rows) == len(self._labels) else rows
        frames = {row: self._fill_alone(row) for row in left}
        if left:
            records.check_unchanged()
        if self._targets is not None:
            self._fill_targets(self._targets, rows, frames)
        return self

    def batch(self) -> Batch:
        if self._targets is None or self._target_slots is None:
            return Batch(self._images.stacked(), self._labels)
        images, targets = self._images.stacked(), self._target_slots.stacked()
        return Batch(images, as_targets(targets, self._targets.view))

    def _fill_plain(self) -> list[int]:
        """Returns the rows that are left."""
        images, self._labels, left = self._records.copy_plain()
        if images is not None and self._transform is not None:
            try:
                ordered = self._transform._in_channel_order(images, self._records.view)
                images = self._transform._convert_block(ordered, self._draws)
            except DataError as error:
                raise self._records.fault(min({*range(len(images))} - {*left}), error) from None
        self._images.start_with(images)
        return left

    def _fill_alone(self, row: int) -> Shape:
        """Returns the height and width that the image has as it is stored."""
        record, slot = self._records.stored(row), partial(self._images.slot, row)
        self._labels[row] = record.label
        try:
            if self._transform is not None:
                return self._transform._convert_record(record, self._draws[row], slot)
            image = record.image()
        except DataError as error:
            raise self._records.fault(row, error) from None
        slot(image.shape, image.dtype)[...] = image
        return image.shape[1:]

    def _fill_targets(self, targets: Records, rows: range, frames: dict[int, Shape]) -> None:
        transform, slots, matched = self._transform, self._target_slots, self._records.matched
        assert slots is not None
        moves = transform is not None and transform._moves_pixels
        left: range | list[int] = rows
        if len(rows) == len(targets) and targets.are_small and (targets.are_vectors or not moves):
            block, _, left = targets.copy_plain()
            slots.start_with(block)
        for row in left:
            record = targets.stored(row)
            try:
                target = record.image()
                if transform is not None and moves and target.shape[1:] != (1, 1):
                    frame = frames[row] if row in frames or not matched else matched.kind.shape[1:]
                    target = transform._moved_target(target, frame, self._draws[row])
            except DataError as error:
                raise targets.fault(row, error) from None
            slots.slot(row, target.shape, target.dtype)[...] = target
        targets.check_unchanged()


class _Slots:
    """An array that the first image to arrive allocates, and the images that do not fit it."""

    def __init__(self, records: Records, allocate: Allocator) -> None:
        self._records, self._allocate = records, allocate
        self._array: dict[None, Array] = {}  # `setdefault` settles a race without a lock.
        self._misfits: dict[int, Array] = {}

    def start_with(self, block: Array | None) -> None:
        if block is not None:
            self._array[None] = block

    def slot(self, row: int, shape: Shape, dtype: np.dtype[Any]) -> Array:
        if not self._array:
            self._array.setdefault(None, self._allocate((len(self._records), *shape), dtype))
        slot: Array = self._array[None][row]
        if (shape, dtype) != (slot.shape, slot.dtype):
            slot = self._misfits[row] = np.empty(shape, dtype)
        return slot

    def stacked(self) -> Array:
        if not self._misfits:
            return self._array[None]
        images = [self._misfits.get(row, image) for row, image in enumerate(self._array[None])]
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
        return np.stack(images)  # Bytes among floats become floats.
