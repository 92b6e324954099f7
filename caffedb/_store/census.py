"""Counting the shapes, kinds of storage and labels of records."""

from collections import Counter

from caffedb._arrays import Indices
from caffedb._store.table import Table
from caffedb._wire import Shape


class Census:
    def __init__(self) -> None:
        self.count = 0
        self.shapes: Counter[Shape] = Counter()
        self.storage: Counter[str] = Counter()
        self.labels: Counter[int] = Counter()

    def add(self, table: Table, positions: Indices) -> None:
        images, labels = table.block(positions)
        if isinstance(images, list):
            self.shapes.update(image.shape for image in images)
            self.storage.update(image.dtype.name for image in images)
        else:
            self.shapes[images.shape[1:]] += len(images)
            self.storage[images.dtype.name] += len(images)
        self.labels.update(labels.tolist())
        self.count += len(positions)
