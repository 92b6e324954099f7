"""K numbers, as K x 1 x 1. Their names are those of the columns."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from caffedb._format.arrays import Array
from caffedb._format.encode import RecordKind
from caffedb._image.move import Plan
from caffedb._targets.kind import Renumbering, TargetKind
from caffedb._targets.names import Names
from caffedb._util.wording import quoted, shape_text, some_of, warn
from caffedb.datum import datum_to_array, parse_datum
from caffedb.errors import DataError


class _Vector(TargetKind):
    name, plural = "vector", "vectors"
    instances = "columns"
    has_own_database = True

    def is_stored_as(self, form: RecordKind) -> bool:
        return form.shape[1:] == (1, 1)

    def served(self, block: Array) -> Array:
        return block[:, :, 0, 0] if block.shape[2:] == (1, 1) else super().served(block)

    def count(self, records: Sequence[bytes]) -> Counter[int]:
        """How many records have a number above 0 in each column. CelebA writes -1 for no."""
        numbers = map(_numbers, records)
        return Counter(column for own in numbers for column, number in enumerate(own) if number > 0)

    def summary(self, record: bytes, names: Names) -> str:
        pairs = zip(names, _numbers(record), strict=False)
        return some_of([f"{name}={number:g}" for name, number in pairs], 8) or self.name

    def merged(
        self, old: Names, new: Names, old_in_full: Callable[[], Names]
    ) -> tuple[Names, Renumbering]:
        """Columns can change places, but none can be added."""
        known, offered = ([name.casefold() for name in names] for names in (old, new))
        if known == offered:
            return old, {}
        if len(old) == len(new) == 1:
            warn(f"the column {quoted(new[0])} is taken to be the column {quoted(old[0])}")
            return old, {}
        if sorted(known) != sorted(offered) or len(set(known)) < len(known):
            raise DataError(
                f"one has the columns {some_of([quoted(name) for name in old], 20)}, and the other "
                f"{some_of([quoted(name) for name in new], 20)}; give both the same headings, or "
                "for tags the same --classes"
            )
        places = map(known.index, offered)
        return old, {own: now for own, now in enumerate(places) if own != now}

    def renumbered(self, record: bytes, renumbering: Renumbering) -> bytes:
        datum = parse_datum(record)
        numbers = datum_to_array(datum)
        numbers[list(renumbering.values())] = numbers[list(renumbering)]
        if numbers.dtype == np.uint8:
            datum.data = numbers.tobytes()
        else:
            datum.float_data[:] = numbers.ravel().tolist()
        return datum.SerializeToString()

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
