"""A user's own values for each record, from Python or from a table."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Indices
from caffedb._labels.cell_numbers import is_numeric, numbers_in
from caffedb._labels.table import Table, table_in
from caffedb._labels.text import check_decoded, read_lines
from caffedb._labels.words import MISSING_VALUE, folded
from caffedb._schema.classes import Classes, Names
from caffedb._tools.browse.rows import NO_HEADING, Rows
from caffedb._util.wording import located, printable, quoted, some_of
from caffedb.errors import DataError, UsageError

_INFINITY = re.compile(r"(?i)[-+]?inf(inity)?")
_NUMBER_IN_TEXT = re.compile(r"([0-9]+(?:\.[0-9]+)?)")
_HEADINGS = "position", "loss", "predicted", "prediction", "pred", "score", "confidence"
_SAMPLED_ROWS = 100


@dataclass(frozen=True)
class Column:
    name: str
    values: Array
    """A float for each record, which is NaN where it has none."""
    texts: Sequence[str] | None = None
    """In their sorted order, if the values are their numbers."""

    def text_at(self, position: int) -> str:
        value = self.values.item(position)
        if math.isnan(value):
            return ""
        if self.texts is not None:
            return self.texts[int(value)]
        return str(int(value)) if value.is_integer() and abs(value) < 1e16 else f"{value:.6g}"

    def sorted(self, positions: Indices, *, down: bool) -> Indices:
        """Those without a value come last."""
        return positions[np.argsort(self.values[positions] * (-1 if down else 1), kind="stable")]

    def passing(self, test: str, value: str) -> Array:
        if self.texts is not None:
            return np.isin(self.values, [self.texts.index(value)] if value in self.texts else [])
        compare = {"min": np.greater_equal, "max": np.less_equal, "is": np.equal}[test]
        passes: Array = compare(self.values, self.values.dtype.type(value))
        return passes

    def as_labels(self, names: Names) -> Array | None:
        """None unless each value is a class, by its name or its number."""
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
        if (own := self.as_labels(names)) is None:
            raise UsageError(f"the column {quoted(self.name)} holds more than classes")
        differs: Array = (own != labels) & ~np.isnan(own)
        return differs


def columns_of(given: Any, data: Dataset, encoding: str | None) -> list[Column]:
    """From a dict, a data frame or the path of a table."""
    rows = Rows(data)
    if isinstance(given, str | os.PathLike):
        table = table_in(read_lines(Path(given), encoding), str(given), rows.index.has, _HEADINGS)
        if not (table and table.headings):
            raise DataError(
                f"{given}: it needs a header that names its columns, such as `key,loss,predicted`, "
                "and then a row for each record"
            )
    elif not (table := _table_of({} if given is None else given)).width:
        return []
    own, places = rows.of_records(table)
    columns: dict[str, Column] = {}
    for number, heading in enumerate(table.headings):
        if number == own or (NO_HEADING.fullmatch(folded(heading)) and not number) or not heading:
            continue
        names = data.schema.names_of_labels or ()
        column = _given(table, number) if table.is_typed else _read(table, number, names)
        if column.name in columns:
            raise DataError(f"{table.name}: two columns are called {quoted(heading)}; rename one")
        values = np.append(column.values, np.float32("nan"))[places]
        columns[column.name] = replace(column, values=values)
    if not columns:
        raise DataError(
            f"{table.name}: there are no values among {table.shown}; add a headed column"
        )
    return list(columns.values())


def _table_of(given: Any) -> Table:
    """The index of pandas' columns comes first."""
    if not hasattr(given, "items") or getattr(given, "ndim", 2) != 2:
        raise UsageError('columns is a dict such as {"loss": losses}, or the path of a table')
    named = [(str(name), values) for name, values in given.items()]
    if indexes := [values.index for _, values in named if hasattr(values, "iloc")]:
        if not all(map(indexes[0].equals, indexes)):
            raise UsageError("the indexes of the columns differ; join them in one data frame")
        named.insert(0, (str(indexes[0].name or ""), indexes[0]))
    arrays = [_array_of(*each) for each in named]
    if len(lengths := {len(array) for array in arrays}) > 1 or 0 in lengths:
        found = [
            f"{quoted(name)} has {len(own):,}" for (name, _), own in zip(named, arrays, strict=True)
        ]
        raise UsageError(f"each column needs one value for each record, but {some_of(found)}")
    headings, lines = [name for name, _ in named], range(max(lengths, default=0))
    return Table(
        "columns",
        headings,
        len(named),
        arrays.__getitem__,
        lines,
        row_place="columns, row {}".format,
    )


def _array_of(name: str, values: Any) -> Any:
    if isinstance(values, list | tuple | range | Iterator):  # Each may be a tensor.
        array = np.array(
            [own.tolist() if hasattr(own, "tolist") else own for own in values], object
        )
    else:
        array = np.asarray(values.tolist() if hasattr(values, "detach") else values)
    if not array.ndim or array.shape[1:] not in ((), (1,)) or isinstance(next(array.flat, 0), list):
        raise UsageError(
            f"the column {quoted(name)} must be a flat list or array, with a number or a text for "
            "each record; join any batches first"
        )
    if array.dtype != object:
        return array.ravel()
    is_missing = [not isinstance(own, str) and str(own) in ("nan", "<NA>") for own in array.flat]
    return np.where(is_missing, np.array(None), array.ravel())


def _given(table: Table, number: int) -> Column:
    name, array = printable(table.headings[number]), np.asarray(table.column(number))
    if array.dtype.kind in "iuf":
        return Column(name, array.astype("f4" if array.dtype == "f4" else "f8"))
    cells = array.tolist()
    if array.dtype != bool and all(isinstance(cell, Real | None) for cell in cells):
        return Column(name, np.array(cells, np.float64))
    return _of_texts(name, [_text_of(cell) for cell in cells])


def _text_of(cell: Any) -> str:
    return "" if cell is None else printable(cell if isinstance(cell, bytes) else str(cell))


def _of_texts(name: str, cells: Sequence[str]) -> Column:
    texts = sorted(set(cells) - {""}, key=_natural)
    numbers = {text: number for number, text in enumerate(texts)}
    return Column(name, np.array([numbers.get(cell, np.nan) for cell in cells], np.float64), texts)


def _natural(text: str) -> list[Any]:
    """So that 9% comes before 10%."""
    parts = _NUMBER_IN_TEXT.split(text.casefold())
    return [[float(part) if at % 2 else part for at, part in enumerate(parts)], text]


def _read(table: Table, number: int, class_names: Names) -> Column:
    """With a value for each row. They are numbers if most cells are, unless they name classes."""
    name, cells, names = printable(table.headings[number]), table.texts(number), set(class_names)
    cells = ["" if cell not in names and MISSING_VALUE.fullmatch(cell) else cell for cell in cells]
    rows = [row for row, cell in enumerate(cells) if cell and not _INFINITY.fullmatch(cell)]
    sample = [cells[row] for row in rows[:: len(rows) // _SAMPLED_ROWS + 1]]
    are_names = names.issuperset(filter(None, cells))
    if not are_names and 2 * sum(is_numeric(cell, table) for cell in sample) > len(sample):
        numbers = numbers_in(table, [number], rows)
        if numbers.shape[1] == 1:
            values = np.array([float(c) if _INFINITY.fullmatch(c) else np.nan for c in cells])
            values[rows] = numbers[:, 0]
            return Column(name, values)
    for row in rows:
        if not cells[row].isascii():
            with located(table.place(row)):
                check_decoded(cells[row])
    return _of_texts(name, list(map(printable, cells)))
