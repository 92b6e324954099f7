"""Read LMDB's B-tree pages with NumPy from a mapped file.

liblmdb gives one value a call and trusts the file. Reading the pages here gives the offsets of
thousands of values a call without touching them, and checks each offset against the file, so damage
is an error and never a signal. It also needs no lock and no handle that a fork spoils.
"""

import mmap
import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from caffedb._format.arrays import Array, Indices
from caffedb._format.signatures import Kind, OtherKindError, refuse_other_kind
from caffedb._format.spans import Spans, at_every_byte
from caffedb._store.lmdb.mapping import prefetch
from caffedb.errors import DataError

LMDB_MAGIC = struct.pack("<I", 0xBEEFC0DE)
_HEADER_SIZES = {1: 16, 3: 24}  # Of a page, by data version: LMDB 0.9 and LMDB 1.0.
_META = struct.Struct("<4sI16xI44x4xHH24xQQQQ")
_BRANCH, _LEAF, _PAGE_KINDS = 0x01, 0x02, 0x6F
_IN_OVERFLOW_PAGES = 0x01
_SUB_DATABASE = 0x02 << 32 | 48  # The flags and the size of a node that holds a named tree.
_NODE_HEADER = 8
_MAX_DEPTH = 32


def damaged(cause: str) -> DataError:
    return DataError(f"the file is damaged or cut short ({cause}); copy or build it again")


@dataclass(frozen=True)
class Tree:
    """A tree is the main B-tree of a file's newest transaction."""

    buffer: mmap.mmap
    header_size: int
    page_size: int
    depth: int
    entries: int
    root: int
    last_page: int
    transaction: int
    """The last commit's number, or 0 unless the two headers follow each other as LMDB's do."""

    @classmethod
    def read(cls, buffer: mmap.mmap) -> "Tree":
        prefetch(buffer, [(0, min(len(buffer), 2 * mmap.PAGESIZE))])
        header_size = buffer[:64].find(LMDB_MAGIC)
        if header_size not in _HEADER_SIZES.values():
            refuse_other_kind(buffer, "a database", Kind.LMDB)
            if not any(buffer[:8]) or LMDB_MAGIC in buffer[: 1 << 17]:
                raise damaged("its header is not LMDB's")
            raise OtherKindError(f"this is not an LMDB database: it starts with {buffer[:12]!r}")
        try:
            first = _META.unpack_from(buffer, header_size)
            page_size = first[2]
            second = _META.unpack_from(buffer, page_size + header_size)
        except struct.error:
            raise damaged("it ends within its header") from None
        if (
            first[:3] != second[:3]
            or _HEADER_SIZES.get(first[1]) != header_size
            or page_size not in (2**power for power in range(9, 17))
        ):
            raise damaged("its header is not LMDB's")
        before, newest = sorted((second, first), key=lambda meta: meta[-1])
        flags, depth, entries, root, last_page, number = newest[3:]
        if number != before[-1] + 1 or last_page < before[-2]:
            number = 0
        if flags:
            raise OtherKindError("this LMDB has repeated or specially sorted keys, unlike Caffe's")
        if bool(entries) != bool(depth) or depth > _MAX_DEPTH or entries > len(buffer) // 10:
            raise damaged(f"{len(buffer):,} bytes cannot hold its {entries:,} records")
        if entries and root > len(buffer) // page_size:
            raise damaged("its first page lies past its end")
        return cls(buffer, header_size, page_size, depth, entries, root, last_page, number)

    @property
    def is_lmdb_1(self) -> bool:
        return self.header_size == _HEADER_SIZES[3]

    def transaction_ids(self) -> bytes:
        """Return bytes that change with every commit."""
        first, second = self._transaction_places
        return self.buffer[first] + self.buffer[second]

    @cached_property
    def _transaction_places(self) -> list[slice]:
        ends = (self.header_size + _META.size + page for page in (0, self.page_size))
        return [slice(end - 8, end) for end in ends]

    def leaves(self, *, outer: bool = False) -> Indices:
        """Return all leaves in key order, or only the `outer` two. Only branch pages are read."""
        pages = np.array([self.root] if self.entries else [], np.int64)
        for _ in range(self.depth - 1):
            nodes = self._nodes(pages, _BRANCH)
            pages = self._children(nodes[[0, -1]] if outer else nodes)
            if len(pages) > self.entries:
                raise damaged("it has more pages than records")
        return pages

    def records(self, leaves: Indices) -> tuple[Indices, Spans]:
        """Return the nodes of these leaves, and where the value of each lies."""
        nodes = self._nodes(leaves, _LEAF)
        headers = at_every_byte(self.buffer, "<i8")[nodes]
        sizes, key_sizes = headers & 0xFFFFFFFF, headers >> 48 & 0xFFFF
        starts = nodes + _NODE_HEADER + key_sizes
        if self.is_lmdb_1:
            starts += key_sizes & 1
        overflows = (headers >> 32 & _IN_OVERFLOW_PAGES).astype(bool)
        node_ends = starts + np.where(overflows, 8, sizes)
        if (node_ends > (nodes | self.page_size - 1) + 1).any():
            raise damaged("a record runs out of its page")
        if overflows.any():
            pages = at_every_byte(self.buffer, "<i8")[starts[overflows]]
            starts[overflows] = self._offsets(pages) + self.header_size
            if (starts + sizes > len(self.buffer)).any():
                raise damaged("a record runs past its end")
        return nodes, Spans([self.buffer], starts, sizes)

    def sub_databases(self, nodes: Indices) -> Indices:
        """Return those of the nodes that hold a named database, and not a value."""
        headers = at_every_byte(self.buffer, "<i8")[nodes]
        named: Indices = nodes[headers & (1 << 48) - 1 == _SUB_DATABASE]
        return named

    def keys(self, nodes: Indices) -> list[bytes]:
        sizes = at_every_byte(self.buffer, "<u2")[nodes + 6].astype(np.int64)
        starts = nodes + _NODE_HEADER
        if len(sizes) > 8 and sizes.min() == sizes.max() > 0:
            return list(at_every_byte(self.buffer, f"V{sizes[0]}")[starts].tolist())
        return list(Spans([self.buffer], starts, sizes))

    def key(self, node: int) -> bytes:
        start = node + _NODE_HEADER
        return self.buffer[start : start + int.from_bytes(self.buffer[start - 2 : start], "little")]

    def between(self, low: bytes, high: bytes) -> Iterator[tuple[int, bytes, Spans]]:
        """Yield the node, the key and the value's span of each record with `low <= key <= high`."""
        if self.entries:
            yield from self._descend(np.array([self.root], np.int64), self.depth, low, high)

    def _descend(
        self, page: Indices, depth: int, low: bytes, high: bytes
    ) -> Iterator[tuple[int, bytes, Spans]]:
        if depth == 1:
            nodes, spans = self.records(page)
            keys = self.keys(nodes)
            for row in range(bisect_left(keys, low), bisect_right(keys, high)):
                yield nodes.item(row), keys[row], spans[row : row + 1]
            return
        nodes = self._nodes(page, _BRANCH)
        bounds = self.keys(nodes[1:])  # The first child has no lower bound.
        rows = slice(bisect_right(bounds, low), bisect_right(bounds, high) + 1)
        for child in self._children(nodes[rows]):
            yield from self._descend(child[None], depth - 1, low, high)

    def _offsets(self, pages: Indices) -> Indices:
        if ((pages < 2) | (pages >= len(self.buffer) // self.page_size)).any():
            raise damaged("it refers to a page past its end")
        return pages * self.page_size

    def _children(self, nodes: Indices) -> Indices:
        children: Indices = at_every_byte(self.buffer, "<i8")[nodes] & (1 << 48) - 1
        return children

    def _nodes(self, pages: Indices, kind: int) -> Indices:
        """Return the offsets of the nodes on these pages, in order."""
        offsets = self._offsets(pages)
        # Many leaves that hold their values fill the file, which suits read-ahead.
        if kind == _BRANCH or len(pages) <= 2 or self.last_page > self.entries:
            prefetch(self.buffer, ((start, start + self.page_size) for start in offsets.tolist()))
        halves: Array = np.frombuffer(self.buffer, "<u2", len(self.buffer) // 2)
        slots = (offsets + self.header_size) // 2
        # Offsets within a page count from its start in LMDB 0.9, from its header's end in 1.0.
        base = self.header_size if self.is_lmdb_1 else 0
        counts = (halves[slots - 2].astype(np.int64) + base - self.header_size) // 2
        wrong = (at_every_byte(self.buffer, "<i8")[offsets] != pages) | (counts < 1)
        wrong |= (halves[slots - 3] & _PAGE_KINDS != kind) | (counts > self.page_size // 10)
        if wrong.any():
            raise damaged(f"page {pages[wrong][0]} is not what the tree says")
        ends = np.cumsum(counts)
        slots = np.repeat(slots - (ends - counts), counts) + np.arange(counts.sum())
        within = halves[slots].astype(np.int64) + base
        if ((within < self.header_size) | (within > self.page_size - _NODE_HEADER)).any():
            raise damaged("a record lies outside its page")
        nodes: Indices = np.repeat(offsets, counts) + within
        return nodes
