"""Records that are marked to be dropped or relabelled, and the files that `copy` takes for them."""

import json
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, count
from pathlib import Path

import click
import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Indices, as_indices
from caffedb._schema.classes import Classes
from caffedb._store.pairing import database_folder, other_half
from caffedb._store.records import Records
from caffedb._store.scan import all_labels
from caffedb._util.files import reading, writing
from caffedb._util.staging import staged
from caffedb._util.wording import command, escaped, unescaped
from caffedb.errors import DataError

Mark = int | str | None
"""A new label, `DROP`, or none."""
DROP = "drop"

_STATE, _WITHOUT, _RELABEL = "marks.json", "without.txt", "relabel.tsv"
_AFTER_EXTENSION = re.compile(r'(\.\w+)([ ,;|"])')
_PLAIN_NAME = re.compile(r"\w([\w ,./-]*\w)?")


class MarkFolder:
    """The marks of one database, by their keys.

    They are kept among the user's settings, since reading a database writes nothing in it or beside
    it. They go by its content, so that one which is built anew in its place does not get them.
    """

    def __init__(self, data: Dataset, targets: Path | None) -> None:
        self.data, self._targets = data, targets
        self.folder = Path(click.get_app_dir("caffedb"), "marks", data.records.digest()).absolute()
        self._seen: tuple[object, dict[bytes, Mark]] = None, {}

    def read(self) -> dict[bytes, Mark]:
        """Another server may have changed them."""
        path = self.folder / _STATE
        if not path.exists():
            return {}
        with reading(path):
            status = path.stat()
            if (version := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._seen[0]:
                self._seen = version, _parsed(path)
        return self._seen[1]

    def change(self, changes: Mapping[bytes, Mark]) -> dict[bytes, Mark]:
        """Save them, and return the changes that would undo that."""
        with writing(self.folder):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
        with staged(self.folder / _STATE) as new:  # Its lock keeps another server out.
            old = self.read()
            marks = {key: own for key, own in sorted({**old, **changes}.items()) if own is not None}
            state = {"version": 1, "marks": {escaped(key): mark for key, mark in marks.items()}}
            new.write_text(json.dumps(state, indent=0), "ascii")
            self._write_files(marks)
        return {key: old.get(key) for key in changes}

    def files(self, marks: Mapping[bytes, Mark]) -> dict[str, str]:
        """The text of each that has a record."""
        dropped = [f"{escaped(key)}\n" for key, mark in marks.items() if mark == DROP]
        classes = Classes(self.data.schema.names_of_labels or ())
        labels = {own: _spelled(own, classes) for own in {*marks.values()} if isinstance(own, int)}
        rows = [f"{_as_cell(key)}\t{labels[own]}\n" for key, own in marks.items() if own in labels]
        files = {_WITHOUT: ["# Records to drop\n", *dropped], _RELABEL: ["key\tnew_label\n", *rows]}
        return {name: "".join(lines) for name, lines in files.items() if len(lines) > 1}

    def _write_files(self, marks: Mapping[bytes, Mark]) -> None:
        files = self.files(marks)
        for name in (_WITHOUT, _RELABEL):
            if name not in files:
                (self.folder / name).unlink(missing_ok=True)
                continue
            with staged(self.folder / name) as new:
                new.write_text(files[name], "utf-8", newline="\n")

    def command(self) -> str:
        """The one that makes a corrected copy, of both halves if it is one of a pair."""
        self.change({})  # The classes may have other names than when the files were written.
        marks, records = self.read(), self.data.records
        path = database_folder(records.paths[0])
        own = other_half(path)
        targets = self._targets or own
        if own and self.data.schema.target.has_own_database and not self._targets:
            path, targets = own, path
        words: list[str | Path] = [path, _free_name(path)]
        if targets:
            words += ["--targets", targets, "--labels-out", _free_name(database_folder(targets))]
        for option, name in {"--without": _WITHOUT, "--relabel": _RELABEL}.items():
            words += [option, self.folder / name] if (self.folder / name).exists() else []
        positions = self.positions_of([key for key, mark in marks.items() if mark == DROP])
        try:
            records.check(positions)
            all_labels(records.subset(positions))
        except DataError:  # A copy reads the labels of all records, even of those that it drops.
            words.append("--skip-bad")
        return command("caffedb", "copy", *words)

    def positions_of(self, keys: Sequence[bytes]) -> Indices:
        return as_indices([at for at in map(self.data.records.find, keys) if at is not None])


def _parsed(path: Path) -> dict[bytes, Mark]:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        marks = json.loads(path.read_bytes())["marks"]
        if all(mark == DROP or type(mark) is int for mark in marks.values()):
            return {unescaped(key): mark for key, mark in marks.items()}
    raise DataError(f"{path} is damaged; mend it, or delete it, which loses this database's marks")


def _as_cell(key: bytes) -> str:
    """A table's reader takes what follows an extension for the delimiter."""
    return _AFTER_EXTENSION.sub(lambda found: f"{found[1]}\\x{ord(found[2]):02x}", escaped(key))


def _spelled(label: int, classes: Classes) -> str:
    """By its name where that is plain. A number may be the name of another class."""
    name = classes.names[label] if 0 <= label < len(classes.names) else ""
    if _PLAIN_NAME.fullmatch(name) and classes.labels_of(name) == [label]:
        return name
    spellings = (f"{label:.{decimals}f}" for decimals in count())
    return next(text for text in spellings if not classes.labels_of(text))


def _free_name(path: Path) -> Path:
    names = (f"{path.name}_clean{number if number > 1 else ''}" for number in count(1))
    return next(path.parent / name for name in names if not (path.parent / name).exists())


class Marks:
    """Those of a dataset, which may be any selection from several databases."""

    def __init__(self, data: Dataset) -> None:
        self._records: Records = data.records
        own = data.targets.records.paths if data.targets else ()
        targets = own if len(own) == len(data.records.paths) else [None] * len(data.records.paths)
        self.folders = [
            MarkFolder(Dataset(records, data.schema), path)
            for records, path in zip(data.records.each_database(), targets, strict=True)
        ]
        self._ends = list(accumulate(len(folder.data) for folder in self.folders))
        self._lock = threading.Lock()
        self.undoable: list[dict[int, dict[bytes, Mark]]] = []

    def at(self, positions: Indices) -> list[Mark]:
        marks = [folder.read() for folder in self.folders]
        return [marks[number].get(key) for number, key in self._places(positions)]

    def positions(self) -> Indices:
        """Of the records that are marked."""
        marked = [
            folder.positions_of(list(folder.read())) + (end - len(folder.data))
            for folder, end in zip(self.folders, self._ends, strict=True)
        ]
        return np.flatnonzero(np.isin(self._stored, np.concatenate(marked)))

    def set(self, positions: Indices, marks: Sequence[Mark]) -> None:
        changes: dict[int, dict[bytes, Mark]] = {}
        for (number, key), mark in zip(self._places(positions), marks, strict=True):
            changes.setdefault(number, {})[key] = mark
        with self._lock:
            if (before := self._change(changes)) != changes:
                self.undoable.append(before)

    def undo(self) -> None:
        with self._lock:
            if self.undoable:
                self._change(self.undoable[-1])
                self.undoable.pop()

    def _change(self, changes: dict[int, dict[bytes, Mark]]) -> dict[int, dict[bytes, Mark]]:
        return {number: self.folders[number].change(own) for number, own in changes.items()}

    def _places(self, positions: Indices) -> Iterator[tuple[int, bytes]]:
        """The number of each record's database, and its key."""
        numbers = np.searchsorted(self._ends, self._stored[positions], side="right")
        return zip(numbers.tolist(), self._records.keys(positions), strict=True)

    @cached_property
    def _stored(self) -> Indices:
        return as_indices(self._records.selection)
