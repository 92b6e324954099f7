"""Dividing a pass over the records among threads, which work ahead of the loop."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing, nullcontext
from dataclasses import dataclass
from functools import partial

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array
from caffedb._image.opencv import WithoutOwnThreads
from caffedb._loading.fetch import fetch_each
from caffedb._loading.fill import Filling
from caffedb._loading.memory import Recycler, keep_freed_memory
from caffedb._loading.order import Schedule
from caffedb._loading.recipe import AS_STORED, Recipe
from caffedb._util.parallel import even_ranges, ordered_map, ranges_of, usable_cores

_DRAWN_AT_ONCE = 4096
_LARGE_BATCH_BYTES = 4 << 20
_MOST_COPYING_THREADS = 8  # Without decoding, memory bandwidth is the limit beyond this.
_AHEAD_BYTES = 128 << 20
_ROWS_IN_A_TASK = 16
_SMALL_BYTES = 128 << 10
"""Images that take no more in their batch go in larger tasks."""
_SMALL_FILE_BYTES = 4 << 10
_MOST_THREADS_FOR_SMALL_FILES = 4
"""Each holds the GIL for about a quarter of the time, so more would only queue for it."""


@dataclass(frozen=True)
class Epoch:
    data: Dataset
    recipe: Recipe
    schedule: Schedule

    @property
    def usual_threads(self) -> int:
        if self.recipe.augment:
            return usable_cores()
        if self._uses_opencv:
            are_small = (
                self._gives_small_images and self.data.records.stored_bytes <= _SMALL_FILE_BYTES
            )
            cores = usable_cores()
            return min(cores, _MOST_THREADS_FOR_SMALL_FILES) if are_small else cores
        # On batches that fit the cache, threads lose more than they gain.
        record_bytes = sum(half.records.record_bytes for half in self.data.halves)
        is_large = self.schedule.batch_size > max(1, _LARGE_BATCH_BYTES // record_bytes)
        transforms = self.recipe is not AS_STORED
        return min(usable_cores(), _MOST_COPYING_THREADS) if is_large and transforms else 0

    def filled(self, slots: range, threads: int, skip_bad: bool) -> Generator[Filling, None, None]:
        """The batches of these slots, in order."""
        keep_freed_memory()
        data, size, allocate = self.data, self.schedule.batch_size, Recycler().empty
        positions = self.schedule.positions(len(data), slots)
        found = fetch_each(data, positions, size)
        served = data.served_targets(self.recipe.channel_order)
        targets = fetch_each(served, positions, size) if served else iter(())
        pieces, ahead = self._division(threads, -(-len(slots) // size))

        def tasks() -> Iterator[Callable[[], Filling | None]]:
            for records, draws in zip(found, self._draws(slots), strict=True):
                own = records, next(targets, None), self.recipe, draws, allocate
                start, count = partial(Filling, *own, skip_bad=skip_bad), len(draws)
                if pieces == 1:  # Its thread plans it too, which leaves this one idle.
                    yield partial(_fill_whole, start, count)
                    continue
                filling = start()
                for rows in even_ranges(count, min(pieces, count)):
                    yield partial(_fill, filling, rows, count)

        with (
            WithoutOwnThreads() if self._uses_opencv else nullcontext(),
            closing(ordered_map(lambda task: task(), tasks(), threads, ahead)) as finished,
        ):
            yield from filter(None, finished)

    @property
    def _uses_opencv(self) -> bool:
        return self.data.records.is_encoded or self.recipe.geometry.scales

    def _division(self, threads: int, steps: int) -> tuple[int, int]:
        """How many tasks make a batch, and how many may be ahead of the loop."""
        size, image_bytes = self.schedule.batch_size, self._image_bytes
        batches = _AHEAD_BYTES // (size * image_bytes) if image_bytes else 1
        batches = max(1, min(batches, 2 * threads, steps))
        goes_together = self.data.records.has_small_records and not self._uses_opencv
        if not threads or (goes_together and not self.recipe.augment):
            return 1, batches
        # Threads share a batch, so that their number does not multiply the memory.
        rows = _ROWS_IN_A_TASK * (8 if self._gives_small_images else 1)
        pieces = min(size, max(-(-2 * threads // batches), size // rows))
        return pieces, max(batches * pieces, threads)

    @property
    def _gives_small_images(self) -> bool:
        return (size := self._image_bytes) is not None and size <= _SMALL_BYTES

    @property
    def _image_bytes(self) -> int | None:
        """About what an image takes in its batch, if that is known."""
        data, geometry = self.data, self.recipe.geometry
        each = self.recipe.dtype.itemsize if self.recipe.dtype else 1
        channels = max([3, *(kind.shape[0] for kind in data.records.kinds if kind)])
        if size := geometry.size:
            return each * channels * size[0] * size[1]
        is_as_stored = not (geometry.resize or geometry.padding)
        return (
            each * data.records.image_bytes if data.records.image_bytes and is_as_stored else None
        )

    def _draws(self, slots: range) -> Iterator[Array]:
        """Each batch's random numbers."""
        size = self.schedule.batch_size
        each = 0 if self.recipe is AS_STORED else self.recipe.geometry.draws
        for piece in ranges_of(slots, size * max(1, _DRAWN_AT_ONCE // size)):
            draws = self.schedule.draws(piece, each)
            yield from (draws[row : row + size] for row in range(0, len(draws), size))


def _fill(filling: Filling, rows: range, count: int) -> Filling | None:
    """The batch, if these are the last of its rows."""
    filling.fill(rows)
    return filling if rows.stop == count else None


def _fill_whole(start: Callable[[], Filling], count: int) -> Filling | None:
    return _fill(start(), range(count), count)
