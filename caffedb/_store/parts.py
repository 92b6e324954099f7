"""Finding the LMDB files behind a path."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from caffedb._digest import digest_of
from caffedb._files import file_stamp, reading, visible_entries
from caffedb._messages import quoted, some_of
from caffedb._rows import Layout
from caffedb._store.checksums import Checksums
from caffedb._store.directory import (
    DATA_NAME,
    LEVELDB_FILE,
    SIDECAR_NAME,
    database_files,
    holds_database,
    holds_lmdb,
    holds_plain_database,
    shards_in,
)
from caffedb._store.lmdb_pages import LMDB_MAGIC
from caffedb._store.lmdb_reader import LmdbFile
from caffedb._store.shards import check_shards
from caffedb._store.sidecar import Sidecar, read_sidecar
from caffedb.datum import layout_of, parse_datum
from caffedb.errors import DataError, NotFoundError
from caffedb.proto.datum_pb2 import Datum

_SAMPLED = 64
_DECODED_BYTES = 128 << 10  # A guess, for an encoded record.


@dataclass(frozen=True)
class Part:
    """One plain Caffe database."""

    path: Path
    files: list[Path]
    """What no output may replace."""
    stamp: tuple[int, int]
    """The size in bytes and the time of the last change."""
    file: LmdbFile
    sidecar: Sidecar | None = None
    sidecar_fault: str | None = None
    """Why the sidecar that is there cannot be used."""

    @property
    def bookkeeping_warning(self) -> str | None:
        if not (keys := self.file.bookkeeping_keys):
            return None
        return (
            f"{self.path}: passing over {some_of([quoted(key) for key in keys])}: not records, "
            "so Caffe would abort on these foreign keys; `caffedb copy` leaves them out"
        )

    def place(self, position: int) -> str:
        return f"{self.path}, key {quoted(self.file.key(position))}"

    def datum(self, position: int) -> Datum:
        value = self.file.value(position)
        try:
            return parse_datum(value)
        except DataError as error:
            raise DataError(f"{self.place(position)}: {error}") from None

    @cached_property
    def first(self) -> Datum | None:
        """The first record, if it is sound. Its fault is reported when it is read."""
        try:
            return self.datum(0) if self.file.count else None
        except DataError:
            return None

    @property
    def fingerprint(self) -> str:
        """From the checksums, or without them from records spread over the database."""
        if self.sidecar:
            return digest_of(self.sidecar.checksums)
        file = self.file
        sample = {*range(0, file.count, file.count // _SAMPLED + 1), *range(file.count)[-1:]}
        checksums = Checksums()
        checksums.add_items((file.key(i), file.value(i)) for i in sorted(sample))
        return digest_of((file.count, checksums.digests()))

    @cached_property
    def layout(self) -> Layout | None:
        """The layout that the records are expected to share."""
        return None if self.first is None else layout_of(self.first)

    @property
    def record_bytes(self) -> int:
        """About what a record takes once it is read."""
        expected = self.layout.payload_size + 64 if self.layout else _DECODED_BYTES
        # Pages waste some room. Far beyond that, the first record is not typical.
        stored = self.file.bytes_in_use // max(self.file.count, 1)
        return stored if stored > 4 * expected else expected


def is_database(path: Path) -> bool:
    """Whether `path` should be opened as a database rather than as a mean file."""
    with reading(path):
        if not path.is_file() or path.suffix == ".mdb":
            return True
        with path.open("rb") as file:
            return LMDB_MAGIC in file.read(32)


def open_parts(path: Path) -> list[Part]:
    with reading(path):
        path.stat()
        if not path.is_dir() and path.name != DATA_NAME:
            return [Part(path, [path], file_stamp(path), LmdbFile(path))]
        directory = path if path.is_dir() else path.parent
        os.listdir(directory)  # So that a lack of permission is reported as that.
        if holds_plain_database(directory):
            return [_open_part(path, directory)]
        if found := shards_in(path):
            shards = [shard for shard in found if holds_plain_database(shard)]
            parts = [_open_part(shard, shard) for shard in shards]
            check_shards(path, found, {part.path.name: part.sidecar for part in parts})
            return parts
        nearby = [path / name for name, _ in visible_entries(path) if holds_database(path / name)]
    hint = f"did you mean {some_of(nearby, 3, ' or ')}?" if nearby else "`caffedb build` makes one"
    raise NotFoundError(f"{path}: this folder is not a database, as it has no {DATA_NAME}; {hint}")


def _open_part(path: Path, directory: Path) -> Part:
    files = database_files(directory)
    if holds_lmdb(directory):
        part = Part(path, files, file_stamp(directory / DATA_NAME), LmdbFile(directory / DATA_NAME))
    else:
        from caffedb._store.leveldb import import_leveldb

        stamps = [file_stamp(file) for file in files if LEVELDB_FILE.fullmatch(file.name)]
        stamp = sum(size for size, _ in stamps), max(time for _, time in stamps)
        part = Part(path, files, stamp, import_leveldb(directory))
    try:
        sidecar = read_sidecar(directory)
    except DataError as error:
        return replace(part, sidecar_fault=str(error))
    if sidecar is not None and sidecar.count != part.file.count:
        fault = (
            f"{path}: {SIDECAR_NAME} counts {sidecar.count:,} records, "
            f"but the database has {part.file.count:,}, so some were lost or added"
        )
        return replace(part, sidecar_fault=fault)
    return replace(part, sidecar=sidecar)
