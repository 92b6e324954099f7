"""Checksums of blocks of records, as docs/formats.md defines them."""

import struct
from collections.abc import Iterable

from xxhash import xxh3_64

BLOCK_RECORDS = 1024


class Checksums:
    """Takes records in key order. How they are divided among calls makes no difference."""

    def __init__(self) -> None:
        self.count = 0
        self._finished: list[str] = []
        self._streams = [xxh3_64() for _ in range(4)]

    def add(self, keys: list[bytes], values: list[bytes]) -> None:
        start = 0
        while start < len(keys):
            end = min(len(keys), start + BLOCK_RECORDS - self.count % BLOCK_RECORDS)
            for column, (sizes, content) in (keys, self._streams[:2]), (values, self._streams[2:]):
                items = column[start:end]
                sizes.update(struct.pack(f"<{len(items)}I", *map(len, items)))
                content.update(b"".join(items))
            self.count += end - start
            start = end
            if self.count % BLOCK_RECORDS == 0:
                self._finished.append(self._open_block())
                self._streams = [xxh3_64() for _ in range(4)]

    def add_items(self, items: Iterable[tuple[bytes, bytes]]) -> None:
        for key, value in items:
            self.add([key], [value])

    def digests(self) -> tuple[str, ...]:
        last = [self._open_block()] if self.count % BLOCK_RECORDS else []
        return (*self._finished, *last)

    def summary(self) -> str:
        """One digest of all the records so far."""
        return xxh3_64("".join(self.digests()).encode()).hexdigest()

    def _open_block(self) -> str:
        return xxh3_64(b"".join(stream.digest() for stream in self._streams)).hexdigest()
