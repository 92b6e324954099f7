"""The images of a root that has an order and labels of its own."""

from array import array

from caffedb.errors import DataError
from caffedb.sources._images.class_names import Classes, number_classes
from caffedb.sources._images.listing import Listing
from caffedb.sources._images.lists.labels import names_of_numbers
from caffedb.sources._images.roots.base import OwnImages, Root


def read_own(root: Root, own: OwnImages, classes: Classes | None, skip_bad: bool) -> Listing:
    """`classes` renumbers labels that have names, and names those that have none."""
    if own.faults and not skip_bad:
        path, cause = next(iter(own.faults.items()))
        others = f" ({len(own.faults) - 1:,} more have faults)" if len(own.faults) > 1 else ""
        raise DataError(
            f"{root.place(path)}: {cause}{others}; fix it, or go on without it with --skip-bad"
        )
    listing = Listing(root)
    listing.faults = own.faults
    for path in own.paths:
        listing.append(path, path)
    if own.labels is None:
        listing.give_no_labels()
        return listing
    listing.labels, listing.class_names = array("d", own.labels), own.class_names
    if classes and own.class_names:
        _renumber(listing, own.class_names, classes)
    elif classes and len(listing.labels) == len(listing):
        listing.class_names = names_of_numbers(listing, classes)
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
