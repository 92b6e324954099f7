"""A class label is one number, in the label field of its image's Datum."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from caffedb._schema.classes import Names
from caffedb._schema.target import Moves, Target
from caffedb.datum import parse_datum, with_label

if TYPE_CHECKING:
    from caffedb._image.tile import Tile


class Label(Target):
    name, plural = "class", "images with class labels"

    def count(self, records: Sequence[bytes]) -> Counter[int]:
        return Counter(parse_datum(record).label for record in records)

    def relabel(self, record: bytes, label: int) -> bytes:
        return with_label(record, label)

    def renumber(self, record: bytes, moves: Moves) -> bytes:
        label = parse_datum(record).label
        return self.relabel(record, moves[label]) if label in moves else record

    def draw(self, tile: "Tile", target: int, names: Names) -> None:
        tile.caption = [tile.label_text(int(target), names)]


class _RepeatedLabel(Label):
    """A label database repeats its images' labels, and may hold each again as its one float."""

    name = "repeated_label"

    def relabel(self, record: bytes, label: int) -> bytes:
        datum = parse_datum(record)
        if datum.float_data == [datum.label] and not datum.data:
            datum.float_data[0] = label
        datum.label = label
        return datum.SerializeToString()


CLASS, REPEATED_LABEL = Label(), _RepeatedLabel()
