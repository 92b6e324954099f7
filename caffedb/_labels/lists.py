"""A list or a table that names the images, and gives their labels, masks or annotations."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from caffedb._containers.base import Container
from caffedb._containers.folder import Folder
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels.columns import choose_columns, read_labels
from caffedb._labels.folders import label_by_paths
from caffedb._labels.layouts import training_paths
from caffedb._labels.listing import LabelOptions, Listing
from caffedb._labels.matching import file_in, find_all
from caffedb._labels.table import Table, table_in
from caffedb._labels.text import Line, check_decoded, read_lines
from caffedb._labels.words import (
    ANNOTATION_SUFFIX,
    LABEL_HEADING,
    MASK_HEADING,
    PATH_HEADING,
    folded,
)
from caffedb._util.wording import counted, located, quoted
from caffedb.errors import DataError, NotFoundError, UsageError

_SAMPLED = 24
_MOST_NAMED = 50


def list_table(lines: Iterator[Line], name: str, root: Container, options: LabelOptions) -> Table:
    named = (options.path_column, *options.label_columns)
    headings = [column for column in named if isinstance(column, str) and not column.isdecimal()]
    return table_in(lines, name, lambda cell: bool(file_in(root, cell)), headings, options.tags)


def read_list(table: Table, root: Container, options: LabelOptions) -> Listing:
    listing = Listing(root, table.name)
    if not table:
        return listing
    first = [table.column(i)[0] for i in range(table.width)]
    if table.delimiter.strip() and not table.headings and first == [*map(str, range(table.width))]:
        raise DataError(
            f"{table.place(0)}: this could be the image 0, or the header that pandas gives unnamed "
            "columns; put a header such as path,label in its place, or above it"
        )
    path = _path_column(table, root, options)
    columns = [] if options.no_labels else choose_columns(table, path, options)
    listing, missing = _files(table, path, root)
    if missing and not options.skip_bad:
        raise _missing(listing, missing)

    def training() -> Table | None:
        other = next(filter(os.path.isfile, training_paths(table.name)), None)
        return (
            list_table(read_lines(Path(other), options.encoding), other, root, options)
            if other
            else None
        )

    kinds = [_kind_of_files(table, i, listing, options) for i in columns]
    if IMAGE_SUFFIX in kinds and len(columns) > 1:
        raise DataError(
            f"{table.place(0)}: an image file stands among the labels, but a mask must be the only "
            f"one; choose among {table.shown} with --label-column"
        )
    if kinds == [IMAGE_SUFFIX]:
        listing.masks = _target_files(table, columns[0], root, IMAGE_SUFFIX)
    elif kinds == [ANNOTATION_SUFFIX]:
        listing.annotations = _target_files(table, columns[0], root, ANNOTATION_SUFFIX)
    elif columns and options.has_boxes:
        raise UsageError(
            f"{table.name} has labels ({table.shown}), for which a record with boxes has no place; "
            "give --no-labels to let it only choose the images"
        )
    elif columns or options.one_hot or options.tags:
        read_labels(listing, table, columns, options, training)
        listing.unused_masks = (
            "" if options.label_columns else _heading_of_masks(table, [path, *columns])
        )
    elif options.needs_labels:
        other = None if options.classes else training()
        paths = _texts(other, path) if other and other.width == table.width else []
        if table.width > 1 or not label_by_paths(listing, options.classes, paths):
            raise DataError(
                f"{table.place(0)}: there is no label beside the path in {table.shown}; give every "
                "line one, name their column with --label-column, or use --no-labels"
            )
    return listing


def _texts(table: Table, column: int) -> list[str]:
    return [
        cell if isinstance(cell, str) else "" if cell is None else str(cell)
        for cell in table.column(column)
    ]


def _sample(table: Table, column: int) -> list[str]:
    return [
        str(cell)
        for cell in table.column(column)[:: len(table) // _SAMPLED + 1]
        if cell not in ("", None)
    ]


def _has_extensions(table: Table, column: int) -> bool:
    cells = _sample(table, column)
    return 2 * sum(bool(IMAGE_SUFFIX.search(cell)) for cell in cells) > len(cells)


def _path_column(table: Table, root: Container, options: LabelOptions) -> int:
    if options.path_column is not None:
        return table.number_of(options.path_column, "--path-column")
    labels = [table.number_of(column, "--label-column") for column in options.label_columns]
    named = [i for i in range(table.width) if _has_extensions(table, i)]
    named = [i for i in named if i not in labels] or named
    headings = {
        i: folded(table.heading(i)) for i in range(table.width) if i in named or i not in labels
    }

    def may_name_files(column: int) -> bool:
        """Without extensions, a label or a row's number may find images by chance."""
        heading, cells = headings[column], _sample(table, column)
        is_other = LABEL_HEADING.fullmatch(heading) or not heading
        is_outdone = named and (
            column > named[0]
            or (all(map(str.isdecimal, cells)) and not MASK_HEADING.fullmatch(headings[named[0]]))
        )
        return bool(cells) and not (table.headings and is_other) and not is_outdone

    candidates = [i for i in headings if i in named or may_name_files(i)]
    found = {i: [file_in(root, cell) for cell in _sample(table, i)] for i in candidates}
    reach = {
        i: len(set(_texts(table, i))) * sum(map(bool, files)) / len(files) if len(found) > 1 else 1
        for i, files in found.items()
    }
    rivals = [
        i for i in candidates if reach[i] and (i in named or 2 * reach[i] > max(reach.values()))
    ]
    if not rivals:  # The paths start elsewhere, or are missing.
        rivals = (
            named
            or [i for i in candidates if PATH_HEADING.fullmatch(headings[i])][:1]
            or candidates[:1]
            or [0]
        )
    else:
        rivals = sorted({tuple(found[i]): i for i in reversed(rivals)}.values())
    rivals = [i for i in rivals if not MASK_HEADING.fullmatch(headings.get(i, ""))] or rivals
    if set(rivals) <= set(named):
        rivals = [i for i in rivals if PATH_HEADING.fullmatch(headings[i])] or rivals
    is_image_and_mask = table.width == 2 and rivals[-1] in named and not options.no_labels
    if len(rivals) > 1 and not is_image_and_mask:
        raise DataError(
            f"{table.name}: several columns could name the images ({table.shown}); choose one with "
            "--path-column, and build a database from each if they are pairs"
        )
    return rivals[0]


def _files(table: Table, column: int, root: Container) -> tuple[Listing, list[int]]:
    """Also returns the rows whose file is missing."""
    names, listing, missing = _texts(table, column), Listing(root, table.name), []
    for row, (name, path) in enumerate(zip(names, find_all(root, names, table.place), strict=True)):
        if path is None:
            with located(table.place(row)):
                check_decoded(name)
            missing.append(row)
        elif path != name:
            name = name if "\\" in path and os.sep == "/" else name.replace("\\", "/")
            if not IMAGE_SUFFIX.search(name) and (extension := IMAGE_SUFFIX.search(path)):
                name += extension[0]
        listing.append(name, path or name.lstrip("/"), table.lines[row])
    return listing, missing


def _kind_of_files(
    table: Table, column: int, images: Listing, options: LabelOptions
) -> re.Pattern[str] | None:
    """What its cells end in, if they are masks or annotations. A class may be called pom.xml."""
    cell = str(table.column(column)[0])
    if options.tags or options.one_hot or (options.classes and cell in options.classes.names):
        return None
    if IMAGE_SUFFIX.search(cell):
        return IMAGE_SUFFIX
    is_named_alike = PurePath(cell).stem == PurePath(images.relative_path(0)).stem
    is_annotation = ANNOTATION_SUFFIX.search(cell) and (
        options.has_boxes or is_named_alike or file_in(images.root, cell)
    )
    return ANNOTATION_SUFFIX if is_annotation else None


def _target_files(table: Table, column: int, root: Container, ending: re.Pattern[str]) -> Listing:
    for row, cell in enumerate(_texts(table, column)):
        if not ending.search(cell):
            what = "a mask's" if ending is IMAGE_SUFFIX else "an annotation's"
            raise DataError(
                f"{table.place(row)}: {quoted(cell)} is not {what} file, as the first label is"
            )
    return _files(table, column, root)[0]


def _heading_of_masks(table: Table, used: Sequence[int]) -> str:
    columns = (i for i in range(len(table.headings)) if i not in used)
    return next(
        (
            table.heading(i)
            for i in columns
            if MASK_HEADING.fullmatch(folded(table.heading(i))) and _has_extensions(table, i)
        ),
        "",
    )


def _missing(listing: Listing, rows: Sequence[int]) -> NotFoundError:
    lines = [f"line {listing.line(row)}: {listing.path(row)[:500]}" for row in rows[:_MOST_NAMED]]
    if len(rows) > _MOST_NAMED:
        lines.append(f"and {len(rows) - _MOST_NAMED:,} more")
    remedy = "fix the list, or go on without them with --skip-bad"
    beside = Path(listing.list_file or "").parent
    if len(rows) == len(listing) and Folder(str(beside)).has_file(listing.relative_path(0)):
        remedy = f"its paths start in {beside}, so give that in the place of {listing.root.name}"
    elif len(rows) == len(listing):
        remedy = (
            f"check that {listing.root.name} is where the paths start, or name their column with "
            "--path-column"
        )
    elif rows[0] == 0 and not IMAGE_SUFFIX.search(listing.path(0)):
        remedy = f"if line {listing.line(0)} is a title, start it with #; otherwise {remedy}"
    count = f"{len(rows):,} of {counted(len(listing), 'file')}"
    return NotFoundError(
        "\n  ".join([f"{listing.list_file}: cannot find {count}; {remedy}", *lines])
    )
