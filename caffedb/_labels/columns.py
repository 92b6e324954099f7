"""A table's labels: which columns hold them, and whether they are numbers, names or tags."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from caffedb._labels.cell_numbers import is_numeric, numbers_in
from caffedb._labels.classes import (
    Places,
    check_cells,
    give_classes,
    name_columns,
    name_numbers,
    sorted_names,
    training_classes,
)
from caffedb._labels.listing import LabelOptions, Listing
from caffedb._labels.table import Table
from caffedb._labels.tags import give_tags, read_tags, tag_names
from caffedb._labels.text import check_decoded
from caffedb._labels.words import INDEX_HEADING, TAG_HEADING, folded, label_columns
from caffedb._schema.classes import Classes, Names
from caffedb._util.wording import located, quoted, some_of
from caffedb.errors import DataError

Training = Callable[[], Table | None]
"""Reads the table of the training set beside this one, if there is such a set."""

_PARQUET_LABELS = ("label", "labels", "finelabel", "target", "class")
_BOX_HEADINGS = ({"xmin", "ymax"}, {"x1", "y2"}, {"xtl", "ybr"}, {"bbox"}, {"objects"})
_CAPTION_HEADING = re.compile(r"(text|caption|prompt|description|sentence)s?")
_PLACE_HEADINGS = ("classindex", "labelindex")
_LEAST_CAPTION_WORDS = 4
_SAMPLED = 100
_MARKS = {"0": 0, "1": 1, "false": 0, "true": 1}


def choose_columns(table: Table, path: int, options: LabelOptions) -> list[int]:
    """The columns of the labels, beside that of the images. There may be none."""
    if options.label_columns:
        chosen = [table.number_of(column, "--label-column") for column in options.label_columns]
        if path in chosen:
            raise DataError(
                f"{table.name}: --label-column {path + 1} is the path, among {table.shown}"
            )
        return chosen
    headings = [folded(table.heading(i)) for i in range(table.width)]
    others = [i for i in range(table.width) if i != path and not _is_index(table, i, path, options)]
    if options.one_hot:
        return [i for i in others if not table.row_place or is_numeric(table.column(i)[0], table)]
    preferred = _PARQUET_LABELS if table.row_place else ("label|class|target",)
    usual = label_columns(headings, *[TAG_HEADING] * bool(options.tags), *preferred)
    headed = [i for i in usual if i in others] or list(table.class_names)
    found = [] if len(headed) > 1 else headed or _unheaded_labels(table, path, others)
    is_vector = found and not headed and all(_are_numbers(table, i) for i in found)
    # Beside nested objects, a label is the image's. Beside corners, it is one box's.
    is_of_image = headed and (table.row_place or "objects" in headings)
    is_open = len(found) == 1 and not (is_vector or options.tags or options.classes)
    if _has_boxes(headings) and options.needs_labels and not (is_vector or is_of_image):
        fault = "has boxes; give it as --boxes, or choose one label with --label-column"
    elif not found and (options.needs_labels if table.row_place else others):
        fault = "has no one column of labels; choose with --label-column, or give --no-labels"
    elif is_open and headings[found[0]] in ("tags", "keywords"):
        fault = "has tags; give --tags and their separator, or make classes with --label-column"
    elif is_open and _has_captions(table, found[0]):
        fault = (
            "has a caption for each image, which a Datum cannot hold; give --no-labels, or make "
            "classes of them with --label-column"
        )
    else:
        return found
    raise DataError(f"{table.place(0)}: the table {fault}. It has {table.shown}")


def _unheaded_labels(table: Table, path: int, others: list[int]) -> list[int]:
    """The only other column, or several numbers. Parquet files have too many other columns."""
    follow_the_path = table.headings or others[:1] > [path]
    is_vector = follow_the_path and all(_are_numbers(table, i) for i in others)
    return others if not table.row_place and (len(others) == 1 or is_vector) else []


def _is_index(table: Table, column: int, path: int, options: LabelOptions) -> bool:
    """Or empty. After the path, `id` may well be the label, and `no` a class."""
    if not table.headings:
        cells = table.column(column)
        never_repeats = column < path and len(set(cells)) == len(table) > 1
        is_margin = not any(any(table.column(i)) for i in range(min(column, path + 1), column + 1))
        return is_margin or (never_repeats and all(map(str.isdecimal, cells)))
    heading = folded(table.heading(column)) or table.heading(column).strip("#")
    is_placed = column < path or not heading or (options.one_hot and heading != "no")
    return is_placed and bool(INDEX_HEADING.fullmatch(heading))


def _are_numbers(table: Table, column: int) -> bool:
    """By most of its first cells. Any other is then an error with its line."""
    cells = [cell for cell in table.column(column)[:_SAMPLED] if cell not in ("", None)]
    return 2 * sum(is_numeric(cell, table) for cell in cells) >= len(cells)


def _has_boxes(headings: Sequence[str]) -> bool:
    return any(words <= set(headings) for words in _BOX_HEADINGS)


def _has_captions(table: Table, column: int) -> bool:
    cells = [cell for cell in table.column(column) if isinstance(cell, str)]
    if _CAPTION_HEADING.fullmatch(folded(table.heading(column))):
        return True
    words = sum(len(cell.split()) for cell in cells[:_SAMPLED])
    is_long = words >= _LEAST_CAPTION_WORDS * len(cells[:_SAMPLED])
    return is_long and len(set(cells)) == len(table) > 1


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

    def numbered(names_of: Callable[[Table, Sequence[int]], Names]) -> Classes:
        if classes:
            return classes
        if (other := training()) and (same := _same_columns(table, columns, other, options)):
            with located(f"{table.name} takes its classes from the training set beside it"):
                if names := names_of(other, same):
                    listing.inputs.append(other.name)
                    return training_classes(names, other.name)
        return Classes(names_of(table, columns))

    if separator := options.tags:
        tags, places = read_tags(table, columns, separator)

        def names_of_tags(each: Table, chosen: Sequence[int]) -> Names:
            return tag_names(
                each, places if each is table else read_tags(each, chosen, separator)[1]
            )

        give_tags(
            listing,
            tags,
            places,
            classes or (Classes(stated) if stated else numbered(names_of_tags)),
        )
    elif options.one_hot:
        names, marked = _one_hot_names(table, columns), _marked(table, columns)
        give_classes(listing, [names[i] for i in marked], numbered(_one_hot_names))
    elif len(columns) == 1 and _has_names(table, columns[0], classes):
        cells = [_name(cell) for cell in table.column(columns[0])]
        if classes:
            _places(table, columns[0])
            like = {cell: classes.name_like(cell) or cell for cell in set(cells)}
            cells = [like[cell] for cell in cells]
        give_classes(listing, cells, numbered(_class_names))
    else:
        listing.give_labels(numbers_in(table, columns), None)
        _name_values(listing, table, columns, stated, classes)


def _name_values(
    listing: Listing, table: Table, columns: Sequence[int], stated: Names, classes: Classes | None
) -> None:
    assert listing.labels is not None
    width, headings = listing.labels.shape[1], tuple(map(table.heading, columns))
    listing.headings = headings if len(headings) == width and all(headings) else ()
    if stated and len(columns) == 1:
        if width > 1:
            raise DataError(
                f"{table.name}: {quoted(headings[0])} has a list of classes for each image; store "
                "those with --tags , and --labels-out"
            )
        listing.class_names = stated
        give_stated_classes(listing, classes)
    elif classes and width > 1:
        name_columns(listing, classes.names)
    elif classes:
        are_places = folded(headings[0]) in _PLACE_HEADINGS
        name_numbers(listing, classes, None if are_places else table.column(columns[0]))


def give_stated_classes(listing: Listing, classes: Classes | None) -> None:
    """For files that name their own labels, which `classes` then numbers by those names."""
    assert listing.labels is not None
    labels, names = listing.labels[:, 0], listing.class_names or ()
    for position in (
        np.flatnonzero((labels >= len(names)) | (labels % 1 != 0)).tolist() if classes else ()
    ):
        listing.faults[listing.relative_path(position)] = (
            f"the label {labels[position]:g} has no class name, so --classes cannot renumber it"
        )
    if classes:  # A negative label marks an image whose class is hidden.
        owners = [names[int(n)] if 0 <= n < len(names) else None for n in labels.tolist()]
        give_classes(listing, owners, classes)


def _same_columns(
    table: Table, columns: Sequence[int], other: Table, options: LabelOptions
) -> Sequence[int]:
    """Those of another table, if it has the same form."""
    if not (table.headings and other.headings):
        return columns if other.width == table.width else ()
    if options.one_hot and not options.label_columns:  # A set may lack the column of a class.
        rest = {table.heading(i) for i in range(table.width) if i not in columns}
        return (
            [i for i, heading in enumerate(other.headings) if heading not in rest]
            if rest <= {*other.headings}
            else ()
        )
    headings = list(map(folded, other.headings))
    wanted = [folded(table.heading(i)) for i in columns]
    return list(map(headings.index, wanted)) if set(wanted) <= set(headings) else ()


def _name(cell: Any) -> str:
    return cell if isinstance(cell, str) else "" if cell is None or cell != cell else str(cell)


def _has_names(table: Table, column: int, classes: Classes | None) -> bool:
    """Whether any cell is something other than numbers. JSON's true and false are names."""
    listed, seen = set(classes.names if classes else ()), {""}
    for cell in table.column(column):
        if isinstance(cell, str):
            if cell in seen:
                continue
            is_listed = cell in listed and not re.fullmatch(r"[-+]?[0-9]+(\.[0-9]*)?", cell)
            if is_listed or not is_numeric(cell, table):
                return True
            seen.add(cell)
        elif (
            isinstance(cell, dict | bytes)
            or (isinstance(cell, bool) and not table.row_place)
            or (isinstance(cell, list) and any(isinstance(item, str) for item in cell))
        ):
            return True
    return False


def _places(table: Table, column: int) -> Places:
    """Raises for a cell that can be no name at all."""
    places: dict[str, Callable[[], str]] = {}
    for row, cell in enumerate(table.column(column)):
        if (name := _name(cell)) not in places:
            places[name] = partial(table.place, row)
            with located(table.place(row)):
                check_decoded(name)
                if not name:
                    raise DataError("there is no label, as its cell is empty; fill it in")
                if isinstance(cell, list | dict | bytes):
                    raise DataError(
                        f"{quoted(name[:60])} is no number and no class name; read a list of tags "
                        "with --tags , and --labels-out, pack masks with caffedb.sources.dataset, "
                        "or choose another --label-column"
                    )
    return places


def _class_names(table: Table, columns: Sequence[int]) -> Names:
    """There are none if the column has only numbers."""
    if not _has_names(table, columns[0], None):
        return ()
    places = _places(table, columns[0])
    if numbers := [name for name in places if is_numeric(name, table)]:
        word = next(name for name in places if not is_numeric(name, table))
        raise DataError(
            f"{places[word]()} has the word {quoted(word[:60])} as its label, but "
            f"{places[numbers[0]]()} has a number; correct one, or list all the classes in a file, "
            "and give that as --classes"
        )
    check_cells(places)
    return sorted_names(places)


def _one_hot_names(table: Table, columns: Sequence[int]) -> Names:
    names = tuple(map(table.heading, columns))
    with located(table.name):
        check_decoded("".join(names))
        if len(names) < 2 or not all(names):
            raise DataError(
                "--one-hot needs a header, and a column that is headed by its name for each of "
                "two or more classes"
            )
        if len(set(names)) < len(names):
            twice = Counter(names).most_common(1)[0][0]
            raise DataError(f"two columns are headed {quoted(twice)}; give each class one")
    return names


def _marked(table: Table, columns: Sequence[int]) -> list[int]:
    """Which of the columns has each row's 1."""
    marks = np.empty((len(table), len(columns)), np.uint8)
    for place, column in enumerate(columns):
        texts = list(map(str, table.column(column)))
        values = {
            text: _MARKS.get(re.sub(r"[.,]0*(e\+00)?\Z", "", text.lower()))
            for text in dict.fromkeys(texts)
        }
        if strays := [text for text, value in values.items() if value is None]:
            raise DataError(
                f"{table.place(texts.index(strays[0]))}: {quoted(strays[0][:60])} under "
                f"{quoted(table.heading(column))} is neither 0 nor 1; correct it, or name the "
                "classes' columns with --label-column"
            )
        marks[:, place] = [values[text] == 1 for text in texts]
    if len(wrong := np.flatnonzero(marks.sum(axis=1) != 1)):
        marked = [
            quoted(table.heading(columns[i])) for i in np.flatnonzero(marks[wrong[0]]).tolist()
        ]
        raise DataError(
            f"{table.place(int(wrong[0]))}: it has a 1 under {some_of(marked) or 'no class'}, but "
            "--one-hot needs exactly one; correct it, or store the rows as vectors, with "
            "--labels-out and no --one-hot"
        )
    return list(marks.argmax(axis=1).tolist())
