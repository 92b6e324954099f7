"""What is to be built."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from caffedb._options import MAX_SEED, check_whole
from caffedb._staging import real_path
from caffedb.errors import DataError
from caffedb.sources._source import Source

if TYPE_CHECKING:
    from caffedb._arrays import Indices


@dataclass(frozen=True)
class Job:
    source: Source
    path: Path
    _: KW_ONLY
    shuffle: bool = False
    seed: int = 0
    limit: int | None = None
    mean_out: Path | None = None
    overwrite: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.source, Source):
            raise TypeError(f"build takes one of caffedb.sources, not {type(self.source).__name__}")
        check_whole("seed", self.seed, most=MAX_SEED)
        if self.limit is not None:
            check_whole("limit", self.limit, least=1)
        if not len(self.source):
            raise DataError(f"{self.source.about.name} has no images, so there is nothing to build")

    @property
    def count(self) -> int:
        return min(len(self.source), self.limit or len(self.source))

    @property
    def key_digits(self) -> int:
        """The source's, or as many more as it takes for the keys to sort as numbers."""
        return max(self.source.about.key_digits, len(str(self.count - 1)))

    @property
    def inner_mean(self) -> str | None:
        """The mean's name, if it goes in the database's own directory."""
        if self.mean_out and real_path(self.mean_out).parent == real_path(self.path):
            return self.mean_out.name
        return None

    def order(self) -> "range | Indices":
        """The position in the source of each record to be written."""
        if not self.shuffle:
            return range(self.count)
        from caffedb._loading.order import permutation

        return permutation(len(self.source), self.seed)[: self.count]
