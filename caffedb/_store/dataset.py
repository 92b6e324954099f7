"""Records with their schema and their targets, as a Reader serves them."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

from caffedb._format.arrays import Indices
from caffedb._format.encode import RecordKind
from caffedb._image.header import orientation_of
from caffedb._schema import CLASS, IMAGE, VECTOR, Schema, Target, infer_kind
from caffedb._schema.boxes import fault_of, turned
from caffedb._schema.label import Label
from caffedb._schema.merging import Part, join, unknown_order
from caffedb._store.records import Records
from caffedb._store.scan import SCAN_BYTES
from caffedb._store.shard import Shard
from caffedb._util.digest import digest_of
from caffedb._util.options import Progress
from caffedb._util.wording import located, placed, some_of, warn
from caffedb.datum import Boxes, parse_annotations
from caffedb.errors import DataError, UsageError

_ONE_FLOAT = RecordKind((1, 1, 1), is_float=True)


@dataclass(frozen=True, eq=False)
class Dataset:
    records: Records
    schema: Schema
    decode: str = "native"
    asked_order: str | None = None
    """The channel order that colours are converted to."""
    gives_boxes: bool = False
    """Whether each record's boxes serve as its label."""
    targets: "Dataset | None" = None
    """The records that serve as the labels of these, at the same positions."""
    stated_order: str | None = None
    """What the user says of databases that do not record their channel order."""

    @classmethod
    def of(cls, records: Records, stored_order: str | None = None) -> "Dataset":
        """`stored_order` is for the databases that record none."""
        schemas = {
            shard: _schema_of(shard, database.shards, stored_order)
            for database in records.databases
            for shard in database.shards
        }
        so_far: list[Shard] = []
        schema = Schema()
        for own, group in groupby(_filled(records), schemas.__getitem__):
            shards = list(group)
            schema = join(_part(so_far, schema), _part(shards, own)) if so_far else own
            so_far += shards
        return cls(records, schema, stated_order=stored_order)

    def __len__(self) -> int:
        return len(self.records)

    @property
    def name(self) -> str:
        return self.records.name

    @property
    def halves(self) -> list["Dataset"]:
        return [self] if self.targets is None else [self, self.targets]

    @property
    def files(self) -> list[Path]:
        """Those that no output may replace."""
        return [file for half in self.halves for file in half.records.files]

    @cached_property
    def content_digest(self) -> str:
        """Tells what is served from other data, wherever the files have been copied or moved."""
        contents = [shard.content_digest for shard in self.records.shards]
        if self.targets is not None:
            contents += ["targets", self.targets.content_digest]
        return digest_of((contents, self.records.selection_digest, self.decode, self.flips()))

    def subset(self, positions: slice | Indices) -> "Dataset":
        targets = None if self.targets is None else self.targets.subset(positions)
        return replace(self, records=self.records.subset(positions), targets=targets)

    def fully_checked(self) -> "Dataset":
        """For a job that reads all of it anyway, and so can check blocks of records."""
        targets = None if self.targets is None else self.targets.fully_checked()
        return replace(self, records=replace(self.records, checks_blocks=True), targets=targets)

    def give_warnings(self) -> None:
        for shard in self.records.shards:
            if shard.is_miscounted:
                warn(f"{shard.path}: {shard.outdated}; going on without its checksums")
            if shard.bookkeeping_warning:
                warn(shard.bookkeeping_warning)

    # Colours.

    @property
    def channel_order(self) -> str | None:
        """The order in which channels are served, if it is known or was asked for."""
        return self.asked_order or self.schema.channel_order

    @property
    def has_colour(self) -> bool:
        """Where the first record is not in colour, this looks at all the others."""
        return any(shard.colour_forms for shard in self.records.shards)

    @property
    def has_files(self) -> bool:
        """Whether any record is encoded, as far as `has_colour` looks."""
        return any(True in shard.colour_forms for shard in self.records.shards)

    @cached_property
    def stored_order(self) -> str | None:
        """None if no record is in colour. It raises if some are, and their order is unknown."""
        return self.part.channel_order()

    @property
    def served_order(self) -> str | None:
        """`channel_order`, for a job that needs to know it."""
        return self.stored_order and (self.asked_order or self.stored_order)

    def flips(self, order: str | None = None) -> bool:
        """Whether colours change places on their way to this order, or to the one asked for."""
        wanted = order or self.asked_order
        return wanted is not None and self.stored_order not in (None, wanted)

    def served_targets(self, order: str | None = None) -> "Dataset | None":
        """Pictures in colour follow their images, unless they have been asked for in an order."""
        targets, wanted = self.targets, order or self.asked_order
        if targets is None or targets.asked_order or not (wanted and self.kind.is_picture):
            return targets
        # Targets of an unknown order are in question only if their images are converted.
        is_due = (targets.schema.channel_order or self.flips(wanted)) and targets.flips(wanted)
        return replace(targets, asked_order=wanted) if is_due else targets

    def check_order(self, order: str | None = None) -> None:
        """Raises now if its colours, or its targets', cannot be served in this order."""
        self.flips(order)
        self.served_targets(order)

    def with_stored_order(self, order: str | None) -> "Dataset":
        """Raises if its sidecars say otherwise."""
        if order in (None, self.schema.channel_order):
            return self
        schema = replace(self.schema, channel_order=Dataset.of(self.records, order).stored_order)
        if schema.channel_order not in (None, order):
            raise UsageError(f"{self.name} records that it is {schema.channel_order}, not {order}")
        return replace(self, schema=schema) if schema.channel_order else self

    # Targets.

    @property
    def holder(self) -> "Dataset":
        """The half that holds the targets."""
        return self.halves[-1]

    @property
    def kind(self) -> Target:
        return self.holder.schema.target

    @cached_property
    def part(self) -> Part:
        """Of all the records behind it."""
        return _part(_filled(self.records), self.schema)

    def with_target_kind(self, kind: Target) -> "Dataset":
        """As the user says that it is, whatever was recorded or inferred."""
        if self.targets is not None:
            if not kind.has_own_database:
                raise UsageError(
                    f"{self.targets.name} holds targets, which cannot be {kind.plural}"
                )
            return replace(self, targets=self.targets.with_target_kind(kind))
        with located(self.name):
            return replace(self, schema=self._with_labels().as_kind(kind, self.part.form()))

    def as_targets(self) -> "Dataset":
        """Records that were built as images may serve as the targets of others."""
        own = replace(self, targets=None, gives_boxes=False)
        if self.schema.target.has_own_database:
            return own
        forms = {shard.path: shard.form(self.decode) for shard in self.records.shards}
        kinds = {infer_kind(form): path for path, form in forms.items() if form}
        if len(kinds) > 1 and not all(kind.is_picture for kind in kinds):
            held = " and ".join(f"{path} holds {kind.plural}" for kind, path in kinds.items())
            raise DataError(f"the kinds of the targets differ: {held}; read them apart")
        kind = next(iter(kinds)) if len(kinds) == 1 else IMAGE
        schema = self._with_labels()
        return replace(own, schema=replace(schema, kind=schema.kind and CLASS).as_kind(kind, None))

    def _with_labels(self) -> Schema:
        """The names of records that have labels other than 0 are the names of those."""
        schema = self.schema
        has_labels = not schema.kind and schema.names and any(self.part.numbers(CLASS))
        return replace(schema, kind=CLASS) if has_labels else schema

    @cached_property
    def repeats_labels(self) -> bool:
        """Whether each record is its label as one float, as `labels_out` stores classes."""
        schema, shards = self.schema, self.records.shards
        if schema.kind not in (None, VECTOR) or self.records.kinds != {_ONE_FLOAT}:
            return False
        if schema.label_names or not any(self.part.numbers(CLASS)):
            return bool(schema.label_names)
        for shard, position in ((own, n) for own in shards for n in range(own.file.count)):
            with suppress(DataError):  # A record's fault is reported when it is read.
                if (datum := shard.datum(position)).float_data != [datum.label]:
                    return False
        return True

    @property
    def holds_only_labels(self) -> bool:
        """Whether it `repeats_labels`, and says nothing more, such as a column's name."""
        return not (self.schema.kind and self.schema.names) and self.repeats_labels

    @property
    def shows_classes(self) -> bool:
        """Whether its targets have classes of their own: boxes, a mask's values, or tags."""
        return self.kind.shows_classes(self.holder.schema.names)

    @property
    def has_target_classes(self) -> bool:
        """`shows_classes`, or would once its columns have names."""
        return self.kind.shows_classes(("",)) and not self.holder.holds_only_labels

    def check_kind_is_known(self) -> None:
        """For a job that treats masks and gray images differently."""
        form = None if self.schema.kind or self.targets else self.part.form()
        kind = infer_kind(form)
        if kind.is_picture and kind.holds_classes and not any(self.part.numbers(CLASS)):
            raise DataError(
                f"{self.name} has no labels, and does not record whether it holds gray images or "
                f"{kind.plural}; say which with --target-kind class or --target-kind {kind.name}"
            )

    def counts(self, progress: Progress | None = None) -> Iterator[Counter[int]]:
        """The numbers in each record's target. This reads whole records."""
        records, kind = self.holder.records, self.kind
        for positions in records.chunks(SCAN_BYTES):
            records.expect(positions)
            for position, record in zip(positions.tolist(), records.values(positions), strict=True):
                try:
                    yield kind.count([record])
                except DataError as error:
                    raise placed(records.place(position), error) from None
            if progress:
                progress(positions.item(-1) + 1, len(records))

    def total_counts(self, progress: Progress | None = None) -> Counter[int]:
        total: Counter[int] = Counter()
        for counts in self.counts(progress):
            total.update(counts)
        return total

    def stored_boxes(self, position: int) -> Boxes | None:
        """Of a valid record. None if it is not SSD's."""
        value = bytes(self.records.value(position))
        self.records.check_one(position)
        with located(self.records.place(position)):
            boxes, without = parse_annotations(value)
        if without:
            warn(
                f"{self.name} has annotations without a box, which are left out; see `caffedb "
                "verify`"
            )
        return boxes

    def decoded_boxes(self, position: int) -> Boxes | None:
        """A decode to colour or gray sets an image upright, and so its boxes have to turn."""
        boxes = self.stored_boxes(position)
        if boxes and self.decode != "native" and (datum := self.records.datum(position)).encoded:
            with located(self.records.place(position)):
                return turned(boxes, orientation_of(datum.data))
        return boxes

    def boxes(self, position: int) -> Boxes:
        """As a label. It raises unless a model could be trained on them."""
        boxes = self.decoded_boxes(position)
        if boxes is None or (fault := fault_of(boxes)):
            cause = "it has a class label among records with boxes" if boxes is None else fault
            place = self.records.place(position)
            raise DataError(f"{place}: {cause}; `caffedb verify` names all such records")
        return boxes


def _filled(records: Records) -> Sequence[Shard]:
    return [shard for shard in records.shards if shard.file.count] or records.shards[:1]


def _schema_of(shard: Shard, siblings: Sequence[Shard], stored_order: str | None) -> Schema:
    """A shard that has lost its sidecar goes by those of the others."""
    shard = shard if shard.sidecar else next((own for own in siblings if own.sidecar), shard)
    schema = shard.schema
    if stored_order and not (shard.sidecar and schema.channel_order) and shard.colour_forms:
        return replace(schema, channel_order=stored_order)
    return schema


def _part(shards: Sequence[Shard], schema: Schema) -> Part:
    paths = (
        s.path.parent if s.sidecar and s.sidecar.shard and s.path.parent.name else s.path
        for s in shards
    )
    name = some_of(list(dict.fromkeys(paths)), 3)

    def numbers(kind: Target) -> set[int]:
        if isinstance(kind, Label):  # These need no pixel to be read.
            return {
                n for shard in shards for labels, _ in shard.outlines() for n in labels.tolist()
            }
        found: set[int] = set()
        for shard, position in ((own, n) for own in shards for n in range(own.file.count)):
            with located(shard.place(position)):
                found.update(kind.count([shard.file.value(position)]))
        return found

    def channel_order() -> str | None:
        are_encoded = {own for shard in shards for own in shard.colour_forms}
        if schema.channel_order or False not in are_encoded:
            return (schema.channel_order or "bgr") if are_encoded else None
        raise unknown_order(name)

    return Part(name, schema, shards[0].form, numbers, channel_order)
