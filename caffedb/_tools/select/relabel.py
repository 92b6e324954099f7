"""New labels for some records, from a text file."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Indices
from caffedb._labels.cells import SEPARATOR, delimiter_in, split_cells, unquoted
from caffedb._labels.table import _NAMES_IMAGE as NAMES_IMAGE
from caffedb._labels.text import numbered_lines
from caffedb._labels.words import LABEL_HEADING, PATH_HEADING, folded, label_columns
from caffedb._schema.classes import Classes
from caffedb._store.scan import all_labels
from caffedb._tools.select.matches import Matches, spellings_of
from caffedb._util.wording import located, quoted, some_of
from caffedb.errors import DataError

NO_LABEL = 1 << 32
"""Of an image that had none and is given none. No Datum can hold it."""
_MOST_SPLITS, _MOST_HEADER_LINES = 8, 10
_NAME_AND_LABEL = (0, 1, 2)
_GAPS = " \t,;"
_NEW_LABEL = rf"(new|correct(ed)?|true){LABEL_HEADING.pattern}|new"
_NAME_HEADING = re.compile(rf"key|{PATH_HEADING.pattern}")

_Splits = list[tuple[str, str]]
"""The ways to read a line as a name and a label."""


def new_labels(data: Dataset, file: Path, classes: Classes) -> Indices:
    """Each record's label, with those that the lines of `file` change."""
    lines = list(_read(file))
    names = (name for _, splits in lines for name, _ in splits)
    matches = Matches(data, (spelling for name in names for spelling in spellings_of(name)))
    labels = all_labels(data.records)
    if not data.schema.is_labelled:
        labels[:] = NO_LABEL
    changed_by: dict[int, int] = {}
    for number, splits in lines:
        with located(f"{file}, line {number}"):
            found = ((matches.of(spellings_of(name)), text) for name, text in splits)
            positions, text = next((pair for pair in found if pair[0]), ([], ""))
            if not positions and _is_header_or_comment(splits, is_first=not changed_by):
                continue
            if not positions:
                raise DataError(
                    f"no record of {data.name} has the key or file name {quoted(splits[0][0])}"
                    if splits
                    else "there is no label; write a key or a file name, and then its new label"
                )
            label = classes.label_of(text)
            if classes.names and label >= len(classes.names):
                raise DataError(f"the label {label} has no name among {len(classes.names)} classes")
            for position in positions:
                if changed_by.setdefault(position, number) != number and labels[position] != label:
                    raise DataError(f"line {changed_by[position]} gives this record another label")
                labels[position] = label
    if not changed_by:
        raise DataError(f"{file}: there are no records in it to relabel")
    return labels


def _read(file: Path) -> Iterator[tuple[int, _Splits]]:
    lines = [line for line in numbered_lines(file, keep_indent=True) if line[1].strip(_GAPS)]
    for place, (number, text) in enumerate(lines[:_MOST_HEADER_LINES]):
        if text[0] == "#":
            continue
        if NAMES_IMAGE.search(text):  # Only titles stand above a header.
            break
        delimiter = delimiter_in(text)
        with located(f"{file}, line {number}"):
            columns = _columns(split_cells(text, delimiter))
        if columns:
            return _rows(file, lines[place + 1 :], delimiter, columns)
    return ((number, _splits(text.lstrip())) for number, text in lines)


def _rows(
    file: Path, lines: Sequence[tuple[int, str]], delimiter: str, columns: Sequence[int]
) -> Iterator[tuple[int, _Splits]]:
    """In a table of just two columns, a name that is not quoted may hold the delimiter."""
    for number, text in lines:
        with located(f"{file}, line {number}"):
            cells = dict(enumerate(split_cells(text, delimiter)))
        name, label = (cells.get(column, "") for column in columns[:2])
        if tuple(columns) == _NAME_AND_LABEL:
            yield number, _splits(text.lstrip())
        elif label or not text.startswith("#"):
            yield number, [(name, label)] if label else []


def _columns(headings: Sequence[str]) -> tuple[int, int, int] | None:
    """If this is a header: the columns of the name and of the label, and how many there are."""
    words, labels = list(map(folded, headings)), label_columns(headings, _NEW_LABEL)
    names = [i for i, word in enumerate(words) if _NAME_HEADING.fullmatch(word)]
    names = [i for i in names if words[i] not in ("id", "ids")] or names
    if not (names and labels):
        return None
    if len(labels) > 1:
        raise DataError(
            f"{some_of([quoted(headings[i]) for i in labels])} could each hold the new labels; "
            "head the right one new_label"
        )
    return names[0], labels[0], len(list(filter(None, words)))


def _splits(line: str) -> _Splits:
    """Names and labels may both hold separators, so the keys decide. The longest name is first."""
    line = line.rstrip(_GAPS)
    gaps = [gap for gap in SEPARATOR.finditer(line) if gap.start()][::-1][:_MOST_SPLITS]
    return [(line[: gap.start()], unquoted(line[gap.end() :])) for gap in gaps]


def _is_header_or_comment(splits: _Splits, *, is_first: bool) -> bool:
    if splits and splits[0][0].startswith("#"):
        return True
    headings = (folded(label) for _, label in splits)
    return is_first and any(
        re.fullmatch(rf"{LABEL_HEADING.pattern}|{_NEW_LABEL}", own) for own in headings
    )
