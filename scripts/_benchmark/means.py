"""`caffedb mean` of large raw records: its time beside Caffe's, and its memory."""

import math
import re
import shutil
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import caffedb
from _benchmark import inputs
from _benchmark.builds import CAFFEDB, call
from _benchmark.contest import Contests, Runner, timed

COUNTS = 12_000, 40_000
HUGE = (12, 3, 4096, 4096)
DATABASE = "for_means"
COMMAND = (CAFFEDB, "mean", "--overwrite", DATABASE, "ours.mean")


def run(contests: Contests) -> None:
    for count in COUNTS:
        if not contests.wants(job := f"Mean and std of {count:,} raw 3x256x256 records"):
            continue
        _write((count, 3, 256, 256))
        program = inputs.caffe_tool("compute_image_mean")
        peer = _runner(program, DATABASE, "theirs.mean") if program else None
        contests.hold(job, _runner(*COMMAND), "compute_image_mean", peer, agree=_are_close)
        _print_memory(job)
    job = "Mean and std of 50 MB records"
    if contests.wants(job):
        _write(HUGE)
        _print_memory(f"{job}, whose mean takes {4 * math.prod(HUGE[1:]) / 1e6:.0f} MB")


def _write(shape: tuple[int, ...]) -> None:
    """Noise, since the time of a sum does not depend on the values."""
    count = -(-shape[0] // 40)
    images = np.random.default_rng(0).integers(0, 256, (count, *shape[1:]), np.uint8)
    with caffedb.Writer(DATABASE) as out:
        for _ in range(shape[0] // count):
            out.write_batch(images)


def _runner(*command: str) -> Runner:
    return Runner(timed(partial(call, *command)), partial(caffedb.load_mean, command[-1]))


def _are_close(ours: Any, theirs: Any) -> bool:
    return bool(np.abs(ours - theirs).max() < 1e-3)


def _print_memory(job: str) -> None:
    """A row of the table. It is the database's last use, so that is removed."""
    peak = peak_mb(COMMAND)
    shutil.rmtree(DATABASE)
    figure = f"{peak:,.0f} MB" if peak else "not measured"
    print(f"| {job}: own memory | | | {figure} | | |", flush=True)


def peak_mb(command: Sequence[str]) -> float:
    """The most anonymous memory seen, which leaves out the mapped database. 0 without /proc."""
    peak = 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak = max([peak, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
            time.sleep(0.002)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak * 1024 / 1e6
