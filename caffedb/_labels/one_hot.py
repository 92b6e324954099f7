"""A column for each class, of which each row marks one."""

from array import array
from collections import Counter
from collections.abc import Sequence

from caffedb._labels.class_names import number_classes
from caffedb._labels.listing import Listing
from caffedb._schema.classes import Classes
from caffedb._util.numerals import is_number
from caffedb._util.wording import quoted, some_of
from caffedb.errors import DataError

_WORDS = {"0": False, "1": True, "false": False, "true": True}


def mark_in(cell: str) -> bool | None:
    """None if it is neither 0 nor 1."""
    if (mark := _WORDS.get(cell.lower())) is None and is_number(cell := cell.replace(",", ".")):
        return {0.0: False, 1.0: True}.get(float(cell))
    return mark


class OneHot:
    def __init__(self, headings: Sequence[str], classes: Classes | None) -> None:
        if len(headings) < 2 or not all(headings):
            raise DataError(
                "--one-hot needs a header, and a column that is headed by its name for each of "
                "two or more classes"
            )
        if len(set(headings)) < len(headings):
            twice = Counter(headings).most_common(1)[0][0]
            raise DataError(f"two columns are headed {quoted(twice)}; give each class one")
        self._names, self._classes, self._labels = tuple(headings), classes, array("d")

    def add(self, cells: Sequence[str]) -> None:
        marks = list(map(mark_in, cells))
        if None in marks:
            column = marks.index(None)
            raise DataError(
                f"{quoted(cells[column][:60])} under {quoted(self._names[column])} is neither 0 "
                "nor 1; correct it, or name the classes' columns with --label-column"
            )
        marked = [quoted(name) for name, mark in zip(self._names, marks, strict=True) if mark]
        if len(marked) != 1:
            raise DataError(
                f"it has a 1 under {some_of(marked) or 'no class'}, but --one-hot needs exactly "
                "one; correct it, or store the rows as vectors, with --labels-out and no --one-hot"
            )
        self._labels.append(marks.index(True))

    def settle(self, listing: Listing) -> None:
        names, labels = self._names, self._labels
        if self._classes:
            place = listing.list_file or listing.root.name
            names, numbers = number_classes(dict.fromkeys(self._names, place), self._classes)
            labels = array("d", (numbers[self._names[int(label)]] for label in labels))
        listing.give_labels(labels, names)
