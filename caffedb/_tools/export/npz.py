"""One .npz file of NumPy arrays."""

import zipfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._loading.fill import images_of
from caffedb._loading.records import read_one, records_at
from caffedb._store.scan import SCAN_BYTES, all_labels
from caffedb._tools.export.job import Export
from caffedb._util.wording import shape_text, some_of
from caffedb.errors import DataError


def write_npz(job: Export, file: Path) -> list[str]:
    view = job.view
    if len(job.contents.shapes) > 1 and view.decode == "native":
        raise _mixed_shapes(view.name, list(job.contents.shapes))
    first = read_one(view, 0)[0]
    dtype = np.dtype(np.float32 if "float32" in job.contents.storage else first.dtype)
    header = {"descr": dtype.str, "fortran_order": False, "shape": (len(view), *first.shape)}
    others: dict[str, Array] = {
        "labels": all_labels(view),
        "keys": np.array(view.keys(np.arange(len(view), dtype=np.int64))),
    }
    if view.class_names:
        others["class_names"] = np.array(view.class_names)
    if order := _order_to_record(job):
        others["channel_order"] = np.array(order)
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("images.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            for images in _blocks(job, first.shape):
                if not np.can_cast(images.dtype, dtype):
                    raise DataError(
                        f"{view.name} mixes 8-bit and deeper images; export to a folder"
                    )
                member.write(images.astype(dtype, copy=False).tobytes())
        for name, array in others.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return ["arrays", job.argument(), "DB", "--layout", "chw"]


def _order_to_record(job: Export) -> str | None:
    """A guess of BGR is left unsaid, since a new database would be taken for that too."""
    if job.stated_order or job.view.served_order == "rgb":
        return job.view.true_order(job.stated_order)
    return job.view.channel_order


def _blocks(job: Export, shape: Shape) -> Iterator[Array]:
    view = job.view
    for positions in view.chunks(SCAN_BYTES):
        images = images_of(records_at(view, positions))
        # Only decoding tells the shapes that a Reader's `decode` gives.
        for position, image in zip(positions.tolist(), images, strict=True):
            if image.shape != shape:
                raise _mixed_shapes(view.place(position), [shape, image.shape])
        yield np.asarray(images)
        job.progress(positions.item(-1) + 1, len(view))


def _mixed_shapes(place: str, shapes: list[Shape]) -> DataError:
    listed = some_of([shape_text(shape) for shape in shapes], 3)
    return DataError(f"{place}: one array cannot hold {listed}; export to a folder")
