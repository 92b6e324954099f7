"""Writing a job's shards as Ray tasks. Workers read and write the shared disk themselves."""

import os
import shutil
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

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

_SENT_OPTIONS = ("shuffle", "seed", "limit", "backend", "shards")
_SENT_PATHS = ("path", "mean_out", "labels_out")


class _Task(NamedTuple):
    number: int
    directories: list[Path]
    journal: Path
    published: list[bool]
    permit: Path
    """A file that exists for as long as the driver wants the work."""


def write_on_ray(outputs: Outputs, listen: Listener) -> Generator[Tally, None, None]:
    job, tasks = outputs.job, []
    assert job.ray is not None
    permit = outputs.stages[0].directory / f"permit-{os.urandom(8).hex()}"
    for plan in outputs.parts:
        journal = read_journal(plan.journal, job)
        if not (journal and journal.is_finished):
            discard(plan)  # Here, before any task can race with it.
        tasks.append(_Task(plan.number, plan.directories, plan.journal, outputs.published, permit))
    with writing(job.path):
        for stage in outputs.stages:
            stage.new.mkdir(exist_ok=True)
        permit.touch()

    cores = job.workers or 1
    options = {name: getattr(job, name) for name in _SENT_OPTIONS} | {"workers": cores}
    options |= {name: real_path(path) for name in _SENT_PATHS if (path := getattr(job, name))}
    reopen = partial(_reopen_job, job.source.reopener(), job.source.about.identity, options)
    with connected(job.ray) as ray:
        tallies = cluster_map(ray, _write_shard, reopen, tasks, cores, stop=permit.unlink)
        with closing(tallies):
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
    number, directories, journal_path, published, permit = task
    plan = PartPlan(job, number, directories, journal_path)

    def check_permit(*_: object) -> None:
        for path in (permit, *(directory.parent for directory in directories)):
            if not path.exists():
                raise cannot_see("the output's folder", f"{path} is not there")

    check_permit()
    if journal_path.exists():
        start = find_start(plan, published)
        if start.is_finished:
            return start.tally

    name = f"attempt-{os.urandom(8).hex()}"
    attempts = [directory.parent.with_name(name) for directory in directories]
    try:
        journal = write_part(
            replace(plan, directories=attempts), fresh_start(job), check_permit, checkpoints=False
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
