"""Give each image its boxes, as SSD stores them.

`formats` parses annotations, `matching` finds each image's, and `numbering` gives their classes
labels. `open_boxes` takes those steps and checks the result, which a `BoxReader` then encodes.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from xxhash import xxh3_64

from caffedb._files.container import Container
from caffedb._files.lmdb import ImageLmdb
from caffedb._files.parquet import Parquet
from caffedb._format.arrays import Array, Shape
from caffedb._image.header import orientation_of, read_header
from caffedb._image.orientation import orientation_for, rotated_size
from caffedb._image.resize import Resizer
from caffedb._labels.folders import all_images
from caffedb._labels.listing import Listing, ResolvedImagesOptions
from caffedb._options.building import BoxOptions
from caffedb._schema.boxes import annotation as encoded_boxes
from caffedb._schema.boxes import fitted
from caffedb._util.persistence import digest_of
from caffedb._util.wording import option
from caffedb.datum import Boxes
from caffedb.errors import DataError, UsageError
from caffedb.sources._images.boxes import formats, matching
from caffedb.sources._images.boxes.formats import Annotation, Annotations, Box, Dialect
from caffedb.sources._images.boxes.numbering import Category, label_boxes

_SLACK = 1e-6
_SAMPLED = 200
_NO_SIZE = "it has a box of no size; all such are stored as they are, and a Transform drops them"
_BEYOND = "a box reaches beyond it; all such are stored as they are, and a Transform clips them"


def open_boxes(
    root: Container,
    listing: Listing | None,
    options: BoxOptions,
    labels: ResolvedImagesOptions,
    resizer: Resizer,
    drawn_on: str | None,
    *,
    as_ssd: bool = False,
) -> "tuple[Listing, BoxReader | None]":
    """Return the images and their boxes, if any. Without a listing, these choose among `root`'s.

    as_ssd: store what convert_annoset stores, in its arithmetic and without our refusals.
    """
    format = options.box_format
    if listing is not None and options.boxes is None and not listing.annotations:
        if listing and (format or options.bbox):
            name = option("box_format" if format else "bbox")
            raise UsageError(
                f"{name} needs {option('boxes')}, or a list that names each annotation"
            )
        return listing, None
    has_poses = {"yolo-pose": True, "yolo-polygon": False}.get(str(format))
    format = format if has_poses is None else "yolo"
    dialect = Dialect(labels.encoding, options.bbox, has_poses, as_ssd)
    path = None if options.boxes is None else str(Path(options.boxes))
    if path and (annotations := matching.read_dataset_file(path, root, format, dialect)):
        if listing and listing.annotations:
            raise UsageError(
                f"{listing.list_file} names each annotation, so leave out {option('boxes')}"
            )
        listing, chosen = matching.match_dataset_file(annotations, root, listing)
    elif format in formats.DATASET_READERS:
        raise UsageError(
            f"{option('box_format', format)} needs {option('boxes')} to name its one file"
        )
    else:
        if listing is None and isinstance(root, Parquet | ImageLmdb):
            listing = Listing.of(root, root.paths)
        elif listing is None:
            listing = all_images(root)
        if not listing:
            return listing, None
        annotations, chosen = matching.match_image_files(
            listing, path, format, dialect, has_classes=bool(labels.classes)
        )
    if not as_ssd:
        _check_corners(listing, chosen, annotations, options.bbox)
    classes = labels.classes
    if classes is None:
        classes, inputs = matching.training_set_classes(annotations, dialect)
        listing.inputs += inputs
    listing.inputs += annotations.inputs
    label_of = label_boxes(listing, chosen, annotations, classes)
    if not as_ssd:
        _check_has_a_box(listing, chosen, annotations.name)
    # The libraries of these two formats set a photo upright before they use its boxes.
    if annotations.format in ("yolo", "objects"):
        drawn_on = drawn_on or "upright"
    return listing, BoxReader(chosen, label_of, resizer, annotations.format, drawn_on, as_ssd)


def _check_corners(
    listing: Listing, chosen: Sequence[Annotation], annotations: Annotations, bbox: str | None
) -> None:
    has_bbox = annotations.format in ("coco", "objects")
    if bbox and not has_bbox:
        raise UsageError(f"{annotations.name} has no `bbox`, so leave out {option('bbox')}")
    if has_bbox and not bbox and _fit_only_as_corners(listing, chosen):
        raise DataError(
            f"{annotations.name}: its boxes fit their areas or their images only as two corners, "
            f"and not as COCO's x, y, width and height; give {option('bbox', 'xyxy')}, or else "
            f"{option('bbox', 'xywh')}"
        )
    for annotation in chosen if annotations.format != "yolo" else ():
        corners = [corner for box in annotation.boxes for corner in box.corners]
        if corners and formats.are_fractions(corners):
            annotation.fault = annotation.fault or (
                f"{annotation.boxes[0].place}: its corners are fractions, where this form has "
                "pixels; multiply them by the width and the height"
            )


def _check_has_a_box(listing: Listing, chosen: Sequence[Annotation], name: str) -> None:
    paths = [listing.relative_path(at) for at, annotation in enumerate(chosen) if annotation.boxes]
    if any(path not in listing.faults for path in paths):
        return
    finding = f"{name} gives none of the images a box"
    if paths:
        raise DataError(f"{finding}: {listing.faults[paths[0]]}")
    if listing.faults:
        raise formats.unknown_format(f"{finding}: {next(iter(listing.faults.values()))}")
    raise DataError(f"{finding}; check it, or build them together with images that have some")


def _fit_only_as_corners(listing: Listing, chosen: Sequence[Annotation]) -> bool:
    """Return whether more boxes speak for two corners than against. Real sets have odd ones."""
    votes, positions = 0, (at for at, annotation in enumerate(chosen) if annotation.boxes)
    for position in islice(positions, _SAMPLED):
        with suppress(DataError):  # It is reported in its turn.
            size: Sequence[float] | None = chosen[position].size
            if not size:
                header = read_header(listing.read(position))
                size = rotated_size((header.height, header.width), header.orientation)
            votes += sum(_vote_for_corners(box, size) for box in chosen[position].boxes)
    return votes > 0


def _vote_for_corners(box: Box, size: Sequence[float]) -> int:
    """Return 1 if a `bbox` fits its area or its image only as corners, or -1 if only as a size."""
    x, y, right, bottom = box.corners
    third, fourth = right - x, bottom - y
    if third < x or fourth < y:
        return -1
    if isinstance(box.area, int | float) and 0 < box.area < 1e18:
        as_corners = math.isclose(box.area, (third - x) * (fourth - y), rel_tol=1e-4, abs_tol=1)
        as_size = math.isclose(box.area, third * fourth, rel_tol=1e-4, abs_tol=1)
        if as_corners or as_size:
            return as_corners - as_size
    height, width = size[0] + 1, size[1] + 1
    return (third <= width and fourth <= height) - (right <= width and bottom <= height)


class BoxReader:
    """A reader holds the boxes of all images in arrays, and encodes those of one."""

    def __init__(
        self,
        chosen: Sequence[Annotation],
        label_of: Mapping[Category, int],
        resizer: Resizer,
        format: str,
        drawn_on: str | None,
        as_ssd: bool,
    ) -> None:
        self._resizer, self._format = resizer, format
        self._drawn_on, self._as_ssd = drawn_on, as_ssd
        boxes = [box for annotation in chosen for box in annotation.boxes]
        self._corners = np.array([box.corners for box in boxes], np.float64).reshape(-1, 4)
        # The listing refuses an image with a class that has no label.
        self._labels = np.array([label_of.get(box.category, 0) for box in boxes], np.int32)
        self._difficult = np.array([box.difficult for box in boxes], bool)
        self._sizes = np.array([annotation.size or (0, 0) for annotation in chosen], np.float64)
        self._ends = np.cumsum([0, *(len(image.boxes) for image in chosen)], dtype=np.int64)
        packed = self._corners, self._labels, self._difficult, self._sizes, self._ends
        hashes = [xxh3_64(array.tobytes()).hexdigest() for array in packed]
        self.digest = digest_of((hashes, format, drawn_on, as_ssd))

    def make(self, position: int, file: bytes, upright: Shape) -> tuple[bytes, dict[str, str]]:
        """Return the annotation of an image that has this upright size, and warnings by kind."""
        rows, warnings = slice(*self._ends[position : position + 2]), {}
        if rows.start == rows.stop:
            return encoded_boxes(Boxes([], [])), {}
        stated = tuple(self._sizes[position].tolist()) if self._sizes[position, 0] else None
        if self._format == "objects" and stated == upright[::-1]:
            stated = None  # It is that of the file's header, whichever way the boxes were drawn.
        # A size that contradicts the option is refused below.
        clue = stated if self._as_ssd or not self._drawn_on else None
        orientation = orientation_for(orientation_of(file), upright, clue, self._drawn_on)
        size = rotated_size(upright, orientation)
        if stated and stated != size:
            finding = (
                f"it is {size[1]} wide and {size[0]} high, but its annotation states "
                f"{stated[1]:g} and {stated[0]:g}"
            )
            if not (self._as_ssd or _was_scaled(self._corners[rows], stated, size)):
                raise DataError(
                    f"{finding}, which no mere scaling explains; correct the stated size, or "
                    "build from the image that was annotated"
                )
            warnings["stated size"] = f"{finding}; all such boxes are scaled to their image"
        corners = self._fractions(self._corners[rows], stated or size)
        if (corners[:, :2] == corners[:, 2:]).any():
            warnings["empty box"] = _NO_SIZE
        if corners.min() < -_SLACK or corners.max() > 1 + _SLACK:
            warnings["box beyond"] = _BEYOND
        boxes = Boxes(corners, self._labels[rows], self._difficult[rows])
        return encoded_boxes(fitted(boxes, orientation, upright, self._resizer)), warnings

    def _fractions(self, corners: Array, size: Sequence[float]) -> Array:
        precision = np.float32 if self._as_ssd else np.float64
        sides: Array = np.array([size[1], size[0]] * 2, precision)
        if self._format != "yolo":
            return np.asarray(corners.astype(precision) / sides)
        # Six decimals stand for the whole pixel that they were made from.
        whole = np.rint(corners * sides) / sides + 0.0
        return np.where(np.abs(whole - corners) < _SLACK, whole, corners)


def _was_scaled(corners: Array, stated: Sequence[float], size: Shape) -> bool:
    """Return whether a plain resize explains a size. Other proportions may be a crop or a slip."""
    is_alike = abs(stated[0] * size[1] - stated[1] * size[0]) <= max(sum(stated), sum(size))
    reach = corners[:, [3, 2]].max(axis=0) - 1
    fit_only_the_image = (reach > stated).any() and (reach <= size).all()
    return is_alike and not fit_only_the_image
