"""A Caffe list file, as people really save one."""

import csv
import os
import re
import unicodedata
from array import array
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from caffedb._util.wording import counted, located, quoted, some_of, warn
from caffedb.errors import DataError, NotFoundError
from caffedb.sources._images.class_names import number_classes
from caffedb.sources._images.listing import IMAGE_SUFFIX, Listing
from caffedb.sources._text import is_misdecoded, numbered_lines

_MOST_HEADER_LINES = 10
_MOST_NAMED = 50
_SEPARATOR = re.compile(r"[\s,;]+")
_QUOTED = re.compile(r"""(?:"((?:[^"]|"")*)"|'(.*?)')(?=[\s,;]|\Z)""")
_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?", re.ASCII)
_LONGEST_PATH = 4096
_MOST_GUESSES = 16


@dataclass(frozen=True)
class Line:
    name: str
    path: str | None
    """Where the file was found: under the root, or absolute."""
    rest: str

    @property
    def ends_in_a_number(self) -> bool:
        return is_number(_SEPARATOR.split(self.rest.rstrip(" \t,;"))[-1].strip("\"'"))


def read_list(
    root: str, file: Path, encoding: str | None, classes: tuple[str, ...] | None, skip_bad: bool
) -> Listing:
    listing = Listing(root, str(file))
    labels = _Labels(listing)
    missing = array("q")
    for number, line in _record_lines(root, file, encoding):
        with located(f"{file}, line {number}"):
            if is_misdecoded(line.rest) or (line.path is None and is_misdecoded(line.name)):
                raise DataError(
                    f"{quoted(line.name + line.rest)} is not {encoding or 'UTF-8'}; name the "
                    "list's encoding with --list-encoding, such as cp1252, gbk or shift_jis"
                )
            row = labels.take(parse_labels(line.rest), number)
        if line.path is None:
            missing.append(len(listing))
        listing.append(line.name, line.path or line.name.lstrip("/"), row, number)
    if missing and not skip_bad:
        raise NotFoundError(_missing_message(listing, missing))
    labels.settle(classes)
    return listing


def _record_lines(root: str, file: Path, encoding: str | None) -> Iterator[tuple[int, Line]]:
    """The lines that are not comments, empty rows of a table, or a header."""
    headers: list[int] | None = []
    for number, text in numbered_lines(file, encoding):
        text = re.sub(r"""\A(?:[\s,;]|""(?=[,;\t]|\Z))+""", "", text)
        if not text:
            continue
        line = split_line(text, root)
        is_comment = text.startswith(("#", '"#', "// "))
        if is_comment and line.path is None:
            continue
        if headers is not None:
            names_image = IMAGE_SUFFIX.search(line.name)
            is_header = not (line.path or names_image or line.ends_in_a_number)
            if is_header and len(headers) < _MOST_HEADER_LINES:
                headers.append(number)
                continue
            if headers and not (names_image or line.ends_in_a_number):
                # Nothing tells a header from a missing file in such a list.
                warn(f"{file}: line {some_of(headers)} names no file, and is taken as a header")
            headers = None
        yield number, line


class _Labels:
    """Holds the lines to one kind of label. Words get numbers once all are known."""

    def __init__(self, listing: Listing) -> None:
        self._listing = listing
        self._width = 0
        self._words: dict[str, int] = {}
        self._word_lines: dict[str, int] = {}
        self._is_word = bytearray()

    def take(self, labels: list[float] | str, line: int) -> list[float]:
        self._is_word.append(isinstance(labels, str))
        if isinstance(labels, str):
            self._word_lines.setdefault(labels, line)
            labels = [self._words.setdefault(labels, len(self._words))]
        self._width = self._width or len(labels)
        if len(labels) != self._width:
            raise DataError(
                f"it has {counted(len(labels), 'label')}, but line {self._listing.line(0)} has "
                f"{self._width}; give every line as many"
            )
        return labels

    def settle(self, classes: tuple[str, ...] | None) -> None:
        listing = self._listing
        listing.class_names = classes
        if self._words or (classes and self._are_names(classes)):
            self._number_words(classes)
        elif classes and self._width == 1:
            for position, label in enumerate(listing.labels):
                if label >= len(classes):
                    raise DataError(
                        f"{listing.place(position)}: the label {label:g} has no name among the "
                        f"{len(classes)} of --classes, which count from 0"
                    )

    def _are_names(self, classes: tuple[str, ...]) -> bool:
        """Whether numbers are names, as those of class subfolders are, rather than labels."""
        names = {f"{label:.15g}": label for label in set(self._listing.labels)}
        if self._width != 1 or not names.keys() <= set(classes):
            return False
        if any(classes.index(name) != label for name, label in names.items()):
            warn(f"{self._listing.list_file}: the labels are names in --classes, numbered by it")
        return True

    def _number_words(self, classes: tuple[str, ...] | None) -> None:
        listing, words = self._listing, list(self._words)
        lines = dict(self._word_lines)
        for position, label in enumerate(listing.labels):
            if not self._is_word[position]:
                # Among words, a number is a class name too if --classes says so: "a", "b", "1".
                name = f"{label:.15g}"
                if not classes or name not in classes:
                    raise DataError(
                        f"{listing.list_file}, line {lines[words[0]]} has the word "
                        f"{quoted(words[0])} as its label, but line {listing.line(position)} has "
                        "a number; use only numbers or only words, or name all in --classes"
                    )
                lines.setdefault(name, listing.line(position))
                listing.labels[position] = self._words.setdefault(name, len(self._words))
        places = {word: f"{listing.list_file}, line {line}" for word, line in lines.items()}
        listing.class_names, numbers = number_classes(places, classes)
        renumbered = [numbers[word] for word in self._words]
        listing.labels = array("d", (renumbered[int(label)] for label in listing.labels))


def _missing_message(listing: Listing, missing: "array[int]") -> str:
    lines = [f"line {listing.line(i)}: {listing.path(i)}" for i in missing[:_MOST_NAMED]]
    if len(missing) > _MOST_NAMED:
        lines.append(f"and {len(missing) - _MOST_NAMED:,} more")
    remedy = "mend the list, or go on without them with --skip-bad"
    if len(missing) == len(listing):
        remedy = f"check that {listing.root} is where the paths start, and that they come first"
    elif missing[0] == 0 and not IMAGE_SUFFIX.search(listing.path(0)):
        remedy = f"if line {listing.line(0)} is a title, start it with #; otherwise {remedy}"
    count = f"{len(missing):,} of {counted(len(listing), 'file')}"
    return "\n  ".join([f"{listing.list_file}: cannot find {count}; {remedy}", *lines])


def is_number(text: str) -> bool:
    return bool(_NUMBER.fullmatch(text))


def split_line(text: str, root: str) -> Line:
    """Paths and labels may both hold separators, so the files that exist decide the split."""
    guesses = [(text[:end], text[end:]) for end in _possible_ends(text)]
    if match := _QUOTED.match(text[:_LONGEST_PATH]):
        name = match[2] if match[1] is None else match[1].replace('""', '"')
        guesses.insert(0, (name, text[match.end() :]))
    for name, rest in guesses:
        for spelling in dict.fromkeys([name, name.replace("\\", "/")]):
            for path in _places(spelling):
                if os.path.isfile(os.path.join(root, path)):
                    return Line(spelling, path, rest)
    return Line(guesses[0][0], None, guesses[0][1])


def _possible_ends(text: str) -> list[int]:
    """Where the path may end, the likeliest first."""
    gaps = list(_SEPARATOR.finditer(text, 0, _LONGEST_PATH))
    ends = [*(gap.start() for gap in gaps), len(text)]
    likely = [end for end in ends if IMAGE_SUFFIX.search(text, max(0, end - 5), end)]
    if likely:
        return [*likely[:_MOST_GUESSES], *ends[-2:-1]]
    tokens = _SEPARATOR.split(text[:_LONGEST_PATH])
    last_word = max((i for i, token in enumerate(tokens) if not is_number(token)), default=0)
    before_labels = ends[min(last_word, len(ends) - 2)]
    # The longer path goes first, as in Caffe: "img 1 2" is "img 1" if that file exists.
    return [*ends[-2:-1], before_labels, *reversed(ends[:-1][:_MOST_GUESSES]), len(text)]


def _places(name: str) -> Iterator[str]:
    # Caffe joins the root and the path as text, so a leading slash means under the root.
    for path in dict.fromkeys([name.lstrip("/"), name]):
        yield path
        if not path.isascii():
            yield from (unicodedata.normalize(form, path) for form in ("NFC", "NFD"))
            # Under a locale that is not UTF-8, the names on disk mostly still are.
            yield os.fsdecode(path.encode(errors="surrogateescape"))


def parse_labels(rest: str) -> list[float] | str:
    """The numbers, or the class name, that follow a path."""
    gap = _SEPARATOR.match(rest)
    text = re.split(r"\s#\s|(?<=\d)\s+#", rest)[0][gap.end() if gap else 0 :].rstrip(" \t,;")
    if not gap or not text:
        raise DataError("there is no label after the path; write the path first, then its label")
    if vector := re.fullmatch(r'"?[\[(]([-+\d.eE\s,]+)[\])]"?', text):  # As pandas saves lists.
        text, gap = vector[1].replace(",", " ").strip() or text, _SEPARATOR.match(" ") or gap
    if is_number(text):
        return [float(text)]
    delimiter = next((mark for mark in ";,\t" if mark in gap[0]), " ")
    fields = _fields(text, delimiter)
    tokens = [token for field in fields for token in _tokens(field, delimiter)]
    if tokens and all(map(is_number, tokens)):
        if "" in fields or (len(fields) > 1 and gap[0].count(delimiter) > 1):
            raise DataError("a label is empty; fill it in")
        return [float(token) for token in tokens]
    is_quoted = text[0] == text[-1] and text[0] in "\"'"
    if (
        len(fields) > 1
        or not fields[0]
        or (delimiter == " " and not is_quoted and any(map(is_number, tokens)))
    ):
        raise DataError(
            f"the labels {quoted(text[:60])} are neither all numbers nor one class name; "
            "remove the extra columns, or quote the name"
        )
    if re.fullmatch(r"(?i)[-+\u2212]?(nan|inf|infinity|[\d.]+)", fields[0]):
        raise DataError(f"the label {quoted(fields[0])} is not a plain, finite number")
    return fields[0]


def _fields(text: str, delimiter: str) -> list[str]:
    if delimiter == " ":
        match = _QUOTED.fullmatch(text[:_LONGEST_PATH])
        return [text[1:-1] if match else text]
    try:
        fields = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True))
    except csv.Error as error:
        raise DataError(f"the labels cannot be read ({error})") from None
    return [re.sub(r"\A'(.*)'\Z", r"\1", field.strip()) for field in fields]


def _tokens(field: str, delimiter: str) -> list[str]:
    tokens = []
    for word in field.split():
        if re.fullmatch(r"[+-]?\d+,\d+", word):
            # Where semicolons separate, a comma is the decimal mark, unless it marks thousands.
            if delimiter != ";" or re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", word):
                raise DataError(
                    f"{quoted(word)} could be one number or two; write a decimal point, or a "
                    "space between labels"
                )
            word = word.replace(",", ".")
        tokens += [token.strip("\"'") for token in _SEPARATOR.split(word) if token]
    return tokens
