import pickle
from types import SimpleNamespace

import numpy as np
import pytest

import caffedb

from support import assert_same, pixels, require_module

torch = require_module("torch")
IMAGES = pixels(20, 3, 8, 9)


def pair(targets):
    for path, records in (("images", IMAGES), ("targets", targets)):
        with caffedb.Writer(path, channel_order="rgb") as out:
            out.write_batch(records, np.arange(20))
    return caffedb.Reader("images", targets="targets")


@pytest.mark.parametrize("route", ["batches", "dataset"])
def test_masks_are_int64_and_follow_a_transform(route):
    db, crop = pair(IMAGES[:, :1]), caffedb.Transform(train=True, crop_size=5, mirror=True)
    dataset = pickle.loads(pickle.dumps(caffedb.torch.Dataset(db[::-1], crop)))
    loaders = {
        "batches": caffedb.torch.batches(db, 16, transform=crop),
        "dataset": torch.utils.data.DataLoader(dataset, 16),
    }
    for images, masks in loaders[route]:
        assert masks.dtype == torch.int64
        assert torch.equal(masks, images[:, 0].long())
    assert dataset.targets == list(range(19, -1, -1))


def test_any_other_transform_gets_the_image_and_the_mask():
    dataset = caffedb.torch.Dataset(pair(IMAGES[:, :1]), lambda x, y: (x.flip(-1), y.flip(-1)))
    image, mask = dataset[3]
    assert_same(image.numpy(), IMAGES[3, :, :, ::-1])
    assert_same(mask.numpy(), IMAGES[3, 0, :, ::-1].astype("i8"))


class Compose(SimpleNamespace):
    def __call__(self, image):
        for step in self.transforms:
            image = step(image)
        return image


class NeverApply(SimpleNamespace):
    def __call__(self, image, mask):
        return image, mask


def flip(image, mask):
    return image.flip(-1), mask.flip(-1)


def test_a_later_transform_normalises_the_image_alone():
    steps = [flip, NeverApply(transforms=[flip]), caffedb.Transform(train=False, mean=1)]
    image, mask = caffedb.torch.Dataset(pair(IMAGES[:, :1]), Compose(transforms=steps))[3]
    assert_same(image.numpy(), IMAGES[3, :, :, ::-1].astype("f4") - 1)
    assert_same(mask.numpy(), IMAGES[3, 0, :, ::-1].astype("i8"))


def test_a_later_transform_gets_its_channel_order():
    db, as_bgr = pair(IMAGES[:, :1]), caffedb.Transform(train=False, channel_order="bgr")
    for database, first in ((db, flip), ("images", torch.nn.Identity())):
        image = caffedb.torch.Dataset(database, Compose(transforms=[first, first, as_bgr]))[3][0]
        assert_same(image.numpy(), IMAGES[3, ::-1].astype("f4"))


def test_a_crop_that_the_mask_could_not_follow_is_refused():
    db, crop = pair(IMAGES[:, :1]), caffedb.Transform(train=False, crop_size=5)
    for transform in (Compose(transforms=[flip, crop]), NeverApply(transforms=[crop])):
        with pytest.raises(caffedb.UsageError, match="first step"):
            caffedb.torch.Dataset(db, transform)[0]


def test_vectors_go_past_the_transform():
    vectors = pixels(20, 2, 1, 1) / np.float32(7)
    image, vector = caffedb.torch.Dataset(pair(vectors), lambda x: x + 1, lambda y: y * 2)[3]
    assert_same(image.numpy(), IMAGES[3] + 1)
    assert_same(vector.numpy(), vectors[3, :, 0, 0] * 2)


def test_a_later_transform_gets_its_channel_order_after_one_that_moves_the_mask():
    crop, as_bgr = (
        caffedb.Transform(train=False, **own)
        for own in ({"crop_size": 8}, {"channel_order": "bgr"})
    )
    image, mask = caffedb.torch.Dataset(pair(IMAGES[:, :1]), Compose(transforms=[crop, as_bgr]))[3]
    assert_same(image.numpy(), IMAGES[3, ::-1, :, :8].astype("f4"))
    assert_same(mask.numpy(), IMAGES[3, 0, :, :8].astype("i8"))
