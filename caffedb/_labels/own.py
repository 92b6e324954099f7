"""The images of a container that has an order and labels of its own."""

from array import array
from collections.abc import Callable
from typing import Any

from caffedb._containers.archive import Archive
from caffedb._containers.base import Container
from caffedb._containers.lmdb import ImageLmdb
from caffedb._containers.parquet import Parquet
from caffedb._labels.class_names import (
    names_of_numbers,
    number_classes,
    warn_of_numerals,
    with_columns_as_classes,
)
from caffedb._labels.listing import Listing, Wanted
from caffedb._labels.parquet import read_parquet
from caffedb._labels.webdataset import read_webdataset
from caffedb._schema.classes import Classes
from caffedb._util.wording import warn
from caffedb.errors import DataError


def _read_lmdb(root: ImageLmdb, wanted: Wanted) -> Listing:
    if wanted.needs_labels:
        warn(
            f"{root.name} holds no labels, so every label is 0; give them with --list, or confirm "
            "that with --no-labels"
        )
    return Listing.of(root, root.paths)


_READERS: dict[type, Callable[[Any, Wanted], Listing | None]] = {
    Archive: lambda root, wanted: read_webdataset(root, no_labels=wanted.no_labels),
    Parquet: read_parquet,
    ImageLmdb: _read_lmdb,
}


def read_own(root: Container, wanted: Wanted) -> Listing | None:
    """None leaves them to the class folders. `classes` renumbers labels, or else names them."""
    if type(root) not in _READERS or (listing := _READERS[type(root)](root, wanted)) is None:
        return None
    if listing.faults and not wanted.skip_bad:
        (path, cause), more = next(iter(listing.faults.items())), len(listing.faults) - 1
        others = f" ({more:,} more have faults)" if more else ""
        raise DataError(
            f"{root.place(path)}: {cause}{others}; fix it, or go on without it with --skip-bad"
        )
    if wanted.one_hot:
        return listing
    if wanted.classes and listing.class_names:
        _renumber(listing, listing.class_names, wanted.classes)
    elif wanted.classes and listing.has_labels and len(listing.labels) == len(listing):
        listing.class_names = names_of_numbers(listing, wanted.classes)
        warn_of_numerals(listing, wanted.classes)
    elif wanted.classes:
        return with_columns_as_classes(listing, wanted.classes.names)
    return listing


def _renumber(listing: Listing, names: tuple[str, ...], classes: Classes) -> None:
    used = set(listing.labels)
    # A negative label marks an image without a class, and stays.
    if strays := {label for label in used if label >= len(names) or label % 1}:
        position = next(i for i, label in enumerate(listing.labels) if label in strays)
        raise DataError(
            f"{listing.place(position)}: the label {listing.labels[position]:g} has no class "
            "name, so --classes cannot renumber it; leave --classes out"
        )
    named = {label: names[int(label)] for label in sorted(used) if label >= 0}
    places = dict.fromkeys(named.values(), listing.root.name)
    listing.class_names, numbers = number_classes(places, classes)
    new = {label: numbers[name] for label, name in named.items()}
    listing.labels = array("d", (new.get(label, label) for label in listing.labels))
