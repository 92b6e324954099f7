"""What is to be built, in which shards, and what has come of it so far."""

from collections.abc import Callable
from copy import copy, deepcopy
from dataclasses import KW_ONLY, dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from caffedb._format.arrays import Indices, Shape
from caffedb._format.sums import Sums
from caffedb._loading.order import permutation
from caffedb._schema import Schema
from caffedb._store.checksums import Checksums
from caffedb._store.directory import MAX_SHARDS, shard_name
from caffedb._store.keys import named_key, numbered_keys
from caffedb._store.sidecar import Append
from caffedb._util.digest import digest_of
from caffedb._util.options import BACKENDS, MAX_SEED, check_choice, check_whole
from caffedb._util.staging import real_path
from caffedb._util.threads import even_ranges, ranges_of, usable_cores
from caffedb._util.wording import located, option, shape_text
from caffedb._version import __version__
from caffedb.errors import DataError, UsageError
from caffedb.sources._base import Block, Positions, Skipped, Source
from caffedb.sources._targets import label_record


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
    is_done: bool = False
    """Whether the databases are known to be in place."""
    first_key: tuple[int, int] | None = None
    """Its number and its width, for records that follow others."""

    def __post_init__(self) -> None:
        check_whole("seed", self.seed, most=MAX_SEED)
        if self.limit is not None:
            check_whole("limit", self.limit, least=1)
        if self.workers is not None:
            check_whole("workers", self.workers)
        check_choice("backend", self.backend, BACKENDS)
        if not len(self.source):
            raise DataError(f"{self.source.name} has no images, so there is nothing to build")
        source = self.source
        if source.refusal:
            raise copy(source.refusal)
        if source.incomplete and not (self.limit and self.limit <= len(source)):
            raise DataError(
                f"{source.incomplete}, or take what is there with {option('limit', len(source))}"
            )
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
                raise UsageError(
                    f"{option('ray')} needs {option('shards')}, since each task writes one shard"
                )
        if source.unfit and not self.labels_out:
            raise copy(source.unfit)  # Its traceback would keep the source's files mapped.
        if self.labels_out and not source.targets:
            why = source.lacks_targets or (
                f"a copy takes a label database as {option('targets')}; give that, or leave "
                "this out"
            )
            raise UsageError(f"{source.name} has no targets for {option('labels_out')}: {why}")
        if self.labelmap_out and not (source.schema.target.is_annotation and source.schema.names):
            raise UsageError(
                f"{option('labelmap_out')} needs boxes with class names, as {option('boxes')} "
                "gives them"
            )
        if self.shuffle:
            object.__setattr__(self, "source", source.out_of_order())

    @property
    def databases(self) -> list[Path]:
        return [self.path] if self.labels_out is None else [self.path, self.labels_out]

    @property
    def schemas(self) -> list[Schema]:
        """One for each of the databases."""
        images, targets = self.source.schema, self.source.targets
        if self.labels_out is None or targets is None:
            return [images]
        return [replace(images, kind=images.target), targets]

    @property
    def shuffle_seed(self) -> int | None:
        return int(self.seed) if self.shuffle else None

    @property
    def threads(self) -> int:
        """How many make records beside the one that stores them."""
        if self.workers is None:
            return usable_cores() if self.source.uses_all_cores else 0
        return 0 if self.workers == 1 else self.workers

    @property
    def count(self) -> int:
        return min(len(self.source), self.limit or len(self.source))

    @property
    def key_digits(self) -> int:
        """The source's, or as many more as it takes for the keys to sort as numbers."""
        return max(self.source.key_digits, len(str(self.count - 1)))

    @property
    def inner_mean(self) -> str | None:
        """The mean's name, if it goes in the database's own directory."""
        if self.mean_out and real_path(self.mean_out).parent == real_path(self.path):
            return self.mean_out.name
        return None

    @property
    def files(self) -> list[Path]:
        """The outputs that lie outside the databases."""
        return list(filter(None, (None if self.inner_mean else self.mean_out, self.labelmap_out)))

    @cached_property
    def spans(self) -> list[range]:
        """Each shard's places in the job's order."""
        return even_ranges(self.count, self.shards or 1)

    def reopener(self, **changes: Any) -> "Callable[[], Job]":
        """What to send another machine, so that it can do a part of the job."""
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        own |= {name: real_path(path) for name, path in own.items() if isinstance(path, Path)}
        own |= {"source": self.source.reopener(), "ray": None, **changes}
        return partial(_reopened, self.source.fingerprint, **own)

    def shard_directories(self, database: Path) -> list[Path]:
        if self.shards is None:
            return [database]
        return [database / shard_name(number) for number in range(self.shards)]

    def positions(self, numbers: range) -> Positions:
        """Where the source has the records at these places in the job's order."""
        if not self.shuffle:
            return numbers
        return list(self._shuffled[numbers.start : numbers.stop].tolist())

    def place(self, number: int) -> str:
        return self.source.place(self.positions(range(number, number + 1))[0])

    def records(self, numbers: range) -> Block:
        """With their keys, and any targets. `skipped` is by place in the job's order."""
        positions, (first, digits) = self.positions(numbers), self.first_key or (0, self.key_digits)
        block = self.source.records(list(positions) if self.first_key else positions)
        if block.unfit and not self.labels_out:
            raise block.unfit
        kept: range | list[int] = range(first + numbers.start, first + numbers.stop)
        if block.skipped:  # As in Caffe, a skipped record leaves a gap in the numbers.
            places = dict(zip(positions, numbers, strict=True))
            kept = [first + number for at, number in places.items() if at not in block.skipped]
            block = replace(block, skipped={places[at]: own for at, own in block.skipped.items()})
        if block.keys is None or self.shuffle or self.first_key:
            keys = numbered_keys(kept, digits)
            named = keys if block.names is None else list(map(named_key, keys, block.names))
            block = replace(block, keys=named)
        if self.labels_out and block.targets is None:
            with located(self.source.name):
                return replace(block, targets=list(map(label_record, block.values)))
        return block

    def files_version(self, numbers: range) -> int:
        pieces = ranges_of(numbers, 65536)
        return sum(self.source.files_version(self.positions(piece)) for piece in pieces)

    @cached_property
    def _shuffled(self) -> Indices:
        return permutation(len(self.source), self.seed)

    @property
    def can_resume(self) -> bool:
        return self.offers_resume and self.source.fingerprint is not None

    @property
    def settings(self) -> dict[str, object]:
        """All that decides the records, under the names that an error would use."""
        return {
            "the source or its options": self.source.fingerprint,
            "shuffle": bool(self.shuffle),
            "seed": self.shuffle_seed,
            "limit": int(self.count),
            "backend": self.backend,
            "shards": self.shards and int(self.shards),
            "mean_out": self.mean_out is not None,
            "labels_out": self.labels_out is not None,
        }

    def build_id(self, files_version: int) -> str:
        """What a sidecar records, so that a later run can tell that this very job made it."""
        schemas = [schema.description for schema in self.schemas]
        return digest_of((__version__, self.settings, schemas, files_version))


def _reopened(fingerprint: str | None, source: Callable[[], Source], **options: Any) -> Job:
    if (own := source()).fingerprint != fingerprint:
        raise DataError(
            f"{own.name} is not the same on a Ray worker as where the build began; "
            "it has changed, or is not on a shared file system"
        )
    return Job(own, **options)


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


def _mixed_shapes(job: Job, shapes: dict[Shape, str]) -> dict[str, str]:
    (first, first_place), (other, place) = shapes.items()
    finding = f"{place} is {shape_text(other)}, but {first_place} is {shape_text(first)}"
    remedy = (
        f"resize them with {option('height')} and {option('width')} (and {option('resize_mode')}), "
        "in a build from image files or in a copy"
    )
    if job.mean_out:
        raise DataError(f"{finding}, and a mean needs one shape; {remedy}")
    if job.check_size:
        raise DataError(f"{finding}, which --check_size forbids")
    if job.source.sizes_vary_on_purpose:
        return {}
    return {"shapes": f"{finding}, so they can be batched only with a crop; {remedy}"}
