"""One epoch's batches, and how far a loop has come."""

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property
from typing import Any, NamedTuple, Protocol

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Indices
from caffedb._loading.augment import AS_AUGMENT
from caffedb._loading.epoch import Epoch
from caffedb._loading.fill import Batch, Filling
from caffedb._loading.lightning import correct_lightnings_count
from caffedb._loading.order import Schedule
from caffedb._loading.recipe import AS_STORED
from caffedb._loading.transform import Transform, description_of, recipe_of
from caffedb._util.digest import digest_of
from caffedb._util.options import check_whole
from caffedb._util.pickling import Arguments, PickledByArguments, public
from caffedb._util.wording import counted, warn
from caffedb.errors import DataError, UsageError

_STATE_VERSION = 1
_SHARE = ("rank", "world_size", "batch_size")


class _Reader(Protocol):
    @property
    def _data(self) -> Dataset: ...


@public
class BatchWithPositions(NamedTuple):
    """What `positions=True` makes of a `Batch`. It is a named tuple."""

    images: Array
    """As in `Batch`."""
    labels: Any
    """As in `Batch`."""
    positions: Indices
    """Where the Reader has these records, as int64."""


@public
class Batches(PickledByArguments):
    """The batches of one epoch, which `Reader.batches` returns."""

    _pickled = """database options transform workers adopts_epoch positions skip_bad elastic
        step first_slot next_step next_first_slot"""
    _derived = ("_schedule",)
    _adopts_epoch = _positions = _skip_bad = _elastic = False
    _may_be_cut_short = True
    _whole_passes = 0
    _step = _next_step = 0
    """How many batches the latest loop has been given, and at how many the next one starts."""
    _first_slot = _next_first_slot = 0
    """For the same two loops: from where the epoch was dealt again, after an elastic resume."""

    def __init__(
        self,
        database: _Reader,
        schedule: Schedule,
        transform: Transform | None,
        workers: int | None,
        *,
        adopts_epoch: bool,
        positions: bool,
        skip_bad: bool,
        elastic: bool,
    ) -> None:
        self._database, self._schedule, self._transform = database, schedule, transform
        if transform is not None and recipe_of(transform, self._data) is None:
            raise TypeError(
                f"transform must be a caffedb.Transform; to use another, give that {AS_AUGMENT}"
            )
        if elastic and not schedule.even:
            raise UsageError('elastic needs ranks that go in step; give even="pad" or even="drop"')
        self._adopts_epoch, self._elastic = adopts_epoch, bool(elastic)
        self._positions, self._skip_bad = bool(positions), bool(skip_bad)
        epoch = self._epoch()
        self._data.check_order(epoch.recipe.channel_order)
        self._workers = epoch.usual_threads if workers is None else check_whole("workers", workers)

    @property
    def _data(self) -> Dataset:
        return self._database._data

    @property
    def _options(self) -> Arguments:
        return asdict(self._schedule)

    @_options.setter
    def _options(self, options: Arguments) -> None:
        self._schedule = Schedule(**options)

    def __len__(self) -> int:
        """This rank's number of batches in the whole epoch, also after `load_state_dict`."""
        return self._schedule.steps(len(self._data))

    def __iter__(self) -> Generator[Any, None, None]:
        """Iterate over the batches, each as a `Batch`. `positions` adds a third item.

        Every loop starts at the first batch, except the next one after `load_state_dict`.
        """
        self._step, self._first_slot = self._next_step, self._next_first_slot
        return self._counted()

    def set_epoch(self, epoch: int) -> None:
        """Give the next loop the order and the random choices of another epoch.

        epoch: its number. If you have just loaded a state of that same epoch, the loop still
            resumes from it.
        """
        schedule = replace(self._schedule, epoch=epoch)
        if schedule == self._schedule:
            return
        if self._may_be_cut_short and self._first_slot and (left := len(self) - self._step):
            warn(
                f"epoch {self._schedule.epoch} was resumed with another world_size or batch_size, "
                f"and is left {counted(left, 'step')} before its end; a loop that counts its own "
                'steps must take that count from state_dict()["step"] after it loads the state'
            )
        self._schedule = schedule
        self._go_to(0, 0)

    def state_dict(self) -> dict[str, Any]:
        """Return a state for your checkpoint, which says how many batches the loop has been given.

        The state also identifies the database and the settings. It can be saved as JSON.
        """
        dealt = {"first_slot": self._first_slot} if self._first_slot else {}
        return {**self._settings(), "step": self._step, **dealt}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop give only the batches that remained, without reading the others.

        state: what `state_dict` returned. If `batches` was given no `epoch`, the state's is used.

        It raises `DataError` if the database has changed, or any setting but `workers`, `positions`
        and `skip_bad`. With `elastic`, the rank, the world size and the batch size may differ too.
        """
        saved, count = self._schedule_of(state), len(self._data)
        step, first, last = state["step"], state.get("first_slot", 0), saved.steps(count)
        if type(first) is not int or not 0 <= first <= count:
            raise DataError(f"the state's first_slot, {first!r}, is not one of {count:,} records")
        if not last - saved.steps(count, first) <= step <= last:
            raise DataError(f"the state is at step {step}, but the epoch has {last} batches")
        self._schedule = replace(self._schedule, epoch=saved.epoch)
        self._go_to(*saved.dealt_again(count, step, first, self._schedule))
        if (self._step, len(self)) != (step, last):
            is_told = correct_lightnings_count(self._step, len(self), was_finished=step == last)
            self._may_be_cut_short = not is_told

    def _schedule_of(self, state: Any) -> Schedule:
        """Raises unless these batches can go on from the state."""
        numbers = ("step", "epoch", *_SHARE)
        if not isinstance(state, Mapping) or any(type(state.get(n)) is not int for n in numbers):
            raise DataError(
                "this is not a state from Batches.state_dict(): it has no step or epoch"
            )
        free = ["epoch"] if self._adopts_epoch else []
        if self._elastic:  # A single process is in step with itself.
            free += [*_SHARE, "even"] if state["world_size"] == 1 else _SHARE
        for name, value in self._settings().items():
            if state.get(name) != value and name not in free:
                values = f" ({state.get(name)!r}, not {value!r})"
                could_deal = name in _SHARE and (state.get("even") or state["world_size"] == 1)
                raise DataError(
                    f"the state was saved with a different {name}"
                    f"{'' if name in ('database', 'transform') else values}; "
                    "make the batches as they were made then, "
                    f"{'give elastic=True and even, ' if could_deal else ''}or restart the epoch"
                )
        theirs: dict[str, Any] = {name: state.get(name) for name in free}
        return replace(self._schedule, **theirs)

    def _set_rank(self, rank: int, world_size: int) -> None:
        old, new = self._schedule, replace(self._schedule, rank=rank, world_size=world_size)
        if new == old:
            return
        point = self._next_step, self._next_first_slot
        if any(point) and world_size != old.world_size and not self._elastic:
            raise DataError(
                f"the state was saved with a different world_size ({old.world_size}, not "
                f"{world_size}); resume with as many processes, give elastic=True, or restart "
                "the epoch"
            )
        self._schedule = new
        self._go_to(*old.dealt_again(len(self._data), *point, new) if any(point) else point)

    def _go_to(self, step: int, first_slot: int) -> None:
        self._step = self._next_step = step
        self._first_slot = self._next_first_slot = first_slot
        self._whole_passes = 0

    def _settings(self) -> dict[str, Any]:
        return {
            "version": _STATE_VERSION,
            "database": self._data.content_digest,
            "transform": self._transform and digest_of(description_of(self._transform)),
            **self._options,
        }

    def _epoch(self) -> Epoch:
        recipe = recipe_of(self._transform, self._data)
        return Epoch(self._data, recipe or AS_STORED, self._schedule)

    def _counted(self) -> Generator[Any, None, None]:
        # Not in __iter__: frameworks make iterators that they never use.
        start, first, last = self._next_step, self._next_first_slot, len(self)
        self._next_step = self._next_first_slot = 0
        slots = self._schedule.remaining(len(self._data), start, first)
        with closing(self._epoch().filled(slots, self._workers, self._skip_bad)) as fillings:
            for step, batch in enumerate(map(self._batch, fillings), start + 1):
                self._step = step
                if step == last and not (start or first):
                    self._count_pass()
                yield batch

    def _batch(self, filling: Filling) -> Batch | BatchWithPositions:
        batch = filling.batch()
        for _, fault in sorted(filling.faults.items()) if filling.faults else ():
            if str(fault) not in self._skipped:
                self._skipped.add(str(fault))
                warn(f"{fault}; skipping this record")
        return BatchWithPositions(*batch, filling.positions) if self._positions else batch

    @cached_property
    def _skipped(self) -> set[str]:
        """The faults that have had their warning. Each names its key."""
        return set()

    def _count_pass(self) -> None:
        self._whole_passes += 1
        if self._whole_passes == 2 and self._schedule.shuffle:
            warn(
                f"this is the second pass with epoch {self._schedule.epoch}, so it had the same "
                "order and the same crops as the first; call set_epoch before each pass"
            )
