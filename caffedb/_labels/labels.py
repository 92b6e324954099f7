"""The labels in a table's columns: numbers, class names, tags, or a column for each class."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from caffedb._labels.cell_numbers import is_numeric, numbers_in
from caffedb._labels.classes import (
    Places,
    check_cells,
    give_classes,
    give_stated_classes,
    name_columns,
    name_numbers,
    sorted_names,
    training_classes,
)
from caffedb._labels.layouts import by_training_set
from caffedb._labels.listing import LabelOptions, Listing
from caffedb._labels.table import Table
from caffedb._labels.tags import give_tags, read_tags, tag_names
from caffedb._labels.text import check_decoded
from caffedb._labels.words import folded
from caffedb._schema.classes import Classes, Names
from caffedb._util.wording import located, option, quoted, some_of
from caffedb.errors import DataError

Training = Callable[[], Table | None]
"""Reads the table of the training set beside this one, if there is such a set."""

_MARKS = {"0": False, "1": True, "false": False, "true": True}


def read_labels(
    listing: Listing,
    table: Table,
    columns: Sequence[int],
    options: LabelOptions,
    training: Training,
) -> None:
    """Give the listing, which has a file for each row, the labels in these columns."""
    listing.columns, classes = table.shown, options.classes
    stated = tuple(dict.fromkeys(name for i in columns for name in table.class_names.get(i, ())))
    may_be_names = len(columns) == 1 and not options.numbers.may_lack_values
    has_names = may_be_names and _has_names(table, columns[0], classes)
    if not (options.tags or options.one_hot or has_names):
        return _read_numbers(listing, table, columns, stated, options)
    if classes is None and not stated and (other := training()):
        with located(f"{table.name} {by_training_set()}"):
            same = _same_columns(table, columns, other, options)
            if same and (names := _names(other, same, options)):
                listing.inputs.append(other.name)
                classes = training_classes(names, other.name)
    classes = classes or (Classes(stated) if stated else None)
    if options.tags:
        tags, places = read_tags(table, columns, options.tags)
        return give_tags(listing, tags, places, classes or Classes(tag_names(table, places)))
    if options.one_hot:
        names = _headings_as_names(table, columns)
        return give_classes(listing, _marked(table, columns, names), classes or Classes(names))
    places = _first_places(table, columns[0])
    classes = classes or Classes(_class_names(table, places))
    names_of = {cell: classes.name_like(cell) or cell for cell in places}
    return give_classes(listing, list(map(names_of.get, table.texts(columns[0]))), classes)


def _read_numbers(
    listing: Listing, table: Table, columns: Sequence[int], stated: Names, options: LabelOptions
) -> None:
    kind, classes, headings = options.numbers, options.classes, tuple(map(table.heading, columns))
    numbers = numbers_in(table, columns, has_gaps=kind.may_lack_values)
    width = numbers.shape[1]
    listing.give_labels(numbers, None)
    listing.source_name = headings[0] if len(columns) == 1 else ""
    if len(headings) == width and all(headings):
        with located(table.name):
            listing.headings = kind.columns(kind.named(headings)) or ()
    if stated and len(columns) == 1:
        if width > 1:
            raise DataError(
                f"{table.name}: {quoted(headings[0])} has a list of classes for each image; store "
                f"those with {option('tags')} , and {option('labels_out')}"
            )
        give_stated_classes(listing, stated, classes)
    elif classes and width > 1:
        name_columns(listing, kind.columns(classes.names) or ())
    elif classes:
        are_places = folded(headings[0]) in ("classindex", "labelindex")
        name_numbers(listing, classes, () if are_places else table.texts(columns[0]))


def _same_columns(
    table: Table, columns: Sequence[int], other: Table, options: LabelOptions
) -> Sequence[int]:
    """Those of another table, by their headings or their cells. There may be none."""
    ours, theirs = list(map(folded, table.headings)), list(map(folded, other.headings))
    wanted = [ours[i] for i in columns if ours]
    if options.one_hot and theirs and not options.label_columns:  # A set may lack a class's column.
        return [i for i, heading in enumerate(theirs) if heading in wanted or heading not in ours]
    if wanted and set(wanted) <= set(theirs):
        return list(map(theirs.index, wanted))
    if len(columns) == 1 and not other.is_typed:
        cells = set(table.texts(columns[0])) - {""}
        shared = [len(cells.intersection(other.texts(i))) for i in range(other.width)]
        if any(shared):
            return [shared.index(max(shared))]
    return columns if other.width == table.width and not (ours and theirs) else ()


def _names(table: Table, columns: Sequence[int], options: LabelOptions) -> Names:
    """The classes in the order of their labels. A column of numbers has none."""
    if options.tags:
        return tag_names(table, read_tags(table, columns, options.tags)[1])
    if options.one_hot:
        return _headings_as_names(table, columns)
    if not _has_names(table, columns[0], None):
        return ()
    return _class_names(table, _first_places(table, columns[0]))


def _class_names(table: Table, places: Places) -> Names:
    if numbers := [name for name in places if is_numeric(name, table)]:
        word = next(name for name in places if not is_numeric(name, table))
        raise DataError(
            f"{places[word]} has the word {quoted(word[:60])} as its label, but "
            f"{places[numbers[0]]} has a number; correct one, or list all the classes in a file, "
            f"and give that as {option('classes')}"
        )
    check_cells(places)
    return sorted_names(places)


def _has_names(table: Table, column: int, classes: Classes | None) -> bool:
    """Whether any cell is something other than numbers. JSON's true and false are names."""
    if table.is_typed:
        return not all(cell is None or is_numeric(cell, table) for cell in table.column(column))
    texts = set(table.texts(column)) - {""}
    listed = texts.intersection(classes.names if classes else ())
    is_listed = any(not re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?", text) for text in listed)
    return is_listed or not all(is_numeric(text, table) for text in texts)


def _first_places(table: Table, column: int) -> Places:
    """It raises for a cell that can be no name at all."""
    places: dict[str, str] = {}
    for row, name in enumerate(table.texts(column)):
        if name in places:
            continue
        places[name] = table.place(row)
        with located(places[name]):
            check_decoded(name)
            if not name:
                raise DataError("there is no label, as its cell is empty; fill it in")
            if isinstance(table.column(column)[row], list | dict | bytes):
                raise DataError(
                    f"{quoted(name[:60])} is no number and no class name; read a list of tags with "
                    f"{option('tags')} , and {option('labels_out')}, pack masks with "
                    f"caffedb.sources.dataset, or choose another {option('label_column')}"
                )
    return places


def _headings_as_names(table: Table, columns: Sequence[int]) -> Names:
    names = tuple(map(table.heading, columns))
    with located(table.name):
        check_decoded("".join(names))
        if len(names) < 2 or not all(names):
            raise DataError(
                f"{option('one_hot', True)} needs a header, and a column that is headed by its "
                "name for each of two or more classes"
            )
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise DataError(f"two columns are headed {quoted(twice)}; give each class one")
    return names


def _marked(table: Table, columns: Sequence[int], names: Names) -> list[str]:
    """The name of the column that has each row's 1."""
    marks = np.empty((len(table), len(columns)), bool)
    for place, texts in enumerate(map(table.texts, columns)):
        plain = {text: re.sub(r"[.,]0*(e\+00)?\Z", "", text.lower()) for text in set(texts)}
        if strays := [row for row, text in enumerate(texts) if plain[text] not in _MARKS]:
            raise DataError(
                f"{table.place(strays[0])}: {quoted(texts[strays[0]][:60])} under "
                f"{quoted(names[place])} is neither 0 nor 1; correct it, or name the classes' "
                f"columns with {option('label_column')}"
            )
        marks[:, place] = [_MARKS[plain[text]] for text in texts]
    if wrong := np.flatnonzero(marks.sum(axis=1) != 1).tolist():
        marked = [quoted(name) for name, mark in zip(names, marks[wrong[0]], strict=True) if mark]
        raise DataError(
            f"{table.place(wrong[0])}: it has a 1 under {some_of(marked) or 'no class'}, but "
            f"{option('one_hot', True)} needs exactly one; correct it, or store the rows as "
            f"vectors, with {option('labels_out')} and no {option('one_hot', True)}"
        )
    return [names[place] for place in marks.argmax(axis=1).tolist()]
