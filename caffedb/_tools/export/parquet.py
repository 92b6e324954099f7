"""One Parquet file in Hugging Face's form: `image`, `label` and `key`, and any targets."""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import count, repeat
from pathlib import Path
from typing import Any

from caffedb._labels.exported import PARQUET_KEY
from caffedb._tools.export.boxes import category_names, objects_of
from caffedb._tools.export.images import ImageFile, ImageFiles, refuse_colour_floats
from caffedb._tools.export.job import Export
from caffedb._tools.export.targets import targets_of
from caffedb._util.extras import require
from caffedb._util.wording import escaped, quoted, some_of, warn
from caffedb.errors import DataError

# Readers hold a whole row group in memory, and so does the writer.
_GROUP_ROWS, _GROUP_BYTES = 1000, 16 << 20
_OF_AN_IMAGE = ("image_id", "width", "height")


def write_parquet(job: Export, path: Path) -> list[str]:
    refuse_colour_floats(job)
    arrow, parquet, files = require("pyarrow"), require("pyarrow.parquet"), ImageFiles(job)
    image = arrow.struct([("bytes", arrow.binary()), ("path", arrow.string())])
    features: dict[str, Any] = {
        "image": {"_type": "Image"},
        "label": _class_feature(job, () if job.has_boxes else job.class_names or ()),
        "key": _value("string"),
    }
    fields = [("image", image), ("label", arrow.int64()), ("key", arrow.string())]
    if job.has_boxes:
        features |= _box_features(job)
        types = {
            "id": arrow.int64(),
            "area": arrow.float64(),
            "bbox": arrow.list_(arrow.float64(), 4),
        }
        types |= {"category": arrow.int64(), "difficult": arrow.bool_()}
        fields += [(name, arrow.int64()) for name in _OF_AN_IMAGE]
        fields += [
            ("objects", arrow.struct([(name, arrow.list_(own)) for name, own in types.items()]))
        ]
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
            features[name] = {"feature": _value(dtype), "length": width, "_type": "Sequence"}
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


def _value(dtype: str) -> dict[str, Any]:
    return {"dtype": dtype, "_type": "Value"}


def _class_feature(job: Export, names: Sequence[str]) -> dict[str, Any]:
    if not names:
        return _value("int64")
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


def _box_features(job: Export) -> dict[str, Any]:
    """A Sequence of several fields is stored as a list for each. Every version reads that form."""
    objects = {
        "id": _value("int64"),
        "area": _value("float64"),
        "bbox": {"feature": _value("float64"), "length": 4, "_type": "Sequence"},
        "category": _class_feature(job, category_names(job)),
        "difficult": _value("bool"),
    }
    sizes = dict.fromkeys(_OF_AN_IMAGE, _value("int64"))
    return sizes | {"objects": {"feature": objects, "_type": "Sequence"}}


def _box_cells(job: Export, file: ImageFile, ids: Iterator[int]) -> dict[str, Any]:
    """Hugging Face's categories count from 0, with no background."""
    size, objects = objects_of(job, file)
    columns = {name: [each[name] for each in objects] for name in ("area", "bbox", "difficult")}
    columns["id"] = [next(ids) for _ in objects]
    columns["category"] = [each["label"] - 1 for each in objects]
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
