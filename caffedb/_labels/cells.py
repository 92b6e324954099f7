"""Dividing a line of a table into cells."""

import csv
import re

from caffedb.errors import DataError

SEPARATOR = re.compile(r"[\s,;]+")
QUOTED = re.compile(r"""(?:"((?:[^"]|"")*)"|'(.*?)')(?=[\s,;]|\Z)""")
_WORD = re.compile(r"""(?:"(?:[^"]|"")*"|'.*?')(?=\s|\Z)|\S+""")


def split_cells(text: str, delimiter: str) -> list[str]:
    """The cells, without their quotes. The delimiter " " stands for any run of white space."""
    if '"' not in text and "'" not in text:
        return text.split() if delimiter == " " else list(map(str.strip, text.split(delimiter)))
    if delimiter == " ":
        return [unquoted(word) for word in _WORD.findall(text)]
    try:
        cells = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise DataError(f"the line cannot be read as CSV ({error})") from None
    return [cell[1:-1] if _is_single_quoted(cell) else cell for cell in map(str.strip, cells)]


def without_empty_end(cells: list[str]) -> list[str]:
    """Spreadsheets fill each row up to the longest."""
    while cells and not cells[-1]:
        cells.pop()
    return cells


def split_words(text: str, count: int) -> tuple[list[str], str]:
    """The first `count` cells that white space separates, and the text after them."""
    words, end = [], 0
    for _, match in zip(range(count), _WORD.finditer(text), strict=False):
        words.append(unquoted(match[0]))
        end = match.end()
    return words, text[end:].lstrip()


def unquoted(text: str) -> str:
    if match := QUOTED.fullmatch(text):
        return match[2] if match[1] is None else match[1].replace('""', '"')
    return text


def delimiter_in(text: str) -> str:
    return next((mark for mark in ";,\t" if mark in text), " ")


def _is_single_quoted(cell: str) -> bool:
    return len(cell) > 1 and cell[0] == cell[-1] == "'"
