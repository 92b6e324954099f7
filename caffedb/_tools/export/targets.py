"""The targets of a pair, for the formats that hold them beside the images."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from caffedb._dataset.pairs import only_repeat_labels
from caffedb._format.arrays import Array
from caffedb._labels.exported import Exported
from caffedb._loading.fetch import fetch
from caffedb._loading.render import images_of
from caffedb._store.scan import SCAN_BYTES, Contents
from caffedb._tools.export.images import ImageFiles
from caffedb._tools.export.job import Export
from caffedb._util.wording import shape_text, some_of
from caffedb.errors import DataError


class Targets:
    """Either `files` or `vectors` gives one for each record."""

    def __init__(self, pair: Export) -> None:
        data = pair.data.served_targets()
        assert data is not None
        self.job = job = replace(
            pair, data=data, contents=Contents(data.records), progress=lambda *_: None
        )
        self.files = ImageFiles(job, are_targets=True) if pair.data.kind.is_picture else None
        shapes = list(job.contents.shapes)
        if self.files is None and len(shapes) > 1:
            listed = some_of(list(map(shape_text, shapes)), 3)
            raise DataError(f"{data.name} has vectors of {listed}; give all one length")
        self.width = math.prod(shapes[0])
        self.exported = Exported(
            replace(data.schema, channel_order=data.channel_order),
            "float32" if "float32" in job.contents.storage else "uint8",
            bool(pair.class_names),
            data.records.is_encoded,
        )

    def vectors(self) -> Iterator[Array]:
        data = self.job.data
        for positions in data.records.chunks(SCAN_BYTES):
            block = np.asarray(images_of(fetch(data, positions)), self.exported.dtype)
            yield from block.reshape(len(positions), -1)


def targets_of(job: Export) -> Targets | None:
    """None also where they only repeat the labels, from which a build makes them again."""
    return None if job.data.targets is None or only_repeat_labels(job.data) else Targets(job)
