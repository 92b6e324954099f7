"""A vector is K numbers, stored as K x 1 x 1. Its names are those of its columns."""

import math
import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from caffedb._format.arrays import Array
from caffedb._format.encode import RecordKind
from caffedb._image.move import Plan
from caffedb._schema.classes import Names
from caffedb._schema.target import Histogram, Motion, Moves, Target, may_be_points
from caffedb._util.wording import counted, option, quoted, shape_text, some_of
from caffedb.datum import datum_to_array, parse_datum
from caffedb.errors import DataError, UsageError

if TYPE_CHECKING:
    from caffedb._image.tile import Tile
    from caffedb._schema import Schema

POINTS_NAME = re.compile(r"(?i)key_?points?|landmarks?|joints")
"""The usual names of a column or an array that has all the points of an image."""


class Vector(Target):
    name, plural = "vector", "vectors"
    items = "columns"
    has_label_database, holds_classes = True, False
    width = 1
    """How many numbers have one name."""

    def columns(self, names: Names | None) -> Names | None:
        return names

    def names_of_columns(self, columns: Names | None) -> Names | None:
        return columns

    def arrange(self, labels: Array) -> Array:
        count = math.prod(labels.shape[1:])
        if not self.is_stored_as(RecordKind((count, 1, 1), is_float=True)):
            raise DataError(f"an image has {counted(count, 'number')}, which are no {self.plural}")
        return labels

    def is_stored_as(self, form: RecordKind) -> bool:
        return form.shape[1:] == (1, 1)

    def mismatch(self, form: RecordKind, names: Names) -> str | None:
        if self.is_stored_as(form) and names and len(names) != self._count_in(form):
            return f"it names {counted(len(names), self.items[:-1])}"
        return super().mismatch(form, names)

    def _count_in(self, form: RecordKind) -> int:
        return math.prod(form.shape) // self.width

    def shows_classes(self, names: Names | None) -> bool:
        return bool(names)

    def histogram(self, counts: Counter[int], names: Sequence[str]) -> Histogram:
        columns = Counter({column: counts[column] for column in range(len(names))})
        summary = f"{len(names):,}, each with its number of records that are above 0"
        return Histogram("columns", summary, columns, names)

    def served(self, block: Array) -> Array:
        return block[:, :, 0, 0] if block.shape[2:] == (1, 1) else super().served(block)

    def count(self, records: Sequence[bytes]) -> Counter[int]:
        """Count the records that have a number above 0 in each column. CelebA writes -1 for no."""
        rows = map(numbers_of, records)
        return Counter(column for row in rows for column, number in enumerate(row) if number > 0)

    def summary(self, record: bytes, names: Names) -> str:
        pairs = zip(names, numbers_of(record), strict=False)
        return some_of([f"{name}={number:g}" for name, number in pairs], 8) or self.name

    def caption(self, record: bytes, names: Names) -> str:
        """Show the numbers, or for tags only the names of those that the record has."""
        numbers = numbers_of(record)
        if len(names) == len(numbers) > 1 and {*numbers} <= {-1, 0, 1}:
            return some_of([names[column] for column in self.count([record])], 8) or "no tags"
        return self.summary(record, names) if names else some_of([f"{n:.4g}" for n in numbers], 8)

    def merge_names(
        self, old: Names, new: Names, in_full: Callable[[], Names]
    ) -> tuple[Names, Moves]:
        """Match the columns by name. They can change places, but none can be added."""
        known, offered = ([name.casefold() for name in names] for names in (old, new))
        if known == offered:
            return old, {}
        if sorted(known) != sorted(offered) or len(set(known)) < len(known):
            raise DataError(
                f"one has the {self.items} {some_of([*map(quoted, old)], 20)}, and the other "
                f"{some_of([*map(quoted, new)], 20)}; give both the same headings, or for tags the "
                f"same {option('classes')}"
            )
        places = map(known.index, offered)
        return old, {column: place for column, place in enumerate(places) if column != place}

    def renumber(self, record: bytes, moves: Moves) -> bytes:
        datum = parse_datum(record)
        numbers = datum_to_array(datum).reshape(-1, self.width)
        numbers[list(moves.values())] = numbers[list(moves)]
        if numbers.dtype == np.uint8:
            datum.data = numbers.tobytes()
        else:
            datum.float_data[:] = numbers.ravel().tolist()
        return datum.SerializeToString()

    def check_renamed(self, form: RecordKind, names: Names, numbers: Moves) -> None:
        columns = range(self._count_in(form))
        if len(names) != len(columns) or {*map(numbers.get, columns)} != {*columns}:
            raise DataError(
                f"its {self.plural} have {counted(len(columns), self.items[:-1])}, which can be "
                "named, renamed and put in another order, but not merged, added or left out; "
                f"give each one name, and change a name with {option('rename', {'OLD': 'NEW'})}"
            )

    def draw(self, tile: "Tile", target: Array, names: Names) -> None:
        tile.caption += tile.vector_lines(np.ravel(target), names, most_lines=3)

    def draw_alone(self, tile: "Tile", record: Array, names: Names) -> None:
        tile.draw_image(record, names)

    def ambiguity(self, schema: "Schema") -> str | None:
        if self.has_coordinates:
            return None
        names = schema.names or ()
        pairs = [] if schema.kind_is_stated else coordinates_among(names)
        if not pairs:
            return super().ambiguity(schema)
        return may_be_points(" and ".join(quoted(names[at]) for at in pairs[0][1:]), self)

    def check_motion(self, motion: Motion) -> None:
        super().check_motion(motion)
        if motion.flip_pairs and not self.has_coordinates:
            raise UsageError(
                "flip_pairs is for keypoints, but the targets are vectors, which do not move; "
                "make them keypoints with `caffedb copy --target-kind keypoints`, or leave it out"
            )

    def moved(self, targets: Array, plan: Plan, motion: Motion) -> Array:
        if targets.shape[2:] != (1, 1):
            raise DataError(
                f"the target is {shape_text(targets.shape[1:])}, but the first is a vector, so it "
                "is not moved with its image; keep each kind of target in a database of its own"
            )
        return targets


@lru_cache(8)  # A build asks for each record, and tags may be thousands.
def coordinates_among(headings: Names) -> list[tuple[str, int, int]]:
    """Find the headings that differ only in an x for a y.

    For each such point, return its name and the places of its x and its y.
    """
    places = {heading.lower(): at for at, heading in enumerate(headings)}
    points = []
    for x_place, heading in enumerate(headings):
        for axis in re.finditer("[xX]", heading[:200]):
            before, after = heading[: axis.start()], heading[axis.end() :]
            if (y_place := places.get(f"{before}y{after}".lower())) is not None:
                name = before.rstrip("_-. ") + after if after[:1] in "_-. " else before + after
                points.append((name.replace("()", "").strip("_-. ") or "point", x_place, y_place))
    return points


def numbers_of(record: bytes) -> Sequence[float]:
    datum = parse_datum(record)
    return datum.data or datum.float_data


VECTOR = Vector()
