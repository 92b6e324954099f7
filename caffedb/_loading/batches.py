"""One epoch's batches."""

from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, nullcontext
from dataclasses import replace
from typing import Any

from caffedb._format.arrays import Array
from caffedb._image.opencv import WithoutOwnThreads
from caffedb._loading.decode import find_records
from caffedb._loading.fill import Batch as Batch  # Released pickles look for it here.
from caffedb._loading.fill import Filling
from caffedb._loading.memory import Recycler, keep_freed_memory
from caffedb._loading.order import Schedule
from caffedb._loading.transform import Transform
from caffedb._store.view import View
from caffedb._util.digest import digest_of
from caffedb._util.options import check_whole
from caffedb._util.parallel import ordered_map, ranges_of, usable_cores
from caffedb._util.pickling import StablePickle
from caffedb._util.wording import warn
from caffedb.errors import DataError

_STATE_VERSION = 1
_DRAWN_AT_ONCE = 4096
_LARGE_BATCH_BYTES = 4 << 20
_MOST_COPYING_THREADS = 8  # Without decoding, memory bandwidth is the limit beyond this.
_AHEAD_BYTES = 128 << 20
_MOST_ROWS_IN_A_TASK = 16


class Batches(StablePickle):
    """The batches of one epoch, which `Reader.batches` returns."""

    _pickled = """_records:_view _schedule _transform _threads _slots _step _resume_at
        _adopts_epoch _whole_passes"""
    _adopts_epoch = False
    _whole_passes = 0

    def __init__(
        self,
        view: View,
        schedule: Schedule,
        transform: Transform | None,
        workers: int | None,
        *,
        adopts_epoch: bool,
    ) -> None:
        if transform is not None and type(transform).__call__ is not Transform.__call__:
            raise TypeError("transform must be a caffedb.Transform; apply others to each batch")
        if transform is not None:
            transform._check_view(view)
        self._view, self._schedule, self._transform = view, schedule, transform
        self._threads = self._usual_threads if workers is None else check_whole("workers", workers)
        self._slots = schedule.slots(len(view))
        self._step = self._resume_at = 0
        self._adopts_epoch = adopts_epoch

    def __len__(self) -> int:
        """This rank's number of batches in the whole epoch, also after `load_state_dict`."""
        return -(-len(self._slots) // self._schedule.batch_size)

    def __iter__(self) -> Generator[Batch, None, None]:
        """Iterate over the batches, each as a `Batch`.

        Every loop starts at the first batch, except the next one after `load_state_dict`.
        """
        self._step = self._resume_at
        return self._counted()

    def set_epoch(self, epoch: int) -> None:
        """Give the next loop the order and the random choices of another epoch.

        epoch: its number. If you have just loaded a state of that same epoch, the loop still
            resumes from it.
        """
        schedule = replace(self._schedule, epoch=epoch)
        if schedule != self._schedule:
            self._schedule = schedule
            self._step = self._resume_at = self._whole_passes = 0

    def state_dict(self) -> dict[str, Any]:
        """Return a state for your checkpoint, which says how many batches the loop has been given.

        The state also identifies the database and the settings. It can be saved as JSON.
        """
        return {**self._settings(), "step": self._step}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop give only the batches that remained, without reading the others.

        state: what `state_dict` returned. If `batches` was given no `epoch`, the state's is used.

        It raises `DataError` if the database, or any other setting but `workers`, has changed.
        """
        step = state.get("step") if isinstance(state, Mapping) else None
        if type(step) is not int or type(state.get("epoch")) is not int:
            raise DataError("this is not a state from Batches.state_dict(): it has no step")
        for name, value in self._settings().items():
            if state.get(name) != value and not (name == "epoch" and self._adopts_epoch):
                values = f" ({state.get(name)!r}, not {value!r})"
                raise DataError(
                    f"the state was saved with a different {name}"
                    f"{'' if name in ('database', 'transform') else values}; "
                    "make the batches as they were made then, or restart the epoch"
                )
        if not 0 <= step <= len(self):
            raise DataError(f"the state is at step {step}, but the epoch has {len(self)} batches")
        self.set_epoch(state["epoch"])
        self._step = self._resume_at = step
        self._whole_passes = 0

    def _set_rank(self, rank: int, world_size: int) -> None:
        if (rank, world_size) == (self._schedule.rank, self._schedule.world_size):
            return
        if self._resume_at and world_size != self._schedule.world_size:
            raise DataError(
                f"the state was saved with a different world_size ({self._schedule.world_size}, "
                f"not {world_size}); resume with as many processes, or restart the epoch"
            )
        self._schedule = replace(self._schedule, rank=rank, world_size=world_size)
        self._slots = self._schedule.slots(len(self._view))
        self._step, self._whole_passes = self._resume_at, 0

    def _settings(self) -> dict[str, Any]:
        return {
            "version": _STATE_VERSION,
            "database": self._view.content_digest,
            "transform": self._transform and digest_of(self._transform._description),
            **self._schedule.__getstate__(),
        }

    @property
    def _uses_opencv(self) -> bool:
        return self._view.is_encoded or bool(self._transform and self._transform._resamples)

    @property
    def _usual_threads(self) -> int:
        if self._uses_opencv:
            return usable_cores()
        # On batches that fit the cache, threads lose more than they gain.
        is_large = self._schedule.batch_size > self._view.records_in(_LARGE_BATCH_BYTES)
        return min(usable_cores(), _MOST_COPYING_THREADS) if is_large and self._transform else 0

    def _counted(self) -> Generator[Batch, None, None]:
        # Not in __iter__: frameworks make iterators that they never use.
        start, self._resume_at, last = self._resume_at, 0, len(self)
        with closing(self._from(self._schedule, start)) as batches:
            for step, batch in enumerate(batches, start + 1):
                self._step = step
                if step == last and not start:
                    self._count_pass()
                yield batch

    def _count_pass(self) -> None:
        self._whole_passes += 1
        if self._whole_passes == 2 and self._schedule.shuffle:
            warn(
                f"this is the second pass with epoch {self._schedule.epoch}, so it had the same "
                "order and the same crops as the first; call set_epoch before each pass"
            )

    def _from(self, schedule: Schedule, start: int) -> Generator[Batch, None, None]:
        keep_freed_memory()
        view, size, recycler = self._view, schedule.batch_size, Recycler()
        slots = self._slots[start * size :]
        positions = schedule.positions(len(view), slots)
        found = find_records(view, positions, size)
        targets = find_records(view.targets, positions, size) if view.targets else iter(())
        step, ahead = self._division()

        def tasks() -> Iterator[tuple[Filling, range, bool]]:
            for records, draws in zip(found, self._draws(schedule, slots), strict=True):
                filling = Filling(
                    records, next(targets, None), self._transform, draws, recycler.empty
                )
                for first in range(0, count := len(draws), step):
                    yield filling, range(first, min(first + step, count)), first + step >= count

        def run(task: tuple[Filling, range, bool]) -> Filling | None:
            filling, rows, is_last = task
            filling.fill(rows)
            return filling if is_last else None

        with (
            WithoutOwnThreads() if self._uses_opencv else nullcontext(),
            closing(ordered_map(run, tasks(), self._threads, ahead)) as finished,
        ):
            yield from map(Filling.batch, filter(None, finished))

    def _division(self) -> tuple[int, int]:
        """How many rows make a task, and how many tasks may be ahead of the loop."""
        view, size, threads = self._view, self._schedule.batch_size, self._threads
        image_bytes = self._transform._image_bytes(view) if self._transform else view.image_bytes
        batches = _AHEAD_BYTES // (size * image_bytes) if image_bytes else 1
        batches = max(1, min(batches, 2 * threads))
        if not threads or (view.has_small_records and not self._uses_opencv):
            return size, batches
        # Threads share a batch, so that their number does not multiply the memory.
        step = max(1, min(size // (2 * threads), _MOST_ROWS_IN_A_TASK))
        return step, max(batches * -(-size // step), threads)

    def _draws(self, schedule: Schedule, slots: range) -> Iterator[Array]:
        """Each batch's random numbers."""
        size, each = schedule.batch_size, self._transform._draws if self._transform else 0
        step = size * max(1, _DRAWN_AT_ONCE // size)
        for piece in ranges_of(slots, step):
            draws = schedule.draws(piece, each)
            yield from (draws[row : row + size] for row in range(0, len(draws), size))
