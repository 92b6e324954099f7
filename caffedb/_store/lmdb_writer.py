"""Writing a data.mdb that Caffe can open."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import lmdb

_SLACK = 1 << 20


class LmdbWriter:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        with self._translating():
            self._environment = lmdb.open(
                os.fsencode(directory),
                # The size is stored in the file, and a huge one fails Caffe under a memory limit.
                map_size=_SLACK,
                # The environment can make LMDB 1.0's format the default, which Caffe cannot open.
                lib_version=0,
                mode=0o666,
                sync=False,
                lock=False,  # The staging directory is ours alone.
            )

    def put(self, keys: list[bytes], values: list[bytes], size: int, *, append: bool) -> None:
        """Commit new keys. `append` promises that they ascend from the last key stored."""
        room = 2 * size + _SLACK
        with self._translating():
            while not self._try_put(keys, values, room, append=append):
                room *= 2

    def _try_put(self, keys: list[bytes], values: list[bytes], room: int, *, append: bool) -> bool:
        environment = self._environment
        info = environment.info()
        needed = (info["last_pgno"] + 1) * environment.stat()["psize"] + room
        if needed > info["map_size"]:
            environment.set_mapsize((needed + needed // 4) // _SLACK * _SLACK + _SLACK)
        try:
            with environment.begin(write=True) as transaction:
                pairs = zip(keys, values, strict=True)
                _, added = transaction.cursor().putmulti(pairs, overwrite=False, append=append)
                if added != len(keys):  # LMDB drops such keys without a word.
                    raise OSError(errno.EINVAL, "some keys were repeated or out of order")
        except lmdb.MapFullError:
            return False
        return True

    def __contains__(self, key: bytes) -> bool:
        with self._translating(), self._environment.begin(buffers=True) as transaction:
            return transaction.get(key) is not None

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        with self._translating(), self._environment.begin() as transaction:
            yield from transaction.cursor()

    def sync(self) -> None:
        with self._translating():
            self._environment.sync(True)

    def close(self) -> None:
        self._environment.close()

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
