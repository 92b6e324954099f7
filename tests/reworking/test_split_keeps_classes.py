"""A split leaves training some of each class, however large the validation set is."""

import numpy as np
import pytest

import caffedb

from support import pixels


def split(groups, labels, fraction):
    with caffedb.Writer("db") as out:
        out.write_batch(pixels(len(labels), 1, 4, 4), labels)
    caffedb.split("db", "train", "val", groups=groups, val_fraction=fraction)
    return [caffedb.info(name).label_counts for name in ("train", "val")]


@pytest.mark.parametrize("fraction", [0.8, 0.9])
def test_the_smaller_of_two_groups_is_kept_for_training(fraction):
    train, val = split([0] * 6 + [1] * 5 + list(range(2, 42)), [0] * 11 + [1] * 40, fraction)
    assert (train[0], val[0]) == (5, 6)


@pytest.mark.parametrize("classes", [10, 600])
def test_each_class_of_two_groups_has_one_in_each_set(classes):
    records = np.arange(4 * classes)
    train, val = split(records // 2, records // 4, 0.7)
    assert train == val == dict.fromkeys(range(classes), 2)


@pytest.mark.parametrize(
    ("labels", "fraction", "in_val"),
    [
        ([0] * 100 + list(range(1, 51)), None, {0: 15}),
        ([0] * 40 + [1] * 40 + list(range(2, 42)), None, {0: 6, 1: 6}),
        ([0] * 10 + [1, 1, 2, 2, 3, 3, 4, 4, 5, 5], 0.7, {0: 9, 1: 1, 2: 1, 3: 1, 4: 1, 5: 1}),
        ([0] * 70 + [1] * 27 + [2], None, {0: 7, 1: 3}),
    ],
)
def test_without_groups_the_common_classes_make_up_for_the_rare(labels, fraction, in_val):
    train, val = split(None, labels, fraction)
    assert (set(train), val) == (set(labels), in_val)


def test_validation_has_its_size_even_if_training_has_no_room_for_each_class():
    train, val = split(None, [0, 0, *range(1, 49)], None)
    assert (train[0], val[0], val.total()) == (1, 1, 5)


def test_the_lowest_classes_do_not_win_every_tie():
    _, val = split(None, np.arange(200) // 2, None)
    assert len(val) == 20
    assert min(val) < 50 < max(val)
