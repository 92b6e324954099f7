"""Other people's real files."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffedb

from support import assert_same, bgr, lmdb_items


def labels_of(path):
    return [record.label for record in caffedb.Reader(path)]


def test_mnist(samples, cli):
    cli("build", "mnist", samples / "mnist", "db", "--split", "test")
    images, labels = caffedb.Reader("db").read(range(10000))
    assert len(caffedb.Reader("db")) == 10000
    assert images.shape == (10000, 1, 28, 28)
    assert labels[:8].tolist() == [7, 2, 1, 0, 4, 1, 4, 9]


def test_mnist_as_csv(samples, cli):
    cli("build", "mnist", samples / "mnist-10.csv", "csv")
    cli("build", "mnist", samples / "mnist", "idx", "--split", "test", "--limit", 10)
    assert labels_of("csv")[:8] == [7, 2, 1, 0, 4, 1, 4, 9]
    assert lmdb_items("csv") == lmdb_items("idx")


def test_qmnist_labels(samples):
    labels = caffedb.sources.read_idx(samples / "qmnist/qmnist-test-labels-idx2-int.gz")
    assert labels.shape == (60000, 8)
    assert labels.dtype == np.int32
    assert labels[:4, 0].tolist() == [7, 2, 1, 0]


def test_cifar(samples, cli):
    cli.refuses("build", "cifar", samples / "cifar10", "ten", saying=["data_batch_2.bin"])
    cli("build", "cifar", samples / "cifar10", "ten", "--limit", 10)
    assert labels_of("ten") == [6, 9, 9, 4, 1, 1, 2, 7, 8, 3]
    assert caffedb.Reader("ten").class_names[6] == "frog"
    cli("build", "cifar", samples / "cifar100", "hundred", "--coarse")
    assert labels_of("hundred") == [11, 15, 4, 14, 1, 5, 18, 3, 10, 11]


@pytest.mark.parametrize(
    ("name", "shape", "means"),
    [
        ("ilsvrc_2012_mean.binaryproto", (3, 256, 256), [104.01, 116.67, 122.68]),
        ("cifar10.binaryproto", (3, 32, 32), [125.31, 122.95, 113.87]),
    ],
)
def test_means(samples, name, shape, means):
    mean = caffedb.load_mean(samples / "means" / name)
    assert mean.shape == shape
    assert mean.mean(axis=(1, 2), dtype=float) == pytest.approx(means, abs=0.005)


def test_other_forms_of_mean(samples):
    names = ("ilsvrc_2012_mean.npy", "ilsvrc_2012_mean.binaryproto")
    assert_same(*(caffedb.load_mean(samples / "means" / name) for name in names))
    assert caffedb.load_mean(samples / "means/shape-only.binaryproto").shape == (3, 32, 32)


@pytest.mark.parametrize(
    ("name", "count", "shape"), [("padded", 380, (3, 32, 32)), ("terabyte-map", 17, (3, 28, 28))]
)
def test_sound_databases(samples, name, count, shape):
    db = caffedb.Reader(samples / "databases" / name)
    assert [record.image.shape for record in db] == [shape] * count


def test_mean_of_a_database(samples):
    mean = caffedb.compute_mean(samples / "databases/padded")
    assert_same(mean, caffedb.load_mean(samples / "means/padded.binaryproto"))


def test_empty_database(samples, cli):
    assert list(caffedb.Reader(samples / "databases/empty")) == []
    cli.refuses("mean", samples / "databases/empty", "mean.binaryproto", saying=["no records"])


def test_foreign_databases(samples, cli):
    cli.refuses("info", samples / "databases/caffe2", saying=["Caffe2's TensorProtos"])
    cli.refuses("info", samples / "databases/not-datum", saying=["not a Caffe Datum"])


def test_lmdbs_of_image_files(samples, cli):
    bare, ocr = samples / "databases/bare-png", samples / "databases/ocr"
    cli.refuses("copy", bare, "db", saying=["caffedb build images"])
    cli.refuses("build", "images", ocr, "db", saying=["text recognition"])
    cli.refuses("build", "images", bare, "db", saying=["--no-labels"])
    cli("build", "images", bare, "db", "--no-labels")
    assert labels_of("db") == [0, 0]
    for record, (_, file) in zip(caffedb.Reader("db"), lmdb_items(bare), strict=True):
        assert_same(record.image, bgr(np.array(Image.open(io.BytesIO(file)))))


def test_unusual_tiffs(samples, cli):
    planar, twelve = samples / "images/planar-16-bit.tif", samples / "images/12-bit.tif"
    for name, file, options in (("planar", planar, []), ("twelve", twelve, ["--float", "--gray"])):
        Path("list.txt").write_text(f"{file.name} 0\n")
        cli("build", "images", file.parent, name, "--list", "list.txt", *options)
    assert_same(caffedb.Reader("planar")[0].image, bgr(np.array(Image.open(planar))))
    assert_same(caffedb.Reader("twelve")[0].image[0], np.array(Image.open(twelve), np.float32))
