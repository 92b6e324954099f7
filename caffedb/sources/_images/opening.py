"""From the options of `images` to a listing of the files, with their labels and masks."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from caffedb._containers.base import Container
from caffedb._containers.folder import Folder
from caffedb._containers.parquet import Parquet
from caffedb._image.convert import ImageOptions
from caffedb._image.mask import IGNORED, Colour
from caffedb._labels.class_file import class_files, read_classes
from caffedb._labels.class_names import number_classes, with_columns_as_classes
from caffedb._labels.colours import read_colours
from caffedb._labels.exported import check_has_no_list, exported_in, with_targets
from caffedb._labels.folders import read_folders
from caffedb._labels.listing import Column, Listing, Wanted
from caffedb._labels.lists.file import ListFile, finds_files, read_list
from caffedb._labels.masks import Masks, check_masks_exist
from caffedb._labels.own import read_own
from caffedb._schema.classes import Classes
from caffedb._util.files import StrPath
from caffedb._util.options import BOX_FORMATS, check_choice
from caffedb._util.wording import quoted, warn
from caffedb.errors import DataError, UsageError
from caffedb.sources._base import Source
from caffedb.sources._images.boxes import Annotations, BoxMaker, box_rows, open_annotations
from caffedb.sources._images.masks import MaskOptions
from caffedb.sources._images.roots import open_root
from caffedb.sources._images.source import ImageFilesSource


def open_images(
    path: StrPath,
    list_file: ListFile | None,
    path_column: Column | None,
    label_columns: tuple[Column, ...],
    *,
    classes: StrPath | Sequence[str] | None = None,
    skip_bad: bool = False,
    no_labels: bool = False,
    tags: str | None = None,
    one_hot: bool = False,
    masks: StrPath | None = None,
    image_suffix: str | None = None,
    mask_suffix: str | None = None,
    mask_colors: StrPath | None = None,
    binary_masks: bool = False,
    boxes: StrPath | None = None,
    box_format: str | None = None,
    no_targets: bool = False,
    **keywords: Any,
) -> Source:
    options, suffixes = ImageOptions(**keywords), (image_suffix or "", mask_suffix or "")
    has_masks = masks is not None or any(suffixes)
    known = read_classes(classes)
    check_choice("box_format", box_format, (None, *BOX_FORMATS))
    has_boxes = boxes is not None
    wanted = Wanted(
        path_column, label_columns, known, no_labels, has_masks, skip_bad, tags, one_hot, has_boxes
    )
    if binary_masks and mask_colors is not None:
        raise UsageError("--binary-masks and --mask-colors both say what a mask means; choose one")
    colours = None if mask_colors is None else read_colours(Path(mask_colors))
    annotations = None if boxes is None else open_annotations(boxes, box_format)
    if annotations and list_file is None:
        wanted = replace(wanted, no_labels=True, classes=None)
    root = _open(path, list_file, wanted, annotations)
    if annotations and annotations.root.incomplete and not root.incomplete:
        # No limit would keep out the images whose boxes are missing.
        raise DataError(f"{annotations.root.incomplete}, or give --boxes one of the files")
    if not (list_file or has_masks) and exported_in(root):
        check_has_no_list(root)
    finder = _masks_of(root, masks, *suffixes) if has_masks else None

    if annotations and list_file and annotations.is_also(list_file.path):
        listing = annotations.listing_in(root.out_of_order(), skip_bad=skip_bad)
    elif list_file is not None:
        listing = read_list(root.out_of_order(), list_file, wanted)
    elif (own := read_own(root, wanted)) is not None:
        listing = own
    else:
        listing = read_folders(root, wanted, finder)
    if finder:
        if listing.masks is not None or listing.annotations or len(listing.labels) > len(listing):
            raise UsageError(
                "with --masks, a list may give each image one label, and no mask; choose it among "
                f"{listing.columns or 'the columns'} with --label-column, or give --no-labels"
            )
        listing.masks = finder.find(listing)

    numbers, box_maker = None, None
    if (annotations or listing.annotations) and listing:
        if listing.masks is not None:
            raise UsageError("a record with boxes has no mask; give --no-labels, or build twice")
        wanted = replace(wanted, classes=known)
        box_maker = BoxMaker(box_rows(listing, annotations, box_format, wanted))
    elif box_format and listing:
        raise UsageError("--box-format needs --boxes, or a list that names each annotation")
    if listing.masks is not None:
        numbers = _name_masks(listing.masks, _classes_of_masks(listing, known, colours), colours)
        if not skip_bad:
            check_masks_exist(listing, listing.masks, finder)
    elif binary_masks or colours:
        option = "--binary-masks" if binary_masks else "--mask-colors"
        raise UsageError(f"{option} needs masks, from --masks or from a list's second column")
    elif no_labels and known and not box_maker:
        raise UsageError("--no-labels leaves --classes nothing to name; drop one of them")

    has_other_targets = listing.masks or box_maker or label_columns or tags or one_hot or no_targets
    if listing and not has_other_targets and (exported := exported_in(root)):
        if known and not exported.images_have_classes:
            raise UsageError(
                f"{root.name} is an exported pair whose images have no class names; build it "
                "without --classes, and give that to `caffedb copy --targets` afterwards"
            )
        listing = with_targets(listing, exported)

    if list_file:
        listing = with_columns_as_classes(listing, listing.class_names or ())
    inputs = [list_file and list_file.path, *class_files(classes), mask_colors]
    inputs += [
        file for own in (root, finder and finder.root) if own for file in (own.name, *own.files)
    ]
    inputs += annotations.files if annotations else []
    files = tuple(Path(file) for file in inputs if isinstance(file, str | os.PathLike))
    mask_options = MaskOptions(binary_masks, numbers)
    # A list says for itself which images are meant, and those that are missing are reported.
    incomplete = None if list_file else root.incomplete
    return ImageFilesSource(listing, options, skip_bad, files, mask_options, box_maker, incomplete)


def open_listed(path: StrPath, file: ListFile) -> Container:
    # A list's paths may lead out of a folder that itself holds nothing but a stray archive.
    if os.path.isdir(path) and finds_files(folder := Folder(str(Path(path))), file):
        return folder
    return open_root(path)


def _open(
    path: StrPath, file: ListFile | None, wanted: Wanted, annotations: Annotations | None
) -> Container:
    if file is not None:
        is_a_table = annotations and annotations.is_also(file.path)
        return open_root(path) if is_a_table else open_listed(path, file)
    root = open_root(path, path_column=wanted.path_column)
    for_tables = {
        "--path-column": wanted.path_column,
        "--label-column": wanted.label_columns,
        "--tags": wanted.tags,
        "--one-hot": wanted.one_hot,
    }
    if (option := next(filter(for_tables.get, for_tables), None)) and not isinstance(root, Parquet):
        raise UsageError(f"{option} needs --list")
    return root


def _masks_of(root: Container, path: StrPath | None, image_suffix: str, mask_suffix: str) -> Masks:
    own = root if path is None else open_root(path)
    are_among_images = own.identity("") == root.identity("")
    if are_among_images and image_suffix == mask_suffix:
        raise UsageError(
            "the masks lie among the images; tell them apart with --mask-suffix, such as _mask, "
            "or pair them in a --list instead"
        )
    return Masks(own.out_of_order(), are_among_images, image_suffix, mask_suffix)


def _classes_of_masks(
    images: Listing, known: Classes | None, colours: dict[Colour, str] | None
) -> Classes | None:
    """`known`, unless those are only the classes of the images."""
    if known is None:
        return None
    if images.class_names and not (colours and all(map(known.labels_of, colours.values()))):
        if images.list_file and not any(images.labels):
            warn(
                f"{images.list_file}: --classes names its labels, which are all 0; to name the "
                "values of the masks instead, add --no-labels"
            )
        return None
    # labelme's labels.txt counts from -1.
    return Classes(known.names[1:]) if known.names[:2] == ("__ignore__", "_background_") else known


def _name_masks(
    masks: Listing, classes: Classes | None, colours: dict[Colour, str] | None
) -> dict[Colour, int] | None:
    """Returns each colour's number: its place in its file, or that of its name in `classes`."""
    if colours is None:
        masks.class_names = classes.names if classes else None
        return None
    if classes is None:
        masks.class_names = names = tuple(colours.values())
        if twice := next((name for name in names if names.count(name) > 1), None):
            raise DataError(
                f"--mask-colors has {quoted(twice)} twice; rename one, or give --classes, with "
                "which several colours may share a class"
            )
        return {colour: number for number, colour in enumerate(colours)}
    places = dict.fromkeys(colours.values(), "--mask-colors")
    masks.class_names, numbers = number_classes(places, classes)
    if max(numbers.values()) >= IGNORED:
        raise DataError(f"a mask has room for {IGNORED} classes, and --classes has more")
    return {colour: numbers[name] for colour, name in colours.items()}
