import pickle
from collections import Counter
from itertools import product

import numpy as np
import pytest

import caffedb

from support import assert_same, pixels

IMAGES = pixels(4, 3, 6, 7)


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8"])
def test_arithmetic_on_a_batch_or_one_image(dtype):
    images, mean, std = IMAGES.astype(dtype), np.float32([1.5, 2, 3]), np.float32([7, 8, 9.1])
    expected = ((IMAGES - mean[:, None, None]) / std[:, None, None])[..., 1:5, 1:5]
    transform = caffedb.Transform(train=False, mean=mean, std=std, crop_size=4, mirror=True)
    assert_same(transform(images), expected)
    assert_same(transform(images[2]), expected[2])
    assert transform(images).flags.c_contiguous
    assert_same(
        caffedb.Transform(train=True, mean=2, scale=0.5)(images), (IMAGES - np.float32(2)) / 2
    )
    assert_same(images, IMAGES.astype(dtype))


@pytest.mark.parametrize("through", ["call", "batches"])
def test_every_crop_and_mirror_is_equally_likely(through):
    images = np.broadcast_to(np.arange(20, dtype="u1").reshape(1, 4, 5), (12000, 1, 4, 5))
    transform = caffedb.Transform(train=True, crop_size=3, mirror=True)
    if through == "call":
        out = transform(images, rng=np.random.default_rng(0))
        assert_same(transform(images, rng=0), out)
    else:
        caffedb.build(caffedb.sources.arrays(images, np.zeros(12000)), "db")
        [(out, _)] = caffedb.Reader("db").batches(12000, transform=transform)
    counts = Counter(image.tobytes() for image in out)
    assert len(counts) == 2 * 3 * 2
    assert all(abs(count - 1000) < 130 for count in counts.values())  # Over four sigma.


def test_mirror_without_a_crop_leaves_the_input_alone():
    images = np.repeat(IMAGES[:1], 20, axis=0)
    out = caffedb.Transform(train=True, mirror=True)(images, rng=1)
    assert {x.astype("u1").tobytes() for x in out} == {
        IMAGES[0].tobytes(),
        IMAGES[0, ..., ::-1].tobytes(),
    }
    assert (images == IMAGES[0]).all()


@pytest.mark.parametrize(
    ("mean", "shape"),
    [(np.zeros((3, 4, 4)), "3x4x4"), ([1, 2], "2x1x1"), (np.zeros((6, 7)), "1x6x7")],
)
def test_a_mean_that_does_not_fit_names_both_shapes(mean, shape):
    with pytest.raises(caffedb.DataError, match=f"mean is {shape}, but the image is 3x6x7"):
        caffedb.Transform(train=False, mean=mean, crop_size=4)(IMAGES)


@pytest.mark.parametrize(
    "options", [{"scale": 1, "std": 1}, {"std": 0}, {"crop_size": -1}, {"scale": np.inf}]
)
def test_wrong_options(options):
    with pytest.raises(caffedb.UsageError):
        caffedb.Transform(train=True, **options)


@pytest.mark.parametrize("count", [0, 1, 300])
def test_a_mean_image_on_batches_of_any_length(count):
    images, mean = pixels(count, 3, 6, 7), pixels(3, 6, 7, seed=1) / np.float32(3)
    assert_same(caffedb.Transform(train=False, mean=mean)(images), images - mean)
    augmented = caffedb.Transform(train=True, mean=mean, crop_size=4, mirror=True)(images)
    assert augmented.shape == (count, 3, 4, 4)


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4"])
@pytest.mark.parametrize(
    ("shape", "crop"),
    [((1, 5, 7), 3), ((2, 5, 7), 5), ((3, 9, 7), 6), ((3, 9, 8), 4), ((3, 64, 60), 50)],
)
def test_the_mean_image_is_cropped_and_mirrored_with_each_image(shape, crop, dtype):
    images, mean = pixels(40, *shape).astype(dtype), pixels(*shape, seed=1) / np.float32(3)
    transform = caffedb.Transform(train=True, mean=mean, scale=0.3, crop_size=crop, mirror=True)
    mirrored = set()
    for image, out in zip(images, transform(images, rng=0), strict=True):
        whole = (image.astype("f4") - mean) * np.float32(0.3)
        crops = np.lib.stride_tricks.sliding_window_view(whole, out.shape)
        [step] = [s for s in (1, -1) if (crops == out[..., ::s]).all(axis=(3, 4, 5)).any()]
        mirrored.add(step)
    assert mirrored == {1, -1}


@pytest.mark.parametrize("dtype", ["u1", "?", "i2", ">f4", "f8"])
def test_mirror_on_every_small_shape(dtype):
    transform = caffedb.Transform(train=True, mirror=True)
    for shape in product((1, 2, 3, 8), range(1, 10), range(1, 10)):
        images = pixels(16, *shape).astype(dtype)
        out = transform(images, rng=0)
        same, flipped = ((out == images[..., ::step]).all(axis=(1, 2, 3)) for step in (1, -1))
        assert (same | flipped).all(), shape
        assert same.any() & flipped.any(), shape


class Named(caffedb.Transform):
    def __init__(self, name):
        super().__init__(train=True, mean=9, crop_size=4)
        self.name = name


def test_a_pickle_keeps_a_subclass_and_its_attributes():
    again = pickle.loads(pickle.dumps(Named("mine")))
    assert (type(again), again.name) == (Named, "mine")
    assert_same(again(IMAGES, 1), Named("mine")(IMAGES, 1))
