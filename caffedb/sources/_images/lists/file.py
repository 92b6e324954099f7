"""A list of image files and their labels, as people really save one."""

import re
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path

from caffedb._util.options import Progress
from caffedb._util.wording import counted, quoted
from caffedb.errors import DataError, NotFoundError
from caffedb.sources._images.class_names import Classes
from caffedb.sources._images.finding import find_file
from caffedb.sources._images.listing import Listing
from caffedb.sources._images.lists.columns import (
    LabelColumns,
    Selection,
    check_one_path_column,
    choose_labels,
)
from caffedb.sources._images.lists.form import Column, Lines, decide_form, names_files
from caffedb.sources._images.lists.labels import Labels
from caffedb.sources._images.lists.rows import RowForm, without_empty_cells
from caffedb.sources._images.numbers import Numbers
from caffedb.sources._images.roots.base import IMAGE_SUFFIX, Root
from caffedb.sources._text import is_misdecoded, numbered_lines

_SAMPLE_LINES = 1000
_MOST_NAMED = 50
_MOST_LINES_IN_A_CELL = 100
_OPEN_CELL = re.compile(r"""[,;\t]"(?:[^"]|"")*\Z""")


@dataclass(frozen=True)
class ListFile:
    path: Path
    encoding: str | None = None
    path_column: Column | None = None
    label_columns: Sequence[Column] = ()
    progress: Progress | None = None
    no_labels: bool = False
    may_lack_labels: bool = False
    """Whether the masks of a folder serve as the labels."""


@dataclass(frozen=True)
class Listings:
    """What a list with several numeric columns means depends on where its labels go."""

    with_labels_out: Listing | DataError
    without_labels_out: Listing
    columns: str = ""


def read_list(root: Root, file: ListFile, classes: Classes | None, skip_bad: bool) -> Listings:
    name = str(file.path)
    lines = _content_lines(root, file)
    sample = list(islice(lines, _SAMPLE_LINES))
    form = decide_form(name, sample, root, file.path_column)
    records = [(n, text) for n, text in sample if n >= form.first_line and text != form.header_line]
    listing = Listing(root, name)
    if not records:
        return Listings(listing, listing)
    rows, columns, labels, several, fault = form.rows, None, None, None, None
    is_bare = file.may_lack_labels and not any(rows.read(text, root)[2] for _, text in records)
    if not (file.no_labels or is_bare):
        names = classes.names if classes else ()
        columns = choose_labels(name, form, records, root, file.label_columns, names)
        rows = columns.rows
    if file.path_column is None:
        check_one_path_column(name, form, records, root, columns.labels if columns else None)
    if columns and columns.are_masks:
        listing.masks = Listing(root)
    elif columns:
        labels = _labels(name, columns, columns.without_labels_out, records, root, classes)
        if columns.without_labels_out:
            several = _labels(name, columns, None, records, root, classes)

    missing = array("q")
    for number, text in chain(records, lines):
        if text == form.header_line:  # Lists that were joined repeat it.
            continue
        try:
            key, path, cells = rows.read(text, root)
            if not text.isascii() and is_misdecoded("".join(cells) if path else text):
                raise DataError(
                    f"{quoted(text)} is not {file.encoding or 'UTF-8'}; name the list's encoding "
                    "with --list-encoding, such as cp1252, gbk or shift_jis"
                )
            if labels:
                labels.add(cells, number)
            elif columns and listing.masks is not None:
                listing.masks.append(*_mask_in(columns.labels.of(cells), root))
        except DataError as error:
            raise DataError(f"{name}, line {number}: {error}") from None
        if several and not fault:
            try:
                several.add(cells, number)
            except DataError as error:
                fault = DataError(f"{name}, line {number}: {error}")
        if path is None:
            missing.append(len(listing))
        listing.append(key, path or key.lstrip("/"), number)
    if missing and not skip_bad:
        raise NotFoundError(_missing_message(listing, missing))
    if not (labels and columns):
        listing.give_no_labels()
        return Listings(listing, listing)
    labels.settle(listing)
    return Listings(fault or _relabelled(listing, several), listing, columns.shown)


def finds_files(root: Root, file: ListFile) -> bool:
    """Whether the first lines name any file. A pipe cannot be read twice, and is taken to."""
    lines = _content_lines(root, replace(file, progress=None))
    return not file.path.is_file() or names_files(list(islice(lines, _SAMPLE_LINES)), root)


def _mask_in(cells: Sequence[str], root: Root) -> tuple[str, str]:
    if len(cells) != 1 or not IMAGE_SUFFIX.search(cells[0]):
        raise DataError(f"{quoted(' '.join(cells))} is not a mask's file, as the first label is")
    return find_file(root, cells[0]) or (cells[0], cells[0].lstrip("/"))


def _labels(
    file: str,
    columns: LabelColumns,
    selection: Selection | None,
    records: Lines,
    root: Root,
    classes: Classes | None,
) -> Labels:
    selection = selection or columns.labels
    sample = []
    for _, text in records:
        with suppress(DataError):  # It is raised again, with its line, when the line is read.
            sample.append(selection.of(columns.rows.read(text, root)[2]))
    return Labels(file, selection, Numbers(file, columns.rows.delimiter, sample), classes)


def _relabelled(listing: Listing, labels: Labels | None) -> Listing | DataError:
    if labels is None:
        return listing
    other = copy(listing)
    try:
        labels.settle(other)
    except DataError as error:
        return error
    return other


def _content_lines(root: Root, file: ListFile) -> Iterator[tuple[int, str]]:
    """The rows that are not comments or empty. A quoted cell may run over several lines."""
    lines = numbered_lines(file.path, file.encoding, keep_indent=True, progress=file.progress)
    for number, text in lines:
        if not text[0].isalnum():
            start = without_empty_cells(text)
            is_comment = start.startswith(("#", '"#', "// "))
            if not start or (is_comment and RowForm().split_path(start, root)[1] is None):
                continue
        if '"' in text and text.count('"') % 2 and _OPEN_CELL.search(text):
            for _, more in islice(lines, _MOST_LINES_IN_A_CELL):
                text += f" {more}"
                if text.count('"') % 2 == 0:
                    break
            else:
                raise DataError(f"{file.path}, line {number}: a quote is never closed; close it")
        yield number, text


def _missing_message(listing: Listing, missing: "array[int]") -> str:
    lines = [f"line {listing.line(i)}: {listing.path(i)}" for i in missing[:_MOST_NAMED]]
    if len(missing) > _MOST_NAMED:
        lines.append(f"and {len(missing) - _MOST_NAMED:,} more")
    remedy = "fix the list, or go on without them with --skip-bad"
    if len(missing) == len(listing):
        remedy = (
            f"check that {listing.root.name} is where the paths start, or name their column with "
            "--path-column"
        )
    elif missing[0] == 0 and not IMAGE_SUFFIX.search(listing.path(0)):
        remedy = f"if line {listing.line(0)} is a title, start it with #; otherwise {remedy}"
    count = f"{len(missing):,} of {counted(len(listing), 'file')}"
    return "\n  ".join([f"{listing.list_file}: cannot find {count}; {remedy}", *lines])
