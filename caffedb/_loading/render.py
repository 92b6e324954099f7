"""From the pixels of some records to their batch, which a kernel then writes.

Python that runs for each image holds the GIL, and so caps every core. So a whole batch is planned
at once, an image by itself is only decoded, and one call of a kernel does the rest for a run of
images.
"""

import os
from collections.abc import Callable, Sequence
from functools import partial
from threading import Lock
from typing import Any, NamedTuple, cast

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import exif_turn
from caffedb._format.arrays import Array, Indices, Shape
from caffedb._image.move import Run, reductions_for
from caffedb._loading.augment import jointly_augmented
from caffedb._loading.fetch import Fetched, fetch
from caffedb._loading.memory import Allocator, empty
from caffedb._loading.plan import plan
from caffedb._loading.recipe import AS_STORED, Recipe
from caffedb._schema.boxes import clipped, moved
from caffedb._util.pickling import public
from caffedb._util.wording import option, placed, shape_text
from caffedb.datum import Boxes
from caffedb.errors import DataError

Images = Array | list[Array]
"""NCHW, or a CHW array for each record where they may differ."""

_NO_DRAWS = np.empty((0, 0))


@public
class Batch(NamedTuple):
    """The images and labels of several records. It is a named tuple."""

    images: Array
    """The NCHW images. They are uint8 or float32 as stored, or of a transform's `dtype`."""
    labels: Any
    """The int64 labels, or the targets if the Reader has them: (N, K), (N, K, 2), (N, H, W) or
    NCHW. In a database of boxes, it is a list of `Boxes`."""


class Rendering:
    """One or more batches on their way. Threads may fill different rows at the same time."""

    def __init__(
        self,
        records: Fetched,
        targets: Fetched | None,
        recipe: Recipe,
        draws: Array,
        allocate: Allocator | None,
        batch_size: int,
        skip_bad: bool = False,
    ) -> None:
        self._records, self._targets, self._recipe, self._draws = records, targets, recipe, draws
        self._images = Canvas(len(records), batch_size, allocate, recipe.channels_last)
        self._labels = Canvas(len(records), batch_size, allocate)
        self._boxes: dict[int, Boxes] = {}
        self.faults: dict[int, DataError] = {}
        """The errors of the rows that are left out."""
        records.find_files()
        records.faults = self.faults if skip_bad else None
        if targets is not None:
            targets.faults = records.faults
        if recipe.transforms:
            self._plan_from_headers()

    def __len__(self) -> int:
        return len(self._records)

    def _plan_from_headers(self) -> None:
        """A JPEG that is to shrink a lot is decoded at a reduced scale, so the plan comes first."""
        frames, can_reduce = self._records.sizes()
        self._plan, fits = plan(self._recipe.geometry, frames, self._draws)
        self._reductions = [1] * len(frames)
        if self._plan.scales and can_reduce is not None:
            most = reductions_for(self._plan.boxes[:, 2:], self._plan.sizes)
            reductions = np.where(can_reduce & fits, most, 1)
            self._reductions, frames = reductions.tolist(), -(-frames // reductions[:, None])
        self._expected = frames * fits[:, None]
        """The size in which each image should arrive. It is 0 where the crop does not fit."""

    def fill(self, rows: range) -> None:
        """Fill some rows of one batch."""
        records, recipe = self._records, self._recipe
        records.check(rows)
        if recipe.transforms:
            order, mixes = recipe.channel_order, recipe.takes_any_size
            for own, run in records.runs(rows, order, self._reductions, mixes_sizes=mixes):
                self._transform(own, run)
                del run  # Before the next images are decoded.
        else:
            _copy(records, rows, self._images, recipe)
        records.check(rows)
        if recipe.joint_augment is None:
            self._fill_labels(rows)

    def _transform(self, rows: range, run: Run) -> None:
        recipe, own = self._recipe, slice(rows.start, rows.stop)
        place = partial(_place, self._records, rows)
        shape = run.channels, *run.sizes[0].tolist()
        channels = recipe.channels_for(shape, run.values.dtype, place)
        planned, reductions = self._plan[own], self._reductions[own]
        if run.sizes.tobytes() != self._expected[own].tobytes():
            # Only decoding tells the size of a TIFF or of a turned photo, and neither is reduced.
            planned = recipe.plan_that_fits(run.sizes, run.channels, self._draws[own], place)
            self._plan[own] = planned
        elif max(reductions) > 1:
            planned.boxes = planned.boxes / np.array(reductions)[:, None]
        out = self._images.place(rows, (channels, *planned.sizes[0].tolist()), recipe.dtype)
        joint = None if recipe.joint_augment is None else partial(self._with_target, rows)
        if joint:
            self._fill_labels(rows)
        recipe.apply(run, planned, self._draws[own], out, place, joint)

    def _with_target(self, rows: range, number: int, image: Array) -> Array:
        row, function, kind = rows[number], self._recipe.joint_augment, self._records.data.kind
        if function is None or row in self.faults:
            return image
        target = self._boxes[row] if self._targets is None else self._labels.at(row)
        place = partial(self._records.place, row)
        image, target = jointly_augmented(function, image, target, kind, self._draws[row], place)
        if self._targets is None:
            self._boxes[row] = target
        else:
            self._labels.at(row)[...] = target
        return image

    def _fill_labels(self, rows: range) -> None:
        """Fill in the targets or the boxes of rows whose plan is certain."""
        records, recipe = self._records, self._recipe
        if self._targets is not None:
            self._targets.check(rows)
            self._fill_targets(self._targets, rows)
            self._targets.check(rows)
        for row in rows if records.data.gives_boxes else ():
            if (boxes := records.boxes(row)) is not None:
                boxes = clipped(boxes) if recipe.transforms else boxes
                moves = recipe.geometry.moves_pixels
                self._boxes[row] = moved(boxes, self._plan, row) if moves else boxes

    def _fill_targets(self, targets: Fetched, rows: range) -> None:
        kind = targets.data.kind
        check_is_upright(self._records.data, targets.positions[rows.start : rows.stop])
        if not self._recipe.geometry.moves_pixels:
            _copy(targets, rows, self._labels)
            return
        motion = self._recipe.motion(targets.data.schema)
        block = targets.block(rows) if targets.are_small and not kind.is_picture else None
        each = ((range(row, row + 1), target[None]) for row, target in targets.images(rows))
        for own, stored in each if block is None else [(rows, block)]:
            try:
                result = kind.moved(stored, self._plan[own.start : own.stop], motion)
            except DataError as error:
                raise placed(targets.place(own.start), error) from None
            self._labels.place(own, result.shape[1:], result.dtype)[...] = result

    def kept(self, rows: range) -> Sequence[int]:
        """Return those of the rows that are not left out."""
        return [row for row in rows if row not in self.faults] if self.faults else rows

    def positions(self, rows: range) -> Indices:
        return self._records.positions[self.kept(rows)]

    def batch(self, rows: range) -> Batch:
        """Return the batch that has these rows, once all of them are filled."""
        records, targets, kept = self._records, self._targets, self.kept(rows)
        if not kept:
            raise DataError(
                "skip_bad would leave a batch empty, as it has no good record: "
                f"{self.faults[rows[0]]}; give a larger batch_size and drop_last=True, or leave "
                "the damaged records out of the Reader, as db[positions] does"
            )
        images = self._images.take_stacked(kept, records.place)
        labels: Any
        if targets is not None:
            labels = targets.data.kind.served(self._labels.take_stacked(kept, targets.place))
        elif records.data.gives_boxes:
            labels = [self._boxes.pop(row) for row in kept]
        else:
            labels = records.labels[slice(rows.start, rows.stop) if kept is rows else kept].copy()
        return Batch(images, labels)

    def each(self) -> tuple[Images, Sequence[Any]]:
        """Return the images and labels for a caller that takes them one by one, in any shapes."""
        rows = range(len(self._records))
        images = self._images.take(rows)
        if self._boxes:
            return images, [self._boxes[row] for row in rows]
        if self._targets is None:
            return images, self._records.labels.tolist()
        served = self._targets.data.kind.served
        return images, [served(own[None])[0] for own in self._labels.take(rows)]


def _copy(records: Fetched, rows: range, canvas: "Canvas", recipe: Recipe = AS_STORED) -> None:
    """Plain reads change no pixel, so they need no kernel."""
    # Large records are copied one by one if that can be into memory that was used before.
    goes_together = recipe is AS_STORED and (records.are_small or canvas.allocate is None)
    if goes_together and (block := records.block(rows)) is not None:
        canvas.adopt(rows, block)
        return
    for row, image in records.images(rows, recipe.channel_order):
        own = range(row, row + 1)
        channels = recipe.channels_for(image.shape, image.dtype, partial(_place, records, own))
        canvas.place(own, (channels, *image.shape[1:]), image.dtype)[0] = image


def _place(records: Fetched, rows: range, number: int) -> str:
    return records.place(rows[number])


class Canvas:
    """Where the images of some batches are put. Threads may fill different rows at the same time.

    With an allocator, the first images of a batch to arrive decide the shape of one array for all.
    Images that do not fit it get arrays of their own, as all do without an allocator.
    """

    def __init__(
        self, count: int, batch_size: int, allocate: Allocator | None, channels_last: bool = False
    ) -> None:
        self._count, self._batch_size = count, batch_size
        self.allocate, self._channels_last = allocate, channels_last
        self._batches: dict[int, Array] = {}
        """Each is found by its first row."""
        self._misfits: dict[int, Array] = {}
        self._locks: dict[int, Lock] = {}
        """There is one for each process, since a fork may copy one while it is held."""

    def _batch_of(self, row: int) -> range:
        first = row - row % self._batch_size
        return range(first, min(first + self._batch_size, self._count))

    def place(self, rows: range, shape: Shape, dtype: np.dtype[Any]) -> Array:
        """Return the array for the images of these rows, which have this shape each."""
        first = rows.start - rows.start % self._batch_size
        if self.allocate and first not in self._batches:
            # Threads that arrive together would otherwise each take the memory of a batch.
            with self._locks.setdefault(os.getpid(), Lock()):
                if first not in self._batches:
                    size = len(self._batch_of(first)), *shape
                    self._batches[first] = empty(size, dtype, self._channels_last, self.allocate)
        whole = self._batches.get(first)
        if whole is not None and whole.shape[1:] == shape and whole.dtype == dtype:
            return whole[rows.start - first : rows.stop - first]
        part = empty((len(rows), *shape), dtype, self._channels_last)
        self._misfits.update(enumerate(part, rows.start))
        return part

    def adopt(self, rows: range, images: Array) -> None:
        """Take an array that nothing else uses, without a copy if it is a whole batch."""
        if rows == self._batch_of(rows.start):
            self._batches[rows.start] = images
        else:
            self.place(rows, images.shape[1:], images.dtype)[...] = images

    def at(self, row: int) -> Array:
        """Return the place of an image that has been put there."""
        first = self._batch_of(row).start
        return self._misfits[row] if row in self._misfits else self._batches[first][row - first]

    def take(self, rows: Sequence[int]) -> Images:
        """Return the images in these rows of one batch, and let go of them."""
        batch, misfits = self._batch_of(rows[0]), self._misfits
        whole: Any = self._batches.pop(batch.start, None)
        if len(rows) == len(batch) and not (misfits and any(row in misfits for row in rows)):
            return cast(Array, whole)
        return [misfits.pop(row) if row in misfits else whole[row - batch.start] for row in rows]

    def take_stacked(self, rows: Sequence[int], place: Callable[[int], str]) -> Array:
        images = self.take(rows)
        if not isinstance(images, list):
            return images
        first = images[0]
        for row, image in zip(rows, images, strict=True):
            if image.shape != first.shape:
                remedy = (
                    f"crop them with Transform(crop_size=...), or build with {option('height')} "
                    f"and {option('width')}"
                    if len(image) == len(first)
                    else 'use Transform(channel_order="rgb"), or Reader(decode="color")'
                )
                raise DataError(
                    f"records of different shapes cannot be batched: {place(rows[0])} is "
                    f"{shape_text(first.shape)}, and {place(row)} is "
                    f"{shape_text(image.shape)}; {remedy}"
                )
        dtype = np.result_type(*{image.dtype for image in images})  # Bytes among floats are floats.
        return np.stack(images, out=empty((len(rows), *first.shape), dtype, self._channels_last))


def rendered(
    data: Dataset,
    positions: Indices,
    allocate: Allocator | None = None,
    recipe: Recipe = AS_STORED,
    draws: Array = _NO_DRAWS,
) -> Rendering:
    """Render some records on this thread. A `batch` needs an allocator, and `each` needs none."""
    data = recipe.reading(data)
    served = data.served_targets(recipe.channel_order)
    targets = fetch(served, positions) if served else None
    rendering = Rendering(fetch(data, positions), targets, recipe, draws, allocate, len(positions))
    rendering.fill(range(len(positions)))
    return rendering


def images_of(records: Fetched) -> Images:
    """Return the images as they are stored, without their targets."""
    rows, canvas = range(len(records)), Canvas(len(records), len(records), None)
    records.find_files()
    records.check(rows)
    _copy(records, rows, canvas)
    records.check(rows)
    return canvas.take(rows)


def check_is_upright(data: Dataset, positions: Indices) -> None:
    """A decode to colour or gray turns an image by its EXIF rotation, but not its target."""
    may_turn = data.decode != "native" and data.kind.follows_image
    for position in positions.tolist() if may_turn else ():
        if exif_turn(data, position) != 1:
            raise DataError(
                f'{data.records.place(position)}: decode="{data.decode}" would turn this image by '
                "its EXIF rotation, but not its target; turn both with `caffedb copy --encode raw`"
            )
