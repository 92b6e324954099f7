"""Writing a job's records into one plain database, and its labels into another."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from caffedb._parallel import ordered_map
from caffedb._store.sidecar import Sidecar
from caffedb._store.sink import Sink
from caffedb.builder._blocks import make_block
from caffedb.builder._job import Job
from caffedb.builder._tally import Tally


def write_part(job: Job, directories: list[Path], advance: Callable[[int], None]) -> Tally:
    about, tally = job.source.about, Tally(job)
    spans = (
        range(job.count)[i : i + about.block_size] for i in range(0, job.count, about.block_size)
    )
    with ExitStack() as stack:
        sinks = [
            stack.enter_context(closing(Sink(directory, target, job.backend)))
            for directory, target in zip(directories, job.databases, strict=True)
        ]
        blocks = ordered_map(partial(make_block, job, job.order()), spans, job.threads)
        for keyed in stack.enter_context(closing(blocks)):
            tally.add(keyed)
            for sink, values in zip(
                sinks, (keyed.block.values, keyed.block.label_values), strict=False
            ):
                sink.add(keyed.keys, values or [])
            advance(len(keyed.numbers))
        sidecars = (Sidecar(0, about.class_names, about.channel_order), Sidecar())
        for sink, sidecar in zip(sinks, sidecars, strict=False):
            sink.finish(sidecar)
    return tally
