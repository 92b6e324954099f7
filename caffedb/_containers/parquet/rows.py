"""Any row's image, from files that can only be read a row group at a time, from its start."""

import threading
from array import array
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate, islice, repeat

from caffedb._containers.parquet.table import Table
from caffedb._containers.scratch import Scratch
from caffedb.errors import DataError

_Item = bytes | DataError | None
"""An image file, the reason why it cannot be read, or null."""

_MOST_WAITING_BYTES = 32 << 20
_MOST_WAITING_ROWS = 4096


class Rows:
    """Rows that are wanted in order are streamed. For any other, its row group is unpacked once
    to a scratch file. So no group is read more than twice, and memory does not grow with it.
    """

    def __init__(self, tables: Sequence[Table]) -> None:
        self._tables = tables
        self._groups = [(t, group) for t in tables for group in range(len(t.group_sizes))]
        self._starts = list(accumulate((t.group_sizes[g] for t, g in self._groups), initial=0))
        self._table_starts = list(accumulate((sum(t.group_sizes) for t in tables), initial=0))
        self._lock = threading.Lock()
        self._stream: Iterator[_Item] | None = None
        self._next = 0
        self._waiting: dict[int, _Item] = {}
        """Rows that the stream has passed, and that a slower thread is about to ask for."""
        self._waiting_bytes = 0
        self._scratch = Scratch()
        self._offsets: dict[int, array[int]] = {}
        """Where the rows of each unpacked group start in the scratch file, and the last ends."""
        self._unusual: dict[int, _Item] = {}

    def __reduce__(self) -> tuple[object, ...]:
        return Rows, (self._tables,)

    def locate(self, number: int) -> tuple[Table, int]:
        at = bisect_right(self._table_starts, number) - 1
        return self._tables[at], number - self._table_starts[at]

    def read(self, number: int, *, is_in_order: bool) -> bytes | None:
        group = bisect_right(self._starts, number) - 1
        with self._lock:
            if number in self._waiting:
                item = self._take(number)
            elif is_in_order and group not in self._offsets and number >= self._next:
                item = self._streamed(group, number)
            else:
                item = self._unpacked(group, number)
        if isinstance(item, DataError):
            raise DataError(str(item))
        return item

    def _streamed(self, group: int, number: int) -> _Item:
        stream, self._stream = self._stream, None  # One that has raised cannot go on.
        if stream is None or self._starts[group] - self._next > _MOST_WAITING_ROWS:
            groups = range(group, len(self._groups))
            stream = (item for each in groups for item in self._items(each))
            self._next = self._starts[group]
        for row, item in enumerate(islice(stream, number - self._next), self._next):
            self._waiting[row] = item
            self._waiting_bytes += _size(item)
            while (
                self._waiting_bytes > _MOST_WAITING_BYTES or len(self._waiting) > _MOST_WAITING_ROWS
            ):
                self._take(next(iter(self._waiting)))
        item = next(stream)
        self._stream, self._next = stream, number + 1
        return item

    def _take(self, number: int) -> _Item:
        self._waiting_bytes -= _size(self._waiting[number])
        return self._waiting.pop(number)

    def _unpacked(self, group: int, number: int) -> _Item:
        if group not in self._offsets:
            offsets = array("q", [self._scratch.size])
            for each, item in enumerate(self._items(group), self._starts[group]):
                if isinstance(item, bytes):
                    self._scratch.append(item)
                else:
                    self._unusual[each] = item
                offsets.append(self._scratch.size)
            self._offsets[group] = offsets
        if number in self._unusual:
            return self._unusual[number]
        row = number - self._starts[group]
        start, end = self._offsets[group][row : row + 2]
        return self._scratch.read(start, end - start)

    def _items(self, group: int) -> Iterator[_Item]:
        """One for each row, also past damage, so that skipping does not read the group again."""
        table, within = self._groups[group]
        left = table.group_sizes[within]
        fault = DataError("the Parquet file is damaged: a row group ends early; download it again")
        try:
            for item in islice(table.images(within), left):
                left -= 1
                yield item
        except DataError as error:
            fault = error
        yield from repeat(fault, left)


def _size(item: _Item) -> int:
    return len(item) if isinstance(item, bytes) else 0
