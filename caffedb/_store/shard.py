"""The plain databases behind a path: one, or several whose sidecars bind them together."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from caffedb._format.arrays import as_indices
from caffedb._format.encode import RecordKind
from caffedb._format.gather import outline
from caffedb._store.directory import (
    LEVELDB_FILE,
    SIDECAR_NAME,
    database_files,
    holds_database,
    holds_lmdb,
    holds_plain_database,
    shard_name,
    shards_in,
)
from caffedb._store.leveldb import import_leveldb
from caffedb._store.lmdb.reader import LmdbFile
from caffedb._store.lmdb.writer import DATA_NAME
from caffedb._store.sidecar import Checksums, Sidecar, read_sidecar
from caffedb._targets.meaning import Meaning
from caffedb._targets.storing import form_of
from caffedb._util.digest import digest_of
from caffedb._util.files import file_version, reading, visible_entries
from caffedb._util.staging import is_being_replaced, staging_directory
from caffedb._util.wording import placed, quoted, some_of
from caffedb.datum import is_annotated, kind_of, parse_datum
from caffedb.errors import DataError, NotFoundError
from caffedb.proto.datum_pb2 import Datum

_SAMPLED = 64
_ATTEMPTS, _PAUSE_SECONDS = 200, 0.01
_DECODED_BYTES = 128 << 10  # A guess, for an encoded record.


@dataclass(frozen=True)
class Shard:
    """One plain Caffe database."""

    path: Path
    files: list[Path]
    """What no output may replace."""
    version: tuple[int, int]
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
            f"{self.path}: ignoring {some_of([quoted(key) for key in keys])}: not records, "
            "so Caffe would abort on these foreign keys; `caffedb copy` leaves them out"
        )

    def place(self, position: int) -> str:
        return f"{self.path}, key {quoted(self.file.key(position))}"

    def datum(self, position: int) -> Datum:
        value = self.file.value(position)
        try:
            return parse_datum(value)
        except DataError as error:
            raise placed(self.place(position), error) from None

    def label_and_kind(self, position: int) -> tuple[int, RecordKind | None]:
        """From the record's two ends, unless it is unusual. An encoded one has no kind."""
        if found := outline(self.file.view(position)):
            self.file.check_unchanged()
            shape, _, label = found
            return label, RecordKind(shape, is_float=False) if shape else None
        if self.file.has_large_records:
            self.file.ask_for_one(position)
        datum = self.datum(position)
        return datum.label, kind_of(datum)

    @cached_property
    def _first(self) -> tuple[int, RecordKind | None] | None:
        """Of the first record, if it is valid. Its fault is reported when it is read."""
        if self.file.count:
            with suppress(DataError):
                self.file.ask_for_ends(as_indices([0]))
                return self.label_and_kind(0)
        return None

    @property
    def starts_encoded(self) -> bool:
        return self._first is not None and self.kind is None

    @property
    def meaning(self) -> Meaning:
        return self.sidecar.meaning if self.sidecar else Meaning()

    @property
    def starts_with_boxes(self) -> bool:
        return self._first is not None and is_annotated(self.file.view(0))

    def form(self, decode: str = "native") -> RecordKind | None:
        """The kind of the first valid record. An encoded one is given as it decodes."""
        if self.kind:
            return self.kind
        for position in range(min(self.file.count, _SAMPLED)):
            with suppress(DataError):
                return form_of(self.file.value(position), decode)
        return None

    @property
    def is_replaced(self) -> bool:
        """Whether another build has taken the place of its files since they were opened."""
        if self.file.path in self.files:
            return file_version(self.file.path) != self.version
        return _leveldb_version(database_files(self.files[0].parent)) != self.version

    @property
    def content_digest(self) -> str:
        """From the checksums, or without them from records spread over the database."""
        if self.sidecar:
            return digest_of(self.sidecar.checksums)
        file = self.file
        sample = {*range(0, file.count, file.count // _SAMPLED + 1), *range(file.count)[-1:]}
        file.ask_for(as_indices(sorted(sample)))
        checksums = Checksums((file.key(i), file.value(i)) for i in sorted(sample))
        return digest_of((file.count, checksums.digests()))

    @cached_property
    def kind(self) -> RecordKind | None:
        """How the records are expected to be stored: as the first is. None if it is encoded."""
        return None if self._first is None else self._first[1]

    @property
    def record_bytes(self) -> int:
        """About what a record takes once it is read."""
        expected = self.kind.payload_size + 64 if self.kind else _DECODED_BYTES
        # Pages waste some room. Far beyond that, the first record is not typical.
        stored = self.file.bytes_in_use // max(self.file.count, 1)
        return stored if stored > 4 * expected else expected


def open_shards(path: Path) -> list[Shard]:
    """The shards and sidecars of one build, even while another takes its place."""
    directory = path.parent if path.name == DATA_NAME else path
    for _ in range(_ATTEMPTS):
        with ExitStack() as stack:
            with suppress(OSError, AttributeError):  # Windows cannot open a folder.
                # While it is open, no later folder can be given its number.
                stack.callback(os.close, os.open(directory, os.O_RDONLY | os.O_DIRECTORY))
            before = _identity(directory)
            if before is None and is_being_replaced(directory):
                time.sleep(_PAUSE_SECONDS)
                continue
            try:
                shards = _open_shards(path)
            except Exception:  # A folder that changes under us can cause any.
                if _identity(directory) == before:
                    raise
            else:
                if _identity(directory) == before:
                    return shards
    if _identity(directory) is None:
        raise NotFoundError(
            f"{path}: a job was stopped while replacing it, and left it in "
            f"{staging_directory(directory)}; run that job again"
        )
    raise DataError(f"{path} is replaced faster than it can be opened; wait for the job writing it")


def _identity(directory: Path) -> tuple[int, int] | None:
    try:
        status = directory.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _open_shards(path: Path) -> list[Shard]:
    with reading(path):
        path.stat()
        if not path.is_dir() and path.name != DATA_NAME:
            return [Shard(path, [path], file_version(path), LmdbFile(path))]
        directory = path if path.is_dir() else path.parent
        os.listdir(directory)  # So that a lack of permission is reported as that.
        if holds_plain_database(directory):
            return [_open_shard(path, directory)]
        if found := shards_in(path):
            shards = [_open_shard(each, each) for each in found if holds_plain_database(each)]
            _check_shards(path, found, {shard.path.name: shard.sidecar for shard in shards})
            return shards
        nearby = [path / name for name, _ in visible_entries(path) if holds_database(path / name)]
    hint = f"did you mean {some_of(nearby, 3, ' or ')}?" if nearby else "`caffedb build` makes one"
    raise NotFoundError(f"{path}: this folder is not a database, as it has no {DATA_NAME}; {hint}")


def _open_shard(path: Path, directory: Path) -> Shard:
    files = database_files(directory)
    if holds_lmdb(directory):
        shard = Shard(
            path, files, file_version(directory / DATA_NAME), LmdbFile(directory / DATA_NAME)
        )
    else:
        shard = Shard(path, files, _leveldb_version(files), import_leveldb(directory))
    try:
        sidecar = read_sidecar(directory)
    except DataError as error:
        return replace(shard, sidecar_fault=str(error))
    if sidecar is not None and sidecar.count != shard.file.count:
        fault = (
            f"{path}: {SIDECAR_NAME} counts {sidecar.count:,} records, "
            f"but the database has {shard.file.count:,}, so some were lost or added"
        )
        return replace(shard, sidecar_fault=fault)
    return replace(shard, sidecar=sidecar)


def _leveldb_version(files: Sequence[Path]) -> tuple[int, int]:
    versions = [file_version(file) for file in files if LEVELDB_FILE.fullmatch(file.name)]
    return sum(size for size, _ in versions), max((changed for _, changed in versions), default=0)


def _check_shards(
    directory: Path, folders: Sequence[Path], opened: Mapping[str, Sidecar | None]
) -> None:
    """Raise if one is missing, misplaced, or from another build."""
    claims = {name: sidecar for name, sidecar in opened.items() if sidecar and sidecar.shard}
    total = max([int(folders[-1].name[-5:]) + 1, *(s.shard[1] for s in claims.values() if s.shard)])
    if missing := sorted(set(map(shard_name, range(total))) - opened.keys()):
        raise DataError(
            f"{directory} is missing {some_of(missing)} of its {total} shards; copy it again, "
            "or name the shards that you want one by one"
        )
    for name, sidecar in claims.items():
        is_stranger = sidecar.siblings != next(iter(claims.values())).siblings
        if is_stranger or sidecar.shard != (int(name[-5:]), total):
            raise DataError(
                f"{directory}: {name} was renamed, or is not from the same build as the other "
                "shards; copy the database again"
            )
