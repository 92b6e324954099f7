"""The type and the memory layout of a transform's results."""

import pickle

import numpy as np
import pytest

import caffedb
from caffedb import Transform

from photos import MEAN, STD, encoded, epoch, textured, write
from support import assert_same, bgr, long_run, pixels

PHOTOS = [textured(20, 24, seed) for seed in range(30)]
STORED = {
    "JPEG": [encoded(rgb) for rgb in PHOTOS],
    "PNG": [encoded(rgb, "PNG") for rgb in PHOTOS],
    "raw": [bgr(rgb) for rgb in PHOTOS],
    "large": [bgr(textured(80, 90, seed)) for seed in range(30)],
    "gray": [rgb[..., 0] for rgb in PHOTOS],
    "mixed": [encoded(rgb[..., 0]) if i % 4 else bgr(rgb) for i, rgb in enumerate(PHOTOS)],
}
GEOMETRIES = {
    "none": {},
    "cut": {"crop_size": (16, 9), "mirror": True, "padding": 1},
    "scaled": {"crop_size": (16, 9), "mirror": True, "crop_area": (0.1, 1)},
    "scaled and padded": {"resize": (8, 9), "mirror": True, "padding": 2},
}


@pytest.mark.parametrize("storage", STORED)
@pytest.mark.parametrize("geometry", GEOMETRIES)
@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_every_form_has_the_same_values(storage, geometry, order):
    db = write("db", STORED[storage], channel_order="bgr")
    settings = {"train": True, "channel_order": order, **GEOMETRIES[geometry]}
    levels = epoch(db, Transform(**settings))
    step = 1 if order == "rgb" else -1
    mean, std = (255 * numbers[::step, None, None] for numbers in (MEAN, STD))
    for dtype in ("uint8", "float16", "float32"):
        is_bytes = dtype == "uint8"
        normalising = {} if is_bytes else {"mean": mean, "std": std}
        expected = (levels if is_bytes else (levels - mean) / std).astype(dtype)
        for is_last in (False, True):
            transform = Transform(**settings, **normalising, dtype=dtype, channels_last=is_last)
            for workers in (0, 3):
                [(images, _)] = db.batches(30, seed=0, transform=transform, workers=workers)
                assert_same(images, expected)
                assert (images.transpose(0, 2, 3, 1) if is_last else images).flags.c_contiguous


@pytest.mark.parametrize("channels", [1, 2, 3, 5])
@pytest.mark.parametrize(
    ("stored", "dtype"),
    [
        ("u1", "float32"),
        ("u1", "float16"),
        ("f4", "float32"),
        pytest.param("f4", "float16", marks=long_run),  # It needs a kernel that no other test does.
    ],
)
def test_any_channels_and_any_mean_in_any_form(channels, dtype, stored):
    images = pixels(200, channels, 7, 9).astype(stored)
    means = (
        pixels(channels, 7, 9, seed=1) / np.float32(7),
        np.float32(range(channels))[:, None, None],
    )
    for mean in means:
        transform = Transform(train=False, mean=mean, scale=0.1, dtype=dtype, channels_last=True)
        result = transform(images)
        assert_same(result, ((images - mean) * np.float32(0.1)).astype(dtype))
        assert result.transpose(0, 2, 3, 1).flags.c_contiguous
        assert_same(transform(images[3]), result[3])
        assert transform(images[:0]).shape == (0, channels, 7, 9)
    scaling = {"train": False, "resize": 5, "mean": means[1]}
    actual = Transform(**scaling, dtype=dtype, channels_last=True)(images)
    assert_same(actual, Transform(**scaling)(images).astype(dtype))


@pytest.mark.parametrize("is_last", [False, True])
def test_one_transform_normalises_images_of_one_size_after_another(is_last):
    mean, std = (255 * numbers[:, None, None] for numbers in (MEAN, STD))
    transform = Transform(train=False, mean=mean, std=std, channels_last=is_last)
    for shape in ((41, 3, 32, 32), (41, 3, 9, 31), (2, 3, 5, 5), (3, 3, 65, 64), (7, 3, 32, 32)):
        images = pixels(*shape)
        assert_same(transform(images), (images - mean) / std)


def test_a_result_is_never_the_callers_own_array():
    images = pixels(4, 3, 5, 5)
    for given in (images, images[0]):
        assert not np.shares_memory(Transform(train=False, dtype="uint8")(given), images)


def test_imagenet_as_bytes_leaves_out_the_normalising():
    db = write("db", STORED["JPEG"])
    levels = epoch(db, Transform.imagenet(True, crop_size=8, dtype=np.uint8))
    expected = (levels / np.float32(255) - MEAN[:, None, None]) / STD[:, None, None]
    np.testing.assert_allclose(
        epoch(db, Transform.imagenet(True, crop_size=8)), expected, atol=1e-5
    )


def test_what_a_type_cannot_hold_is_refused():
    with pytest.raises(caffedb.UsageError, match="not normalised"):
        Transform(train=True, dtype="uint8", scale=1 / 255)
    with pytest.raises(caffedb.UsageError, match="dtype must be one of"):
        Transform(train=True, dtype="float64")
    db = write("db", [np.full((1, 2, 2), value, "f4") for value in (0.5, 1e5)])
    with pytest.raises(caffedb.DataError, match=r"00000000': dtype=.uint8. needs uint8"):
        epoch(db, Transform(train=False, dtype="uint8"))
    with pytest.raises(caffedb.DataError, match="beyond 65,504"):
        epoch(db, Transform(train=False, dtype="float16"))


@pytest.mark.parametrize(
    "setting", [{"padding": 1}, {"dtype": "uint8"}, {"channels_last": True}, {"augment": np.flip}]
)
def test_states_pickles_and_reprs_have_each_setting(setting):
    db, transform = write("db", pixels(4, 1, 2, 2)), Transform(train=True, **setting)
    state = db.batches(2, transform=transform).state_dict()
    db.batches(2, transform=pickle.loads(pickle.dumps(transform))).load_state_dict(state)
    with pytest.raises(caffedb.DataError, match="different transform"):
        db.batches(2, transform=Transform(train=True)).load_state_dict(state)
    assert f" {next(iter(setting))}=" in repr(transform)
