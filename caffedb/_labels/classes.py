"""Number classes and tags: by the `classes` option, by the training set, or in sorted order."""

import ast
import json
import re
from array import array
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from caffedb._labels.listing import Listing, Tags
from caffedb._labels.table import Table
from caffedb._labels.text import MISSING_VALUE, check_decoded
from caffedb._schema.classes import UNUSED, Classes, Names, composed, plain_spelling
from caffedb._util.wording import located, names_flags, option, placed, printable, quoted, some_of
from caffedb.errors import DataError

Places = Mapping[str, str]
"""Each name in a table, with the place where it first stands."""

_SEPARATORS = " ,;|"
# This matches `$5` and `27%`, `1.5 kg`, and an array as it is printed.
_QUANTITY = re.compile(
    r"[-+]?([$€£¥][0-9.,]+|[0-9.,]+ ?[%°$€£¥]C?|[0-9]*\.[0-9]+( ?[a-zA-Z]{1,3})?)\Z"
    r"|[\w.]*[\[({][\[({\s\w.+-]*[0-9]"
)
_STILL_QUOTED = re.compile(r"""'.+'|=".+\"""")

_MOST_TAGS = 1 << 16
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.?)*(?:'|\Z)|"(?:[^"\\]|\\.?)*(?:"|\Z)""", re.DOTALL)
_PRINTED_LIST = re.compile(r"\[(.*)\]|[({]([0-9, ]*|\s*['\"].*|np\..*)[)}]|set\(\)", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"\bnp\.\w{1,12}\(([^()]*)\)")
_SEVERAL_TAGS = re.compile(r"[;|]|\A[0-9]+[ ,][0-9 ,]+\Z")
_ZERO_OR_ONE = {"0", "1", "0.0", "1.0", "False", "True"}


def sorted_names(names: Iterable[str]) -> Names:
    """Return the distinct names in sorted order, with whole numbers sorted by their values."""
    distinct = set(map(composed, names))
    return tuple(sorted(distinct, key=lambda n: (n.zfill(20) if n.isdecimal() else n, n)))


def check_distinct(places: Places) -> None:
    """Raise for two names that differ only in case or spaces. `a` and `A` may be two classes."""
    seen: dict[str, str] = {}
    for name, place in places.items():
        if composed(twin := seen.setdefault(plain_spelling(name), name)) != composed(name):
            raise DataError(
                f"{place}: {quoted(name)} and {quoted(twin)} would be two classes; spell them "
                f"alike, {_class_file_advice()}"
            )


def check_cells(places: Places, *, may_be_tags: bool = True) -> None:
    """Raise for a table's cell that looks like something other than one class's name."""
    check_distinct(places)
    quantities = {name for name in places if _QUANTITY.match(name[:100])}
    for name, place in places.items():
        if MISSING_VALUE.fullmatch(name):
            fault = "marks a missing value; fill it in"
        elif _STILL_QUOTED.fullmatch(name):
            fault = "has quotes, which would be part of its name; remove them"
        elif name in quantities and 2 * len(quantities) > len(places):
            fault = "looks like a value, which a class would lose; write plain numbers"
        elif separator := _tag_separator(name, places):
            tags = f"{option('tags')}{' ' if names_flags() else ''}'{separator}'"
            as_tags = f"give {tags} and {option('labels_out')}"
            fault = f"looks like several tags; {as_tags if may_be_tags else 'correct it'}"
        else:
            continue
        raise DataError(f"{place}: {quoted(name[:60])} {fault}, {_class_file_advice()}")


def _tag_separator(name: str, names: Collection[str]) -> str | None:
    """Return the separator if this name is a list, or is made of other names, and else None."""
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
    """Return a training set's classes, to which an append may add, as to a database's."""
    return Classes(names, in_full=partial(tuple, names), origin=origin)


def assign_classes(listing: Listing, file_classes: Sequence[str | None], classes: Classes) -> None:
    """Label each file by the name of its class. A file whose name is None gets -1."""
    names = [name for name in dict.fromkeys(file_classes) if name is not None]
    unknown = [name for name in names if not classes.labels_of(name)]
    causes = {name: describe_unknown_class(name, classes) for name in unknown}
    extended = classes.extended(sorted_names(causes))
    labels: dict[str | None, int] = {None: -1}
    for name in names:
        if len(extended.labels_of(name)) > 1:
            with located(listing.place(file_classes.index(name))):
                extended.only_label_of(name)
        labels[name] = extended.labels_of(name)[0]
    listing.set_labels(list(map(labels.__getitem__, file_classes)), classes.names)
    listing.appended_names = extended.names if causes and classes.in_full else None
    faults = listing.new_class_faults if classes.in_full else listing.faults
    for position, file_class in enumerate(file_classes if causes else ()):
        if file_class in causes:
            faults[listing.relative_path(position)] = causes[file_class]


def describe_unknown_class(name: str, classes: Classes) -> str:
    check_decoded(name)
    known = printable(some_of(classes.names))
    return (
        f"the class {quoted(name)} is not in {classes.origin} ({known}); correct the name, or give "
        f"{option('classes')} a file that has it"
    )


def assign_stated_classes(listing: Listing, names: Names, classes: Classes | None) -> None:
    """Record the names that the files give their labels, and renumber by `classes` if given."""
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
    file_classes = [names[int(n)] if 0 <= n < len(names) else None for n in labels]
    assign_classes(listing, file_classes, classes)


def name_numeric_labels(listing: Listing, classes: Classes, texts: Sequence[str]) -> None:
    """Name the labels by `classes`. If every label is also a class's name, it is taken as one.

    texts: the labels as they are written, unless they are known to be no names.
    """
    assert listing.labels is not None
    labels, count = listing.labels[:, 0], len(classes.names)
    values = {} if classes.states_numbers else dict(zip(texts, labels.tolist(), strict=False))
    names = {text: classes.name_like(text) for text in values}
    if names and all(names.values()):
        return assign_classes(listing, list(map(names.get, texts)), classes)
    gaps = [n for n, name in enumerate(classes.names) if name == UNUSED and classes.states_numbers]
    if unnamed := np.flatnonzero((labels >= count) | np.isin(labels, gaps)).tolist():
        raise DataError(
            f"{listing.place(unnamed[0])}: the label {labels[unnamed[0]]:.15g} has no name in "
            f"{option('classes')}, whose labels are from {min({*range(count)} - {*gaps})} to "
            f"{count - 1}; correct one of them, or write a name on each line without a number, "
            "which counts from 0"
        )
    non_names = [text for text, name in names.items() if not name]
    renumbered = [t for t, name in names.items() if name and classes.labels_of(name) != [values[t]]]
    # A 0 that is no name shows that the labels count the classes.
    if renumbered and 0 not in map(values.get, non_names):
        raise DataError(
            f"{listing.place(texts.index(non_names[0]))}: the label {non_names[0]} is no name in "
            f"{option('classes')}, but {renumbered[0]} is; add it there, or if the labels count "
            "its lines, head their column class_index"
        )
    listing.class_names = classes.names
    return None


def name_columns(listing: Listing, names: Names) -> None:
    """Name the columns of vectors, and put them in the order of `names` if they have headings."""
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


# Tags, which become a vector of 0 and 1.


def read_tags(table: Table, columns: Sequence[int], separator: str) -> tuple[Tags, Places]:
    """Return the tags, numbered in the order in which they appear, and where each first stands."""
    numbers, places = dict[str, int](), dict[str, str]()
    tag_numbers, ends = array("i"), array("q", [0])
    for row in range(len(table)):
        try:
            for i in columns:
                for tag in _split_tags(table.column(i)[row], separator, table.class_names.get(i)):
                    if tag not in numbers:
                        check_decoded(tag)
                        numbers[tag], places[tag] = len(numbers), table.place(row)
                    tag_numbers.append(numbers[tag])
            if len(numbers) > _MOST_TAGS:
                raise DataError(
                    f"it passes the limit of {_MOST_TAGS:,} different tags; check the separator, "
                    f"and name the tags' column with {option('label_column')}"
                )
        except DataError as error:
            raise placed(table.place(row), error) from None
        ends.append(len(tag_numbers))
    if numbers and numbers.keys() <= _ZERO_OR_ONE and len(tag_numbers) >= 2 * len(table):
        raise DataError(
            f"{table.name}: its cells are vectors of 0 and 1 already; leave out {option('tags')}"
        )
    return Tags(tuple(numbers), tag_numbers, ends), places


def tag_names(table: Table, places: Places) -> Names:
    """Return the sorted names of the tags. Raise for one that looks like a mistake."""
    if not places:
        raise DataError(
            f"{table.name}: no image has a tag; name their column with {option('label_column')}"
        )
    check_cells(places)
    if joined := next(filter(_SEVERAL_TAGS.search, places), None):
        raise DataError(
            f"{places[joined]}: {quoted(joined[:60])} looks like several tags; give "
            f"{option('tags')} the text between them, or list the tags in a file, and give that as "
            f"{option('classes')}"
        )
    return sorted_names(places)


def assign_tags(listing: Listing, tags: Tags, places: Places, classes: Classes) -> None:
    """Store the tags in the listing, in the columns of `classes`. An unknown tag raises."""
    are_numbers = all(tag.isdecimal() and int(tag[:10]) < len(classes.names) for tag in tags.names)
    are_names = all(map(classes.labels_of, tags.names)) or all(map(str.isdecimal, classes.names))
    are_labels = are_numbers and (classes.states_numbers or not are_names)
    columns = []
    for tag, place in places.items():
        with located(place):
            if not (are_labels or classes.labels_of(tag)):
                raise DataError(describe_unknown_class(tag, classes))
            columns.append(int(tag) if are_labels else classes.only_label_of(tag))
    renumbered = array("i", map(columns.__getitem__, tags.columns))
    listing.tags = Tags(classes.names, renumbered, tags.ends)
    first_rows: dict[str, int] = {}
    for row, path in enumerate(listing.relative_paths()):
        first = first_rows.setdefault(path, row)
        if first != row and (tags.vector(first) != tags.vector(row)).any():
            raise DataError(
                f"{listing.place(row)}: it comes again with other tags; put all of an image's tags "
                "in one cell"
            )


def _split_tags(cell: Any, separator: str, names: Names | None) -> list[str]:
    """Return the tags in a cell. `names` are the class names of the column's numbers, if any."""
    if cell is None or cell != cell:
        return []
    items: Sequence[Any] = cell if isinstance(cell, list) else [cell]
    if isinstance(cell, str) and (match := _PRINTED_LIST.fullmatch(cell)):
        items = _parse_printed_list(match[1] or match[2] or "")
    elif isinstance(cell, str):
        items = cell.split(separator.strip() or None)
    if not all(isinstance(item, str | int | float) for item in items):
        raise DataError(
            f"{quoted(str(cell)[:60])} is no list of tags; correct it, or choose "
            f"{option('label_column')}"
        )
    if names and (unnamed := [item for item in items if item not in range(len(names))]):
        raise DataError(f"the label {unnamed[0]} names none of the {len(names):,} classes")
    return [tag for item in items if (tag := names[int(item)] if names else str(item).strip())]


def _parse_printed_list(inside: str) -> Sequence[str | None]:
    """Return the items of a list as JSON, Python or NumPy prints one, or [None] if they are not."""
    inside = _NUMPY_SCALAR.sub(r"\1", inside)
    if not re.match(r"""\s*['"]|.*[][]""", inside):
        return inside.split(None if re.fullmatch(r"[\d\s.]+", inside) else ",")
    with suppress(ValueError, SyntaxError):
        if not _QUOTED.sub("", inside).strip(", \n"):
            items = _QUOTED.findall(inside)
            return [(json.loads if item[0] == '"' else ast.literal_eval)(item) for item in items]
    return [None]


def without_labelme_ignore(classes: Classes) -> Classes:
    """Drop the first name of labelme's labels.txt, which counts from -1."""
    is_labelmes = classes.names[:2] == ("__ignore__", "_background_")
    return Classes(classes.names[1:]) if is_labelmes else classes
