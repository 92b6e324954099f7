"""Writing a job's shards as Ray tasks. Workers read and write the shared disk themselves."""

import os
import shutil
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from caffedb._cluster import cannot_see, cluster_map, connected
from caffedb._files import writing
from caffedb._staging import flush, real_path
from caffedb._store.sidecar import read_sidecar
from caffedb.builder._job import Job
from caffedb.builder._journal import read_journal, write_journal
from caffedb.builder._outputs import Outputs
from caffedb.builder._part import Listener, PartPlan, fresh_start, write_part
from caffedb.builder._resuming import discard, find_start
from caffedb.builder._tally import Tally
from caffedb.errors import DataError
from caffedb.sources._source import Source

_Task = tuple[int, list[Path], Path, list[bool]]


def write_on_ray(outputs: Outputs, listen: Listener) -> Generator[Tally, None, None]:
    job = outputs.job
    assert job.ray is not None
    tasks: list[_Task] = []
    for plan in outputs.parts:
        journal = read_journal(plan.journal, job)
        if not (journal and journal.is_finished):
            discard(plan)  # Here, before any task can race with it.
        tasks.append((plan.number, plan.directories, plan.journal, outputs.published))
    with writing(job.path):
        for stage in outputs.stages:
            stage.new.mkdir(exist_ok=True)

    options = {
        name: getattr(job, name) for name in ("shuffle", "seed", "limit", "backend", "shards")
    }
    options |= {
        name: real_path(path)
        for name in ("path", "mean_out", "labels_out")
        if (path := getattr(job, name))
    }
    options |= {"workers": job.workers or 1}
    reopen = partial(_reopen_job, job.source.reopener(), job.source.about.identity, options)
    with (
        connected(job.ray) as ray,
        closing(cluster_map(ray, _write_shard, reopen, tasks, job.workers or 1)) as tallies,
    ):
        for tally in tallies:
            listen(tally.done, tally.notes)
            yield tally


def _reopen_job(reopen: Callable[[], Source], identity: str | None, options: dict[str, Any]) -> Job:
    source = reopen()
    if source.about.identity != identity:
        raise DataError(
            f"{source.about.name} is not the same on a Ray worker as where the build began; "
            "it has changed, or is not on a shared file system"
        )
    return Job(source, **options)


def _write_shard(job: Job, task: _Task) -> Tally:
    """Safe to run twice, even at once: each run writes apart, and the first to finish wins."""
    number, directories, journal_path, published = task
    plan = PartPlan(job, number, directories, journal_path)
    for directory in directories:
        if not directory.parent.is_dir():
            raise cannot_see("the output's folder", f"{directory.parent} is not there")
    if journal_path.exists():
        start = find_start(plan, published)
        if start.is_finished:
            return start.tally

    name = f"attempt-{os.urandom(8).hex()}"
    attempts = [directory.parent.with_name(name) for directory in directories]
    try:
        journal = write_part(
            replace(plan, directories=attempts),
            fresh_start(job),
            lambda *_: None,
            checkpoints=False,
        )
        with writing(job.path):
            for attempt, directory in zip(attempts, directories, strict=True):
                _offer(attempt, directory)
            write_journal(journal_path, journal)
    finally:
        for attempt in attempts:
            shutil.rmtree(attempt, ignore_errors=True)
    return journal.tally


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
