import os
import shutil
from pathlib import Path

import pytest

import caffedb

from support import (
    LISTED,
    assert_holds,
    assert_same,
    lmdb_items,
    photo,
    save_image,
    write_listed,
    write_mnist,
)

BUILD = ("build", "mnist", "in")


@pytest.fixture
def digits(here):
    return write_mnist(here / "in", 103)


def test_shards_are_plain_databases_that_every_command_reads_as_one(cli, digits):
    cli(*BUILD, "one", "--shuffle", "--mean-out", "mean")
    cli(*BUILD, "db", "--shuffle", "--shards", 4, "--mean-out", "db/mean.binaryproto")
    parts = [lmdb_items(f"db/part-0000{i}") for i in range(4)]
    assert [len(part) for part in parts] == [25, 26, 26, 26]
    assert [item for part in parts for item in part] == lmdb_items("one")
    assert Path("db/mean.binaryproto").read_bytes() == Path("mean").read_bytes()
    cli("copy", "db", "joined")
    assert lmdb_items("joined") == lmdb_items("one")
    assert cli("verify", "db").err == ""
    cli("info", "db")
    cli("show", "db")
    cli("mean", "db")
    cli("export", "db", "x.npz")
    cli("split", "db", "a", "b")
    assert caffedb.Reader("db").get("00000077").label == caffedb.Reader("one")[77].label
    cli.refuses("copy", "db", "db", "--overwrite", saying=["overwrite the input"])
    Path("db/part-00001/notes").touch()
    cli.refuses(*BUILD, "db", "--overwrite", saying=["part-00001"])
    Path("db/part-00001/notes").unlink()
    cli(*BUILD, "db", "--overwrite")
    assert_holds("db", *digits)


@pytest.mark.usefixtures("digits")
@pytest.mark.parametrize("gone", ["part-00000", "part-00002", "part-00002/data.mdb"])
def test_a_missing_shard_is_noticed(cli, gone):
    cli(*BUILD, "db", "--shards", 3)
    os.rename(f"db/{gone}", "elsewhere")
    cli.refuses("info", "db", saying=[f"missing {gone[:10]} of its 3 shards"])
    assert not caffedb.verify("db").ok


@pytest.mark.usefixtures("digits")
def test_a_shard_of_another_build_is_noticed(cli):
    for value, path in enumerate(("db", "other")):
        caffedb.build(caffedb.sources.dataset([([[value + 0.5]], 0)] * 4), path, shards=2)
    shutil.copytree("other/part-00001", "db/part-00001", dirs_exist_ok=True)
    cli.refuses("info", "db", saying=["part-00001", "same build"])
    cli.refuses(*BUILD, "x", "--shards", 104, saying=["from 1 to 103"], status=2)
    cli.refuses(*BUILD, "x", "--ray", "auto", saying=["--shards"], status=2)


def test_shards_appear_together_and_resume_keeps_the_finished_ones(cli):
    images, _ = write_listed(9)
    good = Path("root/7.png").read_bytes()
    Path("root/7.png").write_bytes(b"")
    build = (*LISTED, "db", "--shards", 3, "--labels-out", "labels", "--mean-out", "mean")
    assert cli.run(*build).status == 1
    assert (os.path.exists("db")) is False
    kept = os.stat(".db.caffedb-staging/new/part-00001/data.mdb")
    Path("root/7.png").write_bytes(good)
    cli(*build, "--resume")
    assert os.stat("db/part-00001/data.mdb").st_mtime_ns == kept.st_mtime_ns
    assert_same(caffedb.Reader("db").read(range(9)).images, images)
    assert_same(caffedb.load_mean("mean"), images.mean(axis=0).astype("f4"))
    assert caffedb.Reader("labels").keys() == caffedb.Reader("db").keys()


def test_sizes_that_differ_only_between_shards(cli):
    write_listed(2)
    save_image("root/1.png", photo(5, 5))
    assert "root/1.png is 3x5x5" in cli(*LISTED, "db", "--shards", 2).err
