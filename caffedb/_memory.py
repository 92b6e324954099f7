"""Keeping the allocator from undoing the work of each batch."""

from functools import cache

import numpy as np


@cache
def keep_freed_memory() -> None:
    """Without this, a loop over batches spends over half its time in page faults.

    glibc gives freed memory back to the system once there is twice as much as the largest block
    that was ever freed, up to 32 MB. This block is never touched, so it costs nothing.
    """
    np.empty(30 << 20, np.uint8)
