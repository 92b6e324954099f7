"""Tables in text with one square, gray image on each line, as Kaggle has MNIST."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

import numpy as np

from caffedb._files.streams import spooled
from caffedb._format.arrays import Array, Indices
from caffedb._labels.cell_numbers import numbers_in
from caffedb._labels.table import Form, Table, find_form
from caffedb._labels.text import Line
from caffedb._labels.words import INDEX_HEADING, PATH_HEADING, folded, label_columns
from caffedb._util.wording import counted, is_number, quoted, some_of
from caffedb.errors import DataError

_SAMPLED_LINES = 30
_CELLS_AT_ONCE = 1 << 18
_ROWS_TO_JUDGE_BY = 10
_LABEL_HEADINGS = ("label", "labels", "class", "target", "digit")
_LABELS = ("a label", -(2**31), 2**31 - 1)
_PIXELS = ("a pixel", 0, 255)


def read_pixel_table(lines: Iterator[Line], name: str) -> tuple[Array, Indices | None]:
    """N x H x W images, mapped from a scratch file, and their labels if the table has any."""
    form, first_row, lines = _form_of(lines, name)
    label, pixels = _columns(form, first_row)
    labels = []

    def chunks() -> Iterator[bytes]:
        for some_labels, some_pixels in _blocks(form, lines, label, pixels):
            labels.append(some_labels)
            yield some_pixels.astype(np.uint8).tobytes()

    side = math.isqrt(len(pixels))
    images = np.frombuffer(spooled(chunks()), np.uint8).reshape(-1, side, side)
    if not label:
        return images, None
    numbers = np.concatenate(labels)[:, 0].astype(np.int64)
    is_by_place = label < pixels and not label_columns(form.headings)
    if is_by_place and _label_seems_last(numbers, images):
        raise DataError(
            f"{name}: the first column is nearly all 0 and the last is not, so the label may be "
            "last; add a header in which the labels' column is headed 'label'"
        )
    return images, numbers


def read_label_table(lines: Iterator[Line], name: str) -> Indices:
    """The column that is headed as labels are, or else the only one beside the row numbers."""
    form, _, lines = _form_of(lines, name)
    label = label_columns(form.headings, *_LABEL_HEADINGS) or _data_columns(form)
    if len(label) != 1:
        raise DataError(f"{name}: head just one of {_shown(form)} 'label'")
    blocks = [labels[:, 0] for labels, _ in _blocks(form, lines, label, [])]
    return np.concatenate(blocks).astype(np.int64)


def _form_of(lines: Iterator[Line], name: str) -> tuple[Form, list[str], Iterator[Line]]:
    """Also returns the cells of the first row, and the lines of all rows."""
    # A thousand lines, which is the usual sample, could be gigabytes of cells.
    form, below_header = find_form(islice(lines, _SAMPLED_LINES), name)
    sample = list(below_header)
    if (first := next(form.rows(iter(sample)), None)) is None:
        raise DataError(f"{name} has no rows, so there is nothing to build")
    header = form.delimiter.join(form.header)  # Joining files repeats it, and it may be numbers.
    return form, first[1], (line for line in chain(sample, lines) if line[1] != header)


def _data_columns(form: Form) -> list[int]:
    """All but those that number or name the rows. A digit's class may be headed "number"."""
    words = map(folded, form.headings)
    skipped = {
        column
        for column, word in enumerate(words)
        if word != "number" and (INDEX_HEADING.fullmatch(word) or PATH_HEADING.fullmatch(word))
    }
    return [column for column in range(form.width) if column not in skipped]


def _columns(form: Form, first_row: list[str]) -> tuple[list[int], list[int]]:
    """That of the label, if there is one, and those of the pixels in their order."""
    label = label_columns(form.headings, *_LABEL_HEADINGS)
    others = [column for column in _data_columns(form) if column not in label]
    pixels = _numbered_alike(form.headings, others) or others
    if not label:
        label = sorted({*others} - {*pixels})
    if not label and not _is_square(len(pixels)):
        label, pixels = pixels[:1], pixels[1:]
    has_numbers = any(is_number(first_row[column].replace(",", ".")) for column in pixels)
    if len(label) > 1 or not (_is_square(len(pixels)) and has_numbers):
        raise DataError(
            f"{form.name}: it has {_shown(form)}, but `build mnist` reads IDX files, or a table of "
            "square, gray images with one column headed 'label' and a column for each pixel; save "
            "other images as a .npy file for `caffedb build arrays`"
        )
    return label, pixels


def _numbered_alike(headings: Sequence[str], columns: list[int]) -> list[int]:
    """Most of the columns, if their headings differ only in numbers, as pixel0 and pixel1 do."""
    patterns = {i: re.sub("[0-9]{1,9}", "\0", headings[i]) for i in columns if headings}
    for pattern, count in Counter(patterns.values()).most_common(1):
        if "\0" in pattern and 2 * count > len(columns):
            alike = [column for column in columns if patterns[column] == pattern]
            if pattern.count("\0") == 1:  # Sorting the headings puts pixel10 before pixel2.
                alike.sort(key=lambda column: int(re.findall("[0-9]+", headings[column])[0]))
            return alike
    return []


def _shown(form: Form) -> str:
    headings = some_of([quoted(heading[:40]) for heading in form.headings])
    return counted(form.width, "column") + (f" ({headings})" if headings else "")


def _is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count


def _label_seems_last(first: Array, images: Array) -> bool:
    """The corners of these images are nearly always black, and labels seldom are all 0."""
    last = images[:, -1, -1]
    if len(first) < _ROWS_TO_JUDGE_BY:
        return False
    return bool(np.mean(first == 0) > 0.9 and np.mean(last == 0) < 0.5 and len(set(last)) > 1)


def _blocks(
    form: Form, lines: Iterator[Line], label: list[int], pixels: list[int]
) -> Iterator[tuple[Array, Array]]:
    """Labels and pixels, a few rows at a time."""
    while some := list(islice(lines, 1 + _CELLS_AT_ONCE // form.width)):
        plain = _plain_numbers(form, some)
        if plain is not None and not _misfits(plain, *_PIXELS[1:])[:, pixels].any():
            yield plain[:, label], plain[:, pixels]
        elif rows := list(form.rows(iter(some))):
            numbers, cells = zip(*rows, strict=True)
            column = list(zip(*cells, strict=True)).__getitem__
            table = Table(form.name, form.headings, form.width, column, numbers, form.delimiter)
            yield _whole_numbers(table, label, *_LABELS), _whole_numbers(table, pixels, *_PIXELS)


def _plain_numbers(form: Form, lines: list[Line]) -> Array | None:
    """At NumPy's speed. None unless every cell is an int32 in its plain spelling."""
    texts = [text.rstrip(form.delimiter) for _, text in lines]
    delimiter = None if form.delimiter == " " else form.delimiter
    is_digits = not "".join(texts).encode(errors="replace").translate(None, b"0123456789,;\t| ")
    with suppress(ValueError):
        if all(texts):
            dtype = np.int64 if is_digits else np.float64
            table = np.loadtxt(texts, dtype, None, delimiter, quotechar='"', ndmin=2)
            if table.shape == (len(texts), form.width) and not _misfits(table, *_LABELS[1:]).any():
                return table
    return None


def _misfits(numbers: Array, least: int, most: int) -> Array:
    outside: Array = (numbers < least) | (numbers > most)
    return outside | (numbers != np.trunc(numbers)) if numbers.dtype.kind == "f" else outside


def _whole_numbers(table: Table, columns: list[int], what: str, least: int, most: int) -> Array:
    if not columns:
        return np.zeros((len(table), 0))
    numbers = numbers_in(table, columns)
    if numbers.shape[1] != len(columns):
        raise DataError(f"{table.place(0)}: a cell holds several numbers; give each a column")
    for row, at in np.argwhere(_misfits(numbers, least, most))[:1].tolist():
        raise DataError(
            f"{table.place(row)}: {quoted(table.column(columns[at])[row][:60])} in column "
            f"{columns[at] + 1} is {what}, so it must be a whole number from {least:,} to "
            f"{most:,}; correct it, or save an array for `caffedb build arrays`"
        )
    return numbers
