"""Read an LMDB whose values are not Datums."""

from collections.abc import Iterator
from pathlib import Path

from caffedb._format.arrays import as_indices
from caffedb._store.lmdb.reader import LmdbFile
from caffedb._store.lmdb.writer import DATA_NAME
from caffedb._util.threads import ranges_of

_KEYS_AT_ONCE = 1 << 14


class RawValues:
    """RawValues gives an LMDB's keys and values by position. It pickles as its path."""

    def __init__(self, path: Path) -> None:
        self._file = LmdbFile(path / DATA_NAME if path.is_dir() else path)
        self.path = self._file.path.absolute()

    def __reduce__(self) -> tuple[object, ...]:
        return RawValues, (self.path,)

    def __len__(self) -> int:
        return self._file.count

    def keys(self) -> Iterator[bytes]:
        for piece in ranges_of(range(len(self)), _KEYS_AT_ONCE):
            yield from self._file.keys(as_indices(piece))

    def key(self, position: int) -> bytes:
        return self._file.key(position)

    def size(self, position: int) -> int:
        return len(self._file.view(position))

    def value(self, position: int) -> bytes:
        if self._file.has_large_records:
            self._file.prefetch_one(position)
        return self._file.value(position)
