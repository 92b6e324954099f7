"""Readers of any positions."""

import json
import pickle
import random
from itertools import islice

import numpy as np
import pytest

import caffedb

from support import assert_same, lmdb_items, pixels

IMAGES, LABELS = pixels(60, 3, 4, 5), np.arange(60, dtype=np.int64) % 7 - 1


@pytest.fixture(params=[None, 4], ids=["plain", "shards"])
def db(request):
    source = caffedb.sources.arrays(IMAGES, LABELS, layout="chw", channel_order="bgr")
    caffedb.build(source, "db", shards=request.param)
    return caffedb.Reader("db")


def test_labels_and_reading_everything(db):
    assert_same(db.labels, LABELS)
    assert db.labels is db.labels
    with pytest.raises(ValueError, match="read-only"):
        db.labels[0] = 3
    assert_same(db.read().images, IMAGES)
    assert_same(db[:0].labels, LABELS[:0])
    assert len(db[[]].read().images) == 0


def test_chains_of_selections_agree_with_numpy(db):
    rng = random.Random(0)
    for _ in range(30):
        view, expected = db, np.arange(60)
        for _ in range(3):
            count = len(expected)
            index = rng.choice(
                [
                    [rng.randrange(-count, count) for _ in range(count)],
                    np.array([rng.random() < 0.8 for _ in range(count)]),
                    slice(None, None, rng.choice([-1, 2])),
                ]
            )
            view, expected = view[index], expected[index]
        view = pickle.loads(pickle.dumps(view))
        assert [record.key for record in view] == view.keys() == [b"%08d" % i for i in expected]
        assert_same(view.labels, LABELS[expected])
        assert_same(np.concatenate([x for x, _ in view.batches(16)]), IMAGES[expected])
        assert [i for i in range(60) if b"%08d" % i in view] == sorted(set(expected))
        assert_same(caffedb.compute_mean(view), IMAGES[expected].mean(axis=0).astype("f4"))


def test_a_view_keeps_its_own_positions(db):
    positions = np.array([3, 7, 7])
    view = db[positions]
    positions[:] = 0
    assert view.labels.tolist() == [2, -1, -1]
    assert [record.key for record in view.cursor("00000004")] == [b"00000007"] * 2
    assert db[np.array(3)].label == 2
    assert db[np.where(db.labels == 5)].keys() == [b"%08d" % i for i in range(6, 60, 7)]


def test_wrong_selections(db):
    for index in ([60], [-61], [True, False], np.ones((60, 1), bool)):
        with pytest.raises(IndexError):
            db[index]
    for index in ([0.5], ["00000001"], [[0, 1]]):
        with pytest.raises(TypeError):
            db[index]


def test_a_loader_state_knows_its_view(db):
    first, second = (db[db.labels > 0].batches(8, shuffle=True, seed=0) for _ in range(2))
    whole = [batch.labels.tolist() for batch in db[db.labels > 0].batches(8, shuffle=True, seed=0)]
    list(islice(first, 2))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert [batch.labels.tolist() for batch in second] == whole[2:]
    other = db[np.flatnonzero(db.labels > 0)[::-1]].batches(8, shuffle=True)
    with pytest.raises(caffedb.DataError, match="different database"):
        other.load_state_dict(first.state_dict())


@pytest.mark.parametrize(
    ("positions", "keys"), [([3, 40, 59], [3, 40, 59]), ([3, 3], [0, 1]), ([40, 3], [0, 1])]
)
def test_a_view_is_renumbered_only_if_it_repeats_or_reorders(db, positions, keys):
    caffedb.build(caffedb.sources.database(db[positions]), "copy")
    values = [db.datum(position).SerializeToString() for position in positions]
    assert lmdb_items("copy") == list(zip((b"%08d" % key for key in keys), values, strict=True))


def test_a_notebook_gets_a_picture(db):
    assert db._repr_png_().startswith(b"\x89PNG")
    assert db[:0]._repr_png_() is None
