"""Finding damage: in LMDB's pages, in each record, and against the checksums."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from caffedb._arrays import Array, Indices
from caffedb._image.header import format_of, read_header
from caffedb._messages import located, quoted
from caffedb._store.checksums import BLOCK_RECORDS, Checksums
from caffedb._store.directory import SIDECAR_NAME
from caffedb._store.lmdb_reader import structure_faults
from caffedb._store.parts import Part
from caffedb._store.table import Table
from caffedb._wire import Shape
from caffedb.errors import DataError, MissingExtraError

Visitor = Callable[[list[bytes], list[int], list[Shape]], None]
"""Given the keys of some records, and the labels and shapes of the sound ones among them."""

_CHUNK_BYTES = 4 << 20
_MOST_ERRORS = 1000


@dataclass
class Findings:
    errors: list[str] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)


def find_damage(table: Table, visit: Visitor = lambda *_: None) -> Findings:
    """Checks all of each database behind the table, whichever rows the table shows."""
    findings = Findings()
    for part in table.parts:
        if part.sidecar_fault:
            findings.errors.append(part.sidecar_fault)
        if part.sidecar is None:
            findings.unchecked.append(
                f"{part.path} has no checksums (a usable {SIDECAR_NAME}), so changed pixels, "
                "labels or keys cannot be found; `caffedb copy` adds them"
            )
        if part.file.path in part.files:  # Not so for LevelDB, which was checked on import.
            faults = structure_faults(part.file.path)
            findings.errors += [f"{part.file.path}: LMDB's structure: {fault}" for fault in faults]
        try:
            _check_records(_alone(table, part), part, findings, visit)
        except DataError as error:
            findings.errors.append(str(error))
            findings.unchecked.append(f"{part.path}: the records after that fault were not checked")
    findings.unchecked = list(dict.fromkeys(findings.unchecked))
    return findings


def checksums_of(table: Table) -> Checksums:
    checksums = Checksums()
    for positions in table.chunks(_CHUNK_BYTES):
        checksums.add(table.keys(positions), table.values(positions))
    return checksums


def _alone(table: Table, part: Part) -> Table:
    rows = range(part.file.count)
    return replace(table, parts=(part,), rows=rows, decode="native", flips_channels=False)


def _check_records(table: Table, part: Part, findings: Findings, visit: Visitor) -> None:
    checksums = Checksums()
    for positions in table.chunks(_CHUNK_BYTES):
        keys = table.keys(positions)
        checksums.add(keys, table.values(positions))
        visit(keys, *_check_chunk(table, part, positions, findings))
        if len(findings.errors) > _MOST_ERRORS:
            raise DataError(f"{part.path}: stopped after {_MOST_ERRORS:,} faults")
    expected = part.sidecar.checksums if part.sidecar else ()
    for block, (stored, found) in enumerate(zip(expected, checksums.digests(), strict=False)):
        if stored != found:
            findings.errors.append(_mismatch(part, block))


def check_block(part: Part, block: int) -> None:
    """Raise if these `BLOCK_RECORDS` records are not those that the sidecar describes."""
    if part.sidecar is None:
        return
    checksums, rows = Checksums(), np.array(_rows_of(part, block), np.int64)
    for piece in np.array_split(
        rows, min(len(rows), part.file.spans(rows).sizes.sum() // _CHUNK_BYTES + 1)
    ):
        checksums.add(part.file.keys(piece), part.file.values(piece))
    if checksums.digests()[0] != part.sidecar.checksums[block]:
        raise DataError(f"{_mismatch(part, block)}; if that was meant, remove {SIDECAR_NAME}")


def _rows_of(part: Part, block: int) -> range:
    return range(part.file.count)[block * BLOCK_RECORDS :][:BLOCK_RECORDS]


def _mismatch(part: Part, block: int) -> str:
    rows = _rows_of(part, block)
    first, last = (quoted(part.file.key(row)) for row in (rows[0], rows[-1]))
    return (
        f"{part.path}: the checksum of keys {first} to {last} (records {rows[0]} to {rows[-1]}) "
        "does not match, so one of them has changed since the build"
    )


def _check_chunk(
    table: Table, part: Part, positions: Indices, findings: Findings
) -> tuple[list[int], list[Shape]]:
    if not table.is_encoded:
        try:
            images, block_labels = table.block(positions)
        except (DataError, MissingExtraError):
            images = []
        if not isinstance(images, list) and _is_finite(images):
            return block_labels.tolist(), [images.shape[1:]] * len(images)
    labels, shapes = [], []
    for position in positions.tolist():
        try:
            image, label = _sound_record(table, part, position)
        except DataError as error:
            findings.errors.append(str(error))
        except MissingExtraError as error:
            findings.unchecked.append(f"encoded records were not decoded. {error}")
        else:
            labels.append(label)
            shapes.append(image.shape)
    return labels, shapes


def _sound_record(table: Table, part: Part, position: int) -> tuple[Array, int]:
    datum = part.datum(position)
    if datum.encoded and format_of(datum.data):
        with located(part.place(position)):
            read_header(datum.data)  # It finds cuts that a decoder may paper over.
    image, label = table.image(part, position)
    if not _is_finite(image):
        raise DataError(f"{part.place(position)}: a value is NaN or infinite")
    return image, label


def _is_finite(images: Array) -> bool:
    return images.dtype == np.uint8 or bool(np.isfinite(images).all())
