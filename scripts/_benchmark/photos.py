"""The contests of feeding a training loop with photographs."""

import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import cv2
import numpy as np

import caffedb
from _benchmark import fidelity, inputs, outside, peers, pictures, usual
from _benchmark.builds import CAFFEDB, RESIZE, call
from _benchmark.contest import Contests, Runner, timed
from _benchmark.outside import BATCH
from _benchmark.pictures import COUNT
from caffedb._loading.decode import Stored


def run(contests: Contests) -> None:
    if contests.wants(job := f"training recipe, {COUNT:,} JPEGs of 500x375"):
        files = _packed("jpegs", "photos", pictures.jpeg_list(COUNT), "--encode keep")
        _against_loaders(contests, job, "photos", files, with_torchvision=True)
    if contests.wants(job := f"training recipe, {COUNT:,} JPEGs with a short side of 256"):
        flags = "--short-side 256 --encode jpg --quality 90"
        files = _packed("jpegs", "small photos", pictures.jpeg_list(COUNT), flags)
        _against_loaders(contests, job, "small photos", files, with_torchvision=False)
    if contests.wants(job := f"training recipe, {BATCH} JPEGs of 12 megapixels"):
        _against_full_size(contests, job)
    if contests.wants(job := f"mean image, crop 227 and mirror, {3 * COUNT:,} raw 3x256x256"):
        _against_caffe(contests, job, 3 * COUNT)


def _packed(root: str, path: str, listed: str, flags: str) -> list[bytes]:
    """Builds a database of JPEGs, and returns them as they are stored."""
    call(CAFFEDB, "build", "images", root, path, "--list", listed, *flags.split())
    return usual.stored_files(path)


def _epoch(path: str, transform: caffedb.Transform) -> Runner:
    epoch = partial(caffedb.Reader(path).batches, BATCH, shuffle=True, transform=transform)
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
    contests: Contests, job: str, path: str, files: list[bytes], *, with_torchvision: bool
) -> None:
    fidelity.check(path, files[:BATCH])
    root = f"{path} as files"
    names = [f"{root}/{label:04}/photo.jpg" for label in range(len(files))]
    for name, file in zip(names, files, strict=True):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_bytes(file)

    dali, vision = os.environ.get("CAFFEDB_DALI"), os.environ.get("CAFFEDB_VISION")
    start = partial(peers.started, report="outline")
    loaders = {
        "DALI": start(dali, "dali_recipe", path, len(files), peers.CORES),
        "FFCV": start(vision, "ffcv_recipe", names, peers.CORES),
    }
    if with_torchvision:
        for name, uses_pil in (("ImageFolder", True), ("ImageFolder, v2 on tensors", False)):
            loaders[name] = start(vision, "torchvision_recipe", root, peers.CORES, uses_pil)
    with ExitStack() as stack:
        running = {name: stack.enter_context(loader) for name, loader in loaders.items()}
        ours = _epoch(path, caffedb.Transform.imagenet())
        contests.hold_among(job, ours, running, limit=_decoding(files))


def _against_full_size(contests: Contests, job: str) -> None:
    files = _packed("large", "large photos", pictures.large_list(BATCH), "--encode keep")
    fidelity.check("large photos", files[:16])
    ours = _epoch("large photos", caffedb.Transform.imagenet())
    peer = Runner(partial(_at_full_size, ours.run), partial(_at_full_size, ours.digest))
    contests.hold(job, ours, "caffedb, full-size decode", peer, limit=_decoding(files))


def _at_full_size(work: Callable[[], Any]) -> Any:
    """Without a JPEG's size, caffedb takes the same box but cannot choose a smaller scale."""
    with mock.patch.object(Stored, "jpeg_frame", return_value=None):
        return work()


def _against_caffe(contests: Contests, job: str, count: int) -> None:
    listed, path, mean = pictures.jpeg_list(count), "raw photos", "photos.mean"
    call(CAFFEDB, "build", "images", "jpegs", path, "--list", listed, *RESIZE, "--mean-out", mean)
    ours = _epoch(path, caffedb.Transform(train=True, mean=mean, crop_size=227, mirror=True))
    arguments = path, count, BATCH, f'mean_file: "{mean}" crop_size: 227 mirror: true'
    python = inputs.caffe_tool("python")
    with peers.started(python, "data_layer", *arguments, report="outline") as peer:
        contests.hold(job, ours, "Data layer", peer)
