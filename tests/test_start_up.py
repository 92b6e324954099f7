"""Importing and --help load no library, and no job loads an extra that it does not use."""

import subprocess
import sys

import pytest

from support import write_cifar10, write_mnist

HEAVY = {
    "click",
    "cv2",
    "google",
    "h5py",
    "lmdb",
    "numba",
    "simplejpeg",
    "numpy",
    "PIL",
    "plyvel",
    "pooch",
    "pyarrow",
    "ray",
    "torch",
    "tqdm",
    "yaml",
}
CORE = {"google", "lmdb", "numpy"}
RUN = """from caffedb.cli import main
try: main({!r}.split())
except SystemExit as e: assert not e.code"""


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ("import caffedb", set()),
        (RUN.format("--help"), {"click"}),
        (RUN.format("build mnist in other"), {"click", *CORE}),
        (RUN.format("build cifar cifar other"), {"click", *CORE}),
        (RUN.format("mean db out"), {"click", *CORE}),
        ("import caffedb; list(caffedb.Reader('db').batches(8))", CORE),
        ("import caffedb; caffedb.Transform.imagenet(True); caffedb.Reader('db').read()", CORE),
        ("import caffedb; caffedb.Transform(train=True)([[[1]]])", {"numba", "yaml", *CORE}),
    ],
)
def test_what_is_imported(cli, here, code, expected):
    write_mnist(here / "in")
    write_cifar10(here / "cifar")
    cli("build", "mnist", "in", "db")
    script = f"import sys; before = set(sys.modules)\n{code}\nprint(*set(sys.modules) - before)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).splitlines()[-1]
    assert {name.partition(".")[0] for name in modules.split()} & HEAVY == expected
