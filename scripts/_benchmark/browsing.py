"""`caffedb browse` on a million records: when each view is ready, and the server's memory."""

import json
import re
import shutil
import statistics
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import numpy as np

import caffedb
from _benchmark.builds import CAFFEDB

COUNT, TILES, CONNECTIONS = 1_000_000, 60, 6
STEPS = {
    "The first tiles, from the start of the command": "",
    "One class, which waits for the count of all": "label=3",
    "A shuffle": "shuffle=1",
    "A search by name": "search=99",
    "Exact duplicates": "mode=duplicates",
    "Near duplicates": "mode=duplicates&near=1",
}


def run(rounds: int) -> None:
    _write("million")
    rows = zip(STEPS, zip(*(_visit() for _ in range(rounds)), strict=True), strict=True)
    print(
        "\n| View | Seconds | Own memory so far, MB | With the mapped file, MB |\n|---|--:|--:|--:|"
    )
    for title, results in rows:
        seconds, private, whole = map(statistics.median, zip(*results, strict=True))
        print(f"| {title} | {seconds:.1f} | {private:.0f} | {whole:.0f} |", flush=True)
    shutil.rmtree("million")


def _write(path: str) -> None:
    """Noise of MNIST's size, in which every thousandth image repeats the one before it."""
    with caffedb.Writer(path) as out:
        for seed in range(10):
            images = np.random.default_rng(seed).integers(
                0, 256, (COUNT // 10, 1, 28, 28), np.uint8
            )
            images[1::1000] = images[::1000]
            out.write_batch(images, np.arange(len(images)) % 10)


def _visit() -> list[tuple[float, float, float]]:
    """It asks as the page does, over as many connections as a browser has."""
    start, results, private = time.perf_counter(), [], 0.0
    command = [CAFFEDB, "browse", "million", "--no-open"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        assert server.stdout
        address = server.stdout.readline().decode().strip()

        def get(name: str) -> bytes:
            nonlocal private
            private = max(private, _megabytes(server.pid, "RssAnon"))
            with build_opener(ProxyHandler({})).open(address + name) as response:
                return bytes(response.read())

        try:
            with ThreadPoolExecutor(CONNECTIONS) as pool:
                get("database")
                pool.submit(get, "summary")
                for view in STEPS.values():
                    while "pending" in (answer := json.loads(get(f"records?count=100&{view}"))):
                        pass
                    tiles = answer["records"][:TILES]
                    list(
                        pool.map(get, (f"picture?side=96&position={t['position']}" for t in tiles))
                    )
                    now = time.perf_counter()
                    results.append((now - start, private, _megabytes(server.pid, "VmHWM")))
                    start = now
        finally:
            server.kill()
    return results


def _megabytes(process: int, field: str) -> float:
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6
