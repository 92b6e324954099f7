"""Paths for the images of a table or a database, whose own names may be anything or nothing."""

from collections import Counter
from collections.abc import Iterable


def row_names(given: Iterable[str | None]) -> list[str]:
    """Each is relative and plain. One that is absent or repeated gets the number of its row."""
    names = [_plain(name or "") for name in given]
    counts = Counter(names)
    for row, name in enumerate(names):
        if not name or counts[name] > 1:
            unique = f"row-{row}/{name}".rstrip("/")
            while unique in counts:
                unique = f"row-{row}/{unique}"
            names[row] = unique
    return names


def _plain(name: str) -> str:
    parts = name.replace("\0", "_").split("/")
    plain = "/".join(part for part in parts if part not in ("", ".", ".."))
    return name if plain == name else plain  # Millions of names are then not held twice.
