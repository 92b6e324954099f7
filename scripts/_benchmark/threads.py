"""How the loader's rate grows with its threads, and what Numba adds to its start."""

import json
import os
import shutil
import statistics
import subprocess
import sys
from collections import deque
from functools import partial

import caffedb
from _benchmark import peers, versions
from _benchmark.contest import timed
from _benchmark.gil import JOBS
from _benchmark.outside import BATCH
from _benchmark.photos import database

_FIRST_BATCH = """
import json, re, sys, time
start = time.perf_counter()
import caffedb
recipe = caffedb.Transform.imagenet(train=True)
next(iter(caffedb.Reader(sys.argv[1]).batches(64, transform=recipe, workers=0)))
seconds, status = time.perf_counter() - start, open("/proc/self/status").read()
kibibytes = re.findall("Rss(?:Anon|File):[^0-9]*([0-9]+)", status)
print(json.dumps([seconds, *(int(size) * 1024 / 1e6 for size in kibibytes)]))
"""


def run(rounds: int) -> None:
    counts = [count for count in (2, 4, 8, 16, 32, 64) if count <= max(peers.CORES, 8)]
    print(
        "\n| Training recipe | Images a second, no threads |", *(f"{n} |" for n in counts), end=""
    )
    print(" Default |\n|---|" + "--:|" * (len(counts) + 2))
    for job, path, side in JOBS:
        db = caffedb.Reader([database(path)] * max(1, peers.CORES // 2))
        recipe = caffedb.Transform.imagenet(True, side)
        loaders = [
            db.batches(BATCH, shuffle=True, transform=recipe, workers=workers)
            for workers in (0, *counts, None)
        ]
        times = [
            [timed(partial(deque, loader, 0))() for loader in loaders] for _ in range(rounds + 1)
        ]
        alone, *others = map(statistics.median, zip(*times[1:], strict=True))
        gains = (f"{alone / seconds:.2f} |" for seconds in others)
        print(f"| {job} | {len(db) / alone:,.0f} |", *gains, flush=True)


def start_up(rounds: int) -> None:
    """Fresh processes take turns at importing caffedb and making one batch of photos."""
    if (release := versions.release()) is None:
        return
    ways = {
        f"release {versions.RELEASE}": release,
        "kernels not cached": versions.TREE,
        "kernels cached": versions.TREE,
    }
    figures: dict[str, list[list[float]]] = {way: [] for way in ways}
    for _ in range(rounds):
        shutil.rmtree("kernels", ignore_errors=True)
        for way, package in ways.items():
            environment = {**os.environ, "PYTHONPATH": str(package), "NUMBA_CACHE_DIR": "kernels"}
            command = [sys.executable, "-c", _FIRST_BATCH, database("small photos")]
            figures[way].append(json.loads(subprocess.check_output(command, env=environment)))
    print("\n| First batch | Seconds | Own memory, MB | Mapped files, MB |\n|---|--:|--:|--:|")
    for way, runs in figures.items():
        seconds, memory, files = map(statistics.median, zip(*runs, strict=True))
        print(f"| {way} | {seconds:.2f} | {memory:.0f} | {files:.0f} |", flush=True)
