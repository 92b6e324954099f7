"""What a database or a mean file holds."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from caffedb._options import Progress
from caffedb._store.census import SURVEY_BYTES, Census
from caffedb._store.parts import is_database
from caffedb._wire import Shape
from caffedb.blob import load_mean
from caffedb.reader import table_of


@dataclass(frozen=True)
class DatabaseInfo:
    count: int
    shapes: Counter[Shape]
    storage: Counter[str]
    labels: Counter[int]
    first_key: bytes | None
    last_key: bytes | None
    size: int
    class_names: tuple[str, ...] | None
    channel_order: str | None
    guessed_order: str | None


@dataclass(frozen=True)
class MeanInfo:
    shape: Shape
    channel_means: list[float]


def info(path: Path, progress: Progress | None = None) -> DatabaseInfo | MeanInfo:
    if not is_database(path):
        mean = load_mean(path)
        return MeanInfo(mean.shape, mean.mean(axis=(1, 2), dtype=float).tolist())
    table = table_of(path)
    census = Census()
    for positions in table.chunks(SURVEY_BYTES):
        census.add(table, positions)
        if progress:
            progress(census.count, len(table))
    ends = [part.file.key(row) for part, row in map(table.locate, (0, -1) if table else ())]
    return DatabaseInfo(
        count=len(table),
        shapes=census.shapes,
        storage=census.storage,
        labels=census.labels,
        first_key=ends[0] if ends else None,
        last_key=ends[1] if ends else None,
        size=sum(part.stamp[0] for part in table.parts),
        class_names=table.class_names,
        channel_order=table.channel_order,
        guessed_order=table.colours.order if table.colours and not table.channel_order else None,
    )
