"""This folder's cases that need PyTorch."""

from functools import partial

import numpy as np
import torch
from release.cases import INPUTS, STORED, Cases
from release.pickles import add_pickle
from release.pytorch import arrays, use_batches
from release.resuming import mid_epoch
from release.since_ba47073.databases import ARRAY_TARGETS, pair
from release.since_ba47073.photos import TRANSFORMS

import caffedb.torch
from caffedb import Reader, Transform
from caffedb.torch import Dataset

CASES = Cases()
imagenet = partial(Transform.imagenet, crop_size=8)


def flip_both(image, mask):
    return image.flip(-1), mask.flip(-1)


def pixels_of(picture):
    assert picture.mode == "RGB"
    return torch.from_numpy(np.array(picture.resize((6, 5))))


def use_dataset(dataset):
    torch.manual_seed(6)
    image, label = dataset[-2]
    loader = torch.utils.data.DataLoader(dataset, batch_size=5, shuffle=True)
    return {
        "item": (image.numpy(), label.numpy() if torch.is_tensor(label) else label),
        "epochs": (arrays(loader), arrays(loader)),
        "targets": dataset.targets,
        "classes": [getattr(dataset, name, None) for name in ("classes", "class_to_idx")],
    }


def load_state(make_batches, state):
    batches = make_batches()
    batches.load_state_dict(state)
    return use_batches(batches)


def pair_batches(name, **options):
    return caffedb.torch.batches(pair(name), 3, shuffle=True, transform=imagenet(), **options)


DATASETS = {
    "photos": lambda: Dataset(STORED / "large_jpeg", imagenet()),
    "gray photos": lambda: Dataset(STORED / "large_gray", imagenet(train=False)),
    "selection": lambda: Dataset(Reader(STORED / "photos")[[9, 1, 9, 17]]),
    "PIL": lambda: Dataset(STORED / "large_raw", pixels_of, pil=True),
    "gray PIL": lambda: Dataset(STORED / "large_gray", pixels_of, pil=True),
    "scaled masks": lambda: Dataset(pair("large_jpeg"), imagenet()),
    "cut masks": lambda: Dataset(pair("scans"), Transform(train=True, crop_size=9, mirror=True)),
    "masks and a function": lambda: Dataset(pair("scans"), flip_both, torch.neg),
    "bare masks": lambda: Dataset(pair("masks")),
    **{name: lambda name=name: Dataset(pair(name), imagenet()) for name in ARRAY_TARGETS},
}
BATCHES = {
    **{name: partial(pair_batches, name) for name in ("large_jpeg", *ARRAY_TARGETS)},
    "automatic rank": partial(pair_batches, "scans", rank="auto"),
}
for name, make in DATASETS.items():
    CASES.add(f"Dataset, {name}", lambda make: use_dataset(make()), make)
    add_pickle(CASES, f"Dataset, {name}", make, use_dataset)
for name, make in BATCHES.items():
    store = partial(mid_epoch, make)
    add_pickle(CASES, f"tensors, {name}", store, use_batches)
    CASES.add(f"tensor state, {name}", load_state, make, store=lambda s=store: s().state_dict())


@CASES
def photo_transforms_of_tensors():
    images = torch.from_numpy(np.load(INPUTS / "images.npy"))
    torch.manual_seed(2)
    return {name: make(train=True)(images).numpy() for name, make in TRANSFORMS.items()}
