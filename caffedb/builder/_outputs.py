"""A job's outputs: checking their places and staging them."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from caffedb._format.arrays import Array
from caffedb._store.directory import check_database_target, is_database_file
from caffedb._store.lineage import Lineage
from caffedb._store.pairing import path_between
from caffedb._store.sidecar import Sidecar, read_sidecar, write_sidecar
from caffedb._targets.boxes import label_map
from caffedb._util.digest import digest_of
from caffedb._util.files import reading, writing
from caffedb._util.staging import Stage, check_file_target, check_spares_inputs, flush
from caffedb._util.wording import warn
from caffedb.blob import mean_file_parts, save_mean
from caffedb.builder._job import Job, ShardTask, Summary
from caffedb.builder._resume import (
    cannot_resume,
    is_published,
    journal_path,
    journal_paths,
    read_journal,
)
from caffedb.errors import ExistsError, NotFoundError, UsageError


@dataclass(frozen=True)
class Outputs:
    job: Job
    stages: list[Stage]
    published: list[bool]
    """Which databases an earlier run of this job put in place before it was stopped."""
    mean_stage: Stage | None = None
    """For a mean that goes outside the database's directory."""
    label_map_stage: Stage | None = None

    @property
    def tasks(self) -> list[ShardTask]:
        staging = self.stages[0].directory
        by_shard = zip(*(self.job.shard_directories(s.new) for s in self.stages), strict=True)
        return [
            ShardTask(number, list(directories), journal_path(staging, number), self.published)
            for number, directories in enumerate(by_shard)
        ]

    def check(self, *, mean_may_be_ours: bool) -> None:
        job = self.job
        for database, is_in_place in zip(job.databases, self.published, strict=True):
            check_spares_inputs(database, job.source.inputs_near(database))
            if not is_in_place:
                check_database_target(database, overwrite=job.overwrite, mean_name=job.inner_mean)
        if job.inner_mean and is_database_file(job.inner_mean):
            raise UsageError(f"{job.mean_out} is one of the database's own files; name another")
        if job.mean_out and not job.inner_mean:
            check_spares_inputs(job.mean_out, job.source.inputs_near(job.mean_out))
            check_file_target(job.mean_out, overwrite=job.overwrite or mean_may_be_ours)
        if path := job.labelmap_out:
            check_spares_inputs(path, job.source.inputs_near(path))
            is_the_same = path.is_file() and path.read_bytes() == self._label_map
            check_file_target(path, overwrite=job.overwrite or is_the_same)
            check_label_map_target(path)

    @property
    def _label_map(self) -> bytes:
        return label_map(self.job.source.info.meaning.class_names or ())

    def save_label_map(self) -> None:
        if stage := self.label_map_stage:
            with writing(stage.target):
                stage.new.write_bytes(self._label_map)
                flush(stage.new)

    def seal(self, summary: Summary) -> None:
        """Add to the sidecars what is known only once all the shards are finished."""
        job = self.job
        if all(self.published):
            return
        folders = [
            job.shard_directories(stage.target if is_in_place else stage.new)
            for stage, is_in_place in zip(self.stages, self.published, strict=True)
        ]
        sidecars = [list(map(_finished_sidecar, own)) for own in folders]
        digests = [digest_of([sidecar.checksums for sidecar in own]) for own in sidecars]
        lineage = job.source.lineage(job.shuffle_seed)
        append = job.append and replace(job.append, files=digest_of(summary.files_version))
        for number, (path, own) in enumerate(zip(job.databases, job.descriptions, strict=True)):
            if self.published[number]:
                continue
            if job.labels_out:
                other_half = path_between(path, job.databases[1 - number])
                lineage = Lineage(lineage.origins or (digests[0],), lineage.numbering, other_half)
            siblings = digests[number] if job.shards else None
            for folder, sidecar in zip(folders[number], sidecars[number], strict=True):
                sealed = replace(
                    sidecar, meaning=own.meaning, siblings=siblings, pair=lineage, append=append
                )
                if sealed != sidecar or lineage.other_half:
                    with writing(path):
                        write_sidecar(folder, sealed)

    def clear(self) -> None:
        for stage in self.stages:
            stage.clear()

    def save_mean(self, mean: Array) -> None:
        job, path = self.job, self.job.mean_out
        assert path is not None
        if job.inner_mean and not self.published[0]:
            save_mean(self.stages[0].new / job.inner_mean, mean, overwrite=True)
            return
        parts = mean_file_parts(path, mean)
        if job.resume and path.is_file() and path.read_bytes() == b"".join(parts):
            return
        if self.mean_stage is None:
            save_mean(path, mean, overwrite=job.overwrite)
            return
        if job.resume:  # `check` has let pass a mean that might have been this job's.
            check_file_target(path, overwrite=job.overwrite)
        with writing(path):
            with self.mean_stage.new.open("wb") as file:
                file.writelines(parts)
            flush(self.mean_stage.new)

    @property
    def unpublished(self) -> list[Stage]:
        """The main database comes last, so that where it stands, everything does."""
        pairs = zip(self.stages, self.published, strict=True)
        stages = [stage for stage, is_in_place in pairs if not is_in_place]
        stages += [
            own for own in (self.mean_stage, self.label_map_stage) if own and own.new.exists()
        ]
        return stages[::-1]


def check_label_map_target(path: Path) -> None:
    """An append replaces the old one unasked, and annotations may lie beside it."""
    if path.is_file():
        with reading(path), path.open("rb") as file:
            start = file.read(4096)
        if start and not re.search(rb"\bitem\s*:?\s*\{", start):
            raise ExistsError(f"{path} exists and is no label map; name another")


def _finished_sidecar(shard: Path) -> Sidecar:
    if (sidecar := read_sidecar(shard)) is None:
        raise NotFoundError(f"{shard} has vanished; run again with --resume")
    return sidecar


@contextmanager
def staged_outputs(job: Job) -> Iterator[Outputs]:
    """Lock and check the outputs. After a failure, work that can be resumed is kept."""
    stages: list[Stage] = []
    keep = False

    def release(stage: Stage) -> None:
        stage.release(keep=keep)

    with ExitStack() as stack:
        for path in job.databases:
            stages.append(Stage(path))
            stack.callback(release, stages[-1])
            keep = bool(journal_paths(stages[0].directory))  # A refusal must not destroy it.
        outputs = (
            _resumed(job, stages) if job.resume else Outputs(job, stages, [False] * len(stages))
        )
        outputs.check(
            mean_may_be_ours=job.resume and (stages[0].new.exists() or any(outputs.published))
        )
        for stage in outputs.unpublished:
            stage.check_folder_can_move()

        def of_a_file(path: Path | None) -> Stage | None:
            if path is None:
                return None
            stack.callback((stage := Stage(path)).release)
            stage.clear()
            return stage

        mean_stage = of_a_file(None if job.inner_mean else job.mean_out)
        outputs = replace(
            outputs, mean_stage=mean_stage, label_map_stage=of_a_file(job.labelmap_out)
        )
        if not job.resume:
            outputs.clear()
        try:
            yield outputs
        except BaseException:
            is_resumable = job.can_resume and not stages[0].is_published
            keep = is_resumable and bool(journal_paths(stages[0].directory))
            if keep:
                warn(
                    f"the work so far is kept in {stages[0].directory}; the same command with "
                    "--resume goes on from there, and without it the build starts again"
                )
            raise
        keep = False
        for stage in stages:
            with suppress(OSError):
                stage.clear()  # A resumed job may have made again what was already in place.


def _resumed(job: Job, stages: list[Stage]) -> Outputs:
    if job.source.info.version is None:
        raise cannot_resume(job, f"{job.source.info.name} cannot tell whether it has changed")
    for path in journal_paths(stages[0].directory):
        read_journal(path, job)
    return Outputs(job, stages, [is_published(job, path) for path in job.databases])
