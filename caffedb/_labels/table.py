"""Read every table, from delimited text, JSON Lines or Parquet, and the numbers in its cells."""

import json
import math
import re
import sys
from array import array
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, islice
from typing import Any

import numpy as np

from caffedb._files.parquet import Parquet, ParquetFile
from caffedb._format.arrays import Array
from caffedb._labels.text import (
    COMMENT_MARKS,
    IMAGE_NAME,
    MISSING_VALUE,
    MOST_TITLE_LINES,
    Dialect,
    IsFile,
    Line,
    infer_dialect,
)
from caffedb._schema.classes import Names
from caffedb._schema.vector import coordinates_among
from caffedb._util.wording import counted, is_number, option, printable, quoted, some_of
from caffedb.errors import DataError, UsageError

Column = str | int
"""A column as a user names it: by its heading, or by a number from 1."""
_MOST_JSON_KEYS = 4096
_STARTS_JSON = re.compile(r'\s*(\{\s*("|\Z)|\[\s*(\{|\Z))')

_PLAIN_CHARACTERS = re.compile(r"[-+.0-9eE]*")
_GROUPED = {
    mark: re.compile(
        rf"[+-]?[1-9][0-9]{{0,2}}([{grouping}'\u2019\s])([0-9]{{2,3}}\1)*[0-9]{{3}}(\{mark}[0-9]+)?"
    )
    for mark, grouping in (".,", ",.")
}
_BOOLEANS = {"false": "0", "true": "1"}
_BRACKETED = re.compile(r"\[([^\[\]]*)\]|\(([^()]*,[^()]*)\)")  # As pandas saves lists and tuples.
_INNER_PAIR = re.compile(r"(?<=.)[\[(] *([^\s,()\[\]]+[ ,]+[^\s,()\[\]]+) *[\])]")


@dataclass(frozen=True)
class Table:
    """A table holds columns of cells, whether from text, JSON Lines or Parquet."""

    name: str
    headings: Sequence[str]
    """The heading of each column, which may be empty. A table without a header has none."""
    width: int
    column: Callable[[int], Sequence[Any]]
    """The cells of the column at an index. A text file's are all `str`, and empty if missing."""
    lines: Sequence[int]
    """The number of each row's line."""
    delimiter: str = ""
    """The delimiter, which is a space in Caffe's lists, and empty for JSON and Parquet."""
    class_names: Mapping[int, Names] = field(default_factory=dict)
    """The class names of each column whose numbers the file itself names."""
    row_place: Callable[[int], str] | None = None
    """The place of a row for messages, if the file has no lines."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def is_typed(self) -> bool:
        """Whether the file states its columns' types, so that a number stored as text is a name."""
        return self.row_place is not None

    def texts(self, column: int, step: int = 1) -> Sequence[str]:
        """Return a column's cells as text. None and NaN, which is pandas' gap, become empty."""
        cells = self.column(column)[::step]
        return cells if self.delimiter else ["" if c is None or c != c else str(c) for c in cells]

    def place(self, row: int) -> str:
        return self.row_place(row) if self.row_place else f"{self.name}, line {self.lines[row]}"

    def heading(self, column: int) -> str:
        return self.headings[column] if self.headings else ""

    def column_index(self, column: Column, keyword: str) -> int:
        """Return the index of the column that an option names. A heading wins over a number."""
        text, name = str(column), option(keyword)
        for spell in (str, str.casefold) if isinstance(column, str) else ():
            matches = [i for i, cell in enumerate(self.headings) if spell(cell) == spell(text)]
            if len(matches) > 1:
                raise DataError(
                    f"{self.name}: two columns are headed {quoted(text)}; give {name} a number"
                )
            if matches:
                return matches[0]
        number = int(text) if re.fullmatch(r"-?[0-9]{1,9}", text) else self.width + 1
        if number < 1:
            raise UsageError(f"{name} counts from 1, so it cannot be {column}")
        if number > self.width:
            raise DataError(
                f"{self.name}: {name} {quoted(text)} is not among {self.column_summary}"
            )
        return number - 1

    @property
    def column_summary(self) -> str:
        """A list of the columns for a message, each with its first cell if that is text."""
        columns = []
        for i in range(self.width):
            heading = f" ({printable(self.heading(i)[:60])})" if self.heading(i) else ""
            cell = f": {quoted(str(self.column(i)[0])[:60])}" if self and not self.is_typed else ""
            columns.append(f"{i + 1}{heading}{cell}")
        return f"the columns {some_of(columns, 20)}"


def parse_table(
    lines: Iterator[Line],
    name: str,
    is_file: IsFile | None = None,
    headings: Collection[str] = (),
    tags: str | None = None,
) -> Table:
    """Parse delimited text, a Caffe list or JSON Lines. The table may have no rows.

    is_file: whether a cell names a file or a record. Such a line is no title, header or comment.
    headings: the headings to expect beside the usual ones.
    tags: the tags' separator. If it is the delimiter too, rows without a header are path and tags.
    """
    first = list(islice(lines, MOST_TITLE_LINES))
    texts = [text for _, text in first if not text.startswith(COMMENT_MARKS)]
    if texts and _STARTS_JSON.match(texts[0]):
        return _parse_json_lines(chain(first, lines), name)
    dialect, lines = infer_dialect(chain(first, lines), name, is_file, headings)
    if tags and not dialect.headings and dialect.delimiter == (tags.strip() or tags[0]):
        dialect = replace(dialect, joins_labels=True, width=dialect.path_index + 2)
    elif tags and not dialect.headings:  # The first images may have none.
        dialect = replace(dialect, width=max(dialect.width, 2))
    return tabulate(dialect, lines)


def tabulate(dialect: Dialect, lines: Iterator[Line]) -> Table:
    numbers, cells = array("q"), list[str]()
    for number, row in dialect.rows(lines):
        numbers.append(number)
        cells += map(sys.intern, row)  # Labels repeat, and a million copies would add up.
    column = cache(lambda number: cells[number :: dialect.width])
    return Table(dialect.name, dialect.headings, dialect.width, column, numbers, dialect.delimiter)


def _parse_json_lines(lines: Iterator[Line], name: str) -> Table:
    """Parse JSON Lines, in which each line is an object whose keys are the headings."""
    numbers, columns = array("q"), dict[str, dict[int, Any]]()
    for number, text in lines:
        if text.startswith(COMMENT_MARKS):
            continue
        try:
            for key, value in _parse_json_object(text).items():
                cell = value.strip() if isinstance(value, str) else value
                columns.setdefault(key, {})[len(numbers)] = cell
            if len(columns) > _MOST_JSON_KEYS:
                raise DataError(f"the objects have more than {_MOST_JSON_KEYS:,} different keys")
        except DataError as error:
            remedy = 'write one object on each line, such as {"file_name": "a.jpg", "label": 0}'
            raise DataError(f"{printable(name)}, line {number}: {error}; {remedy}") from None
        numbers.append(number)
    keys = list(columns)
    column = cache(lambda number: list(map(columns[keys[number]].get, range(len(numbers)))))
    return Table(name, keys, len(keys), column, numbers)


def _parse_json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it is too deep or too long")
        raise DataError(f"cannot read {quoted(text[:60])} as JSON ({cause})") from None
    if not isinstance(value, dict) or (value and all(map(IMAGE_NAME.search, value))):
        raise DataError(f"{quoted(text[:60])} is no object with headings as its keys")
    return value


def open_parquet(name: str, files: Sequence[str], path_column: Column | None) -> Parquet:
    """Open Parquet files, with the column of images that the user has chosen, if any."""
    if path_column is None:
        return Parquet(name, files, None)
    headings = list(ParquetFile(files[0]).types)
    header = Table(name, headings, len(headings), lambda _: (), lines=())
    return Parquet(name, files, headings[header.column_index(path_column, "path_column")])


def parquet_table(root: Parquet) -> Table:
    """Return Parquet files as one table. Each column is read when it is first asked for."""
    first, headings = root.tables[0], list(root.tables[0].types)
    stated = first.class_names

    @cache
    def column(number: int) -> list[Any]:
        heading, cells = headings[number], list[Any]()
        for file in root.tables:
            if heading not in file.types:
                fault = f"it has no column {quoted(heading)}, unlike"
            elif (names := file.class_names.get(heading)) != stated.get(heading):
                fault = f"its class names ({some_of(names or ['none'])}) are not those of"
            elif ("string" in file.types[heading]) != ("string" in first.types[heading]):
                fault = f"its labels are of the type {file.types[heading]}, unlike those of"
            else:
                cells += file.values(heading)
                continue
            raise DataError(f"{file.name}: {fault} {first.name}; give the files of one dataset")
        return cells

    return Table(
        root.name,
        headings,
        len(headings),
        column,
        range(len(root.paths)),
        class_names={headings.index(name): stated[name] for name in stated if name in headings},
        row_place=lambda row: root.place(root.paths[row]),
    )


# Numbers.


def is_numeric(cell: Any, table: Table) -> bool:
    """Tell whether a cell holds one number or several, in any spelling."""
    if isinstance(cell, str) and table.is_typed:
        return False
    return any(all(map(_is_one_number, _tokens(cell, is_vector))) for is_vector in (False, True))


def parse_numbers(
    table: Table,
    columns: Sequence[int],
    rows: Sequence[int] | None = None,
    *,
    has_gaps: bool = False,
    are_labels: bool = False,
) -> Array:
    """Return a row of float64 for each of `rows`, or of the table's. A cell may hold a list.

    A table spells its numbers in one way: 1200.25, 1,200.25 or 1.200,25. A cell that is missing, is
    no number or can be read in two ways raises with its line.

    has_gaps: whether they are points. A missing one is then NaN, and a list may hold pairs.
    are_labels: whether errors may advise the options that say what the labels of images are.
    """
    cells = [table.column(i) for i in columns]
    cells = cells if rows is None else [[column[row] for row in rows] for column in cells]
    rows = range(len(table)) if rows is None else rows
    with suppress(TypeError, ValueError):  # Plain numbers take a fast path.
        text = "".join(map("".join, cells))
        decimals = (c for c in chain(*cells) if "." in c and not _GROUPED[","].fullmatch(c))
        if _PLAIN_CHARACTERS.fullmatch(text) and ("." not in text or any(decimals)):
            numbers = np.array([np.fromiter(map(float, column), np.float64) for column in cells]).T
            if np.isfinite(numbers).all():
                return numbers
    cells = [list(map(_flatten_pairs, column)) for column in cells] if has_gaps else cells
    is_vector = len(columns) == 1 and _has_vectors(table, cells[0], rows)
    tokens = [
        [_tokens(_BOOLEANS.get(str(cell).lower(), cell), is_vector) for cell in row]
        for row in zip(*cells, strict=True)
    ]
    for column_tokens in zip(*tokens, strict=True) if has_gaps else ():
        widest = max(map(len, column_tokens))
        for cell in column_tokens:
            if len(cell) == 1 and _is_missing(cell[0]):  # It stands for all of the cell's numbers.
                cell *= widest
    places: dict[Any, tuple[int, int]] = {}
    width = sum(map(len, tokens[0])) if tokens else len(columns)
    for row, row_tokens in zip(rows, tokens, strict=True):
        if (count := sum(map(len, row_tokens))) != width:
            as_tags = f"give {option('tags')} their separator, and {option('labels_out')}"
            raise DataError(
                f"{table.place(row)}: it has {counted(count, 'number')}, but "
                f"{table.place(rows[0])} has {width}; give every row as many"
                + (f", or if they are classes, {as_tags}" if are_labels else "")
            )
        for column, cell in zip(columns, row_tokens, strict=True):
            for token in cell:
                places.setdefault(token, (row, column))
    gaps = {token: math.nan for token in places if has_gaps and _is_missing(token)}
    places = {token: place for token, place in places.items() if token not in gaps}
    marks = "." if len(columns) == 1 and table.delimiter != ";" else ".,"
    values = _parse_tokens(table, places, marks, are_labels) | gaps
    flat = [values[token] for row in tokens for cell in row for token in cell]
    return np.array(flat, np.float64).reshape(len(tokens), width)


def _flatten_pairs(cell: Any) -> Any:
    """Flatten a list of pairs, so that [[1, 2], [3, 4]] becomes [1, 2, 3, 4]."""
    if isinstance(cell, list):
        if all(pair is None or (isinstance(pair, list) and len(pair) == 2) for pair in cell):
            return [number for pair in cell for number in pair or (None, None)]
    elif isinstance(cell, str) and _BRACKETED.fullmatch(flat := _INNER_PAIR.sub(r"\1", cell)):
        return flat
    return cell


def _is_missing(token: Any) -> bool:
    return str(token) in ("", "None") or bool(MISSING_VALUE.fullmatch(str(token)))


def _has_vectors(table: Table, cells: Sequence[Any], rows: Sequence[int]) -> bool:
    """Tell whether spaces in a lone column separate numbers, rather than group thousands."""
    if table.delimiter != ";" or not all(map(_is_one_number, cells)):
        return True
    if cells and all(" " in cell for cell in cells):
        raise DataError(
            f"{table.place(rows[0])}: {quoted(cells[0][:60])} could be one number or several; "
            "remove the space, or give each number a column"
        )
    return False


def _tokens(cell: Any, is_vector: bool) -> list[Any]:
    """Return one token for each number in a cell. Without brackets, only a vector has several."""
    if isinstance(cell, list) and cell:
        return [item if isinstance(item, int | float | str) else repr(item) for item in cell]
    if cell is None:
        return [""]
    if not isinstance(cell, str):
        return [cell if isinstance(cell, int | float) else repr(cell)]
    if match := _BRACKETED.fullmatch(cell):
        return (match[1] or match[2] or "").replace(",", " ").split() or [""]
    if not is_vector:
        return [cell]
    tokens: list[Any] = []
    for word in (word.rstrip(",") for word in cell.split(" ") if word):
        tokens += [word] if _is_one_number(word) else re.split("[,;]", word)
    return tokens or [""]


def _is_one_number(token: Any) -> bool:
    return _parse_token(token, ".") is not None or _parse_token(token, ",") is not None


def _parse_token(token: Any, mark: str) -> float | None:
    """Return the finite number that a token spells with this decimal mark, or None."""
    if isinstance(token, str):
        text = token.replace("\u2212", "-")
        if grouped := _GROUPED[mark].fullmatch(text):
            text = text.replace(grouped[1], "")
        if (mark == "," and "." in text) or not is_number(text := text.replace(mark, ".")):
            return None
        token = text
    with suppress(OverflowError):
        return value if math.isfinite(value := float(token)) else None
    return None


def _parse_tokens(
    table: Table, places: dict[Any, tuple[int, int]], marks: str, are_labels: bool
) -> dict[Any, Any]:
    """Return the value of each token, with the one of the decimal `marks` that reads them all.

    places: the row and the column where each token first stands.
    """
    readings = {mark: {token: _parse_token(token, mark) for token in places} for mark in ".,"}
    unread = {mark: [token for token in places if readings[mark][token] is None] for mark in ".,"}
    if all(unread[mark] for mark in marks):
        token = max((unread[mark][0] for mark in marks), key=places.__getitem__)
        fault = f"{quoted(str(token)[:60])} is not a plain, finite number; correct it"
        if token == "":
            fault = "there is no label or number, as its cell is empty; fill it in"
            if are_labels and coordinates_among(tuple(table.headings)):
                fault += f", or give {option('target_kind', 'keypoints')}"
        elif readings[","][token] is not None:
            fault = (
                f"{quoted(token)} could be one number or two; write a decimal point, or a "
                "space between numbers"
            )
        row, column = places[token]
        if table.width > 2:
            fault += f" (in column {printable(table.heading(column)[:60]) or column + 1})"
        raise DataError(f"{table.place(row)}: {fault}")
    point, comma = readings.values()
    if unread["."] or unread[","]:
        return comma if unread["."] else point
    ambiguous = [token for token in places if point[token] != comma[token]]
    # With three decimals, every number has a point. Beside a 950, or between semicolons, it may
    # stand between thousands.
    is_fixed = table.delimiter != ";" and all("." in str(token) for token in point)
    if ambiguous and not is_fixed:
        raise DataError(
            f"{table.place(places[ambiguous[0]][0])}: the mark in {quoted(ambiguous[0])} could "
            "stand between thousands or before decimals; write 1200 or 1.2"
        )
    return point
