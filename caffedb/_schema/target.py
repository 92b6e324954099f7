"""What the rest of the package asks of a kind of target."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._format.encode import RecordKind
from caffedb._image.convert import Fit
from caffedb._image.move import Plan
from caffedb._schema.classes import UNUSED, Classes, Names, placeholder
from caffedb._util.wording import option, quoted, shape_text
from caffedb.errors import DataError, UsageError

if TYPE_CHECKING:
    from caffedb._image.tile import Tile
    from caffedb._schema import Schema

Moves = Mapping[int, int]
"""The new number of each old one that changes."""
FlipPairs = tuple[tuple[int | str, ...], ...]


@dataclass(frozen=True)
class Motion:
    """How a transform moves the targets of a database, beyond the plan of each image."""

    schema: "Schema"
    interpolation: str
    mirrors: bool
    flip_pairs: FlipPairs | None


class Histogram(NamedTuple):
    """Counts as `info` prints them."""

    title: str
    summary: str
    counts: Counter[int]
    names: Sequence[str]
    most_lines: int = 20


class Target:
    """There is one object of each kind. Its methods take records as they are stored."""

    name: str
    """As the sidecar and `Reader.target_kind` have it."""
    plural: str
    instances = "records"
    """What has a class."""
    discarded: int | None = None
    """The number that stands for no class. A class that is merged into it is gone."""
    holds_classes = True
    """Whether its values are class numbers, and not quantities."""
    has_own_database = False
    """Whether a record's data is the target. Otherwise the target is stored beside its image."""
    is_annotation = False
    """Whether it follows the Datum, in SSD's record."""
    follows_image = False
    """Whether a record of its own database has to move with its image."""
    is_picture = False
    """Whether it has pixels, which lie over those of its image."""
    may_lack_values = False
    """Whether NaN is how it marks what is missing."""
    has_coordinates = False
    """Whether it is places in its image. It then has no size that would show a slip."""
    export_name = "target"
    """What its column, its files and their folder are called in an export."""

    def __reduce__(self) -> str:
        return self.name.upper()

    # Given by a user.

    def columns(self, names: Names | None) -> Names | None:
        """The heading of each stored number, if it has names for those."""
        return None

    def named(self, columns: Names | None) -> Names | None:
        """The reverse of `columns`."""
        return None

    def chosen_columns(self, headings: Sequence[str], *, are_given: bool) -> list[int]:
        """Which of a table's columns hold it, in the stored order, if their headings tell.

        are_given: whether the user has chosen just these.
        """
        return []

    def arranged(self, labels: Array) -> Array:
        """A user's label for each of some images, in a shape and a type that suggest this kind."""
        return labels

    def check_set(self, sample: Iterable[Array]) -> None:
        """Raises if CHW targets from all over a set show that they were meant in another way."""

    def fault_in(self, targets: Array, size: Shape) -> tuple[int, str] | None:
        """The first of some NCHW targets that cannot be one of an image of this size, and why."""
        return None

    # Stored.

    def is_stored_as(self, form: RecordKind) -> bool:
        return True

    def misfit(self, form: RecordKind, names: Names) -> str | None:
        """Why a record of this form does not belong among targets with these names."""
        return None if self.is_stored_as(form) else f"it holds {self.plural}"

    def served(self, block: Array) -> Array:
        """NCHW records, in the shape in which users get them."""
        return block[:, 0] if block.shape[1] == 1 else block

    # Counted.

    def shows_classes(self, names: Names | None) -> bool:
        """Whether `count` finds classes that are not the record's label."""
        return False

    def count(self, records: Sequence[bytes]) -> Counter[int]:
        """How often each of the numbers that names stand for is used."""
        return Counter()

    def histogram(self, counts: Counter[int], names: Sequence[str]) -> Histogram | None:
        return None

    def summary(self, record: bytes, names: Names) -> str:
        """What a line of `ls` says of it."""
        return self.name

    def brief(self, record: bytes, names: Names) -> str:
        """What stands under its tile in a browser, which shows the rest."""
        return self.summary(record, names)

    def unnamed(self, numbers: Iterable[int], names: Names) -> list[int]:
        """Those that need a name and have none. A negative one marks a missing target."""
        return sorted(number for number in numbers if number >= len(names))

    # Renumbered.

    def renumbered(self, record: bytes, moves: Moves) -> bytes:
        return record

    def merged(self, old: Names, new: Names, in_full: Callable[[], Names]) -> tuple[Names, Moves]:
        """Names for both, with the old numbers. `in_full` names all that the old records use."""
        if old[: len(new)] == new:
            return old, {}
        if new[: len(old)] == old and new[: len(in_full())] == in_full():
            return new, {}  # Names may repeat, and then only their places tell them apart.
        named = {own: name for own, name in enumerate(new) if name != UNUSED}  # Gaps are no class.
        classes, counts = Classes(old, in_full=in_full).extended(named.values()), Counter(new)
        for name in named.values():
            if counts[name] > 1 or classes.labels_of(name)[1:]:
                raise DataError(
                    f"one has several classes named {quoted(name)}; give them names of their "
                    "own in both, with `caffedb copy --rename NUMBER=NAME`"
                )
        numbers = {own: classes.only_label_of(name) for own, name in named.items()}
        return classes.names, {own: now for own, now in numbers.items() if own != now}

    def listed(self, classes: Classes) -> Classes:
        """With the numbers that a class file gives to targets of this kind."""
        return classes

    def is_a_name(self, number: int, name: str) -> bool:
        """Whether someone has called a class so."""
        return name not in (placeholder(number), UNUSED)

    def has_names(self, names: Names | None) -> bool:
        return any(self.is_a_name(*each) for each in enumerate(names or ()))

    def is_a_class(self, number: int, names: Sequence[str]) -> bool:
        """Whether it can be renamed, and others can join it."""
        return True

    def check_alike(self, old: Iterable[bytes], new: Iterable[bytes], *, is_guess: bool) -> None:
        """Raises if two parts store one thing in two ways. It reads few of their records.

        `is_guess` is whether the new ones were converted only because of what they hold.
        """

    def check_room(self, numbers: Iterable[int]) -> None:
        """Raises unless records can hold these."""

    def check_renamed(self, form: RecordKind, names: Names, numbers: Moves) -> None:
        """Raises unless records of this form can have these names, and these new numbers."""

    # Moved and drawn.

    def doubt(self, schema: "Schema") -> str | None:
        """Why it is not known whether such targets should move when their images do."""
        is_doubted = schema.kind_is_sure is False
        return may_be_points("their name", self) if is_doubted else None

    def multiple(self, size: Shape, image: Shape) -> int | None:
        """How many times its image's height and width it has. None if it cannot have this size."""
        return 1

    def fitted(self, target: Array, fit: Fit, schema: "Schema") -> Array:
        """A CHW target, after what a build or a copy does to its image."""
        if fit.moves and (doubt := self.doubt(schema)):
            raise UsageError(doubt)
        return target

    def check_motion(self, motion: Motion) -> None:
        """Raises unless it can follow a transform that moves pixels."""
        if doubt := self.doubt(motion.schema):
            raise DataError(doubt)

    def moved(self, targets: Array, plan: Plan, motion: Motion) -> Array:
        """NCHW targets, after the plan of their images. Pictures come one at a time."""
        return targets

    def lent(self, target: Any) -> Any:
        """A CHW target of its own, as a user's function gets it."""
        return self.served(target[None])[0].copy()

    def taken_back(self, result: Any, target: Any, size: Shape) -> Any:
        """What to keep of a function's result for `target`, beside an image of this size."""
        check_result(result, self.served(target[None])[0])
        return result.reshape(target.shape)

    def draw(self, tile: "Tile", target: Any, names: Names) -> None:
        """Put it on its image's tile. `target` is as a Reader gives it."""
        raise NotImplementedError

    def draw_alone(self, tile: "Tile", record: Array, names: Names) -> None:
        """Fill the tile of a CHW record of this kind."""
        tile.show(record)


def may_be_points(sign: str, kind: Target) -> str:
    return (
        f"the targets may be points, to judge by {sign}, and would stay behind when their images "
        f"move; say what they are with {option('target_kind', 'keypoints')} if they are x and y in "
        f"pixels, or else with {option('target_kind', kind.name)}, in a build or in `caffedb copy`"
    )


def check_result(result: object, given: Array, what: str = "a target") -> None:
    """Raises unless a user's function has returned an array like the one that it was given."""
    if not isinstance(result, np.ndarray):
        raise UsageError(f"the type {type(result).__name__} for {what}; return a NumPy array")
    if result.dtype != given.dtype:
        raise UsageError(
            f"{result.dtype}, not {given.dtype}, for {what}; keep its type and its range, and "
            "leave normalising to the Transform"
        )
    if result.shape != given.shape:
        raise UsageError(
            f"{shape_text(result.shape)} for {what} of {shape_text(given.shape)}; keep its size "
            "and its axes, and leave cropping to the Transform"
        )
