"""The labels and kinds of records, found without decoding images."""

from collections import Counter

import numpy as np

from caffedb._format.arrays import Indices, Shape
from caffedb._format.encode import RecordKind
from caffedb._image import jpeg
from caffedb._image.header import format_of
from caffedb._image.jpeg_segments import read_frame
from caffedb._store.view import View
from caffedb._util.options import Progress
from caffedb._util.wording import located
from caffedb.datum import datum_to_array, kind_of

SCAN_BYTES = 4 << 20


def scan(view: View, positions: Indices) -> tuple[Indices, list[RecordKind | None]]:
    """Each record's label and kind (None if encoded). Raises at one that is not valid."""
    matched = view.match(positions)
    kinds = [matched.kind if matched else None] * len(positions)
    if matched is None:
        labels, is_plain = np.empty(len(positions), np.int64), np.zeros(len(positions), bool)
    else:
        # Each float's tag is part of the structure. Pixel bytes are not touched.
        is_plain = matched.images()[1] if matched.kind.is_float else matched.is_plain
        labels = matched.labels
        view.check_unchanged(matched.payloads)
    for row in np.flatnonzero(~is_plain).tolist():
        datum = view.datum(positions.item(row))
        labels[row], kinds[row] = datum.label, kind_of(datum)
    return labels, kinds


def all_labels(view: View) -> Indices:
    chunks = [scan(view, positions)[0] for positions in view.chunks(SCAN_BYTES)]
    return np.concatenate(chunks or [np.empty(0, np.int64)])


class Contents:
    """How many records have each shape, each way of being stored, and each label."""

    def __init__(self, view: View, progress: Progress | None = None) -> None:
        self.shapes: Counter[Shape] = Counter()
        self.storage: Counter[str] = Counter()
        self.labels: Counter[int] = Counter()
        for positions in view.chunks(SCAN_BYTES):
            self._add(view, positions)
            if progress:
                progress(positions.item(-1) + 1, len(view))

    def _add(self, view: View, positions: Indices) -> None:
        labels, kinds = scan(view, positions)
        self.labels.update(labels.tolist())
        for kind, count in Counter(filter(None, kinds)).items():
            self.shapes[kind.shape] += count
            self.storage["float32" if kind.is_float else "uint8"] += count
        for position, own in zip(positions.tolist(), kinds, strict=True):
            if own is None:
                self._add_encoded(view, position)

    def _add_encoded(self, view: View, position: int) -> None:
        datum = view.datum(position)
        kind = format_of(datum.data)
        with located(view.place(position)):
            if kind == "JPEG":  # Its header tells the shape, at a fraction of the cost.
                jpeg.check(datum.data)
                frame = read_frame(datum.data)
                shape: Shape = (1 if frame.channels == 1 else 3, frame.height, frame.width)
            else:
                shape = datum_to_array(datum).shape
        self.shapes[shape] += 1
        self.storage[f"encoded {kind or 'image'}"] += 1
