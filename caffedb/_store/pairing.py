"""A database of images with a database of their targets, such as masks or vectors."""

from dataclasses import replace

from caffedb._store.view import View
from caffedb._util.wording import quoted
from caffedb.errors import DataError

_KEYS_AT_ONCE = 65536


def paired(images: View, targets: View) -> View:
    """Raises unless both have the same keys in the same order."""
    if fault := misalignment(images, targets):
        raise DataError(fault)
    return replace(images, targets=replace(targets, targets=None))


def misalignment(images: View, targets: View) -> str | None:
    """Why the records of the two do not belong together, naming the first that does not."""
    difference = first_difference(images, targets)
    return difference and (
        f"{images.name} and its targets {targets.name} are not aligned: {difference}; build them "
        "together with --labels-out, or take the matching targets with `caffedb copy --only`"
    )


def first_difference(images: View, targets: View) -> str | None:
    shared, difference = min(len(images), len(targets)), None
    for positions in images.subset(slice(shared)).pieces(_KEYS_AT_ONCE):
        own, other = images.keys(positions), targets.keys(positions)
        if own != other:
            row = next(row for row, key in enumerate(own) if key != other[row])
            difference = (
                f"at position {positions[row]}, the image has the key {quoted(own[row])} and the "
                f"target has {quoted(other[row])}"
            )
            break
    if len(images) != len(targets):
        longer, what = (images, "target") if len(images) > shared else (targets, "image")
        difference = difference or f"the key {quoted(longer.key(shared))} has no {what}"
        difference = f"they have {len(images):,} and {len(targets):,} records, and {difference}"
    return difference
