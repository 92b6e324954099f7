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
    def commands(times: int) -> dict[str, str]:
        digits, listed = inputs.idx_files(times)[0], inputs.jpeg_list(2000 * times)
        return {
            "build 60,000 MNIST records": f"build mnist {digits} m{times}",
            "copy them, shuffled, with the mean": f"copy m{times} c{times} --shuffle --mean-out m",
            "their mean": f"mean m{times} m",
            "build 2,000 JPEGs": f"build images jpegs j{times} --list {listed} {' '.join(RESIZE)}",
            "the JPEGs' mean": f"mean j{times} m",
        }

    small, large = commands(1), commands(10)
    print("\n| Job | Usual size | Ten times |\n|---|--:|--:|")
    for job in small:
        cells = (_watch(*command.split()) for command in (small[job], large[job]))
        print(f"| {job} | {' | '.join(cells)} |", flush=True)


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
