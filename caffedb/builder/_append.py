"""An append is a build whose source is a database's records, followed by new ones."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from caffedb import _upgrade
from caffedb._dataset.dataset import Dataset
from caffedb._dataset.opening import dataset_of
from caffedb._dataset.targets import as_targets, paired
from caffedb._format.arrays import NPY_MAGIC, Shape, view_npy
from caffedb._format.signatures import map_file
from caffedb._options.building import BuildOptions
from caffedb._schema import CLASS, Schema
from caffedb._schema.classes import Classes, warn_of_new_classes
from caffedb._schema.label import REPEATED_LABEL
from caffedb._schema.merging import Profile, merge, unknown_order
from caffedb._schema.renumbering import Renumbering
from caffedb._store.directory import USUAL_MEAN, holds_database, holds_leveldb, shards_in
from caffedb._store.pairing import has_interrupted_append, other_half, pending_append, recorded_half
from caffedb._store.scan import Contents
from caffedb._store.sidecar import Append, Lineage, concatenate_lineages, sidecars_in
from caffedb._util.files import StrPath
from caffedb._util.persistence import digest_of
from caffedb._util.staging import (
    Stage,
    check_spares_inputs,
    is_being_replaced,
    real_path,
    staging_directory,
)
from caffedb._util.threads import ranges_of
from caffedb._util.wording import (
    counted,
    is_number,
    located,
    option,
    quoted,
    shape_text,
    some_of,
    warn,
)
from caffedb.blob import load_mean
from caffedb.builder._job import Destination, Job, plan_job
from caffedb.builder._run import Report, run
from caffedb.builder._sequence import RecordSequence
from caffedb.datum import form_of, parse_datum
from caffedb.errors import DataError, ExistsError, NotFoundError, UsageError
from caffedb.sources._base import Block, Positions, Source
from caffedb.sources._database_source import DatabaseSource


def append_to(source: Source, path: StrPath, options: BuildOptions) -> Report:
    """Replace the database at `path` with one that has its records and then the source's."""
    new = plan_job(source, path, replace(options, shards=None, ray=None))
    if options.overwrite:
        raise UsageError(
            f"{option('append', True)} keeps the old records and {option('overwrite', True)} drops "
            "them; choose one"
        )
    whole = replace(options, shuffle=False, limit=None, overwrite=True)
    with ExitStack() as old_files:
        job_id = digest_of((new.source.fingerprint, new.records.seed, len(new.records)))
        old = _open_pair(new, job_id, old_files)
        shapes = [set(Contents(half.records).shapes) for half in old.halves]
        _check_means(new.out, shapes[0])
        inputs = digest_of([str(real_path(file)) for file in new.source.inputs])
        append = Append(job_id, "", old.records.digest(), inputs, _appends_to(new.out.path))
        if options.resume and _is_done(new, append):
            unchanged = DatabaseSource(old, inputs=new.source.inputs)
            job = plan_job(unchanged, path, replace(whole, resume=False, shards=None, ray=None))
            return run([replace(job, is_done=True)], None, once_written=old_files.close)[0]
        backend, shards = _layout(new.out.path)
        backend = "leveldb" if options.backend == "leveldb" else backend
        layout = backend, options.shards or shards
        added = replace(new.records, first_key=_first_key(old, new.records))
        both = _Appended(old, added, new.out.databases, shapes, job_id)
        whole = replace(whole, backend=backend, shards=layout[1])
        job = replace(plan_job(both, path, whole, offers_resume=True), append=append)
        for database in new.out.databases:
            if (before := _layout(database)) != layout:
                warn(f"{database} is {_layout_text(*before)}, and becomes {_layout_text(*layout)}")
        # Windows cannot replace a file that is mapped.
        return run([job], options.progress, once_written=old_files.close)[0]


class _Appended(Source):
    """This source has the records of a database, and then new ones that are made to fit it."""

    def __init__(
        self,
        old: Dataset,
        new: RecordSequence,
        outputs: list[Path],
        shapes: list[set[Shape]],
        job_id: str,
    ) -> None:
        self._old, self._new, self._shapes = DatabaseSource(old), new, shapes
        self._halves, self._outputs, source = old.halves, outputs, new.source
        schemas, self._renumberings = zip(*_merge_halves(old, new), strict=True)
        moves = [[dict(step.moves) for step in half] for half in self._renumberings]
        super().__init__(
            name=source.name,
            count=len(old) + len(new),
            block_size=source.block_size,
            schema=schemas[0],
            targets=schemas[1] if schemas[1:] else None,
            fingerprint=source.fingerprint and digest_of((old.records.version, job_id, moves)),
            skips_bad=source.skips_bad,
            uses_all_cores=source.uses_all_cores,
            sizes_vary_on_purpose=source.sizes_vary_on_purpose,
        )
        self._new_records(range(1))  # What does not fit is refused before anything is copied.

    def records(self, positions: Positions) -> Block:
        old, new = self._divide(positions)
        first = self._old.records(old) if old else Block([])
        second = self._new_records(new) if new else Block([])
        return replace(
            second,
            values=first.values + second.values,
            keys=(first.keys or []) + (second.keys or []),
            targets=(first.targets or []) + (second.targets or []),
        )

    def place(self, position: int) -> str:
        count = len(self._old)
        return self._old.place(position) if position < count else self._new.place(position - count)

    def files_version(self, positions: Positions) -> int:
        return self._new.files_version(self._divide(positions)[1])

    def inputs_near(self, output: Path) -> list[Path]:
        for half in self._halves:
            if half.records.is_replaced:  # The builder asks under its lock, and again at the end.
                raise ExistsError(f"{half.name} was replaced meanwhile; append again")
        # The old records stay, so they may be consulted, as for --classes or --without.
        is_appended_to = output in self._outputs
        return [] if is_appended_to else self._new.source.inputs_near(output)

    def lineage(self, seed: int | None, *, is_appended: bool = False) -> Lineage:
        new = self._new.source.lineage(self._new.seed, is_appended=True)
        return concatenate_lineages([self._halves[0].records.lineage, new])

    def reopener(self) -> Callable[[], Source]:
        sent = copy(self)
        del sent._new
        return partial(_reopen, Source.reopener(sent), self._new.reopener())

    def _divide(self, positions: Positions) -> tuple[range, range]:
        """Split positions into those of old records, and the numbers of new ones."""
        start, stop, count = positions[0], positions[-1] + 1, len(self._old)
        return range(start, min(stop, count)), range(max(start - count, 0), max(stop - count, 0))

    def _new_records(self, numbers: range) -> Block:
        block = self._new.block(numbers)
        kept = [number for number in numbers if number not in block.skipped]
        for half, renumberings in enumerate(self._renumberings):
            records = block.halves[half]
            # Only where a source's shapes can vary does it name them.
            checked = kept if block.shapes or block.names else kept[:1]
            self._check_shapes(zip(checked, records, strict=False), half)
            for renumbering in renumberings:
                for row, number in enumerate(kept):
                    with located(self._new.place(number)):
                        records[row] = renumbering.apply(records[row])
        skipped = {len(self._old) + number: file for number, file in block.skipped.items()}
        return replace(block, skipped=skipped, shapes={}, needs_labels_out=None)

    def _check_shapes(self, records: Iterable[tuple[int, bytes]], half: int) -> None:
        """Refuse a new shape. Where the old sizes vary, only the channels have to match."""
        old, name = self._shapes[half], self._halves[half].name
        may_vary = len(old) > 1 or self.sizes_vary_on_purpose
        for number, value in records if old else ():
            with located(place := self._new.place(number)):
                shape = form_of(value).shape
            if shape not in old and not (may_vary and shape[0] in {known[0] for known in old}):
                raise DataError(
                    f"{place} gives {shape_text(shape)}, but the {'labels' if half else 'records'} "
                    f"of {name} are {some_of(sorted(map(shape_text, old)), 3)}; append with the "
                    f"options that built it, such as {option('height')}, {option('width')} and "
                    f"{option('gray', True)}"
                )


def _reopen(whole: Callable[[], Any], new: Callable[[], RecordSequence]) -> Source:
    source: _Appended = whole()
    source._new = new()
    return source


# How the new records fit the old ones.


def _merge_halves(old: Dataset, new: RecordSequence) -> list[tuple[Schema, list[Renumbering]]]:
    """Return each half's new schema, and the renumberings that make the new records fit it."""
    blocks = map(new.block, ranges_of(range(len(new)), 1))
    first = next((block for block in blocks if block.values), Block([]))
    profiles = [] if old.targets is None else [old.targets.profile, _profile_of(new, 1, first)]
    # The targets come first, since a fault of theirs explains any of the images.
    halves = [merge(*map(_without_label_names, profiles))] if profiles else []
    images, of_labels = merge(old.profile, _profile_of(new, 0, first))
    if images.names_of_labels and not new.source.schema.names:
        _check_numbers(old, new.source)
    # The images decide both halves' labels.
    if any(profile.schema.label_names for profile in profiles):
        targets, steps = halves[0]
        if profiles[1].schema.label_names:
            steps += [Renumbering(REPEATED_LABEL, step.moves) for step in of_labels if step.moves]
        halves = [(replace(targets, label_names=images.names), steps)]
    halves.insert(0, (images, of_labels))
    for half, (schema, _) in zip(old.halves, halves, strict=True):
        if half.schema.names:
            warn_of_new_classes(half.name, half.schema.names, schema.names or ())
    return halves


def _without_label_names(profile: Profile) -> Profile:
    return replace(profile, schema=replace(profile.schema, label_names=None))


def _profile_of(new: RecordSequence, half: int, first_block: Block) -> Profile:
    source, schema, first = new.source, new.schemas[half], first_block.halves[half]
    form = form_of(first[0]) if first else None
    has_files = bool(first and parse_datum(first[0]).encoded)

    def channel_order() -> str | None:
        if not (form and form.shape[0] == 3):
            return None
        if not (schema.channel_order or has_files):
            raise unknown_order(source.name, f"{option('channel_order')} for arrays, or ")
        return schema.channel_order or "bgr"

    def sample() -> Iterator[bytes]:
        for block in map(new.block, ranges_of(range(len(new)), 1)):
            yield from block.halves[half]

    numbers, is_guess = partial(source.numbers, half=half), source.made_masks_binary
    name = f"the targets of {source.name}" if half else source.name
    return Profile(name, schema, lambda: form, numbers, channel_order, has_files, sample, is_guess)


def _check_numbers(old: Dataset, new: Source) -> None:
    """Raise if new labels without names may not be the numbers of the old classes."""
    classes = Classes(old.schema.names_of_labels or ())
    # Class folders called 1, 2 and 10 have the labels 0, 1 and 2.
    odd = [n for n, name in enumerate(classes.names) if is_number(name) and float(name) != n]
    if odd and any(classes.name_like(str(label)) for label in new.numbers(CLASS, 0)):
        raise DataError(
            f"the labels of {new.name} may be numbers or class names, as the label {odd[0]} of "
            f"{old.name} is the class {quoted(classes.names[odd[0]])}; name the classes first, or "
            f"for a list give {option('classes', old.name)}"
        )
    if new.databases() and set(new.numbers(CLASS, 0)) == {0}:
        raise DataError(
            f"{new.name} has only the label 0, as images without labels have; if they are all of "
            f"the class {quoted(classes.names[0])}, give {option('classes', old.name)}"
        )


def _first_key(old: Dataset, new: RecordSequence) -> tuple[int, int]:
    """Return the number and the width of the first new key."""
    if not old:
        return 0, new.key_digits
    last = old.records.key(-1)
    if not (number := re.match(rb"\d+(?=_|\Z)", last)) or not old.records.keys_ascend:
        cause = "does not start with a number" if not number else "is not its highest"
    elif int(number[0]) + len(new) >= 10 ** number.end():
        cause = f"leaves no room for {len(new):,} more numbers of its width"
    else:
        return int(number[0]) + 1, number.end()
    raise DataError(
        f"{old.name}: the new keys would not sort last, because its last key, {quoted(last)}, "
        f"{cause}; build the new records apart, and merge both with `caffedb copy`"
    )


# What may be appended to.


def _open_pair(job: Job, job_id: str, files: ExitStack) -> Dataset:
    """Open the old records, with their targets if the job has some, until `files` is closed."""
    images = _open(job.out.path, files)
    targets = None if job.out.labels is None else _open(job.out.labels, files)
    if targets is None and (waiting := pending_append(job.out.path)) and waiting.pair.other_half:
        raise DataError(
            f"an append to {job.out.path} and to "
            f"{os.path.normpath(job.out.path / waiting.pair.other_half)} was stopped before its "
            f"last step; first run it again with {option('resume', True)}"
        )
    for path in job.out.databases:
        check_spares_inputs(path, job.source.databases())
        partner = other_half(path) or _upgrade.built_with(path, sidecars_in)
        if not partner and targets is None:  # It may only have been renamed.
            partner = recorded_half(path)
        if partner and real_path(partner) not in map(real_path, job.out.databases):
            raise DataError(
                f"{path} is one half of a pair, and its other half, {partner}, would get no new "
                f"records; append to the images with {option('labels_out')} and their label "
                f"database, or to a copy made with {option('no_targets', True)} if the pair is no "
                "longer wanted"
            )
    if targets is None:
        return images
    if not has_interrupted_append(targets.records, images.records, job_id):
        return paired(images, targets)
    if not job.resume:
        extra = counted(len(targets) - len(images), "label")
        warn(
            f"a stopped append left {extra} in {targets.name} without images; starting before those"
        )
    return replace(images, targets=as_targets(targets.subset(slice(len(images)))))


def _open(path: Path, files: ExitStack) -> Dataset:
    if is_being_replaced(path) and not path.exists():
        Stage(path).release(keep=True)  # This brings back what a killed job had moved aside.
    if path.is_file() and holds_database(path.parent):
        raise UsageError(f"{path} is a file of a database; append to its folder, {path.parent}")
    if not holds_database(path):
        raise NotFoundError(
            f"{path}: there is no database's folder to append to; drop {option('append', True)}"
        )
    whole = real_path(path).parent
    is_listed = real_path(path) in shards_in(whole)
    if is_listed and any(sidecar.siblings for sidecar in sidecars_in(path)):
        raise UsageError(f"{path} is one shard of a database; append to {whole}")
    data = dataset_of(path)
    files.enter_context(closing(data.records))
    return data


def _check_means(out: Destination, shapes: set[Shape]) -> None:
    """Refuse to leave a mean out of date, or to replace a file that is no mean of the records."""
    inner = out.path / USUAL_MEAN
    if inner.exists() and out.inner_mean != USUAL_MEAN:
        raise ExistsError(
            f"{inner} would be out of date; make it again with {option('mean_out', str(inner))}, "
            "or move it away"
        )
    if out.labels and (inner := out.labels / USUAL_MEAN).exists():
        raise ExistsError(f"{inner} would be out of date; move it away")
    if out.mean and out.mean.is_file():
        try:
            is_their_mean = load_mean(out.mean).shape in shapes and not _holds_integers(out.mean)
        except DataError:
            is_their_mean = False
        if not is_their_mean:
            raise ExistsError(f"{out.mean} exists and is no mean of these records; name another")


def _holds_integers(path: Path) -> bool:
    """Return whether a file is an array of integers, and so an image and not its mean."""
    content = map_file(path)
    return content[: len(NPY_MAGIC)] == NPY_MAGIC and view_npy(content).dtype.kind != "f"


def _layout(database: Path) -> tuple[str, int | None]:
    """Return a database's backend, and its number of shards if it has any."""
    folders = shards_in(database)
    return "leveldb" if holds_leveldb((folders or [database])[0]) else "lmdb", len(folders) or None


def _layout_text(backend: str, shards: int | None) -> str:
    name = "LMDB" if backend == "lmdb" else "LevelDB"
    return f"{name} in {counted(shards, 'shard')}" if shards else f"one {name}"


# An append that is run again.


def _appends_to(database: Path) -> tuple[Append, ...]:
    last = next((sidecar.append for sidecar in sidecars_in(database)), None)
    return (*last.earlier, replace(last, earlier=())) if last else ()


def _is_done(job: Job, append: Append) -> bool:
    """Return whether this very append was made before, or raise if that cannot be told."""
    if not append.earlier or job.source.fingerprint is None:
        return False
    same = [past.files for past in append.earlier if past.job == append.job]
    if same and digest_of(job.records.files_version()) in same:
        return True
    has_read = same or append.inputs in (past.inputs for past in append.earlier)
    is_under_way = (staging_directory(job.out.path) / "new").exists()
    if not is_under_way and (has_read or not append.earlier[-1].inputs):
        read = "read" if has_read else "may have read"
        raise DataError(
            f"cannot resume {job.out.path}: an earlier append, which is finished, {read} "
            f"{job.source.name} too, but with other options or files, so records could be added "
            f"twice; if they are all new, leave out {option('resume', True)}"
        )
    return False
