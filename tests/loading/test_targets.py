"""Images with masks or vectors as their labels."""

import io
import pickle

import numpy as np
import pytest
from PIL import Image

import caffedb

from support import assert_same, photo, pixels


def write(path, records, keys=None):
    with caffedb.Writer(path, overwrite=True, channel_order="bgr") as out:
        for i, record in enumerate(records):
            write_one = out.write_encoded if isinstance(record, bytes) else out.write
            write_one(record, i, key=keys and keys[i])
    return path


def pair(images, targets):
    return caffedb.Reader(write("images", images), targets=write("targets", targets))


def epoch(db, size=16, **options):
    return map(np.concatenate, zip(*db.batches(size, seed=0, **options), strict=True))


@pytest.mark.parametrize(
    ("stored", "served"),
    [((5, 1, 1), (5,)), ((1, 1, 1), (1,)), ((1, 6, 7), (6, 7)), ((3, 6, 7), (3, 6, 7))],
)
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_the_target_is_the_label_everywhere(stored, served, dtype):
    images, targets = pixels(40, 3, 6, 7), pixels(40, *stored, seed=1).astype(dtype)
    db, expected = pair(images, targets), targets.reshape(40, *served)
    assert_same(db.labels, np.arange(40, dtype=np.int64))
    assert_same(db[3].label, expected[3])
    assert_same(db.get("00000003").label, expected[3])
    assert_same(np.stack([record.label for record in db]), expected)
    assert_same(db.read([]).labels, expected[:0])
    assert_same(
        pickle.loads(pickle.dumps(db[::-1][[2, 2, 9]])).read().labels, expected[[37, 37, 30]]
    )
    order = np.random.RandomState([0, 0, 0, 0]).permutation(40)
    for workers in (0, 3):
        batch_images, batch_targets = epoch(db, shuffle=True, workers=workers)
        assert_same(batch_images, images[order])
        assert_same(batch_targets, expected[order])


def test_counts_and_keys_must_agree():
    gray = pixels(3, 1, 2, 2)
    write("images", gray, ["a", "b", "c"])
    for keys, words in (
        (["a", "b"], "3 and 2 records, and the key 'c' has no target"),
        (["a", "c"], "position 1, the image has the key 'b' and the target has 'c'"),
        (["a", "b", "d"], "position 2, the image has the key 'c' and the target has 'd'"),
    ):
        with pytest.raises(caffedb.DataError, match=words):
            caffedb.Reader("images", targets=write("targets", gray[: len(keys)], keys))


@pytest.mark.parametrize("side", [9, 100])
@pytest.mark.parametrize("train", [False, True])
@pytest.mark.parametrize("crop_size", [None, 1, 6])
@pytest.mark.parametrize("workers", [0, 2])
def test_a_mask_that_equals_a_channel_still_does(side, train, crop_size, workers):
    images = pixels(40, 3, side, side + 2)
    transform = caffedb.Transform(train=train, crop_size=crop_size, mirror=True, mean=[0, 7, 0])
    db = pair(images, images[:, 1:2])
    batch_images, masks = epoch(db, shuffle=True, transform=transform, workers=workers)
    assert masks.dtype == np.uint8
    assert_same(masks.astype("f4"), batch_images[:, 1] + 7)


@pytest.mark.parametrize(
    "settings",
    [
        {"train": True, "crop_area": (0.1, 1), "crop_size": 32, "mirror": True},
        {"train": True, "resize": 40, "crop_size": 32, "mirror": True},
        {"train": False, "resize": 20},
    ],
)
def test_scaled_targets_follow_their_image(settings):
    rgb, file = photo(240, 320), io.BytesIO()
    Image.fromarray(rgb).save(file, "JPEG", quality=98, subsampling=0)
    green, transform = rgb[None, :, :, 1], caffedb.Transform(**settings)
    images, classes = epoch(
        pair([file.getvalue()] * 20, [green // 16 * 16] * 20), transform=transform
    )
    assert not (classes % 16).any()
    assert np.abs(images[:, 1] - (classes + 7.5)).mean() < 5  # Rounding to 16 levels gives 4.
    _, depths = epoch(
        pair([file.getvalue()] * 20, [green / np.float32(2)] * 20), transform=transform
    )
    assert np.abs(images[:, 1] - 2 * depths).mean() < 1


def test_vectors_pass_unchanged_and_other_sizes_are_not_cropped():
    images, vectors = pixels(20, 3, 8, 8), pixels(20, 4, 1, 1).astype("f4")
    crop = caffedb.Transform(train=True, crop_size=4, mirror=True, scale=2)
    assert_same(list(epoch(pair(images, vectors), transform=crop))[1], vectors[:, :, 0, 0])
    small = pair(images, images[:, :1, ::2, ::2])
    with pytest.raises(caffedb.DataError, match=r"targets, key '00000000'.* is 4x4.* is 8x8"):
        list(small.batches(16, transform=crop))


def test_a_loader_state_knows_its_targets():
    images = pixels(20, 1, 3, 3)
    state = pair(images, images).batches(4).state_dict()
    with pytest.raises(caffedb.DataError, match="different database"):
        pair(images, ~images).batches(4).load_state_dict(state)
