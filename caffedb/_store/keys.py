"""The keys that Caffe's converters give."""

import re
from collections.abc import Iterable

KEY_DIGITS = 8
MAX_KEY_BYTES = 511

_NUMBER = re.compile(rb"\A(\d+\Z|\d{8,}_)")


def numbered_keys(numbers: Iterable[int], digits: int) -> list[bytes]:
    pattern = b"%%0%dd" % digits
    return [pattern % number for number in numbers]


def name_in_key(key: bytes) -> bytes:
    """What is left of a key without the number that a converter gave it."""
    return _NUMBER.sub(b"", key)


def named_key(number: bytes, name: bytes) -> bytes:
    room = MAX_KEY_BYTES - len(number) - 1
    if len(name) > room:
        # The end of a path tells the most. The cut must not fall inside a UTF-8 character.
        name = name[-room:].lstrip(bytes(range(0x80, 0xC0)))
    return b"%b_%b" % (number, name) if name else number
