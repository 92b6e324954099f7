"""From the options of `database` to the edits of its records."""

from dataclasses import replace

from caffedb._dataset.pairs import check_can_be_written
from caffedb._image.convert import ImageOptions
from caffedb._labels.class_file import class_files, read_classes
from caffedb._options import with_options
from caffedb._options.building import CopyOptions
from caffedb.reader import Database, whole_dataset_of
from caffedb.sources._base import Source
from caffedb.sources._database.classes import class_edits
from caffedb.sources._database.conversion import Following, conversion_of
from caffedb.sources._database.source import DatabaseSource


@with_options(CopyOptions)
def database(path: Database, options: CopyOptions) -> Source:
    """Return a source of existing records. A record that needs no change is not decoded.

    path: the records. A slice or a selection of a Reader gives just those, with its targets.

    `rename` applies before `classes`, and both apply to the targets: the labels, the boxes or a
    mask's values. A class that has records must be among `classes`. Resized pixels are those of a
    build from the same images. Boxes move with their image, and floats stay floats.

    The records keep their keys. They are numbered again only if the build shuffles or appends, if
    there are several databases, or if a Reader repeats or reorders records. Each new key then ends
    in the old one, without its running number.
    """
    encode = options.encode or (None if options.quality is None else "keep")
    pixels = options.converted_to(ImageOptions, encode=None if encode == "raw" else encode)
    data = whole_dataset_of(
        path,
        options.targets,
        no_targets=options.no_targets,
        required=True,
        stored_order=options.stored_order,
        target_kind=options.target_kind,
    )
    check_can_be_written(data, compares_labels=options.relabel is None, skip_bad=options.skip_bad)
    classes = read_classes(options.classes, options.list_encoding)
    pads = options.resize_mode == "pad"
    edits = class_edits(data, options.relabel, classes, options.rename or {}, pads=pads)
    if conversion := conversion_of(data, pixels, options.encode, options.drawn_on == "upright"):
        schema = replace(edits[0].schema, channel_order=conversion.order)
        edits[0] = replace(edits[0], schema=schema, conversion=conversion)
        if edits[1:] and ((schema := edits[1].schema).target.follows_image or schema.doubt):
            following = Following(pixels, schema, conversion.is_drawn_upright)
            edits[1] = replace(edits[1], following=following)
    inputs = class_files(options.classes)
    return DatabaseSource(data, edits, skip_bad=options.skip_bad, inputs=inputs)
