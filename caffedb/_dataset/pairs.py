"""A pair is one dataset of images and their targets."""

from dataclasses import replace

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import as_targets, holds_only_labels
from caffedb._store.pairing import misalignment, other_halves
from caffedb._store.records import Records
from caffedb._store.scan import all_labels
from caffedb._util.wording import counted, option, quoted, warn
from caffedb.errors import DataError, NotFoundError, UsageError


def paired(images: Dataset, targets: Dataset) -> Dataset:
    """Give images their targets, or raise unless each belongs to the image at its position."""
    if fault := misalignment(images.records, targets.records):
        raise DataError(fault)
    return replace(images, targets=as_targets(targets), gives_boxes=False)


def other_half_of(data: Dataset) -> Dataset | None:
    """Open the records that were written with these, if any were. Raise if they are gone."""
    if not (paths := other_halves(data.records)):
        return None
    half = Dataset.of(Records.open(paths))
    if len(half) != len(data.records.whole()):
        return half  # `misalignment` says how they differ.
    return replace(half, records=replace(half.records, selection=data.records.selection))


def with_own_targets(images: Dataset, *, required: bool) -> Dataset:
    """Give images the targets that were written with them, if there were any.

    If those are no longer in their place, this raises where they are `required`, and else warns.
    """
    if images.targets is not None or images.schema.target.has_own_database:
        return images
    try:
        targets = other_half_of(images)
    except NotFoundError as error:
        if required:
            remedy = (
                f"name them with {option('targets')}, or leave them with "
                f"{option('no_targets', True)}"
            )
            raise NotFoundError(f"{error}; {remedy}") from None
        warn(f"{error}; going on with the images alone")
        return images
    return images if targets is None else paired(images, targets)


def check_can_be_written(
    data: Dataset, *, compares_labels: bool = True, skip_bad: bool = False
) -> None:
    """Refuse a wrong pair before it is written anew, after which nothing would show that."""
    if (targets := data.targets) is None:
        return
    if (kind := data.schema.target).has_own_database:
        raise UsageError(
            f"{data.name} holds {kind.plural}, which have no targets; give the images first, and "
            f"{data.name} as {option('targets')}"
        )
    try:
        fault = differing_classes(data, targets) if compares_labels else None
    except DataError:
        if skip_bad:  # The damaged record is skipped in its turn.
            return
        raise
    if fault:
        raise DataError(fault)


def only_repeat_labels(data: Dataset) -> bool:
    """Return whether the targets say nothing that the labels of the images do not."""
    targets = data.targets
    return bool(targets and holds_only_labels(targets) and not differing_labels(data, targets))


def differing_classes(images: Dataset, targets: Dataset) -> str | None:
    """Return a message if a label database of classes no longer repeats its images' labels."""
    if not (targets and holds_only_labels(targets)):
        return None
    # In Caffe's own pairs, the labels of one half may all be fillers.
    are_used = (all_labels(half.records).any() for half in (targets, images))
    is_meant = targets.schema.label_names or all(are_used)
    return differing_labels(images, targets) if is_meant else None


def differing_labels(images: Dataset, targets: Dataset) -> str | None:
    differ = all_labels(images.records) != all_labels(targets.fully_checked().records)
    if not differ.any():
        return None
    return (
        f"{counted(int(differ.sum()), 'image')} of {images.name} have another label than in "
        f"{targets.name}, such as {quoted(images.records.key(int(differ.argmax())))}; if one half "
        "was relabelled, shuffled or appended to, do the same to the other"
    )
