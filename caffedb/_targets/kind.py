"""What the rest of the package asks of a kind of target."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

from caffedb._format.arrays import Array
from caffedb._format.encode import RecordKind
from caffedb._image.move import Plan
from caffedb._targets.names import UNUSED, Classes, Names, placeholder
from caffedb._util.wording import quoted, warn
from caffedb.errors import DataError

Renumbering = Mapping[int, int]
"""The new number of each old one that changes."""


class TargetKind:
    """There is one object of each kind. Its methods take records as they are stored."""

    name: str
    """As the sidecar and `Reader.target_kind` have it."""
    plural: str
    instances = "records"
    """What has a class."""
    discarded: int | None = None
    """The number that stands for no class. A class that is merged into it is gone."""
    has_own_database = False
    """Whether a record's data is the target. Otherwise the target is stored beside its image."""
    is_picture = False
    """Whether it lies over its image, and so has to move with it."""

    def __reduce__(self) -> str:
        return self.name.upper()

    # Stored.

    def is_stored_as(self, form: RecordKind) -> bool:
        """Whether a record of a label database can be a target of this kind."""
        return False

    def served(self, block: Array) -> Array:
        """NCHW records, in the shape in which users get them."""
        return block[:, 0] if block.shape[1] == 1 else block

    # Counted.

    def count(self, records: Sequence[bytes]) -> Counter[int]:
        """How often each of the numbers that names stand for is used."""
        return Counter()

    def summary(self, record: bytes, names: Names) -> str:
        """What a line of `ls` says of a record of a label database."""
        return self.name

    # Checked.

    def unnamed(self, numbers: Iterable[int], names: Names) -> list[int]:
        """Those that need a name and have none. A negative one marks a missing target."""
        return sorted(number for number in numbers if number >= len(names))

    # Merged.

    def merged(
        self, old: Names, new: Names, old_in_full: Callable[[], Names]
    ) -> tuple[Names, Renumbering]:
        """Names for both, with the old numbers. `old_in_full` names all that are in use."""
        if old[: len(new)] == new:
            return old, {}
        known = Classes(old, in_full=old_in_full)
        if new[: len(old)] == old and new[: len(old_in_full())] == old_in_full():
            return new, {}  # Names may repeat, and then only their places tell them apart.
        named = {own: name for own, name in enumerate(new) if name != UNUSED}  # Gaps are no class.
        classes = known.extended(named.values())
        if twice := next((own for own in named.values() if classes.labels_of(own)[1:]), None):
            raise DataError(
                f"the first has several classes named {quoted(twice)}; give them names of their "
                "own in both, with `caffedb copy --rename NUMBER=NAME`"
            )
        numbers = {own: classes.only_label_of(name) for own, name in named.items()}
        if joined := [
            classes.names[n] for n, count in Counter(numbers.values()).items() if count > 1
        ]:
            warn(
                f"the new records have several classes named {quoted(joined[0])}, which become "
                "one; to keep them apart, first use `caffedb copy --rename NUMBER=NAME`"
            )
        return classes.names, {own: now for own, now in numbers.items() if own != now}

    def renumbered(self, record: bytes, renumbering: Renumbering) -> bytes:
        return record

    # Regrouped.

    def listed(self, classes: Classes) -> Classes:
        """With the numbers that a class file gives to targets of this kind."""
        return classes

    def is_a_name(self, number: int, name: str) -> bool:
        """Whether someone has called a class so."""
        return name not in (placeholder(number), UNUSED)

    def is_a_class(self, number: int, names: Sequence[str]) -> bool:
        """Whether it can be renamed, and others can join it."""
        return True

    def check_room(self, numbers: Iterable[int]) -> None:
        """Raises unless records can hold these."""

    def regrouped(self, record: bytes, renumbering: Renumbering) -> bytes:
        """`renumbered`, where a class may also be discarded."""
        return self.renumbered(record, renumbering)

    # Moved.

    def moved(self, target: Array, plan: Plan) -> Array:
        """A CHW target, after the plan of its one image."""
        return target
