"""What the commands do, as functions."""

import numpy as np
import pytest

import caffedb

from support import assert_same, pixels, write_images

IMAGES, LABELS = pixels(20, 1, 4, 5), np.arange(20) % 2


@pytest.fixture(params=["path", "paths", "reader"])
def database(request):
    if request.param == "paths":
        return [write_images(n, IMAGES[i : i + 10], LABELS[:10]) for n, i in (("a", 0), ("b", 10))]
    if request.param == "path":
        return write_images("db", IMAGES, LABELS)
    return caffedb.Reader(write_images("db", [*IMAGES, *IMAGES], [*LABELS, *LABELS]))[:20]


def test_info(database):
    found = caffedb.info(database)
    assert isinstance(found, caffedb.DatabaseInfo)
    assert found.count == 20
    assert found.label_counts == {0: 10, 1: 10}
    assert found.shapes == {(1, 4, 5): 20}


def test_split(database):
    train, val = caffedb.split(database, "train", "val", val_fraction=0.2)
    assert isinstance(train, caffedb.Report)
    assert train.count == 16
    assert val.count == 4
    assert caffedb.info("val").label_counts == {0: 2, 1: 2}
    found = [record.image.tobytes() for record in caffedb.Reader(["train", "val"])]
    assert sorted(found) == sorted(image.tobytes() for image in IMAGES)


def test_export(database):
    assert caffedb.export(database, "folder") == 20
    assert caffedb.export(database, "all.npz") == 20
    with np.load("all.npz") as arrays:
        assert_same(arrays["images"], IMAGES)


def test_a_mean_file():
    caffedb.save_mean("mean.binaryproto", np.full((1, 2, 2), 7))
    assert caffedb.info("mean.binaryproto") == caffedb.MeanInfo((1, 2, 2), [7])
    assert caffedb.export("mean.binaryproto", "mean.npy") == 1
    assert_same(np.load("mean.npy"), np.full((1, 2, 2), 7, "f4"))
