"""Decide which record comes when, and with which random numbers."""

from dataclasses import dataclass

import numpy as np

from caffedb._format.arrays import Array, Indices, as_indices
from caffedb._util.checks import MAX_SEED, check_choice, check_whole
from caffedb._util.wording import counted
from caffedb.errors import UsageError

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)


def permutation(count: int, seed: int, epoch: int = 0) -> Indices:
    """Return a shuffle of `range(count)` that depends on its arguments alone."""
    words = np.array([seed, epoch], "<u8").view("<u4")
    # NumPy promises never to change RandomState's stream; Generator's may differ by release.
    return np.random.RandomState(words).permutation(count).astype(np.int64, copy=False)


@dataclass
class Schedule:
    """A schedule is one rank's share of an epoch, whose slots are dealt to the ranks in turn.

    Loader states have the names of these fields.
    """

    batch_size: int
    shuffle: bool
    seed: int
    epoch: int
    rank: int
    world_size: int
    even: str | None
    drop_last: bool

    def __post_init__(self) -> None:
        """Validate the fields, and make them plain Python values that JSON can hold."""
        check_choice("even", self.even, ("split", "pad", "drop", None))
        self.world_size = check_whole("world_size", self.world_size, least=1)
        self.batch_size = check_whole("batch_size", self.batch_size, least=1)
        self.seed = check_whole("seed", self.seed, most=MAX_SEED)
        self.epoch = check_whole("epoch", self.epoch, most=MAX_SEED)
        self.rank = check_whole("rank", self.rank, most=self.world_size - 1)
        self.shuffle, self.drop_last = bool(self.shuffle), bool(self.drop_last)

    def check_even(self, count: int) -> None:
        """Raise if the ranks should have as many batches each, but cannot."""
        is_uneven = self.even == "split" and count % self.world_size and not self.drop_last
        if is_uneven and (self.batch_size == 1 or count < self.world_size):
            raise UsageError(
                f"{self.world_size} ranks cannot each get the same number of batches of "
                f"{self.batch_size} from {counted(count, 'record')}, so they would wait for each "
                'other for ever; give even="pad" to repeat a few records, even="drop" to leave '
                "them out, or even=None if the ranks do not wait for each other"
            )

    def slots(self, count: int, first: int = 0) -> range:
        """Return this rank's slots, if those from `first` on are dealt."""
        if self.even == "pad":
            count += (first - count) % self.world_size
        elif self.even == "drop" or (self.even == "split" and self.drop_last):
            count -= (count - first) % self.world_size
        share = range(first + self.rank, count, self.world_size)
        return share[: len(share) - len(share) % self.batch_size] if self.drop_last else share

    def steps(self, count: int, first: int = 0) -> int:
        return -(-len(self.slots(count, first)) // self.batch_size) + self._splits(count)

    def _splits(self, count: int) -> bool:
        """Return whether this rank halves its last batch, because another has one more record."""
        share, extra = divmod(count, self.world_size)
        is_short = self.even == "split" and 0 < extra <= self.rank and not self.drop_last
        return is_short and share % self.batch_size == 0

    def remaining(self, count: int, step: int, first: int = 0) -> list[range]:
        """Return the slots after `step` batches, in ranges that each start a batch.

        Steps are counted so that the last ends the epoch.
        """
        if (steps_left := self.steps(count) - step) <= 0:
            return []
        share, taken = self.slots(count, first), self.steps(count, first) - steps_left
        cut = len(share) - self.batch_size // 2 if self._splits(count) else len(share)
        return [part for part in (share[:cut][taken * self.batch_size :], share[cut:]) if part]

    def translate(self, count: int, step: int, first: int, new: "Schedule") -> tuple[int, int]:
        """Return the same point of the epoch as the `new` schedule's step and first slot."""
        if (self.world_size, self.batch_size) == (new.world_size, new.batch_size):
            return step, first
        if not (remaining := self.remaining(count, step, first)):
            return new.steps(count), 0
        first = remaining[0][0] - self.rank  # The ranks go in step.
        return new.steps(count) - new.steps(count, first), first

    def positions(self, count: int, slots: range) -> Indices:
        """Return the position of the record in each slot. Padding starts the order again."""
        wrapped = as_indices(slots)
        if slots and slots[-1] >= count:
            wrapped %= count
        return permutation(count, self.seed, self.epoch)[wrapped] if self.shuffle else wrapped

    def draws(self, slots: range, per_slot: int) -> Array:
        """Return uniform numbers that depend on the seed, the epoch and the slot alone."""
        if not per_slot:
            return np.empty((len(slots), 0))
        stream = _mix(
            _mix(np.array([self.seed], np.uint64) + _GOLDEN_GAMMA) ^ np.uint64(self.epoch)
        )
        counters = as_indices(slots)[:, None] * per_slot + np.arange(1, per_slot + 1)
        bits = _mix(stream + counters.astype(np.uint64) * _GOLDEN_GAMMA)
        return (bits >> np.uint64(11)) / 2.0**53


def _mix(words: Array) -> Array:
    """Apply SplitMix64's output function, which needs no other slot's numbers."""
    words = (words ^ words >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    words = (words ^ words >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    mixed: Array = words ^ words >> np.uint64(31)
    return mixed
