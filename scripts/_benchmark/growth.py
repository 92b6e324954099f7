"""Memory and time at ten times the size, and reading from a cold cache. For Linux."""

import os
import re
import subprocess
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import caffedb
from _benchmark import inputs, usual
from _benchmark.builds import CAFFEDB, RESIZE, call
from _benchmark.contest import timed


def _watch(*arguments: str) -> str:
    """The peak of anonymous memory, sampled every 5 ms, and the time."""
    os.sync()
    start, peak = time.perf_counter(), 0
    with subprocess.Popen([CAFFEDB, *arguments, "--overwrite"], stdout=subprocess.DEVNULL) as child:
        while child.poll() is None:
            with suppress(OSError):
                status = Path(f"/proc/{child.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"RssAnon:\s+(\d+)", status))])
            time.sleep(0.005)
    if child.returncode:
        raise SystemExit(f"caffedb {' '.join(arguments)} failed")
    return f"{peak * 1024 / 1e6:.0f} MB, {time.perf_counter() - start:.2f} s"


def memory() -> None:
    jobs: dict[str, Callable[[int], list[str]]] = {
        "build 60,000 MNIST records": lambda n: ["build", "mnist", inputs.idx_files(n)[0], f"m{n}"],
        "copy them, shuffled, with the mean": lambda n: [
            "copy",
            f"m{n}",
            f"c{n}",
            "--shuffle",
            "--mean-out",
            "m",
        ],
        "their mean": lambda n: ["mean", f"m{n}", "m"],
        "build 2,000 JPEGs": lambda n: [
            "build",
            "images",
            "jpegs",
            f"j{n}",
            "--list",
            inputs.jpeg_list(2000 * n),
            *RESIZE,
        ],
        "the JPEGs' mean": lambda n: ["mean", f"j{n}", "m"],
    }
    print("\n| Job | Usual size | Ten times |\n|---|--:|--:|")
    for job, arguments in jobs.items():
        print(f"| {job} | {_watch(*arguments(1))} | {_watch(*arguments(10))} |", flush=True)


def cold() -> None:
    def ours(shuffle: bool) -> None:
        deque(caffedb.Reader("cold").batches(256, shuffle=shuffle), 0)

    def loop(shuffle: bool) -> None:
        database = usual.Database("cold")
        with database.env:
            deque(database.batches(256, shuffle), 0)

    def from_disk(read: Callable[[bool], None], shuffle: bool) -> str:
        with open("cold/data.mdb", "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return f"{timed(lambda: read(shuffle))() * 1000:,.0f}"

    call(CAFFEDB, "build", "cifar", inputs.cifar_folder(), "cold", "--overwrite")
    print("\n| CIFAR from a cold cache | usual loop, ms | caffedb, ms |\n|---|--:|--:|")
    for name, shuffle in (("in order", False), ("shuffled", True)):
        print(f"| {name} | {from_disk(loop, shuffle)} | {from_disk(ours, shuffle)} |", flush=True)
