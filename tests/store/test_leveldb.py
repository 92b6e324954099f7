import gc
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import pytest

import caffedb

from support import assert_holds, lmdb_items, pixels, require_module, snapshot, write_mnist

plyvel = require_module("plyvel")


@pytest.fixture
def digits(cli, here, monkeypatch):
    os.mkdir("scratch")
    monkeypatch.setattr(tempfile, "tempdir", str(here / "scratch"))
    digits = write_mnist(here / "in", 12000)
    cli("build", "mnist", "in", "db", "--backend", "leveldb")
    return digits


def test_every_command_reads_it_and_leaves_it_as_it_was(cli, digits):
    before = snapshot(Path("db"))
    cli("copy", "db", "copy")
    assert_holds("copy", *digits)
    cli("info", "db")
    cli("mean", "db")
    cli("show", "db")
    cli("split", "db", "a", "b")
    assert pickle.loads(pickle.dumps(caffedb.Reader("db")))[-1].label == digits[1][-1]
    assert snapshot(Path("db")) == before
    assert os.listdir("scratch") == []
    with plyvel.DB("db") as db:
        assert list(db) == lmdb_items("copy")
    cli("build", "mnist", "in", "db", "--overwrite")
    assert sorted(os.listdir("db")) == ["MANIFEST-1", "caffedb.json", "data.mdb"]


@pytest.mark.usefixtures("digits")
def test_damage_is_reported(cli):
    table = min(Path("db").glob("*.ldb"))  # The last may be an unused copy of the log.
    content = bytearray(table.read_bytes())
    content[len(content) // 2] ^= 1
    table.write_bytes(content)
    cli.refuses("info", "db", saying=["db: the LevelDB is damaged"])


@pytest.mark.usefixtures("digits")
@pytest.mark.parametrize("size", [300_000, 1 << 16])
def test_a_cut_log_is_reported(cli, size):
    os.remove("db/caffedb.json")
    os.truncate(max(Path("db").glob("*.log")), size)
    cli.refuses("copy", "db", "out", saying=["log is cut short"])


@pytest.mark.skipif(not os.path.exists("/proc/self/maps"), reason="needs Linux's list of maps")
def test_the_scratch_copy_is_unmapped_before_it_is_removed(here, monkeypatch):
    require_module("plyvel")
    source = caffedb.sources.arrays(pixels(3, 2, 2), [0, 1, 2])
    caffedb.build(source, "db", backend="leveldb")
    os.mkdir("scratch")
    rmtree = shutil.rmtree

    def as_on_windows(path, **options):
        if str(path) not in Path("/proc/self/maps").read_text():
            rmtree(path, **options)

    monkeypatch.setattr(shutil, "rmtree", as_on_windows)
    monkeypatch.setattr(tempfile, "tempdir", str(here / "scratch"))
    db = caffedb.Reader("db")
    assert os.listdir("scratch")
    del db
    gc.collect()
    assert os.listdir("scratch") == []
