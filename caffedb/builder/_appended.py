"""The source of an append: a database's records, followed by new ones that are fitted to them."""

import pickle
import re
from collections.abc import Callable, Iterable
from copy import copy
from dataclasses import replace
from functools import partial
from pathlib import Path

from caffedb._store.contents import Contents
from caffedb._store.keys import named_key, numbered_keys
from caffedb._store.lineage import Lineage, in_a_row
from caffedb._store.scan import SCAN_BYTES
from caffedb._store.sidecar import Checksums, sidecars_in
from caffedb._store.view import View
from caffedb._targets import CLASS
from caffedb._targets.combining import Combination
from caffedb._targets.storing import form_of
from caffedb._util.digest import digest_of
from caffedb._util.parallel import ordered_map, ranges_of
from caffedb._util.wording import located, quoted, shape_text, some_of
from caffedb.builder._fitting import combinations, merged_label_order, merged_order
from caffedb.builder._job import Job
from caffedb.errors import DataError, ExistsError
from caffedb.sources._base import Block, Positions, Source
from caffedb.sources._database.source import DatabaseSource

_MERGE_INSTEAD = "build the new records apart, and merge both with `caffedb copy`"


class Appended(Source):
    def __init__(self, old: View, job: Job) -> None:
        """`job` describes the new records alone."""
        self._old_views, self._new = [old] if old.targets is None else [old, old.targets], job
        self._old = DatabaseSource(old).for_job(has_labels_out=bool(job.labels_out), shuffle=False)
        self._first_number, self._digits = _numbering(old, job)
        self._combinations = combinations(old, job)
        self._shapes = [set(Contents(view).shapes) for view in self._old_views]
        new, append_id = job.source.info, digest_of(job.settings)
        self.info = replace(
            new,
            count=len(old) + job.count,
            version=new.version
            and digest_of((old.version, append_id, *_changes(old, job, self._combinations))),
            older_version=None,
            meaning=self._combinations[0].meaning,
            channel_order=merged_order(old, job.source),
            label_meaning=self._combinations[-1].meaning,
            label_channel_order=merged_label_order(old, job.source),
            append_id=append_id,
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
        for view in self._old_views:
            if view.is_replaced:  # The builder asks under its lock, and again at the end.
                raise ExistsError(f"{view.name} was replaced meanwhile; append again")
        return self._new.source.inputs_near(output)

    def lineage(self, seed: int | None, *, is_appended: bool = False) -> Lineage:
        job, old = self._new, self._old_views[0]
        own, new = old.joined.lineage, job.source.lineage(job.shuffle_seed, is_appended=True)
        whole = in_a_row([own, new])
        if job.labels_out:
            return whole
        written_with = (sidecar.pair.other_half for sidecar in sidecars_in(job.path)[:1])
        return replace(whole, other_half=next(written_with, ""))

    def for_job(self, *, has_labels_out: bool, shuffle: bool) -> Source:
        return self

    def repeats_the_last_records(self) -> bool:
        new, count = [Checksums() for _ in self._old_views], 0
        pieces = ranges_of(range(self._new.count), self.info.block_size)
        for block in ordered_map(self._new_records, pieces, self._new.threads):
            count += len(block.values)
            for checksums, values in zip(new, (block.values, block.label_values), strict=False):
                checksums.add([b""] * len(block.values), values or [])
        for view, checksums in zip(self._old_views, new, strict=True):
            last, old = view.subset(slice(max(len(view) - count, 0), None)), Checksums()
            for positions in last.chunks(SCAN_BYTES):
                old.add([b""] * len(positions), last.values(positions))
            if old.summary() != checksums.summary():
                return False
        return True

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
        places = [source.place(at) for _, at in kept]
        # Only where a source's shapes can vary does it name them.
        checked = places if block.shapes or block.names else places[:1]
        columns = [block.values, block.label_values or []]
        for number, combination in enumerate(self._combinations):
            self._check_shapes(zip(checked, columns[number], strict=False), number)
            if combination.targets or combination.labels:
                columns[number] = list(map(partial(_fitted, combination), places, columns[number]))
        skipped = {
            len(self._old) + number: block.skipped[at]
            for number, at in zip(numbers, positions, strict=True)
            if at in block.skipped
        }
        return Block(columns[0], None, keys, columns[1], skipped, {}, block.warnings, block.tallies)

    def _check_shapes(self, records: Iterable[tuple[str, bytes]], database: int) -> None:
        """Where the old records vary in size, the new ones need only their channels."""
        old, name = self._shapes[database], self._old_views[database].name
        may_vary = len(old) > 1 or self._new.source.info.sizes_vary_on_purpose
        for place, value in records if old else ():
            with located(place):
                shape = form_of(value).shape
            if shape not in old and not (may_vary and shape[0] in {own[0] for own in old}):
                raise DataError(
                    f"{place} gives {shape_text(shape)}, but the "
                    f"{'labels' if database else 'records'} of {name} are "
                    f"{some_of(sorted(map(shape_text, old)), 3)}; append with the options that "
                    "built it, such as --height, --width and --gray"
                )


def _fitted(combination: Combination, place: str, record: bytes) -> bytes:
    with located(place):
        return combination.fitted(record)


def _changes(old: View, job: Job, combinations: list[Combination]) -> list[object]:
    """The renumberings that the earlier releases left out, so that their work is not resumed."""
    main, *labels = combinations
    names = set(main.meaning.class_names or ())
    has_placeholders = names - {*(old.class_names or ()), *(main.new.class_names or ())}
    is_new = has_placeholders or job.source.info.numerals or main.meaning.kind not in (None, CLASS)
    return [dict(own.targets) for own in (combinations if is_new else labels) if own.targets]


def _reopened(
    pickled: bytes, reopen: Callable[[], Source], path: Path, options: dict[str, object]
) -> Source:
    source: Appended = pickle.loads(pickled)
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
