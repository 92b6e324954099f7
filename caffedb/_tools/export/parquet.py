"""One Parquet file in Hugging Face's form, with the columns `image`, `label` and `key`."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from caffedb._store.keys import escaped
from caffedb._tools.export.images import ImageFile, ImageFiles, refuse_colour_floats
from caffedb._tools.export.job import Export
from caffedb._util.extras import require
from caffedb._util.wording import quoted, some_of, warn

# Readers hold a whole row group in memory, and so does the writer.
_GROUP_ROWS, _GROUP_BYTES = 1000, 16 << 20


def write_parquet(job: Export, path: Path) -> list[str]:
    refuse_colour_floats(job)
    arrow, parquet, files = require("pyarrow"), require("pyarrow.parquet"), ImageFiles(job)
    image = arrow.struct([("bytes", arrow.binary()), ("path", arrow.string())])
    features = {
        "image": {"_type": "Image"},
        "label": _label_feature(job),
        "key": {"dtype": "string", "_type": "Value"},
    }
    schema = arrow.schema(
        [("image", image), ("label", arrow.int64()), ("key", arrow.string())],
        metadata={"huggingface": json.dumps({"info": {"features": features}})},
    )
    options = {"use_dictionary": ["label"], "write_statistics": ["label", "key"]}
    with path.open("wb") as stream, parquet.ParquetWriter(stream, schema, **options) as writer:
        for rows in _row_groups(files):
            writer.write_table(arrow.Table.from_pylist(rows, schema))
    return ["images", job.argument(), "DB", *files.build_options]


def _label_feature(job: Export) -> dict[str, Any]:
    if not (names := job.view.class_names):
        return {"dtype": "int64", "_type": "Value"}
    distinct: dict[str, int] = {}
    for label, name in enumerate(names):
        while name in distinct:
            name += f" ({label})"
        distinct[name] = label
    if renamed := [quoted(name) for name, label in distinct.items() if name != names[label]]:
        warn(
            f"{job.view.name} repeats class names, which the datasets library refuses, so "
            f"{job.out} has {some_of(renamed, 3)} instead"
        )
    return {"names": list(distinct), "_type": "ClassLabel"}


def _row_groups(files: Iterable[ImageFile]) -> Iterator[list[dict[str, Any]]]:
    rows, size = [], 0
    for file in files:
        image = {"bytes": file.content, "path": file.name}
        rows.append({"image": image, "label": file.label, "key": escaped(file.key)})
        size += len(file.content)
        if len(rows) == _GROUP_ROWS or size >= _GROUP_BYTES:
            yield rows
            rows, size = [], 0
    if rows:
        yield rows
