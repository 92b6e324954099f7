"""What went wrong on Windows alone. `scripts/test-windows` runs these there."""

import os
import subprocess
import sys
import tarfile
from mmap import PAGESIZE
from pathlib import Path

import numpy as np
import pytest
import xxhash

import caffedb

from support import LISTED, WINDOWS, lmdb_items, pixels, records, save_image, snapshot, write_listed

on_windows = pytest.mark.skipif(not WINDOWS, reason="only Windows forbids replacing an open file")


def printed_by(*arguments):
    """In a process of its own, since click and the streams treat only that differently."""
    return subprocess.check_output([sys.executable, "-m", "caffedb", *arguments])


@pytest.mark.parametrize("name", ["José", "画像"])
def test_every_job_works_in_a_folder_whose_name_is_not_ascii(cli, monkeypatch, name):
    os.mkdir(name)
    monkeypatch.chdir(name)
    write_listed(6)
    build = [*LISTED, name, "--labels-out", "y", "--mean-out", "mean", "--shards", 2]
    cli(*build)
    cli(*build, "--append")
    cli("split", name, "train", "val", "--val-fraction", 0.5, "--no-targets")
    cli("export", "val", "exported")
    with caffedb.Writer("written") as writer:
        writer.write(pixels(1, 2, 2))
    assert [len(records(path)) for path in (name, "y", "val", "written")] == [12, 12, 6, 1]
    assert os.listdir("..") == [name]


def test_a_quoted_pattern_reaches_the_command():
    write_listed(2)
    for number in range(2):
        with tarfile.open(f"train-{number}.tar", "w") as archive:
            archive.add(f"root/{number}.png", f"{number}.png")
    printed_by("build", "images", "train-*.tar", "db", "--no-labels")
    assert caffedb.Reader("db").keys() == [b"00000000_train-0/0.png", b"00000001_train-1/1.png"]


def test_an_image_with_an_absolute_path_is_not_its_own_mask(cli, here):
    save_image("root/a.png", pixels(4, 4))
    save_image("masks/a.png", np.ones((4, 4), "u1"))
    Path("list.txt").write_text(f"{here / 'root' / 'a.png'}\n")
    cli(*LISTED, "db", "--masks", "masks", "--labels-out", "y")
    assert (caffedb.Reader("y")[0].image == 1).all()


def test_a_database_has_the_same_bytes_on_every_system():
    images = (np.arange(30 * 28 * 28) % 251).astype("u1").reshape(30, 28, 28)
    with caffedb.Writer("db", class_names=["a", "b"]) as writer:
        writer.write_batch(images, [0, 1] * 15)
    assert xxhash.xxh64_hexdigest(Path("db/caffedb.json").read_bytes()) == "7c9ba6179ce36cdc"
    assert xxhash.xxh64_hexdigest(Path("db/MANIFEST-1").read_bytes()) == "1c5c27425d4e7e99"
    if PAGESIZE == 4096:  # LMDB's pages are the system's.
        assert os.path.getsize("db/data.mdb") == 36_864
        assert xxhash.xxh64_hexdigest(Path("db/data.mdb").read_bytes()) == "4f452a5862d9d1ed"


def test_no_line_that_is_written_ends_in_a_carriage_return(cli, here):
    names = ["a", "b", " c"]  # The last does not fit in a text file, so JSON is written too.
    caffedb.build(caffedb.sources.arrays(pixels(3, 4, 4), [0, 1, 2], class_names=names), "db")
    caffedb.build(caffedb.sources.arrays(pixels(3, 4, 4), pixels(3, 2) / 2), "x", labels_out="y")
    with caffedb.Writer("boxes", class_names=["background", "a"], channel_order="rgb") as writer:
        writer.write(pixels(3, 4, 4), boxes=caffedb.Boxes([[0, 0, 1, 1]], [1]))
    cli("export", "db", "plain")
    cli("export", "x", "vectors", "--targets", "y")
    cli("export", "boxes", "coco")
    texts = {
        path: content
        for path, content in snapshot(here).items()
        if content and path.suffix not in (".mdb", ".png") and path.name != "MANIFEST-1"
    }
    assert {path.suffix for path in texts} == {".json", ".txt", ".csv"}
    texts["stdout"] = printed_by("ls", "db")
    assert [path for path, content in texts.items() if b"\r" in content] == []


@on_windows
@pytest.mark.parametrize("held", ["db", "y"])
@pytest.mark.parametrize("flag", ["--overwrite", "--append"])
def test_an_open_reader_is_named_as_the_obstacle(cli, flag, held):
    write_listed(6)
    build = [*LISTED, "db", "--labels-out", "y"]
    cli(*build, "--limit", 2)
    before = lmdb_items("db"), lmdb_items("y")
    with caffedb.Reader(held):
        outcome = cli.run(*build, flag)
    assert outcome.status == 1
    assert f"Error: {held}: it is in use" in outcome.err
    assert "close every Reader" in outcome.err
    assert (lmdb_items("db"), lmdb_items("y")) == before
    cli(*build, flag)
    assert len(records("db")) == len(records("y")) == (8 if flag == "--append" else 6)
    assert sorted(os.listdir()) == ["db", "list.txt", "root", "y"]


def test_a_file_that_ends_in_the_byte_of_ctrl_z_is_written_whole():
    mean = np.frombuffer(b"\0\0\0\x1a", "<f4").reshape(1, 1, 1)
    caffedb.save_mean("mean.npy", mean)
    assert Path("mean.npy").read_bytes().endswith(b"\x1a")
    assert caffedb.load_mean("mean.npy").tolist() == mean.tolist()
