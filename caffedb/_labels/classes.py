"""Which label each class gets: by `--classes`, by the training set, or in sorted order."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from caffedb._labels.listing import Listing
from caffedb._labels.text import check_decoded
from caffedb._labels.words import MISSING_VALUE
from caffedb._schema.classes import UNUSED, Classes, Names, composed, plain_spelling
from caffedb._util.wording import located, option, printable, quoted, some_of
from caffedb.errors import DataError

Places = Mapping[str, str]
"""Each name that was found, with where it first stands."""

_SEPARATORS = " ,;|"
# A number with the sign of its unit, one with decimals and a unit, or an array as it is printed.
_QUANTITY = re.compile(
    r"[-+]?([$€£¥][0-9.,]+|[0-9.,]+ ?[%°$€£¥]C?|[0-9]*\.[0-9]+( ?[a-zA-Z]{1,3})?)\Z"
    r"|[\w.]*[\[({][\[({\s\w.+-]*[0-9]"
)
_STILL_QUOTED = re.compile(r"""'.+'|=".+\"""")


def sorted_names(names: Iterable[str]) -> Names:
    """Whole numbers are in the order of their values."""
    distinct = set(map(composed, names))
    return tuple(sorted(distinct, key=lambda n: (n.zfill(20) if n.isdecimal() else n, n)))


def check_distinct(places: Places) -> None:
    """Raises for two names that look like one. `a` and `A`, of one letter, are often two."""
    seen: dict[str, str] = {}
    for name, place in places.items():
        if composed(twin := seen.setdefault(plain_spelling(name), name)) != composed(name):
            raise DataError(
                f"{place}: {quoted(name)} and {quoted(twin)} would be two classes; spell them "
                f"alike, {_class_file_advice()}"
            )


def check_cells(places: Places, *, may_be_tags: bool = True) -> None:
    """Raises for a table's cell that looks like something other than one class's name."""
    check_distinct(places)
    quantities = {name for name in places if _QUANTITY.match(name[:100])}
    for name, place in places.items():
        if MISSING_VALUE.fullmatch(name):
            fault = "marks a missing value; fill it in"
        elif _STILL_QUOTED.fullmatch(name):
            fault = "has quotes, which would be part of its name; remove them"
        elif name in quantities and 2 * len(quantities) > len(places):
            fault = "looks like a value, which a class would lose; write plain numbers"
        elif separator := _joining(name, places):
            remedy = (
                f"give {option('tags')} '{separator}' and {option('labels_out')}"
                if may_be_tags
                else "correct it"
            )
            fault = f"looks like several tags; {remedy}"
        else:
            continue
        raise DataError(f"{place}: {quoted(name[:60])} {fault}, {_class_file_advice()}")


def _joining(name: str, names: Collection[str]) -> str | None:
    """The separator, if this name is a list, or is made of other names."""
    if re.match(r"""\[\s*["'\]]""", name):
        return ","
    for separator in _SEPARATORS:
        parts = [part.strip() for part in name.split(separator)]
        are_names = [part in names for part in parts if part]
        # Spaces and commas are usual in names, and the other two are not.
        if len(parts) > 1 and any(are_names) and (all(are_names) or separator in ";|"):
            return separator
    return None


def training_classes(names: Names, origin: str) -> Classes:
    """Those of a training set, to which an append may add, as to a database's."""
    return Classes(names, in_full=partial(tuple, names), origin=origin)


def give_classes(listing: Listing, owners: Sequence[str | None], classes: Classes) -> None:
    """Label each file by the name of its class. None stays without one, as -1."""
    found = [name for name in dict.fromkeys(owners) if name is not None]
    causes = {name: unknown_class(name, classes) for name in found if not classes.labels_of(name)}
    extended = classes.extended(sorted_names(causes))
    labels: dict[str | None, int] = {None: -1}
    for name in found:
        if len(extended.labels_of(name)) > 1:
            with located(listing.place(owners.index(name))):
                extended.only_label_of(name)
        labels[name] = extended.labels_of(name)[0]
    listing.give_labels(list(map(labels.__getitem__, owners)), classes.names)
    listing.appended_names = extended.names if causes and classes.in_full else None
    refused = listing.outsiders if classes.in_full else listing.faults
    for position, owner in enumerate(owners if causes else ()):
        if owner in causes:
            refused[listing.relative_path(position)] = causes[owner]


def unknown_class(name: str, classes: Classes) -> str:
    check_decoded(name)
    known = printable(some_of(classes.names))
    return (
        f"the class {quoted(name)} is not in {classes.origin} ({known}); correct the name, or give "
        f"{option('classes')} a file that has it"
    )


def give_stated_classes(listing: Listing, names: Names, classes: Classes | None) -> None:
    """For files that name their own labels, which `classes` then numbers by those names."""
    assert listing.labels is not None
    listing.class_names, labels = names, listing.labels[:, 0].tolist()
    if classes is None:
        return
    for position, label in enumerate(labels):
        if label >= len(names) or label % 1:
            fault = (
                f"the label {label:g} has no class name, so {option('classes')} cannot renumber it"
            )
            listing.faults[listing.relative_path(position)] = fault
    # A negative label marks an image whose class is hidden.
    give_classes(listing, [names[int(n)] if 0 <= n < len(names) else None for n in labels], classes)


def name_numbers(listing: Listing, classes: Classes, texts: Sequence[str]) -> None:
    """Give a column of numbers its classes. Where all are names, as folders' are, those count.

    texts: the labels as they are written, unless they are known to be no names.
    """
    assert listing.labels is not None
    labels, count = listing.labels[:, 0], len(classes.names)
    values = {} if classes.states_numbers else dict(zip(texts, labels.tolist(), strict=False))
    names = {text: classes.name_like(text) for text in values}
    if names and all(names.values()):
        return give_classes(listing, list(map(names.get, texts)), classes)
    gaps = [n for n, name in enumerate(classes.names) if name == UNUSED and classes.states_numbers]
    if unnamed := np.flatnonzero((labels >= count) | np.isin(labels, gaps)).tolist():
        raise DataError(
            f"{listing.place(unnamed[0])}: the label {labels[unnamed[0]]:.15g} has no name in "
            f"{option('classes')}, whose labels are from {min({*range(count)} - {*gaps})} to "
            f"{count - 1}; correct one of them, or write a name on each line without a number, "
            "which counts from 0"
        )
    strays = [text for text, name in names.items() if not name]
    moved = [t for t, name in names.items() if name and classes.labels_of(name) != [values[t]]]
    # A 0 that is no name shows that the labels count the classes.
    if moved and 0 not in map(values.get, strays):
        raise DataError(
            f"{listing.place(texts.index(strays[0]))}: the label {strays[0]} is no name in "
            f"{option('classes')}, but {moved[0]} is; add it there, or if the labels count its "
            "lines, head their column class_index"
        )
    listing.class_names = classes.names
    return None


def name_columns(listing: Listing, names: Names) -> None:
    """Vectors take the names of `--classes`, and its order if they are headed with those."""
    assert listing.labels is not None
    headings, width = list(map(composed, listing.headings)), listing.labels.shape[1]
    if len(names) != width or (headings and sorted(headings) != sorted(map(composed, names))):
        raise DataError(
            f"{listing.list_file or listing.root.name}: its {width} columns of labels "
            f"({some_of(headings) or 'without headings'}) are not the {len(names)} of "
            f"{option('classes')} ({some_of(names)}); give it one name for each, as they are "
            "headed, or leave it out"
        )
    if headings:
        order = np.argsort(list(map(Classes(names).only_label_of, headings)))
        listing.labels = listing.labels[:, order]
    listing.headings = names


def _class_file_advice() -> str:
    return f"or list the classes in a file, and give that as {option('classes')}"
