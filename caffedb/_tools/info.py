"""What a database or a mean file holds."""

from collections import Counter
from dataclasses import dataclass

from caffedb._format.arrays import Shape
from caffedb._store.scan import Contents
from caffedb._util.options import Progress
from caffedb._util.wording import warn
from caffedb.blob import read_mean
from caffedb.reader import Database, mean_file_in, view_of


@dataclass(frozen=True)
class DatabaseInfo:
    """What `caffedb.info` finds in a database."""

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
    """Either "rgb" or "bgr", if the database records it."""
    guessed_order: str | None
    """The order that colour records are assumed to have, if the database records none."""
    box_counts: Counter[int] | None = None
    """How many boxes have each class. None unless the database is SSD's."""


@dataclass(frozen=True)
class MeanInfo:
    """What `caffedb.info` finds in a mean file."""

    shape: Shape
    """The shape of the mean image, (C, H, W)."""
    channel_means: list[float]
    """The average of each of its channels."""


def info(path: Database, *, progress: Progress | None = None) -> DatabaseInfo | MeanInfo:
    """Describe a database or a mean file.

    path: a database, or the path of a mean file.
    progress: a function that is called with the number of records that are done, and the total.
    """
    if file := mean_file_in(path):
        mean = read_mean(file, "a database or a mean file")
        return MeanInfo(mean.shape, mean.mean(axis=(1, 2), dtype=float).tolist())
    view = view_of(path)
    contents = Contents(view, progress)
    view.warn_of_unpadded_keys()
    if contents.box_fault:
        warn(f"{contents.box_fault}; the boxes of such records are not counted")
    return DatabaseInfo(
        count=len(view),
        shapes=contents.shapes,
        storage=contents.storage,
        label_counts=contents.labels,
        first_key=view.key(0) if view else None,
        last_key=view.key(-1) if view else None,
        size=view.size_on_disk,
        class_names=None if view.class_names is None else list(view.class_names),
        channel_order=view.channel_order,
        guessed_order=view.colours.order if view.colours and not view.channel_order else None,
        box_counts=contents.boxes,
    )
