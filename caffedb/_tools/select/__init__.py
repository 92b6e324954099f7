"""Choosing records by their labels, and by lists of keys or file names."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from caffedb._format.arrays import Array, Indices
from caffedb._store.scan import all_labels
from caffedb._store.targets import numbers_in_each
from caffedb._store.view import View
from caffedb._targets import BOXES, MASK, VECTOR
from caffedb._targets.boxes import SSD_LABEL
from caffedb._targets.names import Classes
from caffedb._tools.select.named import named_in
from caffedb._util.files import StrPath
from caffedb._util.wording import counted, located, quoted, some_of, warn
from caffedb.errors import DataError

Labels = str | int | Iterable[str | int]


def select(
    view: View,
    label: Labels = (),
    only: StrPath | None = None,
    without: StrPath | None = None,
    classes: Classes | None = None,
) -> Indices | None:
    """The positions that pass all three tests, or None if none is asked for.

    `classes` stand in for names that the database does not have.
    """
    labels = [label] if isinstance(label, str | int | np.integer) else list(label)
    if not labels and only is None and without is None:
        return None
    is_chosen = np.ones(len(view), bool)
    if labels:
        is_chosen &= _with_labels(view, labels, classes)
    if only is not None:
        is_chosen &= named_in(view, Path(only), "--only")
    if without is not None:
        is_chosen &= ~named_in(view, Path(without), "--without")
    if not is_chosen.any():
        raise DataError(f"{view.name}: none of its {counted(len(view), 'record')} is selected")
    return np.flatnonzero(is_chosen)


def selected(view: View, label: Labels, only: StrPath | None, without: StrPath | None) -> View:
    positions = select(view, label, only, without)
    return view if positions is None else view.subset(positions)


def classes_of_labels(view: View, given: Classes | None) -> Classes:
    """`given` stand in for names that it does not have, unless they are of its targets."""
    kind, names = view.joined.kind, view.joined.meaning.names_of_labels or ()
    if given and not (any(kind.is_a_name(*n) for n in enumerate(names)) or _shows_classes(view)):
        return kind.listed(given)
    return Classes(names)


def _shows_classes(view: View) -> bool:
    """Whether its targets have classes of their own: a mask's values, or a vector's columns."""
    kind = view.target_kind
    return kind is MASK or (kind is VECTOR and not (view.targets or view).joined.holds_its_labels)


def _with_labels(view: View, wanted: Sequence[str | int], given: Classes | None) -> Array:
    """An image with boxes, a mask or tags is of each class that it shows."""
    holder, kind, classes = view, view.joined.kind, classes_of_labels(view, given)
    shown_classes = Classes(names) if (names := view.target_meaning.names) else given or Classes(())
    if by_targets := _are_of_targets(view, wanted, classes, shown_classes):
        holder, kind, classes = view.targets or view, view.target_kind, shown_classes
    with located(view.name):
        numbers = {own: classes.label_of(own) for own in wanted}
    chosen = {*numbers.values()}
    # The label -1 is that of every record with boxes.
    if by_targets or (kind is BOXES and SSD_LABEL not in chosen):
        shown = [chosen & own.keys() for own in numbers_in_each(holder, kind)]
        found, is_chosen = set[int]().union(*shown), np.array(list(map(bool, shown)), bool)
    else:
        is_chosen = np.isin(labels := all_labels(view), list(chosen))
        found = set(np.unique(labels[is_chosen]).tolist())
    absent = [quoted(str(own)) for own, number in numbers.items() if number not in found]
    if 0 < len(absent) < len(numbers):
        warn(f"{view.name}: no record has the label {some_of(absent)}")
    return is_chosen


def _are_of_targets(
    view: View, wanted: Sequence[str | int], of_labels: Classes, of_targets: Classes
) -> bool:
    """The labels come first. A vector's columns go by their names alone."""
    names = [own for own in wanted if isinstance(own, str) and not of_labels.labels_of(own)]
    if any(map(of_targets.labels_of, names)):
        return _shows_classes(view)
    if of_labels.names or view.target_kind is not MASK:
        return False
    if view.targets is None:
        return bool(of_targets.names)
    return not all_labels(view).any() and [*map(str, wanted)] != ["0"]
