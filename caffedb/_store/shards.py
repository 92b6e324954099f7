"""A sharded database: a directory of plain ones, whose sidecars say how many there are."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from caffedb._messages import some_of
from caffedb._store.directory import shard_name
from caffedb._store.sidecar import Sidecar
from caffedb.errors import DataError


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
    plans = [(sidecar.build or "").partition("-")[0] for sidecar in claims.values()]
    for (name, sidecar), plan in zip(claims.items(), plans, strict=True):
        if sidecar.shard != (int(name[-5:]), total) or plan != plans[0]:
            raise DataError(
                f"{directory}: {name} was renamed, or is not from the same build as the other "
                "shards; copy the database again"
            )
