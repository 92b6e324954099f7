"""For how long the training recipe holds the GIL for each image, as py-spy's samples show.

As a program, this is what py-spy watches. It also spins in Python for a known time, which holds
the GIL throughout and so tells what one sample is worth.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import caffedb

_SECONDS, _SAMPLES_A_SECOND = 10, 500
JOBS = (
    ("JPEGs of 64x64, crop 56", "tiny photos", 56),
    ("JPEGs with a short side of 256", "small photos", 224),
    ("JPEGs of 500x375", "photos", 224),
)


def run() -> None:
    from _benchmark.photos import database

    beside_peers = os.path.dirname(os.environ.get("CAFFEDB_VISION", ""))
    if not (spy := shutil.which("py-spy", path=beside_peers) or shutil.which("py-spy")):
        print("\npy-spy is absent, so the time with the GIL is left out")
        return
    print(
        "\n| Training recipe | All work, µs | With the GIL, µs | Cores at most |\n|---|--:|--:|--:|"
    )
    for job, path, side in JOBS:
        options = f"record --gil --nonblocking --format raw --rate {_SAMPLES_A_SECOND} -o samples"
        command = [spy, *options.split(), "--", sys.executable, __file__, database(path), str(side)]
        Path("times").unlink(missing_ok=True)
        subprocess.run(command, capture_output=True)  # It may complain that its child has ended.
        images, loading, spinning = json.loads(Path("times").read_text())
        samples: Counter[bool] = Counter()
        for line in Path("samples").read_text().splitlines():
            stack, _, count = line.rpartition(" ")
            if ";_spin (" in stack or ";_load (" in stack:
                samples[";_spin (" in stack] += int(count)
        whole, held = loading / images, samples[False] * spinning / samples[True] / images
        print(f"| {job} | {1e6 * whole:,.0f} | {1e6 * held:.0f} | {whole / held:.0f} |", flush=True)


def _spin(seconds: float) -> float:
    end = time.perf_counter() + seconds
    while time.perf_counter() < end:
        pass
    return seconds


def _load(db: caffedb.Reader, transform: caffedb.Transform, epoch: int) -> float:
    start = time.perf_counter()
    for _ in db.batches(64, shuffle=True, epoch=epoch, transform=transform, workers=0):
        pass
    return time.perf_counter() - start


def _be_watched(path: str, side: int) -> None:
    db, transform = caffedb.Reader(path), caffedb.Transform.imagenet(True, crop_size=side)
    for _ in db.batches(64, transform=transform):  # Imports, the index and the caches.
        pass
    epochs, loading, spinning = 0, 0.0, 0.0
    while loading < _SECONDS:
        loading += _load(db, transform, epochs)
        spinning += _spin(0.2)
        epochs += 1
    Path("times").write_text(json.dumps([epochs * len(db), loading, spinning]))


if __name__ == "__main__":
    _be_watched(sys.argv[1], int(sys.argv[2]))
