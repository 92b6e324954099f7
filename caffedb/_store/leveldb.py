"""Write LevelDB, Caffe's other backend, and read it by importing it into a scratch LMDB."""

import errno
import os
import re
import shutil
import struct
import tempfile
import weakref
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO

from caffedb._store.directory import LEVELDB_FILE
from caffedb._store.keys import MAX_KEY_BYTES
from caffedb._store.lmdb.reader import LmdbFile
from caffedb._store.lmdb.writer import DATA_NAME, LmdbWriter
from caffedb._util.files import reading, scratch_space
from caffedb._util.imports import require
from caffedb.errors import DataError

_IMPORT_BYTES = 8 << 20
_LOG_BLOCK, _LOG_HEADER = 1 << 15, struct.Struct("<4xHB")
_FULL, _FIRST, _MIDDLE = 1, 2, 3  # Which piece of a write an entry of the log is.


class LevelDbWriter:
    def __init__(self, directory: Path) -> None:
        with self._translating():
            # Caffe's LevelDB may lack Snappy, and then cannot read compressed tables.
            self._db = require("plyvel").DB(
                os.fsencode(directory), create_if_missing=True, compression=None
            )

    def put(self, keys: list[bytes], values: list[bytes], size: int, *, append: bool) -> None:
        with self._translating(), self._db.write_batch(transaction=True, sync=True) as batch:
            for key, value in zip(keys, values, strict=True):
                batch.put(key, value)

    def __contains__(self, key: bytes) -> bool:
        with self._translating():
            return self._db.get(key) is not None

    def items(self) -> Iterator[tuple[bytes, bytes]]:
        with self._translating(), self._db.iterator(verify_checksums=True) as iterator:
            yield from iterator

    def truncate(self, count: int) -> None:
        with self._translating(), self._db.write_batch(sync=True) as batch:
            for key in islice(self._db.iterator(include_value=False), count, None):
                batch.delete(key)

    def sync(self) -> None:
        """Do nothing, since every write is flushed."""

    def close(self) -> None:
        self._db.close()

    finish = close  # It needs no manifest, since LevelDB checks its own blocks.

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except require("plyvel").Error as error:
            # LevelDB gives the system's error as text only.
            codes = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
            code = next((code for code in codes if os.strerror(code) in str(error)), None)
            raise OSError(code or errno.EIO, os.strerror(code) if code else str(error)) from error


def import_leveldb(directory: Path) -> LmdbFile:
    """Copy the records to a scratch LMDB, which is removed when its last reader goes."""
    plyvel = require("plyvel")
    with scratch_space():
        scratch = Path(tempfile.mkdtemp(prefix="caffedb-"))
    try:
        _copy(directory, scratch / "copy")  # Merely opening a LevelDB rewrites its directory.
        with (
            scratch_space(),
            closing(LmdbWriter(scratch)) as writer,
            plyvel.DB(os.fsencode(scratch / "copy"), paranoid_checks=True) as db,
        ):
            _transfer(db.iterator(verify_checksums=True, fill_cache=False), writer, directory)
        file = LmdbFile(scratch / DATA_NAME)
    except plyvel.Error as error:
        cause = re.sub(r"\S*/copy/", "", str(error))
        if os.strerror(errno.ENOSPC) in cause:
            with scratch_space():
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from None
        raise DataError(f"{directory}: the LevelDB is damaged ({cause}); copy it again") from None
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
    if scratch.exists():  # Windows keeps a file for as long as it is mapped.
        weakref.finalize(file, _unmap_and_remove, vars(file), scratch)
    return file


def _unmap_and_remove(attributes: dict[str, object], scratch: Path) -> None:
    attributes.clear()  # A finalizer runs while its object still holds the map.
    shutil.rmtree(scratch, ignore_errors=True)


def _copy(directory: Path, copy: Path) -> None:
    with reading(directory):
        files = [file for file in directory.iterdir() if LEVELDB_FILE.fullmatch(file.name)]
    for file in files:
        with reading(file), file.open("rb") as original, scratch_space():
            copy.mkdir(exist_ok=True)
            with (copy / file.name).open("wb") as duplicate:
                shutil.copyfileobj(original, duplicate)
            if file.suffix == ".log" and not _is_whole_log(original):
                raise DataError(f"{file}: the LevelDB's log is cut short; copy or build it again")


def _is_whole_log(log: BinaryIO) -> bool:
    """Detect a cut log, which LevelDB would take for a crash, and drop a write without a word."""
    size = log.seek(0, os.SEEK_END)
    log.seek(max(0, size - 1) // _LOG_BLOCK * _LOG_BLOCK)
    block, offset, kind = log.read(), 0, _FULL
    while offset + _LOG_HEADER.size <= len(block):
        length, kind = _LOG_HEADER.unpack_from(block, offset)
        offset += _LOG_HEADER.size + length
    is_padded = offset < len(block) == _LOG_BLOCK
    return (offset == len(block) or is_padded) and kind not in (_FIRST, _MIDDLE)


def _transfer(items: Iterator[tuple[bytes, bytes]], writer: LmdbWriter, directory: Path) -> None:
    keys, values, size = [], [], 0
    for key, value in items:
        if not 1 <= len(key) <= MAX_KEY_BYTES:
            raise DataError(f"{directory}: a key of {len(key)} bytes is not within 1 to 511")
        keys.append(key)
        values.append(value)
        size += len(key) + len(value) + 128
        if size >= _IMPORT_BYTES:
            writer.put(keys, values, size, append=True)
            keys, values, size = [], [], 0
    writer.put(keys, values, size, append=True)
    writer.sync()
