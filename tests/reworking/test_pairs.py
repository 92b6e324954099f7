"""A pair as one thing, in `copy`, `split` and `export`."""

import json
from pathlib import Path

import numpy as np
import pytest

import caffedb
from caffedb.proto.datum_pb2 import Datum

from image_files import saved
from pairs import build_vectors, write_ssd
from support import (
    assert_same,
    lmdb_items,
    numbered,
    photo,
    pixels,
    require_module,
    save_image,
    words_of,
    write_images,
    write_lmdb,
)

SIZE = ["--height", 20, "--width", 16]
COPY = ["copy", "x", "x2", "--targets", "y", "--labels-out", "y2"]


def write_scans():
    for number, size in enumerate([(24, 32), (45, 31), (20, 16)]):
        save_image(f"scans/{number}.png", photo(*size, number))
        save_image(f"masks/{number}.png", pixels(*size, seed=number) % 3 * 9)
    return "build", "images", "scans", "--masks", "masks"


@pytest.mark.parametrize(
    "options",
    [
        [*SIZE, "--gray"],
        [*SIZE, "--resize-mode", "crop"],
        [*SIZE, "--resize-mode", "pad", "--encode", "jpg"],
        ["--short-side", 18, "--shuffle"],
    ],
    ids=str,
)
def test_masks_are_resized_as_in_a_build(cli, options):
    cli(*write_scans(), "x", "--labels-out", "y")
    cli(*write_scans(), "built", "--labels-out", "built_y", *options)
    cli(*COPY, *options)
    assert lmdb_items("y2") == lmdb_items("built_y")
    assert lmdb_items("x2") == lmdb_items("built")
    assert "aligned with" in cli("verify", "x2", "--targets", "y2").out
    cli("copy", "y", "alone", *(word for word in options if word not in ("--encode", "jpg")))
    assert lmdb_items("alone") == lmdb_items("y2")


def test_masks_that_do_not_say_so_are_not_blended_in_silence(cli):
    write_images("x", pixels(2, 3, 9, 9), [0, 0])
    write_images("y", pixels(2, 1, 9, 9) % 2 * 9, [0, 0])
    cli.refuses("copy", "y", "alone", *SIZE, saying=["--target-kind mask"])
    cli("copy", "y", "alone", *SIZE, "--target-kind", "mask")
    assert not cli(*COPY, *SIZE).err
    assert np.unique(caffedb.Reader("y2").read().images).tolist() == [0, 9]
    assert lmdb_items("alone") == lmdb_items("y2")
    cli.refuses("copy", "y2", "out", "--encode", "jpg", saying=["JPEG would blur"], status=2)


def test_other_targets(cli):
    depth = np.arange(16.0).reshape(1, 4, 4)
    caffedb.build(caffedb.sources.arrays(pixels(1, 4, 4), depth), "x", labels_out="y")
    cli(*COPY, "--height", 2, "--width", 2)
    assert caffedb.Reader("y2")[0].image.tolist() == [[[2.5, 4.5], [10.5, 12.5]]]
    write_images("large", pixels(1, 1, 8, 8), [0])
    copy = "copy", "x", "x3", "--labels-out", "y3", *SIZE
    cli.refuses(*copy, "--targets", "large", "--skip-bad", saying=["8x8", "4x4", "by itself"])
    cli.refuses(*copy[:5], "--targets", "large", "--short-side", 4, saying=["8x8", "4x4"])
    build_vectors(cli, "v", 3)
    cli("copy", "v", "v2", "--targets", "v_y", "--labels-out", "v2_y", *SIZE)
    assert lmdb_items("v2_y") == lmdb_items("v_y")
    cli.refuses("copy", "v_y", "out", *SIZE, saying=["vectors", "--targets"], status=2)


def test_slips(cli):
    build_vectors(cli, "a", 12)
    build_vectors(cli, "b", 8)
    cli.refuses("copy", "a", "x", "--targets", "a_y", saying=["--labels-out DB"], status=2)
    cli("copy", "a", "alone", "--no-targets")
    cli.refuses("copy", "alone", "x", "--labels-out", "y", saying=["--targets"], status=2)
    cli.refuses("copy", "a", "x", "--targets", "b_y", "--labels-out", "y", saying=["not aligned"])
    split = "split", "a", "t", "v", "--targets", "a_y"
    cli.refuses(*split, saying=["--labels-out TRAIN VAL"], status=2)
    cli.refuses(*split, "--labels-out", "y", "y", saying=["overlap"], status=2)
    cli.refuses(*split, "--labels-out", "a_y", "y", "--overwrite", saying=["overwrite the input"])
    cli.refuses("export", "a", "x.npz", "--targets", "a_y", saying=[".parquet"], status=2)
    with pytest.raises(caffedb.UsageError, match=r"labels.out"):
        caffedb.split(caffedb.Reader("a", targets="a_y"), "t", "v")
    with pytest.raises(caffedb.UsageError, match="two folders"):
        caffedb.split("a", "p", "q", targets="a_y", labels_out="xy")


def named_masks_with_classes():
    caffedb.build(
        caffedb.sources.arrays(
            pixels(3, 3, 4, 5), [1, 0, 1], class_names=["day", "night"], channel_order="rgb"
        ),
        "x",
    )
    write_images(
        "raw", np.where(pixels(3, 1, 4, 5) % 4 == 3, np.uint8(255), pixels(3, 1, 4, 5) % 4), [0] * 3
    )
    source = caffedb.sources.database("x", targets="raw", classes=["sky", "=car", "0"])
    caffedb.build(source, "unused", labels_out="y")


def of_arrays(targets, **options):
    source = caffedb.sources.arrays(pixels(3, 4, 5), targets, **options)
    return lambda: caffedb.build(source, "x", labels_out="y")


def by_hand(targets, labels=(4, 5, 6)):
    return lambda: (
        write_images("x", pixels(3, 1, 4, 5), labels),
        write_images("y", targets, [0] * 3),
    )


def colour_targets():
    write_images("x", pixels(3, 1, 4, 5), [0] * 3)
    caffedb.build(caffedb.sources.arrays(pixels(3, 3, 8, 10), [0] * 3, channel_order="rgb"), "y")


PAIRS = {
    "masks and classes": named_masks_with_classes,
    "masks": of_arrays(pixels(3, 4, 5) % 2, class_names=["sky", "car"]),
    "black and white": of_arrays(pixels(3, 4, 5) % 2 * 255),
    "vectors": of_arrays(pixels(3, 3) / 7, class_names=["=x", "path", "a,\nb"]),
    "classes": of_arrays([2, 0, 1], class_names=["a", "b", "c"]),
    "depth": of_arrays(pixels(3, 4, 5) / 7),
    "vectors of bytes": by_hand(pixels(3, 2, 1, 1)),
    "one number": by_hand(pixels(3, 1, 1, 1) / 3),
    "colour": colour_targets,
}


@pytest.mark.parametrize("out", ["folder", "pair.tar", "pair.parquet"])
@pytest.mark.parametrize("kind", PAIRS)
def test_an_export_builds_back_to_the_same_pair(cli, kind, out):
    if out.endswith(".parquet"):
        require_module("pyarrow")
    PAIRS[kind]()
    exported = cli("export", "x", out, "--targets", "y")
    built = cli(*words_of(exported.out.splitlines()[1].partition(": ")[2])[1:])
    assert exported.err + built.err == ""
    old, new = (
        caffedb.Reader("x", targets="y"),
        caffedb.Reader("DB", targets="LABELS_DB", verify=True),
    )
    assert (new.target_kind, new.target_names) == (old.target_kind, old.target_names)
    assert caffedb.Reader("LABELS_DB").channel_order == caffedb.Reader("y").channel_order
    if kind.endswith("classes"):
        assert new.class_names == old.class_names
    assert_same(new.labels, old.labels)
    assert_same(new.read().images, old.read().images)
    assert_same(new.read().labels, old.read().labels)


@pytest.mark.parametrize("out", ["folder", "pair.tar", "pair.parquet"])
def test_an_exported_pair_takes_the_options_of_a_build(cli, out):
    if out.endswith(".parquet"):
        require_module("pyarrow")
    cli(*write_scans(), "x", "--labels-out", "y")
    assert caffedb.export(caffedb.Reader("x", targets="y"), out) == 3
    build = ["build", "images", out, *(["--list", "folder/list.txt"] if out == "folder" else [])]
    options = *SIZE, "--resize-mode", "pad", "--shuffle"
    cli(*build, "new", "--labels-out", "new_y", *options)
    cli(*COPY, *options)
    assert_same(*(caffedb.Reader(path).read().images for path in ("new_y", "y2")))
    cli.refuses(*build, "alone", *SIZE, saying=["--labels-out DB", "--no-targets"], status=2)
    assert not cli(*build, "alone", *SIZE, "--no-targets").err
    assert len(caffedb.Reader("alone")) == 3
    Path("names").write_text("a\nb\n")
    cli.refuses(*build, "z", "--labels-out", "w", "--classes", "names", saying=["copy"], status=2)


def test_an_exported_folder_is_plain_and_its_damage_is_named(cli):
    PAIRS["vectors"]()
    cli("export", "x", "out", "--targets", "y")
    header, *rows = Path("out/targets.csv").read_text().splitlines()
    assert header == 'path,\'=x,path,"a,\\nb"'
    build = "build", "images", "out", "db", "--list", "out/list.txt", "--labels-out", "labels"
    cli.refuses(*build[:4], *build[6:], saying=["--list out/list.txt"], status=2)
    cli.refuses(*build[:4], "--no-labels", saying=["--list out/list.txt"], status=2)
    for last in ([], [rows[2] + ",1"], ["images/00000002.png,1,2,three"]):
        Path("out/targets.csv").write_text("\n".join([header, *rows[:2], *last]))
        is_too_wide = last == [rows[2] + ",1"]
        words = ["targets.csv, line 4"] if is_too_wide else ["line 3", "its vector"]
        cli.refuses(*build, saying=words)
    Path("out/targets.json").write_text('{"caffedb_targets": "vec')
    cli.refuses(*build, saying=["damaged"])


def test_the_usual_libraries_read_both():
    datasets, webdataset = require_module("datasets"), require_module("webdataset")
    masks, vectors = pixels(3, 4, 5) % 3, (pixels(3, 2) / 4).astype("f4")
    for name, targets in ("mask", masks), ("target", vectors):
        caffedb.build(
            caffedb.sources.arrays(pixels(3, 4, 5), targets), name, labels_out=f"{name}_y"
        )
        for suffix in ("tar", "parquet"):
            caffedb.export(name, f"{name}.{suffix}", targets=f"{name}_y")
        rows = datasets.Dataset.from_parquet(f"{name}.parquet", cache_dir="cache")
        assert np.array_equal([np.asarray(row[name]) for row in rows], targets)
        samples = webdataset.WebDataset(f"{name}.tar", shardshuffle=False).decode("l8")
        field = "mask.png" if name == "mask" else "npy"
        assert np.array_equal([sample[field] for sample in samples], targets)


def test_a_mask_that_is_a_jpeg_is_not_blurred_again(cli):
    write_images("x", pixels(1, 3, 8, 8), [0])
    mask = Datum(data=saved("JPEG", pixels(8, 8)), encoded=True)
    write_lmdb("y", numbered([mask.SerializeToString()]))
    cli(*COPY, "--height", 16, "--width", 16)
    assert_same(caffedb.Reader("y2")[0].image[:, ::2, ::2], caffedb.Reader("y")[0].image)


def test_class_numbers_that_are_not_the_images_labels_are_exported(cli):
    write_images("other", pixels(3, 1, 4, 5), [0, 0, 0])
    numbers = np.float32([2, 0, 1])
    write_images("y", numbers.reshape(3, 1, 1, 1), numbers)
    cli("export", "other", "out.tar", "--targets", "y")
    cli("build", "images", "out.tar", "x2", "--labels-out", "y2")
    assert caffedb.Reader("y2").read().images.ravel().tolist() == [2, 0, 1]


def test_shards_with_different_targets_are_not_built_together(cli):
    for number, names in enumerate(["ab", "ba"]):
        source = caffedb.sources.arrays(pixels(1, 2, 2), pixels(1, 2, 2) % 2, class_names=[*names])
        caffedb.build(source, "x", labels_out="y", overwrite=True)
        cli("export", "x", f"in/shard-00{number}.tar", "--targets", "y")
    cli.refuses("build", "images", "in", "p", "--labels-out", "q", saying=["different targets"])


def test_masks_repeat_the_labels_that_a_build_renumbers(cli):
    for name in ("day/0", "night/1"):
        save_image(f"scans/{name}.png", photo())
        save_image(f"masks/{name}.png", photo()[..., 0] // 99)
    cli("build", "images", "scans", "x", "--masks", "masks", "--labels-out", "y", "--no-shuffle")
    cli("export", "x", "out.tar", "--targets", "y")
    Path("names").write_text("night\nday\n")
    cli("build", "images", "out.tar", "x2", "--labels-out", "y2", "--classes", "names")
    sidecar = json.loads(Path("y2/caffedb.json").read_text())
    assert [sidecar["label_names"][label] for label in caffedb.Reader("y2").labels] == [
        "day",
        "night",
    ]


def test_an_export_never_loses_boxes_to_targets(cli):
    write_ssd("x", [(pixels(3, 4, 4), [1])], ["background", "cat"])
    write_images("y", pixels(1, 1, 4, 4), [0])
    cli.refuses("export", "x", "out", "--targets", "y", saying=["boxes or targets"], status=2)
