"""Make a source of a Ray Data dataset, whose blocks stay in the cluster."""

from bisect import bisect_right
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from caffedb._format.arrays import Array, as_chw
from caffedb._schema import CLASS, Schema
from caffedb._store.keys import (
    MAX_KEY_BYTES,
    name_in_key,
    number_widths,
    repeats_a_number,
    running_width,
)
from caffedb._util.checks import CHANNEL_ORDERS, LAYOUTS, check_choice, check_key
from caffedb._util.imports import require
from caffedb.errors import DataError
from caffedb.sources._array_source import ItemSource
from caffedb.sources._base import Block, Positions, Source


@dataclass(frozen=True)
class _Summary:
    """A summary is what a worker reports of one block."""

    count: int
    columns: list[str]
    key_range: tuple[bytes, bytes] | None
    """The first and last key, if the keys are fit to keep."""
    least_key: bytes
    number_widths: set[int]
    repeats_a_number: bool


def ray_blocks(
    dataset: Any, layout: str | None, class_names: tuple[str, ...] | None, channel_order: str | None
) -> tuple[Source, int]:
    """Run the dataset once, and return its source and the number of its blocks."""
    check_choice("layout", layout, LAYOUTS)
    check_choice("channel_order", channel_order, CHANNEL_ORDERS)
    ray = require("ray")
    blocks = dataset.materialize().to_arrow_refs()
    summaries = ray.get(list(map(ray.remote(_summarise).remote, blocks)))
    blocks = [block for block, summary in zip(blocks, summaries, strict=True) if summary.count]
    summaries = [summary for summary in summaries if summary.count]
    for summary in summaries:
        if not {"image", "label"} <= set(summary.columns):
            raise DataError(
                f"the dataset needs the columns image and label, but has {summary.columns}"
            )
    ranges = [summary.key_range for summary in summaries]
    keeps_keys = all(ranges) and all(low[1] < high[0] for low, high in pairwise(ranges))
    least_key = min((summary.least_key for summary in summaries), default=b"")
    widths = {width for summary in summaries for width in summary.number_widths}
    repeats = any(summary.repeats_a_number for summary in summaries)
    firsts = list(accumulate((summary.count for summary in summaries), initial=0))
    source = _BlocksSource(
        blocks=blocks,
        firsts=firsts,
        keeps_keys=keeps_keys,
        number_width=running_width(least_key, widths, repeats=repeats),
        layout=layout,
        name="the Ray dataset",
        count=firsts[-1],
        block_size=64,
        schema=Schema(CLASS, class_names, channel_order=channel_order),
    )
    return source, len(blocks)


def _summarise(table: Any) -> _Summary:
    keys = list(map(_as_key, table["key"].to_pylist())) if "key" in table.column_names else []
    are_valid = all(1 <= len(key) <= MAX_KEY_BYTES for key in keys)
    ascend = all(low < high for low, high in pairwise(keys))
    key_range = (keys[0], keys[-1]) if keys and are_valid and ascend else None
    least_key, repeats = min(keys, default=b""), repeats_a_number(sorted(set(keys)))
    return _Summary(
        table.num_rows, table.column_names, key_range, least_key, number_widths(keys), repeats
    )


def _as_key(key: object) -> bytes:
    return check_key(key) if isinstance(key, str | bytes) else b""


@dataclass(kw_only=True, eq=False, repr=False)
class _BlocksSource(ItemSource):
    blocks: list[Any]
    firsts: list[int]
    """The position of each block's first row."""
    keeps_keys: bool
    number_width: int

    def reopener(self) -> Callable[[], Source]:
        return partial(copy, self)

    def unpack(self, item: Any) -> tuple[Array, Any]:
        return as_chw(item[0], self.layout, expects_chw=True), item[1]

    def records(self, positions: Positions) -> Block:
        ray, accessor = require("ray"), require("ray.data").block.BlockAccessor
        tables: dict[int, Any] = {}
        keys, items = [], []
        for position in positions:
            number = bisect_right(self.firsts, position) - 1
            if number not in tables:
                tables[number] = ray.get(self.blocks[number])
            row = tables[number].slice(position - self.firsts[number], 1)
            keys.append(_as_key(row["key"][0].as_py()) if "key" in row.column_names else b"")
            columns = accessor.for_block(row).to_numpy(["image", "label"])
            items.append((columns["image"][0], columns["label"][0]))
        block = self.block_of(positions, items)
        names = [name_in_key(key, self.number_width) for key in keys]
        return replace(block, names=names, keys=keys if self.keeps_keys else None)
