"""An append or a merge never renames a record's target, and never mixes kinds of target."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

import caffedb
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum

from pairs import (
    as_an_earlier_release,
    class_of_each,
    named_masks,
    write_folder,
    write_masks,
    write_ssd,
)
from support import (
    assert_same,
    lmdb_items,
    needs,
    numbered,
    photo,
    pixels,
    require_module,
    save_image,
    write_lmdb,
)

OLD, NEW = ["bg", "cat", "cat", 255], ["dog", "bg", "cat", 255]
IMAGE = pixels(3, 4, 5)
PAIR = ("x", "--labels-out", "y")


def listed(root, lines):
    rows = lines.splitlines()
    write_folder(root, *(row.replace(",", " ").split()[0] for row in rows if ".png" in row))
    Path(root, "list").write_text(lines)
    return "build", "images", root, "--list", f"{root}/list"


@pytest.mark.parametrize("classes", [["bg", "dog", "cat"], ["dog", "bird", "cat", "bg"]])
@pytest.mark.parametrize("is_old", [False, True])
def test_masks_are_renumbered_by_name(cli, classes, is_old):
    cli(*write_masks("a", ["bg", "cat", "dog"], OLD), *PAIR)
    if is_old:
        as_an_earlier_release("x", "y")
    new = write_masks("b", classes, NEW)
    cli(*new, *PAIR, "--append")
    cli(*new, "new_x", "--labels-out", "new_y")
    cli.refuses("copy", "y", "new_y", "merged", saying=["names differ", "copy --append"])
    with pytest.raises(caffedb.DataError, match="names differ"):
        caffedb.Reader(["y", "new_y"])
    cli("copy", "new_x", *PAIR, "--append")
    assert named_masks("y") == [OLD, NEW, NEW]
    assert caffedb.Reader("y").class_names[:3] == ["bg", "cat", "dog"]


def test_old_masks_that_may_be_images_are_not_guessed_at(cli):
    cli(*write_masks("a", ["bg", "cat", "dog"], OLD), *PAIR)
    cli(*write_masks("b", ["bg", "dog", "cat"], NEW), "new_x", "--labels-out", "new_y")
    cli("copy", "y", "masks")
    as_an_earlier_release("masks", "new_y")
    cli.refuses("copy", "new_y", "masks", "--append", saying=["--target-kind"])
    cli("copy", "new_y", "masks", "--append", "--target-kind", "mask")
    assert named_masks("masks") == [OLD, NEW]


def test_old_gray_images_of_one_class_are_still_renumbered(cli):
    for name, names in (("db", ["cat", "dog"]), ("new", ["dog", "cat"])):
        with caffedb.Writer(name, class_names=names) as out:
            out.write(pixels(1, 4, 4))
    cli("copy", "new", "db", "--append")
    assert class_of_each("db") == ["cat", "dog"]


def test_a_masks_number_without_a_name_keeps_its_own(cli):
    cli(*write_masks("a", ["bg", "cat"], [0, 1, 1, 255]), *PAIR)
    cli(*write_masks("n", [], [0, 1, 2, 255]), *PAIR, "--append")
    assert "also uses 2;" in cli("verify", "y").err
    cli(*write_masks("b", ["bg", "cat", "dog"], [0, 1, 2, 2]), *PAIR, "--append")
    assert named_masks("y")[1:] == [["bg", "cat", "(label 2)", 255], ["bg", "cat", "dog", "dog"]]
    unnamed = write_masks("c", ["cat", "bg"], [0, 1, 3, 3])
    cli.refuses(*unnamed, *PAIR, "--append", saying=["0.png", "3, which --classes does not name"])
    Path("c/classes.json").write_text('["cat", "bg", "dog", "fox"]')
    cli(*unnamed, *PAIR, "--append")
    assert named_masks("y")[3] == ["cat", "bg", "fox", "fox"]


def test_no_class_of_a_mask_becomes_the_ignored_one(cli):
    cli(*write_masks("a", [f"c{n}" for n in range(255)], [0, 254]), *PAIR)
    cli.refuses(*write_masks("b", ["new"], [0, 0]), *PAIR, "--append", saying=["room for 255"])


def test_masks_keep_the_labels_of_their_images(cli):
    for root, name in (("a", "cat"), ("b", "dog")):
        write_folder(root, f"{name}/1.png")
        save_image(f"{root}_masks/{name}/1.png", np.ones((4, 5), "u1"))
        outputs = f"{root}_x", "--labels-out", f"{root}_y"
        cli("build", "images", root, "--masks", f"{root}_masks", *outputs)
    cli("copy", "b_x", "a_x", "--labels-out", "a_y", "--append")
    assert caffedb.Reader("a_y").labels.tolist() == [0, 1]
    assert (caffedb.Reader("a_y").read().images == 1).all()
    assert cli("ls", "a_y", "--label", "dog").out.startswith("1\t")


def test_columns_are_matched_by_their_headings(cli):
    cli(*listed("a", "path,x,y,z\n1.png,1,2,3"), *PAIR)
    assert cli(*listed("b", "path,Z,x,y\n2.png,6,4,5"), *PAIR, "--append").err == ""
    cli(*listed("c", "3.png 7 8 9"), *PAIR, "--append")
    pair = caffedb.Reader("x", targets="y")
    assert pair.target_names == ["x", "y", "z"]
    assert pair.read().labels.tolist() == [[1, 2, 3], [4, 5, 6], [7, 8, 9]]
    cli.refuses(*listed("d", "path,x,y,w\n4.png,1,2,3"), *PAIR, "--append", saying=["'z'", "'w'"])
    cli(*listed("e", "5.png 1 2"), "short_x", "--labels-out", "short_y")
    cli.refuses("copy", "y", "short_y", "merged", saying=["3x1x1", "2x1x1"])


def test_boxes_are_renumbered_by_name(cli):
    write_ssd("db", [(IMAGE, [1, 2])], ["bg", "cat", "dog"])
    write_ssd("new", [(IMAGE, [1, 2, 1])], ["bg", "dog", "cat"])
    cli("copy", "new", "db", "--append")
    groups = AnnotatedDatum.FromString(lmdb_items("db")[1][1]).annotation_group
    assert [(group.group_label, group.annotation[0].bbox.label) for group in groups] == [
        (2, 2),
        (1, 1),
        (2, 2),
    ]


def test_a_new_class_does_not_take_a_label_that_is_in_use(cli):
    cli(*write_folder("a", "cat/1.png", "dog/2.png"), "db", "--no-shuffle")
    cli(*listed("b", "fox.png 2"), "db", "--append")
    birds = write_folder("c", "bird/3.png")
    Path("classes").write_text("cat\ndog\nbird\n")
    cli(*birds, "named", "--classes", "classes")
    cli.refuses("copy", "db", "named", "merged", saying=["names differ"])
    cli.refuses("copy", "named", "db", "merged", saying=["2, which has no name"])
    cli.refuses("copy", "db", "named", "--append", saying=["2, which has no name", "--rename"])
    cli("copy", "db", "foxes", "--rename", "2=fox")
    cli("copy", "foxes", "named", "--append")
    assert class_of_each("named") == ["bird", "cat", "dog", "fox"]
    assert "have no name" in cli(*birds, "db", "--append").err
    assert class_of_each("db") == ["cat", "dog", "(label 2)", "bird"]


def test_a_huge_label_without_a_name_is_refused_quickly(cli):
    with caffedb.Writer("db", class_names=["cat"], channel_order="bgr") as out:
        out.write(pixels(3, 4, 5), 2**31 - 1)
    cli.refuses(*write_folder("a", "dog/1.png"), "db", "--append", saying=["too large"])


@pytest.mark.parametrize("pair", [(), ("--labels-out", "y")])
def test_numbers_in_a_list_need_classes_where_the_folders_were_numbers(cli, pair):
    cli(*write_folder("a", "1/a.png", "2/a.png", "3/a.png", "10/a.png"), "x", *pair, "--no-shuffle")
    for new in (listed("b", "b.png 2"), listed("c", "path,class_index\nc.png,2")):
        append = *new, "x", *pair, "--append"
        cli.refuses(*append, saying=["the label 0 of x is the class '1'", "--classes"])
        cli(*append, "--classes", "x")
    assert class_of_each("x") == ["1", "10", "2", "3", "2", "3"]
    assert not pair or caffedb.Reader("y").read().images.ravel().tolist() == [0, 3, 1, 2, 1, 2]


def test_one_number_in_two_spellings_is_refused(cli):
    cli(*write_folder("a", "01/a.png", "1/a.png"), "db", "--no-shuffle")
    new = listed("b", "b.png 1\nc.png 01")
    cli.refuses(*new, "db", "--append", saying=["the class '01'", "--classes"])
    cli(*new, "db", "--append", "--classes", "db")
    assert class_of_each("db") == ["01", "1", "1", "01"]


@pytest.mark.parametrize("ssd", ["ssd", "ssd_raw"])
def test_images_and_boxes_do_not_mix(cli, ssd):
    write_ssd("ssd", [(IMAGE, [1])])
    images = write_folder("a", "cat/1.png")
    Path("a/cat/0.png").write_bytes(b"")
    cli(*images, "plain", "--skip-bad")
    differ = ["kinds differ", "boxes"]
    cli.refuses(*images, ssd, "--append", "--skip-bad", saying=differ)
    cli.refuses(*images, ssd, "--append", "--skip-bad", "--no-labels", saying=differ)
    cli.refuses("copy", ssd, "plain", "--append", saying=differ)
    cli.refuses("copy", "plain", ssd, "merged", saying=differ)
    write_lmdb("mixed", numbered([lmdb_items(path)[0][1] for path in (ssd, "plain")]))
    outcome = cli.run("verify", "mixed")
    assert (outcome.status, "not all of one kind" in outcome.out) == (1, True)


@pytest.mark.parametrize("is_old", [False, True])
def test_class_numbers_do_not_join_masks(cli, is_old):
    cli(*write_masks("a", [], [0, 1, 2, 3]), *PAIR, "--short-side", 4)
    if is_old:
        as_an_earlier_release("x", "y")
    new = write_folder("b", "cat/1.png")
    cli.refuses(*new, *PAIR, "--short-side", 4, "--append", saying=["masks", "vectors"])
    cli(*new, "x2", "--labels-out", "y2")
    as_an_earlier_release("y2")
    write_lmdb("mixed", [lmdb_items(path)[0] for path in ("y", "y2")])
    write_lmdb("both", [lmdb_items(path)[0] for path in ("x", "x2")])
    assert "but also has records of 1x1x1" in caffedb.verify("both", targets="mixed").errors[0]
    with pytest.raises(caffedb.DataError, match="kinds"):
        caffedb.Reader("both", targets=["y", "y2"])


def test_masks_made_by_hand_join_masks_and_classes_do_not(cli):
    cli(*write_masks("a", ["bg", "cat"], [0, 1, 1, 0]), *PAIR)
    for name, label, value in (("by_hand", 0, 1), ("beyond", 0, 2), ("gray", 1, 1)):
        with caffedb.Writer(name, class_names=["bg", "cat"] if label else None) as out:
            out.write(np.full((4, 4), value, "u1"), label)
    for paths in (["by_hand", "y"], ["y", "beyond"]):
        cli.refuses("copy", *paths, "merged", saying=["numbers without names", "--classes"])
    naming = "--classes", "a/classes.json", "--target-kind", "mask"
    cli("copy", "by_hand", "named", *naming)
    assert cli("copy", "named", "y", "merged").err == ""
    assert named_masks("merged") == [["cat"] * 4, ["bg", "cat", "cat", "bg"]]
    cli.refuses("copy", "beyond", "nameless", *naming, saying=["2, which has no name"])
    cli.refuses("copy", "y", "gray", "mixed", saying=["kinds differ"])
    cli("build", "images", "a/masks", "merged", "--append", "--gray", "--no-labels")
    assert len(named_masks("merged")) == 3


def test_floats_and_bytes_are_not_joined(cli):
    build = write_folder("a", "cat/1.png")
    cli(*build, "db")
    cli(*build, "floats", "--float")
    cli.refuses("copy", "db", "floats", "merged", saying=["floats has float", "db has bytes"])
    cli.refuses(*build, "db", "--append", "--float", saying=["a has float", "--float"])
    cli.refuses(*build, "floats", "--append", saying=["floats has float", "a has bytes"])
    with pytest.raises(caffedb.DataError, match="floats has float"):
        caffedb.Reader(["floats", "db"])
    assert cli(*build, "db", "--append", "--encode", "png").err == ""
    assert cli(*build, "floats", "--append", "--float").err == ""


def test_vectors_and_depth_maps_are_not_read_as_one_set_of_targets():
    for name, shape, key in (("vectors", (4, 1, 1), "a"), ("depths", (1, 4, 4), "b")):
        with caffedb.Writer(name) as targets, caffedb.Writer(key) as images:
            targets.write(np.ones(shape, "f4"), 0, key=key)
            images.write(np.ones((1, 4, 4), "u1"), 0, key=key)
    with pytest.raises(caffedb.DataError, match="kinds of the targets differ"):
        caffedb.Reader(["a", "b"], targets=["vectors", "depths"])


@pytest.mark.parametrize("shards", [(), ("--shards", 2)])
def test_a_changed_file_is_appended_once(cli, shards):
    cli(*write_folder("first", "cat/0.png", "cat/00.png"), "db", *shards)
    command = *write_folder("inbox", "cat/1.png"), "db", "--append", "--resume"
    cli(*command)
    save_image("inbox/cat/1.png", photo(4, 5, seed=77))
    cli.refuses(*command, saying=["added twice", "leave out --resume"])
    cli(*command[:-1])
    assert "Nothing was left to do" in cli(*command, "--mean-out", "mean.npy").out
    images = caffedb.Reader("db", channel_order="rgb").read().images
    assert len(images) == 4
    assert_same(images[3].transpose(1, 2, 0), photo(4, 5, seed=77))
    assert_same(caffedb.load_mean("mean.npy"), images[:, ::-1].mean(axis=0).astype("f4"))


def test_an_earlier_releases_append_is_not_done_twice(cli):
    cli(*write_folder("first", "cat/0.png"), "db")
    command = *write_folder("inbox", "cat/1.png"), "db", "--append"
    cli(*command)
    as_an_earlier_release("db")
    cli.refuses(*command, "--resume", saying=["may have read inbox", "leave out --resume"])
    assert "all 3 records" in cli(*command).out


def test_another_part_of_the_same_source_is_not_taken_for_the_last_append(cli):
    build = *write_folder("a", "cat/1.png", "cat/2.png", "cat/3.png"), "db"
    cli(*build)
    append = *build, "--append", "--shuffle", "--limit", 1
    cli(*append, "--resume")
    cli.refuses(*append, "--resume", "--seed", 1, saying=["other options", "leave out --resume"])
    cli(*append, "--seed", 1)
    assert len(caffedb.Reader("db")) == 5


def test_old_columns_do_not_take_new_headings(cli):
    cli(*listed("a", "1.png 1 2"), *PAIR)
    new = listed("b", "path,h,age\n2.png,3,4")
    cli.refuses(*new, *PAIR, "--append", saying=["y has numbers without names", "--classes"])
    Path("columns").write_text("age\nh\n")
    cli("copy", "x", "x2", "--labels-out", "y2", "--classes", "columns")
    cli(*new, "x2", "--labels-out", "y2", "--append")
    pair = caffedb.Reader("x2", targets="y2")
    assert (pair.target_names, pair.read().labels.tolist()) == (["age", "h"], [[1, 2], [4, 3]])


def test_encoded_masks_are_renumbered(cli):
    cli(*write_masks("a", ["bg", "cat", "dog"], OLD), *PAIR)
    write_masks("b", ["dog", "bg", "cat"], NEW)
    with caffedb.Writer("encoded", class_names=["dog", "bg", "cat"]) as out:
        out.write_encoded(Path("b/masks/0.png").read_bytes())
    cli("copy", "y", "masks")
    cli("copy", "encoded", "masks", "--append")
    assert named_masks("masks") == [OLD, NEW]


def test_masks_with_labels_of_0_join_masks(cli):
    cli(*write_masks("a", [], [0, 1, 2, 3]), *PAIR)
    caffedb.build(caffedb.sources.arrays(np.ones((2, 1, 4, 4), "u1"), [0, 0], layout="chw"), "more")
    assert caffedb.Reader(["y", "more"]).target_kind == "mask"


@pytest.mark.parametrize("option", ["--append", "--overwrite"])
@needs("permission bits")
def test_permissions_stay(cli, option):
    build = *write_folder("a", "cat/1.png"), *PAIR, "--mean-out", "mean"
    cli(*build)
    modes = {"x": 0o700, "x/data.mdb": 0o600, "y": 0o2770, "mean": 0o640}
    for path, mode in modes.items():
        os.chmod(path, mode)
    cli(*build, option)
    assert {path: stat.S_IMODE(os.stat(path).st_mode) for path in modes} == modes
    seen = []
    caffedb.build(
        caffedb.sources.images("a"),
        "x",
        overwrite=True,
        progress=lambda *_: seen.append(stat.S_IMODE(os.stat(".x.caffedb-staging").st_mode)),
    )
    assert seen == [0o700]


def test_an_append_says_when_it_converts(cli):
    require_module("plyvel")
    build = *write_folder("a", "cat/1.png"), "db"
    cli(*build)
    warned = cli(*build, "--append", "--backend", "leveldb", "--shards", 2).err
    assert "db is one LMDB, and becomes LevelDB in 2 shards" in warned
    assert cli(*build, "--append").err == ""
    assert os.path.exists("db/part-00001/CURRENT")


def test_a_shard_or_a_mean_of_labels_is_not_left_behind(cli):
    build = write_folder("a", "cat/1.png", "cat/2.png")
    cli(*build, "db", "--shards", 2)
    cli.refuses(*build, "db/part-00001", "--append", saying=["one shard"], status=2)
    cli(*build, *PAIR)
    cli.refuses(*build, "x/data.mdb", "--append", saying=["its folder, x"], status=2)
    cli("mean", "y", "y/mean.binaryproto")
    cli.refuses(*build, *PAIR, "--append", saying=["out of date"])


@pytest.mark.parametrize("kind", ["arrays", "dataset", "list", "database"])
def test_a_build_does_not_change_its_source(cli, kind):
    images, labels = pixels(200, 1, 5, 5), np.arange(200) % 7
    if kind == "list":
        listed("a", "path,label,x\n" + "".join(f"{n}.png,{n % 7},0.5\n" for n in range(40)))
        source = caffedb.sources.images("a", "a/list")
    elif kind == "dataset":
        source = caffedb.sources.dataset(list(zip(images, labels, strict=True)), layout="chw")
    else:
        source = caffedb.sources.arrays(images, labels, layout="chw")
    caffedb.build(source, "x", labels_out="y")
    if kind == "database":
        source = caffedb.sources.database(caffedb.Reader("x", targets="y"))

    other_targets = "plain_y" if kind == "database" else None

    def build_another(done, total):
        if not os.path.exists("plain"):
            caffedb.build(source, "plain", shuffle=True, labels_out=other_targets)

    caffedb.build(source, "x2", labels_out="y2", shards=4, workers=1, progress=build_another)
    pair, again = (caffedb.Reader(x, targets=y).read() for x, y in (("x", "y"), ("x2", "y2")))
    assert_same(again.labels, pair.labels)
    assert sorted(caffedb.Reader("plain").labels) == sorted(labels[: len(source)])
