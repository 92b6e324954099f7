"""Short names for plain data."""

from xxhash import xxh3_64


def digest_of(description: object) -> str:
    """Of numbers, strings, bytes and ranges, and tuples, lists and dicts of them."""
    return xxh3_64(ascii(description).encode()).hexdigest()
