"""The labels and layouts of records, found without decoding images."""

from collections import Counter

import numpy as np

from caffedb._arrays import Indices
from caffedb._image.header import format_of, read_header
from caffedb._messages import located
from caffedb._rows import Layout, block_labels
from caffedb._store.table import Table, in_order
from caffedb._wire import Shape
from caffedb.datum import datum_to_array, layout_of

SURVEY_BYTES = 4 << 20


def survey(table: Table, positions: Indices) -> tuple[list[int], list[Layout | None]]:
    """Each record's label and layout (None if encoded). Raises at one that is not sound."""
    runs = list(table.by_part(positions))
    labels, layouts = [], []
    for part, _, within in runs:
        plain = block_labels(part.layout, part.file.spans(within)) if part.layout else None
        if plain is not None:
            labels.append(plain.tolist())
            layouts.append([part.layout] * len(within))
        else:
            found = [(datum.label, layout_of(datum)) for datum in map(part.datum, within.tolist())]
            labels.append([label for label, _ in found])
            layouts.append([layout for _, layout in found])
        part.file.check_unchanged()
    return in_order(runs, labels), in_order(runs, layouts)


def all_labels(table: Table) -> Indices:
    chunks = [np.array(survey(table, chunk)[0], np.int64) for chunk in table.chunks(SURVEY_BYTES)]
    return np.concatenate(chunks or [np.empty(0, np.int64)])


class Census:
    def __init__(self) -> None:
        self.count = 0
        self.shapes: Counter[Shape] = Counter()
        self.storage: Counter[str] = Counter()
        self.labels: Counter[int] = Counter()

    def add(self, table: Table, positions: Indices) -> None:
        labels, layouts = survey(table, positions)
        self.count += len(labels)
        self.labels.update(labels)
        for layout, count in Counter(filter(None, layouts)).items():
            self.shapes[layout.shape] += count
            self.storage["float32" if layout.is_float else "uint8"] += count
        for position, own in zip(positions.tolist(), layouts, strict=True):
            if own is None:
                self._add_encoded(table, position)

    def _add_encoded(self, table: Table, position: int) -> None:
        part, within = table.locate(position)
        datum = part.datum(within)
        kind = format_of(datum.data)
        with located(part.place(within)):
            if kind == "JPEG":  # Its header tells the shape, at a fraction of the cost.
                header = read_header(datum.data)
                shape: Shape = (1 if header.mode == "L" else 3, header.height, header.width)
            else:
                shape = datum_to_array(datum).shape
        self.shapes[shape] += 1
        self.storage[f"encoded {kind or 'image'}"] += 1
