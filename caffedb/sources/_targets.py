"""From users' labels to the schema and the records of a label database."""

import math
from collections.abc import Iterable

import numpy as np

from caffedb._format.arrays import (
    Array,
    Shape,
    as_floats,
    check_record_shape,
    is_plainly_hwc,
    layout_of,
    value_warning,
)
from caffedb._format.encode import RecordKind
from caffedb._image.mask import IGNORED, Mask
from caffedb._schema import VECTOR, Schema, Target, infer_kind
from caffedb._schema.classes import Names
from caffedb._schema.mask import SAMPLED
from caffedb._schema.vector import sureness
from caffedb._util.wording import option, shape_text
from caffedb.datum import form_of_array, parse_datum
from caffedb.errors import DataError
from caffedb.proto.datum_pb2 import Datum


def as_targets(labels: Array, size: Shape, layout: str | None, kind: Target | None) -> Array:
    """N numbers, vectors or pictures as NCHW. `size` and `layout` are those of their images.

    `kind` is theirs, if the user has said it.
    """
    labels = kind.arranged(labels) if kind else labels
    shape = labels.shape[1:]
    if len(shape) > 3:
        raise DataError(f"a label of {shape_text(shape)} is no vector, mask or image")
    if len(shape) < 2:
        # Only pictures stay integers, since those alone are stored as bytes.
        labels = as_floats(labels).reshape(len(labels), math.prod(shape), 1, 1)
    elif len(shape) == 2:
        labels = labels[:, None]
    elif _target_layout(shape, size, layout) == "hwc":
        labels = labels.transpose(0, 3, 1, 2)
    check_record_shape(labels.shape[1:], is_float=labels.dtype.kind == "f")
    return labels


def _target_layout(shape: Shape, size: Shape, layout: str | None) -> str:
    """A vector, or a picture of one channel, shows its layout whatever its image's is."""
    if shape[1:] == (1, 1) or shape[0] == 1 < shape[2]:
        return "chw"
    if shape[2] == 1 and (shape[:2] == size or is_plainly_hwc(shape)):
        return "hwc"
    return layout_of(shape, layout)


def form_of_targets(targets: Array) -> RecordKind:
    return RecordKind(targets.shape[1:], is_float=targets.dtype.kind == "f")


def are_binary(blocks: Iterable[Array], names: Names | None) -> bool:
    """Whether a set of NCHW masks marks its objects with 255.

    It reads all of such a set. Of any other, it reads a few masks, and refuses soft edges.
    """
    has_objects, sampled, first = False, 0, 0
    for block in blocks:
        if block.dtype.kind == "f":  # It is refused in its turn.
            return False
        are_objects = block == 255
        has_objects = has_objects or bool(are_objects.any())
        has_classes = (~are_objects & (block != 0) & (block != -1)).any(axis=(1, 2, 3))
        for row in np.flatnonzero(has_classes):
            if _is_soft(block[row, 0], names):
                raise DataError(
                    f"mask {first + row} has soft edges, whose grays would be classes; "
                    + blur_advice()
                )
            if (sampled := sampled + 1) == SAMPLED:
                return False
        first += len(block)
    return has_objects and not sampled


def _is_soft(numbers: Array, names: Names | None) -> bool:
    if numbers.min() < 0 or numbers.max() > IGNORED:  # No blur of black and white gives these.
        return False
    mask = Mask(numbers.astype(np.uint8))
    is_named = mask.last_class < len(names or ())
    return not is_named and mask.has_soft_edges


def as_stored(targets: Array, kind: Target, *, is_binary: bool) -> Array:
    """Integers become bytes. In a mask -1 becomes 255, and in a binary one 255 becomes 1."""
    if targets.dtype.kind == "f":
        return targets
    narrow = targets.astype(np.uint8)
    changed = narrow != targets
    if kind.holds_classes:
        changed &= targets != -1  # As a byte it is 255.
    if changed.any():
        raise DataError(
            f"a mask holds the value {targets[changed][0]}, but class numbers are from 0 to "
            f"{IGNORED}, where {IGNORED} means ignore; renumber them, or if they are pictures, "
            f"such as depth maps, give {option('target_kind', 'image')}"
        )
    if is_binary:
        narrow[targets == 255] = 1
    return narrow


def target_warnings(targets: Array, kind: Target) -> dict[str, str]:
    warning = value_warning(
        np.nan_to_num(targets, posinf=np.inf, neginf=-np.inf) if kind.may_lack_values else targets
    )
    return {f"labels: {warning}": f"labels: {warning}"} if warning else {}


def schemas_of(
    plain: Schema,
    images: Array,
    targets: Array | None,
    kind: Target | None,
    order: str | None = None,
    *,
    source: str | None = None,
) -> tuple[Schema, Schema]:
    """Of a user's images, and of their label database.

    `plain` is that of the images where labels are classes or absent, and so there are no `targets`.
    Otherwise its names are of a mask's values or of as many columns, and `order` is the targets'.
    `source` is the name under which the targets were found.
    """
    if targets is None:
        if kind and kind.has_coordinates and plain.is_labelled:
            raise DataError(
                f"its labels are no {kind.plural}; name those with {option('labels_key')}"
            )
        if kind is None or (kind is VECTOR and plain.is_labelled):
            return plain, schema_of_labels(plain)
        return plain.as_kind(kind, form_of_array(images)), schema_of_labels(plain)
    form = form_of_targets(targets)
    found = Schema().as_kind(kind or infer_kind(form), form).target
    if found.has_coordinates and (misfit := found.misfit(form, plain.names or ())):
        raise DataError(f"{misfit} in class_names, but has {form.shape[0] // 2}; give one each")
    source = source if form.shape[2] <= 3 else None  # Heat maps may be called so too.
    fits = found.holds_classes or not (found.is_picture or found.misfit(form, plain.names or ()))
    names, order = plain.names if fits else None, order if form.shape[0] == 3 else None
    return (
        Schema(channel_order=plain.channel_order, is_labelled=False),
        Schema(found, names, None, order, kind_is_sure=sureness(kind, source)),
    )


def schema_of_labels(images: Schema, heading: str | None = None) -> Schema:
    """Of a label database that holds each image's label as a float."""
    return Schema(VECTOR, (heading,) if heading and not images.names else None, images.names)


def label_record(image: bytes) -> bytes:
    """The label of an image's record, as a label database has it."""
    label = parse_datum(image).label
    if np.float32(label).item() != label:
        raise DataError(
            f"float32, which the label database stores, cannot hold the label {label}; scale it"
        )
    return Datum(channels=1, height=1, width=1, label=label, float_data=[label]).SerializeToString()


def blur_advice() -> str:
    return (
        f"threshold the masks, or give {option('target_kind', 'image')} if they are pictures, or "
        f"{option('binary_masks', False)} if they are class numbers"
    )
