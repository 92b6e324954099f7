"""Open the dataset that an argument names, whether that is a path, several paths or a Reader."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import paired, with_recorded_targets, with_target_kind
from caffedb._schema import KINDS
from caffedb._store.directory import is_database
from caffedb._store.records import Records
from caffedb._util.checks import CHANNEL_ORDERS, check_choice
from caffedb._util.files import StrPath
from caffedb._util.wording import option, warn
from caffedb.errors import DataError, UsageError


class DatasetHolder:
    """This base of `Reader` holds its open dataset, which is all that the lower layers know."""

    _open: Dataset | None

    @property
    def _data(self) -> Dataset:
        if self._open is None:
            raise UsageError("this Reader is closed")
        return self._open


Openable = StrPath | Iterable[StrPath] | DatasetHolder


def dataset_of(
    database: Openable, targets: Openable | None = None, *, stored_order: str | None = None
) -> Dataset:
    """Return a Reader's dataset, or open a path's, with the targets and the order stated."""
    return with_stored_order([_open_pair(database, targets, stored_order)], stored_order)[0]


def whole_dataset_of(
    database: Openable,
    targets: Openable | None = None,
    *,
    no_targets: bool = False,
    required: bool = False,
    stored_order: str | None = None,
    target_kind: str | None = None,
    makes_pictures: bool = False,
) -> Dataset:
    """Open a dataset for a tool, which follows images to the targets that were built with them.

    If the tool `makes_pictures` of the targets, `stored_order` applies to those too.
    """
    check_choice("target_kind", target_kind, (None, *KINDS))
    if no_targets and targets is not None:
        raise UsageError(
            f"{option('no_targets', True)} leaves out what {option('targets')} names; give one of "
            "them"
        )
    data = _open_pair(database, targets, stored_order)
    if no_targets:
        data = replace(data, targets=None)
    else:
        data = with_recorded_targets(data, required=required)
    if makes_pictures and data.targets is not None and data.kind.is_picture:
        data, pictures = with_stored_order(data.halves, stored_order)
        data = replace(data, targets=pictures)
    else:
        [data] = with_stored_order([data], stored_order)
    return with_target_kind(data, KINDS[target_kind]) if target_kind else data


def _open_pair(database: Openable, targets: Openable | None, stored_order: str | None) -> Dataset:
    check_choice("stored_order", stored_order, CHANNEL_ORDERS)
    data = _open_half(database, stored_order)
    if targets is None:
        return data
    data = paired(data, _open_half(targets, None))
    if not isinstance(database, DatasetHolder) and data.records.is_replaced:
        raise DataError(f"{data.name} was replaced while it was being opened; try again")
    return data


def with_stored_order(databases: Sequence[Dataset], order: str | None) -> list[Dataset]:
    """Apply a stated order where none is known, or failing that, where it was only inferred."""
    check_choice("stored_order", order, CHANNEL_ORDERS)
    for overrules in (False, True):
        stated = [data.with_stored_order(order, overrules=overrules) for data in databases]
        coloured = [data for data in stated if order and data.stored_order]
        if not coloured or order in (data.stored_order for data in coloured):
            return stated
    raise UsageError(
        f"{coloured[0].name} records that it is {coloured[0].stored_order}, not {order}; leave out "
        f"{option('stored_order')}, or to convert it, give "
        f"{option('channel_order')} to a copy. Only if `caffedb show` "
        'has its colours wrong, correct "channel_order" in its caffedb.json'
    )


def _open_half(database: Openable, stored_order: str | None) -> Dataset:
    if isinstance(database, DatasetHolder):
        return database._data
    data = Dataset.of(Records.open(paths_of(database)), stored_order)
    for shard in data.records.shards:
        if shard.is_miscounted:
            warn(f"{shard.path}: {shard.outdated}; going on without its checksums")
        if shard.foreign_keys_warning:
            warn(shard.foreign_keys_warning)
    return replace(data, gives_boxes=data.kind.is_annotation)


def mean_file_in(database: Openable) -> Path | None:
    """Return the path if an argument names a mean file, or None if it names a database."""
    if isinstance(database, str | os.PathLike) and not is_database(Path(database)):
        return Path(database)
    return None


def paths_of(database: StrPath | Iterable[StrPath]) -> list[Path]:
    paths = [database] if isinstance(database, str | os.PathLike) else list(database)
    if not paths:
        raise UsageError("expected the path of a database, but the list is empty")
    return [Path(path) for path in paths]
