"""Make a source of a database, and turn its options into edits of its classes and images."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.opening import whole_dataset_of
from caffedb._dataset.targets import (
    check_can_be_written,
    check_kind_is_known,
    differing_labels,
    has_target_classes,
    holds_only_labels,
    is_black_and_white,
    repeats_labels,
)
from caffedb._format.arrays import Indices, as_labels
from caffedb._image.convert import Converter
from caffedb._labels.class_file import class_files, read_classes
from caffedb._options import with_options
from caffedb._options.building import CopyOptions
from caffedb._schema import CLASS, VECTOR
from caffedb._schema.classes import Classes
from caffedb._schema.label import REPEATED_LABEL
from caffedb._schema.renumbering import Renames, plan_renaming
from caffedb._store.scan import SCAN_BYTES, all_labels
from caffedb._util.wording import located, option, some_of, warn
from caffedb.datum import form_of
from caffedb.errors import DataError, UsageError
from caffedb.reader import Database
from caffedb.sources._base import Source
from caffedb.sources._database_source import (
    ENCODINGS,
    DatabaseSource,
    Edits,
    ImageConversion,
    TargetConversion,
)


@with_options(CopyOptions)
def database(path: Database, options: CopyOptions) -> Source:
    """Return a source of existing records. A record that needs no change is not decoded.

    path: the records. A slice or a selection of a Reader gives just those, with its targets.

    `rename` applies before `classes`, and both apply to the targets: the labels, the boxes or a
    mask's values. A class that has records must be among `classes`. Resized pixels are those of a
    build from the same images. Boxes move with their image, and floats stay floats. Raw records of
    floats, or with neither one nor three channels, cannot become jpg or png.

    The records keep their keys. They are numbered again only if the build shuffles or appends, if
    there are several databases, or if a Reader repeats or reorders records. Each new key then ends
    in the old one, without its running number.
    """
    encode = options.encode or (None if options.quality is None else "keep")
    pixels = options.converted_to(Converter, encode=None if encode == "raw" else encode)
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
    edits = _class_edits(data, options.relabel, classes, options.rename or {}, pads=pads)
    if conversion := _image_conversion(data, pixels, options.encode, options.drawn_on == "upright"):
        schema = replace(edits[0].schema, channel_order=conversion.order)
        edits[0] = replace(edits[0], schema=schema, conversion=conversion)
        if edits[1:] and ((schema := edits[1].schema).target.follows_image or schema.ambiguity):
            follows = TargetConversion(pixels, schema, conversion.is_drawn_upright)
            edits[1] = replace(edits[1], target_conversion=follows)
    inputs = class_files(options.classes)
    return DatabaseSource(data, edits, skip_bad=options.skip_bad, inputs=inputs)


def _class_edits(
    data: Dataset, relabel: ArrayLike | None, classes: Classes | None, rename: Renames, pads: bool
) -> list[Edits]:
    """Return the edits of each half. `relabel` applies first, then `rename` and `classes`."""
    is_mapping = isinstance(rename, Mapping)
    if not (is_mapping and all(isinstance(new, str | Integral) for new in rename.values())):
        raise UsageError("rename maps old names to new ones, as in {'tabby': 'cat'}")
    edits = [Edits(data.schema)]
    if relabel is not None:
        if not data.schema.is_labelled:
            data = replace(data, schema=replace(data.schema, names=None, is_labelled=True))
        kind = REPEATED_LABEL if repeats_labels(data) else CLASS
        edits = [Edits(data.schema, _new_labels(data, relabel), kind)]
    of_labels, of_targets = (set(half.schema.names or ()) for half in (data, data.target_half))
    names_labels = bool(rename) and set(rename) <= of_labels - of_targets
    renames = bool(data and (classes or rename))
    renames_targets = renames and has_target_classes(data) and not names_labels
    if renames and not renames_targets:
        edits = [_rename_labels(data, edits[0], classes, rename)]
    if data.targets is not None:
        edits.append(_follow_labels(data, data.targets, edits[0]))
    if renames_targets:
        edits[-1] = _rename_targets(data.target_half, edits[-1], classes, rename)
        if data.targets is not None and not data.schema.is_labelled:
            edits[0] = replace(edits[0], schema=replace(data.schema, names=None))
    names = edits[-1].schema.names or ()
    is_stated = len(names) > 255 or "255" in map(str, rename)
    if (pads or renames_targets) and not is_stated and is_black_and_white(data.target_half):
        raise DataError(
            f"the masks of {data.target_half.name} hold only 0 and 255, and 255 means ignore; make "
            f"it a class with {option('rename', {255: names[1] if names[1:] else 1})}, or keep "
            f"that meaning with {option('rename', {255: 255})}"
        )
    return edits


def _new_labels(data: Dataset, relabel: ArrayLike) -> Indices:
    with located(f"{option('relabel')} for {data.name}"):
        labels, names = as_labels(relabel, len(data)), data.schema.names_of_labels
        unnamed = set(labels[labels >= len(names)].tolist()) if names else set()
        if unnamed and (new := unnamed - set(data.profile.numbers(CLASS))):
            raise DataError(
                f"the label {min(new)} has no name; first add one with `caffedb copy --classes`"
            )
    return labels


def _follow_labels(data: Dataset, targets: Dataset, images: Edits) -> Edits:
    """Return the edits of a label database, which changes with any labels that it repeats."""
    schema = targets.schema
    if schema.label_names and not images and images.schema == data.schema:
        return Edits(schema)
    if not (schema.label_names or ((data.schema.names or images) and repeats_labels(targets))):
        return Edits(schema)
    renumbering = images.renumbering and replace(images.renumbering, kind=REPEATED_LABEL)
    if renumbering and images.labels is None:
        fault = None
        with suppress(DataError):  # A damaged record is reported, or skipped, in its turn.
            fault = differing_labels(data, targets)
        if fault:
            raise DataError(fault)
    names = None if schema.names and not schema.label_names else images.schema.names_of_labels
    return Edits(replace(schema, label_names=names), images.labels, REPEATED_LABEL, renumbering)


def _rename_targets(data: Dataset, edits: Edits, classes: Classes | None, rename: Renames) -> Edits:
    kind = data.kind
    with located(data.name):
        names, renumbering = plan_renaming(kind, data.schema.names, classes, rename)
        if form := data.profile.form():
            placed = range(form.shape[0]) if renumbering.placed is None else renumbering.placed
            kind.check_renamed(form, names or (), {n: renumbering.moves.get(n, n) for n in placed})
    return replace(edits, schema=replace(edits.schema, names=names), renumbering=renumbering)


def _rename_labels(data: Dataset, edits: Edits, classes: Classes | None, rename: Renames) -> Edits:
    check_kind_is_known(data)
    schema, labels = data.schema, edits.labels
    if labels is None:
        with suppress(DataError):  # A damaged record is reported, or skipped, in its turn.
            labels = all_labels(data.records)
    used = [] if labels is None else np.unique(labels).tolist()
    if data.kind.is_picture and used == [0] and not schema.names_of_labels:
        raise DataError(
            f"{data.target_half.name} holds images, whose values are no classes, and {data.name} "
            f"has no labels for {option('classes')} or {option('rename')} to change; only masks of "
            "one byte for each pixel have classes, so export the pair to a folder and build it "
            f"with {option('masks')}"
        )
    kind = REPEATED_LABEL if holds_only_labels(data) else CLASS
    with located(data.name):
        names, renumbering = plan_renaming(kind, schema.names_of_labels, classes, rename)
        renumbering.check(used)
    old = Classes(schema.names_of_labels or (classes.names if classes else ()))
    if used and (numbers := {*map(old.label_of, rename)} - {*used, *range(len(old.names))}):
        absent = some_of(sorted(numbers))
        warn(f"{data.name} has no label {absent} for {option('rename')} to change")
    if holds_only_labels(data):
        schema = replace(schema, kind=VECTOR, names=None, label_names=names)
    elif schema.target.has_label_database:
        schema = replace(schema, label_names=names)
    else:
        new_kind = CLASS if any(used) else schema.kind
        schema = replace(schema, kind=new_kind, names=names, is_labelled=True)
    return replace(edits, schema=schema, renumbering=renumbering)


def _image_conversion(
    data: Dataset, options: Converter, encode: str | None, is_drawn_upright: bool
) -> ImageConversion | None:
    kind, plain = data.schema.target, Converter(max_pixels=options.max_pixels)
    is_rebuilt = bool(encode or is_drawn_upright or replace(options, channel_order=None) != plain)
    if not (data and (is_rebuilt or options.channel_order)):
        return None
    _check_applies(data, options, encode)
    has_colour = _has_colour(data)
    keeps_colour = has_colour and not options.gray
    order = "bgr" if ENCODINGS.get(encode or "") else options.channel_order
    needs_order = order or options.gray or data.records.is_encoded
    old_order = data.stored_order if has_colour and needs_order else data.schema.channel_order
    order = (order or old_order) if keeps_colour else None
    if order:
        data.check_order(order)
    channels = None
    if options.gray or (is_rebuilt and not kind.is_picture):
        channels = 3 if keeps_colour else 1
    return ImageConversion(
        options, encode, data.schema, old_order, order, channels, is_drawn_upright
    )


def _check_applies(data: Dataset, options: Converter, encode: str | None) -> None:
    kind = data.schema.target
    if kind.has_label_database and not kind.is_picture:
        raise UsageError(
            f"{data.name} holds {kind.plural}, which have no size, colours or encoding to change; "
            f"give it as {option('targets')} beside its images"
        )
    if kind.is_picture and kind.holds_classes and encode == "jpg":
        raise UsageError(f"{data.name} holds {kind.plural}, whose numbers JPEG would blur; use png")
    if options.quality and not encode and not data.records.is_encoded:
        raise UsageError(f"{option('quality')} is for JPEG, so it needs {option('encode', 'jpg')}")
    if options.bits and not ENCODINGS.get(encode or ""):
        raise UsageError(
            f"{option('bits')} is for files that become bytes, so it needs "
            f"{option('encode', 'jpg')} or png"
        )
    if options.resizes or encode == "jpg":
        check_kind_is_known(data)


def _has_colour(data: Dataset) -> bool:
    """Return whether any image is in colour. Only its header tells that of an encoded one."""
    for positions in data.records.chunks(SCAN_BYTES) if data.has_colour else ():
        for record in data.records.spans(positions):
            with suppress(DataError):  # It is reported in its turn.
                if form_of(record).shape[0] in (3, 4):
                    return True
    return False
