"""Choosing records by their labels, and by lists of keys or file names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from caffedb._format.arrays import Array, Indices
from caffedb._store.directory import is_database
from caffedb._store.keys import unescaped
from caffedb._store.scan import all_labels
from caffedb._store.view import View
from caffedb._util.files import StrPath
from caffedb._util.wording import counted, located, quoted, some_of, warn
from caffedb.errors import DataError
from caffedb.reader import view_of
from caffedb.sources._images.cells import SEPARATOR, unquoted
from caffedb.sources._images.class_names import Classes
from caffedb.sources._images.lists.form import LABEL_HEADING, folded
from caffedb.sources._text import numbered_lines

Labels = str | int | Iterable[str | int]

_KEYS_AT_ONCE = 65536
_LINE_OF_LS = re.compile(r"\d+\t([^\t]+)\t-?\d+\t[^\t]*\t\d+x\d+x\d+")
_MOST_SPLITS = 8
_GAPS = " \t,;"


def select(
    view: View, label: Labels = (), only: StrPath | None = None, without: StrPath | None = None
) -> Indices | None:
    """The positions that pass all three tests, or None if none is asked for."""
    labels = [label] if isinstance(label, str | int | np.integer) else list(label)
    if not labels and only is None and without is None:
        return None
    is_chosen = np.ones(len(view), bool)
    if labels:
        is_chosen &= _with_labels(view, labels)
    if only is not None:
        is_chosen &= _named(view, Path(only), "--only")
    if without is not None:
        is_chosen &= ~_named(view, Path(without), "--without")
    if not is_chosen.any():
        raise DataError(f"{view.name}: none of its {counted(len(view), 'record')} is selected")
    return np.flatnonzero(is_chosen)


def selected(
    view: View, label: Labels = (), only: StrPath | None = None, without: StrPath | None = None
) -> View:
    positions = select(view, label, only, without)
    return view if positions is None else view.subset(positions)


def new_labels(view: View, file: Path) -> Indices:
    """Each record's label, with those that the lines of `file` change."""
    lines = [(n, _splits(text)) for n, text in numbered_lines(file) if text.strip(_GAPS)]
    names = (name for _, splits in lines for name, _ in splits)
    matches = _Matches(view, (spelling for name in names for spelling in _spellings(name)))
    labels, classes = all_labels(view), Classes(view.class_names or ())
    changed_by: dict[int, int] = {}
    for number, splits in lines:
        with located(f"{file}, line {number}"):
            found = ((matches.of(_spellings(name)), text) for name, text in splits)
            positions, text = next((pair for pair in found if pair[0]), ([], ""))
            if not positions and _is_header_or_comment(splits, is_first=not changed_by):
                continue
            if not positions:
                raise DataError(
                    f"no record of {view.name} has the key or file name {quoted(splits[0][0])}"
                    if splits
                    else "there is no label; write a key or a file name, and then its new label"
                )
            label = _label_of(text, classes)
            if classes.names and label >= len(classes.names):
                raise DataError(f"the label {label} has no name among {len(classes.names)} classes")
            for position in positions:
                if changed_by.setdefault(position, number) != number and labels[position] != label:
                    raise DataError(f"line {changed_by[position]} gives this record another label")
                labels[position] = label
    if not changed_by:
        raise DataError(f"{file}: there are no records in it to relabel")
    matches.warn_of_running_numbers(file)
    return labels


def _with_labels(view: View, wanted: Sequence[str | int]) -> Array:
    with located(view.name):
        numbers = {given: _label_of(given, Classes(view.class_names or ())) for given in wanted}
    labels = all_labels(view)
    absent = [quoted(str(given)) for given, number in numbers.items() if number not in labels]
    if 0 < len(absent) < len(numbers):
        warn(f"{view.name}: no record has the label {some_of(absent)}")
    return np.isin(labels, list(numbers.values()))


def _label_of(given: str | int, classes: Classes) -> int:
    """Text is a class name first, and only then a number."""
    found = classes.labels_of(given) if isinstance(given, str) else [int(given)]
    if not found and re.fullmatch(r"[+-]?[0-9]{1,10}(\.0*)?", str(given)):
        found = [int(float(given))]
    if len(found) > 1:
        raise DataError(f"the labels {some_of(found)} are all named {quoted(str(given))}; give one")
    if not found or not -(2**31) <= found[0] < 2**31:
        names = some_of([quoted(name) for name in classes.names], 10)
        known = f"the classes are {names}" if names else "the database has no class names"
        raise DataError(f"the label {quoted(str(given))} is no int32 and no class name; {known}")
    return found[0]


def _named(view: View, names: Path, option: str) -> Array:
    """Which records the database or text file `names` names."""
    if is_database(names):
        pairs = list(_keys_and_names(view_of(names)))
        matches = _Matches(view, (name for pair in pairs for name in pair))
        # Whole keys, while all still fit, tell apart two records that were made of one file.
        # But --without drops both: a twin of a validation image must not stay for training.
        are_intact = option == "--only" and all(matches.is_key(key) for key, _ in pairs)
        wanted = [(quoted(key), [key if are_intact else name or key]) for key, name in pairs]
    else:
        lines = [(n, _name_in(text)) for n, text in numbered_lines(names)]
        wanted = [(f"{quoted(name)} on line {n}", _spellings(name)) for n, name in lines]
        matches = _Matches(view, (name for _, spellings in wanted for name in spellings))
    if not wanted and option == "--only":
        raise DataError(f"{names}: there are no names in it, so --only would keep no record")
    is_named, unmatched = np.zeros(len(view), bool), []
    for place, spellings in wanted:
        with located(names):
            positions = matches.of(spellings)
        is_named[positions] = True
        if not positions and not spellings[0].startswith(b"# "):
            unmatched.append(place)
    if unmatched:
        finding = (
            f"{names}: {len(unmatched):,} of the {len(wanted):,} names for {option} match no key "
            f"or file name in {view.name} ({some_of(unmatched, 3)})"
        )
        if option == "--only":
            raise DataError(f"{finding}; `caffedb ls` shows the keys")
        warn(finding)
    matches.warn_of_running_numbers(names)
    return is_named


class _Matches:
    """Where a view has some names. One pass finds them, and no other key is kept."""

    def __init__(self, view: View, names: Iterable[bytes]) -> None:
        wanted = set(names) - {b""}
        self._view, self._used_a_number = view, False
        self._bare_keys: set[bytes] = set()
        self._by_key: dict[bytes, list[int]] = defaultdict(list)
        self._by_name: dict[bytes, list[int]] = defaultdict(list)
        self._by_last_part: dict[bytes, set[bytes]] = defaultdict(set)
        for position, (key, name) in enumerate(_keys_and_names(view)):
            if key in wanted:
                self._by_key[key].append(position)
                if not name:
                    self._bare_keys.add(key)
            if (last := name.rpartition(b"/")[2]) in wanted or name in wanted:
                self._by_name[name].append(position)
                self._by_last_part[last].add(name)

    def is_key(self, name: bytes) -> bool:
        return name in self._by_key

    def of(self, spellings: Sequence[bytes]) -> list[int]:
        for name in spellings:
            if positions := self._by_key.get(name) or self._by_name.get(name):
                self._used_a_number |= name in self._bare_keys
                return positions
        for name in spellings:  # "tom.jpg" may stand for "cats/tom.jpg".
            paths = sorted(self._by_last_part.get(name, ()))
            if len(paths) > 1:
                listed = some_of([quoted(path) for path in paths], 3)
                raise DataError(f"{quoted(name)} could be {listed}; write its folder too")
            if paths:
                return self._by_name[paths[0]]
        return []

    def warn_of_running_numbers(self, names: Path) -> None:
        if self._used_a_number:
            warn(
                f"{names} is matched with {self._view.name} by running numbers, which holds only "
                "if neither was renumbered (by a shuffle or a merge) since they were one"
            )


def _keys_and_names(view: View) -> Iterator[tuple[bytes, bytes]]:
    for positions in view.pieces(_KEYS_AT_ONCE):
        yield from zip(view.keys(positions), view.names(positions), strict=True)


def _name_in(line: str) -> str:
    match = _LINE_OF_LS.fullmatch(line)
    return match[1] if match else line


def _spellings(name: str) -> list[bytes]:
    """As `ls` writes it, as it stands, and then as other programs may have saved it."""
    plain = unquoted(name.rstrip(",;")).replace("\\", "/").removeprefix("./")
    others = name, plain, unicodedata.normalize("NFC", plain), unicodedata.normalize("NFD", plain)
    return [unescaped(name), *(text.encode(errors="surrogateescape") for text in others)]


def _splits(line: str) -> list[tuple[str, str]]:
    """Names and labels may both hold separators, so the keys decide. The longest name is first."""
    line = line.rstrip(_GAPS)
    gaps = [gap for gap in SEPARATOR.finditer(line) if gap.start()][::-1][:_MOST_SPLITS]
    return [(line[: gap.start()], unquoted(line[gap.end() :])) for gap in gaps]


def _is_header_or_comment(splits: list[tuple[str, str]], *, is_first: bool) -> bool:
    if splits and splits[0][0].startswith("#"):
        return True
    headings = (folded(label).removeprefix("new") for _, label in splits)
    return is_first and any(map(LABEL_HEADING.fullmatch, headings))
