"""Whether a database is valid, and what in it will trouble Caffe."""

import os
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from caffedb._format.arrays import Shape, as_indices
from caffedb._format.foreign import has_fork_label, other_format
from caffedb._format.prototxt import is_prototxt
from caffedb._loading.check import check_database
from caffedb._store.integrity import MIXED_SHAPES, stored_count, troubles_for_caffe
from caffedb._store.pairing import misalignment
from caffedb._store.view import View
from caffedb._tools.nets import check_nets
from caffedb._util.options import Progress
from caffedb._util.signatures import is_other_kind
from caffedb._util.wording import shape_text, some_of
from caffedb.blob import read_mean
from caffedb.errors import DataError, UsageError
from caffedb.reader import Database, Reader, mean_file_in, paths_of, view_of


@dataclass(frozen=True)
class Verdict:
    """What `caffedb.verify` finds."""

    count: int
    """The number of records. A mean file counts as 1, and a net counts those of its databases."""
    errors: list[str]
    """A message for each error. One about damage names the keys or the range of keys."""
    warnings: list[str]
    """What will trouble Caffe, and what could not be checked."""

    @property
    def ok(self) -> bool:
        """Whether there are no errors. There may still be warnings."""
        return not self.errors


@dataclass(frozen=True)
class MeanVerdict(Verdict):
    """That of a valid mean file, which counts as one record."""


@dataclass(frozen=True)
class OtherKindVerdict(Verdict):
    """That of a file which Caffe cannot use, though nothing says that it is damaged."""


@dataclass(frozen=True)
class MisalignedVerdict(Verdict):
    """That of two valid databases that are no pair."""


@dataclass(frozen=True)
class NetVerdict(Verdict):
    """That of a net or a solver. It counts the records of all its databases."""


def verify(
    database: Database, *, targets: Database | None = None, progress: Progress | None = None
) -> Verdict:
    """Check a database, a mean file or a net. Damage is reported in the result, not raised.

    database: a database, whose structure, records and checksums are all checked. It may also be a
        mean file, or the .prototxt of a net or a solver. A net's Data layers are checked against
        their databases and means. A file of any other kind is reported as an error.
    targets: a database of masks or vectors. It is checked too, and both must have the same keys in
        the same order. A Reader's own targets are checked without being named here.
    progress: a function that is called with the number of records that are done in the current
        database, and its total.
    """
    if isinstance(database, str | os.PathLike) and _is_net(Path(database)):
        if targets is not None:
            raise UsageError("a net names its own databases; leave out --targets")
        return _verify_net(Path(database), progress)
    verdict = _verify_one(database, progress)
    own = view_of(database).targets if isinstance(database, Reader) else None
    if (paths := own.paths if targets is None and own is not None else targets) is None:
        return verdict
    other = _verify_one(paths, progress)
    if isinstance(verdict, MeanVerdict) or isinstance(other, MeanVerdict):
        raise UsageError("--targets pairs two databases, and one of these is a mean file")
    errors, warnings = verdict.errors + other.errors, verdict.warnings + other.warnings
    if (
        not errors
        and targets is not None
        and (fault := misalignment(_opened(database), _opened(targets)))
    ):
        return MisalignedVerdict(verdict.count, [fault], warnings)
    return replace(
        other if verdict.ok else verdict, count=verdict.count, errors=errors, warnings=warnings
    )


def _is_net(path: Path) -> bool:
    with suppress(DataError):  # An empty file, for one, is named as any other would be.
        return is_prototxt(path)
    return False


def _verify_net(path: Path, progress: Progress | None) -> Verdict:
    def findings_in(source: Path) -> tuple[list[str], list[str]]:
        verdict = _verify_one(source, progress)
        return verdict.errors, verdict.warnings

    try:
        return NetVerdict(*check_nets(path, findings_in))
    except DataError as error:
        return NetVerdict(0, [str(error)], [])


def _opened(database: Database) -> View:
    """Without a Reader's warnings, which are findings here."""
    return view_of(database) if isinstance(database, Reader) else View.open(paths_of(database))


def _verify_one(database: Database, progress: Progress | None) -> Verdict:
    try:
        if file := mean_file_in(database):
            read_mean(file, "a database or a mean file")
            return MeanVerdict(1, [], [])
        view = _opened(database)
    except DataError as error:
        if is_other_kind(error):
            return OtherKindVerdict(0, [str(error)], [])
        return Verdict(0, [str(error)], ["it could not be opened, so no record was checked"])
    if refusal := _other_format(view):
        return OtherKindVerdict(stored_count(view), [refusal], [])
    total = stored_count(view)
    habits = _Habits()

    def visit(keys: list[bytes], labels: list[int], shapes: list[Shape]) -> None:
        habits.add(keys, labels, shapes)
        if progress:
            progress(habits.count, total)

    findings = check_database(view, visit)
    warnings = [f"{view.name}: {warning}" for warning in habits.warnings()]
    with suppress(DataError):  # Keys that cannot be read are among the errors already.
        warnings += filter(None, [view.unpadded_keys_warning()])
    warnings += troubles_for_caffe(view) + findings.unchecked
    return Verdict(total, findings.errors, warnings)


def _other_format(view: View) -> str | None:
    """Why no record can be read, if those at both ends and between are of a known other format."""
    if not view or view.has_a_sidecar:
        return None
    refusals = []
    for position in (0, len(view) // 2, len(view) - 1):
        try:
            [value] = view.values(as_indices([position]))
        except DataError:
            return None
        try:
            view.datum(position)
        except DataError as error:
            if other_format(value) or has_fork_label(value):
                refusals.append(str(error))
    return refusals[0] if len(refusals) == 3 else None


class _Habits:
    """Ways of being valid that still trouble Caffe."""

    def __init__(self) -> None:
        self.count = 0
        self._shapes: dict[Shape, None] = {}
        self._labels: set[int] = set()
        self._label_runs = 0
        self._last_label: int | None = None

    def add(self, keys: list[bytes], labels: list[int], shapes: list[Shape]) -> None:
        self.count += len(keys)
        self._shapes |= dict.fromkeys(shapes)
        self._labels.update(labels)
        for label, _ in groupby(labels):
            self._label_runs += label != self._last_label
            self._last_label = label

    def warnings(self) -> list[str]:
        found = []
        if len(self._shapes) > 1:
            shapes = some_of([shape_text(shape) for shape in self._shapes], 3)
            found.append(f"{MIXED_SHAPES} ({shapes}), so Caffe needs a crop and no mean file")
        if 1 < len(self._labels) == self._label_runs <= self.count // 2:
            found.append(
                "the records are sorted by label, and Caffe reads them in that order; "
                "to train on them, use `caffedb copy --shuffle`"
            )
        return found
