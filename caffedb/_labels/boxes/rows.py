"""The boxes of all images, with their labels. They are packed, as a listing is."""

from array import array
from collections.abc import Sequence

import numpy as np
from xxhash import xxh3_64

from caffedb._format.arrays import Array, Shape
from caffedb._labels.boxes.marks import Class, Marks, Table
from caffedb._labels.boxes.numbering import Numbering
from caffedb._schema.classes import Classes
from caffedb._util.digest import digest_of
from caffedb.datum import Boxes
from caffedb.errors import DataError

_LAST_DIGIT = 1e-6


class BoxRows:
    def __init__(self, each: Sequence[Marks], table: Table, classes: Classes | None) -> None:
        found: dict[Class, str] = {}
        for marks in each:
            for kind, place in () if marks.fault else zip(marks.classes, marks.places, strict=True):
                found.setdefault(kind, place)
        from_zero = any(marks.counts_from_zero for marks in each)
        numbering, labels, causes = Numbering(found, table, classes, from_zero), {}, {}
        for kind in found:
            try:
                labels[kind] = numbering.label_of(kind)
            except DataError as error:
                causes[kind] = str(error)
        self.names = numbering.names
        self.faults: dict[int, str] = {}
        """Why some images are refused or skipped, by their positions."""
        self._are_fractions = any(marks.are_fractions for marks in each)
        self._corners, self._sizes, self._ends = array("d"), array("d"), array("q", [0])
        self._labels, self._difficult = array("i"), array("b")
        for position, marks in enumerate(each):
            wrong = zip(marks.classes, marks.places, strict=True) if causes else ()
            refusals = (f"{place}: {causes[kind]}" for kind, place in wrong if kind in causes)
            if fault := marks.fault or next(refusals, None):
                self.faults[position] = fault
            else:
                self._corners.extend(marks.corners)
                self._labels.extend(map(labels.__getitem__, marks.classes))
                self._difficult.extend(marks.difficult)
            self._sizes.extend(marks.size or (0, 0))
            self._ends.append(len(self._labels))

    def stated_size(self, position: int) -> tuple[float, float] | None:
        height, width = self._sizes[2 * position : 2 * position + 2]
        return (height, width) if height else None

    def seem_to_be_fractions(self, position: int) -> bool:
        """Although the format has pixels."""
        start, end = self._ends[position : position + 2]
        corners = self._corners[4 * start : 4 * end]
        return not self._are_fractions and any(own % 1 for own in corners) and max(corners) <= 1

    def boxes(self, position: int, size: Shape, precision: type = np.float64) -> Boxes:
        """As fractions of the stated size, or else of this one, which is the image's.

        precision: the type in which pixels are divided by the size.
        """
        start, end = self._ends[position : position + 2]
        corners = np.array(self._corners[4 * start : 4 * end]).reshape(-1, 4)
        sides: Array = np.array([*(self.stated_size(position) or size)[::-1]] * 2, precision)
        if self._are_fractions:
            # Six decimals stand for the whole pixel that they were made from.
            whole = np.rint(corners * sides) / sides + 0.0
            corners = np.where(np.abs(whole - corners) < _LAST_DIGIT, whole, corners)
        else:
            corners = corners.astype(precision) / sides
        return Boxes(corners, self._labels[start:end], self._difficult[start:end])

    def digest(self) -> str:
        packed = self._corners, self._sizes, self._ends, self._labels, self._difficult
        parts = [xxh3_64(own.tobytes()).hexdigest() for own in packed]
        return digest_of((parts, self.names, self._are_fractions, sorted(self.faults)))
