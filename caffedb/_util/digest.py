"""Compute the digests that journals, sidecars and loader states store."""

from xxhash import xxh3_64


def digest_of(description: object) -> str:
    """Return a digest of numbers, strings, bytes and ranges, or of containers of them.

    Never pass an object of ours: renaming it would change the digest.
    """
    return xxh3_64(ascii(description).encode()).hexdigest()
