"""Whether two databases are the halves of one pair, and where the other half is."""

import os
from pathlib import Path

from caffedb._schema import Schema, infer_kind
from caffedb._store.directory import SIDECAR_NAME, holds_database, shard_name, shards_in
from caffedb._store.lineage import origin_of
from caffedb._store.lmdb.writer import DATA_NAME
from caffedb._store.records import Records
from caffedb._store.sidecar import Sidecar, sidecars_in
from caffedb._util.digest import digest_of
from caffedb._util.staging import real_path, staging_directory
from caffedb._util.wording import option, quoted
from caffedb.errors import NotFoundError


def misalignment(images: Records, targets: Records) -> str | None:
    """Why the records of the two do not belong together, naming the first that does not."""
    if not (difference := first_difference(images, targets)):
        return estrangement(images, targets) or other_framing(images, targets)
    remedy = (
        f"build them together with {option('labels_out')}, or take the matching targets with "
        "`caffedb copy --only`"
    )
    if is_left_ahead(targets, images):
        remedy = (
            "an append was stopped before its last step, so run it again with "
            f"{option('resume', True)}"
        )
    elif (own := other_half(images.paths[0])) and real_path(own) != real_path(targets.paths[0]):
        remedy = f"its other half is {own}"
    return f"{images.name} and its targets {targets.name} are not aligned: {difference}; {remedy}"


def other_framing(images: Records, targets: Records, stated: Schema | None = None) -> str | None:
    """Why targets of the stated schema, or else of their own, do not line up with these images."""
    own, other = images.lineage, targets.lineage
    are_alike = (own.framing, own.scaling) == (other.framing, other.scaling)
    if are_alike or not (own.origins and other.origins):
        return None
    schema = stated or (targets.shards[0].sidecar or Sidecar()).schema
    kind = schema.target if schema.target.has_own_database else infer_kind(targets.shards[0].form())
    if not (
        kind.has_coordinates or schema.doubt or (kind.is_picture and own.framing != other.framing)
    ):
        return None
    return (
        f"one of {images.name} and {targets.name} was "
        f"{'' if kind.is_picture else 'resized, '}cropped, padded or set upright without the "
        "other, or in another way, so they do not line up; go back to the pair, and give it one "
        f"command with {option('labels_out')}"
        + (
            f". If they are no points, copy them alone with {option('target_kind', kind.name)}"
            if schema.doubt
            else ""
        )
    )


def estrangement(images: Records, targets: Records, *, may_grow: bool = False) -> str | None:
    """Why a key of one database may stand for another record in the other.

    Keys with file names leave no doubt of the order, but two pairs may have the same ones. Where
    the two `may_grow` apart, it is enough that they start alike.
    """
    own, other = images.lineage, targets.lineage
    origins = own.origins or (origin_of([shard.block_checksums for shard in images.shards]),)
    shared = min(len(origins), len(other.origins)) if may_grow else None
    are_strangers = bool(other.origins) and origins[:shared] != other.origins[:shared]
    if not (are_strangers and own.origins):
        is_in_doubt = are_strangers or own.numbering != other.numbering
        if not (is_in_doubt and has_bare_numbers(images)):
            return None
    cause, remedy = (
        ("they come from different pairs", "name the other half of the same pair")
        if are_strangers
        else (
            "one was shuffled, merged or appended to without the other, or in another way",
            f"go back to the pair, and give it one command with {option('labels_out')}",
        )
    )
    return (
        f"{images.name} and {targets.name} have the same keys, but {cause}, so a key may stand for "
        f'two things; {remedy}. If they do belong together, remove "pair" from the {SIDECAR_NAME} '
        "of each"
    )


def key_digest(records: Records) -> str | None:
    """None if each key has more than a number, so that no other record can get it."""
    if not has_bare_numbers(records):
        return None
    return digest_of([digest_of(b"\0".join(records.keys(own))) for own in records.pieces()])


def has_bare_numbers(records: Records) -> bool:
    return any(any(map(bytes.isdigit, records.keys(own))) for own in records.pieces())


def other_halves(records: Records) -> list[Path]:
    """One for each database, or none if none has one. It raises if some are missing."""
    if not any(own.lineage.other_half for own in records.databases):
        return []
    for own in records.databases:
        if not own.lineage.other_half:
            raise NotFoundError(
                f"{own.path} has no targets, though the others were built with some"
            )
        if other_half(own.path) is None:
            raise NotFoundError(
                f"{own.path} was built with targets, which are no longer in "
                f"{recorded_half(own.path)}"
            )
    return list(filter(None, map(other_half, records.paths)))


def recorded_half(database: Path) -> Path | None:
    """Where the database that was written with this one was put. A shard's is a shard."""
    folder = database_folder(database)
    own = next(iter(sidecars_in(folder)), Sidecar())
    if not own.pair.other_half or "\0" in own.pair.other_half:
        return None
    if own.shard and not shards_in(folder):
        whole = real_path(folder).parent
        other = real_path(whole / own.pair.other_half) / shard_name(own.shard[0])
    else:
        other = real_path(folder / own.pair.other_half)
    here = real_path(Path.cwd())
    return other.relative_to(here) if other.is_relative_to(here) else other


def other_half(database: Path) -> Path | None:
    """The database that was written with this one, if it is still there."""
    folder, other = database_folder(database), recorded_half(database)
    if not other or not holds_database(other) or real_path(other) == real_path(folder):
        return None
    own = sidecars_in(folder)[0].pair
    # One that cannot be read, or is ahead after a killed append, is refused when it is opened.
    theirs = next((sidecar.pair for sidecar in sidecars_in(other)), own)
    return other if theirs.origins[:1] == own.origins[:1] else None


def database_folder(database: Path) -> Path:
    return database.parent if database.name == DATA_NAME else database


def path_between(database: Path, other: Path) -> str:
    """For `Lineage.other_half`. It holds wherever both are moved together."""
    try:
        return Path(os.path.relpath(real_path(other), real_path(database))).as_posix()
    except ValueError:  # Windows has no relative path between two drives.
        return real_path(other).as_posix()


def waiting_append(database: Path) -> Sidecar | None:
    """Of the database that an append has finished, and has not yet put in the place of this one."""
    return next(
        (own for own in sidecars_in(staging_directory(database) / "new") if own.append), None
    )


def is_left_ahead(targets: Records, images: Records, job: str | None = None) -> bool:
    """Whether the targets have more records only because an append to these images was killed.

    Its work may have been removed since. Only the same `job`, if one is named, then counts.
    """
    append = (targets.shards[0].sidecar or Sidecar()).append
    if not (append and len(targets) > len(images) and append.onto == images.digest()):
        return False
    waiting = waiting_append(images.paths[0])
    return job in (None, append.job) or bool(waiting and waiting.append == append)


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
