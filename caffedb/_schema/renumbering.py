"""Plan and apply the new numbers that a merge or a rename gives to stored records."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from caffedb._schema.classes import UNUSED, Classes, Names, composed
from caffedb._schema.target import Moves, Target
from caffedb._util.wording import option, quoted, some_of
from caffedb.errors import DataError

Renames = Mapping[str | int, str | int]


@dataclass(frozen=True)
class Renumbering:
    """A renumbering changes the numbers in stored records, and refuses those without a place."""

    kind: Target
    """The kind whose numbers change."""
    moves: Moves = field(default_factory=dict)
    placed: frozenset[int] | None = None
    """The old numbers that have a place among the new names. None lets all pass."""
    old_names: Mapping[int, str] = field(default_factory=dict)
    remedy: str = "`caffedb copy --rename NUMBER=NAME` gives it one"
    """The advice for a number that has no name."""

    def __bool__(self) -> bool:
        return bool(self.moves) or self.placed is not None

    def check(self, numbers: Iterable[int]) -> None:
        """Raise unless each of these old numbers has a place among the new names."""
        if self.placed is None:
            return
        left = self.kind.unnamed((number for number in numbers if number not in self.placed), ())
        names = [self.old_names.get(number, UNUSED) for number in left]
        if named := [quoted(name) for name in names if name != UNUSED]:
            remedy = f"merge it into another class with {option('rename', {'OLD': 'NEW'})}"
            if self.kind.ignore_label is None:
                remedy += ", or take only the wanted ones with `caffedb copy --label`"
            raise DataError(
                f"it has {self.kind.items} of {some_of(named, 10)}, which {option('classes')} "
                f"does not have; add each there, or {remedy}"
            )
        if left:
            raise DataError(
                f"it uses the number {some_of(left, 10)}, which has no name; {self.remedy}"
            )

    def apply(self, record: bytes) -> bytes:
        """Renumber a record. One that keeps its numbers keeps its bytes."""
        self.check(numbers := self.kind.count([record]))
        changes = numbers.keys() & self.moves if self.kind.holds_classes else self.moves
        return self.kind.renumber(record, self.moves) if changes else record


def plan_renaming(
    kind: Target, old: Names | None, classes: Classes | None, rename: Renames
) -> tuple[Names | None, Renumbering]:
    """Return the new names, and the renumbering to them. `rename` applies before `classes`."""
    order, remedy = classes and kind.number_classes(classes), Renumbering.remedy
    if not (old and kind.has_names(old)):
        if order is None:
            return old, Renumbering(kind, _moves_by_number(kind, rename))
        old, order = order.names, None
        remedy = (
            f"for a database without names, {option('classes')} must name every number from 0; "
            "do that first, and then take a subset from the result"
        )
    changed = _new_names(kind, old, rename)
    by_old_number = dict(enumerate(old)) | dict(sorted(changed.items()))
    if order is None:
        names, numbers = _merge_namesakes(by_old_number, changed, kind.ignore_label)
    else:
        names, numbers = order.names, _numbers_in_order(kind, by_old_number, order)
    if kind.ignore_label is not None:
        numbers |= {number: kind.ignore_label for number, name in changed.items() if name == UNUSED}
    kind.check_range(range(len(names)))
    # A mask's 255 stays, whatever it is called, unless it is asked to change.
    moves = {
        n: now for n, now in numbers.items() if n != now and (n in changed or kind.unnamed([n], ()))
    }
    placed = frozenset(numbers) if classes or moves else None
    return names, Renumbering(kind, moves, placed, by_old_number, remedy)


def _moves_by_number(kind: Target, rename: Renames) -> Moves:
    moves = {}
    for old, new in rename.items():
        try:
            number, now = map(Classes(()).label_of, (old, new))
        except DataError:
            raise DataError(
                f"it has no class names, so {option('rename', {old: new})} needs two numbers; or "
                f"name all its classes with {option('classes')}"
            ) from None
        kind.check_range([number, now])
        moves[number] = now
    return moves


def _new_names(kind: Target, old: Names, rename: Renames) -> dict[int, str]:
    """Return the new name of each number that gets one. The name `UNUSED` discards it."""
    known, names = Classes(old), dict[int, str]()
    for key, new in rename.items():
        number, name = known.label_of(key), str(new).strip()
        if number < 0 or not kind.is_a_class(number, old):
            raise DataError(
                f"{quoted(str(key))} is no class, so {option('rename')} cannot change it"
            )
        if not name or number in names:
            raise DataError(f"{option('rename')} must give {quoted(str(key))} one new name")
        names[number] = name
    for number, name in names.items():
        if same := known.labels_of(name):
            # It may be spelt in another way, as a synset is.
            names[number] = old[same[0]] if kind.is_a_class(same[0], old) else UNUSED
        elif kind.ignore_label is not None and name == str(kind.ignore_label):
            names[number] = UNUSED
        elif name.isdecimal() and not any(map(str.isdecimal, old)):
            raise DataError(
                f"its classes have names, so {option('rename')} needs one in the place of {name}; "
                f"to give them other numbers, list them in that order for {option('classes')}"
            )
    return names


def _merge_namesakes(
    names: Mapping[int, str], renamed: Mapping[int, str], fixed: int | None
) -> tuple[Names, dict[int, int]]:
    """Return the names, and each old number's new one, once classes of one name are merged.

    A renamed class joins the one that had the name. Later ones move up, except for `fixed`.
    """
    first_with: dict[str, int] = {}
    for number in sorted(names, key=renamed.__contains__):
        first_with.setdefault(composed(names[number]), number)
    homes = {n: first_with[composed(name)] if n in renamed else n for n, name in names.items()}
    kept = [n for n, home in homes.items() if n == home and renamed.get(n) != UNUSED]
    while kept and names[kept[-1]] == UNUSED:
        kept.pop()
    places = {number: number if number == fixed else place for place, number in enumerate(kept)}
    numbers = {n: places[home] for n, home in homes.items() if names[n] != UNUSED}
    placed = {place: names[number] for number, place in places.items()}
    return tuple(placed.get(n, UNUSED) for n in range(max(placed, default=-1) + 1)), numbers


def _numbers_in_order(kind: Target, names: Mapping[int, str], order: Classes) -> dict[int, int]:
    """Return the number in `order` of each old number whose name is there."""
    numbers = {}
    for number, name in names.items():
        labels = [] if name == UNUSED else order.labels_of(name)
        if number in labels or not kind.is_a_class(number, [names[0]]):
            numbers[number] = number  # Names may repeat, and then only places tell them apart.
        elif labels:
            numbers[number] = order.only_label_of(name)
            if numbers[number] == kind.ignore_label:
                raise DataError(
                    f"{option('classes')} gives {quoted(name)} the number {kind.ignore_label}, "
                    f"which stands for no class among {kind.plural}; give it another, or drop it "
                    f"with {option('rename', {name: kind.ignore_label})}"
                )
    return numbers
