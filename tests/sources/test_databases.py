import os
from collections import Counter

import numpy as np
import pytest

import caffedb

from support import datum_bytes, lmdb_items, numbered, pixels, write_images, write_lmdb

VALUES = [datum_bytes(image, i) for i, image in enumerate(pixels(40, 1, 2, 2))]
NAMED = [(b"%08d_dir/%d_x.png" % (2 * i, i), value) for i, value in enumerate(VALUES)]


def test_a_plain_copy_keeps_keys_and_decodes_nothing(cli):
    items = [*NAMED, (b"zz", b"\x22\x04junk\x28\x01\x38\x01")]
    write_lmdb("db", items)
    cli("copy", "db", "all")
    cli("copy", "db", "few", "--limit", 3)
    caffedb.build(caffedb.sources.database(caffedb.Reader("db")[5:20:2]), "slice")
    assert [lmdb_items(path) for path in ("all", "few", "slice")] == [
        items,
        items[:3],
        items[5:20:2],
    ]
    cli.refuses("copy", "db", "db", "--overwrite", saying=["overwrite the input"])


def test_shuffling_and_merging_number_afresh(cli):
    write_lmdb("a", NAMED)
    write_lmdb("b", [(b"00007", VALUES[0]), (b"cat.png", VALUES[1])])
    cli("copy", "b", "a", "merged")
    assert lmdb_items("merged")[:3] == [
        (b"00000000", VALUES[0]),
        (b"00000001_cat.png", VALUES[1]),
        (b"00000002_dir/0_x.png", VALUES[0]),
    ]
    cli("copy", "a", "shuffled", "--shuffle")
    order = np.random.RandomState([0, 0, 0, 0]).permutation(40)
    assert lmdb_items("shuffled") == [
        (b"%08d_dir/%d_x.png" % (n, i), VALUES[i]) for n, i in enumerate(order)
    ]


def test_a_bad_record_is_not_copied(cli):
    write_lmdb("db", numbered([*VALUES, b"junk"]))
    cli.refuses("copy", "db", "out", saying=["'00000040'", "not a Caffe Datum"])


@pytest.mark.parametrize(
    ("sizes", "fraction", "expected"),
    [
        ([50, 30, 20], 0.1, [5, 3, 2]),
        ([18, 11, 1], 0.2, [4, 2, 0]),
        ([1, 1, 13, 13], 0.5, [0, 0, 7, 7]),
    ],
)
def test_split(cli, sizes, fraction, expected):
    labels = np.repeat(range(len(sizes)), sizes)
    write_images("db", pixels(len(labels), 1, 2, 2), labels)
    for name, seed in (("a", 1), ("b", 1), ("c", 2)):
        parts = f"{name}/train", f"{name}/val"
        cli("split", "db", *parts, "--val-fraction", fraction, "--seed", seed)
    assert sorted(lmdb_items("a/train") + lmdb_items("a/val")) == lmdb_items("db")
    counts = Counter(record.label for record in caffedb.Reader("a/val"))
    assert [counts[label] for label in range(len(sizes))] == expected
    assert lmdb_items("a/val") == lmdb_items("b/val") != lmdb_items("c/val")


def test_split_makes_both_or_neither(cli):
    write_lmdb("db", NAMED)
    write_lmdb("val", NAMED)
    cli.refuses("split", "db", "train", "val", saying=["val already exists"])
    cli.refuses("split", "db", "x", "x", saying=["overlap"], status=2)
    cli.refuses("split", "db", "x", "y", "--val-fraction", 0.001, saying=["empty"])
    cli.refuses("split", "db", "x", "y", "--val-fraction", 10, saying=["between 0 and 1"], status=2)
    assert sorted(os.listdir()) == ["db", "val"]
