"""Which label each class of boxes gets. Label 0 is the background, on whose boxes SSD aborts."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from caffedb._labels.boxes.marks import Class, Table
from caffedb._labels.class_names import warn_of_gaps, warn_of_lookalikes
from caffedb._schema.boxes import BACKGROUND, BOXES, NO_CLASS, OWN_BACKGROUND
from caffedb._schema.classes import (
    LARGEST_NAMED,
    UNUSED,
    Classes,
    composed,
    warn_of_new_classes,
    with_placeholders,
)
from caffedb._util.wording import quoted, warn
from caffedb.errors import DataError


class Numbering:
    """`found` has each class that a box has, with a place where it stands."""

    def __init__(
        self, found: dict[Class, str], table: Table, given: Classes | None, from_zero: bool
    ) -> None:
        self._table, self._is_given = table, given is not None
        words = {kind: place for kind, place in found.items() if isinstance(kind, str)}
        if given is not None:
            are_labels = bool(found) and not (words or from_zero or table.class_names)
            if are_labels and (given.states_numbers or given.names[0].lower() == "bg"):
                given = replace(given, has_background=True)  # SSD's numbers need no shift.
            is_own_list = from_zero and not (table.class_names or given.has_background)
            classes = _from_zero(given, found) if is_own_list else BOXES.listed(given)
            # A database's numbers are not the files', and a number past the last is a sign too.
            is_doubtful = given.has_background or len(classes.names) in found
            if from_zero and is_doubtful and found and not (table.class_names or 1 in found):
                _warn_of_counting_from_one(classes.names)
            if classes.in_full:
                used = (name for kind, name in enumerate(table.class_names, 1) if kind in found)
                known, classes = classes.names, classes.extended([*used, *_sorted(words)])
                warn_of_new_classes("the database of --classes", known, classes.names)
        elif table.class_names:
            classes = Classes(tuple(table.class_names))
            has_label_zero = table.class_ids and table.class_ids[0] != "1"
            classes = (
                BOXES.listed(classes) if has_label_zero else Classes((BACKGROUND, *classes.names))
            )
        elif words:
            warn_of_lookalikes(words)
            warn_of_gaps(words)
            classes = Classes((BACKGROUND, *_sorted(words)))
        else:
            labels = sorted(
                kind for kind in found if isinstance(kind, int) and kind <= LARGEST_NAMED
            )
            classes = Classes(with_placeholders((BACKGROUND,), labels))
        self._classes, self.names = classes, (BACKGROUND, *classes.names[1:])

    def label_of(self, kind: Class) -> int:
        table, classes = self._table, self._classes
        if isinstance(kind, str):
            label = classes.only_label_of(kind) if classes.labels_of(kind) else _unknown(kind)
        elif not table.class_names:
            label = kind
        elif not 0 < kind <= len(table.class_names):
            raise DataError(f"its category {kind - 1} has no name")
        elif self._is_given:
            name = table.class_names[kind - 1]
            labels = classes.labels_of(name)
            # A label map may have the ids as its only names.
            ids = [own for own in table.class_ids[kind - 1 : kind] if own in classes.names]
            label = (
                kind
                if kind in labels
                else classes.only_label_of(name if labels or not ids else ids[0])
            )
        else:  # Its names may repeat, and its first may have become the background.
            label = kind - (len(table.class_names) == len(self.names))
        if label == 0:
            raise DataError(
                "its class is the background, label 0, on whose boxes SSD aborts; count the "
                "classes from 1, or remove the box"
            )
        if not 0 < label < len(self.names) or (self._is_given and self.names[label] == UNUSED):
            raise DataError(f"its class gets the label {label}, which --classes does not name")
        return label


def _from_zero(given: Classes, found: dict[Class, str]) -> Classes:
    """YOLO's 0 is label 1 whatever it is called, so that the database serves as --classes."""
    first = given.names[0]
    if first != UNUSED and not OWN_BACKGROUND.fullmatch(first):
        return BOXES.listed(given)
    if 1 in found:
        fault = "counts from 1" if first == UNUSED else f"calls that {quoted(first)}"
        raise DataError(
            f"{found[1]}: its class is 0, but --classes {fault}; write the name of class 0 on its "
            "first line and the others below it, with no numbers and no background"
        )
    return Classes((BACKGROUND, *given.names))


def _warn_of_counting_from_one(names: Sequence[str]) -> None:
    if len(names) > 1 and not NO_CLASS.fullmatch(names[1]):
        warn(
            f"no box has class 0, which gets the name {quoted(names[1])}; if the files count from "
            "1, every class has the wrong name, so give --classes a file with `background` on its "
            "first line and the classes below it"
        )


def _unknown(name: str) -> int:
    if NO_CLASS.fullmatch(name):
        return 0
    raise DataError(f"the class {quoted(name)} is not in --classes; add it, or correct the name")


def _sorted(names: Collection[str]) -> Sequence[str]:
    distinct = {composed(name) for name in names if not NO_CLASS.fullmatch(name)}
    are_numbers = all(map(str.isdecimal, distinct))
    return sorted(distinct, key=lambda name: (len(name) if are_numbers else 0, name))
