"""The real `datasets` and `webdataset` libraries read our exports."""

import os

import numpy as np
import pytest

import caffedb

from annotations import expected, in_pixels, write_photos, write_voc
from support import assert_same, pixels, require_module

os.environ.update(HF_DATASETS_OFFLINE="1", HF_HUB_OFFLINE="1")  # They are read at import.
datasets, webdataset = require_module("datasets"), require_module("webdataset")

PHOTOS, LABELS = pixels(7, 5, 6, 3), [2, 0, 1, 0, -1, 2, 1]
KEYS = [b"0_a.b/c.d.jpg", b"1", b"2_\xff", "3_é".encode(), b"4 x", b"5", b"6"]


def write(names=("zebra", "é", "ant")):
    with caffedb.Writer("db", class_names=names, channel_order="bgr") as out:
        out.write_batch(PHOTOS.transpose(0, 3, 1, 2)[:, ::-1], LABELS, keys=KEYS)


def parquet_rows():
    caffedb.export("db", "out.parquet")
    return datasets.Dataset.from_parquet("out.parquet", cache_dir="cache")


def test_datasets_reads_parquet():
    write()
    rows = parquet_rows()
    assert rows.features["label"].names == ["zebra", "é", "ant"]
    assert [row["label"] for row in rows] == LABELS
    assert [row["key"] for row in rows][:4] == ["0_a.b/c.d.jpg", "1", "2_\\xff", "3_é"]
    assert_same(np.stack([row["image"] for row in rows]), PHOTOS)


def test_datasets_reads_gray_floats_without_names():
    images = pixels(2, 1, 3, 4) / np.float32(-7)
    caffedb.build(caffedb.sources.arrays(images, [-5, 9], layout="chw"), "db")
    rows = parquet_rows()
    assert [row["label"] for row in rows] == [-5, 9]
    assert_same(np.stack([row["image"] for row in rows]), images[:, 0])


def test_datasets_reads_repeated_names_and_a_label_without_one():
    write(["crane", "crane"])
    with pytest.warns(caffedb.DataWarning, match="repeats class names"):
        rows = parquet_rows()
    assert rows.features["label"].names == ["crane", "crane (1)"]
    assert [row["label"] for row in rows] == LABELS


def test_webdataset_reads_a_tar():
    write()
    caffedb.export("db", "out.tar")
    samples = list(webdataset.WebDataset("out.tar", shardshuffle=False).decode("rgb8"))
    assert [sample["cls"] for sample in samples] == LABELS
    assert_same(np.stack([sample["png"] for sample in samples]), PHOTOS)


def test_datasets_reads_a_tar():
    write()
    caffedb.export("db", "out.tar")
    rows = datasets.load_dataset("webdataset", data_files="out.tar", cache_dir="cache")["train"]
    assert [row["cls"] for row in rows] == LABELS
    assert_same(np.stack([row["png"] for row in rows]), PHOTOS)


def test_datasets_reads_boxes_and_its_own_file_builds_again(cli):
    write_photos()
    cli("build", "images", "images", "db", *write_voc())
    rows = parquet_rows()
    assert (rows[1]["width"], rows[1]["height"], rows[1]["image"].size) == (37, 61, (37, 61))
    assert (rows[1]["objects"]["bbox"], rows[1]["objects"]["category"]) == ([[3, 5, 17, 55]], [2])
    assert rows[2]["objects"]["bbox"] == []
    assert "'cat', 'dog', 'traffic light'" in str(rows.features["objects"])
    rows.to_parquet("theirs.parquet")
    cli("build", "images", "theirs.parquet", "again", "--boxes", "theirs.parquet")
    assert in_pixels("again") == expected()
