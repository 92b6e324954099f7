"""Joining a cluster that `ray start` made. test_ray.py runs these, with no network but loopback."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import caffedb

from support import write_mnist

LINKS = subprocess.getoutput("ip -brief link show up").splitlines()
assert [link.split()[0] for link in LINKS] == ["lo"]

ADDRESS = "127.0.0.1:6379"
NODE = ["--block", "--node-ip-address=127.0.0.1", "--object-store-memory=100000000"]


def test_a_token_and_a_cluster_that_has_no_cores_yet(here, monkeypatch):
    monkeypatch.setenv("RAY_AUTH_MODE", "token")
    monkeypatch.setenv("RAY_AUTH_TOKEN", os.urandom(32).hex())
    images, _ = write_mnist(here / "in")
    started = []

    def start(*command, **options):
        started.append(subprocess.Popen(command, text=True, start_new_session=True, **options))
        return started[-1]

    def start_node(*flags):
        with open("node.log", "w") as log:
            node = start(Path(sys.executable).with_name("ray"), "start", *NODE, *flags, stdout=log)
        while "Ray runtime started" not in Path("node.log").read_text():
            assert node.poll() is None
            time.sleep(0.1)

    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    try:
        start_node("--head", "--num-cpus=0", "--include-dashboard=false")
        words = f"-m caffedb build mnist in db --shards 2 --ray {ADDRESS}".split()
        build = start(sys.executable, *words, stderr=subprocess.PIPE)
        assert any("waiting for one to join" in line for line in build.stderr)
        start_node(f"--address={ADDRESS}", "--num-cpus=1")
        build.communicate(timeout=120)
        assert len(caffedb.Reader("db")) == len(images)

        code = (
            "import ray, caffedb; ray.__version__ = '1.2.3'; "
            f"caffedb.compute_mean('db', ray='{ADDRESS}')"
        )
        done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
        [error] = [line for line in done.stderr.splitlines() if "Error: cannot join" in line]
        assert "1.2.3" in error
    finally:
        for process in reversed(started):
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGTERM)
                process.wait()
