"""The check that the training recipe does not gain its speed by giving worse pixels."""

import io
from typing import Any

import numpy as np
from PIL import Image

import caffedb
from _benchmark.outside import MEAN, STD

LEVELS = 0.5


def check(path: str, files: list[bytes], side: int) -> None:
    """Stops the run unless the database's first records, `files`, come out as Pillow gives them.

    The files are of one size. Random boxes depend only on the size and the position, so the same
    recipe on an image of coordinates shows which boxes were taken.
    """
    width, height = Image.open(io.BytesIO(files[0])).size
    with caffedb.Writer("coordinates", overwrite=True) as out:
        out.write(np.mgrid[:height, :width].astype(np.float32) + 0.5, 0)
    geometry = caffedb.Transform(train=True, crop_size=side, crop_area=(0.08, 1), mirror=True)
    [(places, _)] = caffedb.Reader(["coordinates"] * len(files)).batches(
        len(files), seed=0, transform=geometry
    )
    recipe = caffedb.Transform.imagenet(True, crop_size=side)
    images, _ = next(iter(caffedb.Reader(path).batches(len(files), seed=0, transform=recipe)))
    for number, (file, place, image) in enumerate(zip(files, places, images, strict=True)):
        (top, bottom), (first, last) = _ends(place[0, :, side // 2]), _ends(place[1, side // 2])
        box = min(first, last), top, max(first, last), bottom
        part = Image.open(io.BytesIO(file)).crop(box)
        expected = np.asarray(part.resize((side, side), Image.Resampling.BILINEAR))
        actual = 255 * (image.transpose(1, 2, 0) * STD + MEAN)
        gap = np.abs(actual[:, :: 1 if first < last else -1] - expected).mean()
        if not gap < LEVELS:
            raise SystemExit(f"{path}: image {number} is {gap:.2f} levels from Pillow's on average")


def _ends(coordinates: Any) -> list[int]:
    """Where a scaled line began and ended. The filter bends it near its ends, so use its middle."""
    side = len(coordinates)
    middle = np.arange(side // 4, side - side // 4)
    line = np.polyfit(middle + 0.5, coordinates[middle], 1)
    return [round(end) for end in np.polyval(line, [0, side])]
