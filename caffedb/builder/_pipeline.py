"""Running jobs from start to finish. Several are published together or not at all."""

from collections.abc import Generator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from typing import TYPE_CHECKING

from caffedb._files import writing
from caffedb._messages import warn
from caffedb._options import Progress
from caffedb._staging import check_apart
from caffedb.builder._job import Job
from caffedb.builder._journal import write_journal
from caffedb.builder._outputs import Outputs, staged_outputs
from caffedb.builder._part import Listener, PartPlan, Start, fresh_start, write_part
from caffedb.builder._tally import Tally
from caffedb.errors import DataError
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
    databases = [path for job in jobs for path in job.databases]
    check_apart(databases + [job.mean_out for job in jobs if job.mean_out and not job.inner_mean])
    listen = _listener(sum(job.count for job in jobs), progress)
    with ExitStack() as stack:
        staged = [stack.enter_context(staged_outputs(job)) for job in jobs]
        tallies = [_write(outputs, listen) for outputs in staged]
        reports = list(map(_complete, staged, tallies))
        for outputs in staged:
            outputs.publish()
    return reports


def _listener(total: int, progress: Progress | None) -> Listener:
    done, said = 0, set()

    def listen(more: int, notes: dict[str, str]) -> None:
        nonlocal done
        done += more
        for kind, note in notes.items():
            if kind not in said:
                said.add(kind)
                warn(note)
        if progress and more:
            progress(done, total)

    return listen


def _write(outputs: Outputs, listen: Listener) -> Tally:
    job, total = outputs.job, Tally()
    if all(outputs.published):
        from caffedb.builder._resuming import tally_of_published

        return tally_of_published(job)
    write = _write_here
    if job.ray is not None:
        from caffedb.builder._on_ray import write_on_ray

        write = write_on_ray
    with closing(write(outputs, listen)) as tallies:
        for tally in tallies:
            listen(0, total.merge(tally, job))
    return total


def _write_here(outputs: Outputs, listen: Listener) -> Generator[Tally, None, None]:
    for plan in outputs.parts:
        start = _start(plan, outputs, listen)
        if not start.is_finished:
            journal = write_part(plan, start, listen)
            # A short build that is about to be published has nothing worth recording.
            if len(plan.job.spans) > 1 or plan.journal.exists():
                with writing(plan.job.path):
                    write_journal(plan.journal, journal)
        yield start.tally


def _start(plan: PartPlan, outputs: Outputs, listen: Listener) -> Start:
    if not plan.job.resume:
        return fresh_start(plan.job)
    from caffedb.builder._resuming import find_start

    start = find_start(plan, outputs.published)
    listen(start.tally.done, start.tally.notes)
    return start


def _complete(outputs: Outputs, tally: Tally) -> Report:
    job = outputs.job
    if not tally.count:
        outputs.clear()
        raise DataError(
            f"{job.source.about.name}: every file was skipped, so {job.path} was not made"
        )
    outputs.check(mean_may_be_ours=job.resume)  # Hours may have passed since the first check.
    outputs.bind_shards()
    mean = None if tally.sums is None else tally.sums.mean()
    if mean is not None:
        outputs.save_mean(mean)
    return Report(tally.count, tuple(tally.skipped), mean)
