"""The labels, kinds and shapes of records, found without reading their pixels."""

import numpy as np

from caffedb._format.arrays import Array, Indices, Shape, as_indices
from caffedb._format.encode import RecordKind
from caffedb._format.gather import outline
from caffedb._format.spans import LARGE_BYTES
from caffedb._image.codec import decode_record
from caffedb._image.header import format_of, shape_from_start
from caffedb._store.view import View
from caffedb._util.wording import located
from caffedb.datum import DATUM_STARTS, datum_to_array, is_annotated, parse_datum
from caffedb.errors import DataError

SCAN_BYTES = 4 << 20
_FIRST_LOOK_BYTES = 2048  # With the start of the record, this is still on its first page.
_DATUM_HEAD_BYTES = 64


def scan(
    view: View, positions: Indices, *, whole: bool = False
) -> tuple[Indices, list[RecordKind | None]]:
    """Each record's label and kind (None if encoded). Raises at one that is not valid.

    Of large records only the ends are read, unless the caller has asked for them `whole`.
    """
    if not whole:
        for number, _, own in view.by_shard(positions):
            view.shards[number].file.ask_for_ends(own)
    matched = view.match(positions)
    kinds = [matched.kind if matched else None] * len(positions)
    if matched is None:
        labels, is_plain = np.empty(len(positions), np.int64), np.zeros(len(positions), bool)
    else:
        # Each float's tag is part of the structure. Pixel bytes are not touched.
        checks_tags = matched.kind.is_float and (whole or matched.kind.payload_size < LARGE_BYTES)
        is_plain = matched.images()[1] if checks_tags else matched.is_plain
        labels = matched.labels
        view.check_unchanged(matched.payloads)
    for row in np.flatnonzero(~is_plain).tolist():
        shard, within = view.locate(positions.item(row))
        labels[row], kinds[row] = shard.label_and_kind(within)
    return labels, kinds


def all_labels(view: View) -> Indices:
    chunks = [scan(view, positions)[0] for positions in view.chunks(SCAN_BYTES)]
    return np.concatenate(chunks or [np.empty(0, np.int64)])


def invalid_in(view: View) -> Array:
    """A mask of the records at which `scan` raises."""
    is_invalid = np.zeros(len(view), bool)
    for positions in view.chunks(SCAN_BYTES):
        matched = view.match(positions)
        for position in (positions[~matched.is_plain] if matched else positions).tolist():
            try:
                scan(view, as_indices([position]))
            except DataError:
                is_invalid[position] = True
    return is_invalid


def undecodable_in(view: View) -> Array:
    """Unlike `invalid_in`, this reads whole records, and decodes their files."""
    is_bad = np.zeros(len(view), bool)
    for positions in view.chunks(SCAN_BYTES):
        for position, record in zip(positions.tolist(), view.values(positions), strict=True):
            try:
                datum_to_array(parse_datum(record))
            except DataError:
                is_bad[position] = True
    return is_bad


def labels_and_shapes(view: View, positions: Indices) -> tuple[Indices, list[Shape]]:
    """An encoded record has the shape that a native decode gives."""
    labels, kinds = scan(view, positions)
    return labels, [
        kind.shape if kind else describe_encoded(view, position)[1]
        for position, kind in zip(positions.tolist(), kinds, strict=True)
    ]


def annotated(view: View, positions: Indices) -> list[int]:
    """Which of these valid records are SSD's."""
    values = view.spans(positions)
    others = positions[~np.isin(values.take(values.starts, "u1"), DATUM_STARTS)]
    return [position for position in others.tolist() if is_annotated(view.value(position))]


def describe_encoded(view: View, position: int) -> tuple[str | None, Shape]:
    """The format and the shape. Only what has no JPEG or PNG header to tell them is decoded."""
    shard, within = view.locate(position)
    found = outline(shard.file.view(within))
    file = found[1] if found else shard.datum(within).data
    start = bytes(file[:_FIRST_LOOK_BYTES])
    while (shape := shape_from_start(start)) is None and len(start) < len(file):
        size = 4 * len(start)
        shard.file.ask_for_one(within, _DATUM_HEAD_BYTES + size)
        start = bytes(file[:size])
    shard.file.check_unchanged()
    if shape is None:
        with located(view.place(position)):
            shape = decode_record(start, "native").shape
    return format_of(start), shape
