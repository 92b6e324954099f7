"""How many leading rows of images and labels were written.

HDF5 gives the fill value for the others, and records only which chunks have storage. So within a
chunk, and in a dataset without chunks, the sole sign is that it ends in blank rows.
"""

import math
from itertools import islice, takewhile

import numpy as np

from caffedb._format.arrays import Rows
from caffedb._util.wording import counted
from caffedb.errors import DataError
from caffedb.sources._hdf5.rows import DatasetRows

_FEWEST_BLANK_IMAGES = 2
_FEWEST_BLANK_LABELS = 20
"""Shuffled labels end in fewer of one class."""
_ROWS_COMPARED = 1000


def written_rows(
    images: Rows, images_place: str, labels: Rows, labels_place: str
) -> tuple[int, str | None]:
    """Their number, and what to say if that is not all."""
    total = count = len(images)
    incomplete = None
    for rows, place, are_labels in ((images, images_place, False), (labels, labels_place, True)):
        if not isinstance(rows, DatasetRows) or 0 in rows.shape:
            continue
        if rows.first_gap is not None and rows.first_gap < count:
            # Only the first row of the last chunk is sure to have been written.
            doubtful = islice(rows.blanks_before(rows.first_gap), rows.chunk_rows - 1)
            count = rows.first_gap - sum(takewhile(bool, doubtful))
            incomplete = (
                f"{place}: from row {count:,} on, some or all of its {counted(total, 'row')} were "
                "never written; write the rest"
            )
        elif blanks := _blank_labels(rows, count) if are_labels else _blank_images(rows):
            count -= blanks
            incomplete = (
                f"{place}: from row {count:,} of {total:,} on, it holds only {rows.fill}, as "
                "rows that were never written do; write the rest, give that array as a .npy file "
                "if it is meant so"
            )
    if incomplete and not count:
        raise DataError(incomplete)
    return count, incomplete


def _blank_images(rows: DatasetRows) -> int:
    if len(rows) <= _FEWEST_BLANK_IMAGES or not rows.ends_in_blanks(_FEWEST_BLANK_IMAGES):
        return 0
    return _unusual_blanks(rows, len(rows))


def _blank_labels(rows: DatasetRows, count: int) -> int:
    """A set may well end with its empty masks or vectors, or, if it is sorted, with class 0."""
    if math.prod(rows.shape[1:]) > 1:
        return 0
    if (blanks := _unusual_blanks(rows, count)) < _FEWEST_BLANK_LABELS:
        return 0
    before = rows[max(0, count - blanks - _ROWS_COMPARED) : count - blanks]
    is_shuffled = 4 * np.count_nonzero(before[1:] != before[:-1]) > len(before)
    return blanks if is_shuffled else 0


def _unusual_blanks(rows: DatasetRows, stop: int) -> int:
    """The blank rows that end at `stop`, unless such rows are common before them, as in masks."""
    are_blank = rows.blanks_before(stop)
    last = sum(takewhile(bool, are_blank))
    enough = (last + 1) // 2
    earlier = sum(islice(filter(None, islice(are_blank, _ROWS_COMPARED)), enough))
    return last if earlier < enough and last < stop else 0
