"""Checksums: one for each record, in the manifest, and one for each block, in the sidecar."""

import mmap
import struct
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
from xxhash import xxh3_64, xxh3_64_intdigest

from caffedb._format.arrays import Array, Indices
from caffedb._format.spans import Buffer
from caffedb._store.directory import MANIFEST_NAME
from caffedb._store.lmdb.mapping import map_detached
from caffedb._util.files import map_file, reading
from caffedb._util.staging import flush
from caffedb.errors import DataError

BLOCK_RECORDS = 1024
_HEADER = struct.Struct("<QQ")
_MOST_BYTES_READ = 64 << 10
"""A larger manifest is mapped. Maps are too scarce to spend two more on each small shard."""


def record_checksums(keys: Iterable[bytes], values: Iterable[Buffer]) -> Array:
    of_keys, of_values = (np.fromiter(map(xxh3_64_intdigest, own), "u8") for own in (keys, values))
    checksums: Array = (of_keys ^ of_values).astype("<u4")
    return checksums


class Checksums:
    """Takes records in key order. How they are divided among calls makes no difference."""

    def __init__(self, items: Iterable[tuple[bytes, bytes]] = ()) -> None:
        self.count = 0
        self._records = bytearray()
        self._finished: list[str] = []
        self._streams = [xxh3_64() for _ in range(4)]
        for key, value in items:
            self.add([key], [value])

    def add(self, keys: list[bytes], values: list[bytes]) -> None:
        start = 0
        while start < len(keys):
            end = min(len(keys), start + BLOCK_RECORDS - self.count % BLOCK_RECORDS)
            columns = keys[start:end], values[start:end]
            for items, sizes, content in zip(
                columns, self._streams[::2], self._streams[1::2], strict=True
            ):
                sizes.update(struct.pack(f"<{len(items)}I", *map(len, items)))
                content.update(b"".join(items))
            self._records += record_checksums(*columns).tobytes()  # While they are in the cache.
            self.count += end - start
            start = end
            if self.count % BLOCK_RECORDS == 0:
                self._finished.append(self._open_block())
                self._streams = [xxh3_64() for _ in range(4)]

    def of_blocks(self) -> tuple[str, ...]:
        last = [self._open_block()] if self.count % BLOCK_RECORDS else []
        return (*self._finished, *last)

    def summary(self) -> str:
        """One digest of all the records so far."""
        return xxh3_64("".join(self.of_blocks()).encode()).hexdigest()

    def write_manifest(self, directory: Path, transaction: int) -> None:
        with (directory / MANIFEST_NAME).open("wb") as file:
            file.writelines([_HEADER.pack(transaction, self.count), self._records])
        flush(directory / MANIFEST_NAME)

    def _open_block(self) -> str:
        return xxh3_64(b"".join(stream.digest() for stream in self._streams)).hexdigest()


class Manifest:
    """Each record's checksum, and which records have been found to match. Threads may share it."""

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
        """`mismatches`, for one record, without NumPy's cost for each call."""
        found = (xxh3_64_intdigest(key) ^ xxh3_64_intdigest(value)) & 0xFFFF_FFFF
        self._matches[position] = matches = bool(found == self.checksums.item(position))
        return matches

    def mismatches(self, positions: Indices, found: Array) -> list[int]:
        """Those of the records whose checksums are not the ones that were `found`."""
        self._matches[positions] = matches = found == self.checksums[positions]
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
