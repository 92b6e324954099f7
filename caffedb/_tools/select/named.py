"""The records that another database, or a text file, names."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from caffedb._format.arrays import Array, as_indices
from caffedb._labels.text import numbered_lines
from caffedb._loading.digests import digests_of
from caffedb._store.directory import is_database
from caffedb._store.view import View
from caffedb._tools.select.matches import Matches, keys_and_names, spellings_of
from caffedb._util.wording import command, counted, located, quoted, some_of, warn
from caffedb.errors import DataError, MissingExtraError
from caffedb.reader import view_of

_LINE_OF_LS = re.compile(r"\d+\t(?P<key>[^\t]+)\t-?\d+\t[^\t]*\t\d+x\d+x\d+")
_LINE_OF_DUPLICATES = re.compile(r"(?P<key>[^\t]+)(\t[^\t]+){3}\t(?P<digest>[0-9a-f]{16})")

_Wanted = Sequence[tuple[str, Sequence[bytes]]]
"""For each name, what a message calls it and how it may be spelt."""


def named_in(view: View, names: Path, option: str) -> Array:
    """A mask of the view's records."""
    read = _in_database if is_database(names) else _in_text
    is_named = np.zeros(len(view), bool)
    is_named[read(view, names, option)] = True
    return is_named


def _in_database(view: View, path: Path, option: str) -> list[int]:
    other = view_of(path)
    pairs = list(keys_and_names(other))
    matches = Matches(view, (name for pair in pairs for name in pair))
    # Whole keys, while all still fit, tell apart two records that were made of one file.
    # But --without drops both: a twin of a validation image must not stay for training.
    are_intact = option == "--only" and all(matches.is_key(key) for key, _ in pairs)
    theirs: dict[bytes, list[int]] = defaultdict(list)
    for position, (key, name) in enumerate(pairs):
        theirs[key if are_intact else name or key].append(position)
    wanted = [(quoted(pairs[own[0]][0]), [name]) for name, own in theirs.items()]
    found = _found(view, matches, wanted, path, option)
    matches.warn_of_running_numbers(path)
    if option == "--without":
        _warn_of_namesakes(view, other, found, list(theirs.values()))
    return [position for own in found for position in own]


def _in_text(view: View, path: Path, option: str) -> list[int]:
    lines: dict[str, int] = {}
    digests: dict[str, int] = {}
    for number, text in numbered_lines(path):
        if match := _LINE_OF_DUPLICATES.fullmatch(text):
            digests[match["key"]] = int(match["digest"], 16)
        match = match or _LINE_OF_LS.fullmatch(text)
        lines.setdefault(match["key"] if match else text, number)
    wanted = [(f"{quoted(name)} on line {n}", spellings_of(name)) for name, n in lines.items()]
    matches = Matches(view, (name for _, spellings in wanted for name in spellings))
    found = _found(view, matches, wanted, path, option)
    pairs = zip(lines, found, strict=True)
    stated = {at: digests[name] for name, own in pairs if name in digests for at in own}
    if not (stated and _still_hold(view, stated, path) and len(digests) == len(lines)):
        matches.warn_of_running_numbers(path)
    return [position for own in found for position in own]


def _found(
    view: View, matches: Matches, wanted: _Wanted, names: Path, option: str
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
        finding = (
            f"{names}: {len(unmatched):,} of the {len(wanted):,} names for {option} match no key "
            f"or file name in {view.name} ({some_of(unmatched, 3)})"
        )
        if option == "--only":
            raise DataError(f"{finding}; `caffedb ls` shows the keys")
        warn(finding)
    return found


def _digests(view: View, positions: list[int]) -> list[int] | None:
    """None for targets, which are not their images, and where a record cannot be decoded."""
    if not view.joined.kind.has_own_database:
        with suppress(DataError, MissingExtraError):
            words: list[int] = digests_of(view.subset(as_indices(positions))).words[:, 0].tolist()
            return words
    return None


def _warn_of_namesakes(
    view: View, other: View, found: Sequence[list[int]], theirs: Sequence[list[int]]
) -> None:
    groups = [pair for pair in zip(found, theirs, strict=True) if pair[0]]
    own = _digests(view, [position for positions, _ in groups for position in positions])
    others = _digests(other, [position for _, positions in groups for position in positions])
    if not own or not others:
        return
    held, positions = set(others), (position for positions, _ in groups for position in positions)
    if strangers := [at for at, digest in zip(positions, own, strict=True) if digest not in held]:
        warn(
            f"--without goes by names, and drops {counted(len(strangers), 'record')} of "
            f"{view.name} with other pixels than their namesakes in {other.name}, such as "
            f"{quoted(view.key(strangers[0]))}; to drop just the images that both have, give it "
            f"the lines of `{command('caffedb', 'duplicates', view.name, other.name)}`"
        )


def _still_hold(view: View, stated: Mapping[int, int], path: Path) -> bool:
    """Whether these records have the pixels that `duplicates` saw."""
    if (digests := _digests(view, list(stated))) is None:
        return False
    if others := [at for at, digest in zip(stated, digests, strict=True) if stated[at] != digest]:
        warn(
            f"{path} is about other pixels than {view.name} has under "
            f"{counted(len(others), 'key')}, such as {quoted(view.key(others[0]))}; unless it was "
            "resized since, run `caffedb duplicates` again, with this database first"
        )
    return not others
