"""Check the places of a job's outputs, and stage them until they are published."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from caffedb._format.arrays import Array
from caffedb._schema.boxes import label_map
from caffedb._store.directory import check_database_target, is_database_file
from caffedb._store.pairing import path_between
from caffedb._store.sidecar import Sidecar, origin_of, read_sidecar, write_sidecar
from caffedb._util.files import reading, writing
from caffedb._util.persistence import digest_of
from caffedb._util.staging import Stage, check_file_target, check_spares_inputs
from caffedb._util.wording import option, warn
from caffedb.blob import mean_file_parts, write_mean
from caffedb.builder._job import Job, ShardTask, Summary
from caffedb.builder._resume import (
    build_id,
    cannot_resume,
    is_of_another_release,
    is_published,
    journal_path,
    journal_paths,
    read_journal,
)
from caffedb.errors import ExistsError, NotFoundError, UsageError


@dataclass(frozen=True)
class Outputs:
    """The outputs of a job wait in stages, one for each database and for each other file."""

    job: Job
    stages: list[Stage]
    published: list[bool]
    """Which databases an earlier run of this job put in place before it was stopped."""
    may_be_done: bool = False
    """Whether such a run may also have put the mean in place."""
    files: list[Stage] = field(default_factory=list)

    @property
    def tasks(self) -> list[ShardTask]:
        staging = self.stages[0].directory
        by_shard = zip(*(self.job.out.shard_directories(s.new) for s in self.stages), strict=True)
        return [
            ShardTask(number, list(directories), journal_path(staging, number), self.published)
            for number, directories in enumerate(by_shard)
        ]

    def check(self) -> None:
        job = self.job
        for database in (stage.target for stage in self._new_databases):
            check_spares_inputs(database, job.source.inputs_near(database))
            check_database_target(
                database, overwrite=job.out.overwrite, mean_name=job.out.inner_mean
            )
        if job.out.inner_mean and is_database_file(job.out.inner_mean):
            raise UsageError(f"{job.out.mean} is one of the database's own files; name another")
        for path in job.out.files:
            check_spares_inputs(path, job.source.inputs_near(path))
            is_ours = self.may_be_done if path == job.out.mean else _holds(path, self._label_map)
            check_file_target(path, overwrite=job.out.overwrite or is_ours)
        if job.out.label_map and job.out.label_map.is_file():
            _check_is_a_label_map(job.out.label_map)

    @property
    def _label_map(self) -> bytes:
        return label_map(self.job.source.schema.names or ()) if self.job.out.label_map else b""

    def seal(self, summary: Summary) -> None:
        """Add to the sidecars what is known only once all the shards are finished."""
        job, out = self.job, self.job.out
        if all(self.published):
            return
        lineage, build = job.source.lineage(job.records.seed), build_id(job, summary.files_version)
        append = job.append and replace(job.append, files=digest_of(summary.files_version))
        for half, (path, stage) in enumerate(zip(out.databases, self.stages, strict=True)):
            folders = out.shard_directories(stage.target if self.published[half] else stage.new)
            drafts = list(map(_finished_sidecar, folders))
            checksums = [draft.checksums for draft in drafts]
            if out.labels:
                lineage = replace(lineage, other_half=path_between(path, out.databases[1 - half]))
                if half == 0 and (job.append or not lineage.origins):  # The images name the pair.
                    lineage = replace(lineage, origins=(*lineage.origins, origin_of(checksums)))
            if self.published[half]:
                continue
            schema, siblings = job.records.schemas[half], digest_of(checksums)
            for number, (folder, draft) in enumerate(zip(folders, drafts, strict=True)):
                sealed = replace(draft, schema=schema, build=build, pair=lineage, append=append)
                if out.shards:
                    sealed = replace(sealed, shard=(number, out.shards), siblings=siblings)
                with writing(path):
                    write_sidecar(folder, sealed)

    def clear(self) -> None:
        for stage in self.stages:
            stage.clear()

    def save_files(self, mean: Array | None) -> None:
        """Stage the mean and the label map, unless they are already in place."""
        job, contents = self.job, {self.job.out.label_map: self._label_map}
        if job.out.mean and mean is not None:
            contents[job.out.mean] = b"".join(mean_file_parts(job.out.mean, mean))
            if job.out.inner_mean and not self.published[0]:
                write_mean(self.stages[0].new / job.out.inner_mean, mean, overwrite=True)
            elif job.out.inner_mean and not _holds(job.out.mean, contents[job.out.mean]):
                write_mean(job.out.mean, mean, overwrite=job.out.overwrite)
        for stage in self.files:
            if not _holds(stage.target, contents[stage.target]):
                # `check` has let pass a mean that might have been this job's.
                check_file_target(stage.target, overwrite=job.out.overwrite)
                with writing(stage.target):
                    stage.new.write_bytes(contents[stage.target])

    @property
    def unpublished(self) -> list[Stage]:
        """The stages to publish. The main database is last, so where it stands, everything does."""
        files = [stage for stage in self.files if stage.new.exists()]
        return [*self._new_databases, *files][::-1]

    @property
    def _new_databases(self) -> list[Stage]:
        return [stage for half, stage in enumerate(self.stages) if not self.published[half]]


def _holds(path: Path, content: bytes) -> bool:
    with reading(path):
        has_its_size = path.is_file() and path.stat().st_size == len(content)
        return has_its_size and path.read_bytes() == content


def _check_is_a_label_map(path: Path) -> None:
    """Refuse to replace another kind of file, since an append replaces the label map unasked."""
    with reading(path), path.open("rb") as file:
        start = file.read(4096)
    if start and not re.search(rb"\bitem\s*:?\s*\{", start):
        raise ExistsError(f"{path} exists and is no label map; name another")


def _finished_sidecar(shard: Path) -> Sidecar:
    if (sidecar := read_sidecar(shard)) is None:
        raise NotFoundError(f"{shard} has vanished; run again with {option('resume', True)}")
    return sidecar


@contextmanager
def staged_outputs(job: Job, *, was_cut: bool) -> Iterator[Outputs]:
    """Lock and check the outputs. After a failure, work that can be resumed is kept.

    If a run `was_cut` between its renames, the outputs that are this job's may stay.
    """
    stages: list[Stage] = []
    keep = False

    def release(stage: Stage) -> None:
        stage.release(keep=keep)

    with ExitStack() as stack:
        for path in job.out.databases:
            stages.append(Stage(path))
            stack.callback(release, stages[-1])
            keep = bool(journal_paths(stages[0].directory))  # A refusal must not destroy it.
        if job.resume:
            _check_kept_work(job, stages)
        may_be_done = (job.resume or was_cut) and job.source.fingerprint is not None
        published = [
            job.is_done or (may_be_done and is_published(job, path)) for path in job.out.databases
        ]
        may_be_done = may_be_done and (stages[0].new.exists() or any(published))
        outputs = Outputs(job, stages, published, may_be_done)
        outputs.check()
        for stage in outputs.unpublished:
            stage.check_folder_can_move()
        for path in job.out.files:
            stack.callback((stage := Stage(path)).release)
            stage.clear()
            outputs.files.append(stage)
        if not job.resume:
            outputs.clear()
        try:
            yield outputs
        except BaseException:
            is_resumable = job.can_resume and not stages[0].is_published
            keep = is_resumable and bool(journal_paths(stages[0].directory))
            if keep:
                warn(
                    f"the work so far is kept in {stages[0].directory}; the same build with "
                    f"{option('resume', True)} goes on from there, and without it the build starts "
                    "again"
                )
            raise
        keep = False
        for stage in stages:
            with suppress(OSError):
                stage.clear()  # A resumed job may have made again what was already in place.


def _check_kept_work(job: Job, stages: list[Stage]) -> None:
    if job.source.fingerprint is None:
        raise cannot_resume(job, f"{job.source.name} cannot tell whether it has changed")
    if any(map(is_of_another_release, journal_paths(stages[0].directory))):
        warn(
            f"the build of {job.out.path} starts again, since the work that was kept is that of "
            "another release, whose defaults may differ"
        )
        for stage in stages:
            stage.clear()
    for path in journal_paths(stages[0].directory):
        read_journal(path, job)
