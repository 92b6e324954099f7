"""Read a list or a table that names the images and gives their labels, masks or annotations."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path, PurePath

from caffedb._files.container import Container
from caffedb._image.header import IMAGE_SUFFIX, TARGET_SUFFIX
from caffedb._labels.columns import (
    choose_label_columns,
    choose_path_column,
    most_cells_pass,
    read_labels,
)
from caffedb._labels.folders import label_by_paths
from caffedb._labels.listing import Listing, ResolvedImagesOptions
from caffedb._labels.matching import find_all, find_image
from caffedb._labels.splits import training_paths, training_set_note
from caffedb._labels.table import Table, parse_table
from caffedb._labels.text import MASK_HEADING, IsFile, Line, check_decoded, fold_heading, read_lines
from caffedb._util.wording import counted, located, option, quoted
from caffedb.errors import DataError, NotFoundError, UsageError

_MOST_NAMED = 50
_ANNOTATION_SUFFIX = re.compile(r"(?i).\.(xml|txt|json)\Z")


def parse_list(
    lines: Iterator[Line],
    name: str,
    root: Container,
    options: ResolvedImagesOptions,
    is_file: IsFile | None = None,
) -> Table:
    """Parse a list. By default, a line that names an image of `root` is always a row of data."""
    named = (options.path_column, *options.label_columns)
    headings = [column for column in named if isinstance(column, str) and not column.isdecimal()]
    is_file = is_file or (lambda cell: bool(find_image(root, cell)))
    return parse_table(lines, name, is_file, headings, options.tags)


def read_list(table: Table, root: Container, options: ResolvedImagesOptions) -> Listing:
    """Return the images that a table names, with their labels, masks or annotations."""
    if not table:
        return Listing(root, table.name)
    first = [table.column(i)[0] for i in range(table.width)]
    if table.delimiter.strip() and not table.headings and first == [*map(str, range(table.width))]:
        raise DataError(
            f"{table.place(0)}: this could be the image 0, or the header that pandas gives unnamed "
            "columns; put a header such as path,label in its place, or above it"
        )
    path = choose_path_column(table, root, options)
    columns = [] if options.no_labels else choose_label_columns(table, path, options)
    listing, missing = _list_files(table, path, root)
    if missing and not options.skip_bad:
        raise _missing_files_error(listing, missing)
    read_training = partial(_training_table, table.name, root, options)
    mask_columns = [i for i in range(table.width) if i != path and _has_masks(table, i, options)]
    if any(i in mask_columns for i in columns):
        noun = options.kind.export_name if options.kind else "mask"
        listing.masks = _list_targets(table, columns, root, TARGET_SUFFIX, noun)
    elif len(columns) == 1 and _has_annotations(table, columns[0], listing, options):
        listing.annotations = _list_targets(table, columns, root, _ANNOTATION_SUFFIX, "annotation")
    elif columns and options.has_boxes:
        raise UsageError(
            f"{table.name} has labels ({table.column_summary}), for which a record with boxes has "
            f"no place; give {option('no_labels', True)} to let it only choose the images"
        )
    elif columns or options.one_hot or options.tags:
        read_labels(listing, table, columns, options, read_training)
        headings = () if options.label_columns else map(table.heading, mask_columns)
        unused = (heading for heading in headings if MASK_HEADING.fullmatch(fold_heading(heading)))
        listing.unused_masks = next(unused, "")
    elif options.needs_labels:
        training = None if options.classes else read_training()
        paths = training.texts(0) if training and training.width == 1 else []
        if table.width > 1 or not label_by_paths(listing, options.classes, paths):
            raise DataError(
                f"{table.place(0)}: there is no label beside the path in {table.column_summary}; "
                f"give every line one, name their column with {option('label_column')}, or use "
                f"{option('no_labels', True)}"
            )
    return listing


def _training_table(name: str, root: Container, options: ResolvedImagesOptions) -> Table | None:
    def is_file(cell: str) -> bool:  # Its images may well have another root.
        return bool(find_image(root, cell) or (" " not in cell and IMAGE_SUFFIX.search(cell)))

    for path in filter(os.path.isfile, training_paths(name)):
        with located(f"{name} {training_set_note()}"):
            return parse_list(
                read_lines(Path(path), options.encoding), path, root, options, is_file
            )
    return None


def _list_files(table: Table, column: int, root: Container) -> tuple[Listing, list[int]]:
    """Return the files that a column names, and the rows whose file is missing."""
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


def _has_masks(table: Table, column: int, options: ResolvedImagesOptions) -> bool:
    is_class = options.classes and table.column(column)[0] in options.classes.names
    return not (is_class or options.tags) and most_cells_pass(table, column, TARGET_SUFFIX.search)


def _has_annotations(
    table: Table, column: int, images: Listing, options: ResolvedImagesOptions
) -> bool:
    """Tell whether a column names annotation files. A class too may be called pom.xml."""
    if options.tags or not _ANNOTATION_SUFFIX.search(cell := table.texts(column)[0]):
        return False
    is_named_alike = PurePath(cell).stem == PurePath(images.relative_path(0)).stem
    return options.has_boxes or is_named_alike or bool(find_image(images.root, cell))


def _list_targets(
    table: Table, columns: Sequence[int], root: Container, suffix: re.Pattern[str], noun: str
) -> Listing:
    if len(columns) > 1:
        raise DataError(
            f"{table.place(0)}: an image file stands among the labels, but a {noun} must be the "
            f"only one; choose among {table.column_summary} with {option('label_column')}"
        )
    for row, cell in enumerate(table.texts(columns[0])):
        if not suffix.search(cell):
            raise DataError(f"{table.place(row)}: {quoted(cell)} is no {noun}'s file; give it one")
    return _list_files(table, columns[0], root)[0]


def _missing_files_error(listing: Listing, rows: Sequence[int]) -> NotFoundError:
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
