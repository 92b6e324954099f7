"""A journal records how far a shard has come, so that a build can check that and go on."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from caffedb._dataset.dataset import Dataset
from caffedb._format.sums import Sums
from caffedb._loading.mean import sum_records
from caffedb._store.checksums import Checksums
from caffedb._store.records import Records
from caffedb._store.scan import SCAN_BYTES
from caffedb._store.sidecar import sidecars_in
from caffedb._store.sink import rewind
from caffedb._util.files import writing
from caffedb._util.persistence import digest_of
from caffedb._util.staging import remove, replace_durably
from caffedb._util.wording import counted, option, warn
from caffedb._version import __version__
from caffedb.builder._job import Job, ShardTask, Summary
from caffedb.errors import DataError, NotFoundError
from caffedb.sources._base import Skipped


@dataclass(frozen=True)
class Journal:
    """A journal is the last checkpoint of one shard."""

    summary: Summary
    """The summary without its sums, which are made again from the records."""
    checksums: list[str]
    """A digest of the records so far, for each of the job's databases."""
    is_finished: bool


def _settings_of(job: Job) -> dict[str, object]:
    """Return all that decides a job's records, under the names that an error would use."""
    return {
        "the source or its options": job.source.fingerprint,
        "shuffle": job.records.seed is not None,
        "seed": job.records.seed,
        "limit": len(job.records),
        "backend": job.out.backend,
        "shards": job.out.shards,
        "mean_out": job.out.mean is not None,
        "labels_out": job.records.has_targets,
    }


def build_id(job: Job, files_version: int) -> str:
    """Return what a sidecar records, so that a later run can tell that this very job made it."""
    schemas = [schema.description for schema in job.records.schemas]
    return digest_of((__version__, _settings_of(job), schemas, files_version))


def journal_path(staging: Path, shard: int) -> Path:
    return staging / f"journal-{shard:05d}.json"


def journal_paths(staging: Path) -> list[Path]:
    return sorted(staging.glob("journal-*.json"))


def write_journal(path: Path, job: Job, journal: Journal) -> None:
    summary = vars(journal.summary) | {"sums": None, "shapes": list(journal.summary.shapes.items())}
    identity = {"settings": _settings_of(job), "release": __version__}
    fields = vars(journal) | identity | {"summary": summary}
    draft = path.with_suffix(f".{os.urandom(4).hex()}")  # Two runs of one task may overlap.
    with writing(job.out.path):
        replace_durably(path, json.dumps(fields), draft=draft)


def read_journal(path: Path, job: Job) -> Journal | None:
    """Return the journal, or None if there is none to trust. Raise if it is another job's."""
    try:
        fields = json.loads(path.read_bytes())
        summary = Summary(**fields["summary"])
        summary.skipped = [Skipped(*entry) for entry in fields["summary"]["skipped"]]
        summary.shapes = {tuple(shape): place for shape, place in fields["summary"]["shapes"]}
        journal = Journal(summary, fields["checksums"], fields["is_finished"])
        settings = _settings_of(job)
        changed = [name for name in settings if fields["settings"].get(name) != settings[name]]
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return None
    if changed:
        what = option(changed[0]) if changed[0].isidentifier() else changed[0]
        raise cannot_resume(job, f"{what} changed since the build began")
    return journal


def is_of_another_release(path: Path) -> bool:
    with suppress(OSError, ValueError, AttributeError):
        return bool(json.loads(path.read_bytes()).get("release") != __version__)
    return False


def cannot_resume(job: Job, cause: str) -> DataError:
    return DataError(
        f"cannot resume {job.out.path}: {cause}; run without {option('resume', True)} to start "
        "again"
    )


def is_published(job: Job, target: Path) -> bool:
    """Return whether `target` already is what this job would make of its inputs now."""
    try:
        if not (sidecars := sidecars_in(target)) or len(sidecars) != len(job.spans):
            return False
        build = build_id(job, job.records.files_version())
        count = sum(sidecar.count for sidecar in sidecars)
        is_short = count < len(job.records) and not job.source.skips_bad
        if is_short or any(sidecar.build != build for sidecar in sidecars):
            return False
        records = replace(Records.open([target]), checks_blocks=True)
        for positions in records.chunks(SCAN_BYTES):
            records.check(positions)
        return not any(shard.outdated for shard in records.shards)
    except (DataError, NotFoundError):
        return False


def summary_of_published(job: Job) -> Summary:
    records = Records.open([job.out.path])
    if skipped := len(job.records) - len(records):  # The report cannot say which they were.
        warn(f"the earlier run that finished {job.out.path} skipped {counted(skipped, 'file')}")
    return Summary(done=len(job.records), count=len(records), sums=_sums_of(records, job))


def resume_task(job: Job, task: ShardTask) -> ShardTask:
    """Take a task's directories back to its last checkpoint, and return it as it stood then."""
    journal = read_journal(task.journal, job)
    if journal is not None:
        done = job.spans[task.number][: journal.summary.done]
        if journal.summary.files_version != job.records.files_version(done):
            raise cannot_resume(job, "input files that were already packed have changed")
        if journal.summary.skipped and not job.source.skips_bad:
            raise cannot_resume(
                job, f"it has skipped files, and {option('skip_bad', True)} is now left out"
            )
        try:
            return _restore(job, task, journal)
        except (DataError, NotFoundError) as error:
            warn(
                f"some of the work kept for {job.out.path} is unusable, and is done again ({error})"
            )
    discard(job, task)
    return task


def discard(job: Job, task: ShardTask) -> None:
    with writing(job.out.path):
        for path in (task.journal, *task.directories):
            remove(path)


def _restore(job: Job, task: ShardTask, journal: Journal) -> ShardTask:
    summary, checksums = journal.summary, []
    for number, target in enumerate(job.out.databases):
        directory = task.directories[number]
        if journal.is_finished and task.published[number]:  # It may have left the staging folder.
            directory = job.out.shard_directories(target)[task.number]
        elif not journal.is_finished:
            rewind(directory, target, job.out.backend, summary.count)
        records = Records.open([directory])
        checksums.append(Checksums())
        for positions in records.chunks(SCAN_BYTES):
            checksums[-1].add(records.keys(positions), records.values(positions))
        if checksums[-1].summary() != journal.checksums[number]:
            raise DataError(f"{directory}: its records have changed")
        if number == 0:
            summary.sums = _sums_of(records, job)
    return replace(task, summary=summary, checksums=checksums, is_finished=journal.is_finished)


def _sums_of(records: Records, job: Job) -> Sums | None:
    return sum_records(Dataset.of(records), image=True) if job.out.mean and records else None
