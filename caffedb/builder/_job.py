"""A job says which records are written where, and a summary says what has come of it so far."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from caffedb._format.arrays import Shape
from caffedb._format.sums import Sums
from caffedb._options.building import BuildOptions
from caffedb._store.checksums import Checksums
from caffedb._store.directory import shard_name
from caffedb._store.sidecar import Append
from caffedb._util.files import StrPath
from caffedb._util.staging import real_path
from caffedb._util.threads import even_ranges, usable_cores
from caffedb._util.wording import option, shape_text
from caffedb.builder._sequence import RecordSequence
from caffedb.errors import DataError, UsageError
from caffedb.sources._base import Skipped, Source


@dataclass(frozen=True)
class Destination:
    """A destination says where a job writes, and in which form."""

    path: Path
    labels: Path | None
    mean: Path | None
    label_map: Path | None
    backend: str
    shards: int | None
    overwrite: bool

    @property
    def databases(self) -> list[Path]:
        return [self.path] if self.labels is None else [self.path, self.labels]

    @property
    def inner_mean(self) -> str | None:
        """The mean's name, if it goes in the database's own directory."""
        if self.mean and real_path(self.mean).parent == real_path(self.path):
            return self.mean.name
        return None

    @property
    def files(self) -> list[Path]:
        """The outputs that lie outside the databases."""
        return list(filter(None, (None if self.inner_mean else self.mean, self.label_map)))

    def shard_directories(self, database: Path) -> list[Path]:
        if self.shards is None:
            return [database]
        return [database / shard_name(number) for number in range(self.shards)]

    def resolved(self) -> "Destination":
        """Make the paths absolute, for a machine that has another working directory."""
        paths: dict[str, Any] = {
            name: real_path(path) for name, path in vars(self).items() if isinstance(path, Path)
        }
        return replace(self, **paths)


@dataclass(frozen=True)
class Job:
    """A job is a sequence of records, their destination, and the way to run the build."""

    records: RecordSequence
    out: Destination
    workers: int | None
    ray: str | None
    resume: bool
    can_resume: bool = False
    """Whether the caller has a way to resume, without which no work is kept."""
    check_size: bool = False
    """As with convert_imageset's flag, records of different shapes are an error."""
    append: Append | None = None
    """What the sidecars are to say of an append. Its files are known only at the end."""
    is_done: bool = False
    """Whether the databases are known to be in place."""

    @property
    def source(self) -> Source:
        return self.records.source

    @property
    def threads(self) -> int:
        """How many threads make records, beside the one that stores them."""
        if self.workers is None:
            return usable_cores() if self.source.uses_all_cores else 0
        return 0 if self.workers == 1 else self.workers

    @cached_property
    def spans(self) -> list[range]:
        """The numbers of each shard's records."""
        return even_ranges(len(self.records), self.out.shards or 1)

    def reopener(self, workers: int) -> "Callable[[], Job]":
        """Return a function that pickles, with which another machine can do part of the job."""
        settings = {entry.name: getattr(self, entry.name) for entry in fields(self)[1:]}
        settings |= {"out": self.out.resolved(), "workers": workers, "ray": None}
        return partial(_reopen, self.records.reopener(), **settings)


def _reopen(records: Callable[[], RecordSequence], **settings: Any) -> Job:
    return Job(records(), **settings)


def plan_job(
    source: Source, path: StrPath, options: BuildOptions, offers_resume: bool = False
) -> Job:
    """Make the job of writing `source` to `path`, and refuse it if it cannot succeed."""
    source.check_build(options)
    _check_outputs(source, options)
    seed = options.seed if options.shuffle else None
    records = RecordSequence(source, seed, options.limit, options.labels_out is not None)
    paths = options.labels_out, options.mean_out, options.labelmap_out
    labels, mean, label_map = (None if name is None else Path(name) for name in paths)
    out = Destination(
        Path(path), labels, mean, label_map, options.backend, options.shards, options.overwrite
    )
    can_resume = offers_resume and source.fingerprint is not None
    return Job(records, out, options.workers, options.ray, options.resume, can_resume)


def _check_outputs(source: Source, options: BuildOptions) -> None:
    count = min(len(source), options.limit or len(source))
    if options.shards and options.shards > count:
        raise UsageError(
            f"each shard needs a record, so {option('shards')} must be from 1 to {count}, not "
            f"{options.shards}"
        )
    if options.ray is not None:
        source.reopener()  # It raises if the source cannot be sent.
        if options.shards is None:
            raise UsageError(
                f"{option('ray')} needs {option('shards')}, since each task writes one shard"
            )
    if options.labelmap_out and not (source.schema.target.is_annotation and source.schema.names):
        raise UsageError(
            f"{option('labelmap_out')} needs boxes with class names, as {option('boxes')} gives "
            "them"
        )


@dataclass
class Summary:
    """A summary describes the records of a block, a shard or a job. Each joins the next larger."""

    done: int = 0
    """How many positions are done, skipped ones included."""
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
        """Add the summary of the records that follow, and return the warnings that are new."""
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
    """A task is one shard of a job, with that of its label database, and what they already hold."""

    number: int
    directories: list[Path]
    """The shard's folder in each of the job's databases. The other lists have the same order."""
    journal: Path
    published: list[bool]
    summary: Summary = field(default_factory=Summary)
    checksums: list[Checksums] | None = None
    is_finished: bool = False


def _mixed_shapes(job: Job, shapes: dict[Shape, str]) -> dict[str, str]:
    (first, first_place), (second, place) = shapes.items()
    finding = f"{place} is {shape_text(second)}, but {first_place} is {shape_text(first)}"
    remedy = (
        f"resize them with {option('height')} and {option('width')} (and {option('resize_mode')}), "
        "in a build from image files or in a copy"
    )
    if job.out.mean:
        raise DataError(f"{finding}, and a mean needs one shape; {remedy}")
    if job.check_size:
        raise DataError(f"{finding}, which --check_size forbids")
    if job.source.sizes_vary_on_purpose:
        return {}
    return {"shapes": f"{finding}, so they can be batched only with a crop; {remedy}"}
