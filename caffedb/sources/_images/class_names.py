"""Class names: files of them, one to a line, and the labels that they give."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from caffedb._util.files import StrPath
from caffedb._util.options import check_class_names
from caffedb._util.wording import quoted, warn
from caffedb.errors import DataError
from caffedb.sources._text import is_misdecoded, numbered_lines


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


def read_classes(classes: StrPath | Sequence[str] | None) -> tuple[str, ...] | None:
    """The `classes` option: a file, or the names themselves."""
    if isinstance(classes, str | os.PathLike):
        return parse_class_names(numbered_lines(Path(classes)), classes)
    return check_class_names(classes)


def number_classes(
    found: Mapping[str, str], classes: tuple[str, ...] | None
) -> tuple[tuple[str, ...], dict[str, int]]:
    """The class names, and the label of each name found. `found` says where each was met."""
    names = classes or tuple(sorted({_composed(name) for name in found}))
    if classes is None:
        _warn_of_lookalikes(found)
    exact, by_first_word = defaultdict(list), defaultdict(list)
    for label, name in enumerate(map(_composed, names)):
        exact[name].append(label)
        # ImageNet's synset_words.txt has each folder's name and then what it means.
        by_first_word[name.partition(" ")[0]].append(label)
    numbers = {}
    for name, place in found.items():
        labels = exact.get(_composed(name)) or [
            label for label in by_first_word.get(name, []) if re.fullmatch(r"n\d{8}", name)
        ]
        if len(labels) != 1:
            fault, remedy = (
                ("twice", "remove one") if labels else ("not", "add it, or mend the name")
            )
            raise DataError(f"{place}: the class {quoted(name)} is {fault} in --classes; {remedy}")
        numbers[name] = labels[0]
    return names, numbers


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
