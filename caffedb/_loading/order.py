"""Which record comes when."""

import numpy as np

from caffedb._arrays import Indices


def permutation(count: int, seed: int, epoch: int = 0) -> Indices:
    """A shuffle of `range(count)` that depends on its arguments alone."""
    words = np.array([seed, epoch], "<u8").view("<u4")
    # NumPy promises never to change RandomState's stream; Generator's may differ by release.
    return np.random.RandomState(words).permutation(count).astype(np.int64, copy=False)


def as_indices(positions: "range | list[int] | Indices") -> Indices:
    if isinstance(positions, range):
        return np.arange(positions.start, positions.stop, positions.step, dtype=np.int64)
    return np.asarray(positions, np.int64)
