"""Which record each row of a user's own values is about."""

import ast
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Indices, as_indices
from caffedb._labels.table import Table
from caffedb._labels.words import folded, is_usual_heading
from caffedb._tools.select.named import KEY_HEADING, KeyIndex
from caffedb._util.wording import counted, escaped, is_number, located, quoted
from caffedb.errors import DataError

NO_HEADING = re.compile(r"|unnamed\d*")
"""As pandas heads its index."""
_POSITION_HEADING = re.compile(r"(record|sample|image|img|example|dataset|db)?(position|index|idx)")
_WHOLE_NUMBER = re.compile(r"0|[1-9][0-9]{0,17}")
_SAMPLED_ROWS = 100


class Rows:
    def __init__(self, data: Dataset) -> None:
        self._data, self._whole = data, replace(data, records=data.records.whole())

    @cached_property
    def index(self) -> KeyIndex:
        """Of all stored records, since a table of them all serves any selection."""
        return KeyIndex(self._whole)

    def of_records(self, table: Table) -> tuple[int | None, Indices]:
        """The column that tells the records, if one does, and each record's row or -1."""
        words, count = list(map(folded, table.headings)), len(self._data)
        headed = [n for n, word in enumerate(words) if KEY_HEADING.fullmatch(word)]
        placing = [n for n, word in enumerate(words) if _POSITION_HEADING.fullmatch(word)]
        naming = [n for n in range(table.width) if self._has_names(table, n, n in headed)]
        # Another column of names may be a value, such as each record's nearest neighbour.
        sure = [n for n in naming if n in headed or n == 0 or is_usual_heading(table.headings[n])]
        if named := sure or (naming if len(table) != count and not placing else []):
            own = min(named, key=lambda number: number not in headed)
            rows = self._matched(
                table, own, partial(self._find, table.headings[own]), len(self._whole)
            )
            return own, rows[as_indices(self._data.records.selection)]
        if not placing and (unsure := headed or naming):
            raise DataError(
                f"{table.name}: {quoted(table.texts(unsure[0])[0])} in the column "
                f"{quoted(table.headings[unsure[0]])} "
                + ("may name its row's record" if not headed else "is no key or file name")
                + "; head the column of those `key`, or add a column `position`, as `caffedb ls` "
                "shows them"
            )
        if len(table) != count and not placing:
            raise DataError(
                f"{table.name}: it has {counted(len(table), 'row')} for "
                f"{counted(count, 'record')}, and none of {table.shown} names them; add a column "
                "`key` or `position`"
            )
        for own in placing or self._sorted_index(table, words):
            return own, self._matched(table, own, self._place, count)
        return None, as_indices(range(count))

    def _has_names(self, table: Table, number: int, is_headed: bool) -> bool:
        """Numbers and classes are told apart from names without an index, which takes time."""
        sample = table.texts(number, len(table) // _SAMPLED_ROWS + 1)
        are_numbers = is_number(sample[0]) and not re.match(r"0\d", sample[0])
        if not is_headed and (are_numbers or 2 * len({*sample}) <= len(sample)):
            return False
        with located(table.name):
            found = [text for text in sample if self._find(table.headings[number], text)]
        return 2 * len(found) >= len(sample)

    def _sorted_index(self, table: Table, words: Sequence[str]) -> list[int]:
        """pandas' index stays with a row when they are sorted."""
        cells = table.texts(0) if NO_HEADING.fullmatch(words[0]) else ()
        numbers = list(map(int, cells)) if all(map(_WHOLE_NUMBER.fullmatch, cells)) else []
        if all(a < b for a, b in pairwise(numbers)):
            return []
        if not self._data.records.is_whole:
            raise DataError(
                f"{table.name}: its index is out of order, and may count the selected records or "
                "all; add a column `key` or `position`"
            )
        return [0]

    def _find(self, heading: str, text: str) -> list[int]:
        """pandas writes a key as b'...', and reads 00000012 as 12."""
        if text.startswith(("b'", 'b"')):
            with suppress(ValueError, SyntaxError, AttributeError):
                text = escaped(ast.literal_eval(text))
        if text.isdecimal() and folded(heading) == "key" and not self.index.has(text):
            text = text.zfill(len(self._whole.records.key(0)))
        return self.index.find(text) or self.index.find_by_end(text)

    def _place(self, text: str) -> list[int]:
        return [int(text)] if _WHOLE_NUMBER.fullmatch(text) and int(text) < len(self._data) else []

    def _matched(
        self, table: Table, number: int, find: Callable[[str], list[int]], count: int
    ) -> Indices:
        rows = np.full(count, -1, np.int64)
        for row, text in enumerate(table.texts(number)):
            with located(table.place(row)):
                if not (found := find(text)):
                    raise DataError(
                        f"{quoted(text)} stands for no record of {self._data.name}; correct or "
                        "remove it, and see the positions and keys with `caffedb ls`"
                    )
                for position in found:
                    if rows[position] >= 0:
                        other = table.place(rows[position])
                        raise DataError(f"{other} is about the same record; remove one")
                    rows[position] = row
        return rows
