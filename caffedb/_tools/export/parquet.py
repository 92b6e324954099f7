"""One Parquet file in Hugging Face's form, with the columns `image`, `label` and `key`."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from caffedb._store.keys import escaped
from caffedb._tools.export.images import ImageFile, ImageFiles, refuse_colour_floats
from caffedb._tools.export.job import Export
from caffedb._util.extras import require
from caffedb._util.wording import quoted, warn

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
    """The datasets library refuses names that repeat, or that leave a label other than -1 out."""
    names = job.view.class_names or ()
    repeated = [name for name, count in Counter(names).items() if count > 1]
    unnamed = [label for label in job.contents.labels if not -1 <= label < len(names)]
    if names and not (repeated or unnamed):
        return {"names": names, "_type": "ClassLabel"}
    if names:
        cause = (
            f"two classes are named {quoted(repeated[0])}"
            if repeated
            else f"the label {unnamed[0]} has no name"
        )
        warn(f"{job.view.name}: {cause}, so {job.out} has the labels without their names")
    return {"dtype": "int64", "_type": "Value"}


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
