"""Read the records of one data.mdb by position, and check the structure of its pages."""

from bisect import bisect_left
from collections.abc import Iterator
from contextlib import suppress
from copy import copy
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from lmdb import verify

from caffedb._format.arrays import Indices
from caffedb._format.signatures import OtherKindError, map_file
from caffedb._format.spans import LARGE_BYTES, Spans
from caffedb._store.checksums import HEAD_BYTES, TAIL_BYTES
from caffedb._store.lmdb.mapping import map_detached, prefetch
from caffedb._store.lmdb.pages import Tree, damaged
from caffedb._util.files import reading
from caffedb._util.wording import located, quoted, some_of
from caffedb.datum import parse_datum
from caffedb.errors import DataError

_BOOKKEEPING_NAMES = (b"keys", b"len", b"length", b"num-samples", b"num_samples", b"size")
_LEAVES_AT_FIRST, _LEAVES_AT_MOST = 16, 4096
_INDEXED_FOR_A_DESCENT = 256  # About as many records are indexed in the time of one search.


class LmdbFile:
    """An LmdbFile only reads its file. It holds no lock, and survives threads and fork.

    The index (20 bytes a record) grows as far as positions are asked for, so reading from the start
    of a huge file begins at once.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.buffer = buffer = map_file(path, map_detached)
        self.memory = memoryview(buffer)
        with located(path):
            self._tree = tree = Tree.read(buffer)
            self._opened_at = tree.transaction_ids()
            whole_size = (tree.last_page + 1) * tree.page_size
            is_short = len(buffer) < whole_size
            # A valid file is short too when its last pages are free, so only a walk can tell.
            if is_short and (len(buffer) % tree.page_size or structure_faults(path)):
                raise damaged(f"{len(buffer):,} of {whole_size:,} bytes are there")
            self._bookkeeping = dict(self._find_bookkeeping())
            outer = np.empty(0, np.int64)
            with suppress(DataError):  # Damage is reported when its records are read.
                outer = tree.records(tree.leaves(outer=True))[0]
            self._refuse_sub_databases(outer)
            self._refuse_text_recognition()
        self.count = tree.entries - len(self._bookkeeping)
        self.bytes_in_use, self.transaction = whole_size, tree.transaction
        self.is_lmdb_1 = tree.is_lmdb_1
        self.has_large_records = whole_size >= LARGE_BYTES * tree.entries
        self.bookkeeping_keys = list(self._bookkeeping.values())
        """The keys that other tools add beside the records. They have no position."""
        self._nodes = np.empty(self.count, np.int64)
        self._starts = np.empty(self.count, np.int64)
        self._sizes = np.empty(self.count, np.uint32)
        self._indexed = (0, 0)  # Leaves, and the records on them.
        self._descents = 0
        self._last_nodes = outer[-1:]
        if is_short:
            self.index_to(self.count)  # That walk does not follow a long value to its end.

    def close(self) -> None:
        """Unmap the file now. Otherwise that happens when the last reference to it goes."""
        with suppress(BufferError):  # An array over it, as in a traceback, must stay valid.
            self.memory.release()
            self.buffer.close()

    def prefetch(self, positions: Indices) -> None:
        """Have the system start to read these values, and nothing around them."""
        prefetch(self.buffer, self._ranges(positions))

    def prefetch_one(self, position: int, most: int = 1 << 32) -> None:
        """Prefetch one value, or its first `most` bytes."""
        self.index_to(position + 1)
        start = self._starts.item(position)
        prefetch(self.buffer, [(start, start + min(self._sizes.item(position), most))])

    def prefetch_ends(self, positions: Indices) -> None:
        """Prefetch the two ends of each value. Those of small values are left to read-ahead."""
        if self.has_large_records or len(positions) == 1:
            ranges = self._ranges(positions)
            heads = [(start, min(start + HEAD_BYTES, end)) for start, end in ranges]
            tails = [(max(start, end - TAIL_BYTES), end) for start, end in ranges]
            prefetch(self.buffer, heads + tails)

    def _ranges(self, positions: Indices) -> list[tuple[int, int]]:
        spans = self.spans(positions)
        return list(zip(spans.starts.tolist(), (spans.starts + spans.sizes).tolist(), strict=True))

    def spans(self, positions: Indices) -> Spans:
        self.index_to(int(positions.max(initial=-1)) + 1)
        sizes = self._sizes[positions].astype(np.int64)
        return Spans([self.buffer], self._starts[positions], sizes)

    def keys(self, positions: Indices) -> list[bytes]:
        self.index_to(int(positions.max(initial=-1)) + 1)
        keys = self._tree.keys(self._nodes[positions])
        self.check_unchanged()
        return keys

    def key(self, position: int) -> bytes:
        self.index_to(position + 1)
        return self._tree.key(self._nodes.item(position))

    def last_key(self) -> bytes:
        """Return the last key, without the index if possible."""
        if len(self._last_nodes) and self._last_nodes.item() not in self._bookkeeping:
            return self._tree.key(self._last_nodes.item())
        return self.key(self.count - 1)

    def view(self, position: int) -> memoryview:
        self.index_to(position + 1)
        self.check_unchanged()
        start = self._starts.item(position)
        return self.memory[start : start + self._sizes.item(position)]

    def value(self, position: int) -> bytes:
        value = bytes(self.view(position))
        self.check_unchanged()
        return value

    def rank(self, key: bytes) -> int:
        """Return the position of the first key that is not below `key`."""
        position = bisect_left(range(self.count), key, key=self.key)
        self.check_unchanged()
        return position

    def find(self, key: bytes) -> int | None:
        position = self.rank(key)
        return position if position < self.count and self.key(position) == key else None

    @property
    def is_worth_indexing(self) -> bool:
        """Whether searches have by now cost as much as the index, which makes them quicker."""
        return self._indexed[1] + self._descents * _INDEXED_FOR_A_DESCENT >= self.count

    def narrowed_to(self, key: bytes) -> "LmdbFile | None":
        """Return this file as if it held only that record, reading only the pages on the way."""
        self._descents += 1
        self.check_unchanged()
        with located(self.path):
            record = next(self._tree.between(key, key), None)
            self.check_unchanged()
            if record is None or record[0] in self._bookkeeping:
                return None
            node, _, value = record
            self._refuse_sub_databases(nodes := np.array([node], np.int64))
        narrowed = copy(self)
        narrowed.count, narrowed._indexed, narrowed._last_nodes = 1, (1, 1), nodes
        narrowed._nodes, narrowed._starts = nodes, value.starts
        narrowed._sizes = value.sizes.astype(np.uint32)
        return narrowed

    def check_unchanged(self) -> None:
        """Raise if there has been a commit. Call it after copying, as that may reuse pages."""
        if self._tree.transaction_ids() != self._opened_at:
            raise self.written_to()

    def written_to(self) -> DataError:
        return DataError(
            f"{self.path}: something wrote to the database while it was being read; "
            "open it again once the writer has finished"
        )

    def index_to(self, count: int) -> None:
        # No lock, which a fork could inherit held: racing threads write the same numbers.
        walked, known = self._indexed
        while known < count:
            step = min(max(walked, _LEAVES_AT_FIRST), _LEAVES_AT_MOST)
            self.check_unchanged()
            with located(self.path):
                known += self._index(self._leaves[walked : walked + step], known)
                walked += step
                if (walked >= len(self._leaves)) != (known >= self.count) and not self._bookkeeping:
                    raise self._miscounted()
            self._indexed = (walked, known)

    def _index(self, leaves: Indices, first: int) -> int:
        nodes, spans = self._tree.records(leaves)
        self._refuse_sub_databases(nodes)
        starts, sizes = spans.starts, spans.sizes
        if self._bookkeeping:
            kept = ~np.isin(nodes, list(self._bookkeeping))
            nodes, starts, sizes = nodes[kept], starts[kept], sizes[kept]
        if not len(leaves) or first + len(nodes) > self.count:
            raise self._miscounted()
        rows = slice(first, first + len(nodes))
        self._nodes[rows], self._starts[rows], self._sizes[rows] = nodes, starts, sizes
        return len(nodes)

    def _refuse_sub_databases(self, nodes: Indices) -> None:
        tree = self._tree
        if set(tree.sub_databases(nodes).tolist()) <= self._bookkeeping.keys():
            return
        names = tree.keys(tree.sub_databases(tree.records(self._leaves)[0]))
        raise OtherKindError(
            f"this LMDB holds named sub-databases ({some_of([quoted(n) for n in names], 20)}), "
            "which Caffe's never do; read them with py-lmdb's open_db, and write them with Writer"
        )

    def _refuse_text_recognition(self) -> None:
        for _, key, value in islice(self._tree.between(b"image-0", b"image-:"), 1):
            label_key = key.replace(b"image", b"label", 1)
            has_label = any(True for _ in self._tree.between(label_key, label_key))
            if has_label and not _is_datum(*value):
                raise OtherKindError(
                    f"this LMDB is in text recognition's format ({quoted(key)}, "
                    f"{quoted(label_key)}), whose labels are texts, which a Datum cannot hold; "
                    "read it with py-lmdb"
                )

    def _miscounted(self) -> DataError:
        return damaged(f"its pages do not hold the {self._tree.entries:,} records that it counts")

    @cached_property
    def _leaves(self) -> Indices:
        return self._tree.leaves()

    def _find_bookkeeping(self) -> Iterator[tuple[int, bytes]]:
        dunder = islice(self._tree.between(b"__", b"__\xff"), 64)
        candidates = [record for record in dunder if record[1].endswith(b"__")]
        for name in _BOOKKEEPING_NAMES:
            candidates += self._tree.between(name, name)
        for node, key, value in candidates:
            if not _is_datum(*value):
                yield node, key


def _is_datum(value: bytes) -> bool:
    try:
        parse_datum(value)
    except DataError:
        return False
    return True


def structure_faults(path: Path) -> list[str]:
    """Return what is wrong with the pages of an LMDB file. It is safe on any file."""
    try:
        with reading(path):
            faults = list(verify.verify(str(path), subdir=False))
            if any("OVPAGES" in fault for fault in faults):
                return _faults_allowing_spare_pages(path)
            return faults
    except verify.VerifyError as error:
        return [str(error)]


def _faults_allowing_spare_pages(path: Path) -> list[str]:
    """Check the pages again, allowing a value to keep the pages of a longer one that it replaced.

    The walker takes the spare pages for a fault, a wrong count and a leak, and gives up after 200
    faults. So it walks again, told that each value fills its run. That takes its private class, on
    which no other file depends.
    """

    class Walker(verify._Verifier):  # type: ignore[misc]
        def _bigdata(
            self, ctx: Any, pgno: int, i: int, buf: bytes, doff: int, dsize: int, want_bytes: bool
        ) -> bytes | None:
            walker: Any = super()
            first = walker.read_page(int.from_bytes(buf[doff : doff + 8], "little"))
            room = walker._pg_pages(first, 0) * self.psize - self.hdrsz if first else 0
            value = walker._bigdata(ctx, pgno, i, buf, doff, max(dsize, room), want_bytes)
            return None if value is None else bytes(value[:dsize])

    with path.open("rb") as file:
        walker: Any = Walker
        return list(walker(file, path.stat().st_size).verify())
