"""From the options about boxes to each record's annotation."""

import math
from array import array
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

import numpy as np
from xxhash import xxh3_64

from caffedb._containers.base import Container
from caffedb._containers.lmdb import ImageLmdb
from caffedb._containers.parquet import Parquet
from caffedb._format.arrays import Array, Shape
from caffedb._image.convert import ImageOptions
from caffedb._image.drawn import DRAWN_ON, turn_for
from caffedb._image.header import orientation_of, read_header
from caffedb._image.jpeg import is_sideways
from caffedb._labels.boxes.formats import (
    OF_ALL_IMAGES,
    Annotation,
    Annotations,
    Dialect,
    are_fractions,
    unknown_form,
)
from caffedb._labels.boxes.numbering import label_boxes
from caffedb._labels.folders import all_images
from caffedb._labels.listing import LabelOptions, Listing
from caffedb._schema import boxes as kind
from caffedb._util.digest import digest_of
from caffedb._util.files import StrPath
from caffedb._util.options import BOX_FORMATS, check_choice
from caffedb.datum import Boxes
from caffedb.errors import DataError, UsageError
from caffedb.sources._base import Tally
from caffedb.sources._images.annotations import (
    match_files,
    match_table,
    read_one_file,
    training_set,
)

_SLACK = 1e-6
_SAMPLED = 1000
_NO_SIZE = "boxes of no size are stored as they are, and a Transform drops them"
_BEYOND = "boxes that reach beyond their image are stored as they are, and a Transform clips them"
_OTHER_SIZE = "annotations that state another size than their image has are scaled to it"


@dataclass(frozen=True)
class BoxOptions:
    path: StrPath | None = None
    form: str | None = None
    bbox: str | None = None
    drawn_on: str | None = None
    is_as_ssd: bool = False
    """Whether to store what convert_annoset stores, in its arithmetic and without our doubts."""


def open_boxes(
    root: Container,
    listing: Listing | None,
    options: BoxOptions,
    labels: LabelOptions,
    pixels: ImageOptions,
) -> "tuple[Listing, BoxMaker | None]":
    """Without a listing, one file for all chooses among the images of `root`."""
    check_choice("box_format", options.form, (None, *BOX_FORMATS))
    check_choice("bbox", options.bbox, (None, "xywh", "xyxy"))
    check_choice("drawn_on", options.drawn_on, DRAWN_ON)
    if listing is None or (listing and (options.path is not None or listing.annotations)):
        return read_boxes(root, listing, options, labels, pixels)
    if listing and (options.form or options.bbox):
        option = "--box-format" if options.form else "--bbox"
        raise UsageError(f"{option} needs --boxes, or a list that names each annotation")
    return listing, None


def read_boxes(
    root: Container,
    listing: Listing | None,
    options: BoxOptions,
    labels: LabelOptions,
    pixels: ImageOptions,
) -> "tuple[Listing, BoxMaker | None]":
    dialect, form = Dialect(labels.encoding, options.bbox), options.form
    path = None if options.path is None else str(Path(options.path))
    if path and (annotations := read_one_file(path, form, dialect)):
        if listing and listing.annotations:
            raise UsageError(f"{listing.list_file} names each annotation, so leave out --boxes")
        listing, chosen = match_table(annotations, root, listing, skip_bad=labels.skip_bad)
    else:
        if listing is None:
            has_rows = isinstance(root, Parquet | ImageLmdb)
            listing = Listing.of(root, root.paths) if has_rows else all_images(root)  # type: ignore[attr-defined]
        if not listing:
            return listing, None
        form = "labelme" if form == "coco" else form  # That reader knows SSD's JSON too.
        if form in OF_ALL_IMAGES:
            raise UsageError(f"--box-format {form} needs --boxes to name its one file")
        has_classes = bool(labels.classes)
        annotations, chosen = match_files(listing, path, form, dialect, has_classes=has_classes)
    if options.bbox and not annotations.has_bbox:
        raise UsageError(f"{annotations.name} has no `bbox`, so leave out --bbox")
    if not options.is_as_ssd:
        _check_corners(listing, chosen, annotations, options)
    classes, inputs = (labels.classes, []) if labels.classes else training_set(annotations, dialect)
    listing.inputs += [*annotations.inputs, *inputs]
    listing.annotations = None
    label_of = label_boxes(listing, chosen, annotations, classes)
    if not options.is_as_ssd:
        _check_has_a_box(listing, chosen, annotations.name)
    if annotations.is_upright:
        options = replace(options, drawn_on=options.drawn_on or "upright")
    maker = BoxMaker(pixels, options, are_fractions=annotations.form == "yolo")
    for annotation in chosen:
        maker.append(annotation, label_of)
    return listing, maker


def _check_corners(
    listing: Listing, chosen: Sequence[Annotation], annotations: Annotations, options: BoxOptions
) -> None:
    if annotations.has_bbox and not options.bbox and _fit_only_as_corners(listing, chosen):
        raise DataError(
            f"{annotations.name}: each bbox fits its area or its image only as two corners, and "
            "not as COCO's x, y, width and height; give --bbox xyxy, or else --bbox xywh"
        )
    for annotation in chosen if annotations.form != "yolo" else ():
        if annotation.boxes and are_fractions([n for box in annotation.boxes for n in box.corners]):
            annotation.fault = annotation.fault or (
                f"{annotation.boxes[0].place}: its corners are fractions, where this form has "
                "pixels; multiply them by the width and the height"
            )


def _check_has_a_box(listing: Listing, chosen: Sequence[Annotation], name: str) -> None:
    with_boxes = [position for position, annotation in enumerate(chosen) if annotation.boxes]
    if any(listing.relative_path(position) not in listing.faults for position in with_boxes):
        return
    finding = f"{name} gives none of the images a box"
    if with_boxes:
        raise DataError(f"{finding}: {listing.faults[listing.relative_path(with_boxes[0])]}")
    if listing.faults:
        raise unknown_form(f"{finding}: {next(iter(listing.faults.values()))}")
    raise DataError(f"{finding}; check it, or build them together with images that have some")


def _fit_only_as_corners(listing: Listing, chosen: Sequence[Annotation]) -> bool:
    def bboxes() -> Iterator[tuple[int, float, float, float, float, object]]:
        for position, annotation in enumerate(chosen):
            for _, _, (x, y, right, bottom), _, area in annotation.boxes:
                yield position, x, y, right - x, bottom - y, area

    if any(width < x or height < y for _, x, y, width, height, _ in bboxes()):
        return False
    areas = [
        (area, width * height, (width - x) * (height - y))
        for _, x, y, width, height, area in bboxes()
        if isinstance(area, int | float) and 0 < area < 1e18
    ]
    for reading in (1, 2):
        if areas and all(math.isclose(a[0], a[reading], rel_tol=1e-4, abs_tol=1) for a in areas):
            return reading == 2
    is_beyond = False
    for position, x, y, width, height, _ in islice(bboxes(), _SAMPLED):
        with suppress(DataError):  # It is reported in its turn.
            size = chosen[position].size or _upright_size(listing.read(position))
            if width > size[1] + 1 or height > size[0] + 1:
                return False
            is_beyond |= x + width > size[1] + 1 or y + height > size[0] + 1
    return is_beyond


def _upright_size(file: bytes) -> Shape:
    header = read_header(file)
    return (header.height, header.width)[:: -1 if is_sideways(header.orientation) else 1]


class BoxMaker:
    """The boxes of all images, packed as a listing is.

    One without any images gives convert_annoset's records for classification.
    """

    def __init__(
        self,
        pixels: ImageOptions,
        options: BoxOptions | None = None,
        *,
        are_fractions: bool = False,
    ) -> None:
        self._pixels, self._are_fractions = pixels, are_fractions
        self._options = replace(options or BoxOptions(), path=None, form=None)
        self._corners, self._sizes, self._ends = array("d"), array("d"), array("q", [0])
        self._labels, self._difficult = array("i"), array("b")

    def append(self, annotation: Annotation, label_of: dict[str | int, int]) -> None:
        """The listing refuses an image with a class that has no label."""
        for box in annotation.boxes:
            self._corners.extend(box.corners)
            self._labels.append(label_of.get(box.kind, 0))
            self._difficult.append(box.difficult)
        self._sizes.extend(annotation.size or (0, 0))
        self._ends.append(len(self._labels))

    @property
    def has_boxes(self) -> bool:
        return len(self._ends) > 1

    @property
    def digest(self) -> str:
        packed = self._corners, self._sizes, self._ends, self._labels, self._difficult
        parts = [xxh3_64(each.tobytes()).hexdigest() for each in packed]
        return digest_of((parts, self._are_fractions, vars(self._options)))

    def make(
        self, position: int, file: bytes, upright: Shape, place: str
    ) -> tuple[bytes, list[Tally]]:
        """The annotation of an image that has this upright size, and what is odd about it."""
        if not self.has_boxes:
            return b"", []
        start, end = self._ends[position : position + 2]
        if start == end:
            return kind.annotation(Boxes([], [])), []
        size = tuple(self._sizes[2 * position : 2 * position + 2])
        stated = size if size[0] else None
        turn = turn_for(orientation_of(file), upright, stated, self._options.drawn_on)
        drawn_on = upright[::-1] if is_sideways(turn) else upright
        given = np.array(self._corners[4 * start : 4 * end]).reshape(-1, 4)
        tallies = []
        if stated and stated != drawn_on:
            sizes = f"{drawn_on[1]} wide and {drawn_on[0]} high, not {size[1]:g} and {size[0]:g}"
            if not self._options.is_as_ssd:
                _check_was_resized(given, stated, drawn_on, sizes)
            tallies.append(Tally(_OTHER_SIZE, 1, f"{place}, which is {sizes}"))
        corners = self._fractions(given, stated or drawn_on)
        boxes = Boxes(corners, self._labels[start:end], self._difficult[start:end])
        are_empty = (corners[:, :2] == corners[:, 2:]).any(axis=1)
        are_beyond = ((corners < -_SLACK) | (corners > 1 + _SLACK)).any(axis=1)
        odd = (
            Tally(_NO_SIZE, int(are_empty.sum()), place),
            Tally(_BEYOND, int(are_beyond.sum()), place),
        )
        annotation = kind.annotation(kind.fitted(boxes, turn, upright, self._pixels))
        return annotation, [tally for tally in (*odd, *tallies) if tally.number]

    def _fractions(self, corners: Array, size: Sequence[float]) -> Array:
        precision = np.float32 if self._options.is_as_ssd else np.float64
        sides: Array = np.array([size[1], size[0]] * 2, precision)
        if not self._are_fractions:
            return np.asarray(corners.astype(precision) / sides)
        # Six decimals stand for the whole pixel that they were made from.
        whole = np.rint(corners * sides) / sides + 0.0
        return np.where(np.abs(whole - corners) < _SLACK, whole, corners)


def _check_was_resized(corners: Array, stated: Sequence[float], size: Shape, sizes: str) -> None:
    """A stated size is that of the image before a resize, unless it shows itself to be a slip."""
    reach = corners[:, [3, 2]].max(axis=0) - 1
    if tuple(stated) == size[::-1]:
        cause = "the annotation has those swapped, or the image was turned later"
    elif (reach > stated).any() and (reach <= size).all():
        cause = "its boxes fit only the real size, so correct the stated one"
    else:
        return
    raise DataError(f"it is {sizes}, as its annotation states; {cause}")
