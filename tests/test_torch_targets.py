import pickle
import sys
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
        caffedb.Transform(train=False, **settings)
        for settings in ({"crop_size": 8}, {"channel_order": "bgr"})
    )
    image, mask = caffedb.torch.Dataset(pair(IMAGES[:, :1]), Compose(transforms=[crop, as_bgr]))[3]
    assert_same(image.numpy(), IMAGES[3, ::-1, :, :8].astype("f4"))
    assert_same(mask.numpy(), IMAGES[3, 0, :, :8].astype("i8"))


def with_keypoints():
    images, points = np.zeros((20, 1, 8, 9), "u1"), [[[5, 4], [np.nan, np.nan]]] * 20
    images[:, 0, 4, 5] = 255
    caffedb.build(
        caffedb.sources.arrays(images, points, target_kind="keypoints"), "x", labels_out="y"
    )
    return caffedb.Reader("x", targets="y")


def with_pictures(multiple=1, channels=3):
    twins = IMAGES[:, :channels].repeat(multiple, 2).repeat(multiple, 3)
    source = caffedb.sources.arrays(IMAGES, twins, target_kind="image", channel_order="rgb")
    caffedb.build(source, "x", labels_out="y", overwrite=True)
    return caffedb.Reader("x", targets="y")


def transposed(image, target, _):
    return image.swapaxes(0, 1), target[:, ::-1] if target.shape == (2, 2) else target.swapaxes(
        0, 1
    )


def both_routes(db, **settings):
    transform = caffedb.Transform(train=True, crop_size=6, mirror=True, **settings)
    dataset = pickle.loads(pickle.dumps(caffedb.torch.Dataset(db, transform)))
    return [
        *caffedb.torch.batches(db, 20, transform=transform),
        *torch.utils.data.DataLoader(dataset, 20),
    ]


@pytest.mark.parametrize("function", [None, transposed])
def test_keypoints_follow_a_transform(function):
    for images, points in both_routes(with_keypoints(), flip_pairs=[], joint_augment=function):
        assert (points.shape, points.dtype) == ((20, 2, 2), torch.float32)
        assert torch.equal(points[:, 0], images.nonzero()[:, [3, 2]].float())
        assert points[:, 1].isnan().all()


@pytest.mark.parametrize("function", [None, transposed])
def test_pictures_follow_a_transform(function):
    for images, pictures in both_routes(with_pictures(2), joint_augment=function):
        assert_same(pictures.numpy(), images.byte().numpy().repeat(2, 2).repeat(2, 3))


def test_any_other_transform_gets_the_keypoints():
    _, points = caffedb.torch.Dataset(with_keypoints(), lambda x, y: (x, y + 1))[0]
    assert points[0].tolist() == [6, 5]


class RandomHorizontalFlip(NeverApply):
    pass


def test_a_step_that_keypoints_could_not_follow_is_refused():
    db, joint = with_keypoints(), caffedb.Transform(train=True, joint_augment=transposed)
    for steps, words in [
        ([RandomHorizontalFlip()], "left and right"),
        ([flip, joint], "first step"),
        ([caffedb.Transform(train=True, mirror=True)], "needs flip_pairs"),
    ]:
        with pytest.raises(caffedb.UsageError, match=words):
            caffedb.torch.Dataset(db, Compose(transforms=steps))[0]


def torchvision_step(name, call=lambda *item: item, **fields):
    members = {"__module__": "torchvision.transforms.v2", "__call__": staticmethod(call), **fields}
    return type(name, (), members)()


def test_numbers_that_may_be_points_are_refused_with_any_step_that_moves():
    source = caffedb.sources.arrays(IMAGES[:, 0], np.ones((20, 2)), class_names=["x", "y"])
    caffedb.build(source, "x", labels_out="y")
    db, shift = caffedb.Reader("x", targets="y"), caffedb.Transform(train=True, padding=1)
    caffedb.torch.Dataset(db, Compose(transforms=[torchvision_step("ColorJitter")]))
    for step in (torchvision_step("Resize"), shift):
        with pytest.raises(caffedb.DataError, match="target_kind='keypoints'"):
            caffedb.torch.Dataset(db, Compose(transforms=[torch.nn.Identity(), step]))


def test_torchvision_gets_a_picture_as_an_image_only_to_scale_it(monkeypatch):
    def wrapper(name):
        return type(name, (torch.Tensor,), {"__new__": lambda cls, data: data.as_subclass(cls)})

    def noting(name, **fields):
        return torchvision_step(
            name, lambda *item: seen.append(type(item[1]).__name__) or item, **fields
        )

    seen, wrappers = [], SimpleNamespace(Image=wrapper("Image"), Mask=wrapper("Mask"))
    monkeypatch.setitem(sys.modules, "torchvision.tv_tensors", wrappers)
    steps = [*map(noting, ("RandomResizedCrop", "ColorJitter", "Pad"))]
    caffedb.torch.Dataset(with_pictures(), Compose(transforms=steps))[0]
    assert seen == ["Image", "Mask", "Mask"]
    with pytest.raises(caffedb.UsageError, match="ColorJitter would change the target"):
        caffedb.torch.Dataset(with_pictures(), noting("RandomChoice", transforms=steps))[0]

    with pytest.raises(caffedb.UsageError, match="Pad cannot move a target of 16x18"):
        caffedb.torch.Dataset(with_pictures(2), steps[2])[0]
    steps = [noting("RandomVerticalFlip"), lambda x, y: (x[:, :2].numpy(), {"own": y[:, :4]})]
    image, target = caffedb.torch.Dataset(with_pictures(2), Compose(transforms=steps))[0]
    assert (image.shape, target["own"].shape) == ((3, 2, 9), (3, 4, 18))


@pytest.fixture
def v2():
    """It does not import beside the build of PyTorch that the other tests use."""
    return pytest.importorskip("torchvision.transforms.v2")


@pytest.mark.parametrize("channels", [1, 3])
def test_torchvision_scales_a_picture_as_its_image_and_leaves_its_values(v2, channels):
    turn = v2.RandomApply([v2.RandomRotation(30, v2.InterpolationMode.BILINEAR)], 1)
    moves = [v2.RandomResizedCrop(13), turn, v2.Resize(7), v2.RandomHorizontalFlip(1)]
    steps = v2.Compose([*moves, v2.RandomInvert(1)])
    image, picture = caffedb.torch.Dataset(with_pictures(1, channels), steps)[0]
    assert torch.equal(picture, 255 - image[:channels].squeeze(0))


def test_torchvision_moves_keypoints(v2):
    image, points = caffedb.torch.Dataset(with_keypoints(), v2.RandomCrop(6))[0]
    assert points[0].tolist() == image.nonzero()[0, [2, 1]].tolist()
