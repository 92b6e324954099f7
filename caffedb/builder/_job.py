"""What is to be built."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from caffedb._digest import digest_of
from caffedb._options import BACKENDS, MAX_SEED, check_choice, check_whole
from caffedb._parallel import even_ranges, usable_cores
from caffedb._staging import real_path
from caffedb._store.directory import MAX_SHARDS, shard_name
from caffedb.errors import DataError, UsageError
from caffedb.sources._source import Positions, Source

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
    labels_out: Path | None = None
    overwrite: bool = False
    resume: bool = False
    workers: int | None = None
    backend: str = "lmdb"
    shards: int | None = None
    ray: str | None = None
    check_size: bool = False
    """convert_imageset's flag: records of different shapes are an error."""
    offers_resume: bool = False
    """Whether the caller has a way to resume, without which no work is kept."""

    def __post_init__(self) -> None:
        if not isinstance(self.source, Source):
            raise TypeError(f"build takes one of caffedb.sources, not {type(self.source).__name__}")
        check_whole("seed", self.seed, most=MAX_SEED)
        if self.limit is not None:
            check_whole("limit", self.limit, least=1)
        if self.workers is not None:
            check_whole("workers", self.workers)
        check_choice("backend", self.backend, BACKENDS)
        if not len(self.source):
            raise DataError(f"{self.source.about.name} has no images, so there is nothing to build")
        if self.shards is not None:
            check_whole("shards", self.shards, least=1, most=MAX_SHARDS)
            if self.shards > self.count:
                raise UsageError(
                    f"each shard needs a record, so shards must be from 1 to {self.count}, "
                    f"not {self.shards}"
                )
        if self.ray is not None:
            self.source.reopener()
            if self.shards is None:
                raise UsageError("--ray needs --shards, since each task writes one shard")
        self.source.check_labels(has_labels_out=self.labels_out is not None)

    @property
    def databases(self) -> list[Path]:
        return [self.path] if self.labels_out is None else [self.path, self.labels_out]

    @property
    def threads(self) -> int:
        """How many make records beside the one that stores them."""
        if self.workers is None:
            return usable_cores() if self.source.about.uses_all_cores else 0
        return 0 if self.workers == 1 else self.workers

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

    @cached_property
    def spans(self) -> list[range]:
        """Each part's places in the job's order."""
        return even_ranges(self.count, self.shards or 1)

    def part_directories(self, database: Path) -> list[Path]:
        if self.shards is None:
            return [database]
        return [database / shard_name(number) for number in range(self.shards)]

    def positions(self, numbers: range) -> Positions:
        """Where the source has the records at these places in the job's order."""
        if not self.shuffle:
            return numbers
        return list(self._shuffled[numbers.start : numbers.stop].tolist())

    @cached_property
    def _shuffled(self) -> "Indices":
        from caffedb._loading.order import permutation

        return permutation(len(self.source), self.seed)

    @property
    def can_resume(self) -> bool:
        return self.offers_resume and self.source.about.identity is not None

    @property
    def plan(self) -> dict[str, object]:
        """All that decides the outputs, under the names that an error would use."""
        return {
            "the source or its options": self.source.about.identity,
            "--shuffle": bool(self.shuffle),
            "--seed": int(self.seed) if self.shuffle else None,
            "--limit": int(self.count),
            "--backend": self.backend,
            "--shards": self.shards and int(self.shards),
            "--mean-out": self.mean_out is not None,
            "--labels-out": self.labels_out is not None,
        }

    def build_name(self, stamp: int) -> str:
        """What a sidecar records of the plan and of the input files, for `resume` to know it by."""
        return f"{digest_of(self.plan)}-{digest_of(stamp)}"
