"""A kind of target that is added as docs/architecture.md says works with no other code."""

from pathlib import Path

import numpy as np
import pytest

import caffedb
from caffedb import Reader, Transform, build, sources
from caffedb._schema import KINDS
from caffedb._schema.keypoints import KEYPOINTS
from caffedb._schema.vector import Vector

from support import photo, require_module, save_image


class Segments(Vector):
    # It takes the place of keypoints, since the options' choices are fixed at import.
    name, plural = "keypoints", "segments"
    follows_image = True
    fitted, moved = KEYPOINTS.fitted, KEYPOINTS.moved

    def is_stored_as(self, form):
        return form.shape == (4, 1, 1)


@pytest.fixture(autouse=True)
def _segments(here, monkeypatch):
    require_module("cv2")
    monkeypatch.setitem(KINDS, Segments.name, Segments())
    save_image("photos/a.png", photo(24, 32))


def build_pair(numbers):
    Path("list.txt").write_text(f"a.png {numbers}\n")
    build(sources.images("photos", "list.txt", target_kind=Segments.name), "x", labels_out="y")


def test_it_moves_with_a_copy_and_with_a_mirror():
    build_pair("2 3 10 12")
    build(sources.database("x", height=48, width=64), "x2", labels_out="y2")
    mirror = Transform(train=True, mirror=True, flip_pairs=[(0, 1)])
    batches = Reader("x2", targets="y2")[[0] * 32].batches(32, transform=mirror, seed=0)
    labels = np.unique(next(iter(batches))[1], axis=0)
    assert labels.tolist() == [[4.5, 6.5, 20.5, 24.5], [42.5, 24.5, 58.5, 6.5]]


def test_a_list_of_other_numbers_is_refused():
    with pytest.raises(caffedb.DataError, match="3 numbers, which are no segments"):
        build_pair("2 3 10")


def test_images_that_were_resized_without_it_are_refused():
    build_pair("2 3 10 12")
    build(sources.database("x", height=48, width=64, no_targets=True), "x2")
    with pytest.raises(caffedb.DataError, match="do not line up"):
        Reader("x2", targets="y")
