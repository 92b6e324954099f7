"""A split by groups leaves training some of each class, however large the validation set is."""

import numpy as np
import pytest

import caffedb

from support import pixels


def split(groups, labels, fraction):
    with caffedb.Writer("db") as out:
        out.write_batch(pixels(len(groups), 1, 4, 4), labels)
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
