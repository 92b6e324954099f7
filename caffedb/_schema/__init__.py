"""A schema says what a database holds. Each kind of target has a file here, and is in `KINDS`."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from caffedb._format.encode import RecordKind
from caffedb._schema.boxes import BOXES
from caffedb._schema.classes import Names
from caffedb._schema.image import IMAGE
from caffedb._schema.keypoints import KEYPOINTS
from caffedb._schema.label import CLASS
from caffedb._schema.mask import MASK
from caffedb._schema.target import Target
from caffedb._schema.vector import VECTOR
from caffedb._util.wording import option, shape_text
from caffedb.datum import Boxes
from caffedb.errors import DataError

__all__ = ["BOXES", "CLASS", "IMAGE", "KINDS", "MASK", "VECTOR", "Schema", "Target", "infer_kind"]

KINDS: dict[str, Target] = {
    kind.name: kind for kind in (CLASS, BOXES, VECTOR, MASK, IMAGE, KEYPOINTS)
}


def infer_kind(form: RecordKind | None) -> Target:
    """Return the kind of a label database that records none, from the form of its records.

    This is the only place where a shape decides a kind. None stands for a damaged record.
    """
    kinds = (kind for kind in KINDS.values() if kind.has_label_database)
    return next((kind for kind in kinds if form and kind.is_stored_as(form)), IMAGE)


def kind_of_label(label: Any) -> Target:
    """Infer the kind of one label of a batch, from its type and shape."""
    if isinstance(label, Boxes):
        return BOXES
    if np.ndim(label) == 0 and float(label).is_integer():
        return CLASS
    if label.shape[1:] == (2,) and label.dtype.kind == "f":
        return KEYPOINTS
    shape = (1, *label.shape)[-3:] if label.ndim > 1 else (label.size, 1, 1)
    return infer_kind(RecordKind(shape, is_float=label.dtype.kind == "f"))


@dataclass(frozen=True)
class Schema:
    """A schema is settled when a database is built or opened. None stands for unknown."""

    kind: Target | None = None
    names: Names | None = None
    """The names of the classes, of a mask's values, of a vector's columns or of the points."""
    label_names: Names | None = None
    """In a label database, the class names of the labels that it repeats from its images."""
    channel_order: str | None = None
    is_labelled: bool = True
    """False if each label is 0 only because a Datum needs one."""
    kind_is_stated: bool = False
    """Whether the user stated the kind, so that it was not inferred."""
    has_points_name: bool = False
    """Whether the targets came from a column or an array that is named like keypoints."""

    @property
    def target(self) -> Target:
        """The kind as which the records are read."""
        return self.kind or CLASS

    @property
    def class_names(self) -> Names | None:
        return self.names if self.target.holds_classes else None

    @property
    def names_of_labels(self) -> Names | None:
        """The class names of the label field of each Datum, whatever the kind."""
        if self.target.has_label_database:
            return self.label_names
        return self.names if self.is_labelled else None

    @property
    def ambiguity(self) -> str | None:
        """A message if the targets may be points, so that their images must not move."""
        return self.target.ambiguity(self)

    @property
    def description(self) -> tuple[object, ...]:
        """The schema as plain values, for a digest."""
        kind, names = self.kind and self.kind.name, (self.names, self.label_names)
        return kind, *names, self.channel_order, self.is_labelled, self.stored_certainty

    @property
    def stored_certainty(self) -> bool | None:
        """The two flags about the kind, as the one value that sidecars and digests have."""
        return self.kind_is_stated if self.kind_is_stated or self.has_points_name else None

    def as_kind(self, kind: Target, form: RecordKind | None) -> "Schema":
        """Return the schema for another kind, or raise if records of this form cannot be it."""
        if kind is self.kind:
            return self
        refusal = f"cannot be {kind.plural}; check {option('target_kind')}"
        if self.target.is_annotation:
            raise DataError(f"its {self.target.plural} {refusal}")
        if form and not kind.is_stored_as(form):
            values = "floats" if form.is_float else "bytes"
            raise DataError(f"its records of {shape_text(form.shape)} {values} {refusal}")
        if not kind.has_label_database:
            return replace(self, kind=kind, names=self.names_of_labels, label_names=None)
        if self.kind is None and kind.holds_classes:
            return replace(self, kind=kind, is_labelled=True)
        names = kind.names_of_columns(self.target.columns(self.names))
        return Schema(kind, names, self.names_of_labels, self.channel_order)
