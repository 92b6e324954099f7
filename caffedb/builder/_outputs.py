"""A job's outputs: checking their places and staging them."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from caffedb._format.arrays import Array
from caffedb._schema.boxes import label_map
from caffedb._store.directory import check_database_target, is_database_file
from caffedb._store.lineage import Lineage, origin_of
from caffedb._store.pairing import path_between
from caffedb._store.sidecar import Sidecar, read_sidecar, write_sidecar
from caffedb._util.digest import digest_of
from caffedb._util.files import reading, writing
from caffedb._util.staging import Stage, check_file_target, check_spares_inputs, flush
from caffedb._util.wording import warn
from caffedb.blob import mean_file_parts, save_mean
from caffedb.builder._job import Job, ShardTask, Summary
from caffedb.builder._resume import (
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
    job: Job
    stages: list[Stage]
    published: list[bool]
    """Which databases an earlier run of this job put in place before it was stopped."""
    may_be_done: bool = False
    """Whether such a run may also have put the mean in place."""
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

    def check(self) -> None:
        job = self.job
        for database, is_in_place in zip(job.databases, self.published, strict=True):
            check_spares_inputs(database, job.source.inputs_near(database))
            if not is_in_place:
                check_database_target(database, overwrite=job.overwrite, mean_name=job.inner_mean)
        if job.inner_mean and is_database_file(job.inner_mean):
            raise UsageError(f"{job.mean_out} is one of the database's own files; name another")
        if job.mean_out and not job.inner_mean:
            check_spares_inputs(job.mean_out, job.source.inputs_near(job.mean_out))
            check_file_target(job.mean_out, overwrite=job.overwrite or self.may_be_done)
        if path := job.labelmap_out:
            check_spares_inputs(path, job.source.inputs_near(path))
            is_the_same = path.is_file() and path.read_bytes() == self._label_map
            check_file_target(path, overwrite=job.overwrite or is_the_same)
            check_label_map_target(path)

    @property
    def _label_map(self) -> bytes:
        return label_map(self.job.source.schema.names or ())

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
        checksums = [[sidecar.checksums for sidecar in own] for own in sidecars]
        lineage, build = job.source.lineage(job.shuffle_seed), job.build_id(summary.files_version)
        append = job.append and replace(job.append, files=digest_of(summary.files_version))
        for half, (path, schema) in enumerate(zip(job.databases, job.schemas, strict=True)):
            if job.labels_out:
                origins = lineage.origins or (origin_of(checksums[0]),)
                other_half = path_between(path, job.databases[1 - half])
                lineage = Lineage(origins, lineage.numbering, other_half)
            siblings = digest_of(checksums[half]) if job.shards else None
            for number, folder in enumerate([] if self.published[half] else folders[half]):
                own, shard = sidecars[half][number], (number, job.shards) if job.shards else None
                sealed = Sidecar(
                    own.count, schema, own.checksums, build, shard, siblings, lineage, append
                )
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
        if self.may_be_done and path.is_file() and path.read_bytes() == b"".join(parts):
            return
        if self.mean_stage is None:
            save_mean(path, mean, overwrite=job.overwrite)
            return
        if self.may_be_done:  # `check` has let pass a mean that might have been this job's.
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
def staged_outputs(job: Job, *, was_cut: bool) -> Iterator[Outputs]:
    """Lock and check the outputs. After a failure, work that can be resumed is kept.

    If a run `was_cut` between its renames, the outputs that are this job's may stay.
    """
    stages: list[Stage] = []
    keep = False

    def release(stage: Stage) -> None:
        stage.release(keep=keep)

    with ExitStack() as stack:
        for path in job.databases:
            stages.append(Stage(path))
            stack.callback(release, stages[-1])
            keep = bool(journal_paths(stages[0].directory))  # A refusal must not destroy it.
        if job.resume:
            _check_kept_work(job, stages)
        may_be_done = (job.resume or was_cut) and job.source.fingerprint is not None
        published = [may_be_done and is_published(job, path) for path in job.databases]
        outputs = Outputs(
            job, stages, published, may_be_done and (stages[0].new.exists() or any(published))
        )
        outputs.check()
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


def _check_kept_work(job: Job, stages: list[Stage]) -> None:
    if job.source.fingerprint is None:
        raise cannot_resume(job, f"{job.source.name} cannot tell whether it has changed")
    if any(map(is_of_another_release, journal_paths(stages[0].directory))):
        warn(
            f"the build of {job.path} starts again, since the work that was kept is that of "
            "another release, whose defaults may differ"
        )
        for stage in stages:
            stage.clear()
    for path in journal_paths(stages[0].directory):
        read_journal(path, job)
