from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffedb

from support import (
    LISTED,
    assert_same,
    lmdb_items,
    photo,
    pixels,
    require_module,
    save_image,
    write_listed,
)

RESIZES = [
    [],
    ["--resize_height=37", "--resize_width=20"],
    ["--resize_height=90", "--resize_width=111"],
]


def convert_with_both(caffe, cli, flags):
    caffe("convert_imageset", *flags, "root/", "list.txt", "theirs")
    cli("caffe", "convert_imageset", *flags, "root/", "list.txt", "ours")


@pytest.mark.parametrize("gray", [[], ["--gray"]])
@pytest.mark.parametrize("resize", RESIZES)
def test_png_and_gray_jpeg_are_byte_for_byte_caffes(caffe, cli, resize, gray):
    files = {
        "rgb.png": pixels(50, 70, 3),
        "half.png": pixels(74, 40, 3),
        "with space/alpha.png": pixels(50, 70, 4),
        "gray.png": pixels(31, 17),
        "palette.png": Image.fromarray(photo()).quantize(9),
        "deep.png": pixels(20, 40).view("u2"),
        "gray.jpg": pixels(50, 70),
    }
    for name, image in files.items():
        save_image(f"root/{name}", image)
    Path("list.txt").write_text("".join(f"{name} {i * 100}\n" for i, name in enumerate(files)))
    convert_with_both(caffe, cli, resize + gray)
    assert len(lmdb_items("ours")) == len(files)
    assert lmdb_items("ours") == lmdb_items("theirs")


@pytest.mark.parametrize("resize", RESIZES)
def test_colour_jpeg_is_within_a_level(caffe, cli, resize):
    write_listed(6, "jpg", (375, 500))
    convert_with_both(caffe, cli, resize)
    ours, theirs = (caffedb.Reader(path) for path in ("ours", "theirs"))
    assert ours.keys() == theirs.keys()
    assert np.abs(ours.read(range(6)).images - theirs.read(range(6)).images.astype(int)).mean() < 1


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_kept_files_are_byte_for_byte_caffes(caffe, cli, suffix):
    write_listed(6, suffix)
    convert_with_both(caffe, cli, ["--encoded"])
    assert lmdb_items("ours") == lmdb_items("theirs")


@pytest.mark.parametrize(
    "options",
    [[], ["--encode", "png"], ["--encode", "keep"], ["--float"], ["--backend", "leveldb"]],
)
def test_data_layer_reads_ours(caffe, cli, options):
    backend = "LEVELDB" if "leveldb" in options and require_module("plyvel") else "LMDB"
    images, labels = write_listed(12, size=(400, 500))  # Enough for LevelDB to write tables.
    cli(*LISTED, "db", *options)
    read_images, read_labels = caffe.data_layer("db", 12, backend=backend)
    assert_same(read_images, images.astype(np.float32))
    assert_same(read_labels, labels)


def test_data_layer_reads_our_labels(caffe, cli):
    write_listed(2)
    Path("list.txt").write_text("0.png 1 0.5 -2\n1.png 0 1e3 7\n")
    cli(*LISTED, "db", "--labels-out", "labels")
    expected = np.float32([[1, 0.5, -2], [0, 1000, 7]]).reshape(2, 3, 1, 1)
    assert_same(caffe.data_layer("labels", 2)[0], expected)


@pytest.mark.parametrize("flag", ["--noencoded", "--encoded", "--backend=leveldb"])
def test_we_read_caffes(caffe, flag):
    backend = [flag] if "leveldb" in flag and require_module("plyvel") else []
    images, labels = write_listed(12, size=(400, 500))
    caffe("convert_imageset", flag, "root/", "list.txt", "db")
    batch = caffedb.Reader("db").read(range(12))
    assert_same(batch.images, images)
    assert_same(batch.labels, labels)
    mean = caffedb.compute_mean("db")
    caffe("compute_image_mean", *backend, "db", "mean")
    assert_same(mean, caffedb.load_mean("mean"))
