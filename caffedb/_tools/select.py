"""Select records by their labels, by a list of keys or file names, or by another database."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.opening import dataset_of
from caffedb._dataset.targets import counts_in_each, has_target_classes, other_half_of
from caffedb._format.arrays import Array, Indices, as_indices
from caffedb._labels.table import Table
from caffedb._labels.text import PATH_HEADING, check_decoded, fold_heading, read_lines
from caffedb._options.common import SelectOptions
from caffedb._schema.boxes import SSD_LABEL
from caffedb._schema.classes import Classes
from caffedb._store.directory import input_files, is_database
from caffedb._store.pairing import lineage_mismatch, pair_mismatch
from caffedb._store.scan import all_labels, scan
from caffedb._tools.digests import check_comparable, compute_digests
from caffedb._util.files import StrPath
from caffedb._util.wording import (
    counted,
    escaped,
    located,
    option,
    quoted,
    some_of,
    unescaped,
    warn,
)
from caffedb.errors import DataError, NotFoundError

KEY_HEADING = re.compile(rf"keys?|{PATH_HEADING.pattern}")
_LINE_OF_LS = re.compile(r"\d+\t(?P<key>[^\t]+)\t(?P<label>-?\d+)\t[^\t]*\t\d+x\d+x\d+")
_LINE_OF_DUPLICATES = re.compile(
    r"(?P<key>[^\t]+)(\t[^\t]+){3}\t(?P<digest>[0-9a-f]{16})(\t[01](\.\d+)?)?"
)
_ONLY_A_PLACE = re.compile(rb"(row-\d+(/.*)?)?", re.DOTALL)
"""The name in a key that is a number, or in that of a table's row without a path."""
_KEY, _NAME, _LAST_PART = range(3)


def select_records(data: Dataset, options: SelectOptions) -> Dataset:
    positions = select_positions(data, options)
    return data if positions is None else data.subset(positions)


def select_positions(
    data: Dataset, options: SelectOptions, classes: Classes | None = None
) -> Indices | None:
    """Return the positions that pass all the tests, or None if there is no test.

    `classes` stand in for names that the database does not have.
    """
    if not options.is_selection:
        return None
    is_chosen = np.ones(len(data), bool)
    if labels := options.labels:
        is_chosen &= _has_any_label(data, labels, classes)
    if options.only is not None:
        is_chosen &= _is_named(data, Path(options.only), "only", options.list_encoding)
    if options.without is not None:
        is_chosen &= ~_is_named(data, Path(options.without), "without", options.list_encoding)
    return check_not_empty(data, np.flatnonzero(is_chosen))


def check_not_empty(data: Dataset, positions: Indices) -> Indices:
    if not len(positions):
        raise DataError(f"{data.name}: none of its {counted(len(data), 'record')} is selected")
    return positions


def files_of(*paths: StrPath | None) -> list[Path]:
    """Return the files of these inputs, which no output may replace."""
    return [file for path in paths if path is not None for file in input_files(Path(path))]


def classes_of_labels(data: Dataset, fallback: Classes | None) -> Classes:
    """Return the classes of the labels. `fallback` serves unless it names the targets' classes."""
    kind, names = data.schema.target, data.schema.names_of_labels or ()
    if fallback and not (kind.has_names(names) or _targets_have_classes(data)):
        return kind.number_classes(fallback)
    return Classes(names)


def _targets_have_classes(data: Dataset) -> bool:
    """Tell whether a label database has classes of its own: a mask's values, or columns."""
    return data.kind.has_label_database and has_target_classes(data)


def _has_any_label(data: Dataset, labels: Sequence[str | int], fallback: Classes | None) -> Array:
    """Test each record. An image with boxes, a mask or tags has each class that it shows."""
    holder, classes = replace(data, targets=None), classes_of_labels(data, fallback)
    names = data.target_half.schema.names
    target_classes = Classes(names) if names else fallback or Classes(())
    if by_targets := _refer_to_targets(data, labels, classes, target_classes):
        holder, classes = data, target_classes
    with located(data.name):
        numbers = {label: classes.label_of(label) for label in labels}
    chosen = {*numbers.values()}
    # The label -1 is that of every record with boxes.
    if by_targets or (holder.kind.is_annotation and SSD_LABEL not in chosen):
        shown = [chosen & counts.keys() for counts in counts_in_each(holder)]
        present, is_chosen = set[int]().union(*shown), np.array(list(map(bool, shown)), bool)
    else:
        is_chosen = np.isin(stored := all_labels(data.records), list(chosen))
        present = set(np.unique(stored[is_chosen]).tolist())
    absent = [quoted(str(label)) for label, number in numbers.items() if number not in present]
    if 0 < len(absent) < len(numbers):
        warn(f"{data.name}: no record has the label {some_of(absent)}")
    return is_chosen


def _refer_to_targets(
    data: Dataset, labels: Sequence[str | int], label_classes: Classes, target_classes: Classes
) -> bool:
    """Tell whether the labels mean the targets' classes, which come second to the records' own."""
    names = [name for name in labels if isinstance(name, str) and not label_classes.labels_of(name)]
    if any(map(target_classes.labels_of, names)):
        return _targets_have_classes(data)
    if label_classes.names or not (data.kind.is_picture and data.shows_classes):
        return False
    if data.targets is None:
        return bool(target_classes.names)
    return not all_labels(data.records).any() and [*map(str, labels)] != ["0"]


class KeyIndex:
    """An index finds records by key and by file name. It keeps only hashes, to spare memory."""

    def __init__(self, data: Dataset) -> None:
        self._records = data.records
        rows = ((key, name, name.rpartition(b"/")[2]) for key, name in _keys_and_names(data))
        hashes = np.fromiter((hash(part) for row in rows for part in row), np.int64)
        self._positions = np.argsort(hashes := hashes.reshape(-1, 3).T.copy(), kind="stable")
        self._hashes = np.take_along_axis(hashes, self._positions, axis=1)

    def with_part(self, part: int, text: bytes) -> list[int]:
        start, end = self._hashes[part].searchsorted([hash(text), hash(text) + 1])
        return self._positions[part, start:end].tolist() if text and end > start else []

    def has(self, text: str) -> bool:
        return any(self.with_part(part, name) for name in _spellings(text) for part in range(3))

    def find_by_end(self, path: str) -> list[int]:
        """Return the records whose name is the longest end of a path with more folders in front."""
        parts = path.replace("\\", "/").split("/")
        for start in range(1, len(parts)):
            for name in _spellings("/".join(parts[start:])):
                if positions := self.with_part(_NAME, name):
                    return positions
        return []

    def find(self, text: str) -> list[int]:
        """Return the records of a key or a name. `tom.jpg` finds `cats/tom.jpg` if unique."""
        for name in _spellings(text):
            if positions := self.with_part(_KEY, name) or self.with_part(_NAME, name):
                return positions
        for name in _spellings(text):
            if positions := self.with_part(_LAST_PART, name):
                paths = set(self._records.names(as_indices(positions)) if positions[1:] else ())
                if len(paths) > 1:
                    listed = some_of(sorted(map(quoted, paths)), 3)
                    raise DataError(f"{quoted(name)} could be {listed}; write its folder too")
                return positions
        check_decoded(text)
        return []


def likeliest_key_columns(table: Table, candidates: list[int]) -> list[int]:
    """Narrow the columns that name records to those headed `key`, or else as files."""
    for heading in ("key", KEY_HEADING):
        headed = [n for n in candidates if re.fullmatch(heading, fold_heading(table.headings[n]))]
        if headed:
            return headed
    return candidates


def _keys_and_names(data: Dataset) -> Iterator[tuple[bytes, bytes]]:
    for positions in data.records.pieces():
        yield from zip(data.records.keys(positions), data.records.names(positions), strict=True)


def _spellings(name: str) -> Iterator[bytes]:
    """Yield a name as `ls` writes it, as it stands, and as other programs may have saved it."""
    yield unescaped(name)
    plain = name.rstrip(",;").strip("\"'").replace("\\", "/").removeprefix("./")
    forms = unicodedata.normalize("NFC", plain), unicodedata.normalize("NFD", plain)
    for text in dict.fromkeys([name, plain, *forms]):
        yield text.encode(errors="surrogateescape")


def _is_named(data: Dataset, names: Path, keyword: str, encoding: str | None) -> Array:
    """Test each record against the list or the database that the option `keyword` gives."""
    is_named = np.zeros(len(data), bool)
    if is_database(names):
        is_named[_find_database(data, dataset_of(names), keyword)] = True
    else:
        is_named[_find_list(data, names, keyword, encoding)] = True
    if keyword == "only" and not is_named.any():
        raise DataError(
            f"{names}: there are no names in it, so {option('only')} would keep no record"
        )
    return is_named


def _find_database(data: Dataset, other: Dataset, keyword: str) -> list[int]:
    """Find another database's records, by their pixels where names cannot be trusted."""
    if keyword == "without":
        data, other = _images_of(data), _images_of(other)
    theirs = list(_keys_and_names(other))
    has_numbers = any(_ONLY_A_PLACE.fullmatch(name) for _, name in theirs)
    are_images = not any(side.schema.target.has_label_database for side in (data, other))
    may_be_targets = not data.schema.kind and data.profile.form() != other.profile.form()
    if are_images and (keyword == "without" or (has_numbers and not may_be_targets)):
        return _find_by_pixels(data, other, keyword)
    if has_numbers and (fault := lineage_mismatch(other.records, data.records, may_grow=True)):
        raise DataError(fault)
    index = KeyIndex(data)
    # Whole keys, while all still fit, tell apart two records that were made of one file.
    are_intact = keyword == "only" and all(index.with_part(_KEY, key) for key, _ in theirs)
    names = dict.fromkeys(key if are_intact else name or key for key, name in theirs)
    with located(other.name):
        matches = {name: index.find(name) for name in map(escaped, names)}
        missing = [quoted(name) for name, positions in matches.items() if not positions]
        _check_found(data, missing, len(matches), keyword, "give a file of those that are meant")
    return [position for positions in matches.values() for position in positions]


def _images_of(data: Dataset) -> Dataset:
    """Return the images that were built with a label database, or else the dataset itself."""
    with suppress(NotFoundError):
        images = other_half_of(data) if data.schema.target.has_label_database else None
        if images and not pair_mismatch(images.records, data.records):
            return images
    return data


def _find_by_pixels(data: Dataset, other: Dataset, keyword: str) -> list[int]:
    check_comparable(data, other)
    ours, theirs = compute_digests(data), compute_digests(other)
    positions: list[int] = np.flatnonzero(ours.first_duplicates(theirs) >= 0).tolist()
    missing = np.flatnonzero(theirs.first_duplicates(ours) < 0)
    if len(missing) and keyword == "only":
        raise DataError(
            f"{option('only')} finds no image in {data.name} like "
            f"{counted(len(missing), 'record')} of {other.name}, such as "
            f"{quoted(other.records.key(missing[0]))}; to go by keys, give it a file of those that "
            "`caffedb ls` shows"
        )
    if not positions:
        raise DataError(
            f"no record of {data.name} has the pixels of one in {other.name}, so {option(keyword)} "
            "would do nothing; if they were resized apart, give it a list of their file names"
        )
    return positions


def _find_list(data: Dataset, path: Path, keyword: str, encoding: str | None) -> list[int]:
    index, matches, missing = KeyIndex(data), dict[str, list[int]](), list[str]()
    labels, digests = dict[int, int](), dict[int, int]()
    for number, line in read_lines(path, encoding):
        text = line.strip()
        ls_row, duplicates_row = _LINE_OF_LS.fullmatch(text), _LINE_OF_DUPLICATES.fullmatch(text)
        name = row["key"] if (row := ls_row or duplicates_row) else text
        if name in matches:
            continue
        with located(f"{path}, line {number}"):
            positions = index.find(name)
        is_header = not matches and KEY_HEADING.fullmatch(fold_heading(name))
        if not positions and (is_header or name.startswith("# ") or not name.strip(',;"')):
            continue
        matches[name] = positions
        if not positions:
            missing.append(f"{quoted(name)} on line {number}")
        elif ls_row and name.isdigit():  # Such a key stands for another record after a shuffle.
            labels |= dict.fromkeys(positions, int(ls_row["label"]))
        elif duplicates_row:
            digests |= dict.fromkeys(positions, int(duplicates_row["digest"], 16))
    with located(path):
        _check_found(data, missing, len(matches), keyword, "write one on each line, or remove them")
        if not data.schema.target.has_label_database:  # Such lines are about its images.
            _check_lines(data, labels, digests)
    return [position for positions in matches.values() for position in positions]


def _check_found(data: Dataset, missing: list[str], count: int, keyword: str, remedy: str) -> None:
    if missing:
        raise DataError(
            f"{len(missing):,} of the {count:,} names for {option(keyword)} match no key or file "
            f"name in {data.name} ({some_of(missing, 3)}); {remedy}, and see the keys with "
            "`caffedb ls`"
        )


def _check_lines(data: Dataset, labels: dict[int, int], digests: dict[int, int]) -> None:
    """Raise unless the records have the labels that `ls` saw, and the pixels of `duplicates`."""
    positions = as_indices(list(labels))
    if labels and (wrong := scan(data.records, positions)[0] != list(labels.values())).any():
        raise DataError(
            f"it has another label than {data.name} under the key "
            f"{quoted(data.records.key(positions[wrong][0]))}, so it may be about other records; "
            "run `caffedb ls` again on this database, or keep only the keys"
        )
    for flips in (False, True):  # `duplicates` may have been told a channel order.
        if digests:
            seen = compute_digests(data.subset(as_indices(list(digests))), flips=flips).words[:, 0]
            pairs = zip(digests.items(), seen.tolist(), strict=True)
            digests = {position: stated for (position, stated), now in pairs if stated != now}
    if digests:
        raise DataError(
            f"it is about other pixels than {data.name} has under {counted(len(digests), 'key')}, "
            f"such as {quoted(data.records.key(min(digests)))}; run `caffedb duplicates` again, "
            "with this database first"
        )
