"""Look up, number and extend class names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from caffedb._util.wording import is_number, option, quoted, some_of, warn
from caffedb.errors import DataError

Names = tuple[str, ...]
"""Names in the order of their numbers."""

Entry = tuple[int, Sequence[str]]
"""A label, with any aliases and then its name."""

LARGEST_NAMED = 1 << 20
UNUSED = "(unused)"
"""The name of a number that a class file passes over."""


@dataclass(frozen=True)
class Classes:
    """Classes map names to the numbers that they stand for."""

    names: Names
    aliases: Sequence[tuple[str, int]] = ()
    """Other names for labels, such as ImageNet's n01443537, or the whole line `0 cat`."""
    states_numbers: bool = False
    """Whether their file gave each its number, and not only its place."""
    has_background: bool = False
    """Whether label 0 is that of boxes, whatever its name: in a label map, or in their database."""
    in_full: Callable[[], Names] | None = None
    """For a database's classes, which may grow: these names, and one for each further number that
    its records use. It reads the records."""
    origin: str = field(default_factory=lambda: option("classes"))
    """Where they come from, for messages."""

    def extended(self, names: Iterable[str]) -> "Classes":
        """Return these classes followed by the names that are new, under free numbers."""
        names = list(names)
        if all(map(self.labels_of, names)):
            return self
        known = replace(self, names=self.in_full(), in_full=None) if self.in_full else self
        new = dict.fromkeys(composed(name) for name in names if not known.labels_of(name))
        return replace(known, names=(*known.names, *new))

    def label_of(self, name: str | int) -> int:
        """Return the label that a user means. Text is a class name first, and then a number."""
        labels = self.labels_of(name) if isinstance(name, str) else [int(name)]
        if not labels and is_number(str(name)) and float(name).is_integer():
            labels = [int(float(name))]
        shown = quoted(str(name))
        if len(labels) > 1:
            raise DataError(f"the labels {some_of(labels)} are all named {shown}; give one")
        if not labels or not -(2**31) <= labels[0] < 2**31:
            names = some_of([*map(quoted, self.names)], 10)
            known = f"the classes are {names}" if names else "the database has no class names"
            raise DataError(f"the label {shown} is no int32 and no class name; {known}")
        return labels[0]

    def only_label_of(self, name: str) -> int:
        if len(labels := self.labels_of(name)) == 1:
            return labels[0]
        fault = "twice" if labels else "not"
        remedy = "remove one" if labels else "add it, or correct the name"
        raise DataError(f"the class {quoted(name)} is {fault} in {option('classes')}; {remedy}")

    def labels_of(self, name: str) -> list[int]:
        """Return the labels that have this name, or failing that this alias."""
        name = composed(name)
        is_label = self.states_numbers and name.isdecimal()  # GTSRB's folder 00021 is class 21.
        loose = (name.lstrip("0") or "0") if is_label else name.strip("/")
        return self._exact.get(name) or self._loose.get(name) or self._loose.get(loose, [])

    def name_like(self, number: str) -> str | None:
        """Return the name that is this text, or else the one name that is this number."""
        if number in self._exact:
            return number
        names = self._by_value.get(float(number), []) if is_number(number) else []
        if len(names) > 1:
            names = [name for name in names if name == f"{float(number):.15g}"]
        return names[0] if len(names) == 1 else None

    @cached_property
    def _exact(self) -> dict[str, list[int]]:
        labels = defaultdict(list)
        for label, name in enumerate(self.names):
            labels[composed(name)].append(label)
        return labels

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        labels = defaultdict(list)
        for label, name in enumerate(self.names):
            # ImageNet's synset_words.txt has each folder's name and then what it means.
            synset = re.match(r"n\d{8}(?= )", name)
            labels[synset[0] if synset else composed(name).strip("/")].append(label)
        for alias, label in self.aliases:
            if label not in (same := labels[composed(alias).strip("/")]):
                same.append(label)
        return labels

    @cached_property
    def _by_value(self) -> dict[float, list[str]]:
        names = defaultdict(list)
        for name in filter(is_number, self._exact):
            names[float(name)].append(name)
        return names


def numbered_classes(
    entries: Sequence[Entry], *, are_stated: bool = True, is_label_map: bool = False
) -> Classes:
    """Make classes of a file's entries. Labels that are not stated are only places in it."""
    names: dict[int, str] = {}
    for label, (*_, name) in entries:
        if not 0 <= label <= LARGEST_NAMED:
            raise DataError(f"the label of {quoted(name)} is not from 0 to {LARGEST_NAMED:,}")
        if names.setdefault(label, name) != name:
            raise DataError(
                f"{quoted(names[label])} and {quoted(name)} both have the label {label}; give "
                "each its own"
            )
    aliases = [(alias, label) for label, spellings in entries for alias in spellings[:-1]]
    # A folder may be called by its class's number. SSD looks only names up in a label map.
    if are_stated and not is_label_map and not any(map(str.isdecimal, names.values())):
        aliases += [(str(label), label) for label in names]
    listed = tuple(names.get(label, UNUSED) for label in range(max(names) + 1))
    return Classes(listed, aliases, states_numbers=are_stated, has_background=is_label_map)


def with_placeholders(names: Names, unnamed: Sequence[int]) -> Names:
    """Return the names, and a placeholder for each further number up to the last `unnamed`."""
    if unnamed and unnamed[-1] > LARGEST_NAMED:
        raise DataError(
            f"the label {unnamed[-1]} has no name, and is too large for new classes to follow it; "
            "change it with `caffedb copy --relabel`"
        )
    further = range(len(names), unnamed[-1] + 1 if unnamed else 0)
    return (*names, *map(placeholder, further))


def warn_of_new_classes(database: str, known: Names, names: Names) -> None:
    """Warn that an append adds classes, for which the database's net needs more outputs."""
    further = list(enumerate(names))[len(known) :]
    if new := [f"{quoted(name)} ({n})" for n, name in further if name != placeholder(n)]:
        warn(f"new classes join those of {database}: {some_of(new, 10)}")
    if len(new) < len(further):
        warn(
            f"{database} uses numbers that have no name, which get names such as "
            f"{quoted(placeholder(len(known)))}; `caffedb copy --rename` changes those"
        )


def placeholder(number: int) -> str:
    return f"(label {number})"


def plain_spelling(name: str) -> str:
    """Return a key that ignores case and spaces. Names of one letter keep their case."""
    plain = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
    return plain if len(plain) > 1 else composed(name).strip()


def composed(name: str) -> str:
    """Compose a name's accents, since macOS decomposes those of file names and editors do not."""
    return unicodedata.normalize("NFC", name)
