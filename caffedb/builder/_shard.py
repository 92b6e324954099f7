"""Writing one plain database, the whole of a job or a shard of it, with its labels."""

import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from functools import partial

from caffedb._loading.mean import sum_values
from caffedb._store.sink import Sink
from caffedb._util.files import writing
from caffedb._util.threads import ordered_map, ranges_of
from caffedb.builder._job import Job, ShardTask, Summary
from caffedb.builder._resume import Journal, settings_of, write_journal
from caffedb.errors import Error
from caffedb.sources._base import Block

CHECKPOINT_SECONDS = 2.0
WORTH_RESUMING = 1000
"""A build that fails before its first checkpoint and with fewer records leaves nothing."""

Listener = Callable[[int, dict[str, str]], None]
"""Told how many more positions are done, and of new warnings."""


def write_shard(
    job: Job, task: ShardTask, listen: Listener, *, checkpoints: bool = True
) -> Journal:
    """Fill and flush the directories. Writing the journal that says so is left to the caller."""
    summary, checkpoints = task.summary, checkpoints and job.can_resume
    remaining, size = job.spans[task.number][summary.done :], job.source.block_size
    spans = ranges_of(remaining, size)
    with ExitStack() as stack:
        sinks = []
        for number, target in enumerate(job.out.databases):
            held = task.checksums[number] if task.checksums else None
            sinks.append(Sink(task.directories[number], target, job.out.backend, held))
            stack.callback(sinks[-1].close)

        def checkpoint() -> None:
            checksums = [sink.make_durable() for sink in sinks]
            with writing(job.out.path):
                write_journal(task.journal, Journal(settings_of(job), summary, checksums, False))

        blocks = ordered_map(partial(_make_block, job), spans, job.threads)
        stack.enter_context(closing(blocks))
        due, is_consistent = time.monotonic() + CHECKPOINT_SECONDS, True
        try:
            for block, own in blocks:
                is_consistent = False  # Ctrl-C can arrive between the summary and the sinks.
                warnings = summary.merge(own, job)
                for sink, values in zip(sinks, (block.values, block.targets), strict=False):
                    sink.add(block.keys or [], values or [])
                if checkpoints and time.monotonic() >= due:
                    checkpoint()
                    due = time.monotonic() + CHECKPOINT_SECONDS
                is_consistent = True
                listen(own.done, warnings)
        except BaseException:
            is_worth_it = summary.done >= WORTH_RESUMING or task.journal.exists()
            if checkpoints and is_consistent and is_worth_it:
                with suppress(Error):  # The last checkpoint still stands.
                    checkpoint()
            raise
        checksums = [
            sink.finish(schema) for sink, schema in zip(sinks, job.records.schemas, strict=True)
        ]
    return Journal(settings_of(job), summary, checksums, True)


def _make_block(job: Job, numbers: range) -> tuple[Block, Summary]:
    """The records at these places in the job's order, with their keys. Safe on any thread."""
    # This comes first, so that a change while reading shows later.
    version, block = job.records.files_version(numbers), job.records.block(numbers)
    skips = {
        f"skip {n}": f"skipped {job.records.place(n)}: {why}"
        for n, (_, why) in block.skipped.items()
    }
    summary = Summary(
        done=len(numbers),
        count=len(block.values),
        files_version=version,
        skipped=list(block.skipped.values()),
        warnings=skips | dict(block.warnings),
        shapes=dict(block.shapes),
    )
    if job.out.mean and len(block.shapes) <= 1:  # Mixed shapes get a better error in their turn.
        kept = [n for n in numbers if n not in block.skipped] if block.skipped else numbers
        summary.sums = sum_values(block.values, lambda row: job.records.place(kept[row]))
    return block, summary
