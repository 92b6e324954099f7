"""Read text tables that have one square, gray image on each line, as Kaggle's MNIST does."""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice

import numpy as np

from caffedb._files.streams import spool
from caffedb._format.arrays import Array, Indices
from caffedb._labels.table import Table, parse_numbers, tabulate
from caffedb._labels.text import (
    INDEX_HEADING,
    PATH_HEADING,
    Dialect,
    Line,
    find_label_columns,
    fold_heading,
    infer_dialect,
)
from caffedb._util.wording import counted, is_number, quoted, some_of
from caffedb.errors import DataError

_SAMPLED_LINES = 30
_CELLS_AT_ONCE = 1 << 18
_ROWS_TO_JUDGE_BY = 10
_LABEL_HEADINGS = ("label", "labels", "class", "target", "digit")
_RANGES = {"label": (-(2**31), 2**31 - 1), "pixel": (0, 255)}


def read_pixel_table(lines: Iterator[Line], name: str) -> tuple[Array, Indices | None]:
    """Return N x H x W images, mapped from a scratch file, and their labels if there are any."""
    dialect, first_row, lines = _open_table(lines, name)
    label, pixels = _choose_columns(dialect, first_row)
    labels = []

    def chunks() -> Iterator[bytes]:
        for some_labels, some_pixels in _read_blocks(dialect, lines, label, pixels):
            labels.append(some_labels)
            yield some_pixels.astype(np.uint8).tobytes()

    side = math.isqrt(len(pixels))
    images = np.frombuffer(spool(chunks()), np.uint8).reshape(-1, side, side)
    if not label:
        return images, None
    numbers = np.concatenate(labels)[:, 0].astype(np.int64)
    is_by_place = label < pixels and not find_label_columns(dialect.headings)
    if is_by_place and _label_seems_last(numbers, images):
        raise DataError(
            f"{name}: the first column is nearly all 0 and the last is not, so the label may be "
            "last; add a header in which the labels' column is headed 'label'"
        )
    return images, numbers


def read_label_table(lines: Iterator[Line], name: str) -> Indices:
    """Return the column that is headed as labels are, or the only one beside the row numbers."""
    dialect, _, lines = _open_table(lines, name)
    label = find_label_columns(dialect.headings, *_LABEL_HEADINGS) or _data_columns(dialect)
    if len(label) != 1:
        raise DataError(f"{name}: head just one of {_describe_columns(dialect)} 'label'")
    blocks = [labels[:, 0] for labels, _ in _read_blocks(dialect, lines, label, [])]
    return np.concatenate(blocks).astype(np.int64)


def _open_table(lines: Iterator[Line], name: str) -> tuple[Dialect, list[str], Iterator[Line]]:
    """Return the table's dialect, the cells of its first row, and the lines of all its rows."""
    # A thousand lines, which is the usual sample, could be gigabytes of cells.
    dialect, below_header = infer_dialect(islice(lines, _SAMPLED_LINES), name)
    sample = list(below_header)
    if (first := next(dialect.rows(iter(sample)), None)) is None:
        raise DataError(f"{name} has no rows, so there is nothing to build")
    header = dialect.delimiter.join(dialect.header)  # Joined files repeat it, perhaps as numbers.
    return dialect, first[1], (line for line in chain(sample, lines) if line[1] != header)


def _data_columns(dialect: Dialect) -> list[int]:
    """Return the columns that neither number nor name the rows. "number" may head a digit."""
    words = map(fold_heading, dialect.headings)
    skipped = {
        column
        for column, word in enumerate(words)
        if word != "number" and (INDEX_HEADING.fullmatch(word) or PATH_HEADING.fullmatch(word))
    }
    return [column for column in range(dialect.width) if column not in skipped]


def _choose_columns(dialect: Dialect, first_row: list[str]) -> tuple[list[int], list[int]]:
    """Return the label's column, if there is one, and the pixels' columns in their order."""
    label = find_label_columns(dialect.headings, *_LABEL_HEADINGS)
    candidates = [column for column in _data_columns(dialect) if column not in label]
    pixels = _numbered_alike(dialect.headings, candidates) or candidates
    if not label:
        label = sorted({*candidates} - {*pixels})
    if not label and not _is_square(len(pixels)):
        label, pixels = pixels[:1], pixels[1:]
    has_numbers = any(is_number(first_row[column].replace(",", ".")) for column in pixels)
    if len(label) > 1 or not (_is_square(len(pixels)) and has_numbers):
        raise DataError(
            f"{dialect.name}: it has {_describe_columns(dialect)}, but `build mnist` reads IDX "
            "files, or a table of square, gray images with one column headed 'label' and a column "
            "for each pixel; save other images as a .npy file for `caffedb build arrays`"
        )
    return label, pixels


def _numbered_alike(headings: Sequence[str], columns: list[int]) -> list[int]:
    """Return the majority of columns whose headings differ only in numbers, such as pixel0."""
    patterns = {i: re.sub("[0-9]{1,9}", "\0", headings[i]) for i in columns if headings}
    for pattern, count in Counter(patterns.values()).most_common(1):
        if "\0" in pattern and 2 * count > len(columns):
            alike = [column for column in columns if patterns[column] == pattern]
            if pattern.count("\0") == 1:  # Sorting the headings puts pixel10 before pixel2.
                alike.sort(key=lambda column: int(re.findall("[0-9]+", headings[column])[0]))
            return alike
    return []


def _describe_columns(dialect: Dialect) -> str:
    headings = some_of([quoted(heading[:40]) for heading in dialect.headings])
    return counted(dialect.width, "column") + (f" ({headings})" if headings else "")


def _is_square(count: int) -> bool:
    return count > 0 and math.isqrt(count) ** 2 == count


def _label_seems_last(first: Array, images: Array) -> bool:
    """Tell whether the first column looks like a black corner, and the last like the labels."""
    last = images[:, -1, -1]
    if len(first) < _ROWS_TO_JUDGE_BY:
        return False
    return bool(np.mean(first == 0) > 0.9 and np.mean(last == 0) < 0.5 and len(set(last)) > 1)


def _read_blocks(
    dialect: Dialect, lines: Iterator[Line], label: list[int], pixels: list[int]
) -> Iterator[tuple[Array, Array]]:
    """Yield the labels and the pixels, a few rows at a time."""
    while block := list(islice(lines, 1 + _CELLS_AT_ONCE // dialect.width)):
        plain = _plain_numbers(dialect, block)
        if plain is not None and not _invalid(plain, "pixel")[:, pixels].any():
            yield plain[:, label], plain[:, pixels]
        elif table := tabulate(dialect, iter(block)):
            yield _whole_numbers(table, label, "label"), _whole_numbers(table, pixels, "pixel")


def _plain_numbers(dialect: Dialect, lines: list[Line]) -> Array | None:
    """Parse lines at NumPy's speed. Return None unless every cell is a plainly spelt int32."""
    texts = [text.rstrip(dialect.delimiter) for _, text in lines]
    delimiter = None if dialect.delimiter == " " else dialect.delimiter
    is_digits = not "".join(texts).encode(errors="replace").translate(None, b"0123456789,;\t| ")
    with suppress(ValueError):
        if all(texts):
            dtype = np.int64 if is_digits else np.float64
            table = np.loadtxt(texts, dtype, None, delimiter, quotechar='"', ndmin=2)
            if table.shape == (len(texts), dialect.width) and not _invalid(table, "label").any():
                return table
    return None


def _invalid(numbers: Array, what: str) -> Array:
    """Return which numbers are not whole, or are outside the range of a "label" or a "pixel"."""
    least, most = _RANGES[what]
    outside: Array = (numbers < least) | (numbers > most)
    return outside | (numbers != np.trunc(numbers)) if numbers.dtype.kind == "f" else outside


def _whole_numbers(table: Table, columns: list[int], what: str) -> Array:
    if not columns:
        return np.zeros((len(table), 0))
    numbers = parse_numbers(table, columns)
    if numbers.shape[1] != len(columns):
        raise DataError(f"{table.place(0)}: a cell holds several numbers; give each a column")
    for row, i in np.argwhere(_invalid(numbers, what))[:1].tolist():
        least, most = _RANGES[what]
        raise DataError(
            f"{table.place(row)}: {quoted(table.column(columns[i])[row][:60])} in column "
            f"{columns[i] + 1} is a {what}, so it must be a whole number from {least:,} to "
            f"{most:,}; correct it, or save an array for `caffedb build arrays`"
        )
    return numbers
