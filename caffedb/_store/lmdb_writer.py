"""Writing a data.mdb that Caffe can open."""

import errno
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import NamedTuple

import lmdb

from caffedb._staging import flush
from caffedb._store.directory import DATA_NAME

_SLACK = 1 << 20


class _Put(NamedTuple):
    keys: list[bytes]
    values: list[bytes]
    room: int
    append: bool


class _Background(threading.Thread):
    """A commit or a flush. Both leave the interpreter free."""

    def __init__(self, work: Callable[[], object]) -> None:
        super().__init__(name="caffedb-disk")
        self._work = work
        self._busy, self._is_wanted = threading.Lock(), True
        self.error: Exception | None = None

    def run(self) -> None:
        try:
            with self._busy:
                if self._is_wanted:
                    self._work()
        except Exception as error:
            self.error = error

    def end(self) -> None:
        """`join`, also where Ctrl-C cut `start` short: the work is then over, or never begins."""
        if self.is_alive():
            self.join()
        with self._busy:
            self._is_wanted = False


class LmdbWriter:
    """What was stored at a `sync`, or before opening, survives a power cut.

    Later commits reuse pages, so each must then wait for the disk. Until then there is nothing
    to protect, and the disk works alongside.
    """

    def __init__(self, directory: Path) -> None:
        self._directory, self._data = directory, directory / DATA_NAME
        self._commit: tuple[_Background, _Put] | None = None
        self._flush: _Background | None = None
        self._has_durable_records = self._data.exists()
        with self._translating():
            self._environment = self._open()

    def put(self, keys: list[bytes], values: list[bytes], size: int, *, append: bool) -> None:
        """Store new keys. `append` promises that they ascend from the last key stored.

        The commit runs on a thread while the caller makes more records, so its failure is
        raised by the next call.
        """
        with self._settled():
            if not self._has_durable_records:
                self._flush_alongside()
            elif not self._environment.flags()["sync"]:
                self._environment.close()
                self._environment = self._open()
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
            self._await_flush()
            self._has_durable_records = True

    def close(self) -> None:
        if self._commit:
            self._commit[0].end()
        if self._flush:
            self._flush.end()
        self._environment.close()

    def _open(self) -> "lmdb.Environment":
        return lmdb.open(
            os.fsencode(self._directory),
            # The size is stored in the file, and a huge one fails Caffe under a memory limit.
            map_size=_SLACK,
            # The environment can make LMDB 1.0's format the default, which Caffe cannot open.
            lib_version=0,
            mode=0o666,
            sync=self._has_durable_records,
            metasync=False,  # A power cut can then undo the last commit, but damages none.
            lock=False,  # The staging directory is ours alone.
        )

    def _flush_alongside(self) -> None:
        """Keep the disk busy, so that little is left for `sync`."""
        if not (self._flush and self._flush.is_alive()):
            self._await_flush()
            self._flush = _Background(partial(flush, self._data))
            self._flush.start()

    def _await_flush(self) -> None:
        if self._flush:
            self._flush.join()
            if self._flush.error:  # The system may report a failed write only once.
                raise self._flush.error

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
            self._commit = _Background(transaction.commit), put
            self._commit[0].start()

    @contextmanager
    def _settled(self) -> Iterator[None]:
        with self._translating():
            while self._commit:
                commit, put = self._commit
                commit.join()
                if commit.error and not isinstance(commit.error, lmdb.MapFullError):
                    raise commit.error  # It stays, so that nothing is stored after the gap.
                self._commit = None
                if commit.error:
                    self._start(put._replace(room=2 * put.room))
            yield

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except lmdb.Error as error:
            # LMDB reports any short write as an I/O error. Writing once more gives the real cause.
            with (self._directory / "probe").open("wb") as probe:
                try:
                    probe.seek(self._data.stat().st_size if self._data.exists() else 0)
                    probe.write(bytes(_SLACK))
                    probe.flush()
                finally:
                    os.unlink(probe.name)
            raise OSError(max(error.code, 0) or errno.EIO, str(error)) from error
