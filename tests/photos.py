"""Photos to load, and ways to tell what a transform did to them."""

import io

import cv2
import numpy as np
from PIL import Image

import caffedb

MEAN, STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


def textured(height, width, seed=0):
    """HWC pixels with detail at every scale, as a photograph of foliage has."""
    rng, total = np.random.default_rng(seed), np.zeros((height, width, 3), "f4")
    for grain in (1, 2, 4, 8, 16, 64):
        coarse = rng.standard_normal((height // grain + 1, width // grain + 1, 1), "f4")
        coarse = coarse + rng.standard_normal((*coarse.shape[:2], 3), "f4") / 4
        total += cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)
    return np.clip(128 + 16 * total, 0, 255).astype("u1")


def encoded(rgb, kind="JPEG"):
    stream = io.BytesIO()
    Image.fromarray(rgb).save(stream, kind, quality=90)
    return stream.getvalue()


def write(path, records, **options):
    with caffedb.Writer(path, overwrite=True, **options) as out:
        for label, record in enumerate(records):
            (out.write_encoded if isinstance(record, bytes) else out.write)(record, label)
    return caffedb.Reader(path)


def epoch(db, transform, size=64, seed=0, **options):
    return np.concatenate(
        [images for images, _ in db.batches(size, transform=transform, seed=seed, **options)]
    )


def ramp(height, width):
    """Each pixel holds where its centre is, so a scaled part of it tells which part it was."""
    return np.mgrid[:height, :width].astype("f4") + 0.5


def box_in(scaled):
    """Left, top, right and bottom, and whether it is mirrored."""
    side = scaled.shape[1]
    inner = np.arange(side // 4, side - side // 4)
    down = np.polyfit(inner + 0.5, scaled[0, inner, side // 2], 1)
    across = np.polyfit(inner + 0.5, scaled[1, side // 2, inner], 1)
    (top, bottom), (left, right) = (sorted(np.polyval(line, [0, side])) for line in (down, across))
    return tuple(round(edge) for edge in (left, top, right, bottom)), across[0] < 0


def gap(actual, picture):
    return np.abs(actual - np.asarray(picture).transpose(2, 0, 1)).mean()
