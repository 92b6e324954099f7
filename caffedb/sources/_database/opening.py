"""From the options of `database` to the edits of its records."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from numpy.typing import ArrayLike

from caffedb._dataset.pairs import check_can_be_written
from caffedb._image.convert import ImageOptions
from caffedb._labels.class_file import class_files, read_classes
from caffedb._util.files import StrPath
from caffedb._util.options import MAX_PIXELS, check_choice
from caffedb.reader import Database, whole_dataset_of
from caffedb.sources._base import Source
from caffedb.sources._database.classes import class_edits
from caffedb.sources._database.conversion import ENCODINGS, Following, conversion_of
from caffedb.sources._database.source import DatabaseSource


def database(
    path: Database,
    relabel: ArrayLike | None = None,
    *,
    targets: Database | None = None,
    no_targets: bool = False,
    target_kind: str | None = None,
    stored_order: str | None = None,
    classes: StrPath | Sequence[str] | None = None,
    rename: Mapping[str | int, str | int] | None = None,
    height: int | None = None,
    width: int | None = None,
    resize_mode: str = "squash",
    short_side: int | None = None,
    gray: bool = False,
    channel_order: str | None = None,
    encode: str | None = None,
    quality: int | None = None,
    alpha: str | None = None,
    bits: int | None = None,
    max_pixels: int = MAX_PIXELS,
    drawn_on: str = "stored",
    list_encoding: str | None = None,
    skip_bad: bool = False,
) -> Source:
    """A source of the records of existing databases. One that needs no change is not decoded.

    path: the records. A slice or a selection of a Reader gives just those.
    relabel: a new label for each record. Targets that are the same classes change with them.
    targets: a label database with the same keys, whose records go to the build's `labels_out`. So
        do a Reader's own targets, and those that the images were built with. Masks, pictures and
        keypoints are resized with their images.
    no_targets: leave the images' targets behind.
    target_kind: "class", "vector", "keypoints", "mask" or "image". It says what the targets are,
        or without any what the database itself holds, and the copy records it.
    stored_order: "rgb" or "bgr", for a database that does not record the order of its colours. The
        copy records it.
    classes: the class names in the order of their labels, or a file or a database that has them.
        They name the labels of a database without names. One that has names is renumbered to this
        order, and a class that has records must be among them.
    rename: a new name for some classes, which are given by name or by number. A class that gets
        the name of another is merged into it, and the later classes move up. `classes` then holds
        the new names. Both apply to the targets: the labels, the boxes or a mask's values.
    height, width, resize_mode, short_side, gray, alpha, bits, max_pixels: the same as in `images`.
        The pixels are those of a build from the same images. Boxes move with their image, and
        floats stay floats.
    channel_order: convert the colours to this order, "bgr" or "rgb".
    encode: store the images as "jpg" or "png" files, or as "raw" pixels. By default each record is
        stored as it was.
    quality: encode each JPEG again with this quality, from 1 to 100. Otherwise only those that
        change are encoded, with 95.
    drawn_on: "upright" if the boxes or targets of files with an EXIF rotation were drawn on the
        upright image. By default they belong to the "stored" pixels, which Caffe decodes.
    list_encoding: the encoding of the file of `classes`, if it is not Unicode.
    skip_bad: leave out the records that are damaged, and list them in `Report.skipped`.

    The records keep their keys. They are numbered again only if the build shuffles or appends, if
    there are several databases, or if a Reader repeats or reorders records. Each new key then ends
    in the old one, without its running number.
    """
    check_choice("encode", encode, (None, *ENCODINGS))
    check_choice("drawn_on", drawn_on, ("stored", "upright"))
    options = ImageOptions(
        height=height,
        width=width,
        resize_mode=resize_mode,
        short_side=short_side,
        gray=bool(gray),
        channel_order=channel_order,
        encode=None if encode == "raw" else encode or (None if quality is None else "keep"),
        quality=quality,
        alpha=alpha,
        bits=bits,
        max_pixels=max_pixels,
    )
    data = whole_dataset_of(
        path,
        targets,
        no_targets=no_targets,
        required=True,
        stored_order=stored_order,
        target_kind=target_kind,
    )
    check_can_be_written(data, compares_labels=relabel is None, skip_bad=skip_bad)
    listed = read_classes(classes, list_encoding)
    edits = class_edits(data, relabel, listed, rename or {}, pads=resize_mode == "pad")
    if conversion := conversion_of(data, options, encode, drawn_on == "upright"):
        schema = replace(edits[0].schema, channel_order=conversion.order)
        edits[0] = replace(edits[0], schema=schema, conversion=conversion)
        if edits[1:] and ((schema := edits[1].schema).target.follows_image or schema.doubt):
            following = Following(options, schema, conversion.is_drawn_upright)
            edits[1] = replace(edits[1], following=following)
    return DatabaseSource(data, edits, skip_bad=bool(skip_bad), inputs=class_files(classes))
