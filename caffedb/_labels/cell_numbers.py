"""The numbers in a table, which has one way to spell them: 1200.25, 1,200.25 or 1.200,25."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from caffedb._format.arrays import Array
from caffedb._labels.table import Table
from caffedb._labels.words import MISSING_VALUE
from caffedb._schema.vector import coordinates_among
from caffedb._util.wording import counted, is_number, option, printable, quoted
from caffedb.errors import DataError

_PLAIN_CHARACTERS = re.compile(r"[-+.0-9eE]*")
_GROUPED = {
    mark: re.compile(
        rf"[+-]?[1-9][0-9]{{0,2}}([{other}'\u2019\s])([0-9]{{2,3}}\1)*[0-9]{{3}}(\{mark}[0-9]+)?"
    )
    for mark, other in (".,", ",.")
}
_TRUTHS = {"false": "0", "true": "1"}
_BRACKETED = re.compile(r"\[([^\[\]]*)\]|\(([^()]*,[^()]*)\)")  # As pandas saves lists and tuples.
_INNER_PAIR = re.compile(r"(?<=.)[\[(] *([^\s,()\[\]]+[ ,]+[^\s,()\[\]]+) *[\])]")


def is_numeric(cell: Any, table: Table) -> bool:
    """Whether a cell holds one number or several, in any spelling."""
    if isinstance(cell, str) and table.is_typed:
        return False
    return any(all(map(_is_one, _parts(cell, splits=splits))) for splits in (False, True))


def numbers_in(
    table: Table,
    columns: Sequence[int],
    rows: Sequence[int] | None = None,
    *,
    has_gaps: bool = False,
) -> Array:
    """A row of float64 for each of `rows`, or of the table's. A cell may hold a list of numbers.

    A cell that is missing, is no number or can be read in two ways raises with its line. If the
    numbers are points, which `has_gaps`, a missing one is NaN, and a cell may hold a list of pairs.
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
    cells = [list(map(_without_pairs, column)) for column in cells] if has_gaps else cells
    splits = len(columns) == 1 and _has_vectors(table, cells[0], rows)
    parts = [
        [_parts(_TRUTHS.get(str(c).lower(), c), splits=splits) for c in row]
        for row in zip(*cells, strict=True)
    ]
    for under_a_heading in zip(*parts, strict=True) if has_gaps else ():
        widest = max(map(len, under_a_heading))
        for cell in under_a_heading:  # One mark may stand for all that a cell would hold.
            cell *= widest if len(cell) == 1 and _is_missing(cell[0]) else 1
    places: dict[Any, tuple[int, int]] = {}
    width = sum(map(len, parts[0])) if parts else len(columns)
    for row, found in zip(rows, parts, strict=True):
        if (count := sum(map(len, found))) != width:
            raise DataError(
                f"{table.place(row)}: it has {counted(count, 'number')}, but "
                f"{table.place(rows[0])} has {width}; give every row as many, or if they are "
                f"classes, give {option('tags')} their separator, and {option('labels_out')}"
            )
        for column, each in zip(columns, found, strict=True):
            for part in each:
                places.setdefault(part, (row, column))
    gaps = {part: math.nan for part in places if has_gaps and _is_missing(part)}
    places = {part: place for part, place in places.items() if part not in gaps}
    marks = "." if len(columns) == 1 and table.delimiter != ";" else ".,"
    values = _values(table, places, marks) | gaps
    numbers = np.array([values[part] for row in parts for each in row for part in each], np.float64)
    return numbers.reshape(len(parts), width)


def _without_pairs(cell: Any) -> Any:
    """[[1, 2], [3, 4]] as [1, 2, 3, 4]."""
    if isinstance(cell, list):
        if all(pair is None or (isinstance(pair, list) and len(pair) == 2) for pair in cell):
            return [number for pair in cell for number in pair or (None, None)]
    elif isinstance(cell, str) and _BRACKETED.fullmatch(flat := _INNER_PAIR.sub(r"\1", cell)):
        return flat
    return cell


def _is_missing(part: Any) -> bool:
    return str(part) in ("", "None") or bool(MISSING_VALUE.fullmatch(str(part)))


def _has_vectors(table: Table, cells: Sequence[Any], rows: Sequence[int]) -> bool:
    """Whether a space in a lone column parts numbers. Between semicolons, it may part thousands."""
    if table.delimiter != ";" or not all(map(_is_one, cells)):
        return True
    if cells and all(" " in cell for cell in cells):
        raise DataError(
            f"{table.place(rows[0])}: {quoted(cells[0][:60])} could be one number or several; "
            "remove the space, or give each number a column"
        )
    return False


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


def _values(table: Table, places: dict[Any, tuple[int, int]], marks: str) -> dict[Any, Any]:
    """The value of each part, with the one decimal mark that reads them all.

    places: the row and the column where each part first stands.
    """
    readings = {mark: {part: _value(part, mark) for part in places} for mark in ".,"}
    unread = {
        mark: [part for part, value in readings[mark].items() if value is None] for mark in readings
    }
    if all(unread[mark] for mark in marks):
        part = max((unread[mark][0] for mark in marks), key=places.__getitem__)
        fault = f"{quoted(str(part)[:60])} is not a plain, finite number; correct it"
        if part == "":
            fault = "there is no label or number, as its cell is empty; fill it in"
            fault += f", or give {option('target_kind', 'keypoints')}" * bool(
                coordinates_among(tuple(table.headings))
            )
        elif readings[","][part] is not None:
            fault = (
                f"{quoted(part)} could be one number or two; write a decimal point, or a "
                "space between numbers"
            )
        row, column = places[part]
        where = f" (in column {printable(table.heading(column)[:60]) or column + 1})"
        raise DataError(f"{table.place(row)}: {fault}{where * (table.width > 2)}")
    point, comma = readings.values()
    doubts = [] if unread["."] or unread[","] else [p for p in point if point[p] != comma[p]]
    # With three decimals, every number has a point. Beside a 950, or between semicolons, it may
    # stand between thousands.
    is_fixed = table.delimiter != ";" and all("." in str(part) for part in point)
    if doubts and not is_fixed:
        raise DataError(
            f"{table.place(places[doubts[0]][0])}: the mark in {quoted(doubts[0])} could stand "
            "between thousands or before decimals; write 1200 or 1.2"
        )
    return comma if unread["."] else point
