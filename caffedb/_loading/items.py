"""Records as the items of a dataset: one by one, so that their shapes may differ."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from caffedb._format.arrays import Array, Indices
from caffedb._loading.decode import Records, records_at
from caffedb._loading.fill import fill_batch
from caffedb._loading.transform import Transform
from caffedb._store.view import View
from caffedb.errors import DataError

AS_RGB = Transform(train=False, channel_order="rgb")


def transformed(
    view: View, positions: Indices, transform: Transform, draws: Array
) -> tuple[list[Array], list[int]]:
    """The images and the labels. The transform gets each record before it is decoded."""
    step = len(positions) if transform._crop and transform._channel_order else 1
    parts = [slice(first, first + step) for first in range(0, len(positions), step)]
    filled = [fill_batch(records_at(view, positions[p]), transform, draws[p]) for p in parts]
    images = [image for batch in filled for image in batch.images]
    return images, [label for batch in filled for label in batch.labels.tolist()]


def in_colour(
    records: Records, transform: Transform, copy: Callable[[Array], object]
) -> tuple[list[object], list[int]]:
    """A copy of each image, with three channels in the transform's order, and the labels."""
    images, labels = [], []
    for row in range(len(records)):
        record = records.stored(row)
        try:
            image = transform._in_channel_order(record.image(as_colour=True), records.view)
            images.append(copy(image))
        except DataError as error:
            raise records.fault(row, error) from None
        labels.append(record.label)
    records.check_unchanged()
    return images, labels


def as_pil(rgb: Array) -> Image.Image:
    if rgb.dtype != np.uint8:
        raise DataError("a PIL image cannot hold float data; leave out pil=True")
    return Image.merge("RGB", [Image.fromarray(plane) for plane in rgb])
