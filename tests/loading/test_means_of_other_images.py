"""A right mean is not taken for a reversed one, though the images have the opposite tint."""

import numpy as np
import pytest

import caffedb
from caffedb import Reader, Transform

from photos import write
from support import assert_same, write_images

CIFAR, IMAGENET = [125.3, 123.0, 113.9], [123.7, 116.3, 103.5]


def flat(colours):
    return np.rint(colours).clip(0, 255).astype("u1")[:, :, None, None].repeat(2, 2).repeat(2, 3)


def assert_subtracts(db, images, mean, given=None):
    transform = Transform(train=False, mean=mean if given is None else given)
    [(actual, _)] = db.batches(len(db), transform=transform)
    assert_same(actual, images - np.float32(mean).reshape(3, 1, 1))


def test_a_training_mean_serves_a_bluish_set_whose_own_reverse_is_refused():
    rng = np.random.RandomState(0)
    brightness, tint = rng.normal(0, 35, (2000, 1)), rng.normal(0, 12, (2000, 3))
    images = flat(np.add([118, 127, 130], brightness + tint))
    db = write("db", images, channel_order="rgb")
    assert_subtracts(db, images, CIFAR)
    with pytest.raises(caffedb.DataError, match="red and blue exchanged"):
        db.batches(9, transform=Transform(train=False, mean=images.mean(axis=(0, 2, 3))[::-1]))


def test_a_training_mean_serves_a_few_images_that_chance_to_have_its_reverse():
    images = flat([[90, 120, 150], [142, 120, 98], [100, 120, 140], [132, 120, 108]])
    assert images.mean(axis=(0, 2, 3)).tolist() == [116, 120, 124]
    assert_subtracts(write("db", images, channel_order="rgb"), images, [124, 120, 116])


def test_caffes_published_mean_serves_bluish_images_of_an_unknown_order():
    images = flat([IMAGENET] * 4)
    write_images("db", images, range(4))
    assert_subtracts(Reader("db"), images, IMAGENET[::-1])


def test_a_databases_own_mean_needs_no_order_though_it_is_like_imagenets():
    images = flat([IMAGENET] * 4)
    write_images("db", images, range(4))
    caffedb.save_mean("mean.npy", mean := caffedb.compute_mean("db"))
    for given in ("mean.npy", mean):
        assert_subtracts(Reader("db"), images, [124, 116, 104], given)
