"""A database of images with a database of their targets, such as masks or vectors."""

import os
from dataclasses import replace
from pathlib import Path

from caffedb._store.dataset import Dataset
from caffedb._store.directory import SIDECAR_NAME, holds_database
from caffedb._store.lineage import Lineage, origin_of
from caffedb._store.records import Records
from caffedb._store.scan import all_labels
from caffedb._store.sidecar import sidecars_in
from caffedb._util.digest import digest_of
from caffedb._util.staging import real_path
from caffedb._util.wording import counted, quoted, some_of
from caffedb.errors import DataError, NotFoundError, UsageError


def paired(images: Dataset, targets: Dataset) -> Dataset:
    """Raises unless each record of `targets` belongs to the image at its position."""
    if fault := misalignment(images.records, targets.records):
        raise DataError(fault)
    return replace(images, targets=targets.as_targets(), gives_boxes=False)


def with_own_targets(
    images: Dataset, stored_order: str | None = None, *, required: bool
) -> Dataset:
    """With the targets that were written with these images, if there were any.

    If those are no longer in their place, it raises where they are `required`.
    """
    if images.targets is not None or images.schema.target.has_own_database:
        return images
    databases = images.records.databases
    if not any(own.lineage.other_half for own in databases):
        return images
    found = [other_half(path) for path in images.records.paths]
    if all(found):
        targets = Records.open(list(filter(None, found)))
        whole = replace(images, records=images.records.whole())
        whole = paired(whole, Dataset.of(targets, stored_order))
        own = replace(whole.holder, records=replace(targets, selection=images.records.selection))
        return replace(images, targets=own, gives_boxes=False)
    if required:
        lacking = [
            f"{own.path} ({os.path.normpath(own.path / own.lineage.other_half)} is gone or is "
            "another)"
            if own.lineage.other_half
            else own.path
            for own, path in zip(databases, found, strict=True)
            if not path
        ]
        raise NotFoundError(
            f"{images.name} was built with targets, but none are found for {some_of(lacking)}; "
            "name them with --targets and --labels-out, or go on without them with --no-targets"
        )
    return images


def check_can_be_written(data: Dataset, *, is_relabelled: bool = False) -> None:
    """Before both halves are written anew, after which nothing would tell of a slip."""
    if (targets := data.targets) is None:
        return
    if (kind := data.schema.target).has_own_database:
        raise UsageError(
            f"{data.name} holds {kind.plural}, which have no targets; give the images first, and "
            f"{data.name} as --targets"
        )
    if not is_relabelled and (fault := differing_classes(data, targets)):
        raise DataError(fault)


def misalignment(images: Records, targets: Records) -> str | None:
    """Why the records of the two do not belong together, naming the first that does not."""
    if not (difference := first_difference(images, targets)):
        return estrangement(images, targets)
    remedy = (
        "build them together with --labels-out, or take the matching targets with "
        "`caffedb copy --only`"
    )
    if is_left_ahead(targets, images):
        remedy = "an append was stopped before its last step, so run it again with --resume"
    elif (own := other_half(images.paths[0])) and real_path(own) != real_path(targets.paths[0]):
        remedy = f"its own targets are {own}"
    return f"{images.name} and its targets {targets.name} are not aligned: {difference}; {remedy}"


def estrangement(images: Records, targets: Records) -> str | None:
    """Why a key of one database may stand for another record in the other.

    Keys with file names leave no doubt of the order, but two pairs may have the same ones.
    """
    own, other = images.lineage, targets.lineage
    origins = own.origins or (origin_of([shard.block_checksums for shard in images.shards]),)
    are_strangers = bool(other.origins) and origins != other.origins
    if not (are_strangers and own.origins):
        is_in_doubt = are_strangers or own.numbering != other.numbering
        if not (is_in_doubt and has_bare_numbers(images)):
            return None
    cause, remedy = (
        ("they come from different pairs", "name the other half of the same pair")
        if are_strangers
        else (
            "one was shuffled, merged or appended to without the other, or in another way",
            "go back to the pair, and give it one command with --labels-out",
        )
    )
    return (
        f"{images.name} and {targets.name} have the same keys, but {cause}, so a key may stand for "
        f'two things; {remedy}. If they do belong together, remove "pair" from the {SIDECAR_NAME} '
        "of each"
    )


def differing_classes(images: Dataset, targets: Dataset) -> str | None:
    """A label database of class numbers repeats its images' labels, until one half is changed."""
    if not (targets and targets.holds_only_labels):
        return None
    try:
        own, other = all_labels(images.records), all_labels(targets.records)
    except DataError:  # A damaged record is reported, or skipped, in its turn.
        return None
    if (own == other).all():
        return None
    return (
        f"{targets.name} holds class numbers, but {counted(int((own != other).sum()), 'image')} of "
        f"{images.name} have another label, such as "
        f"{quoted(images.records.key(int((own != other).argmax())))}; if one half was relabelled, "
        "shuffled or appended to, do the same to the other"
    )


def key_digest(records: Records) -> str | None:
    """None if each key has more than a number, so that no other record can get it."""
    if not has_bare_numbers(records):
        return None
    return digest_of([digest_of(b"\0".join(records.keys(own))) for own in records.pieces()])


def has_bare_numbers(records: Records) -> bool:
    return any(any(map(bytes.isdigit, records.keys(own))) for own in records.pieces())


def other_half(database: Path) -> Path | None:
    """The database that was written with this one, if it is still there."""
    own = next((sidecar.pair for sidecar in sidecars_in(database)), Lineage())
    if not own.other_half or "\0" in own.other_half:
        return None
    other = real_path(database / own.other_half)
    if not holds_database(other) or other == real_path(database):
        return None
    # One that cannot be read, or is ahead after a killed append, is refused when it is opened.
    theirs = next((sidecar.pair for sidecar in sidecars_in(other)), own)
    if theirs.origins[:1] != own.origins[:1]:
        return None
    here = real_path(Path.cwd())
    return other.relative_to(here) if other.is_relative_to(here) else other


def path_between(database: Path, other: Path) -> str:
    """For `Lineage.other_half`. It holds wherever both are moved together."""
    try:
        return Path(os.path.relpath(real_path(other), real_path(database))).as_posix()
    except ValueError:  # Windows has no relative path between two drives.
        return real_path(other).as_posix()


def is_left_ahead(targets: Records, images: Records) -> bool:
    """Whether the targets have more records only because an append to these images was killed."""
    sidecar = targets.shards[0].sidecar
    if not (sidecar and sidecar.append and len(targets) > len(images)):
        return False
    return sidecar.append.onto == Dataset.of(images).content_digest


def first_difference(images: Records, targets: Records) -> str | None:
    shared, difference = min(len(images), len(targets)), None
    for positions in images.subset(slice(shared)).pieces():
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
