"""Which of a table's columns names the images, and which hold their labels."""

import re
from collections.abc import Callable

from caffedb._files.base import Container
from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.cell_numbers import is_numeric
from caffedb._labels.listing import LabelOptions
from caffedb._labels.matching import file_in
from caffedb._labels.table import Table
from caffedb._labels.words import (
    INDEX_HEADING,
    LABEL_HEADING,
    MASK_HEADING,
    PATH_HEADING,
    TAG_HEADING,
    folded,
    is_usual_heading,
    label_columns,
)
from caffedb._util.wording import located, option
from caffedb.errors import DataError

_PARQUET_LABELS = ("label", "labels", "finelabel", "target", "class")
_BOX_HEADINGS = (
    "xmin ymax",
    "x1 y2",
    "xtl ybr",
    "x y w h",
    "x y width height",
    "bboxx",
    "bbox",
    "objects",
)
_PANDAS_INDEX = re.compile(r"|unnamed\d*")
_CAPTION_HEADING = re.compile(r"(text|caption|prompt|description|sentence)s?")
_LEAST_CAPTION_WORDS = 4
_SAMPLED = 24


def mostly(table: Table, column: int, test: Callable[[str], object]) -> bool:
    """By cells from all over the column. One that differs is then an error with its line."""
    cells = _sample(table, column)
    return 2 * sum(bool(test(cell)) for cell in cells) > len(cells)


def _sample(table: Table, column: int) -> list[str]:
    cells = list(filter(None, table.texts(column, len(table) // _SAMPLED + 1)))
    cells = cells or list(filter(None, table.texts(column)))
    return cells[:: len(cells) // _SAMPLED + 1]


def path_column(table: Table, root: Container, options: LabelOptions) -> int:
    if options.path_column is not None:
        return table.number_of(options.path_column, option("path_column"))
    labels = [table.number_of(column, option("label_column")) for column in options.label_columns]
    headings = [folded(table.heading(i)) for i in range(table.width)]
    headed = [i for i, text in enumerate(headings) if PATH_HEADING.fullmatch(text)]
    numbers = [i for i in range(table.width) if mostly(table, i, str.isdecimal)]
    named = [i for i in range(table.width) if mostly(table, i, IMAGE_SUFFIX.search)]
    named = [i for i in named if i not in labels] or named
    # Without extensions, a label or pandas' index may find images by chance.
    bare = [
        i
        for i, heading in enumerate(headings)
        if i not in named + labels and not LABEL_HEADING.fullmatch(heading)
        if not (table.headings and i in numbers and _PANDAS_INDEX.fullmatch(heading))
    ]
    if named:  # Only the image of a mask may still be among those.
        is_mask = MASK_HEADING.fullmatch(headings[named[0]])
        bare = [i for i in bare if i < named[0] and (is_mask or i not in numbers)]
    candidates = [i for i in named if i in headed] or named
    rivals = sorted(_finding_files(table, candidates, root) + _finding_files(table, bare, root))
    if not rivals:  # The paths start elsewhere, or their files are missing.
        rivals = candidates or [i for i in bare if i in headed][:1] or bare[:1] or [0]
    rivals = [i for i in rivals if not MASK_HEADING.fullmatch(headings[i])] or rivals
    if rivals[0] in numbers and not is_usual_heading(table.heading(rivals[0])):
        # So may ages or folds, where the true column finds nothing.
        first = [] if LABEL_HEADING.fullmatch(headings[0]) else [0]
        rivals = sorted({*rivals, *(headed or first)} - set(labels)) or rivals
    is_in_order = table.delimiter == " " or 0 in headed
    is_pair = (1 in named and not options.no_labels) or (is_in_order and options.needs_labels)
    files = {tuple(file_in(root, cell) for cell in _sample(table, i)) for i in rivals}
    if len(files) > 1 and not (table.width == 2 and is_pair):
        raise DataError(
            f"{table.name}: several columns could name the images ({table.shown}); choose one with "
            f"{option('path_column')}, and build a database from each if they are pairs"
        )
    return rivals[0]


def _finding_files(table: Table, columns: list[int], root: Container) -> list[int]:
    """Those that find more than half as many different images as the best one does."""
    counts = {}
    for column in columns:
        found = [bool(file_in(root, cell)) for cell in _sample(table, column)]
        counts[column] = any(found) and len(set(table.texts(column))) * sum(found) / len(found)
    return [column for column in columns if 2 * counts[column] > max(counts.values())]


def choose_labels(table: Table, path: int, options: LabelOptions) -> list[int]:
    """The columns of the labels, beside that of the images. There may be none."""
    if options.label_columns:
        chosen = [
            table.number_of(column, option("label_column")) for column in options.label_columns
        ]
        if path in chosen:
            raise DataError(
                f"{table.name}: {option('label_column', path + 1)} is the path, among {table.shown}"
            )
        ordered = _of_the_kind(table, chosen, options)
        return ordered if sorted(ordered) == sorted(chosen) else chosen
    others = [i for i in range(table.width) if i != path and not _is_index(table, i, path, options)]
    if columns := _of_the_kind(table, others, options):
        return columns
    if options.one_hot:
        return [i for i in others if not table.is_typed or is_numeric(table.column(i)[0], table)]
    headings = [folded(table.heading(i)) for i in range(table.width)]
    preferred = _PARQUET_LABELS if table.is_typed else ("label|class|target",)
    usual = label_columns(headings, *[TAG_HEADING] * bool(options.tags), *preferred)
    headed = [i for i in usual if i in others] or list(table.class_names)
    # Parquet files have too many other columns for one without a usual heading to be the label.
    found = headed if headed or table.is_typed else others
    is_vector = not headed and (bool(table.headings) or found[:1] > [path])
    is_vector &= options.numbers.may_lack_values or all(
        mostly(table, i, lambda cell: is_numeric(cell, table)) for i in found
    )
    if found and is_vector:
        return found
    # Beside corners, a label is one box's. Beside nested boxes it is the image's, if it has one.
    has_boxes = any(set(words.split()) <= set(headings) for words in _BOX_HEADINGS)
    if has_boxes and headed and (table.is_typed or "objects" in headings):
        has_boxes = set(table.texts(headed[0])) == {"-1"}
    if has_boxes and options.needs_labels:
        fault = (
            f"has boxes; give it as {option('boxes')}, or choose one label with "
            f"{option('label_column')}"
        )
    elif len(found) > 1 or (not found and table.is_typed and options.needs_labels):
        fault = (
            f"has no one column of labels; choose with {option('label_column')}, or give "
            f"{option('no_labels', True)}"
        )
    elif not found or options.tags or options.classes:
        return found
    elif headings[found[0]] in ("tags", "keywords"):
        fault = (
            f"has tags; give {option('tags')} and their separator, or make classes with "
            f"{option('label_column')}"
        )
    elif _has_captions(table, found[0]):
        fault = (
            "has a caption or other long text for each image, which a Datum cannot hold; give "
            f"{option('no_labels', True)}, or make classes of them with {option('label_column')}"
        )
    else:
        return found
    raise DataError(f"{table.place(0)}: the table {fault}. It has {table.shown}")


def _of_the_kind(table: Table, columns: list[int], options: LabelOptions) -> list[int]:
    headings, are_given = [*map(table.heading, columns)], bool(options.label_columns)
    with located(table.name):
        return [columns[at] for at in options.numbers.chosen_columns(headings, are_given=are_given)]


def _is_index(table: Table, column: int, path: int, options: LabelOptions) -> bool:
    """Or empty. After the path, `id` may well be the label, and `no` a class."""
    if not table.headings:
        cells = table.texts(column)
        never_repeats = column < path and len(set(cells)) == len(table) > 1
        is_margin = not any(any(table.texts(i)) for i in range(min(column, path + 1), column + 1))
        return is_margin or (never_repeats and all(map(str.isdecimal, cells)))
    heading = folded(table.heading(column)) or table.heading(column).strip("#")
    is_placed = column < path or not heading or (options.one_hot and heading != "no")
    return is_placed and bool(INDEX_HEADING.fullmatch(heading))


def _has_captions(table: Table, column: int) -> bool:
    if _CAPTION_HEADING.fullmatch(folded(table.heading(column))):
        return True
    is_long = mostly(
        table, column, lambda cell: cell[0].isalpha() and len(cell.split()) >= _LEAST_CAPTION_WORDS
    )
    return is_long and 2 * len(set(table.texts(column))) > len(table) > 1
