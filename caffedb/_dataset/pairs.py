"""Images and their targets as one dataset."""

from contextlib import suppress
from dataclasses import replace

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import as_targets, holds_only_labels
from caffedb._store.pairing import misalignment, other_halves
from caffedb._store.records import Records
from caffedb._store.scan import all_labels
from caffedb._util.wording import counted, option, quoted, warn
from caffedb.errors import DataError, NotFoundError, UsageError


def paired(images: Dataset, targets: Dataset) -> Dataset:
    """Raises unless each record of `targets` belongs to the image at its position."""
    if fault := misalignment(images.records, targets.records):
        raise DataError(fault)
    return replace(images, targets=as_targets(targets), gives_boxes=False)


def other_half_of(data: Dataset) -> Dataset | None:
    """The records that were written with these, if any were. It raises if they are gone."""
    if not (paths := other_halves(data.records)):
        return None
    other = Dataset.of(Records.open(paths))
    if len(other) != len(data.records.whole()):
        return other  # `misalignment` says how they differ.
    return replace(other, records=replace(other.records, selection=data.records.selection))


def with_own_targets(images: Dataset, *, required: bool) -> Dataset:
    """With the targets that were written with these images, if there were any.

    If those are no longer in their place, it raises where they are `required`.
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
    """Before both halves are written anew, after which nothing would tell of a slip."""
    if (targets := data.targets) is None:
        return
    if (kind := data.schema.target).has_own_database:
        raise UsageError(
            f"{data.name} holds {kind.plural}, which have no targets; give the images first, and "
            f"{data.name} as {option('targets')}"
        )
    fault = None
    with suppress(*[DataError] * skip_bad):  # A damaged record is skipped in its turn.
        fault = differing_classes(data, targets) if compares_labels else None
    if fault:
        raise DataError(fault)


def only_repeat_labels(data: Dataset) -> bool:
    """Whether its targets say nothing that the labels of its images do not."""
    targets = data.targets
    return bool(targets and holds_only_labels(targets) and not differing_labels(data, targets))


def differing_classes(images: Dataset, targets: Dataset) -> str | None:
    """A label database of class numbers repeats its images' labels, until one half is changed."""
    if not (targets and holds_only_labels(targets)):
        return None
    # In Caffe's own pairs, the labels of one half may all be fillers.
    are_meant = (all_labels(half.records).any() for half in (targets, images))
    return (
        differing_labels(images, targets) if targets.schema.label_names or all(are_meant) else None
    )


def differing_labels(images: Dataset, targets: Dataset) -> str | None:
    differ = all_labels(images.records) != all_labels(targets.fully_checked().records)
    if not differ.any():
        return None
    return (
        f"{counted(int(differ.sum()), 'image')} of {images.name} have another label than in "
        f"{targets.name}, such as {quoted(images.records.key(int(differ.argmax())))}; if one half "
        "was relabelled, shuffled or appended to, do the same to the other"
    )
