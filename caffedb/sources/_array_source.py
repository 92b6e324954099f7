"""Turn arrays of images and of their targets into records, a block or an item at a time.

MNIST and CIFAR load this module, so it imports no reader of a file format.
"""

import math
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from caffedb._format.arrays import (
    Array,
    Indices,
    Shape,
    as_floats,
    as_indices,
    as_label,
    as_label_numbers,
    check_pixels,
    check_record_shape,
    is_plainly_hwc,
    layout_of,
    value_warning,
)
from caffedb._format.encode import RecordKind, encode_block
from caffedb._image.mask import IGNORED, Mask
from caffedb._schema import MASK, VECTOR, Schema, Target, infer_kind
from caffedb._schema.classes import Names
from caffedb._schema.label import Label
from caffedb._schema.target import SAMPLE_SIZE
from caffedb._schema.vector import POINTS_NAME
from caffedb._util.wording import located, option, shape_text
from caffedb.datum import form_of_array
from caffedb.errors import DataError
from caffedb.sources._base import (
    Block,
    Positions,
    Source,
    cannot_be_sent,
    label_record,
    schema_of_labels,
)

ReadRows = Callable[[slice | Indices], Array]
"""A function that returns some rows as NCHW. It gets a slice only when they are read in order."""


@dataclass(kw_only=True, eq=False, repr=False)
class ArraySource(Source):
    """This source's images have one shape, and are read many at a time."""

    images: ReadRows
    labels: Indices
    target_arrays: ReadRows | None = None
    """The records of the label database, if they are more than the labels."""
    reopen: Callable[[], Source] | None = None
    """A function that opens its files again, by absolute paths."""
    is_shuffled: bool = False

    def out_of_order(self) -> Source:
        return replace(self, is_shuffled=True)

    def records(self, positions: Positions) -> Block:
        run = range(positions[0], positions[0] + len(positions))
        is_run = not self.is_shuffled and (positions == run or positions == list(run))
        rows = slice(run.start, run.stop) if is_run else as_indices(positions)
        images, labels = self.images(rows), self.labels[rows]
        with located(self.name):
            warning = check_pixels(images, positions)
        values = encode_block(images, labels)
        warnings = {warning: f"{self.name}: {warning}"} if warning else {}
        if self.target_arrays is None or self.targets is None:
            return Block(values, warnings=warnings)
        targets, kind = self.target_arrays(rows), self.targets.target
        if fault := kind.first_invalid(targets, images.shape[2:]):
            raise DataError(f"{self.place(positions[fault[0]])}: {fault[1]}")
        with located(self.name):
            if warning := _check_target_values(targets, kind):
                warnings[warning] = warning
        return Block(values, targets=encode_block(targets, labels), warnings=warnings)

    def reopener(self) -> Callable[[], Source]:
        if self.reopen is None:
            raise cannot_be_sent(self)
        return self.reopen

    def numbers(self, kind: Target, half: int) -> Collection[int]:
        return set(self.labels.tolist()) if isinstance(kind, Label) else super().numbers(kind, half)


@dataclass(kw_only=True, eq=False, repr=False)
class ItemSource(Source):
    """This source's images come one by one, each with its label, and may differ in shape."""

    layout: str | None
    kind: Target | None = None
    """The kind of the targets, if the user has stated it."""

    def unpack(self, item: Any) -> tuple[Array, Any]:
        """Return an item's CHW image, and its label as the user gave it."""
        raise NotImplementedError

    def target_of(self, image: Array, label: Any) -> Array:
        """Return a label as a target of 1 x C x H x W."""
        labels = as_label_numbers(label)[None]
        return arrange_targets(labels, image.shape[1:], self.layout, self.kind)

    def class_label(self, label: Any, place: str) -> tuple[int, DataError | None]:
        """Return a label as a Datum's int32, or else 0 and the error that says why it is none."""
        try:
            return as_label(label), None
        except DataError as error:
            remedy = "; labels_out stores floats, vectors and masks" if self.targets else ""
            return 0, DataError(f"{place}: {error}{remedy}")

    def block_of(self, positions: Positions, items: Iterable[Any]) -> Block:
        values: list[bytes] = []
        targets: list[bytes | None] = []
        shapes: dict[Shape, str] = {}
        warnings: dict[str, str] = {}
        first_error = None
        for position, item in zip(positions, items, strict=True):
            place, target_record, target_warning = self.place(position), None, None
            with located(place):
                image, label = self.unpack(item)
                if self.schema.kind is MASK:
                    image = narrow_targets(image, MASK, is_binary=self.made_masks_binary)
                image_warning = check_pixels(image)
                number, label_error = self.class_label(label, place)
                if self.targets and (label_error or self.needs_labels_out):
                    target = self._checked_target(image, label, self.targets.target)
                    target_warning = _check_target_values(target, self.targets.target)
                    [target_record] = encode_block(target, [number])
            for warning in filter(None, (image_warning, target_warning)):
                warnings.setdefault(warning, f"{place}: {warning}")
            first_error = first_error or label_error
            shapes.setdefault(image.shape, place)
            values += encode_block(image[None], [number])
            targets.append(target_record)
        block = Block(values, shapes=shapes, warnings=warnings, needs_labels_out=first_error)
        if not any(targets):
            return block
        # Among numbers with a fraction, some may happen to be whole.
        pairs = zip(targets, values, strict=True)
        return replace(block, targets=[target or label_record(value) for target, value in pairs])

    def _checked_target(self, image: Array, label: Any, kind: Target) -> Array:
        target = self.target_of(image, label)
        if kind.mismatch(form := _form_of_targets(target), ()):
            raise DataError(
                f"its target is of the kind {infer_kind(form).name}, but that of item 0 is of the "
                f"kind {kind.name}; give all the same type and the same number of axes"
            )
        target = narrow_targets(target, kind, is_binary=self.made_masks_binary)
        if fault := kind.first_invalid(target, image.shape[1:]):
            raise DataError(fault[1])
        return target


def infer_schemas(
    plain: Schema,
    images: Array,
    targets: Array | None,
    stated_kind: Target | None,
    labels_key: str | None,
    target_order: str | None = None,
) -> tuple[Schema, Schema]:
    """Return the schema of a user's images, and that of their label database.

    `plain` is the schema of the images where their labels are classes or absent, and so there are
    no `targets`. Otherwise its names are those of a mask's values, or of as many columns.
    """
    if targets is None:
        if stated_kind and stated_kind.has_coordinates and plain.is_labelled:
            raise DataError(
                f"its labels are no {stated_kind.plural}; name those with {option('labels_key')}"
            )
        if stated_kind is None or (stated_kind is VECTOR and plain.is_labelled):
            return plain, schema_of_labels(plain)
        return plain.as_kind(stated_kind, form_of_array(images)), schema_of_labels(plain)
    form = _form_of_targets(targets)
    kind = Schema().as_kind(stated_kind or infer_kind(form), form).target
    mismatch = kind.mismatch(form, plain.names or ())
    if kind.has_coordinates and mismatch:
        raise DataError(f"{mismatch} in class_names, but has {form.shape[0] // 2}; give one each")
    names = plain.names if kind.holds_classes or not (kind.is_picture or mismatch) else None
    order = target_order if form.shape[0] == 3 else None
    # A key such as "keypoints" suggests that kind, but not for heat maps, which are wider.
    hint = labels_key if form.shape[2] <= 3 else None
    return (
        Schema(channel_order=plain.channel_order, is_labelled=False),
        Schema(
            kind,
            names,
            None,
            order,
            kind_is_stated=bool(stated_kind),
            has_points_name=bool(POINTS_NAME.search(hint or "")),
        ),
    )


def arrange_targets(labels: Array, size: Shape, layout: str | None, kind: Target | None) -> Array:
    """Return N numbers, vectors or pictures as NCHW. `size` and `layout` are their images'."""
    labels = kind.arrange(labels) if kind else labels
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
    # A vector, or a picture of one channel, shows its layout whatever its image's is.
    if shape[1:] == (1, 1) or shape[0] == 1 < shape[2]:
        return "chw"
    if shape[2] == 1 and (shape[:2] == size or is_plainly_hwc(shape)):
        return "hwc"
    return layout_of(shape, layout)


def _form_of_targets(targets: Array) -> RecordKind:
    return RecordKind(targets.shape[1:], is_float=targets.dtype.kind == "f")


def narrow_targets(targets: Array, kind: Target, *, is_binary: bool) -> Array:
    """Turn integers into bytes. In a mask -1 becomes 255, and in a binary one 255 becomes 1."""
    if targets.dtype.kind == "f":
        return targets
    narrow = targets.astype(np.uint8)
    changed = narrow != targets
    if kind.holds_classes:
        changed &= targets != -1
    if changed.any():
        raise DataError(
            f"a mask holds the value {targets[changed][0]}, but class numbers are from 0 to "
            f"{IGNORED}, where {IGNORED} means ignore; renumber them, or if they are pictures, "
            f"such as depth maps, give {option('target_kind', 'image')}"
        )
    if is_binary:
        narrow[targets == 255] = 1
    return narrow


def _check_target_values(targets: Array, kind: Target) -> str | None:
    """Raise if float32 cannot hold the targets, and return any warning about their values."""
    if kind.may_lack_values:
        targets = np.nan_to_num(targets, posinf=np.inf, neginf=-np.inf)
    warning = value_warning(targets)
    return warning and f"labels: {warning}"


def are_binary(blocks: Iterable[Array], names: Names | None) -> bool:
    """Tell whether a set of NCHW masks marks its objects with 255.

    It reads all of such a set. Of any other, it reads a few masks, and refuses soft edges.
    """
    has_objects, with_classes, first = False, 0, 0
    for block in blocks:
        if block.dtype.kind == "f":  # The build refuses it when it gets there.
            return False
        are_objects = block == 255
        has_objects = has_objects or bool(are_objects.any())
        has_classes = (~are_objects & (block != 0) & (block != -1)).any(axis=(1, 2, 3))
        for row in np.flatnonzero(has_classes):
            if _has_soft_edges(block[row, 0], names):
                raise DataError(
                    f"mask {first + row} has soft edges, whose grays would be classes; "
                    + blur_advice()
                )
            with_classes += 1
            if with_classes == SAMPLE_SIZE:
                return False
        first += len(block)
    return has_objects and not with_classes


def _has_soft_edges(numbers: Array, names: Names | None) -> bool:
    if numbers.min() < 0 or numbers.max() > IGNORED:  # No blur of black and white gives these.
        return False
    mask = Mask(numbers.astype(np.uint8))
    is_named = mask.last_class < len(names or ())
    return not is_named and mask.has_soft_edges


def blur_advice() -> str:
    return (
        f"threshold the masks, or give {option('target_kind', 'image')} if they are pictures, or "
        f"{option('binary_masks', False)} if they are class numbers"
    )
