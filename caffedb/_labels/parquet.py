"""The labels in Parquet files: numbers, lists of numbers, or class names."""

import math
import re
from array import array
from collections.abc import Iterator, Sequence
from typing import Any

from caffedb._containers.parquet import Parquet
from caffedb._containers.parquet.table import Table
from caffedb._labels.class_names import number_classes, warn_of_gaps, warn_of_values
from caffedb._labels.listing import Listing, Wanted
from caffedb._labels.one_hot import OneHot
from caffedb._labels.tags import Tags, warn_of_tags
from caffedb._labels.words import INDEX_HEADING, TAG_HEADING, folded, label_columns
from caffedb._schema.classes import Classes
from caffedb._util.wording import counted, located, quoted, some_of, warn
from caffedb.errors import DataError

_USUAL = ("label", "labels", "finelabel", "target", "class")
_AS_TAGS = "--tags , with --labels-out stores lists of classes as named vectors of 0 and 1"


def read_parquet(root: Parquet, wanted: Wanted) -> Listing:
    listing, first = Listing.of(root, root.paths), root.tables[0]
    if "objects" in first.types and not wanted.no_labels:
        warn(f"{root.name} has a column 'objects'; to store its boxes, give it as --boxes too")
    if wanted.no_labels or not ((columns := _label_columns(first, wanted)) or wanted.one_hot):
        return listing
    if wanted.tags or wanted.one_hot:
        _read_marks(listing, root.tables, columns, wanted)
        return listing
    labels, names = _read_labels(root.tables, columns, is_confirmed=bool(wanted.classes))
    if len(columns) == 1 and (tag_names := first.tag_names.get(columns[0])):
        names = tag_names if len(labels) == len(listing) else None
        if names is None:
            warn(f"{root.name}: {quoted(columns[0])} is stored as its classes' numbers; {_AS_TAGS}")
    if names and (strays := [label for label in labels if not 0 <= label < len(names)]):
        warn(
            f"{root.name}: {len(strays):,} of the labels, such as {strays[0]:g}, name none of "
            f"its {len(names):,} classes, and are stored as they are; -1 marks a hidden label"
        )
    if not wanted.classes and not _names(first, columns[0]):
        warn_of_tags(root.name, names or ())
    listing.give_labels(labels, names)
    listing.headings = tuple(columns)
    return listing


def _read_marks(
    listing: Listing, tables: Sequence[Table], columns: Sequence[str], wanted: Wanted
) -> None:
    own = tables[0].tag_names | tables[0].class_names
    names = tuple(dict.fromkeys(name for column in columns for name in own.get(column, ())))
    with located(listing.root.name):
        classes = wanted.classes or (Classes(names) if names and wanted.tags else None)
        reader = Tags(wanted.tags, classes) if wanted.tags else OneHot(columns, classes)
    for table, row, cells in _rows(tables, columns):
        with located(table.place(row)):
            reader.add(
                [_text(cell, own.get(name)) for name, cell in zip(columns, cells, strict=True)]
            )
    reader.settle(listing)


def _text(cell: Any, names: Sequence[str] | None) -> str:
    """As a list file would have it. `names` are those of the column's numbers."""
    if cell is None or isinstance(cell, str):
        return cell or ""
    items = cell if isinstance(cell, list) else [cell]
    if not all(isinstance(item, str | int | float) for item in items):
        raise DataError(f"a cell holds a {type(cell).__name__}; choose another --label-column")
    if names and (strays := [item for item in items if item not in range(len(names))]):
        raise DataError(f"the label {strays[0]} names none of the {len(names):,} classes")
    return repr([names[item] for item in items] if names else cell)


def _rows(
    tables: Sequence[Table], columns: Sequence[str]
) -> Iterator[tuple[Table, int, tuple[Any, ...]]]:
    for table in tables:
        _check_alike(table, tables[0], columns)
        for row, cells in enumerate(zip(*map(table.values, columns), strict=True)):
            yield table, row, cells


def _read_labels(
    tables: Sequence[Table], columns: Sequence[str], *, is_confirmed: bool
) -> tuple["array[float]", tuple[str, ...] | None]:
    """Row after row, and the class names."""
    names = tables[0].class_names.get(columns[0]) if len(columns) == 1 else None
    labels, width = array("d"), 0
    words: dict[str, int] = {}
    places: dict[str, str] = {}
    for table, row, cells in _rows(tables, columns):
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
            remedy = f"; {_AS_TAGS}" if isinstance(cells[0], list) else ""
            raise DataError(f"{table.place(row)}: {error}{remedy}") from None
        labels.extend(numbers)
    if not words:
        return labels, names
    names, label_of = number_classes(places, None)
    if not is_confirmed:
        warn_of_gaps(places)
        warn_of_values(places)
    by_first_use = [label_of[word] for word in words]
    return array("d", (by_first_use[int(label)] for label in labels)), names


def _label_columns(table: Table, wanted: Wanted) -> list[str]:
    """By their names, or else by having class names. Beside masks, only the usual names count."""
    names = list(table.types)
    with located(table.name):
        if wanted.label_columns:
            return [table.column(each, "--label-column") for each in wanted.label_columns]
        if wanted.one_hot:
            numeric = (
                name for name in names if re.match("u?int|float|double|bool", table.types[name])
            )
            return [
                name
                for name in numeric
                if name == "no" or not INDEX_HEADING.fullmatch(folded(name))
            ]
        tagged = [name for name in names if re.fullmatch(TAG_HEADING, folded(name))]
        if wanted.tags and len(tagged := tagged or list(table.tag_names)) == 1:
            return tagged
        headed = [names[i] for i in label_columns(names, *_USUAL)]
        usual = [name for name in headed if folded(name) in _USUAL][:1]
        found = usual or [name for name in names if name in table.class_names]
        if len(found := found or (headed if wanted.needs_labels else [])) != 1 and (
            found or wanted.needs_labels
        ):
            raise DataError(
                f"of {table.shown_columns}, none is named 'label'; choose the labels with "
                "--label-column, or take the images alone with --no-labels"
            )
    return found


def _check_alike(table: Table, first: Table, columns: Sequence[str]) -> None:
    for column in columns:
        if column not in table.types:
            finding = f"it has no column {quoted(column)}, unlike"
        elif (names := _names(table, column)) != _names(first, column):
            own = some_of(names or ["none"])
            finding = f"its class names ({own}) are not those of"
        elif ("string" in table.types[column]) != ("string" in first.types[column]):
            finding = f"its labels are of the type {table.types[column]}, unlike those of"
        else:
            continue
        raise DataError(f"{table.name}: {finding} {first.name}; give the files of one dataset")


def _names(table: Table, column: str) -> tuple[str, ...] | None:
    return table.class_names.get(column) or table.tag_names.get(column)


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
