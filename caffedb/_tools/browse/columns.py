"""Read a user's own values for each record, from Python or from a table."""

import ast
import math
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import pairwise
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Indices, as_indices
from caffedb._labels.table import Table, is_numeric, parse_numbers, parse_table
from caffedb._labels.text import (
    MISSING_VALUE,
    check_decoded,
    fold_heading,
    is_usual_heading,
    read_lines,
)
from caffedb._schema.classes import Classes, Names
from caffedb._tools.select import KEY_HEADING, KeyIndex, likeliest_key_columns
from caffedb._util.wording import counted, escaped, is_number, located, printable, quoted, some_of
from caffedb.errors import DataError, UsageError

_INFINITY = re.compile(r"(?i)[-+]?inf(inity)?")
_NUMBER_IN_TEXT = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
_HEADINGS = "position", "loss", "predicted", "prediction", "pred", "score", "confidence"
_SAMPLED_ROWS = 100
_NO_HEADING = re.compile(r"|unnamed\d*")
"""The heading that pandas gives its index."""
_POSITION_HEADING = re.compile(r"(record|sample|image|img|example|dataset|db)?(position|index|idx)")
_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")


@dataclass(frozen=True)
class Column:
    name: str
    values: Array
    """A float for each record, which is NaN where it has none."""
    texts: Sequence[str] | None = None
    """The sorted texts of a column of text, whose values are places in this list."""

    def text_at(self, position: int) -> str:
        value = self.values.item(position)
        if math.isnan(value):
            return ""
        if self.texts is not None:
            return self.texts[int(value)]
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else f"{value:.6g}"

    def sorted(self, positions: Indices, *, down: bool) -> Indices:
        """Sort the positions by their values. Those without a value come last."""
        return positions[np.argsort(self.values[positions] * (-1 if down else 1), kind="stable")]

    def passing(self, test: str, value: str) -> Array:
        if self.texts is not None:
            return np.isin(self.values, [self.texts.index(value)] if value in self.texts else [])
        compare = {"min": np.greater_equal, "max": np.less_equal, "is": np.equal}[test]
        passes: Array = compare(self.values, self.values.dtype.type(value))
        return passes

    def as_labels(self, names: Names) -> Array | None:
        """Return the values as labels, or None unless each is a class's name or number."""
        has_value = ~np.isnan(self.values)
        if self.texts is None:
            known = self.values[has_value]
            fits = (known == np.floor(known)) & (known < (len(names) or 2**31))
            return self.values if fits.all() else None
        with suppress(DataError):
            classes = Classes(tuple(map(printable, names)))
            labels = np.array([*map(classes.label_of, self.texts), np.nan])
            return labels[np.where(has_value, self.values, -1).astype(np.int64)]
        return None

    def differs_from(self, labels: Indices, names: Names) -> Array:
        if (values := self.as_labels(names)) is None:
            raise UsageError(f"the column {quoted(self.name)} holds more than classes")
        differs: Array = (values != labels) & ~np.isnan(values)
        return differs


def read_columns(source: Any, data: Dataset, encoding: str | None) -> list[Column]:
    """Read the columns of a dict, of a data frame or of the table at a path."""
    matcher = _RowMatcher(data)
    if isinstance(source, str | os.PathLike):
        table = parse_table(
            read_lines(Path(source), encoding), str(source), matcher.index.has, _HEADINGS
        )
        if not (table and table.headings):
            raise DataError(
                f"{source}: it needs a header that names its columns, such as "
                "`key,loss,predicted`, and then a row for each record"
            )
    elif not (table := _table_of({} if source is None else source)).width:
        return []
    key_column, rows = matcher.match(table)
    columns: dict[str, Column] = {}
    for number, heading in enumerate(table.headings):
        is_index = number == 0 and _NO_HEADING.fullmatch(fold_heading(heading))
        if number == key_column or is_index or not heading:
            continue
        names = data.schema.names_of_labels or ()
        column = (
            _typed_column(table, number) if table.is_typed else _parsed_column(table, number, names)
        )
        if column.name in columns:
            raise DataError(f"{table.name}: two columns are called {quoted(heading)}; rename one")
        values = np.append(column.values, np.float32("nan"))[rows]
        columns[column.name] = replace(column, values=values)
    if not columns:
        raise DataError(
            f"{table.name}: there are no values among {table.column_summary}; add a headed column"
        )
    return list(columns.values())


def _table_of(source: Any) -> Table:
    """Make a table of a dict or a data frame. Any index of pandas is its first column."""
    if not hasattr(source, "items") or getattr(source, "ndim", 2) != 2:
        raise UsageError('columns is a dict such as {"loss": losses}, or the path of a table')
    named = [(str(name), values) for name, values in source.items()]
    if indexes := [values.index for _, values in named if hasattr(values, "iloc")]:
        if not all(map(indexes[0].equals, indexes)):
            raise UsageError("the indexes of the columns differ; join them in one data frame")
        named.insert(0, (str(indexes[0].name or ""), indexes[0]))
    headings = [name for name, _ in named]
    arrays = [_array_of(name, values) for name, values in named]
    if len(lengths := {len(array) for array in arrays}) > 1 or 0 in lengths:
        pairs = zip(headings, arrays, strict=True)
        counts = [f"{quoted(name)} has {len(array):,}" for name, array in pairs]
        raise UsageError(f"each column needs one value for each record, but {some_of(counts)}")
    lines, place = range(max(lengths, default=0)), "columns, row {}".format
    return Table("columns", headings, len(named), arrays.__getitem__, lines, row_place=place)


def _array_of(name: str, values: Any) -> Any:
    if isinstance(values, list | tuple | range | Iterator):  # Each may be a tensor.
        cells = [cell.tolist() if hasattr(cell, "tolist") else cell for cell in values]
        array = np.array(cells, object)
    else:
        array = np.asarray(values.tolist() if hasattr(values, "detach") else values)
    if not array.ndim or array.shape[1:] not in ((), (1,)) or isinstance(next(array.flat, 0), list):
        raise UsageError(
            f"the column {quoted(name)} must be a flat list or array, with a number or a text for "
            "each record; join any batches first"
        )
    if array.dtype != object:
        return array.ravel()
    is_nan = [not isinstance(cell, str) and str(cell) in ("nan", "<NA>") for cell in array.flat]
    return np.where(is_nan, np.array(None), array.ravel())


def _typed_column(table: Table, number: int) -> Column:
    name, array = printable(table.headings[number]), np.asarray(table.column(number))
    if array.dtype.kind in "iuf":
        return Column(name, array.astype("f4" if array.dtype == "f4" else "f8"))
    cells = array.tolist()
    if array.dtype != bool and all(isinstance(cell, Real | None) for cell in cells):
        return Column(name, np.array(cells, np.float64))
    return _text_column(name, [_text_of(cell) for cell in cells])


def _text_of(cell: Any) -> str:
    return "" if cell is None else printable(cell if isinstance(cell, bytes) else str(cell))


def _text_column(name: str, cells: Sequence[str]) -> Column:
    texts = sorted(set(cells) - {""}, key=_natural_key)
    numbers = {text: number for number, text in enumerate(texts)}
    return Column(name, np.array([numbers.get(cell, np.nan) for cell in cells], np.float64), texts)


def _natural_key(text: str) -> list[Any]:
    """Return a key that sorts 9% before 10%."""
    parts = _NUMBER_IN_TEXT.split(text.casefold())
    return [[float(part) if at % 2 else part for at, part in enumerate(parts)], text]


def _parsed_column(table: Table, number: int, class_names: Names) -> Column:
    """Parse a column of text. It holds numbers if most cells do, unless they name classes."""
    name, cells, names = printable(table.headings[number]), table.texts(number), set(class_names)
    cells = ["" if cell not in names and MISSING_VALUE.fullmatch(cell) else cell for cell in cells]
    rows = [row for row, cell in enumerate(cells) if cell and not _INFINITY.fullmatch(cell)]
    sample = [cells[row] for row in rows[:: len(rows) // _SAMPLED_ROWS + 1]]
    are_names = names.issuperset(filter(None, cells))
    if not are_names and 2 * sum(is_numeric(cell, table) for cell in sample) > len(sample):
        numbers = parse_numbers(table, [number], rows)
        if numbers.shape[1] == 1:
            values = np.array([float(c) if _INFINITY.fullmatch(c) else np.nan for c in cells])
            values[rows] = numbers[:, 0]
            return Column(name, values)
    for row in rows:
        if not cells[row].isascii():
            with located(table.place(row)):
                check_decoded(cells[row])
    return _text_column(name, list(map(printable, cells)))


class _RowMatcher:
    """A matcher finds the record that each row of a table is about."""

    def __init__(self, data: Dataset) -> None:
        self._data, self._whole = data, replace(data, records=data.records.whole())

    @cached_property
    def index(self) -> KeyIndex:
        """The index of all stored records, since a table of them all serves any selection."""
        return KeyIndex(self._whole)

    def match(self, table: Table) -> tuple[int | None, Indices]:
        """Return the column that identifies the records, if any, and each record's row or -1."""
        words, count = list(map(fold_heading, table.headings)), len(self._data)
        headed = [n for n, word in enumerate(words) if KEY_HEADING.fullmatch(word)]
        placing = [n for n, word in enumerate(words) if _POSITION_HEADING.fullmatch(word)]
        naming = [n for n in range(table.width) if self._has_names(table, n, n in headed)]
        # Another column of names may be a value, such as each record's nearest neighbour.
        keyed = [n for n in naming if n in headed or n == 0 or is_usual_heading(table.headings[n])]
        if named := keyed or (naming if len(table) != count and not placing else []):
            column = likeliest_key_columns(table, named)[0]
            find = partial(self._find, table.headings[column])
            rows = self._rows_by(table, column, find, len(self._whole))
            return column, rows[as_indices(self._data.records.selection)]
        if not placing and (candidates := headed or naming):
            fault = "is no key or file name" if headed else "may name its row's record"
            raise DataError(
                f"{table.name}: {quoted(table.texts(candidates[0])[0])} in the column "
                f"{quoted(table.headings[candidates[0]])} {fault}; head the column of those `key`, "
                "or add a column `position`, as `caffedb ls` shows them"
            )
        if len(table) != count and not placing:
            raise DataError(
                f"{table.name}: it has {counted(len(table), 'row')} for "
                f"{counted(count, 'record')}, and none of {table.column_summary} names them; add a "
                "column `key` or `position`"
            )
        if placing := placing or self._sorted_index(table, words):
            return placing[0], self._rows_by(table, placing[0], self._find_position, count)
        return None, as_indices(range(count))

    def _has_names(self, table: Table, number: int, is_headed: bool) -> bool:
        """Tell whether a column names records. Numbers and classes need no index, which is slow."""
        sample = table.texts(number, len(table) // _SAMPLED_ROWS + 1)
        are_numbers = is_number(sample[0]) and not re.match(r"0\d", sample[0])
        if not is_headed and (are_numbers or 2 * len({*sample}) <= len(sample)):
            return False
        with located(table.name):
            known = [text for text in sample if self._find(table.headings[number], text)]
        return 2 * len(known) >= len(sample)

    def _sorted_index(self, table: Table, words: Sequence[str]) -> list[int]:
        """Return the first column if it is pandas' index out of order, as it is after a sort."""
        cells = table.texts(0) if _NO_HEADING.fullmatch(words[0]) else ()
        numbers = list(map(int, cells)) if all(map(_WHOLE_NUMBER.fullmatch, cells)) else []
        if all(a < b for a, b in pairwise(numbers)):
            return []
        if not self._data.records.is_whole:
            raise DataError(
                f"{table.name}: its index is out of order, and may count the selected records or "
                "all; add a column `key` or `position`"
            )
        return [0]

    def _find(self, heading: str, text: str) -> list[int]:
        """Find a cell's records, though pandas writes a key as b'...' and 00000012 as 12."""
        if text.startswith(("b'", 'b"')):
            with suppress(ValueError, SyntaxError, AttributeError):
                text = escaped(ast.literal_eval(text))
        if text.isdecimal() and fold_heading(heading) == "key" and not self.index.has(text):
            text = text.zfill(len(self._whole.records.key(0)))
        return self.index.find(text) or self.index.find_by_end(text)

    def _find_position(self, text: str) -> list[int]:
        return [int(text)] if _WHOLE_NUMBER.fullmatch(text) and int(text) < len(self._data) else []

    def _rows_by(
        self, table: Table, number: int, find: Callable[[str], list[int]], count: int
    ) -> Indices:
        rows = np.full(count, -1, np.int64)
        for row, text in enumerate(table.texts(number)):
            with located(table.place(row)):
                if not (positions := find(text)):
                    raise DataError(
                        f"{quoted(text)} stands for no record of {self._data.name}; correct or "
                        "remove it, and see the positions and keys with `caffedb ls`"
                    )
                for position in positions:
                    if rows[position] >= 0:
                        other = table.place(rows[position])
                        raise DataError(f"{other} is about the same record; remove one")
                    rows[position] = row
        return rows
