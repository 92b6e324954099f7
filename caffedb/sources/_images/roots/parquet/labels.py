"""The labels in Parquet files: numbers, lists of numbers, or class names."""

import math
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from caffedb._util.wording import counted, located, quoted, some_of
from caffedb.errors import DataError
from caffedb.sources._images.class_names import number_classes
from caffedb.sources._images.roots.parquet.table import Table


def read_labels(
    tables: Sequence[Table], chosen: Sequence[str | int]
) -> tuple["array[float]", tuple[str, ...] | None]:
    """Row after row, and the class names."""
    columns = _columns(tables[0], chosen)
    names = tables[0].class_names.get(columns[0]) if len(columns) == 1 else None
    labels, width = array("d"), 0
    words: dict[str, int] = {}
    places: dict[str, str] = {}
    for table in tables:
        _check_alike(table, tables[0], columns)
        for row, cells in enumerate(zip(*map(table.values, columns), strict=True)):
            if len(cells) == 1 and isinstance(word := cells[0], str) and word:
                if word not in words:
                    words[word], places[word] = len(words), table.place(row)
                labels.append(words[word])
                continue
            try:
                numbers = list(_numbers(columns, cells))
                width = width or len(numbers)
                if len(numbers) != width:
                    raise DataError(
                        f"it has {counted(len(numbers), 'label')}, but the first row has {width}; "
                        "give every row as many"
                    )
            except DataError as error:
                raise DataError(f"{table.place(row)}: {error}") from None
            labels.extend(numbers)
    if not words:
        return labels, names
    names, label_of = number_classes(places, None)
    by_first_use = [label_of[word] for word in words]
    return array("d", (by_first_use[int(label)] for label in labels)), names


def _columns(table: Table, chosen: Sequence[str | int]) -> list[str]:
    with located(table.name):
        if chosen:
            return [table.column(each, "--label-column") for each in chosen]
        if len(table.usual_labels) != 1:
            raise DataError(
                f"of {table.shown_columns}, none is named 'label'; choose the labels with "
                "--label-column, or take the images alone with --no-labels"
            )
    return table.usual_labels


def _check_alike(table: Table, first: Table, columns: Sequence[str]) -> None:
    for column in columns:
        if column not in table.types:
            finding = f"it has no column {quoted(column)}, unlike"
        elif table.class_names.get(column) != first.class_names.get(column):
            own = some_of(table.class_names.get(column, ["none"]))
            finding = f"its class names ({own}) are not those of"
        elif ("string" in table.types[column]) != ("string" in first.types[column]):
            finding = f"its labels are of the type {table.types[column]}, unlike those of"
        else:
            continue
        raise DataError(f"{table.name}: {finding} {first.name}; give the files of one dataset")


def _numbers(columns: Sequence[str], cells: Sequence[Any]) -> Iterator[float]:
    for column, cell in zip(columns, cells, strict=True):
        for value in cell if isinstance(cell, list) and cell else [cell]:
            if value in (None, "", []) or (isinstance(value, float) and not math.isfinite(value)):
                raise DataError(
                    f"the label in {quoted(column)} is null, empty or not finite; filter such "
                    "rows out, or take the images alone with --no-labels"
                )
            if not isinstance(value, int | float):
                raise DataError(
                    f"{quoted(column)} holds a {type(value).__name__}, but labels are numbers or "
                    "one class name; choose others with --label-column, or for masks use "
                    "caffedb.sources.dataset"
                )
            yield value
