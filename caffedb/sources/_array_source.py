"""Records from arrays of images. MNIST and CIFAR load this, so it knows no format of file."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from caffedb._format.arrays import Array, Indices, Rows, as_indices, value_warning
from caffedb._format.encode import encode_block
from caffedb._format.spans import group_rows
from caffedb._util.wording import located
from caffedb.sources._base import Block, Positions, Source, SourceInfo


class ArraySource(Source):
    """NCHW arrays that follow one another."""

    def __init__(self, images: Sequence[Rows], labels: Indices, info: SourceInfo) -> None:
        self.info = info
        self._images, self._labels = images, labels
        self._firsts = list(accumulate(map(len, images), initial=0))

    def records(self, positions: Positions) -> Block:
        images = self._take(positions)
        with located(self.info.name):
            warning = value_warning(images)
        return Block(
            encode_block(images, self._labels[as_indices(positions)]),
            warnings={warning: f"{self.info.name}: {warning}"} if warning else {},
        )

    def _take(self, asked: Positions) -> Array:
        number = bisect_right(self._firsts, asked[0]) - 1
        first, end = self._firsts[number : number + 2]
        if isinstance(asked, range) and asked.stop <= end:
            return self._images[number][asked.start - first : asked.stop - first]
        positions = as_indices(asked)
        images = np.empty((len(positions), *self._images[0].shape[1:]), self._images[0].dtype)
        for number, rows in group_rows(np.searchsorted(self._firsts, positions, "right") - 1):
            images[rows] = self._images[number][positions[rows] - self._firsts[number]]
        return images
