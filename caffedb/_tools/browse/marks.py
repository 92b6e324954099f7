"""Keep the marks that drop or relabel records, and write them as files for `copy`."""

import json
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import accumulate, count
from pathlib import Path

import click
import numpy as np
from xxhash import xxh3_64_hexdigest

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Indices, as_indices
from caffedb._schema.classes import Classes
from caffedb._store.directory import holds_database
from caffedb._store.pairing import database_folder, other_half, recorded_half
from caffedb._store.records import Records
from caffedb._util.files import reading, writing
from caffedb._util.persistence import digest_of
from caffedb._util.staging import staged
from caffedb._util.wording import command, escaped, unescaped
from caffedb.errors import DataError, UsageError

Mark = int | str | None
"""A new label, `DROP`, or none."""
DROP = "drop"

_STATE, _WITHOUT, _RELABEL = "marks.json", "without.txt", "relabel.tsv"
_AFTER_EXTENSION = re.compile(r'(\.\w+)([ ,;|"])')
_PLAIN_NAME = re.compile(r"\w([\w ,./-]*\w)?")


class _MarkStore:
    """A store keeps the marks of one database or pair, by their keys.

    They are kept among the user's settings, since reading a database writes nothing in it or beside
    it. They go by its content, so that one which is built anew in its place does not get them.
    """

    def __init__(self, records: Records, targets: Path | None) -> None:
        self.path, self.records = database_folder(records.paths[0]), records
        self._targets, schema = targets or other_half(self.path), Dataset.of(records).schema
        self.names = schema.names_of_labels or ()
        self._opened = [Records.open([self._targets])] if self._targets else []
        halves = [records, *self._opened]
        # A label database has the marks of its images.
        if self._targets and not targets and schema.target.has_label_database:
            self.path, self._targets, halves = self._targets, self.path, halves[::-1]
        self._images, digest = halves[0], digest_of([half.head_digest for half in halves])
        self.folder = Path(click.get_app_dir("caffedb"), "marks", digest).absolute()
        self._version: object = None
        self._marks: dict[bytes, Mark] = {}
        self._checksums: dict[bytes, str | None] = {}
        self.read()

    def close(self) -> None:
        """Close the other half of a pair, which this store has opened."""
        for records in self._opened:
            records.close()

    def read(self) -> dict[bytes, Mark]:
        """Return the marks, which are read again if another server has changed them."""
        path = self.folder / _STATE
        if not path.exists():
            return {}
        with reading(path):
            status = path.stat()
            if (version := (status.st_ino, status.st_mtime_ns, status.st_size)) != self._version:
                self._marks = {
                    key: mark
                    for key, mark, seen in _parse_marks(path)
                    if seen == self._checksum(key)
                }
                self._version = version
        return self._marks

    def _checksum(self, key: bytes) -> str | None:
        """Return a record's checksum, since a foreign database's digest covers only a few."""
        if key not in self._checksums:
            place = self._images.look_up(key)
            self._checksums[key] = place and xxh3_64_hexdigest(place[0].value(place[1]))
        return self._checksums[key]

    def change(self, changes: Mapping[bytes, Mark]) -> dict[bytes, Mark]:
        """Save some changes of marks, and return the changes that would undo them."""
        with writing(self.folder):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
        with staged(self.folder / _STATE) as new:  # Its lock keeps another server out.
            old = self.read()
            merged = sorted({**old, **changes}.items())
            marks = {key: mark for key, mark in merged if mark is not None}
            rows = [[escaped(key), mark, self._checksum(key)] for key, mark in marks.items()]
            new.write_text(json.dumps({"version": 1, "marks": rows}), "ascii")
            self._write_files(marks)
        return {key: old.get(key) for key in changes}

    def files(self, marks: Mapping[bytes, Mark]) -> dict[str, str]:
        """Return the text of the files for `copy`, by name, leaving out one without records."""
        dropped = [f"{escaped(key)}\n" for key, mark in marks.items() if mark == DROP]
        classes = Classes(self.names)
        labels = {n: _label_text(n, classes) for n in {*marks.values()} if isinstance(n, int)}
        rows = [f"{_key_text(key)}\t{labels[n]}\n" for key, n in marks.items() if n in labels]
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

    def command(self, *, skips_bad: bool) -> str:
        """Return the command that makes a corrected copy, of both halves if it is a pair."""
        self._write_files(self.read())  # The classes may have been renamed since.
        words: list[str | Path] = [self.path, _free_name(self.path)]
        if targets := self._targets:
            words += ["--targets", targets, "--labels-out", _free_name(database_folder(targets))]
        elif recorded_half(self.path):
            words.append("--no-targets")
        for flag, name in (("--without", _WITHOUT), ("--relabel", _RELABEL)):
            if (self.folder / name).exists():
                words += [flag, self.folder / name]
        if skips_bad:
            words.append("--skip-bad")
        return command("caffedb", "copy", *words)


def _parse_marks(path: Path) -> list[tuple[bytes, Mark, str]]:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        rows = json.loads(path.read_bytes())["marks"]
        if all(mark == DROP or type(mark) is int for _, mark, _ in rows):
            return [(unescaped(key), mark, checksum) for key, mark, checksum in rows]
    raise DataError(f"{path} is damaged; mend it, or delete it, which loses this database's marks")


def _key_text(key: bytes) -> str:
    """Escape a key, and what follows an extension, which would be taken for the delimiter."""
    return _AFTER_EXTENSION.sub(lambda match: f"{match[1]}\\x{ord(match[2]):02x}", escaped(key))


def _label_text(label: int, classes: Classes) -> str:
    """Return a label's name if that is plain, or else a number that names no other class."""
    name = classes.names[label] if 0 <= label < len(classes.names) else ""
    if _PLAIN_NAME.fullmatch(name) and classes.labels_of(name) == [label]:
        return name
    spellings = (f"{label:.{decimals}f}" for decimals in count())
    return next(text for text in spellings if not classes.labels_of(text))


def _free_name(path: Path) -> Path:
    names = (f"{path.name}_clean{number if number > 1 else ''}" for number in count(1))
    folder = path.parent.parent if holds_database(path.parent) else path.parent  # As for a shard.
    return next(folder / name for name in names if not (folder / name).exists())


class MarkEditor:
    """An editor sets and undoes the marks of a dataset, which may span several databases."""

    def __init__(self, data: Dataset) -> None:
        self._records: Records = data.records
        targets: Sequence[Path | None] = data.targets.records.paths if data.targets else ()
        if len(targets) != len(data.records.paths):
            targets = [None] * len(data.records.paths)
        self.stores = [
            _MarkStore(records, path)
            for records, path in zip(data.records.each_database(), targets, strict=True)
        ]
        self._ends = list(accumulate(len(store.records) for store in self.stores))
        self._lock = threading.Lock()
        self.undoable: list[tuple[int, dict[int, dict[bytes, Mark]]]] = []
        """The first position of each change, and what undoes it in each database."""

    def at(self, positions: Indices) -> list[Mark]:
        marks = [store.read() for store in self.stores]
        return [marks[number].get(key) for number, key in self._places(positions)]

    def positions(self) -> Indices:
        """Return the positions of the marked records in the dataset."""
        marked = []
        for store, end in zip(self.stores, self._ends, strict=True):
            start, positions = end - len(store.records), map(store.records.find, store.read())
            marked += [start + position for position in positions if position is not None]
        return np.flatnonzero(np.isin(as_indices(self._records.selection), as_indices(marked)))

    def set(self, positions: Indices, marks: Sequence[Mark]) -> None:
        changes: dict[int, dict[bytes, Mark]] = {}
        for (number, key), mark in zip(self._places(positions), marks, strict=True):
            names = self.stores[number].names
            if isinstance(mark, int) and names and not 0 <= mark < len(names):
                raise UsageError(
                    f"{self.stores[number].path} has no class {mark}; first add one with "
                    "`caffedb copy --classes`"
                )
            changes.setdefault(number, {})[key] = mark
        with self._lock:
            if (before := self._change(changes)) != changes:
                self.undoable.append((positions.item(0), before))

    def undo(self) -> int | None:
        """Undo the last change, and return a position that it had marked."""
        with self._lock:
            if not self.undoable:
                return None
            self._change(self.undoable[-1][1])
            return self.undoable.pop()[0]

    def _change(self, changes: dict[int, dict[bytes, Mark]]) -> dict[int, dict[bytes, Mark]]:
        return {number: self.stores[number].change(marks) for number, marks in changes.items()}

    def _places(self, positions: Indices) -> Iterator[tuple[int, bytes]]:
        """Return the number of each record's database, and its key."""
        stored = self._records.subset(positions).selection
        numbers = np.searchsorted(self._ends, stored, side="right")
        return zip(numbers.tolist(), self._records.keys(positions), strict=True)
