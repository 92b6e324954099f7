"""The wording that errors, warnings and reports share."""

import os
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from caffedb.errors import DataError, DataWarning

_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep


def warn(message: str) -> None:
    """Issue a `DataWarning` that points at the user's line, however deep it arises."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, DataWarning, stacklevel=level)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put the file, line or key in front of a cause raised by code that does not know it."""
    try:
        yield
    except DataError as error:
        raise DataError(f"{place}: {error}") from None


def printable(text: str | bytes) -> str:
    """Users' text with everything escaped that a terminal would act on or choke on."""
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: str | bytes) -> str:
    return f"'{printable(text)}'"


def shape_text(shape: Iterable[int]) -> str:
    return "x".join(map(str, shape)) or "a single number"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    shown = separator.join(map(str, items[:most]))
    return f"{shown}{separator}and {len(items) - most:,} more" if len(items) > most else shown


def size_text(size: float) -> str:
    for unit in ("bytes", "kB", "MB", "GB"):
        if size < 1000:
            return f"{size:.{0 if unit == 'bytes' else 1}f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
