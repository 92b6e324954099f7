"""Make and parse the keys of Caffe's converters: a running number, and perhaps a file name."""

import re
from collections.abc import Iterable
from itertools import pairwise

from caffedb._util.wording import quoted

KEY_DIGITS = 8
MAX_KEY_BYTES = 511

_NUMBER = re.compile(rb"\d+\Z|\d{8,}(?=_)")
_ENDINGS = [b"%03d" % number for number in range(1000)]
_FIRST_NUMBER = re.compile(rb"(\D*)(\d{1,30})")


def numbered_keys(numbers: Iterable[int], digits: int) -> list[bytes]:
    if not isinstance(numbers, range) or numbers.step != 1 or len(numbers) < 32:
        return [b"%0*d" % (digits, number) for number in numbers]
    # A thousand keys share their start, and joining is quicker than formatting.
    keys: list[bytes] = []
    for thousand in range(numbers.start // 1000, numbers[-1] // 1000 + 1):
        first, start = thousand * 1000, b" %0*d" % (digits - 3, thousand)
        endings = _ENDINGS[max(numbers.start - first, 0) : numbers.stop - first]
        keys += (start + start.join(endings)).split()
    return keys


def named_key(number: bytes, name: bytes) -> bytes:
    room = MAX_KEY_BYTES - len(number) - 1
    if len(name) > room:
        # The end of a path tells the most. The cut must not fall inside a UTF-8 character.
        name = name[-room:].lstrip(bytes(range(0x80, 0xC0)))
    return b"%b_%b" % (number, name) if name else number


def number_widths(keys: Iterable[bytes]) -> set[int]:
    """Return the widths of the numbers that start the keys. A key without one gives 0."""
    return {match.end() if match else 0 for match in map(_NUMBER.match, keys)}


def running_width(first_key: bytes, widths: set[int], *, repeats: bool) -> int:
    """Return the width of a database's running number, or 0 if its keys have none.

    A date does not start with 0, numbers that someone chose vary in width, and an id `repeats`.
    """
    is_running = len(widths - {0}) == 1 and first_key.startswith(b"0") and not repeats
    return max(widths) if is_running else 0


def repeats_a_number(keys: Iterable[bytes]) -> bool:
    """Return whether two of these ascending keys start with the same number."""
    numbers = pairwise(key.partition(b"_")[0] for key in keys)
    return any(low == high and _NUMBER.match(low + b"_") for low, high in numbers)


def name_in_key(key: bytes, width: int) -> bytes:
    """Return what is left of a key without its running number."""
    return key[width + 1 :] if width and _NUMBER.match(key) else key


def unpadded_warning(keys: list[bytes]) -> str | None:
    """Return a warning if the numbers in ascending keys do not ascend, as in 1, 10, 2."""
    if len(widths := number_widths(keys)) == 1 and 0 not in widths:
        return None
    for low, high in pairwise(filter(None, map(_FIRST_NUMBER.match, keys))):
        if low[1] == high[1] and int(low[2]) > int(high[2]):
            return (
                f"the numbers in the keys are not padded, so {quoted(low.string)} is read before "
                f"{quoted(high.string)}; write them with leading zeros"
            )
    return None
