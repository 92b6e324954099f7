"""Running jobs: checking their outputs, staging them, and publishing them together."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING

from caffedb._options import Progress
from caffedb._staging import Stage, check_apart, check_file_target, check_spares_inputs
from caffedb._store.directory import check_database_target, is_database_file
from caffedb.builder._job import Job
from caffedb.builder._part import write_part
from caffedb.errors import DataError, UsageError
from caffedb.sources._source import Skipped

if TYPE_CHECKING:
    from caffedb._arrays import Array


@dataclass(frozen=True)
class Report:
    count: int
    """How many records were written."""
    skipped: tuple[Skipped, ...]
    """The `path` and `reason` of each file that `skip_bad` left out."""
    mean: "Array | None"
    """CHW float32, if `mean_out` was given."""


def run(jobs: Sequence[Job], progress: Progress | None) -> list[Report]:
    done, total = 0, sum(job.count for job in jobs)

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    outputs = [path for job in jobs for path in job.databases]
    check_apart(outputs + [job.mean_out for job in jobs if job.mean_out and not job.inner_mean])
    with ExitStack() as stack:
        stages = {}
        for path in outputs:
            stages[path] = Stage(path)
            stack.callback(stages[path].release)
            stages[path].clear()
        for job in jobs:
            _check_targets(job)
        tallies = [write_part(job, [stages[p].new for p in job.databases], advance) for job in jobs]
        reports = []
        for job, tally in zip(jobs, tallies, strict=True):
            if not tally.count:
                raise DataError(
                    f"{job.source.about.name}: every file was skipped, so {job.path} was not made"
                )
            _check_targets(job)
            mean = None if tally.sums is None else tally.sums.mean()
            if job.mean_out and mean is not None:
                from caffedb.blob import save_mean

                place = stages[job.path].new / job.inner_mean if job.inner_mean else job.mean_out
                save_mean(place, mean, overwrite=job.overwrite)
            reports.append(Report(tally.count, tuple(tally.skipped), mean))
        for stage in reversed(stages.values()):
            stage.publish()
    return reports


def _check_targets(job: Job) -> None:
    for path in job.databases:
        check_spares_inputs(path, job.source.inputs_near(path))
        check_database_target(path, overwrite=job.overwrite, mean_name=job.inner_mean)
    if job.inner_mean and is_database_file(job.inner_mean):
        raise UsageError(f"{job.mean_out} is one of the database's own files; name another")
    if job.mean_out and not job.inner_mean:
        check_spares_inputs(job.mean_out, job.source.inputs_near(job.mean_out))
        check_file_target(job.mean_out, overwrite=job.overwrite)
