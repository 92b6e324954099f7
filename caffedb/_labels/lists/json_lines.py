"""A list with a JSON object on each line, such as Hugging Face's metadata.jsonl.

It is read as the table that has its keys as headings, so that both mean the same.
"""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

from caffedb._image.names import IMAGE_SUFFIX
from caffedb._util.wording import quoted
from caffedb.errors import DataError

Line = tuple[int, str]

_SAMPLE_LINES = 1000
_MOST_KEYS = 4096
_STRUCTURE = "{...}"
# Python writes a missing value of pandas as NaN.
_decode = json.JSONDecoder(
    parse_constant=lambda word: None if word == "NaN" else float(word)
).decode
# What is left of an emoji that was cut in two. The gap is for bytes that could not be decoded.
_HALF_A_PAIR = re.compile("[\ud800-\udc7f\udd00-\udfff]")


def starts_json(text: str) -> bool:
    return bool(re.match(r'\s*(\{\s*("|\Z)|\[\s*(\{|\Z))', text))


def as_table(file: str, lines: Iterator[Line]) -> tuple[list[str], Iterator[Line]]:
    """The keys that the first lines have, and each line as a row of CSV."""
    objects = ((number, _parsed(file, number, text)) for number, text in lines)
    rows = ((number, {key: _cell(own) for key, own in row.items()}) for number, row in objects)
    keys: dict[str, str] = {}
    sample = []
    for number, row in islice(rows, _SAMPLE_LINES):
        sample.append((number, row))
        keys.update(row)
        if row and all(map(IMAGE_SUFFIX.search, row)):
            raise DataError(
                f"{file}, line {number}: its keys are files; write one object on each line "
                f'instead, such as {{"file_name": {json.dumps(next(iter(row)))}, "label": 0}}'
            )
        if len(keys) > _MOST_KEYS:
            raise DataError(
                f"{file}, line {number}: the objects have more than {_MOST_KEYS:,} different keys; "
                'give each the same ones, such as "file_name" and "label"'
            )
    table = ((n, _csv([row.get(key, "") for key in keys])) for n, row in chain(sample, rows))
    return list(keys), table


def is_structure(cell: str) -> bool:
    return cell == _STRUCTURE or cell.startswith("[")


def _parsed(file: str, number: int, text: str) -> dict[str, Any]:
    cause = "it is no object"
    try:
        if isinstance(row := _decode(text), dict):
            return row
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it is too deep or too long")
    raise DataError(
        f"{file}, line {number}: cannot read {quoted(text[:60])} as JSON ({cause}); write one "
        "whole object on each line, as pandas' to_json(orient='records', lines=True) does"
    )


def _cell(value: object) -> str:
    if value is None or isinstance(value, str):
        return re.sub(r"[\r\n]+", " ", value or "")
    if isinstance(value, list) and all(isinstance(item, str | int | float) for item in value):
        return json.dumps(
            [int(own) if isinstance(own, bool) else own for own in value], ensure_ascii=False
        )
    if isinstance(value, bool):
        return str(value)
    return repr(value) if isinstance(value, int | float) else _STRUCTURE


def _csv(cells: list[str]) -> str:
    # A cell that is too long to be read back may well be in a column that nobody asks for.
    line, limit = io.StringIO(), csv.field_size_limit()
    fitting = (cell if len(cell) < limit else _STRUCTURE for cell in cells)
    csv.writer(line, quoting=csv.QUOTE_ALL, lineterminator="").writerow(fitting)
    return _HALF_A_PAIR.sub("\ufffd", line.getvalue())
