"""Compute the checksums of records, for the manifest, and of blocks, for the sidecar."""

import mmap
import struct
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from caffedb._format.arrays import Array, Indices
from caffedb._format.signatures import map_file
from caffedb._format.spans import LARGE_BYTES, Buffer
from caffedb._store.directory import MANIFEST_NAME
from caffedb._store.lmdb.mapping import map_detached
from caffedb._util.files import reading
from caffedb._util.staging import flush
from caffedb.errors import DataError

BLOCK_RECORDS = 1024
HEAD_BYTES, TAIL_BYTES = 64, 32
"""The two ends of a value, which hold a Datum's shape and label."""
_HEADER = struct.Struct("<QQ")
_MOST_BYTES_READ = 64 << 10
"""A larger manifest is mapped. Maps are too scarce to spend two more on each small shard."""


def record_checksums(keys: Iterable[bytes], values: Iterable[Buffer]) -> Array:
    of_keys = np.fromiter(map(xxh3_64_intdigest, keys), "u8")
    checksums: Array = (of_keys ^ np.fromiter(map(xxh3_64_intdigest, values), "u8")).astype("<u4")
    return checksums


def ends_of_large(keys: Iterable[bytes], values: Iterable[Buffer]) -> bytes:
    """Join the key and the two ends of each large record, for a block's end checksum."""
    return b"".join(
        key + value[:HEAD_BYTES] + value[-TAIL_BYTES:]
        for key, value in zip(keys, values, strict=True)
        if len(value) >= LARGE_BYTES
    )


class Checksums:
    """Accumulate the checksums of records in key order, however they are divided among calls."""

    def __init__(self, items: Iterable[tuple[bytes, bytes]] = ()) -> None:
        self.count = 0
        self._records = bytearray()
        self._finished: list[str] = []
        self._streams = [xxh3_64() for _ in range(4)]
        self._ends: defaultdict[int, xxh3_64] = defaultdict(xxh3_64)
        for key, value in items:
            self.add([key], [value])

    def add(self, keys: list[bytes], values: list[bytes]) -> None:
        start = 0
        while start < len(keys):
            end = start + BLOCK_RECORDS - self.count % BLOCK_RECORDS
            self._add_to_block(keys[start:end], values[start:end])
            start = end

    def of_blocks(self) -> tuple[str, ...]:
        last = [self._block_digest()] if self.count % BLOCK_RECORDS else []
        return (*self._finished, *last)

    def of_ends(self) -> tuple[str, ...]:
        """Return each block's end checksum, or none if all the records are small."""
        numbers = range(len(self.of_blocks()) if self._ends else 0)
        return tuple(self._ends[number].hexdigest() for number in numbers)

    def summary(self) -> str:
        """Return one digest of all the records so far."""
        return xxh3_64("".join(self.of_blocks()).encode()).hexdigest()

    def write_manifest(self, directory: Path, transaction: int) -> None:
        with (directory / MANIFEST_NAME).open("wb") as file:
            file.writelines([_HEADER.pack(transaction, self.count), self._records])
        flush(directory / MANIFEST_NAME)

    def _add_to_block(self, keys: list[bytes], values: list[bytes]) -> None:
        sizes = struct.pack(f"<{len(values)}I", *map(len, values))
        key_sizes = struct.pack(f"<{len(keys)}I", *map(len, keys))
        parts = key_sizes, b"".join(keys), sizes, b"".join(values)
        for stream, part in zip(self._streams, parts, strict=True):
            stream.update(part)
        if np.frombuffer(sizes, "<u4").max() >= LARGE_BYTES:
            self._ends[len(self._finished)].update(ends_of_large(keys, values))
        self._records += record_checksums(keys, values).tobytes()  # While they are in the cache.
        self.count += len(keys)
        if self.count % BLOCK_RECORDS == 0:
            self._finished.append(self._block_digest())
            self._streams = [xxh3_64() for _ in range(4)]

    def _block_digest(self) -> str:
        return xxh3_64(b"".join(stream.digest() for stream in self._streams)).hexdigest()


class Manifest:
    """A manifest has each record's checksum, and which have matched. Threads may share it."""

    def __init__(self, path: Path) -> None:
        self._content: bytes | mmap.mmap
        with reading(path):
            is_small = path.stat().st_size <= _MOST_BYTES_READ
            self._content = content = (
                path.read_bytes() if is_small else map_file(path, map_detached)
            )
        with suppress(AttributeError):  # Otherwise one record would bring in all the others.
            content.madvise(mmap.MADV_RANDOM)  # type: ignore[union-attr]
        self.transaction, count = _HEADER.unpack(content[: _HEADER.size].ljust(_HEADER.size, b"\0"))
        if len(content) != _HEADER.size + 4 * count:
            raise DataError(
                f"{path} is damaged; copy it again, or delete it, which loses only the checksum "
                "of each record"
            )
        self.checksums = np.frombuffer(content, "<u4", count, _HEADER.size)
        # This map is shared with forked children, so a DataLoader's next workers start from it.
        self._matches = np.frombuffer(bytearray(count) if is_small else mmap.mmap(-1, count), bool)
        self.count, self._tried = count, 0
        self.all_match = False
        """Whether each record has matched, so that none need be looked up."""

    def unchecked(self, positions: Indices) -> Indices:
        left: Indices = positions[~self._matches[positions]]
        return left

    def has_matched(self, position: int) -> bool:
        return self.all_match or bool(self._matches.item(position))

    def matches(self, position: int, key: bytes, value: Buffer) -> bool:
        """Check one record, without the cost that NumPy has for each call."""
        actual = (xxh3_64_intdigest(key) ^ xxh3_64_intdigest(value)) & 0xFFFF_FFFF
        self._matches[position] = matches = bool(actual == self.checksums.item(position))
        return matches

    def mismatches(self, positions: Indices, actual: Array) -> list[int]:
        """Return the positions at which the `actual` checksums are not the recorded ones."""
        self._matches[positions] = matches = actual == self.checksums[positions]
        self._tried += len(positions)
        if self._tried >= len(self._matches):
            self.all_match = bool(self._matches.all())
        wrong: list[int] = positions[~matches].tolist()
        return wrong

    def forget(self) -> None:
        self._matches[:], self._tried, self.all_match = False, 0, False

    def close(self) -> None:
        del self.checksums
        if isinstance(self._content, mmap.mmap):
            self._content.close()
