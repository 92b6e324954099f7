"""Keep a training loop's place in its epochs, and save and restore that place."""

import sys
import traceback
from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.opening import DatasetHolder
from caffedb._format.arrays import Array, Indices
from caffedb._loading.order import Schedule
from caffedb._loading.recipe import AS_AUGMENT, AS_STORED, Recipe
from caffedb._loading.render import Batch, Epoch, Rendering
from caffedb._loading.transform import Transform, description_of, recipe_of, settings_of
from caffedb._loading.validation import validate_recipe
from caffedb._util.checks import MAX_SEED, check_whole
from caffedb._util.persistence import Arguments, PickledByArguments, digest_of, public
from caffedb._util.threads import cores_for_a_rank
from caffedb._util.wording import counted, warn
from caffedb.errors import DataError, UsageError

_STATE_VERSION = 1
_SHARE = ("rank", "world_size", "batch_size")
_DRAWN_SEEDS = 2**31 - 1  # Any reader of JSON keeps these whole.
_MOST_PEEKS = 3


@public
class BatchWithPositions(NamedTuple):
    """With `positions=True`, this named tuple takes the place of a `Batch`."""

    images: Array
    """As in `Batch`."""
    labels: Any
    """As in `Batch`."""
    positions: Indices
    """Where the Reader has these records, as int64."""


@public
class Batches(PickledByArguments):
    """`Reader.batches` returns these. Each loop over them is one epoch."""

    _pickled = """database options transform workers positions skip_bad elastic adopts_epoch
        adopts_seed seed_is_drawn epoch_is_set has_begun has_ended step first_slot next_step
        next_first_slot peeks stale_steps used_epoch"""
    _derived = ("_schedule", "_open_loop")
    _positions = _skip_bad = _elastic = False
    _ranks_on_host = 1

    # Who decides the seed and the epoch.
    _adopts_epoch = _adopts_seed = False  # The caller gave none, so a state brings its own.
    _seed_is_drawn = False  # No other process knows it.
    _epoch_is_set = False  # The caller counts the epochs, with `set_epoch`.

    # Where the latest loop is. After an elastic resume, the epoch is dealt from a later slot on.
    _step = _first_slot = 0
    _has_begun = _has_ended = False
    _peeks = 0  # This many loops in a row have had only one batch.
    _open_loop: object = None  # It stands for the loop that began last, until that is closed.
    _used_epoch = 0  # The highest epoch of the loops that have run inside this one.
    _stale_steps: tuple[int, ...] = ()  # A loop stops here if it ignores an elastic resume.

    # Where the next loop starts, if it stays in this epoch.
    _next_step = _next_first_slot = 0

    def __init__(
        self,
        database: DatasetHolder,
        schedule: Schedule,
        transform: Transform | None,
        workers: int | None,
        *,
        adopts_epoch: bool,
        adopts_seed: bool,
        positions: bool,
        skip_bad: bool,
        elastic: bool,
    ) -> None:
        self._database, self._schedule, self._transform = database, schedule, transform
        if transform is not None and recipe_of(transform, self._data) is None:
            raise TypeError(
                f"transform must be a caffedb.Transform; to use another, give that {AS_AUGMENT}"
            )
        if elastic and schedule.even not in ("pad", "drop"):
            raise UsageError('elastic needs ranks that go in step; give even="pad" or even="drop"')
        self._adopts_epoch, self._adopts_seed = adopts_epoch, adopts_seed
        self._positions, self._skip_bad = bool(positions), bool(skip_bad)
        self._elastic = bool(elastic)
        self._workers = None if workers is None else check_whole("workers", workers)
        schedule.check_even(len(self._data))
        if transform is not None:
            validate_recipe(settings_of(transform), self._data)

    @property
    def _data(self) -> Dataset:
        return self._database._data

    @property
    def _recipe(self) -> Recipe:
        return recipe_of(self._transform, self._data) or AS_STORED

    @property
    def _options(self) -> Arguments:
        return asdict(self._schedule)

    @_options.setter
    def _options(self, options: Arguments) -> None:
        self._schedule = Schedule(**options)

    def __len__(self) -> int:
        """Return this rank's number of batches in the whole epoch, also after `load_state_dict`."""
        return self._schedule.steps(len(self._data))

    def __iter__(self) -> Generator[Any, None, None]:
        """Iterate over one epoch of batches, each as a `Batch`. `positions` adds a third item.

        Each loop takes the next epoch, even if the one before it was left early. It starts at the
        first batch, unless you have just called `load_state_dict`. Among several ranks, a peek at
        one batch uses nothing up, so that one rank may peek alone, up to three times in a row.
        Taking an epoch's last batch is no peek.
        """
        return self._loop(self._open_loop)

    def _loop(self, earlier_loop: object) -> Generator[Any, None, None]:
        """Yield an epoch. Nothing happens before the first batch, as some iterators go unused."""
        # An open loop that began after this one was made runs beside it, as in zip(train, train).
        if self._open_loop in (None, earlier_loop):
            self._undo_peek(self._schedule.world_size)
        if self._has_begun:
            self._start_epoch(max(self._schedule.epoch, self._used_epoch) + 1)
        start, first = self._step, self._first_slot = self._next_step, self._next_first_slot
        self._next_step = self._next_first_slot = 0
        self._has_begun, self._peeks, earlier_peeks = True, 0, self._peeks
        schedule, recipe, threads = self._schedule, self._recipe, self._workers
        epoch = Epoch(recipe.with_decoding(self._data), recipe, schedule)
        if threads is None:
            threads = epoch.default_threads(cores_for_a_rank(self._ranks_on_host))
        parts = schedule.remaining(len(self._data), start, first)
        self._open_loop = this_loop = object()
        try:
            with closing(epoch.render(parts, threads, self._skip_bad)) as rendered:
                for step, batch in enumerate(starmap(self._batch, rendered), start + 1):
                    if self._has_begun and self._schedule.epoch != schedule.epoch:
                        self._return_to(schedule.epoch, first)
                    self._step = step
                    self._peeks = earlier_peeks + 1 if step == start + 1 else 0
                    yield batch
        finally:  # `zip` and `islice` leave a loop after its last batch, without asking for more.
            is_unnamed = self._adopts_epoch and not self._epoch_is_set
            self._has_ended = is_unnamed and self._step == len(self)
            if self._open_loop is this_loop:
                self._open_loop = None

    def set_epoch(self, epoch: int) -> None:
        """Give the next loop the order and the random choices of this epoch.

        epoch: its number. If you have just loaded a state of that same epoch, the loop still
            resumes from it.
        """
        if not (self._has_begun or self._epoch_is_set):
            self._give_up_drawn_seed()
        self._epoch_is_set = True
        if check_whole("epoch", epoch, most=MAX_SEED) != self._schedule.epoch:
            self._start_epoch(epoch)
        else:
            self._undo_peek(self._schedule.world_size)
            self._go_to(self._next_step, self._next_first_slot)

    def state_dict(self) -> dict[str, Any]:
        """Return a state for your checkpoint, which says how many batches the loop has been given.

        The state also identifies the database and the settings. It can be saved as JSON.
        """
        optional = {"first_slot": self._first_slot, "has_ended": self._has_ended}
        return self._settings() | {"step": self._step} | {n: v for n, v in optional.items() if v}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop give only the batches that remained, without reading the others.

        state: what `state_dict` returned. It brings its `epoch`, `seed` and `even`, unless you gave
            those to `batches`. One that was taken between two loops goes on with the next epoch,
            unless its run named the epochs itself.

        It raises `DataError` if the database has changed, or any setting but `workers`, `positions`
        and `skip_bad`. With `elastic`, the rank, the world size and the batch size may differ too.
        A loop that counts its steps must then go on from `state_dict()["step"]`. If its old count
        ends it early, the next epoch raises `UsageError`.
        """
        saved, count = self._schedule_of(state), len(self._data)
        step, first, last = state["step"], state.get("first_slot", 0), saved.steps(count)
        if type(first) is not int or not 0 <= first <= count:
            raise DataError(f"the state's first_slot, {first!r}, is not one of {count:,} records")
        if not last - saved.steps(count, first) <= step <= last:
            raise DataError(f"the state is at step {step}, but the epoch has {last} batches")
        even = self._schedule.even if saved.world_size == 1 else saved.even
        self._schedule = replace(self._schedule, epoch=saved.epoch, seed=saved.seed, even=even)
        self._resume(saved, step, first)
        self._seed_is_drawn, self._peeks = False, 0
        self._has_ended = bool(state.get("has_ended"))
        self._has_begun = self._has_ended and self._adopts_epoch
        is_redealt = (self._step, len(self)) != (step, last)
        if is_redealt and _correct_lightning(self._step, len(self), was_finished=step == last):
            self._stale_steps = ()

    def _schedule_of(self, state: Any) -> Schedule:
        """Return the schedule of a state, or raise unless these batches can go on from it."""
        numbers = ("step", "epoch", *_SHARE)
        if not isinstance(state, Mapping) or any(type(state.get(n)) is not int for n in numbers):
            raise DataError(
                "this is not a state from Batches.state_dict(): it has no step or epoch"
            )
        is_alone = state["world_size"] == 1
        may_differ = {
            "epoch": self._adopts_epoch,
            "seed": self._adopts_seed,
            "even": self._schedule.even == "split" or is_alone,
            **dict.fromkeys(_SHARE, self._elastic),
        }
        for name, value in self._settings().items():
            if state.get(name) != value and not may_differ.get(name):
                raise _state_mismatch(state, name, value)
        saved: dict[str, Any] = {name: state.get(name) for name in may_differ}
        return replace(self._schedule, **saved)

    def _draw_seed(self, draw: Callable[[int], int]) -> None:
        """Take a random seed, or batches that are made anew for each epoch would all be alike."""
        if self._schedule.shuffle or self._recipe.is_random:
            self._schedule = replace(self._schedule, seed=draw(_DRAWN_SEEDS))
            self._seed_is_drawn = True

    def _give_up_drawn_seed(self) -> None:
        """Go back to seed 0, for a caller that names an epoch or has other ranks to agree with."""
        if self._seed_is_drawn:
            self._schedule, self._seed_is_drawn = replace(self._schedule, seed=0), False

    def _has_peeked(self, world_size: int) -> bool:
        """Return whether the latest loop took one batch, which other ranks may not have done."""
        if not (world_size > 1 and self._has_begun and 0 < self._peeks <= _MOST_PEEKS):
            return False
        # All ranks must give one answer, so they go by the last, which has the fewest batches.
        last_rank = replace(self._schedule, rank=self._schedule.world_size - 1)
        return self._step < last_rank.steps(len(self._data))

    def _undo_peek(self, world_size: int) -> None:
        if self._has_peeked(world_size):
            self._go_to(self._step - 1, self._first_slot)

    def _return_to(self, epoch: int, first_slot: int) -> None:
        """Go back to a loop inside which another has run. Only a peek leaves its epoch unused."""
        if not self._has_peeked(self._schedule.world_size):
            self._used_epoch = max(self._used_epoch, self._schedule.epoch)
        self._schedule, self._first_slot = replace(self._schedule, epoch=epoch), first_slot

    def _start_epoch(self, epoch: int) -> None:
        if self._step in self._stale_steps and (left := len(self) - self._step) > 0:
            raise UsageError(
                f"epoch {self._schedule.epoch} was resumed with another world_size or batch_size, "
                f"and is left {counted(left, 'step')} before its end; a loop that counts its own "
                'steps must take that count from state_dict()["step"] after it loads the state'
            )
        self._schedule, self._stale_steps = replace(self._schedule, epoch=epoch), ()
        self._go_to(0, 0)

    def _set_rank(self, rank: int, world_size: int) -> None:
        old, new = self._schedule, replace(self._schedule, rank=rank, world_size=world_size)
        if new == old:
            return
        new.check_even(len(self._data))
        self._undo_peek(world_size)
        point, flags = (self._next_step, self._next_first_slot), (self._has_begun, self._has_ended)
        if any(point) and world_size != old.world_size and not self._elastic:
            raise DataError(
                f"the state was saved with a different world_size ({old.world_size}, not "
                f"{world_size}); resume with as many processes, give elastic=True, or restart "
                "the epoch"
            )
        self._schedule = new
        self._go_to(0, 0)
        if any(point):
            self._resume(old, *point)
        (self._has_begun, self._has_ended), self._peeks = flags, 0

    def _resume(self, saved: Schedule, step: int, first_slot: int) -> None:
        """Go to the point of the epoch that another schedule had reached."""
        count = len(self._data)
        self._go_to(*saved.translate(count, step, first_slot, self._schedule))
        lengths = (len(self), saved.steps(count)) if self._first_slot != first_slot else ()
        self._stale_steps = tuple(self._step + max(length - step, 0) for length in lengths)

    def _go_to(self, step: int, first_slot: int) -> None:
        self._step = self._next_step = step
        self._first_slot = self._next_first_slot = first_slot
        self._has_begun = self._has_ended = False
        self._used_epoch = 0

    def _settings(self) -> dict[str, Any]:
        return {
            "version": _STATE_VERSION,
            "database": self._data.content_digest,
            "transform": self._transform and digest_of(description_of(self._transform)),
            **self._options,
        }

    def _batch(self, rendering: Rendering, rows: range) -> Batch | BatchWithPositions:
        batch = rendering.batch(rows)
        for row in rows if rendering.faults else ():
            if (fault := rendering.faults.get(row)) and str(fault) not in self._skipped:
                self._skipped.add(str(fault))
                warn(f"{fault}; skipping this record")
        return BatchWithPositions(*batch, rendering.positions(rows)) if self._positions else batch

    @cached_property
    def _skipped(self) -> set[str]:
        """The faults that have had their warning. Each names its key."""
        return set()


def _state_mismatch(state: Mapping[str, Any], name: str, value: object) -> DataError:
    values = "" if name in ("database", "transform") else f" ({state.get(name)!r}, not {value!r})"
    remedy = "make the batches as they were made then"
    if name in ("epoch", "seed"):
        remedy = f"leave out {name}="
    elif name in _SHARE and (state.get("even") in ("pad", "drop") or state["world_size"] == 1):
        remedy += ", give elastic=True and even"
    return DataError(
        f"the state was saved with a different {name}{values}; {remedy}, or restart the epoch"
    )


def _correct_lightning(step: int, steps: int, *, was_finished: bool) -> bool:
    """Keep Lightning in step after an elastic resume. Return whether it is the one that loads.

    It restores its own count of an epoch's steps, and ends the epoch when that count reaches the
    loader's length. It has no interface to change the count, so its loop is found on the stack.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_name == "_load_combined_loader_states":
            break
    else:
        return False
    loop = frame.f_locals["self"]
    # A longer loader beside this one, or limit_train_batches, may be what ends its epochs.
    loaders = loop._combined_loader
    if (min if loaders._mode == "min_size" else max)(loaders.limits) == steps:
        count = loop.epoch_loop.batch_progress.current
        change = step - count.ready
        for name in ("ready", "started", "processed", "completed"):
            setattr(count, name, getattr(count, name) + change)
        if step == steps and not was_finished:
            warn(
                "the rest of the resumed epoch is too short for a batch, so Lightning leaves out "
                "its validation and its step of the scheduler; resume from another checkpoint"
            )
    return True
