"""Record what the halves of a pair know of each other, beyond their keys.

Keys that are only numbers match those of any other database of that size, in any order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from caffedb._util.digest import digest_of


@dataclass(frozen=True)
class Lineage:
    """Every copy inherits this history, which stays equal in two halves that are treated alike."""

    origins: tuple[str, ...] = ()
    """The name of each pair that records came from, in order. "" stands for other records."""
    numbering: str = ""
    """A digest of the steps that gave records other numbers since they were built."""
    framing: str = ""
    """A digest of the crops, paddings and turns that moved their pixels since they were built."""
    scaling: str = ""
    """A digest of the resizes since then, which keypoints do not show by a size of their own."""
    other_half: str = field(default="", compare=False)
    """The relative path of the database that was written with this one. No copy inherits it."""

    def renumbered(self, *step: object) -> "Lineage":
        return replace(self, numbering=digest_of((self.numbering, step)))

    def reframed(self, *step: object) -> "Lineage":
        return replace(self, framing=digest_of((self.framing, step)))

    def rescaled(self, *step: object) -> "Lineage":
        return replace(self, scaling=digest_of((self.scaling, step)))


def origin_of(checksums: Sequence[tuple[str, ...] | None]) -> str:
    """Name a new pair by the checksums of each shard of its images."""
    return digest_of(list(checksums))


def in_a_row(parts: Sequence[Lineage]) -> Lineage:
    """Return the lineage of these databases' records, one database after another."""
    origins = dict.fromkeys(origin for part in parts for origin in part.origins or [""])
    numbering = _joined(_trimmed([part.numbering for part in parts]) or [""])
    framing = _joined([part.framing for part in parts])
    scaling = _joined([part.scaling for part in parts])
    return Lineage(tuple(_trimmed(list(origins))), numbering, framing, scaling)


def _joined(digests: list[str]) -> str:
    return digests[0] if len(set(digests)) == 1 else digest_of(digests)


def _trimmed(digests: list[str]) -> list[str]:
    """Drop the empty digests at the end, since those records change no number before them."""
    while digests and not digests[-1]:
        digests.pop()
    return digests
