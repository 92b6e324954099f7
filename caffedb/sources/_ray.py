"""A Ray Data dataset, whose blocks stay in the cluster."""

from bisect import bisect_right
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from typing import Any

from caffedb._format.arrays import Array, as_chw
from caffedb._store.keys import (
    MAX_KEY_BYTES,
    name_in_key,
    number_widths,
    repeats_a_number,
    running_width,
)
from caffedb._util.checks import CHANNEL_ORDERS, LAYOUTS, check_choice, check_key
from caffedb._util.extras import require
from caffedb.errors import DataError
from caffedb.sources._base import Block, Positions, Source, schema_of_images
from caffedb.sources._dataset import ItemSource


@dataclass(frozen=True)
class _Summary:
    count: int
    columns: list[str]
    key_range: tuple[bytes, bytes] | None
    """The first and last key, if the keys are fit to keep."""
    least_key: bytes
    number_widths: set[int]
    repeats: bool


def ray_blocks(
    dataset: Any, layout: str | None, class_names: tuple[str, ...] | None, channel_order: str | None
) -> tuple[Source, int]:
    """The source, and the number of its blocks. The dataset is run here, once."""
    check_choice("layout", layout, LAYOUTS)
    check_choice("channel_order", channel_order, CHANNEL_ORDERS)
    ray = require("ray")
    blocks = dataset.materialize().to_arrow_refs()
    summaries = ray.get(list(map(ray.remote(_summarise).remote, blocks)))
    filled = [(block, own) for block, own in zip(blocks, summaries, strict=True) if own.count]
    for _, summary in filled:
        if not {"image", "label"} <= set(summary.columns):
            raise DataError(
                f"the dataset needs the columns image and label, but has {summary.columns}"
            )
    ranges = [summary.key_range for _, summary in filled]
    keeps_keys = all(ranges) and all(low[1] < high[0] for low, high in pairwise(ranges))
    least_key = min((summary.least_key for _, summary in filled), default=b"")
    widths = {width for _, summary in filled for width in summary.number_widths}
    width = running_width(least_key, widths, repeats=any(own.repeats for _, own in filled))
    firsts = list(accumulate((summary.count for _, summary in filled), initial=0))
    source = _BlocksSource(
        [block for block, _ in filled],
        firsts,
        keeps_keys,
        width,
        layout=layout,
        name="the Ray dataset",
        count=firsts[-1],
        block_size=64,
        schema=schema_of_images(class_names, channel_order),
    )
    return source, len(filled)


def _summarise(table: Any) -> _Summary:
    keys = list(map(_as_key, table["key"].to_pylist())) if "key" in table.column_names else []
    fit = all(1 <= len(key) <= MAX_KEY_BYTES for key in keys)
    ascend = all(low < high for low, high in pairwise(keys))
    key_range = (keys[0], keys[-1]) if keys and fit and ascend else None
    of_numbers = number_widths(keys), repeats_a_number(sorted(set(keys)))
    return _Summary(
        table.num_rows, table.column_names, key_range, min(keys, default=b""), *of_numbers
    )


def _as_key(key: object) -> bytes:
    return check_key(key) if isinstance(key, str | bytes) else b""


@dataclass(eq=False, repr=False)
class _BlocksSource(ItemSource):
    _blocks: list[Any]
    _firsts: list[int]
    _keeps_keys: bool
    _number_width: int

    def reopener(self) -> Callable[[], Source]:
        return partial(copy, self)

    def pair(self, item: Any) -> tuple[Array, Any]:
        return as_chw(item[0], self.layout, expects_chw=True), item[1]

    def records(self, positions: Positions) -> Block:
        ray, accessor = require("ray"), require("ray.data").block.BlockAccessor
        tables: dict[int, Any] = {}
        keys, items = [], []
        for position in positions:
            number = bisect_right(self._firsts, position) - 1
            if number not in tables:
                tables[number] = ray.get(self._blocks[number])
            row = tables[number].slice(position - self._firsts[number], 1)
            keys.append(_as_key(row["key"][0].as_py()) if "key" in row.column_names else b"")
            columns = accessor.for_block(row).to_numpy(["image", "label"])
            items.append((columns["image"][0], columns["label"][0]))
        block = self.block_of(positions, items)
        names = [name_in_key(key, self._number_width) for key in keys]
        return replace(block, names=names, keys=keys if self._keeps_keys else None)
