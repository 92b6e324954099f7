"""The journal of how far a shard has come, and going on from it after checking it."""

import json
import os
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from caffedb._dataset.dataset import Dataset
from caffedb._format.sums import Sums
from caffedb._loading.mean import sum_records
from caffedb._store.checksums import Checksums
from caffedb._store.records import Records
from caffedb._store.scan import SCAN_BYTES
from caffedb._store.sidecar import sidecars_in
from caffedb._store.sink import rewind
from caffedb._util.digest import digest_of
from caffedb._util.files import writing
from caffedb._util.staging import remove, replace_durably
from caffedb._util.wording import option, warn
from caffedb._version import __version__
from caffedb.builder._job import Job, ShardTask, Summary
from caffedb.errors import DataError, NotFoundError
from caffedb.sources._base import Skipped


@dataclass(frozen=True)
class Journal:
    settings: dict[str, Any]
    summary: Summary
    """Without its sums, which are made again from the records."""
    checksums: list[str]
    """Of the records so far, for each of the job's databases."""
    is_finished: bool


def settings_of(job: Job) -> dict[str, object]:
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
    return digest_of((__version__, settings_of(job), schemas, files_version))


def journal_path(staging: Path, shard: int) -> Path:
    return staging / f"journal-{shard:05d}.json"


def journal_paths(staging: Path) -> list[Path]:
    return sorted(staging.glob("journal-*.json"))


def write_journal(path: Path, journal: Journal) -> None:
    summary = vars(journal.summary) | {"sums": None, "shapes": list(journal.summary.shapes.items())}
    fields = vars(journal) | {"summary": summary, "release": __version__}
    draft = path.with_suffix(f".{os.urandom(4).hex()}")  # Two runs of one task may overlap.
    replace_durably(path, json.dumps(fields), draft=draft)


def read_journal(path: Path, job: Job) -> Journal | None:
    """None if there is none to trust. Raises if it is another job's."""
    try:
        fields = json.loads(path.read_bytes())
        own = fields["summary"]
        own["skipped"] = [Skipped(*each) for each in own["skipped"]]
        own["shapes"] = {tuple(shape): place for shape, place in own["shapes"]}
        journal = Journal(
            fields["settings"], Summary(**own), fields["checksums"], fields["is_finished"]
        )
        changed = [
            name for name, now in settings_of(job).items() if journal.settings.get(name) != now
        ]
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
    """Whether `target` already is what this job would make of the inputs as they are now."""
    try:
        if not (sidecars := sidecars_in(target)) or len(sidecars) != len(job.spans):
            return False
        build = build_id(job, job.records.files_version())
        is_short = (
            sum(own.count for own in sidecars) < len(job.records) and not job.source.skips_bad
        )
        if is_short or any(own.build != build for own in sidecars):
            return False
        records = replace(Records.open([target]), checks_blocks=True)
        for positions in records.chunks(SCAN_BYTES):
            records.check(positions)
        return not any(shard.outdated for shard in records.shards)
    except (DataError, NotFoundError):
        return False


def summary_of_published(job: Job) -> Summary:
    records = Records.open([job.out.path])
    count = len(records)
    skips = (
        f", which skipped {len(job.records) - count:,} files" if count < len(job.records) else ""
    )
    if not job.is_done:
        warn(f"{job.out.path} was already finished by an earlier run{skips}")
    return Summary(done=len(job.records), count=count, sums=_sums_of(records, job))


def resumed(job: Job, task: ShardTask) -> ShardTask:
    """The task as it stood at its last checkpoint, to which its directories are taken back."""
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
            return _restored(job, task, journal)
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


def _restored(job: Job, task: ShardTask, journal: Journal) -> ShardTask:
    summary, checksums = journal.summary, []
    for number, (directory, target) in enumerate(
        zip(task.directories, job.out.databases, strict=True)
    ):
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
