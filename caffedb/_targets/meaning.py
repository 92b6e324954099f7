"""What a database says of its records' targets."""

from dataclasses import dataclass, replace

from caffedb._format.encode import RecordKind
from caffedb._targets import CLASS, IMAGE, MASK, VECTOR, TargetKind, infer_kind
from caffedb._targets.names import Names
from caffedb.datum import parse_datum, with_label


@dataclass(frozen=True)
class Meaning:
    """These are the sidecar's fields."""

    kind: TargetKind | None = None
    """None where nobody has said, as for a `Writer`'s records, which may be anything."""
    class_names: Names | None = None
    """Of the classes, of the boxes' classes, or of a mask's values."""
    column_names: Names | None = None
    label_names: Names | None = None
    """Of the label field, where `class_names` are of something else. A label database repeats the
    labels of its images."""

    @property
    def names(self) -> Names | None:
        """Of the target's numbers."""
        if self.kind is VECTOR:
            return self.column_names
        return None if self.kind is IMAGE else self.class_names

    @property
    def names_of_labels(self) -> Names | None:
        """Of the numbers in the records' label field."""
        if self.kind is MASK:
            return self.label_names
        return self.label_names or self.class_names

    def named(self, names: Names | None) -> "Meaning":
        if self.kind is VECTOR:
            return replace(self, column_names=names)
        return self if self.kind is IMAGE else replace(self, class_names=names)

    def relabelled(self, record: bytes, label: int) -> bytes:
        """The record with another label, also where it has its class a second time, as a float."""
        if self.kind is VECTOR and self.label_names is not None:
            datum = parse_datum(record)
            if datum.float_data == [datum.label]:
                datum.label, datum.float_data[0] = label, label
                return datum.SerializeToString()
        return with_label(record, label)


def of_images(class_names: Names | None, *, has_labels: bool = True) -> Meaning:
    """Without labels, the images may well be meant as the targets of others."""
    return Meaning(CLASS if has_labels else None, class_names)


def without_labels(meaning: Meaning) -> Meaning:
    """Of images whose labels are all 0, because their class names are those of their targets."""
    return replace(meaning, label_names=("(no label)",)) if meaning.class_names else meaning


def of_targets(
    form: RecordKind, names: Names | None, *, are_labels: bool, headings: Names | None = None
) -> Meaning:
    """Of a new label database. If the targets `are_labels`, `names` are their classes'."""
    kind = infer_kind(form)
    if are_labels and names:
        return Meaning(kind, label_names=names)
    if kind is VECTOR:
        fitting = (own for own in (headings, names) if own and len(own) == form.shape[0])
        names = next(filter(all, fitting), None)
    return Meaning(kind).named(names)
