"""Commands whose streams are closed, or that are told to stop."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import LISTED, needs, pixels, require_module, write_images, write_listed, write_mnist

CAFFEDB = [sys.executable, "-m", "caffedb"]


@pytest.mark.parametrize("redirection", [">&-", "2>&-", "<&- >&- 2>&-", "2>&1"])
@needs("sh")
def test_a_build_finishes_with_nobody_listening(redirection):
    write_listed(3)
    Path("root/1.png").write_bytes(b"")
    gone, pipe = os.pipe()
    os.close(gone)
    command = ["sh", "-c", f'"$@" {redirection}', "sh", *CAFFEDB, *LISTED, "db", "--skip-bad"]
    done = subprocess.run(command, stdout=pipe, stderr=subprocess.PIPE, check=False)
    os.close(pipe)
    assert done.returncode == 0, done.stderr
    assert len(caffedb.Reader("db", verify=True)) == 2


TERMINATING = """
import os, signal, sys
import caffedb._store.leveldb
from caffedb.cli import main
caffedb._store.leveldb._transfer = lambda *_: signal.raise_signal(signal.SIGTERM)
main(["info", "db"])
"""


def test_sigterm_removes_the_scratch_copy(cli, here):
    require_module("plyvel")
    write_mnist(here / "in")
    cli("build", "mnist", "in", "db", "--backend", "leveldb")
    os.mkdir("scratch")
    environment = os.environ | {"TMPDIR": str(here / "scratch")}
    status = subprocess.call([sys.executable, "-c", TERMINATING], env=environment)
    assert status == 128 + signal.SIGTERM
    assert os.listdir("scratch") == []


def test_a_library_that_does_not_fit_in_memory_gives_one_line(cli, monkeypatch):
    def fail(*_):
        raise ImportError("Some advice.\n\nlibblas.so: failed to map segment from shared object\n")

    write_images("db", pixels(1, 1, 2, 2), [0])
    monkeypatch.setattr(np, "frombuffer", fail)
    assert cli.refuses("info", "db", saying=["libblas.so", "ulimit -v"]).err.count("\n") == 1
