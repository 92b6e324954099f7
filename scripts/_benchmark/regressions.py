"""The working tree's time over the last release's. Each reads databases that it built itself.

A shared machine's speed drifts by far more than the differences of interest. So the two take short
turns, and only neighbouring times are divided. Each pair of fresh processes gives one ratio for a
job, since a process keeps its luck with memory for as long as it lives.
"""

import math
import os
import shutil
import statistics
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import caffedb
from _benchmark import annotations, builds, inputs, outside, pictures, versions
from _benchmark.contest import Contests, spread

_HEADING = (
    f"\n| Job | {versions.RELEASE}, ms | caffedb, ms | caffedb's time over the release's "
    "| Two standard errors |\n|---|--:|--:|--:|--:|"
)
_FOLDERS = ("by the tree", "by the release")
_MNIST, _CIFAR = "60,000 MNIST records", "50,000 CIFAR records"
_RAW, _PHOTOS = "1,024 raw 3x256x256", "256 JPEGs of 500x375"
_MEAN = "mean.binaryproto"

Turn = Callable[[], dict[str, float]]
"""It does a job once, and gives the seconds for each of the job's rows."""
Pairs = dict[str, list[tuple[float, float]]]
"""For each row, neighbouring times of the tree and of the release."""


class _Job(NamedTuple):
    database: str
    way: str
    seconds: float = 0.7
    """How long a pair of processes takes turns at it."""

    @property
    def name(self) -> str:
        return f"{self.database}, {self.way}"


_JOBS = (
    _Job(_MNIST, "in order"),
    _Job(_MNIST, "shuffled"),
    _Job(_MNIST, "mean, crop and mirror"),
    _Job(_MNIST, "one at a time"),
    _Job(_CIFAR, "in order"),
    _Job(_CIFAR, "shuffled"),
    _Job(_CIFAR, "mean, crop and mirror"),
    _Job(_CIFAR, "5,000 by index"),
    _Job(_RAW, "shuffled"),
    _Job(_RAW, "mean, crop and mirror"),
    _Job(_PHOTOS, "training recipe", 4),
)


def _jpegs(kind: str, *options: str) -> list[str]:
    """Both shuffle, as the release does only on request."""
    root = builds.jpeg_root(kind)
    return ["build", "images", root, "ours/db", *builds.RESIZE, "--shuffle", *options]


def _first_record(command: str) -> list[str]:
    return [*command.split(), "--overwrite"]


_BUILDS: dict[str, Callable[[], list[str]]] = {
    "build 600,000 MNIST records": lambda: ["build", "mnist", inputs.idx_files(10)[0], "ours/db"],
    "build 1,000 JPEGs from a folder": lambda: _jpegs("folder"),
    "build 1,000 JPEGs from a zip": lambda: _jpegs("zip"),
    "build 1,000 JPEGs from a tar": lambda: _jpegs("tar"),
    "build 1,000 JPEGs with VOC's boxes": lambda: _jpegs(
        "folder", "--boxes", annotations.voc_folder()
    ),
    "build: read a list of 118,000 images": lambda: _first_record(
        annotations.list_command(118_000, " ")
    ),
    "build: read a table of 118,000 images": lambda: _first_record(
        annotations.list_command(118_000, ",")
    ),
    "build: read COCO's file for 11,800 images": lambda: _first_record(
        annotations.coco_command(11_800)
    ),
}


def run(contests: Contests) -> None:
    if (release := versions.release()) is None:
        print(f"git's history lacks release {versions.RELEASE}, so nothing is held against it")
        return
    jobs = [job for job in _JOBS if contests.wants(job.name)]
    jobs = [job for job in jobs if job.database != _PHOTOS or pictures.folder()]
    if any(job.database == _PHOTOS for job in jobs):
        pictures.jpeg_list(256)
    sides = list(zip((versions.TREE, release), _FOLDERS, strict=True))
    if len({str(_prepare(*side, jobs)) for side in sides}) > 1:
        raise SystemExit(f"caffedb and release {versions.RELEASE} did not produce the same data")
    os.sync()
    rounds = [_round(sides, jobs, contests, number) for number in range(2 * contests.rounds)]
    print(_HEADING)
    for row in rounds[0]:
        _print_row(row, [result[row] for result in rounds])
    for folder in _FOLDERS:
        shutil.rmtree(folder)


def _prepare(package: Path, folder: str, jobs: Sequence[_Job]) -> list[object]:
    """Builds the databases, and returns what each job reads from them."""
    with versions.started(package, folder) as call:
        for database in dict.fromkeys(job.database for job in jobs):
            call(_build, database)
        return [call(_digest, job.database, job.way) for job in jobs]


def _round(
    sides: Sequence[tuple[Path, str]], jobs: Sequence[_Job], contests: Contests, number: int
) -> Pairs:
    pairs: Pairs = {}
    with ExitStack() as processes:
        calls = [processes.enter_context(versions.started(*side)) for side in sides]
        for job in jobs:
            for call in calls:
                call(_warm_up, job.database, job.way)
            turns = [partial(call, _epochs, job.database, job.way) for call in calls]
            pairs |= _in_turn(turns, job.seconds, number)
    for row, words in _BUILDS.items():
        if contests.wants(row) and ("JPEGs" not in row or pictures.folder()):
            turns = [partial(_run_build, row, words(), package) for package, _ in sides]
            pairs |= _in_turn(turns, 3, number)
    return pairs


def _in_turn(turns: Sequence[Turn], seconds: float, number: int) -> Pairs:
    """Which of the two goes first alternates, within a round and from one to the next."""
    pairs: Pairs = defaultdict(list)
    end = time.perf_counter() + seconds
    for first in cycle((number % 2, 1 - number % 2)):
        times = {side: turns[side]() for side in (first, 1 - first)}
        for row in times[0]:
            pairs[row].append((times[0][row], times[1][row]))
        if time.perf_counter() > end:
            break
    return pairs


def _print_row(row: str, rounds: list[list[tuple[float, float]]]) -> None:
    logs = [
        statistics.median(math.log(ours / theirs) for ours, theirs in pairs) for pairs in rounds
    ]
    ours, theirs = ([pair[side] for pairs in rounds for pair in pairs] for side in (0, 1))
    ratio, error = math.exp(statistics.fmean(logs)), statistics.stdev(logs) / math.sqrt(len(logs))
    cells = [row, spread(theirs), spread(ours), f"{ratio:.3f}", f"{2 * error * ratio:.3f}"]
    print("|", " | ".join(cells), "|", flush=True)


def _run_build(row: str, words: list[str], package: Path) -> dict[str, float]:
    """The whole command, since start-up grows with every feature."""
    command = partial(builds.call, "env", f"PYTHONPATH={package}", builds.CAFFEDB, *words)
    return {row: builds.making("ours", command, []).run()}


# The rest runs in the processes of the tree and of the release.


def _build(database: str) -> None:
    if database == _PHOTOS:
        source = caffedb.sources.images("../jpegs", "../jpegs-256.txt", encode="keep")
        caffedb.build(source, database)
        return
    if database == _MNIST:
        source = caffedb.sources.arrays(*inputs.digits())
    elif database == _CIFAR:
        source = caffedb.sources.arrays(*inputs.cifar(50_000), channel_order="rgb")
    else:
        images = np.random.default_rng(0).integers(0, 256, (1024, 3, 256, 256), np.uint8)
        source = caffedb.sources.arrays(images, np.arange(1024) % 100, channel_order="bgr")
    caffedb.build(source, database, mean_out=f"{database}/{_MEAN}")


def _epoch_of(db: caffedb.Reader, database: str, way: str) -> Callable[[], Iterable[Any]]:
    size = 256 if database in (_MNIST, _CIFAR) else 32
    if way == "one at a time":
        return db.cursor
    if way == "5,000 by index":
        positions = np.random.default_rng(0).permutation(len(db))[:5000].tolist()
        return lambda: map(db.__getitem__, positions)
    if way in ("in order", "shuffled"):
        return partial(db.batches, size, shuffle=way == "shuffled")
    if way == "training recipe":
        transform = caffedb.Transform.imagenet(train=True)
    else:
        crop, mean = {_MNIST: 24, _CIFAR: 28, _RAW: 227}[database], f"{database}/{_MEAN}"
        transform = caffedb.Transform(train=True, mean=mean, crop_size=crop, mirror=True)
    return partial(db.batches, size, shuffle=True, transform=transform)


def _digest(database: str, way: str) -> object:
    with caffedb.Reader(database) as db:
        items = _epoch_of(db, database, way)()
        if way in ("one at a time", "5,000 by index"):
            return outside.digest(([record.image], [record.label]) for record in items)
        return (outside.digest if way in ("in order", "shuffled") else outside.outline)(items)


def _warm_up(database: str, way: str) -> None:
    """What is imported at first use belongs to no epoch."""
    with caffedb.Reader(database) as db:
        next(iter(_epoch_of(db, database, way)()))


def _epochs(database: str, way: str) -> dict[str, float]:
    """The first includes opening, since a Reader remembers which records it has checked."""
    start = time.perf_counter()
    with caffedb.Reader(database) as db:
        epoch = _epoch_of(db, database, way)
        deque(epoch(), 0)
        middle = time.perf_counter()
        deque(epoch(), 0)
        end = time.perf_counter()
    name = _Job(database, way).name
    return {f"{name}: first epoch": middle - start, f"{name}: later epoch": end - middle}
