"""Write one database: buffer its records, and add the checksums and the sidecar."""

from contextlib import closing
from pathlib import Path

from caffedb._schema import Schema
from caffedb._store.checksums import Checksums
from caffedb._store.directory import MANIFEST_NAME, SIDECAR_NAME
from caffedb._store.leveldb import LevelDbWriter
from caffedb._store.lmdb.reader import structure_faults
from caffedb._store.lmdb.writer import DATA_NAME, LmdbWriter
from caffedb._store.sidecar import Sidecar, write_sidecar
from caffedb._util.files import writing
from caffedb._util.staging import flush
from caffedb.errors import DataError

_COMMIT_BYTES = 4 << 20
_RECORD_OVERHEAD = 128  # What a record costs in memory and on a page, beside its value.


class Sink:
    """A sink writes records into `directory`. Errors name `target`, the path that the user gave.

    `existing` covers the records that the directory already has.
    """

    def __init__(
        self,
        directory: Path,
        target: Path,
        backend: str = "lmdb",
        existing: Checksums | None = None,
    ) -> None:
        self.count = existing.count if existing else 0
        self.last_key = b""
        self._directory, self._target = directory, target
        # None once a key has come out of order.
        self._checksums: Checksums | None = existing or Checksums()
        self._keys: list[bytes] = []
        self._values: list[bytes] = []
        self._size = 0
        self._searchable: set[bytes] = set()
        with writing(target):
            directory.mkdir(parents=True, exist_ok=True)
            self._backend = _open_backend(directory, backend)

    def add(self, keys: list[bytes], values: list[bytes], *, ascending: bool = True) -> None:
        """Add keys that are new. `ascending` promises that they go upwards from `last_key`."""
        if not keys:
            return
        self.last_key = keys[-1] if ascending else max(self.last_key, *keys)
        if not ascending:
            self._checksums = None
        self._keys += keys
        self._values += values
        self._size += sum(map(len, values)) + _RECORD_OVERHEAD * len(keys)
        self.count += len(keys)
        if self._size >= _COMMIT_BYTES:
            self._commit()

    def __contains__(self, key: bytes) -> bool:
        if key > self.last_key:
            return False
        self._searchable.update(self._keys[len(self._searchable) :])
        with writing(self._target):
            return key in self._searchable or key in self._backend

    def make_durable(self) -> str:
        """Flush everything so far to disk, and return the summary of its checksums."""
        return self._flush().summary()

    def finish(self, schema: Schema) -> str:
        """Do as `make_durable` does, then close, and write the manifest and the sidecar."""
        checksums = self._flush()
        with writing(self._target):
            if (transaction := self._backend.finish()) is not None:
                checksums.write_manifest(self._directory, transaction)
            blocks, ends = checksums.of_blocks(), checksums.of_ends()
            write_sidecar(self._directory, Sidecar(self.count, schema, blocks, end_checksums=ends))
        return checksums.summary()

    def _flush(self) -> Checksums:
        self._commit()
        with writing(self._target):
            self._backend.sync()
            flush(self._directory)
            return self._checksums or Checksums(self._backend.items())

    @property
    def owns_current_thread(self) -> bool:
        return isinstance(self._backend, LmdbWriter) and self._backend.owns_current_thread

    def close(self) -> None:
        self._backend.close()

    def _commit(self) -> None:
        if not self._keys:
            return
        in_order = self._checksums is not None
        with writing(self._target):
            self._backend.put(self._keys, self._values, self._size, append=in_order)
        if self._checksums is not None:
            self._checksums.add(self._keys, self._values)
        self._keys, self._values, self._size, self._searchable = [], [], 0, set()


def rewind(directory: Path, target: Path, backend: str, count: int) -> None:
    """Take an unfinished database back to its first `count` records."""
    if backend == "lmdb" and (faults := structure_faults(directory / DATA_NAME)):
        raise DataError(f"{directory}: {faults[0]}")  # liblmdb must not be given such a file.
    with writing(target):
        directory.mkdir(parents=True, exist_ok=True)
        for name in (SIDECAR_NAME, MANIFEST_NAME) if backend == "lmdb" else (SIDECAR_NAME,):
            (directory / name).unlink(missing_ok=True)
        with closing(_open_backend(directory, backend)) as writer:
            writer.truncate(count)


def _open_backend(directory: Path, backend: str) -> LmdbWriter | LevelDbWriter:
    return LmdbWriter(directory) if backend == "lmdb" else LevelDbWriter(directory)
