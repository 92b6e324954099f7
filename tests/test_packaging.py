"""Installing as users do. These download packages, so only a full run has them."""

import subprocess
import sys

import pytest

from browsing import request
from support import FULL, ROOT, assert_holds, serving, write_mnist

pytestmark = pytest.mark.skipif(not FULL, reason="downloads packages; set CAFFEDB_FULL=1")

READ = """
import caffedb, pathlib
assert "site-packages" in caffedb.__file__
assert pathlib.Path(caffedb.__file__).with_name("py.typed").exists()
print(len(list(caffedb.Reader("db"))), caffedb.load_mean("mean.binaryproto").shape)
"""


def run(*command):
    return subprocess.check_output(command, text=True)


@pytest.mark.parametrize("route", ["wheel", "git"])
def test_main_job_outside_the_checkout(here, settings, route):
    run(sys.executable, "-m", "venv", "venv")
    if route == "wheel":
        run("venv/bin/pip", "wheel", "--quiet", "--no-deps", ROOT)
        run("venv/bin/pip", "install", "--quiet", *here.glob("caffedb-*.whl"), "protobuf==4.25.*")
    else:
        run("venv/bin/pip", "install", "--quiet", f"git+{ROOT.as_uri()}")
    images, labels = write_mnist(here / "in", zipped=True)
    run("venv/bin/caffedb", "build", "mnist", "in", "db")
    run("venv/bin/caffedb", "mean", "db", "mean.binaryproto")
    run("venv/bin/caffedb", "show", "db")
    assert run("venv/bin/python", "-c", READ) == "30 (1, 28, 28)\n"
    with serving("db", python="venv/bin/python") as address:
        for file in (ROOT / "caffedb/_tools/browse/page").iterdir():
            assert route == "git" or request(address, file.name)[1] == file.read_bytes()
        assert b"<html" in request(address)[1]
        assert request(address, "picture?position=0&side=56")[1].startswith(b"\x89PNG")
    assert_holds("db", images, labels)
    assert (here / "grid.png").read_bytes().startswith(b"\x89PNG")
