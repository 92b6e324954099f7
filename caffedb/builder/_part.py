"""Writing a job's records into one plain database."""

from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from caffedb._messages import warn
from caffedb._store.sidecar import Sidecar
from caffedb._store.sink import Sink, numbered_keys
from caffedb.builder._job import Job

if TYPE_CHECKING:
    from caffedb._sums import Sums


def write_part(job: Job, directory: Path, advance: Callable[[int], None]) -> "Sums | None":
    source, order = job.source, job.order()
    sums = None
    doubts: set[str] = set()
    with closing(Sink(directory, job.path)) as sink:
        for first in range(0, job.count, source.about.block_size):
            numbers = range(job.count)[first : first + source.about.block_size]
            chosen = order[numbers.start : numbers.stop]
            positions = chosen if isinstance(chosen, range) else chosen.tolist()
            block = source.records(positions)
            for kind in block.doubts.keys() - doubts:
                warn(block.doubts[kind])
                doubts.add(kind)
            if job.mean_out:
                from caffedb.builder._mean import sum_values

                more = sum_values(block.values, partial(_place, job, positions))
                if sums is None:
                    sums = more
                else:
                    sums.merge(more)
            sink.add(numbered_keys(numbers, job.key_digits), block.values)
            advance(len(numbers))
        sink.finish(Sidecar(0, source.about.class_names, source.about.channel_order))
    return sums


def _place(job: Job, positions: range | list[int], row: int) -> str:
    return job.source.place(positions[row])
