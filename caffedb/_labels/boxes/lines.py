"""Text with a box on each line: YOLO's and SSD's file for each image, and CSV for them all."""

import io
import re
from collections import defaultdict
from collections.abc import Iterator

from caffedb._labels.boxes.marks import Marks, Table, is_set, number_in, size_in
from caffedb._labels.cells import delimiter_in, split_cells
from caffedb._labels.text import is_misdecoded, stream_lines
from caffedb._labels.words import CORNERS, folded
from caffedb._schema.boxes import LARGEST_FRACTION
from caffedb._schema.classes import LARGEST_NAMED
from caffedb._util.wording import counted, located, quoted, some_of
from caffedb.errors import DataError

HEADINGS = ("filename", "class", *CORNERS)


def read_yolo(content: bytes, file: str) -> Marks:
    marks = Marks(are_fractions=True, counts_from_zero=True)
    for place, number, values in _rows(content, file, ("x", "y", "width", "height")):
        with located(place):
            if max(values) > LARGEST_FRACTION:
                raise DataError(
                    "its numbers are no fractions of the image, as YOLO's are; if they are corners "
                    "in pixels, give --box-format ssd"
                )
            x, y, width, height = values
            corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
            marks.add(place, number + 1, corners, False)
    return marks


def read_ssd(content: bytes, file: str) -> Marks:
    marks = Marks()
    for place, label, corners in _rows(content, file, CORNERS):
        with located(place):
            if max(corners) <= 1 and any(corner % 1 for corner in corners):
                raise DataError(
                    "its numbers are no corners in pixels, as SSD's are; if they are fractions of "
                    "the image, give --box-format yolo"
                )
            marks.add(place, label, corners, False)
    return marks


def _rows(
    content: bytes, file: str, fields: tuple[str, ...]
) -> Iterator[tuple[str, int, list[float]]]:
    for number, text in _lines(content, file):
        with located(place := f"{file}, line {number}"):
            kind, *words = text.split()
            if len(words) != len(fields):
                raise DataError(
                    f"it has {counted(len(words) + 1, 'word')}, but a box is a class number, "
                    f"{', '.join(fields)}, with spaces between"
                )
            if not re.fullmatch(r"[0-9]{1,9}(\.0*)?(e\+00)?", kind) or float(kind) >= LARGEST_NAMED:
                raise DataError(f"its class {quoted(kind)} is not a number from 0 to a million")
            values = list(map(number_in, words, fields))
        yield place, int(float(kind)), values


def read_csv(content: bytes, file: str) -> Table:
    lines = (own for own in _lines(content, file) if not re.fullmatch(r'"?sep=."?|[,;]+', own[1]))
    _, header = next(lines, (0, ""))
    delimiter = delimiter_in(header)
    headings = list(map(folded, split_cells(header, delimiter)))
    if wrong := [heading for heading in HEADINGS if headings.count(heading) != 1]:
        raise DataError(
            f"{file} needs one column headed {some_of(wrong, 6)}, but starts with "
            f"{quoted(header[:200])}; a table of boxes is headed {', '.join(HEADINGS)}"
        )
    by_name: dict[str, Marks] = defaultdict(Marks)
    for number, text in lines:
        if text == header:  # Tables that were joined repeat it.
            continue
        with located(place := f"{file}, line {number}"):
            cells = split_cells(text, delimiter)
            row = dict.fromkeys(headings, "") | dict(zip(headings, cells, strict=False))
            if any(cells[len(headings) :]):
                raise DataError("it has more cells than the header; quote any that holds a comma")
            if not row["filename"]:
                raise DataError("it has no filename; fill it in")
            if is_misdecoded(text):
                raise DataError("it is not UTF-8; save the file as that")
        marks = by_name[row["filename"]]
        try:
            _add_row(marks, place, row, has_decimal_commas=delimiter == ";")
        except DataError as error:
            marks.fault = marks.fault or f"{place}: {error}"
    return Table(dict(by_name))


def _add_row(marks: Marks, place: str, row: dict[str, str], *, has_decimal_commas: bool) -> None:
    """A row with a filename alone is an image with no objects."""
    if not any(row[heading] for heading in HEADINGS[1:]):
        return
    texts = [row[own].replace(",", ".") if has_decimal_commas else row[own] for own in CORNERS]
    marks.add(
        place, row["class"], list(map(number_in, texts, CORNERS)), is_set(row.get("difficult"))
    )
    marks.size = marks.size or size_in(row.get("height"), row.get("width"))


def _lines(content: bytes, file: str) -> Iterator[tuple[int, str]]:
    lines = stream_lines(io.BytesIO(content), content[:256], file, keep_indent=True)
    return (own for own in lines if not own[1].startswith("# "))
