"""The labels, kinds and shapes of records, found without reading their pixels."""

from collections import Counter

import numpy as np

from caffedb._format.arrays import Indices, Shape
from caffedb._format.encode import RecordKind
from caffedb._format.gather import outline
from caffedb._format.spans import LARGE_BYTES
from caffedb._image.codec import decode_record
from caffedb._image.header import format_of, shape_from_start
from caffedb._store.view import View
from caffedb._util.options import Progress
from caffedb._util.wording import located
from caffedb.datum import Boxes, kind_of, parse_boxes, parse_datum
from caffedb.errors import DataError

SCAN_BYTES = 4 << 20
_FIRST_LOOK_BYTES = 2048  # With the start of the record, this is still on its first page.
_DATUM_HEAD_BYTES = 64
_DATUM_STARTS = list(b"\x08\x22")  # The tags of `channels` and `data`. SSD's record has neither.


def scan(
    view: View, positions: Indices, *, whole: bool = False
) -> tuple[Indices, list[RecordKind | None]]:
    """Each record's label and kind (None if encoded). Raises at one that is not valid.

    Of large records only the ends are read, unless the caller wants them `whole`.
    """
    if whole:
        view.expect(positions)
    else:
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


def labels_and_shapes(view: View, positions: Indices) -> tuple[Indices, list[Shape]]:
    """An encoded record has the shape that a native decode gives."""
    labels, kinds = scan(view, positions)
    return labels, [
        kind.shape if kind else _describe_encoded(view, position)[1]
        for position, kind in zip(positions.tolist(), kinds, strict=True)
    ]


def shape_of(value: bytes) -> Shape:
    """Of a record that is not yet in a database."""
    datum = parse_datum(value)
    if kind := kind_of(datum):
        return kind.shape
    return shape_from_start(datum.data) or decode_record(datum.data, "native").shape


def boxes_at(view: View, position: int) -> Boxes | None:
    """Of a valid record. None if it is not SSD's."""
    value = bytes(view.value(position))
    view.check_unchanged_at(position)
    with located(view.place(position)):
        return parse_boxes(value)


def _describe_encoded(view: View, position: int) -> tuple[str | None, Shape]:
    """The format and the shape. Only what has no JPEG or PNG header to tell them is decoded."""
    shard, within = view.locate(position)
    found = outline(shard.file.view(within))
    file = found.payload if found else shard.datum(within).data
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


class Contents:
    """Counts of the records by shape, by way of being stored and by label, and of SSD boxes."""

    def __init__(self, view: View, progress: Progress | None = None) -> None:
        self.shapes: Counter[Shape] = Counter()
        self.storage: Counter[str] = Counter()
        self.labels: Counter[int] = Counter()
        self.raw_kinds: set[RecordKind] = set()
        self.boxes: Counter[int] | None = None
        """How many have each class, if any record is SSD's."""
        self.box_fault: str | None = None
        """Of the first record whose boxes cannot be read. Its image still can."""
        for positions in view.chunks(SCAN_BYTES):
            self._add(view, positions)
            self._add_boxes(view, positions)
            if progress:
                progress(positions.item(-1) + 1, len(view))

    def _add(self, view: View, positions: Indices) -> None:
        labels, kinds = scan(view, positions)
        self.labels.update(labels.tolist())
        for kind, count in Counter(filter(None, kinds)).items():
            self.raw_kinds.add(kind)
            self.shapes[kind.shape] += count
            self.storage["float32" if kind.is_float else "uint8"] += count
        for position, own in zip(positions.tolist(), kinds, strict=True):
            if own is None:
                image_format, shape = _describe_encoded(view, position)
                self.shapes[shape] += 1
                self.storage[f"encoded {image_format or 'image'}"] += 1

    def _add_boxes(self, view: View, positions: Indices) -> None:
        values = view.spans(positions)
        are_plain = np.isin(values.take(values.starts, "u1"), _DATUM_STARTS)
        for position in positions[~are_plain].tolist():
            try:
                if (boxes := boxes_at(view, position)) is None:
                    continue
                labels = boxes.labels.tolist()
            except DataError as error:
                labels, self.box_fault = [], self.box_fault or str(error)
            self.boxes = self.boxes or Counter()
            self.boxes.update(labels)
