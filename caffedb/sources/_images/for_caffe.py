"""Read the lists of convert_imageset and of SSD's convert_annoset."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from caffedb._format.arrays import Array
from caffedb._image.convert import ImageOptions
from caffedb._image.opencv import opencv
from caffedb._image.resize import Extent
from caffedb._labels.listing import LabelOptions
from caffedb._labels.lists import read_list
from caffedb._options.building import BoxOptions
from caffedb._schema.classes import Classes
from caffedb.errors import DataError
from caffedb.sources._base import Source
from caffedb.sources._images.boxes import open_boxes
from caffedb.sources._images.opening import open_list
from caffedb.sources._images.source import ImageFilesSource
from caffedb.sources._images.targets import open_vectors


@dataclass(frozen=True, kw_only=True)
class _BoundedConverter(ImageOptions):
    """The short side is enlarged to `min_dim`, and then the long one is shrunk to `max_dim`."""

    min_dim: int = 0
    max_dim: int = 0

    def resize(self, pixels: Array, extent: Extent, **keywords: Any) -> Array:
        if not (self.min_dim or self.max_dim):
            return super().resize(pixels, extent, **keywords)
        short, long = map(np.float32, sorted(extent.size))
        scale = max(np.float32(self.min_dim) / short, np.float32(1))
        if self.max_dim and int(scale * long) > self.max_dim:
            scale = np.float32(self.max_dim) / long
        if not short * scale > 0.5 or short * long * scale * scale > self.max_pixels:
            raise DataError("--min_dim and --max_dim leave it no pixels, or far too many")
        factor = float(scale)
        return pixels if scale == 1 else opencv().resize(pixels, None, fx=factor, fy=factor)


def caffe_list(
    root: str,
    list_file: str,
    *,
    is_for_ssd: bool = False,
    box_format: str | None = None,
    label_map: Classes | None = None,
    **options: Any,
) -> Source:
    """Return a list's source. Each line has a label, or with `box_format` an annotation's path."""
    labels, converter = LabelOptions(classes=label_map), _BoundedConverter(**options)
    folder, table = open_list(root, Path(list_file), LabelOptions())
    listing = read_list(table, folder, LabelOptions())
    if listing and (listing.annotations is None) != (box_format is None):
        finding = "has a label, and not the path of an annotation; leave out"
        if box_format is None:
            finding = "names an annotation, which is no label; for boxes, use convert_annoset with"
        raise DataError(f"{list_file}, line {listing.line(0)} {finding} --anno_type=detection")
    reader = "labelme" if box_format == "coco" else box_format  # That reader knows SSD's JSON too.
    _, boxes = open_boxes(
        folder, listing, BoxOptions(box_format=reader), labels, converter, "stored", as_ssd=True
    )
    if listing.masks:
        raise DataError(
            f"{listing.place(0)}: its label is an image; for masks, use `caffedb build images`"
        )
    inputs = list_file, folder.name, *folder.files
    targets = open_vectors(listing, None, converter, None)
    return ImageFilesSource(listing, converter, inputs, targets, boxes, is_for_ssd=is_for_ssd)
