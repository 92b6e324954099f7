"""Class names, and the labels that they give."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from caffedb._util.wording import located, quoted, warn
from caffedb.errors import DataError
from caffedb.sources._images.numbers import is_number
from caffedb.sources._text import is_misdecoded

UNUSED = "(unused)"


@dataclass(frozen=True)
class Classes:
    names: tuple[str, ...]
    """In the order of their labels."""
    aliases: Sequence[tuple[str, int]] = ()
    """Other names for labels, such as ImageNet's n01443537."""
    states_numbers: bool = False
    lines: tuple[str, ...] = ()
    """The lines of a file that was read as a table. Folders may be named "0 cat" all the same."""
    may_grow: bool = False
    """Whether names that are not among these are new classes, as for a database's."""

    def extended(self, names: Iterable[str]) -> "Classes":
        """These, and then the names that are not among them."""
        new = dict.fromkeys(_composed(name) for name in names if not self.labels_of(name))
        return replace(self, names=(*self.names, *new))

    def only_label_of(self, name: str) -> int:
        if len(labels := self.labels_of(name)) != 1:
            fault, remedy = (
                ("twice", "remove one") if labels else ("not", "add it, or correct the name")
            )
            raise DataError(f"the class {quoted(name)} is {fault} in --classes; {remedy}")
        return labels[0]

    def labels_of(self, name: str) -> list[int]:
        name = _composed(name)
        return self._exact.get(name) or self._loose.get(name.strip("/"), [])

    def name_like(self, number: str) -> str | None:
        """The name that is this text, or else the one name that is this number."""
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
            labels[_composed(name)].append(label)
        return labels

    @cached_property
    def _loose(self) -> dict[str, list[int]]:
        labels = defaultdict(list)
        for label, name in enumerate(self.names):
            # ImageNet's synset_words.txt has each folder's name and then what it means.
            synset = re.match(r"n\d{8}(?= )", name)
            labels[synset[0] if synset else _composed(name).strip("/")].append(label)
        for alias, label in self.aliases:
            if label not in (same := labels[_composed(alias).strip("/")]):
                same.append(label)
        return labels

    @cached_property
    def _by_value(self) -> dict[float, list[str]]:
        names = defaultdict(list)
        for name in filter(is_number, self._exact):
            names[float(name)].append(name)
        return names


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
        _warn_of_lookalikes(found)
        classes = Classes(tuple(sorted({_composed(name) for name in found})))
    elif classes.lines and all(map(Classes(classes.lines).labels_of, found)):
        classes = Classes(classes.lines)
    elif classes.may_grow:
        classes = classes.extended(sorted(found))
    numbers = {}
    for name, place in found.items():
        with located(place):
            numbers[name] = classes.only_label_of(name)
    return classes.names, numbers


def _warn_of_lookalikes(found: Mapping[str, str]) -> None:
    seen: dict[str, str] = {}
    for name, place in found.items():
        folded = " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
        twin = seen.setdefault(folded, name)
        # Single characters are left alone: "a" and "A" are often meant to differ.
        if len(folded) > 1 and _composed(twin) != _composed(name):
            warn(
                f"{place}: {quoted(name)} and {quoted(twin)} become two classes; "
                "spell them alike, or confirm them with --classes"
            )


def _composed(name: str) -> str:
    # macOS decomposes the accents in file names, and text editors do not.
    return unicodedata.normalize("NFC", name)
