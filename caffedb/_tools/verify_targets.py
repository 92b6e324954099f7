"""Whether valid records are the targets that their database says they are."""

from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np

from caffedb._format.arrays import Indices
from caffedb._store.contents import Contents
from caffedb._store.integrity import stored_count
from caffedb._store.scan import SCAN_BYTES, annotated
from caffedb._store.targets import count_targets
from caffedb._store.view import View
from caffedb._targets import BOXES, CLASS, IMAGE, MASK, VECTOR, infer_kind
from caffedb._targets.boxes import fault_of
from caffedb._targets.meaning import Meaning
from caffedb._util.wording import counted, shape_text, some_of
from caffedb.datum import parse_annotations
from caffedb.errors import DataError

_WITHOUT_A_BOX = "there are annotations without a box, which are left out"
_OF_NO_CLASS = "there are boxes whose class is below 1, on which SSD aborts"
_REMEDY = "keep each kind in a database of its own; `caffedb copy --only` takes some records"


def check_targets(
    view: View, labels: Collection[int], *, as_targets: bool
) -> tuple[list[str], list[str]]:
    """The errors and the warnings, of all the records behind the view.

    They, or their boxes if they have any, have these labels.
    """
    view = replace(view, selection=range(stored_count(view)), targets=None)
    kind = view.kind_as_targets if as_targets else view.target_kind
    meaning = replace(view.joined.recorded, kind=kind)
    errors = list(_strangers(view, meaning) if kind.has_own_database else _some_boxes(view))
    if errors or not meaning.names or kind is VECTOR:
        return [f"{view.name}: {error}" for error in errors], []
    if kind not in (CLASS, BOXES):
        labels = count_targets(view, MASK)
    if not (unnamed := kind.unnamed(labels, meaning.names)):
        return [], []
    return [], [
        f"{view.name} has names for the numbers 0 to {len(meaning.names) - 1}, but also uses "
        f"{some_of(unnamed)}; add their names to class_names in caffedb.json, or correct them"
    ]


def check_boxes(view: View) -> tuple[list[str], list[str], set[int]]:
    """The errors, the warnings and the boxes' classes, of all the records behind the view."""
    view = replace(view, selection=range(stored_count(view)), targets=None)
    errors: list[str] = []
    classes: set[int] = set()
    odd: dict[str, list[int]] = {_WITHOUT_A_BOX: [], _OF_NO_CLASS: []}
    for positions in view.chunks(SCAN_BYTES) if view.joined.kind is BOXES else ():
        for position, value in zip(positions.tolist(), view.values(positions), strict=True):
            try:
                boxes, without = parse_annotations(value)
                if boxes and (fault := fault_of(boxes)):
                    raise DataError(fault)
            except DataError as error:
                errors.append(f"{view.place(position)}: {error}")
                continue
            classes.update(boxes.labels.tolist() if boxes else ())
            odd[_WITHOUT_A_BOX] += [position] * without
            odd[_OF_NO_CLASS] += [position] * (np.count_nonzero(boxes.labels < 1) if boxes else 0)
    warnings = [
        f"{text} ({len(own):,}, the first in {view.place(own[0])})"
        for text, own in odd.items()
        if own
    ]
    return errors, warnings, classes


def order_warning(view: View, labels: Indices) -> str | None:
    """Given the label of each record."""
    runs = 1 + np.count_nonzero(np.diff(labels))
    if not 1 < len(np.unique(labels)) == runs <= len(labels) // 2:
        return None
    return (
        f"{view.name}: the records are sorted by label, and Caffe reads them in that order; "
        "to train on them, use `caffedb copy --shuffle`"
    )


def _some_boxes(view: View) -> Iterator[str]:
    count = sum(len(annotated(view, positions)) for positions in view.chunks(SCAN_BYTES))
    if 0 < count < len(view):
        yield (
            f"it mixes {counted(count, 'record')} with boxes and {len(view) - count:,} with class "
            f"labels, which no layer of Caffe reads together; {_REMEDY}"
        )


def _strangers(view: View, meaning: Meaning) -> Iterator[str]:
    assert meaning.kind is not None
    for form in sorted(Contents(view).raw_kinds, key=lambda form: form.shape):
        shown = f"records of {shape_text(form.shape)} {'floats' if form.is_float else 'bytes'}"
        is_vector_among_images = meaning.kind is IMAGE and infer_kind(form) is VECTOR
        if is_vector_among_images or not meaning.kind.is_stored_as(form):
            yield f"it holds {meaning.kind.plural}, but also {shown}; {_REMEDY}"
        elif meaning.column_names and len(meaning.column_names) != form.shape[0]:
            yield (
                f"it names {counted(len(meaning.column_names), 'column')}, but has {shown}; "
                "correct column_names in caffedb.json"
            )
