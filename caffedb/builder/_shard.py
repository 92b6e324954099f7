"""Write a job's shards, in this process or as Ray tasks.

A job without `shards` has one. Ray's workers read and write the shared disk themselves.
"""

import os
import shutil
import time
from collections.abc import Callable, Generator
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from caffedb._loading.mean import sum_values
from caffedb._store.sidecar import read_sidecar
from caffedb._store.sink import Sink
from caffedb._util.cluster import cannot_see, cluster_map, connected
from caffedb._util.files import writing
from caffedb._util.staging import flush
from caffedb._util.threads import ordered_map, ranges_of
from caffedb.builder._job import Job, ShardTask, Summary
from caffedb.builder._outputs import Outputs
from caffedb.builder._resume import Journal, discard, read_journal, resume_task, write_journal
from caffedb.errors import DataError, Error
from caffedb.sources._base import Block

CHECKPOINT_SECONDS = 2.0
WORTH_RESUMING = 1000
"""A build that fails before its first checkpoint and with fewer records leaves nothing."""

Listener = Callable[[int, dict[str, str]], None]
"""A function that is told how many more positions are done, and of new warnings."""


def write_here(outputs: Outputs, listen: Listener) -> Generator[Summary, None, None]:
    """Write the shards one after another in this process, and yield the summary of each."""
    job = outputs.job
    for task in outputs.tasks:
        if job.resume:
            task = resume_task(job, task)
            listen(task.summary.done, task.summary.warnings)
        if not task.is_finished:
            journal = _write_shard(job, task, listen)
            # A short build that is about to be published has nothing worth recording.
            if len(job.spans) > 1 or task.journal.exists():
                write_journal(task.journal, job, journal)
        yield task.summary


def _write_shard(
    job: Job, task: ShardTask, listen: Listener, *, checkpoints: bool = True
) -> Journal:
    """Fill and flush the directories. Writing the journal that says so is left to the caller."""
    summary, checkpoints = task.summary, checkpoints and job.can_resume
    spans = ranges_of(job.spans[task.number][summary.done :], job.source.block_size)
    with ExitStack() as stack:
        sinks = []
        for number, target in enumerate(job.out.databases):
            held = task.checksums[number] if task.checksums else None
            sinks.append(Sink(task.directories[number], target, job.out.backend, held))
            stack.callback(sinks[-1].close)

        def checkpoint() -> None:
            checksums = [sink.make_durable() for sink in sinks]
            write_journal(task.journal, job, Journal(summary, checksums, is_finished=False))

        blocks = ordered_map(partial(_make_block, job), spans, job.threads)
        stack.enter_context(closing(blocks))
        due, is_consistent = time.monotonic() + CHECKPOINT_SECONDS, True
        try:
            for block, block_summary in blocks:
                is_consistent = False  # Ctrl-C can arrive between the summary and the sinks.
                warnings = summary.merge(block_summary, job)
                for sink, values in zip(sinks, block.halves, strict=False):
                    sink.add(block.keys or [], values)
                if checkpoints and time.monotonic() >= due:
                    checkpoint()
                    due = time.monotonic() + CHECKPOINT_SECONDS
                is_consistent = True
                listen(block_summary.done, warnings)
        except BaseException:
            is_worth_it = summary.done >= WORTH_RESUMING or task.journal.exists()
            if checkpoints and is_consistent and is_worth_it:
                with suppress(Error):  # The last checkpoint still stands.
                    checkpoint()
            raise
        checksums = [
            sink.finish(schema) for sink, schema in zip(sinks, job.records.schemas, strict=True)
        ]
    return Journal(summary, checksums, is_finished=True)


def _make_block(job: Job, numbers: range) -> tuple[Block, Summary]:
    """Make the records with these numbers, and their summary. It is safe on any thread."""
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


def write_on_ray(outputs: Outputs, listen: Listener) -> Generator[Summary, None, None]:
    """Write each shard in a Ray task, and yield the summary of each."""
    job, tasks = outputs.job, outputs.tasks
    assert job.ray is not None
    # This file exists for as long as the driver wants the work.
    permit = outputs.stages[0].directory / f"permit-{os.urandom(8).hex()}"
    for task in tasks:
        journal = read_journal(task.journal, job)
        if not (journal and journal.is_finished):
            discard(job, task)  # Here, before any task can race with it.
    with writing(job.out.path):
        for stage in outputs.stages:
            stage.new.mkdir(exist_ok=True)
        permit.touch()

    cores = job.workers or 1
    reopen = job.reopener(workers=cores)
    with connected(job.ray) as ray:
        summaries = cluster_map(
            ray, partial(_run_task, permit), reopen, tasks, cores, stop=permit.unlink
        )
        with closing(summaries):
            for summary in summaries:
                listen(summary.done, summary.warnings)
                yield summary


def _run_task(permit: Path, job: Job, task: ShardTask) -> Summary:
    """Write one shard. Two runs may overlap, since each writes apart and the first one wins."""
    directories = task.directories

    def check_permit(*_: object) -> None:
        for path in (permit, *(directory.parent for directory in directories)):
            if not path.exists():
                raise cannot_see("the output's folder", f"{path} is not there")

    check_permit()
    if task.journal.exists() and (earlier := resume_task(job, task)).is_finished:
        return earlier.summary

    name = f"attempt-{os.urandom(8).hex()}"
    attempts = [directory.parent.with_name(name) for directory in directories]
    try:
        apart = replace(task, directories=attempts)
        journal = _write_shard(job, apart, check_permit, checkpoints=False)
        with writing(job.out.path):
            for attempt, directory in zip(attempts, directories, strict=True):
                _move_into_place(attempt, directory)
        write_journal(task.journal, job, journal)
    finally:
        for attempt in attempts:
            shutil.rmtree(attempt, ignore_errors=True)
    return journal.summary


def _move_into_place(attempt: Path, directory: Path) -> None:
    try:
        attempt.rename(directory)  # It fails if a shard is there, which is never empty.
    except OSError:
        if not directory.is_dir():
            raise
        if read_sidecar(directory) != read_sidecar(attempt):
            raise DataError(
                f"two runs of the task for {directory.name} made different records, so the input "
                "changed during the build; run it again"
            ) from None
    flush(directory.parent)
