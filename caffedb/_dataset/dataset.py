"""Define `Dataset`, and work out the schema of stored records."""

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
from caffedb._schema.merging import Profile, join, unknown_order
from caffedb._schema.target import sample_order
from caffedb._store.directory import input_files
from caffedb._store.pairing import other_half
from caffedb._store.records import Records
from caffedb._store.shard import Shard
from caffedb._util.wording import located, some_of
from caffedb.datum import is_annotated, parse_boxes, parse_datum
from caffedb.errors import DataError

_CIFAR = RecordKind((3, 32, 32), is_float=False)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A dataset holds records with their schema and their targets, as a Reader serves them."""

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
        """Read the records' schema. `stored_order` is for databases whose order is unknown."""
        return cls(records, schema_of(records, stored_order))

    def __reduce__(self) -> tuple[object, ...]:
        """Leave out the cached properties, which refer to open files."""
        return Dataset, tuple(getattr(self, field.name) for field in fields(self))

    def __len__(self) -> int:
        return len(self.records)

    @property
    def name(self) -> str:
        return self.records.name

    @property
    def halves(self) -> list["Dataset"]:
        """The dataset itself, and then that of its targets if it has any."""
        return [self] if self.targets is None else [self, self.targets]

    @property
    def files(self) -> list[Path]:
        """The files that no output may replace, with those of a half that is left behind."""
        paths = (path for half in self.halves for path in half.records.paths)
        partners = filter(None, map(other_half, paths))
        files = [file for half in self.halves for file in half.records.files]
        return files + [file for partner in partners for file in input_files(partner)]

    @cached_property
    def content_digest(self) -> str:
        """A digest of what is served, which stays when the files are copied or moved."""
        targets = () if self.targets is None else ("targets", self.targets.content_digest)
        return self.records.digest(*targets, decode=self.decode, flips=self.flips())

    def subset(self, positions: slice | Indices) -> "Dataset":
        targets = None if self.targets is None else self.targets.subset(positions)
        return replace(self, records=self.records.subset(positions), targets=targets)

    def fully_checked(self) -> "Dataset":
        """Return a dataset that checks whole blocks, for a job that reads all of it anyway."""
        targets = None if self.targets is None else self.targets.fully_checked()
        return replace(self, records=replace(self.records, checks_blocks=True), targets=targets)

    def damage(self, positions: Indices) -> dict[int, str]:
        """Return, by position, why a record or its target fails its checksum or to decode."""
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
        """Whether any record is in colour. If the first is not, this looks at all."""
        return any(shard.colour_forms for shard in self.records.shards)

    @property
    def has_files(self) -> bool:
        """Whether any record is encoded, as far as `has_colour` looks."""
        return any(True in shard.colour_forms for shard in self.records.shards)

    @cached_property
    def stored_order(self) -> str | None:
        """The order of the stored colours, or None without any. It raises if that is unknown."""
        return self.profile.channel_order()

    @property
    def served_order(self) -> str | None:
        """The order of the served colours, or None without any. It raises as `stored_order`."""
        return self.stored_order and (self.asked_order or self.stored_order)

    def flips(self, order: str | None = None) -> bool:
        """Return whether colours change places on their way to `order`, or to the one asked for."""
        wanted = order or self.asked_order
        return wanted is not None and self.stored_order not in (None, wanted)

    def served_targets(self, order: str | None = None) -> "Dataset | None":
        """Return the targets, whose colours follow the images' unless an order was asked for."""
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
        """Raise now if its colours, or its targets', cannot be served in this order."""
        self.flips(order)
        self.served_targets(order)

    def with_stored_order(self, order: str | None, *, overrules: bool = False) -> "Dataset":
        """Return the dataset with this stored order, wherever `schema_of` would apply it."""
        if order is None or (self.schema.channel_order and not overrules):
            return self
        settled = schema_of(self.records, order, overrules=overrules).channel_order
        return replace(self, schema=replace(self.schema, channel_order=settled))

    # Targets.

    @property
    def target_half(self) -> "Dataset":
        """The half that holds the targets: the label database, or else the images."""
        return self.halves[-1]

    @property
    def kind(self) -> Target:
        return self.target_half.schema.target

    @cached_property
    def profile(self) -> Profile:
        """The profile of all the stored records, also of those outside its selection."""
        return _profile_of(self.records.filled_shards, self.schema)

    @property
    def shows_classes(self) -> bool:
        """Whether its targets have classes of their own: boxes, a mask's values, or tags."""
        return self.kind.shows_classes(self.target_half.schema.names)


def check_decodes(record: bytes) -> None:
    if (datum := parse_datum(record)).encoded:
        codec.decode(datum.data, "native")
    parse_boxes(record)


# The schema of stored records.


def schema_of(records: Records, stored_order: str | None, *, overrules: bool = False) -> Schema:
    """Return the schema of all the shards, or raise if they cannot be read as one.

    `stored_order` applies to shards of unknown order, or if it `overrules` to all that record none.
    """
    schemas = {}
    for database in records.databases:
        # A shard that has lost its sidecar goes by those of the others.
        recorded = next((shard for shard in database.shards if shard.sidecar), None)
        for shard in database.shards:
            model = shard if shard.sidecar else recorded or shard
            schemas[shard] = database, _schema_of_shard(model, stored_order, overrules)
    earlier, joint = list[Shard](), Schema()
    for (_, schema), group in groupby(records.filled_shards, schemas.__getitem__):
        shards = list(group)
        if earlier:
            schema = join(_profile_of(earlier, joint), _profile_of(shards, schema))
        earlier, joint = earlier + shards, schema
    return joint


def _schema_of_shard(shard: Shard, stored_order: str | None, overrules: bool) -> Schema:
    schema = shard.sidecar.schema if shard.sidecar else Schema()
    starts_with_image = shard.kind or shard.starts_encoded
    if not schema.kind and starts_with_image and is_annotated(shard.file.view(0)):
        schema = replace(schema, kind=BOXES)
    order = schema.channel_order if shard.sidecar else _order_of_converter(shard)
    if stored_order and not schema.channel_order and shard.colour_forms:
        is_unknown = not order and False in shard.colour_forms
        order = stored_order if is_unknown or overrules else order
    return replace(schema, channel_order=order)


def _order_of_converter(shard: Shard) -> str | None:
    """Return the order that one of Caffe's converters wrote, to judge by keys and fields."""
    if shard.starts_encoded:
        return "bgr"
    if shard.manifest or not shard.kind or shard.kind.is_float or shard.kind.shape[0] != 3:
        return None
    if re.match(rb"\d{8}_", key := shard.file.key(0)):
        return "bgr" if shard.datum(0).HasField("encoded") else None
    is_like_cifar = shard.kind == _CIFAR and re.fullmatch(rb"\d{5}", key)
    return "rgb" if is_like_cifar and not shard.datum(0).HasField("encoded") else None


def _profile_of(shards: Sequence[Shard], schema: Schema) -> Profile:
    name = some_of(list(dict.fromkeys(shard.database for shard in shards)), 3)

    def numbers(kind: Target) -> set[int]:
        used: set[int] = set()
        for shard in shards:
            if isinstance(kind, Label):  # These need no pixel to be read.
                used.update(*(labels.tolist() for labels, _ in shard.scan_ends()))
                continue
            for position in range(shard.file.count):
                with located(shard.place(position)):
                    used.update(kind.count([shard.file.value(position)]))
        return used

    def channel_order() -> str | None:
        are_encoded = {is_encoded for shard in shards for is_encoded in shard.colour_forms}
        if False in are_encoded and not schema.channel_order:
            raise unknown_order(name)
        return (schema.channel_order or "bgr") if are_encoded else None

    def sample() -> Iterator[bytes]:
        return (shard.file.value(at) for shard in shards for at in sample_order(shard.file.count))

    has_files = any(shard.starts_encoded for shard in shards)
    return Profile(name, schema, shards[0].form, numbers, channel_order, has_files, sample)
