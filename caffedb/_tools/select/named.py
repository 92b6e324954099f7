"""The records that another database, or a text file, names."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, as_indices
from caffedb._labels.text import numbered_lines
from caffedb._loading.digests import check_comparable, digests_of
from caffedb._store.directory import is_database
from caffedb._store.pairing import estrangement, misalignment, other_half
from caffedb._store.scan import scan
from caffedb._tools.select.matches import Matches, is_a_number, keys_and_names, spellings_of
from caffedb._util.wording import counted, located, quoted, some_of
from caffedb.errors import DataError
from caffedb.reader import dataset_of

_LINE_OF_LS = re.compile(r"\d+\t(?P<key>[^\t]+)\t(?P<label>-?\d+)\t[^\t]*\t\d+x\d+x\d+")
_LINE_OF_DUPLICATES = re.compile(r"(?P<key>[^\t]+)(\t[^\t]+){3}\t(?P<digest>[0-9a-f]{16})")

_Wanted = Sequence[tuple[str, Sequence[bytes]]]
"""For each name, what a message calls it and how it may be spelt."""


def named_in(data: Dataset, names: Path, option: str) -> Array:
    """A mask of the records."""
    read = _in_database if is_database(names) else _in_text
    is_named = np.zeros(len(data), bool)
    is_named[read(data, names, option)] = True
    return is_named


def _in_database(data: Dataset, path: Path, option: str) -> list[int]:
    """Images are told by their pixels. Targets go by their images, or without those by names."""
    other = dataset_of(path)
    if option == "--without":
        data, other = _images_of(data), _images_of(other)
    pairs = list(keys_and_names(other))
    has_numbers = any(is_a_number(name) for _, name in pairs)
    are_images = not any(own.schema.target.has_own_database for own in (data, other))
    if are_images and (option == "--without" or (has_numbers and not _may_be_targets(data, other))):
        return _by_pixels(data, other, option)
    if has_numbers and (fault := estrangement(other.records, data.records, may_grow=True)):
        raise DataError(fault)
    matches = Matches(data, (name for pair in pairs for name in pair))
    # Whole keys, while all still fit, tell apart two records that were made of one file.
    are_intact = option == "--only" and all(matches.is_key(key) for key, _ in pairs)
    theirs = {key if are_intact else name or key: key for key, name in reversed(pairs)}
    wanted = [(quoted(key), [name]) for name, key in reversed(theirs.items())]
    return [position for own in _found(data, matches, wanted, path, option) for position in own]


def _images_of(data: Dataset) -> Dataset:
    """For a label database, those that were written with it, if they are still in their place."""
    if not data.schema.target.has_own_database:
        return data
    if not all(paths := [other_half(path) for path in data.records.paths]):
        return data
    images = dataset_of(list(filter(None, paths)))
    if misalignment(images.records, data.records.whole()):
        return data
    return replace(images, records=replace(images.records, selection=data.records.selection))


def _may_be_targets(data: Dataset, other: Dataset) -> bool:
    """A database of another shape, which does not say that it holds images."""
    return not data.schema.kind and data.part.form() != other.part.form()


def _by_pixels(data: Dataset, other: Dataset, option: str) -> list[int]:
    check_comparable(data, other)
    own, theirs = digests_of(data), digests_of(other)
    found: list[int] = np.flatnonzero(own.twins(theirs) >= 0).tolist()
    missing = np.flatnonzero(theirs.twins(own) < 0)
    if len(missing) and option == "--only":
        raise DataError(
            f"--only finds no image in {data.name} like {counted(len(missing), 'record')} of "
            f"{other.name}, such as {quoted(other.records.key(missing[0]))}; to go by keys, give "
            "it a file of those that `caffedb ls` shows"
        )
    if not found:
        raise DataError(
            f"no record of {data.name} has the pixels of one in {other.name}, so {option} would do "
            "nothing; if they were resized apart, give it a list of their file names"
        )
    return found


def _in_text(data: Dataset, path: Path, option: str) -> list[int]:
    lines: dict[str, tuple[int, Mapping[str, str]]] = {}
    for number, text in numbered_lines(path):
        match = _LINE_OF_DUPLICATES.fullmatch(text) or _LINE_OF_LS.fullmatch(text)
        lines.setdefault(
            match["key"] if match else text, (number, match.groupdict() if match else {})
        )
    wanted = [(f"{quoted(name)} on line {n}", spellings_of(name)) for name, (n, _) in lines.items()]
    matches = Matches(data, (name for _, spellings in wanted for name in spellings))
    found = _found(data, matches, wanted, path, option)
    said = {at: cells for (_, cells), own in zip(lines.values(), found, strict=True) for at in own}
    _check_digests(
        data, {at: int(own["digest"], 16) for at, own in said.items() if "digest" in own}, path
    )
    _check_labels(
        data,
        {
            at: int(own["label"])
            for at, own in said.items()
            if "label" in own and own["key"].isdigit()
        },
        path,
    )
    return list(said)


def _found(
    data: Dataset, matches: Matches, wanted: _Wanted, names: Path, option: str
) -> list[list[int]]:
    """The positions for each name."""
    if not wanted and option == "--only":
        raise DataError(f"{names}: there are no names in it, so --only would keep no record")
    with located(names):
        found = [matches.of(spellings) for _, spellings in wanted]
    unmatched = [
        place
        for (place, spellings), own in zip(wanted, found, strict=True)
        if not own and not spellings[0].startswith(b"# ")
    ]
    if unmatched:
        raise DataError(
            f"{names}: {len(unmatched):,} of the {len(wanted):,} names for {option} match no key "
            f"or file name in {data.name} ({some_of(unmatched, 3)}); correct or remove them, and "
            "see the keys with `caffedb ls`"
        )
    return found


def _check_digests(data: Dataset, stated: dict[int, int], path: Path) -> None:
    """That these records have the pixels that `duplicates` saw. A label database has others."""
    if not stated or data.schema.target.has_own_database:
        return
    # It may have been told a channel order that is not given now.
    for flips in (False, True):
        own = data.subset(as_indices(list(stated)))
        digests = digests_of(own, flips=flips).words[:, 0].tolist()
        pairs = zip(stated.items(), digests, strict=True)
        if not (stated := {at: said for (at, said), digest in pairs if said != digest}):
            return
    raise DataError(
        f"{path} is about other pixels than {data.name} has under {counted(len(stated), 'key')}, "
        f"such as {quoted(data.records.key(next(iter(stated))))}; run `caffedb duplicates` again, "
        "with this database first"
    )


def _check_labels(data: Dataset, stated: dict[int, int], path: Path) -> None:
    """A key that is only a number stands for another record after a shuffle."""
    positions = as_indices(list(stated))
    wrong = scan(data.records, positions)[0] != list(stated.values()) if stated else positions
    if wrong.any() and not data.schema.target.has_own_database:
        raise DataError(
            f"{path} has another label than {data.name} under the key "
            f"{quoted(data.records.key(positions[wrong][0]))}, so it may be about other records; "
            "run `caffedb ls` again on this database, or keep only the keys"
        )
