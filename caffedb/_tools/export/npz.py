"""One .npz file of NumPy arrays."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._loading.fetch import fetch, read_one
from caffedb._loading.render import images_of
from caffedb._store.scan import SCAN_BYTES, all_labels
from caffedb._tools.export.job import Export
from caffedb._util.wording import shape_text, some_of
from caffedb.errors import DataError


def write_npz(job: Export, file: Path) -> list[str]:
    data = job.data
    if len(job.contents.shapes) > 1 and data.decode == "native":
        raise _mixed_shapes(data.name, list(job.contents.shapes))
    first = read_one(data, 0)[0]
    dtype = np.dtype(np.float32 if "float32" in job.contents.storage else first.dtype)
    header = {"descr": dtype.str, "fortran_order": False, "shape": (len(data), *first.shape)}
    others: dict[str, Array] = {
        "keys": np.array(data.records.keys(np.arange(len(data), dtype=np.int64))),
    }
    if data.schema.is_labelled:
        others["labels"] = all_labels(data.records)
    if job.class_names:
        others["class_names"] = np.array(job.class_names)
    if order := data.channel_order or (data.served_order if data.has_files else None):
        others["channel_order"] = np.array(order)
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("images.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            for images in _blocks(job, first.shape):
                if not np.can_cast(images.dtype, dtype):
                    raise DataError(
                        f"{data.name} mixes 8-bit and deeper images; export to a folder"
                    )
                member.write(images.astype(dtype, copy=False).tobytes())
        for name, array in others.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return ["arrays", job.argument(), "DB", "--layout", "chw"]


def _blocks(job: Export, shape: Shape) -> Iterator[Array]:
    data = job.data
    for positions in data.records.chunks(SCAN_BYTES):
        images = images_of(fetch(data, positions))
        # Only decoding tells the shapes that a Reader's `decode` gives.
        for position, image in zip(positions.tolist(), images, strict=True):
            if image.shape != shape:
                raise _mixed_shapes(data.records.place(position), [shape, image.shape])
        yield np.asarray(images)
        job.progress(positions.item(-1) + 1, len(data))


def _mixed_shapes(place: str, shapes: list[Shape]) -> DataError:
    listed = some_of([shape_text(shape) for shape in shapes], 3)
    return DataError(f"{place}: one array cannot hold {listed}; export to a folder")
