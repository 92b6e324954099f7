"""Cases in which each version writes for itself."""

from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from release.cases import INPUTS, STORED, Cases, contents, reported
from release.databases import LABELS

import caffedb
from caffedb import sources

CASES = Cases()
MNIST_IMAGES = INPUTS / "mnist/t10k-images-idx3-ubyte.gz"
MNIST_LABELS = INPUTS / "mnist/t10k-labels-idx1-ubyte.gz"


def _images():
    return np.load(INPUTS / "images.npy")


def _pictures():
    return [(Image.fromarray(image.transpose(1, 2, 0)), i) for i, image in enumerate(_images())]


def _dicts():
    return [{"x": image.transpose(1, 2, 0), "y": i} for i, image in enumerate(_images())]


arrays = partial(sources.arrays, INPUTS / "images.npy", INPUTS / "labels.npy")
folder = partial(sources.image_folder, INPUTS / "sizes", height=8, width=10)
listed = partial(sources.image_list, INPUTS / "photos")
SOURCES = {
    "npy": partial(arrays, class_names=list("abcd"), channel_order="bgr"),
    "npz": partial(
        sources.arrays, INPUTS / "sets.npz", images_key="a", labels_key="d", layout="hwc"
    ),
    "array": lambda: sources.arrays(_images()[:12, 0] / 8, LABELS),
    "mnist": partial(sources.mnist, INPUTS / "mnist"),
    "mnist test": partial(sources.mnist, INPUTS / "mnist", split="test", transpose=True),
    "mnist files": partial(sources.mnist, MNIST_IMAGES, labels=MNIST_LABELS),
    "cifar": partial(sources.cifar, INPUTS / "cifar"),
    "cifar coarse": partial(sources.cifar, INPUTS / "cifar100", split="test", coarse=True),
    "database": partial(sources.database, STORED / "encoded"),
    "databases": partial(sources.database, [STORED / "photos", STORED / "photos"]),
    "slice": lambda: sources.database(caffedb.Reader(STORED / "sharded")[3:30:2]),
    "pictures": lambda: sources.dataset(_pictures()),
    "gray pictures": lambda: sources.dataset(_pictures()[:2], gray=True, class_names=["a", "b"]),
    "dicts": lambda: sources.dataset(
        _dicts(), images_key="x", labels_key="y", layout="hwc", channel_order="rgb"
    ),
    "squash": folder,
    "crop": partial(folder, resize_mode="crop", channel_order="rgb", max_pixels=1000),
    "pad": partial(folder, resize_mode="pad", gray=True, classes=["dog", "bird", "cat"]),
    "float": partial(folder, float=True, classes=INPUTS / "classes.txt"),
    "jpg": partial(folder, encode="jpg", quality=70),
    "png": partial(folder, encode="png"),
    "list": partial(listed, INPUTS / "utf-16.txt", list_encoding="utf-16-le", encode="keep"),
    "skips": partial(listed, INPUTS / "bad.txt", skip_bad=True),
}


def build(make_source):
    source = make_source()
    plain = caffedb.build(source, "plain", mean_out="mean.binaryproto")
    shuffled = caffedb.build(
        source, "shuffled", shuffle=True, seed=11, limit=9, shards=2, workers=2
    )
    return {
        "length": len(source),
        "plain": (reported(plain), contents("plain"), Path("mean.binaryproto").read_bytes()),
        "shuffled": (reported(shuffled), contents("shuffled")),
    }


for name, make_source in SOURCES.items():
    CASES.add(f"build from {name}", build, make_source)


@CASES
def build_pairs_over_others():
    calls = []
    caffedb.build(arrays(), "db")
    report = caffedb.build(
        listed(INPUTS / "floats.txt"),
        "db",
        labels_out="labels",
        shuffle=True,
        overwrite=True,
        progress=lambda *call: calls.append(call),
    )
    return reported(report), contents("db"), contents("labels"), calls[-1]


@CASES
def writer():
    images = _images()
    with caffedb.Writer("db", class_names=["a", "b"], channel_order="bgr") as writer:
        writer.write(images[0])
        writer.write(images[1, 0] / 2, -7)
        writer.write_batch(images[:12], LABELS)
        writer.write_batch(images[:2, 0], keys=["z", b"\xff"])
        writer.write_encoded((INPUTS / "photos/cat/01.jpg").read_bytes(), 1, key="photo")
    first = contents("db")
    writer = caffedb.Writer("db", overwrite=True)
    writer.write(images[2], label=3, key="only")
    writer.close()
    return first, contents("db")


@CASES
def datums():
    image = _images()[0]
    made = [caffedb.array_to_datum(image, label) for label in LABELS]
    made += [caffedb.array_to_datum(image[0]), caffedb.array_to_datum(image / 3, label=2)]
    made.append(caffedb.Reader(STORED / "encoded").datum(1))
    return [
        (datum.SerializeToString(), caffedb.datum_to_array(datum, decode=decode))
        for datum in made
        for decode in ("native", "color", "gray")
    ]


@CASES
def blobs_and_means():
    mean = _images()[0] / np.float32(3)
    for name in ("mean.binaryproto", "mean.npy"):
        caffedb.save_mean(name, mean[0])
        caffedb.save_mean(name, mean, overwrite=True)
    arrays = mean, mean[0, 0], mean[None].astype(np.float64) / 7, _images()[:2]
    return {
        "files": [Path("mean.binaryproto").read_bytes(), np.load("mean.npy")],
        "float32 blob": caffedb.array_to_blob(mean).SerializeToString(),
        "round trips": [caffedb.blob_to_array(caffedb.array_to_blob(array)) for array in arrays],
    }


@CASES
def idx_files():
    return sources.read_idx(MNIST_LABELS), sources.read_idx(MNIST_IMAGES, limit=3)
