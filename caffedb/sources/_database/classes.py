"""Which numbers of a database, or of a pair, `relabel`, `classes` and `rename` are about."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from numbers import Integral

import numpy as np
from numpy.typing import ArrayLike

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.pairs import differing_labels
from caffedb._dataset.targets import (
    check_kind_is_known,
    has_target_classes,
    holds_only_labels,
    is_black_and_white,
    repeats_labels,
)
from caffedb._format.arrays import Indices, as_labels
from caffedb._schema import CLASS, VECTOR
from caffedb._schema.classes import Classes
from caffedb._schema.label import REPEATED_LABEL
from caffedb._schema.renumbering import Renames, renamed
from caffedb._store.scan import all_labels
from caffedb._util.wording import located, option, some_of, warn
from caffedb.errors import DataError, UsageError
from caffedb.sources._database.source import Edits


def class_edits(
    data: Dataset, relabel: ArrayLike | None, classes: Classes | None, rename: Renames, pads: bool
) -> list[Edits]:
    """One for each half. `relabel` applies first."""
    is_mapping = isinstance(rename, Mapping)
    if not (is_mapping and all(isinstance(new, str | Integral) for new in rename.values())):
        raise UsageError("rename maps old names to new ones, as in {'tabby': 'cat'}")
    edits = [Edits(data.schema)]
    if relabel is not None:
        if not data.schema.is_labelled:
            data = replace(data, schema=replace(data.schema, names=None, is_labelled=True))
        kind = REPEATED_LABEL if repeats_labels(data) else CLASS
        edits = [Edits(data.schema, _new_labels(data, relabel), kind)]
    of_labels, of_targets = (set(half.schema.names or ()) for half in (data, data.holder))
    names_labels = bool(rename) and set(rename) <= of_labels - of_targets
    renames = bool(data and (classes or rename))
    renames_targets = renames and has_target_classes(data) and not names_labels
    if renames and not renames_targets:
        edits = [_of_labels(data, edits[0], classes, rename)]
    if data.targets is not None:
        edits.append(_following(data, data.targets, edits[0]))
    if renames_targets:
        edits[-1] = _of_targets(data.holder, edits[-1], classes, rename)
        if data.targets is not None and not data.schema.is_labelled:
            edits[0] = replace(edits[0], schema=replace(data.schema, names=None))
    names = edits[-1].schema.names or ()
    is_stated = len(names) > 255 or "255" in map(str, rename)
    if (pads or renames_targets) and not is_stated and is_black_and_white(data.holder):
        raise DataError(
            f"the masks of {data.holder.name} hold only 0 and 255, and 255 means ignore; make it a "
            f"class with {option('rename', {255: names[1] if names[1:] else 1})}, or keep that "
            f"meaning with {option('rename', {255: 255})}"
        )
    return edits


def _new_labels(data: Dataset, relabel: ArrayLike) -> Indices:
    with located(f"relabel, for {data.name}"):
        labels, names = as_labels(relabel, len(data)), data.schema.names_of_labels
        unnamed = set(labels[labels >= len(names)].tolist()) if names else set()
        if unnamed and (new := unnamed - set(data.part.numbers(CLASS))):
            raise DataError(
                f"the label {min(new)} has no name; first add one with `caffedb copy --classes`"
            )
    return labels


def _following(data: Dataset, targets: Dataset, images: Edits) -> Edits:
    """A label database that repeats the labels of its images changes with them."""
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


def _of_targets(data: Dataset, edits: Edits, classes: Classes | None, rename: Renames) -> Edits:
    kind = data.kind
    with located(data.name):
        names, renumbering = renamed(kind, data.schema.names, classes, rename)
        if form := data.part.form():
            placed = range(form.shape[0]) if renumbering.placed is None else renumbering.placed
            kind.check_renamed(form, names or (), {n: renumbering.moves.get(n, n) for n in placed})
    return replace(edits, schema=replace(edits.schema, names=names), renumbering=renumbering)


def _of_labels(data: Dataset, edits: Edits, classes: Classes | None, rename: Renames) -> Edits:
    check_kind_is_known(data)
    schema, labels = data.schema, edits.labels
    if labels is None:
        with suppress(DataError):  # A damaged record is reported, or skipped, in its turn.
            labels = all_labels(data.records)
    used = [] if labels is None else np.unique(labels).tolist()
    if data.kind.is_picture and used == [0] and not schema.names_of_labels:
        raise DataError(
            f"{data.holder.name} holds images, whose values are no classes, and {data.name} has no "
            f"labels for {option('classes')} or {option('rename')} to change; only masks of one "
            "byte for each pixel have classes, so export the pair to a folder and build it with "
            f"{option('masks')}"
        )
    kind = REPEATED_LABEL if holds_only_labels(data) else CLASS
    with located(data.name):
        names, renumbering = renamed(kind, schema.names_of_labels, classes, rename)
        renumbering.check(used)
    old = Classes(schema.names_of_labels or (classes.names if classes else ()))
    if used and (numbers := {*map(old.label_of, rename)} - {*used, *range(len(old.names))}):
        warn(
            f"{data.name} has no label {some_of(sorted(numbers))} for {option('rename')} to change"
        )
    if holds_only_labels(data):
        schema = replace(schema, kind=VECTOR, names=None, label_names=names)
    elif schema.target.has_own_database:
        schema = replace(schema, label_names=names)
    else:
        schema = replace(
            schema, kind=CLASS if any(used) else schema.kind, names=names, is_labelled=True
        )
    return replace(edits, schema=schema, renumbering=renumbering)
