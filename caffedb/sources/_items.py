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
from caffedb._schema import Schema, infer_kind
from caffedb._util.wording import located
from caffedb.datum import form_of_array
from caffedb.errors import DataError
from caffedb.sources._base import Block, Positions, Source
from caffedb.sources._targets import label_record, target_records


def array_pair(item: tuple[Any, Any], layout: str | None) -> tuple[Array, Any]:
    image = as_numbers(item[0], "an image")
    return as_chw(channels_first(image, layout) if image.ndim == 3 else image), item[1]


def block_of_pairs(
    source: Source,
    positions: Positions,
    items: Iterable[Any],
    as_pair: Callable[[Any], tuple[Array, Any]],
    layout: str | None = None,
) -> Block:
    values: list[bytes] = []
    targets, unfit = dict[int, bytes](), None
    shapes: dict[Shape, str] = {}
    warnings: dict[str, str] = {}
    for position, item in zip(positions, items, strict=True):
        place = source.place(position)
        with located(place):
            image, label = as_pair(item)
            found = warnings_about(image)
            number, fault = plain_label(label)
            if source.targets and (fault or source.unfit):
                target, more = target_record(label, layout)
                _check_kind(target, source.targets)
                targets[len(values)], found = encode_block(target, [number])[0], found | more
        if fault and not unfit:
            remedy = "; labels_out stores floats, vectors and masks" * bool(source.targets)
            unfit = DataError(f"{place}: {fault}{remedy}")
        warnings = {what: f"{place}: {warning}" for what, warning in found.items()} | warnings
        shapes.setdefault(image.shape, place)
        values += encode_block(image[None], [number])
    mixed = (
        [targets.get(row) or label_record(own) for row, own in enumerate(values)]
        if targets
        else None
    )
    return Block(values, targets=mixed, shapes=shapes, warnings=warnings, unfit=unfit)


def _check_kind(target: Array, schema: Schema) -> None:
    if schema.target.misfit(form := form_of_array(target), ()):
        raise DataError(
            f"its target is of the kind {infer_kind(form).name}, but that of item 0 is of the kind "
            f"{schema.target.name}; give all the same type and the same number of axes"
        )


def target_record(label: Any, layout: str | None) -> tuple[Array, dict[str, str]]:
    return target_records(as_numbers(label, "a label")[None], layout)


def plain_label(label: Any) -> tuple[int, DataError | None]:
    """The int32 that both databases of a pair have, or else 0 and why it is none."""
    try:
        return as_label(label), None
    except DataError as error:
        return 0, error
