"""Padding, rectangular crops and exact sizes, against NumPy's padding and Pillow's scaling."""

import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb import Transform

from photos import box_in, encoded, epoch, gap, ramp, textured, write
from support import assert_same, pixels

STORED = {
    "small": lambda image: image,
    "float": lambda image: image.astype("f4"),
    "PNG": lambda image: encoded(np.ascontiguousarray(image[::-1].transpose(1, 2, 0)), "PNG"),
}


def pad(images, padding, value=0):
    sides = [(0, 0)] * (images.ndim - 2) + [(padding, padding)] * 2
    return np.pad(images, sides, constant_values=value)


def window_of(whole, part):
    """The top, the left and the step across at which a CHW part lies."""
    views = np.lib.stride_tricks.sliding_window_view(whole, part.shape)[0]
    [found] = [
        (top, left, step)
        for step in (1, -1)
        for top, left in np.argwhere((views == part[:, :, ::step]).all(axis=(2, 3, 4))).tolist()
    ]
    return found


@pytest.mark.parametrize("storage", STORED)
@pytest.mark.parametrize(
    ("frame", "crop"), [((6, 7), (6, 7)), ((6, 7), (8, 5)), ((80, 81), (82, 80))]
)
def test_pad_and_crop(storage, frame, crop):
    image = pixels(3, *frame) | 1
    write("images", [STORED[storage](image)] * 500)
    write("masks", [image[1] // 2] * 500)
    transform = Transform(train=True, padding=1, crop_size=crop, mirror=True, mean=[1, 2, 3])
    [(images, masks)] = caffedb.Reader("images", targets="masks").batches(500, transform=transform)
    images += np.float32([1, 2, 3])[:, None, None]
    assert_same(masks, np.where(images[:, 1] == 0, 255, images[:, 1] // 2).astype("u1"))
    tops, lefts = (range(side + 3 - cropped) for side, cropped in zip(frame, crop, strict=True))
    every = {(top, left, step) for top in tops for left in lefts for step in (1, -1)}
    assert {window_of(pad(image, 1), part) for part in images} == every


@pytest.mark.parametrize("storage", STORED)
def test_padding_outside_training(storage):
    images = pixels(20, 3, 5, 8)
    db = write("db", map(STORED[storage], images))
    assert_same(epoch(db, Transform(train=False, padding=3)), pad(images, 3).astype("f4"))
    centre = Transform(train=False, padding=3, crop_size=(8, 5))
    assert_same(epoch(db, centre), pad(images, 3)[:, :, 1:9, 4:9].astype("f4"))
    assert_same(centre(images), epoch(db, centre))


@pytest.mark.parametrize("size", [1, 40])
@pytest.mark.parametrize("side", [8, 300])
def test_a_mean_image_is_padded_and_moved_with_its_images(size, side):
    images, mean = pixels(40, 3, side, side + 1), pixels(3, side, side + 1, seed=1) / np.float32(3)
    settings = {"train": True, "padding": 2, "crop_size": (side, side - 1), "mirror": True}
    expected = epoch(write("less", images - mean), Transform(**settings))
    assert_same(epoch(write("db", images), Transform(**settings, mean=mean), size), expected)


@pytest.mark.parametrize("storage", ["PNG", "raw"])
def test_a_crop_that_lies_wholly_in_the_padding(storage):
    image = np.full((3, 2, 2), 9, "u1")
    db = write("db", [STORED["PNG"](image) if storage == "PNG" else image] * 200)
    write("masks", [image[0]] * 200)
    for scaling in ({}, {"resize": 4}):
        transform = Transform(train=True, padding=6, crop_size=4, mirror=True, **scaling)
        [(images, masks)] = caffedb.Reader("db", targets="masks").batches(
            200, seed=0, transform=transform
        )
        assert set(np.unique(images)) == {0, 9}
        assert not images[images.reshape(200, -1).max(axis=1).argmin()].any()
        assert_same(masks, np.where(images[:, 0] == 9, 9, 255).astype("u1"))
        assert_same(epoch(db, transform, 1), images)


@pytest.mark.parametrize("frame", [(50, 70), (900, 400)])
def test_an_exact_size_and_then_padding(frame):
    file = encoded(textured(*frame))
    db = write("db", [file] * 3)
    resized = Image.fromarray(db[0].image.transpose(1, 2, 0)).resize(
        (60, 36), Image.Resampling.BILINEAR
    )
    assert gap(epoch(db, Transform(train=True, resize=(36, 60)))[0], resized) < 0.5
    [image, *_] = epoch(db, Transform(train=False, resize=[36, 60], padding=4, crop_size=(40, 50)))
    assert not image[:, :2].any()
    assert not image[:, 38:].any()
    assert gap(image[:, 2:38], resized.crop((5, 0, 55, 36))) < 0.5


@pytest.mark.parametrize("area", [(0.5, 1), (0.01, 0.1)])
@pytest.mark.parametrize("how", ["bilinear", "bicubic"])
def test_a_padded_random_box_is_that_of_a_padded_image(area, how):
    image, mask = pixels(3, 30, 40), pixels(1, 30, 40) // 2
    settings = {"crop_area": area, "crop_size": 24, "mirror": True, "interpolation": how}
    results = []
    for before, after in ((10, 0), (0, 10)):
        write("images", [pad(image, before)] * 100)
        write("masks", [pad(mask, before, 255)] * 100)
        transform = Transform(train=True, padding=after, **settings)
        results += caffedb.Reader("images", targets="masks").batches(
            100, seed=0, transform=transform
        )
    (expected, expected_masks), (actual, masks) = results
    assert np.abs(actual - expected).max() <= 1
    assert_same(masks, expected_masks)


def test_a_rectangular_crop_shows_the_box_that_a_square_would():
    db = write("db", [ramp(60, 80)] * 20)
    square, tall = (
        epoch(db, Transform(train=True, crop_area=(0.3, 1), crop_size=size, mirror=True))
        for size in (32, (64, 32))
    )
    halved = (tall[:, :, 0::2] + tall[:, :, 1::2]) / 2
    assert list(map(box_in, halved)) == list(map(box_in, square))
    colour = write("colour", [pixels(3, 60, 80)], channel_order="rgb")
    for train in (True, False):
        assert epoch(colour, Transform.imagenet(train, (28, 14))).shape == (1, 3, 28, 14)


def test_a_square_given_as_a_pair_is_the_same_setting():
    db = write("db", pixels(4, 3, 9, 9), channel_order="rgb")
    one, pair = (db.batches(2, transform=Transform.imagenet(False, size)) for size in (7, (7, 7)))
    assert one.state_dict() == pair.state_dict()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"crop_size": (4, 0)}, "each side of crop_size must be at least 1"),
        ({"crop_size": (3, 4, 4)}, "a height and a width"),
        ({"resize": (8, 4), "crop_size": (4, 5)}, "at least crop_size"),
        ({"resize": 3, "crop_size": (6, 9), "padding": 1}, "at least crop_size"),
        ({"padding": -1}, "padding must be"),
        ({"padding": (1, 2)}, "padding must be a whole number"),
        ({"resize": (8, 8), "mean": np.zeros((3, 8, 8))}, "mean image"),
        ({"resize": 8, "mean": np.zeros((3, 8, 8))}, "mean image"),
        ({"crop_size": 4, "crop_area": (0.5, 1), "mean": np.zeros((3, 8, 8))}, "mean image"),
        ({"crop_area": (0.5, 1)}, "needs crop_size"),
        ({"crop_size": 4, "crop_area": (1, 0.5)}, "two shares"),
        ({"crop_size": 4, "crop_area": 0.5}, "two shares"),
        ({"crop_size": 9, "resize": 8}, "at least crop_size"),
        ({"resize": 8.5}, "whole number"),
        ({"channel_order": "RGB"}, "channel_order"),
    ],
)
def test_settings_that_make_no_sense(settings, words):
    with pytest.raises(caffedb.UsageError, match=words):
        Transform(train=True, **settings)


@pytest.mark.parametrize("size", [1, 20])
def test_an_image_that_is_too_small_is_named(size):
    db = write("db", [pixels(3, 20, 10)] * 3 + [pixels(3, 10, 20)] * 2)
    tall = Transform(train=True, resize=8, crop_size=(14, 8), padding=1)
    with pytest.raises(caffedb.DataError, match=r"03': .*14x8 is larger.*3x10x20.*becomes 10x18"):
        epoch(db, tall, size)


@pytest.mark.parametrize("shuffle", [False, True])
def test_large_records_of_several_databases_are_cut_where_they_lie(shuffle):
    images = pixels(24, 3, 80, 81)
    for first in (0, 12):
        write(f"from {first}", images[first : first + 12], channel_order="bgr")
    db, centre = caffedb.Reader(["from 0", "from 12"]), {"crop_size": 70, "channel_order": "rgb"}
    options = {"transform": Transform(train=False, **centre), "workers": 0, "positions": True}
    for actual, _, positions in db.batches(8, shuffle=shuffle, **options):
        assert_same(actual, images[positions, ::-1, 5:75, 5:75].astype("f4"))


def test_a_mean_image_is_held_against_every_image_and_follows_augment():
    images, mean = pixels(20, 3, 6, 7), pixels(3, 6, 7, seed=1) / np.float32(3)
    settings = {"train": True, "crop_size": 5, "mirror": True, "padding": 1, "mean": mean}
    same = Transform(**settings, augment=lambda image, _: image)
    assert_same(
        epoch(write("db", images), same), epoch(caffedb.Reader("db"), Transform(**settings))
    )
    with pytest.raises(caffedb.DataError, match=r"'00000020': the mean is 3x6x7.* is 3x7x7"):
        epoch(write("mixed", [*images, pixels(3, 7, 7)]), Transform(**settings))
