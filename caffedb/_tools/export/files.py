"""Export to one file: NumPy's .npz, a WebDataset's .tar, or Hugging Face's .parquet."""

import json
import tarfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, repeat
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._labels.exported import PARQUET_KEY
from caffedb._labels.webdataset import CLASSES_MEMBER, TARGETS_MEMBER
from caffedb._loading.fetch import fetch, read_one
from caffedb._loading.render import read_images
from caffedb._store.scan import SCAN_BYTES, all_labels
from caffedb._tools.export.content import (
    Export,
    ImageFile,
    ImageFiles,
    Targets,
    as_npy,
    category_names,
    objects_of,
    refuse_colour_floats,
    targets_of,
)
from caffedb._util.imports import require
from caffedb._util.wording import escaped, quoted, shape_text, some_of, warn
from caffedb.errors import DataError

# The year 2000. A fixed time makes exports repeatable, and GNU tar complains of 0.
_TAR_TIME = 946_684_800
# Readers hold a whole row group in memory, and so does the writer.
_GROUP_ROWS, _GROUP_BYTES = 1000, 16 << 20
_IMAGE_COLUMNS = ("image_id", "width", "height")


def write_npz(job: Export, file: Path) -> list[str]:
    """Write NumPy arrays. The images are streamed, so they need not fit in memory."""
    data = job.data
    if len(job.contents.shapes) > 1 and data.decode == "native":
        raise _mixed_shapes(data.name, list(job.contents.shapes))
    first = read_one(data, 0)[0]
    dtype = np.dtype(np.float32 if "float32" in job.contents.storage else first.dtype)
    header = {"descr": dtype.str, "fortran_order": False, "shape": (len(data), *first.shape)}
    keys = data.records.keys(np.arange(len(data), dtype=np.int64))
    arrays: dict[str, Array] = {"keys": np.array(keys)}
    if data.schema.is_labelled:
        arrays["labels"] = all_labels(data.records)
    if job.class_names:
        arrays["class_names"] = np.array(job.class_names)
    if order := data.channel_order or (data.served_order if data.has_files else None):
        arrays["channel_order"] = np.array(order)
    with zipfile.ZipFile(file, "w") as archive:
        with archive.open("images.npy", "w", force_zip64=True) as member:
            np.lib.format.write_array_header_1_0(member, header)
            member.writelines(_blocks(job, first.shape, dtype))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, array)
    return ["arrays", job.argument(), "DB", "--layout", "chw"]


def _blocks(job: Export, shape: Shape, dtype: np.dtype[Any]) -> Iterator[bytes]:
    data = job.data
    for positions in data.records.chunks(SCAN_BYTES):
        images = read_images(fetch(data, positions))
        # Only decoding tells the shapes that a Reader's `decode` gives.
        for position, image in zip(positions.tolist(), images, strict=True):
            if image.shape != shape:
                raise _mixed_shapes(data.records.place(position), [shape, image.shape])
        block = np.asarray(images)
        if not np.can_cast(block.dtype, dtype):
            raise DataError(f"{data.name} mixes 8-bit and deeper images; export to a folder")
        yield block.astype(dtype, copy=False).tobytes()
        job.progress(positions.item(-1) + 1, len(data))


def _mixed_shapes(place: str, shapes: list[Shape]) -> DataError:
    listed = some_of([shape_text(shape) for shape in shapes], 3)
    return DataError(f"{place}: one array cannot hold {listed}; export to a folder")


def write_tar(job: Export, path: Path) -> list[str]:
    """Write a WebDataset, with `NAME.cls` beside each `NAME.jpg` or `NAME.png`."""
    refuse_colour_floats(job)
    files, targets, suffixes = ImageFiles(job), targets_of(job), set()
    members = _members_of(targets) if targets else None
    # A TarFile would keep every member's header in memory.
    with path.open("wb") as archive:
        if job.class_names:
            _add_member(archive, CLASSES_MEMBER, json.dumps(job.class_names).encode())
        if targets:
            _add_member(archive, TARGETS_MEMBER, targets.exported.as_json())
        for file in files:
            _add_member(archive, file.name, file.content)
            _add_member(archive, f"{file.stem}.cls", b"%d" % file.label)
            if members:
                extension, content = next(members)
                _add_member(archive, f"{file.stem}.{extension}", content)
            suffixes.add(file.suffix)
        archive.write(bytes(2 * tarfile.BLOCKSIZE))
    if len(suffixes) > 1:
        warn(
            f"{job.out}: the images are of several formats, so ask webdataset for "
            f"'{';'.join(sorted(suffixes))}'; the datasets library needs a .parquet file for these"
        )
    return ["images", job.argument(), "DB", *files.build_options]


def _members_of(targets: Targets) -> Iterator[tuple[str, bytes]]:
    """Return the extension and the content of each target's member."""
    if targets.files:
        if not targets.files.has_arrays:
            refuse_colour_floats(targets.job)
        field = targets.exported.field
        return ((f"{field}.{file.suffix}", file.content) for file in targets.files)
    return (("npy", as_npy(vector)) for vector in targets.vectors())


def _add_member(archive: BinaryIO, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size, member.mtime = len(content), _TAR_TIME
    archive.writelines([member.tobuf(), content, bytes(-len(content) % tarfile.BLOCKSIZE)])


def write_parquet(job: Export, path: Path) -> list[str]:
    """Write the columns `image`, `label` and `key`, and any targets, as Hugging Face has them."""
    refuse_colour_floats(job)
    arrow, parquet, files = require("pyarrow"), require("pyarrow.parquet"), ImageFiles(job)
    image = arrow.struct([("bytes", arrow.binary()), ("path", arrow.string())])
    features: dict[str, Any] = {
        "image": {"_type": "Image"},
        "label": _class_feature(job, () if job.has_boxes else job.class_names or ()),
        "key": _value_feature("string"),
    }
    fields = [("image", image), ("label", arrow.int64()), ("key", arrow.string())]
    if job.has_boxes:
        features |= _box_features(job)
        fields += [(name, arrow.int64()) for name in _IMAGE_COLUMNS]
        fields.append(("objects", _objects_type(arrow)))
    metadata: dict[str, str | bytes] = {}
    cells: Iterable[dict[str, Any]] = repeat({})
    if targets := targets_of(job):
        name, metadata[PARQUET_KEY] = targets.exported.field, targets.exported.as_json()
        if targets.files:
            if targets.files.has_arrays:
                raise DataError(
                    f"{targets.job.data.name} has other channels than an image file, and a column "
                    "of images holds only those; export to a plain folder or a .tar file"
                )
            refuse_colour_floats(targets.job)
            features[name], kind = {"_type": "Image"}, image
            cells = ({name: _image_cell(file)} for file in targets.files)
        else:
            dtype, width = targets.exported.dtype, targets.width
            features[name] = _vector_feature(dtype, width)
            kind = arrow.list_(arrow.type_for_alias(dtype), width)
            cells = ({name: vector} for vector in targets.vectors())
        fields.append((name, kind))
    metadata["huggingface"] = json.dumps({"info": {"features": features}})
    schema = arrow.schema(fields, metadata=metadata)
    options = {"use_dictionary": ["label"], "write_statistics": ["label", "key"]}
    with path.open("wb") as stream, parquet.ParquetWriter(stream, schema, **options) as writer:
        for rows in _row_groups(job, files, cells):
            writer.write_table(arrow.Table.from_pylist(rows, schema))
    boxes = ["--boxes", job.argument()] if job.has_boxes else []
    return ["images", job.argument(), "DB", *boxes, *files.build_options]


def _value_feature(dtype: str) -> dict[str, Any]:
    return {"dtype": dtype, "_type": "Value"}


def _vector_feature(dtype: str, length: int) -> dict[str, Any]:
    return {"feature": _value_feature(dtype), "length": length, "_type": "Sequence"}


def _class_feature(job: Export, names: Sequence[str]) -> dict[str, Any]:
    if not names:
        return _value_feature("int64")
    distinct: dict[str, int] = {}
    for label, name in enumerate(names):
        while name in distinct:
            name += f" ({label})"
        distinct[name] = label
    if renamed := [quoted(name) for name, label in distinct.items() if name != names[label]]:
        warn(
            f"{job.data.name} repeats class names, which the datasets library refuses, so "
            f"{job.out} has {some_of(renamed, 3)} instead"
        )
    return {"names": list(distinct), "_type": "ClassLabel"}


def _objects_type(arrow: Any) -> Any:
    types = {"id": arrow.int64(), "area": arrow.float64(), "bbox": arrow.list_(arrow.float64(), 4)}
    types |= {"category": arrow.int64(), "difficult": arrow.bool_()}
    return arrow.struct([(name, arrow.list_(kind)) for name, kind in types.items()])


def _box_features(job: Export) -> dict[str, Any]:
    """Describe the boxes as a Sequence with a list for each field, which every version reads."""
    objects = {
        "id": _value_feature("int64"),
        "area": _value_feature("float64"),
        "bbox": _vector_feature("float64", 4),
        "category": _class_feature(job, category_names(job)),
        "difficult": _value_feature("bool"),
    }
    sizes = dict.fromkeys(_IMAGE_COLUMNS, _value_feature("int64"))
    return sizes | {"objects": {"feature": objects, "_type": "Sequence"}}


def _box_cells(job: Export, file: ImageFile, ids: Iterator[int]) -> dict[str, Any]:
    """Return a row's boxes. Hugging Face's categories count from 0, with no background."""
    size, objects = objects_of(job, file)
    columns = {name: [box[name] for box in objects] for name in ("area", "bbox", "difficult")}
    columns["id"] = [next(ids) for _ in objects]
    columns["category"] = [box["label"] - 1 for box in objects]
    return {"image_id": file.position + 1, **size, "objects": columns}


def _image_cell(file: ImageFile) -> dict[str, Any]:
    return {"bytes": file.content, "path": file.name}


def _row_groups(
    job: Export, files: Iterable[ImageFile], targets: Iterable[dict[str, Any]]
) -> Iterator[list[dict[str, Any]]]:
    rows, size, ids = [], 0, count(1)
    for file, target in zip(files, targets, strict=False):
        row = {"image": _image_cell(file), "label": file.label, "key": escaped(file.key), **target}
        rows.append(row | (_box_cells(job, file, ids) if job.has_boxes else {}))
        size += sum(len(cell["bytes"]) for cell in row.values() if isinstance(cell, dict))
        if len(rows) == _GROUP_ROWS or size >= _GROUP_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
