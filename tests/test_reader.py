import gc
import multiprocessing
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import lmdb
import numpy as np
import pytest

import caffedb

from support import (
    WINDOWS,
    assert_same,
    datum_bytes,
    needs,
    needs_proc,
    numbered,
    pixels,
    snapshot,
    write_images,
    write_lmdb,
)

IMAGES, LABELS = pixels(700, 3, 8, 9), np.arange(700, dtype=np.int64)


@pytest.fixture
def db():
    return caffedb.Reader(write_images("db", IMAGES, LABELS))


def labels_of(records):
    return [record.label for record in records]


def test_iteration_index_and_key(db):
    assert len(db) == 700
    assert db.class_names is None
    assert db.channel_order is None
    keys, images, labels = zip(*db, strict=True)
    assert list(keys) == db.keys() == [b"%08d" % i for i in range(700)]
    assert_same(np.stack(images), IMAGES)
    assert labels == tuple(range(700))
    assert type(labels[0]) is int
    assert labels_of([db[5], db[-1], db[np.int64(3)]]) == [5, 699, 3]
    assert labels_of([db.get("00000005"), db.get(b"00000699")]) == [5, 699]
    assert [db.get(key) for key in ("5", "", "z" * 600)] == [None] * 3
    assert "00000005" in db
    assert b"00000700" not in db
    assert db.datum(5).SerializeToString() == datum_bytes(IMAGES[5], 5)


def test_wrong_indices(db):
    for read in (
        lambda: db[700],
        lambda: db[-701],
        lambda: db.read([0, 700]),
        lambda: db.datum(700),
    ):
        with pytest.raises(IndexError):
            read()
    for read in (
        lambda: db["00000001"],
        lambda: db.read([True]),
        lambda: db.read([1.5]),
        lambda: 5 in db,
    ):
        with pytest.raises(TypeError):
            read()


@pytest.mark.parametrize("rows", [np.s_[100:200], np.s_[::-3], np.s_[650::7], np.s_[5:5]])
def test_a_slice_is_a_reader(db, rows):
    part, expected = db[rows], LABELS[rows].tolist()
    db.close()
    assert labels_of(part) == expected
    assert labels_of(part[1::2]) == expected[1::2]
    assert labels_of(pickle.loads(pickle.dumps(part))) == expected
    assert [i for i in range(700) if b"%08d" % i in part] == sorted(expected)


def test_cursor(db):
    assert labels_of(db.cursor("00000697")) == [697, 698, 699]
    assert labels_of(db.cursor("00000697x")) == [698, 699]
    assert labels_of(db.cursor("z")) == []
    looped = labels_of(islice(db.cursor("00000698", loop=True), 1404))
    assert looped == [698, 699, *range(700), *range(700), 0, 1]
    with pytest.raises(caffedb.DataError, match="no records"):
        db[:0].cursor(loop=True)


def test_read_and_batches(db):
    for rows in ([4, 2, 4, -1], list(range(699, 0, -2)), []):
        images, labels = db.read(rows)
        assert_same(images, IMAGES[rows])
        assert_same(labels, LABELS[rows])
    batches = db.batches(256)
    assert len(batches) == 3
    assert [len(batch.labels) for batch in batches] == [256, 256, 188]
    assert_same(np.concatenate([images for images, _ in batches]), IMAGES)
    assert len(list(db.batches(256, drop_last=True))) == len(db.batches(256, drop_last=True)) == 2


def test_arrays_are_the_callers_own(db):
    arrays = [db[0].image, next(iter(db)).image, *db.read(range(50)), *next(iter(db.batches(50)))]
    other = caffedb.Reader("db")
    db.close()
    for array in arrays:
        assert (array.flags.writeable) is True
        assert (array.flags.c_contiguous) is True
        array[...] = 0
    assert_same(other[0].image, IMAGES[0])
    with pytest.raises(caffedb.UsageError, match="closed"):
        len(db)


def test_several_paths_are_one():
    paths = [
        write_images(n, IMAGES[r], LABELS[r])
        for n, r in (("a", np.s_[:300]), ("b", np.s_[:0]), ("c", np.s_[300:]))
    ]
    db = caffedb.Reader(paths)
    assert labels_of(db) == list(range(700))
    rows = np.random.default_rng(0).permutation(700)
    assert_same(db.read(rows).images, IMAGES[rows])
    assert_same(np.concatenate([batch.labels for batch in db.batches(64)]), LABELS)
    assert db[298:302].keys() == [b"00000298", b"00000299", b"00000000", b"00000001"]
    assert labels_of([db.get("00000001"), db.get("00000399")]) == [1, 699]
    assert db[300:].get("00000001").label == 301


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"channel_order": "bgr"}, "a is RGB, but b is BGR"),
        ({"channel_order": "rgb", "class_names": ["y"]}, "class names differ"),
        ({}, "does not record"),
    ],
)
def test_databases_that_disagree_are_not_joined(options, words):
    for path, schema in (("a", {"channel_order": "rgb", "class_names": ["x"]}), ("b", options)):
        with caffedb.Writer(path, **schema) as out:
            out.write(IMAGES[0])
    with pytest.raises(caffedb.DataError, match=words):
        caffedb.Reader(["a", "b"])


def test_reading_writes_nothing(here):
    write_images("db", IMAGES, LABELS)
    os.remove("db/lock.mdb")
    os.chmod("db/data.mdb", 0o444)
    os.chmod("db", 0o555)
    before = snapshot(here)
    for path in ("db", here / "db/data.mdb"):
        assert labels_of(caffedb.Reader(path)) == list(range(700))
    assert snapshot(here) == before
    os.chmod("db", 0o755)


def test_beside_the_users_own_handle_and_across_threads(db):
    # To write, py-lmdb would resize the file, which Windows forbids while it is mapped.
    with lmdb.open("db", readonly=WINDOWS), ThreadPoolExecutor(8) as pool:
        fresh = caffedb.Reader("db")
        assert list(pool.map(lambda i: fresh[i].label, range(699, -1, -1))) == LABELS[::-1].tolist()
        assert list(pool.map(labels_of, [db] * 8)) == [list(range(700))] * 8


@pytest.mark.parametrize("method", multiprocessing.get_all_start_methods())
def test_in_other_processes(db, method):
    db[3]
    with multiprocessing.get_context(method).Pool(2) as pool:
        assert labels_of(pool.map(db.__getitem__, [1, 699])) == [1, 699]


@needs("fork")
def test_after_fork(db):
    records = iter(db)
    next(records)
    if not (child := os.fork()):
        os._exit(labels_of(records) != list(range(1, 700)) or caffedb.Reader("db")[5].label != 5)
    assert os.waitpid(child, 0)[1] == 0
    assert next(records).label == 1


@needs("replacing an open file")
def test_a_replaced_database(db, monkeypatch):
    pickled = pickle.dumps(db)
    with monkeypatch.context() as elsewhere:
        elsewhere.chdir("db")
        assert pickle.loads(pickled)[5].label == 5
    with caffedb.Writer("db", overwrite=True) as out:
        out.write_batch(IMAGES, LABELS[::-1])
    assert db[5].label == 5
    with pytest.raises(caffedb.DataError, match="replaced"):
        pickle.loads(pickled)


def test_a_database_being_written_is_noticed(db):
    db[0]
    write_lmdb("db", [(b"00000001", datum_bytes(IMAGES[0], 0))])
    for read in (lambda: db[1], lambda: db.read(range(100)), db.keys):
        with pytest.raises(caffedb.DataError, match="while it was being read"):
            read()


def test_a_bad_record_names_its_key_after_the_good_ones():
    values = [datum_bytes(image, 0) for image in IMAGES[:40]]
    values[30] = values[30].replace(b"\x10\x08", b"\x10\x07", 1)
    records = iter(caffedb.Reader(write_lmdb("db", numbered(values))))
    assert len(list(islice(records, 30))) == 30
    with pytest.raises(caffedb.DataError, match=r"db, key '00000030'.*3x7x9.*216 bytes"):
        next(records)


def test_missing_databases(db):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        caffedb.Reader("nowhere")
    with pytest.raises(FileNotFoundError, match="did you mean db"):
        caffedb.Reader(".")


@pytest.mark.parametrize(
    ("content", "words"),
    [("", "delete"), ("[]", "delete"), ('{"format_version": 2}', "needs a newer caffedb")],
)
def test_a_sidecar_that_is_not_understood_is_refused_until_it_is_deleted(content, words):
    with caffedb.Writer("db", class_names=["x"]) as out:
        out.write(IMAGES[0])
    Path("db/caffedb.json").write_text(content)
    with pytest.raises(caffedb.DataError, match=rf"caffedb\.json.*{words}"):
        caffedb.Reader("db")
    os.remove("db/caffedb.json")
    db = caffedb.Reader("db")
    assert db.class_names is None
    assert db[0].label == 0


@needs_proc
def test_closing_lets_go_of_the_file_at_once(here):
    gc.disable()
    try:
        with caffedb.Reader(write_images("db", IMAGES, LABELS)) as db:
            list(db)
            list(db.batches(64))
            db.get("00000001")
            assert str(here) in Path("/proc/self/maps").read_text()
        assert str(here) not in Path("/proc/self/maps").read_text()
    finally:
        gc.enable()


@pytest.mark.parametrize("rows", [np.s_[:], np.s_[3:90:4], np.s_[::-1], np.s_[80:10:-3]])
@pytest.mark.parametrize("paths", [["odd"], ["odd", "even"], ["high", "even", "odd"]])
def test_a_cursor_starts_at_its_key_or_the_first_above_it(paths, rows):
    numbers = {"odd": range(1, 200, 6), "even": range(0, 200, 4), "high": range(150, 300, 5)}
    for path in paths:
        write_lmdb(path, [(b"%03d" % n, datum_bytes(IMAGES[0], n)) for n in numbers[path]])
    expected = [n for path in paths for n in numbers[path]][rows]
    db = caffedb.Reader(paths)[rows]
    for start in range(0, 310, 3):
        above = next((i for i, n in enumerate(expected) if n > start), len(expected))
        first = expected.index(start) if expected.count(start) == 1 else above
        if expected.count(start) < 2:
            assert labels_of(db.cursor(b"%03d" % start)) == expected[first:]


@pytest.mark.parametrize("shards", [1, 3, 40])
@pytest.mark.parametrize("shape", [(3, 2, 2), (1, 130, 130)])
def test_odd_records_among_shards_fall_into_place(shards, shape):
    images = pixels(240, *shape)
    labels = np.random.default_rng(0).choice([0, 5, -1, 300, 2**31 - 1, -(2**31)], 240).astype("i8")
    values = [
        datum_bytes(image, label) for image, label in zip(images, labels.tolist(), strict=True)
    ]
    for odd in range(7, 240, 17):
        values[odd] += b"\x40\x00"  # A field that Caffe ignores.
    step = 240 // shards
    paths = [write_lmdb(f"{i}", numbered(values[i : i + step])) for i in range(0, 240, step)]
    order = np.random.RandomState([0, 0, 0, 0]).permutation(240)
    halve = caffedb.Transform(train=False, scale=0.5)
    for transform, expected in ((None, images), (halve, images * np.float32(0.5))):
        batches = list(
            caffedb.Reader(paths).batches(100, shuffle=True, seed=0, transform=transform)
        )
        assert_same(np.concatenate([batch.images for batch in batches]), expected[order])
        assert_same(np.concatenate([batch.labels for batch in batches]), labels[order])
