"""Check a database for damage, from its pages down to its pixels."""

from array import array
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Indices, Shape
from caffedb._image.codec import warning_for_caffe
from caffedb._image.header import format_of, read_header
from caffedb._loading.fetch import fetch, read_one
from caffedb._store.directory import SIDECAR_NAME
from caffedb._store.records import Records
from caffedb._util.checks import Progress
from caffedb._util.findings import DAMAGED, Finding, warning
from caffedb._util.wording import located
from caffedb.errors import DataError, MissingExtraError

_CHUNK_BYTES = 4 << 20
_MOST_ERRORS = 1000
_NOT_FINITE = "can be read, but has NaN or infinite values, which spoil training"


@dataclass
class CheckResult:
    """A result collects what a check of all records finds."""

    findings: list[Finding] = field(default_factory=list)
    labels: "array[int]" = field(default_factory=lambda: array("q"))
    """The labels of the valid records."""
    shapes: dict[Shape, None] = field(default_factory=dict)
    """The shapes of the valid records, in the order in which they occur."""
    damaged: int = 0
    not_finite: int = 0
    lacks_values: bool = False
    """Whether some targets are marked as missing."""

    def add_damage(self, *faults: DataError) -> None:
        for text in dict.fromkeys(map(str, faults)):  # The records of a block share one fault.
            self.damaged += 1
            self.findings.append(Finding(text, gist=DAMAGED))

    def add_warning(self, text: str) -> None:
        if warning(text) not in self.findings:
            self.findings.append(warning(text))


def check_records(data: Dataset, progress: Progress | None = None) -> CheckResult:
    """Check that each record in the files is as it was written, decodes and is finite."""
    checked, total, done = CheckResult(), len(data.records.whole()), 0
    for records in data.records.each_shard():
        checked.findings += _check_files(records)
        try:
            for positions in records.chunks(_CHUNK_BYTES):
                _check_chunk(Dataset(records, data.schema), positions, checked)
                if checked.damaged > _MOST_ERRORS:
                    raise DataError(f"{records.name}: stopped after {_MOST_ERRORS:,} faults")
                if progress:
                    progress(done := done + len(positions), total)
            shard = records.shards[0]
            # Where each record matches the manifest, the sidecar's checksums may be the damage.
            if shard.manifest and shard.manifest.all_match:
                for positions in records.pieces():
                    checked.add_damage(*shard.damage_by_blocks(positions).values())
        except DataError as error:
            checked.add_damage(error)
            checked.add_warning(f"{records.name}: the records after that fault were not checked")
    return checked


def _check_files(records: Records) -> Iterator[Finding]:
    [shard] = records.shards
    if shard.outdated:
        text = f"{shard.path}: {shard.outdated}, and its checksums no longer apply; "
        text += "`caffedb copy` makes new ones"
        yield Finding(text, gist=DAMAGED) if shard.is_miscounted else warning(text)
    elif shard.block_checksums is None and not shard.manifest:
        yield warning(
            f"{shard.path} has no checksums (a usable {SIDECAR_NAME}), so changed pixels, labels "
            "or keys cannot be found; `caffedb copy` adds them"
        )
    for fault in shard.structure_faults():
        yield Finding(f"{shard.file.path}: LMDB's structure: {fault}", gist=DAMAGED)


def _check_chunk(data: Dataset, positions: Indices, checked: CheckResult) -> None:
    faults = replace(data.records, checks_blocks=True).damage(positions)
    checked.add_damage(*faults.values())
    fetched = fetch(data, positions)
    images = fetched.block(range(len(positions)))
    if images is not None and _is_finite(images, data, checked):
        checked.labels.extend(fetched.labels.tolist())
        checked.shapes[images.shape[1:]] = None
        return
    for position in np.delete(positions, list(data.records.damage(positions))).tolist():
        try:
            image, label = _check_record(data, position, checked)
        except DataError as error:
            checked.add_damage(error)
        except MissingExtraError as error:
            checked.add_warning(f"encoded records were not decoded. {error}")
        else:
            checked.labels.append(label)
            checked.shapes[image.shape] = None


def _check_record(data: Dataset, position: int, checked: CheckResult) -> tuple[Array, int]:
    datum, place = data.records.datum(position), data.records.place(position)
    has_header = datum.encoded and format_of(datum.data)
    with located(place):
        if has_header and (text := warning_for_caffe(read_header(datum.data))):
            checked.add_warning(text)
    image, label = read_one(data, position)
    if not _is_finite(image, data, checked) and checked.not_finite < _MOST_ERRORS:
        checked.not_finite += 1
        checked.findings.append(Finding(f"{place}: a value is NaN or infinite", gist=_NOT_FINITE))
    return image, label


def _is_finite(images: Array, data: Dataset, checked: CheckResult) -> bool:
    if images.dtype == np.uint8 or np.isfinite(images).all():
        return True
    is_marked = data.kind.may_lack_values and not np.isinf(images).any()
    checked.lacks_values |= is_marked
    return is_marked
