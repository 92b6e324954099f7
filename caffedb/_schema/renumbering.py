"""The one way in which the numbers of stored records change, after a merge or a rename."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from caffedb._schema.classes import UNUSED, Classes, Names, composed
from caffedb._schema.target import Moves, Target
from caffedb._util.wording import command, option, quoted, some_of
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
                f"it has {self.kind.instances} of {some_of(named, 10)}, which {option('classes')} "
                "does not have; add each there, or merge it into another class with "
                f"{option('rename', {'OLD': 'NEW'})}"
                + f", or take only the wanted ones with {option('label')}"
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


Renames = Mapping[str | int, str | int]


def renamed(
    kind: Target, old: Names | None, classes: Classes | None, rename: Renames
) -> tuple[Names | None, Renumbering]:
    """The new names, and how to get there. `rename` applies first, and then `classes`."""
    order, renumbering = classes and kind.listed(classes), Renumbering(kind)
    if not kind.has_names(old):
        if order is None:
            return old, replace(renumbering, moves=_by_numbers(kind, rename))
        old, order = order.names, None
        renumbering = replace(
            renumbering,
            remedy=(
                f"for a database without names, {option('classes')} must name every number from 0; "
                "do that first, and then take a subset from the result"
            ),
        )
    assert old is not None
    new = _new_names(kind, old, rename)
    called = dict(enumerate(old)) | dict(sorted(new.items()))
    names, numbers = (
        _merged(called, new, kind.discarded) if order is None else _in_order(kind, called, order)
    )
    if kind.discarded is not None:
        numbers |= {n: kind.discarded for n, name in new.items() if name == UNUSED}
    kind.check_room(range(len(names)))
    # A mask's 255 stays, whatever it is called, unless it is asked to change.
    moves = {
        n: now for n, now in numbers.items() if n != now and (n in new or kind.unnamed([n], ()))
    }
    placed = frozenset(numbers) if classes or moves else None
    return names, replace(renumbering, moves=moves, placed=placed, old_names=called)


def _by_numbers(kind: Target, rename: Renames) -> Moves:
    numbers = {}
    for pair in rename.items():
        try:
            number, now = (Classes(()).label_of(each) for each in pair)
        except DataError:
            raise DataError(
                f"it has no class names, so {option('rename', {pair[0]: pair[1]})} needs two "
                f"numbers; or name all its classes with {option('classes')}"
            ) from None
        kind.check_room([number, now])
        numbers[number] = now
    return numbers


def _new_names(kind: Target, old: Names, rename: Renames) -> dict[int, str]:
    """The new name of each number that gets one. `UNUSED` discards it."""
    known, names = Classes(old), dict[int, str]()
    for given, new in rename.items():
        number, name = known.label_of(given), str(new).strip()
        if number < 0 or not kind.is_a_class(number, old):
            raise DataError(
                f"{quoted(str(given))} is no class, so {option('rename')} cannot change it"
            )
        if not name or number in names:
            raise DataError(f"{option('rename')} must give {quoted(str(given))} one new name")
        names[number] = name
    for number, name in names.items():
        if same := known.labels_of(name):
            # It may be spelt in another way, as a synset is.
            names[number] = old[same[0]] if kind.is_a_class(same[0], old) else UNUSED
        elif kind.discarded is not None and name == str(kind.discarded):
            names[number] = UNUSED
        elif name.isdecimal() and not any(map(str.isdecimal, old)):
            raise DataError(
                f"its classes have names, so {option('rename')} needs one in the place of {name}; "
                f"to give them other numbers, list them in that order for {option('classes')}"
            )
    return names


def _merged(
    names: Mapping[int, str], renamed: Mapping[int, str], fixed: int | None
) -> tuple[Names, dict[int, int]]:
    """A class that is given another's name joins it there. The later ones move up, but `fixed`."""
    holders: dict[str, int] = {}
    for number in sorted(names, key=renamed.__contains__):
        holders.setdefault(composed(names[number]), number)
    homes = {n: holders[composed(name)] if n in renamed else n for n, name in names.items()}
    kept = [n for n, home in homes.items() if n == home and renamed.get(n) != UNUSED]
    while kept and names[kept[-1]] == UNUSED:
        kept.pop()
    places = {number: number if number == fixed else place for place, number in enumerate(kept)}
    numbers = {n: places[home] for n, home in homes.items() if names[n] != UNUSED}
    placed = {place: names[number] for number, place in places.items()}
    return tuple(placed.get(n, UNUSED) for n in range(max(placed, default=-1) + 1)), numbers


def _in_order(
    kind: Target, names: Mapping[int, str], order: Classes
) -> tuple[Names, dict[int, int]]:
    numbers = {}
    for number, name in names.items():
        found = [] if name == UNUSED else order.labels_of(name)
        if number in found or not kind.is_a_class(number, [names[0]]):
            numbers[number] = number  # Names may repeat, and then only places tell them apart.
        elif found:
            numbers[number] = order.only_label_of(name)
            if numbers[number] == kind.discarded:
                raise DataError(
                    f"{option('classes')} gives {quoted(name)} the number {kind.discarded}, which "
                    f"stands for no class among {kind.plural}; give it another, or drop it with "
                    f"{option('rename')} " + command(f"{name}={kind.discarded}")
                )
    return order.names, numbers
