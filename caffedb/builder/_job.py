"""What is to be built, in which shards, and what has come of it so far."""

from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from pathlib import Path

from caffedb._format.arrays import Indices, Shape
from caffedb._format.sums import Sums
from caffedb._loading.order import permutation
from caffedb._store.directory import MAX_SHARDS, shard_name
from caffedb._store.sidecar import Append, Checksums, Sidecar
from caffedb._targets import BOXES, CLASS
from caffedb._util.digest import digest_of
from caffedb._util.options import BACKENDS, MAX_SEED, check_choice, check_whole
from caffedb._util.parallel import even_ranges, ranges_of, usable_cores
from caffedb._util.staging import real_path
from caffedb._util.wording import shape_text
from caffedb.errors import DataError, UsageError
from caffedb.sources._base import Positions, Skipped, Source, Tally

_SOURCE = "the source or its options"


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
    labelmap_out: Path | None = None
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
    append: Append | None = None
    """What the sidecars are to say of an append. Its files are known only at the end."""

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
            raise DataError(f"{self.source.info.name} has no images, so there is nothing to build")
        info, is_limited = self.source.info, self.limit and self.limit <= len(self.source)
        # An append's new records have passed this in a job of their own.
        if info.incomplete and not is_limited and not info.append_id:
            raise DataError(f"{info.incomplete}, or take what is there with --limit {info.count}")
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
        own = self.source.for_job(has_labels_out=self.labels_out is not None, shuffle=self.shuffle)
        object.__setattr__(self, "source", own)
        meaning = own.info.meaning
        if self.labelmap_out and not (meaning.kind is BOXES and meaning.class_names):
            raise UsageError("--labelmap-out needs boxes with class names, as --boxes gives them")

    @property
    def databases(self) -> list[Path]:
        return [self.path] if self.labels_out is None else [self.path, self.labels_out]

    @property
    def descriptions(self) -> list[Sidecar]:
        """What each of the databases says of itself, whatever its records turn out to be."""
        info = self.source.info
        if self.labels_out is None:
            return [Sidecar(0, info.meaning, info.channel_order)]
        images = replace(info.meaning, kind=info.meaning.kind or CLASS)
        return [
            Sidecar(0, images, info.channel_order),
            Sidecar(0, info.label_meaning, info.label_channel_order),
        ]

    @property
    def shuffle_seed(self) -> int | None:
        return int(self.seed) if self.shuffle else None

    @property
    def threads(self) -> int:
        """How many make records beside the one that stores them."""
        if self.workers is None:
            return usable_cores() if self.source.info.uses_all_cores else 0
        return 0 if self.workers == 1 else self.workers

    @property
    def count(self) -> int:
        return min(len(self.source), self.limit or len(self.source))

    @property
    def key_digits(self) -> int:
        """The source's, or as many more as it takes for the keys to sort as numbers."""
        return max(self.source.info.key_digits, len(str(self.count - 1)))

    @property
    def inner_mean(self) -> str | None:
        """The mean's name, if it goes in the database's own directory."""
        if self.mean_out and real_path(self.mean_out).parent == real_path(self.path):
            return self.mean_out.name
        return None

    @cached_property
    def spans(self) -> list[range]:
        """Each shard's places in the job's order."""
        return even_ranges(self.count, self.shards or 1)

    def shard_directories(self, database: Path) -> list[Path]:
        if self.shards is None:
            return [database]
        return [database / shard_name(number) for number in range(self.shards)]

    def positions(self, numbers: range) -> Positions:
        """Where the source has the records at these places in the job's order."""
        if not self.shuffle:
            return numbers
        return list(self._shuffled[numbers.start : numbers.stop].tolist())

    def files_version(self, numbers: range) -> int:
        pieces = ranges_of(numbers, 65536)
        return sum(self.source.files_version(self.positions(piece)) for piece in pieces)

    @cached_property
    def _shuffled(self) -> Indices:
        return permutation(len(self.source), self.seed)

    @property
    def can_resume(self) -> bool:
        return self.offers_resume and self.source.info.version is not None

    @property
    def settings(self) -> dict[str, object]:
        """All that decides the outputs, under the names that an error would use.

        Journals and sidecars hold this, so a new option belongs here only where it is used.
        """
        return {
            _SOURCE: self.source.info.version,
            "--shuffle": bool(self.shuffle),
            "--seed": self.shuffle_seed,
            "--limit": int(self.count),
            "--backend": self.backend,
            "--shards": self.shards and int(self.shards),
            "--mean-out": self.mean_out is not None,
            "--labels-out": self.labels_out is not None,
        }

    @property
    def accepted_settings(self) -> list[dict[str, object]]:
        """The settings, and how an earlier release may have written the same ones."""
        older = self.source.info.older_version
        return [self.settings, *([self.settings | {_SOURCE: older}] if older else [])]

    def build_id(self, files_version: int, settings: dict[str, object] | None = None) -> str:
        """What a sidecar records, so that `resume` can tell that this very job made it."""
        appended = f"+{self.source.info.append_id}" if self.source.info.append_id else ""
        return f"{digest_of(settings or self.settings)}-{digest_of(files_version)}{appended}"


@dataclass
class Summary:
    """What a build has met so far.

    Of a block, a shard or a whole job. Each is merged, in order, into the next larger.
    """

    done: int = 0
    """Positions, skipped ones included."""
    count: int = 0
    files_version: int = 0
    """The sum of `Source.files_version` over the positions."""
    skipped: list[Skipped] = field(default_factory=list)
    warnings: dict[str, str] = field(default_factory=dict)
    """Warnings by their kind."""
    shapes: dict[Shape, str] = field(default_factory=dict)
    """Where shapes first occur. Two are enough to know that they are mixed."""
    sums: Sums | None = None
    tallies: list[Tally] = field(default_factory=list)

    def merge(self, later: "Summary", job: Job) -> dict[str, str]:
        """Returns the warnings that are new."""
        warnings = dict(later.warnings)
        for shape, place in later.shapes.items():
            if len(self.shapes) < 2 and shape not in self.shapes:
                self.shapes[shape] = place
                if len(self.shapes) == 2:
                    warnings |= _mixed_shapes(job, self.shapes)
        if self.sums is None:
            self.sums = deepcopy(later.sums)  # What arrives from Ray is read-only.
        elif later.sums is not None:
            self.sums.merge(later.sums)
        self.done += later.done
        self.count += later.count
        self.files_version += later.files_version
        self.skipped += later.skipped
        self.tallies = _added_up([*self.tallies, *later.tallies])
        new = {kind: note for kind, note in warnings.items() if kind not in self.warnings}
        self.warnings |= new
        return new


@dataclass(frozen=True)
class ShardTask:
    """One plain database of a job, with its label database, and what they already hold."""

    number: int
    directories: list[Path]
    """One for each of the job's databases, as are `published` and `checksums`."""
    journal: Path
    published: list[bool]
    summary: Summary = field(default_factory=Summary)
    checksums: list[Checksums] | None = None
    is_finished: bool = False


def _added_up(tallies: list[Tally]) -> list[Tally]:
    """One for each text, with its first example."""
    totals: dict[str, Tally] = {}
    for tally in tallies:
        first = totals.get(tally.text, tally._replace(number=0))
        totals[tally.text] = first._replace(number=first.number + tally.number)
    return list(totals.values())


def _mixed_shapes(job: Job, shapes: dict[Shape, str]) -> dict[str, str]:
    (first, first_place), (other, place) = shapes.items()
    finding = f"{place} is {shape_text(other)}, but {first_place} is {shape_text(first)}"
    remedy = (
        "`caffedb build images` and `copy` resize with --height and --width (and --resize-mode)"
    )
    if job.mean_out:
        raise DataError(f"{finding}, and a mean needs one shape; {remedy}")
    if job.check_size:
        raise DataError(f"{finding}, which --check_size forbids")
    if job.source.info.sizes_vary_on_purpose:
        return {}
    return {"shapes": f"{finding}, so they can be batched only with a crop; {remedy}"}
