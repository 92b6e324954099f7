"""Records with the same picture, within a database or between two."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array, Indices
from caffedb._image.fingerprint import similar
from caffedb._loading.digests import Digests, check_comparable, check_near, digests_of
from caffedb._schema.classes import composed
from caffedb._store.scan import scan
from caffedb._tools.ls import names_at
from caffedb._util.checks import Progress, check_key
from caffedb._util.wording import escaped, option, warn
from caffedb.reader import Database, dataset_of, with_stored_order

_ROWS_AT_ONCE = 4096
_MOST_SIMILAR = 0.999
"""So that 1 stands for equal pixels."""


def duplicates(
    database: Database,
    other: Database | None = None,
    *,
    near: bool = False,
    stored_order: str | None = None,
    progress: Progress | None = None,
) -> Indices:
    """Find the records whose pixels are those of an earlier record, or of one in `other`.

    database: the records to look for.
    other: where to look for them, such as a test set. By default it is among the earlier records.
    near: also find copies that were resized, stretched, compressed again, mirrored or made gray.
    stored_order: "rgb" or "bgr", for one of the two that does not record the order of its colours.
    progress: a function that is called with the number of records that are done, and the total.

    It returns an int64 for each record: the position of its first twin, or -1 if it has none.
    So `db[caffedb.duplicates(db) < 0]` has each image once.

    Twins have the same decoded pixels in their true colours, whatever their keys, labels, channel
    order and storage. With `near`, a record without such a twin has the first that looks the same
    when both are reduced to about 20x20 pixels. A copy that was cropped or rotated is not found.
    """
    return find_twins(database, other, near, stored_order, progress).twins


@dataclass(frozen=True)
class Twins:
    data: Dataset
    other: Dataset
    digests: Digests
    twins: Indices
    similarities: Array | None = None
    """Of each record and its twin, if near copies were looked for."""

    def rows(self, *, is_ascii: bool) -> Iterator[tuple[list[list[str]], int]]:
        """Key, label, the twin's, the digest and any similarity; and how many labels disagree."""
        found = np.flatnonzero(self.twins >= 0)
        for start in range(0, len(found), _ROWS_AT_ONCE):
            positions = found[start : start + _ROWS_AT_ONCE]
            own, theirs = (
                _Labelled(self.data, positions),
                _Labelled(self.other, self.twins[positions]),
            )
            digests = [f"{word:016x}" for word in self.digests.words[positions, 0].tolist()]
            columns = [*own.cells(is_ascii), *theirs.cells(is_ascii), digests]
            if self.similarities is not None:
                columns.append([f"{value:.3f}" for value in self.similarities[positions].tolist()])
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
    database: Database,
    among: Database | None,
    near: bool,
    stored_order: str | None,
    progress: Progress | None,
) -> Twins:
    given = [database] if among is None else [database, among]
    data, *others = with_stored_order(list(map(dataset_of, given)), stored_order)
    return twins_of(data, others[0] if others else None, near, progress)


def twins_of(data: Dataset, other: Dataset | None, near: bool, progress: Progress | None) -> Twins:
    if other is not None:
        check_comparable(data, other)
    total = len(data) + len(other or ())

    def of(own: Dataset, before: int) -> Digests:
        told = progress and (lambda done, _: progress(before + done, total))
        return digests_of(own, told, near=near)

    ours = of(data, 0)
    theirs = None if other is None else of(other, len(data))
    found = Twins(data, data if other is None else other, ours, ours.twins(theirs))
    if near:
        check_near((data, ours), (found.other, theirs or ours))
        return _with_near_twins(found, theirs)
    if data and other and theirs and ours.sizes.isdisjoint(theirs.sizes):
        warn(
            f"no image of {data.name} has the size of one in {other.name}, so there are no exact "
            f"copies; to find resized ones, give {option('near', True)}"
        )
    return found


def _with_near_twins(exact: Twins, theirs: Digests | None) -> Twins:
    """Of several equal records, only the first takes part in the search."""
    twins, prints = exact.twins, exact.digests.fingerprints
    asked, similarities = np.flatnonzero(twins < 0), np.ones(len(twins), np.float32)

    def search(asked: Indices, others: Array, known: Indices) -> None:
        for rows, columns, values in similar(prints, asked, others, known):
            is_twin = (values > 0) & ((columns < rows[:, None]) | (theirs is not None))
            best = np.arange(len(rows)), np.where(is_twin, columns, len(others)).argmin(axis=1)
            is_first = is_twin[best] & ((twins[rows] < 0) | (columns[best[1]] < twins[rows]))
            twins[rows[is_first]] = columns[best[1]][is_first]
            similarities[rows[is_first]] = values[best][is_first].clip(max=_MOST_SIMILAR)

    if theirs is not None:
        search(asked, theirs.fingerprints, np.flatnonzero(theirs.twins() < 0))
    else:
        search(asked, prints, asked)
        # In a crowd of copies each meets only some others, so the first few may not have met.
        firsts = np.unique(twins[twins >= 0])
        firsts = firsts[twins[firsts] < 0]
        search(firsts, prints, firsts)
    return replace(exact, twins=twins, similarities=similarities)


def links_in(data: Dataset, *, near: bool) -> Iterator[tuple[Indices, Indices]]:
    """Yield pairs of copies, by their positions. Not only first twins, which would miss some."""
    digests = digests_of(data, near=near)
    twins = digests.twins()
    yield np.flatnonzero(twins >= 0), twins[twins >= 0]
    if near:
        check_near((data, digests))
        distinct, prints = np.flatnonzero(twins < 0), digests.fingerprints
        for rows, columns, values in similar(prints, distinct, prints, distinct):
            in_rows, in_columns = np.nonzero(values)
            yield rows[in_rows], columns[in_columns]
