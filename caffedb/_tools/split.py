"""Divide a database into a training set and a validation set."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.opening import whole_dataset_of
from caffedb._dataset.targets import check_can_be_written, counts_in_each
from caffedb._format.arrays import Array, Indices
from caffedb._loading.order import permutation
from caffedb._options import with_options
from caffedb._options.building import BuildOptions
from caffedb._options.tools import SplitOptions
from caffedb._schema import infer_kind
from caffedb._schema.classes import Names, composed
from caffedb._store.scan import all_labels
from caffedb._tools.duplicates import duplicate_pairs
from caffedb._util.files import StrPath
from caffedb._util.wording import counted, option, quoted, shape_text, some_of, warn
from caffedb.builder._job import plan_job
from caffedb.builder._run import Report, run
from caffedb.errors import DataError, UsageError
from caffedb.reader import Database
from caffedb.sources._database_source import DatabaseSource

_EXTENSION = re.compile(r"\.[A-Za-z]{3,4}\Z")
_MOST_EXCHANGED = 1000
"""The most groups to improve by exchanges. Among more, dealing them in turn comes close."""
_MOST_EXCHANGES, _MOST_STARTS = 200, 32


@with_options(SplitOptions)
def split(
    database: Database, train: StrPath, val: StrPath, options: SplitOptions
) -> tuple[Report, Report]:
    """Divide a database into a training set and a validation set, and return their reports.

    database: the records to divide. It is not changed.
    train, val: the folders of the two new databases.

    Both sets keep their keys and their order, and equal images stay in one set. All the outputs
    appear together. With groups or folds, each class has its share as nearly as the groups allow,
    and a class that one set lacks gets a warning. Without folds, training keeps some of each class,
    unless it has too few records for that, or no group would be left for validation.
    """
    return write_split(database, train, val, options)[0]


def write_split(
    database: Database, train: StrPath, val: StrPath, options: SplitOptions
) -> tuple[tuple[Report, Report], dict[str, float] | None]:
    """Return the two reports, and with groups or folds the share of each class that `val` has."""
    data = whole_dataset_of(
        database,
        options.targets,
        no_targets=options.no_targets,
        required=True,
        stored_order=options.stored_order,
    )
    check_can_be_written(data)
    if not options.labels_out and (error := DatabaseSource(data).needs_labels_out):
        raise error  # Before the images are compared.
    in_val, shares = _choose_validation(data, options)
    jobs = [
        plan_job(
            DatabaseSource(data.subset(np.flatnonzero(chosen))),
            Path(path),
            BuildOptions(labels_out=labels_out, overwrite=options.overwrite),
        )
        for chosen, path, labels_out in zip(
            (~in_val, in_val), (train, val), options.labels_out or (None, None), strict=True
        )
    ]
    train_report, val_report = run(jobs, options.progress)
    for path, empty_share in ((train, 1), (val, 0)):
        if lacking := [name for name, share in (shares or {}).items() if share == empty_share]:
            warn(
                f"{path} has nothing of the class {some_of(lacking)}, which has too few records or "
                "groups for this split"
            )
    return (train_report, val_report), shares


def _choose_validation(
    data: Dataset, options: SplitOptions
) -> tuple[Array, dict[str, float] | None]:
    """Return a mask of the validation set, and with groups or folds each class's share in it."""
    count, fraction, folds = len(data), options.val_fraction or 0.1, options.folds
    stated = _stated_groups(data, options)
    groups = _join_copies(data, stated, options.near)
    if groups is None and folds is None:
        if not 0 < round(fraction * count) < count:
            raise DataError(
                f"{data.name}: {option('val_fraction', fraction)} of its {count:,} records "
                "would leave one of the sets empty"
            )
        return _stratified_sample(all_labels(data.records), fraction, options.seed), None
    _check_enough_groups(data, groups, stated, options)
    members, names = _memberships(data)
    if folds and groups is None and np.array_equal(members.records, np.arange(count)):
        parts = np.empty(count, np.int64)
        parts[_shuffle_within_labels(members.classes, options.seed)] = np.arange(count) % folds
    else:
        sizes = np.full(folds, 1 / folds) if folds else np.array([fraction, 1 - fraction])
        groups = np.arange(count, dtype=np.int64) if groups is None else groups
        parts = _assign_groups(groups, members, sizes, options.seed, protects_training=not folds)
    in_val = parts == (options.fold or 0)
    classes, places = np.unique(members.classes, return_inverse=True)
    shares = np.bincount(places, in_val[members.records]) / np.bincount(places)
    titles = (quoted(names[n]) if 0 <= n < len(names) else str(n) for n in classes.tolist())
    return in_val, dict(zip(titles, shares.tolist(), strict=True))


@dataclass(frozen=True)
class _Memberships:
    """Memberships pair records with classes. A record with boxes or a mask may have any number."""

    records: Indices
    classes: Indices


def _memberships(data: Dataset) -> tuple[_Memberships, Names]:
    """Return the labels, or where those are all the same, the classes that the targets show."""
    labels = all_labels(data.records)
    if (labels != labels[0]).any() or not data.shows_classes:
        return _Memberships(np.arange(len(data)), labels), data.schema.names_of_labels or ()
    ignored = data.kind.ignore_label
    pairs = (
        (position, number)
        for position, counts in enumerate(counts_in_each(data))
        for number in counts
        if number != ignored
    )
    flat = np.fromiter(chain.from_iterable(pairs), np.int64)
    return _Memberships(flat[::2], flat[1::2]), data.target_half.schema.names or ()


# Finding the groups, which are numbered from 0. None stands for each record being alone.


def _stated_groups(data: Dataset, options: SplitOptions) -> Indices | None:
    if options.group is not None:
        values: Sequence[Any] = _match_names(data, options.group)
    elif options.groups is not None:
        if (array := np.asarray(options.groups)).shape != (len(data),):
            raise UsageError(
                f"groups needs a value for each of the {len(data):,} records, but it is "
                f"{shape_text(array.shape)}"
            )
        values = array.tolist()
        for position, value in enumerate(values):
            if value is None or value != value:
                raise DataError(f"groups has no value at position {position}; give each a group")
    else:
        return None
    numbers: dict[object, int] = {}
    return np.fromiter((numbers.setdefault(value, len(numbers)) for value in values), np.int64)


def _match_names(data: Dataset, group: str | re.Pattern[str]) -> list[tuple[str, ...]]:
    """Return what the pattern matches in each record's file name."""
    pattern, flags = (group, 0) if isinstance(group, str) else (group.pattern, group.flags)
    try:
        search = re.compile(composed(pattern), flags).search
    except re.error as error:
        raise UsageError(
            f"{option('group', pattern)} is no regular expression, such as 'patient\\d+' ({error})"
        ) from None
    matches, takes_extensions = [], True
    names = chain.from_iterable(map(data.records.names, data.records.pieces()))
    for position, name in enumerate(names):
        match = search(composed(name.decode(errors="surrogateescape")))
        parts = (match.groups() or (match[0],)) if match else ()
        if not name:
            raise DataError(
                f"{data.records.place(position)}: its key has no file name for {option('group')} "
                "to match; in Python, split takes a group for each record as `groups`"
            )
        if not any(parts):
            raise DataError(
                f"{data.records.place(position)}: its name {quoted(name)} does not match "
                f"{option('group', pattern)}; change the pattern, or leave the record out with "
                "`caffedb copy --without`"
            )
        matches.append(parts)
        takes_extensions &= any(_EXTENSION.search(part or "") for part in parts)
    # A match that includes the extension groups only namesakes, of which there may be a few.
    alone = list(Counter(matches).values()).count(1)
    if len(matches) > 1 and (
        alone == len(matches) or (takes_extensions and 2 * alone > len(matches))
    ):
        raise DataError(
            f"{data.name}: {alone:,} of its {len(matches):,} names have a match of "
            f"{option('group')} that no other has, so they would not stay "
            f"together{_pattern_advice()}"
        )
    return matches


def _pattern_advice() -> str:
    return (
        f"; {option('group')} is a regular expression, such as 'patient\\d+', and if it has "
        "parentheses, only what they match counts"
    )


def _join_copies(data: Dataset, stated: Indices | None, near: bool) -> Indices | None:
    """Merge the groups that hold copies of one image."""
    holds_images = (
        not data.schema.target.has_label_database and infer_kind(data.profile.form()).is_picture
    )
    if not (holds_images or near):
        return stated
    groups = np.arange(len(data), dtype=np.int64) if stated is None else stated
    roots = np.arange(groups.max(initial=-1) + 1)

    def find_roots(members: Indices) -> Indices:
        while ((parents := roots[members]) != (higher := roots[parents])).any():
            roots[members] = higher
        return parents

    for first, second in duplicate_pairs(data, near=near):
        ends = np.stack([groups[first], groups[second]])
        while ends.size:  # Where several links leave one group, a round makes only one of them.
            ends = find_roots(ends)
            ends = np.sort(ends[:, ends[0] != ends[1]], axis=0)
            np.minimum.at(roots, ends[1], ends[0])
    joined = np.unique(find_roots(np.arange(len(roots))), return_inverse=True)[1][groups]
    return stated if np.array_equal(joined, groups) else joined


def _check_enough_groups(
    data: Dataset, groups: Indices | None, stated: Indices | None, options: SplitOptions
) -> None:
    count = len(data) if groups is None else int(groups.max(initial=-1)) + 1
    if count >= (needed := options.folds or 2):
        return
    cause = _pattern_advice() if options.group else ""
    if groups is not stated:
        cause = f", as {'similar' if options.near else 'equal'} images stay together"
    what = counted(count, "record" if groups is None else "group")
    raise DataError(f"{data.name} has {what}, too few for {needed} parts{cause}")


# Dealing records to parts, so that each class has the parts' shares too.


def _stratified_sample(labels: Indices, fraction: float, seed: int) -> Array:
    """Return a mask of this fraction of each label's records."""
    grouped = _shuffle_within_labels(labels, seed)
    _, starts, counts = np.unique(labels[grouped], return_index=True, return_counts=True)
    places = np.arange(len(labels)) - np.repeat(starts, counts)
    sizes, lots = np.repeat(counts, counts), np.repeat(permutation(len(counts), seed), counts)
    # The label that is furthest below its share gives the next record, and chance settles a tie.
    # A label's last record goes after all others, since that leaves it nothing to train on.
    priority = np.lexsort((lots, places - sizes * fraction, places + 1 == sizes))
    chosen = np.zeros(len(labels), bool)
    chosen[grouped[priority[: round(fraction * len(labels))]]] = True
    return chosen


def _shuffle_within_labels(labels: Indices, seed: int) -> Indices:
    shuffled = permutation(len(labels), seed)
    return shuffled[np.argsort(labels[shuffled], kind="stable")]


def _assign_groups(
    groups: Indices, members: _Memberships, shares: Array, seed: int, *, protects_training: bool
) -> Indices:
    """Return each record's part. There is at least one group for each part.

    It makes chi-squared small: the sum, over the parts and the classes, of the squared difference
    between the count and the wanted count, divided by the latter. All records are one more class.
    If it `protects_training`, part 0 gets all of a class only as a last resort.
    """
    _, classes = np.unique(members.classes, return_inverse=True)
    width = int(classes.max(initial=-1)) + 2
    codes = np.concatenate([groups[members.records] * width + classes + 1, groups * width])
    codes, counts = np.unique(codes, return_counts=True)
    owners, columns = np.divmod(codes, width)
    weights = counts / np.sqrt(np.bincount(columns, counts)[columns])
    sizes = np.bincount(groups)
    penalties = np.zeros((len(sizes), len(shares)))

    def assign() -> Indices:
        parts = _deal(owners, columns, weights, sizes, shares, penalties, seed)
        if len(parts) > _MOST_EXCHANGED:
            return parts
        table = np.zeros((len(parts), width))
        table[owners, columns] = weights
        return _improve(parts, table @ table.T, shares, penalties, seed)

    if not protects_training:
        return assign()[groups]
    penalty = counts.sum() / shares.min()  # No sum of squares reaches this.
    is_whole_class = np.bincount(columns)[columns] == 1
    penalties[:, 0] = 2 * penalty * np.bincount(owners, counts * is_whole_class)
    while True:
        parts = assign()
        is_untrained = np.bincount(columns, parts[owners] != 0)[columns] == 0
        entries = np.flatnonzero(is_untrained & (penalties[owners, 0] == 0))
        if not len(entries):
            return parts[groups]
        # The next try keeps the smallest group of each such class for training.
        entries = entries[np.argsort(sizes[owners[entries]], kind="stable")]
        firsts = np.unique(columns[entries], return_index=True)[1]
        penalties[owners[entries[firsts]], 0] = penalty


def _improve(
    parts: Indices, products: Array, shares: Array, penalties: Array, seed: int
) -> Indices:
    """Return the best parts that exchanges of groups reach."""

    def cost(parts: Indices) -> float:
        squares = (products * (parts[:, None] == parts) / shares[parts]).sum()
        return float(round(squares + penalties[np.arange(len(parts)), parts].sum(), 6))

    # A few groups can get stuck far from the best, but are quick to try from other starts.
    tries = range(min(_MOST_STARTS, _MOST_EXCHANGED // len(parts)) - 1)
    starts = [parts, *(parts[permutation(len(parts), seed ^ number)] for number in tries)]
    return min((_exchange(products, start, shares, penalties) for start in starts), key=cost)


def _deal(
    owners: Indices,
    columns: Indices,
    weights: Array,
    sizes: Indices,
    shares: Array,
    penalties: Array,
    seed: int,
) -> Indices:
    """Put each group where it does least harm. Small ones come last, to make up for the rest."""
    order = permutation(len(sizes), seed)
    order = order[np.argsort(-np.frexp(sizes[order])[1], kind="stable")]
    starts = np.searchsorted(owners, np.arange(len(sizes) + 1)).tolist()
    held, parts = np.zeros((columns.max() + 1, len(shares))), np.empty(len(sizes), np.int64)
    empty = list(range(len(shares)))
    for done, group in enumerate(order.tolist()):
        entries = slice(starts[group], starts[group + 1])
        rows, amounts = columns[entries], weights[entries]
        harm = (2 * amounts @ held[rows] + amounts @ amounts) / shares + penalties[group]
        parts[group] = part = empty[0] if len(empty) == len(sizes) - done else int(harm.argmin())
        held[rows, part] += amounts
        if part in empty:
            empty.remove(part)
    return parts


def _exchange(products: Array, parts: Indices, shares: Array, penalties: Array) -> Indices:
    """Exchange the two groups that gain most, again and again.

    Each part has an empty group too, with which an exchange is a move.
    """
    count, numbers = len(parts), np.arange(len(shares))
    products, parts = np.pad(products, (0, len(shares))), np.concatenate([parts, numbers])
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    for _ in range(_MOST_EXCHANGES):
        pulls = products @ (parts[:, None] == numbers) / shares
        pulls[:count] += penalties / 2
        half = 2 * (pulls[:, parts] - pulls[np.arange(len(parts)), parts][:, None])
        half += distances / shares[parts]
        change = np.where(parts[:, None] == parts, 0, half + half.T)
        is_last = np.bincount(parts[:count])[parts[:count]] == 1
        change[:count, count:][is_last] = 0
        first, second = np.unravel_index(change[:count].argmin(), (count, len(parts)))
        if change[first, second] > -1e-9:
            break
        parts[first], parts[second] = parts[second], parts[first if second < count else second]
    return parts[:count]
