"""The one reader of tables: delimited text, Caffe's lists, JSON Lines and Parquet."""

import csv
import json
import re
import sys
from array import array
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import chain, islice
from typing import Any

from caffedb._image.header import IMAGE_ENDING
from caffedb._labels.text import Line
from caffedb._labels.words import is_usual_heading, label_columns
from caffedb._schema.classes import Names
from caffedb._util.wording import counted, is_number, placed, printable, quoted, some_of
from caffedb.errors import DataError, UsageError

Column = str | int
"""As a user names one: by its heading, or by a number from 1."""

Row = tuple[int, list[str]]
"""The number of its first line, and its cells."""

IsFile = Callable[[str], bool]

_DELIMITERS = "\t;,|"
_EMPTY_ROW = ' \t;,|"'
_SAMPLED_LINES = 1000
_MOST_TITLES = 20
_MOST_KEYS = 4096
_MOST_WORDS_BEFORE_PATH = 8
_ENDING = rf"{IMAGE_ENDING[:-1]}|xml|txt|json|npy)"
_FILE_NAME = re.compile(rf"{_ENDING}\Z")
_ANY_EXTENSION = re.compile(r"\w\.[a-z0-9]{3}\Z")
_AFTER_FILE_NAME = re.compile(rf"({_ENDING})\s+")
_PATH_AND_NUMBERS = re.compile(rf'([^\s"]+{_ENDING}) ([-. 0-9]+)')
_NAMES_IMAGE = re.compile(rf"""{IMAGE_ENDING}(?=[\s,;|"]|\Z)""")
_STARTS_JSON = re.compile(r'\s*(\{\s*("|\Z)|\[\s*(\{|\Z))')
_REMARK = re.compile(  # After a cell that is a number.
    rf"(?:[,;\t] ?|(?:{IMAGE_ENDING}|[0-9]) {{1,30}})[-+.0-9]{{1,30}}"
    r'( {1,30}#[^",;\t]{0,200})\Z'
)
_COMMENT_MARKS = "#", "//"
_COMMENT = re.compile(r'"?(#[#\s]|#\Z|// )')


@dataclass(frozen=True)
class Table:
    name: str
    headings: Sequence[str]
    """One for each column, which may be empty. There are none at all without a header."""
    width: int
    column: Callable[[int], Sequence[Any]]
    """The cells under a number from 0. Those of text are `str`, and a missing one is empty. JSON
    and Parquet also have numbers, lists, dicts and None."""
    lines: Sequence[int]
    """The number of each row's line."""
    delimiter: str = ""
    """It is a space for Caffe's form, and empty for JSON and Parquet."""
    class_names: Mapping[int, Names] = field(default_factory=dict)
    """Of the columns whose numbers the file itself names."""
    row_place: Callable[[int], str] | None = None
    """For Parquet, which has no lines."""

    def __len__(self) -> int:
        return len(self.lines)

    @property
    def is_typed(self) -> bool:
        """Whether the file states its columns' types, so that a number stored as text is a name."""
        return self.row_place is not None

    def texts(self, column: int, step: int = 1) -> Sequence[str]:
        """The cells as a text would have them. Python writes a missing value of pandas as NaN."""
        cells = self.column(column)[::step]
        return cells if self.delimiter else ["" if c is None or c != c else str(c) for c in cells]

    def place(self, row: int) -> str:
        return self.row_place(row) if self.row_place else f"{self.name}, line {self.lines[row]}"

    def heading(self, column: int) -> str:
        return self.headings[column] if self.headings else ""

    def number_of(self, column: Column, option: str) -> int:
        """From 0. Text is a heading first, and only then a number."""
        for spell in (str, str.casefold) if isinstance(column, str) else ():
            found = [i for i, text in enumerate(self.headings) if spell(text) == spell(str(column))]
            if len(found) > 1:
                raise DataError(
                    f"{self.name}: two columns are headed {quoted(str(column))}; give {option} "
                    "a number"
                )
            if found:
                return found[0]
        number = int(column) if re.fullmatch(r"-?[0-9]{1,9}", str(column)) else self.width + 1
        if number < 1:
            raise UsageError(f"{option} counts from 1, so it cannot be {column}")
        if number > self.width:
            raise DataError(
                f"{self.name}: {option} {quoted(str(column))} is not among {self.shown}"
            )
        return number - 1

    @property
    def shown(self) -> str:
        """The columns for a message, each with its first cell if it is text."""
        shown = []
        for i in range(self.width):
            heading = f" ({printable(self.heading(i)[:60])})" if self.heading(i) else ""
            cell = f": {quoted(str(self.column(i)[0])[:60])}" if self and not self.is_typed else ""
            shown.append(f"{i + 1}{heading}{cell}")
        return f"the columns {some_of(shown, 20)}"


@dataclass(frozen=True)
class Form:
    """What the first lines of a text show. Every line is then read in that way."""

    name: str
    delimiter: str
    is_file: IsFile | None = None
    path_at: int = 0
    """In Caffe's form, how many words stand before the path."""
    joins: bool = False
    """Whether all that follows the path is one cell, such as `tabby cat`, or tags."""
    header: Sequence[str] = ()
    """Its cells as they are written, which tables that were joined repeat."""
    headings: Sequence[str] = ()
    width: int = 0

    def rows(self, lines: Iterator[Line]) -> Iterator[Row]:
        """Each as wide as the table, without comments and empty rows."""
        for number, cells in self.split(lines):
            if cells[0].startswith(_COMMENT_MARKS) and self._is_comment(number, cells):
                continue
            if cells == self.header:
                continue
            if len(cells) > self.width:
                raise DataError(
                    f"{self.name}, line {number}: it has {counted(len(cells), 'column')}, but the "
                    f"table has {self.width:,}; correct it, or quote a cell that holds a delimiter"
                )
            cells += [""] * (self.width - len(cells))
            yield number, cells

    def _is_comment(self, number: int, cells: Sequence[str]) -> bool:
        if not (is_comment := _is_comment(cells, self.is_file)) or _COMMENT.match(f"{cells[0]} "):
            return is_comment
        has_ids = self.width > 2 and self.delimiter != " "
        paths = [cell for cell in cells[1:] if has_ids or _NAMES_IMAGE.search(cell)]
        if self.is_file and not _NAMES_IMAGE.search(cells[0]) and any(map(self.is_file, paths)):
            raise DataError(
                f"{self.name}, line {number}: {quoted(cells[0][:60])} could be a cell or start a "
                "comment; remove the #, or for a comment put a space after it"
            )
        return True

    def split(self, lines: Iterator[Line]) -> Iterator[Row]:
        """Without the empty cells with which spreadsheets fill a row up."""
        for number, text in lines:
            remark = self.is_file and "#" in text and _REMARK.search(text)
            if remark and not _NAMES_IMAGE.search(remark[1]):
                text = text[: remark.start(1)]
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
        cells = _split(f"{text}\n", self.delimiter) if '"' in text else text.split(self.delimiter)
        if '"' in text and cells[-1].endswith("\n"):
            # A quoted line break. Only a strict reader keeps a stray quote from swallowing rows.
            texts = (f"{line}\n" for _, line in chain([(0, text)], later))
            options: Any = {"delimiter": self.delimiter, "skipinitialspace": True, "strict": True}
            cells = next(csv.reader(texts, **options))
        elif self.is_file and len(cells) > self.width and (end := _NAMES_IMAGE.search(text)):
            # A script that joins a path and a label does not quote a path that holds a comma.
            count = text.count(self.delimiter, 0, end.end()) + 1
            if count > 1 and self.is_file(path := self.delimiter.join(cells[:count]).strip()):
                cells[:count] = [path]
        if self.joins:
            cells[1:] = [self.delimiter.join(cells[1:])]
        return list(map(str.strip, cells))

    def _words(self, text: str) -> list[str]:
        """A path may hold spaces, so it reaches to its extension."""
        if not self.path_at and (plain := _PATH_AND_NUMBERS.fullmatch(text)):  # For speed alone.
            return [plain[1], plain[2]] if self.joins else text.split()
        if not text.strip(_EMPTY_ROW):
            return []
        *before, text = text.strip().split(maxsplit=self.path_at)
        before = [word.strip('"') for word in before]
        if text[0] == '"':
            path, *words = _split(text.replace("\t", " "), " ")
            return [*before, path, *([" ".join(words)] if self.joins else words)]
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
        return [*before, *paths, *([" ".join(words)] if self.joins else words)]


def table_in(
    lines: Iterator[Line],
    name: str,
    is_file: IsFile | None = None,
    headings: Collection[str] = (),
    tags: str | None = None,
) -> Table:
    """Delimited text, Caffe's form, or JSON Lines. It may have no rows.

    is_file: whether a cell names a file or a record. Such a line is no title, header or comment.
    headings: those to expect beside the usual ones.
    tags: their separator. If it is also the delimiter, a row without a header is a path and tags.
    """
    first = list(islice(lines, _MOST_TITLES))
    if _STARTS_JSON.match(
        next((text for _, text in first if not text.startswith(_COMMENT_MARKS)), "")
    ):
        return _json_table(
            (line for line in chain(first, lines) if not line[1].startswith(_COMMENT_MARKS)), name
        )
    form, lines = find_form(chain(first, lines), name, is_file, headings)
    if tags and not form.headings and form.delimiter == (tags.strip() or tags[0]):
        form = replace(form, joins=True, width=form.path_at + 2)
    elif tags and not form.headings:  # The first images may have none.
        form = replace(form, width=max(form.width, 2))
    numbers, cells = array("q"), list[str]()
    for number, row in form.rows(lines):
        numbers.append(number)
        cells += map(sys.intern, row)  # Labels repeat, and a million copies would add up.
    column = cache(lambda number: cells[number :: form.width])
    return Table(name, form.headings, form.width, column, numbers, form.delimiter)


def find_form(
    lines: Iterator[Line], name: str, is_file: IsFile | None = None, headings: Collection[str] = ()
) -> tuple[Form, Iterator[Line]]:
    """Also returns the lines below any titles and header, for a table too large to hold."""
    sample = list(islice(lines, _SAMPLED_LINES))
    texts = [text for _, text in sample if not _COMMENT.match(text) and text.strip(_EMPTY_ROW)]
    first_image = next((i for i, text in enumerate(texts) if _NAMES_IMAGE.search(text)), 0)
    delimiter, width = _delimiter(texts[first_image:])
    form = Form(name, delimiter, is_file)
    if form.delimiter == " " and is_file:
        form = replace(form, path_at=_words_before_path(form, texts[first_image:], is_file))

    def remembered() -> Iterator[Line]:  # A quoted cell may go on past the sample.
        for line in lines:
            sample.append(line)
            yield line

    all_rows = list(islice(form.split(chain(sample.copy(), remembered())), _SAMPLED_LINES))
    start, header = _find_header(
        [cells for _, cells in all_rows], form, set(map(str.casefold, headings))
    )
    rows = [cells for _, cells in all_rows[start:] if not _is_comment(cells, is_file)]
    form = _with_columns(
        replace(form, header=header, width=width), [row for row in rows if row != header]
    )
    first_line = all_rows[start][0] if start < len(all_rows) else sys.maxsize
    return form, chain((line for line in sample if line[0] >= first_line), lines)


def _split(text: str, delimiter: str) -> list[str]:
    if '"' not in text:
        return text.split(delimiter)
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))


def _delimiter(texts: Sequence[str]) -> tuple[str, int]:
    """The one that gives the most lines one width, and that leaves the images' names whole.

    Also returns that width, in which empty cells count.
    """
    texts = [text[: csv.field_size_limit()] if '"' in text else text for text in texts[:100]]
    images = sum(bool(_NAMES_IMAGE.search(text)) for text in texts)
    best, most = (" ", 0), 0
    for delimiter in _DELIMITERS:
        rows = [_split(text, delimiter) for text in texts if delimiter in text]
        widths = Counter(len(row) for row in rows if len(row) > 1)
        count = max(widths.values(), default=0)
        whole = sum(any(_FILE_NAME.search(cell.strip()) for cell in row) for row in rows)
        is_lined_up = delimiter == "\t" and images and _only_line_up(rows, len(texts))
        fits = 2 * widths.total() >= len(texts) and 2 * whole >= images and not is_lined_up
        if fits and count > most:
            best, most = (delimiter, max(w for w in widths if widths[w] == count)), count
    return best


def _only_line_up(rows: Sequence[list[str]], lines: int) -> bool:
    """Whether tabs in varying numbers stand for the space between a path and its label."""
    is_uneven = len(rows) < lines or len(set(map(len, rows))) > 1
    return is_uneven and all(row[0] and sum(map(bool, row)) <= 2 for row in rows)


def _words_before_path(form: Form, texts: Sequence[str], is_file: IsFile) -> int:
    """A path may start with a number and a space, so only the files can tell it from a label."""
    for count in range(_MOST_WORDS_BEFORE_PATH + 1):
        rows = replace(form, path_at=count).split(enumerate(texts[:_MOST_TITLES]))
        if any(is_file(path) for _, cells in rows for path in cells[count : count + 1]):
            return count
    return 0


def _is_comment(cells: Sequence[str], is_file: IsFile | None) -> bool:
    """Where rows name files, # starts a comment too. No mark does if it starts such a name."""
    if not cells[0].startswith(_COMMENT_MARKS) or (is_file and is_file(cells[0])):
        return False
    return bool((is_file and cells[0][0] == "#") or _COMMENT.match(f"{cells[0]} "))


def _find_header(
    table: Sequence[list[str]], form: Form, expected: set[str]
) -> tuple[int, list[str]]:
    """The number of rows above the data, and the header's cells if there is one."""
    is_file = form.is_file
    data = [cells for cells in table if not _is_comment(cells, is_file)]
    if not data:
        return len(table), []
    has_images = any(map(_NAMES_IMAGE.search, chain(*data[-3:])))
    width = Counter(map(len, reversed(data))).most_common(1)[0][0]
    start, header, most_known = 0, list[str](), 0
    for number, cells in enumerate(table[:_MOST_TITLES]):
        if is_comment := _is_comment(cells, is_file):  # As numpy.savetxt writes a header.
            cells = list(filter(None, (cells[0].lstrip("# "), *cells[1:])))
        are_expected = [cell.casefold() in expected for cell in cells]
        are_known = [*map(max, are_expected, map(is_usual_heading, cells))]
        known = sum(are_known)
        paths = cells[: 2 if not known else 1 if "." in cells[0] or not are_known[0] else 0]
        is_record = is_file and any(map(is_file, paths))
        # Between spaces, any sentence has as many words as some table has columns.
        is_prose = not known or (
            form.delimiter == " " and not (all(are_known) or any(are_expected))
        )
        names_image = any(map(_NAMES_IMAGE.search, cells))
        is_first = start == number and not header
        if is_comment and (names_image or is_prose or len(cells) != width):
            start += is_first
        elif names_image or (is_record and not is_number(cells[0])):
            break
        elif len(cells) < max(width - 1, min(width, 2)):  # CelebA's header is one cell short.
            are_numbers = len(cells) > 1 and all(map(is_number, cells))
            start += is_first and not (is_record or are_numbers)
        elif is_first or known >= 2 or (has_images and known >= max(most_known, 1)):
            # Below a row that may be data, only a row of usual headings can still be the header.
            below = table[number + 1 :]
            if cells != header and _reads_as_headings(cells, below, known, has_images):
                start, header, most_known = number + 1, cells, known
    return start, header


def _reads_as_headings(
    cells: Sequence[str], below: Sequence[list[str]], known: int, has_images: bool
) -> bool:
    below = [row for row in below[:100] if row != cells]
    columns = [{row[i] for row in below if i < len(row) and row[i]} for i in range(len(cells))]
    numbers = [cell for cell in cells if is_number(cell)]
    if numbers:  # pandas heads unnamed columns 0, 1, 2.
        counts = any(numbers == [str(first + i) for i in range(len(numbers))] for first in (0, 1))
        if has_images:
            return bool(known) or (counts and len(numbers) == len(cells) - cells.count(""))
        return counts and (not cells[0] or len(numbers) > (1 if known else 3))
    if any(cell in column for cell, column in zip(cells, columns, strict=True)) and known < 2:
        return False
    if not known and _ANY_EXTENSION.search(cells[0]):  # A path with a slip in it, such as a.jgp.
        return False
    has_numbers = any(column and all(map(is_number, column)) for column in columns)
    return bool(known or has_images or has_numbers or not cells[0])


def _with_columns(form: Form, rows: Sequence[list[str]]) -> Form:
    """The form with its width, and with a heading for each column if it has a header."""
    widths, headings = set(map(len, rows)), list(form.header)
    width, is_even = max(widths, default=len(headings)), len(widths) == 1
    heads_paths = (
        bool(headings) and is_usual_heading(headings[0]) and not label_columns(headings[:1])
    )
    if is_even and len(headings) == width - 1 > 1:  # CelebA and R give the first column no heading.
        is_second = heads_paths and _FILE_NAME.search(rows[0][1]) and rows[0][0].isdecimal()
        if is_second or (form.delimiter in " \t" and not heads_paths):
            headings.insert(0, "")
    if form.delimiter != " ":
        return replace(form, headings=headings, width=len(headings) or min(width, form.width))
    # What follows the path is one cell, unless the header or a column of numbers divides it.
    joined = form.path_at + 2
    if len(headings) > joined and (
        len(headings) == width or (heads_paths and len(headings) <= min(widths))
    ):
        return replace(form, headings=headings, width=len(headings))
    are_values = (
        all(is_number(row[i]) or _FILE_NAME.search(row[i]) for row in rows)
        for i in range(joined - 1, width)
    )
    if is_even and width > joined != len(headings) and any(are_values):
        return replace(form, width=width)
    width = joined if len(headings) == joined else min(width, joined)
    return replace(
        form, joins=True, headings=headings if len(headings) == width else (), width=width
    )


def _json_table(lines: Iterator[Line], name: str) -> Table:
    """An object on each line, whose keys are the headings."""
    numbers, columns = array("q"), dict[str, dict[int, Any]]()
    for number, text in lines:
        try:
            for key, value in _json_object(text).items():
                columns.setdefault(key, {})[len(numbers)] = (
                    value.strip() if isinstance(value, str) else value
                )
            if len(columns) > _MOST_KEYS:
                raise DataError(f"the objects have more than {_MOST_KEYS:,} different keys")
        except DataError as error:
            remedy = 'write one object on each line, such as {"file_name": "a.jpg", "label": 0}'
            raise placed(f"{name}, line {number}", DataError(f"{error}; {remedy}")) from None
        numbers.append(number)
    keys = list(columns)
    column = cache(lambda number: list(map(columns[keys[number]].get, range(len(numbers)))))
    return Table(name, keys, len(keys), column, numbers)


def _json_object(text: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        cause = getattr(error, "msg", "it is too deep or too long")
        raise DataError(f"cannot read {quoted(text[:60])} as JSON ({cause})") from None
    if not isinstance(value, dict) or (value and all(map(_NAMES_IMAGE.search, value))):
        raise DataError(f"{quoted(text[:60])} is no object with headings as its keys")
    return value
