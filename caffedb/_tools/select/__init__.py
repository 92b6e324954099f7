"""Choosing records by their labels, and by lists of keys or file names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import counts_in_each, has_target_classes
from caffedb._format.arrays import Array, Indices
from caffedb._schema.boxes import SSD_LABEL
from caffedb._schema.classes import Classes
from caffedb._store.directory import input_files
from caffedb._store.scan import all_labels
from caffedb._tools.select.named import named_in
from caffedb._util.files import StrPath
from caffedb._util.wording import counted, located, quoted, some_of, warn
from caffedb.errors import DataError

Labels = str | int | Iterable[str | int]


def select(
    data: Dataset,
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
    is_chosen = np.ones(len(data), bool)
    if labels:
        is_chosen &= _with_labels(data, labels, classes)
    if only is not None:
        is_chosen &= named_in(data, Path(only), "--only")
    if without is not None:
        is_chosen &= ~named_in(data, Path(without), "--without")
    if not is_chosen.any():
        raise DataError(f"{data.name}: none of its {counted(len(data), 'record')} is selected")
    return np.flatnonzero(is_chosen)


def selected(
    data: Dataset, label: Labels, only: StrPath | None, without: StrPath | None
) -> Dataset:
    positions = select(data, label, only, without)
    return data if positions is None else data.subset(positions)


def files_of(*choices: StrPath | None) -> list[Path]:
    """What no output may replace, of the files and databases that choose the records."""
    return [file for own in choices if own is not None for file in input_files(Path(own))]


def classes_of_labels(data: Dataset, given: Classes | None) -> Classes:
    """`given` stand in for names that it does not have, unless they are of its targets."""
    kind, names = data.schema.target, data.schema.names_of_labels or ()
    if given and not (kind.has_names(names) or _has_own_classes(data)):
        return kind.listed(given)
    return Classes(names)


def _has_own_classes(data: Dataset) -> bool:
    """Whether its label database has classes of its own: a mask's values, or a vector's columns."""
    return data.kind.has_own_database and has_target_classes(data)


def _with_labels(data: Dataset, wanted: Sequence[str | int], given: Classes | None) -> Array:
    """An image with boxes, a mask or tags is of each class that it shows."""
    holder, kind, classes = (
        replace(data, targets=None),
        data.schema.target,
        classes_of_labels(data, given),
    )
    shown_classes = Classes(names) if (names := data.holder.schema.names) else given or Classes(())
    if by_targets := _are_of_targets(data, wanted, classes, shown_classes):
        holder, kind, classes = data, data.kind, shown_classes
    with located(data.name):
        numbers = {own: classes.label_of(own) for own in wanted}
    chosen = {*numbers.values()}
    # The label -1 is that of every record with boxes.
    if by_targets or (kind.is_annotation and SSD_LABEL not in chosen):
        shown = [chosen & own.keys() for own in counts_in_each(holder)]
        found, is_chosen = set[int]().union(*shown), np.array(list(map(bool, shown)), bool)
    else:
        is_chosen = np.isin(labels := all_labels(data.records), list(chosen))
        found = set(np.unique(labels[is_chosen]).tolist())
    absent = [quoted(str(own)) for own, number in numbers.items() if number not in found]
    if 0 < len(absent) < len(numbers):
        warn(f"{data.name}: no record has the label {some_of(absent)}")
    return is_chosen


def _are_of_targets(
    data: Dataset, wanted: Sequence[str | int], of_labels: Classes, of_targets: Classes
) -> bool:
    """The labels come first. A vector's columns go by their names alone."""
    names = [own for own in wanted if isinstance(own, str) and not of_labels.labels_of(own)]
    if any(map(of_targets.labels_of, names)):
        return _has_own_classes(data)
    if of_labels.names or not (data.kind.is_picture and data.shows_classes):
        return False
    if data.targets is None:
        return bool(of_targets.names)
    return not all_labels(data.records).any() and [*map(str, wanted)] != ["0"]
