import multiprocessing
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import assert_holds, assert_same, pixels, require_module, write_images

torch = require_module("torch")
data = torch.utils.data
pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

IMAGES = pixels(64, 3, 8, 9)


@pytest.fixture(autouse=True)
def database(here):
    write_images("db", IMAGES, range(64))


def epoch(loader):
    images, labels = zip(*loader, strict=True)
    return torch.cat(images).numpy(), torch.cat(labels).numpy()


def test_items():
    dataset = caffedb.torch.Dataset("db", transform=lambda x: x.flip(0), target_transform=str)
    image, label = dataset[-1]
    assert_same(image.numpy(), IMAGES[-1, ::-1])
    assert label == "63"
    assert len(list(dataset)) == 64
    caffedb.build(caffedb.sources.dataset(caffedb.torch.Dataset("db")), "again")
    assert_holds("again", IMAGES, range(64))


@pytest.mark.parametrize("method", [None, *multiprocessing.get_all_start_methods()])
def test_train_and_validation_loaders_after_the_parent_has_read(method):
    db = caffedb.Reader("db")
    train, val = caffedb.torch.Dataset(db[:48]), caffedb.torch.Dataset("db")
    assert train[3][1] == val[3][1] == 3
    options = {"num_workers": 2, "multiprocessing_context": method} if method else {}
    both = data.DataLoader(train + val, 16, shuffle=True, **options)
    images, labels = epoch(both)
    assert sorted(labels) == sorted([*range(48), *range(64)])
    assert_same(images, IMAGES[labels])


def test_distributed_sampler():
    dataset = caffedb.torch.Dataset("db")
    samplers = [data.DistributedSampler(dataset, 2, rank) for rank in range(2)]
    labels = [epoch(data.DataLoader(dataset, 16, sampler=sampler))[1] for sampler in samplers]
    assert sorted(np.concatenate(labels)) == list(range(64))


@pytest.mark.parametrize("batch_size", [4, 16])
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}]
)
def test_augmentation_follows_torchs_seed_and_never_repeats(options, batch_size):
    write_images("same", [pixels(1, 40, 40)] * 64, [0] * 64)
    dataset = caffedb.torch.Dataset("same", caffedb.Transform(train=True, crop_size=8, mirror=True))

    def two_epochs(seed):
        torch.manual_seed(seed)
        loader = data.DataLoader(dataset, batch_size, **options)
        return [images.numpy().tobytes() for _ in range(2) for images, _ in loader]

    first = two_epochs(1)
    assert len(set(first)) == len(first)
    assert two_epochs(1) == first != two_epochs(2)


def test_tensor_batches_resume():
    first, second = (caffedb.torch.batches("db", 10, shuffle=True) for _ in range(2))
    images, labels = next(iter(first))
    assert len(first) == 7
    assert images.dtype == torch.uint8
    assert labels.dtype == torch.int64
    second.load_state_dict(first.state_dict())
    rest, rest_labels = epoch(second)
    assert sorted([*labels.tolist(), *rest_labels]) == list(range(64))
    assert_same(rest, IMAGES[rest_labels])


RANK = """
import datetime, os, sys, torch, caffedb.torch
rank = int(sys.argv[1])
torch.distributed.init_process_group(
    "gloo", f"file://{os.getcwd()}/meet", datetime.timedelta(seconds=60), world_size=2, rank=rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(216, 64))
optimiser = torch.optim.SGD(model.parameters(), 0.1)
batches = caffedb.torch.batches(
    caffedb.Reader("db")[:61], 10, shuffle=True, rank=rank, world_size=2, even="pad",
    transform=caffedb.Transform(train=True, scale=1 / 255))
for images, labels in batches:
    optimiser.zero_grad()
    torch.nn.functional.cross_entropy(model(images.flatten(1)), labels).backward()
    optimiser.step()
print(batches.state_dict()["step"], model.module.weight.sum().item())
torch.distributed.barrier()
torch.distributed.destroy_process_group()
"""


def test_two_processes_finish_an_epoch_of_an_awkward_size():
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    ranks = [
        subprocess.Popen(
            [sys.executable, "-c", RANK, rank], env=environment, stdout=subprocess.PIPE
        )
        for rank in "01"
    ]
    outputs = [rank.communicate(timeout=120)[0] for rank in ranks]
    assert [rank.returncode for rank in ranks] == [0, 0]
    assert outputs[0] == outputs[1]
    assert outputs[0].startswith(b"4 ")


def private_bytes():
    """Of private maps alone: a shared one's pages count as private until two processes use them."""
    total, is_private = 0, False
    with Path("/proc/self/smaps").open() as lines:
        for name, value, *_ in (line.split() for line in lines if not line.startswith("VmFlags")):
            if not name.endswith(":"):
                is_private = value.endswith("p")
            elif is_private and name == "Private_Dirty:":
                total += 1024 * int(value)
    return total


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_index_does_not_grow_in_a_forked_worker():
    count = 1_000_000
    with caffedb.Writer("many") as out:
        out.write_batch(np.zeros((count, 1, 1), np.uint8))
    dataset = caffedb.torch.Dataset("many")
    if not (child := os.fork()):
        growth = count * 100
        try:
            before = private_bytes()
            for first in range(0, count, 2000):
                dataset.__getitems__(range(first, first + 2000, 100))
            growth = private_bytes() - before
        finally:
            os._exit(growth > 5 * count)  # A copy of the index would be 20 bytes a record.
    assert os.waitpid(child, 0)[1] == 0


def test_a_loader_goes_through_a_subclasss_own_items():
    class Shifted(caffedb.torch.Dataset):
        def __getitem__(self, index):
            image, label = super().__getitem__(index)
            return image, label + 100

    assert epoch(data.DataLoader(Shifted("db"), 16))[1].tolist() == list(range(100, 164))
