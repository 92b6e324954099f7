"""Put a source's records in the order of a build, and give them keys."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

from caffedb._format.arrays import Indices
from caffedb._loading.order import permutation
from caffedb._schema import Schema
from caffedb._store.keys import named_key, numbered_keys
from caffedb._util.threads import ranges_of
from caffedb._util.wording import located
from caffedb.sources._base import Block, Positions, Source, differs_on_worker, label_record


@dataclass(frozen=True)
class RecordSequence:
    """A sequence numbers its records from 0. A position is a record's place in the source."""

    source: Source
    seed: int | None = None
    """The seed of the shuffle, or None to keep the source's order."""
    limit: int | None = None
    has_targets: bool = False
    """Whether each record has a second one, for a label database."""
    first_key: tuple[int, int] | None = None
    """The first key's number and width, for records that follow others."""

    def __post_init__(self) -> None:
        if self.seed is not None:
            object.__setattr__(self, "source", self.source.out_of_order())

    def __len__(self) -> int:
        return min(len(self.source), self.limit or len(self.source))

    @property
    def schemas(self) -> list[Schema]:
        """The schema of the images, and then that of any targets."""
        images, targets = self.source.schema, self.source.targets
        if not self.has_targets or targets is None:
            return [images]
        return [replace(images, kind=images.target), targets]

    @property
    def key_digits(self) -> int:
        """The digits of a key: those that the source asks for, or more to sort as numbers."""
        return max(self.source.key_digits, len(str(len(self) - 1)))

    def place(self, number: int) -> str:
        return self.source.place(self._positions(range(number, number + 1))[0])

    def block(self, numbers: range) -> Block:
        """Make these records, with their keys and targets. Its `skipped` goes by number."""
        positions = self._positions(numbers)
        first, digits = self.first_key or (0, self.key_digits)
        # A database keeps its keys only for a range, so a list makes it give names for new ones.
        block = self.source.records(list(positions) if self.first_key else positions)
        if block.needs_labels_out and not self.has_targets:
            raise block.needs_labels_out
        kept: range | list[int] = range(first + numbers.start, first + numbers.stop)
        if block.skipped:  # As in Caffe, a skipped record leaves a gap in the numbers.
            places = dict(zip(positions, numbers, strict=True))
            kept = [first + number for at, number in places.items() if at not in block.skipped]
            block = replace(block, skipped={places[at]: why for at, why in block.skipped.items()})
        if block.keys is None or self.seed is not None or self.first_key:
            keys = numbered_keys(kept, digits)
            named = keys if block.names is None else list(map(named_key, keys, block.names))
            block = replace(block, keys=named)
        if self.has_targets and block.targets is None:
            with located(self.source.name):
                return replace(block, targets=list(map(label_record, block.values)))
        return block

    def files_version(self, numbers: range | None = None) -> int:
        """Return a number that changes with the files of these records, or of all."""
        pieces = ranges_of(range(len(self)) if numbers is None else numbers, 65536)
        return sum(self.source.files_version(self._positions(piece)) for piece in pieces)

    def reopener(self) -> "Callable[[], RecordSequence]":
        """Return a function that pickles, and that opens these records on another machine."""
        rest = [getattr(self, field.name) for field in fields(self)[1:]]
        return partial(_reopen, self.source.reopener(), self.source.fingerprint, *rest)

    def _positions(self, numbers: range) -> Positions:
        if self.seed is None:
            return numbers
        return list(self._shuffled[numbers.start : numbers.stop].tolist())

    @cached_property
    def _shuffled(self) -> Indices:
        return permutation(len(self.source), self.seed or 0)


def _reopen(reopen: Callable[[], Source], fingerprint: str | None, *rest: Any) -> RecordSequence:
    if (source := reopen()).fingerprint != fingerprint:
        raise differs_on_worker(source.name)
    return RecordSequence(source, *rest)
