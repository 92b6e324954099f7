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
from _benchmark import inputs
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
    goal: float | None,
    names: tuple[str, ...] = ("db",),
    agree: Callable[[Any, Any], bool] = operator.eq,
) -> None:
    program = inputs.caffe_tool(tool)
    own, theirs = ([f"{folder}/{name}" for name in names] for folder in ("ours", "theirs"))
    peer = making("theirs", partial(call, program, *arguments), theirs) if program else None
    runner = making("ours", partial(call, CAFFEDB, *ours), own)
    contests.hold(job, runner, tool, peer, goal, plain_write(own), agree)


def run(contests: Contests) -> None:
    for times, goal in ((1, None), (10, 1.7), (50, 1.7)):
        if contests.wants(job := f"build {times * 60000:,} MNIST records"):
            files = inputs.idx_files(times)
            ours = ["build", "mnist", files[0], "ours/db"]
            _contest(contests, job, ours, "convert_mnist_data", [*files, "theirs/db"], goal)
    if contests.wants(job := "build CIFAR-10, both sets"):
        tool, folder = "convert_cifar_data", inputs.cifar_folder()
        names = ("cifar10_train_lmdb", "cifar10_test_lmdb")
        ours = ["caffe", tool, folder, "ours", "lmdb"]
        _contest(contests, job, ours, tool, [folder, "theirs", "lmdb"], 1.5, names)
    if contests.wants(job := "build 2,000 JPEGs at 256 square"):
        listed = inputs.jpeg_list(2000)
        ours = ["build", "images", "jpegs", "ours/db", "--list", listed, *RESIZE]
        theirs = ["--resize_height=256", "--resize_width=256", "jpegs/", listed, "theirs/db"]
        _contest(contests, job, ours, "convert_imageset", theirs, 2.5, agree=_within_a_level)
    if contests.wants(job := "mean of 600,000 records"):
        _mean(contests, job)


def _within_a_level(*_: object) -> bool:
    """Builds of libjpeg differ, so the digests do."""
    pairs = zip(caffedb.Reader("ours/db"), caffedb.Reader("theirs/db"), strict=True)
    return all(
        (a.key, a.label) == (b.key, b.label) and np.abs(a.image - b.image.astype(int)).mean() < 2
        for a, b in pairs
    )


def _mean(contests: Contests, job: str) -> None:
    def runner(out: str, *command: str) -> Runner:
        return Runner(timed(partial(call, *command, "many", out)), partial(caffedb.load_mean, out))

    def close(ours: Any, theirs: Any) -> bool:  # Caffe's float32 sums drift at this count.
        return bool(np.abs(ours - theirs).max() < 0.5)

    call(CAFFEDB, "build", "mnist", inputs.idx_files(10)[0], "many", "--overwrite")
    program = inputs.caffe_tool("compute_image_mean")
    peer = runner("theirs.mean", program) if program else None
    for what, words in (("", "caffe compute_image_mean"), (", with the std", "mean --overwrite")):
        ours = runner("ours.mean", CAFFEDB, *words.split())
        contests.hold(job + what, ours, "compute_image_mean", peer, 2, agree=close)
