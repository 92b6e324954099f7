"""Whether a database is valid, and what in it will trouble Caffe."""

import os
from array import array
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from caffedb._format.arrays import Shape, as_indices
from caffedb._format.foreign import has_fork_label, other_format
from caffedb._format.prototxt import is_prototxt
from caffedb._loading.check import check_database
from caffedb._store.integrity import stored_count, troubles_for_caffe
from caffedb._store.pairing import (
    differing_classes,
    doubt_of,
    misalignment,
    proof_of_disorder,
    waiting_append,
)
from caffedb._store.sidecar import sidecars_in
from caffedb._store.view import View
from caffedb._targets import BOXES
from caffedb._tools.nets import check_nets
from caffedb._tools.verify_targets import (
    check_boxes,
    check_targets,
    order_warning,
)
from caffedb._util.impostors import OtherKindError
from caffedb._util.options import Progress
from caffedb._util.staging import staging_directory
from caffedb._util.wording import shape_text, some_of
from caffedb.blob import read_mean
from caffedb.errors import DataError, MissingExtraError, UsageError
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
class DoubtfulVerdict(Verdict):
    """That of two valid databases with the same keys, which may yet be no pair."""


@dataclass(frozen=True)
class NotFiniteVerdict(Verdict):
    """That of undamaged records among which some have a NaN or an infinity."""


@dataclass(frozen=True)
class MixedVerdict(Verdict):
    """That of undamaged records whose targets are not all what their database says."""


@dataclass(frozen=True)
class WrongBoxesVerdict(Verdict):
    """That of records whose images are undamaged, and some of whose annotations are no boxes."""


@dataclass(frozen=True)
class NetVerdict(Verdict):
    """That of a net or a solver. It counts the records of all its databases."""

    unchecked: tuple[str, ...] = ()
    """A few words for each of the warnings that tell what was not checked."""


def verify(
    database: Database, *, targets: Database | None = None, progress: Progress | None = None
) -> Verdict:
    """Check a database, a mean file or a net. Damage is reported in the result, not raised.

    database: a database, whose structure, records and checksums are all checked. It may also be a
        mean file, or the .prototxt of a net or a solver. A net's Data layers are checked against
        their databases and means. Other input layers, such as ImageData, are not checked, and get
        a warning. A file of any other kind is reported as an error.
    targets: a database of masks or vectors. It is checked too. Both must have the same keys in the
        same order, and neither may have been shuffled alone. A Reader's own targets are checked
        without being named here.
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
    other = _verify_one(paths, progress, as_targets=True)
    if isinstance(verdict, MeanVerdict) or isinstance(other, MeanVerdict):
        raise UsageError("--targets pairs two databases, and one of these is a mean file")
    errors, warnings = verdict.errors + other.errors, verdict.warnings + other.warnings
    if errors:  # Damage comes before whatever else is wrong.
        worst = other if verdict.ok or (type(other) is Verdict and not other.ok) else verdict
        return replace(worst, count=verdict.count, errors=errors, warnings=warnings)
    images = _opened(database)
    labels = own if targets is None and own is not None else _opened(paths)
    return _verify_pair(images, labels, Verdict(verdict.count, [], warnings))


def _verify_pair(images: View, targets: View, apart: Verdict) -> Verdict:
    if fault := misalignment(images, targets) or proof_of_disorder(images, targets):
        return MisalignedVerdict(apart.count, [fault], apart.warnings)
    if doubt := doubt_of(images, targets) or differing_classes(images, targets):
        return DoubtfulVerdict(apart.count, [], [*apart.warnings, doubt])
    return apart


def _is_net(path: Path) -> bool:
    with suppress(DataError):  # An empty file, for one, is named as any other would be.
        return is_prototxt(path)
    return False


def _verify_net(path: Path, progress: Progress | None) -> Verdict:
    def findings_in(source: Path) -> tuple[list[str], list[str]]:
        verdict = _verify_one(source, progress, for_a_net=True)
        return verdict.errors, verdict.warnings

    try:
        return NetVerdict(*check_nets(path, findings_in))
    except DataError as error:
        return NetVerdict(0, [str(error)], [])


def _opened(database: Database) -> View:
    """Without a Reader's warnings, which are findings here."""
    return view_of(database) if isinstance(database, Reader) else View.open(paths_of(database))


def _verify_one(
    database: Database,
    progress: Progress | None,
    *,
    as_targets: bool = False,
    for_a_net: bool = False,
) -> Verdict:
    """The check of a net judges for itself what Caffe can read, the shapes and the order."""
    try:
        if file := mean_file_in(database):
            read_mean(file, "a database or a mean file")
            return MeanVerdict(1, [], _stopped_jobs([file]))
        view = _opened(database)
    except OtherKindError as error:
        return OtherKindVerdict(0, [str(error)], [])
    except DataError as error:
        return Verdict(0, [str(error)], ["it could not be opened, so no record was checked"])
    if refusal := _other_format(view):
        return OtherKindVerdict(stored_count(view), [refusal], [])
    total = stored_count(view)
    all_labels = array("q")
    all_shapes: dict[Shape, None] = {}
    done = 0

    def visit(keys: list[bytes], labels: list[int], shapes: list[Shape]) -> None:
        nonlocal done
        done += len(keys)
        all_labels.extend(labels)
        all_shapes.update(dict.fromkeys(shapes))
        if progress:
            progress(done, total)

    findings = check_database(view, visit)
    habits = _shapes_warning(view, all_shapes), order_warning(view, np.asarray(all_labels))
    warnings = [] if for_a_net else list(filter(None, habits))
    with suppress(DataError):  # Keys that cannot be read are among the errors already.
        warnings += filter(None, [view.joined.unpadded_keys_warning])
    warnings += ([] if for_a_net else troubles_for_caffe(view)) + findings.unchecked
    warnings += _stopped_jobs(view.paths)
    if findings.damage:
        return Verdict(total, findings.errors, warnings)
    wrong_boxes, of_boxes, box_classes = check_boxes(view)
    warnings += of_boxes
    if wrong_boxes:
        return WrongBoxesVerdict(total, wrong_boxes + findings.errors, warnings)
    try:
        used = box_classes if view.joined.kind is BOXES else set(all_labels)
        errors, of_names = check_targets(view, used, as_targets=as_targets)
    except MissingExtraError:  # That is among the warnings already.
        errors, of_names = [], []
    except DataError as error:
        errors, of_names = [str(error)], []
    kind = MixedVerdict if errors else NotFiniteVerdict if findings.not_finite else Verdict
    return kind(total, errors + findings.errors, warnings + of_names)


def _stopped_jobs(paths: Iterable[Path]) -> list[str]:
    """An append replaces the mean and the labels first, and the main database last."""
    found = []
    for path in filter(lambda path: staging_directory(path).is_dir(), paths):
        finding = "a job that writes it was stopped, or is still running"
        remedy = "the same command with --resume finishes that"
        if _is_behind(path):
            finding = (
                "an append to it was stopped before its last step, so its mean and its label "
                "database may already include the new records"
            )
        elif path.is_file():
            finding += ", so it may include records that its database does not have yet"
            remedy += ", and `caffedb mean --overwrite` makes it anew"
        found.append(f"{path}: {finding}; {remedy}")
    return found


def _is_behind(database: Path) -> bool:
    waiting = sum(sidecar.count for sidecar in waiting_append(database))
    return waiting > sum(sidecar.count for sidecar in sidecars_in(database))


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


def _shapes_warning(view: View, shapes: Collection[Shape]) -> str | None:
    if len(shapes) < 2:
        return None
    listed = some_of([shape_text(shape) for shape in shapes], 3)
    return f"{view.name}: the shapes are mixed ({listed}), so Caffe needs a crop and no mean file"
