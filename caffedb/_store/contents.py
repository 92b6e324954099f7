"""What a view holds, counted."""

from collections import Counter

from caffedb._format.arrays import Indices, Shape
from caffedb._format.encode import RecordKind
from caffedb._store.scan import SCAN_BYTES, annotated, describe_encoded, scan
from caffedb._store.targets import boxes_at
from caffedb._store.view import View
from caffedb._util.options import Progress
from caffedb.errors import DataError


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
                image_format, shape = describe_encoded(view, position)
                self.shapes[shape] += 1
                self.storage[f"encoded {image_format or 'image'}"] += 1

    def _add_boxes(self, view: View, positions: Indices) -> None:
        for position in annotated(view, positions):
            try:
                boxes = boxes_at(view, position)
                labels = [] if boxes is None else boxes.labels.tolist()
            except DataError as error:
                labels, self.box_fault = [], self.box_fault or str(error)
            self.boxes = self.boxes or Counter()
            self.boxes.update(labels)
