"""Looking at a detection database, checking it, and exporting it."""

import json
from pathlib import Path

import numpy as np
import pytest

import caffedb
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum

from annotations import CLASSES, IMAGES, voc, write_photos, write_text, write_voc
from support import lmdb_items, numbered, require_module, words_of, write_images, write_lmdb


@pytest.fixture(autouse=True)
def database(here, cli):
    write_photos()
    write_voc()
    write_text(
        "voc/000002.xml", voc([("traffic light", 3.3, 5, 20, 60)], more="<difficult>1</difficult>")
    )
    cli("build", "images", "images", "db", "--boxes", "voc", "--labelmap-out", "map")


def test_info_ls_and_label_use_the_names(cli):
    assert "3 traffic light 2" in " ".join(cli("info", "db").out.split())
    cells = [line.split("\t")[3] for line in cli("ls", "db").out.splitlines()]
    assert cells == ["2 dog, 1 cat", "1 traffic light", "no boxes", "1 cat, 1 traffic light"]
    for label, positions in (("cat", "03"), ("3", "13"), ("-1", "0123")):
        assert [line[0] for line in cli("ls", "db", f"--label={label}").out.splitlines()] == [
            *positions
        ]
    cli("copy", "db", "dogs", "--label", "dog")
    assert lmdb_items("dogs") == lmdb_items("db")[:1]


def with_first_box(change):
    values = [value for _, value in lmdb_items("db")]
    record = AnnotatedDatum.FromString(values[0])
    change(record.annotation_group[0])
    return write_lmdb("changed", numbered([values[1], record.SerializeToString()]))


@pytest.mark.parametrize(("xmax", "words"), [(0, "reversed"), (np.nan, "not all numbers")])
def test_verify_reports_corners_that_are_no_box(cli, xmax, words):
    assert caffedb.verify("db").ok
    path = with_first_box(lambda group: setattr(group.annotation[1].bbox, "xmax", xmax))
    outcome = cli.run("verify", path)
    assert (outcome.status, "some of its boxes are wrong" in outcome.out) == (1, True)
    assert f"'00000001': the corners of box 1 are {words}" in outcome.err
    cli.refuses("export", path, "out", "--stored-order", "bgr", saying=["00000001", words])


def test_an_annotation_without_a_box_loses_no_other(cli):
    def change(group):
        group.annotation[0].ClearField("bbox")
        group.annotation[1].bbox.xmin, group.annotation[1].bbox.xmax = -0.1, 1.2

    path = with_first_box(change)
    with pytest.warns(caffedb.DataWarning, match="without a box"):
        boxes = caffedb.Reader(path).boxes(1)
    assert boxes.labels.tolist() == [2, 1]
    assert boxes.corners[0, ::2].tolist() == np.float32([-0.1, 1.2]).tolist()
    assert "without a box, which are left out (1, the first in" in cli("verify", path).err


def test_verify_warns_of_the_class_on_which_ssd_aborts(cli):
    path = with_first_box(lambda group: setattr(group, "group_label", 0))
    assert "class is below 1, on which SSD aborts (2, " in cli("verify", path).err


def net(source="db", label_map="map", classes=4, resize="resize_param { height: 30 width: 30 }"):
    text = f"""layer {{ name: "in" type: "AnnotatedData" top: "data" top: "label"
        transform_param {{ mirror: true {resize} emit_constraint {{ emit_type: CENTER }} }}
        data_param {{ source: "{source}" batch_size: 2 backend: LMDB }}
        annotated_data_param {{ batch_sampler {{ }} label_map_file: "{label_map}" }} }}
    layer {{ name: "loss" type: "MultiBoxLoss" bottom: "label" top: "loss"
        multibox_loss_param {{ loc_loss_type: SMOOTH_L1 num_classes: {classes} }} }}"""
    return write_text("train.prototxt", text)


def test_a_net_that_agrees(cli):
    outcome = cli("verify", net())
    assert (outcome.err, "agrees with its data: 4 records" in outcome.out) == ("", True)
    assert "num_classes of 21, but there are 4" in cli("verify", net(classes=21)).err


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"source": "gone"}, "the source 'gone' does not exist"),
        ({"source": "plain"}, "plain has no boxes"),
        ({"label_map": "gone"}, "the label_map_file 'gone' does not exist"),
        ({"label_map": "voc/000001.xml"}, "no label map"),
        ({"label_map": "short"}, "class 3, which short lacks"),
        ({"label_map": "swapped"}, "the label 1 is 'cat' in db, but 'dog' in swapped"),
        ({"classes": 3}, "num_classes of 3; with the background, it needs 4"),
        ({"classes": "4 background_label_id: 2"}, "takes for the background"),
        ({"resize": ""}, "mixed sizes"),
    ],
)
def test_a_net_that_does_not(settings, words):
    write_images("plain", np.zeros((2, 3, 8, 8), "u1"), [0, 1])
    text = Path("map").read_text()
    write_text("short", text[: text.rindex("item")])
    write_text("swapped", text.replace("cat", "x").replace("dog", "cat").replace('"x"', '"dog"'))
    [error] = caffedb.verify(net(**settings)).errors
    assert words in error


@pytest.mark.parametrize("out", ["out", "out.parquet"])
@pytest.mark.parametrize(
    "options",
    [
        [],
        ["--encode", "jpg", "--short-side", 23],
        ["--height", 21, "--width", 33, "--resize-mode", "pad", "--classes", "gaps"],
    ],
)
def test_an_export_builds_back_to_the_same_records(cli, out, options):
    if out != "out":
        require_module("pyarrow")
    write_text(
        "gaps", "".join(f'item {{ name: "{n}" label: {9 - 3 * i} }}' for i, n in enumerate(CLASSES))
    )
    cli("build", "images", "images", "db", "--boxes", "voc", "--overwrite", *options)
    outcome = cli("export", "db", out)
    assert outcome.err == ""
    command = words_of(outcome.out.partition("again: caffedb ")[2])
    assert cli(*["again" if word == "DB" else word for word in command]).err == ""
    assert [value for _, value in lmdb_items("again")] == [value for _, value in lmdb_items("db")]
    used = [9, 6, 3] if "gaps" in options else [1, 2, 3]
    assert [caffedb.Reader("again").class_names[label] for label in used] == CLASSES


def test_pycocotools_loads_the_folder(cli):
    cli("export", "db", "out")
    content = json.loads(Path("out/annotations.json").read_text())
    assert content["annotations"][3]["bbox"] == [3.3, 5, 16.7, 55]
    loaded = require_module("pycocotools.coco").COCO("out/annotations.json")
    assert [category["name"] for category in loaded.loadCats([1, 2, 3])] == CLASSES
    for image, (size, objects) in zip(
        loaded.loadImgs(loaded.getImgIds()), IMAGES.values(), strict=True
    ):
        assert (image["height"], image["width"]) == size
        assert Path("out", image["file_name"]).is_file()
        assert len(loaded.getAnnIds(image["id"])) == len(objects)
    [crowd] = loaded.loadAnns(loaded.getAnnIds(iscrowd=True))
    assert (crowd["category_id"], crowd["area"]) == (3, 918.5)
