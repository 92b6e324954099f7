"""Choosing records by their labels, and by lists of keys or file names."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import counts_in_each, has_target_classes
from caffedb._format.arrays import Array, Indices
from caffedb._schema.boxes import SSD_LABEL
from caffedb._schema.classes import Classes
from caffedb._store.directory import input_files, is_database
from caffedb._store.scan import SCAN_BYTES, all_labels
from caffedb._tools.select.named import named_in
from caffedb._tools.select.relabel import NO_LABEL, new_labels
from caffedb._util.files import StrPath
from caffedb._util.wording import counted, located, option, quoted, some_of, warn
from caffedb.errors import DataError

Labels = str | int | Iterable[str | int]


def select(
    data: Dataset,
    label: Labels = (),
    only: StrPath | None = None,
    without: StrPath | None = None,
    list_encoding: str | None = None,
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
        is_chosen &= named_in(data, Path(only), "only", list_encoding)
    if without is not None:
        is_chosen &= ~named_in(data, Path(without), "without", list_encoding)
    return _not_empty(data, np.flatnonzero(is_chosen))


def _not_empty(data: Dataset, positions: Indices) -> Indices:
    if not len(positions):
        raise DataError(f"{data.name}: none of its {counted(len(data), 'record')} is selected")
    return positions


def selected(data: Dataset, *choice: Any, **named: Any) -> Dataset:
    positions = select(data, *choice, **named)
    return data if positions is None else data.subset(positions)


def chosen_for_copy(
    data: Dataset, relabel: Path | None, classes: Classes | None, *, skip_bad: bool, **choice: Any
) -> tuple[Dataset, Indices | None]:
    """The records and their new labels. A damaged one is taken, for `skip_bad` to name it."""
    data, sound = data.fully_checked(), np.arange(len(data), dtype=np.int64)
    options = [option for option in ("only", "without") if choice[option]]
    # A list may name a damaged record, so it is held against all of them.
    lists = {option: choice.pop(option) for option in options if not is_database(choice[option])}
    by_pixels = len(lists) < len(options)
    if skip_bad and (relabel or choice["label"] or by_pixels):
        chunks = data.records.chunks(SCAN_BYTES)
        sound = np.delete(sound, [position for chunk in chunks for position in data.damage(chunk)])
    readable, labels = data if len(sound) == len(data) else data.subset(sound), None
    if relabel is not None:
        labels, known = np.zeros(len(data), np.int64), classes_of_labels(readable, classes)
        labels[sound] = new_labels(readable, relabel, known, choice["list_encoding"])
    chosen = select(data, list_encoding=choice["list_encoding"], **lists)
    if (among_sound := select(readable, classes=classes, **choice)) is not None:
        passing = np.delete(np.arange(len(data)), np.delete(sound, among_sound))
        chosen = _not_empty(data, passing if chosen is None else np.intersect1d(chosen, passing))
    if chosen is not None:
        data, labels = data.subset(chosen), None if labels is None else labels[chosen]
    if labels is not None and (left := np.flatnonzero(labels == NO_LABEL)).size:
        raise DataError(
            f"{data.name} has no labels, and {relabel} gives none to "
            f"{counted(len(left), 'record')}, such as {quoted(data.records.key(left[0]))}; give "
            f"each a label, or leave those out with {option('only')}"
        )
    return data, labels


def files_of(*choices: StrPath | None) -> list[Path]:
    """What no output may replace, of the files and databases that choose the records."""
    return [file for path in choices if path is not None for file in input_files(Path(path))]


def classes_of_labels(data: Dataset, given: Classes | None) -> Classes:
    """`given` stand in for names that it does not have, unless they are of its targets."""
    kind, names = data.schema.target, data.schema.names_of_labels or ()
    if given and not (kind.has_names(names) or _has_classes_apart(data)):
        return kind.listed(given)
    return Classes(names)


def _has_classes_apart(data: Dataset) -> bool:
    """Whether its label database has classes of its own: a mask's values, or a vector's columns."""
    return data.kind.has_own_database and has_target_classes(data)


def _with_labels(data: Dataset, labels: Sequence[str | int], given: Classes | None) -> Array:
    """An image with boxes, a mask or tags is of each class that it shows."""
    holder, classes = replace(data, targets=None), classes_of_labels(data, given)
    of_targets = Classes(names) if (names := data.holder.schema.names) else given or Classes(())
    if by_targets := _are_of_targets(data, labels, classes, of_targets):
        holder, classes = data, of_targets
    with located(data.name):
        numbers = {label: classes.label_of(label) for label in labels}
    chosen = {*numbers.values()}
    # The label -1 is that of every record with boxes.
    if by_targets or (holder.kind.is_annotation and SSD_LABEL not in chosen):
        shown = [chosen & counts.keys() for counts in counts_in_each(holder)]
        found, is_chosen = set[int]().union(*shown), np.array(list(map(bool, shown)), bool)
    else:
        is_chosen = np.isin(stored := all_labels(data.records), list(chosen))
        found = set(np.unique(stored[is_chosen]).tolist())
    absent = [quoted(str(label)) for label, number in numbers.items() if number not in found]
    if 0 < len(absent) < len(numbers):
        warn(f"{data.name}: no record has the label {some_of(absent)}")
    return is_chosen


def _are_of_targets(
    data: Dataset, labels: Sequence[str | int], of_labels: Classes, of_targets: Classes
) -> bool:
    """The labels come first. A vector's columns go by their names alone."""
    names = [name for name in labels if isinstance(name, str) and not of_labels.labels_of(name)]
    if any(map(of_targets.labels_of, names)):
        return _has_classes_apart(data)
    if of_labels.names or not (data.kind.is_picture and data.shows_classes):
        return False
    if data.targets is None:
        return bool(of_targets.names)
    return not all_labels(data.records).any() and [*map(str, labels)] != ["0"]
