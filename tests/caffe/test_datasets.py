import gzip
import re
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import assert_same, lmdb_items, pixels, write_cifar10


def assert_same_as_caffes(caffe, ours, theirs, count):
    items = lmdb_items(ours)
    assert len(items) == count
    assert all(a == b for a, b in zip(items, lmdb_items(theirs), strict=True))
    caffe("compute_image_mean", theirs, "theirs.binaryproto")
    expected = Path("theirs.binaryproto").read_bytes()
    assert Path(ours, "mean.binaryproto").read_bytes() == expected
    caffedb.save_mean("again.binaryproto", caffedb.compute_mean(theirs), overwrite=True)
    assert Path("again.binaryproto").read_bytes() == expected


@pytest.mark.parametrize(
    ("split", "prefix", "count"), [("train", "train", 60000), ("test", "t10k", 10000)]
)
def test_fashion_mnist_is_byte_for_byte_caffes(caffe, fashion, cli, split, prefix, count):
    for name in ("images-idx3", "labels-idx1"):
        Path(name).write_bytes(
            gzip.decompress((fashion / f"{prefix}-{name}-ubyte.gz").read_bytes())
        )
    caffe("convert_mnist_data", "images-idx3", "labels-idx1", "theirs")
    cli("build", "mnist", fashion, "ours", "--split", split, "--mean-out", "ours/mean.binaryproto")
    assert_same_as_caffes(caffe, "ours", "theirs", count)


def test_full_size_cifar_is_byte_for_byte_caffes(caffe, cli, here):
    write_cifar10(here / "in", rows=10000)
    caffe("convert_cifar_data", "in", ".", "lmdb")
    for split, count in (("train", 50000), ("test", 10000)):
        cli(
            "build",
            "cifar",
            "in",
            split,
            "--split",
            split,
            "--mean-out",
            f"{split}/mean.binaryproto",
        )
        assert_same_as_caffes(caffe, split, f"cifar10_{split}_lmdb", count)
    theirs = caffedb.Reader("cifar10_test_lmdb", channel_order="rgb")
    assert_same(theirs[7].image, caffedb.Reader("test")[7].image)


NET = """
layer {{ name: "in" type: "Data" top: "data" top: "label" include {{ phase: TRAIN }} {train} }}
layer {{ name: "in" type: "Data" top: "data" top: "label" include {{ phase: TEST }} {test} }}
layer {{ name: "hidden" type: "InnerProduct" bottom: "data" top: "hidden"
        inner_product_param {{ num_output: 128 weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "relu" type: "ReLU" bottom: "hidden" top: "hidden" }}
layer {{ name: "scores" type: "InnerProduct" bottom: "hidden" top: "scores"
        inner_product_param {{ num_output: 10 weight_filler {{ type: "xavier" }} }} }}
layer {{ name: "loss" type: "SoftmaxWithLoss" bottom: "scores" bottom: "label" top: "loss" }}
layer {{ name: "accuracy" type: "Accuracy" bottom: "scores" bottom: "label" top: "accuracy"
        include {{ phase: TEST }} }}
"""
DATA = """transform_param {{ mean_file: "mean.binaryproto" scale: 0.00390625 }}
data_param {{ source: "{}" backend: LMDB batch_size: 100 }}"""
SOLVER = """net: "net.prototxt" base_lr: 0.02 momentum: 0.9 lr_policy: "fixed" max_iter: 2000
test_iter: 100 test_interval: 2000 snapshot_after_train: false solver_mode: CPU random_seed: 1"""


def test_caffe_trains_on_our_databases(caffe, fashion, cli):
    cli("build", "mnist", fashion, "train", "--mean-out", "mean.binaryproto")
    cli("build", "mnist", fashion, "test", "--split", "test")
    Path("net.prototxt").write_text(
        NET.format(train=DATA.format("train"), test=DATA.format("test"))
    )
    Path("solver.prototxt").write_text(SOLVER)
    log = caffe("caffe", "train", "--solver=solver.prototxt")
    assert float(re.findall(r"accuracy = ([\d.]+)", log)[-1]) > 0.8


def test_caffe_trains_on_its_own_databases_once_we_have_resized_them(caffe, fashion, cli):
    for name, prefix, more in [
        ("train", "train", ["--limit", 20_000, "--mean-out", "mean.binaryproto"]),
        ("test", "t10k", ["--encode", "png"]),
    ]:
        for part in ("images-idx3", "labels-idx1"):
            packed = (fashion / f"{prefix}-{part}-ubyte.gz").read_bytes()
            Path(part).write_bytes(gzip.decompress(packed))
        caffe("convert_mnist_data", "images-idx3", "labels-idx1", f"large_{name}")
        cli("copy", f"large_{name}", name, "--height", 14, "--width", 16, *more)
    assert caffe.data_layer("test", 2)[0].shape == (2, 1, 14, 16)
    layers = {split: DATA.format(split) for split in ("train", "test")}
    Path("net.prototxt").write_text(NET.format(**layers))
    Path("solver.prototxt").write_text(SOLVER)
    log = caffe("caffe", "train", "--solver=solver.prototxt")
    assert float(re.findall(r"accuracy = ([\d.]+)", log)[-1]) > 0.78


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_data_layer_reads_what_writer_wrote(caffe, monkeypatch, dtype):
    monkeypatch.setenv("LMDB_DEFAULT_LIB_VERSION", "1")
    images, labels = pixels(4, 3, 5, 7).astype(dtype), np.array([0, 999, -1, 70000])
    with caffedb.Writer("db") as out:
        out.write_batch(images, labels)
    read_images, read_labels = caffe.data_layer("db", 4)
    assert_same(read_images, images.astype(np.float32))
    assert_same(read_labels, labels)
