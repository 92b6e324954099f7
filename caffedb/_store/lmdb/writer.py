"""Write a data.mdb that Caffe can open."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from threading import Event, Lock

import lmdb

from caffedb._util.staging import flush
from caffedb._util.threads import Pool, Task

DATA_NAME = "data.mdb"
_SLACK = 1 << 20


class LmdbWriter:
    """Write an LMDB so that what was stored at a `sync`, or before opening, survives a power cut.

    Later commits reuse pages, so each must then wait for the disk. Until then there is nothing to
    protect, and the disk works alongside.
    """

    def __init__(self, directory: Path) -> None:
        self._directory, self._data = directory, directory / DATA_NAME
        self._committer, self._flusher = Pool(1, "caffedb-commit"), Pool(1, "caffedb-flush")
        self._commit: Task[None] | None = None
        self._flush: Task[None] | None = None
        self._in_transaction = Lock()
        self._has_durable_records = self._data.exists()
        with self._after_commit():
            self._environment = self._open()

    def put(self, keys: list[bytes], values: list[bytes], size: int, *, append: bool) -> None:
        """Store new keys. `append` promises that they ascend from the last key stored.

        The commit runs on a thread while the caller makes more records, so its failure is
        raised by the next call.
        """
        with self._after_commit():
            if not self._has_durable_records:
                # Keep the disk busy, so that little is left for `sync`.
                if self._flush is None or self._flush.is_done:
                    self._await_flush()
                    self._flush = self._flusher.submit(partial(flush, self._data))
            elif not self._environment.flags()["sync"]:
                self._environment.close()
                self._environment = self._open()
            copied = Event()

            def commit() -> None:
                try:
                    self._transact(keys, values, size, append, copied)
                finally:
                    copied.set()

            self._commit = self._committer.submit(commit)
            copied.wait()  # Copying needs the interpreter, and committing leaves it free.

    def __contains__(self, key: bytes) -> bool:
        with self._after_commit(), self._environment.begin(buffers=True) as transaction:
            return transaction.get(key) is not None

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        with self._after_commit(), self._environment.begin() as transaction:
            yield from transaction.cursor()

    def truncate(self, count: int) -> None:
        """Delete all records after the first `count`."""
        environment = self._environment
        with self._after_commit():
            environment.set_mapsize(self._used() + 64 * _SLACK)
            while surplus := max(0, environment.stat()["entries"] - count):
                with environment.begin(write=True, buffers=True) as transaction:
                    cursor = transaction.cursor()
                    for _ in range(min(surplus, 4096)):
                        cursor.last()
                        cursor.delete()

    def sync(self) -> None:
        with self._after_commit():
            self._environment.sync(True)
            self._await_flush()
            self._has_durable_records = True

    def finish(self) -> int:
        """Close, and return the number of the last transaction.

        It cuts off the rest of the map, to whose size Windows extends the file.
        """
        used, transaction = self._used(), int(self._environment.info()["last_txnid"])
        self.close()
        if self._data.stat().st_size > used:
            os.truncate(self._data, used)
        return transaction

    @property
    def owns_current_thread(self) -> bool:
        return self._committer.owns_current_thread or self._flusher.owns_current_thread

    def close(self) -> None:
        self._committer.close()
        self._flusher.close()
        with self._in_transaction:  # Ctrl-C can hide a starting thread from its pool.
            self._environment.close()

    def _open(self) -> "lmdb.Environment":
        return lmdb.open(
            os.fsencode(self._directory),
            # The size is stored in the file, and a huge one fails Caffe under a memory limit.
            map_size=_SLACK,
            # The environment can make LMDB 1.0's format the default, which Caffe cannot open.
            lib_version=0,
            create=False,  # On Windows, py-lmdb's mkdir garbles a name that is not ASCII.
            mode=0o666,
            sync=self._has_durable_records,
            metasync=False,  # A power cut can then undo the last commit, but damages none.
            lock=False,  # The staging directory is ours alone.
        )

    def _await_flush(self) -> None:
        if self._flush:
            self._flush.result()  # The system may report a failed write only once.

    def _used(self) -> int:
        return (self._environment.info()["last_pgno"] + 1) * self._environment.stat()["psize"]

    def _transact(
        self, keys: list[bytes], values: list[bytes], size: int, append: bool, copied: Event
    ) -> None:
        """Commit the records on this one thread. If they fill the map, grow it and start again."""
        room = 2 * size + _SLACK
        while True:
            with self._in_transaction, suppress(lmdb.MapFullError):
                needed = self._used() + room
                if needed > self._environment.info()["map_size"]:
                    self._environment.set_mapsize((needed * 5 // 4 // _SLACK + 1) * _SLACK)
                with self._environment.begin(write=True) as transaction:
                    pairs = zip(keys, values, strict=True)
                    _, added = transaction.cursor().putmulti(pairs, overwrite=False, append=append)
                    if added != len(keys):  # LMDB drops such keys without a word.
                        raise OSError(errno.EINVAL, "some keys were repeated or out of order")
                    copied.set()
                return
            room *= 2

    @contextmanager
    def _after_commit(self) -> Iterator[None]:
        """Wait for the commit under way, and turn LMDB's errors into the system's."""
        try:
            if self._commit:
                self._commit.result()  # A failure stays, so that nothing is stored after the gap.
            yield
        except lmdb.Error as error:
            # LMDB reports any short write as an I/O error. Writing once more gives the real cause.
            with TemporaryFile(dir=self._directory) as probe:
                probe.seek(self._data.stat().st_size if self._data.exists() else 0)
                probe.write(bytes(_SLACK))
                probe.flush()
            raise OSError(max(error.code, 0) or errno.EIO, str(error)) from error
