"""Colours, class names, keys and loader states survive copies, merges and views."""

import os
import random
from collections import Counter
from itertools import count, islice
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import (
    WINDOWS,
    assert_same,
    datum_bytes,
    photo,
    pixels,
    save_image,
    words_of,
    write_lmdb,
)

GRAY, COLOUR = pixels(1, 4, 5), pixels(3, 4, 5)


def write(path, images=(GRAY,), labels=None, keys=None, **options):
    with caffedb.Writer(path, **options) as out:
        for i, image in enumerate(images):
            out.write(image, labels[i] if labels else i, key=keys[i] if keys else None)
    return path


def test_colour_records_after_a_gray_one_are_converted(cli):
    write("bgr", [GRAY] * 5000 + [COLOUR], channel_order="bgr")
    assert_same(caffedb.Reader("bgr", channel_order="rgb")[-1].image, COLOUR[::-1])
    write("rgb", [COLOUR], channel_order="rgb")
    cli.refuses("copy", "bgr", "rgb", "both", saying=["BGR", "RGB"])
    os.remove("bgr/caffedb.json")
    with pytest.raises(caffedb.DataError, match="stored_order"):
        caffedb.Reader("bgr", channel_order="rgb")[-1]
    told = caffedb.Reader("bgr", channel_order="rgb", stored_order="bgr")
    assert_same(told[-1].image, COLOUR[::-1])


@pytest.mark.parametrize("order", ["rgb", "bgr"])
@pytest.mark.parametrize("grays", [None, "rgb", "bgr"])
def test_a_gray_database_leaves_the_others_order_alone(cli, order, grays):
    cli("copy", write("a", channel_order=grays), write("b", [COLOUR], channel_order=order), "both")
    assert caffedb.Reader("both").channel_order == order


@pytest.mark.parametrize(
    ("keys", "names"),
    [
        (["20240105_cam.jpg", "20240106_cam.jpg"], ["20240105_cam.jpg", "20240106_cam.jpg"]),
        (["1001", "1002"], ["1001", "1002"]),
        (["007", "0815"], ["007", "0815"]),
        (["00000000_a.jpg", "own"], ["a.jpg", "own"]),
        (["00000004_20240105_cam.jpg", "10000000_b"], ["20240105_cam.jpg", "b"]),
        (["00000", "49999"], ["", ""]),
    ],
)
def test_a_shuffle_drops_only_a_running_number(cli, keys, names):
    write("db", [GRAY] * 2, keys=keys)
    cli("copy", "db", "once", "--shuffle", "--shards", 2)
    cli("copy", "once", "twice", "--shuffle", "--seed", 1)
    for path in ("once", "twice"):
        assert {r.label: r.key[9:].decode() for r in caffedb.Reader(path)} == dict(enumerate(names))


def test_each_merged_database_has_its_own_running_number(cli):
    cli("copy", write("a", keys=["00007"]), write("b", keys=["2024"]), write("c"), "all")
    assert caffedb.Reader("all").keys() == [b"00000000", b"00000001_2024", b"00000002"]


@pytest.mark.parametrize("raw_first", [False, True])
def test_a_copy_does_not_ignore_decode(raw_first):
    with caffedb.Writer("db") as out:
        if raw_first:
            out.write(GRAY)
        out.write_encoded(save_image("a.png", photo()).read_bytes())
    with pytest.raises(caffedb.UsageError, match="without decode"):
        caffedb.build(caffedb.sources.database(caffedb.Reader("db", decode="gray")), "copy")
    assert not os.path.exists("copy")


def test_an_iterator_that_is_never_used_keeps_the_resume():
    db = caffedb.Reader(write("db", [GRAY] * 10))
    first, second = db.batches(2), db.batches(2)
    list(islice(first, 3))
    second.load_state_dict(first.state_dict())
    iter(second)
    assert second.state_dict()["step"] == 3
    assert [batch.labels.tolist() for batch in second] == [[6, 7], [8, 9]]
    assert len(list(second)) == 5


def test_wide_integers_that_fit_in_bytes_warn(cli):
    np.savez("wide.npz", x=pixels(3, 5, 5).astype("i8"), y=[0, 1, 2])
    np.savez("deep.npz", x=pixels(3, 5, 5).astype("i8") * 2, y=[0, 1, 2])
    warned = cli("build", "arrays", "wide.npz", "wide").err
    assert "five times" in warned
    assert "astype('uint8')" in warned
    assert cli("build", "arrays", "deep.npz", "deep").err == ""
    with pytest.warns(caffedb.DataWarning, match="five times"):
        caffedb.sources.dataset([(COLOUR.astype("i8"), 0)])


@pytest.mark.parametrize("shape", [(1, 2, 2), (1, 800, 800)])
def test_copy_warns_of_unpadded_keys(cli, shape):
    write_lmdb("db", [(b"%d" % n, datum_bytes(pixels(*shape), 0)) for n in (0, 1, 10, 2)])
    assert cli("copy", "db", "copy", "--shuffle").err.count("'10' is read before '2'") == 1


QUOTE = "'" if WINDOWS else '"'  # Each class is also a folder's name.
CLASSES = ["01", "1", f"a{QUOTE}b", "a # b", "café", "tabby cat"]


class Chain:
    """Random steps on real databases, beside a plain model: a bag of (file, class) for each."""

    def __init__(self, cli, seed):
        self.cli, self.random = cli, random.Random(seed)
        self.paths = (f"db{number}" for number in count())
        self.order = self.random.choice(["rgb", "bgr"])
        self.photos, self.model = {}, {}

    def build(self):
        root, bag = Path(next(self.paths)), Counter()
        for name in self.random.choices(CLASSES, k=6):
            file = f"2024010{len(self.photos)}x"
            self.photos[file] = photo(6, 7, seed=len(self.photos))
            save_image(root / name / f"{file}.png", self.photos[file])
            bag[file, name] += 1
        storage = self.random.choice([[], ["--float"]])
        if self.order == "bgr" and self.random.random() < 0.4:
            storage = ["--encode", "keep"]
        options = ["--classes", "classes.txt", "--channel-order", self.order, *storage]
        self.make(bag, "build", "images", root, *options, *self.build_options())

    def copy(self):
        sources = self.random.sample(
            list(self.model), min(len(self.model), self.random.randint(1, 2))
        )
        if len({tuple(caffedb.info(path).storage) for path in sources}) > 1:
            sources.pop()  # A folder of files does not say which of them were floats.
        bag = sum((self.model[path] for path in sources), Counter())
        self.make(bag, "copy", *sources, *self.build_options())

    def split(self):
        source, halves = (
            max(self.model, key=lambda p: self.model[p].total()),
            [*islice(self.paths, 2)],
        )
        self.cli(
            "split", source, *halves, "--val-fraction", 0.4, "--seed", self.random.randrange(9)
        )
        self.model |= {half: self.read(half) for half in halves}
        assert self.model[halves[0]] + self.model[halves[1]] == self.model[source]

    def export(self):
        source, rebuilt = self.random.choice(list(self.model)), next(self.paths)
        command = self.cli("export", source, next(self.paths)).out.partition("again: caffedb ")[2]
        self.cli(*[rebuilt if word == "DB" else word for word in words_of(command)])
        self.model[rebuilt] = self.model[source]
        assert self.read(rebuilt) == self.model[source]

    def build_options(self):
        return self.random.choice(
            [[], ["--shuffle"], ["--shards", 2], ["--shuffle", "--shards", 2]]
        )

    def make(self, bag, *command):
        path = next(self.paths)
        at = next(i for i, word in enumerate([*command, "--"]) if str(word).startswith("--"))
        self.cli(*command[:at], path, *command[at:])
        self.model[path] = bag
        assert self.read(path) == bag

    def read(self, path):
        db, bag = caffedb.Reader(path, channel_order="rgb"), Counter()
        for key, image, label in db:
            [file] = [file for file in self.photos if file.encode() in key]
            assert np.array_equal(image.transpose(1, 2, 0), self.photos[file])
            bag[file, db.class_names[label]] += 1
        return bag


@pytest.mark.parametrize("seed", range(8))
def test_any_chain_keeps_true_colours_class_names_and_file_names(cli, seed):
    Path("classes.txt").write_text("\n".join(CLASSES), "utf-8")
    chain = Chain(cli, seed)
    chain.build()
    for _ in range(10):
        chain.random.choice([chain.build, chain.copy, chain.copy, chain.split, chain.export])()
