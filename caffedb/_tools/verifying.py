"""Check that a database is valid, and find what in it will trouble Caffe."""

import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.opening import dataset_of, mean_file_in, paths_of
from caffedb._dataset.targets import as_targets, differing_classes, total_counts
from caffedb._format.arrays import as_indices
from caffedb._format.net import is_prototxt
from caffedb._format.signatures import OtherKindError, has_fork_label, other_format
from caffedb._loading.check import CheckResult, check_records
from caffedb._schema.boxes import describe_invalid
from caffedb._store.pairing import other_halves, pair_mismatch, pending_append
from caffedb._store.records import Records
from caffedb._store.scan import SCAN_BYTES, Contents
from caffedb._tools.nets import check_nets
from caffedb._tools.nets.feeds import missing_points_text, order_warning, unreadable_by_caffe
from caffedb._util.checks import Progress
from caffedb._util.findings import DAMAGED, Finding, texts_of, warning
from caffedb._util.persistence import public
from caffedb._util.staging import staging_directory
from caffedb._util.wording import counted, option, shape_text, some_of
from caffedb.blob import read_mean
from caffedb.datum import parse_annotations
from caffedb.errors import DataError, MissingExtraError, NotFoundError, UsageError
from caffedb.reader import Database, Reader, reader_of

_OTHER_KIND = "is not a database or a mean file that Caffe can read"
_MIXED = "can be read, but its targets are not all of one kind"
_WRONG_BOXES = "can be read, but some of its boxes are wrong"
_APART = "keep each kind in a database of its own; `caffedb copy --only` takes some records"


@public
@dataclass(frozen=True)
class Verdict:
    """A verdict holds what `caffedb.verify` found."""

    count: int
    """The number of records. A mean file counts as 1, and a net counts those of its databases."""
    errors: list[str]
    """A message for each error. One about damage names the key, or a range of keys."""
    warnings: list[str]
    """What will trouble Caffe, and what could not be checked."""
    summary: str = field(default="", compare=False)
    """The result in one line."""

    @property
    def ok(self) -> bool:
        """Whether there are no errors. There may still be warnings."""
        return not self.errors


def verify(
    database: Database, *, targets: Database | None = None, progress: Progress | None = None
) -> Verdict:
    """Check a database, a mean file or a net. Damage is reported in the result, not raised.

    database: a database, whose structure, records and checksums are all checked. It may also be a
        mean file, or the .prototxt of a net or a solver. A net's Data layers are checked against
        their databases and means. Of an ImageData, HDF5Data or WindowData layer, only the list must
        exist. What such layers read is not checked, and gets a warning. A file of any other
        kind is reported as an error.
    targets: a label database. It is checked too. Both must have the same keys in the
        same order, and neither may have been shuffled alone. A Reader's own targets, and those
        that the images were built with, are checked without being named here.
    progress: a function that is called with the number of records that are done in the current
        database, and its total.
    """
    if isinstance(database, str | os.PathLike) and _is_net(Path(database)):
        if targets is not None:
            raise UsageError(f"a net names its own databases; leave out {option('targets')}")
        return _verify_net(Path(database), progress)
    if targets is not None and (mean_file_in(database) or mean_file_in(targets)):
        raise UsageError(
            f"{option('targets')} pairs two databases, and one of these is a mean file"
        )
    if file := mean_file_in(database):
        try:
            read_mean(file, "a database or a mean file")
        except DataError as error:
            return _verdict(0, _failure_to_open(error), str(file), "")
        findings = list(_check_stopped_jobs([file]))
        return _verdict(1, findings, str(file), f"{file} is valid: a mean image")
    return _verify_database(database, targets, progress)


def _verify_database(
    database: Database, targets: Database | None, progress: Progress | None
) -> Verdict:
    name = _name_of(database)
    images, findings = _check_database(database, progress)
    count = 0 if images is None else len(images.records.whole())
    valid = f"{name} is valid: {counted(count, 'record')}"
    if targets is None and images is not None:
        if images.targets is not None:
            targets = reader_of(images.targets)
        elif not images.kind.has_label_database:
            # The label database that a build recorded goes with all records, not with a subset.
            try:
                targets = other_halves(images.records) or None
            except NotFoundError as error:
                findings.append(warning(f"{error}; name them with {option('targets')}"))
            images = replace(images, records=images.records.whole())
    if targets is None:
        return _verdict(count, findings, name, valid)

    targets_name = _name_of(targets)
    labels, label_findings = _check_database(targets, progress, are_targets=True)
    findings += label_findings
    has_errors = any(finding.is_error for finding in findings)
    if images is not None and labels is not None and not has_errors:
        fault = pair_mismatch(images.records, labels.records) or differing_classes(images, labels)
        if fault:
            verdict = _verdict(count, [*findings, Finding(fault)], name, "")
            return replace(verdict, summary=f"{name} and {targets_name} are not aligned")
    valid += f", aligned with {targets_name}"
    return _verdict(count, findings, f"{name} or {targets_name}", valid)


def _verdict(count: int, findings: Sequence[Finding], name: str, if_valid: str) -> Verdict:
    errors, warnings = texts_of(findings, are_errors=True), texts_of(findings, are_errors=False)
    gists = [finding.gist for finding in findings if finding.is_error]
    if not gists:
        summary = if_valid
    elif DAMAGED in gists:  # Damage comes before whatever else is wrong.
        summary = f"{name} {DAMAGED}: {counted(len(errors), 'fault')}"
    elif gists[0] == _OTHER_KIND:
        summary = f"{name} {_OTHER_KIND}"
    else:
        summary = f"{name} {gists[0]}: {counted(len(errors), 'error')}"
    return Verdict(count, errors, warnings, summary)


def _name_of(database: Database) -> str:
    if isinstance(database, Reader):
        return dataset_of(database).name
    return some_of(paths_of(database), 3)


def _is_net(path: Path) -> bool:
    with suppress(DataError):  # A file that cannot be read is reported by the other checks.
        return is_prototxt(path)
    return False


def _verify_net(path: Path, progress: Progress | None) -> Verdict:
    def check_source(source: Path) -> list[Finding]:
        return _check_database(source, progress, for_a_net=True)[1]

    try:
        count, findings = check_nets(path, check_source)
    except DataError as error:
        count, findings = 0, [Finding(str(error))]
    valid = f"{path} was not checked against its data, because it has no Data layer"
    if count:
        gists = (finding.gist for finding in findings if finding.gist and not finding.is_error)
        unchecked = list(dict.fromkeys(gists))
        listed = f"{some_of(unchecked, 3)}, and " if unchecked else ""
        valid = f"{path} agrees with its data: {counted(count, 'record')}"
        valid += f" (not checked: {listed}the rest of the net)"
    findings = [replace(finding, gist="is not ready to train") for finding in findings]
    return _verdict(count, findings, str(path), valid)


def _failure_to_open(error: DataError) -> list[Finding]:
    if isinstance(error, OtherKindError):
        return [Finding(str(error), gist=_OTHER_KIND)]
    return [
        Finding(str(error), gist=DAMAGED),
        warning("it could not be opened, so no record was checked"),
    ]


def _check_database(
    database: Database,
    progress: Progress | None,
    *,
    are_targets: bool = False,
    for_a_net: bool = False,
) -> tuple[Dataset | None, list[Finding]]:
    """Open and check one database. `for_a_net` leaves out what the check of a net judges itself."""
    try:
        if isinstance(database, Reader):
            data = dataset_of(database)
        else:  # Without a Reader's warnings, which are findings here.
            data = Dataset.of(Records.open(paths_of(database)))
    except DataError as error:
        return None, _failure_to_open(error)
    whole = Dataset(data.records.whole(), data.schema)
    if refusal := _foreign_format_error(whole.records):
        return data, [Finding(refusal, gist=_OTHER_KIND)]
    checked = check_records(whole, progress)
    texts = [] if for_a_net else list(_training_warnings(whole.records, checked))
    with suppress(DataError):  # Keys that cannot be read are among the errors already.
        texts += filter(None, [whole.records.unpadded_keys_warning])
    texts += [] if for_a_net else unreadable_by_caffe(whole.records)
    findings = [*map(warning, texts), *checked.findings, *_check_stopped_jobs(whole.records.paths)]
    if checked.damaged:
        return data, findings
    try:
        if are_targets:
            data, whole = as_targets(data), as_targets(whole)
        return data, [*_check_targets(whole, set(checked.labels)), *findings]
    except MissingExtraError:  # That is among the warnings already.
        return data, findings
    except DataError as error:
        return data, [Finding(str(error), gist=_MIXED), *findings]


def _training_warnings(records: Records, checked: CheckResult) -> Iterator[str]:
    if len(checked.shapes) > 1:
        listed = some_of([shape_text(shape) for shape in checked.shapes], 3)
        needs = "Caffe needs a crop and no mean file"
        yield f"{records.name}: the shapes are mixed ({listed}), so {needs}"
    if checked.lacks_values:
        yield missing_points_text(records.name)
    if text := order_warning(records, np.asarray(checked.labels)):
        yield text


def _check_targets(data: Dataset, labels: Collection[int]) -> list[Finding]:
    """Check that valid records are the targets that their database says they are."""
    kind, names, contents = data.kind, data.schema.names or (), Contents(data.records)
    findings = list(_check_boxes(data.records)) if contents.annotated else []
    if 0 < contents.annotated < len(data):
        text = (
            f"it mixes {counted(contents.annotated, 'record')} with boxes and "
            f"{len(data) - contents.annotated:,} with class labels, which no layer of Caffe reads "
            "together"
        )
        findings.append(Finding(f"{data.name}: {text}; {_APART}", gist=_MIXED))
    for form in sorted(contents.raw_kinds, key=lambda form: form.shape):
        if mismatch := kind.mismatch(form, names):
            shown = f"records of {shape_text(form.shape)} {'floats' if form.is_float else 'bytes'}"
            findings.append(
                Finding(f"{data.name}: {mismatch}, but also has {shown}; {_APART}", gist=_MIXED)
            )
    if any(finding.is_error for finding in findings) or not (names and kind.holds_classes):
        return findings
    if unnamed := kind.unnamed(total_counts(data) if data.shows_classes else labels, names):
        text = (
            f"{data.name} has names for the numbers 0 to {len(names) - 1}, but also uses "
            f"{some_of(unnamed)}; name them with `caffedb copy --rename NUMBER=NAME`, or correct "
            "them"
        )
        findings.append(warning(text))
    return findings


def _check_boxes(records: Records) -> Iterator[Finding]:
    without_a_box, without_a_class = list[int](), list[int]()
    for positions in records.chunks(SCAN_BYTES):
        for position, value in zip(positions.tolist(), records.values(positions), strict=True):
            try:
                boxes, boxless = parse_annotations(value)
                if boxes and (fault := describe_invalid(boxes)):
                    raise DataError(fault)
            except DataError as error:
                yield Finding(f"{records.place(position)}: {error}", gist=_WRONG_BOXES)
                continue
            without_a_box += [position] * boxless
            without_a_class += [position] * (np.count_nonzero(boxes.labels < 1) if boxes else 0)
    for text, places in (
        ("there are annotations without a box, which are left out", without_a_box),
        ("there are boxes whose class is below 1, on which SSD aborts", without_a_class),
    ):
        if places:
            yield warning(f"{text} ({len(places):,}, the first in {records.place(places[0])})")


def _check_stopped_jobs(paths: Iterable[Path]) -> Iterator[Finding]:
    """Warn of unfinished jobs. An append replaces the mean and the labels before the database."""
    for path in filter(lambda path: staging_directory(path).is_dir(), paths):
        finding = "a job that writes it was stopped, or is still running"
        remedy = f"running it again with {option('resume', True)} finishes that"
        if path.is_file():
            finding += ", so it may include records that its database does not have yet"
            remedy += ", and `caffedb mean --overwrite` makes it anew"
        elif pending_append(path):
            finding = (
                "an append to it was stopped before its last step, so its mean and its label "
                "database may already include the new records"
            )
        yield warning(f"{path}: {finding}; {remedy}")


def _foreign_format_error(records: Records) -> str | None:
    """Return why no record can be read, if the first, middle and last are of another format."""
    if not records or any(shard.sidecar for shard in records.shards):
        return None
    refusals = []
    for position in (0, len(records) // 2, len(records) - 1):
        try:
            [value] = records.values(as_indices([position]))
        except DataError:
            return None
        try:
            records.datum(position)
        except DataError as error:
            if other_format(value) or has_fork_label(value):
                refusals.append(str(error))
    return refusals[0] if len(refusals) == 3 else None
