"""Open and check the plain databases behind a path: one, or the shards of one build."""

import os
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import numpy as np
from xxhash import xxh3_64

from caffedb._format.arrays import Indices, as_indices
from caffedb._format.encode import RecordKind
from caffedb._format.gather import match, parse_ends
from caffedb._format.spans import LARGE_BYTES
from caffedb._store.checksums import (
    BLOCK_RECORDS,
    Checksums,
    Manifest,
    ends_of_large,
    record_checksums,
)
from caffedb._store.directory import (
    LEVELDB_FILE,
    MANIFEST_NAME,
    SIDECAR_NAME,
    database_files,
    holds_database,
    holds_lmdb,
    holds_plain_database,
    shard_name,
    shards_in,
)
from caffedb._store.keys import number_widths, repeats_a_number, running_width, unpadded_warning
from caffedb._store.leveldb import import_leveldb
from caffedb._store.lmdb.reader import LmdbFile, structure_faults
from caffedb._store.lmdb.writer import DATA_NAME
from caffedb._store.sidecar import Lineage, Sidecar, read_sidecar
from caffedb._util.files import file_version, reading, version_in, visible_entries
from caffedb._util.persistence import digest_of
from caffedb._util.staging import is_being_replaced, staging_directory
from caffedb._util.threads import ranges_of
from caffedb._util.wording import names_flags, placed, quoted, some_of
from caffedb.datum import form_of, kind_of, parse_datum
from caffedb.errors import DataError, NotFoundError
from caffedb.proto.datum_pb2 import Datum

_SAMPLED, _RECORDS_AT_ONCE = 64, 4096
_COPIED_IN_A_SECOND = 20e9  # More bytes than any machine manages.
_ATTEMPTS, _PAUSE_SECONDS = 200, 0.01
_DECODED_BYTES = 128 << 10  # A guess, for an encoded record.
_FEW_OF_A_BLOCK = 4  # So few records are quicker to check whole than by their block's ends.


@dataclass(eq=False)
class Shard:
    """A shard is one plain Caffe database."""

    path: Path
    files: list[Path]
    """The files that no output may replace."""
    version: tuple[int, int]
    """The size in bytes and the time of the last change."""
    file: LmdbFile
    sidecar: Sidecar | None = None
    manifest: Manifest | None = None
    outdated: str | None = None
    """Why the checksums that are there no longer apply."""
    is_miscounted: bool = False
    """Whether that may be damage, since nothing shows that a program committed to it."""
    _damaged_blocks: dict[int, bool] = field(default_factory=dict)
    _intact_ends: dict[int, bool] = field(default_factory=dict)
    _requests: Counter[int] = field(default_factory=Counter)
    """For each block, the number of records whose ends have been asked for."""

    def __post_init__(self) -> None:
        self._data = os.path.abspath(self.file.path)
        self._status, self._next_stat = _stat(self._data), 0.0
        # A look at each small batch would show, and the file is not written over in less time.
        self._pause = min(50e-6 + self.version[0] / _COPIED_IN_A_SECOND, 1e-3)

    def close(self) -> None:
        self.file.close()
        if self.manifest:
            self.manifest.close()

    @property
    def database(self) -> Path:
        """The path that messages give for the whole database, of which this may be a part."""
        is_a_part = self.sidecar and self.sidecar.shard and self.path.parent.name
        return self.path.parent if is_a_part else self.path

    @property
    def block_checksums(self) -> tuple[str, ...] | None:
        return self.sidecar.checksums if self.sidecar else None

    @property
    def foreign_keys_warning(self) -> str | None:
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

    def label_and_kind(self, position: int, checked: bool = False) -> tuple[int, RecordKind | None]:
        """Return a record's label and kind (None if encoded), from its two ends if possible.

        An unusual record is read whole. If it is to be `checked`, its checksum must then match.
        """
        if parsed := parse_ends(self.file.view(position)):
            self.file.check_unchanged()
            shape, _, label = parsed
            return label, RecordKind(shape, is_float=False) if shape else None
        if self.file.has_large_records:
            self.file.prefetch_one(position)
        if checked and not self.is_intact(position, by_blocks=False):
            raise self._mismatch(position)
        datum = self.datum(position)
        return datum.label, kind_of(datum)

    @cached_property
    def _first(self) -> tuple[int, RecordKind | None] | None:
        """The first record's label and kind, if it is valid. A fault is reported on reading."""
        if self.file.count:
            with suppress(DataError):
                self.file.prefetch_ends(as_indices([0]))
                return self.label_and_kind(0)
        return None

    @cached_property
    def kind(self) -> RecordKind | None:
        """The kind of the first record, which the others are expected to share. None if encoded."""
        return None if self._first is None else self._first[1]

    @property
    def starts_encoded(self) -> bool:
        return self._first is not None and self.kind is None

    @cached_property
    def colour_forms(self) -> set[bool]:
        """The ways its colour records are stored (True is encoded). The first may settle it."""
        if self.starts_encoded or (self.kind and self.kind.shape[0] == 3):
            return {self.starts_encoded}
        kinds = (kind for _, unusual in self.scan_ends() for kind in unusual)
        return {kind is None for kind in kinds if kind is None or kind.shape[0] == 3}

    def scan_ends(self) -> Iterator[tuple[Indices, list[RecordKind | None]]]:
        """Yield the labels of the valid records, with the kinds of those unlike the first."""
        for positions in self.pieces():
            self.file.prefetch_ends(positions)
            matched = self.kind and match(self.kind, self.file.spans(positions))
            if matched:
                yield matched.labels[matched.is_plain], []
            for position in (positions[~matched.is_plain] if matched else positions).tolist():
                with suppress(DataError):  # A record's fault is reported when it is read.
                    label, kind = self.label_and_kind(position)
                    yield np.array([label]), [kind]

    def pieces(self) -> Iterator[Indices]:
        return map(as_indices, ranges_of(range(self.file.count), _RECORDS_AT_ONCE))

    def check_unchanged(self) -> None:
        """Raise if the file was committed to, or if its time shows that it was written over."""
        if (now := time.perf_counter()) > self._next_stat:
            old, new = self._status, _stat(self._data)
            # A file that is moved or removed stays as it was for those that have it open.
            if old and new and new.st_ino == old.st_ino and version_in(new) != version_in(old):
                # Checksums can tell for certain whether the content is still the same.
                if new.st_size != old.st_size or not (self.manifest or _was_touched(old, new)):
                    raise self.file.written_to()
                if self.manifest:
                    self.manifest.forget()
                    self._intact_ends.clear()
                self._status = new
            self._next_stat = now + self._pause
        self.file.check_unchanged()

    def is_intact(self, position: int, *, by_blocks: bool) -> bool:
        """Check one record quickly. False means that only `damage` can tell."""
        self.check_unchanged()
        if (manifest := self.manifest) is None:
            return not by_blocks
        return manifest.has_matched(position) or manifest.matches(
            position, self.file.key(position), self.file.view(position)
        )

    def damage(self, positions: Indices, *, by_blocks: bool) -> dict[int, DataError]:
        """Return the error of each of these records that does not match its checksum.

        Where there is no manifest, `by_blocks` has their blocks read and checked.
        """
        self.check_unchanged()
        if (manifest := self.manifest) is None:
            return self.damage_by_blocks(positions) if by_blocks else {}
        if manifest.all_match or not len(new := manifest.unchecked(positions)):
            return {}
        actual = record_checksums(self.file.keys(new), self.file.spans(new).views())
        return {position: self._mismatch(position) for position in manifest.mismatches(new, actual)}

    def _mismatch(self, position: int) -> DataError:
        in_batches = "" if names_flags() else ", or in batches with skip_bad=True"
        return DataError(
            f"{self.place(position)}: the record does not match its checksum, so it has been "
            "damaged; fetch the database again, or leave the record out with "
            f"`caffedb copy --skip-bad`{in_batches}"
        )

    def check_ends(self, positions: Indices) -> None:
        """Prefetch these records' ends, and raise if a key, a shape or a label is damaged.

        A large record is read whole only if its block's end checksum does not vouch for it.
        """
        self.check_unchanged()
        self.file.prefetch_ends(positions)
        if self.manifest is None or self.manifest.all_match:
            return
        blocks = positions // BLOCK_RECORDS
        is_read_whole = self.file.spans(positions).sizes < LARGE_BYTES
        for block, count in Counter(blocks[~is_read_whole].tolist()).items():
            if not self._ends_vouch_for(block, count):
                is_read_whole |= blocks == block
        if len(unchecked := self.manifest.unchecked(positions[is_read_whole])):
            self.file.prefetch(unchecked)
            for error in self.damage(unchecked, by_blocks=False).values():
                raise error

    def _ends_vouch_for(self, block: int, count: int) -> bool:
        """Return whether `count` more large records of this block need not be read whole."""
        if not (self.sidecar and self.sidecar.end_checksums):
            return True  # An earlier release recorded none, and reading all pixels is too slow.
        self._requests[block] += count
        if block not in self._intact_ends and self._requests[block] > _FEW_OF_A_BLOCK:
            positions = as_indices(self._block(block))
            self.file.prefetch_ends(positions)
            ends = ends_of_large(self.file.keys(positions), self.file.spans(positions).views())
            expected = self.sidecar.end_checksums[block : block + 1]
            self._intact_ends[block] = expected == (xxh3_64(ends).hexdigest(),)
        return self._intact_ends.get(block, False)

    def _block(self, number: int) -> range:
        return range(self.file.count)[number * BLOCK_RECORDS :][:BLOCK_RECORDS]

    def structure_faults(self) -> list[str]:
        """Return what is wrong with the LMDB's pages. A LevelDB was checked on import."""
        return structure_faults(self.file.path) if self.file.path in self.files else []

    def damage_by_blocks(self, positions: Indices) -> dict[int, DataError]:
        file, expected, faults = self.file, self.block_checksums or (), dict[int, DataError]()
        for block in np.unique(positions // BLOCK_RECORDS).tolist() if expected else ():
            records = self._block(block)
            if block not in self._damaged_blocks:
                actual = Checksums()
                for piece in ranges_of(records, max(1, (4 << 20) // self.record_bytes)):
                    actual.add(file.keys(as_indices(piece)), list(file.spans(as_indices(piece))))
                self._damaged_blocks[block] = actual.of_blocks() != (expected[block],)
            if self._damaged_blocks[block]:
                first, last = (quoted(file.key(record)) for record in (records[0], records[-1]))
                error = DataError(
                    f"{self.path}: the checksum of keys {first} to {last} (records {records[0]} "
                    f"to {records[-1]}) does not match, so one of them has changed since the "
                    "build; fetch the database again, or leave them out with `caffedb copy "
                    f"--skip-bad`. If the change was meant, remove {SIDECAR_NAME}, which also "
                    "holds the names and the channel order"
                )
                faults |= dict.fromkeys(records, error)
        return faults

    def form(self, decode: str = "native") -> RecordKind | None:
        """Return the kind of the first valid record. An encoded one is given as it decodes."""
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
        """A digest of the checksums, or without them of records spread over the database."""
        if self.block_checksums is not None:
            return digest_of(self.block_checksums)
        file = self.file
        sample = {*range(0, file.count, file.count // _SAMPLED + 1), *range(file.count)[-1:]}
        file.prefetch(as_indices(sorted(sample)))
        checksums = Checksums((file.key(i), file.value(i)) for i in sorted(sample))
        return digest_of((file.count, checksums.of_blocks()))

    @property
    def record_bytes(self) -> int:
        """The approximate size of a record once it is read."""
        expected = self.kind.payload_size + 64 if self.kind else _DECODED_BYTES
        # Pages waste some room. Far beyond that, the first record is not typical.
        stored = self.file.bytes_in_use // max(self.file.count, 1)
        return stored if stored > 4 * expected else expected


@dataclass(frozen=True, eq=False)
class ShardSet:
    """A shard set holds the shards of one database, and what its keys tell."""

    path: Path
    shards: Sequence[Shard]

    @property
    def lineage(self) -> Lineage:
        sidecar = self.shards[0].sidecar
        return sidecar.pair if sidecar else Lineage()

    @property
    def count(self) -> int:
        return sum(shard.file.count for shard in self.shards)

    @property
    def has_gaps(self) -> bool:
        """Whether the last key differs from the number of the last record."""
        files = [shard.file for shard in self.shards if shard.file.count]
        last = b"%d" % (self.count - 1)
        return bool(files) and files[-1].last_key().lstrip(b"0") != last.lstrip(b"0")

    @cached_property
    def running_width(self) -> int:
        first, widths, repeats = b"", set(), False
        for keys in self._keys():
            first, repeats = first or keys[0], repeats or repeats_a_number(keys)
            widths |= number_widths(keys)
        return running_width(first, widths, repeats=repeats)

    @cached_property
    def unpadded_keys_warning(self) -> str | None:
        warning = next(filter(None, map(unpadded_warning, self._keys())), None)
        return warning and f"{self.path}: {warning}"

    def _keys(self) -> Iterator[list[bytes]]:
        """Yield all keys, in lists that overlap by one."""
        keys: list[bytes] = []
        for shard in self.shards:
            for positions in shard.pieces():
                yield (keys := keys[-1:] + shard.file.keys(positions))


def _was_touched(old: os.stat_result, new: os.stat_result) -> bool:
    """Detect `touch`, which alone moves all three times of a file to the same new one."""
    return old.st_atime_ns != new.st_atime_ns == new.st_mtime_ns == new.st_ctime_ns


def open_shards(path: Path) -> list[Shard]:
    """Open the shards and sidecars of one build, even while another takes its place."""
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


def _stat(path: str | Path) -> os.stat_result | None:
    try:
        return os.stat(path)
    except OSError:
        return None


def _identity(directory: Path) -> tuple[int, int] | None:
    return (status.st_dev, status.st_ino) if (status := _stat(directory)) else None


def _open_shards(path: Path) -> list[Shard]:
    with reading(path):
        path.stat()
        if not path.is_dir() and path.name != DATA_NAME:
            return [Shard(path, [path], file_version(path), LmdbFile(path))]
        directory = path if path.is_dir() else path.parent
        os.listdir(directory)  # So that a lack of permission is reported as that.
        if holds_plain_database(directory):
            return [_open_shard(path, directory)]
        if folders := shards_in(path):
            shards = [
                _open_shard(folder, folder) for folder in folders if holds_plain_database(folder)
            ]
            _check_shards(path, folders, {shard.path.name: shard.sidecar for shard in shards})
            return shards
        nearby = [path / name for name, _ in visible_entries(path) if holds_database(path / name)]
    hint = f"did you mean {some_of(nearby, 3, ' or ')}?" if nearby else "`caffedb build` makes one"
    raise NotFoundError(f"{path}: this folder is not a database, as it has no {DATA_NAME}; {hint}")


def _open_shard(path: Path, directory: Path) -> Shard:
    files, data, sidecar = database_files(directory), directory / DATA_NAME, read_sidecar(directory)
    manifest_path = directory / MANIFEST_NAME
    if holds_lmdb(directory):
        version, file = file_version(data), LmdbFile(data)
        manifest = Manifest(manifest_path) if manifest_path in files else None
    else:
        version, file, manifest = _leveldb_version(files), import_leveldb(directory), None
    counts = {source.count for source in (sidecar, manifest) if source}
    if manifest and manifest.transaction < file.transaction:
        outdated = "another program has written to it since it was built"
    elif counts <= {file.count}:
        return Shard(path, files, version, file, sidecar, manifest)
    else:
        outdated = (
            f"it was built with {max(counts - {file.count}):,} records, but has {file.count:,}, so "
            "some were lost or added"
        )
        if manifest:
            raise DataError(
                f"{path}: {outdated}; copy it again, or if that was meant, delete {MANIFEST_NAME}"
            )
    sidecar = sidecar and replace(sidecar, checksums=None)
    return Shard(path, files, version, file, sidecar, None, outdated, is_miscounted=not manifest)


def _leveldb_version(files: Sequence[Path]) -> tuple[int, int]:
    versions = [file_version(file) for file in files if LEVELDB_FILE.fullmatch(file.name)]
    return sum(size for size, _ in versions), max((changed for _, changed in versions), default=0)


def _check_shards(
    directory: Path, folders: Sequence[Path], opened: Mapping[str, Sidecar | None]
) -> None:
    """Raise if a shard is missing, misplaced, or from another build."""
    claims = {name: sidecar for name, sidecar in opened.items() if sidecar and sidecar.shard}
    total = max([int(folders[-1].name[-5:]) + 1, *(s.shard[1] for s in claims.values() if s.shard)])
    if missing := sorted(set(map(shard_name, range(total))) - opened.keys()):
        raise DataError(
            f"{directory} is missing {some_of(missing)} of its {total} shards; copy it again, "
            "or name the shards that you want one by one"
        )
    for name, sidecar in claims.items():
        is_foreign = sidecar.siblings != next(iter(claims.values())).siblings
        if is_foreign or sidecar.shard != (int(name[-5:]), total):
            raise DataError(
                f"{directory}: {name} was renamed, or is not from the same build as the other "
                "shards; copy the database again"
            )
