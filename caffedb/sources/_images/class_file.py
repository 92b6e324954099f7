"""Class files: a name on each line, a table of names and numbers, a label map, or JSON."""

import ast
import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

from caffedb._store.directory import is_database
from caffedb._util.files import StrPath
from caffedb._util.options import check_class_names
from caffedb._util.wording import located, quoted, warn
from caffedb.errors import DataError
from caffedb.reader import view_of
from caffedb.sources._images.cells import split_cells, unquoted
from caffedb.sources._images.class_names import UNUSED, Classes, parse_class_names
from caffedb.sources._text import numbered_lines

_LARGEST_LABEL = 1 << 20
_WHOLE = re.compile(r"[0-9]{1,9}")
_WHOLE_CELL = re.compile(r"[0-9]{1,9}(\.0+)?")
_NUMBER_FIRST = re.compile(r"(?P<number>[0-9]{1,9})(?:\s*[:,;=]\s*|[.)]?\s+)(?P<name>\S.*)")
_NUMBER_LAST = re.compile(r"(?P<name>.*?[^\s:,;=])[\s:,;=]+(?P<number>[0-9]{1,9})")
_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_MAP_TOKEN = re.compile(rf"#.*|(\w+)\s*:\s*({_STRING}|[-\w.]+)|([{{}}])")
_YAML_NAMES = re.compile(r"names:\s*(\[|#|\Z)")
_YAML_ITEM = re.compile(r"""(?:-|["']?([0-9]{1,9})["']?:)\s+(.+)""")
_LONE_HEADING = re.compile(r"(?i)(\w*,)?(class(es)?|labels?|category)([ _]?names?)?")
_NAME_HEADING = re.compile(r"(?i)(class|label|category|display)?[ _]?(name)?")


@dataclass(frozen=True)
class _Entry:
    label: int
    name: str
    aliases: Sequence[str] = ()


def read_classes(classes: StrPath | Sequence[str] | None) -> Classes | None:
    """The `classes` option: a file, a database, or the names themselves."""
    if not isinstance(classes, str | os.PathLike):
        names = check_class_names(classes)
        return Classes(names) if names else None
    if is_database(Path(classes)):
        if not (known := view_of(classes).class_names):
            raise DataError(f"{classes} records no class names; give --classes a file of them")
        return Classes(known, may_grow=True)
    lines = parse_class_names(numbered_lines(Path(classes)), classes)
    with located(classes):
        if structured := _from_literal(lines) or _from_label_map(lines) or _from_yaml(lines):
            return structured
        table = _from_table(lines) or _from_numbered_lines(lines)
    if not table and _LONE_HEADING.fullmatch(lines[0]):
        warn(f"{classes}: {quoted(lines[0])} becomes class 0; if it is a heading, remove it")
    return replace(table, lines=lines) if table else Classes(lines)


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
    entries: list[_Entry] = []
    fields: dict[str, str] = {}
    depth = 0
    for key, value, brace in _MAP_TOKEN.findall(text):
        depth += {"{": 1, "}": -1}.get(brace, 0)
        if key and depth == 1:
            fields[key] = re.sub(r"\\(.)", r"\1", value[1:-1]) if value[0] in "\"'" else value
        elif brace == "}" and depth == 0:
            label = fields.get("label", fields.get("id", ""))
            names = [fields[key] for key in ("display_name", "name") if key in fields]
            if not names or not _WHOLE.fullmatch(label):
                raise DataError(f"item {len(entries) + 1} needs a name and a label")
            entries.append(_Entry(int(label), names[0], names[1:]))
            fields = {}
    if depth:
        raise DataError(f"item {len(entries) + 1} is cut short")
    return _stated(entries)


def _from_yaml(lines: Sequence[str]) -> Classes | None:
    """The `names` of YOLO's data.yaml."""
    start = next((i for i, line in enumerate(lines) if _YAML_NAMES.match(line)), None)
    if start is None:
        return None
    below = [re.sub(r"\s+#.*", "", line) for line in lines[start:] if line[0] != "#"]
    if flow := re.match(r"names:\s*\[([^\]]+)\]", " ".join(below)):
        names = map(str.strip, re.findall(rf"""\s*(?:{_STRING}|[^,]+)""", flow[1]))
        return Classes(tuple(unquoted(name) for name in names if name))
    items = [item for item in takewhile(bool, map(_YAML_ITEM.fullmatch, below[1:])) if item]
    if not items:
        raise _unclear(lines[start])
    entries = [_Entry(int(item[1] or i), unquoted(item[2])) for i, item in enumerate(items)]
    return replace(_stated(entries), states_numbers=bool(items[0][1]))


def _from_table(lines: Sequence[str]) -> Classes | None:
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
            if classes := _from_rows(body, headings, delimiter):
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
    rows: Sequence[list[str]], headings: Sequence[str], delimiter: str
) -> Classes | None:
    numeric = [i for i in range(len(rows[0])) if all(_WHOLE_CELL.fullmatch(row[i]) for row in rows)]
    texts = [i for i in range(len(rows[0])) if i not in numeric]
    # Without numbers, a comma is part of a name, as in "tench, Tinca tinca".
    has_ids = len(texts) > 1 and all(re.fullmatch(r"n[0-9]+", row[0]) for row in rows)
    if not texts or not (numeric or has_ids or delimiter == "\t"):
        return None
    runs = {run for i in numeric if _is_run(run := tuple(int(float(row[i])) for row in rows))}
    named = [i for i in texts if headings and _NAME_HEADING.fullmatch(headings[i])]
    if (numeric and len(runs) != 1) or (len(texts) > 2 and len(named) != 1):
        raise _unclear(delimiter.join(rows[0]))
    name = (named or texts)[-1]
    aliases = [i for i in texts if i < name]
    labels = runs.pop() if runs else range(len(rows))
    entries = [
        _Entry(label, row[name], [row[i] for i in aliases])
        for label, row in zip(labels, rows, strict=True)
    ]
    return replace(_stated(entries), states_numbers=bool(numeric))


def _from_numbered_lines(lines: Sequence[str]) -> Classes | None:
    if len(lines) > 2 and _is_header(lines[0].split()) and not re.search("[0-9]", lines[0]):
        lines = lines[1:]
    for pattern in (_NUMBER_FIRST, _NUMBER_LAST):
        matches = [
            match for line in lines if len(line) < 1000 and (match := pattern.fullmatch(line))
        ]
        entries = [_Entry(int(match["number"]), unquoted(match["name"])) for match in matches]
        # "grade 1" and "grade 2" are two names, not one name twice.
        are_names = 2 * len({entry.name for entry in entries}) > len(entries)
        if len(entries) == len(lines) and are_names and _is_run([e.label for e in entries]):
            return _stated(entries)
    return None


def _is_run(numbers: Sequence[int]) -> bool:
    first = min(numbers)
    return first in (0, 1) and sorted(numbers) == list(range(first, first + len(numbers)))


def _stated(entries: Sequence[_Entry]) -> Classes:
    names: dict[int, str] = {}
    for entry in entries:
        if not 0 <= entry.label <= _LARGEST_LABEL:
            raise DataError(
                f"the label of {quoted(entry.name)} is not from 0 to {_LARGEST_LABEL:,}"
            )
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
