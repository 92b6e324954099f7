"""Records from arrays of images. MNIST and CIFAR load this, so it knows no format of file."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Protocol

from caffedb._format.arrays import Array, Indices, as_indices, check_pixels
from caffedb._format.encode import encode_block
from caffedb._schema import Target
from caffedb._schema.label import Label
from caffedb._util.wording import located
from caffedb.sources._base import Block, Positions, Source, cannot_be_sent
from caffedb.sources._targets import target_warnings


class Images(Protocol):
    """An NCHW array, or something that gives some of its rows as one."""

    def __getitem__(self, rows: slice | Indices, /) -> Array: ...


@dataclass(kw_only=True, eq=False, repr=False)
class ArraySource(Source):
    images: Images
    labels: Indices
    target_arrays: Images | None = None
    """The records of the label database, if they are more than the labels."""
    reopen: Callable[[], Source] | None
    """Opens its files again, by absolute paths."""

    def records(self, positions: Positions) -> Block:
        is_run = isinstance(positions, range)
        rows = slice(positions[0], positions[-1] + 1) if is_run else as_indices(positions)
        images, labels = self.images[rows], self.labels[rows]
        with located(self.name):
            warning = check_pixels(images, positions)
        values = encode_block(images, labels)
        warnings = {warning: f"{self.name}: {warning}"} if warning else {}
        if self.target_arrays is None:
            return Block(values, warnings=warnings)
        targets = self.target_arrays[rows]
        with located(self.name):
            warnings |= target_warnings(targets)
        return Block(values, targets=encode_block(targets, labels), warnings=warnings)

    def reopener(self) -> Callable[[], Source]:
        if self.reopen is None:
            raise cannot_be_sent(self)
        return self.reopen

    def numbers(self, kind: Target, half: int) -> Collection[int]:
        return set(self.labels.tolist()) if isinstance(kind, Label) else super().numbers(kind, half)
