"""Text files as people save them: any byte-order mark, any line ending."""

import codecs
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from caffedb._util.files import reading, refuse_impostor
from caffedb._util.wording import quoted
from caffedb.errors import DataError, UsageError

MAX_LINE_CHARACTERS = 1 << 20

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def numbered_lines(path: Path, encoding: str | None = None) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers.

    Bytes that do not fit the encoding come through as `os.fsdecode` passes them.
    """
    with reading(path), path.open("rb") as file:
        yield from stream_lines(file, file.peek(256)[:256], str(path), encoding)


def stream_lines(
    file: BinaryIO, head: bytes, name: str, encoding: str | None = None
) -> Iterator[tuple[int, str]]:
    try:
        if head:
            refuse_impostor(head)
        with io.TextIOWrapper(file, _encoding(head, encoding), errors="surrogateescape") as text:
            yield from _checked_lines(text)
    except UnicodeError as error:
        raise DataError(f"{name}: the text is cut or damaged ({error}); save it as UTF-8") from None
    except DataError as error:
        raise DataError(f"{name}: {error}") from None


def _checked_lines(text: io.TextIOWrapper) -> Iterator[tuple[int, str]]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
        if len(line.rstrip("\n")) > MAX_LINE_CHARACTERS:
            raise DataError(f"line {number} is longer than {MAX_LINE_CHARACTERS:,} characters")
        if "\0" in line:
            raise DataError(f"line {number} has a zero byte, so this is not a text file")
        # Joining files leaves a mark at the start of each; DOS ends a file with Ctrl-Z.
        if content := line.strip("\ufeff\x1a").strip():
            yield number, content


def is_misdecoded(text: str) -> bool:
    return bool(_NOT_UTF8.search(text))


def _encoding(head: bytes, asked: str | None) -> str:
    marked = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    if asked is not None:
        try:
            "".encode(asked)
        except LookupError:
            raise UsageError(f"{quoted(asked)} is not an encoding; try cp1252 or gbk") from None
    if marked or asked:
        return marked or str(asked)
    # Unmarked UTF-16 gives itself away by the zero half of each ASCII character.
    even, odd = head[::2].count(0), head[1::2].count(0)
    if max(even, odd) > len(head) // 16:
        return "utf-16-be" if even > odd else "utf-16-le"
    return "utf-8"
