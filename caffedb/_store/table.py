"""The records of one or more databases, numbered from 0 and read as arrays."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from caffedb._arrays import Array, Indices
from caffedb._digest import digest_of
from caffedb._messages import some_of, warn
from caffedb._rows import Layout, decode_blocks
from caffedb._store.joining import (
    Colours,
    joined_class_names,
    joined_colours,
    recorded_channel_order,
)
from caffedb._store.parts import Part, open_parts
from caffedb.datum import datum_to_array
from caffedb.errors import DataError, UsageError

_Item = TypeVar("_Item")
_Block = tuple[Array | list[Array], Indices]

_CHECKED_AT_ONCE = 4 << 20
_FEWEST_FOR_FAST_PATH = 12  # Below this, its fixed cost outweighs the compiled message's.


@dataclass(frozen=True)
class Table:
    paths: tuple[Path, ...]
    """Absolute, for opening the table again in another process."""
    parts: tuple[Part, ...]
    rows: range
    """Which of the parts' records, counted through all parts, the table shows."""
    class_names: tuple[str, ...] | None
    colours: Colours | None
    channel_order: str | None
    """The order in which channels are served, if it is known or was asked for."""
    flips_channels: bool = False
    decode: str = "native"

    @classmethod
    def open(cls, paths: Sequence[Path]) -> "Table":
        parts = tuple(part for path in paths for part in open_parts(path))
        return cls(
            paths=tuple(path.absolute() for path in paths),
            parts=parts,
            rows=range(sum(part.file.count for part in parts)),
            class_names=joined_class_names(parts),
            colours=joined_colours(parts),
            channel_order=recorded_channel_order(parts),
        )

    def warn_of_oddities(self) -> None:
        for part in self.parts:
            if part.sidecar_fault:
                warn(f"{part.sidecar_fault}; going on without that file")
            if part.bookkeeping_warning:
                warn(part.bookkeeping_warning)

    def true_order(self, stated: str | None) -> str | None:
        """The order in which colours are served, given what the user says of it, if anything."""
        if stated and self.channel_order not in (None, stated):
            raise UsageError(f"{self.name} records that it is {self.channel_order}, not {stated}")
        return stated or self.channel_order or (self.colours.rely_on() if self.colours else None)

    def in_channel_order(self, order: str) -> "Table":
        flips = self.colours is not None and self.colours.rely_on() != order
        return replace(self, channel_order=order, flips_channels=flips)

    def sliced(self, rows: slice) -> "Table":
        return replace(self, rows=self.rows[rows])

    def __len__(self) -> int:
        return len(self.rows)

    def __reduce__(self) -> tuple[object, ...]:
        view = {
            name: getattr(self, name)
            for name in ("rows", "channel_order", "flips_channels", "decode")
        }
        return _reopen, (self.paths, self.stamp, view)

    @property
    def name(self) -> str:
        if len(self.paths) == 1 < len(self.parts):
            return str(self.parts[0].path.parent)
        return some_of([part.path for part in self.parts], 3)

    @property
    def files(self) -> list[Path]:
        """The files that no output may replace."""
        return [file for part in self.parts for file in part.files]

    @cached_property
    def stamp(self) -> str:
        """Changes when any of the files is written to or replaced."""
        return digest_of([(p.stamp, p.sidecar and p.sidecar.checksums) for p in self.parts])

    @cached_property
    def fingerprint(self) -> str:
        """Tells what is served from other data, wherever the files have been copied or moved."""
        contents = [part.fingerprint for part in self.parts]
        return digest_of((contents, self.rows, self.decode, self.flips_channels))

    @cached_property
    def layouts(self) -> set[Layout | None]:
        """Those of the parts' first records."""
        return {part.layout for part in self.parts if part.file.count}

    @property
    def is_encoded(self) -> bool:
        return None in self.layouts

    def records_in(self, size: int) -> int:
        """About how many records take `size` bytes once they are read."""
        return max(1, size // self._record_bytes)

    @cached_property
    def _record_bytes(self) -> int:
        return max((part.record_bytes for part in self.parts if part.file.count), default=1)

    def chunks(self, size: int, start: int = 0) -> Iterator[Indices]:
        """All positions from `start` on, about `size` bytes of records at a time."""
        step = self.records_in(size)
        for first in range(start, len(self), step):
            yield np.arange(first, min(first + step, len(self)), dtype=np.int64)

    def locate(self, position: int) -> tuple[Part, int]:
        row = self.rows[position]
        number = bisect_right(self._firsts, row) - 1
        return self.parts[number], row - self._firsts[number]

    def place(self, position: int) -> str:
        part, within = self.locate(position)
        return part.place(within)

    def find(self, key: bytes) -> int | None:
        for part, first in zip(self.parts, self._firsts, strict=True):
            rank = part.file.rank(key)
            if rank < part.file.count and part.file.key(rank) == key and first + rank in self.rows:
                return self.rows.index(first + rank)
        return None

    def keys(self, positions: Indices) -> list[bytes]:
        runs = list(self.by_part(positions))
        return in_order(runs, [part.file.keys(within) for part, _, within in runs])

    def values(self, positions: Indices) -> list[bytes]:
        runs = list(self.by_part(positions))
        return in_order(runs, [part.file.values(within) for part, _, within in runs])

    def image(self, part: Part, within: int) -> tuple[Array, int]:
        """One record through the compiled message."""
        datum = part.datum(within)
        try:
            image = datum_to_array(datum, decode=self.decode)
        except DataError as error:
            raise DataError(f"{part.place(within)}: {error}") from None
        if self.flips_channels and len(image) == 3:
            image = image[::-1].copy()
        elif self.flips_channels and len(image) == 4 and datum.encoded:
            image = image[[2, 1, 0, 3]]
        return image, datum.label

    def block(self, positions: Indices) -> _Block:
        return next(self.blocks(positions, len(positions)))

    def blocks(self, positions: Indices, size: int) -> Iterator[_Block]:
        """Images and labels, `size` at a time: NCHW, or a list of CHW where they may differ."""
        # Checking the records of several blocks at once spreads NumPy's cost for each call.
        step = size * max(1, self.records_in(_CHECKED_AT_ONCE) // size)
        for first in range(0, len(positions), step):
            chosen = positions[first : first + step]
            runs = list(self.by_part(chosen))
            if len(runs) == 1:
                yield from self._part_blocks(runs[0][0], runs[0][2], size)
            else:
                for start in range(0, len(chosen), size):
                    yield self._block_across_parts(chosen[start : start + size])

    def by_part(self, positions: Indices) -> Iterator[tuple[Part, Indices | None, Indices]]:
        """Each part concerned, which of `positions` it holds (None: all), and where it has them."""
        rows = positions
        if (self.rows.start, self.rows.step) != (0, 1):
            rows = positions * self.rows.step + self.rows.start
        if len(self.parts) == 1:
            yield self.parts[0], None, rows
            return
        owners = np.searchsorted(self._firsts, rows, side="right") - 1
        by_owner = np.argsort(owners, kind="stable")
        boundaries = np.flatnonzero(np.diff(owners[by_owner])) + 1
        for held in np.split(by_owner, boundaries) if len(rows) else ():
            owner = owners[held[0]]
            yield self.parts[owner], held, rows[held] - self._firsts[owner]

    @cached_property
    def _firsts(self) -> list[int]:
        return list(accumulate((part.file.count for part in self.parts[:-1]), initial=0))

    def _part_blocks(self, part: Part, within: Indices, size: int) -> Iterator[_Block]:
        fast: Iterator[tuple[Array, Indices] | None] = iter(())
        if part.layout and len(within) >= _FEWEST_FOR_FAST_PATH:
            fast = decode_blocks(part.layout, part.file.spans(within), size)
        for first in range(0, len(within), size):
            block = next(fast, None)
            if block is None:
                pairs = [self.image(part, row) for row in within[first : first + size].tolist()]
                yield [pair[0] for pair in pairs], np.array([pair[1] for pair in pairs], np.int64)
                continue
            part.file.check_unchanged()
            images, labels = block
            flips = self.flips_channels and images.shape[1] == 3
            yield images[:, ::-1].copy() if flips else images, labels

    def _block_across_parts(self, positions: Indices) -> _Block:
        runs = list(self.by_part(positions))
        blocks = [next(self._part_blocks(part, within, len(within))) for part, _, within in runs]
        if len(blocks) == 1:
            return blocks[0]
        labels = np.array(in_order(runs, [labels.tolist() for _, labels in blocks]), np.int64)
        return in_order(runs, [list(images) for images, _ in blocks]), labels


def in_order(
    runs: list[tuple[Part, Indices | None, Indices]], results: list[list[_Item]]
) -> list[_Item]:
    """What was read part by part, back in the order in which it was asked for."""
    if len(results) <= 1:
        return results[0] if results else []
    items = [item for result in results for item in result]
    asked = np.concatenate([held for _, held, _ in runs if held is not None])
    return [items[i] for i in np.argsort(asked).tolist()]


def _reopen(paths: tuple[Path, ...], stamp: str, view: dict[str, Any]) -> Table:
    table = Table.open(paths)
    if table.stamp != stamp:
        raise DataError(
            f"{table.name}: the database has been replaced or changed since this Reader was "
            "pickled; open it again"
        )
    return replace(table, **view)
