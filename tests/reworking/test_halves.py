"""Reworking the classes of a pair whose halves say different things, or nothing, about them."""

import json

import numpy as np
import pytest

import caffedb
from caffedb.proto.datum_pb2 import Datum

from annotations import write_text
from image_files import saved
from pairs import as_an_earlier_release, class_of_each, named_masks, write_folder, write_masks
from support import (
    datum_bytes,
    lmdb_items,
    numbered,
    pixels,
    require_module,
    save_image,
    write_images,
    write_lmdb,
)

COPY = "copy", "x", "x2", "--targets", "y", "--labels-out", "y2"


def build_numbered(cli):
    """A pair whose classes 0, 1 and 2 have no names."""
    build = write_folder("photos", "0.png", "1.png", "2.png")
    listed = write_text("list.txt", "0.png 0\n1.png 1\n2.png 2\n")
    cli(*build, "x", "--list", listed, "--labels-out", "y")


def labels_and_floats(path):
    return [(label, image.item()) for _, image, label in caffedb.Reader(path, verify=True)]


def test_columns_move_whatever_their_values(cli):
    vectors = np.float32([[-1.5, -2.5, 3], [1, 2, 3], [0, -7, 0]])
    source = caffedb.sources.arrays(pixels(3, 1, 5, 5), vectors, class_names=["a", "b", "c"])
    caffedb.build(source, "x", labels_out="y")
    cli(*COPY, "--classes", write_text("names", "b\na\nc"))
    assert np.array_equal(caffedb.Reader("x2", targets="y2").read().labels, vectors[:, [1, 0, 2]])


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("copy", [COPY, ("copy", "y", "y2")])
@pytest.mark.parametrize("change", ["--relabel", "--rename"])
def test_the_float_of_a_class_without_a_name_follows_its_label(cli, change, copy, is_old):
    build_numbered(cli)
    if is_old:
        as_an_earlier_release("x", "y")
    cli(*copy, change, write_text("new.txt", "2.png 1\n") if change == "--relabel" else "2=1")
    assert labels_and_floats("y2") == [(0, 0), (1, 1), (1, 1)]


def test_a_quantity_that_equals_some_labels_is_not_relabelled(cli):
    names = [b"00000000_a.png", b"00000001_b.png"]
    write_lmdb("x", zip(names, map(datum_bytes, pixels(2, 1, 4, 4), [0, 1]), strict=True))
    weights = np.float32([0, 2.5]).reshape(2, 1, 1, 1)
    write_lmdb("y", zip(names, map(datum_bytes, weights, [0, 1]), strict=True))
    cli(*COPY, "--relabel", write_text("new.txt", "a.png 1\n"))
    assert caffedb.Reader("x2").labels.tolist() == [1, 1]
    assert caffedb.Reader("x2", targets="y2").read().labels.tolist() == [[0], [2.5]]


@pytest.mark.parametrize("is_old", [False, True])
def test_the_folders_of_masks_do_not_name_their_pixels(cli, is_old):
    cli(*write_folder("scans", "benign/0.png", "malignant/1.png"), "x")
    for name in "benign/0.png", "malignant/1.png":
        save_image(f"outlines/{name}", np.tile(np.uint8([0, 0, 1, 1, 0]), (4, 1)))
    cli("build", "images", "outlines", "y", "--gray")
    if is_old:
        as_an_earlier_release("x", "y")
    assert caffedb.Reader("x", targets="y").target_names is None
    cli(*COPY, "--rename", "malignant=benign")
    assert class_of_each("x2") == ["benign", "benign"]
    masks = caffedb.Reader("x2", targets="y2").read().labels
    assert masks[:, 0].tolist() == [[0, 0, 1, 1, 0]] * 2


@pytest.mark.parametrize(
    ("rename", "values"), [("car=void", [0, 255, 1, 255]), ("car=road", [0, 0, 1, 255])]
)
def test_the_value_that_is_ignored_stays_255_though_it_has_a_name(cli, rename, values):
    names = write_text("names.json", json.dumps({0: "road", 1: "car", 2: "sky", 255: "void"}))
    cli(*write_masks("set", [], [0, 1, 2, 255]), "x", "--labels-out", "y", "--classes", names)
    cli(*COPY, "--rename", rename)
    assert caffedb.Reader("y2")[0].image[0, 0].tolist() == values
    assert named_masks("y2") == [["road", rename[4:], "sky", "void"]]


def test_depth_maps_get_no_labels_from_an_append_in_another_order(cli):
    for path, names in ("old", ["day", "night"]), ("new", ["night", "day"]):
        source = caffedb.sources.arrays(pixels(2, 3, 5, 5), [0, 1], class_names=names)
        caffedb.build(source, f"{path}_x")
        write_images(f"{path}_y", np.ones((2, 1, 5, 5), "f4"), [0, 0])
    cli("copy", "old_x", "x", "--targets", "old_y", "--labels-out", "y")
    cli("copy", "new_x", "x", "--targets", "new_y", "--labels-out", "y", "--append")
    assert caffedb.Reader("y").labels.tolist() == [0, 0, 0, 0]
    cli(*COPY, "--rename", "day=noon")
    assert class_of_each("x2") == ["noon", "night", "night", "noon"]


@pytest.mark.parametrize("is_datum", [False, True])
def test_a_damaged_mask_is_skipped_while_a_class_is_chosen(cli, is_datum):
    write_images("x", pixels(3, 3, 4, 4), [0, 0, 0])
    cut = saved("PNG", pixels(4, 4))[:-30]
    bad = Datum(data=cut, encoded=True).SerializeToString() if is_datum else b"\xff"
    masks = [datum_bytes(np.full((1, 4, 4), value, "u1"), 0) for value in (0, 1)]
    write_lmdb("y", numbered([masks[0], bad, masks[1]]))
    outcome = cli(
        *COPY, "--classes", write_text("names", "road\ncar"), "--label", "car", "--skip-bad"
    )
    assert "00000001" in outcome.err
    assert [key for key, _ in lmdb_items("y2")] == [b"00000002"]


def test_classes_without_names_are_still_classes_after_an_export_to_parquet(cli):
    require_module("pyarrow")
    build_numbered(cli)
    cli("export", "x", "rows.parquet", "--targets", "y")
    cli("build", "images", "rows.parquet", "x", "--labels-out", "y", "--overwrite")
    cli(*COPY, "--rename", "2=1")
    assert labels_and_floats("y2") == [(0, 0), (1, 1), (1, 1)]


@pytest.mark.parametrize("order", [("bare", "named"), ("named", "bare")])
def test_masks_are_merged_once_both_have_names(cli, order):
    for path, names in ("bare", None), ("named", ["road", "car"]):
        source = caffedb.sources.arrays(pixels(2, 3, 5, 5), pixels(2, 5, 5) % 2, class_names=names)
        caffedb.build(source, f"{path}_x", labels_out=f"{path}_y")
    images, masks = [f"{name}_x" for name in order], [f"--targets={name}_y" for name in order]
    merge = "copy", *images, "x", *masks, "--labels-out", "y", "--rename", "car=van"
    cli.refuses(*merge, saying=["bare_y has numbers without names", "--classes"])
    cli("copy", "bare_y", "mended_y", "--classes", write_text("names", "road\ncar"))
    cli(*(word.replace("bare_y", "mended_y") for word in merge))
    assert caffedb.Reader("y").target_names == ["road", "van"]
    assert caffedb.Reader("x").class_names is None
