"""The labels of a list: numbers, or class names, as the whole column shows."""

import re
from array import array
from collections.abc import Sequence

from caffedb._labels.class_names import (
    names_of_numbers,
    number_classes,
    warn_of_gaps,
    warn_of_numerals,
    warn_of_values,
)
from caffedb._labels.listing import Listing
from caffedb._labels.lists.columns import Selection
from caffedb._labels.numbers import Numbers, is_numeric
from caffedb._schema.classes import Classes
from caffedb._util.wording import counted, quoted, warn
from caffedb.errors import DataError

_NOT_PLAIN = re.compile(r"(?i)[-+\u2212]?(nan|inf|infinity|[\d.]+)")
_NO_VALUE = re.compile(r"(?i)n/?a|null|none|<na>|#.+|\?+|-+")
_NEVER_NAMES = ("classindex", "labelindex")
_MOST_NUMERIC_NAMES = 1 << 16


class Labels:
    def __init__(
        self, file: str, selection: Selection, numbers: Numbers, classes: Classes | None
    ) -> None:
        self._file, self._selection, self._numbers = file, selection, numbers
        self._classes = classes
        self._class_names = frozenset(classes.names if classes else ())
        self._values = numbers.values
        self._width = self._first_line = 0
        # A lone label keeps its text, as a later line may show that it is a name.
        self._ids: dict[str, int] = {}
        self._first_lines: dict[str, int] = {}
        self._words: set[str] = set()
        self._id_of_row = array("i")
        self._known: dict[str, tuple[int, float]] = {}

    def add(self, row: Sequence[str], line: int) -> None:
        if len(row) == 1 and (known := self._known.get(row[0])):
            self._id_of_row.append(known[0])
            self._values.append(known[1])
            return
        cells, start = self._selection.of(row), len(self._values)
        if len(cells) == 1:
            self._add_one(row, cells[0], line)
        else:
            self._numbers.read(cells, line)
        width = len(self._values) - start
        if not self._width:
            self._width, self._first_line = width, line
        elif width != self._width:
            raise DataError(
                f"it has {counted(width, 'label')}, but line {self._first_line} has "
                f"{self._width}; give every line as many"
            )

    def _add_one(self, row: Sequence[str], text: str, line: int) -> None:
        if text not in self._ids:
            is_word = self._is_word(text)
            if is_word or len(self._ids) < _MOST_NUMERIC_NAMES or text in self._class_names:
                self._ids[text], self._first_lines[text] = len(self._ids), line
            if is_word:
                self._words.add(text)
        self._id_of_row.append(self._ids.get(text, -1))
        if text in self._words:
            self._values.append(0)
        else:
            self._numbers.read([text], line)
        if len(row) == 1 and text in self._ids and (text in self._words or text.isdigit()):
            self._known[text] = self._ids[text], self._values[-1]

    def _is_word(self, text: str) -> bool:
        if not text:
            raise DataError("the label is empty; fill it in")
        if text in self._class_names:
            return not re.fullmatch(r"[+-]?[0-9]+(\.[0-9]*)?", text)
        if is_numeric(text):
            return False
        if _NOT_PLAIN.fullmatch(text):
            raise DataError(f"the label {quoted(text)} is not a plain, finite number")
        return True

    def settle(self, listing: Listing) -> None:
        """Give the listing its labels and class names."""
        self._numbers.settle()
        listing.labels, listing.headings = self._values, self._selection.headings
        numerals = () if self._words else self._numerals()
        listing.class_names = self._classes.names if self._classes else None
        as_names = self._classes.names_like(numerals) if self._classes else None
        names = self._names_among_words(listing) if self._words else as_names
        if names:
            places: dict[str, str] = {}
            for text, name in names.items():
                places.setdefault(name, self._place(text))
            listing.class_names, labels = number_classes(places, self._classes)
            if not self._classes:
                warn_of_gaps(places)
                warn_of_values(places)
            by_id = [labels[names[text]] for text in self._ids]
            listing.labels = array("d", map(by_id.__getitem__, self._id_of_row))
            if not self._words and listing.labels != self._values:
                warn(f"{self._file}: the labels are names in --classes, numbered by it")
        elif self._classes and self._width == 1:
            listing.class_names = names_of_numbers(listing, self._classes)
            if numerals:
                warn_of_numerals(listing, self._classes)

    def _place(self, text: str) -> str:
        return f"{self._file}, line {self._first_lines[text]}"

    def _numerals(self) -> tuple[str, ...]:
        are_single = self._width == 1 and -1 not in self._id_of_row
        return (
            tuple(self._ids) if are_single and self._selection.heading not in _NEVER_NAMES else ()
        )

    def _names_among_words(self, listing: Listing) -> dict[str, str]:
        word = next(text for text in self._ids if text in self._words)
        has_gaps = not self._classes and any(map(_NO_VALUE.fullmatch, self._words))
        digits_are_names = self._selection.heading is not None and not has_gaps
        names, strays = {}, []
        for text, line in self._first_lines.items():
            if text in self._words:
                names[text] = text
            elif name := self._classes and self._classes.name_like(text):
                names[text] = name
            elif digits_are_names and text.isdigit():
                names[text] = text
            else:
                strays.append(line)
        if -1 in self._id_of_row:
            strays.append(listing.line(self._id_of_row.index(-1)))
        if strays:
            raise DataError(
                f"{self._place(word)} has the word {quoted(word)} as its label, but line "
                f"{strays[0]} has a number; use only numbers or only words, or name all in "
                "--classes"
            )
        is_odd = 2 * len(self._words) < len(names) or any(map(str.isdigit, word))
        if is_odd and not self._classes and len(self._words) < len(names):
            warn(
                f"{self._place(word)}: the word {quoted(word)} makes class names of the numbers in "
                "its column; correct it, or confirm the names with --classes"
            )
        return names
