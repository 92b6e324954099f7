"""The contests of reading."""

import importlib.util
import operator
import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

import caffedb
from _benchmark import inputs, outside, peers, usual
from _benchmark.builds import making, plain_write
from _benchmark.contest import Contests, Runner, timed

LOOP = "usual loop"


def reading(epoch: Callable[[], Iterable[Any]], as_batch: Callable[[Any], Any] = tuple) -> Runner:
    return Runner(timed(lambda: deque(epoch(), 0)), lambda: outside.digest(map(as_batch, epoch())))


def run(contests: Contests) -> None:
    digits, labels = inputs.digits()
    for name, (images, classes) in (("Fashion", (digits, labels)), ("CIFAR", inputs.cifar(50000))):
        caffedb.build(caffedb.sources.arrays(images, classes), name, mean_out=f"{name}.mean")
        copy = timed(partial(np.copyto, np.empty_like(images), images))
        for shuffle in (False, True):
            _batches(contests, name, shuffle, copy)
        _first_epoch(contests, name, copy)
        _against_dali(contests, name, copy)
        _records(contests, name, copy)
        _against_caffe(contests, name, images.shape[-1] - 4)
        if name == "Fashion":
            _against_dataloader(contests, name, copy)

    # What convert_imageset writes for 1,000 classes: labels of two bytes, and `encoded: false`.
    usual.write("1,000 classes", digits, np.arange(len(digits)) % 1000, encoded=False)
    _batches(contests, "1,000 classes", True, timed(partial(np.copyto, digits.copy(), digits)))
    _against_plain(contests, digits, labels)
    _floats(contests, digits[:10000] / np.float32(255), labels[:10000])


def _batches(contests: Contests, path: str, shuffle: bool, copy: Callable[[], float]) -> None:
    peer = usual.Database(path)
    ours = reading(partial(caffedb.Reader(path).batches, 256, shuffle=shuffle))
    job = f"{path}: batches {'shuffled' if shuffle else 'in order'}"
    contests.hold(job, ours, LOOP, reading(partial(peer.batches, 256, shuffle)), limit=copy)
    peer.env.close()


def _first_epoch(contests: Contests, path: str, copy: Callable[[], float]) -> None:
    def first_epoch() -> Iterator[usual.Pair]:
        fresh = usual.Database(path)
        with fresh.env:
            yield from fresh.batches(256, shuffle=True)

    ours = reading(lambda: caffedb.Reader(path).batches(256, shuffle=True))
    contests.hold(f"{path}: first shuffled epoch", ours, LOOP, reading(first_epoch), limit=copy)


def _against_plain(contests: Contests, images: Any, labels: Any) -> None:
    """Shards and unusual labels, against our own epoch of one shard with small labels."""
    rng = np.random.default_rng(0)
    cases = {
        "32 shards": (labels, 32),
        "1% of labels -1": (np.where(rng.random(len(labels)) < 0.01, -1, labels.astype(int)), None),
        "any int32 labels": (rng.integers(-(2**31), 2**31, len(labels)), None),
    }
    plain = reading(partial(caffedb.Reader("Fashion").batches, 256, shuffle=True))
    for name, (classes, shards) in cases.items():
        if contests.wants(job := f"Fashion, {name}: batches shuffled"):
            caffedb.build(caffedb.sources.arrays(images, classes), name, shards=shards)
            ours = reading(partial(caffedb.Reader(name).batches, 256, shuffle=True))
            expected = outside.digest([(images, classes)])
            contests.hold(job, ours, "caffedb, plain", replace(plain, digest=expected.copy))


def _against_dali(contests: Contests, path: str, copy: Callable[[], float]) -> None:
    db, job = caffedb.Reader(path), f"{path}: batches shuffled"
    if contests.wants(job):
        arguments = path, len(db), peers.CORES
        with peers.started(os.environ.get("CAFFEDB_DALI"), "dali", *arguments) as peer:
            ours = reading(partial(db.batches, 256, shuffle=True))
            contests.hold(job, ours, "DALI", peer, limit=copy)


def _records(contests: Contests, path: str, copy: Callable[[], float]) -> None:
    def as_batch(record: Any) -> Any:
        return [record[-2]], [record[-1]]

    peer = usual.Database(path)
    ours = reading(caffedb.Reader(path).cursor, as_batch)
    contests.hold(f"{path}: one at a time", ours, LOOP, reading(peer.records, as_batch), limit=copy)
    peer.env.close()


def _against_caffe(contests: Contests, path: str, crop: int) -> None:
    def same_labels(ours: Any, theirs: Any) -> bool:  # The crops are random.
        return bool(ours[0] == theirs[0])

    db = caffedb.Reader(path)
    for what, size in (("mean and scale", 0), ("also crop and mirror", crop)):
        if not contests.wants(job := f"{path}: {what}"):
            continue
        transform = caffedb.Transform(
            train=True, mean=f"{path}.mean", scale=1 / 256, crop_size=size, mirror=bool(size)
        )
        settings = (
            f'mean_file: "{path}.mean" scale: {1 / 256} crop_size: {size} mirror: {bool(size)}'
        )
        ours = reading(partial(db.batches, 250, transform=transform))
        with peers.started(
            inputs.caffe_tool("python"), "data_layer", path, len(db), 250, settings
        ) as peer:
            agree = same_labels if size else operator.eq
            contests.hold(job, ours, "Data layer", peer, agree=agree)


def _against_dataloader(contests: Contests, path: str, copy: Callable[[], float]) -> None:
    if not contests.wants(job := f"{path}: torch.batches"):
        return
    if not importlib.util.find_spec("torch"):
        print(f"| {job} | DataLoader | absent | | | |")
        return
    from torch.utils.data import DataLoader

    def from_tensors(batch: Any) -> Any:
        return batch[0].numpy(), batch[1].numpy()

    dataset: Any = usual.Database(path)
    loaders = {}
    for workers in range(min(peers.CORES, 8) + 1):
        options: Any = {"persistent_workers": True, "multiprocessing_context": "fork"}
        loader = DataLoader(dataset, 256, True, num_workers=workers, **options if workers else {})
        loaders[workers] = reading(loader.__iter__, from_tensors)
    best = min(loaders, key=lambda workers: min(loaders[workers].run() for _ in range(2)))
    ours = reading(caffedb.torch.batches(path, 256, shuffle=True).__iter__, from_tensors)
    contests.hold(job, ours, f"DataLoader, {best} workers", loaders[best], limit=copy)
    dataset.env.close()


def _floats(contests: Contests, images: Any, labels: Any) -> None:
    def write_ours(path: str, images: Any, labels: Any) -> None:
        with caffedb.Writer(path) as out:
            out.write_batch(images, labels)

    def writing(write: Callable[[str, Any, Any], None], path: str) -> Runner:
        return making(path, partial(write, path, images, labels), [path])

    ours, peer = writing(write_ours, "floats"), writing(usual.write, "usual floats")
    contests.hold("10,000 float records: write", ours, LOOP, peer, limit=plain_write(["floats"]))
    ours.run()
    database = usual.Database("floats")
    ours = reading(partial(caffedb.Reader("floats").batches, 256))
    copy = timed(partial(np.copyto, images.copy(), images))
    contests.hold(
        "10,000 float records: read",
        ours,
        LOOP,
        reading(partial(database.batches, 256)),
        limit=copy,
    )
    database.env.close()
