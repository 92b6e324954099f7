import os
import subprocess
import sys
from pathlib import Path

import pytest

import caffedb

from support import (
    LISTED,
    ROOT,
    assert_holds,
    lmdb_items,
    needs,
    photo,
    require_module,
    save_image,
    write_cifar10,
    write_listed,
    write_mnist,
)

IMAGESET = ("caffe", "convert_imageset")


@pytest.mark.parametrize(
    ("words", "shape"),
    [
        ("--resize_height=8 --resize_width=9 root/ list.txt db", (3, 8, 9)),
        ("root -resize_height 8 list.txt --resize_width 9 db -gray", (1, 8, 9)),
        ("--gray --nogray --resize_height=0 --resize_width=0 root list.txt db", (3, 24, 32)),
        ("--gray=false -shuffle=0 --backend lmdb --logtostderr=1 -- root list.txt db", (3, 24, 32)),
        ("--gray=True --encode_type= --check_size root list.txt db", (1, 24, 32)),
    ],
)
def test_gflags_spellings(cli, words, shape):
    write_listed()
    cli(*IMAGESET, *words.split())
    assert [record.image.shape for record in caffedb.Reader("db")] == [shape] * 6


@pytest.mark.parametrize(
    ("flag", "words"),
    [
        ("--resize_height=8", "both"),
        ("--grey", "unknown flag"),
        ("--gray=maybe", "true or false"),
        ("--resize_width", "needs a value"),
        ("--backend=hdf5", "lmdb"),
        ("--encode_type=gif", "jpg or png"),
        ("extra", "ROOT LIST DB"),
    ],
)
def test_wrong_usage(cli, flag, words):
    write_listed()
    cli.refuses(*IMAGESET, "root", "list.txt", "db", flag, saying=[words], status=2)


def test_what_caffe_would_lose_is_refused(cli, here):
    write_listed()
    save_image("root/3.png", photo(5, 5))
    cli.refuses(*IMAGESET, "--check_size", "root", "list.txt", "db", saying=["3.png is 3x5x5"])
    os.remove("root/3.png")
    cli.refuses(*IMAGESET, "root", "list.txt", "db", saying=["line 4"])
    write_cifar10(here / "in")
    os.remove("in/data_batch_4.bin")
    cli.refuses("caffe", "convert_cifar_data", "in", "out", "lmdb", saying=["data_batch_4.bin"])


SCRIPT = """set -e
GLOG_logtostderr=1 $TOOLS/convert_imageset --resize_height=0 --resize_width=0 --shuffle \
    root/ list.txt images
$TOOLS/convert_mnist_data.bin in/train-images-idx3-ubyte in/train-labels-idx1-ubyte mnist \
    --backend=lmdb
$TOOLS/convert_cifar_data.bin in out lmdb
echo old > mean.binaryproto
$TOOLS/compute_image_mean -backend=lmdb mnist mean.binaryproto
"""


@needs("sh")
def test_a_script_in_caffes_style_runs_with_our_tools_folder(here):
    write_listed()
    digits, (images, labels) = write_mnist(here / "in"), write_cifar10(here / "in")
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    environment = {**os.environ, "TOOLS": str(ROOT / "scripts"), "PATH": path}
    out = subprocess.check_output(["sh", "-c", SCRIPT], env=environment, text=True)
    assert f"mean_value channel [0]: {digits[0].mean():.6g}" in out
    assert_holds("mnist", *digits)
    assert_holds("out/cifar10_train_lmdb", images[:20], labels[:20], 5)
    assert_holds("out/cifar10_test_lmdb", images[20:], labels[20:], 5)
    assert sorted(key[9:] for key in caffedb.Reader("images").keys()) == [
        b"%d.png" % i for i in range(6)
    ]
    assert caffedb.load_mean("mean.binaryproto").shape == (1, 28, 28)


def test_advice_that_caffes_tool_cannot_follow_names_the_command_that_can(cli):
    require_module("cv2")
    write_listed()
    Path("root/2.png").write_bytes(Path("root/2.png").read_bytes()[:60])
    advice = "--skip-bad, which `caffedb build images --list` takes"
    cli.refuses("caffe", "convert_imageset", "root/", "list.txt", "db", saying=[advice])
    cli(*LISTED, "db", "--skip-bad")
    assert len(lmdb_items("db")) == 5


def test_an_error_without_such_advice_names_no_other_command(cli):
    write_listed()
    outcome = cli.refuses("caffe", "convert_imageset", "root/", "no.txt", "db", saying=["no.txt"])
    assert "build images" not in outcome.err
