"""Records from images and labels that come one at a time."""

from collections.abc import Callable, Iterable
from typing import Any

from caffedb._arrays import Array, as_chw, as_label, as_numbers, channels_first, doubts_about
from caffedb._messages import located
from caffedb._rows import encode_block
from caffedb._wire import Shape
from caffedb.sources._source import Block, Positions, Source


def array_pair(item: tuple[Any, Any], layout: str | None) -> tuple[Array, int]:
    image = as_numbers(item[0], "an image")
    return as_chw(channels_first(image, layout) if image.ndim == 3 else image), as_label(item[1])


def block_of_pairs(
    source: Source,
    positions: Positions,
    items: Iterable[Any],
    as_pair: Callable[[Any], tuple[Array, int]],
) -> Block:
    values = []
    shapes: dict[Shape, str] = {}
    doubts: dict[str, str] = {}
    for position, item in zip(positions, items, strict=True):
        place = source.place(position)
        with located(place):
            image, label = as_pair(item)
            found = doubts_about(image)
        doubts = {kind: f"{place}: {doubt}" for kind, doubt in found.items()} | doubts
        shapes.setdefault(image.shape, place)
        values += encode_block(image[None], [label])
    return Block(values, shapes=shapes, doubts=doubts)
