"""Read and write caffedb.json, which has the checksums and what records cannot say themselves."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from caffedb import _upgrade
from caffedb._schema import KINDS, Schema
from caffedb._store.checksums import BLOCK_RECORDS
from caffedb._store.directory import SIDECAR_NAME, shards_in
from caffedb._util.checks import CHANNEL_ORDERS, MAX_SHARDS
from caffedb._util.files import reading
from caffedb._util.persistence import digest_of
from caffedb._util.staging import replace_durably
from caffedb.errors import DataError, Error

_FORMAT_VERSION = 1
_NO_LABELS = ("(no label)",)
_MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class Lineage:
    """Every copy inherits this history, which stays equal in two halves that are treated alike."""

    origins: tuple[str, ...] = ()
    """The name of each pair that records came from, in order. "" stands for other records."""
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
    """Name a new pair by the checksums of each shard of its images."""
    return digest_of(list(checksums))


def concatenate_lineages(parts: Sequence[Lineage]) -> Lineage:
    """Return the lineage of these databases' records, one database after another."""
    origins = dict.fromkeys(origin for part in parts for origin in part.origins or [""])
    numbering = _joined(_trimmed([part.numbering for part in parts]) or [""])
    framing = _joined([part.framing for part in parts])
    scaling = _joined([part.scaling for part in parts])
    return Lineage(tuple(_trimmed(list(origins))), numbering, framing, scaling)


def _joined(digests: list[str]) -> str:
    return digests[0] if len(set(digests)) == 1 else digest_of(digests)


def _trimmed(digests: list[str]) -> list[str]:
    """Drop the empty digests at the end, since those records change no number before them."""
    while digests and not digests[-1]:
        digests.pop()
    return digests


@dataclass(frozen=True)
class Append:
    """These digests identify the append that made a database."""

    job: str
    """The digest of the new records' source, and of the options that choose among them."""
    files: str
    """The digest of the sizes and times of their files."""
    onto: str
    """The digest of the records that the main database had before."""
    inputs: str
    """The digest of the paths that it read, or "" where those are unknown."""
    earlier: tuple["Append", ...] = ()
    """The appends before it, from the first."""


@dataclass(frozen=True)
class Sidecar:
    """A sidecar is the content of one shard's caffedb.json."""

    count: int = 0
    schema: Schema = field(default_factory=Schema)
    checksums: tuple[str, ...] | None = ()
    """Each block's checksum, or None once they no longer apply."""
    build: str | None = None
    """The name of the job that made the database. A `Writer` has none."""
    shard: tuple[int, ...] | None = None
    """This shard's number, and how many there are."""
    siblings: str | None = None
    """A digest of the checksums of all its database's shards."""
    pair: Lineage = field(default_factory=Lineage)
    append: Append | None = None
    end_checksums: tuple[str, ...] = ()
    """For each block, a checksum of the keys and ends of its large records, if any are large."""


def write_sidecar(directory: Path, sidecar: Sidecar) -> None:
    path, schema = directory / SIDECAR_NAME, schema_to_json(sidecar.schema)
    fields = {
        "format_version": _FORMAT_VERSION,
        "count": sidecar.count,
        "class_names": schema.pop("class_names"),
        "channel_order": schema.pop("channel_order"),
        "checksums": sidecar.checksums,
    } | _present(
        **schema,
        build=sidecar.build,
        shard=sidecar.shard,
        siblings=sidecar.siblings,
        pair=_present(**asdict(sidecar.pair)),
        append=sidecar.append and asdict(sidecar.append),
        end_checksums=sidecar.end_checksums,
    )
    # A fixed name, so that a resumed build does not publish the draft that a kill left.
    replace_durably(path, json.dumps(fields, indent=1) + "\n", draft=path.with_suffix(".draft"))


def _present(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value or value is False}


def sidecars_in(database: Path) -> list[Sidecar]:
    """Return each shard's sidecar, or none at all if one is missing or cannot be used."""
    try:
        sidecars = [read_sidecar(folder) for folder in shards_in(database) or [database]]
    except (Error, OSError):
        return []
    return list(filter(None, sidecars)) if all(sidecars) else []


def read_sidecar(directory: Path) -> Sidecar | None:
    """Return the sidecar, or None if there is none. Raise `DataError` if it cannot be used."""
    path = directory / SIDECAR_NAME
    with reading(path):
        if not path.is_file():
            return None
        content = path.read_bytes() if path.stat().st_size <= _MAX_BYTES else b""
    try:
        fields = json.loads(content)
        version = fields["format_version"]
        sidecar = _parse_sidecar(_upgrade.sidecar(fields)) if version == _FORMAT_VERSION else None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DataError(
            f"{path} is damaged ({cause}); mend it, or delete it, which loses the class names and "
            "the channel order"
        ) from None
    if sidecar is None:
        raise DataError(f"{path} has format version {version!r:.20}, which needs a newer caffedb")
    return sidecar


def _parse_sidecar(fields: dict[str, Any]) -> Sidecar:
    count, checksums = fields["count"], _tuple_of(str, fields, "checksums")
    if type(count) is not int or checksums is None or len(checksums) != -(-count // BLOCK_RECORDS):
        raise ValueError("its count and its checksums disagree")
    shard = _tuple_of(int, fields, "shard")
    if shard is not None and not (len(shard) == 2 and 0 <= shard[0] < shard[1] <= MAX_SHARDS):
        raise ValueError("shard must be its number and the number of shards")
    pair, append = dict(fields.get("pair", {})), fields.get("append")
    return Sidecar(
        count=count,
        schema=schema_from_json(fields),
        checksums=checksums,
        build=str(fields.get("build", "")) or None,
        shard=shard,
        siblings=str(fields.get("siblings", "")) or None,
        pair=Lineage(
            _tuple_of(str, pair, "origins") or (),
            str(pair.get("numbering", "")),
            str(pair.get("framing", "")),
            str(pair.get("scaling", "")),
            str(pair.get("other_half", "")),
        ),
        append=append and _parse_append(append),
        end_checksums=_tuple_of(str, fields, "end_checksums") or (),
    )


def _parse_append(fields: dict[str, Any]) -> Append:
    job, files, onto, inputs = (fields[name] for name in ("job", "files", "onto", "inputs"))
    return Append(job, files, onto, inputs, tuple(map(_parse_append, fields.get("earlier", ()))))


def schema_to_json(schema: Schema) -> dict[str, object]:
    return {
        "target_kind": schema.kind and schema.kind.name,
        "class_names": schema.class_names,
        "column_names": None if schema.target.holds_classes else schema.names,
        "label_names": schema.label_names if schema.is_labelled else _NO_LABELS,
        "channel_order": schema.channel_order,
        "kind_is_sure": schema.stored_certainty,
    }


def schema_from_json(fields: dict[str, Any]) -> Schema:
    """Parse a schema. Raise `ValueError` or `KeyError` at a field that is wrong or missing."""
    fields = _upgrade.schema(fields)
    if fields["channel_order"] not in CHANNEL_ORDERS:
        raise ValueError('channel_order must be "rgb", "bgr" or null')
    if (name := fields.get("target_kind")) not in (None, *KINDS):
        raise ValueError(f"target_kind must be one of {', '.join(KINDS)}, or is a newer caffedb's")
    classes, columns, labels = (
        _tuple_of(str, fields, f"{what}_names") for what in ("class", "column", "label")
    )
    kind, order = KINDS.get(name or ""), fields["channel_order"]
    if not (kind and kind.has_label_database):
        return Schema(kind, classes, None, order, is_labelled=labels != _NO_LABELS)
    if not isinstance(is_sure := fields.get("kind_is_sure"), bool | None):
        raise ValueError("kind_is_sure must be true, false or null")
    names = classes if kind.holds_classes else columns
    return Schema(
        kind, names, labels, order, kind_is_stated=is_sure is True, has_points_name=is_sure is False
    )


def _tuple_of(kind: type, fields: dict[str, Any], name: str) -> tuple[Any, ...] | None:
    items = fields.get(name)
    if items is None:
        return None
    if type(items) is not list or any(type(item) is not kind for item in items):
        raise ValueError(f"{name} must be a list of {kind.__name__}")
    return tuple(items)
