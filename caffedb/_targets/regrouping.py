"""Naming, renaming, merging and renumbering the classes of records that are already stored."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from caffedb._image.mask import IGNORED
from caffedb._targets import CLASS, MASK, VECTOR, TargetKind
from caffedb._targets.kind import Renumbering
from caffedb._targets.meaning import Meaning
from caffedb._targets.names import UNUSED, Classes, Names, composed
from caffedb._util.digest import digest_of
from caffedb._util.wording import command, quoted, some_of
from caffedb.errors import DataError

Renames = Mapping[str | int, str | int]


@dataclass(frozen=True)
class Regrouping:
    kind: TargetKind
    """Of the numbers that change. For the label field of any database, that is `CLASS`."""
    meaning: Meaning = Meaning()  # noqa: RUF009 (it is frozen)
    """Of the new database."""
    renumbering: Renumbering = field(default_factory=dict)
    placed: frozenset[int] | None = None
    """The old numbers that have a place among the new names. None lets all pass."""
    old_names: Mapping[int, str] = field(default_factory=dict)
    remedy: str = ""
    """For a number that has no name."""

    @property
    def description(self) -> str:
        names = self.meaning.names, self.meaning.label_names
        return digest_of((self.kind.name, names, sorted(self.renumbering.items())))

    def new_numbers(self, numbers: Iterable[int]) -> Collection[int]:
        return {self.renumbering.get(number, number) for number in numbers}

    def check(self, numbers: Iterable[int]) -> None:
        """Raises unless each of these old numbers has its place."""
        if self.placed is None:
            return
        left = self.kind.unnamed((number for number in numbers if number not in self.placed), ())
        names = [self.old_names.get(n, UNUSED) for n in left]
        if named := [quoted(name) for name in names if name != UNUSED]:
            raise DataError(
                f"it has {self.kind.instances} of {some_of(named, 10)}, which --classes does not "
                "have; add each there, or merge it into another class with --rename OLD=NEW"
                + (", or take only the wanted ones with --label" if self.kind is CLASS else "")
            )
        if left:
            raise DataError(
                f"it has {self.kind.instances} with the number {some_of(left, 10)}, which has no "
                f"name; {self.remedy}"
            )

    def applied(self, record: bytes) -> bytes:
        if self.placed is None and not self.renumbering:
            return record
        self.check(numbers := self.kind.count([record]))
        # A vector counts only its columns above 0, but all of them move.
        held = self.renumbering if self.kind is VECTOR else numbers
        if held.keys().isdisjoint(self.renumbering):
            return record
        if self.kind is CLASS:
            return self.meaning.relabelled(record, self.renumbering[next(iter(numbers))])
        return self.kind.regrouped(record, self.renumbering)


def regrouped(
    kind: TargetKind, old: Names | None, classes: Classes | None, rename: Renames
) -> tuple[Names | None, Regrouping]:
    """The new names, and how to get there. The caller says what the result means."""
    order, remedy = classes and kind.listed(classes), "--rename NUMBER=NAME gives it one"
    if not any(kind.is_a_name(*each) for each in enumerate(old or ())):
        if order is None:
            return old, Regrouping(kind, renumbering=_by_numbers(kind, rename))
        old, order = order.names, None
        remedy = (
            "for a database without names, --classes must name every number from 0; do that first, "
            "and then take a subset from the result"
        )
    assert old is not None
    renamed = _renamed(kind, old, rename)
    own = dict(enumerate(old)) | dict(sorted(renamed.items()))
    fixed = IGNORED if kind is MASK and len(old) > IGNORED else None
    names, numbers = _merged(own, renamed, fixed) if order is None else _in_order(kind, own, order)
    if kind.discarded is not None:
        numbers |= {n: kind.discarded for n, name in renamed.items() if name == UNUSED}
    kind.check_room(range(len(names)))
    # A mask's 255 stays, whatever it is called, unless it is asked to change.
    moves = {
        n: now for n, now in numbers.items() if n != now and (n in renamed or kind.unnamed([n], ()))
    }
    placed = frozenset(numbers) if classes or moves else None
    return names, Regrouping(kind, Meaning(), moves, placed, own, remedy)


def _by_numbers(kind: TargetKind, rename: Renames) -> Renumbering:
    numbers = {}
    for pair in rename.items():
        try:
            number, now = (Classes(()).label_of(each) for each in pair)
        except DataError:
            raise DataError(
                f"it has no class names, so --rename {pair[0]}={pair[1]} needs two numbers; or "
                "name all its classes with --classes"
            ) from None
        kind.check_room([number, now])
        numbers[number] = now
    return numbers


def _renamed(kind: TargetKind, old: Names, rename: Renames) -> dict[int, str]:
    """The new name of each number that gets one. `UNUSED` discards it."""
    known, names = Classes(old), dict[int, str]()
    for given, new in rename.items():
        number, name = known.label_of(given), str(new).strip()
        if number < 0 or not kind.is_a_class(number, old):
            raise DataError(f"{quoted(str(given))} is no class, so --rename cannot change it")
        if not name or number in names:
            raise DataError(f"--rename must give {quoted(str(given))} one new name")
        names[number] = name
    for number, name in names.items():
        if same := known.labels_of(name):
            # It may be spelt in another way, as a synset is.
            names[number] = old[same[0]] if kind.is_a_class(same[0], old) else UNUSED
        elif kind.discarded is not None and name == str(kind.discarded):
            names[number] = UNUSED
        elif name.isdecimal() and not any(map(str.isdecimal, old)):
            raise DataError(
                f"its classes have names, so --rename needs one in the place of {name}; "
                "to give them other numbers, list them in that order for --classes"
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
    kind: TargetKind, names: Mapping[int, str], order: Classes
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
                    f"--classes gives {quoted(name)} the number {kind.discarded}, which stands for "
                    f"no class among {kind.plural}; give it another, or drop it with --rename "
                    + command(f"{name}={kind.discarded}")
                )
    return order.names, numbers
