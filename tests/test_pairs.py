"""The halves of a pair know each other, so that no slip loses or mixes up their records."""

import json
import os
import shutil
import warnings
from pathlib import Path

import numpy as np
import pytest

import caffedb

from pairs import (
    are_matched,
    as_an_earlier_release,
    build_vectors,
    class_of_each,
    kill_after,
    write_folder,
    write_npz,
)
from support import lmdb_items, needs, pixels, require_module, write_images

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


def append(name, labels=None, *options):
    return (
        *("build", "arrays", "new.npz", "--layout", "chw"),
        name,
        "--append",
        *(["--labels-out", labels] if labels else []),
        *options,
    )


def misalignment(cli, images, targets):
    outcome = cli.run("verify", images, "--targets", targets)
    assert (outcome.status, outcome.out) == (1, f"{images} and {targets} are not aligned\n")
    return outcome.err


@pytest.fixture
def train(cli):
    write_npz("new.npz", 2, seed=9)
    build_vectors(cli, "train", 28)


@pytest.mark.parametrize("is_old", [False, True])
def test_a_longer_label_database_of_another_pair_is_not_cut(cli, train, is_old):
    cli(*append("train", "train_y"))
    build_vectors(cli, "val", 5, seed=1)
    if is_old:
        as_an_earlier_release("train", "train_y", "val", "val_y")
    for options in ([], ["--resume"]):
        cli.refuses(*append("val", "train_y", *options), saying=["its other half, val_y,"])
    shutil.rmtree("train")
    shutil.rmtree("val_y")
    for options in ([], ["--resume"]):
        cli.refuses(*append("val", "train_y", *options), saying=["5 and 30 records"])


def test_a_stranger_of_the_same_length_is_noticed(cli, train):
    build_vectors(cli, "val", 28, seed=1)
    cli.refuses(*append("val", "train_y"), saying=["its other half, val_y,"])
    shutil.rmtree("val_y")
    cli.refuses(*append("val", "train_y"), saying=["its other half, train,"])
    cli("copy", "train_y", "copied_y")
    cli.refuses(*append("val", "copied_y"), saying=["different pairs"])
    with pytest.raises(caffedb.DataError, match="different pairs"):
        caffedb.Reader("val", targets="copied_y")
    assert "different pairs" in misalignment(cli, "val", "train_y")


def test_namesakes_of_another_pair_are_not_appended_to(cli):
    for root in "ab":
        cli(*write_folder(root, "cat/1.png"), f"{root}_x", "--labels-out", f"{root}_y")
    shutil.rmtree("b_x")
    shutil.rmtree("a_y")
    with pytest.raises(caffedb.DataError, match="different pairs"):
        caffedb.Reader("a_x", targets="b_y")
    cli.refuses(
        "build", "images", "a", "a_x", "--append", "--labels-out", "b_y", saying=["different pairs"]
    )


def test_a_backup_of_the_images_does_not_cut_the_labels(cli, train):
    shutil.copytree("train", "backup")
    cli(*append("train", "train_y"))
    cli.refuses(*append("backup", "train_y"), saying=["its other half, train,"])
    os.rename("train", "moved")
    write_npz("new.npz", 1, seed=5)
    cli.refuses(*append("backup", "train_y"), saying=["28 and 30 records"])


def test_the_halves_in_the_wrong_order_or_alone(cli, train):
    cli.refuses(*append("train_y", "train"), saying=["kinds differ", "vectors"])
    np.savez("new.npz", x=pixels(2, 1, 4, 4), y=[0, 1])
    cli.refuses(*append("train"), saying=["other half", "train_y", "--labels-out"])
    cli("copy", "train", "alone", "--no-targets")
    np.savez("new.npz", x=pixels(2, 1, 4, 4), y=[0, 0])
    assert "all 30 records" in cli(*append("alone")).out
    assert "30 and 28 records" in misalignment(cli, "alone", "train_y")


def test_a_pair_may_be_moved(cli, train):
    os.mkdir("moved")
    for name in ("train", "train_y"):
        os.rename(name, f"moved/{name}")
    build_vectors(cli, "val", 28, seed=1)
    shutil.rmtree("val_y")
    cli.refuses(*append("val", "moved/train_y"), saying=["its other half, moved/train,"])
    os.rename("moved/train_y", "labels")
    assert cli(*append("moved/train", "labels")).err == ""
    assert are_matched("moved/train", "labels")


@pytest.mark.parametrize("is_old", [False, True])
def test_a_half_that_was_shuffled_alone(cli, train, is_old):
    if is_old:
        as_an_earlier_release("train", "train_y")
    cli("copy", "train", "x", "--shuffle", "--no-targets")
    cli("copy", "train_y", "other_y", "--shuffle", "--seed", 1)
    cli("copy", "x", "plain_copy")
    for images, targets in (("x", "train_y"), ("x", "other_y"), ("plain_copy", "train_y")):
        assert "shuffled" in misalignment(cli, images, targets)
        with pytest.raises(caffedb.DataError, match="shuffled"):
            caffedb.Reader(images, targets=targets)
    cli.refuses(*append("x", "other_y"), saying=["shuffled"])
    cli("copy", "train_y", "y", "--shuffle", "--shards", 2)
    outcome = cli("verify", "x", "--targets", "y")
    assert (outcome.out, outcome.err) == ("x is valid: 28 records, aligned with y\n", "")
    assert are_matched("x", "y")


def test_the_doubt_can_be_lifted_as_its_message_says(cli, train):
    cli("copy", "train", "x", "--shuffle", "--no-targets")
    with caffedb.Writer("y") as out:
        out.write_batch(caffedb.Reader("x").read().images[:, 0, 0, :2, None, None].astype("f4"))
    assert 'remove "pair"' in misalignment(cli, "x", "y")
    sidecar = Path("x/caffedb.json")
    fields = json.loads(sidecar.read_text())
    del fields["pair"]
    sidecar.write_text(json.dumps(fields))
    assert are_matched("x", "y")


def test_halves_that_were_merged_or_selected_differently(cli, train):
    build_vectors(cli, "val", 28, seed=1)
    cli("copy", "train", "val", "x", "--no-targets")
    cli("copy", "val_y", "train_y", "backwards_y")
    assert "a key may stand for two things" in misalignment(cli, "x", "backwards_y")
    cli("copy", "train_y", "y")
    cli("copy", "val_y", "y", "--append")
    assert are_matched("x", "y")
    for name, seed in (("train", 0), ("train_y", 1)):
        cli("split", name, f"{name}_a", f"{name}_b", "--seed", seed, "--no-targets")
        cli("copy", f"{name}_a", f"{name}_b", f"{name}_again")
    assert not caffedb.verify("train_again", targets="train_y_again").ok


def test_file_names_leave_no_doubt(cli):
    cli(*write_folder("a", "cat/1.png"), "x", "--labels-out", "y")
    cli("copy", "x", "shuffled", "--shuffle", "--no-targets")
    assert cli("verify", "shuffled", "--targets", "y").err == ""


def test_pairs_made_by_hand_open_and_grow_by_their_keys(cli, train):
    images = pixels(3, 1, 4, 4)
    write_images("x", images, [0, 0, 0])
    write_images("y", images[:, 0, 0, :2, None, None].astype("f4"), [0, 0, 0])
    assert caffedb.Reader("x", targets="y").target_kind == "vector"
    assert cli(*append("x", "y")).err == ""
    assert are_matched("x", "y")
    assert caffedb.Reader("y").target_kind == "vector"


def test_a_pair_is_copied_as_one(cli, train):
    source = caffedb.sources.database(caffedb.Reader("train", targets="train_y")[::-2])
    caffedb.build(source, "x", labels_out="y", shuffle=True, shards=2)
    assert are_matched("x", "y")
    caffedb.build(source, "x", labels_out="y", append=True)
    assert are_matched("x", "y")


def test_both_halves_are_renumbered_in_an_append(cli):
    cli(*write_folder("a", "cat/1.png", "dog/2.png"), "x", "--labels-out", "y", "--no-shuffle")
    Path("classes").write_text("dog\ncat\n")
    new = write_folder("b", "cat/3.png", "dog/4.png")
    cli(*new, "new_x", "--labels-out", "new_y", "--classes", "classes", "--no-shuffle")
    assert cli("copy", "new_x", "x", "--labels-out", "y", "--append").err == ""
    pair = caffedb.Reader("x", targets="y")
    assert class_of_each("x") == ["cat", "dog", "cat", "dog"]
    assert pair.read().labels[:, 0].tolist() == caffedb.Reader("y").labels.tolist() == [0, 1, 0, 1]
    cli.refuses("build", "images", "b", "x", "--append", saying=["other half"])


def test_old_halves_are_not_renumbered_apart(cli):
    cli(*write_folder("a", "cat/1.png", "dog/2.png"), "x", "--labels-out", "y", "--no-shuffle")
    cli(*write_folder("b", "dog/3.png"), "new_x", "--labels-out", "new_y")
    as_an_earlier_release("x", "y", "new_x", "new_y")
    cli.refuses("copy", "new_x", "x", "--append", saying=["its other half, y,", "--labels-out"])
    cli("copy", "new_x", "x", "--targets", "new_y", "--labels-out", "y", "--append")
    assert class_of_each("x") == ["cat", "dog", "dog"]
    assert caffedb.Reader("x", targets="y").read().labels.tolist() == [[0], [1], [1]]


def test_an_old_stranger_of_the_same_length_is_known_by_its_build(cli, train):
    build_vectors(cli, "val", 28, seed=1)
    as_an_earlier_release("train", "train_y", "val", "val_y")
    cli.refuses(*append("val", "train_y"), saying=["its other half, val_y,"])
    cli(*append("val", "val_y"))
    assert are_matched("val", "val_y")


def test_other_records_before_one_half_and_after_the_other(cli, train):
    write_images("plain", pixels(3, 1, 4, 4), [0] * 3)
    write_images("plain_y", np.zeros((3, 2, 1, 1), "f4"), [0] * 3)
    cli("copy", "train", "plain", "x", "--no-targets")
    cli("copy", "plain_y", "train_y", "y")
    assert "a key may stand for two things" in misalignment(cli, "x", "y")


def test_a_reversed_half_is_noticed(cli, train):
    caffedb.build(caffedb.sources.database(caffedb.Reader("train")[::-1], no_targets=True), "x")
    assert not caffedb.verify("x", targets="train_y").ok


def test_a_net_is_told_of_a_half_that_was_shuffled_alone(cli, train):
    cli("copy", "train", "x", "--shuffle", "--no-targets")
    layer = 'layer { name: "%s" type: "Data" top: "%s" data_param { source: "%s" %s } }\n'
    layers = (layer % (db, db, db, "batch_size: 2 backend: LMDB") for db in ("x", "train_y"))
    Path("net.prototxt").write_text("".join(layers))
    outcome = cli.run("verify", "net.prototxt")
    assert (outcome.status, "shuffled" in outcome.err) == (1, True)


@needs("fork")
def test_recovery_needs_the_very_images_that_the_append_began_with(cli, train):
    build_vectors(cli, "val", 28, seed=1)
    cli(*append("val", "val_y"))
    kill_after("train_y", *append("train", "train_y"))
    cli.refuses(*append("train", "val_y", "--resume"), saying=["its other half, train_y,"])
    np.savez("other.npz", x=pixels(28, 4, 5), y=np.arange(28))
    cli("build", "arrays", "other.npz", "train", "--overwrite")
    cli.refuses(*append("train", "train_y", "--resume"), saying=["28 and 30 records"])


def test_relabelling_changes_targets_that_are_classes(cli):
    cli(*write_folder("a", "cat/1.png", "dog/2.png"), "x", "--labels-out", "y")
    source = caffedb.sources.database(caffedb.Reader("x", targets="y"), [1, 1])
    caffedb.build(source, "x2", labels_out="y2")
    Path("fixes").write_text("cat/1.png dog")
    cli("copy", "y", "y3", "--relabel", "fixes")
    for targets in ("y2", "y3"):
        assert caffedb.Reader("x2", targets=targets).read().labels.tolist() == [[1], [1]]
    assert "another label" in misalignment(cli, "x2", "y")


def test_relabelling_leaves_other_vectors_alone():
    caffedb.build(caffedb.sources.arrays(pixels(2, 5, 5), [0.0, 0.5]), "x", labels_out="y")
    source = caffedb.sources.database(caffedb.Reader("x", targets="y"), [1, 2])
    caffedb.build(source, "x2", labels_out="y2")
    assert lmdb_items("y2") == lmdb_items("y")
    assert caffedb.verify("x2", targets="y2").warnings == []


@pytest.mark.parametrize("replaced", ["mean", "train_y"])
@needs("fork")
def test_verify_says_how_to_finish_a_killed_append(cli, train, replaced):
    cli("mean", "train", "mean")
    command = append("train", "train_y", "--mean-out", "mean")
    kill_after(replaced, *command)
    for path, words in (("train", "may already include the new"), ("mean", "does not have yet")):
        [warning] = [text for text in caffedb.verify(path).warnings if f"{path}: " in text]
        assert words in warning
        assert "resume=True" in warning
    if replaced == "train_y":
        assert "resume=True" in caffedb.verify("train", targets="train_y").errors[0]
        with pytest.raises(caffedb.DataError, match="resume=True"):
            caffedb.Reader("train", targets="train_y")
    cli(*command, "--resume")
    assert cli("verify", "train", "--targets", "train_y").err == ""
    assert are_matched("train", "train_y")
    assert len(caffedb.Reader("train")) == 30


@needs("fork")
def test_only_its_own_pair_recovers_from_a_kill(cli, train):
    build_vectors(cli, "val", 28, seed=1)
    kill_after("train_y", *append("train", "train_y"))
    shutil.rmtree("val_y")
    cli.refuses(*append("val", "train_y", "--resume"), saying=["its other half, train,"])
    shutil.copytree(".train.caffedb-staging", "work")
    shutil.rmtree(".train.caffedb-staging")
    other = *write_npz("other.npz", 1, seed=5), "train", "--append", "--labels-out", "train_y"
    cli.refuses(*other, saying=["--resume"])
    os.rename("work", ".train.caffedb-staging")
    assert "left 2 labels in train_y without images" in cli(*other).err
    assert are_matched("train", "train_y")
    assert len(caffedb.Reader("train")) == 29


@pytest.mark.parametrize("is_old", [False, True])
@needs("fork")
def test_images_cannot_catch_up_alone_with_a_killed_append(cli, train, is_old):
    if is_old:
        as_an_earlier_release("train", "train_y")
    kill_after("train_y", *append("train", "train_y"))
    with caffedb.Writer("others") as out:
        out.write_batch(pixels(2, 1, 4, 4, seed=4))
    cli.refuses("copy", "others", "train", "--append", saying=["train_y", "--resume"])


def test_another_label_database_than_its_own(cli, train):
    cli("copy", "train_y", "copied")
    cli.refuses(*append("train", "copied"), saying=["its other half, train_y,"])
    as_an_earlier_release("copied")
    cli.refuses(*append("train", "copied"), saying=["its other half, train_y,"])


@pytest.mark.parametrize("backend", ["lmdb", "leveldb"])
@needs("replacing an open file")
def test_labels_that_are_replaced_during_an_append_are_not_overwritten(cli, backend):
    require_module("plyvel" if backend == "leveldb" else "lmdb")
    for name, count in (("x", 3), ("other", 9)):
        cli(*write_npz("x.npz", count), name, "--labels-out", f"{name}_y", "--backend", backend)

    def replace_them(done, total):
        if os.path.exists("other_y"):
            shutil.rmtree("x_y")
            os.rename("other_y", "x_y")

    source = caffedb.sources.arrays("x.npz", layout="chw")
    with warnings.catch_warnings(), pytest.raises(caffedb.ExistsError, match="x_y was replaced"):
        warnings.simplefilter("ignore")
        caffedb.build(source, "x", labels_out="x_y", append=True, progress=replace_them)
    assert len(caffedb.Reader("x_y")) == 9


def test_a_copied_pair_keeps_the_colours_of_its_targets():
    images = pixels(2, 3, 5, 5)
    for name, order in (("x", "bgr"), ("rgb", "rgb"), ("bgr", "bgr")):
        with caffedb.Writer(name, channel_order=order) as out:
            out.write_batch(images)
    rgb, bgr = (caffedb.sources.database(caffedb.Reader("x", targets=y)) for y in ("rgb", "bgr"))
    caffedb.build(rgb, "x2", labels_out="y2")
    caffedb.build(rgb, "x2", labels_out="y2", append=True)
    assert np.array_equal(caffedb.Reader("y2", channel_order="bgr")[3].image, images[1, ::-1])
    with pytest.raises(caffedb.DataError, match=r"y2 is RGB, but .* is BGR"):
        caffedb.build(bgr, "x2", labels_out="y2", append=True)
