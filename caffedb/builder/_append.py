"""An append: what it may be added to, whether it is already done, and its job."""

from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from caffedb._loading.mean import sum_view
from caffedb._store.directory import USUAL_MEAN, holds_database, holds_leveldb, shards_in
from caffedb._store.pairing import (
    built_with,
    doubt_of,
    half_left_ahead,
    is_left_ahead,
    other_half,
    paired,
)
from caffedb._store.sidecar import Append, Sidecar, sidecars_in
from caffedb._store.view import View
from caffedb._targets.boxes import label_map
from caffedb._util.digest import digest_of
from caffedb._util.staging import Stage, check_spares_inputs, is_being_replaced, real_path, staged
from caffedb._util.wording import counted, warn
from caffedb.blob import load_mean, save_mean
from caffedb.builder._appended import Appended
from caffedb.builder._job import Job
from caffedb.builder._outputs import check_label_map_target
from caffedb.builder._pipeline import AlreadyDone
from caffedb.errors import DataError, ExistsError, NotFoundError, UsageError
from caffedb.reader import view_of
from caffedb.sources._database.source import DatabaseSource


def open_for_append(job: Job, files: ExitStack) -> View:
    """The old records, with their targets if the job has some, until `files` is closed.

    `job` describes the new ones.
    """
    if job.overwrite:
        raise UsageError("--append keeps the old records and --overwrite drops them; choose one")
    old = files.enter_context(closing(_open(job.path)))
    _check_means(job)
    if job.labels_out:
        labels = files.enter_context(closing(_open(job.labels_out)))
        old = _with_labels(old, labels, job.labels_out, job)
    _check_other_half(old, job)
    return old


def appending(old: View, job: Job, shards: int | None, ray: str | None) -> Job:
    """The job that makes the whole new database."""
    backend, own_shards = _layout(job.path)
    layout = "leveldb" if job.backend == "leveldb" else backend, shards or own_shards
    whole = replace(
        job,
        source=Appended(old, job),
        shuffle=False,
        limit=None,
        overwrite=True,
        backend=layout[0],
        shards=layout[1],
        ray=ray,
        append=Append(_job_id(job), "", replace(old, targets=None).content_digest),
    )
    _warn_of_other_half(old, job)
    for path in job.databases:
        if _layout(path) != layout:
            warn(f"{path} is {_describe(*_layout(path))}, and becomes {_describe(*layout)}")
    return whole


def report_if_appended(old: View, job: Job) -> AlreadyDone | None:
    """If the last thing that happened to the database was this very append."""
    if job.source.info.version is None or not _is_last_append(old, job):
        return None
    warn(f"these records were already appended to {job.path} by an earlier run")
    outer_mean = [job.mean_out] if job.mean_out and not job.inner_mean else []
    for path in job.databases + outer_mean:
        stage = Stage(path)  # A run that was killed at its end has left the old database here.
        try:
            stage.clear()
        finally:
            stage.release()
    if file := job.labelmap_out:
        check_label_map_target(file)
        with staged(file) as new:
            new.write_bytes(label_map(old.class_names or ()))
    if job.mean_out is None:
        return AlreadyDone(len(old), (), None)
    check_spares_inputs(job.mean_out, [*job.source.inputs_near(job.mean_out), *old.files])
    mean = sum_view(old, image=True).mean()
    save_mean(job.mean_out, mean, overwrite=True)
    return AlreadyDone(len(old), (), mean)


def _job_id(job: Job) -> str:
    """What decides the new records. Asking for a mean, or for shards, makes no other append."""
    return digest_of((job.source.info.version, job.shuffle_seed, int(job.count)))


def _is_last_append(old: View, job: Job) -> bool:
    sidecar = next(iter(sidecars_in(job.path)), Sidecar())
    if append := sidecar.append:
        is_same_job = append.job == _job_id(job)
    else:  # The earlier releases have this at the end of the build's id.
        ids = (digest_of(job.settings | {"--mean-out": has_mean}) for has_mean in (False, True))
        is_same_job = (sidecar.build or "").partition("+")[2] in ids
    if not is_same_job:
        return False
    if append and append.files == digest_of(job.files_version(range(job.count))):
        return True
    if Appended(old, job).repeats_the_last_records():  # Copying a file changes its time.
        return True
    warn(f"files of these names were appended to {job.path} before, but they have changed")
    return False


def _open(path: Path) -> View:
    if is_being_replaced(path) and not path.exists():
        Stage(path).release(keep=True)  # This brings back what a killed job had moved aside.
    if path.is_file() and holds_database(path.parent):
        raise UsageError(f"{path} is a file of a database; append to its folder, {path.parent}")
    if not holds_database(path):
        raise NotFoundError(f"{path}: there is no database's folder to append to; drop --append")
    whole = real_path(path).parent
    if real_path(path) in shards_in(whole) and any(own.siblings for own in sidecars_in(path)):
        raise UsageError(f"{path} is one shard of a database; append to {whole}")
    return view_of(path)


def _with_labels(images: View, labels: View, path: Path, job: Job) -> View:
    if is_left_ahead(labels, images, _job_id(job)):
        if not job.resume:
            extra = counted(len(labels) - len(images), "label")
            warn(f"a stopped append left {extra} in {path} without images; starting before those")
        return paired(images, labels.subset(slice(len(images))))
    pair = paired(images, labels)
    own = other_half(path) or (None if _have_one_build(images, labels) else built_with(path))
    if own and real_path(own) != real_path(job.path):
        raise DataError(
            f"{path} holds the targets of {own}, which would be left without some; check "
            f"--labels-out, or give {job.path} targets of its own with `caffedb copy`"
        )
    if doubt := doubt_of(images, labels, trusts_names=False):
        raise DataError(doubt)
    return pair


def _have_one_build(*views: View) -> bool:
    return len({own.build for view in views for own in sidecars_in(view.paths[0])[:1]}) == 1


def _check_other_half(old: View, job: Job) -> None:
    """The halves of a pair may well be appended to one after the other, each from a database."""
    other, source = _left_behind(job), job.source
    finding = f"{job.path} is one half of a pair, and its other half, {other}, gets no new records"
    if old.targets is not None:
        if other and old.targets.joined.lineage.origins:
            raise DataError(f"{finding}; give that as --labels-out")
    elif ahead := half_left_ahead(old):
        raise DataError(
            f"an append to {job.path} was stopped after it had added to {ahead}; first run it "
            "again with --resume"
        )
    elif other and source.info.meaning.kind and not isinstance(source, DatabaseSource):
        raise DataError(
            f"{finding}; append to the images with --labels-out and their label database, or to "
            "a copy if the pair is no longer wanted"
        )


def _warn_of_other_half(old: View, job: Job) -> None:
    is_alone = not job.labels_out and not job.source.lineage(None).origins
    if (is_alone and old.joined.lineage.origins) or (job.labels_out and _left_behind(job)):
        warn(
            f"{job.path} comes from a pair, and grows alone; if its other half is still wanted, "
            f"append to it as well, or get the old records back with `caffedb copy --limit "
            f"{len(old)}`"
        )


def _left_behind(job: Job) -> Path | None:
    other = other_half(job.path)
    return None if other is None or real_path(other) in map(real_path, job.databases) else other


def _check_means(job: Job) -> None:
    inner = job.path / USUAL_MEAN
    if inner.exists() and job.inner_mean != USUAL_MEAN:
        raise ExistsError(
            f"{inner} would be out of date; make it again with --mean-out {inner}, or move it away"
        )
    if job.labels_out and (inner := job.labels_out / USUAL_MEAN).exists():
        raise ExistsError(f"{inner} would be out of date; move it away")
    if job.mean_out and job.mean_out.is_file():
        try:
            load_mean(job.mean_out)
        except DataError:
            raise ExistsError(f"{job.mean_out} exists and is no mean; name another") from None


def _layout(database: Path) -> tuple[str, int | None]:
    folders = shards_in(database)
    return "leveldb" if holds_leveldb((folders or [database])[0]) else "lmdb", len(folders) or None


def _describe(backend: str, shards: int | None) -> str:
    name = "LMDB" if backend == "lmdb" else "LevelDB"
    return f"{name} in {counted(shards, 'shard')}" if shards else f"one {name}"
