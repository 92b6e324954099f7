"""Records with their schema and their targets, as a Reader serves them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import groupby
from pathlib import Path

from caffedb._format.arrays import Indices
from caffedb._format.encode import RecordKind
from caffedb._image import codec
from caffedb._schema import BOXES, Schema, Target
from caffedb._schema.label import Label
from caffedb._schema.mask import spread
from caffedb._schema.merging import Part, join, unknown_order
from caffedb._store.directory import input_files
from caffedb._store.pairing import other_half
from caffedb._store.records import Records
from caffedb._store.shard import Shard
from caffedb._util.wording import located, some_of
from caffedb.datum import is_annotated, parse_boxes, parse_datum
from caffedb.errors import DataError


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

    @classmethod
    def of(cls, records: Records, stored_order: str | None = None) -> "Dataset":
        """`stored_order` is for the databases whose order nothing tells."""
        return cls(records, schema_of(records, stored_order))

    def __reduce__(self) -> tuple[object, ...]:
        """What it has cached refers to open files."""
        return Dataset, tuple(getattr(self, field.name) for field in fields(self))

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
        """Those that no output may replace. A half that is left behind is among them."""
        paths = (path for half in self.halves for path in half.records.paths)
        others = [file for own in filter(None, map(other_half, paths)) for file in input_files(own)]
        return [file for half in self.halves for file in half.records.files] + others

    @cached_property
    def content_digest(self) -> str:
        """Tells what is served from other data, wherever the files have been copied or moved."""
        others = () if self.targets is None else ("targets", self.targets.content_digest)
        return self.records.digest(*others, decode=self.decode, flips=self.flips())

    def subset(self, positions: slice | Indices) -> "Dataset":
        targets = None if self.targets is None else self.targets.subset(positions)
        return replace(self, records=self.records.subset(positions), targets=targets)

    def fully_checked(self) -> "Dataset":
        """For a job that reads all of it anyway, and so can check blocks of records."""
        targets = None if self.targets is None else self.targets.fully_checked()
        return replace(self, records=replace(self.records, checks_blocks=True), targets=targets)

    def damage(self, positions: Indices) -> dict[int, str]:
        """By position, why a record or its target fails its checksum or cannot be decoded."""
        causes = {}
        for half in reversed(self.halves):
            faults, stored = half.records.damage(positions), half.records.spans(positions)
            for row, (position, record) in enumerate(zip(positions.tolist(), stored, strict=True)):
                try:
                    if row in faults:
                        place = f"{half.records.place(position)}: "
                        raise DataError(str(faults[row]).removeprefix(place).partition(";")[0])
                    check_decodes(record)
                except DataError as error:
                    whose = "" if half is self else f"its target, {half.records.place(position)}: "
                    causes[position] = f"{whose}{error}"
        return dict(sorted(causes.items()))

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
        # Three channels may as well be heat maps or normals, which no conversion may touch.
        if targets.schema.channel_order or targets.has_files:
            return replace(targets, asked_order=wanted) if targets.flips(wanted) else targets
        if self.flips(wanted) and targets.has_colour:
            raise DataError(
                f"{targets.name} does not record whether its three channels are colours, which "
                "would have to be converted with the images; open it as a Reader with "
                "stored_order=, or record that with `caffedb copy --stored-order`: their own order "
                f"if they are colours, and {wanted} to leave them as they are"
            )
        return targets

    def check_order(self, order: str | None = None) -> None:
        """Raises now if its colours, or its targets', cannot be served in this order."""
        self.flips(order)
        self.served_targets(order)

    def with_stored_order(self, order: str | None, *, overrules: bool = False) -> "Dataset":
        """As in `schema_of`. It says nothing of the targets."""
        if order is None or (self.schema.channel_order and not overrules):
            return self
        settled = schema_of(self.records, order, overrules=overrules).channel_order
        return replace(self, schema=replace(self.schema, channel_order=settled))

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
        return part_of(self.records.filled_shards, self.schema)

    @property
    def shows_classes(self) -> bool:
        """Whether its targets have classes of their own: boxes, a mask's values, or tags."""
        return self.kind.shows_classes(self.holder.schema.names)


def check_decodes(record: bytes) -> None:
    if (datum := parse_datum(record)).encoded:
        codec.decode(datum.data, "native")
    parse_boxes(record)


_CIFAR = RecordKind((3, 32, 32), is_float=False)


def schema_of(records: Records, stored_order: str | None, *, overrules: bool = False) -> Schema:
    """Raises unless all its shards can be read as one.

    `stored_order` is for those whose order nothing tells, or if it `overrules`, that record none.
    """
    schemas = {}
    for database in records.databases:
        # A shard that has lost its sidecar goes by those of the others.
        recorded = next((shard for shard in database.shards if shard.sidecar), None)
        for shard in database.shards:
            own = _of_shard(shard if shard.sidecar else recorded or shard, stored_order, overrules)
            schemas[shard] = database, own
    so_far, schema = list[Shard](), Schema()
    for (_, own), group in groupby(records.filled_shards, schemas.__getitem__):
        shards = list(group)
        schema = join(part_of(so_far, schema), part_of(shards, own)) if so_far else own
        so_far += shards
    return schema


def _of_shard(shard: Shard, stored_order: str | None, overrules: bool) -> Schema:
    schema = shard.sidecar.schema if shard.sidecar else Schema()
    if (
        not schema.kind
        and (shard.kind or shard.starts_encoded)
        and is_annotated(shard.file.view(0))
    ):
        schema = replace(schema, kind=BOXES)
    order = schema.channel_order if shard.sidecar else _caffes_order(shard)
    if stored_order and not schema.channel_order and shard.colour_forms:
        is_unknown = not order and False in shard.colour_forms
        order = stored_order if is_unknown or overrules else order
    return replace(schema, channel_order=order)


def _caffes_order(shard: Shard) -> str | None:
    """Caffe's converters can be told by their keys, and by whether they write `encoded`."""
    if shard.starts_encoded:
        return "bgr"
    if shard.manifest or not shard.kind or shard.kind.is_float or shard.kind.shape[0] != 3:
        return None
    if re.match(rb"\d{8}_", key := shard.file.key(0)):
        return "bgr" if shard.datum(0).HasField("encoded") else None
    is_like_cifar = shard.kind == _CIFAR and re.fullmatch(rb"\d{5}", key)
    return "rgb" if is_like_cifar and not shard.datum(0).HasField("encoded") else None


def part_of(shards: Sequence[Shard], schema: Schema) -> Part:
    name = some_of(list(dict.fromkeys(shard.database for shard in shards)), 3)

    def numbers(kind: Target) -> set[int]:
        found: set[int] = set()
        for shard in shards:
            if isinstance(kind, Label):  # These need no pixel to be read.
                found.update(*(labels.tolist() for labels, _ in shard.outlines()))
                continue
            for position in range(shard.file.count):
                with located(shard.place(position)):
                    found.update(kind.count([shard.file.value(position)]))
        return found

    def channel_order() -> str | None:
        are_encoded = {own for shard in shards for own in shard.colour_forms}
        if False in are_encoded and not schema.channel_order:
            raise unknown_order(name)
        return (schema.channel_order or "bgr") if are_encoded else None

    def sample() -> Iterator[bytes]:
        return (shard.file.value(at) for shard in shards for at in spread(shard.file.count))

    has_files = any(shard.starts_encoded for shard in shards)
    return Part(name, schema, shards[0].form, numbers, channel_order, has_files, sample)
