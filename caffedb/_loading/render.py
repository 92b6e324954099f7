"""Render fetched records into batches, on threads that work ahead of the loop.

Python that runs for each image holds the GIL, and so caps every core. So a whole batch is planned
at once, an image by itself is only decoded, and one call of a kernel does the rest for a run of
images.
"""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import exif_turn
from caffedb._format.arrays import Array, Indices
from caffedb._image.move import Run, reductions_for
from caffedb._loading.fetch import Fetched, fetch, fetch_each
from caffedb._loading.memory import Allocator, Canvas, Images, Recycler, keep_freed_memory
from caffedb._loading.order import Schedule
from caffedb._loading.plan import plan
from caffedb._loading.recipe import AS_STORED, Recipe, call_joint_augment
from caffedb._schema.boxes import clipped, moved
from caffedb._util.persistence import public
from caffedb._util.threads import ordered_map, ranges_of
from caffedb._util.wording import placed
from caffedb.datum import Boxes
from caffedb.errors import DataError

_Task = tuple["Rendering", range, range]
"""A rendering, the rows of one of its batches, and those of them that are to be filled."""

_NO_DRAWS = np.empty((0, 0))
_MOST_PLANNED = 8192
_AHEAD_BYTES = 128 << 20
_TASK_BYTES = 8 << 20  # With this much to fill, handing a task to a thread costs little.
_LARGE_BATCH_BYTES = 2 << 20  # On smaller ones, threads lose more than they gain.
_MOST_COPYING_THREADS = 8  # Without decoding, memory bandwidth is the limit beyond this.
_SMALL_BYTES, _SMALL_FILE_BYTES = 128 << 10, 4 << 10
_MOST_THREADS_FOR_SMALL_FILES = 4  # More would only queue for the GIL.


@public
class Batch(NamedTuple):
    """A Batch is a named tuple of the images and the labels of several records."""

    images: Array
    """The NCHW images. They are uint8 or float32 as stored, or of a transform's `dtype`."""
    labels: Any
    """The int64 labels, or the targets if the Reader has them: (N, K), (N, K, 2), (N, H, W) or
    NCHW. In a database of boxes, it is a list of `Boxes`."""


class Rendering:
    """A rendering makes one or more batches. Threads may fill different rows at once."""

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
        """Plan before decoding, so that a JPEG that shrinks a lot is decoded at a reduced scale."""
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
            for run_rows, run in records.runs(rows, order, self._reductions, mixes_sizes=mixes):
                self._transform(run_rows, run)
                del run  # Before the next images are decoded.
        else:
            _copy(records, rows, self._images, recipe)
        records.check(rows)
        if recipe.joint_augment is None:
            self._fill_labels(rows)

    def _transform(self, rows: range, run: Run) -> None:
        recipe, cut = self._recipe, slice(rows.start, rows.stop)
        place = partial(self._records.place, rows.start)
        shape = run.channels, *run.sizes[0].tolist()
        channels = recipe.channels_for(shape, run.values.dtype, place)
        planned, reductions = self._plan[cut], self._reductions[cut]
        if run.sizes.tobytes() != self._expected[cut].tobytes():
            # Only decoding tells the size of a TIFF or of a turned photo, and neither is reduced.
            planned = recipe.checked_plan(run, self._draws[cut], place)
            self._plan[cut] = planned
        elif max(reductions) > 1:
            planned.boxes = planned.boxes / np.array(reductions)[:, None]
        out = self._images.place(rows, (channels, *planned.sizes[0].tolist()), recipe.dtype)
        joint = None if recipe.joint_augment is None else partial(self._with_target, rows)
        if joint:
            self._fill_labels(rows)
        recipe.apply(run, planned, self._draws[cut], out, place, joint)

    def _with_target(self, rows: range, number: int, image: Array) -> Array:
        row, function, kind = rows[number], self._recipe.joint_augment, self._records.data.kind
        if function is None or row in self.faults:
            return image
        target = self._boxes[row] if self._targets is None else self._labels.at(row)
        place = partial(self._records.place, row)
        image, target = call_joint_augment(function, image, target, kind, self._draws[row], place)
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
        singles = ((range(row, row + 1), target[None]) for row, target in targets.images(rows))
        for part, stored in singles if block is None else [(rows, block)]:
            try:
                result = kind.moved(stored, self._plan[part.start : part.stop], motion)
            except DataError as error:
                raise placed(targets.place(part.start), error) from None
            self._labels.place(part, result.shape[1:], result.dtype)[...] = result

    def _kept(self, rows: range) -> Sequence[int]:
        return [row for row in rows if row not in self.faults] if self.faults else rows

    def positions(self, rows: range) -> Indices:
        return self._records.positions[self._kept(rows)]

    def batch(self, rows: range) -> Batch:
        """Return the batch that has these rows, once all of them are filled."""
        records, targets, kept = self._records, self._targets, self._kept(rows)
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

    def unstacked(self) -> tuple[Images, Sequence[Any]]:
        """Return the images and labels for a caller that takes them one by one, in any shapes."""
        rows = range(len(self._records))
        images = self._images.take(rows)
        if self._boxes:
            return images, [self._boxes[row] for row in rows]
        if self._targets is None:
            return images, self._records.labels.tolist()
        served = self._targets.data.kind.served
        return images, [served(target[None])[0] for target in self._labels.take(rows)]


def _copy(records: Fetched, rows: range, canvas: Canvas, recipe: Recipe = AS_STORED) -> None:
    """Copy images to the canvas as they are, which needs no kernel."""
    # Large records are copied one by one if that can be into memory that was used before.
    goes_together = recipe is AS_STORED and (records.are_small or canvas.allocate is None)
    if goes_together and (block := records.block(rows)) is not None:
        canvas.adopt(rows, block)
        return
    for row, image in records.images(rows, recipe.channel_order):
        channels = recipe.channels_for(image.shape, image.dtype, partial(records.place, row))
        canvas.place(range(row, row + 1), (channels, *image.shape[1:]), image.dtype)[0] = image


def render_records(
    data: Dataset,
    positions: Indices,
    allocate: Allocator | None = None,
    recipe: Recipe = AS_STORED,
    draws: Array = _NO_DRAWS,
) -> Rendering:
    """Render some records on this thread. Only `batch` needs an allocator."""
    data = recipe.with_decoding(data)
    served = data.served_targets(recipe.channel_order)
    targets = fetch(served, positions) if served else None
    rendering = Rendering(fetch(data, positions), targets, recipe, draws, allocate, len(positions))
    rendering.fill(range(len(positions)))
    return rendering


def read_images(records: Fetched) -> Images:
    """Return the images as they are stored, without their targets."""
    rows, canvas = range(len(records)), Canvas(len(records), len(records), None)
    records.find_files()
    records.check(rows)
    _copy(records, rows, canvas)
    records.check(rows)
    return canvas.take(rows)


def check_is_upright(data: Dataset, positions: Indices) -> None:
    """Raise if decoding would turn an image by its EXIF rotation, but not its target."""
    may_turn = data.decode != "native" and data.kind.follows_image
    for position in positions.tolist() if may_turn else ():
        if exif_turn(data, position) != 1:
            raise DataError(
                f'{data.records.place(position)}: decode="{data.decode}" would turn this image by '
                "its EXIF rotation, but not its target; turn both with `caffedb copy --encode raw`"
            )


@dataclass(frozen=True)
class Epoch:
    """An epoch is one pass over the records, which it divides among threads."""

    data: Dataset
    recipe: Recipe
    schedule: Schedule

    def default_threads(self, cores: int) -> int:
        halves = [half.records for half in self.data.halves]
        recipe, image_bytes = self.recipe, self._image_bytes
        if recipe.calls_functions or image_bytes is None:
            return cores
        if any(half.is_encoded for half in halves) or recipe.geometry.scales:
            stored_bytes = max(half.stored_bytes for half in halves)
            are_small = image_bytes <= _SMALL_BYTES and stored_bytes <= _SMALL_FILE_BYTES
            return min(cores, _MOST_THREADS_FOR_SMALL_FILES) if are_small else cores
        is_large = recipe.transforms and self.schedule.batch_size * image_bytes > _LARGE_BATCH_BYTES
        return min(cores, _MOST_COPYING_THREADS) if is_large else 0

    def render(
        self, parts: Sequence[range], threads: int, skip_bad: bool
    ) -> Generator[tuple[Rendering, range], None, None]:
        """Yield the batches of these ranges of slots in order, each as its rows in a rendering."""
        keep_freed_memory()
        size = self.schedule.batch_size
        rows_in_a_task, ahead = self._task_sizes(threads)

        tasks = (
            (rendering, batch, rows)
            for rendering in self._plan_renderings(parts, skip_bad)
            for batch in ranges_of(range(len(rendering)), size)
            for rows in ranges_of(batch, rows_in_a_task)
        )
        with closing(ordered_map(_fill, tasks, threads, ahead)) as finished:
            for rendering, batch, rows in finished:
                if rows.stop == batch.stop:
                    yield rendering, batch

    def _plan_renderings(self, parts: Sequence[range], skip_bad: bool) -> Iterator[Rendering]:
        """Yield renderings of several batches each, which spreads NumPy's cost for each call."""
        data, recipe, schedule = self.data, self.recipe, self.schedule
        served, allocate = data.served_targets(recipe.channel_order), Recycler().empty
        most = min(_MOST_PLANNED, *(half.records.lookup_size for half in data.halves))
        size = schedule.batch_size
        count = size * max(1, most // size)
        for slots in parts:
            positions = schedule.positions(len(data), slots)
            targets = fetch_each(served, positions, count) if served else iter(())
            groups = zip(ranges_of(slots, count), fetch_each(data, positions, count), strict=True)
            for group, records in groups:
                draws = schedule.draws(group, recipe.geometry.draws if recipe.transforms else 0)
                yield Rendering(
                    records, next(targets, None), recipe, draws, allocate, size, skip_bad
                )

    def _task_sizes(self, threads: int) -> tuple[int, int]:
        """Return how many rows make a task, and how many tasks may be ahead of the loop."""
        size, image_bytes = self.schedule.batch_size, self._image_bytes
        if not threads:
            return size, 0
        batches = _AHEAD_BYTES // (size * image_bytes) if image_bytes else 1
        batches = max(1, min(batches, 2 * threads))
        # Threads share a batch, so that their number does not multiply the memory.
        by_bytes = size * (image_bytes or _SMALL_BYTES) // _TASK_BYTES
        pieces = min(size, max(-(-2 * threads // batches), by_bytes))
        rows = -(-size // pieces)
        return rows, max(batches * -(-size // rows), threads)

    @property
    def _image_bytes(self) -> int | None:
        """About what an image takes in its batch, with its target, if that is known."""
        records, geometry = self.data.records, self.recipe.geometry
        value_bytes = self.recipe.dtype.itemsize if self.recipe.transforms else 1
        value_bytes += self._target_bytes
        channels = max(kind.shape[0] if kind else 3 for kind in records.kinds or [None])
        if size := geometry.size:
            return value_bytes * (3 if self.recipe.channel_order else channels) * size[0] * size[1]
        is_known = records.image_bytes and not (geometry.resize or geometry.padding)
        return value_bytes * records.record_bytes if is_known else None

    @property
    def _target_bytes(self) -> int:
        """The target's bytes for each value of its image. A picture at 4x outweighs its image."""
        if not (self.data and self.data.targets):
            return 0
        image, target = (half.profile.form() for half in self.data.halves)
        if not (image and target):
            return 0
        return math.prod(target.shape) * (4 if target.is_float else 1) // math.prod(image.shape)


def _fill(task: _Task) -> _Task:
    rendering, _, rows = task
    rendering.fill(rows)
    return task
