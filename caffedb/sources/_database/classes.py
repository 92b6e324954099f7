"""Which numbers of a database, or of a pair, `classes` and `rename` are about."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from caffedb._format.arrays import Indices
from caffedb._image.mask import IGNORED
from caffedb._store.scan import all_labels
from caffedb._store.targets import count_targets
from caffedb._store.view import View
from caffedb._targets import CLASS, IMAGE, MASK, VECTOR
from caffedb._targets.combining import doubt_of_kind
from caffedb._targets.meaning import Meaning
from caffedb._targets.names import Classes, Names
from caffedb._targets.regrouping import Regrouping, Renames, regrouped
from caffedb._util.wording import command, counted, located, quoted, some_of, warn
from caffedb.errors import DataError
from caffedb.sources._database.images import may_be_masks

_SAMPLED = 32


def regroupings(
    view: View,
    labels: Indices | None,
    classes: Classes | None,
    rename: Renames,
) -> tuple[Regrouping | None, Regrouping | None]:
    """For the view's own records, which are first given these `labels`, and for its targets."""
    if not (view and (classes or rename)):
        return None, None
    holder, meaning = view if view.targets is None else view.targets, view.target_meaning
    holds_labels = meaning.kind is VECTOR and holder.joined.holds_its_labels
    if meaning.kind not in (CLASS, IMAGE) and not holds_labels:
        of_targets = _of_targets(holder, meaning, classes, rename)
        if view.targets is None:
            return of_targets, None
        own = view.joined.meaning
        if not own.label_names:
            return None, of_targets
        # These images have no labels, and their class names are those of their targets.
        return Regrouping(CLASS, replace(own, class_names=of_targets.meaning.names)), of_targets

    if view.targets is not None and labels is None:
        _check_labels(view, view.targets, are_repeated=holds_labels or bool(meaning.label_names))
    of_labels = _of_labels(view, labels, classes, rename)
    if view.targets is None or not (holds_labels or meaning.label_names):
        return of_labels, None
    names = of_labels.meaning.names_of_labels
    of_targets = replace(of_labels, meaning=replace(meaning, label_names=names or ()))
    return of_labels, of_targets


def _check_labels(view: View, targets: View, *, are_repeated: bool) -> None:
    """That the images' labels are what the classes of this pair can mean."""
    try:
        own, other = all_labels(view), all_labels(targets)
    except DataError:  # A damaged record is reported, or skipped, in its turn.
        return
    if are_repeated and (own != other).any():
        raise DataError(
            f"{view.name} and {targets.name} have different labels, such as for "
            f"{quoted(view.key(int((own != other).argmax())))}; if one half was relabelled or "
            "given other classes, first do the same to the other"
        )
    if view.target_kind is IMAGE and not (own.any() or view.class_names):
        raise DataError(
            f"{targets.name} holds images, whose values are no classes, and {view.name} has no "
            "labels for --classes or --rename to change; only masks of one byte for each pixel "
            "have classes, so export the pair to a folder and build it with --masks"
        )


def _of_targets(
    view: View, meaning: Meaning, classes: Classes | None, rename: Renames
) -> Regrouping:
    assert meaning.kind is not None
    with located(view.name):
        names, change = regrouped(meaning.kind, meaning.names, classes, rename)
        if meaning.kind is VECTOR and (form := view.joined.side.form()):
            columns = range(form.shape[0])
            kept = columns if change.placed is None else change.placed & {*columns}
            if len(names or ()) != len(columns) or {*change.new_numbers(kept)} != {*columns}:
                raise DataError(
                    f"its vectors have {counted(len(columns), 'column')}, which can be named, "
                    "renamed and put in another order, but not merged, added or left out; give "
                    "each one name, and change a name with --rename OLD=NEW"
                )
    if meaning.kind is MASK and len(names or ()) == 2 and IGNORED not in change.renumbering:
        _warn_of_black_and_white(view, names or ())
    return replace(change, meaning=meaning.named(names))


def _warn_of_black_and_white(view: View, names: Names) -> None:
    sample = view.subset(slice(None, None, len(view) // _SAMPLED + 1))
    with suppress(DataError):  # It is reported in its turn.
        if count_targets(sample, MASK).keys() == {0, IGNORED}:
            warn(
                f"the masks of {view.name} seem to hold only 0 and 255, and 255 means ignore; "
                f"--rename {command(f'255={names[1]}')} makes that a class"
            )


def _of_labels(
    view: View,
    labels: Indices | None,
    classes: Classes | None,
    rename: Renames,
) -> Regrouping:
    meaning = view.joined.meaning
    if doubt := doubt_of_kind(view.joined.side):
        raise DataError(doubt)
    if view.targets is None and may_be_masks(view):
        warn(
            f"every label of {view.name} is 0; if it holds masks, give it as --targets beside its "
            "images, so that the classes are those of its pixels"
        )
    if labels is None:
        with suppress(DataError):  # A damaged record is reported, or skipped, in its turn.
            labels = all_labels(view)
    with located(view.name):
        names, change = regrouped(CLASS, meaning.names_of_labels, classes, rename)
        change.check(used := [] if labels is None else np.unique(labels).tolist())
    old = Classes(meaning.names_of_labels or (classes.names if classes else ()))
    numbers = {*map(old.label_of, rename)} - {*used, *range(len(old.names))}
    if used and numbers:
        warn(f"{view.name} has no label {some_of(sorted(numbers))} for --rename to change")
    if view.joined.holds_its_labels:
        return replace(change, meaning=Meaning(VECTOR, label_names=names or ()))
    if view.joined.kind.has_own_database:
        return replace(change, meaning=replace(meaning, label_names=names or ()))
    has_labels = labels is not None and labels.any()
    return replace(change, meaning=Meaning(CLASS if has_labels else meaning.kind, names))
