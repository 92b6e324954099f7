"""A class number, in the label field of its image's Datum."""

from collections import Counter
from collections.abc import Sequence

from caffedb._targets.kind import Renumbering, TargetKind
from caffedb.datum import parse_datum, with_label


class _Class(TargetKind):
    name, plural = "class", "images with class labels"

    def count(self, records: Sequence[bytes]) -> Counter[int]:
        return Counter(parse_datum(record).label for record in records)

    def renumbered(self, record: bytes, renumbering: Renumbering) -> bytes:
        label = parse_datum(record).label
        return with_label(record, renumbering[label]) if label in renumbering else record


CLASS = _Class()
