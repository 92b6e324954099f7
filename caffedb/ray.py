"""Read and write Caffe databases as Ray Data datasets, on a shared file system."""

import pickle
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.opening import dataset_of
from caffedb._loading.fetch import read_one
from caffedb._loading.render import render_records
from caffedb._util.checks import check_class_names
from caffedb._util.cluster import cannot_see
from caffedb._util.files import StrPath
from caffedb._util.imports import require
from caffedb._util.threads import even_ranges
from caffedb.builder import Report, build
from caffedb.errors import NotFoundError
from caffedb.reader import Database
from caffedb.sources._ray import ray_blocks

_ray_data: Any = require("ray.data")

__all__ = ["read", "write"]

_BLOCK_BYTES = 32 << 20


def read(database: Database, *, override_num_blocks: int | None = None) -> Any:
    """Return a `ray.data.Dataset` of the records, in the database's order.

    database: the records, on a file system that all nodes share. Pass a Reader to choose its
        options or a selection.
    override_num_blocks: the number of ranges that tasks read in parallel. By default Ray chooses.

    The columns are `key` (bytes), `image` (CHW) and `label`. In a database of boxes, `label` has
    each box's class, beside `boxes` (K x 4 fractions) and `difficult`.
    """
    source = _Datasource(dataset_of(database))
    dataset = _ray_data.read_datasource(source, override_num_blocks=override_num_blocks)
    dataset.context.execution_options.preserve_order = True
    return dataset


def write(
    dataset: Any,
    path: StrPath,
    *,
    shards: int | None = None,
    class_names: Iterable[str] | None = None,
    channel_order: str | None = None,
    layout: str | None = None,
    **options: Any,
) -> Report:
    """Write a Ray dataset as a sharded database, which appears whole or not at all.

    dataset: a `ray.data.Dataset` with the columns `image` and `label`, and perhaps `key`. Keys that
        ascend are kept. Otherwise the records are numbered again, as `caffedb copy` does.
    path: the folder of the new database, on a file system that all nodes share.
    shards: the number of shards. By default there is one for each block of the dataset.
    class_names: the name of each label, from label 0 on.
    channel_order: "rgb" or "bgr", to record which order the images have. No image is converted.
    layout: "chw" or "hwc", which says where the images have their channels. Without it they are
        CHW, and one that could be HWC is refused.
    options: other keywords of `caffedb.build`, such as `shuffle` and `overwrite`.
    """
    source, blocks = ray_blocks(dataset, layout, check_class_names(class_names), channel_order)
    count = min(len(source), options.get("limit") or len(source))
    return build(source, path, shards=shards or max(1, min(blocks, count)), ray="auto", **options)


class _Datasource(_ray_data.Datasource):  # type: ignore[misc]
    def __init__(self, data: Dataset) -> None:
        super().__init__()
        # Bytes, so that a worker that cannot open the data fails inside the task, and says why.
        self._pickled, self._count = pickle.dumps(data), len(data)
        self._record_bytes = read_one(data, 0)[0].nbytes + 16 if data else 0

    def get_name(self) -> str:
        return "CaffeDb"

    def estimate_inmemory_data_size(self) -> int:
        return self._count * self._record_bytes

    def get_read_tasks(self, parallelism: int, *_: Any, **__: Any) -> list[Any]:
        def task(span: range) -> Any:
            size = len(span) * self._record_bytes
            metadata = _ray_data.block.BlockMetadata(
                num_rows=len(span), size_bytes=size, input_files=None, exec_stats=None
            )
            return _ray_data.ReadTask(partial(_read_span, self._pickled, span), metadata)

        return [task(span) for span in even_ranges(self._count, parallelism) if span]


def _read_span(pickled: bytes, span: range) -> Iterator[Any]:
    try:
        whole: Dataset = pickle.loads(pickled)
    except NotFoundError as error:
        raise cannot_see("the database", error) from None
    data = whole.subset(slice(span.start, span.stop))
    for positions in data.records.chunks(_BLOCK_BYTES):
        images, labels = render_records(data, positions).unstacked()
        batch = {"key": data.records.keys(positions), "image": _column(images)}
        if data.gives_boxes:
            batch["boxes"] = _column([boxes.corners for boxes in labels])
            batch["label"] = _column([boxes.labels for boxes in labels])
            batch["difficult"] = _column([boxes.difficult for boxes in labels])
        else:
            batch["label"] = _column(labels)
        yield _ray_data.block.BlockAccessor.batch_to_block(batch)


def _column(items: Any) -> Any:
    """Return the items as one array if they have one shape, and otherwise as they are."""
    is_even = not isinstance(items, list) or len({np.shape(item) for item in items}) == 1
    return np.asarray(items) if is_even else items
