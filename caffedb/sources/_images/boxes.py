"""Finding the images' boxes, and making each record's annotation."""

import glob
import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from caffedb._containers.archive import member_of
from caffedb._containers.base import Container
from caffedb._containers.folder import Folder
from caffedb._containers.lmdb import ImageLmdb
from caffedb._containers.parquet import Parquet, is_parquet
from caffedb._format.arrays import Shape
from caffedb._image.convert import ImageOptions
from caffedb._image.header import orientation_of
from caffedb._image.jpeg import is_sideways
from caffedb._labels.boxes import (
    OF_MANY_IMAGES,
    OF_ONE_IMAGE,
    TABLE_ENDINGS,
    marks_in_files,
    marks_in_table,
)
from caffedb._labels.boxes.coco import read_objects
from caffedb._labels.boxes.marks import Table
from caffedb._labels.boxes.rows import BoxRows
from caffedb._labels.folders import all_images
from caffedb._labels.listing import LabelOptions, Listing
from caffedb._schema import boxes as kind
from caffedb._util.files import StrPath, reading
from caffedb._util.options import BOX_FORMATS, check_choice
from caffedb._util.wording import located, warn
from caffedb.errors import DataError, NotFoundError, UsageError
from caffedb.sources._base import Tally
from caffedb.sources._images.archives import file_around, open_annotation_files
from caffedb.sources._images.roots import open_root

_SLACK = 1e-6
_NO_SIZE = "boxes of no size are stored as they are, and a Transform drops them"
_BEYOND = "boxes that reach beyond their image are stored as they are, and a Transform clips them"
_OTHER_SIZE = (
    "annotations that state another size than their image has are scaled to it, which is right if "
    "the image was resized later"
)
_WITHIN_A_PIXEL = (
    "images have all their boxes within their first pixel; if the corners are fractions, multiply "
    "them by the width and the height"
)
_TURNED = (
    "images with an EXIF rotation have their boxes turned with them, which is wrong if those were "
    "drawn on the upright image; check them with `caffedb show`, and if so save the images upright"
)


@dataclass(frozen=True)
class Annotations:
    """What `--boxes` names: a table of all the images, or else a place with a file for each."""

    name: str
    root: Container
    table: Table | None

    @property
    def files(self) -> list[str]:
        return [self.root.name, *self.root.files]


@dataclass(frozen=True)
class BoxOptions:
    path: StrPath | None = None
    form: str | None = None
    bbox: str | None = None
    drawn_on: str | None = None


def open_boxes(
    root: Container,
    listing: Listing | None,
    options: BoxOptions,
    labels: LabelOptions,
    pixels: ImageOptions,
) -> "tuple[Listing, BoxMaker | None]":
    """Without a listing, the annotations choose among the images of `root`."""
    check_choice("box_format", options.form, (None, *BOX_FORMATS))
    given = None if options.path is None else open_annotations(options.path, options.form)
    if given and given.root.incomplete and not root.incomplete:
        # No limit would keep out the images whose boxes are missing.
        raise DataError(f"{given.root.incomplete}, or give --boxes one of the files")
    if listing is None:
        listing = (
            Listing.of(root, root.paths)
            if isinstance(root, Parquet | ImageLmdb)
            else all_images(root)
        )
    if not (listing and (given or listing.annotations)):
        if listing and options.form:
            raise UsageError("--box-format needs --boxes, or a list that names each annotation")
        return listing, None
    listing.inputs += given.files if given else []
    return listing, BoxMaker(box_rows(listing, given, options.form, labels), pixels)


def open_annotations(path: StrPath, form: str | None) -> Annotations:
    name, ending = str(Path(path)), Path(path).suffix.lower()
    if os.path.isdir(name) and next(Path(name).glob("*.parquet"), None):
        name = os.path.join(glob.escape(name), "*.parquet")
    if os.path.isdir(name):
        root: Container = Folder(name)
    elif ending in TABLE_ENDINGS or (form in OF_MANY_IMAGES and not is_parquet(name)):
        return _table_in(Path(path), form or TABLE_ENDINGS[ending])
    elif ending in {own.ending for own in OF_ONE_IMAGE.values()}:
        raise UsageError(
            f"{name} is one file; give --boxes the folder that has one for each image, or for a "
            "table of all boxes give --box-format csv"
        )
    elif is_parquet(name):
        tables = open_root(name)
        assert isinstance(tables, Parquet)
        return Annotations(name, tables, read_objects(tables))
    elif found := file_around(Path(path)):
        root = open_annotation_files(name, str(found[0]), found[1])
    else:
        raise NotFoundError(f"{name}: no such folder or file; give the one that holds the boxes")
    if form in OF_MANY_IMAGES:
        raise UsageError(f"--box-format {form} needs --boxes to name its one file, not {name}")
    return Annotations(name, root.out_of_order(), None)


def _table_in(path: Path, form: str) -> Annotations:
    """It may lie inside an archive, as COCO's are published."""
    if form not in OF_MANY_IMAGES:
        raise UsageError(f"--box-format {form} needs --boxes to name a folder, not {path}")
    (on_disk, inside), content = file_around(path) or (None, ""), None
    if on_disk == path:
        with reading(path):
            content = path.read_bytes()
    elif on_disk:
        with located(on_disk):
            content = member_of(str(on_disk), inside.removesuffix("/"))
    if content is None:
        raise NotFoundError(f"{path}: no such file; give the one that holds the boxes")
    return Annotations(str(path), Folder(str(on_disk)), OF_MANY_IMAGES[form](content, str(path)))


def box_rows(
    listing: Listing, given: Annotations | None, form: str | None, wanted: LabelOptions
) -> BoxRows:
    """Without `given`, the list has named each image's annotation."""
    table = given and given.table
    if table and listing.annotations is not None:
        raise UsageError(f"{listing.list_file} names each annotation, so leave out --boxes")
    if given and table:
        _check_has_names(given.root, listing.root)
        marks = marks_in_table(listing, table, given.name, skip_bad=wanted.skip_bad)
    elif form == "csv":
        raise UsageError("--box-format csv needs --boxes to name its one file")
    else:
        marks = list(marks_in_files(listing, given.root if given else listing.root, form))
    listing.annotations = None
    rows = BoxRows(marks, table or Table({}), wanted.classes)
    listing.class_names = rows.names
    listing.faults |= {listing.relative_path(at): fault for at, fault in rows.faults.items()}
    if not any(own.classes for own in marks):
        warn(f"{given.name if given else listing.list_file} gives none of the images a box")
    elif form == "yolo" and given and not wanted.classes and given.root.has_file("classes.txt"):
        warn(
            f"the classes get no names; for those, give --classes {given.root.place('classes.txt')}"
        )
    return rows


def _check_has_names(tables: Container, images: Container) -> None:
    """A row's number says nothing of another file."""
    is_own = [*map(os.path.realpath, tables.files)] == [*map(os.path.realpath, images.files)]
    if isinstance(tables, Parquet) and tables.has_numbered_rows and not is_own:
        raise UsageError(
            f"the images in {tables.name} have no names of their own, so its boxes cannot be "
            f"matched to those in {images.name}; give the same files as ROOT and as --boxes"
        )


@dataclass(frozen=True)
class BoxMaker:
    rows: BoxRows | None
    """None gives convert_annoset's records for classification, which have no annotation."""
    options: ImageOptions
    precision: type = np.float64

    @property
    def has_boxes(self) -> bool:
        return self.rows is not None

    @property
    def digest(self) -> str:
        return self.rows.digest() if self.rows else ""

    def make(
        self, position: int, file: bytes, upright: Shape, place: str
    ) -> tuple[bytes, list[Tally]]:
        """The annotation of an image that has this upright size, and what is odd about it."""
        if self.rows is None:
            return b"", []
        turn, stated = orientation_of(file), self.rows.stated_size(position)
        stored = upright[::-1] if is_sideways(turn) else upright
        # Which side is longer tells on which it was drawn, even if the image was resized later.
        leaning = 0.0
        if stated and is_sideways(turn):
            leaning = (stated[0] - stated[1]) * (upright[0] - upright[1])
        if leaning > 0:
            turn, stored = 1, upright
        boxes = self.rows.boxes(position, stored, self.precision)
        corners = boxes.corners
        are_empty = (corners[:, :2] == corners[:, 2:]).any(axis=1)
        are_beyond = ((corners < -_SLACK) | (corners > 1 + _SLACK)).any(axis=1)
        tallies = [
            Tally(_NO_SIZE, int(are_empty.sum()), place),
            Tally(_BEYOND, int(are_beyond.sum()), place),
        ]
        if self.rows.seem_to_be_fractions(position):
            tallies.append(Tally(_WITHIN_A_PIXEL, 1, place))
        if stated and stated != stored:
            sizes = f"{stored[1]} wide and {stored[0]} high, not {stated[1]:g} and {stated[0]:g}"
            tallies.append(Tally(_OTHER_SIZE, 1, f"{place}, which is {sizes}"))
        if turn != 1 and len(boxes) and not leaning:
            tallies.append(Tally(_TURNED, 1, place))
        boxes = kind.fitted(boxes, turn, upright, self.options)
        return kind.annotation(boxes), [tally for tally in tallies if tally.number]
