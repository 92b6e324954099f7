"""What an append says of the files that it skips, and what it keeps true of a label database."""

from pathlib import Path

import numpy as np
import pytest

import caffedb
from caffedb import sources

from support import LISTED, pixels, snapshot, write_listed


@pytest.mark.parametrize("order", [[], ["--shuffle"]], ids=["in order", "shuffled"])
def test_each_warning_names_the_file_that_was_skipped(cli, order):
    write_listed(9)
    cli(*LISTED, "db", "--limit", 3)
    for name in ("1.png", "6.png"):
        Path("root", name).write_bytes(b"")
    said = cli(*LISTED, "db", "--append", "--skip-bad", *order).err
    assert [n for n in range(9) if f"{n}.png" in said] == [1, 6]
    assert len(caffedb.Reader("db")) == 3 + 7


@pytest.mark.parametrize(
    ("old", "new"),
    [(np.ones((2, 4)), np.ones((2, 5))), (pixels(2, 6, 6), pixels(2, 6, 7))],
    ids=["vectors", "masks"],
)
def test_labels_of_another_shape_are_refused(here, old, new):
    images = pixels(2, 1, 6, 6)
    caffedb.build(sources.arrays(images, old), "db", labels_out="labels")
    before = snapshot(here)
    with pytest.raises(caffedb.DataError):
        caffedb.build(sources.arrays(images, new), "db", labels_out="labels", append=True)
    assert snapshot(here) == before
    report = caffedb.build(sources.arrays(images, old), "db", labels_out="labels", append=True)
    assert report.count == 4
