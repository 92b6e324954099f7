"""A list or a table that names the images, and gives their labels, masks or annotations."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePath

from caffedb._files.base import Container
from caffedb._image.header import IMAGE_SUFFIX, TARGET_SUFFIX
from caffedb._labels.columns import choose_labels, mostly, path_column
from caffedb._labels.folders import label_by_paths
from caffedb._labels.labels import read_labels
from caffedb._labels.layouts import by_training_set, training_paths
from caffedb._labels.listing import LabelOptions, Listing
from caffedb._labels.matching import file_in, find_all
from caffedb._labels.table import IsFile, Table, table_in
from caffedb._labels.text import Line, check_decoded, read_lines
from caffedb._labels.words import (
    ANNOTATION_SUFFIX,
    MASK_HEADING,
    folded,
)
from caffedb._util.wording import counted, located, option, quoted
from caffedb.errors import DataError, NotFoundError, UsageError

_MOST_NAMED = 50


def list_table(lines: Iterator[Line], name: str, root: Container, options: LabelOptions) -> Table:
    return _table(lines, name, lambda cell: bool(file_in(root, cell)), options)


def _table(lines: Iterator[Line], name: str, is_file: IsFile, options: LabelOptions) -> Table:
    named = (options.path_column, *options.label_columns)
    headings = [column for column in named if isinstance(column, str) and not column.isdecimal()]
    return table_in(lines, name, is_file, headings, options.tags)


def read_list(table: Table, root: Container, options: LabelOptions) -> Listing:
    if not table:
        return Listing(root, table.name)
    first = [table.column(i)[0] for i in range(table.width)]
    if table.delimiter.strip() and not table.headings and first == [*map(str, range(table.width))]:
        raise DataError(
            f"{table.place(0)}: this could be the image 0, or the header that pandas gives unnamed "
            "columns; put a header such as path,label in its place, or above it"
        )
    path = path_column(table, root, options)
    columns = [] if options.no_labels else choose_labels(table, path, options)
    listing, missing = _files(table, path, root)
    if missing and not options.skip_bad:
        raise _missing(listing, missing)
    training = partial(_training_table, table.name, root, options)
    images = [i for i in range(table.width) if i != path and _has_masks(table, i, options)]
    if any(i in images for i in columns):
        noun = options.kind.export_name if options.kind else "mask"
        listing.masks = _target_files(table, columns, root, TARGET_SUFFIX, noun)
    elif len(columns) == 1 and _has_annotations(table, columns[0], listing, options):
        listing.annotations = _target_files(table, columns, root, ANNOTATION_SUFFIX, "annotation")
    elif columns and options.has_boxes:
        raise UsageError(
            f"{table.name} has labels ({table.shown}), for which a record with boxes has no place; "
            f"give {option('no_labels', True)} to let it only choose the images"
        )
    elif columns or options.one_hot or options.tags:
        read_labels(listing, table, columns, options, training)
        headings = () if options.label_columns else map(table.heading, images)
        listing.unused_masks = next((h for h in headings if MASK_HEADING.fullmatch(folded(h))), "")
    elif options.needs_labels:
        other = None if options.classes else training()
        paths = other.texts(0) if other and other.width == 1 else []
        if table.width > 1 or not label_by_paths(listing, options.classes, paths):
            raise DataError(
                f"{table.place(0)}: there is no label beside the path in {table.shown}; give every "
                f"line one, name their column with {option('label_column')}, or use "
                f"{option('no_labels', True)}"
            )
    return listing


def _training_table(name: str, root: Container, options: LabelOptions) -> Table | None:
    def is_file(cell: str) -> bool:  # Its images may well have another root.
        return bool(file_in(root, cell) or (" " not in cell and IMAGE_SUFFIX.search(cell)))

    for path in filter(os.path.isfile, training_paths(name)):
        with located(f"{name} {by_training_set()}"):
            return _table(read_lines(Path(path), options.encoding), path, is_file, options)
    return None


def _files(table: Table, column: int, root: Container) -> tuple[Listing, list[int]]:
    """Also returns the rows whose file is missing."""
    names, listing, missing = table.texts(column), Listing(root, table.name), []
    names = [name.replace(os.sep, "/") for name in names]  # Windows would find either kind.
    paths = find_all(root, names, table.place, listed_in=os.path.basename(table.name))
    for row, (name, path) in enumerate(zip(names, paths, strict=True)):
        if path is None:
            with located(table.place(row)):
                check_decoded(name)
            missing.append(row)
        elif path != name:
            name = name if "\\" in path else name.replace("\\", "/")
            if not IMAGE_SUFFIX.search(name) and (extension := IMAGE_SUFFIX.search(path)):
                name += extension[0]
        listing.append(name, path or name.lstrip("/"), table.lines[row])
    return listing, missing


def _has_masks(table: Table, column: int, options: LabelOptions) -> bool:
    is_class = options.classes and table.column(column)[0] in options.classes.names
    return not (is_class or options.tags) and mostly(table, column, TARGET_SUFFIX.search)


def _has_annotations(table: Table, column: int, images: Listing, options: LabelOptions) -> bool:
    """A class may be called pom.xml."""
    if options.tags or not ANNOTATION_SUFFIX.search(cell := table.texts(column)[0]):
        return False
    is_named_alike = PurePath(cell).stem == PurePath(images.relative_path(0)).stem
    return options.has_boxes or is_named_alike or bool(file_in(images.root, cell))


def _target_files(
    table: Table, columns: Sequence[int], root: Container, suffix: re.Pattern[str], noun: str
) -> Listing:
    if len(columns) > 1:
        raise DataError(
            f"{table.place(0)}: an image file stands among the labels, but a {noun} must be the "
            f"only one; choose among {table.shown} with {option('label_column')}"
        )
    for row, cell in enumerate(table.texts(columns[0])):
        if not suffix.search(cell):
            raise DataError(f"{table.place(row)}: {quoted(cell)} is no {noun}'s file; give it one")
    return _files(table, columns[0], root)[0]


def _missing(listing: Listing, rows: Sequence[int]) -> NotFoundError:
    lines = [f"line {listing.line(row)}: {listing.path(row)[:500]}" for row in rows[:_MOST_NAMED]]
    if len(rows) > _MOST_NAMED:
        lines.append(f"and {len(rows) - _MOST_NAMED:,} more")
    remedy = f"fix the list, or go on without them with {option('skip_bad', True)}"
    if len(rows) == len(listing):
        remedy = (
            f"check that {listing.root.name} is where the paths start, or name their column with "
            f"{option('path_column')}"
        )
    elif rows[0] == 0 and not IMAGE_SUFFIX.search(listing.path(0)):
        remedy = (
            f"if line {listing.line(0)} is a title, start it with #, and if it is the header, give "
            f"the paths' heading as {option('path_column')}; otherwise {remedy}"
        )
    finding = f"cannot find {len(rows):,} of {counted(len(listing), 'file')}"
    return NotFoundError("\n  ".join([f"{listing.list_file}: {finding}; {remedy}", *lines]))
