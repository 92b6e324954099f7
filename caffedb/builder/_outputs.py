"""A job's outputs: checking their places and staging them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace

from caffedb._format.arrays import Array
from caffedb._store.directory import check_database_target, is_database_file
from caffedb._store.sink import bind_shards
from caffedb._util.files import writing
from caffedb._util.staging import Stage, check_file_target, check_spares_inputs, flush
from caffedb._util.wording import warn
from caffedb.blob import mean_file_parts, save_mean
from caffedb.builder._job import Job, ShardTask
from caffedb.builder._resume import (
    cannot_resume,
    is_published,
    journal_path,
    journal_paths,
    read_journal,
)
from caffedb.errors import UsageError


@dataclass(frozen=True)
class Outputs:
    job: Job
    stages: list[Stage]
    published: list[bool]
    """Which databases an earlier run of this job put in place before it was stopped."""
    mean_stage: Stage | None = None
    """For a mean that goes outside the database's directory."""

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
        for path, is_in_place in zip(job.databases, self.published, strict=True):
            check_spares_inputs(path, job.source.inputs_near(path))
            if not is_in_place:
                check_database_target(path, overwrite=job.overwrite, mean_name=job.inner_mean)
        if job.inner_mean and is_database_file(job.inner_mean):
            raise UsageError(f"{job.mean_out} is one of the database's own files; name another")
        if job.mean_out and not job.inner_mean:
            check_spares_inputs(job.mean_out, job.source.inputs_near(job.mean_out))
            check_file_target(job.mean_out, overwrite=job.overwrite or mean_may_be_ours)

    def bind_shards(self) -> None:
        for stage, is_in_place in zip(self.stages, self.published, strict=True):
            if self.job.shards and not is_in_place:
                with writing(stage.target):
                    bind_shards(self.job.shard_directories(stage.new))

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
        if self.mean_stage and self.mean_stage.new.exists():
            stages.append(self.mean_stage)
        return stages[::-1]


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
        if job.mean_out and not job.inner_mean:
            mean_stage = Stage(job.mean_out)
            stack.callback(mean_stage.release)
            mean_stage.clear()
            outputs = replace(outputs, mean_stage=mean_stage)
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
