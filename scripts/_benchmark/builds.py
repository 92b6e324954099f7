"""The contests of whole commands."""

import operator
import os
import shutil
import subprocess
import sys
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

import caffedb
from _benchmark import annotations, inputs, pictures
from _benchmark.contest import Contests, Runner, timed

CAFFEDB = os.path.join(os.path.dirname(sys.executable), "caffedb")
RESIZE = ("--height", "256", "--width", "256")


def call(*command: str) -> None:
    subprocess.run(command, check=True, capture_output=True)


def database_digest(paths: list[str]) -> int:
    digest = 0
    for path in paths:
        with lmdb.open(path, readonly=True, lock=False) as env, env.begin() as txn:
            for key, value in txn.cursor():
                digest = zlib.crc32(value, zlib.crc32(key, digest))
    return digest


def making(output: str, work: Callable[[], object], databases: list[str]) -> Runner:
    def run() -> float:
        shutil.rmtree(output, ignore_errors=True)
        os.mkdir(output)
        os.sync()  # So that one run does not pay for the last one's writes.
        return timed(work)()

    return Runner(run, partial(database_digest, databases))


def plain_write(databases: list[str]) -> Callable[[], float]:
    """The limit of a build: one write of the finished bytes, and fsync."""

    def write(content: bytes) -> None:
        with open("plain", "wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())

    def run() -> float:
        content = b"".join(Path(path, "data.mdb").read_bytes() for path in databases)
        Path("plain").unlink(missing_ok=True)
        os.sync()
        return timed(partial(write, content))()

    return run


def _contest(
    contests: Contests,
    job: str,
    ours: list[str],
    tool: str,
    arguments: list[str],
    names: tuple[str, ...] = ("db",),
    agree: Callable[[Any, Any], bool] = operator.eq,
) -> None:
    program = inputs.caffe_tool(tool)
    outputs, theirs = ([f"{folder}/{name}" for name in names] for folder in ("ours", "theirs"))
    peer = making("theirs", partial(call, program, *arguments), theirs) if program else None
    runner = making("ours", partial(call, CAFFEDB, *ours), outputs)
    contests.hold(job, runner, tool, peer, limit=plain_write(outputs), agree=agree)


def run(contests: Contests) -> None:
    if contests.wants(job := "build 600,000 MNIST records"):
        files = inputs.idx_files(10)
        ours = ["build", "mnist", files[0], "ours/db"]
        _contest(contests, job, ours, "convert_mnist_data", [*files, "theirs/db"])
    if contests.wants(job := "build CIFAR-10, both sets"):
        tool, folder = "convert_cifar_data", inputs.cifar_folder()
        names = ("cifar10_train_lmdb", "cifar10_test_lmdb")
        ours = ["caffe", tool, folder, "ours", "lmdb"]
        _contest(contests, job, ours, tool, [folder, "theirs", "lmdb"], names)
    if contests.wants(job := "build 1,000 JPEGs at 256 square") and pictures.folder():
        listed = pictures.jpeg_list(1000)
        ours = ["build", "images", "jpegs", "ours/db", "--list", listed, *RESIZE]
        theirs = ["--resize_height=256", "--resize_width=256", "jpegs/", listed, "theirs/db"]
        _contest(contests, job, ours, "convert_imageset", theirs, agree=_within_a_level)
    for kind in ("zip", "tar"):
        if contests.wants(job := f"build JPEGs at 256 square from a {kind}") and pictures.folder():
            packed = _from_root(jpeg_root(kind), "ours")
            contests.hold(job, packed, "its folder", _from_root("jpegs", "theirs"))
    for kind in ("folder", "zip", "tar"):
        if contests.wants(job := f"shuffle those JPEGs from a {kind}") and pictures.folder():
            shuffled = _from_root(jpeg_root(kind), "ours")
            peer = _from_root(jpeg_root(kind), "theirs", "--no-shuffle")
            contests.hold(job, shuffled, "in order", peer, agree=_have_the_same_records)
    if contests.wants(job := "build JPEGs at 256 square with VOC's boxes") and pictures.folder():
        _against_no_boxes(contests, job)


def jpeg_root(kind: str) -> str:
    """The 1,000 JPEGs, each in a class folder of its own, as a folder, a zip or a tar."""
    pictures.jpeg_list(1000)
    if kind != "folder" and not os.path.exists(f"jpegs.{kind}"):
        shutil.make_archive("jpegs", kind, base_dir="jpegs")
    return "jpegs" if kind == "folder" else f"jpegs.{kind}"


def _have_the_same_records(*_: object) -> bool:
    ours, theirs = (
        sorted((label, zlib.crc32(image.tobytes())) for _, image, label in caffedb.Reader(path))
        for path in ("ours/db", "theirs/db")
    )
    return ours == theirs


def _against_no_boxes(contests: Contests, job: str) -> None:
    def have_the_same_images(*_: object) -> bool:
        pairs = zip(caffedb.Reader("ours/db"), caffedb.Reader("theirs/db"), strict=True)
        return all(np.array_equal(ours.image, theirs.image) for ours, theirs in pairs)

    pictures.jpeg_list(1000)
    ours = _from_root("jpegs", "ours", "--boxes", annotations.voc_folder())
    peer = _from_root("jpegs", "theirs", "--no-shuffle")
    contests.hold(job, ours, "without boxes", peer, agree=have_the_same_images)


def _from_root(root: str, output: str, *options: str) -> Runner:
    command = [CAFFEDB, "build", "images", root, f"{output}/db", *RESIZE, *options]
    return making(output, partial(call, *command), [f"{output}/db"])


def _within_a_level(*_: object) -> bool:
    """Builds of libjpeg differ, so the digests do."""
    pairs = zip(caffedb.Reader("ours/db"), caffedb.Reader("theirs/db"), strict=True)
    return all(
        (a.key, a.label) == (b.key, b.label) and np.abs(a.image - b.image.astype(int)).mean() < 2
        for a, b in pairs
    )
