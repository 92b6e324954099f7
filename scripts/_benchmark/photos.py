"""The contests of feeding a training loop with photographs."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np

import caffedb
from _benchmark import fidelity, inputs, outside, peers, pictures, usual
from _benchmark.builds import CAFFEDB, RESIZE, call
from _benchmark.contest import Contests, Runner, timed
from _benchmark.outside import BATCH, MEAN, SIDE, STD
from _benchmark.pictures import COUNT, TINY_COUNT
from caffedb._loading import render

_TINY_CROP = 56
imagenet = caffedb.Transform.imagenet
_VISION = "CAFFEDB_VISION"
_started = partial(peers.started, report="outline")


def run(contests: Contests) -> None:
    photos = f"{COUNT:,} JPEGs of 500x375"
    smaller = f"{COUNT:,} JPEGs with a short side of 256"
    tiny = f"{TINY_COUNT:,} JPEGs of 64x64"
    if contests.wants(job := f"training recipe, {photos}"):
        _against_loaders(contests, job, database("photos"), SIDE, with_torchvision=True)
    if contests.wants(job := f"training recipe, {smaller}"):
        _against_loaders(contests, job, database("small photos"), SIDE)
    if contests.wants(job := f"training recipe, {tiny}"):
        _against_loaders(contests, job, database("tiny photos"), _TINY_CROP)
    for threads in (2, 8):
        if contests.wants(job := f"{threads} threads, {tiny}"):
            epoch = partial(_epoch, database("tiny photos"), imagenet(True, crop_size=_TINY_CROP))
            contests.hold(job, epoch(threads), "caffedb, no threads", epoch(0))
    if contests.wants(job := f"uint8 with channels last, {smaller}"):
        _against_floats(contests, job, database("small photos"))
    if contests.wants(job := f"Dataset in a DataLoader, {photos}"):
        ours = "caffedb_dataset", database("photos"), peers.CORES
        _beside_torchvision(contests, job, ours, augments=False)
    if contests.wants(job := f"RandAugment through augment=, {photos}"):
        ours_with_policy = "caffedb_augmenting", database("photos")
        _beside_torchvision(contests, job, ours_with_policy, augments=True)
    if contests.wants(job := f"rotation and flip through joint_augment=, {photos} with masks"):
        _with_masks(contests, job)
    if contests.wants(job := f"training recipe, {BATCH} JPEGs of 12 megapixels"):
        _against_full_size(contests, job, database("large photos"))
    if contests.wants(job := f"mean image, crop 227 and mirror, {3 * COUNT:,} raw 3x256x256"):
        _against_caffe(contests, job, 3 * COUNT)


@cache
def database(path: str) -> str:
    """Builds one of the databases of JPEGs, and returns its path."""
    flags = "--encode keep"
    if path == "tiny photos":
        root, listed = "tiny", pictures.tiny_list()
    elif path == "large photos":
        root, listed = "large", pictures.large_list(BATCH)
    else:
        root, listed = "jpegs", pictures.jpeg_list(COUNT)
        flags = flags if path == "photos" else "--short-side 256 --encode jpg --quality 90"
    call(CAFFEDB, "build", "images", root, path, "--list", listed, *flags.split())
    return path


@cache
def _as_files(path: str) -> tuple[str, list[str]]:
    """The same JPEGs in a folder for each: the root, and their names."""
    root, files = f"{path} as files", usual.stored_files(path)
    names = [f"{root}/{label:04}/photo.jpg" for label in range(len(files))]
    for name, file in zip(names, files, strict=True):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_bytes(file)
    return root, names


def _epoch(path: str, transform: caffedb.Transform, workers: int | None = None) -> Runner:
    db = caffedb.Reader(path)
    epoch = partial(db.batches, BATCH, shuffle=True, transform=transform, workers=workers)
    return Runner(timed(lambda: deque(epoch(), 0)), lambda: outside.outline(epoch()))


def _decoding(files: list[bytes]) -> Callable[[], float]:
    """The limit: OpenCV decodes each whole file, on all cores, and nothing else is done."""

    def decode(file: bytes) -> None:
        cv2.imdecode(np.frombuffer(file, np.uint8), cv2.IMREAD_COLOR)

    def decode_all() -> None:
        with ThreadPoolExecutor(peers.CORES) as pool:
            deque(pool.map(decode, files), 0)

    return timed(decode_all)


def _against_loaders(
    contests: Contests, job: str, path: str, side: int, *, with_torchvision: bool = False
) -> None:
    files, (root, names) = usual.stored_files(path), _as_files(path)
    fidelity.check(path, files[:BATCH], side)
    dali, vision = os.environ.get("CAFFEDB_DALI"), os.environ.get(_VISION)
    loaders = {
        "DALI": _started(dali, "dali_recipe", path, len(files), peers.CORES, side),
        "FFCV": _started(vision, "ffcv_recipe", names, peers.CORES, side),
    }
    if with_torchvision:
        for name, uses_pil in (("ImageFolder", True), ("ImageFolder, v2 on tensors", False)):
            loaders[name] = _started(vision, "torchvision_recipe", root, peers.CORES, uses_pil)
    with ExitStack() as stack:
        running = {name: stack.enter_context(loader) for name, loader in loaders.items()}
        ours = _epoch(path, imagenet(True, crop_size=side))
        contests.hold_among(job, ours, running, limit=_decoding(files))


def _against_floats(contests: Contests, job: str, path: str) -> None:
    def first_batch(**settings: Any) -> Any:
        return next(
            iter(caffedb.Reader(path).batches(BATCH, seed=0, transform=imagenet(True, **settings)))
        )[0]

    def are_the_same(pixels: Any, floats: Any) -> bool:
        return np.allclose(
            (pixels.transpose(0, 2, 3, 1) / 255 - MEAN) / STD,
            floats.transpose(0, 2, 3, 1),
            atol=1e-5,
        )

    settings: dict[str, Any] = {"dtype": "uint8", "channels_last": True}
    ours = Runner(_epoch(path, imagenet(True, **settings)).run, partial(first_batch, **settings))
    floats = Runner(_epoch(path, imagenet(True)).run, first_batch)
    contests.hold(job, ours, "caffedb, float32", floats, agree=are_the_same)


def _beside_torchvision(
    contests: Contests, job: str, ours: tuple[Any, ...], *, augments: bool
) -> None:
    """Both run in the peer's Python, which has torchvision and timm."""
    vision, root = os.environ.get(_VISION), _as_files(ours[1])[0]
    with (
        _started(vision, *ours) as runner,
        _started(vision, "torchvision_recipe", root, peers.CORES, True, augments) as peer,
    ):
        if runner is None:
            print(f"| {job} | ImageFolder | absent | | | |")
        else:
            contests.hold(job, runner, "ImageFolder", peer)


def _with_masks(contests: Contests, job: str) -> None:
    """Both run in the peer's Python, which has albumentations."""
    listed, pairs, vision = pictures.jpeg_list(COUNT), pictures.pairs(), os.environ.get(_VISION)
    flags = "--masks masks --no-labels --encode keep --labels-out"
    call(CAFFEDB, "build", "images", "jpegs", "scenes", "--list", listed, *flags.split(), "parts")
    with (
        peers.started(vision, "caffedb_with_masks", "scenes", "parts", report="pairs") as runner,
        peers.started(vision, "files_with_masks", pairs, peers.CORES, report="pairs") as peer,
    ):
        if runner is None:
            print(f"| {job} | files in a DataLoader | absent | | | |")
        else:
            contests.hold(job, runner, "files in a DataLoader", peer)


def _against_full_size(contests: Contests, job: str, path: str) -> None:
    files = usual.stored_files(path)
    fidelity.check(path, files[:16], SIDE)
    ours = _epoch(path, imagenet(True))
    peer = Runner(partial(_at_full_size, ours.run), partial(_at_full_size, ours.digest))
    contests.hold(job, ours, "caffedb, full-size decode", peer, limit=_decoding(files))


def _at_full_size(work: Callable[[], Any]) -> Any:
    """caffedb takes the same box, but sees no room to decode it at a smaller scale."""
    with mock.patch.object(render, "reductions_for", return_value=1):
        return work()


def _against_caffe(contests: Contests, job: str, count: int) -> None:
    listed, path, mean = pictures.jpeg_list(count), "raw photos", "photos.mean"
    call(CAFFEDB, "build", "images", "jpegs", path, "--list", listed, *RESIZE, "--mean-out", mean)
    ours = _epoch(path, caffedb.Transform(train=True, mean=mean, crop_size=227, mirror=True))
    arguments = path, count, BATCH, f'mean_file: "{mean}" crop_size: 227 mirror: true'
    python = inputs.caffe_tool("python")
    with peers.started(python, "data_layer", *arguments, report="outline") as peer:
        contests.hold(job, ours, "Data layer", peer)
