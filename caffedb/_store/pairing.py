"""A database of images with a database of their targets, such as masks or vectors."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from caffedb._store.directory import SIDECAR_NAME
from caffedb._store.scan import all_labels
from caffedb._store.sidecar import Sidecar, sidecars_in
from caffedb._store.view import View
from caffedb._targets import VECTOR
from caffedb._util.digest import digest_of
from caffedb._util.staging import real_path, staging_directory
from caffedb._util.wording import counted, quoted, warn
from caffedb.datum import parse_datum
from caffedb.errors import DataError


def paired(images: View, targets: View) -> View:
    """Raises unless both have the same keys in the same order."""
    if fault := misalignment(images, targets):
        raise DataError(fault)
    if len(targets.paths) > 1:
        targets.joined.kind_as_targets(targets.decode)  # It raises if their kinds differ.
    return replace(images, targets=replace(targets, targets=None))


def misalignment(images: View, targets: View) -> str | None:
    """Why the records of the two do not belong together, naming the first that does not."""
    if not (difference := first_difference(images, targets)):
        return None
    remedy = (
        "build them together with --labels-out, or take the matching targets with "
        "`caffedb copy --only`"
    )
    if is_left_ahead(targets, images):
        remedy = "an append was stopped before its last step, so run it again with --resume"
    elif _has_one_path(images) and (own := other_half(Path(images.name))):
        remedy = (
            remedy
            if real_path(own) in map(real_path, targets.paths)
            else f"its own targets are {own}"
        )
    return f"{images.name} and its targets {targets.name} are not aligned: {difference}; {remedy}"


def doubt_of(images: View, targets: View, *, trusts_names: bool = True) -> str | None:
    """Why two databases with the same keys may yet be no pair.

    Keys with file names leave no doubt of the order. With `trusts_names`, they leave none at all.
    """
    own, other = images.joined.lineage, targets.joined.lineage
    are_strangers = own.is_stranger_to(other)
    if not are_strangers and own.numbering == other.numbering:
        return None
    if (trusts_names or not are_strangers) and not _has_bare_numbers(images):
        return None
    cause, remedy = (
        ("they come from different pairs", "name the other half of the same pair")
        if are_strangers
        else (
            "one was shuffled, merged or appended to without the other, or in another way",
            "give both halves the same commands, with the same --seed",
        )
    )
    return (
        f"{images.name} and {targets.name} have the same keys, but {cause}, so a key may stand for "
        f'two things; {remedy}. If they do belong together, remove "pair" from the {SIDECAR_NAME} '
        "of each"
    )


def proof_of_disorder(images: View, targets: View) -> str | None:
    """`doubt_of`, where it is certain: both come from one pair, and were not treated alike."""
    origins = images.joined.lineage.origins
    return doubt_of(images, targets) if origins == targets.joined.lineage.origins != () else None


def check_is_in_step(images: View, targets: View, *, is_relabelled: bool = False) -> None:
    """Before both are written anew, after which nothing would tell."""
    if fault := proof_of_disorder(images, targets):
        raise DataError(fault)
    try:
        fault = None if is_relabelled else differing_classes(images, targets)
    except DataError:  # A damaged record is reported, or skipped, in its turn.
        return
    if fault and targets.joined.meaning.label_names not in (None, images.class_names):
        raise DataError(fault)
    if fault:
        warn(fault)


def differing_classes(images: View, targets: View) -> str | None:
    """A label database of class numbers repeats its images' labels, until one half is changed."""
    if targets.kind_as_targets is not VECTOR or not targets:
        return None
    own, other = all_labels(images), all_labels(targets)
    if (own == other).all() or not (other.any() or targets.joined.meaning.label_names):
        return None
    position = int((own != other).argmax())
    target = parse_datum(bytes(targets.value(position)))
    if target.float_data != [target.label]:
        return None
    return (
        f"{targets.name} holds class numbers, but {counted(int((own != other).sum()), 'image')} of "
        f"{images.name} have another label, such as {quoted(images.key(position))}; if one half "
        "was relabelled, shuffled or appended to, do the same to the other"
    )


def key_digest(view: View) -> str | None:
    """None if each key has more than a number, so that no other record can get it."""
    if not _has_bare_numbers(view):
        return None
    return digest_of([digest_of(b"\0".join(keys)) for keys in _keys(view)])


def _has_bare_numbers(view: View) -> bool:
    return any(any(map(bytes.isdigit, keys)) for keys in _keys(view))


def _keys(view: View) -> Iterator[list[bytes]]:
    return map(view.keys, view.pieces())


def other_half(database: Path) -> Path | None:
    """The database that was written with this one, if both are in place and have changed alike."""
    if not (other := _written_with(database)) or _written_with(other) != real_path(database):
        return None
    if (own := sidecars_in(database)[0].pair) != sidecars_in(other)[0].pair:
        return None
    as_a_user_would_write_it = Path(os.path.normpath(database / own.other_half))
    return as_a_user_would_write_it if real_path(as_a_user_would_write_it) == other else other


def built_with(database: Path) -> Path | None:
    """`other_half`, for the earlier releases, which gave both halves only the same `build`."""
    own = sidecars_in(database)
    if not own or own[0].meaning.kind or not own[0].build:
        return None
    beside = {path: sidecars_in(path) for path in database.parent.glob("*")}
    found = [
        path
        for path, other in beside.items()
        if other and other[0].build == own[0].build and other[0].checksums != own[0].checksums
    ]
    return found[0] if len(found) == 1 else None


def path_between(database: Path, other: Path) -> str:
    """For `Lineage.other_half`. It holds wherever both are moved together."""
    try:
        return Path(os.path.relpath(real_path(other), real_path(database))).as_posix()
    except ValueError:  # Windows has no relative path between two drives.
        return ""


def _written_with(database: Path) -> Path | None:
    return next((_beside(database, sidecar) for sidecar in sidecars_in(database)), None)


def _beside(database: Path, sidecar: Sidecar) -> Path | None:
    path = sidecar.pair.other_half
    return real_path(database / path) if path and "\0" not in path else None


def waiting_append(database: Path) -> list[Sidecar]:
    """Of the database that an append has finished, and has not yet put in the place of this one."""
    waiting = sidecars_in(staging_directory(database) / "new")
    return waiting if waiting and "+" in (waiting[0].build or "") else []


def is_left_ahead(labels: View, images: View, job: str | None = None) -> bool:
    """Whether the labels have more records only because an append to these images was killed.

    Its work may have been removed since. Only the same `job`, if one is named, then counts.
    """
    sidecar = labels.shards[0].sidecar
    if not (sidecar and len(labels) > len(images) and all(map(_has_one_path, (labels, images)))):
        return False
    waiting, append = waiting_append(images.paths[0]), sidecar.append
    if sum(own.count for own in waiting) == len(labels):
        return (waiting[0].build, waiting[0].append) == (sidecar.build, append)
    return (
        append is not None
        and job in (None, append.job)
        and append.onto == images.content_digest
        and _written_with(labels.paths[0]) == real_path(images.paths[0])
    )


def half_left_ahead(images: View) -> Path | None:
    """The label database that a killed append to these images has already replaced."""
    database = images.paths[0]
    for sidecar in [*waiting_append(database)[:1], *sidecars_in(database)[:1]]:
        labels = _beside(database, sidecar)
        appends = (own.append for own in sidecars_in(labels)) if labels else ()
        if any(append and append.onto == images.content_digest for append in appends):
            return labels
    return None


def _has_one_path(view: View) -> bool:
    return len(view.paths) == 1 and view.is_whole


def first_difference(images: View, targets: View) -> str | None:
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
