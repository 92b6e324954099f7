"""Which records a key or a file name stands for."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from caffedb._dataset.dataset import Dataset
from caffedb._labels.cells import unquoted
from caffedb._util.wording import quoted, some_of, unescaped
from caffedb.errors import DataError

_ROW_NUMBER = re.compile(rb"row-\d+(/.*)?", re.DOTALL)
"""The name of a table's row that has no path of its own."""


class Matches:
    """Where a dataset has some names. One pass finds them, and no other key is kept."""

    def __init__(self, data: Dataset, names: Iterable[bytes]) -> None:
        wanted = set(names) - {b""}
        self._by_key: dict[bytes, list[int]] = defaultdict(list)
        self._by_name: dict[bytes, list[int]] = defaultdict(list)
        self._by_last_part: dict[bytes, set[bytes]] = defaultdict(set)
        for position, (key, name) in enumerate(keys_and_names(data)):
            if key in wanted:
                self._by_key[key].append(position)
            if (last := name.rpartition(b"/")[2]) in wanted or name in wanted:
                self._by_name[name].append(position)
                self._by_last_part[last].add(name)

    def is_key(self, name: bytes) -> bool:
        return name in self._by_key

    def of(self, spellings: Sequence[bytes]) -> list[int]:
        for name in spellings:
            if positions := self._by_key.get(name) or self._by_name.get(name):
                return positions
        for name in spellings:  # "tom.jpg" may stand for "cats/tom.jpg".
            paths = sorted(self._by_last_part.get(name, ()))
            if len(paths) > 1:
                listed = some_of([quoted(path) for path in paths], 3)
                raise DataError(f"{quoted(name)} could be {listed}; write its folder too")
            if paths:
                return self._by_name[paths[0]]
        return []


def is_a_number(name: bytes) -> bool:
    """Whether a key's name tells only a place in some order."""
    return not name or bool(_ROW_NUMBER.fullmatch(name))


def keys_and_names(data: Dataset) -> Iterator[tuple[bytes, bytes]]:
    for positions in data.records.pieces():
        yield from zip(data.records.keys(positions), data.records.names(positions), strict=True)


def spellings_of(name: str) -> list[bytes]:
    """As `ls` writes it, as it stands, and then as other programs may have saved it."""
    plain = unquoted(name.rstrip(",;")).replace("\\", "/").removeprefix("./")
    others = name, plain, unicodedata.normalize("NFC", plain), unicodedata.normalize("NFD", plain)
    return [unescaped(name), *(text.encode(errors="surrogateescape") for text in others)]
