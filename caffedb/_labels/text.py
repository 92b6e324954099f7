"""Decode text files, and split their lines into rows by the delimiter and header they show."""

import codecs
import csv
import io
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import BinaryIO

import webencodings

from caffedb._format.signatures import refuse_placeholder
from caffedb._image.header import IMAGE_ENDING
from caffedb._labels.splits import WORD
from caffedb._util.checks import Progress
from caffedb._util.files import reading
from caffedb._util.wording import counted, is_number, located, option, quoted
from caffedb.errors import DataError, UsageError

Line = tuple[int, str]
"""The number of a line, and its text."""

_LONGEST_LINE = 1 << 20
_LINES_PER_REPORT = 256
_UNDECODED = re.compile("[\ud800-\udfff]")
_SAVE_AS_UTF_8 = "save the file as UTF-8"
_MARKDOWN_FENCE = re.compile(r"```\w*")

PATH_HEADING = re.compile(r"(image|img|file)?(path|file|filename|fname|name|id)?s?(?<=..)")
LABEL_HEADING = re.compile(r"(label|class|target)(s|es|name|id|idx|index|label)?")
MASK_HEADING = re.compile(r".*(mask|seg|label|target|annotation|groundtruth).*|gt")
INDEX_HEADING = re.compile(r"|unnamed\d*|index|idx|id|no|nr|row|number")
# These come from pandas, R, databases and spreadsheets, whose failed formulas count too.
MISSING_VALUE = re.compile(r"(?i:nan|#?n/a|null)|NA|<NA>|\\N|#NV|#[A-Z/0]+[!?]")
_OTHER_HEADING = re.compile(
    r"(photo|picture|frame|scan|mask|tag|key|caption|text)s?|category|index"
)
_RARE_LABEL_HEADING = re.compile(r"finelabel|digit")

Row = tuple[int, list[str]]
"""The number of a row's first line, and the row's cells."""

IsFile = Callable[[str], bool]

_DELIMITERS = "\t;,|"
_EMPTY_ROW = ' \t;,|"'
_SAMPLED_LINES = 1000
MOST_TITLE_LINES = 20
_MOST_WORDS_BEFORE_PATH = 8
_ENDING = rf"{IMAGE_ENDING[:-1]}|xml|txt|json|npy)"
_FILE_NAME = re.compile(rf"{_ENDING}\Z")
_ANY_EXTENSION = re.compile(r"\w\.[a-z0-9]{3}\Z")
_AFTER_FILE_NAME = re.compile(rf"({_ENDING})\s+")
_PATH_AND_NUMBERS = re.compile(rf'([^\s"]+{_ENDING}) ([-. 0-9]+)')
IMAGE_NAME = re.compile(rf"""{IMAGE_ENDING}(?=[\s,;|"]|\Z)""")
_TRAILING_COMMENT = re.compile(  # A comment at the end of a line must follow a number.
    rf"(?:[,;\t] ?|(?:{IMAGE_ENDING}|[0-9]) {{1,30}})[-+.0-9]{{1,30}}"
    r'( {1,30}#[^",;\t]{0,200})\Z'
)
COMMENT_MARKS = "#", "//"
_COMMENT = re.compile(r'"?(#[#\s]|#\Z|// )')


def read_lines(
    path: Path, encoding: str | None = None, progress: Progress | None = None
) -> Iterator[Line]:
    """Yield the lines of a file or a pipe, as `decode_lines` does. `progress` counts bytes."""
    with reading(path), path.open("rb") as file:
        size = path.stat().st_size if progress and file.seekable() else 0
        for count, line in enumerate(decode_lines(file, str(path), encoding)):
            if progress and size and not count % _LINES_PER_REPORT:
                progress(file.tell(), size)
            yield line
    if progress and size:
        progress(size, size)


def decode_lines(file: BinaryIO | bytes, name: str, encoding: str | None = None) -> Iterator[Line]:
    """Yield the lines that are not blank, without the spaces around them but with any tabs.

    Bytes that do not fit the encoding come through as `os.fsdecode` passes them, so that they can
    still name a file. `check_decoded` refuses them in any other use.
    """
    stream = io.BufferedReader(io.BytesIO(file) if isinstance(file, bytes) else file)  # type: ignore[type-var]
    with located(name):
        if head := stream.peek(256)[:256]:
            refuse_placeholder(head)
        codec = webencodings.decode(head, _default_encoding(encoding), "ignore")[1].codec_info
        try:
            with io.TextIOWrapper(stream, codec.name, "surrogateescape") as text:
                yield from _number_lines(iter(partial(text.readline, _LONGEST_LINE + 1), ""))
        except UnicodeError as error:
            raise DataError(f"the text is cut or damaged ({error}); {_SAVE_AS_UTF_8}") from None


def _number_lines(lines: Iterator[str]) -> Iterator[Line]:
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


def decode_text(content: bytes, encoding: str | None = None) -> str:
    """Return the text of a whole file, for a library that parses it."""
    try:
        return str(webencodings.decode(content, _default_encoding(encoding), "strict")[0])
    except UnicodeError as error:
        name = encoding or "UTF-8"
        raise DataError(f"it is not {name} ({error}); {_encoding_advice()}") from None


def check_decoded(text: str) -> None:
    """Raise if a text holds bytes that did not fit its file's encoding."""
    if not text.isascii() and _UNDECODED.search(text):
        raise DataError(
            f"{quoted(text[:100])} is not UTF-8; {_encoding_advice()}, such as cp1252, gbk or "
            "shift_jis"
        )


def check_utf_8(text: str) -> None:
    """Raise if a text was not UTF-8, in a job that has no option for another encoding."""
    if _UNDECODED.search(text):
        raise DataError(f"{quoted(text[:100])} is not UTF-8; {_SAVE_AS_UTF_8}")


def _default_encoding(encoding: str | None) -> webencodings.Encoding:
    """Return the encoding of a file that has no byte-order mark."""
    name = encoding or "utf-8"
    try:
        "".encode(name)  # Unlike a look-up, this refuses codecs that are not for text.
    except LookupError:
        raise UsageError(f"{quoted(name)} is not an encoding; try cp1252 or gbk") from None
    return webencodings.Encoding(name, codecs.lookup(name))


def _encoding_advice() -> str:
    return f"{_SAVE_AS_UTF_8}, or name its encoding with {option('list_encoding')}"


# Headings.


def fold_heading(heading: str) -> str:
    """Return a heading in lower case, with only its letters and digits."""
    return re.sub(r"[\W_]+", "", heading.casefold())


def find_label_columns(headings: Sequence[str], *preferred: str) -> list[int]:
    """Return the columns that are headed as labels. The first `preferred` pattern to match wins."""
    words = list(map(fold_heading, headings))
    for pattern in (*map(re.compile, preferred), LABEL_HEADING, _RARE_LABEL_HEADING):
        if columns := [i for i, word in enumerate(words) if pattern.fullmatch(word)]:
            return columns
    return []


def is_usual_heading(text: str) -> bool:
    """Tell whether a heading is usual, as a whole (`filepath`) or by its last word (`GalaxyID`)."""
    last = re.search(rf"({WORD.pattern})\Z", text[-20:])
    words = fold_heading(text), last[0].lower() if last else ""
    is_usual = any(PATH_HEADING.fullmatch(word) or LABEL_HEADING.fullmatch(word) for word in words)
    return is_usual or bool(_OTHER_HEADING.fullmatch(words[0]))


# Rows.


@dataclass(frozen=True)
class Dialect:
    """A dialect says how to split the lines of a text table. Its first lines settle it."""

    name: str
    delimiter: str
    is_file: IsFile | None = None
    path_index: int = 0
    """The number of words before the path, in a Caffe list."""
    joins_labels: bool = False
    """Whether all that follows the path is one cell, such as `tabby cat`, or tags."""
    header: Sequence[str] = ()
    """The header's cells as they are written. Tables that were concatenated repeat them."""
    headings: Sequence[str] = ()
    width: int = 0

    def rows(self, lines: Iterator[Line]) -> Iterator[Row]:
        """Yield the rows of data, padded to the table's width, without comments and headers."""
        for number, cells in self.split(lines):
            is_marked = cells[0].startswith(COMMENT_MARKS)
            if (is_marked and self._skips_as_comment(number, cells)) or cells == self.header:
                continue
            if len(cells) > self.width:
                raise DataError(
                    f"{self.name}, line {number}: it has {counted(len(cells), 'column')}, but the "
                    f"table has {self.width:,}; correct it, or quote a cell that holds a delimiter"
                )
            cells += [""] * (self.width - len(cells))
            yield number, cells

    def _skips_as_comment(self, number: int, cells: Sequence[str]) -> bool:
        """Tell whether a row is a comment, or raise if it could as well be data."""
        if not (is_comment := _is_comment(cells, self.is_file)) or _COMMENT.match(f"{cells[0]} "):
            return is_comment
        has_ids = self.width > 2 and self.delimiter != " "
        paths = [cell for cell in cells[1:] if has_ids or IMAGE_NAME.search(cell)]
        if self.is_file and not IMAGE_NAME.search(cells[0]) and any(map(self.is_file, paths)):
            raise DataError(
                f"{self.name}, line {number}: {quoted(cells[0][:60])} could be a cell or start a "
                "comment; remove the #, or for a comment put a space after it"
            )
        return True

    def split(self, lines: Iterator[Line]) -> Iterator[Row]:
        """Yield the cells of each row, without the empty ones that spreadsheets pad it with."""
        for number, text in lines:
            comment = self.is_file and "#" in text and _TRAILING_COMMENT.search(text)
            if comment and not IMAGE_NAME.search(comment[1]):
                text = text[: comment.start(1)]
            try:
                cells = self._words(text) if self.delimiter == " " else self._cells(text, lines)
            except csv.Error as error:
                raise DataError(
                    f"{self.name}, line {number}: a quote is never closed, or its cell is too long "
                    f"({error}); close it, or leave its column out"
                ) from None
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield number, cells

    def _cells(self, text: str, later: Iterator[Line]) -> list[str]:
        """Split a delimited line. A quoted cell may go on in the `later` lines."""
        cells = _split(f"{text}\n", self.delimiter) if '"' in text else text.split(self.delimiter)
        if '"' in text and cells[-1].endswith("\n"):
            # A quoted line break. Only a strict reader keeps a stray quote from swallowing rows.
            texts = (f"{line}\n" for _, line in chain([(0, text)], later))
            reader = csv.reader(texts, delimiter=self.delimiter, skipinitialspace=True, strict=True)
            cells = next(reader)
        elif self.is_file and len(cells) > self.width and (end := IMAGE_NAME.search(text)):
            # A script that joins a path and a label does not quote a path that holds a comma.
            count = text.count(self.delimiter, 0, end.end()) + 1
            if count > 1 and self.is_file(path := self.delimiter.join(cells[:count]).strip()):
                cells[:count] = [path]
        if self.joins_labels:
            cells[1:] = [self.delimiter.join(cells[1:])]
        return list(map(str.strip, cells))

    def _words(self, text: str) -> list[str]:
        """Split a line of a Caffe list. A path may hold spaces, so it reaches to its extension."""
        if not self.path_index and (plain := _PATH_AND_NUMBERS.fullmatch(text)):  # For speed alone.
            return [plain[1], plain[2]] if self.joins_labels else text.split()
        if not text.strip(_EMPTY_ROW):
            return []
        *before, text = text.strip().split(maxsplit=self.path_index)
        before = [word.strip('"') for word in before]
        if text[0] == '"':
            path, *words = _split(text.replace("\t", " "), " ")
            return [*before, path, *([" ".join(words)] if self.joins_labels else words)]
        *paths, rest = _AFTER_FILE_NAME.sub("\\1\0", text).split("\0")
        if _FILE_NAME.search(rest):
            return [*before, *paths, rest]
        # With no extension or several, all but the last word is the path if it exists, as in Caffe.
        longest = text.rsplit(maxsplit=1)
        if len(paths) != 1 and " " in longest[0] and self.is_file and self.is_file(longest[0]):
            return [*before, *longest]
        if not paths:
            words = rest.split(maxsplit=1)
            paths, rest = words[:1], "".join(words[1:])
        words = _split(rest.replace("\t", " "), " ") if '"' in rest else rest.split()
        return [*before, *paths, *([" ".join(words)] if self.joins_labels else words)]


def infer_dialect(
    lines: Iterator[Line], name: str, is_file: IsFile | None = None, headings: Collection[str] = ()
) -> tuple[Dialect, Iterator[Line]]:
    """Return a table's dialect, and its lines below any titles and header."""
    sample = list(islice(lines, _SAMPLED_LINES))
    texts = [text for _, text in sample if not _COMMENT.match(text) and text.strip(_EMPTY_ROW)]
    first_image = next((i for i, text in enumerate(texts) if IMAGE_NAME.search(text)), 0)
    texts = texts[first_image:]  # Any above it may be titles.
    delimiter, width = _infer_delimiter(texts)
    dialect = Dialect(name, delimiter, is_file)
    if dialect.delimiter == " " and is_file:
        dialect = replace(dialect, path_index=_words_before_path(dialect, texts, is_file))

    def extend_sample() -> Iterator[Line]:  # A quoted cell may go on past the sample.
        for line in lines:
            sample.append(line)
            yield line

    all_rows = list(islice(dialect.split(chain(sample.copy(), extend_sample())), _SAMPLED_LINES))
    rows = [cells for _, cells in all_rows]
    start, header = _find_header(rows, dialect, set(map(str.casefold, headings)))
    data = [cells for cells in rows[start:] if not _is_comment(cells, is_file) and cells != header]
    dialect = _with_width_and_headings(replace(dialect, header=header, width=width), data)
    first_line = all_rows[start][0] if start < len(all_rows) else sys.maxsize
    return dialect, chain((line for line in sample if line[0] >= first_line), lines)


def _split(text: str, delimiter: str) -> list[str]:
    if '"' not in text:
        return text.split(delimiter)
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))


def _infer_delimiter(texts: Sequence[str]) -> tuple[str, int]:
    """Return the delimiter that gives the most lines one width and cuts no image's name.

    Also return that width, in which empty cells count.
    """
    texts = [text[: csv.field_size_limit()] if '"' in text else text for text in texts[:100]]
    images = sum(bool(IMAGE_NAME.search(text)) for text in texts)
    best, best_count = (" ", 0), 0
    for delimiter in _DELIMITERS:
        rows = [_split(text, delimiter) for text in texts if delimiter in text]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        count = max(widths.values(), default=0)
        whole_names = sum(any(_FILE_NAME.search(cell.strip()) for cell in row) for row in rows)
        is_lined_up = delimiter == "\t" and images and _tabs_only_align(rows, len(texts))
        fits = 2 * widths.total() >= len(texts) and 2 * whole_names >= images and not is_lined_up
        if fits and count > best_count:
            best, best_count = (delimiter, max(w for w in widths if widths[w] == count)), count
    return best


def _tabs_only_align(rows: Sequence[list[str]], lines: int) -> bool:
    """Tell whether tabs in varying numbers stand for the space between a path and its label."""
    is_uneven = len(rows) < lines or len(set(map(len, rows))) > 1
    return is_uneven and all(row[0] and sum(map(bool, row)) <= 2 for row in rows)


def _words_before_path(dialect: Dialect, texts: Sequence[str], is_file: IsFile) -> int:
    """Count the words before the path, by the files, since a path may start with a number."""
    for count in range(_MOST_WORDS_BEFORE_PATH + 1):
        rows = replace(dialect, path_index=count).split(enumerate(texts[:MOST_TITLE_LINES]))
        if any(is_file(path) for _, cells in rows for path in cells[count : count + 1]):
            return count
    return 0


def _is_comment(cells: Sequence[str], is_file: IsFile | None) -> bool:
    """Tell whether a row is a comment. Where rows name files, a bare # starts one too."""
    if not cells[0].startswith(COMMENT_MARKS) or (is_file and is_file(cells[0])):
        return False
    return bool((is_file and cells[0][0] == "#") or _COMMENT.match(f"{cells[0]} "))


def _find_header(
    table: Sequence[list[str]], dialect: Dialect, expected: set[str]
) -> tuple[int, list[str]]:
    """Return the number of rows above the data, and the header's cells if there is one."""
    is_file = dialect.is_file
    data = [cells for cells in table if not _is_comment(cells, is_file)]
    if not data:
        return len(table), []
    has_images = any(map(IMAGE_NAME.search, chain(*data[-3:])))
    width = Counter(map(len, reversed(data))).most_common(1)[0][0]
    start, header, most_known = 0, list[str](), 0
    for number, cells in enumerate(table[:MOST_TITLE_LINES]):
        if is_comment := _is_comment(cells, is_file):  # As numpy.savetxt writes a header.
            cells = list(filter(None, (cells[0].lstrip("# "), *cells[1:])))
        are_expected = [cell.casefold() in expected for cell in cells]
        are_known = [*map(max, are_expected, map(is_usual_heading, cells))]
        known = sum(are_known)
        # A heading such as `image` may find a file by chance.
        may_be_path = not known or "." in cells[0] or not are_known[0]
        is_record = may_be_path and is_file and any(map(is_file, cells[: 1 if known else 2]))
        # Between spaces, any sentence has as many words as some table has columns.
        is_sentence = dialect.delimiter == " " and not (all(are_known) or any(are_expected))
        names_image = any(map(IMAGE_NAME.search, cells))
        is_first = start == number and not header
        if is_comment and (names_image or is_sentence or not known or len(cells) != width):
            start += is_first
        elif names_image or (is_record and not is_number(cells[0])):
            break
        elif len(cells) < max(width - 1, min(width, 2)):  # CelebA's header is one cell short.
            are_numbers = len(cells) > 1 and all(map(is_number, cells))
            start += is_first and not (is_record or are_numbers)
        elif is_first or known >= 2 or (has_images and known >= max(most_known, 1)):
            # Below a row that may be data, only a row of usual headings can still be the header.
            below = table[number + 1 :]
            if cells != header and _is_header(cells, below, known, has_images):
                start, header, most_known = number + 1, cells, known
    return start, header


def _is_header(
    cells: Sequence[str], below: Sequence[list[str]], known: int, has_images: bool
) -> bool:
    """Tell whether a row, of whose cells `known` are usual headings, is the header."""
    below = [row for row in below[:100] if row != cells]
    columns = [{row[i] for row in below if i < len(row) and row[i]} for i in range(len(cells))]
    numbers = [cell for cell in cells if is_number(cell)]
    if numbers:  # pandas heads unnamed columns 0, 1, 2.
        count_up = any(numbers == [str(first + i) for i in range(len(numbers))] for first in (0, 1))
        if has_images:
            return bool(known) or (count_up and len(numbers) == len(cells) - cells.count(""))
        return count_up and (not cells[0] or len(numbers) > (1 if known else 3))
    if any(cell in column for cell, column in zip(cells, columns, strict=True)) and known < 2:
        return False
    if not known and _ANY_EXTENSION.search(cells[0]):  # A path with a slip in it, such as a.jgp.
        return False
    has_numbers = any(column and all(map(is_number, column)) for column in columns)
    return bool(known or has_images or has_numbers or not cells[0])


def _with_width_and_headings(dialect: Dialect, rows: Sequence[list[str]]) -> Dialect:
    """Return the dialect with its width, and with a heading for each column if it has a header."""
    widths, headings = set(map(len, rows)), list(dialect.header)
    width, is_even = max(widths, default=len(headings)), len(widths) == 1
    heads_paths = any(map(is_usual_heading, headings[:1])) and not find_label_columns(headings[:1])
    if is_even and len(headings) == width - 1 > 1:  # CelebA and R give the first column no heading.
        is_second = heads_paths and _FILE_NAME.search(rows[0][1]) and rows[0][0].isdecimal()
        if is_second or (dialect.delimiter in " \t" and not heads_paths):
            headings.insert(0, "")
    if dialect.delimiter != " ":
        return replace(dialect, headings=headings, width=len(headings) or min(width, dialect.width))
    # What follows the path is one cell, unless the header or a column of numbers divides it.
    joined_width = dialect.path_index + 2
    header_fits = len(headings) == width or (heads_paths and len(headings) <= min(widths))
    if len(headings) > joined_width and header_fits:
        return replace(dialect, headings=headings, width=len(headings))
    are_values = (
        all(is_number(row[i]) or _FILE_NAME.search(row[i]) for row in rows)
        for i in range(joined_width - 1, width)
    )
    if is_even and width > joined_width != len(headings) and any(are_values):
        return replace(dialect, width=width)
    width = joined_width if len(headings) == joined_width else min(width, joined_width)
    headings = headings if len(headings) == width else []
    return replace(dialect, joins_labels=True, headings=headings, width=width)
