"""Records from pairs of an array and a label, as a dataset or Ray gives them."""

from collections.abc import Callable, Iterable
from typing import Any

from caffedb._format.arrays import (
    Array,
    Shape,
    as_chw,
    as_label,
    as_numbers,
    channels_first,
    warnings_about,
)
from caffedb._format.encode import encode_block
from caffedb._targets import TargetKind, infer_kind
from caffedb._targets.storing import form_of_array, target_records
from caffedb._util.wording import located
from caffedb.errors import DataError
from caffedb.sources._base import Block, Positions, Source


def array_pair(item: tuple[Any, Any], layout: str | None) -> tuple[Array, Any]:
    image = as_numbers(item[0], "an image")
    return as_chw(channels_first(image, layout) if image.ndim == 3 else image), item[1]


def block_of_pairs(
    source: Source,
    positions: Positions,
    items: Iterable[Any],
    as_pair: Callable[[Any], tuple[Array, Any]],
    layout: str | None = None,
    kind: TargetKind | None = None,
) -> Block:
    """`kind` is that of the label database, if there is one."""
    values, label_values = [], []
    shapes: dict[Shape, str] = {}
    warnings: dict[str, str] = {}
    for position, item in zip(positions, items, strict=True):
        place = source.place(position)
        with located(place):
            image, label = as_pair(item)
            found = warnings_about(image)
            if kind is not None:
                target, more = target_record(label, layout)
                if (own := infer_kind(form_of_array(target))) is not kind:
                    raise DataError(
                        f"its target is of the kind {own.name}, but that of item 0 is of the kind "
                        f"{kind.name}; give all the same type and the same number of axes"
                    )
                label, found = plain_label(label) or 0, found | more
                label_values += encode_block(target, [label])
            else:
                label = as_label(label)
        warnings = {what: f"{place}: {warning}" for what, warning in found.items()} | warnings
        shapes.setdefault(image.shape, place)
        values += encode_block(image[None], [label])
    return Block(values, label_values=label_values, shapes=shapes, warnings=warnings)


def target_record(label: Any, layout: str | None) -> tuple[Array, dict[str, str]]:
    return target_records(as_numbers(label, "a label")[None], layout)


def plain_label(label: Any) -> int | None:
    """Where the label is an int32, both databases have it, so that `split` divides them alike."""
    try:
        return as_label(label)
    except DataError:
        return None
