import re
from pathlib import Path

import numpy as np
import pytest
from promises.slips import flip

import caffedb

import nets
from support import LISTED, assert_same, lmdb_items, save_image, write_cifar10, write_listed

# Unlike `nets.head`, this has no dropout. Its weights start at zero, so nothing is random.
HEAD = """
layer { name: "score" type: "InnerProduct" bottom: "data" top: "score"
        inner_product_param { num_output: 3 bias_term: false } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "score" bottom: "label" top: "loss" }
"""
SOLVER = """net: "net.prototxt" base_lr: 0.1 lr_policy: "fixed" max_iter: 200 display: 10
solver_mode: CPU snapshot_after_train: false"""


def expected_losses(images, labels):
    """The losses that SOLVER displays for HEAD, by gradient descent in NumPy."""
    inputs = (images.reshape(len(images), -1) - 128.0) * 0.01
    weights, losses = np.zeros((inputs.shape[1], 3)), []
    for step in range(201):
        batch = (4 * step + np.arange(4)) % len(images)
        truth = np.eye(3)[labels[batch]]
        odds = np.exp(inputs[batch] @ weights)
        predicted = odds / odds.sum(axis=1, keepdims=True)
        losses.append(-np.log(predicted[truth == 1]).mean())
        weights -= 0.1 * inputs[batch].T @ (predicted - truth) / 4
    return losses[::10]


def test_caffe_trains_on_a_database_with_checksums_and_leaves_them_valid(caffe, cli):
    images, labels = write_listed(12, size=(4, 4))
    images[np.arange(12), labels] = 255
    for number, image in enumerate(images):
        save_image(f"root/{number}.png", image[::-1].transpose(1, 2, 0))
    cli(*LISTED, "db")
    checksums = Path("db/MANIFEST-1").read_bytes()
    caffe("convert_imageset", "root/", "list.txt", "theirs")
    assert lmdb_items("db") == lmdb_items("theirs")
    read_images, read_labels = caffe.data_layer("db", 12)
    assert_same(read_images, images.astype(np.float32))
    assert_same(read_labels, labels)

    Path("net.prototxt").write_text(nets.data("db", "scale: 0.01 mean_value: 128") + HEAD)
    Path("solver.prototxt").write_text(SOLVER)
    log = caffe("caffe", "train", "--solver=solver.prototxt")
    losses = [float(loss) for loss in re.findall(r"Iteration \d+.*, loss = (\S+)", log)]
    assert losses == pytest.approx(expected_losses(images, labels), rel=0.001)
    assert losses[-1] < 0.05

    assert Path("db/MANIFEST-1").read_bytes() == checksums
    verdict = caffedb.verify("db")
    assert (verdict.count, verdict.errors, verdict.warnings) == (12, [], [])
    flip("db", 7)
    with pytest.raises(caffedb.DataError, match="checksum"):
        caffedb.Reader("db")[7]


def assert_is_known(cli, path, order, rgb):
    assert caffedb.Reader(path).channel_order == order
    assert_same(caffedb.Reader(path, channel_order="rgb")[: len(rgb)].read().images, rgb)
    assert "Warning" not in cli("export", path, "out").err + cli("show", path).err


@pytest.mark.parametrize("flags", [[], ["--encoded", "--encode_type=png"]])
def test_what_convert_imageset_wrote_is_known_to_be_bgr(caffe, cli, flags):
    images, _ = write_listed()
    caffe("convert_imageset", *flags, "root/", "list.txt", "db")
    assert_is_known(cli, "db", "bgr", images[:, ::-1])


def test_what_convert_cifar_data_wrote_is_known_to_be_rgb(caffe, cli, here):
    images, _ = write_cifar10(here / "in", rows=10000)
    caffe("convert_cifar_data", "in", ".", "lmdb")
    assert caffedb.Reader("cifar10_train_lmdb").channel_order == "rgb"
    assert "Warning" not in cli("copy", "cifar10_test_lmdb", "db", "--limit", 6).err
    assert "Warning" not in cli("show", "cifar10_test_lmdb").err
    assert_is_known(cli, "db", "rgb", images[50000:50006])
