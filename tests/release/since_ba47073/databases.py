"""The databases that a release stores for this folder's cases, beside the earlier ones."""

import numpy as np
from release.cases import INPUTS, STORED

import caffedb
from caffedb import sources

MASK_CLASSES = ["ground", "road", "car"]
ARRAY_TARGETS = ["vectors", "masks", "depths", "targets"]


def pair(name, **options):
    return caffedb.Reader(STORED / name, targets=STORED / f"{name}_y", **options)


def scans(masks="outlines", **options):
    return sources.images(INPUTS / "scans", masks=INPUTS / masks, **options)


def arrays_with(targets):
    return sources.arrays(INPUTS / "images.npy", INPUTS / f"{targets}.npy", channel_order="rgb")


def write_databases():
    large = INPUTS / "large"
    caffedb.build(sources.images(large), "large_raw")
    caffedb.build(sources.images(large, channel_order="rgb", float=True), "large_float")
    caffedb.build(sources.images(large, encode="png"), "large_png")
    caffedb.build(sources.images(INPUTS / "large_gray", encode="keep", gray=True), "large_gray")
    with_masks = sources.images(large, encode="keep", masks=INPUTS / "large_masks")
    caffedb.build(with_masks, "large_jpeg", labels_out="large_jpeg_y")
    caffedb.build(scans(classes=MASK_CLASSES), "scans", labels_out="scans_y")
    for name in ARRAY_TARGETS:
        caffedb.build(arrays_with(name), name, labels_out=f"{name}_y", shuffle=True)
    others = 255 - np.load(INPUTS / "images.npy")[:12], np.arange(12) % 4
    caffedb.build(sources.arrays(*others, class_names=list("wxyz"), channel_order="rgb"), "others")
    caffedb.split("photos", "photos_train", "photos_val", val_fraction=0.3)
