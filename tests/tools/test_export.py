import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb.proto.datum_pb2 import Datum

from support import assert_same, datum_bytes, photo, pixels, save_image, words_of, write_lmdb

KINDS = {
    "gray": (pixels(4, 1, 5, 6), None),
    "bgr": (pixels(4, 3, 5, 6), "bgr"),
    "rgb": (pixels(4, 3, 5, 6), "rgb"),
    "float gray": (pixels(4, 1, 5, 6) / np.float32(-7), None),
    "float rgb": (pixels(4, 3, 5, 6) / np.float32(7), "rgb"),
}


def export_and_rebuild(cli, folder="my files"):
    command = cli("export", "db", folder).out.split("again: ")[1]
    cli(*words_of(command.replace(" DB", " again"))[1:])  # On Windows, DB is db.
    before, after = caffedb.Reader("db"), caffedb.Reader("again")
    assert [record.label for record in after] == [record.label for record in before]
    for old, new in zip(before, after, strict=True):
        assert_same(new.image, old.image)
    return after


@pytest.mark.parametrize("names", [["a", "b", "c"], ["2", "0", "1"]])
@pytest.mark.parametrize("kind", KINDS)
def test_images_build_the_same_records_again(cli, kind, names):
    images, order = KINDS[kind]
    with caffedb.Writer("db", channel_order=order, class_names=names) as out:
        out.write_batch(images, [2, 0, 1, 0])
    again = export_and_rebuild(cli)
    assert again.channel_order == order
    assert again.class_names == names
    if kind in ("rgb", "bgr"):
        true_colours = images[0, :: 1 if kind == "rgb" else -1].transpose(1, 2, 0)
        assert_same(np.array(Image.open("my files/images/00000000.png")), true_colours)


def test_encoded_records_keep_their_bytes(cli):
    content = save_image("x.jpg", photo()).read_bytes()
    with caffedb.Writer("db") as out:
        out.write_encoded(content, -1, key="00000007_cats/tom.jpeg")
    assert export_and_rebuild(cli).datum(0).data == content
    assert os.listdir("my files/images") == ["00000000_cats_tom.jpg"]


def test_users_text_stays_in_its_place(cli):
    keys = [b"../../up", b"/abs", b"A", b"a", b"a\nb 7", b"\x1b[2J", b"\xff" * 500, b"..", b"CON"]
    names = ["two\nlines", "", "# note", "\x1b[31m", "../x"]
    with caffedb.Writer("db", class_names=names) as out:
        out.write_batch(pixels(9, 1, 2, 2), np.arange(9) % 5, keys=keys)
    assert len(export_and_rebuild(cli).class_names) == 5
    assert sorted(os.listdir()) == ["again", "db", "my files"]
    assert len(os.listdir("my files/images")) == 9
    assert (
        "\x1b"
        not in Path("my files/classes.txt").read_text() + Path("my files/list.txt").read_text()
    )


def test_npz(cli):
    images = pixels(4, 2, 5, 6)
    with caffedb.Writer("db", class_names=["x"]) as out:
        out.write_batch(images, [5, 6, 7, -1])
    cli.refuses("export", "db", "folder", saying=["1 or 3 channels", ".npz"])
    cli("export", "db", "out.npz")
    with np.load("out.npz") as saved:
        assert_same(saved["images"], images)
        assert saved["labels"].tolist() == [5, 6, 7, -1]
        assert saved["keys"][3] == b"00000003"
        assert saved["class_names"][0] == "x"
    cli.refuses("export", "db", "out.npz", saying=["--overwrite"])
    cli.refuses("export", "db", "db", "--overwrite", saying=["overwrite the input"])
    Path("full").mkdir()
    Path("full/mine").touch()
    cli.refuses("export", "db", "full", "--overwrite", saying=["new or empty"])


def test_a_mean(cli):
    mean = pixels(3, 4, 5) + np.float32(0)
    caffedb.save_mean("mean", mean)
    cli("export", "mean", "mean.npy")
    cli("export", "mean", "mean.png", "--channel-order", "bgr")
    assert_same(np.load("mean.npy"), mean)
    assert_same(np.array(Image.open("mean.png")), mean[::-1].transpose(1, 2, 0).astype("u1"))
    cli.refuses("export", "mean.npy", "mean.npy", "--overwrite", saying=["overwrite the input"])


def test_a_recorded_channel_order_is_not_overruled(cli):
    with caffedb.Writer("db", channel_order="bgr") as out:
        out.write(pixels(3, 2, 2))
    cli.refuses("export", "db", "out", "--channel-order", "rgb", saying=["it is bgr"], status=2)


@pytest.mark.parametrize(
    "names",
    [
        ["01", "1", "0"],
        ["1.0", "0", "1"],
        ["1", "0", 'a"b'],
        ["1", "0", "a # b"],
        ["00", "02", "01"],
        ["0", "0", "1"],
        ["cat 0", "dog 1", "bird 2"],
        ["1,a", "2,b", "7,c"],
        ["# a", " b ", ""],
        ["<html>", "two\nlines", "\udcff"],
        ['["a",', '"b",', '"c"]'],
    ],
)
def test_any_class_names_come_back(cli, names):
    with caffedb.Writer("db", class_names=names) as out:
        out.write_batch(pixels(3, 1, 2, 2), [1, 0, 1])
    assert export_and_rebuild(cli).class_names == names


def test_digits_that_name_themselves_keep_caffes_list(cli):
    with caffedb.Writer("db", class_names=["0", "1"]) as out:
        out.write(pixels(1, 2, 2), 1)
    export_and_rebuild(cli)
    assert Path("my files/list.txt").read_text() == "images/00000000.png 1\n"


def test_a_folder_that_looks_like_an_option(cli):
    with caffedb.Writer("db", class_names=["a"]) as out:
        out.write(pixels(1, 2, 2), 0)
    assert export_and_rebuild(cli, "./-x").class_names == ["a"]


def test_unpadded_keys_warn(cli):
    with caffedb.Writer("db") as out:
        out.write_batch(pixels(4, 1, 2, 2), [0] * 4, keys=["0", "1", "10", "2"])
    assert "'10'" in cli("export", "db", "out.npz").err


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_a_cut_image_is_not_exported(cli, suffix):
    file = save_image(f"x.{suffix}", pixels(64, 64, 3)).read_bytes()
    value = Datum(data=file[: len(file) * 3 // 4], encoded=True).SerializeToString()
    cli.refuses("export", write_lmdb("db", [(b"cut", value)]), "out", saying=["'cut'", "cut short"])


@pytest.mark.parametrize("suffix", [".tar.gz", ".tsv"])
def test_the_name_of_another_kind_of_file_is_refused(cli, suffix):
    write_lmdb("db", [(b"a", datum_bytes(pixels(1, 2, 2), 0))])
    cli.refuses("export", "db", f"out{suffix}", saying=[suffix[-3:], "name a folder"], status=2)
    cli("export", "db", "out.v1")
    assert Path("out.v1/list.txt").is_file()
