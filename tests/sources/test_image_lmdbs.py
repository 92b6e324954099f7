"""LMDBs whose values are image files."""

import pickle
from pathlib import Path

import pytest

import caffedb

from support import bgr, datum_bytes, lmdb_items, photo, pixels, records, save_image, write_lmdb

KEYS = [f"{i}.png" for i in range(7)]


@pytest.fixture
def items():
    files = [save_image(f"photos/{key}", photo(seed=i)) for i, key in enumerate(KEYS)]
    return [(file.name.encode(), file.read_bytes()) for file in files]


@pytest.mark.parametrize(
    "options",
    [
        "--no-labels",
        "--no-labels --shuffle --shards 2 --short-side 10",
        "--no-labels --encode keep",
        "--list list.txt",
    ],
)
def test_the_same_records_as_from_a_folder(cli, items, options):
    Path("list.txt").write_text("5.png 1\n2.png 3\n")
    write_lmdb("in", items)
    Path("in/meta_info.txt").write_text("0.png (24,32,3) 1\n")
    for number, root in enumerate(["photos", "in", "in/data.mdb"]):
        assert cli("build", "images", root, f"db{number}", *options.split()).err == ""
        assert records(f"db{number}") == records("db0")


def test_any_keys(cli, items):
    keys = [b"\0\xff", b".", b"a//b", b"a/b"]
    pairs = [(key, file) for key, (_, file) in zip(keys, items, strict=False)]
    write_lmdb("in", [*pairs, (b"__len__", b"4")])
    assert cli("build", "images", "in", "db", "--no-labels").err == ""
    assert [r[1:] for r in records("db")] == [(bgr(photo(seed=i)).tobytes(), 0) for i in range(4)]


def test_masks_in_another_lmdb(cli, items):
    masks = [pixels(24, 32, seed=i) % 4 for i in range(7)]
    files = [save_image("mask.png", mask).read_bytes() for mask in masks]
    write_lmdb("in", [(key[:1], file) for key, file in items])
    write_lmdb("masks", [(b"%d" % i, file) for i, file in enumerate(files)])
    assert cli("build", "images", "in", "db", "--masks", "masks", "--labels-out", "out").err == ""
    assert [r[1] for r in records("out")] == [mask.tobytes() for mask in masks]


def test_another_process_reads_it(items, monkeypatch):
    source = caffedb.sources.images(write_lmdb("in", items), no_labels=True)
    caffedb.build(source, "photos/here")
    sent = pickle.dumps(source.reopener())
    monkeypatch.chdir("photos")
    caffedb.build(pickle.loads(sent)(), "there")
    assert lmdb_items("there") == lmdb_items("here")


def test_a_value_that_is_no_image(cli, items):
    build = ("build", "images", write_lmdb("in", [(b"!", b"words"), *items]), "db", "--no-labels")
    cli.refuses(*build, saying=["in/!", "--skip-bad"])
    assert "7 records" in cli(*build, "--skip-bad").out


@pytest.mark.parametrize(
    ("values", "words"),
    [
        ([], "no images"),
        ([datum_bytes(pixels(1, 2, 2), 1)], "`caffedb copy`"),
        ([pickle.dumps(1)], "pickle"),
    ],
)
def test_other_lmdbs_are_named(cli, values, words):
    write_lmdb("in", [(b"key", value) for value in values])
    cli.refuses("build", "images", "in", "db", "--no-labels", saying=[words])


def test_a_folder_of_images_with_a_stray_lmdb(cli, items):
    write_lmdb("photos", items[:1])
    assert "7 records" in cli("build", "images", "photos", "db", "--no-labels").out
