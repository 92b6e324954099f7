"""The databases and means that a release stores for all cases to read."""

from importlib.util import find_spec

import numpy as np
from release.cases import INPUTS

import caffedb
from caffedb import sources

LABELS = [0, -1, 127, 128, 16383, 16384, 2**21 - 1, 2**21, 2**28, 2**31 - 1, -(2**31), 5]
"""On both sides of each change in a label's length."""


def write_databases():
    images, labels = np.load(INPUTS / "images.npy"), np.load(INPUTS / "labels.npy")
    source = sources.arrays(images, labels, class_names=list("wxyz"), channel_order="rgb")
    caffedb.build(source, "plain", mean_out="mean.binaryproto")
    caffedb.build(source, "sharded", shards=3, shuffle=True, mean_out="mean.npy")
    if find_spec("plyvel"):
        caffedb.build(source, "leveldb", backend="leveldb")
    caffedb.build(sources.arrays(images / np.float32(7) - 9, labels), "float")
    caffedb.build(sources.image_folder(INPUTS / "photos"), "photos")
    caffedb.build(sources.image_folder(INPUTS / "photos", encode="keep"), "encoded")
    caffedb.build(sources.image_folder(INPUTS / "sizes"), "sizes")
    caffedb.build(sources.image_folder(INPUTS / "sizes", encode="png"), "encoded_sizes")
    paired = sources.image_list(INPUTS / "photos", INPUTS / "floats.txt")
    caffedb.build(paired, "paired", labels_out="paired_labels", shuffle=True)
    with caffedb.Writer("labels") as writer:
        writer.write_batch(images[:, :1], [*LABELS, *LABELS, *range(0, 1600, 100)])
    with caffedb.Writer("channels") as writer:
        for name in ("photos/bird/00.png", "odd/alpha.png", "odd/gray.png", "odd/deep.png"):
            writer.write_encoded((INPUTS / name).read_bytes())
    with caffedb.Writer("four_raw", channel_order="bgr") as writer:
        writer.write_batch(images.reshape(30, 4, 10, 12))
    for name, keys in (("early_keys", "bdfhm"), ("late_keys", "cdkpt")):
        with caffedb.Writer(name) as writer:
            writer.write_batch(images[:5], list(keys.encode()), keys=list(keys))
