"""How much is read from the disk when nothing is in the cache."""

import io
import mmap
import os
import re
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb.proto.datum_pb2 import Datum

from support import (
    assert_same,
    datum_bytes,
    numbered,
    pixels,
    require,
    require_module,
    write_lmdb,
)

COUNT = 400
CHOSEN = np.random.default_rng(0).permutation(COUNT)[:64].tolist()
IMAGE = pixels(3, 224, 224)


def bytes_read():
    return int(re.search(r"^read_bytes: (\d+)", Path("/proc/self/io").read_text(), re.M)[1])


def drop(folder):
    for path in (*Path(folder).rglob("data.mdb"), *Path(folder).rglob("MANIFEST-1")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            while file.read(1 << 20):  # Pages that are still on their way in cannot be dropped.
                pass
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read_cold(folder, work):
    """The bytes that `work` reads. Its first run loads the modules that it needs."""
    work()
    drop(folder)
    before = bytes_read()
    work()
    return bytes_read() - before


@pytest.fixture(scope="module", autouse=True)
def can_count(tmp_path_factory):
    require(hasattr(os, "posix_fadvise"), "a way to empty the cache")
    require(Path("/proc/self/io").exists(), "a count of the bytes read")
    file = tmp_path_factory.mktemp("probe") / "data.mdb"
    file.write_bytes(IMAGE.tobytes())
    require(read_cold(file.parent, file.read_bytes) >= IMAGE.size, "files that can leave the cache")


def encoded(image, kind, **options):
    stream = io.BytesIO()
    image.save(stream, kind, **options)
    return Datum(data=stream.getvalue(), label=1, encoded=True).SerializeToString()


@pytest.fixture(scope="module", params=["raw", "gray", "floats", "JPEG", "PNG", "shards"])
def large(request, tmp_path_factory):
    """The path of a database, and the size of each of its values."""
    picture = Image.fromarray(IMAGE.transpose(1, 2, 0))
    value = {
        "gray": datum_bytes(IMAGE.reshape(1, -1, 224), 1),
        "floats": datum_bytes(IMAGE[:, :100, :100].astype(np.float32), 1),
        "JPEG": encoded(picture, "JPEG", quality=98, subsampling=0, comment=bytes(3000)),
        "PNG": encoded(picture, "PNG"),
    }.get(request.param, datum_bytes(IMAGE, 1))
    folder = tmp_path_factory.mktemp("cold")
    path = write_lmdb(folder / "db", numbered([value] * COUNT))
    if request.param == "shards":
        caffedb.build(caffedb.sources.database(path), path := folder / "shards", shards=3)
    yield path, len(value)
    for file in folder.rglob("data.mdb"):
        file.unlink()


READS = {
    "read": lambda db: db.read(CHOSEN),
    "index": lambda db: [db[i] for i in CHOSEN],
    "datum": lambda db: [db.datum(i) for i in CHOSEN],
    "get": lambda db: [db.get(b"%08d" % i).label for i in CHOSEN],
    "view": lambda db: list(db[10:394:6]),
    "batches": lambda db: list(db[:384].batches(16, shuffle=True, world_size=6, workers=0)),
    "threads": lambda db: list(db[:384].batches(16, shuffle=True, world_size=6, workers=2)),
}


@pytest.mark.parametrize("way", READS)
def test_scattered_records_are_read_without_their_neighbours(large, way):
    path, size = large
    assert 1 <= read_cold(path, lambda: READS[way](caffedb.Reader(path))) / (64 * size) < 1.3


def test_a_dataset_reads_only_its_records(large):
    require_module("torch")
    dataset = require_module("caffedb.torch").Dataset
    path, size = large
    assert read_cold(path, lambda: dataset(path).__getitems__(CHOSEN)) < 1.3 * 64 * size


def test_batches_ask_for_one_batch_beyond_the_loop(large):
    path, size = large

    def first_batch():
        next(iter(caffedb.Reader(path).batches(96, shuffle=True, workers=0)))

    assert 2 <= read_cold(path, first_batch) / (96 * size) < 2.6


def test_reading_in_order_keeps_read_ahead(large):
    path, size = large
    drop(path)
    db = caffedb.Reader(path)
    db.read(CHOSEN[:2])
    before = bytes_read()
    for position in range(20, 30):
        db[position]
    assert bytes_read() - before > 10 * (size + 2 * mmap.PAGESIZE)


def test_info_reads_no_pixels(large):
    path, size = large
    assert read_cold(path, lambda: caffedb.info(path)) < 0.15 * COUNT * size


def test_a_shuffled_copy_reads_only_its_records():
    write_lmdb("db", numbered([datum_bytes(IMAGE, 1)] * COUNT))

    def copy():
        source = caffedb.sources.database("db")
        caffedb.build(source, "copy", shuffle=True, limit=64, overwrite=True)

    assert read_cold("db", copy) < 1.3 * 64 * IMAGE.size


def test_small_records_are_found_and_copied_without_the_whole_index():
    images = pixels(60000, 1, 28, 28)
    source = caffedb.sources.arrays(images, np.arange(60000) % 10)
    caffedb.build(source, "db", shards=2)

    def search():
        db = caffedb.Reader("db")
        assert_same(db.get("00059000").image, images[59000])
        assert "00029000" in db
        assert "00029000x" not in db

    def copy():
        caffedb.build(caffedb.sources.database("db"), "copy", limit=10, overwrite=True)

    assert read_cold("db", search) < images.size / 8
    assert read_cold("db", copy) < images.size / 4


def test_a_record_is_checked_without_reading_all_the_checksums():
    with caffedb.Writer("db") as out:
        out.write_batch(pixels(300_000, 1, 2, 2))

    def look_up():
        assert caffedb.Reader("db").get("00150000").label == 0

    checked = read_cold("db", look_up)
    os.remove("db/MANIFEST-1")
    assert 0 < checked - read_cold("db", look_up) <= 8 * mmap.PAGESIZE


@pytest.mark.filterwarnings("ignore:.*ignoring")
def test_searches_agree_before_and_after_the_index_is_built():
    images = pixels(6000, 1, 4, 4)
    write_lmdb("db", [*numbered(map(datum_bytes, images)), (b"__len__", b"6000")])
    db = caffedb.Reader("db")
    for position in range(5999, 0, -97):
        assert_same(db.get(b"%08d" % position).image, images[position])
        assert b"%08d_" % position not in db
        assert "__len__" not in db
    assert db[-1].key == b"00005999"
    assert caffedb.Reader("db")[:10].get("00000010") is None


def test_reading_needs_no_advice(large, monkeypatch):
    expected = caffedb.Reader(large[0]).read(CHOSEN)
    monkeypatch.delattr(mmap, "MADV_WILLNEED")
    assert_same(caffedb.Reader(large[0]).read(CHOSEN).images, expected.images)


def test_headers_give_the_shapes_that_decoding_does(cli):
    rgb = Image.fromarray(pixels(5, 7, 3))
    values = [encoded(rgb.convert(mode), "PNG") for mode in ("1", "L", "LA", "P", "RGB", "RGBA")]
    values += [encoded(rgb.convert(mode), "PNG", transparency=0) for mode in ("L", "P")]
    values += [encoded(rgb, "PNG", transparency=(1, 2, 3)), encoded(rgb, "BMP")]
    values += [encoded(rgb.convert(mode), "JPEG") for mode in ("L", "RGB", "CMYK")]
    values += [encoded(rgb, kind, icc_profile=IMAGE.tobytes()) for kind in ("JPEG", "PNG")]
    db = caffedb.Reader(write_lmdb("db", numbered([*values, datum_bytes(IMAGE, 1)])))
    listed = [line.split("\t")[2::2] for line in cli("ls", "db").out.splitlines()]
    assert listed == [["1", "x".join(map(str, record.image.shape))] for record in db]
