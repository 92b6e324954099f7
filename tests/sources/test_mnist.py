import gzip
import struct
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import IDX_TYPES, assert_holds, assert_same, idx_bytes, pixels, write_mnist

IMAGES, LABELS = pixels(6, 4, 5), np.array([3, 0, 200, 1, 9, 127], np.uint8)
NAME = "train-images-idx3-ubyte"


def put(path, content):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(content)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize(
    ("name", "split"),
    [
        ("train-{}-idx{}-ubyte", "train"),
        ("train-{}.idx{}-ubyte", "train"),
        ("t10k-{}-idx{}-ubyte.gz", "test"),
        ("MNIST/raw/train-{}-idx{}-ubyte.gz", "train"),
        ("t10k-{0}-idx{1}-ubyte/t10k-{0}.idx{1}-ubyte", "test"),
        ("qmnist-test-{}-idx{}-ubyte.gz", "test"),
    ],
)
def test_names_as_downloaded(cli, name, split, pack):
    put(f"in/{name.format('images', 3)}", pack(idx_bytes(IMAGES)))
    put(f"in/{name.format('labels', 1)}", pack(idx_bytes(LABELS)))
    put(f"in/._{NAME}", b"junk")
    assert cli("build", "mnist", "in", "a", "--split", split).out == "Wrote 6 records to a\n"
    cli("build", "mnist", f"in/{name.format('images', 3)}", "b")
    for path in "ab":
        assert_holds(path, IMAGES[:, None], LABELS)


def test_a_folder_with_both_splits_zipped_and_not(cli, here):
    write_mnist(here / "in", zipped=True)
    train, test = write_mnist(here / "in"), write_mnist(here / "in", prefix="t10k", seed=5)
    cli("build", "mnist", "in", "train")
    cli("build", "mnist", "in", "test", "--split", "test")
    assert_holds("train", *train)
    assert_holds("test", *test)
    cli.refuses(
        "build", "mnist", f"in/{NAME}", "x", "--split", "test", saying=["train split"], status=2
    )


def test_a_folder_of_several_emnist_sets_is_refused(cli, here):
    for name in ("letters", "digits"):
        write_mnist(here / "in", prefix=f"emnist-{name}-train")
    cli.refuses("build", "mnist", "in", "x", saying=["several", "emnist-digits", "emnist-letters"])


def test_qmnist_labels_and_float_images(cli):
    table = np.arange(48, dtype=np.int32).reshape(6, 8)
    put("pictures", idx_bytes(IMAGES / np.float32(7)))
    put("classes", idx_bytes(table))
    cli.refuses("build", "mnist", "pictures", "db", saying=["--labels"])
    cli("build", "mnist", "pictures", "db", "--labels", "classes")
    assert_holds("db", IMAGES[:, None] / np.float32(7), table[:, 0])


def test_the_split_that_is_there_is_suggested(cli, here):
    write_mnist(here / "in", prefix="t10k")
    cli.refuses("build", "mnist", "in", "db", saying=["no train images", "--split test"])


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("shape", [(), (0,), (7,), (7, 2), (3, 1, 2, 1, 2)])
@pytest.mark.parametrize("dtype", IDX_TYPES)
def test_read_idx(dtype, shape, pack):
    array = np.asarray(np.random.default_rng(0).integers(-100, 100, shape)).astype(dtype)
    put("file", pack(idx_bytes(array)))
    assert_same(caffedb.sources.read_idx("file"), array)
    assert caffedb.sources.read_idx("file").flags.writeable
    for limit in (0, 2, 100) if shape else ():
        assert_same(caffedb.sources.read_idx("file", limit=limit), array[:limit])


WHOLE = idx_bytes(IMAGES)
HUGE = struct.pack(">4I", 0x803, 2**31, 1000, 1000) + bytes(100)
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
BAD_IMAGES = {
    "empty": (b"", "empty"),
    "cut header": (WHOLE[:9], "cut short"),
    "cut": (WHOLE[:-1], "cut short"),
    "cut then zipped": (gzip.compress(WHOLE[:-1]), "cut short"),
    "cut gzip": (gzip.compress(WHOLE)[:-3], "gzip file is cut short"),
    "changed gzip": (gzip.compress(WHOLE, 0).replace(WHOLE[-4:], b"abcd"), "gzip file is damaged"),
    "surplus": (WHOLE + b"\0", "holds more than"),
    "surplus in gzip": (gzip.compress(WHOLE + bytes(10**6)), "holds more than"),
    "html": (b"\n<!DOCTYPE html>\n<html>", "web page"),
    "zipped html": (gzip.compress(b"<html><body>"), "web page"),
    "lfs": (LFS, "Git LFS"),
    "zip": (b"PK\x03\x04" + bytes(50), "not an IDX file"),
    "huge": (HUGE, "promises 2147483648x1000x1000"),
    "huge in gzip": (gzip.compress(HUGE), "promises 2147483648x1000x1000"),
    "labels": (idx_bytes(LABELS), "swapped"),
    "other count": (idx_bytes(IMAGES[:5]), "5 images, but in/train-labels-idx1-ubyte has 6"),
    "no pixels": (idx_bytes(IMAGES[:, :0]), "no pixels"),
}


@pytest.mark.parametrize("fault", BAD_IMAGES)
def test_bad_images(cli, fault):
    content, words = BAD_IMAGES[fault]
    put(f"in/{NAME}", content)
    put("in/train-labels-idx1-ubyte", idx_bytes(LABELS))
    cli.refuses("build", "mnist", "in", "out/db", "--mean-out", "out/mean", saying=[NAME, words])


@pytest.mark.parametrize(
    ("labels", "words"), [(IMAGES, "swapped"), (LABELS / np.float32(2), "1.5 (at position 0)")]
)
def test_bad_labels(cli, labels, words):
    put("images", WHOLE)
    put("numbers", idx_bytes(labels))
    cli.refuses("build", "mnist", "images", "db", "--labels", "numbers", saying=["numbers", words])
