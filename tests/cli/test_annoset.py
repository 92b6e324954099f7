"""convert_annoset, against the output of SSD's own."""

import os
from pathlib import Path

import cv2
import numpy as np
import pytest

import caffedb
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum

from annotations import IMAGES, expected, in_pixels, write_photos, write_text, write_voc
from support import assert_same, lmdb_items, require

TOOL = ["caffe", "convert_annoset"]
DETECTION = [*TOOL, "--anno_type=detection", "--label_map_file=map"]
ENCODED = ["--encoded", "--encode_type=png"]


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("xml-raw", ["--resize_height=20", "--resize_width=30"]),
        *((f"{kind}-encoded", ENCODED) for kind in ("xml", "json", "txt")),
    ],
)
def test_the_keys_and_bytes_are_the_real_tools(cli, name, flags):
    require(os.environ.get("CAFFEDB_SAMPLES"), "the samples: set CAFFEDB_SAMPLES")
    ssd, kind = Path(os.environ["CAFFEDB_SAMPLES"], "ssd"), name.partition("-")[0]
    flags = [*flags, f"--label_type={kind}", f"--label_map_file={ssd / 'labelmap.prototxt'}"]
    cli(*TOOL, "--anno_type=detection", *flags, f"{ssd}/", ssd / f"{kind}.list", "db")
    assert lmdb_items("db") == lmdb_items(ssd / name)


@pytest.fixture
def listed(cli):
    write_photos()
    cli("build", "images", "images", "own", *write_voc(), "--labelmap-out", "map")
    write_text("list", "".join(f"images/{name} voc/{name[:-4]}.xml\n" for name in IMAGES))


def test_the_flags_of_ssds_own_script(cli, listed):
    flags = "--label_type=xml --check_label=True --min_dim=0 --max_dim=0 --resize_height=0 "
    flags += "--resize_width=0 --backend=lmdb --shuffle=False --check_size=False --encode_type=jpg "
    assert (
        cli(*DETECTION, *(flags + "--encoded=True --gray=False").split(), "./", "list", "db").err
        == ""
    )
    assert in_pixels("db") == expected()


@pytest.mark.parametrize(
    ("least", "most", "size"),
    [(75, 0, (75, 150)), (75, 120, (60, 120)), (20, 0, (50, 100)), (0, 50, (25, 50))],
)
def test_min_dim_and_max_dim(cli, listed, least, most, size):
    cli(*DETECTION, f"--min_dim={least}", f"--max_dim={most}", "./", "list", "db")
    db, scale = caffedb.Reader("db"), float(np.float32(size[0] / 50))
    scaled = cv2.resize(cv2.imread("images/000001.png"), None, fx=scale, fy=scale)
    assert scaled.shape[:2] == size
    assert_same(db[0].image, scaled.transpose(2, 0, 1))
    assert_same(db.boxes(0).corners, caffedb.Reader("own").boxes(0).corners)


def test_classification_gives_a_record_with_no_type(cli, listed):
    cli(*TOOL, *ENCODED, "images/", write_text("labels", "000002.png 7\n"), "db")
    record = AnnotatedDatum.FromString(lmdb_items("db")[0][1])
    assert [field.name for field, _ in record.ListFields()] == ["datum"]
    assert (record.datum.label, record.datum.height, record.datum.encoded) == (7, 61, True)
    assert (caffedb.Reader("db").target_kind, caffedb.Reader("db")[0].label) == ("class", 7)


def test_where_it_stops(cli, listed):
    write_text("labels", "images/000002.png 7\n")
    write_text("twice", Path("map").read_text() + 'item { name: "cat" label: 9 }')
    for arguments, words, status in (
        ([*TOOL, "./", "list"], "--anno_type=detection", 1),
        ([*DETECTION, "./", "labels"], "has a label", 1),
        ([*DETECTION[:3], "./", "list"], "needs --label_map_file", 2),
        ([*DETECTION, "--label_map_file=labels", "./", "list"], "no label map", 1),
        ([*DETECTION, "--label_map_file=twice", "--check_label", "./", "list"], "'cat' twice", 1),
        ([*DETECTION, "--label_type=yolo", "./", "list"], "--label_type must be", 2),
        ([*DETECTION, "--min_dim=9", "--resize_height=9", "./", "list"], "would ignore", 2),
    ):
        cli.refuses(*arguments, "db", saying=[words], status=status)
    os.remove("voc/000003.xml")
    cli.refuses(*DETECTION, "./", "list", "db", saying=["000003.xml is missing"])


def test_a_corner_is_divided_in_float32(cli, listed):
    lefts = np.arange(1, 300) / 10
    write_text("a.txt", "".join(f"1 {left} 1 40 9\n" for left in lefts))
    cli(*DETECTION, "--label_type=txt", "./", write_text("one", "images/000002.png a.txt"), "db")
    assert_same(caffedb.Reader("db").boxes(0).corners[:, 0], lefts.astype("f4") / np.float32(37))
