"""Cases that scale photos, in a build or in a transform."""

from functools import partial
from itertools import product

import numpy as np
from release.cases import INPUTS, STORED, Cases, contents, refusal, reported, rows

import caffedb
from caffedb import Reader, Transform, sources

CASES = Cases()
TRANSFORMS = {
    "imagenet": partial(Transform.imagenet, crop_size=8),
    "resize": partial(Transform, resize=11, crop_size=8, mirror=True, mean=100, scale=0.5),
    "area": partial(Transform, crop_area=(0.5, 1), resize=8, crop_size=8, channel_order="bgr"),
    "enlarging": partial(Transform, crop_area=(0.01, 0.1), resize=40, crop_size=30, std=3),
    "order": partial(Transform, crop_size=8, mean=[1, 2, 3], channel_order="rgb"),
}
SHRUNK = {
    "raw": {},
    "gray floats": {"gray": True, "float": True},
    "keep": {"encode": "keep"},
    "jpg": {"encode": "jpg", "quality": 80},
    "png": {"encode": "png"},
}


def transformed(name):
    reader, seen = Reader(STORED / name), {}
    for (kind, make), train in product(TRANSFORMS.items(), (True, False)):
        batches = reader.batches(3, shuffle=True, seed=1, epoch=2, transform=make(train=train))
        seen[kind, train] = rows(batches)
    seen["uncropped"] = rows(reader.batches(1, transform=Transform(train=False, resize=7)))
    return seen


def called(make):
    images, seen = np.load(INPUTS / "images.npy"), {}
    for train in (True, False):
        transform, generator = make(train=train), np.random.default_rng(8)
        results = transform(images, 3), transform(images[0] / 3, generator)
        seen[train] = results, generator.random()
    return seen


def shrunk(options):
    source = sources.images(INPUTS / "large", short_side=24, **options)
    return reported(caffedb.build(source, "db")), contents("db")


for name in ("large_raw", "large_float", "large_png", "large_jpeg", "large_gray", "plain"):
    CASES.add(f"photo transforms of {name}", transformed, name)
for name, make in TRANSFORMS.items():
    CASES.add(f"photo transform {name}, called", called, make)
for name, options in SHRUNK.items():
    CASES.add(f"short side, {name}", shrunk, options)


@CASES
def imagenet_at_its_own_size():
    reader = Reader(STORED / "large_jpeg")[:2]
    transforms = Transform.imagenet(), Transform.imagenet(False)
    return [rows(reader.batches(2, transform=transform)) for transform in transforms]


@CASES
def photo_transforms_of_reader_options():
    transform = Transform.imagenet(crop_size=8)
    choices = product(("large_jpeg", "large_raw"), ("color", "gray"), (None, "rgb"))
    return {
        (name, decode, order): rows(
            Reader(STORED / name, decode=decode, channel_order=order).batches(
                8, transform=transform, workers=0
            )
        )
        for name, decode, order in choices
    }


@CASES
def refusals_of_photo_settings():
    return {
        "area without a crop": refusal(Transform, train=True, crop_area=(0.1, 1)),
        "area reversed": refusal(Transform, train=True, crop_area=(1, 0.1), crop_size=4),
        "mean image": refusal(Transform, train=True, resize=8, mean=STORED / "mean.npy"),
        "two sizes": refusal(sources.images, INPUTS / "large", short_side=8, height=8, width=8),
    }
