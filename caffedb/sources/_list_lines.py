"""The grammar of one line of a list file: a path, then its labels."""

import csv
import os
import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from caffedb._messages import quoted
from caffedb.errors import DataError
from caffedb.sources._listing import IMAGE_SUFFIX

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
