"""A user's own values for each record, from Python or from a table."""

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Indices, as_indices
from caffedb._labels.cell_numbers import is_numeric, numbers_in
from caffedb._labels.table import Table, table_in
from caffedb._labels.text import check_decoded, read_lines
from caffedb._labels.words import MISSING_VALUE, folded
from caffedb._schema.classes import Classes, Names
from caffedb._tools.select.named import KEY_HEADING, KeyIndex
from caffedb._util.files import StrPath
from caffedb._util.wording import counted, located, printable, quoted, shape_text
from caffedb.errors import DataError, UsageError

_POSITION_HEADING = re.compile(r"(record)?(position|index|idx)")
_NO_HEADING = re.compile(r"|unnamed\d*")
_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]*")
_INFINITY = re.compile(r"(?i)[-+]?inf(inity)?")
_USUAL_HEADINGS = "position", "loss", "predicted", "prediction", "pred", "score", "confidence"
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


def columns_given(given: Mapping[str, Any], count: int) -> list[Column]:
    if not hasattr(given, "items") or getattr(given, "ndim", 2) != 2:
        raise UsageError('columns is a dict such as {"loss": losses}, or the path of a table')
    return _checked([_given(printable(str(name)), own, count) for name, own in given.items()])


def _given(name: str, values: Any, count: int) -> Column:
    labels: Any = getattr(
        values, "index", None
    )  # A data frame that was sorted keeps its old index.
    if getattr(labels, "inferred_type", "") == "integer" and not labels.is_monotonic_increasing:
        raise UsageError(
            f"the rows of the column {quoted(name)} are out of order; call sort_index() on it, or "
            "reset_index(drop=True) if they are in the order of the records"
        )
    if isinstance(values, list | tuple):  # Each may be a tensor, and they may differ in type.
        array = np.array(
            [own.tolist() if hasattr(own, "tolist") else own for own in values], object
        )
    else:
        array = np.asarray(values.tolist() if hasattr(values, "detach") else values)
    if array.shape not in ((count,), (count, 1)):
        raise UsageError(
            f"the column {quoted(name)} needs one value for each of the {count:,} records, but it "
            f"is {shape_text(array.shape)}"
        )
    if array.dtype.kind in "iuf":
        return Column(name, array.ravel().astype("f4" if array.dtype == "f4" else "f8"))
    cells = array.ravel().tolist()
    if array.dtype != bool and all(isinstance(cell, Real | None) for cell in cells):
        return Column(name, np.array(cells, np.float64))
    return _of_texts(name, [_text_of(cell) for cell in cells])


def _text_of(cell: Any) -> str:
    is_missing = cell is None or (not isinstance(cell, str) and str(cell) in ("nan", "<NA>"))
    return "" if is_missing else printable(cell if isinstance(cell, bytes) else str(cell))


def _of_texts(name: str, cells: Sequence[str]) -> Column:
    texts = sorted(set(cells) - {""}, key=lambda text: (text.casefold(), text))
    numbers = {text: number for number, text in enumerate(texts)}
    return Column(name, np.array([numbers.get(cell, np.nan) for cell in cells], np.float64), texts)


def _checked(columns: list[Column]) -> list[Column]:
    names = [column.name for column in columns]
    if repeated := [name for name in names if not name or names.count(name) > 1]:
        raise DataError(
            f"{quoted(repeated[0])} does not tell one column from the others; rename it"
        )
    return columns


def columns_in(file: StrPath, data: Dataset, encoding: str | None) -> list[Column]:
    """A row is of the record that it names. Without names or positions, each record has a row."""
    index = KeyIndex(data)
    table = table_in(read_lines(Path(file), encoding), str(file), index.has, _USUAL_HEADINGS)
    if not (table and table.headings):
        raise DataError(
            f"{file}: it needs a header that names its columns, such as `key,loss,predicted`, and "
            "then a row for each record"
        )
    own, rows = _rows_of_records(table, index, data)
    columns = []
    for number, heading in enumerate(table.headings):
        if number != own and not _NO_HEADING.fullmatch(heading.lower().replace(": ", "")):
            column = _read(table, number, data.schema.names_of_labels or ())
            columns.append(replace(column, values=np.append(column.values, np.nan)[rows]))
    if not columns:
        raise DataError(f"{file}: there are no values among {table.shown}; add a headed column")
    with located(file):
        return _checked(columns)


def _rows_of_records(table: Table, index: KeyIndex, data: Dataset) -> tuple[int | None, Indices]:
    """The column that tells the records, and each record's row or -1."""
    words, count = list(map(folded, table.headings)), len(data)
    headed = [n for n, word in enumerate(words) if KEY_HEADING.fullmatch(word)]
    named = [n for n in headed if _names_records(table, n, index)]
    # Where keys are short numbers, any column of whole numbers would seem to name records.
    others = (n for n in range(table.width) if not _WHOLE_NUMBER.fullmatch(table.texts(n)[0]))
    named = named or [n for n in others if _names_records(table, n, index)]
    placing = [n for n, word in enumerate(words) if _POSITION_HEADING.fullmatch(word)]
    if not (placing or headed) and len(table) == count and _NO_HEADING.fullmatch(words[0]):
        placing = [0]  # As pandas writes its index, which stays with a row when they are sorted.
    own = next(iter(named or placing or headed), None)
    if own is None and len(table) != count:
        raise DataError(
            f"{table.name}: it has {counted(len(table), 'row')} for {counted(count, 'record')}, "
            f"and none of {table.shown} names them; add a column `key` or `position`"
        )
    if own is None:
        return None, as_indices(range(count))
    rows = np.full(count, -1, np.int64)
    for row, text in enumerate(table.texts(own)):
        with located(table.place(row)):
            is_position = text.isdecimal() and int(text[:20]) < count
            found = [int(text)] * is_position if own in placing and not named else index.find(text)
            if not found:
                raise DataError(
                    f"{quoted(text)} is no key, file name or position of a record in {data.name}; "
                    "see those with `caffedb ls`, and head a column of positions `position`"
                )
            for position in found:
                if rows[position] >= 0:
                    line = table.lines[rows[position]]
                    raise DataError(f"line {line} is about the same record; remove one")
                rows[position] = row
    return own, rows


def _names_records(table: Table, number: int, index: KeyIndex) -> bool:
    sample = table.texts(number, len(table) // _SAMPLED_ROWS + 1)
    return 2 * sum(map(index.has, sample)) >= len(sample)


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
