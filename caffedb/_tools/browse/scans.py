"""Scan all records on threads while the page is in use."""

import threading
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Generic, TypeVar

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import has_target_classes
from caffedb._format.arrays import Array, Indices, Shape
from caffedb._store.records import Records
from caffedb._store.scan import SCAN_BYTES, labels_and_shapes
from caffedb._tools.duplicates import match_records
from caffedb._util.checks import Progress
from caffedb.errors import DataError

DAMAGED = 1 << 31
"""The label of a record that cannot be read. No Datum can hold it."""

_QUIET_SECONDS, _MOST_AT_ONCE, _BYTES_BETWEEN_RELEASES = 0.05, 4096, 32 << 20
_Result = TypeVar("_Result")


class Pending(Exception):
    """The answer needs a task that is still running."""

    def __init__(self, title: str, share: float) -> None:
        self.state = {"title": title, "share": share}


class _Stopped(Exception):
    """The server is closed."""


class Task(Generic[_Result]):
    """A task is a job on a thread, which starts when its result is first asked for."""

    def __init__(self, title: str, job: Callable[[Progress], _Result], pause: Progress) -> None:
        self._title, self._job, self._pause, self._share = title, job, pause, 0.0
        self._outcome: _Result | Exception | None = None
        self._thread, self._lock = threading.Thread(target=self._run, daemon=True), threading.Lock()

    def result(self) -> _Result:
        """Return the result. Raise `Pending` until there is one, or the job's error."""
        with self._lock:
            if self._thread.ident is None:
                self._thread.start()
        self._thread.join(2 * _QUIET_SECONDS)
        if self._outcome is None:
            raise Pending(self._title, self._share)
        if isinstance(self._outcome, Exception):
            raise self._outcome
        return self._outcome

    def _run(self) -> None:
        try:
            self._outcome = self._job(self._progress)
        except Exception as error:
            self._outcome = error

    def _progress(self, done: int, total: int) -> None:
        self._share = done / total
        self._pause(done, total)


@dataclass(frozen=True)
class LabelsAndShapes:
    labels: Indices
    shapes: Counter[Shape] = field(default_factory=Counter)


@dataclass(frozen=True)
class Pairs:
    """Pairs are records with their twins: first those whose labels disagree, then by likeness."""

    positions: Indices
    """The positions as N x 2, with the earlier record first."""
    similarities: Array
    disagree: Array


class Scans:
    """These are the background tasks of one dataset. They pause while the page waits for tiles."""

    def __init__(self, data: Dataset) -> None:
        self._data, self._needed_at, self._released_at = data, 0.0, 0
        self.is_closed = False
        self.contents = Task(
            "Counting labels and sizes", partial(scan_labels, data.records), self._pause
        )
        self.classes = Task("Counting the classes of the targets", self._classes, self._pause)
        self.pairs = {
            near: Task("Looking for duplicates", partial(self._pairs, near), self._pause)
            for near in (False, True)
        }

    def give_way(self) -> None:
        """Pause the tasks for a request, which would otherwise wait for the GIL many times."""
        self._needed_at = time.monotonic()

    def _pause(self, done: int, total: int) -> None:
        while time.monotonic() < self._needed_at + _QUIET_SECONDS:
            time.sleep(_QUIET_SECONDS)
        if self.is_closed:
            raise _Stopped
        read = sum(half.records.stored_bytes for half in self._data.halves) * done
        if abs(read - self._released_at) > _BYTES_BETWEEN_RELEASES or done == total:
            self._released_at = read
            self.release_pages()

    def release_pages(self) -> None:
        for half in self._data.halves:
            half.records.release_pages()

    def _classes(self, progress: Progress) -> dict[int, Array]:
        """Return the records that show each class in their boxes, their mask or their tags."""
        data, records = self._data, self._data.target_half.records
        if not (data.shows_classes and has_target_classes(data)) or data.kind.has_coordinates:
            return {}
        members: dict[int, array[int]] = defaultdict(lambda: array("I"))
        for positions in _in_steps(records, progress):
            records.prefetch(positions)
            damaged = records.damage(positions)
            for row, record in enumerate(records.spans(positions)):
                with suppress(DataError):  # Its tile says why.
                    for number in () if row in damaged else data.kind.count([record]):
                        members[number].append(positions.item(row))
        return {number: np.frombuffer(members[number], np.uint32) for number in sorted(members)}

    def _pairs(self, near: bool, progress: Progress) -> Pairs:
        """Find the duplicates among the sound records. The two other tasks must be done."""
        data, sound = replace(self._data, targets=None), None
        try:
            result = match_records(data, None, near, progress)
        except DataError:
            checked = data.fully_checked()
            steps = _in_steps(data.records, progress)
            damaged = [position for step in steps for position in checked.damage(step)]
            sound = np.delete(np.arange(len(data), dtype=np.int64), damaged)
            result = match_records(data.subset(sound), None, near, progress)
        later = np.flatnonzero(result.matches >= 0)
        positions = np.stack([result.matches[later], later], axis=1)
        positions = positions if sound is None else sound[positions]
        known = result.similarities
        similarities = np.ones(len(later), np.float32) if known is None else known[later]
        del result
        disagree = np.not_equal(*self.contents.result().labels[positions].T)
        for members in self.classes.result().values():
            disagree |= np.not_equal(*np.isin(positions, members).T)
        order = np.lexsort((positions[:, 0], -similarities, ~disagree))
        return Pairs(positions[order], similarities[order], disagree[order])


def scan_labels(records: Records, progress: Progress | None = None) -> LabelsAndShapes:
    """Read each record's label and shape. One that cannot be read gets the label `DAMAGED`."""
    contents = LabelsAndShapes(np.full(len(records), DAMAGED, np.int64))

    def add(positions: Indices) -> None:
        try:
            contents.labels[positions], shapes = labels_and_shapes(records, positions)
            contents.shapes.update(shapes)
        except DataError:
            records.damage(positions[:1])  # It raises if the fault is that of the whole file.
            for half in np.array_split(positions, 2) if len(positions) > 1 else ():
                add(half)

    for positions in _in_steps(records, progress):
        add(positions)
    return contents


def _in_steps(records: Records, progress: Progress | None) -> Iterator[Indices]:
    for positions in records.pieces(min(records.records_in(SCAN_BYTES), _MOST_AT_ONCE)):
        yield positions
        if progress:
            progress(positions.item(-1) + 1, len(records))
