"""Whether a database is sound, and what in it will trouble Caffe."""

import re
from dataclasses import dataclass
from itertools import groupby

from caffedb._format.arrays import Shape
from caffedb._loading.check import check_database
from caffedb._store.integrity import stored_count, troubles_for_caffe
from caffedb._store.view import View
from caffedb._util.options import Progress
from caffedb._util.wording import quoted, shape_text, some_of
from caffedb.errors import DataError
from caffedb.reader import Database, Reader, paths_of, view_of

_FIRST_NUMBER = re.compile(rb"(\D*)(\d{1,30})")


@dataclass(frozen=True)
class Verdict:
    """What `caffedb.verify` finds."""

    count: int
    errors: list[str]
    """Damage, with the keys or the range of keys that holds it."""
    warnings: list[str]
    """What will trouble Caffe, and what could not be checked."""

    @property
    def ok(self) -> bool:
        return not self.errors


def verify(database: Database, *, progress: Progress | None = None) -> Verdict:
    """Check LMDB's structure, every record and the checksums. Damage is reported, not raised."""
    try:
        view = view_of(database) if isinstance(database, Reader) else View.open(paths_of(database))
    except DataError as error:
        return Verdict(0, [str(error)], ["it could not be opened, so no record was checked"])
    total = stored_count(view)
    habits = _Habits()

    def visit(keys: list[bytes], labels: list[int], shapes: list[Shape]) -> None:
        habits.add(keys, labels, shapes)
        if progress:
            progress(habits.count, total)

    findings = check_database(view, visit)
    warnings = [f"{view.name}: {warning}" for warning in habits.warnings()]
    warnings += troubles_for_caffe(view) + findings.unchecked
    return Verdict(total, findings.errors, warnings)


class _Habits:
    """Ways of being sound that still trouble Caffe."""

    def __init__(self) -> None:
        self.count = 0
        self._shapes: dict[Shape, None] = {}
        self._labels: set[int] = set()
        self._label_runs = 0
        self._last_label: int | None = None
        self._last_number: re.Match[bytes] | None = None
        self._unpadded: tuple[bytes, bytes] | None = None

    def add(self, keys: list[bytes], labels: list[int], shapes: list[Shape]) -> None:
        self.count += len(keys)
        self._shapes |= dict.fromkeys(shapes)
        self._labels.update(labels)
        for label, _ in groupby(labels):
            self._label_runs += label != self._last_label
            self._last_label = label
        for match in filter(None, map(_FIRST_NUMBER.match, () if self._unpadded else keys)):
            last, self._last_number = self._last_number, match
            if last and last[1] == match[1] and int(last[2]) > int(match[2]):
                self._unpadded = self._unpadded or (last.string, match.string)

    def warnings(self) -> list[str]:
        found = []
        if len(self._shapes) > 1:
            shapes = some_of([shape_text(shape) for shape in self._shapes], 3)
            found.append(f"the shapes are mixed ({shapes}), so Caffe needs a crop and no mean file")
        if self._unpadded:
            first, second = map(quoted, self._unpadded)
            found.append(
                f"the numbers in the keys are not padded, so {first} is read before {second}; "
                "write them with leading zeros"
            )
        if 1 < len(self._labels) == self._label_runs <= self.count // 2:
            found.append(
                "the records are sorted by label, and Caffe reads them in that order; "
                "to train on them, use `caffedb copy --shuffle`"
            )
        return found
