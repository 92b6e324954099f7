import json
import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffedb

from support import pixels, write_images


def test_info(cli):
    with caffedb.Writer("db", class_names=["cat", "d\x1b[2Jog"], channel_order="bgr") as out:
        out.write_batch(pixels(20, 3, 4, 5), [0] * 5 + [1] * 15)
        out.write(np.zeros((3, 2, 2)), -1, key="z\n")
    assert json.loads(cli("info", "db", "--json").out) == {
        "kind": "database",
        "count": 21,
        "shapes": {"3x4x5": 20, "3x2x2": 1},
        "heights": {"least": 2, "median": 4, "greatest": 4},
        "widths": {"least": 2, "median": 5, "greatest": 5},
        "storage": {"uint8": 20, "float32": 1},
        "labels": {"-1": 1, "0": 5, "1": 15},
        "first_key": "00000000",
        "last_key": "z\n",
        "size": os.path.getsize("db/data.mdb"),
        "class_names": ["cat", "d\x1b[2Jog"],
        "channel_order": "bgr",
        "boxes": None,
        "target_kind": "class",
        "target_names": ["cat", "d\x1b[2Jog"],
        "target_counts": {"-1": 1, "0": 5, "1": 15},
        "label_names": ["cat", "d\x1b[2Jog"],
    }
    lines = [" ".join(line.split()) for line in cli("info", "db/data.mdb").out.splitlines()]
    for line in (
        "records 21",
        "shapes 3x4x5 (20), 3x2x2 (1)",
        "height least 2, median 4, greatest 4",
        "width least 2, median 5, greatest 5",
        r"last key z\n",
        "0 cat 5 ##########",
    ):
        assert line in lines
    assert r"1 d\x1b[2Jog 15 " + "#" * 30 in lines


@pytest.mark.parametrize("heights", [[7], [9, 2], [3, 3, 8, 1], [5, 1, 1, 9, 6], [4, 2, 2, 4]])
def test_the_median_size(heights):
    write_images("db", [pixels(1, height, 2 * height + 1) for height in heights], heights)
    found = caffedb.info("db")
    assert found.heights == (min(heights), np.median(heights), max(heights))
    assert found.widths == tuple(2 * height + 1 for height in found.heights)
    assert caffedb.info(caffedb.Reader("db")[:0]).heights is None


def test_info_of_a_mean(cli):
    caffedb.save_mean("mean", np.arange(8).reshape(2, 2, 2))
    assert cli("info", "mean").out == "mean image     2x2x2\nchannel means  1.50 5.50\n"
    assert json.loads(cli("info", "mean", "--json").out)["channel_means"] == [1.5, 5.5]


@pytest.mark.parametrize("command", ["info", "show", "mean"])
def test_bad_databases(cli, command):
    cli.refuses(command, "nowhere", saying=["nowhere", "no such file"])
    data = Path(write_images("db", pixels(50, 1, 28, 28), range(50)), "data.mdb")
    data.write_bytes(data.read_bytes()[:20000])
    cli.refuses(command, "db", saying=["data.mdb", "cut short"])


def colour_counts(picture):
    return {colour: count for count, colour in picture.convert("RGB").getcolors(1 << 20)}


@pytest.mark.parametrize("dtype", ["u1", "f4"])
@pytest.mark.parametrize(("order", "stored"), [("rgb", [200, 50, 10]), ("bgr", [10, 50, 200])])
def test_the_grid_has_true_colours(cli, order, stored, dtype):
    with caffedb.Writer("db", channel_order=order) as out:
        out.write_batch(np.ones((50, 3, 32, 32), dtype) * np.array(stored, dtype)[:, None, None])
    cli("show", "db", "-o", "new/grid.png")
    with Image.open("new/grid.png") as saved:
        assert saved.tobytes() == caffedb.grid("db").tobytes()
        assert colour_counts(saved)[200, 50, 10] == 40 * 96 * 96
    converted = caffedb.grid(caffedb.Reader("db", channel_order="rgb"), limit=2)
    assert colour_counts(converted)[200, 50, 10] == 2 * 96 * 96


def test_the_grid_is_labelled():
    pictures = set()
    for label, names in ((0, None), (1, None), (1, ["a", "b"]), (1, ["a", "long " * 30])):
        with caffedb.Writer("db", class_names=names, overwrite=True) as out:
            out.write(pixels(28, 28), label)
        pictures.add(caffedb.grid("db").tobytes())
    assert len(pictures) == 4


def test_show_of_a_mean(cli):
    caffedb.save_mean("mean", np.ones((3, 8, 8)) * np.array([10, 50, 200])[:, None, None])
    cli.refuses("show", "mean", saying=["channel order", "--stored-order"])
    assert cli("show", "mean", "--stored-order", "bgr").err == ""
    assert list(colour_counts(Image.open("grid.png"))) == [(200, 50, 10)]
    assert cli("show", "mean", "--channel-order", "rgb").err == ""
    assert list(colour_counts(Image.open("grid.png"))) == [(10, 50, 200)]
    cli.refuses("show", "mean", "-o", "notes.txt", saying=[".png"], status=2)
