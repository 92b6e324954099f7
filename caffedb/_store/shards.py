"""A sharded database: a directory of plain ones, whose sidecars say how many there are."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from caffedb._digest import digest_of
from caffedb._messages import some_of
from caffedb._store.directory import shard_name
from caffedb._store.sidecar import Sidecar, read_sidecar, write_sidecar
from caffedb.errors import DataError, NotFoundError


def bind_shards(shards: Sequence[Path]) -> None:
    """Mark finished shards as belonging together. Raises if one has not arrived."""
    sidecars = []
    for shard in shards:
        if (sidecar := read_sidecar(shard)) is None:
            raise NotFoundError(f"{shard} has vanished; run again with --resume")
        sidecars.append(sidecar)
    siblings = digest_of([sidecar.checksums for sidecar in sidecars])
    for shard, sidecar in zip(shards, sidecars, strict=True):
        write_sidecar(shard, replace(sidecar, siblings=siblings))


def check_shards(
    directory: Path, folders: Sequence[Path], opened: Mapping[str, Sidecar | None]
) -> None:
    """Raise if one is missing, misplaced, or from another build."""
    claims = {name: sidecar for name, sidecar in opened.items() if sidecar and sidecar.shard}
    total = max([int(folders[-1].name[-5:]) + 1, *(s.shard[1] for s in claims.values() if s.shard)])
    if missing := sorted(set(map(shard_name, range(total))) - opened.keys()):
        raise DataError(
            f"{directory} is missing {some_of(missing)} of its {total} shards; copy it again, "
            "or name the shards that you want one by one"
        )
    for name, sidecar in claims.items():
        is_stranger = sidecar.siblings != next(iter(claims.values())).siblings
        if is_stranger or sidecar.shard != (int(name[-5:]), total):
            raise DataError(
                f"{directory}: {name} was renamed, or is not from the same build as the other "
                "shards; copy the database again"
            )
