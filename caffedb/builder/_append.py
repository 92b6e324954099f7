"""Appending: a source of a database's records followed by new ones, for a job that replaces it."""

import pickle
import re
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

from caffedb._format.arrays import Shape
from caffedb._store.directory import USUAL_MEAN, holds_database, holds_leveldb, shards_in
from caffedb._store.keys import named_key, numbered_keys
from caffedb._store.pairing import paired
from caffedb._store.scan import Contents, shape_of
from caffedb._store.sidecar import read_sidecar
from caffedb._store.view import View
from caffedb._util.digest import digest_of
from caffedb._util.staging import Stage, is_being_replaced
from caffedb._util.wording import located, quoted, shape_text, some_of, warn
from caffedb.blob import load_mean
from caffedb.builder._job import Job
from caffedb.datum import parse_datum, with_label
from caffedb.errors import DataError, ExistsError, NotFoundError, UsageError
from caffedb.reader import view_of
from caffedb.sources._base import Block, Positions, Source
from caffedb.sources._database import DatabaseSource
from caffedb.sources._images.class_names import Classes

_MERGE_INSTEAD = "build the new records apart, and merge both with `caffedb copy`"


def appending(job: Job, shards: int | None, ray: str | None) -> Job:
    """The job that makes the whole new database. `job` describes the new records alone."""
    if job.overwrite:
        raise UsageError("--append keeps the old records and --overwrite drops them; choose one")
    old = _open(job.path)
    if job.labels_out:
        old = paired(old, _label_database(job.labels_out, old))
    _check_means(job)
    folders = shards_in(job.path)
    return replace(
        job,
        source=_Appended(old, job),
        shuffle=False,
        limit=None,
        overwrite=True,
        backend="leveldb" if holds_leveldb((folders or [job.path])[0]) else job.backend,
        shards=shards or len(folders) or None,
        ray=ray,
    )


def count_if_appended(job: Job) -> int | None:
    """The database's count, if the last thing that happened to it was this very append."""
    if job.source.info.version is None or _last_append(job.path) != _append_id(job):
        return None
    warn(f"these records were already appended to {job.path} by an earlier run")
    outer_mean = [job.mean_out] if job.mean_out and not job.inner_mean else []
    for path in job.databases + outer_mean:
        stage = Stage(path)  # A run that was killed at its end has left the old database here.
        try:
            stage.clear()
        finally:
            stage.release()
    return len(View.open([job.path]))


def _append_id(job: Job) -> str:
    return digest_of(job.settings)


def _last_append(database: Path) -> str | None:
    sidecar = read_sidecar((shards_in(database) or [database])[0]) if database.is_dir() else None
    return (sidecar.build or "").partition("+")[2] if sidecar else None


def _open(path: Path) -> View:
    if is_being_replaced(path) and not path.exists():
        Stage(path).release(keep=True)  # This brings back what a killed job had moved aside.
    if not holds_database(path):
        raise NotFoundError(f"{path}: there is no database's folder to append to; drop --append")
    return view_of(path)


def _label_database(path: Path, images: View) -> View:
    labels = _open(path)
    # A kill between the two swaps of an append leaves this one ahead.
    is_ahead = len(labels) > len(images) and _last_append(path)
    return labels.subset(slice(len(images))) if is_ahead else labels


def _check_means(job: Job) -> None:
    inner = job.path / USUAL_MEAN
    if inner.exists() and job.inner_mean != USUAL_MEAN:
        raise ExistsError(
            f"{inner} would be out of date; make it again with --mean-out {inner}, or move it away"
        )
    if job.mean_out and job.mean_out.is_file():
        try:
            load_mean(job.mean_out)
        except DataError:
            raise ExistsError(f"{job.mean_out} exists and is no mean; name another") from None


class _Appended(Source):
    def __init__(self, old: View, job: Job) -> None:
        self._old_view, self._new = old, job
        self._old = DatabaseSource(old)
        self._old.check_labels(has_labels_out=old.targets is not None)
        self._first_number, self._digits = _numbering(old, job)
        contents = Contents(old)
        self._shapes = set(contents.shapes)
        self._label_shapes = set(Contents(old.targets).shapes) if old.targets else set()
        names, self._labels = _merged_classes(old, max(contents.labels, default=0), job.source)
        new = job.source.info
        self.info = replace(
            new,
            count=len(old) + job.count,
            version=new.version and digest_of((old.version, _append_id(job))),
            older_version=None,
            class_names=names,
            target_class_names=new.target_class_names or self._old.info.target_class_names,
            channel_order=_merged_order(old, job.source),
            append_id=_append_id(job),
        )
        self._new_records(range(1))  # What does not fit is refused before anything is copied.

    def records(self, positions: Positions) -> Block:
        old, new = self._divided(positions)
        if not old:
            return self._new_records(new)
        first = replace(self._old.records(old), shapes={}, warnings={})
        if not new:
            return first
        second = self._new_records(new)
        return replace(
            second,
            values=first.values + second.values,
            keys=(first.keys or []) + (second.keys or []),
            label_values=(first.label_values or []) + (second.label_values or []),
        )

    def place(self, position: int) -> str:
        old, new = self._divided(range(position, position + 1))
        return (
            self._old.place(position)
            if old
            else self._new.source.place(self._new.positions(new)[0])
        )

    def files_version(self, positions: Positions) -> int:
        return self._new.source.files_version(self._new.positions(self._divided(positions)[1]))

    def inputs_near(self, output: Path) -> list[Path]:
        if self._old_view.is_replaced:  # The builder asks under its lock, and again at the end.
            raise ExistsError(f"{self._old_view.name} was replaced meanwhile; append again")
        return self._new.source.inputs_near(output)

    def check_labels(self, *, has_labels_out: bool) -> None:
        """The job of the new records has done that."""

    def reopener(self) -> Callable[[], Source]:
        sent, job = copy(self), self._new
        del sent._new
        options = {name: getattr(job, name) for name in ("shuffle", "seed", "limit", "labels_out")}
        return partial(_reopened, pickle.dumps(sent), job.source.reopener(), job.path, options)

    def _divided(self, positions: Positions) -> tuple[range, range]:
        """The old records' positions, and the new ones' places in their own job."""
        start, stop, count = positions[0], positions[-1] + 1, len(self._old)
        return range(start, min(stop, count)), range(max(start - count, 0), max(stop - count, 0))

    def _new_records(self, numbers: range) -> Block:
        source = self._new.source
        positions = list(self._new.positions(numbers))  # As in a shuffle, no keys are kept.
        block = source.records(positions)
        kept = [
            (n, at) for n, at in zip(numbers, positions, strict=True) if at not in block.skipped
        ]
        keys = numbered_keys((self._first_number + number for number, _ in kept), self._digits)
        if block.names is not None:
            keys = list(map(named_key, keys, block.names))
        values, label_values = block.values, block.label_values or []
        places = [source.place(at) for _, at in kept] if block.shapes or block.names else []
        places = places or [source.place(at) for _, at in kept[:1]]
        self._check_shapes(zip(places, values, strict=False), self._shapes, "records")
        if self._label_shapes:
            self._check_shapes(
                zip(places, label_values, strict=False), self._label_shapes, "labels"
            )
        if self._labels:
            values = [self._relabelled(value) for value in values]
            label_values = [self._relabelled(value, is_target=True) for value in label_values]
        skipped = {
            len(self._old) + number: block.skipped[at]
            for number, at in zip(numbers, positions, strict=True)
            if at in block.skipped
        }
        return Block(values, None, keys, label_values, skipped, warnings=block.warnings)

    def _check_shapes(
        self, records: Iterable[tuple[str, bytes]], old: set[Shape], what: str
    ) -> None:
        """Where the old records vary in size, the new ones need only their channels."""
        may_vary = len(old) > 1 or self._new.source.info.sizes_vary_on_purpose
        for place, value in records if old else ():
            with located(place):
                shape = shape_of(value)
            if shape not in old and not (may_vary and shape[0] in {own[0] for own in old}):
                raise DataError(
                    f"{place} gives {shape_text(shape)}, but the {what} of {self._old_view.name} "
                    f"are {some_of(sorted(map(shape_text, old)), 3)}; append with the options that "
                    "built it, such as --height, --width and --gray"
                )

    def _relabelled(self, value: bytes, *, is_target: bool = False) -> bytes:
        datum = parse_datum(value)
        label = self._labels.get(datum.label, datum.label)
        if is_target and datum.float_data == [datum.label]:  # It holds the label as a float too.
            datum.label, datum.float_data[0] = label, label
            return datum.SerializeToString()
        return value if label == datum.label else with_label(value, label)


def _reopened(
    pickled: bytes, reopen: Callable[[], Source], path: Path, options: dict[str, object]
) -> Source:
    source: _Appended = pickle.loads(pickled)
    source._new = Job(reopen(), path, **options)  # type: ignore[arg-type]
    return source


def _numbering(old: View, job: Job) -> tuple[int, int]:
    """The first new number, and its width."""
    if not old:
        return 0, job.key_digits
    last = old.key(-1)
    if not (number := re.match(rb"\d+(?=_|\Z)", last)) or not old.keys_ascend:
        cause = "does not start with a number" if not number else "is not its highest"
    elif int(number[0]) + job.count >= 10 ** number.end():
        cause = f"leaves no room for {job.count:,} more numbers of its width"
    else:
        return int(number[0]) + 1, number.end()
    raise DataError(
        f"{old.name}: the new keys would not sort last, because its last key, {quoted(last)}, "
        f"{cause}; {_MERGE_INSTEAD}"
    )


def _merged_classes(
    old: View, highest_label: int, new: Source
) -> tuple[tuple[str, ...] | None, dict[int, int]]:
    """All class names, and the new records' labels that have to change."""
    known, offered = old.class_names, new.info.class_names
    if known and not new.info.has_labels:
        warn(f"{new.info.name} gives no labels, so its records join the class {quoted(known[0])}")
    if not offered:
        return known, {}
    if not known:
        is_covered = highest_label < len(offered)
        fate = "the old records take these names too" if is_covered else "no names are stored"
        warn(
            f"{old.name} has no class names, so the new records keep their own numbers, from 0 for "
            f"{quoted(offered[0])}, and {fate}; if the old labels mean something else, give "
            "--classes"
        )
        return offered if is_covered else None, {}
    if offered[: len(known)] == known[: len(offered)]:
        return max(known, offered, key=len), {}
    with located(old.name):
        classes = Classes(known).extended(offered)
        labels = [classes.only_label_of(name) for name in offered]
    return classes.names, {label: now for label, now in enumerate(labels) if label != now}


def _merged_order(old: View, new: Source) -> str | None:
    offered = new.presumed_order()
    if old.colours is None:
        return new.info.channel_order or old.channel_order
    if offered not in (None, old.colours.order):
        guess = f" ({old.colours.guess})" if old.colours.guess else ""
        raise DataError(
            f"{old.name} is {old.colours.order.upper()}{guess}, but {new.info.name} is "
            f"{str(offered).upper()}; make the new records with --channel-order {old.colours.order}"
        )
    if offered is None and old.channel_order:
        warn(
            f"{new.info.name} does not say its channel order, and is taken as "
            f"{old.channel_order.upper()} like {old.name}; --channel-order confirms that"
        )
    return old.channel_order or new.info.channel_order
