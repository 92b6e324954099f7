"""Several tags in a cell, which become a vector of 0 and 1."""

import ast
import json
import re
from array import array
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from caffedb._labels.class_names import number_classes, warn_of_gaps
from caffedb._labels.listing import Listing, TagRows
from caffedb._schema.classes import Classes
from caffedb._util.wording import quoted, warn
from caffedb.errors import DataError

_MOST_TAGS = 1 << 16
_LONGEST_LIST = 1 << 16
_SEPARATORS = " ,;|"
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*["]""")
_ALL_QUOTED = re.compile(rf"[, ]*(?:(?:{_QUOTED.pattern})[, ]*)+")
_NUMBER = re.compile("[0-9]{1,9}")
_NUMPY_SCALAR = re.compile(rf"\bnp\.\w+\(({_QUOTED.pattern}|[0-9]+)\)")
_MARKS = {"0", "1", "0.0", "1.0", "False", "True"}


class Tags:
    def __init__(self, separator: str, classes: Classes | None) -> None:
        self._separator = separator.strip() or None
        # A vector has no room for more columns, so a database's names do not grow.
        self._classes = classes and replace(classes, in_full=None)
        self._ids: dict[str, int] = {}
        self._first_rows: list[int] = []
        self._found, self._ends = array("i"), array("q", [0])

    def add(self, cells: Sequence[str]) -> None:
        tags = (tag for cell in cells for tag in _tags_in(cell, self._separator))
        for tag in filter(None, map(str.strip, tags)):
            if self._ids.setdefault(tag, len(self._ids)) == len(self._first_rows):
                self._first_rows.append(len(self._ends) - 1)
            if len(self._ids) > _MOST_TAGS:
                raise DataError(
                    f"{quoted(tag[:60])} is above the limit of {_MOST_TAGS:,} different tags; "
                    "check the separator, and name the tags' column with --label-column"
                )
            self._found.append(self._ids[tag])
        self._ends.append(len(self._found))

    def settle(self, listing: Listing) -> None:
        name, classes = listing.list_file or listing.root.name, self._classes
        places = dict(zip(self._ids, map(listing.place, self._first_rows), strict=True))
        if not (places or classes):
            raise DataError(f"{name}: no image has a tag; name their column with --label-column")
        if places and places.keys() <= _MARKS and len(self._found) >= 2 * len(listing):
            raise DataError(f"{name}: its cells are vectors of 0 and 1 already; leave out --tags")
        if classes and _are_numbers(places, classes):
            names, columns = classes.names, {tag: int(tag) for tag in places}
        elif not classes and all(map(_NUMBER.fullmatch, places)):
            names = tuple(sorted(places, key=int))
            columns = {tag: column for column, tag in enumerate(names)}
            if odd := next((tag for tag in names if int(tag) != columns[tag]), None):
                warn(f"{name}: the tag {odd} is column {columns[odd]}; --classes keeps the numbers")
        else:
            names, columns = number_classes(places, classes)
        if not classes:
            _warn_of_separators(name, places)
            warn_of_gaps(places, "tag")
        by_id = [columns[tag] for tag in self._ids]
        listing.give_no_labels()
        listing.tags = TagRows(names, array("i", map(by_id.__getitem__, self._found)), self._ends)
        if row := next((i for i, old in _repeats(listing) if self._of(i) != self._of(old)), None):
            warn(
                f"{listing.place(row)}: it comes again with other tags, and is stored again; put "
                "all of an image's tags in one cell"
            )

    def _of(self, row: int) -> set[int]:
        return set(self._found[self._ends[row] : self._ends[row + 1]])


def _repeats(listing: Listing) -> Iterator[tuple[int, int]]:
    """Each row whose image an earlier row has, with that row."""
    hashes = np.fromiter(map(hash, map(listing.name, range(len(listing)))), np.int64)
    order = np.argsort(hashes, kind="stable")
    alike = np.flatnonzero(np.diff(hashes[order]) == 0)
    pairs = sorted(zip(order[alike + 1].tolist(), order[alike].tolist(), strict=True))
    return ((row, old) for row, old in pairs if listing.name(row) == listing.name(old))


def _warn_of_separators(file: str, tags: Collection[str]) -> None:
    if cut := next((tag for tag in tags if tag[-1] in _SEPARATORS), None):
        warn(f"{file}: the tag {quoted(cut)} ends in a separator; try --tags '{cut[-1]}'")
    elif found := _joined_by(tags):
        warn(f"{file}: the tag {quoted(found[0])} looks like several; try --tags '{found[1]}'")


def _tags_in(cell: str, separator: str | None) -> list[str]:
    """A cell may also be a list, as JSON, Python and NumPy print one, whatever the separator."""
    brackets, inside = cell[:1] + cell[-1:], cell[1:-1]
    if brackets in ("[]", "()", "{}") and len(cell) <= _LONGEST_LIST:
        inside = _NUMPY_SCALAR.sub(r"\1", inside)
    if cell == "set()" or (brackets in ("()", "{}") and re.fullmatch(r"[0-9, ]*", inside)):
        return re.findall("[0-9]+", inside)
    if brackets == "[]" and not re.search(r"""\A\s*['"]|[][]""", inside):
        return inside.split(None if re.fullmatch(r"[\d\s.]+", inside) else ",")
    if brackets != "{}" and not (brackets in ("[]", "()") and inside.lstrip()[:1] in ("'", '"')):
        return cell.split(separator)
    with suppress(ValueError, SyntaxError):
        if len(cell) <= _LONGEST_LIST and _ALL_QUOTED.fullmatch(inside):
            items = _QUOTED.findall(inside)
            return [(json.loads if own[0] == '"' else ast.literal_eval)(own) for own in items]
    raise DataError(f"{quoted(cell[:60])} is no list of tags; correct it, or choose --label-column")


def _are_numbers(tags: Collection[str], classes: Classes) -> bool:
    """A number is a class's own, unless the classes have numbers as their names."""
    are_places = all(_NUMBER.fullmatch(tag) and int(tag) < len(classes.names) for tag in tags)
    are_names = all(map(classes.labels_of, tags)) or all(map(_NUMBER.fullmatch, classes.names))
    return are_places and (classes.states_numbers or not are_names)


def warn_of_tags(file: object, class_names: Collection[str]) -> None:
    if found := _joined_by(class_names):
        warn(
            f"{file}: {quoted(found[0])} becomes one class; if it is several tags, give --tags "
            f"'{found[1]}' and --labels-out, and otherwise confirm the classes with --classes"
        )


def _joined_by(names: Collection[str]) -> tuple[str, str] | None:
    """A name that seems to be several tags, and their separator."""
    if listed := next((name for name in names if re.match(r"""\[\s*["']""", name)), None):
        return listed, ","
    for separator in _SEPARATORS:
        parts = {name: [part.strip() for part in name.split(separator)] for name in names}
        several = [name for name, own in parts.items() if len(own) > 1]
        whole = next((name for name in several if all(own in parts for own in parts[name])), None)
        if whole or len({part for own in parts.values() for part in own}) < len(names) * 0.75:
            return whole or several[0], separator
    return None
