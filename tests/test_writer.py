import json
import os
import stat
import struct
import tracemalloc
from pathlib import Path

import lmdb
import numpy as np
import pytest
from xxhash import xxh3_64

import caffedb

from support import assert_holds, datum_bytes, lmdb_items, needs, pixels, snapshot

IMAGE = pixels(1, 4, 5)


def write_one(path, label=1, **options):
    with caffedb.Writer(path, **options) as out:
        out.write(IMAGE, label=label)


def test_images_and_batches_are_numbered_together():
    images = pixels(5, 4, 5)
    with caffedb.Writer("deep/er/db") as out:
        out.write(images[0], label=0)
        out.write_batch(images[1:4], np.array([1.0, 2.0, 3.0]))
        out.write_batch(images[:0], [])
        out.write(images[4], np.uint8(4))
        assert not Path("deep/er/db").exists()
    assert_holds("deep/er/db", images[:, None], range(5))
    assert os.listdir("deep/er") == ["db"]


@pytest.mark.parametrize("shuffled", [False, True])
def test_own_keys_and_the_sidecar(shuffled):
    images = pixels(2500, 1, 50, 50)
    order = np.random.default_rng(0).permutation(2500) if shuffled else range(2500)
    with caffedb.Writer("db", class_names=["chat", "犬"], channel_order="rgb") as out:
        for i in order:
            out.write(images[i], label=i % 2, key=f"é{i:04}")
    items = [(f"é{i:04}".encode(), datum_bytes(images[i], i % 2)) for i in range(2500)]
    assert lmdb_items("db") == items

    def checksum(block):  # As docs/formats.md defines it.
        streams = []
        for column in zip(*block, strict=True):
            streams += [b"".join(struct.pack("<I", len(x)) for x in column), b"".join(column)]
        return xxh3_64(b"".join(xxh3_64(stream).digest() for stream in streams)).hexdigest()

    assert json.loads(Path("db/caffedb.json").read_text()) == {
        "format_version": 1,
        "count": 2500,
        "class_names": ["chat", "犬"],
        "channel_order": "rgb",
        "checksums": [checksum(items[i : i + 1024]) for i in (0, 1024, 2048)],
    }


def test_a_repeated_key_is_refused_at_once_and_adds_nothing():
    with caffedb.Writer("db") as out:
        out.write_batch(pixels(3000, 1, 50, 50))
        out.write(IMAGE, key="00003002")
        for keys in (["a", "00000000"], ["a", "00002999"], ["a", "00003002"], ["a", b"a"]):
            with pytest.raises(caffedb.DataError, match="repeated"):
                out.write_batch([IMAGE, IMAGE], [1, 2], keys=keys)
        with pytest.raises(caffedb.DataError, match="'00003002' is repeated"):
            out.write_batch([IMAGE, IMAGE], [1, 2])
    assert len(lmdb_items("db")) == 3001


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"label": 2.5}, "2.5 is not an int32"),
        ({"label": 2**31}, "not an int32"),
        ({"label": float(2**31)}, "not an int32"),
        ({"label": float("nan")}, "not an int32"),
        ({"label": "3"}, "int32"),
        ({"label": None}, "int32"),
        ({"label": [1, 2]}, "not an int32"),
        ({"image": np.full((2, 2), 1e39)}, "cannot hold the value 1e"),
        ({"image": np.full((2, 2), 2**24 + 1)}, "cannot hold the value 16777217"),
        ({"image": np.full((2, 2), 2**63 - 1)}, "cannot hold"),
        ({"image": np.zeros((2, 2), complex)}, "real numbers"),
        ({"image": [[1, 2], [3]]}, "one shape"),
        ({"image": np.zeros(5)}, "CHW or HW"),
        ({"image": np.zeros((3, 0, 2))}, "no pixels"),
        ({"image": np.broadcast_to(np.uint8(0), (2**15, 2**15 + 1))}, "limit of 1 GiB"),
        ({"key": ""}, "1 to 511"),
        ({"key": "k" * 512}, "1 to 511"),
    ],
)
def test_what_a_datum_cannot_hold_is_refused(arguments, words):
    with caffedb.Writer("db") as out:
        with pytest.raises(caffedb.DataError, match=words):
            out.write(**{"image": IMAGE, **arguments})
        out.write(IMAGE, 7)
    assert_holds("db", [IMAGE], [7])


def test_a_refused_batch_adds_nothing():
    images = np.zeros((600, 1, 50, 50))
    images[-1] = 1e300
    with caffedb.Writer("db") as out:
        with pytest.raises(caffedb.DataError, match="cannot hold"):
            out.write_batch(images)
        with pytest.raises(caffedb.DataError, match="2 images need 2 labels"):
            out.write_batch(images[:2], [1, 2, 3])
        out.write(IMAGE, 7)
    assert_holds("db", [IMAGE], [7])


def test_values_that_become_0_warn_once_at_the_callers_line():
    image = np.array([[1, 1e-60]])
    with pytest.warns(caffedb.DataWarning, match="small") as caught, caffedb.Writer("db") as out:
        out.write(image)
        out.write_batch([image])
    assert [warning.filename for warning in caught] == [__file__]


def test_the_map_grows_and_memory_does_not():
    images = np.broadcast_to(pixels(3, 100, 100), (4000, 3, 100, 100))
    tracemalloc.start()
    with caffedb.Writer("db") as out:
        out.write_batch(images)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < images.size / 5
    with lmdb.open("db", readonly=True, lock=False) as env:
        assert env.stat()["entries"] == 4000
    stored_map_size = struct.unpack_from("<Q", Path("db/data.mdb").read_bytes(), 32)[0]
    assert stored_map_size < 2 * images.size


@pytest.mark.parametrize("path", ["db", "new/folder/db"])
def test_a_block_that_raises_changes_nothing(here, path):
    write_one("db")
    before = snapshot(here)
    with pytest.raises(ZeroDivisionError), caffedb.Writer(path, overwrite=True) as out:
        out.write(IMAGE)
        raise ZeroDivisionError
    with pytest.raises(caffedb.DataError, match="no records"), caffedb.Writer(path, overwrite=True):
        pass
    assert snapshot(here) == before


def test_a_closed_writer_takes_no_more():
    out = caffedb.Writer("db")
    out.write(IMAGE)
    out.close()
    out.close()
    with pytest.raises(caffedb.UsageError, match="closed"):
        out.write(IMAGE)


def test_overwrite_replaces_only_a_database():
    write_one("db")
    with pytest.raises(FileExistsError, match="overwrite"):
        write_one("db", 2)
    Path("db/lock.mdb").touch()
    Path("db/mean.binaryproto").touch()
    write_one("db", 3, overwrite=True)
    assert sorted(os.listdir("db")) == ["MANIFEST-1", "caffedb.json", "data.mdb"]
    Path("db/notes.txt").touch()
    for path in ("db", "db/notes.txt"):
        with pytest.raises(FileExistsError, match=r"notes\.txt"):
            write_one(path, 4, overwrite=True)
    assert_holds("db", [IMAGE], [3])


def test_two_writers_cannot_share_a_target():
    with caffedb.Writer("db") as first:
        first.write(IMAGE, 1)
        with pytest.raises(FileExistsError, match="another job"):
            write_one("db", 2, overwrite=True)
    assert_holds("db", [IMAGE], [1])


@needs("symbolic links")
def test_a_link_stays_a_link():
    write_one("real")
    Path("link").symlink_to("real")
    write_one("link", 2, overwrite=True)
    assert Path("link").is_symlink()
    assert_holds("real", [IMAGE], [2])


@pytest.mark.parametrize(
    "name", [pytest.param("caf\udce9", marks=needs("such file names")), "n" * 255]
)
def test_awkward_names(name):
    write_one(Path(name))
    assert caffedb.Reader(name)[0].label == 1


@pytest.mark.parametrize("umask", [0o022, 0o002, 0o077])
@needs("permission bits")
def test_permissions_follow_the_umask(umask):
    previous = os.umask(umask)
    try:
        write_one("db")
        caffedb.save_mean("mean", IMAGE)
    finally:
        os.umask(previous)
    modes = [
        stat.S_IMODE(os.stat(p).st_mode) for p in ("db", "db/data.mdb", "db/caffedb.json", "mean")
    ]
    assert modes == [0o777 & ~umask] + [0o666 & ~umask] * 3


@pytest.mark.parametrize("keys", ["cat", b"cat", {"c", "a", "t"}])
def test_keys_must_be_a_list(keys):
    images = np.zeros((3, 2, 2), "u1")
    with caffedb.Writer("db") as writer:
        with pytest.raises(caffedb.UsageError, match="a key for each image"):
            writer.write_batch(images, keys=keys)
        writer.write_batch(images)
    assert len(caffedb.Reader("db")) == 3
