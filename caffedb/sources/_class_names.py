"""Files of class names, one to a line."""

from collections.abc import Iterable

from caffedb._messages import quoted
from caffedb.errors import DataError
from caffedb.sources._text import is_misdecoded


def parse_class_names(lines: Iterable[tuple[int, str]], file: object) -> tuple[str, ...]:
    names = []
    for number, line in lines:
        if is_misdecoded(line):
            raise DataError(f"{file}, line {number}: {quoted(line)} is not UTF-8; save it as that")
        if not line.startswith("# "):  # A lone "#" may well be a class.
            names.append(line)
    if not names:
        raise DataError(f"{file}: there are no class names in it; write one on each line")
    return tuple(names)
