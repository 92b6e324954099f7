"""The cases that need PyTorch."""

from functools import partial

import numpy as np
import torch
from release.cases import INPUTS, STORED, Cases, contents
from release.interface import names_in
from release.pickles import add_pickle
from release.reading import TRANSFORMS, augmenting
from release.resuming import mid_epoch, with_state_loaded

import caffedb.torch
from caffedb import Reader, Transform, sources

CASES = Cases()


class Offset(caffedb.torch.Dataset):
    """A user's subclass."""

    def __init__(self, database, offset):
        super().__init__(database, augmenting())
        self.offset = offset

    def __getitem__(self, index):
        image, label = super().__getitem__(index)
        return image, label + self.offset


def arrays(batches):
    return [(images.numpy(), labels.numpy()) for images, labels in batches]


def use_dataset(dataset):
    assert isinstance(dataset, caffedb.torch.Dataset)
    torch.manual_seed(6)
    image, label = dataset[-2]
    loader = torch.utils.data.DataLoader(dataset, batch_size=13, shuffle=True)
    return len(dataset), image.numpy(), label, arrays(loader), arrays(loader)


def use_batches(batches):
    return len(batches), batches.state_dict()["step"], arrays(batches), arrays(batches)


def tensor_batches():
    return caffedb.torch.batches(
        STORED / "plain", 6, shuffle=True, seed=1, rank=1, world_size=2, transform=augmenting()
    )


def load_state(state):
    batches = tensor_batches()
    batches.load_state_dict(state)
    return use_batches(batches)


DATASETS = {
    "plain": lambda: caffedb.torch.Dataset(STORED / "labels"),
    "augmented": lambda: caffedb.torch.Dataset(Reader(STORED / "sharded")[::-1], augmenting()),
    "mixed sizes": lambda: caffedb.torch.Dataset(
        STORED / "encoded_sizes", Transform(train=True, crop_size=8, mirror=True)
    ),
    "callables": lambda: caffedb.torch.Dataset(
        [STORED / "float"], transform=torch.neg, target_transform=float
    ),
    "subclass": lambda: Offset(STORED / "plain", 100),
}
for name, make in DATASETS.items():
    CASES.add(f"Dataset, {name}", lambda make: use_dataset(make()), make)
    add_pickle(CASES, f"Dataset, {name}", make, use_dataset)
for store in (mid_epoch, with_state_loaded):
    add_pickle(CASES, f"tensors, {store.__name__}", partial(store, tensor_batches), use_batches)
CASES.add("tensor batches", lambda: use_batches(tensor_batches()))
CASES.add("tensor state", load_state, store=lambda: mid_epoch(tensor_batches).state_dict())
CASES.add("names in caffedb.torch", names_in, "caffedb.torch")


@CASES
def transforms_of_tensors():
    images, seen = torch.from_numpy(np.load(INPUTS / "images.npy")), {}
    for name, options in TRANSFORMS.items():
        transform = Transform(train=True, **options)
        torch.manual_seed(2)
        results = transform(images), transform(images[0]), transform(images, rng=5), torch.rand(1)
        seen[name] = [result.numpy() for result in results]
    return seen


@CASES
def build_from_tensors():
    tensors = (torch.from_numpy(np.load(INPUTS / f"{name}.npy")) for name in ("images", "labels"))
    caffedb.build(sources.dataset(torch.utils.data.TensorDataset(*tensors)), "db")
    return contents("db")
