"""The records that another database, or a text file, names."""

import re
import unicodedata
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.pairs import other_half_of
from caffedb._format.arrays import Array, as_indices
from caffedb._labels.text import check_decoded, read_lines
from caffedb._labels.words import PATH_HEADING, folded
from caffedb._loading.digests import check_comparable, digests_of
from caffedb._store.directory import is_database
from caffedb._store.pairing import estrangement, misalignment
from caffedb._store.scan import scan
from caffedb._util.wording import counted, escaped, located, option, quoted, some_of, unescaped
from caffedb.errors import DataError, NotFoundError
from caffedb.reader import dataset_of

KEY_HEADING = re.compile(rf"keys?|{PATH_HEADING.pattern}")
_LINE_OF_LS = re.compile(r"\d+\t(?P<key>[^\t]+)\t(?P<label>-?\d+)\t[^\t]*\t\d+x\d+x\d+")
_LINE_OF_DUPLICATES = re.compile(
    r"(?P<key>[^\t]+)(\t[^\t]+){3}\t(?P<digest>[0-9a-f]{16})(\t[01](\.\d+)?)?"
)
_ONLY_A_PLACE = re.compile(rb"(row-\d+(/.*)?)?", re.DOTALL)
"""The name in a key that is a number, or in that of a table's row without a path."""
_KEY, _NAME, _LAST_PART = range(3)


class KeyIndex:
    """Finds records by their keys or file names. It keeps only hashes, to spare the memory."""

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
        """The records whose name is the longest end of a path that has more folders in front."""
        parts = path.replace("\\", "/").split("/")
        ends = (name for at in range(1, len(parts)) for name in _spellings("/".join(parts[at:])))
        return next(filter(None, (self.with_part(_NAME, end) for end in ends)), [])

    def find(self, text: str) -> list[int]:
        """`tom.jpg` may stand for `cats/tom.jpg`, unless it could stand for another file too."""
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


def _keys_and_names(data: Dataset) -> Iterator[tuple[bytes, bytes]]:
    for positions in data.records.pieces():
        yield from zip(data.records.keys(positions), data.records.names(positions), strict=True)


def _spellings(name: str) -> Iterator[bytes]:
    """As `ls` writes it, as it stands, and then as other programs may have saved it."""
    yield unescaped(name)
    plain = name.rstrip(",;").strip("\"'").replace("\\", "/").removeprefix("./")
    forms = unicodedata.normalize("NFC", plain), unicodedata.normalize("NFD", plain)
    for text in dict.fromkeys([name, plain, *forms]):
        yield text.encode(errors="surrogateescape")


def named_in(data: Dataset, names: Path, keyword: str, encoding: str | None) -> Array:
    """A mask of the records."""
    is_named = np.zeros(len(data), bool)
    if is_database(names):
        is_named[_in_database(data, dataset_of(names), keyword)] = True
    else:
        is_named[_in_text(data, names, keyword, encoding)] = True
    if keyword == "only" and not is_named.any():
        raise DataError(
            f"{names}: there are no names in it, so {option('only')} would keep no record"
        )
    return is_named


def _in_database(data: Dataset, other: Dataset, keyword: str) -> list[int]:
    """Images are told by their pixels. Targets go by their images, or without those by names."""
    if keyword == "without":
        data, other = _images_of(data), _images_of(other)
    theirs = list(_keys_and_names(other))
    has_numbers = any(_ONLY_A_PLACE.fullmatch(name) for _, name in theirs)
    are_images = not any(each.schema.target.has_own_database for each in (data, other))
    may_be_targets = not data.schema.kind and data.part.form() != other.part.form()
    if are_images and (keyword == "without" or (has_numbers and not may_be_targets)):
        return _by_pixels(data, other, keyword)
    if has_numbers and (fault := estrangement(other.records, data.records, may_grow=True)):
        raise DataError(fault)
    index = KeyIndex(data)
    # Whole keys, while all still fit, tell apart two records that were made of one file.
    are_intact = keyword == "only" and all(index.with_part(_KEY, key) for key, _ in theirs)
    names = dict.fromkeys(key if are_intact else name or key for key, name in theirs)
    with located(other.name):
        found = {name: index.find(name) for name in map(escaped, names)}
        missing = [quoted(name) for name, positions in found.items() if not positions]
        _check_found(data, missing, len(found), keyword, "give a file of those that are meant")
    return [position for positions in found.values() for position in positions]


def _images_of(data: Dataset) -> Dataset:
    """For a label database, those that were written with it, if they are still in their place."""
    with suppress(NotFoundError):
        images = other_half_of(data) if data.schema.target.has_own_database else None
        if images and not misalignment(images.records, data.records):
            return images
    return data


def _by_pixels(data: Dataset, other: Dataset, keyword: str) -> list[int]:
    check_comparable(data, other)
    ours, theirs = digests_of(data), digests_of(other)
    found: list[int] = np.flatnonzero(ours.twins(theirs) >= 0).tolist()
    missing = np.flatnonzero(theirs.twins(ours) < 0)
    if len(missing) and keyword == "only":
        raise DataError(
            f"{option('only')} finds no image in {data.name} like "
            f"{counted(len(missing), 'record')} of {other.name}, such as "
            f"{quoted(other.records.key(missing[0]))}; to go by keys, give it a file of those that "
            "`caffedb ls` shows"
        )
    if not found:
        raise DataError(
            f"no record of {data.name} has the pixels of one in {other.name}, so {option(keyword)} "
            "would do nothing; if they were resized apart, give it a list of their file names"
        )
    return found


def _in_text(data: Dataset, path: Path, keyword: str, encoding: str | None) -> list[int]:
    index, found, missing = KeyIndex(data), dict[str, list[int]](), list[str]()
    labels, digests = dict[int, int](), dict[int, int]()
    for number, line in read_lines(path, encoding):
        text = line.strip()
        of_ls, of_duplicates = _LINE_OF_LS.fullmatch(text), _LINE_OF_DUPLICATES.fullmatch(text)
        if (name := match["key"] if (match := of_ls or of_duplicates) else text) in found:
            continue
        with located(f"{path}, line {number}"):
            positions = index.find(name)
        is_header = not found and KEY_HEADING.fullmatch(folded(name))
        if not positions and (is_header or name.startswith("# ") or not name.strip(',;"')):
            continue
        found[name] = positions
        if not positions:
            missing.append(f"{quoted(name)} on line {number}")
        elif of_ls and name.isdigit():  # Such a key stands for another record after a shuffle.
            labels |= dict.fromkeys(positions, int(of_ls["label"]))
        elif of_duplicates:
            digests |= dict.fromkeys(positions, int(of_duplicates["digest"], 16))
    with located(path):
        _check_found(data, missing, len(found), keyword, "write one on each line, or remove them")
        if not data.schema.target.has_own_database:  # Such lines are about its images.
            _check_lines(data, labels, digests)
    return [position for positions in found.values() for position in positions]


def _check_found(data: Dataset, missing: list[str], count: int, keyword: str, remedy: str) -> None:
    if missing:
        raise DataError(
            f"{len(missing):,} of the {count:,} names for {option(keyword)} match no key or file "
            f"name in {data.name} ({some_of(missing, 3)}); {remedy}, and see the keys with "
            "`caffedb ls`"
        )


def _check_lines(data: Dataset, labels: dict[int, int], digests: dict[int, int]) -> None:
    """Raises unless the records have the labels that `ls` saw, and the pixels of `duplicates`."""
    positions = as_indices(list(labels))
    if labels and (wrong := scan(data.records, positions)[0] != list(labels.values())).any():
        raise DataError(
            f"it has another label than {data.name} under the key "
            f"{quoted(data.records.key(positions[wrong][0]))}, so it may be about other records; "
            "run `caffedb ls` again on this database, or keep only the keys"
        )
    for flips in (False, True):  # `duplicates` may have been told a channel order.
        if digests:
            seen = digests_of(data.subset(as_indices(list(digests))), flips=flips).words[:, 0]
            pairs = zip(digests.items(), seen.tolist(), strict=True)
            digests = {position: stated for (position, stated), now in pairs if stated != now}
    if digests:
        raise DataError(
            f"it is about other pixels than {data.name} has under {counted(len(digests), 'key')}, "
            f"such as {quoted(data.records.key(min(digests)))}; run `caffedb duplicates` again, "
            "with this database first"
        )
