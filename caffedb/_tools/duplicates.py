"""Records with the same pixels, within a database or between two."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Indices
from caffedb._loading.digests import Digests, check_comparable, digests_of
from caffedb._schema.classes import composed
from caffedb._store.scan import scan
from caffedb._tools.ls import names_at
from caffedb._util.options import Progress, check_key
from caffedb._util.wording import escaped, warn
from caffedb.reader import Database, dataset_of, with_stored_order

_ROWS_AT_ONCE = 4096


def duplicates(
    database: Database,
    other: Database | None = None,
    *,
    stored_order: str | None = None,
    progress: Progress | None = None,
) -> Indices:
    """Find the records whose pixels are those of an earlier record, or of one in `other`.

    database: the records to look for.
    other: where to look for them, such as a test set. By default it is among the earlier records.
    stored_order: "rgb" or "bgr", for one of the two that does not record the order of its colours.
    progress: a function that is called with the number of records that are done, and the total.

    It returns an int64 for each record: the position of its first twin, or -1 if it has none.
    So `db[caffedb.duplicates(db) < 0]` has each image once.

    Twins have the same decoded pixels in their true colours, whatever their keys, labels, channel
    order and storage. A copy that was resized or compressed again is not found.
    """
    return find_twins(database, other, stored_order, progress).twins


@dataclass(frozen=True)
class Twins:
    data: Dataset
    other: Dataset
    digests: Digests
    twins: Indices

    def rows(self, *, is_ascii: bool) -> Iterator[tuple[list[list[str]], int]]:
        """Key, label, the twin's key and label, and the digest; and how many labels disagree."""
        found = np.flatnonzero(self.twins >= 0)
        for start in range(0, len(found), _ROWS_AT_ONCE):
            positions = found[start : start + _ROWS_AT_ONCE]
            own, theirs = (
                _Labelled(self.data, positions),
                _Labelled(self.other, self.twins[positions]),
            )
            digests = [f"{word:016x}" for word in self.digests.words[positions, 0].tolist()]
            columns = *own.cells(is_ascii), *theirs.cells(is_ascii), digests
            yield list(map(list, zip(*columns, strict=True))), own.count_unlike(theirs)


class _Labelled:
    def __init__(self, data: Dataset, positions: Indices) -> None:
        self._keys, self._labels = (
            data.records.keys(positions),
            scan(data.records, positions)[0].tolist(),
        )
        self._names = names_at(replace(data, targets=None), positions, self._labels)

    def cells(self, is_ascii: bool) -> list[list[str]]:
        pairs = zip(self._names, self._labels, strict=True)
        labels = [check_key(name or str(label)) for name, label in pairs]
        return [[escaped(own, is_ascii=is_ascii) for own in each] for each in (self._keys, labels)]

    def count_unlike(self, other: "_Labelled") -> int:
        """By name where both have one, since two databases may number their classes apart."""
        rows = zip(self._names, other._names, self._labels, other._labels, strict=True)
        return sum(composed(a) != composed(b) if a and b else x != y for a, b, x, y in rows)


def find_twins(
    database: Database, among: Database | None, stored_order: str | None, progress: Progress | None
) -> Twins:
    given = [database] if among is None else [database, among]
    data, *others = with_stored_order(list(map(dataset_of, given)), stored_order)
    other = others[0] if others else None
    if other is not None:
        check_comparable(data, other)
    total = len(data) + len(other or ())

    def of(own: Dataset, before: int) -> Digests:
        return digests_of(own, progress and (lambda done, _: progress(before + done, total)))

    digests = of(data, 0)
    if other is None:
        return Twins(data, data, digests, digests.twins())
    theirs = of(other, len(data))
    if data and other and digests.sizes.isdisjoint(theirs.sizes):
        warn(
            f"no image of {data.name} has the size of one in {other.name}, and resized copies are "
            "not found; compare the databases from before the resize, or resize both alike"
        )
    return Twins(data, other, digests, digests.twins(theirs))
