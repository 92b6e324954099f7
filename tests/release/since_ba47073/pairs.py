"""Cases that build, read and transform images with masks or vectors."""

from functools import partial
from itertools import product

import numpy as np
from PIL import Image
from release.cases import INPUTS, STORED, Cases, contents, refusal, reported, rows, served
from release.commands import files_made_by
from release.since_ba47073.databases import ARRAY_TARGETS, MASK_CLASSES, arrays_with, pair, scans
from release.since_ba47073.photos import TRANSFORMS

import caffedb
from caffedb import Reader, Transform, sources

CASES = Cases()


def _pictures_with_masks():
    images, masks = np.load(INPUTS / "images.npy")[:4], np.load(INPUTS / "masks.npy")[:4]
    pictures = map(Image.fromarray, images.transpose(0, 2, 3, 1))
    return sources.dataset(list(zip(pictures, map(Image.fromarray, masks), strict=True)))


large = partial(sources.images, INPUTS / "large", masks=INPUTS / "large_masks")
SOURCES = {
    "named masks": partial(scans, classes=MASK_CLASSES),
    "zipped masks": partial(scans, "outlines.zip", encode="keep"),
    "listed masks": partial(sources.images, INPUTS, INPUTS / "masks.txt"),
    "black and white masks": partial(scans, "binary"),
    "binary masks": partial(scans, "binary", binary_masks=True),
    "JPEG masks": partial(scans, "binary_jpeg"),
    "binary JPEG masks": partial(scans, "binary_jpeg", binary_masks=True),
    "squashed masks": partial(large, height=13, width=17),
    "cropped masks": partial(large, height=13, width=17, resize_mode="crop"),
    "padded masks": partial(large, height=13, width=17, resize_mode="pad"),
    "shrunk masks": partial(large, short_side=16),
    "columns": partial(
        sources.images, INPUTS / "scans", INPUTS / "table.csv", label_column=["age", 5]
    ),
    "pictures with masks": _pictures_with_masks,
    "a selection": lambda: sources.database(pair("scans")[[7, 2, 3]]),
    **{f"arrays with {name}": partial(arrays_with, name) for name in ARRAY_TARGETS},
}
MOVES = {"window": partial(Transform, crop_size=7, mirror=True, mean=9, scale=2), **TRANSFORMS}
COMMANDS = [
    "build images IN/scans a --masks IN/binary --binary-masks --labels-out a_y --short-side 9",
    "build arrays IN/images.npy b --labels IN/vectors.npy --labels-out b_y --shards 2",
    "build images IN/scans c --list IN/table.csv --path-column path",
    "split DB/scans d e --val-fraction 0.3",
    "copy DB/scans_y e_y --only e",
    "verify e --targets e_y",
    "show DB/scans --targets DB/scans_y -o f.png",
]


def build_pair(make_source):
    report = caffedb.build(make_source(), "db", labels_out="labels", shuffle=True, seed=2)
    return reported(report), contents("db"), contents("labels")


def read_pair(name):
    reader = pair(name, verify=True)
    verdict = caffedb.verify(STORED / name, targets=STORED / f"{name}_y")
    return {
        "served": served(reader),
        "own labels": reader.labels,
        "selection": served(reader[[5, 0, 5]]),
        "get": tuple(reader.get(reader.keys()[2])),
        "read": tuple(reader.read([3, -1, 3])),
        "batches": rows(reader.batches(4, shuffle=True, seed=3)),
        "verdict": (verdict.ok, verdict.count, verdict.errors),
    }


def moved(name):
    reader = pair(name)[:8]
    return {
        (kind, train): rows(reader.batches(5, shuffle=True, transform=make(train=train)))
        for (kind, make), train in product(MOVES.items(), (True, False))
    }


for name, make_source in SOURCES.items():
    CASES.add(f"pair from {name}", build_pair, make_source)
for name in ("scans", *ARRAY_TARGETS):
    CASES.add(f"pair {name}", read_pair, name)
for name in ("scans", "large_jpeg", *ARRAY_TARGETS):
    CASES.add(f"pair {name}, transformed", moved, name)
CASES.add("command pairs", files_made_by, COMMANDS)


@CASES
def pairs_that_do_not_match():
    verdict = caffedb.verify(STORED / "scans", targets=STORED / "masks_y")
    return {
        "verdict": verdict.ok,
        "reader": refusal(Reader, STORED / "scans", targets=STORED / "masks_y"),
        "no second database": refusal(lambda: caffedb.build(scans(), "db")),
        "not binary": refusal(
            lambda: caffedb.build(scans(binary_masks=True), "db", labels_out="labels")
        ),
    }
