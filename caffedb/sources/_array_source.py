"""Records from arrays of images. MNIST and CIFAR load this, so it knows no format of file."""

from bisect import bisect_right
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from caffedb._format.arrays import Array, Indices, Rows, as_indices, value_warning
from caffedb._format.encode import encode_block
from caffedb._format.spans import group_rows
from caffedb._schema import Target
from caffedb._schema.label import Label
from caffedb._util.wording import located
from caffedb.sources._base import Block, Positions, Source, cannot_be_sent


class ArraySource(Source):
    """NCHW arrays that follow one another."""

    def __init__(
        self,
        images: Sequence[Rows],
        labels: Indices,
        reopen: Callable[[], Source] | None,
        **facts: Any,
    ) -> None:
        """`reopen` opens its files again, by absolute paths."""
        super().__init__(count=len(labels), **facts)
        self._images, self._labels, self._reopen = images, labels, reopen
        self._firsts = list(accumulate(map(len, images), initial=0))

    def records(self, positions: Positions) -> Block:
        images = self._take(positions)
        with located(self.name):
            warning = value_warning(images)
        return Block(
            encode_block(images, self._labels[as_indices(positions)]),
            warnings={warning: f"{self.name}: {warning}"} if warning else {},
        )

    def reopener(self) -> Callable[[], Source]:
        if self._reopen is None:
            raise cannot_be_sent(self)
        return self._reopen

    def numbers(self, kind: Target, half: int) -> Collection[int]:
        return (
            set(self._labels.tolist()) if isinstance(kind, Label) else super().numbers(kind, half)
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
