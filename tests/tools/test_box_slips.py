"""Boxes where they meet other features."""

from pathlib import Path

import numpy as np

import caffedb

from annotations import in_pixels, write_photos, write_text, write_voc
from pairs import write_ssd
from support import pixels


def test_grid_draws_a_batch_with_its_boxes_or_its_positions():
    write_ssd("db", [(pixels(3, 40, 40), [1])] * 2)
    db = caffedb.Reader("db", boxes=True)
    images, boxes, positions = next(iter(db.batches(2, positions=True)))
    as_dicts = [{"boxes": np.array([[0, 0, 40, 40]]), "labels": [1], "difficult": [0]}] * 2

    def drawn(*batch):
        return caffedb.grid(batch, channel_order="bgr").tobytes()

    assert drawn(images, boxes) == drawn(images, boxes, positions) == drawn(images, as_dicts)
    assert drawn(images, boxes) != drawn(images, [caffedb.Boxes([], [])] * 2)


def test_a_label_map_replaces_only_a_label_map(cli):
    write_photos()
    build = "build", "images", "images", "db", *write_voc(), "--labelmap-out"
    cli(*build, "map")
    cli(*build, "map", "--append")
    for option in ("--append", "--overwrite"):
        cli.refuses(*build, "voc/000001.xml", option, saying=["no label map"])
    assert "Nothing was left" in cli(*build, "new map", "--append", "--resume").out
    assert Path("new map").read_bytes() == Path("map").read_bytes()


def test_yolos_numbers_are_those_that_its_file_states(cli):
    write_photos({"a.png": ((8, 8), [])})
    write_text("yolo/a.txt", "1 0.5 0.5 1 1\n")
    write_text("data.yaml", "names:\n  1: cat\n  2: dog\n")
    options = "--boxes", "yolo", "--box-format", "yolo", "--classes", "data.yaml"
    cli("build", "images", "images", "db", *options)
    assert in_pixels("db") == [[("cat", 0, 0, 8, 8)]]
