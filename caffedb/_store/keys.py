"""The keys that Caffe's converters give."""

import re
from collections.abc import Sequence

KEY_DIGITS = 8
MAX_KEY_BYTES = 511


_NUMBER = re.compile(rb"\A(\d+\Z|\d{8,}_)")
_ENDINGS = [b"%03d" % number for number in range(1000)]


def numbered_keys(numbers: Sequence[int], digits: int) -> list[bytes]:
    """For ascending numbers."""
    if len(numbers) < 32 or numbers[-1] - numbers[0] >= len(numbers):
        return [b"%0*d" % (digits, number) for number in numbers]
    # Without gaps, a thousand keys share their start, and joining is quicker than formatting.
    keys: list[bytes] = []
    for thousand in range(numbers[0] // 1000, numbers[-1] // 1000 + 1):
        endings = _ENDINGS[max(numbers[0] - thousand * 1000, 0) : numbers[-1] + 1 - thousand * 1000]
        start = b" %0*d" % (digits - 3, thousand)
        keys += (start + start.join(endings)).split()
    return keys


def name_in_key(key: bytes) -> bytes:
    """What is left of a key without the number that a converter gave it."""
    return _NUMBER.sub(b"", key)
