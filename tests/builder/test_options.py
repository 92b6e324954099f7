import os
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import assert_holds, assert_same, lmdb_items, write_mnist


@pytest.fixture
def digits(here):
    return write_mnist(here / "in", 1500)


def test_limit_applies_after_a_seeded_shuffle(cli, digits):
    images, labels = digits
    cli("build", "mnist", "in", "first", "--limit", 7)
    assert_holds("first", images[:7], labels[:7])
    order = np.random.RandomState([3, 0, 0, 0]).permutation(1500)
    cli("build", "mnist", "in", "all", "--shuffle", "--seed", 3, "--limit", 9999)
    assert_holds("all", images[order], labels[order])
    cli("build", "mnist", "in", "few", "--shuffle", "--seed", 3, "--limit", 7)
    assert lmdb_items("few") == lmdb_items("all")[:7]


@pytest.mark.parametrize(
    "mean_out", ["new/mean.binaryproto", "out/db/mean.binaryproto", "out/db/m.npy"]
)
def test_the_mean_in_the_same_pass(digits, mean_out):
    calls, source = [], caffedb.sources.mnist("in")
    for limit in (10, 1200):
        report = caffedb.build(
            source,
            "out/db",
            limit=limit,
            mean_out=mean_out,
            overwrite=True,
            progress=lambda *call: calls.append(call),
        )
    expected = digits[0][:1200].mean(axis=0).astype(np.float32)
    assert_same(report.mean, expected)
    assert_same(caffedb.load_mean(mean_out), expected)
    assert report.count == 1200
    assert report.skipped == ()
    assert calls[-1] == (1200, 1200)
    assert os.listdir("out") == ["db"]


@pytest.mark.usefixtures("digits")
def test_outputs_that_exist_or_clash(cli):
    build = ("build", "mnist", "in")
    cli(*build, "db", "--mean-out", "mean")
    cli.refuses(*build, "db", saying=["db already exists", "--overwrite"])
    cli.refuses(*build, "other", "--mean-out", "mean", saying=["mean already exists"])
    cli.refuses(*build, "in", "--overwrite", saying=["overwrite the input"])
    labels = "in/train-labels-idx1-ubyte"
    cli.refuses(
        *build, "other", "--mean-out", labels, "--overwrite", saying=["overwrite the input"]
    )
    cli.refuses(*build, "other", "--mean-out", "other", saying=["overlap"], status=2)
    cli.refuses(*build, "other", "--mean-out", "other/data.mdb", saying=["own files"], status=2)
    cli.refuses(*build, "mean/db", saying=["mean/db", "cannot write"])


def test_an_empty_folder_may_be_the_target(cli, digits):
    Path("db").mkdir()
    cli("build", "mnist", "in", "db")
    assert_holds("db", *digits)


def test_a_source_without_records(cli, here):
    write_mnist(here / "in", 0)
    cli.refuses("build", "mnist", "in", "db", saying=["no images"])
