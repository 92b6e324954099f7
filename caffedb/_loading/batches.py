"""The batches that a training loop goes over, and how far it has come."""

from collections.abc import Callable, Generator, Mapping
from contextlib import closing
from dataclasses import asdict, replace
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple, Protocol

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Indices
from caffedb._loading.augment import AS_AUGMENT
from caffedb._loading.epoch import Epoch
from caffedb._loading.lightning import correct_lightnings_count
from caffedb._loading.order import Schedule
from caffedb._loading.recipe import AS_STORED
from caffedb._loading.render import Batch, Rendering
from caffedb._loading.suitability import check_suits
from caffedb._loading.transform import Transform, description_of, recipe_of, settings_of
from caffedb._util.checks import MAX_SEED, check_whole
from caffedb._util.digest import digest_of
from caffedb._util.pickling import Arguments, PickledByArguments, public
from caffedb._util.threads import cores_for_a_rank
from caffedb._util.wording import counted, warn
from caffedb.errors import DataError, UsageError

_STATE_VERSION = 1
_SHARE = ("rank", "world_size", "batch_size")
_DRAWN_SEEDS = 2**31 - 1  # Any reader of JSON keeps these whole.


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
    """The batches that `Reader.batches` returns. Each loop over them is one epoch."""

    _pickled = """database options transform workers positions skip_bad elastic adopts_epoch
        adopts_seed seed_is_drawn epoch_is_set has_begun has_ended step first_slot next_step
        next_first_slot"""
    _derived = ("_schedule",)
    _positions = _skip_bad = _elastic = False
    _adopts_epoch = _adopts_seed = False
    """Whether the caller left it open, so that a state brings its own."""
    _seed_is_drawn = False
    """Whether the seed is a random one, which no other process knows."""
    _has_begun = False
    """Whether a loop has used this epoch, so that the next takes another."""
    _epoch_is_set = _has_ended = False
    """Whether the caller counts the epochs, and otherwise whether the latest loop is over."""
    _step = _next_step = 0
    """How many batches the latest loop has been given, and at how many the next one starts."""
    _first_slot = _next_first_slot = 0
    """For the same two loops: from where the epoch was dealt again, after an elastic resume."""
    _may_be_cut_short = True
    _ranks_on_host = 1

    def __init__(
        self,
        database: _Reader,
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
            check_suits(settings_of(transform), self._data)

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
        """Iterate over one epoch of batches, each as a `Batch`. `positions` adds a third item.

        Each loop takes the next epoch, even if the one before it was left early. It starts at the
        first batch, unless you have just called `load_state_dict`.
        """
        # All this waits for the first batch, because frameworks make iterators that they never use.
        if self._has_begun:
            self._start(self._schedule.epoch + 1)
        start, first = self._step, self._first_slot = self._next_step, self._next_first_slot
        self._next_step = self._next_first_slot = 0
        self._has_begun = True
        recipe = recipe_of(self._transform, self._data) or AS_STORED
        epoch, threads = Epoch(recipe.reading(self._data), recipe, self._schedule), self._workers
        if threads is None:
            threads = epoch.usual_threads(cores_for_a_rank(self._ranks_on_host))
        parts = self._schedule.remaining(len(self._data), start, first)
        try:
            with closing(epoch.filled(parts, threads, self._skip_bad)) as filled:
                for step, batch in enumerate(starmap(self._batch, filled), start + 1):
                    self._step = step
                    yield batch
        finally:  # `zip` and `islice` leave a loop after its last batch, without asking for more.
            is_unnamed = self._adopts_epoch and not self._epoch_is_set
            self._has_ended = is_unnamed and self._step == len(self)

    def set_epoch(self, epoch: int) -> None:
        """Give the next loop the order and the random choices of this epoch.

        epoch: its number. If you have just loaded a state of that same epoch, the loop still
            resumes from it.
        """
        if not (self._has_begun or self._epoch_is_set):
            self._give_up_drawn_seed()
        self._epoch_is_set = True
        if check_whole("epoch", epoch, most=MAX_SEED) != self._schedule.epoch:
            self._start(epoch)
        else:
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
        """
        saved, count = self._schedule_of(state), len(self._data)
        step, first, last = state["step"], state.get("first_slot", 0), saved.steps(count)
        if type(first) is not int or not 0 <= first <= count:
            raise DataError(f"the state's first_slot, {first!r}, is not one of {count:,} records")
        if not last - saved.steps(count, first) <= step <= last:
            raise DataError(f"the state is at step {step}, but the epoch has {last} batches")
        even = self._schedule.even if saved.world_size == 1 else saved.even
        self._schedule = replace(self._schedule, epoch=saved.epoch, seed=saved.seed, even=even)
        self._go_to(*saved.dealt_again(count, step, first, self._schedule))
        self._seed_is_drawn = False
        self._has_ended = bool(state.get("has_ended"))
        self._has_begun = self._has_ended and self._adopts_epoch
        if (self._step, len(self)) != (step, last):
            is_told = correct_lightnings_count(self._step, len(self), was_finished=step == last)
            self._may_be_cut_short = not is_told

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
                values = f" ({state.get(name)!r}, not {value!r})"
                could_deal = name in _SHARE and (state.get("even") in ("pad", "drop") or is_alone)
                remedy = "make the batches as they were made then"
                raise DataError(
                    f"the state was saved with a different {name}"
                    f"{'' if name in ('database', 'transform') else values}; "
                    f"{f'leave out {name}=' if name in ('epoch', 'seed') else remedy}, "
                    f"{'give elastic=True and even, ' if could_deal else ''}or restart the epoch"
                )
        theirs: dict[str, Any] = {name: state.get(name) for name in may_differ}
        return replace(self._schedule, **theirs)

    def _draw_seed(self, draw: Callable[[int], int]) -> None:
        """Batches that are made anew for each epoch would otherwise all be the same."""
        recipe = recipe_of(self._transform, self._data) or AS_STORED
        if self._schedule.shuffle or recipe.is_random:
            self._schedule = replace(self._schedule, seed=draw(_DRAWN_SEEDS))
            self._seed_is_drawn = True

    def _give_up_drawn_seed(self) -> None:
        """Whoever names an epoch, or has other ranks to agree with, needs the usual seed."""
        if self._seed_is_drawn:
            self._schedule, self._seed_is_drawn = replace(self._schedule, seed=0), False

    def _start(self, epoch: int) -> None:
        if self._may_be_cut_short and self._first_slot and (left := len(self) - self._step):
            warn(
                f"epoch {self._schedule.epoch} was resumed with another world_size or batch_size, "
                f"and is left {counted(left, 'step')} before its end; a loop that counts its own "
                'steps must take that count from state_dict()["step"] after it loads the state'
            )
        self._schedule = replace(self._schedule, epoch=epoch)
        self._go_to(0, 0)

    def _set_rank(self, rank: int, world_size: int) -> None:
        old, new = self._schedule, replace(self._schedule, rank=rank, world_size=world_size)
        if new == old:
            return
        new.check_even(len(self._data))
        point, flags = (self._next_step, self._next_first_slot), (self._has_begun, self._has_ended)
        if any(point) and world_size != old.world_size and not self._elastic:
            raise DataError(
                f"the state was saved with a different world_size ({old.world_size}, not "
                f"{world_size}); resume with as many processes, give elastic=True, or restart "
                "the epoch"
            )
        self._schedule = new
        self._go_to(*old.dealt_again(len(self._data), *point, new) if any(point) else point)
        self._has_begun, self._has_ended = flags

    def _go_to(self, step: int, first_slot: int) -> None:
        self._step = self._next_step = step
        self._first_slot = self._next_first_slot = first_slot
        self._has_begun = self._has_ended = False

    def _settings(self) -> dict[str, Any]:
        return {
            "version": _STATE_VERSION,
            "database": self._data.content_digest,
            "transform": self._transform and digest_of(description_of(self._transform)),
            **self._options,
        }

    def _batch(self, rendering: Rendering, rows: range) -> Batch | BatchWithPositions:
        batch = rendering.batch(rows)
        for fault in filter(None, map(rendering.faults.get, rows)) if rendering.faults else ():
            if str(fault) not in self._skipped:
                self._skipped.add(str(fault))
                warn(f"{fault}; skipping this record")
        return BatchWithPositions(*batch, rendering.positions(rows)) if self._positions else batch

    @cached_property
    def _skipped(self) -> set[str]:
        """The faults that have had their warning. Each names its key."""
        return set()
