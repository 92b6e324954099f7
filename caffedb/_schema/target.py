"""`Target` declares all that the rest of the package asks of a kind of target."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._format.encode import RecordKind
from caffedb._image.move import Plan
from caffedb._image.resize import Fit
from caffedb._schema.classes import UNUSED, Classes, Names, placeholder
from caffedb._util.wording import option, quoted, shape_text
from caffedb.errors import DataError, UsageError

if TYPE_CHECKING:
    from caffedb._image.tile import Tile
    from caffedb._schema import Schema

Moves = Mapping[int, int]
"""The new number of each old one that changes."""
FlipPairs = tuple[tuple[int | str, ...], ...]

SAMPLE_SIZE = 16


@dataclass(frozen=True)
class Motion:
    """A motion holds the settings of a transform that a target needs beside its image's plan."""

    schema: "Schema"
    interpolation: str
    mirrors: bool
    flip_pairs: FlipPairs | None


class Histogram(NamedTuple):
    """A histogram holds counts in the form in which `info` prints them."""

    title: str
    summary: str
    counts: Counter[int]
    names: Sequence[str]
    most_lines: int = 20


class Target:
    """Each kind of target is one object of a subclass, whose methods take stored records."""

    name: str
    """The name in the sidecar, in `target_kind` and in `Reader.target_kind`."""
    plural: str
    items = "records"
    """What the names belong to, in messages: records, pixels, boxes, columns or points."""
    ignore_label: int | None = None
    """The number that stands for no class. A class that is merged into it is gone."""
    holds_classes = True
    """Whether its values are class numbers, and not quantities."""
    has_label_database = False
    """Whether a record's data is the target. Otherwise the target is stored beside its image."""
    is_annotation = False
    """Whether it follows the Datum, in SSD's record."""
    follows_image = False
    """Whether a record of its own database has to move with its image."""
    is_picture = False
    """Whether it has pixels, which lie over those of its image."""
    may_lack_values = False
    """Whether NaN is how it marks what is missing."""
    export_name = "target"
    """What its column, its files and their folder are called in an export."""

    def __reduce__(self) -> str:
        return self.name.upper()

    @property
    def has_coordinates(self) -> bool:
        """Whether its values are positions in its image, so that no size shows a misalignment."""
        return self.follows_image and not self.is_picture

    # Reading a user's labels.

    def columns(self, names: Names | None) -> Names | None:
        """Return the heading of each stored number, or None if `names` are not about those."""
        return None

    def names_of_columns(self, columns: Names | None) -> Names | None:
        """Return the names that these headings stand for. This is the reverse of `columns`."""
        return None

    def choose_columns(self, headings: Sequence[str], *, are_given: bool) -> list[int]:
        """Return the places of a table's columns that hold the target, in the stored order.

        The list is empty if the headings do not tell. `are_given` is whether the user chose these
        columns.
        """
        return []

    def arrange(self, labels: Array) -> Array:
        """Give a user's labels, one for each image, the shape and the type of this kind."""
        return labels

    def check_sample(self, sample: Iterable[Array]) -> None:
        """Raise if CHW targets from all over a set show that they were meant in another way."""

    def first_invalid(self, targets: Array, size: Shape) -> tuple[int, str] | None:
        """Return the row of the first NCHW target that fits no image of this size, and why."""
        return None

    # Storing.

    def is_stored_as(self, form: RecordKind) -> bool:
        return True

    def mismatch(self, form: RecordKind, names: Names) -> str | None:
        """Return why a record of this form does not belong among targets with these names."""
        return None if self.is_stored_as(form) else f"it holds {self.plural}"

    def served(self, block: Array) -> Array:
        """Reshape NCHW records into the labels that users get."""
        return block[:, 0] if block.shape[1] == 1 else block

    # Counting and describing.

    def shows_classes(self, names: Names | None) -> bool:
        """Return whether `count` finds classes other than the record's label."""
        return False

    def count(self, records: Sequence[bytes]) -> Counter[int]:
        """Count how often the records use each of the numbers that names stand for."""
        return Counter()

    def histogram(self, counts: Counter[int], names: Sequence[str]) -> Histogram | None:
        return None

    def summary(self, record: bytes, names: Names) -> str:
        """Describe a record's target in full, for a line of `ls`."""
        return self.name

    def caption(self, record: bytes, names: Names) -> str:
        """Describe a record's target in the few words that fit under a tile of `browse`."""
        return self.summary(record, names)

    def unnamed(self, numbers: Iterable[int], names: Names) -> list[int]:
        """Return the numbers that lack a name. A negative one marks a missing target."""
        return sorted(number for number in numbers if number >= len(names))

    # Merging and renumbering.

    def renumber(self, record: bytes, moves: Moves) -> bytes:
        return record

    def merge_names(
        self, old: Names, new: Names, in_full: Callable[[], Names]
    ) -> tuple[Names, Moves]:
        """Return the names of both, with the old numbers, and the moves of the new numbers.

        `in_full` returns the old names, and a placeholder for each further number in use.
        """
        if old[: len(new)] == new:
            return old, {}
        if new[: len(old)] == old and new[: len(in_full())] == in_full():
            return new, {}  # Names may repeat, and then only their places tell them apart.
        named = {number: name for number, name in enumerate(new) if name != UNUSED}
        classes, counts = Classes(old, in_full=in_full).extended(named.values()), Counter(new)
        for name in named.values():
            if counts[name] > 1 or classes.labels_of(name)[1:]:
                raise DataError(
                    f"one has several classes named {quoted(name)}; give them names of their "
                    "own in both, with `caffedb copy --rename NUMBER=NAME`"
                )
        numbers = {number: classes.only_label_of(name) for number, name in named.items()}
        return classes.names, {number: now for number, now in numbers.items() if number != now}

    def number_classes(self, classes: Classes) -> Classes:
        """Return a class file's classes with the numbers that they get in this kind."""
        return classes

    def is_a_name(self, number: int, name: str) -> bool:
        """Return whether a user chose this name, which is not so for a placeholder or a gap."""
        return name not in (placeholder(number), UNUSED)

    def has_names(self, names: Names | None) -> bool:
        return any(self.is_a_name(number, name) for number, name in enumerate(names or ()))

    def is_a_class(self, number: int, names: Sequence[str]) -> bool:
        """Return whether a number can be renamed, and have other classes merged into it."""
        return True

    def check_alike(self, old: Iterable[bytes], new: Iterable[bytes], *, is_guess: bool) -> None:
        """Raise if the first few records of two sets store one thing in two ways.

        `is_guess` is whether the new ones were converted only because of what they hold.
        """

    def check_range(self, numbers: Iterable[int]) -> None:
        """Raise unless records of this kind can hold these numbers."""

    def check_renamed(self, form: RecordKind, names: Names, numbers: Moves) -> None:
        """Raise unless records of this form can have these names, and these new numbers."""

    # Moving and drawing.

    def ambiguity(self, schema: "Schema") -> str | None:
        """Return a message if such targets may be points, which would have to move."""
        may_move = schema.has_points_name and not schema.kind_is_stated
        return may_be_points("their name", self) if may_move else None

    def scale_factor(self, size: Shape, image: Shape) -> int | None:
        """Return how many times its image's size a target is, or None if it cannot be so."""
        return 1

    def fitted(self, target: Array, fit: Fit, schema: "Schema") -> Array:
        """Return a CHW target after the turn and the resize that a build gives its image."""
        if fit.moves and (ambiguity := self.ambiguity(schema)):
            raise UsageError(ambiguity)
        return target

    def check_motion(self, motion: Motion) -> None:
        """Raise unless the targets can follow a transform that moves pixels."""
        if ambiguity := self.ambiguity(motion.schema):
            raise DataError(ambiguity)

    def moved(self, targets: Array, plan: Plan, motion: Motion) -> Array:
        """Return NCHW targets after the plan of their images. Pictures come one at a time."""
        return targets

    def to_user(self, target: Any) -> Any:
        """Return a copy of a CHW target in the form in which `joint_augment` gets it."""
        return self.served(target[None])[0].copy()

    def from_user(self, result: Any, target: Any, size: Shape) -> Any:
        """Check what `joint_augment` made of a target, and return it in the stored form.

        `size` is that of the image that was returned with it.
        """
        check_result(result, self.served(target[None])[0])
        return result.reshape(target.shape)

    def draw(self, tile: "Tile", target: Any, names: Names) -> None:
        """Draw a target, in the form in which a Reader gives it, on its image's tile."""
        raise NotImplementedError

    def draw_alone(self, tile: "Tile", record: Array, names: Names) -> None:
        """Fill the tile of a CHW record of this kind that is shown without its image."""
        tile.draw_image(record)


def may_be_points(evidence: str, kind: Target) -> str:
    return (
        f"the targets may be points, to judge by {evidence}, and would stay behind when their "
        f"images move; say what they are with {option('target_kind', 'keypoints')} if they are x "
        f"and y in pixels, or else with {option('target_kind', kind.name)}, in a build or in "
        "`caffedb copy`"
    )


def check_result(result: object, original: Array, what: str = "a target") -> None:
    """Raise unless a user's function has returned an array like the one that it was given."""
    if not isinstance(result, np.ndarray):
        raise UsageError(f"the type {type(result).__name__} for {what}; return a NumPy array")
    if result.dtype != original.dtype:
        raise UsageError(
            f"{result.dtype}, not {original.dtype}, for {what}; keep its type and its range, and "
            "leave normalising to the Transform"
        )
    if result.shape != original.shape:
        raise UsageError(
            f"{shape_text(result.shape)} for {what} of {shape_text(original.shape)}; keep its size "
            "and its axes, and leave cropping to the Transform"
        )


def sample_order(count: int) -> Iterator[int]:
    """Yield every position, in an order whose start is a sample from all over the set."""
    step = count // SAMPLE_SIZE + 1
    return (position for first in range(step) for position in range(first, count, step))


def sample_positions(count: int) -> Iterator[int]:
    """Yield the few positions that are read to learn how a set of targets is meant."""
    return islice(sample_order(count), SAMPLE_SIZE)
