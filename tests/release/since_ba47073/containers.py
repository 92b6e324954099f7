"""Cases that build from archives, Parquet files, LMDBs of image files, and MNIST's other forms."""

from functools import partial

from release.cases import INPUTS, Cases, contents, reported
from release.commands import files_made_by
from release.resuming import finish, recognise, resume, stop
from release.since_ba47073.pairs import build_pair

import caffedb
from caffedb import sources

CASES = Cases()


def packed(name, files="photos", **options):
    return sources.images(INPUTS / f"packed_{files}" / name, **options)


CONTAINERS = {
    "zip": partial(packed, "all.zip"),
    "tar": partial(packed, "all.tar"),
    "compressed tar": partial(packed, "all.tar.gz"),
    "tars in a tar": partial(packed, "nested.tar"),
    "tars in a folder": partial(packed, "tars"),
    "WebDataset": partial(packed, "shards"),
    "LMDB of files": partial(packed, "lmdb", no_labels=True),
    "Parquet": partial(packed, "parquet"),
}
SOURCES = {
    **CONTAINERS,
    "a folder in a zip": partial(packed, "all.zip/top/cat", no_labels=True),
    "a list and a zip": partial(packed, "all.zip", list=INPUTS / "list.txt", encode="keep"),
    "a list and an LMDB": partial(packed, "lmdb", list=INPUTS / "list.txt", gray=True),
    "a pattern of shards": partial(packed, "shards/train-*1.tar", height=5, width=6),
    "Parquet, numbered anew": partial(packed, "parquet/*.parquet", classes=INPUTS / "classes.txt"),
    "Parquet without paths": partial(packed, "bare.parquet", encode="keep"),
    "MNIST in a zip": partial(sources.mnist, INPUTS / "mnist.zip"),
    "MNIST's test set in a zip": partial(sources.mnist, INPUTS / "mnist.zip", split="test"),
    "MNIST as CSV": partial(sources.mnist, INPUTS / "bare.csv", transpose=True),
    "MNIST as gzipped CSV": partial(sources.mnist, INPUTS / "headed.csv.gz"),
}
LONG = {
    **{name: partial(make_source, files="many") for name, make_source in CONTAINERS.items()},
    "MNIST in a zip": partial(sources.mnist, INPUTS / "many_mnist.zip"),
    "MNIST as CSV": partial(sources.mnist, INPUTS / "many.csv"),
}


def _needs(name):
    return "pyarrow" if "Parquet" in name else None


def recognise_and_build(make_source, stamps):
    finished = recognise(make_source, {}, stamps)
    report = caffedb.build(make_source(), "own", shuffle=True, seed=11, workers=2)
    return finished, reported(report), contents("own")


for name, source in SOURCES.items():
    store = partial(finish, source, {})
    CASES.add(f"build from {name}", recognise_and_build, source, store=store, needs=_needs(name))
for name, source in LONG.items():
    options = {"shuffle": name in ("zip", "Parquet"), "workers": 1}
    store = partial(stop, source, options)
    CASES.add(f"stopped {name}", resume, source, options, store=store, needs=_needs(name))
CASES.add(
    "pair from Parquet",
    build_pair,
    partial(packed, "parquet", label_column=["weight", "label"]),
    needs="pyarrow",
)
CASES.add(
    "command archives",
    files_made_by,
    [
        "build images IN/packed_photos/all.tar.gz a --short-side 8 --encode jpg",
        "build images IN/packed_photos/shards b --no-labels --limit 4",
        "build mnist IN/headed.csv.gz c",
    ],
)
