"""Find records with the same picture, within a database or between two."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.opening import dataset_of, with_stored_order
from caffedb._format.arrays import Array, Indices
from caffedb._image.fingerprint import similar
from caffedb._options import with_options
from caffedb._options.tools import DuplicatesOptions
from caffedb._schema.classes import composed
from caffedb._store.scan import scan
from caffedb._tools.digests import Digests, check_comparable, check_near, compute_digests
from caffedb._tools.ls import names_at
from caffedb._util.checks import Progress, check_key
from caffedb._util.wording import escaped, option, warn
from caffedb.reader import Database

_ROWS_AT_ONCE = 4096
_MOST_SIMILAR = 0.999
"""The greatest similarity of near copies, so that 1 stands for equal pixels."""


@with_options(DuplicatesOptions)
def duplicates(database: Database, options: DuplicatesOptions) -> Indices:
    """Find the records whose pixels are those of an earlier record, or of one in `other`.

    database: the records to look for.

    It returns an int64 for each record: the position of its first twin, or -1 if it has none.
    So `db[caffedb.duplicates(db) < 0]` has each image once.

    Twins have the same decoded pixels in their true colours, whatever their keys, labels, channel
    order and storage. With `near`, a record without such a twin has the first that looks the same
    when both are reduced to about 20x20 pixels. A copy that was cropped or rotated is not found.
    """
    return find_duplicates(database, options).matches


@dataclass(frozen=True)
class Duplicates:
    """This is the result of a search for the records of `data` among those of `other`."""

    data: Dataset
    other: Dataset
    digests: Digests
    matches: Indices
    """For each record, the position of its first copy in `other`, or -1."""
    similarities: Array | None = None
    """The similarity of each record to its match, if near copies were looked for."""

    def rows(self, *, is_ascii: bool) -> Iterator[tuple[list[list[str]], int]]:
        """Yield some rows of the command's output at a time, and how many have unequal labels."""
        matched = np.flatnonzero(self.matches >= 0)
        for start in range(0, len(matched), _ROWS_AT_ONCE):
            positions = matched[start : start + _ROWS_AT_ONCE]
            columns, classes = [], []
            for data, chosen in ((self.data, positions), (self.other, self.matches[positions])):
                classes.append(_classes_at(data, chosen))
                labels = [check_key(name or str(label)) for name, label in classes[-1]]
                for cells in (data.records.keys(chosen), labels):
                    columns.append([escaped(cell, is_ascii=is_ascii) for cell in cells])
            columns.append([f"{word:016x}" for word in self.digests.words[positions, 0].tolist()])
            if self.similarities is not None:
                columns.append([f"{value:.3f}" for value in self.similarities[positions].tolist()])
            yield list(map(list, zip(*columns, strict=True))), sum(map(_classes_differ, *classes))


def _classes_at(data: Dataset, positions: Indices) -> list[tuple[str, int]]:
    labels = scan(data.records, positions)[0].tolist()
    return list(zip(names_at(replace(data, targets=None), positions, labels), labels, strict=True))


def _classes_differ(first: tuple[str, int], second: tuple[str, int]) -> bool:
    """Compare by name where both have one, since two databases may number their classes apart."""
    if first[0] and second[0]:
        return composed(first[0]) != composed(second[0])
    return first[1] != second[1]


def find_duplicates(database: Database, options: DuplicatesOptions) -> Duplicates:
    databases = [database] if options.other is None else [database, options.other]
    data, *others = with_stored_order(list(map(dataset_of, databases)), options.stored_order)
    return match_records(data, others[0] if others else None, options.near, options.progress)


def match_records(
    data: Dataset, other: Dataset | None, near: bool, progress: Progress | None
) -> Duplicates:
    """Find the first copy of each record in `other`, or without that among the earlier records."""
    if other is not None:
        check_comparable(data, other)
    total = len(data) + len(other or ())

    def digest(dataset: Dataset, offset: int) -> Digests:
        report = progress and (lambda done, _: progress(offset + done, total))
        return compute_digests(dataset, report, near=near)

    ours = digest(data, 0)
    theirs = None if other is None else digest(other, len(data))
    exact = Duplicates(data, data if other is None else other, ours, ours.first_duplicates(theirs))
    if near:
        check_near((data, ours), (exact.other, theirs or ours))
        return _add_near_matches(exact, theirs)
    if data and other and theirs and ours.sizes.isdisjoint(theirs.sizes):
        warn(
            f"no image of {data.name} has the size of one in {other.name}, so there are no exact "
            f"copies; to find resized ones, give {option('near', True)}"
        )
    return exact


def _add_near_matches(exact: Duplicates, theirs: Digests | None) -> Duplicates:
    """Search for the records without an exact match. Of equal ones, only the first takes part."""
    matches, prints = exact.matches, exact.digests.fingerprints
    unmatched, similarities = np.flatnonzero(matches < 0), np.ones(len(matches), np.float32)

    def search(queries: Indices, others: Array, candidates: Indices) -> None:
        for rows, columns, values in similar(prints, queries, others, candidates):
            is_match = (values > 0) & ((columns < rows[:, None]) | (theirs is not None))
            best = np.arange(len(rows)), np.where(is_match, columns, len(others)).argmin(axis=1)
            is_first = is_match[best] & ((matches[rows] < 0) | (columns[best[1]] < matches[rows]))
            matches[rows[is_first]] = columns[best[1]][is_first]
            similarities[rows[is_first]] = values[best][is_first].clip(max=_MOST_SIMILAR)

    if theirs is not None:
        search(unmatched, theirs.fingerprints, np.flatnonzero(theirs.first_duplicates() < 0))
    else:
        search(unmatched, prints, unmatched)
        # In a crowd of copies each meets only some others, so the first few may not have met.
        firsts = np.unique(matches[matches >= 0])
        firsts = firsts[matches[firsts] < 0]
        search(firsts, prints, firsts)
    return replace(exact, matches=matches, similarities=similarities)


def duplicate_pairs(data: Dataset, *, near: bool) -> Iterator[tuple[Indices, Indices]]:
    """Yield the positions of enough pairs of copies to connect each copy with all its others."""
    digests = compute_digests(data, near=near)
    twins = digests.first_duplicates()
    yield np.flatnonzero(twins >= 0), twins[twins >= 0]
    if near:
        check_near((data, digests))
        distinct, prints = np.flatnonzero(twins < 0), digests.fingerprints
        for rows, columns, values in similar(prints, distinct, prints, distinct):
            in_rows, in_columns = np.nonzero(values)
            yield rows[in_rows], columns[in_columns]
