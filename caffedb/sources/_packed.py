"""uint8 images that lie in rows in a file, as those of MNIST and CIFAR do."""

import math
import mmap
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby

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
        size = math.prod(self._shape)
        payloads, labels = [], []
        for after, run in groupby(positions, partial(bisect_right, self._firsts)):
            rows, first = self._files[after - 1], self._firsts[after - 1]
            for position in run:
                start = rows.offset + (position - first) * rows.stride
                payloads.append(rows.buffer[start : start + size])
                labels.append(rows.labels[position - first])
        return Block(plain_values(self._shape, payloads, labels))
