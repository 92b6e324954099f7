"""The schema of stored records: what their sidecars say, and what the records themselves tell."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from caffedb._format.encode import RecordKind
from caffedb._schema import BOXES, Schema, Target
from caffedb._schema.label import Label
from caffedb._schema.mask import spread
from caffedb._schema.merging import Part, join, unknown_order
from caffedb._store.records import Records
from caffedb._store.shard import Shard
from caffedb._util.wording import located, some_of
from caffedb.datum import is_annotated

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
