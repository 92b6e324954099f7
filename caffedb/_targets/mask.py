"""A class number for each pixel, as 1 x H x W bytes."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from caffedb._format.arrays import Array
from caffedb._format.encode import RecordKind
from caffedb._image.codec import encode
from caffedb._image.mask import IGNORED
from caffedb._targets.image import Picture
from caffedb._targets.kind import Renumbering
from caffedb._targets.names import Names
from caffedb._targets.storing import form_of_array
from caffedb._util.wording import shape_text, some_of
from caffedb.datum import datum_to_array, parse_datum
from caffedb.errors import DataError


class _Mask(Picture):
    name, plural = "mask", "masks"
    instances = "pixels"
    padding = discarded = IGNORED

    def is_stored_as(self, form: RecordKind) -> bool:
        return form.shape[0] == 1 and not form.is_float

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

    def merged(
        self, old: Names, new: Names, old_in_full: Callable[[], Names]
    ) -> tuple[Names, Renumbering]:
        names, renumbering = super().merged(old, new, old_in_full)
        renumbering = {own: now for own, now in renumbering.items() if own < IGNORED}
        if max(renumbering.values(), default=0) >= IGNORED:
            raise DataError(
                f"together they have {len(names):,} classes, but a mask has room for {IGNORED}; "
                "give both the same --classes"
            )
        return names, renumbering

    def check_room(self, numbers: Iterable[int]) -> None:
        if outside := [number for number in numbers if not 0 <= number <= IGNORED]:
            raise DataError(
                f"a mask holds numbers from 0 to {IGNORED}, and not {outside[0]}; use fewer classes"
            )

    def renumbered(self, record: bytes, renumbering: Renumbering) -> bytes:
        table = np.arange(256, dtype=np.uint8)
        table[list(renumbering)] = list(renumbering.values())
        datum, pixels = parse_datum(record), table[self._pixels(record)]
        datum.data = encode(pixels[0], ".png") if datum.encoded else pixels.tobytes()
        return datum.SerializeToString()

    def _pixels(self, record: bytes) -> Array:
        pixels = datum_to_array(parse_datum(record), decode="gray")
        if not self.is_stored_as(form_of_array(pixels)):
            raise DataError(
                f"a record of {shape_text(pixels.shape)} {pixels.dtype} is among the masks; "
                "`caffedb ls` shows which, and `caffedb copy --without` leaves it out"
            )
        return pixels


MASK = _Mask()
