"""Take jobs from start to finish. Several are published together or not at all."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass

from caffedb._format.arrays import Array
from caffedb._util.checks import Progress
from caffedb._util.persistence import public
from caffedb._util.signals import uninterrupted
from caffedb._util.staging import check_apart, check_not_in_use, is_unpublished, publish
from caffedb._util.wording import warn
from caffedb.builder._job import Job, Summary
from caffedb.builder._outputs import Outputs, staged_outputs
from caffedb.builder._resume import summary_of_published
from caffedb.builder._shard import Listener, write_here, write_on_ray
from caffedb.errors import DataError
from caffedb.sources._base import Skipped


@public
@dataclass(frozen=True)
class Report:
    """A report says what a build has written."""

    count: int
    """How many records the database has. After an append, that includes the old ones."""
    skipped: tuple[Skipped, ...]
    """The files that `skip_bad` left out."""
    mean: Array | None
    """The mean image as CHW float32, or None if no `mean_out` was given."""
    was_finished: bool = False
    """Whether an earlier run had done it all, so that no record was written."""


def run(
    jobs: Sequence[Job], progress: Progress | None, once_written: Callable[[], None] = lambda: None
) -> list[Report]:
    """Write and publish the jobs. `once_written` is called between the two."""
    databases = [path for job in jobs for path in job.out.databases]
    check_apart(databases + [path for job in jobs for path in job.out.files])
    listen = _listener(sum(len(job.records) for job in jobs), progress)
    with ExitStack() as stack:
        was_cut = any(map(is_unpublished, databases))
        staged = [stack.enter_context(staged_outputs(job, was_cut=was_cut)) for job in jobs]
        summaries = [_write(outputs, listen) for outputs in staged]
        reports = list(map(_complete, staged, summaries))
        once_written()

        def check_again() -> None:  # Hours may have passed since the first check.
            for outputs in staged:
                outputs.check()

        stages = [stage for outputs in staged for stage in outputs.unpublished]
        if not jobs[0].append:
            publish(stages, check_again)
            return reports
        # Old records cannot be made again, so their database is never moved aside to wait.
        with uninterrupted():
            check_again()
            check_not_in_use(stages)
            for stage in stages:
                publish([stage])
    return reports


def _listener(total: int, progress: Progress | None) -> Listener:
    done, warned = 0, set()

    def listen(more: int, warnings: dict[str, str]) -> None:
        nonlocal done
        done += more
        for kind, warning in warnings.items():
            if kind not in warned:
                warned.add(kind)
                warn(warning)
        if progress and more:
            progress(done, total)

    return listen


def _write(outputs: Outputs, listen: Listener) -> Summary:
    job, total = outputs.job, Summary()
    if all(outputs.published):
        return summary_of_published(job)
    write = write_here if job.ray is None else write_on_ray
    with closing(write(outputs, listen)) as summaries:
        for summary in summaries:
            listen(0, total.merge(summary, job))
    return total


def _complete(outputs: Outputs, summary: Summary) -> Report:
    job = outputs.job
    if not summary.count:
        outputs.clear()
        raise DataError(
            f"{job.source.name}: every file was skipped, so {job.out.path} was not made"
        )
    outputs.seal(summary)
    mean = None if summary.sums is None else summary.sums.mean()
    outputs.save_files(mean)
    return Report(summary.count, tuple(summary.skipped), mean, all(outputs.published))
