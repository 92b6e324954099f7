"""Text files as people save them: any byte-order mark, any line ending."""

import codecs
import io
import os
import re
from collections.abc import Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from caffedb._util.files import reading
from caffedb._util.impostors import refuse_impostor
from caffedb._util.options import Progress
from caffedb._util.wording import placed, quoted
from caffedb.errors import DataError, UsageError

MAX_LINE_CHARACTERS = 1 << 20
_READ_LIMIT = MAX_LINE_CHARACTERS + 1
_LINES_PER_REPORT = 256

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_FENCE = re.compile(r"```\w*")  # Text that was copied from Markdown.
_NOT_UTF8 = re.compile("[\udc80-\udcff]")


def numbered_lines(
    path: Path,
    encoding: str | None = None,
    *,
    keep_indent: bool = False,
    progress: Progress | None = None,
) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, stripped, with their numbers.

    Bytes that do not fit the encoding come through as `os.fsdecode` passes them. `keep_indent`
    keeps leading tabs, which stand for empty cells. `progress` is told of bytes.
    """
    with reading(path), path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size if file.seekable() else 0
        lines = stream_lines(file, file.peek(256)[:256], str(path), encoding, keep_indent)
        while some := list(islice(lines, _LINES_PER_REPORT)):
            yield from some
            if progress and size:
                progress(size if file.closed else file.tell(), size)


def stream_lines(
    file: BinaryIO, head: bytes, name: str, encoding: str | None = None, keep_indent: bool = False
) -> Iterator[tuple[int, str]]:
    try:
        if head:
            refuse_impostor(head)
        with io.TextIOWrapper(file, _encoding(head, encoding), errors="surrogateescape") as text:
            for number, line in enumerate(iter(partial(text.readline, _READ_LIMIT), ""), 1):
                if len(line) == _READ_LIMIT and line[-1] != "\n":
                    raise DataError(
                        f"line {number} is longer than {MAX_LINE_CHARACTERS:,} characters"
                    )
                if "\0" in line:
                    raise DataError(f"line {number} has a zero byte, so this is not a text file")
                # Joining files leaves a mark at the start of each; DOS ends a file with Ctrl-Z.
                line = line.strip("\ufeff\x1a")
                if (content := line.strip()) and not (
                    content[0] == "`" and _FENCE.fullmatch(content)
                ):
                    yield number, line.rstrip() if keep_indent and line[0] == "\t" else content
    except UnicodeError as error:
        raise DataError(f"{name}: the text is cut or damaged ({error}); save it as UTF-8") from None
    except DataError as error:
        raise placed(name, error) from None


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
