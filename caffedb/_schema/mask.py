"""A class number for each pixel, as 1 x H x W bytes."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from caffedb._format.arrays import Array
from caffedb._format.encode import RecordKind
from caffedb._image.codec import encode
from caffedb._image.mask import IGNORED
from caffedb._schema.classes import Names
from caffedb._schema.image import Picture
from caffedb._schema.target import Histogram, Moves
from caffedb._util.wording import shape_text, some_of
from caffedb.datum import datum_to_array, parse_datum
from caffedb.errors import DataError

if TYPE_CHECKING:
    from caffedb._image.tile import Tile

SAMPLED_MASKS = 16
"""So many that are not empty are read to learn what 255 means in a set."""


class _Mask(Picture):
    name, plural = "mask", "masks"
    instances = "pixels"
    padding = discarded = IGNORED
    holds_classes, export_name = True, "mask"

    def is_stored_as(self, form: RecordKind) -> bool:
        return form.shape[0] == 1 and not form.is_float

    def shows_classes(self, names: Names | None) -> bool:
        return True

    def histogram(self, counts: Counter[int], names: Sequence[str]) -> Histogram:
        # A class without pixels is shown too, since it would get an infinite weight.
        pixels = Counter(dict.fromkeys(range(len(names)), 0) | counts)
        return Histogram("pixels", f"{counts.total():,}", pixels, _with_ignored(names), 256)

    def count(self, records: Sequence[bytes]) -> Counter[int]:
        total = np.zeros(256, np.int64)
        for record in records:
            total += np.bincount(self._pixels(record).ravel(), minlength=256)
        return Counter({number: count for number, count in enumerate(total.tolist()) if count})

    def summary(self, record: bytes, names: Names) -> str:
        numbers = [number for number in self.count([record]) if number != IGNORED]
        shown = [names[number] if number < len(names) else number for number in numbers]
        return f"mask of {some_of(shown, 8) or 'ignored pixels'}"

    def unnamed(self, numbers: Iterable[int], names: Names) -> list[int]:
        return [number for number in super().unnamed(numbers, names) if number != IGNORED]

    def merged(self, old: Names, new: Names, in_full: Callable[[], Names]) -> tuple[Names, Moves]:
        names, moves = super().merged(old, new, in_full)
        moves = {own: now for own, now in moves.items() if own < IGNORED}
        if max(moves.values(), default=0) >= IGNORED:
            raise DataError(
                f"together they have {len(names):,} classes, but a mask has room for {IGNORED}; "
                "give both the same --classes"
            )
        return names, moves

    def check_room(self, numbers: Iterable[int]) -> None:
        if outside := [number for number in numbers if not 0 <= number <= IGNORED]:
            raise DataError(
                f"a mask holds numbers from 0 to {IGNORED}, and not {outside[0]}; use fewer classes"
            )

    def renumbered(self, record: bytes, moves: Moves) -> bytes:
        table = np.arange(256, dtype=np.uint8)
        table[list(moves)] = list(moves.values())
        datum, pixels = parse_datum(record), table[self._pixels(record)]
        datum.data = encode(pixels[0], ".png") if datum.encoded else pixels.tobytes()
        return datum.SerializeToString()

    def draw(self, tile: "Tile", target: Array, names: Names) -> None:
        tile.paint(target.reshape(target.shape[-2:]), _with_ignored(names, "ignored"))

    def draw_alone(self, tile: "Tile", record: Array, names: Names) -> None:
        self.draw(tile, record, names)

    def _pixels(self, record: bytes) -> Array:
        pixels = datum_to_array(parse_datum(record), decode="gray")
        if not self.is_stored_as(RecordKind(pixels.shape, is_float=pixels.dtype != np.uint8)):
            raise DataError(
                f"a record of {shape_text(pixels.shape)} {pixels.dtype} is among the masks; "
                "`caffedb ls` shows which, and `caffedb copy --without` leaves it out"
            )
        return pixels


def spread(count: int) -> Iterator[int]:
    """Every position, in an order whose start is a sample from all over the set."""
    step = count // SAMPLED_MASKS + 1
    return (position for first in range(step) for position in range(first, count, step))


def _with_ignored(names: Sequence[str], last: str = "(ignored)") -> list[str]:
    return [*names[:IGNORED], *[""] * (IGNORED - len(names)), last]


MASK = _Mask()
