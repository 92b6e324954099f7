"""Reworking, where two options meet or one half of a pair was forgotten."""

import numpy as np
import pytest

import caffedb

from annotations import write_text
from image_files import exif, saved
from pairs import class_of_each, named_masks, write_folder, write_masks, write_ssd
from support import (
    datum_bytes,
    lmdb_items,
    numbered,
    photo,
    pixels,
    write_images,
    write_lmdb,
)

COPY = "copy", "x", "x2", "--targets", "y", "--labels-out", "y2"


def write_tags(cli):
    build = write_folder("photos", "0.png", "1.png", "2.png")
    listed = write_text("tags.csv", "image,tags\n0.png,a\n1.png,b c\n2.png,c\n")
    cli(*build, "x", "--list", listed, "--tags", " ", "--labels-out", "y")


@pytest.mark.parametrize("new", ["1", "lesion"])
def test_padding_is_not_renamed_with_the_white_pixels(cli, new):
    cli(*write_masks("set", [], [0, 255, 255, 0]), "x", "--labels-out", "y")
    named = ["--classes", write_text("names", "skin\nlesion")] * (new == "lesion")
    cli(
        *COPY, *named, "--rename", f"255={new}", "--height", 4, "--width", 6, "--resize-mode", "pad"
    )
    assert caffedb.Reader("y2")[0].image.tolist() == [[[255, 0, 1, 1, 0, 255]] * 4]


def test_masks_that_are_resized_are_renumbered_once(cli):
    cli(*write_masks("set", ["a", "b", "c"], ["a", "b", "c", "c"]), "x", "--labels-out", "y")
    cli(*COPY, "--classes", write_text("names", "b\nc\na"), "--height", 2, "--width", 4)
    assert named_masks("y2") == [["a", "b", "c", "c"]]


@pytest.mark.parametrize("reorders", [False, True])
def test_a_tag_selects_the_records_that_have_it(cli, reorders):
    write_tags(cli)
    cli(*COPY, "--label", "c", *["--classes", write_text("names", "c\na\nb")] * reorders)
    assert [key[-5:] for key, _ in lmdb_items("x2")] == [b"1.png", b"2.png"]


def test_other_names_for_columns_need_rename(cli):
    write_tags(cli)
    copy = *COPY, "--classes", write_text("names", "z\na\nb")
    cli.refuses(*copy, saying=["change a name with --rename"])
    cli(*copy, "--rename", "c=z")
    assert caffedb.Reader("x2", targets="y2").read().labels.tolist() == [
        [0, 1, 0],
        [1, 0, 1],
        [1, 0, 0],
    ]


def test_float_masks_have_no_classes_to_rename(cli):
    write_images("x", pixels(1, 3, 4, 4), [0])
    write_images("y", np.ones((1, 1, 4, 4), "f4"), [0])
    cli.refuses(*COPY, "--rename", "0=255", saying=["y holds images", "build it with --masks"])
    cli("export", "x", "out", "--targets", "y", "--stored-order", "bgr")
    masks = "--masks", "out/targets", "--classes", write_text("names", "road\ncar")
    cli("build", "images", "out/images", "x2", *masks, "--labels-out", "y2")
    assert named_masks("y2") == [["car"] * 4]


def test_a_label_database_that_was_left_behind_gets_no_other_names(cli):
    build = write_folder("photos", "cat/0.png", "dog/1.png")
    cli(*build, "old", "--no-shuffle", "--labels-out", "y")
    reorder = "--classes", write_text("names", "dog\ncat")
    cli("copy", "old", "x", *reorder, "--no-targets")
    cli.refuses(
        *COPY, "--rename", "cat=kitten", saying=["another label", "do the same to the other"]
    )
    cli("copy", "old", "x2", "--targets", "y", "--labels-out", "y2")
    for command in (*COPY, "--append"), ("export", "x", "folder", "--targets", "y"):
        cli.refuses(*command, saying=["do the same to the other"])
    relabelled = caffedb.sources.database("x", [0, 0], targets="y", rename={"dog": "pup"})
    caffedb.build(relabelled, "x3", labels_out="y3")
    assert caffedb.Reader("x3", targets="y3").read().labels.tolist() == [[0], [0]]
    cli("copy", "y", "new_y", *reorder)
    pair = "--targets", "new_y", "--labels-out", "y2", "--overwrite"
    cli("copy", "x", "x2", *pair, "--rename", "cat=kitten")
    assert class_of_each("x2") == ["kitten", "dog"]
    assert caffedb.Reader("x2", targets="y2").read().labels.tolist() == [[1], [0]]


def test_beside_depth_maps_the_classes_are_the_labels(cli):
    write_images("x", pixels(2, 3, 4, 4), [0, 1])
    write_images("y", np.ones((2, 1, 4, 4), "f4"), [0, 0])
    cli(*COPY, "--classes", write_text("names", "day\nnight"))
    assert class_of_each("x2") == ["day", "night"]


def test_beside_their_own_copy_the_labels_take_the_names_and_are_selected(cli):
    write_images("x", pixels(3, 3, 4, 4), [0, 1, 2])
    write_images("y", np.float32([0, 1, 2]).reshape(3, 1, 1, 1), [0, 1, 2])
    cli(*COPY, "--classes", write_text("names", "cat\ndog\neel"), "--label", "cat")
    assert class_of_each("x2") == ["cat"]


def test_minus_one_is_no_tag(cli):
    listed = write_text("list.csv", "image,smiling,young\n0.png,-1,1\n1.png,1,1\n")
    cli(*write_folder("photos", "0.png", "1.png"), "x", "--list", listed, "--labels-out", "y")
    cli(*COPY, "--label", "smiling")
    assert caffedb.Reader("x2", targets="y2").read().labels.tolist() == [[1, 1]]


def test_a_damaged_mask_is_skipped_while_the_others_are_renamed_and_resized(cli):
    write_images("x", pixels(2, 3, 4, 4), [0, 0])
    write_lmdb("y", numbered([datum_bytes(np.ones((1, 4, 4), "u1"), 0), b"\xff"]))
    cli(*COPY, "--rename", "1=2", "--height", 1, "--width", 1, "--skip-bad")
    assert caffedb.Reader("x2", targets="y2").read().labels.tolist() == [[[2]]]


@pytest.mark.parametrize("starts_raw", [False, True])
@pytest.mark.parametrize("turn", [1, 3])
def test_images_that_turned_without_their_masks_are_no_longer_their_half(cli, turn, starts_raw):
    with caffedb.Writer("photos", channel_order="bgr") as writer:
        if starts_raw:
            writer.write(pixels(3, 8, 8), 0)
        else:
            writer.write_encoded(saved("JPEG", photo(8, 8), exif=exif(1)), 0)
        writer.write_encoded(saved("JPEG", photo(8, 8), exif=exif(turn)), 0)
    write_images("masks", pixels(2, 1, 8, 8), [0, 0])
    cli("copy", "photos", "x", "--targets", "masks", "--labels-out", "y")
    cli(*COPY, "--encode", "raw")
    cli("copy", "y2", "turned_masks")
    assert len(caffedb.Reader("x2", targets="turned_masks")) == 2
    cli("copy", "x", "as_it_is", "--no-targets", "--channel-order", "bgr")
    cli("copy", "x", "alone", "--no-targets", "--encode", "raw")
    assert len(caffedb.Reader("as_it_is", targets="y")) == 2
    if turn == 1:
        assert len(caffedb.Reader("alone", targets="y")) == 2
    else:
        with pytest.raises(caffedb.DataError, match="set upright without the other"):
            caffedb.Reader("alone", targets="y")


def test_a_database_of_boxes_keeps_its_numbers_whatever_it_calls_the_background(cli):
    write_ssd("train", [(pixels(3, 4, 4), [1, 2])], ["bg", "cat", "dog"])
    write_ssd("val", [(pixels(3, 4, 4), [1])], ["background", "dog"])
    cli("copy", "val", "val2", "--classes", "train")
    assert caffedb.Reader("val2").boxes(0).labels.tolist() == [2]


@pytest.mark.parametrize("lines", ["0 road\n1 car\n3 sky", "road 0\ncar 1\nsky 3"])
def test_numbered_lines_keep_their_gaps(cli, lines):
    write_images("x", pixels(2, 3, 4, 4), [0, 3])
    assert cli("copy", "x", "x2", "--classes", write_text("names", lines)).err == ""
    assert caffedb.Reader("x2").class_names == ["road", "car", "(unused)", "sky"]


def test_classes_with_one_name_are_not_joined_in_silence(cli):
    for path, names in (("twice", ["crane", "crane", "fox"]), ("once", ["fox", "crane"])):
        with caffedb.Writer(path, class_names=names) as writer:
            writer.write(pixels(1, 4, 4), 1)
    cli.refuses("copy", "once", "twice", "--append", saying=["several classes named 'crane'"])
    cli.refuses("copy", "twice", "once", "--append", saying=["named 'crane'", "--rename"])
    cli("copy", "twice", "once", "--append", "--rename", "1=hoist")
    assert class_of_each("once") == ["crane", "hoist"]
