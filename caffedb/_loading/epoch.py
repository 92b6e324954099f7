"""Dividing a pass over the records among threads, which work ahead of the loop."""

import math
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass

from caffedb._dataset.dataset import Dataset
from caffedb._loading.fetch import fetch_each
from caffedb._loading.memory import Recycler, keep_freed_memory
from caffedb._loading.order import Schedule
from caffedb._loading.recipe import Recipe
from caffedb._loading.render import Rendering
from caffedb._util.threads import ordered_map, ranges_of

_MOST_PLANNED = 8192
_AHEAD_BYTES = 128 << 20
_TASK_BYTES = 8 << 20
"""A task fills about this much of a batch, so that handing it to a thread costs little."""
_LARGE_BATCH_BYTES = 2 << 20  # On smaller ones, threads lose more than they gain.
_MOST_COPYING_THREADS = 8  # Without decoding, memory bandwidth is the limit beyond this.
_SMALL_BYTES, _SMALL_FILE_BYTES = 128 << 10, 4 << 10
_MOST_THREADS_FOR_SMALL_FILES = 4
"""Each holds the GIL for part of the time, so more would only queue for it."""

Task = tuple[Rendering, range, range]
"""The rows of a batch, and those of them that are to be filled."""


@dataclass(frozen=True)
class Epoch:
    data: Dataset
    recipe: Recipe
    schedule: Schedule

    def usual_threads(self, cores: int) -> int:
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

    def filled(
        self, parts: Sequence[range], threads: int, skip_bad: bool
    ) -> Generator[tuple[Rendering, range], None, None]:
        """Yield the batches of these ranges of slots in order, each as its rows in a rendering."""
        keep_freed_memory()
        size = self.schedule.batch_size
        rows_in_a_task, ahead = self._division(threads)

        def tasks() -> Iterator[Task]:
            for rendering in self._planned(parts, skip_bad):
                for batch in ranges_of(range(len(rendering)), size):
                    for rows in ranges_of(batch, rows_in_a_task):
                        yield rendering, batch, rows

        with closing(ordered_map(_fill, tasks(), threads, ahead)) as finished:
            for rendering, batch, rows in finished:
                if rows.stop == batch.stop:
                    yield rendering, batch

    def _planned(self, parts: Sequence[range], skip_bad: bool) -> Iterator[Rendering]:
        """Several batches are found and planned at once, to spread NumPy's cost for each call."""
        data, recipe, schedule = self.data, self.recipe, self.schedule
        served, allocate = data.served_targets(recipe.channel_order), Recycler().empty
        most = min(_MOST_PLANNED, *(half.records.found_at_once for half in data.halves))
        size = schedule.batch_size
        count = size * max(1, most // size)
        for slots in parts:
            positions = schedule.positions(len(data), slots)
            targets = fetch_each(served, positions, count) if served else iter(())
            found = zip(ranges_of(slots, count), fetch_each(data, positions, count), strict=True)
            for own, records in found:
                draws = schedule.draws(own, recipe.geometry.draws if recipe.transforms else 0)
                yield Rendering(
                    records, next(targets, None), recipe, draws, allocate, size, skip_bad
                )

    def _division(self, threads: int) -> tuple[int, int]:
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
        each = (self.recipe.dtype.itemsize if self.recipe.transforms else 1) + self._target_bytes
        channels = max(kind.shape[0] if kind else 3 for kind in records.kinds or [None])
        if size := geometry.size:
            return each * (3 if self.recipe.channel_order else channels) * size[0] * size[1]
        is_known = records.image_bytes and not (geometry.resize or geometry.padding)
        return each * records.record_bytes if is_known else None

    @property
    def _target_bytes(self) -> int:
        """For each value of an image. A picture at 4x takes more memory than its image does."""
        if not (self.data and self.data.targets):
            return 0
        image, target = (half.part.form() for half in self.data.halves)
        if not (image and target):
            return 0
        return math.prod(target.shape) * (4 if target.is_float else 1) // math.prod(image.shape)


def _fill(task: Task) -> Task:
    rendering, _, rows = task
    rendering.fill(rows)
    return task
