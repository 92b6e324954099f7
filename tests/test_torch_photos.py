"""What users of torchvision's ImageFolder expect of a Dataset."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import caffedb

from support import (
    assert_same,
    photo,
    pixels,
    require_module,
    save_image,
    write_images,
)

torch = require_module("torch")
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

COLOUR, GRAY = photo(24, 32), photo(30, 20)[..., 0]
AS_RGB = [COLOUR, np.dstack([GRAY] * 3), COLOUR]


@pytest.fixture(autouse=True)
def database(here, cli):
    save_image("photos/cats/a.png", COLOUR)
    save_image("photos/cats/b.png", GRAY)
    save_image("photos/dogs/c.png", np.dstack([COLOUR, np.full((24, 32), 255, np.uint8)]))
    cli("build", "images", "photos", "db", "--encode", "keep")


def items(dataset):
    return dataset.__getitems__(range(len(dataset)))


@pytest.fixture(params=["encoded", "encoded as rgb", "raw", "raw as rgb"])
def stored(request, cli):
    """A Reader, and what it holds as HWC RGB."""
    order = "rgb" if request.param.endswith("rgb") else None
    if request.param.startswith("encoded"):
        return caffedb.Reader("db", channel_order=order), AS_RGB
    cli("build", "images", "photos", "raw")
    return caffedb.Reader("raw", channel_order=order), AS_RGB


def test_pil_images_are_rgb_whatever_is_stored(stored):
    db, expected = stored
    dataset = pickle.loads(pickle.dumps(caffedb.torch.Dataset(db, pil=True)))
    for (image, _), rgb in zip(items(dataset), expected, strict=True):
        assert isinstance(image, Image.Image)
        assert_same(np.array(image), rgb)
    assert caffedb.torch.Dataset(db, lambda image: image.size, str, pil=True)[2] == ((32, 24), "1")


def test_what_pil_cannot_do_is_refused():
    caffedb.build(caffedb.sources.arrays(np.full((1, 1, 2, 2), 0.5, np.float32), [0]), "floats")
    with pytest.raises(caffedb.DataError, match=r"floats.*00000000.*float data"):
        caffedb.torch.Dataset("floats", pil=True)[0]
    with pytest.raises(caffedb.UsageError, match="leave out pil"):
        caffedb.torch.Dataset("db", caffedb.Transform.imagenet(True), pil=True)


def test_what_needs_an_unknown_channel_order_asks_for_it():
    images = pixels(2, 3, 4, 5)
    write_images("unknown", images, [0, 1])
    for options in ({"pil": True}, {"transform": caffedb.Transform.imagenet(True)}):
        with pytest.raises(caffedb.DataError, match="stored_order"):
            caffedb.torch.Dataset("unknown", **options)
    stated = caffedb.Reader("unknown", stored_order="bgr")
    picture, _ = caffedb.torch.Dataset(stated, pil=True)[1]
    assert_same(np.array(picture), images[1, ::-1].transpose(1, 2, 0))
    assert caffedb.torch.Dataset(stated, caffedb.Transform.imagenet(True))[1][0].shape == (
        3,
        224,
        224,
    )


class Plain(caffedb.Transform):
    pass


class Negated(caffedb.Transform):
    def __call__(self, images):
        return -super().__call__(images)


class Compose(SimpleNamespace):
    def __call__(self, image):
        for step in self.transforms:
            image = step(image)
        return image


@pytest.mark.parametrize(
    ("make", "sign"),
    [
        (caffedb.Transform, 1),
        (Plain, 1),
        (Negated, -1),
        (lambda **options: Compose(transforms=[Plain(**options), torch.neg]), -1),
    ],
)
def test_channel_order_holds_whatever_is_stored(stored, make, sign):
    db, expected = stored
    dataset = caffedb.torch.Dataset(db, make(train=False, channel_order="rgb", mean=[1, 2, 3]))
    for (image, _), rgb in zip(items(dataset), expected, strict=True):
        assert_same(image.numpy(), sign * (rgb - np.float32([1, 2, 3])).transpose(2, 0, 1))


def test_the_recipe_gives_what_batches_give_and_follows_torchs_seed():
    centre = caffedb.Transform.imagenet(train=False, crop_size=16)
    images, labels = next(iter(torch.utils.data.DataLoader(caffedb.torch.Dataset("db", centre), 3)))
    assert torch.equal(images, next(iter(caffedb.torch.batches("db", 3, transform=centre)))[0])
    assert labels.tolist() == [0, 0, 1]
    dataset = caffedb.torch.Dataset("db", caffedb.Transform.imagenet(True, crop_size=16))

    def crops(seed):
        torch.manual_seed(seed)
        return [image.numpy().tobytes() for image, _ in dataset.__getitems__([0] * 4)]

    assert crops(1) == crops(1) != crops(2)
    assert len(set(crops(1))) == 4


@pytest.mark.parametrize(
    "transform",
    [None, caffedb.Transform(train=True), caffedb.Transform.imagenet(True, crop_size=4)],
)
def test_an_item_does_not_carry_its_batch(transform):
    write_images("plain", pixels(16, 1, 8, 8), range(16))
    for image, _ in items(caffedb.torch.Dataset("plain", transform)):
        assert image.untyped_storage().nbytes() == image.nbytes


def test_targets_and_classes():
    dataset = caffedb.torch.Dataset(caffedb.Reader("db")[::-1], target_transform=str)
    assert dataset.targets == [1, 0, 0]
    assert dataset.classes == ["cats", "dogs"]
    assert dataset.class_to_idx == {"cats": 0, "dogs": 1}
    write_images("nameless", pixels(2, 1, 2, 2), [7, -1])
    nameless = caffedb.torch.Dataset("nameless")
    assert nameless.targets == [7, -1]
    with pytest.raises(AttributeError, match="nameless records no class names"):
        _ = nameless.classes


class Assigning(caffedb.torch.Dataset):
    def __init__(self):
        self.classes = ["x", "y"]
        super().__init__("db")
        self.targets = [1 - label for label in self.targets]


def test_a_subclass_assigns_them_and_pickles_keep_them():
    for dataset in (Assigning(), pickle.loads(pickle.dumps(Assigning()))):
        assert dataset.targets == [1, 1, 0]
        assert dataset.classes == ["x", "y"]
        assert dataset.class_to_idx == {"x": 0, "y": 1}


def test_new_settings_reach_both_routes():
    settings = {"dtype": torch.uint8, "channels_last": True, "augment": lambda image, _: ~image}
    transform = caffedb.Transform(train=True, resize=(24, 32), channel_order="rgb", **settings)
    [(images, _, positions)] = caffedb.torch.batches("db", 3, transform=transform, positions=True)
    assert images.is_contiguous(memory_format=torch.channels_last)
    assert (positions.dtype, positions.tolist()) == (torch.int64, [0, 1, 2])
    assert_same(images[2].numpy(), ~COLOUR.transpose(2, 0, 1))
    assert torch.equal(caffedb.torch.Dataset("db", transform)[1][0], images[1])


def test_augment_in_a_dataset_follows_torchs_seed():
    def noise(image, rng):
        return rng.integers(0, 256, image.shape, np.uint8)

    dataset = caffedb.torch.Dataset("db", caffedb.Transform(train=True, augment=noise))

    def drawn(seed):
        torch.manual_seed(seed)
        return [image.numpy().tobytes() for image, _ in dataset.__getitems__([0] * 3)]

    assert drawn(1) == drawn(1) != drawn(2)
    assert len(set(drawn(1))) == 3
