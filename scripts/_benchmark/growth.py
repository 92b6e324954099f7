"""Memory and time at ten times the size. For Linux."""

import os
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from _benchmark import annotations, inputs
from _benchmark.builds import CAFFEDB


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
        digits = inputs.idx_files(times)[0]
        return {
            "build 60,000 MNIST records": f"build mnist {digits} m{times}",
            "copy them, shuffled, with the mean": f"copy m{times} c{times} --shuffle --mean-out m",
            "their mean": f"mean m{times} m",
            "read a table of 118,000 images": annotations.list_command(118_000 * times, ","),
            "read COCO's file for 11,800 images": annotations.coco_command(11_800 * times),
        }

    small, large = commands(1), commands(10)
    print("\n| Job | Usual size | Ten times |\n|---|--:|--:|")
    for job in small:
        cells = (_watch(*command.split()) for command in (small[job], large[job]))
        print(f"| {job} | {' | '.join(cells)} |", flush=True)
