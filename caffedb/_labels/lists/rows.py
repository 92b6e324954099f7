"""One line of a list: the file that it names, and its other cells."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from caffedb._containers.base import Container
from caffedb._image.names import IMAGE_ENDING, IMAGE_SUFFIX
from caffedb._labels.cells import (
    QUOTED,
    SEPARATOR,
    delimiter_in,
    split_cells,
    split_words,
    unquoted,
    without_empty_end,
)
from caffedb._labels.finding import find_by_stem, find_file
from caffedb._labels.numbers import is_numeric
from caffedb._util.numerals import is_number

NAMES_IMAGE = re.compile(rf"""{IMAGE_ENDING}(?=[\s,;|"']|\Z)""")
_END_OF_IMAGE = re.compile(rf"{IMAGE_ENDING}(?=[\s,;]|\Z)")
_EMPTY_CELLS = re.compile(r"""(?:[\s,;]|""(?=[,;\t]|\Z))+""")
_QUOTED_OR_COMMENT = re.compile(r"""(?<=[\s,;])"(?:[^"]|"")*"|(\s#\s|(?<=\d)\s+#)""")
_BARE_NUMBERS = re.compile(r"([ ,;\t])[-.0-9]+(?:\1[-.0-9]+)*")
_LONGEST_PATH = 4096
_MOST_GUESSES = 16

Row = tuple[str, str | None, Sequence[str]]
"""The name for the key, the file's path if it was found, and the other cells."""


@dataclass(frozen=True)
class RowForm:
    delimiter: str = " "
    path_column: int = 0
    is_path_first: bool = True
    """Only empty cells precede the path. Each line may then have its own separators."""
    by_stem: bool = False
    """The names leave out their suffixes."""
    joins_words: bool = False
    """`a.png tabby cat` has one label, not two columns."""

    def read(self, text: str, root: Container) -> Row:
        if self.is_path_first:
            name, path, rest = self.split_path(text, root)
            return name, path, _cells_after_path(rest, self.joins_words)
        if self.delimiter == " ":
            before, text = split_words(text, self.path_column)
            name, path, rest = self.split_path(text, root)
            return name, path, [*before, *_cells_after_path(rest, self.joins_words)]
        cells = split_cells(text, self.delimiter)
        name = cells.pop(self.path_column) if self.path_column < len(cells) else ""
        cells = without_empty_end(cells)
        found = self._find(root, name)
        return (*found, cells) if found else (name, None, cells)

    def split_path(self, text: str, root: Container) -> tuple[str, str | None, str]:
        """Paths and labels may both hold separators, so the files that exist decide the split."""
        if not text[:1].isalnum():
            text = without_empty_cells(text)
        if text[:1] not in "\"'":
            if match := _END_OF_IMAGE.search(text):
                end = match.end()
                if found := find_file(root, text[:end]):
                    return found[0], found[1], text[end:]
            elif self.by_stem and self.delimiter != " ":
                stem = text.partition(self.delimiter)[0].rstrip()
                if found := self._find(root, stem):
                    return *found, text[len(stem) :]
        for name, rest in _guesses(text):
            if found := self._find(root, name):
                return *found, rest
        name, rest = next(_guesses(text))
        return name, None, rest

    def _find(self, root: Container, name: str) -> tuple[str, str] | None:
        return find_file(root, name) or (find_by_stem(root, name) if self.by_stem else None)


def without_empty_cells(text: str) -> str:
    return text[match.end() :] if (match := _EMPTY_CELLS.match(text)) else text


def _guesses(text: str) -> Iterator[tuple[str, str]]:
    if match := QUOTED.match(text[:_LONGEST_PATH]):
        yield unquoted(match[0]), text[match.end() :]
    for end in _possible_ends(text):
        yield text[:end], text[end:]


def _possible_ends(text: str) -> list[int]:
    """Where the path may end, the likeliest first."""
    gaps = list(SEPARATOR.finditer(text, 0, _LONGEST_PATH))
    ends = [*(gap.start() for gap in gaps), len(text)]
    likely = [end for end in ends if IMAGE_SUFFIX.search(text, max(0, end - 5), end)]
    if likely:
        return [*likely[:_MOST_GUESSES], *ends[-2:-1]]
    tokens = SEPARATOR.split(text[:_LONGEST_PATH])
    last_word = max((i for i, token in enumerate(tokens) if not is_number(token)), default=0)
    before_labels = ends[min(last_word, len(ends) - 2)]
    # The longer path goes first, as in Caffe: "img 1 2" is "img 1" if that file exists.
    return [*ends[-2:-1], before_labels, *reversed(ends[:-1][:_MOST_GUESSES]), len(text)]


def _cells_after_path(rest: str, joins_words: bool) -> Sequence[str]:
    if _BARE_NUMBERS.fullmatch(rest):
        return rest[1:].split(rest[0])
    return _split_rest(rest, joins_words)


@lru_cache(maxsize=4096)  # Most lists repeat a few labels.
def _split_rest(rest: str, joins_words: bool) -> tuple[str, ...]:
    gap = SEPARATOR.match(rest)
    if not gap:
        return ()
    delimiter = delimiter_in(gap[0])
    # In a table, "Item # 4" and "Item # 5" are two names.
    if "#" in rest and (delimiter == " " or not _is_numbered_name(rest)):
        comments = (match.start() for match in _QUOTED_OR_COMMENT.finditer(rest) if match[1])
        start = next(comments, len(rest))
        # In a table, a column of notes may hold a # and be followed by the label.
        if joins_words or delimiter == " " or delimiter not in rest[start:]:
            rest = rest[:start]
    text = rest[gap.end() :].rstrip(" \t,;")
    if not text:
        return ()
    is_vector = text[0] in "[(" and is_numeric(text)
    cells = [text] if is_vector else split_cells(text, delimiter)
    if delimiter == " ":
        is_name = joins_words and len(cells) > 1 and not any(map(is_numeric, cells))
        return (unquoted(text),) if is_name else tuple(cells)
    cells = without_empty_end(cells)
    # Tabs that line up a lone label are not empty cells.
    skipped = 0 if joins_words and len(cells) == 1 else gap[0].count(delimiter) - 1
    return ("",) * skipped + tuple(cells)


def _is_numbered_name(text: str) -> bool:
    name, _, number = text.partition("#")
    return number.strip(" \t,;").isdigit() and not is_numeric(re.split("[,;\t]", name.strip())[-1])
