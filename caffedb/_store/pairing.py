"""Tell whether two databases are the halves of one pair, and find the other half."""

import os
from pathlib import Path

from caffedb._schema import Schema, infer_kind
from caffedb._store.directory import SIDECAR_NAME, holds_database, shard_name, shards_in
from caffedb._store.lmdb.writer import DATA_NAME
from caffedb._store.records import Records
from caffedb._store.sidecar import Sidecar, origin_of, sidecars_in
from caffedb._util.persistence import digest_of
from caffedb._util.staging import real_path, staging_directory
from caffedb._util.wording import option, quoted
from caffedb.errors import NotFoundError


def pair_mismatch(images: Records, targets: Records) -> str | None:
    """Say why the records of the two do not belong together, or return None if they do."""
    if not (difference := key_mismatch(images, targets)):
        return lineage_mismatch(images, targets) or geometry_mismatch(images, targets)
    remedy = (
        f"build them together with {option('labels_out')}, or take the matching targets with "
        "`caffedb copy --only`"
    )
    if has_interrupted_append(targets, images):
        remedy = (
            "an append was stopped before its last step, so run it again with "
            f"{option('resume', True)}"
        )
    elif (half := other_half(images.paths[0])) and real_path(half) != real_path(targets.paths[0]):
        remedy = f"its other half is {half}"
    return f"{images.name} and its targets {targets.name} are not aligned: {difference}; {remedy}"


def geometry_mismatch(
    images: Records, targets: Records, stated: Schema | None = None
) -> str | None:
    """Say why the targets no longer line up with the images' pixels, or return None if they do.

    `stated` takes the place of the schema that the targets record.
    """
    first, second = images.lineage, targets.lineage
    is_reframed = first.framing != second.framing
    if not (first.origins and second.origins and (is_reframed or first.scaling != second.scaling)):
        return None
    schema = stated or (targets.shards[0].sidecar or Sidecar()).schema
    kind = (
        schema.target if schema.target.has_label_database else infer_kind(targets.shards[0].form())
    )
    if not (kind.has_coordinates or schema.ambiguity or (kind.is_picture and is_reframed)):
        return None
    message = (
        f"one of {images.name} and {targets.name} was {'' if kind.is_picture else 'resized, '}"
        "cropped, padded or set upright without the other, or in another way, so they do not line "
        f"up; go back to the pair, and give it one command with {option('labels_out')}"
    )
    if schema.ambiguity:
        message += (
            f". If they are no points, copy them alone with {option('target_kind', kind.name)}"
        )
    return message


def lineage_mismatch(images: Records, targets: Records, *, may_grow: bool = False) -> str | None:
    """Say why a key may stand for different records in the two, or return None if it cannot.

    Keys with file names settle the order, but two pairs may have the same ones. Where the two
    `may_grow` apart, it is enough that they start alike.
    """
    first, second = images.lineage, targets.lineage
    origins = first.origins or (origin_of([shard.block_checksums for shard in images.shards]),)
    shared = min(len(origins), len(second.origins)) if may_grow else None
    origins_differ = bool(second.origins) and origins[:shared] != second.origins[:shared]
    if origins_differ and (first.origins or _has_bare_numbers(images)):
        cause, remedy = "they come from different pairs", "name the other half of the same pair"
    elif first.numbering != second.numbering and _has_bare_numbers(images):
        cause = "one was shuffled, merged or appended to without the other, or in another way"
        remedy = f"go back to the pair, and give it one command with {option('labels_out')}"
    else:
        return None
    return (
        f"{images.name} and {targets.name} have the same keys, but {cause}, so a key may stand for "
        f'two things; {remedy}. If they do belong together, remove "pair" from the {SIDECAR_NAME} '
        "of each"
    )


def key_digest(records: Records) -> str | None:
    """Return a digest of the keys, or None if no key is a bare number that another could get."""
    if not _has_bare_numbers(records):
        return None
    return digest_of([digest_of(b"\0".join(records.keys(piece))) for piece in records.pieces()])


def _has_bare_numbers(records: Records) -> bool:
    return any(any(map(bytes.isdigit, records.keys(piece))) for piece in records.pieces())


def other_halves(records: Records) -> list[Path]:
    """Return each database's other half, or none if none has one. Raise if some are missing."""
    if not any(database.lineage.other_half for database in records.databases):
        return []
    for database in records.databases:
        if not database.lineage.other_half:
            raise NotFoundError(
                f"{database.path} has no targets, though the others were built with some"
            )
        if other_half(database.path) is None:
            raise NotFoundError(
                f"{database.path} was built with targets, which are no longer in "
                f"{recorded_half(database.path)}"
            )
    return list(filter(None, map(other_half, records.paths)))


def recorded_half(database: Path) -> Path | None:
    """Return where the database that was written with this one was put. A shard's is a shard."""
    folder = database_folder(database)
    sidecar = next(iter(sidecars_in(folder)), Sidecar())
    if not sidecar.pair.other_half or "\0" in sidecar.pair.other_half:
        return None
    if sidecar.shard and not shards_in(folder):
        whole = real_path(folder).parent
        half = real_path(whole / sidecar.pair.other_half) / shard_name(sidecar.shard[0])
    else:
        half = real_path(folder / sidecar.pair.other_half)
    here = real_path(Path.cwd())
    return half.relative_to(here) if half.is_relative_to(here) else half


def other_half(database: Path) -> Path | None:
    """Return the database that was written with this one, if it is still there."""
    folder, half = database_folder(database), recorded_half(database)
    if not half or not holds_database(half) or real_path(half) == real_path(folder):
        return None
    lineage = sidecars_in(folder)[0].pair
    # One that cannot be read, or is ahead after a killed append, is refused when it is opened.
    half_lineage = next((sidecar.pair for sidecar in sidecars_in(half)), lineage)
    return half if half_lineage.origins[:1] == lineage.origins[:1] else None


def database_folder(database: Path) -> Path:
    return database.parent if database.name == DATA_NAME else database


def path_between(database: Path, other: Path) -> str:
    """Return the path for `Lineage.other_half`, which holds wherever both are moved together."""
    try:
        return Path(os.path.relpath(real_path(other), real_path(database))).as_posix()
    except ValueError:  # Windows has no relative path between two drives.
        return real_path(other).as_posix()


def pending_append(database: Path) -> Sidecar | None:
    """Return the sidecar of an append to this database that is finished but not yet published."""
    sidecars = sidecars_in(staging_directory(database) / "new")
    return next((sidecar for sidecar in sidecars if sidecar.append), None)


def has_interrupted_append(targets: Records, images: Records, job: str | None = None) -> bool:
    """Return whether the targets have more records only because an append was killed.

    Its work may have been removed since. Only the same `job`, if one is named, then counts.
    """
    append = (targets.shards[0].sidecar or Sidecar()).append
    if not (append and len(targets) > len(images) and append.onto == images.digest()):
        return False
    waiting = pending_append(images.paths[0])
    return job in (None, append.job) or bool(waiting and waiting.append == append)


def key_mismatch(images: Records, targets: Records) -> str | None:
    """Describe the first place where the keys of the two differ, or return None."""
    shared, difference = min(len(images), len(targets)), None
    for positions in images.subset(slice(shared)).pieces():
        image_keys, target_keys = images.keys(positions), targets.keys(positions)
        if image_keys != target_keys:
            row = next(row for row, key in enumerate(image_keys) if key != target_keys[row])
            difference = (
                f"at position {positions[row]}, the image has the key {quoted(image_keys[row])} "
                f"and the target has {quoted(target_keys[row])}"
            )
            break
    if len(images) != len(targets):
        longer, what = (images, "target") if len(images) > shared else (targets, "image")
        difference = difference or f"the key {quoted(longer.key(shared))} has no {what}"
        difference = f"they have {len(images):,} and {len(targets):,} records, and {difference}"
    return difference
