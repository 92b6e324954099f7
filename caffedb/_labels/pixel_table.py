"""Tables in text with one square, gray image on each line, as Kaggle has MNIST."""

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from caffedb._containers.scratch import spooled
from caffedb._format.arrays import Array, Indices
from caffedb._format.signatures import refuse_other_kind
from caffedb._labels.cells import split_cells, without_empty_end
from caffedb._labels.words import label_columns
from caffedb._util.wording import counted, located, quoted, warn
from caffedb.errors import DataError

Line = tuple[int, str]

_MOST_TITLES = 20
_CELLS_AT_ONCE = 1 << 18
_ROWS_TO_JUDGE_BY = 10
_INDEX_HEADING = re.compile(r"(?i)(unnamed: \d+|index|row|(image|img|row)?[ _]?id)?")
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NUMBERED_HEADING = re.compile(r"(\D*)([0-9]{1,9})")
_EMPTY_ROW = re.compile(r'[\s,;|"]*')


@dataclass(frozen=True)
class _Columns:
    """What the cells of each line are. Any others are skipped."""

    delimiter: str
    count: int
    label: int | None
    pixels: Sequence[int]


def read_pixel_table(lines: Iterator[Line], name: object) -> tuple[Array, Indices | None]:
    """N x H x W images, mapped from a scratch file, and their labels if the table has any."""
    delimiter, count, headings, rows = _find_table(lines, name, least_columns=2)
    with located(name):
        columns = _pixel_columns(delimiter, count, headings)
    labels = []

    def chunks() -> Iterator[bytes]:
        for pixels, some_labels in _blocks(rows, columns, name):
            labels.append(some_labels)
            yield pixels.tobytes()

    side = math.isqrt(len(columns.pixels))
    images = np.frombuffer(spooled(chunks()), np.uint8).reshape(-1, side, side)
    if columns.label is None:
        return images, None
    numbers = np.concatenate(labels)
    if _headed_label(headings) is None and _label_seems_last(numbers, images[:, -1, -1]):
        raise DataError(
            f"{name}: the first column is nearly all 0 and the last is not, so the label may be "
            "last; add a header in which the labels' column is headed 'label'"
        )
    return images, numbers


def read_label_table(lines: Iterator[Line], name: object) -> Indices:
    """The only column of a table, or the one headed as labels are."""
    delimiter, count, headings, rows = _find_table(lines, name, least_columns=1)
    label = _headed_label(headings)
    if label is None and count > 1:
        raise DataError(f"{name}: none of its {count:,} columns is headed 'label'; head one so")
    columns = _Columns(delimiter, count, label or 0, [])
    return np.concatenate([labels for _, labels in _blocks(rows, columns, name)])


def _find_table(
    lines: Iterator[Line], name: object, least_columns: int
) -> tuple[str, int, list[str], Iterator[Line]]:
    """The delimiter, the number of columns, any headings, and at least one row."""
    lines = _without_comments(lines)
    top = list(islice(lines, _MOST_TITLES))
    texts = [text for _, text in top]
    sample = max(texts if least_columns > 1 else texts[-1:], key=len, default="")
    delimiter = next((mark for mark in ";\t|," if mark in sample), " ")
    table = [_cells(text, delimiter) for text in texts]
    start = next((i for i, cells in enumerate(table) if _is_mostly_numbers(cells)), None)
    if start is None or len(table[start]) < least_columns:
        with located(name):
            head = "\n".join(texts).encode(errors="replace")
            refuse_other_kind(head, "an IDX file or rows of numbers")
        raise DataError(f"{name}: it does not start with rows of numbers")
    if _is_header(table[start]):
        if all(map(_NUMBER.fullmatch, table[start])) and len(table[start]) <= 256:
            warn(f"{name}: line {top[start][0]} counts the columns, so it is taken as a header")
        start += 1
        if start == len(top):
            raise DataError(f"{name} has a header but no rows, so there is nothing to build")
    wide = [i for i in range(start) if 2 * len(table[i]) > len(table[start])]
    headed = [i for i in wide if _headed_label(table[i]) is not None] or wide
    if not headed:
        return delimiter, len(table[start]), [], chain(top[start:], lines)
    header, headings = texts[headed[-1]], table[headed[-1]]  # Joining files repeats the header.
    rest = (line for line in chain(top[start + 1 :], lines) if line[1] != header)
    return delimiter, len(headings), headings, chain([top[start]], rest)


def _without_comments(lines: Iterator[Line]) -> Iterator[Line]:
    """A spreadsheet's #N/A starts none, and numpy.savetxt writes its header as one."""
    for number, text in lines:
        if not text.startswith(("# ", "##")) and not _EMPTY_ROW.fullmatch(text):
            yield number, text
        elif number == 1 and "label" in text.casefold():
            yield number, text.lstrip("# ")


def _cells(text: str, delimiter: str) -> list[str]:
    return without_empty_end(split_cells(text, delimiter))


def _is_mostly_numbers(cells: Sequence[str]) -> bool:
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) > sum(map(bool, cells))


def _is_header(cells: Sequence[str]) -> bool:
    """For a line of numbers, since pandas heads unnamed columns 0, 1, 2."""
    numbers = [cell for cell in cells if cell.isdigit()]
    is_counted = len(numbers) > 3 and numbers == list(map(str, range(len(numbers))))
    return is_counted or _headed_label(cells) is not None


def _headed_label(headings: Sequence[str]) -> int | None:
    return next(iter(label_columns(headings, "label", "labels", "class", "target", "digit")), None)


def _pixel_columns(delimiter: str, count: int, headings: Sequence[str]) -> _Columns:
    label = _headed_label(headings)
    pixels = [
        i
        for i in range(count)
        if i != label and not (headings and _INDEX_HEADING.fullmatch(headings[i]))
    ]
    if label is None and not _is_square(len(pixels)) and _is_square(len(pixels) - 1):
        if headings and _only_the_last_differs([headings[i] for i in pixels]):
            raise DataError(
                f"no column is headed 'label'; if {quoted(headings[-1])} holds the labels, "
                "head it so"
            )
        label = pixels.pop(0)
    if headings:
        pixels = _by_their_numbers(headings, pixels, may_drop=_headed_label(headings) is not None)
    if not _is_square(len(pixels)):
        raise DataError(
            f"this is a text file of {counted(count, 'column')}, not a label and the pixels of a "
            "square, gray image; for other shapes, save an array for `caffedb build arrays`"
        )
    return _Columns(delimiter, count, label, pixels)


def _by_their_numbers(headings: Sequence[str], columns: list[int], *, may_drop: bool) -> list[int]:
    """Columns that are headed pixel0, pixel1 and so on may be in any order, and among others."""
    series = defaultdict(list)
    for column in columns:
        if match := _NUMBERED_HEADING.fullmatch(headings[column]):
            series[match[1]].append((int(match[2]), column))
    longest = sorted(series[max(series, key=lambda word: len(series[word]), default="")])
    numbers = [number for number, _ in longest]
    is_run = numbers[:1] in ([0], [1]) and numbers == list(range(numbers[0], numbers[-1] + 1))
    is_enough = len(numbers) == len(columns) or (may_drop and 4 * len(numbers) > 3 * len(columns))
    return [column for _, column in longest] if is_run and is_enough else columns


def _is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count


def _only_the_last_differs(headings: Sequence[str]) -> bool:
    first, second, last = (re.sub(r"\d+", "", headings[i]) for i in (0, 1, -1))
    return first == second != last and headings[0] != first


def _label_seems_last(first: Array, last: Array) -> bool:
    """The corners of these images are nearly always black, and labels seldom are all 0."""
    is_plain = np.mean(first == 0) > 0.9 and np.mean(last == 0) < 0.5 and len(set(last)) > 1
    return len(first) >= _ROWS_TO_JUDGE_BY and bool(is_plain)


def _blocks(rows: Iterator[Line], columns: _Columns, name: object) -> Iterator[tuple[Array, Array]]:
    """Pixels and labels, a few rows at a time."""
    while some := list(islice(rows, 1 + _CELLS_AT_ONCE // columns.count)):
        table = _read_plain([text for _, text in some], columns)
        if table is None:
            table = np.zeros((len(some), columns.count))
            for row, (number, text) in zip(table, some, strict=True):
                with located(f"{name}, line {number}"):
                    _read_cells(text, columns, row)
        yield table[:, columns.pixels].astype(np.uint8), table[:, columns.label or 0].astype("i8")


def _read_plain(texts: list[str], columns: _Columns) -> Array | None:
    """At NumPy's speed. None unless all is in order."""
    delimiter = columns.delimiter
    texts = [text.rstrip(delimiter) for text in texts]
    is_digits = not "".join(texts).encode(errors="replace").translate(None, b"0123456789,;\t| ")
    with suppress(ValueError):
        table = np.loadtxt(
            texts,
            np.int64 if is_digits else np.float64,
            comments=None,
            delimiter=None if delimiter == " " else delimiter,
            quotechar='"',
            ndmin=2,
        )
        is_whole = is_digits or (table == np.trunc(table)).all()
        if table.shape == (len(texts), columns.count) and is_whole:
            pixels = table[:, columns.pixels]
            if np.abs(table).max() < 2**31 and ((pixels >= 0) & (pixels <= 255)).all():
                return table
    return None


def _read_cells(text: str, columns: _Columns, row: Array) -> None:
    cells = _cells(text, columns.delimiter)
    if len(cells) != columns.count:
        raise DataError(
            f"it has {counted(len(cells), 'value')}, but the table has {columns.count:,} columns; "
            "fix the line, or download the file again if it is cut short"
        )
    if columns.label is not None:
        if (label := _whole(cells[columns.label], -(2**31), 2**31 - 1)) is None:
            raise DataError(
                f"the label {quoted(cells[columns.label][:60])} is not a whole number (an int32); "
                "give each line the number of its class"
            )
        row[columns.label] = label
    for column in columns.pixels:
        if (pixel := _whole(cells[column], 0, 255)) is None:
            raise DataError(
                f"the pixel {quoted(cells[column][:60])} in column {column + 1} is not a whole "
                "number from 0 to 255; fix it, or save an array for `caffedb build arrays`"
            )
        row[column] = pixel


def _whole(cell: str, least: int, most: int) -> float | None:
    value = float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else math.nan
    return value if value.is_integer() and least <= value <= most else None
