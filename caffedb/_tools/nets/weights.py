"""A layer's weights fit one shape of input, for every record and in both phases."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from caffedb._format.arrays import Shape
from caffedb._format.net import DataLayer, Net, type_of
from caffedb._tools.nets.data import Opened
from caffedb._tools.nets.flow import Flow, follow
from caffedb._tools.nets.layer import remedy_for_mixed, served_shapes
from caffedb._util.findings import Finding, not_checked
from caffedb._util.wording import counted, option, quoted, shape_text

_MOST_SHAPES = 16


@dataclass(frozen=True)
class _Input:
    """What the weights of a layer are made for."""

    count: int
    """It is 0 if it is not known."""
    unit: str
    source: DataLayer

    def __str__(self) -> str:
        return counted(self.count, self.unit)

    def depends_on(self, first: Shape, second: Shape) -> bool:
        """Whether records of these two shapes may give it other counts."""
        if self.unit == "channel" or not all((*first, *second)):
            return first[0] != second[0]
        return first != second

    def clashes_with(self, other: "_Input") -> bool:
        return self.unit == other.unit and 0 != self.count != other.count != 0


def _inputs(flow: Flow) -> dict[str, _Input]:
    """By the layer's name, which is how Caffe finds a test net's weights."""
    found = {}
    for layer, (blob, *_) in flow:
        kind = type_of(layer)
        if blob.rows and kind in ("convolution", "deconvolution"):
            found[layer.name] = _Input(blob.shape[1], "channel", blob.rows[0])
        elif blob.rows and kind == "innerproduct" and layer.inner_product_param.axis == 1:
            found[layer.name] = _Input(blob.per_record, "number", blob.rows[0])
    return found


def check_each_record(net: Net, opened: Opened) -> Iterator[Finding]:
    """With a batch_size of 1, Caffe reshapes the net for each record."""
    for source, data in opened.items():
        shapes = served_shapes(source, data)
        if source.message.data_param.batch_size != 1 or len(shapes) == 1:
            continue
        if finding := _among_records(net, opened, source, _spread(shapes)):
            yield finding.at(source.place, net.phase)


def _spread(shapes: list[Shape]) -> list[Shape]:
    """A few, from the smallest to the largest, and so with the fewest and the most channels."""
    ordered = sorted(shapes, key=lambda shape: (shape[0], prod(shape)))
    return [*ordered[: -1 : len(ordered) // _MOST_SHAPES + 1], ordered[-1]]


def _among_records(
    net: Net, opened: Opened, source: DataLayer, shapes: list[Shape]
) -> Finding | None:
    first, *others = (_inputs(follow(net, opened, {source: shape})) for shape in shapes)
    data = opened[source]
    for shape, inputs in zip(shapes[1:], others, strict=True):
        for name, own in inputs.items():
            if own.clashes_with(first[name]):
                what = "has mixed sizes" if shape[0] == shapes[0][0] else "mixes channels"
                return Finding(
                    f"{data.records.name} {what} ({_text(shapes[0])}, {_text(shape)}), but the "
                    f"weights of layer {quoted(name)} cannot take both {first[name]} and {own}; "
                    f"{remedy_for_mixed(source, data)}"
                )
    for name, own in first.items():
        if own.source is source and not own.count and own.depends_on(shapes[0], shapes[-1]):
            return _unsure(name, f"the mixed shapes of {data.records.name}")
    return None


def check_phases(training: Opened, trained: Flow, test: Opened, tested: Flow) -> Finding | None:
    learnt, unsure = _inputs(trained), None
    for name, own in _inputs(tested).items():
        if (other := learnt.get(name)) is None:
            continue
        shapes = served_shapes(own.source, test[own.source])
        taught = served_shapes(other.source, training[other.source])
        both = f"{_text(shapes[0])} here and {_text(taught[0])} in training"
        if own.clashes_with(other):
            remedy = "give both phases the same size of record, or the same crop_size"
            if shapes[0][0] != taught[0][0]:
                remedy = f"build both databases in colour, or both with {option('gray', True)}"
            elif shapes == taught:
                remedy = "make the layers before it the same in both phases"
            return Finding(
                f"its images are {both}, so layer {quoted(name)} gets {own}, but its weights are "
                f"for {other}; {remedy}"
            ).at(own.source.place, "TEST")
        if not (own.count and other.count) and own.depends_on(shapes[0], taught[0]):
            unsure = unsure or _unsure(name, f"images that are {both}").at(own.source.place, "TEST")
    return unsure


def _unsure(name: str, shapes: str) -> Finding:
    return not_checked(
        f"the input size of layer {quoted(name)}",
        f"whether layer {quoted(name)} can take {shapes} was not checked, because a layer or a "
        "setting before it is not understood",
    )


def _text(shape: Shape) -> str:
    return shape_text(shape) if all(shape) else f"of {counted(shape[0], 'channel')}"
