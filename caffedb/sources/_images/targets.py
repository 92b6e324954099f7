"""What the label database gets for each image, where that is more than a Datum's label can hold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._labels.listing import Listing, Tags
from caffedb._schema import VECTOR, Schema
from caffedb.errors import DataError, Error, UsageError

SKIP_REMEDY = "fix it, or go on without it with --skip-bad"

Make = Callable[[int, bytes, bytes, Shape], Array]
"""From a position, the target's file if it has one, the image's file and the image's upright size,
to the C x H x W target. It pickles, and a `DataError` from it is what `skip_bad` goes past."""


@dataclass(frozen=True)
class Targets:
    schema: Schema
    make: Make
    unfit: Error
    """What a build without `labels_out` raises."""
    files: Listing | None = None
    """The file of each image's target."""
    digest: str = ""
    """Of all else that decides the targets, beyond the two listings."""
    inputs: Sequence[str] = ()
    made_masks_binary: bool = False


def are_int32(labels: Array) -> Array:
    return np.asarray((labels == np.trunc(labels)) & (labels >= -(2**31)) & (labels < 2**31))


def vector_of(rows: Array | Tags, position: int, *_: object) -> Array:
    """A `Make`, once it has its rows."""
    return (rows.vector(position) if isinstance(rows, Tags) else rows[position])[:, None, None]


def vectors_of(listing: Listing) -> Targets | None:
    """None if a Datum can hold each label."""
    if tags := listing.tags:
        unfit = UsageError("--tags makes vectors, which a Datum cannot hold; add --labels-out DB")
        return Targets(Schema(VECTOR, tags.names), partial(vector_of, tags), unfit)
    labels = listing.labels
    if labels is None or (labels.shape[1] == 1 and are_int32(labels).all()):
        return None
    with np.errstate(over="ignore"):
        narrow = labels.astype(np.float32)
    if (wrong := ~np.isfinite(narrow) | ((labels == np.trunc(labels)) & (narrow != labels))).any():
        raise DataError(
            f"{listing.place(int(wrong.any(axis=1).argmax()))}: float32, which the label database "
            f"stores, cannot hold the label {labels[wrong][0]}, and it is not an int32; scale it"
        )
    remedy = "which a Datum cannot hold; --labels-out DB stores them as floats"
    if labels.shape[1] == 1:
        position = int(are_int32(labels).argmin())
        fault = (
            f"{listing.place(position)}: the label {labels[position, 0]} is not an int32, {remedy}"
        )
    else:
        fault = (
            f"{listing.place(0)}: several labels, {remedy}, and --label-column chooses among "
            f"{listing.columns}"
        )
        if listing.headings and np.count_nonzero(labels) == len(listing):
            fault += "; --one-hot takes each row's 1 as its class"
    names = listing.headings or (
        listing.class_names if len(listing.class_names or ()) == 1 else None
    )
    return Targets(Schema(VECTOR, names), partial(vector_of, narrow), DataError(fault))
