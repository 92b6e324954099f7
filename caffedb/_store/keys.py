"""The keys that Caffe's converters give."""

from collections.abc import Iterable

KEY_DIGITS = 8
MAX_KEY_BYTES = 511


def numbered_keys(numbers: Iterable[int], digits: int) -> list[bytes]:
    pattern = b"%%0%dd" % digits
    return [pattern % number for number in numbers]
