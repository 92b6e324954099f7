"""Finding records by their pixels, where a name is not an image."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import caffedb
from caffedb.proto.datum_pb2 import Datum

from image_files import exif, saved
from nets import data, head
from support import (
    assert_same,
    bgr,
    datum_bytes,
    numbered,
    photo,
    pixels,
    require,
    save_image,
    words_of,
    write_images,
    write_lmdb,
)


def build(path, images, labels=None, **options):
    labels = [0] * len(images) if labels is None else labels
    caffedb.build(caffedb.sources.arrays(images, labels, layout="chw", **options), path)
    return path


def of_file(content):
    return Datum(data=content, encoded=True).SerializeToString()


@pytest.mark.parametrize("shape", [(1, 2, 2), (3, 1, 2), (3, 40, 40)])
def test_each_record_gets_its_first_twin(shape):
    rng, pool = np.random.default_rng(0), pixels(300, *shape)
    picks, other = rng.integers(0, 300, 500).tolist(), rng.integers(0, 300, 100).tolist()
    build("a", pool[picks], rng.integers(0, 9, 500))
    build("b", pool[other])
    earlier = [picks.index(n) if picks.index(n) < at else -1 for at, n in enumerate(picks)]
    assert_same(caffedb.duplicates("a"), np.array(earlier, np.int64))
    assert caffedb.duplicates("a", "b").tolist() == [
        other.index(n) if n in other else -1 for n in picks
    ]
    assert caffedb.duplicates("a", caffedb.Reader("b")[:0]).tolist() == [-1] * 500


def test_equal_means_the_same_picture_whatever_the_storage():
    rgb, gray = photo(), photo(seed=1)[..., 0]
    opaque = np.dstack([rgb, np.full(rgb.shape[:2], 255, "u1")])
    same = [
        [
            datum_bytes(bgr(rgb)),
            datum_bytes(bgr(rgb).astype("f4")),
            of_file(saved("PNG", rgb)),
            of_file(saved("BMP", rgb)),
            of_file(saved("PNG", opaque)),
            of_file(saved("PNG", np.rot90(rgb), exif=exif(6))),
        ],
        [datum_bytes(gray[None]), datum_bytes(np.stack([gray] * 3)), of_file(saved("PNG", gray))],
        [datum_bytes(np.float32([[[0.5, 0.0]]])), datum_bytes(np.float32([[[0.5, -0.0]]]))],
    ]
    others = [
        datum_bytes(bgr(rgb)[::-1]),
        datum_bytes(bgr(rgb).reshape(3, 32, 24)),
        datum_bytes(bgr(rgb) + np.float32(0.25)),
        of_file(saved("JPEG", rgb)),
        of_file(saved("PNG", opaque // np.uint8([1, 1, 1, 2]))),
    ]
    write_lmdb("db", numbered([value for group in (*same, others) for value in group]))
    assert caffedb.duplicates("db").tolist() == [-1, *[0] * 5, -1, 6, 6, -1, 9, *[-1] * 5]


def test_whole_blocks_are_compared_in_their_true_colours():
    images = pixels(40, 3, 9, 9)
    images[7] = images[7, 0]
    build("bgr", images, channel_order="bgr")
    build("rgb", images[:, ::-1], channel_order="rgb")
    build("floats", images.astype("f4"), channel_order="bgr")
    build("gray", images[:, :1])
    for other in ("rgb", "floats", caffedb.Reader("rgb", channel_order="bgr")):
        assert caffedb.duplicates("bgr", other).tolist() == list(range(40))
    assert np.flatnonzero(caffedb.duplicates("rgb", "gray") >= 0).tolist() == [7]
    build("unknown", images)
    with pytest.raises(caffedb.DataError, match="stored_order"):
        caffedb.duplicates("rgb", "unknown")
    told = caffedb.Reader("unknown", stored_order="bgr")
    assert caffedb.duplicates("rgb", told).tolist() == list(range(40))
    assert caffedb.duplicates("unknown", "unknown").min() == 0


def test_the_lines_and_the_summary(cli):
    images = pixels(3, 1, 4, 4)
    build("db", images[[0, 1, 0, 2, 1]], [0, 1, 0, 1, 0], class_names=["cat", "big\tdog"])
    outcome = cli("duplicates", "db")
    assert [line.split("\t")[:4] for line in outcome.out.splitlines()] == [
        ["00000002", "cat", "00000000", "cat"],
        ["00000004", "cat", "00000001", "big\\x09dog"],
    ]
    assert outcome.err == (
        "2 of 5 records in db have the pixels of an earlier record; the labels disagree for 1\n"
        "Only exact copies were looked for; --near also finds resized ones.\n"
    )
    Path("twins").write_text(outcome.out, "utf-16")
    assert not cli("copy", "db", "clean", "--without", "twins").err
    assert_same(caffedb.Reader("clean").read().images, images)
    Path("none").write_text(cli("duplicates", "clean").out)
    assert cli("copy", "clean", "again", "--without", "none").out == "Wrote 3 records to again\n"
    build("renumbered", images, [1, 0, 0], class_names=["big\tdog", "cat"])
    build("unnamed", images, [0, 0, 0])
    assert "disagree for 0" in cli("duplicates", "clean", "renumbered").err
    assert "disagree for 2" in cli("duplicates", "clean", "unnamed").err


def test_databases_of_other_sizes_get_a_warning(cli):
    outcome = cli("duplicates", build("a", pixels(2, 1, 4, 4)), build("b", pixels(2, 1, 5, 5)))
    assert "to find resized ones, give --near" in outcome.err


@pytest.fixture
def leak(cli):
    for number in range(4):
        save_image(f"t/a/{number}.png", photo(seed=number))
    save_image("v/a/0.png", photo(seed=9))
    save_image("v/a/copy.png", photo(seed=3))
    cli("build", "images", "t", "train", "--no-shuffle")
    cli("build", "images", "v", "val", "--encode", "png")


def test_the_advice_for_a_leak_removes_exactly_the_leak(cli, leak):
    phases = (
        data(path, extra=f"include {{ phase: {phase} }}")
        for path, phase in [("train", "TRAIN"), ("val", "TEST")]
    )
    Path("net.prototxt").write_text("".join(phases) + head())
    [advice] = re.findall(r"`caffedb (duplicates .*?)`", cli("verify", "net.prototxt").err)
    Path("leaks").write_text(cli(*words_of(advice)).out)
    cli("copy", "train", "clean", "--without", "leaks")
    assert [key[9:] for key in caffedb.Reader("clean").keys()] == [
        b"a/0.png",
        b"a/1.png",
        b"a/2.png",
    ]


def test_without_a_database_keeps_namesakes_and_sees_through_the_storage(cli, leak):
    assert not cli("copy", "train", "out", "--without", "val").err
    cli("copy", "train", "part", "--limit", 2, "--encode", "png")
    assert not cli("copy", "train", "rest", "--without", "part").err
    keys = caffedb.Reader("train").keys()
    assert (caffedb.Reader("out").keys(), caffedb.Reader("rest").keys()) == (keys[:3], keys[2:])


def test_masks_are_not_expected_to_equal_their_images(cli):
    for seed, name in enumerate("ab"):
        save_image(f"in/{name}.png", photo(seed=seed))
        save_image(f"masks/{name}.png", photo()[..., 0] // 99)
    cli("build", "images", "in", "x", "--masks", "masks", "--labels-out", "y")
    cli("copy", "x", "val", "--limit", 1, "--no-targets")
    cli("copy", "y", "alone")
    for masks in ("y", "alone"):
        assert not cli("copy", masks, "train_y", "--without", "val", "--overwrite").err
        assert caffedb.Reader("train_y").keys() == [b"00000001_b.png"]


def calls_of(job):
    """A count of the work that does not depend on the machine."""
    count = 0

    def watch(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(watch)
    try:
        job()
    finally:
        sys.setprofile(None)
    return count


def test_many_labels_among_many_classes_are_found_in_linear_time(cli):
    def work(count):
        names = [f"c{n}" for n in range(count)]
        build(f"db{count}", pixels(count, 1, 1, 1), range(count), class_names=names)
        labels = [word for name in names[::20] for word in ("--label", name)]
        return calls_of(lambda: cli("copy", f"db{count}", f"out{count}", *labels))

    work(20)
    assert work(4000) < 5 * work(1000)


def test_many_keys_may_share_a_name(cli):
    values = [datum_bytes(pixels(1, 1, 1), 0)] * 20_000
    write_lmdb("db", [(key + b"_same.png", value) for key, value in numbered(values)])
    write_lmdb("other", [(key + b"_same.png", value) for key, value in numbered(values, 9)])
    assert "20,000 records" in cli("copy", "db", "out", "--only", "other").out


def test_a_reader_is_a_dataset():
    images = pixels(3, 3, 3, 3)
    build("db", images, [1, 0, 1], class_names=["a", "b"], channel_order="rgb")
    caffedb.build(caffedb.sources.dataset(caffedb.Reader("db")), "out")
    out = caffedb.Reader("out")
    assert (out.class_names, out.channel_order, out.labels.tolist()) == (
        ["a", "b"],
        "rgb",
        [1, 0, 1],
    )
    assert_same(out.read().images, images)
    write_images("masks", masks := pixels(3, 1, 3, 3) % 4, [0] * 3)
    pair = caffedb.Reader("db", targets="masks")
    caffedb.build(caffedb.sources.dataset(pair), "x", labels_out="y")
    assert_same(caffedb.Reader("y").read().images, masks)
    assert caffedb.Reader("y").target_names is None


@pytest.mark.parametrize("name", [b"a\tb", b"caf\xe9", b"it's \\n\n$x"])
def test_the_command_that_export_prints_runs(cli, name):
    require(sys.platform != "win32" and shutil.which("bash"), "bash, and such names for files")
    images = pixels(2, 1, 4, 4)
    printed = cli("export", build("db", images), os.fsdecode(name)).out.rpartition("again: ")[2]
    subprocess.run(["bash", "-c", f"{shlex.quote(sys.executable)} -m {printed}"], check=True)
    assert_same(caffedb.Reader("DB").read().images, images)


def test_the_order_of_a_gray_database_says_nothing_of_its_neighbours():
    with caffedb.Writer("gray", channel_order="rgb") as out:
        out.write(pixels(1, 4, 4))
    build("bgr", pixels(2, 3, 4, 4), channel_order="bgr")
    assert caffedb.duplicates(["gray", "bgr"], "bgr").tolist() == [-1, 0, 1]
