"""Read class files: JSON, YAML, a label map, a table, or one name on each line."""

import json
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from google.protobuf import text_format

from caffedb._dataset.opening import dataset_of
from caffedb._format.signatures import refuse_placeholder
from caffedb._labels.table import Table, parse_table
from caffedb._labels.text import (
    LABEL_HEADING,
    Dialect,
    Line,
    decode_lines,
    decode_text,
    fold_heading,
    infer_dialect,
)
from caffedb._schema.classes import UNUSED, Classes, Entry, numbered_classes
from caffedb._store.directory import input_files, is_database
from caffedb._util.checks import check_class_names
from caffedb._util.files import StrPath, reading
from caffedb._util.wording import located, option, printable, quoted, size_text
from caffedb.errors import DataError
from caffedb.proto.label_map_pb2 import LabelMap

_LARGEST_FILE = 100_000_000
_MOST_TITLES = 3
_STARTS_JSON = re.compile(r'[\[{]\s*("[^"\n]+"|\{\s*"\w)|(\[\]|\{\})\Z')
_STARTS_PYTHON = re.compile(r"[\[{]\s*('[^'\n]+'|[0-9]+\s*[:,])")  # Python's is YAML too.
_LOOKS_LIKE_YAML = re.compile(r"""(?m)\A(---$|(\w+:\n)?- \S)|^["']?(names|nc)["']? *:""")
_CVAT_LINE = re.compile(r"([^:]+):([0-9]{1,9}), ?([0-9]{1,9}), ?([0-9]{1,9}):[^:]*:[^:]*")
_INTEGER = re.compile(r"-?[0-9]{1,9}(\.0+)?")
_CODE = re.compile(r"n[0-9]+|/[mg]/\w+|#[0-9a-fA-F]{6}")  # WordNet, Open Images, or a colour.
_NUMBER_FIRST = re.compile(
    r"(?P<number>[0-9]{1,9})(\s*[:,;=]| -(?= \D)|[.)]?\s)\s*(?P<name>(?!- )\S.*)"
)
_NUMBER_LAST = re.compile(r"(?P<name>.*?[^\s:,;=])(?<![0-9] -)[\s:,;=]+(?P<number>[0-9]{1,9})")
_NAME_HEADING = re.compile(r"(class|label|category|display)?names?")
_CLASS_HEADING = re.compile(r"class(es)?|labels?|category|categories")
_NUMBER_HEADING = re.compile(r"(category|class|label)?(id|idx|index|no|nr|number)")
_HEADING_OR_CLASS = re.compile(r"(?i)(class|labels?|category|names?|breed|species)(,\w+)*")
_AS_JSON = 'write the names as JSON, such as ["cat", "dog"] or {"0": "road", "3": "sky"}'


def read_classes(
    classes: StrPath | Sequence[str] | None, encoding: str | None = None
) -> Classes | None:
    """Return the classes that the `classes` option gives: a file, a database, or the names."""
    if not isinstance(classes, str | os.PathLike):
        names = check_class_names(classes)
        return Classes(names) if names else None
    if is_database(path := Path(classes)):
        return _from_database(path)
    return parse_classes(_read_content(path), str(path), encoding)


def parse_classes(content: bytes, name: str, encoding: str | None = None) -> Classes:
    """Parse the content of a class file, whose extension or start shows its format."""
    extension = Path(name).suffix.lower()
    with located(name):
        text = _decode(content, encoding)
        start = "\n".join(line.strip() for line in text.splitlines() if line[:1] != "#").strip()
        if extension in (".yaml", ".yml") or _STARTS_PYTHON.match(start):
            return _from_yaml(text)
        if extension == ".json" or _STARTS_JSON.match(start):
            return _from_json(text)
        if extension in (".prototxt", ".pbtxt") or re.match(r"item\s*(:\s*)?\{", start):
            return _from_label_map(text)
        if _LOOKS_LIKE_YAML.search(start):
            return _from_yaml(text)
    lines = [line for line in decode_lines(text.encode(), name) if line[1][:2] != "# "]
    if any(_CVAT_LINE.fullmatch(line) for _, line in lines):
        if odd := [line for line in lines if not parse_cvat_colours([line[1]])]:
            raise _ambiguity_error(name, odd[0], "this is CVAT's form, cat:128,0,0::")
        return Classes(tuple(entry[0] for entry in parse_cvat_colours(line for _, line in lines)))
    is_csv = extension in (".csv", ".tsv")
    if _is_table(lines, name, is_csv):
        return _from_table(parse_table(iter(lines), name, _starts_with_hash))
    return _from_lines(lines, name, is_csv)


def class_files(classes: StrPath | Sequence[str] | None) -> list[Path]:
    """Return the files that the `classes` option reads, which no output may replace."""
    return input_files(Path(classes)) if isinstance(classes, str | os.PathLike) else []


def read_label_map(path: Path) -> Classes:
    """Read a file that must be a label map, as SSD takes no other format."""
    content = _read_content(path)
    with located(path):
        return _from_label_map(_decode(content, None))


def parse_cvat_colours(lines: Iterable[str]) -> list[tuple[str, tuple[int, int, int]]]:
    """Return the names and colours in CVAT's labelmap.txt, or nothing for any other file."""
    matches = [_CVAT_LINE.fullmatch(line.strip()) for line in lines if line[:2] != "# "]
    colours = [(m[1], (int(m[2]), int(m[3]), int(m[4]))) for m in matches if m]
    return colours if all(matches) else []


def _read_content(path: Path) -> bytes:
    with reading(path), path.open("rb") as file:
        return file.read(_LARGEST_FILE + 1)


def _decode(content: bytes, encoding: str | None) -> str:
    """Decode a class file, and drop the fences that a block of Markdown brings along."""
    refuse_placeholder(content[:256])
    if len(content) > _LARGEST_FILE:
        raise DataError(f"it has more than {size_text(_LARGEST_FILE)}; give only the classes")
    return re.sub(r"(?m)^```\w*\r?$|\x1a\Z", "", decode_text(content, encoding))


def _from_database(path: Path) -> Classes:
    data = dataset_of(path)
    kind, names = data.kind, data.schema.names
    if not names:
        raise DataError(f"{path} records no class names; give {option('classes')} a file of them")
    in_full = partial(data.profile.names_in_full, kind, names)
    return Classes(names, has_background=kind.ignore_label == 0, in_full=in_full)


# JSON, YAML and label maps.


def _unique_dict(pairs: Sequence[tuple[Any, Any]]) -> dict[Any, Any]:
    """Return a dict, but raise for a repeated key, with which the libraries would lose a class."""
    for key, count in Counter(key for key, _ in pairs).items():
        if count > 1:
            raise ValueError(f"the key {quoted(str(key))} is there twice")
    return dict(pairs)


class _TextLoader(yaml.BaseLoader):
    """This loader reads every scalar as text, so that `no` is a name and not False."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        return _unique_dict(self.construct_pairs(node, deep))


_TextLoader.add_multi_constructor("!", lambda *_: None)  # `!stop sign` is not the name `sign`.


def _from_yaml(text: str) -> Classes:
    try:
        value = yaml.load(text, _TextLoader)
    except (yaml.YAMLError, ValueError, TypeError, RecursionError) as error:
        cause = printable(" ".join(str(error).replace('"<unicode string>", ', "").split())[:300])
        raise DataError(f"it is not YAML ({cause}); correct it, and quote odd names") from None
    classes = _from_value(value)
    spellings = [*classes.names, *(alias for alias, _ in classes.aliases)]
    if sum(len(name) for name in spellings if name != UNUSED) > 2 * len(text):
        raise DataError("its aliases repeat a long name many times; write each name once")
    return classes


def _from_json(text: str) -> Classes:
    try:
        value = json.loads(text, object_pairs_hook=_unique_dict)
    except (ValueError, RecursionError) as error:
        raise DataError(f"it is not JSON ({error!s:.200}); correct it") from None
    return _from_value(value)


def _from_value(value: Any) -> Classes:
    if isinstance(value, dict):
        inner = (value.get(key) for key in ("names", "categories", "id2label"))
        value = next((item for item in inner if isinstance(item, list | dict)), value)
    if value and isinstance(value, dict) and "nc" not in value:
        return numbered_classes([_entry(key, item) for key, item in value.items()])
    if value and isinstance(value, list) and all(isinstance(name, str) for name in value):
        return Classes(tuple(value))
    if value and isinstance(value, list) and all(isinstance(item, dict) for item in value):
        return numbered_classes([_entry(item.get("id"), item.get("name")) for item in value])
    raise DataError(f"it has no list of class names, at its top or under `names`; {_AS_JSON}")


def _entry(key: Any, value: Any) -> Entry:
    """Pair a number with a name, in either order. ImageNet's index has an id before each name."""
    is_name_first = isinstance(key, str) and (type(value) is int or not _INTEGER.fullmatch(key))
    number, name = (value, key) if is_name_first else (key, value)
    names = name if isinstance(name, list) and 0 < len(name) <= 2 else [name]
    has_number = isinstance(number, int | str) and _INTEGER.fullmatch(str(number))
    if not (has_number and all(isinstance(text, str) and text for text in names)):
        shown = quoted(str(key)[:60]) if isinstance(key, int | str) else "an entry"
        raise DataError(f"{shown} does not pair a name with a whole number; {_AS_JSON}")
    return int(float(number)), names


def _from_label_map(text: str) -> Classes:
    """Parse SSD's `item { name: "cat" label: 1 }`. TensorFlow writes `id` for `label`."""
    remedy = 'write items such as item { name: "cat" label: 1 }'
    try:
        items = text_format.Parse(text, LabelMap(), allow_unknown_field=True).item
    except (text_format.ParseError, RecursionError) as error:
        raise DataError(f"this is no label map ({printable(str(error)[:200])}); {remedy}") from None
    if not items:
        raise DataError(f"this is no label map; {remedy}")
    entries = []
    for number, item in enumerate(items, 1):
        names = [getattr(item, key) for key in ("name", "display_name") if item.HasField(key)]
        labels = [getattr(item, key) for key in ("label", "id") if item.HasField(key)]
        if not (names and labels):
            raise DataError(f"item {number} needs a name and a label; {remedy}")
        entries.append((labels[0], names))
    return numbered_classes(entries, is_label_map=True)


# Tables.


def _is_table(lines: Sequence[Line], name: str, is_csv: bool) -> bool:
    """Tell whether lines are a table. Names such as `tench, Tinca tinca` hold commas too."""
    dialect, _ = infer_dialect(iter(lines), name, _starts_with_hash)
    if dialect.delimiter == " " or dialect.width < 2:
        return False
    rows = [cells for _, cells in dialect.split(iter(lines)) if len(cells) > 1]
    has_header = any(_is_heading(cell) for row in rows[:_MOST_TITLES] for cell in row)
    keyed = sum(any(_INTEGER.fullmatch(c) or _CODE.fullmatch(c) for c in row) for row in rows)
    return is_csv or dialect.delimiter == "\t" or has_header or 2 * keyed > len(lines)


def _starts_with_hash(cell: str) -> bool:
    """Tell the table reader to keep a row that starts with #, as the comments are gone by now."""
    return cell.startswith("#")


def _is_heading(text: str) -> bool:
    word = fold_heading(text)
    return bool(_NAME_HEADING.fullmatch(word) or _CLASS_HEADING.fullmatch(word))


def _is_code(cell: str) -> bool:
    return bool(_CODE.fullmatch(cell) or re.fullmatch(r"\w*[0-9]", cell))


def _headed(table: Table, columns: Iterable[int], heading: re.Pattern[str]) -> list[int]:
    return [i for i in columns if heading.fullmatch(fold_heading(table.heading(i)))]


def _from_table(table: Table) -> Classes:
    columns = {i: table.column(i) for i in range(table.width) if any(table.column(i))}
    integers = {i: sum(map(bool, map(_INTEGER.fullmatch, cells))) for i, cells in columns.items()}
    texts = [i for i in columns if 2 * integers[i] <= len(table)]
    named = (
        _headed(table, columns, _NAME_HEADING)
        or _headed(table, texts, _CLASS_HEADING)
        or [i for i in texts if not all(map(_is_code, columns[i]))]
        or texts
    )
    if len(named) != 1 or any(map(_CODE.fullmatch, table.headings)):
        raise DataError(
            f"{table.name}: it is unclear which of {table.column_summary} has the names; in a "
            "header, call only that one `name`"
        )
    numeric = [i for i in columns if i not in texts and i not in named]
    labels = columns[_label_column(table, numeric)] if numeric else range(len(table))
    aliases = [columns[i] for i in texts if i < named[0]]
    entries = []
    for row, (label, *names) in enumerate(zip(labels, *aliases, columns[named[0]], strict=True)):
        if not (names[-1] and _INTEGER.fullmatch(str(label))):
            raise DataError(f"{table.place(row)}: it lacks a name or a whole number; correct it")
        entries.append((int(float(label)), names))
    with located(table.name):
        return numbered_classes(entries, are_stated=bool(numeric))


def _label_column(table: Table, numeric: Sequence[int]) -> int:
    """Return the column of the labels. Other numbers may be counts, or a DataFrame's index."""
    numbers = {
        i: [float(cell) for cell in table.column(i) if _INTEGER.fullmatch(cell)] for i in numeric
    }
    starts = {i: min(numbers[i]) for i in numeric if min(numbers[i]) in (0, 1)}
    chosen = (
        _headed(table, numeric, LABEL_HEADING)
        or _headed(table, numeric, _NUMBER_HEADING)
        or [i for i in starts if max(numbers[i]) - starts[i] + 1 == len(table)]
        or [i for i in starts if not table.headings]
    )
    if len({tuple(numbers[i]) for i in chosen}) != 1:
        raise DataError(
            f"{table.name}: it is unclear which of {table.column_summary} has the labels; head it "
            "`label`, or keep only the names"
        )
    return chosen[0]


# Lines.


def _from_lines(lines: Sequence[Line], name: str, is_csv: bool) -> Classes:
    if is_csv:  # A table of one column may still have quotes, and empty cells after it.
        rows = ((line, row) for line in lines for _, row in Dialect(name, ",").split(iter([line])))
        lines = [(number, row[0] if len(row) == 1 else text) for (number, text), row in rows]
    lines = _below_heading([(number, text.strip()) for number, text in lines], name, is_csv)
    if not lines:
        raise DataError(f"{name}: there are no class names in it; write one on each line")
    entries = _numbered(lines, _NUMBER_FIRST, name) or _numbered(lines, _NUMBER_LAST, name)
    with located(name):
        return numbered_classes(entries) if entries else Classes(tuple(text for _, text in lines))


def _below_heading(lines: Sequence[Line], name: str, is_csv: bool) -> Sequence[Line]:
    """Drop any heading. `class_name` is always one, but `name` and `label` are often classes."""
    # pandas and R head a list so, and people count it. Among their like, these are classes.
    has_words = len(lines) > 2 and all(not re.match(r".\Z|V?[0-9]", t) for _, t in lines[1:])
    default_headings = ("0", "x", "V1", str(len(lines) - 1)) if has_words else ()
    for index, (number, text) in enumerate(lines[:_MOST_TITLES]):
        is_ambiguous = text in default_headings or _HEADING_OR_CLASS.fullmatch(text)
        if (is_csv and index == 0) if is_ambiguous else _is_heading(text):
            return lines[index + 1 :]
        stands_apart = index == 0 or number > lines[index - 1][0] + 1
        if is_ambiguous and (is_csv or stands_apart):
            raise _ambiguity_error(name, (number, text), "it is a heading, to remove, or a class")
    return lines


def _numbered(lines: Sequence[Line], pattern: re.Pattern[str], name: str) -> list[Entry]:
    """Return the numbered names, or none if the numbers belong to them, as in `Boeing 747`."""
    matches = {line: pattern.fullmatch(line[1]) for line in lines if len(line[1]) < 1000}
    entries: list[Entry] = [
        (int(match["number"]), [match[0], re.sub(r"""\A(["'])(.+)\1,?\Z""", r"\2", match["name"])])
        for match in filter(None, matches.values())
    ]
    labels, names = [label for label, _ in entries], {names[-1] for _, names in entries}
    if 2 * len(labels) <= len(lines) or 4 * len(names) <= 3 * len(labels) or min(labels) > 1:
        return []
    top = next(place for place, line in enumerate(lines) if matches.get(line))
    # Counting from 1, a line above might be class 0.
    has_clear_start = min(labels) == 0 or (top and any(map(_is_heading, lines[top - 1][1].split())))
    unnumbered = [line for line in lines[top if has_clear_start else 0 :] if not matches.get(line)]
    # Wide gaps might be those of `1 cent` and `10 dollars`, or of `0 to 9` and `10 to 19`.
    has_wide_gaps = 4 * len(labels) < 3 * max(labels)
    may_be_values = not has_clear_start or all(re.search("[0-9]", text) for text in names)
    if unnumbered or (has_wide_gaps and may_be_values):
        line = unnumbered[0] if unnumbered else lines[-1]
        raise _ambiguity_error(name, line, "the numbers are labels or parts of names")
    return entries


def _ambiguity_error(name: str, line: Line, question: str) -> DataError:
    number, text = line
    return DataError(
        f"{name}, line {number}: {quoted(text[:60])} leaves open whether {question}; {_AS_JSON}"
    )
