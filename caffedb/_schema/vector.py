"""K numbers, as K x 1 x 1. Their names are those of the columns."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from caffedb._format.arrays import Array
from caffedb._format.encode import RecordKind
from caffedb._image.move import Plan
from caffedb._schema.classes import Names
from caffedb._schema.target import Histogram, Moves, Target
from caffedb._util.wording import counted, quoted, shape_text, some_of
from caffedb.datum import datum_to_array, parse_datum
from caffedb.errors import DataError

if TYPE_CHECKING:
    from caffedb._image.tile import Tile


class _Vector(Target):
    name, plural = "vector", "vectors"
    instances = "columns"
    has_own_database, holds_classes = True, False

    def is_stored_as(self, form: RecordKind) -> bool:
        return form.shape[1:] == (1, 1)

    def misfit(self, form: RecordKind, names: Names) -> str | None:
        if self.is_stored_as(form) and names and len(names) != form.shape[0]:
            return f"it names {counted(len(names), 'column')}"
        return super().misfit(form, names)

    def shows_classes(self, names: Names | None) -> bool:
        return bool(names)

    def histogram(self, counts: Counter[int], names: Sequence[str]) -> Histogram:
        columns = Counter({column: counts[column] for column in range(len(names))})
        summary = f"{len(names):,}, each with its number of records that are above 0"
        return Histogram("columns", summary, columns, names)

    def served(self, block: Array) -> Array:
        return block[:, :, 0, 0] if block.shape[2:] == (1, 1) else super().served(block)

    def count(self, records: Sequence[bytes]) -> Counter[int]:
        """How many records have a number above 0 in each column. CelebA writes -1 for no."""
        numbers = map(_numbers, records)
        return Counter(column for own in numbers for column, number in enumerate(own) if number > 0)

    def summary(self, record: bytes, names: Names) -> str:
        pairs = zip(names, _numbers(record), strict=False)
        return some_of([f"{name}={number:g}" for name, number in pairs], 8) or self.name

    def merged(self, old: Names, new: Names, in_full: Callable[[], Names]) -> tuple[Names, Moves]:
        """Columns can change places, but none can be added."""
        known, offered = ([name.casefold() for name in names] for names in (old, new))
        if known == offered:
            return old, {}
        if sorted(known) != sorted(offered) or len(set(known)) < len(known):
            raise DataError(
                f"one has the columns {some_of([quoted(name) for name in old], 20)}, and the other "
                f"{some_of([quoted(name) for name in new], 20)}; give both the same headings, or "
                "for tags the same --classes"
            )
        places = map(known.index, offered)
        return old, {own: now for own, now in enumerate(places) if own != now}

    def renumbered(self, record: bytes, moves: Moves) -> bytes:
        datum = parse_datum(record)
        numbers = datum_to_array(datum)
        numbers[list(moves.values())] = numbers[list(moves)]
        if numbers.dtype == np.uint8:
            datum.data = numbers.tobytes()
        else:
            datum.float_data[:] = numbers.ravel().tolist()
        return datum.SerializeToString()

    def check_renamed(self, form: RecordKind, names: Names, numbers: Moves) -> None:
        columns = range(form.shape[0])
        if len(names) != len(columns) or {*map(numbers.get, columns)} != {*columns}:
            raise DataError(
                f"its vectors have {counted(len(columns), 'column')}, which can be named, "
                "renamed and put in another order, but not merged, added or left out; give "
                "each one name, and change a name with --rename OLD=NEW"
            )

    def draw(self, tile: "Tile", target: Array, names: Names) -> None:
        tile.caption = tile.numbers(np.ravel(target), names, most_lines=3)

    def draw_alone(self, tile: "Tile", record: Array, names: Names) -> None:
        tile.show(record, names)

    def moved(self, target: Array, plan: Plan) -> Array:
        if target.shape[1:] != (1, 1):
            raise DataError(
                f"the target is {shape_text(target.shape)}, but the first is a vector, so it is "
                "not moved with its image; keep each kind of target in a database of its own"
            )
        return target


def _numbers(record: bytes) -> Sequence[float]:
    datum = parse_datum(record)
    return datum.data or datum.float_data


VECTOR = _Vector()
