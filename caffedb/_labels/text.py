"""The lines of a text file, in UTF-8 or what its byte-order mark or the user says."""

import codecs
import io
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO

import webencodings

from caffedb._util.checks import Progress
from caffedb._util.files import reading, refuse_impostor
from caffedb._util.wording import located, option, quoted
from caffedb.errors import DataError, UsageError

Line = tuple[int, str]
"""Its number, and its text."""

_LONGEST_LINE = 1 << 20
_LINES_PER_REPORT = 256
_UNDECODED = re.compile("[\ud800-\udfff]")
_MARKDOWN_FENCE = re.compile(r"```\w*")


def read_lines(
    path: Path, encoding: str | None = None, progress: Progress | None = None
) -> Iterator[Line]:
    """As `lines_in`, for a file or a pipe. `progress` is told of bytes."""
    with reading(path), path.open("rb") as file:
        size = path.stat().st_size if progress and file.seekable() else 0
        for count, line in enumerate(lines_in(file, str(path), encoding)):
            if progress and size and not count % _LINES_PER_REPORT:
                progress(file.tell(), size)
            yield line
    if progress and size:
        progress(size, size)


def lines_in(file: BinaryIO | bytes, name: str, encoding: str | None = None) -> Iterator[Line]:
    """The lines that are not blank, without the spaces around them. Tabs stay, as delimiters.

    Bytes that do not fit the encoding come through as `os.fsdecode` passes them, so that they can
    still name a file. `check_decoded` refuses them in any other use.
    """
    stream = io.BufferedReader(io.BytesIO(file) if isinstance(file, bytes) else file)  # type: ignore[type-var]
    with located(name):
        if head := stream.peek(256)[:256]:
            refuse_impostor(head)
        codec = webencodings.decode(head, _fallback(encoding), "ignore")[1].codec_info
        try:
            with io.TextIOWrapper(stream, codec.name, "surrogateescape") as text:
                yield from _numbered(iter(partial(text.readline, _LONGEST_LINE + 1), ""))
        except UnicodeError as error:
            raise DataError(f"the text is cut or damaged ({error}); {_encoding_advice()}") from None


def _numbered(lines: Iterator[str]) -> Iterator[Line]:
    for number, line in enumerate(lines, 1):
        if len(line) > _LONGEST_LINE and line[-1] != "\n":
            raise DataError(f"line {number} is longer than {_LONGEST_LINE:,} characters")
        if "\0" in line:
            raise DataError(
                f"line {number} has a zero byte, so this is not a text file in UTF-8; save it "
                "as that"
            )
        # Joining files leaves a mark at the start of each, and DOS ends one with Ctrl-Z.
        line = line.strip(" \n\ufeff\x1a")
        if line.strip() and not (line[0] == "`" and _MARKDOWN_FENCE.fullmatch(line)):
            yield number, line


def decoded(content: bytes, encoding: str | None = None) -> str:
    """A whole file, for the library that parses it."""
    try:
        return str(webencodings.decode(content, _fallback(encoding), "strict")[0])
    except UnicodeError as error:
        raise DataError(
            f"it is not {encoding or 'UTF-8'} ({error}); {_encoding_advice()}"
        ) from None


def check_decoded(text: str) -> None:
    if not text.isascii() and _UNDECODED.search(text):
        raise DataError(
            f"{quoted(text[:100])} is not UTF-8; {_encoding_advice()}, such as cp1252, gbk or "
            "shift_jis"
        )


def _fallback(encoding: str | None) -> webencodings.Encoding:
    name = encoding or "utf-8"
    try:
        "".encode(name)  # Unlike a look-up, this refuses codecs that are not for text.
    except LookupError:
        raise UsageError(f"{quoted(name)} is not an encoding; try cp1252 or gbk") from None
    return webencodings.Encoding(name, codecs.lookup(name))


def _encoding_advice() -> str:
    return f"save the file as UTF-8, or name its encoding with {option('list_encoding')}"
