"""Finding, and checking, the work that an earlier run left."""

from pathlib import Path

from caffedb._files import writing
from caffedb._messages import warn
from caffedb._staging import remove
from caffedb._statistics import sum_table
from caffedb._store.checksums import Checksums
from caffedb._store.integrity import checksums_of
from caffedb._store.sidecar import read_sidecar
from caffedb._store.sink import rewind
from caffedb._store.table import Table
from caffedb.builder._job import Job
from caffedb.builder._journal import Journal, cannot_resume, read_journal
from caffedb.builder._part import PartPlan, Start, fresh_start
from caffedb.builder._tally import Tally
from caffedb.errors import DataError, NotFoundError


def is_published(job: Job, target: Path) -> bool:
    """Whether `target` already is what this job would make of the inputs as they are now."""
    try:
        for span, directory in zip(job.spans, job.part_directories(target), strict=True):
            sidecar = read_sidecar(directory)
            if not sidecar or sidecar.build != job.build_name(_stamp(job, span)):
                return False
            if sidecar.count < len(span) and not job.source.about.skips_bad:
                return False
            if checksums_of(Table.open([directory])).digests() != sidecar.checksums:
                return False
    except (DataError, NotFoundError):
        return False
    return True


def tally_of_published(job: Job) -> Tally:
    table = Table.open([job.path])
    tally = Tally(done=job.count, count=len(table))
    skips = f", which skipped {job.count - tally.count:,} files" if tally.count < job.count else ""
    warn(f"{job.path} was already finished by an earlier run{skips}")
    tally.sums = sum_table(table, image=True) if job.mean_out else None
    return tally


def find_start(plan: PartPlan, published: list[bool]) -> Start:
    """Take the part's directories back to its last durable point."""
    job = plan.job
    journal = read_journal(plan.journal, job)
    if journal is not None:
        if journal.tally.stamp != _stamp(job, job.spans[plan.number][: journal.tally.done]):
            raise cannot_resume(job, "input files that were already packed have changed")
        if journal.tally.skipped and not job.source.about.skips_bad:
            raise cannot_resume(job, "it has skipped files, and --skip-bad is now left out")
        try:
            return _restore(plan, journal, published)
        except (DataError, NotFoundError) as error:
            warn(f"some of the work kept for {job.path} is unusable, and is done again ({error})")
    discard(plan)
    return fresh_start(job)


def discard(plan: PartPlan) -> None:
    with writing(plan.job.path):
        for path in (plan.journal, *plan.directories):
            remove(path)


def _restore(plan: PartPlan, journal: Journal, published: list[bool]) -> Start:
    job, tally, restored = plan.job, journal.tally, []
    for number, (directory, target) in enumerate(zip(plan.directories, job.databases, strict=True)):
        if journal.is_finished and published[number]:  # It may have left the staging directory.
            directory = job.part_directories(target)[plan.number]
        elif not journal.is_finished:
            rewind(directory, target, job.backend, tally.count)
        table = Table.open([directory])
        checksums: Checksums = checksums_of(table)
        if checksums.summary() != journal.checksums[number]:
            raise DataError(f"{directory}: its records have changed")
        if number == 0 and job.mean_out and table:
            tally.sums = sum_table(table, image=True)
        restored.append(checksums)
    return Start(tally, restored, journal.is_finished)


def _stamp(job: Job, numbers: range) -> int:
    pieces = (numbers[first : first + 65536] for first in range(0, len(numbers), 65536))
    return sum(job.source.stamp(job.positions(piece)) for piece in pieces)
