"""A split's first shards are missing only if the folder or the pattern would have given them."""

import pytest
from archive_files import image, tar_bytes, write_files

import caffedb
from caffedb import sources


def write_shards(folder):
    shards = {n: tar_bytes({f"{n}.png": image(n), f"{n}.cls": b"1"}) for n in (3, 4)}
    write_files({f"{folder}/sun397-train-00{n}.tar": tar for n, tar in shards.items()})


@pytest.mark.parametrize(
    ("folder", "root"),
    [
        ("in [old]", "in [old]"),
        ("in", "in/sun397*.tar"),
        ("in", "in/*-[0-9][0-9][0-9].tar"),
        ("in", "in/*-00?.tar"),
    ],
)
def test_missing_first_shards_are_refused(folder, root):
    write_shards(folder)
    with pytest.raises(caffedb.DataError, match="lacks sun397-train-000, "):
        caffedb.build(sources.images(root), "db")


@pytest.mark.parametrize(("root", "count"), [("*/sun397-train-003.tar", 1), ("in/*[34].tar", 2)])
def test_a_pattern_that_leaves_them_out_is_built(root, count):
    write_shards("in")
    assert caffedb.build(sources.images(root), "db").count == count
