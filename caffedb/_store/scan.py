"""Find the labels, kinds and shapes of records without reading their pixels."""

from collections import Counter

import numpy as np

from caffedb._format.arrays import Indices, Shape
from caffedb._format.encode import RecordKind
from caffedb._format.gather import parse_ends
from caffedb._format.spans import LARGE_BYTES
from caffedb._image.codec import decode_record
from caffedb._image.header import format_of, shape_from_start
from caffedb._store.checksums import HEAD_BYTES
from caffedb._store.records import Records
from caffedb._util.checks import Progress
from caffedb._util.wording import located
from caffedb.datum import DATUM_STARTS, is_annotated

SCAN_BYTES = 4 << 20
_FIRST_LOOK_BYTES = 2048  # With the start of the record, this is still on its first page.


def scan(
    records: Records, positions: Indices, *, whole: bool = False
) -> tuple[Indices, list[RecordKind | None]]:
    """Return each record's label and kind (None if encoded), and raise at one that is not valid.

    Of large records only the ends are read and checked, unless the caller wants them `whole`.
    """
    if whole or records.stored_bytes < LARGE_BYTES:
        records.check(positions)
    for number, _, within in () if whole else records.by_shard(positions):
        records.shards[number].check_ends(within)
    matched = records.match(positions)
    kinds = [matched.kind if matched else None] * len(positions)
    if matched is None:
        labels, is_plain = np.empty(len(positions), np.int64), np.zeros(len(positions), bool)
    else:
        # Each float's tag is part of the structure. Pixel bytes are not touched.
        checks_tags = matched.kind.is_float and (whole or matched.kind.payload_size < LARGE_BYTES)
        is_plain = matched.images()[1] if checks_tags else matched.is_plain
        labels = matched.labels
        for number, _, _ in records.by_shard(positions):
            records.shards[number].check_unchanged()
    for row in np.flatnonzero(~is_plain).tolist():
        shard, position = records.locate(positions.item(row))
        labels[row], kinds[row] = shard.label_and_kind(position, checked=True)
    return labels, kinds


def all_labels(records: Records) -> Indices:
    """Return the label of each record. Records that are to be fully checked are read whole."""
    whole = records.checks_blocks
    chunks = [scan(records, positions, whole=whole)[0] for positions in records.chunks(SCAN_BYTES)]
    return np.concatenate(chunks or [np.empty(0, np.int64)])


def labels_and_shapes(records: Records, positions: Indices) -> tuple[Indices, list[Shape]]:
    """Return each record's label and shape. An encoded one has the shape of a native decode."""
    labels, kinds = scan(records, positions)
    return labels, [
        kind.shape if kind else _describe_encoded(records, position)[1]
        for position, kind in zip(positions.tolist(), kinds, strict=True)
    ]


class Contents:
    """Contents counts the records by shape, by way of being stored and by label."""

    def __init__(self, records: Records, progress: Progress | None = None) -> None:
        self.shapes: Counter[Shape] = Counter()
        self.storage: Counter[str] = Counter()
        self.labels: Counter[int] = Counter()
        self.raw_kinds: set[RecordKind] = set()
        self.annotated = 0
        for positions in records.chunks(SCAN_BYTES):
            self._add(records, positions)
            if progress:
                progress(positions.item(-1) + 1, len(records))

    def _add(self, records: Records, positions: Indices) -> None:
        labels, kinds = scan(records, positions)
        self.labels.update(labels.tolist())
        values = records.spans(positions)
        unusual = positions[~np.isin(values.take(values.starts, "u1"), DATUM_STARTS)]
        self.annotated += sum(is_annotated(records.value(at)) for at in unusual.tolist())
        for kind, count in Counter(filter(None, kinds)).items():
            self.raw_kinds.add(kind)
            self.shapes[kind.shape] += count
            self.storage["float32" if kind.is_float else "uint8"] += count
        for position, raw_kind in zip(positions.tolist(), kinds, strict=True):
            if raw_kind is None:
                image_format, shape = _describe_encoded(records, position)
                self.shapes[shape] += 1
                self.storage[f"encoded {image_format or 'image'}"] += 1


def _describe_encoded(records: Records, position: int) -> tuple[str | None, Shape]:
    """Return the format and the shape, decoding only a file that has no JPEG or PNG header."""
    shard, within = records.locate(position)
    parsed = parse_ends(shard.file.view(within))
    file = parsed[1] if parsed else shard.datum(within).data
    start = bytes(file[:_FIRST_LOOK_BYTES])
    while (shape := shape_from_start(start)) is None and len(start) < len(file):
        size = 4 * len(start)
        shard.file.prefetch_one(within, HEAD_BYTES + size)
        start = bytes(file[:size])
    shard.file.check_unchanged()
    if shape is None:
        with located(records.place(position)):
            shape = decode_record(start, "native").shape
    return format_of(start), shape
