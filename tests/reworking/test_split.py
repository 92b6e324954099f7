"""Splitting by groups and into folds."""

import re
import shutil
from itertools import product

import numpy as np
import pytest

import caffedb

from pairs import write_ssd
from support import datum_bytes, pixels, write_lmdb

SPLIT = ["split", "db", "train", "val", "--overwrite"]


def write(names, labels):
    images = pixels(len(names), 1, 4, 4)
    pairs = enumerate(zip(names, labels, strict=True))
    shutil.rmtree("db", ignore_errors=True)
    write_lmdb(
        "db",
        [(f"{n:08}_{name}".encode(), datum_bytes(images[n], int(own))) for n, (name, own) in pairs],
    )


def in_val(count):
    positions = [[int(key[:8]) for key in caffedb.Reader(own).keys()] for own in ("train", "val")]
    assert sorted(positions[0] + positions[1]) == list(range(count))
    return np.isin(np.arange(count), positions[1])


def patients(count, seed=0, classes=3):
    rng = np.random.default_rng(seed)
    groups = rng.permutation(np.repeat(np.arange(count), rng.integers(1, 12, count)))
    labels = np.where(
        rng.random(len(groups)) < 0.8, groups % classes, rng.integers(0, classes, len(groups))
    )
    write(
        [
            f"c{own}/patient{group}_{n}.png"
            for n, (group, own) in enumerate(zip(groups, labels, strict=True))
        ],
        labels,
    )
    return groups, labels


@pytest.mark.parametrize("count", [90, 1500])
@pytest.mark.parametrize("pattern", [r"patient\d+", r"/patient(\d+)_\d+"])
def test_a_group_stays_together_and_each_class_has_its_share(cli, pattern, count):
    groups, labels = patients(count)
    outcome = cli(*SPLIT, "--group", pattern, "--val-fraction", 0.25)
    chosen = in_val(len(groups))
    assert not set(groups[chosen]) & set(groups[~chosen])
    shares = [chosen[labels == label].mean() for label in range(3)]
    np.testing.assert_allclose(shares, 0.25, atol=0.01)
    assert outcome.out.splitlines()[2] == (
        f"val has {chosen.mean():.1%} of the records: from {min(shares):.1%} of the class "
        f"{np.argmin(shares)} to {max(shares):.1%} of {np.argmax(shares)}"
    )
    caffedb.split("db", "train", "val", groups=groups, val_fraction=0.25, overwrite=True)
    assert np.array_equal(in_val(len(groups)), chosen)
    cli(*SPLIT, "--group", pattern, "--val-fraction", 0.25, "--seed", 1)
    assert not np.array_equal(in_val(len(groups)), chosen)


@pytest.mark.parametrize("seed", range(6))
def test_few_groups_are_split_nearly_as_well_as_they_can_be(cli, seed):
    groups, labels = patients(9, seed, classes=2)

    def worst(chosen):
        return max(abs(chosen[labels == label].mean() - 0.3) for label in range(2))

    cli(*SPLIT, "--group", r"patient\d+", "--val-fraction", 0.3)
    best = min(worst(np.array(each)[groups]) for each in product([False, True], repeat=9))
    assert worst(in_val(len(groups))) <= best + 0.05


@pytest.mark.parametrize("grouping", [[], ["--group", r"patient\d+"]])
def test_folds_have_every_record_once(cli, grouping):
    groups, labels = patients(100)
    folds = []
    for fold in range(5):
        cli(*SPLIT, "--folds", 5, "--fold", fold, "--seed", 3, *grouping)
        folds.append(chosen := in_val(len(groups)))
        off = np.bincount(labels[chosen]) - np.bincount(labels) / 5
        assert np.abs(off).max() < (3 if grouping else 1)
        assert not (grouping and set(groups[chosen]) & set(groups[~chosen]))
    assert (np.sum(folds, axis=0) == 1).all()


def test_no_part_is_empty_and_a_class_that_one_lacks_is_named(cli):
    write(["a1", "a2", "a3", "b1", "b2", "b3", "b4"], [0, 0, 0, 1, 1, 1, 1])
    outcome = cli(*SPLIT, "--group", "[ab]", "--val-fraction", 0.01)
    assert in_val(7).tolist() == [True] * 3 + [False] * 4
    assert "val has nothing of the class 1" in outcome.err
    assert "train has nothing of the class 0" in outcome.err


@pytest.mark.parametrize("fraction", [0.1, 0.25, 0.5])
@pytest.mark.parametrize("seed", range(3))
def test_the_only_group_of_a_class_goes_to_training(cli, fraction, seed):
    write(["a1", "a2", "b1", "c1", "c2"], [0, 0, 1, 0, 0])
    outcome = cli(*SPLIT, "--group", "[abc]", "--val-fraction", fraction, "--seed", seed)
    assert in_val(5).tolist() in ([1, 1, 0, 0, 0], [0, 0, 0, 1, 1])
    assert "train has nothing" not in outcome.err


def test_a_class_of_two_equal_images_goes_to_training(cli):
    records = map(datum_bytes, pixels(3, 1, 4, 4)[[0, 0, 1, 2]], [0, 0, 1, 1])
    write_lmdb("db", zip([b"%08d" % n for n in range(4)], records, strict=True))
    for fraction in (0.25, 0.5):
        cli(*SPLIT, "--val-fraction", fraction)
        assert in_val(4).tolist() in ([0, 0, 1, 0], [0, 0, 0, 1])


def test_folds_keep_the_shares_of_boxes_and_of_masks(cli):
    rare = np.arange(60) % 15 == 0
    images = pixels(60, 3, 2, 2)
    write_ssd("boxes", zip(images, ([1, 2] if own else [1] for own in rare), strict=True))
    masks = np.where(rare[:, None, None], np.uint8([[0, 1], [0, 255]]), np.uint8(0))
    caffedb.build(caffedb.sources.arrays(images, masks, layout="chw"), "x", labels_out="y")
    pair = "x", "train", "val", "--targets", "y", "--labels-out", "p", "q"
    for paths, fold in product([("boxes", "train", "val"), pair], range(4)):
        outcome = cli("split", *paths, "--folds", 4, "--fold", fold, "--overwrite")
        assert (rare[in_val(60)].sum(), in_val(60).sum()) == (1, 15)
        assert outcome.out.endswith("val has 25.0% of the records, and 25.0% of each class\n")


@pytest.mark.parametrize(
    ("options", "words", "status"),
    [
        (["--group", r"p\d"], "key '00000002_q1.png': its name 'q1.png' does not match", 1),
        (["--group", "p*"], "does not match", 1),
        (["--group", "*.png"], "no regular expression", 2),
        (["--group", "png"], "1 group, too few for 2", 1),
        (["--group", "^[pq]", "--folds", 3, "--fold", 0], "2 groups, too few for 3", 1),
        (["--folds", 4, "--fold", 0], "3 records, too few for 4", 1),
        (["--folds", 3], "go together", 2),
        (["--fold", 0], "go together", 2),
        (["--folds", 3, "--fold", 3], "from 0 to 2", 2),
        (["--folds", 1, "--fold", 0], "at least 2", 2),
        (["--folds", 3, "--fold", 0, "--val-fraction", 0.1], "leave out --val-fraction", 2),
    ],
)
def test_slips(cli, options, words, status):
    write(["p1.png", "p2.png", "q1.png"], [0, 0, 0])
    cli.refuses(*SPLIT, *options, saying=[words], status=status)


def test_groups_that_cannot_be_meant(cli):
    write(["a", "b", "c"], [0, 0, 0])
    cli.refuses(*SPLIT, "--group", ".+", saying=["3 of its 3 names have a match"])
    for groups, words in ([1, 2], "each of the 3"), ([1, np.nan, 2], "position 1"):
        with pytest.raises(caffedb.Error, match=words):
            caffedb.split("db", "t", "v", groups=groups)
    with pytest.raises(caffedb.UsageError, match="goes to groups"):
        caffedb.split("db", "t", "v", group=[1, 2, 3])
    write(["A1", "A2", "b"], [0, 0, 0])
    assert caffedb.split("db", "t", "v", group=re.compile("[AB]", re.I))[1].count == 1
    caffedb.build(caffedb.sources.arrays(pixels(3, 2, 2), [0] * 3), "bare")
    cli.refuses("split", "bare", "t", "v", "--group", r"\d", saying=["no file name", "`groups`"])


def test_equal_images_that_join_the_groups_are_named_as_the_cause(cli):
    names = [b"p1_a.png", b"p1_b.png", b"p2_a.png", b"p2_b.png"]
    write_lmdb("db", zip(names, map(datum_bytes, pixels(3, 1, 4, 4)[[0, 1, 1, 2]]), strict=True))
    cli.refuses(*SPLIT, "--group", r"p\d", saying=["1 group", "equal images"])


def test_large_groups_are_dealt_first():
    groups = np.concatenate([np.repeat(np.arange(3), 400), np.arange(3, 1203)])
    write(["a"] * len(groups), [0] * len(groups))
    for seed in range(4):
        reports = caffedb.split(
            *SPLIT[1:4], groups=groups, folds=3, fold=0, seed=seed, overwrite=True
        )
        assert reports[1].count == 800


def test_ignored_pixels_are_no_class(cli):
    masks = np.uint8([[[0, 255]], [[0, 0]]])
    caffedb.build(caffedb.sources.arrays(masks, masks, binary_masks=False), "db", labels_out="y")
    assert not cli(
        *SPLIT, "--targets", "y", "--labels-out", "p", "q", "--folds", 2, "--fold", 0
    ).err


def test_a_number_that_starts_several_keys_is_part_of_their_names(cli):
    keys = [b"%08d_%03d.png" % (patient, scan) for patient in range(10) for scan in range(4)]
    write_lmdb("db", zip(keys, map(datum_bytes, pixels(40, 1, 4, 4)), strict=True))
    cli(*SPLIT, "--group", r"^\d+", "--val-fraction", 0.3)
    train, val = ({key[:8] for key in caffedb.Reader(own).keys()} for own in ("train", "val"))
    assert (len(train), len(val), train & val) == (7, 3, set())
