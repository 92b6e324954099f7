"""Describe what a database or a mean file holds."""

from bisect import bisect_right
from collections import Counter
from dataclasses import dataclass
from itertools import accumulate

from caffedb._dataset.opening import mean_file_in, whole_dataset_of
from caffedb._dataset.targets import box_counts, total_counts
from caffedb._format.arrays import Shape
from caffedb._options import with_options
from caffedb._options.tools import InfoOptions
from caffedb._schema.classes import Names
from caffedb._schema.merging import ambiguity_of_names
from caffedb._store.scan import Contents
from caffedb._util.persistence import public
from caffedb._util.wording import warn
from caffedb.blob import load_chw_mean
from caffedb.errors import UsageError
from caffedb.reader import Database


@public
@dataclass(frozen=True)
class DatabaseInfo:
    """This is what `caffedb.info` finds in a database."""

    count: int
    """The number of records."""
    shapes: Counter[Shape]
    """How many records have each shape (C, H, W)."""
    storage: Counter[str]
    """How many records are "uint8", "float32", "encoded JPEG" and so on."""
    label_counts: Counter[int]
    """How many records have each label."""
    first_key: bytes | None
    """The key of the first record, or None if there are no records."""
    last_key: bytes | None
    """The key of the last record, or None if there are no records."""
    size: int
    """The size of the database's files, in bytes."""
    class_names: list[str] | None
    """The name of each label, if the database records them."""
    channel_order: str | None
    """Either "rgb" or "bgr", if the order of its colours is known."""
    box_counts: Counter[int] | None = None
    """How many boxes have each class. None unless the database is SSD's."""
    target_kind: str = "class"
    """The kind of the targets, as `Reader.target_kind` gives it."""
    target_names: list[str] | None = None
    """The names in the targets, as `Reader.target_names` gives them."""
    target_counts: Counter[int] | None = None
    """For each number, how many records, boxes or pixels have it. For each column of named vectors,
    how many records are above 0 there. None for other vectors, and for images."""
    label_names: list[str] | None = None
    """The names for `label_counts`. They differ from `class_names` in a label database."""

    @property
    def heights(self) -> tuple[int, float, int] | None:
        """The least, the median and the greatest height, or None if there are no records."""
        return spread_of(self.shapes, axis=1)

    @property
    def widths(self) -> tuple[int, float, int] | None:
        """The least, the median and the greatest width, or None if there are no records."""
        return spread_of(self.shapes, axis=2)


@public
@dataclass(frozen=True)
class MeanInfo:
    """This is what `caffedb.info` finds in a mean file."""

    shape: Shape
    """The shape of the mean image, (C, H, W)."""
    channel_means: list[float]
    """The average of each of its channels."""


@with_options(InfoOptions)
def info(path: Database, options: InfoOptions) -> DatabaseInfo | MeanInfo:
    """Describe a database or a mean file.

    path: a database, or the path of a mean file.

    A Reader's targets, and those that the images were built with, are described too.
    """
    targets, progress = options.targets, options.progress
    if file := mean_file_in(path):
        mean = load_chw_mean(file, "a database or a mean file")
        if targets is not None:
            raise UsageError(f"{file} is a mean image, which has no targets")
        return MeanInfo(mean.shape, mean.mean(axis=(1, 2), dtype=float).tolist())
    data = whole_dataset_of(path, targets)
    contents = Contents(data.records, progress)
    if warning := data.records.unpadded_keys_warning:
        warn(warning)
    if data.targets is None and (ambiguity := ambiguity_of_names(data.profile)):
        warn(ambiguity)
    boxes = box_counts(data) if contents.annotated else None
    counts: Counter[int] | None = boxes if data.kind.is_annotation else contents.labels
    if data.kind.has_label_database:
        counts = total_counts(data, progress) if data.shows_classes else None
    return DatabaseInfo(
        count=len(data),
        shapes=contents.shapes,
        storage=contents.storage,
        label_counts=contents.labels,
        first_key=data.records.key(0) if data else None,
        last_key=data.records.key(-1) if data else None,
        size=data.records.size_on_disk,
        class_names=_listed(data.schema.class_names),
        channel_order=data.channel_order,
        box_counts=boxes,
        target_kind=data.kind.name,
        target_names=_listed(data.target_half.schema.names),
        target_counts=counts,
        label_names=_listed(data.schema.names_of_labels),
    )


def spread_of(shapes: Counter[Shape], axis: int) -> tuple[int, float, int] | None:
    """Return the least, the median and the greatest size along an axis of the shapes."""
    if not shapes:
        return None
    sides, counts = zip(
        *sorted((shape[axis], count) for shape, count in shapes.items()), strict=True
    )
    ends = list(accumulate(counts))
    middle = sum(sides[bisect_right(ends, place // 2)] for place in (ends[-1] - 1, ends[-1]))
    return sides[0], middle / 2 if middle % 2 else middle // 2, sides[-1]


def _listed(names: Names | None) -> list[str] | None:
    return None if names is None else list(names)
