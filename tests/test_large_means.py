"""Means of large records: exact on every path, in bounded memory, on any number of cores."""

import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import cv2
import numpy as np
import pytest

import caffedb
from caffedb.proto.blob_pb2 import BlobProto

from support import assert_same, long_run, pixels

HUGE = (3, 1200, 1301)


def write(images):
    with caffedb.Writer("db") as out:
        for image in images:
            out.write(image)


def peak_of(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    "shape", [(90, 3, 160, 161), (3, 700, 20, 21), (3, 1, 1, 300_001), (2, *HUGE)]
)
def test_large_records_agree_with_numpy(cli, shape, dtype):
    images = pixels(*shape).astype(dtype)
    with caffedb.Writer("db") as out:
        out.write_batch(images)
    mean, std = images.mean((0, 2, 3), float), images.std((0, 2, 3), float)
    said = cli("mean", "db", "out").out
    assert_same(caffedb.load_mean("out"), images.mean(0, float).astype(np.float32))
    assert f"channel 0: mean {mean[0]:.6g}, std {std[0]:.6g}" in said
    stats = caffedb.channel_stats("db")
    assert stats.mean == pytest.approx(mean, rel=1e-12)
    assert stats.std == pytest.approx(std, rel=1e-10)


@long_run
@pytest.mark.parametrize("order", ["bgr", "rgb"])
def test_a_mean_of_gigabytes_is_exact(order):
    """That takes a kernel of its own. The same few records are read again and again."""
    images = pixels(5, 3, 300, 301)
    images[0] = 255
    with caffedb.Writer("db", channel_order="bgr") as out:
        out.write_batch(images)
    counts, served = np.array([16001, 3, 2, 1, 100]), images[:, :: 1 if order == "bgr" else -1]
    db = caffedb.Reader("db", channel_order=order)[np.arange(5).repeat(counts)]
    expected = np.tensordot(counts, served, 1) / counts.sum()
    assert_same(caffedb.compute_mean(db), expected.astype("f4"))
    squares = np.tensordot(counts, served.astype(float) ** 2, 1).mean((1, 2)) / counts.sum()
    stats = caffedb.channel_stats(db)
    assert stats.std == pytest.approx(np.sqrt(squares - expected.mean((1, 2)) ** 2), rel=1e-9)


def test_narrow_sums_do_not_overflow(cli):
    image = np.full((1, 32, 33), 255, np.uint8)
    image[0, 0, 0] = 0
    with caffedb.Writer("db") as out:  # Records of two kinds are added one by one.
        out.write_batch(np.broadcast_to(image, (600, *image.shape)))
        out.write(image.astype(np.float32))
    assert f"std {image.std():.6g}" in cli("mean", "db", "out").out
    assert_same(caffedb.load_mean("out"), image.astype(np.float32))


def test_the_largest_squares_do_not_overflow(cli):
    image = np.full((2, 600, 512), 255, np.uint8)
    image[:, 0, 0] = 0
    write([image] * 2)
    for out in ([], ["out"]):
        assert f"std {image.std():.6g}" in cli("mean", "db", *out).out


def test_nan_in_a_later_huge_record_is_named():
    images = np.zeros((34, 1, 920, 920), np.float32)
    images[33, 0, 5, 5] = np.nan
    source = caffedb.sources.arrays(pixels(34, 2, 2), images)
    with pytest.warns(caffedb.DataWarning, match="NaN"):
        caffedb.build(source, "x", labels_out="db")
    with pytest.raises(caffedb.DataError, match=r"'00000033'.*NaN"):
        caffedb.compute_mean("db")


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
def test_results_do_not_depend_on_the_cores():
    write(np.random.default_rng(0).normal(size=(60, 3, 100, 100)).astype(np.float32))
    cores, results = os.sched_getaffinity(0), []
    for chosen in ({min(cores)}, cores):
        os.sched_setaffinity(0, chosen)
        arrays = caffedb.compute_mean("db"), *caffedb.channel_stats("db")
        results.append([array.tobytes() for array in arrays])
    assert results[0] == results[1]


@pytest.mark.parametrize("out", ["mean.binaryproto", "mean.npy"])
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_huge_records_need_three_copies_of_the_result(cli, dtype, out):
    image = pixels(*HUGE).astype(dtype)
    write([image] * 4)
    reader = caffedb.Reader("db")
    caffedb.channel_stats(reader)  # Imports, and the look at the first record, are not counted.
    result = 4 * image.size
    assert peak_of(lambda: cli("mean", "db", out)) < 3.3 * result
    assert peak_of(lambda: caffedb.channel_stats(reader)) < 0.5 * result
    assert peak_of(lambda: caffedb.load_mean(out)) < 1.1 * result


def test_huge_encoded_records_are_decoded_a_few_at_a_time(cli):
    image = np.resize(np.arange(251, dtype=np.uint8), (*HUGE[1:], 3))
    file = cv2.imencode(".bmp", image)[1].tobytes()
    with caffedb.Writer("db") as out:
        for _ in range(40):
            out.write_encoded(file)
    caffedb.channel_stats("db")
    assert peak_of(lambda: cli("mean", "db", "out")) < 32 * image.size
    assert_same(caffedb.load_mean("out"), image.transpose(2, 0, 1).astype(np.float32))


def test_a_mean_file_is_what_protobuf_would_write():
    mean = pixels(3, 70, 90).astype(np.float32)
    caffedb.save_mean("out", mean)
    blob = BlobProto(num=1, channels=3, height=70, width=90, data=mean.ravel().tolist())
    assert Path("out").read_bytes() == blob.SerializeToString()


def test_data_in_two_fields_is_joined():
    first = BlobProto(num=1, channels=1, height=1, width=3, data=[1, 2])
    Path("out").write_bytes(first.SerializeToString() + BlobProto(data=[3]).SerializeToString())
    assert caffedb.load_mean("out").tolist() == [[[1, 2, 3]]]


def test_the_spread_is_the_same_with_and_without_opencv(cli):
    images = pixels(260, 3, 150, 151) | 192  # Bright, so that an inexact sum would show.
    with caffedb.Writer("db") as out:
        out.write_batch(images)
    code = "import sys; sys.modules['cv2'] = None; from caffedb.cli import main; main()"
    without = subprocess.check_output(
        [sys.executable, "-c", code, "mean", "db", "a.npy"], text=True
    )
    printed = cli("mean", "db", "b.npy").out
    assert printed.splitlines()[:3] == without.splitlines()[:3]
    assert f"std {images[:, 0].std():.6g}" in printed
    for name in ("a.npy", "b.npy"):
        assert_same(np.load(name), images.mean(axis=0).astype("f4"))
