"""Going on with another number of ranks or another batch size."""

import json
import random
from itertools import islice

import pytest

import caffedb

from photos import write
from support import pixels

CROP = caffedb.Transform(
    train=True,
    crop_size=3,
    mirror=True,
    augment=lambda image, rng: image + rng.integers(9, dtype="u1"),
)


@pytest.fixture
def db():
    return write("db", pixels(53, 1, 9, 9))


def make(db, size, rank=0, world_size=1, **options):
    options = {"even": "pad", "elastic": True, "shuffle": True, "workers": 0, **options}
    return db.batches(size, transform=CROP, rank=rank, world_size=world_size, **options)


def items(batches):
    return [(label, x.tobytes()) for xs, ys in batches for x, label in zip(xs, ys, strict=True)]


@pytest.mark.parametrize("even", ["pad", "drop"])
@pytest.mark.parametrize("seed", range(40))
def test_each_record_comes_once_with_its_own_crop(db, even, seed):
    rng, seen, state = random.Random(seed), [], None
    expected = items(make(db, 53, epoch=2))
    for is_last in (False, False, False, True):
        size, world_size = rng.randint(1, 6), rng.randint(1, 5)
        ranks = [make(db, size, rank, world_size, even=even) for rank in range(world_size)]
        for batches in ranks:
            if state:
                batches.load_state_dict(state)
            batches.set_epoch(2)
        steps = None if is_last else rng.randint(0, 4)
        given = [list(islice(batches, steps)) for batches in ranks]
        assert len(set(map(len, given))) == 1
        seen += [item for turn in zip(*map(items, given), strict=True) for item in turn]
        state = json.loads(json.dumps(rng.choice(ranks).state_dict()))
    assert state["step"] == len(ranks[0])
    assert seen[:53] == expected[: len(seen)]
    assert 0 <= (len(seen) - 53) * (1 if even == "pad" else -1) < 5
    assert [label for label, _ in seen[53:]] == [label for label, _ in expected[: len(seen[53:])]]


def test_the_loop_after_the_resumed_one_is_whole(db):
    first, second = make(db, 4, 1, 2), make(db, 5)
    list(islice(first, 3))
    second.load_state_dict(first.state_dict())
    assert (len(second), second.state_dict()["step"]) == (11, 11 - 6)
    whole = items(make(db, 5))
    assert items(second) == whole[24:]
    assert items(second) == items(make(db, 5, epoch=1))
    assert "first_slot" not in second.state_dict()


def test_batches_that_are_not_elastic_follow_a_state_of_their_own_shape(db):
    first, second, third = make(db, 4, 1, 2), make(db, 5), make(db, 5, elastic=False)
    list(islice(first, 3))
    second.load_state_dict(first.state_dict())
    next(iter(second))
    third.load_state_dict(second.state_dict())
    assert items(third) == items(make(db, 5))[29:]


def test_a_loop_that_keeps_the_old_count_of_steps_is_refused(db):
    first, second = make(db, 1), make(db, 10)
    list(islice(first, 4))
    second.load_state_dict(first.state_dict())
    list(islice(second, len(second) - 4))
    with pytest.raises(caffedb.UsageError, match=r"epoch 0 was resumed.*left 3 steps before"):
        second.set_epoch(1)


def test_a_resumed_epoch_may_be_left_early_like_any_other(db):
    first, second = make(db, 1), make(db, 10)
    list(islice(first, 4))
    second.load_state_dict(first.state_dict())
    list(islice(second, 3))
    assert items(second) == items(make(db, 10, epoch=1))


def test_a_finished_epoch_stays_finished(db):
    first, second = make(db, 10, drop_last=True, epoch=0), make(db, 1, drop_last=True)
    list(first)
    second.load_state_dict(first.state_dict())
    assert items(second) == []


def test_what_cannot_be_dealt_again(db):
    with pytest.raises(caffedb.UsageError, match='even="pad"'):
        db.batches(4, elastic=True)
    alone, uneven = (make(db, 4, 0, count, even=None, elastic=False) for count in (1, 2))
    next(iter(alone))
    resumed = make(db, 4, 1, 2)
    resumed.load_state_dict(alone.state_dict())
    assert items(resumed)[:-1] == items(make(db, 53))[5::2]
    state = make(db, 4, 0, 2).state_dict()
    cases = [
        (make(db, 4), uneven.state_dict(), "different even"),
        (make(db, 4, seed=1), state, "different seed"),
        (make(db, 4, elastic=False), state, "different world_size.*elastic=True"),
        (make(db, 4), {**state, "first_slot": 54}, "first_slot"),
        (make(db, 4), {**state, "first_slot": 40}, "at step 0"),
        (make(db, 4), {**state, "world_size": 0}, "world_size"),
    ]
    for batches, own, words in cases:
        with pytest.raises(ValueError, match=words):
            batches.load_state_dict(own)
