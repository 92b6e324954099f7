"""CIFAR pickles whose data is an array of Python objects, as Datumaro saves them."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from support import assert_holds, pixels

ROWS = pixels(3, 3072)


def arrays_in_one(rows):
    data = np.empty(len(rows), object)
    for number, row in enumerate(rows):
        data[number] = row
    return data


def save(data, protocol=4, **more):
    Path("batch").write_bytes(pickle.dumps({"data": data, "labels": [4, 0, 9], **more}, protocol))


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize(
    "data", [ROWS.astype(object), np.asfortranarray(ROWS.astype(object)), arrays_in_one(ROWS)]
)
def test_it_is_read(cli, data, protocol):
    save(data, protocol)
    cli("build", "cifar", "batch", "db")
    assert_holds("db", ROWS.reshape(3, 3, 32, 32), [4, 0, 9], 5)


@pytest.mark.parametrize(
    ("data", "more", "words"),
    [
        (ROWS.astype(object) + 1, {}, "0 to 255"),
        (ROWS.astype(object) / 2, {}, "whole numbers"),
        (arrays_in_one([ROWS[0], None, ROWS[2]]), {}, "not a CIFAR batch"),
        (arrays_in_one(ROWS), {"image_sizes": [(16, 64)] * 3}, "32x32"),
    ],
)
def test_other_objects_are_refused(cli, data, more, words):
    save(data, **more)
    cli.refuses("build", "cifar", "batch", "db", saying=[words])
