"""ls, choosing records by label and name, and relabelling."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import datum_bytes, lmdb_items, photo, pixels, save_image, write_lmdb

FILES = ["cat/a.png", "cat/b c.png", "dog/a.png", "dog/é.png", "tabby cat/x, 1.png"]


@pytest.fixture(autouse=True)
def db(here, cli):
    for seed, name in enumerate(FILES):
        save_image(f"root/{name}", photo(4, 5, seed))
    cli("build", "images", "root", "db", "--no-shuffle")


def listed(cli, *arguments):
    return [line.split("\t") for line in cli("ls", *arguments).out.splitlines()]


def positions(cli, *options):
    return [int(cells[0]) for cells in listed(cli, "db", *options)]


def write_names(*lines, **options):
    Path("names").write_text("\n".join(lines), **{"encoding": "utf-8", **options})
    return "names"


def test_ls(cli):
    assert listed(cli, "db")[1] == ["1", "00000001_cat/b c.png", "0", "cat", "3x4x5"]
    with caffedb.Writer("mixed") as out:
        out.write(np.zeros((2, 1, 1)), -1)
        out.write_encoded(save_image("x.jpg", photo(7, 9)).read_bytes(), 4)
    assert listed(cli, "mixed") == [
        ["0", "00000000", "-1", "", "2x1x1"],
        ["1", "00000001", "4", "", "3x7x9"],
    ]


def test_ls_is_quiet_when_its_reader_leaves():
    with caffedb.Writer("many") as out:
        out.write_batch(np.zeros((100_000, 1, 1), "u1"))
    command, pipe = [sys.executable, "-m", "caffedb", "ls", "many"], subprocess.PIPE
    with subprocess.Popen(command, stdout=pipe, stderr=pipe) as ls:
        assert ls.stdout.readline() == b"0\t00000000\t0\t\t1x1x1\n"
        ls.stdout.close()
        assert ls.stderr.read() == b""
    assert ls.returncode == 0


AWKWARD = [
    b" a ",
    b"```",
    b"<html>",
    b"a\tb",
    b"a\\x09b",
    b"a\nb\r",
    b"\xff\0",
    '"猫\u2028"'.encode(),
]


@pytest.mark.parametrize("column", [1, None], ids=["keys", "whole lines"])
def test_awkward_keys_stay_on_one_line_and_can_be_given_back(cli, column):
    write_lmdb("odd", [(key, datum_bytes(pixels(1, 1, 1), 0)) for key in AWKWARD])
    rows = listed(cli, "odd")
    assert [len(cells) for cells in rows] == [5] * len(AWKWARD)
    for key, cells in zip(sorted(AWKWARD), rows, strict=True):
        names = write_names(cells[column] if column else "\t".join(cells))
        cli("copy", "odd", "one", "--only", names, "--overwrite")
        assert caffedb.Reader("one").keys() == [key]


def test_by_label(cli):
    assert positions(cli, "--label", "dog") == [2, 3]
    assert positions(cli, "--label", "tabby cat", "--label", 0) == [0, 1, 4]
    cli.refuses("ls", "db", "--label", "bird", saying=["'bird'", "'cat', 'dog'"])
    cli.refuses("ls", "db", "--label", 7, saying=["none of its 5 records"])


def test_by_names_in_a_file(cli):
    names = write_names(
        "00000000_cat/a.png", "dog\\a.png", '"b c.png"', "dog/e\u0301.png", encoding="utf-16"
    )
    assert positions(cli, "--only", names) == [0, 1, 2, 3]
    assert positions(cli, "--only", names, "--label", 1) == [2, 3]
    assert positions(cli, "--without", names) == [4]
    cli.refuses("ls", "db", "--only", write_names("a.png"), saying=["'cat/a.png', 'dog/a.png'"])
    names = write_names("cat/a.png", "gone.png")
    for option in ("--only", "--without"):
        cli.refuses(
            "copy", "db", "out", option, names, saying=["1 of the 2", "'gone.png' on line 2"]
        )
    cli("copy", "db", "out", "--without", write_names("cat/a.png"))
    assert lmdb_items("out") == lmdb_items("db")[1:]


def test_by_a_database_even_after_a_shuffle(cli):
    cli("copy", "db", "some", "--shuffle", "--limit", 3)
    expected = sorted(np.random.RandomState([0, 0, 0, 0]).permutation(5)[:3])
    assert positions(cli, "--only", "some") == expected
    assert cli("export", "db", "rest.npz", "--without", "some").err == ""
    assert len(np.load("rest.npz")["labels"]) == 2
    assert caffedb.export("db", "dogs.npz", label="dog") == 2


def test_bare_running_numbers_go_by_pixels_in_a_database_and_as_written_in_a_list(cli):
    with caffedb.Writer("bare") as out:
        out.write_batch(pixels(4, 2, 2))
    with caffedb.Writer("last") as out:
        out.write_batch(pixels(4, 2, 2)[2:])
    for names, left in (("last", "01"), (write_names("00000000", "00000001"), "23")):
        assert [cells[0] for cells in listed(cli, "bare", "--without", names)] == [*left]


def test_split_and_copy_only_divide_a_pair(cli):
    Path("list.txt").write_text(
        "".join(f"{name} {i} 0.5\n" for i, name in enumerate(FILES * 2)), "utf-8"
    )
    cli("build", "images", "root", "images", "--list", "list.txt", "--labels-out", "vectors")
    cli("split", "images", "train", "val", "--val-fraction", 0.4, "--no-targets")
    for half in ("train", "val"):
        cli("copy", "vectors", f"{half}_vectors", "--only", half)
        assert "aligned with" in cli("verify", half, "--targets", f"{half}_vectors").out
        for key, _, target in caffedb.Reader(half, targets=f"{half}_vectors"):
            assert target[0] == int(key[:8])
    outcome = cli.run("verify", "train", "--targets", "val_vectors")
    assert outcome.status == 1
    assert "not aligned" in outcome.out
    assert "6 and 4 records" in outcome.err


@pytest.mark.parametrize(
    "lines",
    [
        ["cat/b c.png tabby cat", "00000004_tabby cat/x, 1.png 1"],
        ["file,new label", '"cat/b c.png","tabby cat"', '"tabby cat/x, 1.png",dog'],
        ["# fixes", "b c.png\t2", "x, 1.png\t1.0", "cat/b c.png\t2"],
    ],
)
def test_relabel(cli, lines):
    Path("other").write_text("dog/é.png", "utf-8")
    cli("copy", "db", "fixed", "--relabel", write_names(*lines), "--without", "other")
    expected = [
        (key, datum_bytes(image, label, encoded=False))
        for (key, image, _), label in zip(
            caffedb.Reader("db")[[0, 1, 2, 4]], [0, 2, 1, 1], strict=True
        )
    ]
    assert lmdb_items("fixed") == expected
    assert caffedb.Reader("fixed", verify=True).class_names == ["cat", "dog", "tabby cat"]


def test_relabelling_decodes_nothing():
    write_lmdb("junk", [(b"a", b"\x22\x04junk\x28\x01\x38\x01")])
    caffedb.build(caffedb.sources.database("junk", relabel=[300]), "fixed")
    assert lmdb_items("fixed") == [(b"a", b"\x22\x04junk\x28\xac\x02\x38\x01")]
    with pytest.raises(caffedb.DataError, match="1 labels"):
        caffedb.sources.database("junk", relabel=[1, 2])


def test_an_empty_list_of_names_is_named_as_the_cause(cli):
    caffedb.build(caffedb.sources.arrays(np.zeros((2, 5, 5), "u1"), [0, 1]), "two")
    Path("names.txt").write_text("\n")
    assert "names.txt: there are no names" in cli.run("ls", "two", "--only", "names.txt").err


def test_without_drops_every_record_of_a_file(cli):
    for seed, name in enumerate("ab"):
        save_image(f"flat/{name}.png", photo(seed=seed))
    cli("build", "images", "flat", "once", "--no-labels")
    cli("copy", "once", "once", "twice")
    cli("copy", "twice", "val", "--limit", 1)
    cli("copy", "twice", "train", "--without", "val")
    assert caffedb.Reader("train").keys() == [b"00000001_b.png", b"00000003_b.png"]
