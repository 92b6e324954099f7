"""Find what the label database gets for each image, where a Datum's label cannot hold it."""

import os
import posixpath
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from caffedb._files.container import Container
from caffedb._format.arrays import Array, Shape
from caffedb._image.header import IMAGE_SUFFIX, TARGET_SUFFIX, orientation_of
from caffedb._image.orientation import orientation_for, rotated_size
from caffedb._image.resize import Fit, Resizer
from caffedb._labels.listing import Listing, Tags
from caffedb._labels.matching import find_all
from caffedb._schema import VECTOR, Schema, Target
from caffedb._schema.target import sample_positions
from caffedb._schema.vector import POINTS_NAME
from caffedb._util.wording import located, option, printable, quoted, some_of
from caffedb.errors import DataError, Error, NotFoundError, UsageError


@dataclass(frozen=True)
class Targets:
    schema: Schema
    make: Callable[[int, bytes, bytes, Shape], Array | bytes]
    """A function that takes a position, the target's file if any, and the image's file and upright
    size. It returns a CHW target or its file, and must pickle. `skip_bad` skips its
    `DataError`."""
    without_labels_out: Error
    """The error of a build that has no label database."""
    files: Listing | None = None
    """The file of each image's target."""
    digest: str = ""
    """A digest of all that decides the targets, apart from the two listings."""
    made_masks_binary: bool = False


# Targets in files.


@dataclass(frozen=True)
class TargetFolder:
    """A mask or a picture in this folder has its image's path, with another suffix."""

    images: Container
    root: Container
    are_among_images: bool
    image_suffix: str
    target_suffix: str

    @property
    def are_the_images(self) -> bool:
        """Whether each image is its own target, as when a model learns to colour gray copies."""
        return self.are_among_images and self.image_suffix == self.target_suffix

    def may_hold_image(self, path: str) -> bool:
        """Return whether a path under the images' root may be an image, or lead to one."""
        if path.endswith("/"):
            return self.are_among_images or self.images.identity(path) != self.root.identity("")
        as_image, as_target = _stem(path, self.image_suffix), _stem(path, self.target_suffix)
        are_mixed = self.are_among_images and not self.are_the_images
        if as_image is None or as_target is None or not are_mixed:
            return as_image is not None
        return bool(self.image_suffix) and len(as_image) <= len(as_target)  # The longer counts.

    def find(self, images: Listing) -> tuple[Listing, list[int]]:
        """Return the targets' files, and the positions of missing ones, which get a likely path."""
        if self.are_the_images:
            return Listing.of(self.root, images.relative_paths()), []
        has_extension = _has_extension(self.target_suffix)
        real_folder = cache(lambda root, folder: root.identity(folder))
        taken = {
            (real_folder(images.root, folder), name)
            for folder, name in map(posixpath.split, images.relative_paths())
        }

        def probe(path: str) -> list[str]:
            files = [] if has_extension else self.root.images_with_stem(path)
            named = path if has_extension else f"{path}.npy"
            files = files or [*filter(self.root.has_file, [named])]
            folder = real_folder(self.root, posixpath.dirname(path)) if files else ""
            return [file for file in files if (folder, posixpath.basename(file)) not in taken]

        # An archive's paths leave out its outer folder, which that of the masks may have too.
        outer = posixpath.basename(images.root.top.rstrip("/"))
        start = f"{outer}/" if outer and self.root.has_folder(outer) else ""
        names = [start + self._target_name(images, position) for position in range(len(images))]
        matches = find_all(self.root, names, images.place, probe, beside=images.root)
        extension = "" if has_extension else ".png"
        paths = (path or name + extension for name, path in zip(names, matches, strict=True))
        return Listing.of(self.root, paths), [at for at, path in enumerate(matches) if not path]

    def _target_name(self, images: Listing, position: int) -> str:
        if os.path.isabs(path := images.relative_path(position)):
            root = os.path.join(os.path.abspath(images.root.location("")), "")
            path = os.path.abspath(path).removeprefix(root).replace(os.sep, "/").lstrip("/")
        if (stem := _stem(path, self.image_suffix)) is None:
            raise DataError(
                f"{images.place(position)}: its name does not end in {quoted(self.image_suffix)}; "
                f"correct {option('image_suffix')}"
            )
        return stem + self.target_suffix


def _stem(path: str, suffix: str) -> str | None:
    """Return the path without a suffix that precedes or includes its extension, if it has that."""
    text = path if _has_extension(suffix) else IMAGE_SUFFIX.sub("", path)
    return text.removesuffix(suffix) if text.endswith(suffix) else None


@cache
def _has_extension(suffix: str) -> bool:
    return bool(TARGET_SUFFIX.search(suffix))


def find_files(images: Listing, folder: TargetFolder | None, kind: Target) -> Listing:
    """Return each image's target, from the folder or the list. A missing one is a fault."""
    if folder:
        files, missing = folder.find(images)
    else:
        assert images.masks
        files, paths = images.masks, images.masks.relative_paths()
        missing = [at for at, path in enumerate(paths) if not files.root.has_file(path)]
    noun = kind.export_name
    if folder and len(missing) == len(files):
        entries = [printable(f"{n}/" if is_folder else n) for n, is_folder in files.root.entries()]
        raise NotFoundError(
            f"{images.place(0)} has no {noun}, such as {files.path(0)}, nor has any other image. "
            f"{files.root.name} has {some_of(entries, 8) or 'nothing'}; check the folder, or say "
            f"how the names differ with {option(noun + '_suffix')} and {option('image_suffix')}"
        )
    for at in missing:
        images.faults[images.relative_path(at)] = f"it has no {noun}, such as {files.path(at)}"
    return files


def fit_of(
    resizer: Resizer,
    image_file: bytes,
    size: Shape,
    target_file: bytes,
    target_size: Shape,
    drawn_on: str | None,
) -> Fit:
    """Return how a target's file follows its image. One with an EXIF rotation is upright."""
    orientation = orientation_of(image_file) if orientation_of(target_file) == 1 else 1
    return Fit(resizer, size, orientation_for(orientation, size, target_size, drawn_on))


def labels_out_error(images: Listing, files: Listing, kind: Target) -> Error:
    return DataError(
        f"{images.place(0)}: its label is the {kind.export_name} {files.path(0)}, which a Datum "
        f"cannot hold; {option('labels_out', 'DB')} stores the {kind.export_name}s"
    )


# Targets that are rows of numbers.


def are_int32(labels: Array) -> Array:
    return np.asarray((labels == np.trunc(labels)) & (labels >= -(2**31)) & (labels < 2**31))


@dataclass(frozen=True)
class VectorReader:
    """A reader gives each image's numbers, which follow the image as far as their kind says."""

    rows: Array | Tags
    schema: Schema
    resizer: Resizer
    drawn_on: str | None
    are_checked: bool = False
    """Whether they have been in a database, and so need not be plausible."""

    def make(self, position: int, _: bytes, image_file: bytes, size: Shape) -> Array:
        kind, rows, orientation = self.schema.target, self.rows, 1
        row = rows.vector(position) if isinstance(rows, Tags) else rows[position]
        target = row[:, None, None]
        if kind.follows_image:
            orientation = orientation_for(orientation_of(image_file), size, None, self.drawn_on)
        elif self.schema.ambiguity:
            orientation = orientation_of(image_file)
        drawn = rotated_size(size, orientation)
        if not self.are_checked and (fault := kind.first_invalid(target[None], drawn)):
            raise DataError(fault[1])
        return kind.fitted(target, Fit(self.resizer, size, orientation), self.schema)


def open_vectors(
    listing: Listing, stated: Target | None, resizer: Resizer, drawn_on: str | None
) -> Targets | None:
    """Return the listing's labels as targets, or None if a Datum can hold each of them."""
    if tags := listing.tags:
        error = UsageError(
            f"{option('tags')} makes vectors, which a Datum cannot hold; add "
            f"{option('labels_out', 'DB')}"
        )
        schema = Schema(VECTOR, tags.names, kind_is_stated=True)
        return Targets(schema, VectorReader(tags, schema, resizer, None).make, error)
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
            f"among {listing.column_summary}"
        )
        if listing.headings and np.count_nonzero(labels) == len(listing):
            fault += f"; {option('one_hot', True)} takes each row's 1 as its class"
    has_one_class = len(listing.class_names or ()) == 1
    names = listing.headings or (listing.class_names if has_one_class else None)
    schema = Schema(
        kind,
        kind.names_of_columns(names),
        kind_is_stated=bool(stated),
        has_points_name=bool(POINTS_NAME.search(listing.vector_heading or "")),
    )
    with located(listing.list_file or listing.root.name):
        rows = kind.arrange(narrow)
        kind.check_sample(rows[at] for at in sample_positions(len(rows)))
    make = VectorReader(rows, schema, resizer, drawn_on).make
    return Targets(schema, make, DataError(fault), digest=str(drawn_on))


def skip_advice() -> str:
    return f"fix it, or go on without it with {option('skip_bad', True)}"
