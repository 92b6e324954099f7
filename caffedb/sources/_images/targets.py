"""What the label database gets for each image, where that is more than a Datum's label can hold."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._image.convert import Fit, ImageOptions, turn_for
from caffedb._image.header import orientation_of
from caffedb._image.jpeg import is_sideways
from caffedb._labels.listing import Listing, Tags
from caffedb._schema import VECTOR, Schema, Target
from caffedb._schema.mask import sampled
from caffedb._schema.vector import sureness
from caffedb._util.wording import located, option, printable, some_of
from caffedb.errors import DataError, Error, NotFoundError, UsageError
from caffedb.sources._images.mask_files import MaskFolder

Make = Callable[[int, bytes, bytes, Shape], Array | bytes]
"""From a position, the target's file if it has one, the image's file and the image's upright size,
to the C x H x W target or its file. It pickles, and `skip_bad` goes past its `DataError`."""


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


# Files.


def find_files(images: Listing, folder: MaskFolder | None, kind: Target) -> Listing:
    """Each image's target, by the folder or else by the list. An image without one gets a fault."""
    if folder:
        files, missing = folder.find(images)
    else:
        assert images.masks
        files, paths = images.masks, images.masks.relative_paths()
        missing = [at for at, path in enumerate(paths) if not files.root.has_file(path)]
    noun = kind.export_name
    if folder and len(missing) == len(files):
        found = [printable(name) + "/" * is_folder for name, is_folder in files.root.entries()]
        raise NotFoundError(
            f"{images.place(0)} has no {noun}, such as {files.path(0)}, nor has any other image. "
            f"{files.root.name} has {some_of(found, 8) or 'nothing'}; check the folder, or say how "
            f"the names differ with {option(noun + '_suffix')} and {option('image_suffix')}"
        )
    for at in missing:
        images.faults[images.relative_path(at)] = f"it has no {noun}, such as {files.path(at)}"
    return files


def fit_of(
    pixels: ImageOptions,
    image_file: bytes,
    size: Shape,
    target_file: bytes,
    target_size: Shape,
    drawn_on: str | None,
) -> Fit:
    """A target that has an EXIF rotation of its own is already upright."""
    turn = orientation_of(image_file) if orientation_of(target_file) == 1 else 1
    return Fit(pixels, size, turn_for(turn, size, target_size, drawn_on))


def lacks_labels_out(images: Listing, files: Listing, kind: Target) -> Error:
    return DataError(
        f"{images.place(0)}: its label is the {kind.export_name} {files.path(0)}, which a Datum "
        f"cannot hold; {option('labels_out', 'DB')} stores the {kind.export_name}s"
    )


# Numbers.


def are_int32(labels: Array) -> Array:
    return np.asarray((labels == np.trunc(labels)) & (labels >= -(2**31)) & (labels < 2**31))


@dataclass(frozen=True)
class Rows:
    """Each image's numbers, which follow it as far as their kind says."""

    rows: Array | Tags
    schema: Schema
    pixels: ImageOptions
    drawn_on: str | None
    are_checked: bool = False
    """Whether they have been in a database, and so need not be plausible."""

    def make(self, position: int, _: bytes, image_file: bytes, size: Shape) -> Array:
        """A `Make`."""
        kind, rows, turn = self.schema.target, self.rows, 1
        target = (rows.vector(position) if isinstance(rows, Tags) else rows[position])[
            :, None, None
        ]
        if kind.follows_image:
            turn = turn_for(orientation_of(image_file), size, None, self.drawn_on)
        elif self.schema.doubt:
            turn = orientation_of(image_file)
        drawn = size[::-1] if is_sideways(turn) else size
        if not self.are_checked and (fault := kind.fault_in(target[None], drawn)):
            raise DataError(fault[1])
        return kind.fitted(target, Fit(self.pixels, size, turn), self.schema)


def vectors_of(
    listing: Listing, stated: Target | None, pixels: ImageOptions, drawn_on: str | None
) -> Targets | None:
    """None if a Datum can hold each label."""
    if tags := listing.tags:
        unfit = UsageError(
            f"{option('tags')} makes vectors, which a Datum cannot hold; add "
            f"{option('labels_out', 'DB')}"
        )
        schema = Schema(VECTOR, tags.names, kind_is_sure=True)
        return Targets(schema, Rows(tags, schema, pixels, None).make, unfit)
    labels, kind = listing.labels, stated or VECTOR
    if labels is None or (labels.shape[1] == 1 and are_int32(labels).all()):
        return None
    with np.errstate(over="ignore"):
        narrow = labels.astype(np.float32)
    if (wrong := np.isinf(narrow) | ((labels == np.trunc(labels)) & (narrow != labels))).any():
        raise DataError(
            f"{listing.place(int(wrong.any(axis=1).argmax()))}: float32, which the label database "
            f"stores, cannot hold the label {labels[wrong][0]}, and it is not an int32; scale it"
        )
    remedy = f"which a Datum cannot hold; {option('labels_out', 'DB')} stores them as floats"
    if kind.follows_image:
        fault = f"{listing.place(0)}: its labels are {kind.plural}, {remedy}"
    elif labels.shape[1] == 1:
        position = int(are_int32(labels).argmin())
        fault = (
            f"{listing.place(position)}: the label {labels[position, 0]} is not an int32, {remedy}"
        )
    else:
        fault = (
            f"{listing.place(0)}: several labels, {remedy}, and {option('label_column')} chooses "
            f"among {listing.columns}"
        )
        if listing.headings and np.count_nonzero(labels) == len(listing):
            fault += f"; {option('one_hot', True)} takes each row's 1 as its class"
    names = listing.headings or (
        listing.class_names if len(listing.class_names or ()) == 1 else None
    )
    schema = Schema(kind, kind.named(names), kind_is_sure=sureness(stated, listing.source_name))
    with located(listing.list_file or listing.root.name):
        rows = kind.arranged(narrow)
        kind.check_set(rows[at] for at in sampled(len(rows)))
    make = Rows(rows, schema, pixels, drawn_on).make
    return Targets(schema, make, DataError(fault), digest=str(drawn_on))


def skip_advice() -> str:
    return f"fix it, or go on without it with {option('skip_bad', True)}"
