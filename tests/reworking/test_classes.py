"""`copy --classes` and `--rename`."""

import json
from pathlib import Path

import numpy as np
import pytest

import caffedb
from caffedb.proto.datum_pb2 import Datum

from annotations import write_photos, write_voc
from image_files import saved
from pairs import as_an_earlier_release, class_of_each, named_masks, write_masks, write_ssd
from support import lmdb_items, numbered, pixels, write_images, write_lmdb

PETS = ["cat", "dog", "tabby", "fox"]


def classes(*names):
    Path("classes.json").write_text(json.dumps(names))
    return "--classes", "classes.json"


def renames(text):
    return [word for each in text.split() for word in ("--rename", each)]


def build(names=PETS, labels=(0, 1, 2, 3, 2), **options):
    source = caffedb.sources.arrays(pixels(len(labels), 4, 4), labels, class_names=names)
    caffedb.build(source, "db", **options)


def test_labels_without_names_get_them_and_keep_their_bytes(cli):
    write_images("db", pixels(3, 1, 4, 4), [2, 0, -1])
    assert not cli("copy", "db", "out", *classes(*PETS)).err
    assert caffedb.Reader("out").class_names == PETS
    assert lmdb_items("out") == lmdb_items("db")
    cli.refuses("copy", "db", "few", *classes("a", "b"), saying=["number 2", "every number from 0"])


@pytest.mark.parametrize(
    ("options", "names", "labels"),
    [
        ("tabby=tiger", "cat dog tiger fox", [0, 1, 2, 3, 2]),
        ("tabby=cat", "cat dog fox", [0, 1, 0, 2, 0]),
        ("cat=tabby", "dog tabby fox", [1, 0, 1, 2, 1]),
        ("cat=dog dog=cat", "dog cat tabby fox", [0, 1, 2, 3, 2]),
        ("dog=canine fox=canine", "cat canine tabby", [0, 1, 2, 1, 2]),
        ("2=cat", "cat dog fox", [0, 1, 0, 2, 0]),
        ("2=feline cat=feline", "feline dog fox", [0, 1, 0, 2, 0]),
        ("cat=cat", "cat dog tabby fox", [0, 1, 2, 3, 2]),
    ],
)
def test_rename(cli, options, names, labels):
    build()
    cli("copy", "db", "out", *renames(options))
    db = caffedb.Reader("out", verify=True)
    assert (db.class_names, db.labels.tolist()) == (names.split(), labels)
    assert db.keys() == caffedb.Reader("db").keys()


def test_names_are_renumbered_to_the_file_after_the_renaming(cli):
    build()
    cli("copy", "db", "out", *renames("tabby=cat"), *classes("fox", "bird", "dog", "cat"))
    assert caffedb.Reader("out").labels.tolist() == [3, 2, 3, 0, 3]
    assert caffedb.Reader("out").class_names == ["fox", "bird", "dog", "cat"]


def test_a_subset_is_numbered_from_0(cli):
    build()
    cli.refuses("copy", "db", "out", *classes("fox", "dog"), saying=["'cat', 'tabby'", "--label"])
    cli("copy", "db", "out", "--label", "dog", "--label", "fox", *classes("fox", "dog"))
    assert caffedb.Reader("out").labels.tolist() == [1, 0]
    assert class_of_each("out") == ["dog", "fox"]


def test_the_new_names_serve_to_select_and_relabel(cli):
    write_images("db", pixels(3, 1, 4, 4), [2, 0, 1])
    Path("fixes").write_text("00000002 fox\n")
    options = "--label", "tabby", "--label", "dog", "--relabel", "fixes", *renames("tabby=cat")
    cli("copy", "db", "out", *classes(*PETS), *options)
    assert class_of_each("out") == ["cat", "fox"]


def test_numbers_without_names_can_be_merged(cli):
    write_images("db", pixels(3, 1, 4, 4), [7, 3, 5])
    cli("copy", "db", "out", *renames("3=0 7=1"), "--label", 3, "--label", 7)
    assert caffedb.Reader("out").labels.tolist() == [1, 0]
    cli.refuses("copy", "db", "new", *renames("3=cat"), saying=["--classes"])


def test_names_that_repeat_or_are_numbers():
    build(["crane", "10", "crane", "2"])

    def result(**options):
        caffedb.build(caffedb.sources.database("db", **options), "out", overwrite=True)
        return caffedb.Reader("out").class_names, caffedb.Reader("out").labels.tolist()

    assert result(rename={2: "hoist"}) == (["crane", "10", "hoist", "2"], [0, 1, 2, 3, 2])
    assert result(rename={"2": "10"}) == (["crane", "10", "crane"], [0, 1, 2, 1, 2])
    assert result(rename={"10": "3"}) == (["crane", "3", "crane", "2"], [0, 1, 2, 3, 2])
    assert result(classes=["crane", "2", "crane", "10"])[1] == [0, 3, 2, 1, 2]
    with pytest.raises(caffedb.DataError, match="all named 'crane'"):
        result(rename={"crane": "bird"})


def test_a_label_beyond_the_names_never_takes_another_class(cli):
    write_images("raw", pixels(3, 1, 4, 4), [0, 1, 2])
    cli("copy", "raw", "db")
    sidecar = Path("db/caffedb.json")
    sidecar.write_text(json.dumps(json.loads(sidecar.read_text()) | {"class_names": ["a", "b"]}))
    cli.refuses("copy", "db", "out", *classes("b", "a", "c"), saying=["number 2", "NUMBER=NAME"])
    cli("copy", "db", "out", *classes("c", "a", "b"), *renames("2=c"))
    assert class_of_each("out") == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("options", "words", "status"),
    [
        ("tabyy=cat", "the classes are 'cat'", 1),
        ("tabby", "OLD=NEW", 2),
        ("tabby=", "OLD=NEW", 2),
        ("tabby=cat tabby=dog", "once for each", 2),
        ("tabby=cat 2=dog", "one new name", 1),
        ("2=0 3=1", "in that order for --classes", 1),
    ],
)
def test_slips(cli, options, words, status):
    build()
    cli.refuses("copy", "db", "out", *renames(options), saying=[words], status=status)


@pytest.mark.parametrize("names", [PETS, None])
def test_both_halves_of_a_pair_of_classes_change(cli, names):
    build(names, labels_out="y")
    options = [*renames("tabby=cat"), *(classes(*PETS) if names is None else ())]
    cli("copy", "db", "out", "--targets", "y", "--labels-out", "out_y", *options)
    cli("copy", "y", "alone", *options)
    pair = caffedb.Reader("out", targets="out_y")
    assert pair.read().labels.ravel().tolist() == pair.labels.tolist() == [0, 1, 0, 2, 0]
    assert lmdb_items("alone") == lmdb_items("out_y")
    assert "fox" in cli("ls", "out_y").out


@pytest.mark.parametrize("is_alone", [False, True])
def test_the_values_of_masks(cli, is_alone):
    masks = ["sky", "car", 255], ["bus", "void", "car"]
    cli(*write_masks("in", ["sky", "void", "car", "bus"], *masks), "db", "--labels-out", "y")

    def copy(out):
        return (
            ["copy", "y", out]
            if is_alone
            else ["copy", "db", f"{out}_x", "--targets", "y", "--labels-out", out]
        )

    cli(*copy("merged"), *renames("bus=car void=255"))
    assert named_masks("merged") == [["sky", "car", 255], ["car", 255, "car"]]
    assert caffedb.Reader("merged").target_names == ["sky", "car"]
    cli.refuses(*copy("out"), *classes("car", "sky"), saying=["pixels of 'void', 'bus'", "key"])
    cli(*copy("first"), *classes("car", "sky"), "--label", "sky")
    assert caffedb.Reader("first")[0].image[0, 0].tolist() == [1, 0, 255]
    cli.refuses(*copy("out"), *classes(*map("c{}".format, range(300))), saying=["from 0 to 255"])


def test_masks_that_caffe_made_are_named_as_targets_and_stay_encoded(cli):
    write_images("db", pixels(1, 3, 1, 3), [0])
    mask = Datum(data=saved("PNG", np.uint8([[0, 1, 2]])), encoded=True)
    write_lmdb("y", numbered([mask.SerializeToString()]))
    options = *classes("sky", "car", "bus"), *renames("sky=bus")
    cli("copy", "db", "out", "--targets", "y", "--labels-out", "out_y", *options)
    assert named_masks("out_y") == [["bus", "car", "bus"]]
    assert Datum.FromString(lmdb_items("out_y")[0][1]).encoded
    assert caffedb.Reader("out").class_names is None
    cli.refuses("copy", "y", "alone", *options, saying=["--target-kind mask"])
    cli("copy", "y", "alone", *options, "--target-kind", "mask")
    assert lmdb_items("alone") == lmdb_items("out_y")


def test_the_classes_of_boxes(cli):
    write_photos()
    cli("build", "images", "images", *write_voc(), "db")

    def named(path):
        db = caffedb.Reader(path, boxes=True, verify=True)
        return db.target_names[1:], [boxes.labels.tolist() for _, _, boxes in db]

    cli("copy", "db", "order", *classes("traffic light", "dog", "cat"))
    assert named("order") == (["traffic light", "dog", "cat"], [[2, 2, 3], [1], [], [3, 1]])
    cli("copy", "db", "pets", *renames("dog=cat"), "--rename", "traffic light=0")
    assert named("pets") == (["cat"], [[1, 1, 1], [], [], [1]])
    cli.refuses("copy", "db", "out", *classes("cat", "dog"), saying=["boxes of 'traffic light'"])
    cli.refuses("copy", "db", "out", *renames("0=cat"), saying=["no class"])
    Path("map").write_text('item { name: "cat" label: 0 } item { name: "dog" label: 1 }')
    cli.refuses("copy", "db", "out", "--classes", "map", saying=["'cat' the number 0"])


def test_ssds_own_database_is_named_from_1(cli):
    write_ssd("db", [(pixels(3, 4, 4), [2, 1])])
    cli("copy", "db_raw", "out", *classes("cat", "dog"), "--label", "dog")
    assert caffedb.Reader("out").target_names == ["none_of_the_above", "cat", "dog"]
    assert lmdb_items("out") == lmdb_items("db_raw")


def test_the_columns_of_vectors(cli):
    caffedb.build(caffedb.sources.arrays(pixels(1, 4, 4), [[1, 0, 3.5]]), "db", labels_out="y")
    cli("copy", "y", "named", *classes("x", "y", "z"))
    cli("copy", "named", "out", *classes("z", "x", "height"), *renames("y=height"))
    db = caffedb.Reader("db", targets="out")
    assert (db.target_names, db[0].label.tolist()) == (["z", "x", "height"], [3.5, 1, 0])
    for options in (renames("y=x"), classes("x", "y"), classes("x", "y", "w")):
        cli.refuses("copy", "named", "new", *options, saying=["column"])


def test_a_class_is_merged_into_one_that_is_given_by_its_synset(cli):
    build(["n01440764 tench", "carp"], [0, 1])
    cli("copy", "db", "out", *renames("carp=n01440764"))
    assert caffedb.Reader("out").class_names == ["n01440764 tench"]


def test_only_the_masks_of_a_pair_of_arrays_have_the_names(cli):
    source = caffedb.sources.arrays(pixels(1, 1, 2), np.uint8([[[0, 1]]]), class_names=["a", "b"])
    caffedb.build(source, "db", labels_out="y")
    cli("copy", "db", "out", "--targets", "y", "--labels-out", "out_y", *classes("b", "a"))
    assert caffedb.Reader("out").class_names is None
    assert caffedb.Reader("out_y").target_names == ["b", "a"]
    assert named_masks("out_y") == [["a", "b"]]


def test_masks_of_an_earlier_release_must_first_say_what_they_are(cli):
    cli(*write_masks("in", ["sky", "car"], ["sky", "car"]), "db", "--labels-out", "y")
    as_an_earlier_release("y")
    copy = "copy", "y", "out", *classes("car", "sky")
    cli.refuses(*copy, saying=["--target-kind mask"])
    cli(*copy, "--target-kind", "mask")
    assert caffedb.Reader("out").target_names == ["car", "sky"]
    assert named_masks("out") == [["sky", "car"]]


def test_an_append_sees_the_new_numbers(cli):
    build(labels=[0, 1, 3])
    cli("copy", "db", "all")
    cli("copy", "db", "all", "--append", *renames("cat=dog tabby=dog fox=cat"))
    assert class_of_each("all") == ["cat", "dog", "fox", "dog", "dog", "cat"]
    write_images("raw", pixels(2, 1, 4, 4), [0, 5])
    names = classes("cat", "dog", "a", "b", "c", "d")
    cli("copy", "raw", "all", "--append", *names, *renames("a=cat b=cat c=cat d=dog"))
    assert class_of_each("all")[6:] == ["cat", "dog"]
    assert caffedb.Reader("all").class_names == PETS


def test_a_class_is_discarded_also_among_names_that_are_numbers(cli):
    cli(*write_masks("in", ["sky", "car", "13"], ["sky", "car", "13"]), "db", "--labels-out", "y")
    cli("copy", "y", "out", *renames("car=255"))
    assert named_masks("out") == [["sky", 255, "13"]]


def test_a_number_that_nothing_has_gets_a_warning(cli):
    build()
    assert "has no label 7" in cli("copy", "db", "out", *renames("7=cat")).err
    assert caffedb.Reader("out").class_names == PETS
    with pytest.raises(caffedb.UsageError, match="rename maps"):
        caffedb.sources.database("db", rename={"cat": None})


def test_a_number_selects_masks_where_the_images_have_no_labels(cli):
    cli(*write_masks("in", None, [0, 1], [0, 2]), "db", "--labels-out", "y")
    cli("copy", "db", "x", "--targets", "y", "--labels-out", "out", "--label", 2)
    assert caffedb.Reader("out").read().images.max(axis=(1, 2, 3)).tolist() == [2]


def test_none_is_a_name_like_any_other(cli):
    build()
    cli("copy", "db", "out", *renames("fox=None"))
    assert caffedb.Reader("out").class_names == [*PETS[:3], "None"]


def test_gaps_among_the_names_are_no_class(cli):
    build(["(unused)", "cat", "(unused)", "dog", "(unused)", "fox"], [1, 3, 5])
    cli("copy", "db", "merged", *renames("fox=dog"))
    assert caffedb.Reader("merged").class_names == ["(unused)", "cat", "(unused)", "dog"]
    cli("copy", "db", "plain", *classes("fox", "dog", "cat"))
    assert not cli("copy", "db", "plain", "--append").err
    assert caffedb.Reader("plain").class_names == ["fox", "dog", "cat"]
    assert class_of_each("plain") == ["cat", "dog", "fox"] * 2
    caffedb.build(caffedb.sources.database("db", relabel=[1, 2, 5]), "stray")
    cli.refuses("copy", "stray", "plain", "--append", saying=["number 2", "no name", "'cat'"])
    cli("copy", "stray", "plain", "--append", *renames("2=dog"))
    assert class_of_each("plain")[6:] == ["cat", "dog", "fox"]
