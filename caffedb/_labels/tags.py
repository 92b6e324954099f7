"""Several tags in a cell, which become a vector of 0 and 1."""

import ast
import json
import re
from array import array
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from caffedb._labels.classes import Places, check_cells, sorted_names, unknown_class
from caffedb._labels.listing import Listing, Tags
from caffedb._labels.table import Table
from caffedb._labels.text import check_decoded
from caffedb._schema.classes import Classes, Names
from caffedb._util.wording import located, option, placed, quoted
from caffedb.errors import DataError

_MOST_TAGS = 1 << 16
_QUOTED = re.compile(r"""'(?:[^'\\]|\\.?)*(?:'|\Z)|"(?:[^"\\]|\\.?)*(?:"|\Z)""", re.DOTALL)
_PRINTED_LIST = re.compile(r"\[(.*)\]|[({]([0-9, ]*|\s*['\"].*|np\..*)[)}]|set\(\)", re.DOTALL)
_NUMPY_SCALAR = re.compile(r"\bnp\.\w{1,12}\(([^()]*)\)")
_SEVERAL_TAGS = re.compile(r"[;|]|\A[0-9]+[ ,][0-9 ,]+\Z")
_MARKS = {"0", "1", "0.0", "1.0", "False", "True"}


def read_tags(table: Table, columns: Sequence[int], separator: str) -> tuple[Tags, Places]:
    """The tags in the order in which they first appear."""
    numbers, places = dict[str, int](), dict[str, str]()
    found, ends = array("i"), array("q", [0])
    for row in range(len(table)):
        try:
            for i in columns:
                for tag in _tags_in(table.column(i)[row], separator, table.class_names.get(i)):
                    if tag not in numbers:
                        check_decoded(tag)
                        numbers[tag], places[tag] = len(numbers), table.place(row)
                    found.append(numbers[tag])
            if len(numbers) > _MOST_TAGS:
                raise DataError(
                    f"it passes the limit of {_MOST_TAGS:,} different tags; check the separator, "
                    f"and name the tags' column with {option('label_column')}"
                )
        except DataError as error:
            raise placed(table.place(row), error) from None
        ends.append(len(found))
    if numbers and numbers.keys() <= _MARKS and len(found) >= 2 * len(table):
        raise DataError(
            f"{table.name}: its cells are vectors of 0 and 1 already; leave out {option('tags')}"
        )
    return Tags(tuple(numbers), found, ends), places


def tag_names(table: Table, places: Places) -> Names:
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


def give_tags(listing: Listing, tags: Tags, places: Places, classes: Classes) -> None:
    """Put the tags in the columns of `classes`. A vector has no room for more."""
    are_numbers, columns = _are_numbers(tags.names, classes), []
    for tag, place in places.items():
        with located(place):
            if not (are_numbers or classes.labels_of(tag)):
                raise DataError(unknown_class(tag, classes))
            columns.append(int(tag) if are_numbers else classes.only_label_of(tag))
    listing.tags = Tags(
        classes.names, array("i", map(columns.__getitem__, tags.columns)), tags.ends
    )
    first_rows: dict[str, int] = {}
    for row, path in enumerate(listing.relative_paths()):
        first = first_rows.setdefault(path, row)
        if first != row and (tags.vector(first) != tags.vector(row)).any():
            raise DataError(
                f"{listing.place(row)}: it comes again with other tags; put all of an image's tags "
                "in one cell"
            )


def _tags_in(cell: Any, separator: str, names: Names | None) -> list[str]:
    """`names` are those of the column's numbers."""
    items: Sequence[Any] = (
        cell if isinstance(cell, list) else [] if cell is None or cell != cell else [cell]
    )
    if isinstance(cell, str):
        match = _PRINTED_LIST.fullmatch(cell)
        items = (
            _listed(match[1] or match[2] or "") if match else cell.split(separator.strip() or None)
        )
    if not all(isinstance(item, str | int | float) for item in items):
        raise DataError(
            f"{quoted(str(cell)[:60])} is no list of tags; correct it, or choose "
            f"{option('label_column')}"
        )
    if names and (strays := [item for item in items if item not in range(len(names))]):
        raise DataError(f"the label {strays[0]} names none of the {len(names):,} classes")
    return [tag for item in items if (tag := names[int(item)] if names else str(item).strip())]


def _listed(inside: str) -> Sequence[str | None]:
    """The items of a list as JSON, Python or NumPy prints one. None stands for any other thing."""
    inside = _NUMPY_SCALAR.sub(r"\1", inside)
    if not re.match(r"""\s*['"]|.*[][]""", inside):
        return inside.split(None if re.fullmatch(r"[\d\s.]+", inside) else ",")
    with suppress(ValueError, SyntaxError):
        if not _QUOTED.sub("", inside).strip(", \n"):
            items = _QUOTED.findall(inside)
            return [(json.loads if item[0] == '"' else ast.literal_eval)(item) for item in items]
    return [None]


def _are_numbers(tags: Collection[str], classes: Classes) -> bool:
    """A number is a class's label, unless the classes have numbers as their names."""
    are_labels = all(tag.isdecimal() and int(tag[:10]) < len(classes.names) for tag in tags)
    are_names = all(map(classes.labels_of, tags)) or all(map(str.isdecimal, classes.names))
    return are_labels and (classes.states_numbers or not are_names)
