"""An existing database, whose records are passed on as they are."""

import pickle
from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

from caffedb._arrays import Indices
from caffedb._digest import digest_of
from caffedb._loading.order import as_indices
from caffedb._store.census import survey
from caffedb._store.checksums import BLOCK_RECORDS
from caffedb._store.integrity import check_block
from caffedb._store.keys import name_in_key
from caffedb._store.table import Table
from caffedb._wire import Shape
from caffedb.errors import UsageError
from caffedb.reader import Database, table_of
from caffedb.sources._source import BLOCK_BYTES, About, Block, Positions, Source


def database(path: Database) -> Source:
    """The records of a database, of several, or of a Reader or its slice, without decoding.

    Keys are kept. If the build shuffles or there are several databases, they are numbered
    afresh, and each keeps the file name that followed its number.
    """
    return DatabaseSource(table_of(path))


class DatabaseSource(Source):
    def __init__(self, table: Table) -> None:
        if table.flips_channels:
            raise UsageError(
                "records are copied as stored, so open the Reader without channel_order"
            )
        self._table = table
        self._sound_blocks: set[tuple[Path, int]] = set()
        self._is_on_a_worker = False
        self._chosen: Indices | None = None
        self._keeps_keys = len(table.paths) == 1 and table.rows.step > 0 and _parts_ascend(table)
        order = table.channel_order
        if order is None and table.colours and table.colours.order == "rgb":
            order = table.colours.rely_on()  # New keys would hide what the guess rests on.
        self.about = About(
            name=table.name,
            count=len(table),
            block_size=min(4096, table.records_in(4 * BLOCK_BYTES)),
            inputs=tuple(table.files),
            identity=digest_of((table.stamp, table.rows, self._keeps_keys)),
            class_names=table.class_names,
            channel_order=order,
        )

    def subset(self, positions: Indices) -> "DatabaseSource":
        """The records at these ascending positions."""
        chosen = copy(self)
        chosen._chosen = positions
        chosen.about = replace(self.about, count=len(positions), identity=None)
        return chosen

    def reopener(self) -> Callable[[], Source]:
        sent = copy(self)
        sent._is_on_a_worker = True
        return partial(pickle.loads, pickle.dumps(sent))

    def place(self, position: int) -> str:
        return self._table.place(int(self._rows([position])[0]))

    def records(self, positions: Positions) -> Block:
        rows = self._rows(positions)
        # In a shuffle, each of many workers would have to read the whole database for this.
        if isinstance(positions, range) or not self._is_on_a_worker:
            self._check_checksums(rows)
        _, layouts = survey(self._table, rows)
        shapes: dict[Shape, str] = {}
        for layout in filter(None, dict.fromkeys(layouts)):
            shapes.setdefault(layout.shape, self._table.place(rows[layouts.index(layout)]))
        keys = self._table.keys(rows)
        return Block(
            self._table.values(rows),
            names=list(map(name_in_key, keys)),
            keys=keys if self._keeps_keys else None,
            shapes=shapes,
        )

    def _check_checksums(self, rows: Indices) -> None:
        """A copy gets fresh checksums, which must not vouch for damaged records."""
        for part, _, within in self._table.by_part(rows):
            for block in set((within // BLOCK_RECORDS).tolist()):
                if (part.path, block) not in self._sound_blocks:
                    check_block(part, block)
                    self._sound_blocks.add((part.path, block))

    def _rows(self, positions: Positions) -> Indices:
        rows = as_indices(positions)
        return rows if self._chosen is None else self._chosen[rows]


def _parts_ascend(table: Table) -> bool:
    """Our shards do. Databases that someone has put side by side under such names may not."""
    files = [part.file for part in table.parts if part.file.count]
    return all(low.key(low.count - 1) < high.key(0) for low, high in pairwise(files))
