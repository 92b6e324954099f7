"""Class names, and the labels that they give."""

import unicodedata
from collections.abc import Iterable, Mapping

from caffedb._labels.text import is_misdecoded
from caffedb._labels.words import MISSING_VALUES
from caffedb._schema.classes import Classes, composed, warn_of_new_classes
from caffedb._util.wording import located, quoted, warn
from caffedb.errors import DataError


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
