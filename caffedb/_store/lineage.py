"""What the halves of a pair know of each other, beyond their keys.

Keys that are only numbers match those of any other database of that size, in any order.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from caffedb._util.digest import digest_of


@dataclass(frozen=True)
class Lineage:
    """Every copy inherits it, and it stays equal in two halves that get the same treatment."""

    origins: tuple[str, ...] = ()
    """Names each pair that records came from, in their order. "" stands for other records."""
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
    """Names a new pair by the checksums of each shard of its images."""
    return digest_of(list(checksums))


def in_a_row(parts: Sequence[Lineage]) -> Lineage:
    """Of records that follow one another."""
    origins = _trimmed(list(dict.fromkeys(own for part in parts for own in part.origins or [""])))
    numberings = _trimmed([part.numbering for part in parts]) or [""]
    framings, scalings = [part.framing for part in parts], [part.scaling for part in parts]
    return Lineage(tuple(origins), *map(_joined, (numberings, framings, scalings)))


def _joined(digests: list[str]) -> str:
    return digests[0] if len(set(digests)) == 1 else digest_of(digests)


def _trimmed(digests: list[str]) -> list[str]:
    """Records at the end of which nothing is known change no number before them."""
    while digests and not digests[-1]:
        digests.pop()
    return digests
