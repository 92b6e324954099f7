"""Writing one plain database, the whole of a job or a shard of it, with its labels."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from caffedb._files import writing
from caffedb._parallel import ordered_map
from caffedb._store.checksums import Checksums
from caffedb._store.sidecar import Sidecar
from caffedb._store.sink import Sink
from caffedb.builder._blocks import make_block
from caffedb.builder._job import Job
from caffedb.builder._journal import Journal, write_journal
from caffedb.builder._tally import Tally
from caffedb.errors import Error

CHECKPOINT_SECONDS = 2.0
WORTH_RESUMING = 1000
"""A build that fails before its first checkpoint and with fewer records leaves nothing."""

Listener = Callable[[int, dict[str, str]], None]
"""Told how many more positions are done, and of new warnings."""


@dataclass(frozen=True)
class PartPlan:
    job: Job
    number: int
    directories: list[Path]
    """One for each of the job's databases."""
    journal: Path


@dataclass(frozen=True)
class Start:
    """The records that the directories already hold."""

    tally: Tally
    checksums: list[Checksums]
    is_finished: bool = False


def fresh_start(job: Job) -> Start:
    return Start(Tally(), [Checksums() for _ in job.databases])


def write_part(
    plan: PartPlan, start: Start, listen: Listener, *, checkpoints: bool = True
) -> Journal:
    """Fill and flush the directories. Writing the journal that says so is left to the caller."""
    job, tally = plan.job, start.tally
    checkpoints = checkpoints and job.can_resume
    remaining, size = job.spans[plan.number][tally.done :], job.source.about.block_size
    spans = (remaining[first : first + size] for first in range(0, len(remaining), size))
    with ExitStack() as stack:
        sinks = [
            stack.enter_context(closing(Sink(directory, target, job.backend, checksums)))
            for directory, target, checksums in zip(
                plan.directories, job.databases, start.checksums, strict=True
            )
        ]

        def checkpoint() -> None:
            checksums = [sink.make_durable() for sink in sinks]
            with writing(job.path):
                write_journal(plan.journal, Journal(job.plan, tally, checksums, False))

        blocks = stack.enter_context(
            closing(ordered_map(partial(make_block, job), spans, job.threads))
        )
        due, is_consistent = time.monotonic() + CHECKPOINT_SECONDS, True
        try:
            for block in blocks:
                is_consistent = False  # Ctrl-C can arrive between the tally and the sinks.
                notes = tally.merge(block.tally, job)
                for sink, values in zip(sinks, block.columns, strict=False):
                    sink.add(block.keys, values)
                if checkpoints and time.monotonic() >= due:
                    checkpoint()
                    due = time.monotonic() + CHECKPOINT_SECONDS
                is_consistent = True
                listen(block.tally.done, notes)
        except BaseException:
            is_worth_it = tally.done >= WORTH_RESUMING or plan.journal.exists()
            if checkpoints and is_consistent and is_worth_it:
                with suppress(Error):  # The last checkpoint still stands.
                    checkpoint()
            raise
        sidecars = _sidecars(plan, tally)
        checksums = [sink.finish(sidecar) for sink, sidecar in zip(sinks, sidecars, strict=False)]
    return Journal(job.plan, tally, checksums, True)


def _sidecars(plan: PartPlan, tally: Tally) -> tuple[Sidecar, Sidecar]:
    job, about = plan.job, plan.job.source.about
    labels = Sidecar(
        build=job.build_name(tally.stamp),
        shard=(plan.number, len(job.spans)) if job.shards else None,
    )
    return replace(labels, class_names=about.class_names, channel_order=about.channel_order), labels
