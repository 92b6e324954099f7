"""Numbers as one file spells them: 1200.25, 1,200.25, 1.200,25 or 1 200,25."""

import re
from array import array
from collections.abc import Sequence

from caffedb._labels.cells import SEPARATOR
from caffedb._util.numerals import EXPONENT, is_number
from caffedb._util.wording import quoted, warn
from caffedb.errors import DataError

_PLAIN_CHARACTERS = re.compile(r"[-+.0-9eE]*")
_DECIMAL_COMMA = re.compile(rf"[+-]?[0-9]+,[0-9]+{EXPONENT}")
_GROUPED = re.compile(
    r"(?P<whole>[+-]?[1-9][0-9]{0,2}(?P<group>[,.'\u2019 \xa0\u2009\u202f])"
    r"(?:[0-9]{2,3}(?P=group))*[0-9]{3})(?:(?!(?P=group))(?P<mark>[.,])(?P<fraction>[0-9]+))?"
)
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_BRACKETED = re.compile(r"[\[(]([-+0-9.eE\s,]+)[\])]")  # As pandas saves lists.


def is_numeric(cell: str) -> bool:
    """Whether the cell holds one number or several, in any spelling."""
    cell = _normalised(cell)
    if _GROUPED.fullmatch(cell):
        return True
    parts = _parts(cell)
    return bool(parts) and all(map(is_number, parts))


class Numbers:
    """Reads cells into `values`. What `1.200` and `1,200` mean is known only at `settle`."""

    def __init__(self, file: str, delimiter: str, sample: Sequence[Sequence[str]]) -> None:
        self.values = array("d")
        self._file, self._delimiter = file, delimiter
        self._separators = {mark for mark in " ," if self._separates(mark, sample)}
        # A lone "1,2" may well be two labels, but no table has a pair in each of several cells.
        self._allows_decimal_comma = delimiter == ";" or (
            delimiter != " " and any(len(row) > 1 for row in sample)
        )
        self._decimal_marks: set[str] = set()
        self._doubts = {".": array("q"), ",": array("q")}
        self._first_doubt: dict[str, str] = {}

    def read(self, cells: Sequence[str], line: int) -> None:
        text = "".join(cells)
        if _PLAIN_CHARACTERS.fullmatch(text) and ("." in self._decimal_marks or "." not in text):
            try:
                return self.values.fromlist(list(map(float, cells)))
            except ValueError:
                pass
        for cell in cells:
            if not cell:
                raise DataError("a label is empty; fill it in")
            if not is_numeric(cell):
                raise DataError(
                    f"the label {quoted(cell[:60])} is not a number, as several labels must be; "
                    "correct it, or choose the labels with --label-column"
                )
            for number in self._divide(_normalised(cell)):
                self.values.append(self._value(number, line))
        return None

    def settle(self) -> None:
        for mark, positions in self._doubts.items():
            if not positions or self._decimal_marks == {mark}:
                continue
            if len(self._decimal_marks) == 1:
                for position in positions:
                    self.values[position] = round(self.values[position] * 1000)
            elif mark == ",":
                raise DataError(
                    f"{self._first_doubt[mark]} could be one number or two, and its comma could "
                    "mark thousands or decimals; write 1200 or 1.2, or a space between labels"
                )
            elif self._delimiter == ";" and "." not in self._decimal_marks:
                warn(f"{self._first_doubt[mark]} is read with a decimal point, not as thousands")

    def _separates(self, mark: str, sample: Sequence[Sequence[str]]) -> bool:
        """Whether this mark, inside a cell, stands between labels rather than between thousands."""
        marked = [cell for row in sample for cell in row if mark in cell and is_numeric(cell)]
        if mark == ",":
            marked = [word for cell in marked for word in cell.split() if _is_comma_list(word)]
        groups = [_GROUPED.fullmatch(_normalised(cell)) for cell in marked]
        if not marked or not all(groups):
            return bool(marked)
        if len(set(map(len, sample))) > 1:  # Other lines have the same labels in several cells.
            return True
        is_table = any(len(row) > 1 for row in sample)
        if any(g and g["mark"] and (is_table or "," in g[0]) for g in groups):
            return False
        if len({sum(cell.count(mark) for cell in row) for row in sample}) > 1:
            return False
        warn(
            f"{self._file}: {quoted(marked[0])} is read as several labels; if it is one number, "
            "write it without marks between the thousands"
        )
        return True

    def _divide(self, cell: str) -> list[str]:
        grouped = _GROUPED.fullmatch(cell)
        if grouped and grouped["group"] not in self._separators:
            return [cell]
        if _BRACKETED.fullmatch(cell):
            if cell[0] == "(" and (is_number(cell[1:-1]) or _GROUPED.fullmatch(cell[1:-1])):
                raise DataError(f"{quoted(cell)} could be negative; write a minus, or no brackets")
            return _parts(cell)
        numbers = []
        for word in cell.split():
            is_grouped = _GROUPED.fullmatch(word) and "," not in self._separators
            numbers += [word] if is_grouped or not _is_comma_list(word) else _parts(word)
        return [part.strip("\"'") for number in numbers for part in number.split(";") if part]

    def _value(self, number: str, line: int) -> float:
        if _THOUSANDS_OR_DECIMALS.fullmatch(number):
            mark = number[-4]
            if mark == "," and self._delimiter != ";" and not self._allows_decimal_comma:
                raise _one_or_two(number)
            self._doubts[mark].append(len(self.values))
            self._first_doubt.setdefault(mark, f"{self._file}, line {line}: {quoted(number)}")
            return float(number.replace(",", "."))
        if is_number(number):
            self._decimal_marks.update("." if "." in number else "")
            return float(number)
        if _DECIMAL_COMMA.fullmatch(number) and self._allows_decimal_comma:
            self._decimal_marks.add(",")
            return float(number.replace(",", "."))
        if grouped := _GROUPED.fullmatch(number):
            self._decimal_marks.update(
                grouped["mark"] or {".": ",", ",": "."}.get(grouped["group"], "")
            )
            whole = grouped["whole"].replace(grouped["group"], "")
            return float(f"{whole}.{grouped['fraction'] or 0}")
        raise _one_or_two(number)


def _one_or_two(number: str) -> DataError:
    return DataError(
        f"{quoted(number)} could be one number or two; write a decimal point, or a space between "
        "labels"
    )


def _is_comma_list(word: str) -> bool:
    grouped = _GROUPED.fullmatch(word)
    has_decimal_comma = _DECIMAL_COMMA.fullmatch(word) or (grouped and grouped["mark"] == ",")
    return "," in word and not has_decimal_comma


def _normalised(cell: str) -> str:
    return cell.replace("\u2212", "-")


def _parts(cell: str) -> list[str]:
    inner = match[1] if (match := _BRACKETED.fullmatch(cell)) else cell
    return [part.strip("\"'") for part in SEPARATOR.split(inner) if part]
