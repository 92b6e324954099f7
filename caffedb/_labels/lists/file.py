"""A list of image files and their labels, as people really save one."""

import re
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path

from caffedb._containers.base import Container
from caffedb._containers.folder import Folder
from caffedb._image.names import IMAGE_SUFFIX
from caffedb._labels.finding import find_file
from caffedb._labels.folders import label_by_paths
from caffedb._labels.listing import Listing, Wanted
from caffedb._labels.lists.columns import (
    NO_LABEL,
    LabelColumns,
    check_one_path_column,
    choose_labels,
)
from caffedb._labels.lists.form import Lines, decide_form, form_of_table, names_files
from caffedb._labels.lists.json_lines import Line, as_table, is_structure, starts_json
from caffedb._labels.lists.labels import Labels
from caffedb._labels.lists.rows import RowForm, without_empty_cells
from caffedb._labels.numbers import Numbers
from caffedb._labels.one_hot import OneHot
from caffedb._labels.tags import Tags, warn_of_tags
from caffedb._labels.text import is_misdecoded, numbered_lines
from caffedb._labels.words import ANNOTATION_SUFFIX, CORNERS, folded
from caffedb._util.options import Progress
from caffedb._util.wording import counted, located, placed, quoted, warn
from caffedb.errors import DataError, NotFoundError, UsageError

_SAMPLE_LINES = 1000
_MOST_NAMED = 50
_MOST_LINES_IN_A_CELL = 100
_LONG_CELL = re.compile(r'[,;]"[^"]{131073}')
_OPEN_CELL = re.compile(r"""[,;\t]"(?:[^"]|"")*\Z""")


@dataclass(frozen=True)
class ListFile:
    path: Path
    encoding: str | None = None
    progress: Progress | None = None


@dataclass(frozen=True)
class _Chosen:
    """Gives a reader the cells of its columns."""

    reader: Tags | OneHot
    cells_of: Callable[[Sequence[str]], Sequence[str]]

    def add(self, row: Sequence[str], line: int) -> None:
        self.reader.add(self.cells_of(row))

    def settle(self, listing: Listing) -> None:
        self.reader.settle(listing)


_Reader = Labels | _Chosen


def read_list(root: Container, file: ListFile, wanted: Wanted) -> Listing:
    name, (keys, lines) = str(file.path), _lines(root, file)
    sample = list(islice(lines, _SAMPLE_LINES))
    if keys is None:
        form = decide_form(name, sample, root, wanted.path_column)
    else:
        form = form_of_table(name, sample, root, wanted.path_column, keys)
    records = [(n, text) for n, text in sample if n >= form.first_line and text != form.header_line]
    listing = Listing(root, name)
    if not records:
        return listing
    rows, columns, labels = form.rows, None, None
    is_bare = not (wanted.tags or wanted.one_hot or _has_cells(name, rows, records, root))
    is_by_folder = (
        is_bare and wanted.needs_labels and not (wanted.label_columns or form.headings[1:])
    )
    if not (wanted.no_labels or is_by_folder or (is_bare and not wanted.needs_labels)):
        columns = choose_labels(name, form, records, root, wanted)
        rows, listing.columns = columns.rows, columns.shown
    if wanted.path_column is None:
        check_one_path_column(name, form, records, root, columns.labels if columns else None)
    if columns and columns.are_masks:
        listing.masks = Listing(root)
    elif columns and columns.are_annotations:
        listing.annotations = Listing(root)
    elif columns and wanted.has_boxes:
        raise UsageError(
            f"{name} has labels ({columns.shown}), for which a record with boxes has no place; "
            "give --no-labels to let it only choose the images"
        )
    elif columns:
        if {*CORNERS} <= {*map(folded, form.headings)} and not wanted.label_columns:
            warn(
                f"{name} is a table of boxes, but as --list each row becomes a record with a class "
                "label; give it as --boxes to store each image once, with its boxes"
            )
        labels = _labels(name, columns, records, root, wanted)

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
                listing.masks.append(*_file_in(columns.labels.of(cells), root, IMAGE_SUFFIX))
            elif columns and listing.annotations is not None:
                own = _file_in(columns.labels.of(cells), root, ANNOTATION_SUFFIX)
                listing.annotations.append(*own)
            elif is_by_folder and cells:
                raise DataError(f"it has a label, but line {records[0][0]} has none; give all one")
        except DataError as error:
            raise placed(f"{name}, line {number}", error) from None
        if path is None:
            missing.append(len(listing))
        listing.append(key, path or key.lstrip("/"), number)
    if missing and not wanted.skip_bad:
        raise NotFoundError(_missing_message(listing, missing))
    if not (labels and columns):
        listing.give_no_labels()
        if is_by_folder and not label_by_paths(listing, wanted.classes):
            raise DataError(f"{name}, line {records[0][0]}: {NO_LABEL}")
        return listing
    labels.settle(listing)
    listing.unused_masks = columns.unused_masks
    if not (wanted.classes or wanted.one_hot):
        _check_class_names(listing, is_json=keys is not None)
    return listing


def _has_cells(file: str, rows: RowForm, records: Lines, root: Container) -> bool:
    for number, text in records:
        with located(f"{file}, line {number}"):
            if rows.read(text, root)[2]:
                return True
    return False


def finds_files(root: Container, file: ListFile) -> bool:
    """Whether the first lines name any file. A pipe cannot be read twice, and is taken to."""
    if not file.path.is_file():
        return True
    lines = _lines(root, replace(file, progress=None))[1]
    return names_files(list(islice(lines, _SAMPLE_LINES)), root)


def _file_in(cells: Sequence[str], root: Container, suffix: re.Pattern[str]) -> tuple[str, str]:
    if len(cells) != 1 or not suffix.search(cells[0]):
        what = "a mask's" if suffix is IMAGE_SUFFIX else "an annotation's"
        raise DataError(f"{quoted(' '.join(cells))} is not {what} file, as the first label is")
    return find_file(root, cells[0]) or (cells[0], cells[0].lstrip("/"))


def _labels(
    file: str,
    columns: LabelColumns,
    records: Lines,
    root: Container,
    wanted: Wanted,
) -> _Reader:
    selection, classes = columns.labels, wanted.classes
    if wanted.tags:
        return _Chosen(Tags(wanted.tags, classes), partial(columns.tag_cells, wanted.tags))
    if wanted.one_hot:
        with located(file):
            return _Chosen(OneHot(selection.headings, classes), selection.of)
    sample = []
    for _, text in records:
        with suppress(DataError):  # It is raised again, with its line, when the line is read.
            sample.append(selection.of(columns.rows.read(text, root)[2]))
    return Labels(file, selection, Numbers(file, columns.rows.delimiter, sample), classes)


def _check_class_names(listing: Listing, *, is_json: bool) -> None:
    names = listing.class_names or ()
    if is_json and (name := next(filter(is_structure, names), None)):
        raise DataError(
            f"{listing.place(listing.labels.index(names.index(name)))}: the label "
            f"{quoted(name[:60])} is no number and no class name; read a list of tags with "
            "--tags , and --labels-out, or choose another --label-column"
        )
    heading = "".join(listing.headings or ())
    if names and heading.lower() in ("text", "caption", "prompt"):
        warn(
            f"{listing.list_file}: each {heading} becomes a class, as a Datum holds no "
            "text; if that is not meant, give --no-labels"
        )
    warn_of_tags(listing.list_file, names)


def _lines(root: Container, file: ListFile) -> tuple[list[str] | None, Iterator[Line]]:
    """With the keys, if the list is in JSON."""
    lines = numbered_lines(file.path, file.encoding, keep_indent=True, progress=file.progress)
    first = list(islice(lines, _SAMPLE_LINES))
    if starts_json(next((text for _, text in first if text[0] != "#"), "")):
        return as_table(str(file.path), (own for own in chain(first, lines) if own[1][0] != "#"))
    for number, text in first:  # These are soon tried in many forms, without their place.
        if _LONG_CELL.search(text):
            raise DataError(
                f"{file.path}, line {number}: a cell in quotes is too long to be read as CSV; "
                "close its quotes, or leave its column out"
            )
    return None, _content_lines(root, file, chain(first, lines))


def _content_lines(root: Container, file: ListFile, lines: Iterator[Line]) -> Iterator[Line]:
    """The rows that are not comments or empty. A quoted cell may run over several lines."""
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
    beside = Path(listing.list_file or "").parent
    if len(missing) == len(listing) and Folder(str(beside)).has_file(listing.relative_path(0)):
        remedy = f"its paths start in {beside}, so give that in the place of {listing.root.name}"
    elif len(missing) == len(listing):
        remedy = (
            f"check that {listing.root.name} is where the paths start, or name their column with "
            "--path-column"
        )
    elif missing[0] == 0 and not IMAGE_SUFFIX.search(listing.path(0)):
        remedy = f"if line {listing.line(0)} is a title, start it with #; otherwise {remedy}"
    count = f"{len(missing):,} of {counted(len(listing), 'file')}"
    return "\n  ".join([f"{listing.list_file}: cannot find {count}; {remedy}", *lines])
