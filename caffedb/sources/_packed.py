"""uint8 images that lie in rows in a file, as those of MNIST and CIFAR do."""

import math
import mmap
import struct
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from caffedb._wire import Shape, plain_values
from caffedb.sources._source import About, Block, Positions, Source


@dataclass(frozen=True)
class Rows:
    """The pixels of row `i` start at `offset + i * stride`."""

    buffer: bytes | mmap.mmap
    offset: int
    stride: int
    labels: Sequence[int]


class PackedSource(Source):
    def __init__(self, files: Sequence[Rows], shape: Shape, about: About) -> None:
        self.about = about
        self._files, self._shape = files, shape
        self._firsts = list(accumulate((len(rows.labels) for rows in files), initial=0))

    def records(self, positions: Positions) -> Block:
        cut = self._cut_run if isinstance(positions, range) else self._cut_each
        return Block(plain_values(self._shape, *cut(positions)))

    def _cut_run(self, positions: Positions) -> tuple[list[bytes], list[int]]:
        """Neighbouring rows, which one call cuts out of each file."""
        size = math.prod(self._shape)
        payloads: list[bytes] = []
        labels: list[int] = []
        for rows, first in zip(self._files, self._firsts, strict=False):
            start = max(positions[0] - first, 0)
            stop = min(positions[-1] + 1 - first, len(rows.labels))
            if start < stop:
                pattern = f"{size}s" + f"{rows.stride - size}x{size}s" * (stop - start - 1)
                payloads += struct.unpack_from(
                    pattern, rows.buffer, rows.offset + start * rows.stride
                )
                labels += rows.labels[start:stop]
        return payloads, labels

    def _cut_each(self, positions: Positions) -> tuple[list[bytes], list[int]]:
        size = math.prod(self._shape)
        payloads, labels = [], []
        for position in positions:
            number = bisect_right(self._firsts, position) - 1
            rows, row = self._files[number], position - self._firsts[number]
            start = rows.offset + row * rows.stride
            payloads.append(rows.buffer[start : start + size])
            labels.append(rows.labels[row])
        return payloads, labels
