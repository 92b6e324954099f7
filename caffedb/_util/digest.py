"""Short names for plain data. Journals, sidecars and loader states store them."""

from xxhash import xxh3_64


def digest_of(description: object) -> str:
    """Of numbers, strings, bytes and ranges, and tuples, lists and dicts of them.

    Never pass an object of ours: renaming it would change the digest.
    """
    return xxh3_64(ascii(description).encode()).hexdigest()
