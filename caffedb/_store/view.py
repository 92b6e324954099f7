"""Finding records: any positions over any shards, numbered from 0. Nothing here decodes."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from caffedb._format.arrays import Indices, as_indices
from caffedb._format.encode import RecordKind
from caffedb._format.gather import Matched, match
from caffedb._format.spans import LARGE_BYTES, Spans, group_rows
from caffedb._store.joining import Colours, Joined
from caffedb._store.keys import name_in_key
from caffedb._store.lmdb.advice import Habits, cache_bytes
from caffedb._store.shard import Shard, open_shards
from caffedb._targets import MASK, TargetKind
from caffedb._targets.combining import doubt_of_kind
from caffedb._targets.meaning import Meaning
from caffedb._util.digest import digest_of
from caffedb._util.parallel import ranges_of
from caffedb._util.wording import some_of, warn
from caffedb.errors import DataError, UsageError
from caffedb.proto.datum_pb2 import Datum

_LONG_RUN_BYTES = 2 << 20  # Beside this, what read-ahead takes in excess is little.


@dataclass(frozen=True, eq=False)
class View:
    paths: tuple[Path, ...]
    """Absolute, for opening the view again in another process."""
    shards: tuple[Shard, ...]
    """For the store alone."""
    selection: range | Indices
    """The record at each position, counted through all shards."""
    joined: Joined
    channel_order: str | None
    """The order in which channels are served, if it is known or was asked for."""
    flips_channels: bool = False
    order_was_chosen: bool = False
    decode: str = "native"
    gives_boxes: bool = False
    """Whether each record's boxes serve as its label."""
    targets: "View | None" = None
    """The records that serve as the labels of these, at the same positions."""

    @classmethod
    def open(cls, paths: Sequence[Path]) -> "View":
        joined = Joined([open_shards(path) for path in paths])
        return cls(
            paths=tuple(path.absolute() for path in paths),
            shards=joined.shards,
            selection=range(sum(shard.file.count for shard in joined.shards)),
            joined=joined,
            channel_order=joined.channel_order,
        )

    def __reduce__(self) -> tuple[object, ...]:
        """These names are a format: people keep pickles."""
        served = {"channel_order": self.channel_order, "flips_channels": self.flips_channels}
        settings: dict[str, object] = {"rows": self.selection, "decode": self.decode, **served}
        settings |= {own: True for own in ("order_was_chosen", "gives_boxes") if getattr(self, own)}
        if self.targets is not None:
            settings["targets"] = self.targets
        return reopen, (self.paths, self.version, settings)

    def __len__(self) -> int:
        return len(self.selection)

    def close(self) -> None:
        """For the one who opened the files: no view of them can be read afterwards."""
        for shard in self.shards:
            shard.file.close()

    # Other views of the same files.

    def subset(self, positions: slice | Indices) -> "View":
        return replace(
            self,
            selection=self.selection[positions]
            if isinstance(positions, slice)
            else self._selected(positions),
            targets=None if self.targets is None else self.targets.subset(positions),
        )

    def in_channel_order(self, order: str) -> "View":
        flips = self.colours is not None and self.colours.rely_on() != order
        return replace(self, channel_order=order, flips_channels=flips, order_was_chosen=True)

    # The view as a whole.

    @property
    def name(self) -> str:
        if len(self.paths) == 1 < len(self.shards):
            return str(self.shards[0].path.parent)
        return some_of([shard.path for shard in self.shards], 3)

    @property
    def class_names(self) -> tuple[str, ...] | None:
        return self.joined.meaning.class_names

    @cached_property
    def kind_as_targets(self) -> TargetKind:
        return self.joined.kind_as_targets(self.decode)

    @property
    def target_kind(self) -> TargetKind:
        """Of its targets if it has any, and otherwise of its own records."""
        return self.joined.kind if self.targets is None else self.targets.kind_as_targets

    @property
    def target_meaning(self) -> Meaning:
        holder = self if self.targets is None else self.targets
        meaning = replace(holder.joined.meaning, kind=self.target_kind)
        if meaning.kind is MASK and holder.joined.has_names_of_labels:
            return Meaning(MASK, label_names=meaning.names_of_labels or meaning.class_names)
        return meaning

    @property
    def colours(self) -> Colours | None:
        """Where the first record is not in colour, this looks at all the others."""
        return self.joined.colours

    @property
    def may_be_rgb(self) -> bool:
        """Unlike `colours`, this reads no record but each shard's first."""
        return "rgb" in self.joined.presumed_orders

    @property
    def is_whole(self) -> bool:
        return isinstance(self.selection, range) and self.selection == range(self._stored_count)

    @property
    def has_a_sidecar(self) -> bool:
        return any(shard.sidecar for shard in self.shards)

    @property
    def files(self) -> list[Path]:
        """The files that no output may replace."""
        own = [file for shard in self.shards for file in shard.files]
        return own if self.targets is None else own + self.targets.files

    @property
    def size_on_disk(self) -> int:
        return sum(shard.version[0] for shard in self.shards)

    @cached_property
    def version(self) -> str:
        """Changes when any of the files is written to or replaced."""
        return digest_of([(s.version, s.sidecar and s.sidecar.checksums) for s in self.shards])

    @property
    def is_replaced(self) -> bool:
        """Whether another build has taken the place of these files since they were opened."""
        return any(shard.is_replaced for shard in self.shards)

    @cached_property
    def content_digest(self) -> str:
        """Tells what is served from other data, wherever the files have been copied or moved."""
        contents = [shard.content_digest for shard in self.shards]
        if self.targets is not None:
            contents += ["targets", self.targets.content_digest]
        return digest_of((contents, self.selection_digest, self.decode, self.flips_channels))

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

    @property
    def image_bytes(self) -> int | None:
        """About what a raw record takes. For encoded ones, only decoding tells."""
        return None if self.is_encoded else self._record_bytes

    @property
    def stored_bytes(self) -> int:
        """What a record takes in the files, on average."""
        return sum(shard.file.bytes_in_use for shard in self.shards) // max(self._stored_count, 1)

    @property
    def has_small_records(self) -> bool:
        return all(kind and kind.payload_size < LARGE_BYTES for kind in self.kinds)

    @property
    def served_order(self) -> str | None:
        """`true_order`, without its warning."""
        return self.channel_order or (self.colours.order if self.colours else None)

    @property
    def keys_ascend(self) -> bool:
        """They do through our shards. Databases that are read side by side may repeat keys."""
        if isinstance(self.selection, range):
            in_order = self.selection.step > 0
        else:
            in_order = bool((np.diff(self.selection) > 0).all())
        files = [shard.file for shard in self.shards if shard.file.count]
        return in_order and all(a.last_key() < b.key(0) for a, b in pairwise(files))

    def give_warnings(self) -> None:
        for shard in self.shards:
            if shard.sidecar_fault:
                warn(f"{shard.sidecar_fault}; going on without that file")
            if shard.bookkeeping_warning:
                warn(shard.bookkeeping_warning)
        for warning in self.joined.warnings:
            warn(warning)

    def warn_of_unpadded_keys(self) -> None:
        if warning := self.joined.unpadded_keys_warning:
            warn(warning)

    def warn_of_its_kind(self) -> None:
        if doubt := doubt_of_kind(self.joined.side):
            warn(doubt)

    def true_order(self, stated: str | None) -> str | None:
        """The order in which colours are served, given what the user says of it, if anything."""
        if stated and self.channel_order not in (None, stated):
            raise UsageError(f"{self.name} records that it is {self.channel_order}, not {stated}")
        return stated or self.channel_order or (self.colours.rely_on() if self.colours else None)

    def records_in(self, size: int) -> int:
        """About how many records take `size` bytes once they are read."""
        return max(1, size // self._record_bytes)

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
        if self.targets is not None:
            self.targets.index_all()

    # One record.

    def key(self, position: int) -> bytes:
        shard, within = self.locate(position)
        return shard.file.last_key() if within == shard.file.count - 1 else shard.file.key(within)

    def value(self, position: int) -> memoryview:
        """Where it lies in the file. After copying from there, call `check_unchanged_at`."""
        shard, within = self.locate(position)
        return shard.file.view(within)

    def check_unchanged_at(self, position: int) -> None:
        self.locate(position)[0].file.check_unchanged()

    def datum(self, position: int) -> Datum:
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

    def look_up(self, key: bytes) -> tuple["View", int] | None:
        """The record that `find` finds, in a view that may hold no other, to spare the index."""
        if not self.is_whole or self.targets is not None:
            position = self.find(key)
            return None if position is None else (self, position)
        for shard, first in zip(self.shards, self._firsts, strict=True):
            if shard.file.is_worth_indexing:
                if (within := shard.file.find(key)) is not None:
                    return self, first + within
            elif file := shard.file.narrowed_to(key):
                return replace(self, shards=(replace(shard, file=file),), selection=range(1)), 0
        return None

    def seek(self, key: bytes) -> int:
        """The position of `key`, or else the first whose key is above it, or else the end."""
        if (exact := self.find(key)) is not None:
            return exact
        # Keys ascend within each shard, whatever they do through the view.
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

    def names(self, positions: Indices, *, keeps_ids: bool = False) -> list[bytes]:
        """What each key holds beside a running number: a file name, all of the key, or nothing.

        With `keeps_ids`, numbers that repeat are part of the names.
        """
        widths = np.empty(len(positions), np.int64)
        for number, rows, _ in self.by_shard(positions):
            are_ids = keeps_ids and self.joined.repeated_numbers[number]
            widths[rows] = 0 if are_ids else self.joined.running_widths[number]
        return list(map(name_in_key, self.keys(positions), widths.tolist()))

    def values(self, positions: Indices) -> list[bytes]:
        spans = self.spans(positions)
        values = list(spans)
        self.check_unchanged(spans)
        return values

    def spans(self, positions: Indices) -> Spans:
        """Where the values lie. After copying from there, call `check_unchanged`."""
        if len(self.shards) == 1:
            return self.shards[0].file.spans(self._selected(positions))
        starts, sizes, owners = np.empty((3, len(positions)), np.int64)
        for number, rows, within in self.by_shard(positions):
            own = self.shards[number].file.spans(within)
            starts[rows], sizes[rows], owners[rows] = own.starts, own.sizes, number
        return Spans(self._buffers, starts, sizes, owners)

    @property
    def matched_at_once(self) -> int:
        """The bytes of records over which to spread the cost of `match`, which grows by shard."""
        return min(len(self.shards), 8) * (4 << 20)

    def match(self, positions: Indices) -> Matched | None:
        """The records held against the kind of the first one's shard, if most are of that kind."""
        kind = self.locate(positions.item(0))[0].kind
        return None if kind is None else match(kind, self.spans(positions))

    def check_unchanged(self, spans: Spans) -> None:
        shards, owners = self.shards, spans.owners
        if owners is not None and len(shards) > 8:
            shards = tuple(shards[number] for number in set(owners.tolist()))
        for shard in shards:
            shard.file.check_unchanged()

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
        if not isinstance(selection, range):
            among = np.flatnonzero((selection >= low) & (selection < high))
            return int(among[0]) if len(among) else len(self)
        if selection.step > 0:
            position = bisect_left(selection, low)
        else:
            position = bisect_left(selection, True, key=lambda record: record < high)
        is_among = position < len(self) and low <= selection[position] < high
        return position if is_among else len(self)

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
    def _record_bytes(self) -> int:
        own = max((shard.record_bytes for shard in self.shards if shard.file.count), default=1)
        return own if self.targets is None else own + self.targets._record_bytes


def reopen(paths: tuple[Path, ...], version: str, settings: dict[str, Any]) -> View:
    view = View.open(paths)
    if view.version != version:
        raise DataError(
            f"{view.name}: the database has been replaced or changed since this Reader was "
            "pickled; open it again"
        )
    return replace(view, selection=settings.pop("rows"), **settings)
