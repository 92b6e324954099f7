"""The one way in which the numbers of stored records change, after a merge or a rename."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from caffedb._schema.classes import UNUSED
from caffedb._schema.target import Moves, Target
from caffedb._util.wording import quoted, some_of
from caffedb.errors import DataError


@dataclass(frozen=True)
class Renumbering:
    kind: Target
    """Of the numbers that change."""
    moves: Moves = field(default_factory=dict)
    placed: frozenset[int] | None = None
    """The old numbers that have a place among the new names. None lets all pass."""
    old_names: Mapping[int, str] = field(default_factory=dict)
    remedy: str = "`caffedb copy --rename NUMBER=NAME` gives it one"
    """For a number that has no name."""

    def __bool__(self) -> bool:
        return bool(self.moves) or self.placed is not None

    def check(self, numbers: Iterable[int]) -> None:
        """Raises unless each of these old numbers has its place."""
        if self.placed is None:
            return
        left = self.kind.unnamed((number for number in numbers if number not in self.placed), ())
        names = [self.old_names.get(number, UNUSED) for number in left]
        if named := [quoted(name) for name in names if name != UNUSED]:
            raise DataError(
                f"it has {self.kind.instances} of {some_of(named, 10)}, which --classes does not "
                "have; add each there, or merge it into another class with --rename OLD=NEW"
                + ", or take only the wanted ones with --label"
                * (self.kind.discarded is None)
            )
        if left:
            raise DataError(
                f"it uses the number {some_of(left, 10)}, which has no name; {self.remedy}"
            )

    def applied(self, record: bytes) -> bytes:
        """A record that keeps its numbers keeps its bytes."""
        self.check(numbers := self.kind.count([record]))
        changes = numbers.keys() & self.moves if self.kind.holds_classes else self.moves
        return self.kind.renumbered(record, self.moves) if changes else record
