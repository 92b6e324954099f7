"""Class names, and the labels that they give."""

import re
import unicodedata
from array import array
from collections.abc import Iterable, Mapping
from copy import copy

import numpy as np

from caffedb._labels.listing import Listing
from caffedb._labels.text import is_misdecoded
from caffedb._labels.words import MISSING_VALUES
from caffedb._schema.classes import UNUSED, Classes, Names, composed, warn_of_new_classes
from caffedb._util.wording import located, quoted, some_of, warn
from caffedb.errors import DataError

# An array as some library prints it, or a number with a sign of its unit, or with decimals.
_VALUE = re.compile(
    r"[\w.]*[\[({]+[\s\w.(+-]*[0-9][^'\"]*[\])}]"
    r"|[-+]?[$€£¥][0-9.,]+|[-+]?[0-9.,]+ ?[%°$€£¥]C?|[-+]?[0-9]*\.[0-9]+( ?[a-zA-Z]{1,3})?"
)
_KEPT_AT_EACH_END = 100
"""Of a long cell, whose middle would only slow the pattern down."""


def parse_class_names(lines: Iterable[tuple[int, str]], file: object) -> tuple[str, ...]:
    names = []
    for number, line in lines:
        if is_misdecoded(line):
            raise DataError(f"{file}, line {number}: {quoted(line)} is not UTF-8; save it as that")
        if not line.startswith("# "):  # A lone "#" may well be a class.
            names.append(line)
    if not names:
        raise DataError(f"{file}: there are no class names in it; write one on each line")
    return tuple(names)


def number_classes(
    found: Mapping[str, str], classes: Classes | None
) -> tuple[tuple[str, ...], dict[str, int]]:
    """The class names, and the label of each name found. `found` says where each was met."""
    if classes is None:
        warn_of_lookalikes(found)
        classes = Classes(tuple(sorted({composed(name) for name in found})))
    elif classes.lines and all(map(Classes(classes.lines).labels_of, found)):
        classes = Classes(classes.lines)
    elif classes.in_full:
        known, classes = classes, classes.extended(sorted(found))
        warn_of_new_classes("the database of --classes", known.names, classes.names)
    numbers = {}
    for name, place in found.items():
        with located(place):
            numbers[name] = classes.only_label_of(name)
    return classes.names, numbers


def warn_of_lookalikes(found: Mapping[str, str]) -> None:
    seen: dict[str, str] = {}
    for name, place in found.items():
        folded = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        twin = seen.setdefault(folded, name)
        # Single characters are left alone: "a" and "A" are often meant to differ.
        if len(folded) > 1 and composed(twin) != composed(name):
            warn(
                f"{place}: {quoted(name)} and {quoted(twin)} become two classes; "
                "spell them alike, or confirm them with --classes"
            )


def warn_of_gaps(found: Mapping[str, str], noun: str = "class") -> None:
    if gap := next(filter(found.__contains__, MISSING_VALUES), None):
        warn(
            f"{found[gap]}: {quoted(gap)} becomes a {noun}, though it may mark a missing value; "
            "correct such cells, or confirm the names with --classes"
        )


def warn_of_values(found: Mapping[str, str]) -> None:
    """Numbers in a form that is not read become names, and only their ranks are stored."""
    end = _KEPT_AT_EACH_END
    values = [name for name in found if _VALUE.fullmatch(name[:end] + name[end:][-end:])]
    if 2 * len(values) > len(found):
        warn(
            f"{found[values[0]]}: {quoted(values[0][:60])} becomes a class name, and its value is "
            "not stored; save plain numbers, each in its own column, or confirm the names with "
            "--classes"
        )


def with_columns_as_classes(listing: Listing, names: Names) -> Listing:
    """Vectors whose headings are the names of `--classes` take their order."""
    headings = [*map(composed, listing.headings or ())]
    width = len(listing.labels) // max(len(listing), 1)
    if not names or width < 2 or headings == [*map(composed, names)]:
        return listing
    if len(headings) != width or not all(headings):
        if len(names) != width:
            warn(
                f"{listing.list_file or listing.root.name}: its {width} columns get no names, as "
                f"--classes has {len(names)} ({some_of(names)}); write one on each line for each"
            )
        return listing
    if sorted({*headings}) != sorted(map(composed, names)) or len(names) != len(headings):
        warn(
            f"{listing.list_file or listing.root.name}: the columns {some_of(headings)} are not "
            f"those of --classes ({some_of(names)}), so they keep their own names and order; "
            "head them with just those names"
        )
        return listing
    order = np.argsort([*map(Classes(names).only_label_of, headings)])
    other, rows = copy(listing), np.array(listing.labels).reshape(len(listing), len(names))
    other.labels, other.headings = array("d", rows[:, order].tobytes()), names
    return other


def names_of_numbers(listing: Listing, classes: Classes) -> tuple[str, ...]:
    count = len(classes.names)
    if max(listing.labels, default=0) >= count:
        position = next(i for i, label in enumerate(listing.labels) if label >= count)
        raise DataError(
            f"{listing.place(position)}: the label {listing.labels[position]:g} has no name among "
            f"the {count} of --classes, which count from 0"
        )
    if classes.lines and classes.names[0] == UNUSED and 0 in listing.labels:
        place = listing.place(listing.labels.index(0))
        if max(listing.labels) < count - 1:
            warn(f"{place}: the labels count from 0, so the numbers in --classes are not used")
            return classes.lines if len(classes.lines) == count - 1 else classes.names[1:]
        warn(f"{place}: the label 0 has no name, as --classes counts from 1")
    return classes.names


def warn_of_numerals(listing: Listing, classes: Classes) -> None:
    """For labels that were taken as places among names that are numbers too."""
    names = {int(n): classes.name_like(f"{n:.0f}") for n in set(listing.labels) if n % 1 == 0}
    odd = sorted(n for n, name in names.items() if name and classes.labels_of(name) != [n])
    strays = sorted(n for n, name in names.items() if not name)
    # A 0 that is no name shows that the labels are places.
    if odd and 0 not in strays and not classes.states_numbers:
        remedy = "build without --classes and change the numbers with `caffedb copy --rename`"
        if strays and listing.list_file:
            remedy = f"give --classes a file that also has {some_of(strays)}"
        warn(
            f"the labels of {listing.list_file or listing.root.name} are taken as places in "
            f"--classes, and not as names, so the label {odd[0]} is not the class "
            f"{quoted(str(names[odd[0]]))}; if it should be, {remedy}"
        )
