"""A mask has a class number for each pixel, and is stored as 1 x H x W bytes."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._format.encode import RecordKind
from caffedb._image.codec import encode
from caffedb._image.mask import IGNORED, Mask, picture_advice
from caffedb._schema.classes import Names
from caffedb._schema.image import Picture
from caffedb._schema.target import SAMPLE_SIZE, Histogram, Moves
from caffedb._util.wording import option, shape_text, some_of
from caffedb.datum import datum_to_array, parse_datum
from caffedb.errors import DataError

if TYPE_CHECKING:
    from caffedb._image.tile import Tile
    from caffedb._schema import Schema


class _Mask(Picture):
    name, plural = "mask", "masks"
    items = "pixels"
    padding = ignore_label = IGNORED
    holds_classes, export_name = True, "mask"

    @property
    def size_advice(self) -> str:
        return f"give both one size, or {picture_advice()}"

    def arrange(self, labels: Array) -> Array:
        return labels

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

    def caption(self, record: bytes, names: Names) -> str:
        return self.summary(record, names).removeprefix("mask of ")

    def unnamed(self, numbers: Iterable[int], names: Names) -> list[int]:
        return [number for number in super().unnamed(numbers, names) if number != IGNORED]

    def merge_names(
        self, old: Names, new: Names, in_full: Callable[[], Names]
    ) -> tuple[Names, Moves]:
        names, moves = super().merge_names(old, new, in_full)
        moves = {number: now for number, now in moves.items() if number < IGNORED}
        if max(moves.values(), default=0) >= IGNORED:
            raise DataError(
                f"together they have {len(names):,} classes, but a mask has room for {IGNORED}; "
                f"give both the same {option('classes')}"
            )
        return names, moves

    def check_alike(self, old: Iterable[bytes], new: Iterable[bytes], *, is_guess: bool) -> None:
        first = self._sampled_values(old)
        if first in ({1}, {IGNORED}) and self._sampled_values(new) == {1, IGNORED} - first:
            raise DataError(
                f"the {'second' if first == {1} else 'first'} has masks of 0 and 255, where 255 "
                "means ignore, and the other of 0 and 1; store both alike, with "
                f"{option('binary_masks', True)} or {option('binary_masks', False)} in a build, or "
                f"with {option('rename', {255: 1})} in a copy"
            )
        if is_guess and first - {1}:
            raise DataError(
                "the new masks hold only 0 and 255, and would be stored as 0 and 1, but the old "
                f"ones hold {some_of(sorted(first))}; give {option('binary_masks', False)} if 255 "
                "means ignore, or else save them as 0 and 1"
            )

    def check_range(self, numbers: Iterable[int]) -> None:
        if outside := [number for number in numbers if not 0 <= number <= IGNORED]:
            raise DataError(
                f"a mask holds numbers from 0 to {IGNORED}, and not {outside[0]}; use fewer classes"
            )

    def renumber(self, record: bytes, moves: Moves) -> bytes:
        table = np.arange(256, dtype=np.uint8)
        table[list(moves)] = list(moves.values())
        datum, pixels = parse_datum(record), table[self._pixels(record)]
        datum.data = encode(pixels[0], ".png") if datum.encoded else pixels.tobytes()
        return datum.SerializeToString()

    def scale_factor(self, size: Shape, image: Shape) -> int | None:
        return 1 if size == image else None

    def blends(self, target: Array, schema: "Schema") -> bool:
        return False

    def draw(self, tile: "Tile", target: Array, names: Names) -> None:
        tile.draw_mask(target.reshape(target.shape[-2:]), _with_ignored(names, "ignored"))

    def draw_alone(self, tile: "Tile", record: Array, names: Names) -> None:
        self.draw(tile, record, names)

    def _sampled_values(self, records: Iterable[bytes]) -> set[int]:
        """Return the values other than 0 in the first masks that are not empty."""
        seen, filled = set[int](), 0
        for record in records:
            with suppress(DataError):  # A record's fault is reported when it is read.
                values = Mask(_without_padding(self._pixels(record)[0])).values - {0}
                seen, filled = seen | values, filled + bool(values)
            if len(seen) > 1 or filled == SAMPLE_SIZE:
                break
        return seen

    def _pixels(self, record: bytes) -> Array:
        pixels = datum_to_array(parse_datum(record), decode="gray")
        if not self.is_stored_as(RecordKind(pixels.shape, is_float=pixels.dtype != np.uint8)):
            raise DataError(
                f"a record of {shape_text(pixels.shape)} {pixels.dtype} is among the masks; "
                "`caffedb ls` shows which, and `caffedb copy --without` leaves it out"
            )
        return pixels


def _without_padding(mask: Array) -> Array:
    """Cut off a border of 255 that is as wide on both sides, but for an odd pixel at the end."""
    for _ in range(2):
        is_padding = (mask == IGNORED).all(axis=1)
        before, after = int(is_padding.argmin()), int(is_padding[::-1].argmin())
        mask = mask[min(before, after) : len(mask) - min(after, before + 1)].T
    return mask


def _with_ignored(names: Sequence[str], last: str = "(ignored)") -> list[str]:
    return [*names[:IGNORED], *[""] * (IGNORED - len(names)), last]


MASK = _Mask()
