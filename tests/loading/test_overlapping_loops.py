"""Loops that overlap each get an epoch of their own, and a peek keeps the ranks in step."""

import numpy as np
import pytest

from photos import write
from support import pixels


@pytest.fixture
def db():
    return write("db", pixels(20, 1, 2, 2))


def labels(batches):
    return [label for _, some in batches for label in some.tolist()]


def order(epoch):
    return np.random.RandomState([0, 0, epoch, 0]).permutation(20).tolist()


@pytest.mark.parametrize("world_size", [1, 2])
def test_batches_that_are_zipped_with_themselves_give_two_epochs(db, world_size):
    train = db.batches(2, shuffle=True, seed=0, world_size=world_size)
    for epoch in (0, 2):
        first, second = zip(*zip(train, train, strict=False), strict=True)
        assert labels(first) == order(epoch)[::world_size]
        assert labels(second) == order(epoch + 1)[::world_size]


@pytest.mark.parametrize("world_size", [1, 2])
def test_an_iterator_that_is_kept_aside_does_not_make_the_epochs_repeat(db, world_size):
    train = db.batches(2, shuffle=True, seed=0, world_size=world_size)
    previews = iter(train)
    next(previews), next(previews)
    for epoch in (1, 2, 3):
        assert labels(train) == order(epoch)[::world_size]
        next(previews)


def test_a_rank_may_keep_the_iterator_of_its_peek(db):
    train = db.batches(2, shuffle=True, world_size=2)
    peek = iter(train)
    next(peek)
    assert labels(train) == order(0)[::2]


def test_ranks_with_different_numbers_of_batches_agree_after_a_peek(db):
    ranks = [db.batches(6, shuffle=True, rank=rank, world_size=3, even=None) for rank in range(3)]
    assert list(map(len, ranks)) == [2, 2, 1]
    for train in ranks:
        next(iter(train))
    assert list(map(labels, ranks)) == [order(1)[rank::3] for rank in range(3)]
