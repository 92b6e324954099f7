"""Writing a data.mdb that Caffe can open."""

import errno
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import lmdb

_SLACK = 1 << 20


class _Put(NamedTuple):
    keys: list[bytes]
    values: list[bytes]
    room: int
    append: bool


class _Commit(threading.Thread):
    """A commit under way. It only writes and flushes, which leaves the interpreter free."""

    def __init__(self, transaction: "lmdb.Transaction[bytes]", put: _Put) -> None:
        super().__init__(name="caffedb-commit")
        self._transaction, self.put = transaction, put
        self.error: Exception | None = None
        self.start()

    def run(self) -> None:
        try:
            self._transaction.commit()
        except Exception as error:
            self.error = error


class LmdbWriter:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._commit: _Commit | None = None
        with self._translating():
            self._environment = lmdb.open(
                os.fsencode(directory),
                # The size is stored in the file, and a huge one fails Caffe under a memory limit.
                map_size=_SLACK,
                # The environment can make LMDB 1.0's format the default, which Caffe cannot open.
                lib_version=0,
                mode=0o666,
                # One flush for each commit: a power cut can undo the last, but damages none.
                metasync=False,
                lock=False,  # The staging directory is ours alone.
            )

    def put(self, keys: list[bytes], values: list[bytes], size: int, *, append: bool) -> None:
        """Store new keys. `append` promises that they ascend from the last key stored.

        The commit runs on a thread while the caller makes more records, so its failure is
        raised by the next call.
        """
        with self._settled():
            self._start(_Put(keys, values, 2 * size + _SLACK, append))

    def __contains__(self, key: bytes) -> bool:
        with self._settled(), self._environment.begin(buffers=True) as transaction:
            return transaction.get(key) is not None

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        with self._settled(), self._environment.begin() as transaction:
            yield from transaction.cursor()

    def truncate(self, count: int) -> None:
        """Delete all records after the first `count`."""
        environment = self._environment
        with self._settled():
            environment.set_mapsize(self._used() + 64 * _SLACK)
            while surplus := max(0, environment.stat()["entries"] - count):
                with environment.begin(write=True, buffers=True) as transaction:
                    cursor = transaction.cursor()
                    for _ in range(min(surplus, 4096)):
                        cursor.last()
                        cursor.delete()

    def sync(self) -> None:
        with self._settled():
            self._environment.sync(True)

    def close(self) -> None:
        if self._commit:
            self._commit.join()
        self._environment.close()

    def _used(self) -> int:
        return (self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"]

    def _start(self, put: _Put) -> None:
        environment = self._environment
        needed = self._used() + put.room
        if needed > environment.info()["map_size"]:
            environment.set_mapsize((needed + needed // 4) // _SLACK * _SLACK + _SLACK)
        transaction = environment.begin(write=True)
        try:
            pairs = zip(put.keys, put.values, strict=True)
            _, added = transaction.cursor().putmulti(pairs, overwrite=False, append=put.append)
            if added != len(put.keys):  # LMDB drops such keys without a word.
                raise OSError(errno.EINVAL, "some keys were repeated or out of order")
        except lmdb.MapFullError:
            transaction.abort()
            self._start(put._replace(room=2 * put.room))
        except BaseException:
            transaction.abort()
            raise
        else:
            self._commit = _Commit(transaction, put)

    @contextmanager
    def _settled(self) -> Iterator[None]:
        with self._translating():
            while commit := self._commit:
                commit.join()
                if commit.error and not isinstance(commit.error, lmdb.MapFullError):
                    raise commit.error  # It stays, so that nothing is stored after the gap.
                self._commit = None
                if commit.error:
                    self._start(commit.put._replace(room=2 * commit.put.room))
            yield

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except lmdb.Error as error:
            # LMDB reports any short write as an I/O error. Writing once more gives the real cause.
            with (self._directory / "probe").open("wb") as probe:
                try:
                    data = self._directory / "data.mdb"
                    probe.seek(data.stat().st_size if data.exists() else 0)
                    probe.write(bytes(_SLACK))
                    probe.flush()
                finally:
                    os.unlink(probe.name)
            raise OSError(max(error.code, 0) or errno.EIO, str(error)) from error
