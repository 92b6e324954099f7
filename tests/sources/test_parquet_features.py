"""The class names that Hugging Face keeps in a Parquet file."""

import json

import pytest

from caffedb._containers.parquet import ParquetFile

from support import require_module

arrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")

TAG = {"_type": "ClassLabel", "names": ["fog", "road"]}
LISTS = [{"_type": kind, "feature": TAG} for kind in ("List", "Sequence", "LargeList")]


@pytest.mark.parametrize("tags", [*LISTS, [TAG]])
def test_a_list_of_classes_is_told_from_one_class(tags):
    features = {
        "label": {"_type": "ClassLabel", "names": ["cat"]},
        "tags": tags,
        "box": {"_type": "List", "feature": {"_type": "Value", "dtype": "int64"}},
    }
    columns = {"image": [b"x"], "label": [0], "tags": [[0, 1]], "box": [[1, 2]]}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    parquet.write_table(arrow.table(columns, metadata=metadata), "a.parquet")
    table = ParquetFile.open("a.parquet", None)
    assert (table.class_names, table.tag_names) == ({"label": ("cat",)}, {"tags": ("fog", "road")})
