"""What a database or a mean file holds."""

from collections import Counter
from dataclasses import dataclass

from caffedb._format.arrays import Shape
from caffedb._store.contents import Contents
from caffedb._store.targets import count_targets
from caffedb._store.view import View
from caffedb._targets import BOXES, MASK
from caffedb._targets.names import Names
from caffedb._util.options import Progress
from caffedb._util.wording import warn
from caffedb.blob import read_mean
from caffedb.errors import UsageError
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
    target_kind: str = "class"
    """As `Reader.target_kind`. This and the next two describe the targets, if there are any."""
    target_names: list[str] | None = None
    """As `Reader.target_names`."""
    target_counts: Counter[int] | None = None
    """For each number, how many records, boxes or pixels have it. For each column of named vectors,
    how many records are above 0 there. None for other vectors, and for images."""
    label_names: list[str] | None = None
    """The names for `label_counts`. They differ from `class_names` in a label database."""


@dataclass(frozen=True)
class MeanInfo:
    """What `caffedb.info` finds in a mean file."""

    shape: Shape
    """The shape of the mean image, (C, H, W)."""
    channel_means: list[float]
    """The average of each of its channels."""


def info(
    path: Database, *, targets: Database | None = None, progress: Progress | None = None
) -> DatabaseInfo | MeanInfo:
    """Describe a database or a mean file.

    path: a database, or the path of a mean file.
    targets: a database of masks or vectors with the same keys. A Reader's own are described
        without being named here.
    progress: a function that is called with the number of records that are done, and the total.
    """
    if file := mean_file_in(path):
        mean = read_mean(file, "a database or a mean file")
        if targets is not None:
            raise UsageError(f"{file} is a mean image, which has no targets")
        return MeanInfo(mean.shape, mean.mean(axis=(1, 2), dtype=float).tolist())
    view = view_of(path, targets)
    contents = Contents(view, progress)
    view.warn_of_unpadded_keys()
    view.warn_of_its_kind()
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
        class_names=_listed(view.class_names),
        channel_order=view.channel_order,
        guessed_order=view.colours.order if view.colours and not view.channel_order else None,
        box_counts=contents.boxes,
        target_kind=view.target_kind.name,
        target_names=_listed(view.target_meaning.names),
        target_counts=_target_counts(view, contents, progress),
        label_names=_listed(view.joined.meaning.names_of_labels),
    )


def _target_counts(
    view: View, contents: Contents, progress: Progress | None
) -> Counter[int] | None:
    kind = view.target_kind
    if not kind.has_own_database:
        return contents.boxes if kind is BOXES else contents.labels
    if kind is not MASK and not view.target_meaning.names:
        return None
    return count_targets(view if view.targets is None else view.targets, kind, progress)


def _listed(names: Names | None) -> list[str] | None:
    return None if names is None else list(names)
