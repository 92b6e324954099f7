"""The journal of how far a shard has come, and going on from it after checking it."""

import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from caffedb._loading.mean import sum_view
from caffedb._store.integrity import checksums_of
from caffedb._store.sidecar import read_sidecar
from caffedb._store.sink import rewind
from caffedb._store.view import View
from caffedb._util.files import writing
from caffedb._util.staging import remove, replace_durably
from caffedb._util.wording import warn
from caffedb.builder._job import Job, ShardTask, Summary
from caffedb.errors import DataError, NotFoundError
from caffedb.sources._base import Skipped, Tally


@dataclass(frozen=True)
class Journal:
    settings: dict[str, Any]
    summary: Summary
    """Without its sums, which are made again from the records."""
    checksums: list[str]
    """Of the records so far, for each of the job's databases."""
    is_finished: bool


def journal_path(staging: Path, shard: int) -> Path:
    return staging / f"journal-{shard:05d}.json"


def journal_paths(staging: Path) -> list[Path]:
    return sorted(staging.glob("journal-*.json"))


def write_journal(path: Path, journal: Journal) -> None:
    """The names here are the format that docs/formats.md describes."""
    summary = journal.summary
    fields = {
        "plan": journal.settings,
        "tally": {
            "done": summary.done,
            "count": summary.count,
            "stamp": summary.files_version,
            "skipped": [[skipped.path, skipped.reason] for skipped in summary.skipped],
            "notes": summary.warnings,
            "shapes": list(summary.shapes.items()),
            **({"oddities": summary.tallies} if summary.tallies else {}),
        },
        "checksums": journal.checksums,
        "is_finished": journal.is_finished,
    }
    draft = path.with_suffix(f".{os.urandom(4).hex()}")  # Two runs of one task may overlap.
    replace_durably(path, json.dumps(fields), draft=draft)


def read_journal(path: Path, job: Job) -> Journal | None:
    """None if there is none to trust. Raises if it is another job's."""
    try:
        fields = json.loads(path.read_bytes())
        so_far = fields["tally"]
        summary = Summary(
            done=so_far["done"],
            count=so_far["count"],
            files_version=so_far["stamp"],
            skipped=[Skipped(path=file, reason=reason) for file, reason in so_far["skipped"]],
            warnings=so_far["notes"],
            shapes={tuple(shape): place for shape, place in so_far["shapes"]},
            tallies=[Tally(*each) for each in so_far.get("oddities", ())],
        )
        journal = Journal(fields["plan"], summary, fields["checksums"], fields["is_finished"])
        changes = [
            [name for name, now in settings.items() if journal.settings.get(name) != now]
            for settings in job.accepted_settings
        ]
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return None
    if changed := min(changes, key=len):
        raise cannot_resume(job, f"{changed[0]} changed since the build began")
    return journal


def cannot_resume(job: Job, cause: str) -> DataError:
    return DataError(f"cannot resume {job.path}: {cause}; run without --resume to start again")


def is_published(job: Job, target: Path) -> bool:
    """Whether `target` already is what this job would make of the inputs as they are now."""
    try:
        for span, directory in zip(job.spans, job.shard_directories(target), strict=True):
            sidecar = read_sidecar(directory)
            if not sidecar:
                return False
            files = job.files_version(span)
            if sidecar.build not in [job.build_id(files, each) for each in job.accepted_settings]:
                return False
            if sidecar.count < len(span) and not job.source.info.skips_bad:
                return False
            if checksums_of(View.open([directory])).digests() != sidecar.checksums:
                return False
    except (DataError, NotFoundError):
        return False
    return True


def summary_of_published(job: Job) -> Summary:
    view = View.open([job.path])
    skips = f", which skipped {job.count - len(view):,} files" if len(view) < job.count else ""
    warn(f"{job.path} was already finished by an earlier run{skips}")
    sums = sum_view(view, image=True) if job.mean_out else None
    return Summary(done=job.count, count=len(view), sums=sums)


def resumed(job: Job, task: ShardTask) -> ShardTask:
    """The task as it stood at its last checkpoint, to which its directories are taken back."""
    journal = read_journal(task.journal, job)
    if journal is not None:
        done = job.spans[task.number][: journal.summary.done]
        if journal.summary.files_version != job.files_version(done):
            raise cannot_resume(job, "input files that were already packed have changed")
        if journal.summary.skipped and not job.source.info.skips_bad:
            raise cannot_resume(job, "it has skipped files, and --skip-bad is now left out")
        try:
            return _restored(job, task, journal)
        except (DataError, NotFoundError) as error:
            warn(f"some of the work kept for {job.path} is unusable, and is done again ({error})")
    discard(job, task)
    return task


def discard(job: Job, task: ShardTask) -> None:
    with writing(job.path):
        for path in (task.journal, *task.directories):
            remove(path)


def _restored(job: Job, task: ShardTask, journal: Journal) -> ShardTask:
    summary, checksums = journal.summary, []
    for number, (directory, target) in enumerate(zip(task.directories, job.databases, strict=True)):
        if journal.is_finished and task.published[number]:  # It may have left the staging folder.
            directory = job.shard_directories(target)[task.number]
        elif not journal.is_finished:
            rewind(directory, target, job.backend, summary.count)
        view = View.open([directory])
        checksums.append(checksums_of(view))
        if checksums[-1].summary() != journal.checksums[number]:
            raise DataError(f"{directory}: its records have changed")
        if number == 0 and job.mean_out and view:
            summary.sums = sum_view(view, image=True)
    return replace(task, summary=summary, checksums=checksums, is_finished=journal.is_finished)
