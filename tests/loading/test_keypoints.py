"""Keypoints in batches: their crops, and their mirror."""

import pickle

import numpy as np
import pytest

import caffedb
from caffedb import Reader, Transform, UsageError

from support import assert_same, pixels

NAN = float("nan")
NAMES = ["left", "right", "nose"]


def pair(points=((7, 2), (1, 3), (4, 5)), names=NAMES, count=16):
    images, labels = np.repeat(pixels(1, 1, 8, 10), count, 0), [points] * count
    source = caffedb.sources.arrays(images, labels, target_kind="keypoints", class_names=names)
    caffedb.build(source, "x", labels_out="y", overwrite=True)
    return Reader("x", targets="y")


@pytest.mark.parametrize("count", [8, 16])  # Many are moved at once.
@pytest.mark.parametrize(
    ("pairs", "mirrored"),
    [
        ([], [[2, 2], [8, 3], [5, 5]]),
        ([(0, 1)], [[8, 3], [2, 2], [5, 5]]),
        ([("right", "left")], [[8, 3], [2, 2], [5, 5]]),
        (np.array([[0, 1], [1, 0], [2, 2]]), [[8, 3], [2, 2], [5, 5]]),
        ([["nose", 0]], [[5, 5], [8, 3], [2, 2]]),
    ],
)
def test_a_mirror_exchanges_the_pairs(pairs, mirrored, count):
    db = pair(count=count)
    transform = pickle.loads(pickle.dumps(Transform(train=True, mirror=True, flip_pairs=pairs)))
    [(images, points)] = db.batches(count, transform=transform, seed=0)
    are_mirrored = (images != db[0].image).any(axis=(1, 2, 3))
    assert 0 < are_mirrored.sum() < count
    assert_same(points, np.where(are_mirrored[:, None, None], np.float32(mirrored), db[0].label))


def test_a_point_that_is_cropped_away_is_nan():
    db = pair([(2, 1), (7, 6), (1.4, 3), (7.5, 3), (4, 0), (4, 7), (NAN, NAN)], None)
    [(_, points)] = db[:1].batches(1, transform=Transform(train=False, crop_size=6))
    assert_same(points[0], np.float32([(0, 0), (5, 5), *[(NAN, NAN)] * 5]))


def test_a_point_beyond_an_edge_stays_with_that_edge():
    db = pair([(9.9, 4), (-2, 4), (5, 8.5)], None)
    [(_, points)] = db[:1].batches(1, transform=Transform(train=False, crop_size=(6, 10)))
    assert_same(points[0], np.float32([(9.9, 3), (-2, 3), (NAN, NAN)]))


@pytest.mark.parametrize(
    ("pairs", "names", "words"),
    [
        (None, NAMES, "needs flip_pairs"),
        ([("left", "rigth")], NAMES, "'rigth'.*'left', 'right', 'nose'"),
        ([("left", "right")], None, "they have none.*number"),
        ([(0, 3)], NAMES, "number 3, but there are 3 points"),
        ([(0, 1), (1, 2)], NAMES, "another pair"),
        ([0, 1], NAMES, "must be pairs"),
        (["ab"], NAMES, "must be pairs"),
        (True, NAMES, "must be pairs"),
        ([(0, -1)], NAMES, "each number in flip_pairs"),
    ],
)
def test_pairs_that_are_refused(pairs, names, words):
    db = pair(names=names)
    with pytest.raises(UsageError, match=words):
        list(db.batches(4, transform=Transform.imagenet(True, 6, flip_pairs=pairs)))


def test_no_pairs_are_needed_outside_training():
    [(_, points)] = pair()[:1].batches(1, transform=Transform(train=False, mirror=True))
    assert points.tolist() == [[[7, 2], [1, 3], [4, 5]]]


def test_pairs_are_refused_for_vectors_which_would_not_move():
    caffedb.build(caffedb.sources.arrays(pixels(2, 1, 8, 8), np.ones((2, 4))), "x", labels_out="y")
    transform = Transform(train=True, mirror=True, flip_pairs=[(0, 1)])
    with pytest.raises(UsageError, match="--target-kind keypoints"):
        Reader("x", targets="y").batches(2, transform=transform)


def test_a_state_knows_its_pairs():
    db, settings = pair(), {"train": True, "mirror": True}
    state = db.batches(4, transform=Transform(**settings, flip_pairs=[(0, 1)])).state_dict()
    with pytest.raises(caffedb.DataError, match="different transform"):
        db.batches(4, transform=Transform(**settings, flip_pairs=[])).load_state_dict(state)
