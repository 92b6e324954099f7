"""Shuffled reads of large records that are not in the cache. For Linux."""

import os
import shutil
import statistics
import time
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import lmdb
import numpy as np

import caffedb
from _benchmark import usual, versions
from _benchmark.contest import Contests, spread

_PATH, _OF_RELEASE = "cold", "cold by the release"
_STORED, _READ, _BATCH = 10_000, 1024, 128
_SIDES = (184, 256)
_HEADING = (
    "\n| Job | Reader | ms | caffedb's ratio | Bytes read, over bytes needed |\n"
    "|---|---|--:|--:|--:|"
)

Batches = Iterator[usual.Pair]


def run(contests: Contests) -> None:
    """Opening the database and finding the records count, in time and in bytes."""
    jobs = {side: f"Cold shuffled records of {3 * side * side // 1000} kB" for side in _SIDES}
    wanted = {side: job for side, job in jobs.items() if contests.wants(job)}
    if wanted:
        print(_HEADING)
    for side, job in wanted.items():
        _write(side)
        with ExitStack() as stack:
            call = None
            if release := versions.release():
                stack.callback(shutil.rmtree, _OF_RELEASE)
                call = stack.enter_context(versions.started(release, _OF_RELEASE))
                call(_write, side)
            _compare(job, _READ * 3 * side * side, contests.rounds, call)
        shutil.rmtree(_PATH)


def _write(side: int) -> None:
    """Each record's label is its position."""
    image = np.random.default_rng(0).integers(0, 256, (3, side, side), np.uint8)
    with caffedb.Writer(_PATH) as writer:
        for position in range(_STORED):
            writer.write(image + np.uint8(position % 256), position)


def _ours() -> Batches:
    """One rank's share of a shuffled epoch, so that most of the file is never wanted."""
    db = caffedb.Reader(_PATH)[: _STORED // _READ * _READ]
    return iter(db.batches(_BATCH, shuffle=True, world_size=_STORED // _READ))


def _py_lmdb(positions: list[int], readahead: bool) -> Batches:
    """It is given the keys, and so needs no index."""
    with lmdb.open(_PATH, readonly=True, lock=False, readahead=readahead) as env:
        txn = env.begin()
        for first in range(0, len(positions), _BATCH):
            values = (txn.get(b"%08d" % at) for at in positions[first : first + _BATCH])
            images, labels = zip(*usual.parse(values), strict=True)
            yield np.stack(images), np.array(labels)


def _compare(job: str, needed: int, rounds: int, in_release: versions.Call | None) -> None:
    positions = [label for _, labels in _ours() for label in labels.tolist()]
    readers: dict[str, Callable[[], Batches]] = {
        "caffedb": _ours,
        "py-lmdb": partial(_py_lmdb, positions, True),
        "py-lmdb, readahead=False": partial(_py_lmdb, positions, False),
    }
    digests = set(map(_digest, readers.values()))
    timings = {name: partial(_from_disk, read) for name, read in readers.items()}
    if in_release:
        digests.add(in_release(_digest))
        timings[f"release {versions.RELEASE}"] = partial(in_release, _from_disk)
    if len(digests) > 1:
        raise SystemExit(f"{job}: caffedb and the other readers did not produce the same data")
    runs: dict[str, list[Any]] = {name: [] for name in timings}
    for _ in range(rounds):
        for name, timing in timings.items():
            runs[name].append(timing())
    ours = statistics.median(seconds for seconds, _ in runs["caffedb"])
    for name, results in runs.items():
        seconds, sizes = zip(*results, strict=True)
        ratio, excess = statistics.median(seconds) / ours, statistics.median(sizes) / needed
        if excess < 0.9:
            raise SystemExit(f"{job}: this file system keeps the file in memory; use a disk")
        cells = [
            job,
            name,
            spread(list(seconds)),
            "" if name == "caffedb" else f"{ratio:.2f}",
            f"{excess:.3f}",
        ]
        print("|", " | ".join(cells), "|", flush=True)


def _digest(read: Callable[[], Batches] = _ours) -> str:
    return str([zlib.crc32(images) for images, _ in read()])


def _from_disk(read: Callable[[], Batches] = _ours) -> tuple[float, int]:
    """The seconds taken and the bytes read."""
    for path in Path(_PATH).iterdir():
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    before, start = _bytes_read(), time.perf_counter()
    for _ in read():
        pass
    return time.perf_counter() - start, _bytes_read() - before


def _bytes_read() -> int:
    with open("/proc/self/io") as counters:
        return int(dict(line.split(": ") for line in counters)["read_bytes"])
