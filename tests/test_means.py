import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import caffedb
from caffedb.proto.blob_pb2 import BlobProto, BlobShape

from support import assert_same, pixels, write_images

MEAN = np.linspace(0, 255, 60, dtype=np.float32).reshape(3, 4, 5)
FLAT = MEAN.ravel().tolist()


def test_bytes_are_summed_exactly_where_float32_drifts():
    with caffedb.Writer("db") as out:
        out.write_batch(np.full((200_000, 1, 1, 2), (255, 253), np.uint8))
    assert caffedb.compute_mean("db").tolist() == [[[255, 253]]]
    assert [part.tolist() for part in caffedb.channel_stats("db")] == [[254], [1]]


@pytest.mark.parametrize("offset", [None, 0.5, 1e6])
def test_mean_and_stats_agree_with_numpy(offset):
    images = pixels(3000, 3, 20, 30)
    if offset is not None:
        images = images[:900].astype(np.float32) / 8 + np.float32(offset)
    with caffedb.Writer("db") as out:
        out.write_batch(images)
    exact, calls = images.astype(np.float64), []
    mean = caffedb.compute_mean("db", progress=lambda *call: calls.append(call))
    assert_same(mean, exact.mean(axis=0).astype(np.float32))
    assert calls[-1] == (len(images), len(images))
    stats = caffedb.channel_stats(caffedb.Reader("db")[100:])
    assert stats.mean == pytest.approx(exact[100:].mean(axis=(0, 2, 3)), rel=1e-12)
    assert stats.std == pytest.approx(exact[100:].std(axis=(0, 2, 3)), rel=1e-9)


def test_sizes_may_vary_only_for_channel_stats(cli):
    images = [pixels(3, 4, 5), pixels(3, 4, 5, seed=1), pixels(3, 9, 2)]
    write_images("db", images, range(3))
    values = np.concatenate([image.reshape(3, -1) for image in images], axis=1)
    assert caffedb.channel_stats("db").std == pytest.approx(values.std(axis=1))
    assert (
        f"channel 2: mean {values[2].mean():.6g}, std {values[2].std():.6g}"
        in cli("mean", "db").out
    )
    cli.refuses("mean", "db", "out", saying=["'00000002' is 3x9x2", "'00000000' is 3x4x5"])


def test_nan_is_named():
    images = np.zeros((600, 1, 2, 2), np.float32)
    images[400, 0, 1, 1] = np.nan
    with pytest.raises(caffedb.DataError, match=r"'00000400'.*NaN"):
        caffedb.compute_mean(write_images("db", images, range(600)))


def test_mean_command_keeps_what_exists(cli):
    write_images("db", [MEAN], [0])
    cli("mean", "db", "db/mean.binaryproto")
    assert_same(caffedb.load_mean("db/mean.binaryproto"), MEAN)
    cli.refuses("mean", "db", "db/mean.binaryproto", saying=["--overwrite"])
    cli("mean", "db", "db/mean.binaryproto", "--overwrite")
    cli.refuses("mean", "db", "db/data.mdb", "--overwrite", saying=["overwrite the input"])
    write_images("other", [MEAN], [0])
    cli.refuses("mean", "db", "other/data.mdb", "--overwrite", saying=["a database's file"])
    cli.refuses("mean", "db", "db/caffedb.json", saying=["overwrite the input"])


def test_saved_forms():
    caffedb.save_mean("new/mean.binaryproto", MEAN)
    expected = BlobProto(num=1, channels=3, height=4, width=5, data=FLAT)
    assert Path("new/mean.binaryproto").read_bytes() == expected.SerializeToString()
    caffedb.save_mean("mean.npy", MEAN)
    assert_same(np.load("mean.npy"), MEAN)
    Path("mean.npy").rename("misnamed.binaryproto")
    assert_same(caffedb.load_mean("misnamed.binaryproto"), MEAN)


@pytest.mark.parametrize(
    "blob",
    [
        BlobProto(num=1, channels=3, height=4, width=5, data=FLAT),
        BlobProto(channels=3, height=4, width=5, double_data=FLAT),
        BlobProto(shape=BlobShape(dim=[1, 3, 4, 5]), data=FLAT),
        BlobProto(shape=BlobShape(dim=[3, 4, 5]), double_data=FLAT),
    ],
)
def test_loaded_forms(blob):
    Path("mean").write_bytes(blob.SerializeToString())
    assert_same(caffedb.load_mean("mean"), MEAN)


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"<!DOCTYPE html><html>", "web page"),
        (
            BlobProto(num=1, channels=3, height=4, width=5, data=FLAT).SerializeToString()[:-9],
            "cut",
        ),
        (
            BlobProto(num=1, channels=3, height=4, width=6, data=FLAT).SerializeToString(),
            "holds 60",
        ),
        (BlobProto(num=3, channels=1, height=4, width=5, data=FLAT).SerializeToString(), "one CHW"),
    ],
    ids=["empty", "html", "cut", "short", "several"],
)
def test_bad_mean_files(content, words):
    Path("mean").write_bytes(content)
    with pytest.raises(caffedb.DataError, match=f"mean: .*{words}"):
        caffedb.load_mean("mean")


@pytest.mark.parametrize("shape", [(), (7,), (2, 3), (1, 1, 2, 1, 3), (2, 0)])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_blob_keeps_its_dimensions(shape, dtype):
    array = np.random.default_rng(0).random(shape).astype(dtype)
    blob = BlobProto.FromString(caffedb.array_to_blob(array).SerializeToString())
    assert tuple(blob.shape.dim) == shape
    np.testing.assert_array_equal(caffedb.blob_to_array(blob), array, strict=bool(array.size))


@pytest.mark.parametrize("apart", [False, True])
@pytest.mark.parametrize("job", ["stats", "cursor", "copy"])
def test_a_small_first_record_does_not_make_the_pieces_huge(job, apart):
    small, large = np.zeros((1, 1, 2, 2), np.uint8), np.zeros((500, 1, 400, 500), np.uint8)
    paths = ["first", "rest"] if apart else ["all"]
    for path, batches in zip(paths, [[small], [large]] if apart else [[small, large]], strict=True):
        with caffedb.Writer(path) as out:
            for batch in batches:
                out.write_batch(batch)
    db, steps = caffedb.Reader(paths), [0]

    def progress(done, total):
        steps.append(done)

    if job == "stats":
        caffedb.channel_stats(db, progress=progress)
    elif job == "copy":
        with pytest.warns(caffedb.DataWarning, match="only with a crop"):
            caffedb.build(caffedb.sources.database(db), "copy", progress=progress)
    else:
        tracemalloc.start()
        next(iter(db))
        steps.append(tracemalloc.get_traced_memory()[1] // large[0].nbytes)
        tracemalloc.stop()
    assert np.diff(steps).max() < 100
