"""Dealing records to parts of given shares, so that each class has those shares too."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from caffedb._format.arrays import Array, Indices
from caffedb._loading.order import permutation

_MOST_EXCHANGED = 1000
"""Among more groups than this, dealing them in turn already comes close."""
_MOST_EXCHANGES, _MOST_STARTS = 200, 32


def stratified(labels: Indices, fraction: float, seed: int) -> Array:
    """A mask of this fraction of each label's records."""
    grouped = _by_label(labels, seed)
    _, starts, counts = np.unique(labels[grouped], return_index=True, return_counts=True)
    quotas = np.floor(counts * fraction).astype(np.int64)
    # What rounding down left over goes to the largest remainders; ties are settled by chance,
    # and a label is the last to get it if that would leave it nothing to train on.
    remainders = counts * fraction - quotas
    priority = np.lexsort((permutation(len(counts), seed), -remainders, quotas + 1 == counts))
    quotas[priority[: round(fraction * len(labels)) - quotas.sum()]] += 1
    chosen = np.zeros(len(labels), bool)
    chosen[grouped] = np.arange(len(labels)) < np.repeat(starts + quotas, counts)
    return chosen


def in_folds(labels: Indices, folds: int, seed: int) -> Indices:
    """Each record's fold. Their sizes differ by one at most, and so do those of each label."""
    parts = np.empty(len(labels), np.int64)
    parts[_by_label(labels, seed)] = np.arange(len(labels)) % folds
    return parts


def linked(groups: Indices, links: Iterable[tuple[Indices, Indices]]) -> Indices:
    """The groups, with those made one that hold a pair of linked positions."""
    roots = np.arange(groups.max(initial=-1) + 1)

    def roots_of(members: Indices) -> Indices:
        while ((found := roots[members]) != (higher := roots[found])).any():
            roots[members] = higher
        return found

    for first, second in links:
        ends = np.stack([groups[first], groups[second]])
        while ends.size:  # Where several links leave one group, a round makes only one of them.
            ends = roots_of(ends)
            ends = np.sort(ends[:, ends[0] != ends[1]], axis=0)
            np.minimum.at(roots, ends[1], ends[0])
    return np.unique(roots_of(np.arange(len(roots))), return_inverse=True)[1][groups]


def _by_label(labels: Indices, seed: int) -> Indices:
    shuffled = permutation(len(labels), seed)
    return shuffled[np.argsort(labels[shuffled], kind="stable")]


@dataclass(frozen=True)
class Memberships:
    """Which record is of which class. One with boxes or a mask may be of several, or of none."""

    records: Indices
    classes: Indices


def in_groups(groups: Indices, members: Memberships, shares: Array, seed: int) -> Indices:
    """Each record's part. The groups count from 0, and there is at least one for each part.

    It makes chi-squared small: the sum, over the parts and the classes, of the squared difference
    between the count and the wanted count, divided by the latter. All records are one more class.
    """
    _, classes = np.unique(members.classes, return_inverse=True)
    width = int(classes.max(initial=-1)) + 2
    codes = np.concatenate([groups[members.records] * width + classes + 1, groups * width])
    codes, counts = np.unique(codes, return_counts=True)
    owners, columns = np.divmod(codes, width)
    weights = counts / np.sqrt(np.bincount(columns, counts)[columns])
    parts = _dealt(owners, columns, weights, np.bincount(groups), shares, seed)
    if len(parts) <= _MOST_EXCHANGED:
        table = np.zeros((len(parts), width))
        table[owners, columns] = weights
        products = table @ table.T
        # A few groups can get stuck far from the best, but are quick to try from other starts.
        tries = range(min(_MOST_STARTS, _MOST_EXCHANGED // len(parts)) - 1)
        starts = [parts, *(parts[permutation(len(parts), seed ^ own)] for own in tries)]
        parts = min(
            (_exchanged(products, start, shares) for start in starts),
            key=lambda own: round((products * (own[:, None] == own) / shares[own]).sum(), 6),
        )
    return parts[groups]


def _dealt(
    owners: Indices, columns: Indices, weights: Array, sizes: Indices, shares: Array, seed: int
) -> Indices:
    """Each group goes where it does least harm. The large ones go first, so that the small ones
    can make up for them."""
    order = permutation(len(sizes), seed)
    order = order[np.argsort(-np.frexp(sizes[order])[1], kind="stable")]
    starts = np.searchsorted(owners, np.arange(len(sizes) + 1)).tolist()
    held, parts = np.zeros((columns.max() + 1, len(shares))), np.empty(len(sizes), np.int64)
    empty = list(range(len(shares)))
    for done, group in enumerate(order.tolist()):
        own = slice(starts[group], starts[group + 1])
        rows, amounts = columns[own], weights[own]
        harm = (2 * amounts @ held[rows] + amounts @ amounts) / shares
        parts[group] = part = empty[0] if len(empty) == len(sizes) - done else int(harm.argmin())
        held[rows, part] += amounts
        if part in empty:
            empty.remove(part)
    return parts


def _exchanged(products: Array, parts: Indices, shares: Array) -> Indices:
    """Exchange the two groups that gain most, again and again. Each part has an empty group too,
    with which an exchange is a move."""
    count, numbers = len(parts), np.arange(len(shares))
    products, parts = np.pad(products, (0, len(shares))), np.concatenate([parts, numbers])
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    for _ in range(_MOST_EXCHANGES):
        pulls = products @ (parts[:, None] == numbers) / shares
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
