"""Spell options, places, numbers and users' text the same way in every message."""

import os
import re
import shlex
import sys
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from caffedb.errors import DataError, DataWarning, Error

_Error = TypeVar("_Error", bound=Error)
_PACKAGE = os.path.dirname(os.path.dirname(__file__)) + os.sep
_ORDINARY = re.compile(r"[\w./-]*", re.ASCII)
_ESCAPE = re.compile(rb"\\x([0-9a-f]{2})|\\\\")
_PLAIN_ON_WINDOWS = re.compile(r"[\w.:/\\+=-]+")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")

_names_flags = False


def option(keyword: str, value: object = None) -> str:
    """Spell an option as the caller would write it: `skip_bad=True` or `--skip-bad`."""
    if not _names_flags:
        return f"{keyword}={'' if value is None else repr(value)}"
    flag = flag_of(f"no_{keyword}" if value is False else keyword)
    if value is None or isinstance(value, bool):
        return flag
    words = [f"{old}={new}" for old, new in value.items()] if isinstance(value, dict) else [value]
    # A value that starts with a hyphen would be taken for the next flag.
    return " ".join(
        f"{flag}{'=' if str(word)[:1] == '-' else ' '}{command(str(word))}" for word in words
    )


def flag_of(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


def names_flags() -> bool:
    return _names_flags


@contextmanager
def naming_flags(is_on: bool = True) -> Iterator[None]:
    """Make messages name the command line's flags. It holds for every thread of the process."""
    global _names_flags
    before, _names_flags = _names_flags, is_on
    try:
        yield
    finally:
        _names_flags = before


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
        raise placed(place, error) from None


def placed(place: object, error: _Error) -> _Error:
    """Return an error of the same class, with its place in front of the message."""
    return type(error)(f"{printable(str(place))}: {error}")


def printable(text: str | bytes) -> str:
    """Escape everything in a user's text that a terminal would act on or choke on."""
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quoted(text: str | bytes) -> str:
    return f"'{printable(text)}'"


def command(*words: str | os.PathLike[str]) -> str:
    """Return the words as one would type them in this system's shell."""
    texts = [os.fspath(word) for word in words]
    if sys.platform == "win32":
        return " ".join(
            text if _PLAIN_ON_WINDOWS.fullmatch(text) else f'"{text}"' for text in texts
        )
    return " ".join(
        shlex.quote(text) if text.isprintable() else _byte_quoted(text) for text in texts
    )


def _byte_quoted(word: str) -> str:
    """Quote a word with unprintable characters for bash and zsh."""
    pieces = (
        c if c.isprintable() and c not in "\\'" else "".join(f"\\x{b:02x}" for b in os.fsencode(c))
        for c in word
    )
    return f"$'{''.join(pieces)}'"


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


def escaped(key: bytes, *, is_ascii: bool = False) -> str:
    """Return a key as one line without tabs, which `unescaped` reads back from a text file."""
    text = key.decode(errors="surrogateescape")
    if _ORDINARY.fullmatch(text):
        return text
    pieces = []
    for place, character in enumerate(text):
        is_at_an_end = character in " \"'`<#,;" and place in (0, len(text) - 1)
        if character.isprintable() and not is_at_an_end and (character.isascii() or not is_ascii):
            pieces.append(character.replace("\\", "\\\\"))
        else:
            pieces += [f"\\x{byte:02x}" for byte in character.encode(errors="surrogateescape")]
    return "".join(pieces)


def unescaped(text: str) -> bytes:
    return _ESCAPE.sub(
        lambda match: bytes.fromhex(match[1].decode()) if match[1] else b"\\",
        text.encode(errors="surrogateescape"),
    )


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))
