"""Class files: a name on each line, a table of names and numbers, a label map, or JSON."""

import ast
import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import yaml
from google.protobuf import text_format

from caffedb._labels.cells import split_cells, unquoted
from caffedb._labels.class_names import parse_class_names
from caffedb._labels.text import numbered_lines
from caffedb._schema.classes import LARGEST_NAMED, UNUSED, Classes
from caffedb._store.directory import input_files, is_database
from caffedb._util.files import StrPath
from caffedb._util.options import check_class_names
from caffedb._util.wording import located, quoted, warn
from caffedb.errors import DataError
from caffedb.proto.label_map_pb2 import LabelMap
from caffedb.reader import dataset_of

_Pairs = list[tuple[str | None, str]]
"""Names, each after its number if it has one."""

_WHOLE = re.compile(r"[0-9]{1,9}")
_WHOLE_CELL = re.compile(r"[0-9]{1,9}(\.0+)?")
_NUMBER_FIRST = re.compile(r"(?P<number>[0-9]{1,9})(?:\s*[:,;=]\s*|[.)]?\s+)(?P<name>\S.*)")
_NUMBER_LAST = re.compile(r"(?P<name>.*?[^\s:,;=])[\s:,;=]+(?P<number>[0-9]{1,9})")
_YAML_NAMES = re.compile(r"names:\s*([\[{#]|\Z)")
_YAML_ITEM = re.compile(r"""(?:-|["']?([0-9]{1,9})["']?\s*:)\s+([^#\s].*)""")
_YAML_SETTING = re.compile(r"(?![0-9]).*[:=]|---|\.\.\.")
_YAML_COMMENT = re.compile(r"\s#.*")
_BARE_OR_QUOTED = re.compile(r"""'[^']*'|"[^"]*"|[^'"].*""")
_MAP_TOKEN = re.compile(
    r"""(?P<key>\b(?:id|label))\s*:\s*(?P<quote>["']?)(?P<label>[0-9]{1,9})\b(?P=quote)"""
    r"|name\s*:\s*(?P<name>[-\w.]+)|(?P<block>\b\w+(?=\s*(?::\s*)?\{))|(?P<comment>(?:#|//).*)"
    r"""|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.)*'?"""
)
_HEADING_WORD = r"(class(es)?|labels?|category|categories)([ _]?names?)?|names?"
_LONE_HEADING = re.compile(rf'(?i)([\w"]*,)?"?({_HEADING_WORD})"?(:|,[\w" ,]*)?')
_COLOUR = re.compile("#[0-9a-fA-F]{6}")
_NAME_HEADING = re.compile(r"(?i)(class|label|category|display)?[ _]?(name)?")


@dataclass(frozen=True)
class _Entry:
    label: int
    name: str
    aliases: Sequence[str] = ()


def read_classes(
    classes: StrPath | Sequence[str] | None, encoding: str | None = None
) -> Classes | None:
    """The `classes` option: a file, a database, or the names themselves."""
    if not isinstance(classes, str | os.PathLike):
        names = check_class_names(classes)
        return Classes(names) if names else None
    if is_database(Path(classes)):
        return _from_database(classes)
    lines = parse_class_names(numbered_lines(Path(classes), encoding), classes)
    with located(classes):
        if structured := next(filter(None, (read(lines) for read in _STRUCTURED)), None):
            return structured
        table = _from_table(lines, classes) or _from_numbered_lines(lines, classes)
    if not table and _may_be_headed(lines):
        warn(f"{classes}: {quoted(lines[0])} becomes class 0; if it is a heading, remove it")
    return replace(table, lines=lines) if table else Classes(lines)


def _may_be_headed(lines: Sequence[str]) -> bool:
    # pandas heads a list 0. Among single characters, that is a class like any other.
    is_from_pandas = lines[0] == "0" and all(
        len(own) > 1 and not own.isdigit() for own in lines[1:]
    )
    return bool(_LONE_HEADING.fullmatch(lines[0])) or (is_from_pandas and len(lines) > 2)


def class_files(classes: StrPath | Sequence[str] | None) -> list[Path]:
    """What no output may replace."""
    return input_files(Path(classes)) if isinstance(classes, str | os.PathLike) else []


def read_label_map(path: Path) -> Classes:
    """For where SSD itself would take no other form."""
    lines = parse_class_names(numbered_lines(path), path)
    with located(path):
        if classes := _from_label_map(lines):
            return classes
        raise DataError('this is no label map, which is a list of item { name: "cat" label: 1 }')


def _from_database(path: StrPath) -> Classes:
    data = dataset_of(path)
    kind, names = data.kind, data.schema.names
    if not names:
        raise DataError(f"{path} records no class names; give --classes a file of them")
    in_full = partial(data.part.names_in_full, kind, names)
    return Classes(names, has_background=kind.discarded == 0, in_full=in_full)


def _from_literal(lines: Sequence[str]) -> Classes | None:
    """JSON, or a list or dict as Python prints it."""
    if lines[0][0] not in "[{":
        return None
    text = "\n".join(lines)
    for parse in (json.loads, ast.literal_eval) if text[-1] in "]}" else ():
        try:
            value = parse(text)
        except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            continue
        if value and isinstance(value, list) and all(isinstance(name, str) for name in value):
            return Classes(tuple(value))
        if value and isinstance(value, dict):
            return _stated([_dict_entry(key, item) for key, item in value.items()])
        raise DataError("it is neither a list of names nor a mapping between names and numbers")
    if re.match(r"""[\[{]\s*("[^"\n]+"|'[^'\n]+'|[0-9]+)\s*[:,]""", text):
        raise DataError("it starts as JSON does, but is cut short or misspelt; fix it")
    return None


def _dict_entry(key: object, value: object) -> _Entry:
    names: list[Any] = value if isinstance(value, list) else [value]
    if isinstance(key, str) and isinstance(value, int):
        return _Entry(value, key)
    if _WHOLE.fullmatch(str(key)) and names and all(isinstance(name, str) for name in names):
        return _Entry(int(str(key)), names[-1], names[:-1])
    raise DataError(f"{quoted(str(key))} does not pair a name with a number; write a name a line")


def _from_label_map(lines: Sequence[str]) -> Classes | None:
    """SSD's `item { name: "cat" label: 1 }`. TensorFlow writes `id` for `label`."""
    text = "\n".join(lines)
    if not re.match(r"(#.*\n)*item\s*:?\s*\{", text):
        return None
    text = _MAP_TOKEN.sub(_strictly, text)
    try:
        items = text_format.Merge(text, LabelMap(), allow_unknown_field=True).item
    except (text_format.ParseError, RecursionError) as error:
        raise DataError(f"the label map is cut short or misspelt ({error!s:.200})") from None
    entries = []
    for number, item in enumerate(items, 1):
        names = [getattr(item, key) for key in ("display_name", "name") if item.HasField(key)]
        labels = [getattr(item, key) for key in ("label", "id") if item.HasField(key)]
        if not (names and labels):
            raise DataError(f"item {number} needs a name and a label")
        entries.append(_Entry(labels[0], names[0], names[1:]))
    return replace(_stated(entries), has_background=True)


def _strictly(token: re.Match[str]) -> str:
    """Label maps are typed by hand. Protobuf would read the label 010 as 8, refuse a name without
    quotes, and pass over a misspelt `item`. Inside an item, any block is passed over."""
    if token["label"]:
        return f"{token['key']}: {int(token['label'])}"
    if token["name"]:
        return f'name: "{token["name"]}"'
    return "item" if token["block"] else "" if token["comment"] else token[0]


def _from_yaml(lines: Sequence[str]) -> Classes | None:
    """The `names` of YOLO's data.yaml. Its other settings need not even be valid."""
    start = next((i for i, line in enumerate(lines) if _YAML_NAMES.match(line)), None)
    if start is None:
        return None
    rest = (lines[start].removeprefix("names:").strip(), *lines[start + 1 :])
    below = [line for line in rest if line and line[0] != "#"]
    pairs = _in_brackets("\n".join(below)) if below and below[0][0] in "[{" else _on_lines(below)
    if not pairs or not all(key is None or _WHOLE.fullmatch(key) for key, _ in pairs):
        raise _unclear(lines[start])
    entries = [_Entry(int(key or i), name) for i, (key, name) in enumerate(pairs)]
    return replace(_stated(entries), states_numbers=pairs[0][0] is not None)


def _on_lines(lines: Sequence[str]) -> _Pairs:
    """Only a name in quotes is left to YAML, which would take `*`, `>50` or `!stop` for syntax."""
    pairs: _Pairs = []
    for line in lines:
        if not (item := _YAML_ITEM.fullmatch(line)):
            if _YAML_SETTING.match(line):
                break
            raise _unclear(line)
        name = unquoted(_YAML_COMMENT.sub("", item[2]).strip())
        with suppress(yaml.YAMLError, RecursionError):
            if item[2][0] in "'\"" and isinstance(own := yaml.load(item[2], yaml.BaseLoader), str):
                name = own
        pairs.append((item[1], name))
    return pairs


def _in_brackets(text: str) -> _Pairs:
    # The base loader keeps every text, so that `no` is a name and not False.
    with suppress(yaml.YAMLError, RecursionError):
        loader: Any = yaml.BaseLoader(re.sub(r",[\t\xa0]+", ", ", text))
        loader.get_event(), loader.get_event()  # The starts of the stream and of its document.
        value = loader.construct_document(loader.compose_node(None, None))
        pairs: _Pairs = [*value.items()] if isinstance(value, dict) else [(None, n) for n in value]
        if all(isinstance(name, str) and (name or "!" not in text) for _, name in pairs):
            return pairs
    # A list such as [+, -, *, /] is no YAML, but its meaning is plain.
    inside = re.match(r"\[([^\]]+)\]", _YAML_COMMENT.sub("", text).replace("\n", " "))
    names = [name for cell in inside[1].split(",") if (name := cell.strip())] if inside else []
    if not names or not all(map(_BARE_OR_QUOTED.fullmatch, names)):
        raise DataError("its names are not valid YAML; put each in quotes, with commas between")
    return [(None, unquoted(name)) for name in names]


_STRUCTURED = (_from_literal, _from_label_map, _from_yaml)


def _from_table(lines: Sequence[str], file: StrPath) -> Classes | None:
    for delimiter in "\t;,":
        kept = [line.strip(delimiter) for line in lines if line.lower()[:4] != "sep="]
        rows = [split_cells(line, delimiter) for line in kept if line]
        numbered = [
            i for i, row in enumerate(rows) if len(row) > 1 and any(map(_WHOLE_CELL.fullmatch, row))
        ]
        is_numbered = bool(numbered) and len(rows) - numbered[0] == len(numbered) >= numbered[0]
        if is_numbered:
            start = numbered[0]  # Above it are titles and a header.
        elif 2 * len(numbered) > len(rows):
            raise _unclear(
                delimiter.join(rows[min(set(range(numbered[0], len(rows))) - {*numbered})])
            )
        else:
            start = int(len(rows) > 1 and _is_header(rows[0]))
        body = rows[start:]
        if body and len(body[0]) > 1 and all(len(row) == len(body[0]) for row in body):
            headings = rows[start - 1] if start and len(rows[start - 1]) == len(body[0]) else []
            if classes := _from_rows(body, headings, delimiter, file):
                return classes
    return None


def _is_header(cells: Sequence[str]) -> bool:
    return len(cells) > 1 and any(cell and _NAME_HEADING.fullmatch(cell) for cell in cells)


def _unclear(line: str) -> DataError:
    return DataError(
        f"it is unclear which name and label {quoted(line)} states; write one name on each line, "
        "alone or with a number that runs from 0 or 1"
    )


def _from_rows(
    rows: Sequence[list[str]], headings: Sequence[str], delimiter: str, file: StrPath
) -> Classes | None:
    numeric = [i for i in range(len(rows[0])) if all(_WHOLE_CELL.fullmatch(row[i]) for row in rows)]
    texts = [i for i in range(len(rows[0])) if i not in numeric]
    texts = [i for i in texts if not all(_COLOUR.fullmatch(row[i]) for row in rows)] or texts
    # Without numbers, a comma is part of a name, as in "tench, Tinca tinca".
    has_ids = len(texts) > 1 and all(re.fullmatch(r"n[0-9]+", row[0]) for row in rows)
    if not texts or not (numeric or has_ids or delimiter == "\t"):
        return None
    runs = {run for i in numeric if _is_run(run := tuple(int(float(row[i])) for row in rows))}
    named = [i for i in texts if headings and _NAME_HEADING.fullmatch(headings[i])]
    if (numeric and len(runs) != 1) or (len(texts) > 2 and len(named) != 1):
        raise _unclear(delimiter.join(rows[0]))
    name = _column_of_names(rows, named or texts, headings, file)
    aliases = [i for i in texts if i < name]
    labels = runs.pop() if runs else range(len(rows))
    entries = [
        _Entry(label, row[name], [row[i] for i in aliases])
        for label, row in zip(labels, rows, strict=True)
    ]
    return replace(_stated(entries), states_numbers=bool(numeric))


def _column_of_names(
    rows: Sequence[list[str]], columns: Sequence[int], headings: Sequence[str], file: StrPath
) -> int:
    """The last, as an id comes before its name. But a group, whose names repeat, may follow it."""
    *others, last = columns
    called_name = [i for i in columns if headings and "name" in headings[i].lower()]
    if not others or last in called_name:
        return last
    counts = {i: len({row[i] for row in rows}) for i in columns}
    if called_name and counts[last] < counts[called_name[-1]]:
        return called_name[-1]
    if headings or 4 * counts[last] <= 3 * counts[others[-1]]:
        warn(
            f"{file}: the names are taken from column {last + 1}, as in {quoted(rows[0][last])}; "
            "head that column `name` if it is the right one, and otherwise remove it"
        )
    return last


def _from_numbered_lines(lines: Sequence[str], file: StrPath) -> Classes | None:
    if len(lines) > 2 and _is_header(lines[0].split()) and not re.search("[0-9]", lines[0]):
        lines = lines[1:]
    has_gaps = has_odd_top = False
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [
            match for line in lines if len(line) < 1000 and (match := pattern.fullmatch(line))
        ]
        entries = [_Entry(int(match["number"]), unquoted(match["name"])) for match in matches]
        # "grade 1" and "grade 2" are two names, not one name twice.
        are_names = 2 * len({entry.name for entry in entries}) > len(entries)
        labels = [entry.label for entry in entries]
        if len(entries) == len(lines) - 1 > 1 and not pattern.fullmatch(lines[0][:1000]):
            has_odd_top |= are_names and _is_run(labels)
        if len(entries) == len(lines) and are_names:
            if _is_run(labels):
                return _stated(entries)
            is_dense = labels[0] == 1 and 4 * len(labels) >= 3 * labels[-1]  # Unlike 1, 2, 5 euros.
            has_gaps |= (labels[0] == 0 or is_dense) and labels == sorted(set(labels))
    if has_odd_top:
        warn(
            f"{file}: {quoted(lines[0])} states no label, so each whole line is a name, and is "
            "numbered by its place; if the numbers below it are the labels, remove it"
        )
    elif has_gaps:
        warn(
            f"{file}: its numbers have gaps, so each whole line is a name, and is numbered by its "
            'place; if the numbers are the labels, write JSON such as {"0": "road", "3": "sky"}'
        )
    return None


def _is_run(numbers: Sequence[int]) -> bool:
    first = min(numbers)
    return first in (0, 1) and sorted(numbers) == list(range(first, first + len(numbers)))


def _stated(entries: Sequence[_Entry]) -> Classes:
    names: dict[int, str] = {}
    for entry in entries:
        if not 0 <= entry.label <= LARGEST_NAMED:
            raise DataError(f"the label of {quoted(entry.name)} is not from 0 to {LARGEST_NAMED:,}")
        if names.setdefault(entry.label, entry.name) != entry.name:
            raise DataError(
                f"{quoted(names[entry.label])} and {quoted(entry.name)} both have the label "
                f"{entry.label}; give each its own"
            )
    return Classes(
        tuple(names.get(label, UNUSED) for label in range(max(names) + 1)),
        [(alias, entry.label) for entry in entries for alias in entry.aliases],
        states_numbers=True,
    )
