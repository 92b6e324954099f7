"""The numbers in a table, which has one way to spell them: 1200.25, 1,200.25 or 1.200,25."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from caffedb._format.arrays import Array
from caffedb._labels.table import Table
from caffedb._util.numerals import is_number
from caffedb._util.wording import counted, quoted
from caffedb.errors import DataError

_PLAIN_CHARACTERS = re.compile(r"[-+.0-9eE]*")
_GROUPED = {
    mark: re.compile(
        rf"[+-]?[1-9][0-9]{{0,2}}([{other}'\u2019\s])([0-9]{{2,3}}\1)*[0-9]{{3}}(\{mark}[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_BRACKETED = re.compile(r"\[([^\[\]]*)\]|\(([^()]*,[^()]*)\)")  # As pandas saves lists and tuples.


def is_numeric(cell: Any, table: Table) -> bool:
    """Whether a cell holds one number or several, in any spelling."""
    if isinstance(cell, str) and table.is_typed:
        return False
    return any(all(map(_is_one, _parts(cell, splits=splits))) for splits in (False, True))


def numbers_in(table: Table, columns: Sequence[int], rows: Sequence[int] | None = None) -> Array:
    """A row of float64 for each of `rows`, or of the table's. A cell may hold a list of numbers.

    A cell that is missing, is no number or can be read in two ways raises with its line.
    """
    cells = [
        table.column(i) if rows is None else [table.column(i)[row] for row in rows] for i in columns
    ]
    rows = range(len(table)) if rows is None else rows
    with suppress(TypeError, ValueError):
        text = "".join(map("".join, cells))
        if _PLAIN_CHARACTERS.fullmatch(text) and ("." not in text or _shows_a_point(cells)):
            numbers = np.array([np.fromiter(map(float, column), np.float64) for column in cells]).T
            if np.isfinite(numbers).all():
                return numbers
    # Between semicolons or in one of several columns, a space may stand between thousands.
    is_alone = len(columns) == 1 and table.delimiter != ";"
    parts = [
        [part for cell in row for part in _parts(cell, splits=is_alone)]
        for row in zip(*cells, strict=True)
    ]
    first_rows: dict[Any, int] = {}
    for row, found in zip(rows, parts, strict=True):
        if len(found) != len(parts[0]):
            raise DataError(
                f"{table.place(row)}: it has {counted(len(found), 'number')}, but "
                f"{table.place(rows[0])} has {len(parts[0])}; give every row as many, or "
                "if they are classes, read them with --tags , and --labels-out"
            )
        for part in found:
            first_rows.setdefault(part, row)
    values = _values(table, first_rows, "." if is_alone else ".,")
    return np.array([[values[part] for part in found] for found in parts], np.float64).reshape(
        len(parts), -1 if parts else len(columns)
    )


def _shows_a_point(columns: Sequence[Sequence[str]]) -> bool:
    return any(
        "." in cell and not _GROUPED[","].fullmatch(cell) for cells in columns for cell in cells
    )


def _parts(cell: Any, *, splits: bool) -> list[Any]:
    if isinstance(cell, list) and cell:
        return [item if isinstance(item, int | float | str) else repr(item) for item in cell]
    if not isinstance(cell, str):
        return [cell if isinstance(cell, int | float) else "" if cell is None else repr(cell)]
    if match := _BRACKETED.fullmatch(cell):
        return (match[1] or match[2] or "").replace(",", " ").split() or [""]
    if not splits:
        return [cell]
    words = [word.rstrip(",") for word in cell.split(" ") if word]
    return [
        part for word in words for part in ([word] if _is_one(word) else re.split("[,;]", word))
    ] or [""]


def _is_one(part: Any) -> bool:
    return _value(part, ".") is not None or _value(part, ",") is not None


def _value(part: Any, mark: str) -> float | None:
    """With this decimal mark."""
    if isinstance(part, str):
        text = part.replace("\u2212", "-")
        if grouped := _GROUPED[mark].fullmatch(text):
            text = text.replace(grouped[1], "")
        if (mark == "," and "." in text) or not is_number(text := text.replace(mark, ".")):
            return None
        part = text
    with suppress(OverflowError):
        return value if math.isfinite(value := float(part)) else None
    return None


def _values(table: Table, first_rows: dict[Any, int], marks: str) -> dict[Any, Any]:
    """The value of each part, with the one decimal mark that reads them all."""
    readings = {mark: {part: _value(part, mark) for part in first_rows} for mark in ".,"}
    unread = {
        mark: [part for part, value in readings[mark].items() if value is None] for mark in readings
    }
    if all(unread[mark] for mark in marks):
        part = max((unread[mark][0] for mark in marks), key=first_rows.__getitem__)
        fault = f"{quoted(str(part)[:60])} is not a plain, finite number; correct it"
        if part == "":
            fault = "there is no label or number, as its cell is empty; fill it in"
        elif readings[","][part] is not None:
            fault = (
                f"{quoted(part)} could be one number or two; write a decimal point, or a "
                "space between numbers"
            )
        raise DataError(f"{table.place(first_rows[part])}: {fault}")
    point, comma = readings.values()
    doubts = [] if unread["."] or unread[","] else [p for p in point if point[p] != comma[p]]
    # With three decimals, every number has a point. Beside a 950, or between semicolons, it may
    # stand between thousands.
    is_fixed = table.delimiter != ";" and all("." in str(part) for part in point)
    if doubts and not is_fixed:
        raise DataError(
            f"{table.place(first_rows[doubts[0]])}: the mark in {quoted(doubts[0])} could stand "
            "between thousands or before decimals; write 1200 or 1.2"
        )
    return comma if unread["."] else point
