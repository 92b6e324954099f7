"""Find records at any positions over any shards. Nothing here knows what they mean."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from caffedb._format.arrays import Indices, as_indices
from caffedb._format.encode import RecordKind
from caffedb._format.gather import Matched, match
from caffedb._format.spans import LARGE_BYTES, Spans, group_rows
from caffedb._store.keys import name_in_key
from caffedb._store.lmdb.mapping import AccessPattern, cache_bytes, release
from caffedb._store.shard import Shard, ShardSet, open_shards
from caffedb._store.sidecar import Lineage, concatenate_lineages
from caffedb._util.persistence import digest_of
from caffedb._util.threads import ranges_of
from caffedb._util.wording import some_of
from caffedb.errors import DataError
from caffedb.proto.datum_pb2 import Datum

_FEW_SHARDS = 8
_LONG_RUN_BYTES = 2 << 20  # Beside this, what read-ahead takes in excess is little.


@dataclass(frozen=True, eq=False)
class Records:
    """Records are a selection from the shards of one or more databases, in any order."""

    paths: tuple[Path, ...]
    """The databases' absolute paths, for opening them again in another process."""
    databases: tuple[ShardSet, ...]
    selection: range | Indices
    """The record at each position, counted through all shards."""
    checks_blocks: bool = False
    """Whether whole blocks are checked, where records have no checksums of their own."""

    @classmethod
    def open(cls, paths: Sequence[Path]) -> "Records":
        databases = tuple(ShardSet(path, open_shards(path)) for path in paths)
        count = sum(database.count for database in databases)
        return cls(tuple(path.absolute() for path in paths), databases, range(count))

    def __reduce__(self) -> tuple[object, ...]:
        return reopen, (self.paths, self.version, self.selection, self.checks_blocks)

    def __len__(self) -> int:
        return len(self.selection)

    def close(self) -> None:
        """Close the files, after which no view of these records can be read."""
        for shard in self.shards:
            shard.close()

    def subset(self, positions: slice | Indices) -> "Records":
        if isinstance(positions, slice):
            return replace(self, selection=self.selection[positions])
        return replace(self, selection=self._selected(positions))

    def whole(self) -> "Records":
        """Return all the records that the files hold."""
        return replace(self, selection=range(self._stored_count))

    def each_database(self) -> Iterator["Records"]:
        """Yield all the records of each database, whatever is selected."""
        for path, database in zip(self.paths, self.databases, strict=True):
            yield Records((path,), (database,), range(database.count))

    def each_shard(self) -> Iterator["Records"]:
        return map(_records_of, self.shards)

    # The records as a whole.

    @cached_property
    def shards(self) -> tuple[Shard, ...]:
        return tuple(shard for database in self.databases for shard in database.shards)

    @property
    def filled_shards(self) -> Sequence[Shard]:
        """The shards that have records, or else the first."""
        return [shard for shard in self.shards if shard.file.count] or self.shards[:1]

    @property
    def lineage(self) -> Lineage:
        return concatenate_lineages([database.lineage for database in self.databases])

    @property
    def name(self) -> str:
        if len(self.paths) == 1 < len(self.shards):
            return str(self.shards[0].path.parent)
        return some_of([shard.path for shard in self.shards], 3)

    @property
    def is_whole(self) -> bool:
        return isinstance(self.selection, range) and self.selection == range(self._stored_count)

    @property
    def files(self) -> list[Path]:
        """The files that no output may replace."""
        return [file for shard in self.shards for file in shard.files]

    @property
    def size_on_disk(self) -> int:
        return sum(shard.version[0] for shard in self.shards)

    @cached_property
    def version(self) -> str:
        """A digest that changes when any of the files is written to or replaced."""
        return digest_of([(s.version, s.block_checksums) for s in self.shards])

    @property
    def is_replaced(self) -> bool:
        """Whether another build has taken the place of these files since they were opened."""
        return any(shard.is_replaced for shard in self.shards)

    def digest(self, *others: str, decode: str = "native", flips: bool = False) -> str:
        """Return a digest of what is read, wherever the files lie. Loader states store it."""
        contents = [*(shard.content_digest for shard in self.shards), *others]
        return digest_of((contents, self.selection_digest, decode, flips))

    @property
    def head_digest(self) -> str:
        """A digest that names the files' content without building their index, as `digest` may."""
        return digest_of([shard.block_checksums or _first_records(shard) for shard in self.shards])

    @property
    def selection_digest(self) -> range | str:
        if isinstance(self.selection, range):
            return self.selection
        return digest_of(self.selection.astype("<i8").tobytes())

    @cached_property
    def kinds(self) -> set[RecordKind | None]:
        """The kind of each shard's first record. None stands for an encoded one."""
        return {shard.kind for shard in self.shards if shard.file.count}

    @property
    def is_encoded(self) -> bool:
        return None in self.kinds

    def has_any_encoded(self) -> bool:
        """Read the ends of all records, where `is_encoded` goes by each shard's first."""
        return any(None in unusual for shard in self.shards for _, unusual in shard.scan_ends())

    @cached_property
    def record_bytes(self) -> int:
        """The approximate size of a record once it is read."""
        return max((shard.record_bytes for shard in self.shards if shard.file.count), default=1)

    @property
    def image_bytes(self) -> int | None:
        """The approximate size of a raw record, or None if only decoding can tell."""
        return None if self.is_encoded else self.record_bytes

    @property
    def stored_bytes(self) -> int:
        """The average size of a record in the files."""
        return sum(shard.file.bytes_in_use for shard in self.shards) // max(self._stored_count, 1)

    @property
    def has_small_records(self) -> bool:
        return all(kind and kind.payload_size < LARGE_BYTES for kind in self.kinds)

    @property
    def keys_ascend(self) -> bool:
        """Whether the keys ascend. Those of databases that are read side by side may repeat."""
        if isinstance(self.selection, range):
            in_order = self.selection.step > 0
        else:
            in_order = bool((np.diff(self.selection) > 0).all())
        files = [shard.file for shard in self.shards if shard.file.count]
        return in_order and all(a.last_key() < b.key(0) for a, b in pairwise(files))

    @property
    def unpadded_keys_warning(self) -> str | None:
        """The first database's warning about keys that sort out of order. All keys are read."""
        warnings = (database.unpadded_keys_warning for database in self.databases)
        return next(filter(None, warnings), None)

    def records_in(self, size: int) -> int:
        """Return about how many records take `size` bytes once they are read."""
        return max(1, size // self.record_bytes)

    def chunks(self, size: int, start: int = 0) -> Iterator[Indices]:
        """Yield all positions from `start` on, about `size` bytes of records at a time."""
        return self.pieces(self.records_in(size), start)

    def pieces(self, count: int = 65536, start: int = 0) -> Iterator[Indices]:
        """Yield all positions from `start` on, `count` at a time. The default suits keys."""
        return map(as_indices, ranges_of(range(start, len(self)), count))

    def index_all(self) -> None:
        """Build the whole index now, so that forked processes share it."""
        for shard in self.shards:
            shard.file.index_to(shard.file.count)

    # One record.

    def key(self, position: int) -> bytes:
        shard, within = self.locate(position)
        return shard.file.last_key() if within == shard.file.count - 1 else shard.file.key(within)

    def value(self, position: int) -> memoryview:
        """Return a view of the record's value in the file, unchecked."""
        shard, within = self.locate(position)
        return shard.file.view(within)

    def check_one(self, position: int) -> None:
        """Raise if this record does not match its checksum."""
        shard, within = self.locate(position)
        if not shard.is_intact(within, by_blocks=self.checks_blocks):
            self.check(as_indices([position]))

    def datum(self, position: int) -> Datum:
        self.check_one(position)
        shard, within = self.locate(position)
        return shard.datum(within)

    def place(self, position: int) -> str:
        shard, within = self.locate(position)
        return shard.place(within)

    def find(self, key: bytes) -> int | None:
        """Return the first position of the record under `key`, in the first shard that has it."""
        for shard, first in zip(self.shards, self._firsts, strict=True):
            if (within := shard.file.find(key)) is not None:
                position = self._first_among(first + within, first + within + 1)
                if position < len(self):
                    return position
        return None

    def look_up(self, key: bytes) -> tuple["Records", int] | None:
        """Return records that hold `key` and its position there, without the index if possible."""
        if not self.is_whole:
            return None if (position := self.find(key)) is None else (self, position)
        for shard, first in zip(self.shards, self._firsts, strict=True):
            if not shard.file.is_worth_indexing:
                if not (file := shard.file.narrowed_to(key)):
                    continue
                if _matches_by_number(shard, key, file.view(0), first):
                    return _records_of(replace(shard, file=file, manifest=None)), 0
            if (within := shard.file.find(key)) is not None:
                return self, first + within
        return None

    def seek(self, key: bytes) -> int:
        """Return the position of `key`, or else of the first key above it, or else the end."""
        if (exact := self.find(key)) is not None:
            return exact
        # Keys ascend within each shard, whatever they do through the selection.
        return min(
            self._first_among(first + shard.file.rank(key), first + shard.file.count)
            for shard, first in zip(self.shards, self._firsts, strict=True)
        )

    # Many records.

    def keys(self, positions: Indices) -> list[bytes]:
        groups = self.by_shard(positions)
        keys: list[bytes] = []
        for number, _, within in groups:
            keys += self.shards[number].file.keys(within)
        if len(groups) <= 1:
            return keys
        asked = np.concatenate([np.asarray(rows) for _, rows, _ in groups])
        return [keys[row] for row in np.argsort(asked).tolist()]

    def names(self, positions: Indices) -> list[bytes]:
        """Return each key without its running number: a file name, all of the key, or nothing."""
        of_shards = [database.running_width for database in self.databases for _ in database.shards]
        widths = np.empty(len(positions), np.int64)
        for number, rows, _ in self.by_shard(positions):
            widths[rows] = of_shards[number]
        return list(map(name_in_key, self.keys(positions), widths.tolist()))

    def values(self, positions: Indices) -> list[bytes]:
        self.check(positions)
        values = list(self.spans(positions))
        self.check(positions)
        return values

    def are_checked(self) -> bool:
        """Return True if no record needs checking any more. It is quick enough for each batch."""
        if len(shards := self.shards) > _FEW_SHARDS:  # Sorting the rows is quicker than asking all.
            return False
        for shard in shards:
            shard.check_unchanged()
            if not (shard.manifest.all_match if shard.manifest else not self.checks_blocks):
                return False
        return True

    def damage(self, positions: Indices) -> dict[int, DataError]:
        """Return, by row, the errors of the records that do not match their checksums.

        Call it before and after copying from the files. It raises if they were written to.
        """
        faults: dict[int, DataError] = {}
        for number, rows, within in self.by_shard(positions):
            if errors := self.shards[number].damage(within, by_blocks=self.checks_blocks):
                pairs = zip(np.arange(len(positions))[rows].tolist(), within.tolist(), strict=True)
                faults |= {row: errors[at] for row, at in pairs if at in errors}
        return faults

    def check(self, positions: Indices) -> None:
        """Raise the first of the errors that `damage` finds."""
        if not self.are_checked() and (faults := self.damage(positions)):
            raise faults[min(faults)]

    def spans(self, positions: Indices) -> Spans:
        """Return where the values lie, unchecked."""
        if len(self.shards) == 1:
            self.shards[0].check_unchanged()  # Touching a file that was cut ends the process.
            return self.shards[0].file.spans(self._selected(positions))
        starts, sizes, owners = np.empty((3, len(positions)), np.int64)
        for number, rows, within in self.by_shard(positions):
            self.shards[number].check_unchanged()
            spans = self.shards[number].file.spans(within)
            starts[rows], sizes[rows], owners[rows] = spans.starts, spans.sizes, number
        return Spans(self._buffers, starts, sizes, owners)

    @property
    def lookup_size(self) -> int:
        """The number of records over which to spread the cost of finding them."""
        if self.is_encoded:  # Their headers and their boxes take more calls.
            return (16 << 20) // max(self.stored_bytes, 1)
        return self.records_in(min(len(self.shards), _FEW_SHARDS) * (4 << 20))

    def match(self, positions: Indices) -> Matched | None:
        """Match the records with the kind of the first one's shard, if most are of that kind."""
        kind = self.locate(positions.item(0))[0].kind
        return None if kind is None else match(kind, self.spans(positions))

    # Advice to the system, before records are touched.

    def prefetch(self, positions: Indices) -> None:
        """Have just these records read from the disk, unless read-ahead serves them as well."""
        count = len(positions)
        if not (self._needs_prefetch and count and self._access.may_be_cold(count)):
            return
        records = self._selected(positions)
        if (np.diff(records) == 1).all():
            is_sequential = self._access.is_sequential(records.item(0), count)
            if is_sequential or count > self.records_in(_LONG_RUN_BYTES):
                return
        for number, _, within in self.by_shard(positions):
            self.shards[number].file.prefetch(within)

    def prefetch_one(self, position: int) -> None:
        may_be_cold = self._needs_prefetch and self._access.may_be_cold(1)
        if may_be_cold and not self._access.is_sequential(int(self.selection[position]), 1):
            shard, within = self.locate(position)
            shard.file.prefetch_one(within)

    def release_pages(self) -> None:
        """Have what was read count as the system's cache, and not as this process's memory."""
        for shard in self.shards:
            release(shard.file.buffer)

    @cached_property
    def _needs_prefetch(self) -> bool:
        """Whether to prefetch. Small records come sooner by read-ahead, if they stay cached."""
        return self.size_on_disk >= min(LARGE_BYTES * len(self), cache_bytes())

    @cached_property
    def _access(self) -> AccessPattern:
        return AccessPattern()

    # For the store alone.

    def locate(self, position: int) -> tuple[Shard, int]:
        record = int(self.selection[position])
        if len(self.shards) == 1:
            return self.shards[0], record
        number = bisect_right(self._firsts, record) - 1
        return self.shards[number], record - self._firsts[number]

    def by_shard(self, positions: Indices) -> list[tuple[int, Indices | slice, Indices]]:
        """Return each shard's number, which of `positions` it holds, and where it has them."""
        records = self._selected(positions)
        if len(self.shards) == 1:
            return [(0, slice(None), records)]
        firsts = np.array(self._firsts)
        owners = np.searchsorted(firsts, records, side="right") - 1
        within = records - firsts[owners]
        return [(number, rows, within[rows]) for number, rows in group_rows(owners)]

    def _selected(self, positions: Indices) -> Indices:
        selection = self.selection
        if not isinstance(selection, range):
            return selection[positions]
        if (selection.start, selection.step) == (0, 1):
            return positions
        return positions * selection.step + selection.start

    def _first_among(self, low: int, high: int) -> int:
        """Return the first position whose record is in `range(low, high)`, or else the end."""
        selection = self.selection
        if isinstance(selection, range) and selection.step > 0:
            position = bisect_left(selection, low)
            return position if position < len(self) and selection[position] < high else len(self)
        records = as_indices(selection)
        is_among = (records >= low) & (records < high)
        return int(is_among.argmax()) if is_among.any() else len(self)

    @cached_property
    def _buffers(self) -> list[memoryview]:
        return [shard.file.memory for shard in self.shards]

    @cached_property
    def _stored_count(self) -> int:
        return sum(database.count for database in self.databases)

    @cached_property
    def _firsts(self) -> list[int]:
        return list(accumulate((shard.file.count for shard in self.shards[:-1]), initial=0))


def reopen(
    paths: Sequence[Path], version: str, selection: range | Indices, checks_blocks: bool = False
) -> Records:
    records = Records.open(paths)
    if records.version != version:
        raise DataError(
            f"{records.name}: the database has been replaced or changed since this Reader was "
            "pickled; open it again"
        )
    return replace(records, selection=selection, checks_blocks=checks_blocks)


def _first_records(shard: Shard) -> list[object]:
    file = shard.file
    first = (xxh3_64_intdigest(file.view(position)) for position in range(min(file.count, 64)))
    return [file.count, file.count and file.last_key(), *first]


def _records_of(shard: Shard) -> Records:
    database = ShardSet(shard.path, [shard])
    return Records((shard.path.absolute(),), (database,), range(database.count))


def _matches_by_number(shard: Shard, key: bytes, value: memoryview, first: int) -> bool:
    """Check a record without the index, by guessing its position from its running number."""
    if shard.manifest is None:
        return True
    with suppress(ValueError, IndexError, OverflowError):
        return shard.manifest.matches(int(key.partition(b"_")[0]) - first, key, value)
    return False
