"""Finding records: any positions over any shards. Nothing here knows what they mean."""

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
from caffedb._store.lineage import Lineage, in_a_row
from caffedb._store.lmdb.mapping import Habits, cache_bytes, release
from caffedb._store.shard import Shard, ShardSet, open_shards
from caffedb._util.digest import digest_of
from caffedb._util.threads import ranges_of
from caffedb._util.wording import some_of
from caffedb.errors import DataError
from caffedb.proto.datum_pb2 import Datum

_FEW_SHARDS = 8
_LONG_RUN_BYTES = 2 << 20  # Beside this, what read-ahead takes in excess is little.


@dataclass(frozen=True, eq=False)
class Records:
    paths: tuple[Path, ...]
    """Absolute, for opening them again in another process."""
    databases: tuple[ShardSet, ...]
    selection: range | Indices
    """The record at each position, counted through all shards."""
    checks_blocks: bool = False
    """Whether whole blocks are checked, where records have no checksums of their own."""

    @classmethod
    def open(cls, paths: Sequence[Path]) -> "Records":
        databases = tuple(ShardSet(path, open_shards(path)) for path in paths)
        count = sum(shard.file.count for own in databases for shard in own.shards)
        return cls(tuple(path.absolute() for path in paths), databases, range(count))

    def __reduce__(self) -> tuple[object, ...]:
        return reopen, (self.paths, self.version, self.selection, self.checks_blocks)

    def __len__(self) -> int:
        return len(self.selection)

    def close(self) -> None:
        """For the one who opened the files: no records of them can be read afterwards."""
        for shard in self.shards:
            shard.close()

    def subset(self, positions: slice | Indices) -> "Records":
        if isinstance(positions, slice):
            return replace(self, selection=self.selection[positions])
        return replace(self, selection=self._selected(positions))

    def whole(self) -> "Records":
        """All that the files hold."""
        return replace(self, selection=range(self._stored_count))

    def each_database(self) -> Iterator["Records"]:
        """All records of each, whatever is selected."""
        for path, own in zip(self.paths, self.databases, strict=True):
            yield Records((path,), (own,), range(sum(shard.file.count for shard in own.shards)))

    def each_shard(self) -> Iterator["Records"]:
        for shard in self.shards:
            yield _alone(shard)

    # The records as a whole.

    @cached_property
    def shards(self) -> tuple[Shard, ...]:
        """For the store alone."""
        return tuple(shard for own in self.databases for shard in own.shards)

    @property
    def filled_shards(self) -> Sequence[Shard]:
        """Those that have records, or else the first."""
        return [shard for shard in self.shards if shard.file.count] or self.shards[:1]

    @property
    def lineage(self) -> Lineage:
        return in_a_row([own.lineage for own in self.databases])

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
        """Changes when any of the files is written to or replaced."""
        return digest_of([(s.version, s.block_checksums) for s in self.shards])

    @property
    def is_replaced(self) -> bool:
        """Whether another build has taken the place of these files since they were opened."""
        return any(shard.is_replaced for shard in self.shards)

    def digest(self, *others: str, decode: str = "native", flips: bool = False) -> str:
        """Of what is read, wherever the files have been copied or moved. Loader states hold it."""
        contents = [*(shard.content_digest for shard in self.shards), *others]
        return digest_of((contents, self.selection_digest, decode, flips))

    @property
    def quick_digest(self) -> str:
        """Of the files' checksums, or else of their first records, which needs no whole index."""
        return digest_of([shard.block_checksums or _ends_of(shard) for shard in self.shards])

    @property
    def selection_digest(self) -> range | str:
        if isinstance(self.selection, range):
            return self.selection
        return digest_of(self.selection.astype("<i8").tobytes())

    @cached_property
    def kinds(self) -> set[RecordKind | None]:
        """How the shards store their records. None stands for encoded ones."""
        return {shard.kind for shard in self.shards if shard.file.count}

    @property
    def is_encoded(self) -> bool:
        return None in self.kinds

    def has_any_encoded(self) -> bool:
        """`is_encoded` goes by each shard's first record. This reads the ends of the others too."""
        return any(None in unusual for shard in self.shards for _, unusual in shard.outlines())

    @property
    def image_bytes(self) -> int | None:
        """About what a raw record takes. For encoded ones, only decoding tells."""
        return None if self.is_encoded else self.record_bytes

    @property
    def stored_bytes(self) -> int:
        """What a record takes in the files, on average."""
        return sum(shard.file.bytes_in_use for shard in self.shards) // max(self._stored_count, 1)

    @property
    def has_small_records(self) -> bool:
        return all(kind and kind.payload_size < LARGE_BYTES for kind in self.kinds)

    @property
    def keys_ascend(self) -> bool:
        """They do through our shards. Databases that are read side by side may repeat keys."""
        if isinstance(self.selection, range):
            in_order = self.selection.step > 0
        else:
            in_order = bool((np.diff(self.selection) > 0).all())
        files = [shard.file for shard in self.shards if shard.file.count]
        return in_order and all(a.last_key() < b.key(0) for a, b in pairwise(files))

    @property
    def unpadded_keys_warning(self) -> str | None:
        """It reads all keys."""
        return next(filter(None, (own.unpadded_keys_warning for own in self.databases)), None)

    def records_in(self, size: int) -> int:
        """About how many records take `size` bytes once they are read."""
        return max(1, size // self.record_bytes)

    def chunks(self, size: int, start: int = 0) -> Iterator[Indices]:
        """All positions from `start` on, about `size` bytes of records at a time."""
        return self.pieces(self.records_in(size), start)

    def pieces(self, count: int = 65536, start: int = 0) -> Iterator[Indices]:
        """All positions from `start` on, `count` at a time. The default suits keys."""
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
        """Where it lies in the file, unchecked."""
        shard, within = self.locate(position)
        return shard.file.view(within)

    def check_one(self, position: int) -> None:
        """`check`, for one record."""
        shard, within = self.locate(position)
        if not shard.is_sound(within, by_blocks=self.checks_blocks):
            self.check(as_indices([position]))

    def datum(self, position: int) -> Datum:
        self.check_one(position)
        shard, within = self.locate(position)
        return shard.datum(within)

    def place(self, position: int) -> str:
        shard, within = self.locate(position)
        return shard.place(within)

    def find(self, key: bytes) -> int | None:
        """The first position of the record under `key`, in the first shard that has it."""
        for shard, first in zip(self.shards, self._firsts, strict=True):
            if (within := shard.file.find(key)) is not None:
                position = self._first_among(first + within, first + within + 1)
                if position < len(self):
                    return position
        return None

    def look_up(self, key: bytes) -> tuple["Records", int] | None:
        """The record that `find` finds, perhaps by itself, to spare the index."""
        if not self.is_whole:
            return None if (position := self.find(key)) is None else (self, position)
        for shard, first in zip(self.shards, self._firsts, strict=True):
            if not shard.file.is_worth_indexing:
                if not (file := shard.file.narrowed_to(key)):
                    continue
                if _is_sound(shard, key, file.view(0), first):
                    return _alone(replace(shard, file=file, manifest=None)), 0
            if (within := shard.file.find(key)) is not None:
                return self, first + within
        return None

    def seek(self, key: bytes) -> int:
        """The position of `key`, or else the first whose key is above it, or else the end."""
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
        keys = [
            key for number, _, within in groups for key in self.shards[number].file.keys(within)
        ]
        if len(groups) <= 1:
            return keys
        asked = np.concatenate([np.asarray(rows) for _, rows, _ in groups])
        return [keys[row] for row in np.argsort(asked).tolist()]

    def names(self, positions: Indices) -> list[bytes]:
        """What each key holds beside a running number: a file name, all of the key, or nothing."""
        of_shards = [own.running_width for own in self.databases for _ in own.shards]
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
        """A quick `damage`, for each batch. False means that only `damage` can tell."""
        if len(shards := self.shards) > _FEW_SHARDS:  # Sorting the rows is quicker than asking all.
            return False
        for shard in shards:
            shard.check_unchanged()
            if not (shard.manifest.all_match if shard.manifest else not self.checks_blocks):
                return False
        return True

    def damage(self, positions: Indices) -> dict[int, DataError]:
        """By row, the errors of the records that do not match their checksums.

        Call it before and after copying from the files. It raises if they were written to.
        """
        faults: dict[int, DataError] = {}
        for number, rows, within in self.by_shard(positions):
            if found := self.shards[number].damage(within, by_blocks=self.checks_blocks):
                pairs = zip(np.arange(len(positions))[rows].tolist(), within.tolist(), strict=True)
                faults |= {row: found[own] for row, own in pairs if own in found}
        return faults

    def check(self, positions: Indices) -> None:
        """Raises the first of the errors that `damage` finds."""
        if not self.are_checked() and (faults := self.damage(positions)):
            raise faults[min(faults)]

    def spans(self, positions: Indices) -> Spans:
        """Where the values lie, unchecked."""
        if len(self.shards) == 1:
            self.shards[0].check_unchanged()  # Touching a file that was cut ends the process.
            return self.shards[0].file.spans(self._selected(positions))
        starts, sizes, owners = np.empty((3, len(positions)), np.int64)
        for number, rows, within in self.by_shard(positions):
            self.shards[number].check_unchanged()
            own = self.shards[number].file.spans(within)
            starts[rows], sizes[rows], owners[rows] = own.starts, own.sizes, number
        return Spans(self._buffers, starts, sizes, owners)

    @property
    def found_at_once(self) -> int:
        """Over how many records to spread the cost of finding them, which grows by shard."""
        if self.is_encoded:  # Their headers and their boxes take more calls.
            return (16 << 20) // max(self.stored_bytes, 1)
        return self.records_in(min(len(self.shards), _FEW_SHARDS) * (4 << 20))

    def match(self, positions: Indices) -> Matched | None:
        """The records held against the kind of the first one's shard, if most are of that kind."""
        kind = self.locate(positions.item(0))[0].kind
        return None if kind is None else match(kind, self.spans(positions))

    # Advice to the system, before records are touched.

    def expect(self, positions: Indices) -> None:
        """Have just these records read from the disk, unless read-ahead serves them as well."""
        count = len(positions)
        if not (self._takes_advice and count and self._habits.may_be_cold(count)):
            return
        records = self._selected(positions)
        if (np.diff(records) == 1).all():
            goes_on = self._habits.goes_on(records.item(0), count)
            if goes_on or count > self.records_in(_LONG_RUN_BYTES):
                return
        for number, _, within in self.by_shard(positions):
            self.shards[number].file.ask_for(within)

    def expect_one(self, position: int) -> None:
        is_in_doubt = self._takes_advice and self._habits.may_be_cold(1)
        if is_in_doubt and not self._habits.goes_on(int(self.selection[position]), 1):
            shard, within = self.locate(position)
            shard.file.ask_for_one(within)

    def release_pages(self) -> None:
        """Have what was read count as the system's cache, and not as this process's memory."""
        for shard in self.shards:
            release(shard.file.buffer)

    @cached_property
    def _takes_advice(self) -> bool:
        """Small records come sooner with their neighbours, if those stay until they are wanted."""
        return self.size_on_disk >= min(LARGE_BYTES * len(self), cache_bytes())

    @cached_property
    def _habits(self) -> Habits:
        return Habits()

    # For the store alone.

    def locate(self, position: int) -> tuple[Shard, int]:
        record = int(self.selection[position])
        if len(self.shards) == 1:
            return self.shards[0], record
        number = bisect_right(self._firsts, record) - 1
        return self.shards[number], record - self._firsts[number]

    def by_shard(self, positions: Indices) -> list[tuple[int, Indices | slice, Indices]]:
        """Each shard's number, which of `positions` it holds, and where it has them."""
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
        """The first position whose record is in `range(low, high)`, or else the end."""
        selection = self.selection
        if isinstance(selection, range) and selection.step > 0:
            position = bisect_left(selection, low)
            return position if position < len(self) and selection[position] < high else len(self)
        records = as_indices(selection)
        return next(iter(np.flatnonzero((records >= low) & (records < high)).tolist()), len(self))

    @cached_property
    def _buffers(self) -> list[memoryview]:
        return [shard.file.memory for shard in self.shards]

    @cached_property
    def _stored_count(self) -> int:
        return self._firsts[-1] + self.shards[-1].file.count

    @cached_property
    def _firsts(self) -> list[int]:
        return list(accumulate((shard.file.count for shard in self.shards[:-1]), initial=0))

    @cached_property
    def record_bytes(self) -> int:
        return max((shard.record_bytes for shard in self.shards if shard.file.count), default=1)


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


def _ends_of(shard: Shard) -> list[object]:
    file = shard.file
    first = (xxh3_64_intdigest(file.view(position)) for position in range(min(file.count, 64)))
    return [file.count, file.count and file.last_key(), *first]


def _alone(shard: Shard) -> Records:
    database = ShardSet(shard.path, [shard])
    return Records((shard.path.absolute(),), (database,), range(shard.file.count))


def _is_sound(shard: Shard, key: bytes, value: memoryview, first: int) -> bool:
    """Only the index tells which checksum is a record's, but a running number suggests it."""
    if shard.manifest is None:
        return True
    with suppress(ValueError, IndexError, OverflowError):
        return shard.manifest.matches(int(key.partition(b"_")[0]) - first, key, value)
    return False
