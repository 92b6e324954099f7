"""The durable record of how far a part has come, from which a build resumes."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from caffedb._staging import replace_durably
from caffedb.builder._job import Job
from caffedb.builder._tally import Tally
from caffedb.errors import DataError
from caffedb.sources._source import Skipped


@dataclass(frozen=True)
class Journal:
    plan: dict[str, Any]
    tally: Tally
    """Without its sums, which are made again from the records."""
    checksums: list[str]
    """Of the records so far, for each of the job's databases."""
    is_finished: bool


def journal_path(staging: Path, part: int) -> Path:
    return staging / f"journal-{part:05d}.json"


def journal_paths(staging: Path) -> list[Path]:
    return sorted(staging.glob("journal-*.json"))


def write_journal(path: Path, journal: Journal) -> None:
    tally = {**vars(journal.tally), "shapes": list(journal.tally.shapes.items()), "sums": None}
    draft = path.with_suffix(f".{os.urandom(4).hex()}")  # Two runs of one task may overlap.
    replace_durably(path, json.dumps({**vars(journal), "tally": tally}), draft=draft)


def read_journal(path: Path, job: Job) -> Journal | None:
    """None if there is none to trust. Raises if it is another job's."""
    try:
        fields = json.loads(path.read_bytes())
        tally = Tally(**fields["tally"])
        tally.skipped = [Skipped(*entry) for entry in fields["tally"]["skipped"]]
        tally.shapes = {tuple(shape): place for shape, place in fields["tally"]["shapes"]}
        journal = Journal(**{**fields, "tally": tally})
        changed = [name for name, value in job.plan.items() if journal.plan.get(name) != value]
    except (FileNotFoundError, ValueError, KeyError, TypeError, AttributeError):
        return None
    if changed:
        raise cannot_resume(job, f"{changed[0]} changed since the build began")
    return journal


def cannot_resume(job: Job, cause: str) -> DataError:
    return DataError(f"cannot resume {job.path}: {cause}; run without --resume to start afresh")
