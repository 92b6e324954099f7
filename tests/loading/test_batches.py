import json
import os
import shutil
import threading
import tracemalloc
from itertools import islice
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import (
    assert_same,
    datum_bytes,
    numbered,
    photo,
    pixels,
    save_image,
    write_images,
    write_lmdb,
)

IMAGES = pixels(103, 3, 8, 9)
AUGMENT = caffedb.Transform(train=True, mean=IMAGES.mean(axis=0), crop_size=5, mirror=True)
SPLIT = {"rank": 3, "world_size": 4, "batch_size": 5}  # The others have 26 records, and it has 25.


def write(path, images=IMAGES):
    with caffedb.Writer(path) as out:
        out.write_batch(images, np.arange(len(images)))
    return caffedb.Reader(path)


@pytest.fixture
def db():
    return write("db")


def order(batches):
    return [label for batch in batches for label in batch.labels.tolist()]


def content(batches):
    return [(images.tobytes(), labels.tolist()) for images, labels in batches]


def test_the_shuffle_is_a_function_of_seed_and_epoch(db):
    for seed, epoch in ((0, 0), (0, 1), (1, 0)):
        expected = np.random.RandomState([seed, 0, epoch, 0]).permutation(103)
        batches = db.batches(20, shuffle=True, seed=seed, epoch=epoch)
        assert order(batches) == expected.tolist()
        batches.set_epoch(epoch)
        assert_same(np.concatenate([images for images, _ in batches]), IMAGES[expected])


@pytest.mark.parametrize("count", [0, 1, 2, 7, 12, 13, 103])
@pytest.mark.parametrize("world_size", [1, 3, 4])
@pytest.mark.parametrize("shuffle", [False, True])
def test_ranks_partition_the_data(db, count, world_size, shuffle):
    def ranks(**options):
        every = [
            db[:count].batches(3, shuffle=shuffle, rank=rank, world_size=world_size, **options)
            for rank in range(world_size)
        ]
        assert [len(batches) for batches in every] == [len(list(batches)) for batches in every]
        return sorted(label for batches in every for label in order(batches)), set(map(len, every))

    assert ranks(even=None)[0] == list(range(count))
    if count >= world_size or not count:
        assert ranks() == (list(range(count)), {-(-count // (3 * world_size))})
    padded, lengths = ranks(even="pad")
    assert set(padded) == set(range(count))
    assert len(padded) == count + -count % world_size
    assert len(lengths) == 1
    kept, lengths = ranks(even="drop")
    assert (len(set(kept)), len(kept), len(lengths)) == (*[count - count % world_size] * 2, 1)
    for even in ("split", "pad", "drop"):
        assert len(ranks(even=even, drop_last=True)[1]) == 1


def test_augmentation_follows_seed_epoch_and_position_alone(db):
    def images(size=10, seed=0, **options):
        batches = db.batches(size, seed=seed, transform=AUGMENT, **options)
        return np.concatenate([x for x, _ in batches])

    usual = images(workers=0)
    assert_same(images(workers=5), usual)
    assert_same(images(size=64), usual)
    assert_same(images(rank=1, world_size=2), usual[1::2])
    for other in (images(epoch=1), images(seed=1)):
        assert (other != usual).any(axis=(1, 2, 3)).mean() > 0.85


@pytest.mark.parametrize(
    "options", [{}, {"rank": 1, "world_size": 2, "even": "pad"}, {"drop_last": True}, SPLIT]
)
def test_resuming_is_exact_at_every_step(db, options):
    def make(workers, epoch=3):
        usual = {"batch_size": np.int64(8), "shuffle": True, "transform": AUGMENT}
        return db.batches(epoch=epoch, workers=workers, **usual | options)

    whole = content(make(0))
    for step in range(len(whole) + 1):
        first, second = make(3), make(None)
        assert content(islice(first, step)) == whole[:step]
        saved = json.dumps(first.state_dict())
        second.load_state_dict(json.loads(saved))
        assert second.state_dict() == first.state_dict()
        assert len(saved) < 300
        assert content(second) == whole[step:]
        assert second.state_dict()["step"] == len(whole)
        assert content(second) == content(make(0, epoch=4))


def test_resuming_does_not_read_the_earlier_batches(db):
    batches = db.batches(20)
    list(islice(batches, 2))
    shutil.copytree("db", "moved")
    content = Path("moved/data.mdb").read_bytes()
    for image in IMAGES[:40]:
        content = content.replace(image.tobytes(), bytes(image.size))
    Path("moved/data.mdb").write_bytes(content)
    assert caffedb.verify("moved").summary == "moved is damaged: 40 faults"
    resumed = caffedb.Reader("moved").batches(20)
    resumed.load_state_dict(batches.state_dict())
    assert order(resumed) == list(range(40, 103))


def test_a_state_of_something_else_is_refused(db):
    state = db.batches(8).state_dict()
    others = {
        "seed": 1,
        "epoch": 1,
        "shuffle": True,
        "world_size": 2,
        "drop_last": True,
        "transform": AUGMENT,
    }
    cases = [(name, db.batches(8, **{name: value})) for name, value in others.items()]
    cases += [("batch_size", db.batches(9)), ("database", db[::-1].batches(8))]
    cases += [("database", write("other", IMAGES[::-1]).batches(8))]
    for name, batches in cases:
        with pytest.raises(caffedb.DataError, match=f"different {name}"):
            batches.load_state_dict(state)
    with pytest.raises(caffedb.DataError, match="different even"):
        db.batches(8, world_size=2, even="pad").load_state_dict(state | {"world_size": 2})
    for broken in ({}, {**state, "step": 14}):
        with pytest.raises(caffedb.DataError, match="step"):
            db.batches(8).load_state_dict(broken)
    a, b = (
        caffedb.Reader(write_images(p, x, range(103))) for p, x in (("a", IMAGES), ("b", ~IMAGES))
    )
    with pytest.raises(caffedb.DataError, match="different database"):
        a.batches(8).load_state_dict(b.batches(8).state_dict())


def test_different_sizes_batch_once_cropped():
    photos = [photo(10 + 2 * i, 12, seed=i) for i in range(5)]
    with caffedb.Writer("db") as out:
        for rgb in photos:
            out.write_encoded(save_image("x.png", rgb).read_bytes())
    db = caffedb.Reader("db", channel_order="rgb")
    [(images, _)] = db.batches(5, transform=caffedb.Transform(train=False, crop_size=10))
    expected = np.stack([rgb[i : i + 10, 1:11] for i, rgb in enumerate(photos)])
    assert_same(images, expected.transpose(0, 3, 1, 2).astype("f4"))
    with pytest.raises(caffedb.DataError, match=r"'00000000' is 3x10x12.*'00000001' is 3x12x12"):
        list(db.batches(5))
    with pytest.raises(caffedb.DataError, match=r"'00000000'.*crop_size of 11"):
        list(db.batches(5, transform=caffedb.Transform(train=False, crop_size=11)))


def test_threads_end_with_the_loop_and_pass_errors_on():
    with caffedb.Writer("one") as out:
        out.write_encoded(save_image("x.png", photo()).read_bytes())
    good = caffedb.Reader("one").datum(0).SerializeToString()
    db = caffedb.Reader(write_lmdb("db", numbered([good] * 30 + [b"\x22\x04junk\x38\x01"])))
    before, batches, seen = threading.active_count(), db.batches(2), []
    for _ in batches:
        assert threading.active_count() > before
        break
    assert threading.active_count() == before
    with pytest.raises(caffedb.DataError, match=r"'00000030'.*not an image"):
        seen.extend(batches)
    assert len(seen) == 15
    assert threading.active_count() == before


@pytest.mark.parametrize(
    "options", [{"rank": 2, "world_size": 2}, {"even": True}, {"seed": -1}, {"workers": -1}]
)
def test_wrong_options(db, options):
    with pytest.raises(caffedb.UsageError):
        db.batches(4, **options)


def test_the_index_is_small_and_needs_no_values():
    count = 200_000
    write("many", np.zeros((count, 1, 1, 1), np.uint8)).close()
    tracemalloc.start()
    many = caffedb.Reader("many")
    assert many[-1].label == count - 1
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert held < 32 * count
    assert sorted(os.listdir("many")) == ["MANIFEST-1", "caffedb.json", "data.mdb"]

    # Whole pages of values are wiped, headers too, and the other records are still found.
    big = [datum_bytes(np.full((1, 90, 90), 7, np.uint8), 1)] * 50
    data = Path(write_lmdb("big", numbered([*big, datum_bytes(IMAGES[0], 2)])), "data.mdb")
    pages = np.frombuffer(data.read_bytes(), np.uint8).reshape(-1, 4096).copy()
    pages[(pages[:, 100:3000] == 7).all(axis=1)] = 0
    data.write_bytes(pages.tobytes())
    assert caffedb.Reader("big")[50].label == 2
