"""Open the source of `images`, or of the lists that convert_imageset and convert_annoset take."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from caffedb._files.archive import Archive
from caffedb._files.container import Container, Folder
from caffedb._files.lmdb import ImageLmdb
from caffedb._files.parquet import Parquet
from caffedb._format.arrays import Array
from caffedb._image.convert import Converter
from caffedb._image.opencv import opencv
from caffedb._image.resize import Extent
from caffedb._labels.class_file import class_files, read_classes
from caffedb._labels.classes import assign_stated_classes, name_numeric_labels
from caffedb._labels.columns import choose_label_columns, read_labels
from caffedb._labels.folders import PathFilter, read_folders
from caffedb._labels.listing import Listing, ResolvedImagesOptions
from caffedb._labels.lists import parse_list, read_list
from caffedb._labels.matching import find_image
from caffedb._labels.splits import training_paths, training_set_note
from caffedb._labels.table import Column, Table, parquet_table
from caffedb._labels.text import read_lines
from caffedb._labels.webdataset import read_webdataset
from caffedb._options import with_options
from caffedb._options.building import BoxOptions, ImagesOptions
from caffedb._schema import IMAGE, KINDS, MASK, Target
from caffedb._schema.classes import Classes
from caffedb._store.directory import holds_database
from caffedb._util.checks import Progress, check_whole
from caffedb._util.files import StrPath
from caffedb._util.wording import located, option
from caffedb.errors import DataError, NotFoundError, UsageError
from caffedb.sources._base import Source
from caffedb.sources._images.boxes import open_boxes
from caffedb.sources._images.masks import open_masks
from caffedb.sources._images.pictures import open_exported, open_pictures, refuse_exported_folder
from caffedb.sources._images.roots import open_root
from caffedb.sources._images.source import ImageFilesSource
from caffedb.sources._images.targets import TargetFolder, Targets, find_files, open_vectors

_PROBED_LINES = 100


@with_options(ImagesOptions)
def images(root: StrPath, options: ImagesOptions) -> Source:
    """Return a source of image files. By default they are decoded and stored as BGR pixels.

    root: a folder, a zip or tar archive, a WebDataset, Parquet files, or an LMDB of image files.

    Without `list`, each subfolder is a class, and the classes are numbered in sorted order. A root
    that has labels of its own, such as a Parquet file, gives those instead. A validation or test
    set takes its classes from the training set of the same form beside it.

    `classes` may also be the names themselves. The files that `skip_bad` leaves out are listed in
    `Report.skipped`. A Parquet row without a path is named like row-7, and one whose path repeats
    like row-7/tom.jpg. Where two shards hold one name, each path starts with its shard's name.
    Boxes are scaled from a stated size that has the image's proportions, and refused for others.
    """
    converter = options.converted_to(Converter)
    labels = _label_options(options)
    list_file = None if options.list is None else Path(options.list)
    inputs: list[StrPath] = [*class_files(options.classes), *filter(None, [list_file])]
    boxes_path = options.boxes and os.path.realpath(options.boxes)
    if list_file and os.path.realpath(list_file) == boxes_path:
        list_file = None  # A table of boxes chooses its images anyway.

    listing, folder = None, None
    if list_file:
        files, table = _open_list(root, list_file, labels, options.progress)
        listing = read_list(table, files, labels)
    else:
        files = open_root(root, path_column=labels.path_column)
        _check_needs_no_list(files, labels)
    if labels.has_target_files:
        folder = _open_target_folder(files, options, labels.kind or MASK)
    if listing is None and not labels.has_boxes:
        listing = _list_root(files, labels, folder.may_hold_image if folder else lambda _: True)

    listing, boxes = open_boxes(files, listing, options, labels, converter, options.drawn_on)
    targets = _open_targets(listing, folder, options, labels, converter, has_boxes=bool(boxes))
    inputs += [files.name, *files.files, *listing.inputs, *filter(None, [options.mask_colors])]
    if targets and targets.files is not None:
        inputs += [targets.files.root.name, *targets.files.root.files]
    return ImageFilesSource(listing, converter, inputs, targets, boxes, options.skip_bad)


def _label_options(options: ImagesOptions) -> ResolvedImagesOptions:
    targets, masks = options.targets, options.masks
    if None not in (targets, masks) or (options.target_suffix and options.mask_suffix):
        raise UsageError(f"{option('labels_out')} takes either targets or masks; make two builds")
    are_pictures = targets is not None or (options.target_suffix and masks is None)
    suffixes = options.image_suffix, options.target_suffix, options.mask_suffix
    columns = () if options.label_column is None else options.label_column
    if isinstance(columns, str) or not isinstance(columns, Iterable):
        columns = [columns]
    path_column = options.path_column
    return ResolvedImagesOptions(
        path_column=None if path_column is None else _check_column("path_column", path_column),
        label_columns=tuple(_check_column("label_column", column) for column in columns),
        classes=read_classes(options.classes, options.list_encoding),
        no_labels=options.no_labels,
        tags=options.tags,
        one_hot=options.one_hot,
        kind=KINDS.get(options.target_kind or "", IMAGE if are_pictures else None),
        has_target_files=targets is not None or masks is not None or any(suffixes),
        has_boxes=options.boxes is not None,
        encoding=options.list_encoding,
        skip_bad=options.skip_bad,
    )


def _check_column(keyword: str, column: Column) -> Column:
    return column if isinstance(column, str) else check_whole(keyword, column, least=1)


def _open_targets(
    listing: Listing,
    folder: TargetFolder | None,
    options: ImagesOptions,
    labels: ResolvedImagesOptions,
    converter: Converter,
    has_boxes: bool,
) -> Targets | None:
    """Return what a label database would get, or None if a Datum can hold each label."""
    kind, drawn_on = labels.kind, options.drawn_on
    targets = _open_target_files(listing, folder, options, labels, converter)
    if has_boxes and targets:
        raise UsageError(
            f"a record with boxes has no mask; give {option('no_labels', True)}, or build twice"
        )
    if not (targets or has_boxes):
        if labels.no_labels and labels.classes:
            raise UsageError(
                f"{option('no_labels', True)} leaves {option('classes')} nothing to name; drop one "
                "of them"
            )
        if drawn_on and not (kind and kind.follows_image):
            raise UsageError(
                f"{option('drawn_on')} is about boxes or targets; give those, or leave it out"
            )
        chooses_labels = labels.label_columns or labels.tags or labels.one_hot
        if listing and not (chooses_labels or options.no_targets):
            targets = open_exported(listing, labels, converter)
    targets = targets or open_vectors(listing, kind and labels.numeric_kind, converter, drawn_on)
    if listing and kind and kind.follows_image and not (targets and targets.schema.kind is kind):
        where = "a file for each image" if kind.is_picture else "two numbers for each point"
        raise UsageError(
            f"{listing.list_file or listing.root.name} gives no {kind.plural}, which need {where}; "
            f"check {option('target_kind')} and "
            f"{option('targets' if kind.is_picture else 'list')}, or choose their columns with "
            f"{option('label_column')}"
        )
    return targets


def _open_target_folder(root: Container, options: ImagesOptions, kind: Target) -> TargetFolder:
    if not kind.is_picture:
        raise UsageError(
            f"{kind.plural} come from a {option('list')}, and not from files beside the images"
        )
    path = options.masks if options.targets is None else options.targets
    suffixes = options.image_suffix or "", options.target_suffix or options.mask_suffix or ""
    files = root if path is None else open_root(path)
    are_among_images = files.identity("") == root.identity("")
    folder = TargetFolder(root, files.out_of_order(), are_among_images, *suffixes)
    if folder.are_the_images and kind.holds_classes:
        raise UsageError(
            f"the masks lie among the images; tell them apart with {option('mask_suffix')}, such "
            f"as _mask, or pair them in a {option('list')} instead"
        )
    return folder


def _open_target_files(
    images: Listing,
    folder: TargetFolder | None,
    options: ImagesOptions,
    labels: ResolvedImagesOptions,
    converter: Converter,
) -> Targets | None:
    kind = labels.kind or MASK
    has_vectors = images.labels is not None and images.labels.shape[1] > 1
    if folder and (images.masks or images.annotations or has_vectors):
        noun = kind.export_name
        raise UsageError(
            f"with {option(noun + 's')}, a list may give each image one label, and no {noun}; "
            f"choose it among {images.column_summary or 'the columns'} with "
            f"{option('label_column')}, or give {option('no_labels', True)}"
        )
    has_files = images and (folder or images.masks)
    if has_files and not kind.is_picture:
        raise UsageError(f"{images.list_file} names files, which are no {kind.plural}; check it")
    if has_files and kind.holds_classes:
        files = find_files(images, folder, kind)
        return open_masks(images, files, folder, options, labels, converter)
    if images and ((binary := options.binary_masks) is not None or options.mask_colors):
        name = option("mask_colors") if options.mask_colors else option("binary_masks", binary)
        raise UsageError(
            f"{name} needs masks, from {option('masks')} or from a list's second column"
        )
    if not has_files:
        return None
    if labels.classes and not images.class_names:
        raise UsageError(
            f"the values of a picture are no classes, so leave out {option('classes')}"
        )
    return open_pictures(images, find_files(images, folder, kind), converter, options.drawn_on)


def _open_list(
    path: StrPath, file: Path, options: ResolvedImagesOptions, progress: Progress | None = None
) -> tuple[Container, Table]:
    """Return the container that a list's paths start from, and the list as a table."""
    lines = read_lines(file, options.encoding, progress)
    first, folder = list(islice(lines, _PROBED_LINES)), Folder(str(Path(path)))
    # The paths may lead out of a folder that itself holds nothing but a stray archive.
    leads_to_files = False
    with suppress(DataError):  # It is raised when the whole list is read.
        table = parse_list(iter(first), str(file), folder, options)
        cells = (cell for i in range(table.width) for cell in table.column(i)[:10])
        leads_to_files = any(isinstance(cell, str) and find_image(folder, cell) for cell in cells)
    root = folder if leads_to_files and os.path.isdir(path) else open_root(path).out_of_order()
    return root, parse_list(chain(first, lines), str(file), root, options)


def _check_needs_no_list(root: Container, options: ResolvedImagesOptions) -> None:
    for name, value in (
        (option("path_column"), options.path_column),
        (option("label_column"), options.label_columns),
        (option("tags"), options.tags),
        (option("one_hot", True), options.one_hot),
    ):
        if value and not isinstance(root, Parquet):
            raise UsageError(f"{name} needs {option('list')}")
    if not options.has_target_files:
        refuse_exported_folder(root)


def _list_root(root: Container, options: ResolvedImagesOptions, keeps: PathFilter) -> Listing:
    """List the images with the root's own labels, or else with those of its class folders."""
    if isinstance(root, Parquet):
        return _list_parquet(root, options)
    if isinstance(root, ImageLmdb):
        if options.needs_labels:
            raise DataError(
                f"{root.name} holds no labels; give them with {option('list')}, or take the images "
                f"as they are with {option('no_labels', True)}"
            )
        return Listing.of(root, root.paths)
    listing = (
        read_webdataset(root, no_labels=options.no_labels) if isinstance(root, Archive) else None
    )
    if listing is None:
        return read_folders(root, options, keeps, lambda: _training_root(root, options))
    if options.classes and listing.class_names:
        assign_stated_classes(listing, listing.class_names, options.classes)
    elif options.classes and listing.labels is not None:
        name_numeric_labels(
            listing, options.classes, [f"{label:.0f}" for label in listing.labels[:, 0]]
        )
    return listing


def _list_parquet(root: Parquet, options: ResolvedImagesOptions) -> Listing:
    def training() -> Table | None:
        training_root = _training_root(root, options)
        return parquet_table(training_root) if isinstance(training_root, Parquet) else None

    listing, table = Listing.of(root, root.paths), parquet_table(root)
    if listing and not options.no_labels:
        columns = choose_label_columns(
            table, table.headings.index(root.tables[0].image_column), options
        )
        if columns or options.one_hot:
            read_labels(listing, table, columns, options, training)
    return listing


def _training_root(root: Container, options: ResolvedImagesOptions) -> Container | None:
    for path in training_paths(root.name):
        is_of_another_form = os.path.isfile(path) and os.path.isdir(root.name)
        if is_of_another_form or holds_database(Path(path)):
            continue
        with suppress(NotFoundError), located(f"{root.name} {training_set_note()}"):
            return open_root(path, path_column=options.path_column)
    return None


@dataclass(frozen=True, kw_only=True)
class _BoundedConverter(Converter):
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
    labels, converter = ResolvedImagesOptions(classes=label_map), _BoundedConverter(**options)
    folder, table = _open_list(root, Path(list_file), ResolvedImagesOptions())
    listing = read_list(table, folder, ResolvedImagesOptions())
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
