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
from caffedb.errors import UsageError

if TYPE_CHECKING:
    from caffedb._arrays import Array


@dataclass(frozen=True)
class Report:
    count: int
    """How many records were written."""
    skipped: tuple[object, ...]
    mean: "Array | None"
    """CHW float32, if `mean_out` was given."""


def run(jobs: Sequence[Job], progress: Progress | None) -> list[Report]:
    done, total = 0, sum(job.count for job in jobs)

    def advance(count: int) -> None:
        nonlocal done
        done += count
        if progress:
            progress(done, total)

    with ExitStack() as stack:
        stages = []
        for job in jobs:
            stages.append(Stage(job.path))
            stack.callback(stages[-1].release)
            _check_targets(job)
            stages[-1].clear()
        sums = [
            write_part(job, stage.new, advance) for job, stage in zip(jobs, stages, strict=True)
        ]
        reports = []
        for job, stage, own in zip(jobs, stages, sums, strict=True):
            _check_targets(job)
            mean = None if own is None else own.mean()
            if job.mean_out and mean is not None:
                from caffedb.blob import save_mean

                place = stage.new / job.inner_mean if job.inner_mean else job.mean_out
                save_mean(place, mean, overwrite=job.overwrite)
            stage.publish()
            reports.append(Report(job.count, (), mean))
    return reports


def _check_targets(job: Job) -> None:
    check_spares_inputs(job.path, job.source.about.inputs)
    check_database_target(job.path, overwrite=job.overwrite, mean_name=job.inner_mean)
    if job.inner_mean and is_database_file(job.inner_mean):
        raise UsageError(f"{job.mean_out} is one of the database's own files; name another")
    if job.mean_out and not job.inner_mean:
        check_apart([job.path, job.mean_out])
        check_spares_inputs(job.mean_out, job.source.about.inputs)
        check_file_target(job.mean_out, overwrite=job.overwrite)
