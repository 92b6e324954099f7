"""Records from arrays of images. MNIST and CIFAR load this, so it knows no format of file."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace

from caffedb._format.arrays import Array, Indices, as_indices, check_pixels
from caffedb._format.encode import encode_block
from caffedb._schema import Target
from caffedb._schema.label import Label
from caffedb._util.wording import located
from caffedb.errors import DataError
from caffedb.sources._base import Block, Positions, Source, cannot_be_sent
from caffedb.sources._targets import target_warnings

ReadRows = Callable[[slice | Indices], Array]
"""Gives some images as NCHW. A slice is asked for only where they are read in order."""


@dataclass(kw_only=True, eq=False, repr=False)
class ArraySource(Source):
    images: ReadRows
    labels: Indices
    target_arrays: ReadRows | None = None
    """The records of the label database, if they are more than the labels."""
    reopen: Callable[[], Source] | None = None
    """Opens its files again, by absolute paths."""
    is_shuffled: bool = False

    def out_of_order(self) -> Source:
        return replace(self, is_shuffled=True)

    def records(self, positions: Positions) -> Block:
        run = range(positions[0], positions[0] + len(positions))
        is_run = not self.is_shuffled and (positions == run or positions == list(run))
        rows = slice(run.start, run.stop) if is_run else as_indices(positions)
        images, labels = self.images(rows), self.labels[rows]
        with located(self.name):
            warning = check_pixels(images, positions)
        values = encode_block(images, labels)
        warnings = {warning: f"{self.name}: {warning}"} if warning else {}
        if self.target_arrays is None or self.targets is None:
            return Block(values, warnings=warnings)
        targets, kind = self.target_arrays(rows), self.targets.target
        if fault := kind.fault_in(targets, images.shape[2:]):
            raise DataError(f"{self.place(positions[fault[0]])}: {fault[1]}")
        with located(self.name):
            warnings |= target_warnings(targets, kind)
        return Block(values, targets=encode_block(targets, labels), warnings=warnings)

    def reopener(self) -> Callable[[], Source]:
        if self.reopen is None:
            raise cannot_be_sent(self)
        return self.reopen

    def numbers(self, kind: Target, half: int) -> Collection[int]:
        return set(self.labels.tolist()) if isinstance(kind, Label) else super().numbers(kind, half)
