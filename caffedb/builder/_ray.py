"""Writing a job's shards as Ray tasks. Workers read and write the shared disk themselves."""

import os
import shutil
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from caffedb._store.sidecar import read_sidecar
from caffedb._util.cluster import cannot_see, cluster_map, connected
from caffedb._util.files import writing
from caffedb._util.staging import flush
from caffedb.builder._job import Job, ShardTask, Summary
from caffedb.builder._outputs import Outputs
from caffedb.builder._resume import discard, read_journal, resumed, write_journal
from caffedb.builder._shard import Listener, write_shard
from caffedb.errors import DataError


def write_on_ray(outputs: Outputs, listen: Listener) -> Generator[Summary, None, None]:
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
    """Safe to run twice, even at once: each run writes apart, and the first to finish wins."""
    directories = task.directories

    def check_permit(*_: object) -> None:
        for path in (permit, *(directory.parent for directory in directories)):
            if not path.exists():
                raise cannot_see("the output's folder", f"{path} is not there")

    check_permit()
    if task.journal.exists() and (earlier := resumed(job, task)).is_finished:
        return earlier.summary

    name = f"attempt-{os.urandom(8).hex()}"
    attempts = [directory.parent.with_name(name) for directory in directories]
    try:
        apart = replace(task, directories=attempts)
        journal = write_shard(job, apart, check_permit, checkpoints=False)
        with writing(job.out.path):
            for attempt, directory in zip(attempts, directories, strict=True):
                _offer(attempt, directory)
            write_journal(task.journal, journal)
    finally:
        for attempt in attempts:
            shutil.rmtree(attempt, ignore_errors=True)
    return journal.summary


def _offer(attempt: Path, directory: Path) -> None:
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
