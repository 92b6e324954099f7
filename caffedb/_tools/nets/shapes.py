"""Infer the shapes of a net's blobs, and check that each layer's weights fit all its inputs.

Only the commonest layers are understood. Past any other, a shape is unknown, which is written 0.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from caffedb._format.arrays import Shape
from caffedb._format.net import Net, type_of
from caffedb._tools.nets.feeds import Feed
from caffedb._util.findings import Finding, not_checked
from caffedb._util.wording import counted, quoted, shape_text
from caffedb.proto.net_pb2 import LayerParameter, WindowParameter

_KEEP_SHAPE = {
    *("relu", "prelu", "elu", "sigmoid", "tanh", "absval", "bnll", "exp", "log", "threshold"),
    *("dropout", "batchnorm", "bn", "scale", "bias", "eltwise", "lrn", "mvn", "power", "softmax"),
}
_CONVOLUTIONS = ("convolution", "deconvolution")
_SIZELESS_SETTINGS = {"weight_filler", "bias_filler", "bias_term", "group", "engine", "pool"}
_MAX_SHAPES_TRIED = 16


@dataclass(frozen=True)
class Blob:
    shape: Shape = (0, 0, 0, 0)
    """Its lengths from the batch axis on, as far as they are known."""
    feeds: tuple[Feed, ...] = ()
    """The Data layers whose records it stems from, in their order in the batch."""
    tops: tuple[tuple[Feed, int], ...] = ()
    """The tops of Data layers whose numbers it holds unchanged: 0 for images and 1 for labels."""
    scorer: LayerParameter | None = None
    """The layer whose num_output is its number of channels."""

    @property
    def per_record(self) -> int:
        return prod(self.shape[1:])


@dataclass(frozen=True, eq=False)
class Graph:
    """A graph is a net in one state, with its data and its blobs."""

    net: Net
    feeds: list[Feed]
    """The Data layers whose databases could be opened."""
    layers: list[tuple[LayerParameter, list[Blob]]]
    """Each layer that has bottoms, with them."""


def infer_graph(net: Net, feeds: list[Feed], fixed: Mapping[Feed, Shape] | None = None) -> Graph:
    """Follow the Data layers' tops through the net. `fixed` picks one of a layer's shapes."""
    blobs: dict[str, Blob] = {}
    for feed in feeds:
        shapes = [fixed[feed]] if fixed and feed in fixed else feed.output_shapes
        image = [axis[0] if len(set(axis)) == 1 else 0 for axis in zip(*shapes, strict=True)]
        tops = (feed.batch_size, *image), (feed.batch_size, 0 if feed.layer.is_annotated else 1)
        for top, name in enumerate(feed.layer.message.top[:2]):
            blobs[name] = Blob(tops[top], (feed,), ((feed, top),))
    layers = []
    for layer in net.layers:
        if bottoms := [blobs.get(name, Blob()) for name in layer.bottom]:
            layers.append((layer, bottoms))
            blobs |= dict.fromkeys(layer.top, _infer_top(layer, bottoms))
    return Graph(net, feeds, layers)


def concat_axis(layer: LayerParameter) -> int:
    settings = layer.concat_param
    return settings.concat_dim if settings.HasField("concat_dim") else settings.axis


def _infer_top(layer: LayerParameter, bottoms: list[Blob]) -> Blob:
    kind, first = type_of(layer), bottoms[0]

    def resized(size: Shape) -> Blob:
        return replace(first, shape=(*first.shape[:2], *size), tops=())

    if kind == "concat":
        return _concatenate(bottoms, concat_axis(layer))
    if kind == "split":
        return first
    if kind == "flatten" and not layer.HasField("flatten_param"):
        return Blob((first.shape[0], first.per_record), first.feeds, first.tops)
    if kind in ("flatten", "reshape"):
        return Blob(feeds=first.feeds, tops=first.tops)
    if kind in _KEEP_SHAPE:
        return replace(first, tops=())
    if kind == "innerproduct" and layer.inner_product_param.axis == 1:
        return Blob((first.shape[0], layer.inner_product_param.num_output), first.feeds, (), layer)
    if kind in _CONVOLUTIONS and len(bottoms) == 1:
        size = _output_size(kind, layer.convolution_param, first.shape[2:])
        shape = (first.shape[0], layer.convolution_param.num_output, *size)
        return Blob(shape, first.feeds, (), layer)
    if kind == "pooling":
        return resized(_output_size(kind, layer.pooling_param, first.shape[2:]))
    if kind in ("interp", "upsample"):
        return resized((0, 0))
    if kind == "crop":
        is_spatial = not layer.crop_param.HasField("axis") or layer.crop_param.axis == 2
        return resized(bottoms[-1].shape[2:]) if is_spatial else Blob(feeds=first.feeds)
    origins = {blob.feeds for blob in bottoms if blob.feeds}
    return Blob(feeds=origins.pop() if len(origins) == 1 else ())


def _concatenate(bottoms: list[Blob], axis: int) -> Blob:
    shape = Blob().shape
    if axis in (0, 1):
        lengths, shape = [blob.shape[axis] for blob in bottoms], bottoms[0].shape
        shape = (*shape[:axis], sum(lengths) if all(lengths) else 0, *shape[axis + 1 :])
    if axis != 0:
        return Blob(shape, next((blob.feeds for blob in bottoms if blob.feeds), ()))
    feeds = tuple(feed for blob in bottoms for feed in blob.feeds)
    return Blob(shape, feeds, tuple(top for blob in bottoms for top in blob.tops))


def _output_size(kind: str, window: WindowParameter, size: Shape) -> Shape:
    """Return the height and width that Caffe's Convolution, Deconvolution or Pooling gives."""
    if window.global_pooling:
        return 1, 1
    if len(size) != 2 or set(window.unknown_field) - _SIZELESS_SETTINGS:
        return 0, 0  # A fork's setting may change the size, as ceil_mode does.
    kernels = _per_axis(window.kernel_size, 0, window.kernel_h, window.kernel_w)
    strides = _per_axis(window.stride, 1, window.stride_h, window.stride_w)
    pads = _per_axis(window.pad, 0, window.pad_h, window.pad_w)
    dilations = _per_axis(window.dilation, 1)

    def output_length(length: int, kernel: int, stride: int, pad: int, dilation: int) -> int:
        span = dilation * (kernel - 1) + 1
        if min(length, span, stride) < 1:
            return 0
        if kind == "deconvolution":
            return stride * (length - 1) + span - 2 * pad
        room = length + 2 * pad - span
        if kind == "convolution":
            return room // stride + 1
        steps = -(-room // stride)  # Pooling rounds up, but no window starts in the padding.
        return steps if any(pads) and steps * stride >= length + pad else steps + 1

    return tuple(max(n, 0) for n in map(output_length, size, kernels, strides, pads, dilations))


def _per_axis(listed: Sequence[int], default: int, height: int = 0, width: int = 0) -> Shape:
    if height or width:
        return height, width
    return (listed[0], listed[-1]) if listed else (default, default)


@dataclass(frozen=True)
class _FanIn:
    """A fan-in is how many channels or numbers a layer's weights take, or 0 if that is unknown."""

    count: int
    unit: str
    feed: Feed

    def __str__(self) -> str:
        return counted(self.count, self.unit)

    def may_differ(self, first: Shape, second: Shape) -> bool:
        """Tell whether images of these two shapes may give it different counts."""
        if self.unit == "channel" or 0 in (*first, *second):
            return first[0] != second[0]
        return first != second

    def clashes_with(self, other: "_FanIn") -> bool:
        return self.unit == other.unit and 0 != self.count != other.count != 0


def _fan_ins(graph: Graph) -> dict[str, _FanIn]:
    """Return each layer's fan-in by its name, which is how Caffe finds a test net's weights."""
    fan_ins = {}
    for layer, (blob, *_) in graph.layers:
        kind = type_of(layer)
        if blob.feeds and kind in _CONVOLUTIONS:
            fan_ins[layer.name] = _FanIn(blob.shape[1], "channel", blob.feeds[0])
        elif blob.feeds and kind == "innerproduct" and layer.inner_product_param.axis == 1:
            fan_ins[layer.name] = _FanIn(blob.per_record, "number", blob.feeds[0])
    return fan_ins


def check_reshaping(graph: Graph, feed: Feed) -> Iterator[Finding]:
    """Check that the weights fit every record, since Caffe reshapes the net for a batch of one."""
    if feed.batch_size != 1 or len(feed.output_shapes) == 1:
        return
    # Trying a few from the smallest to the largest includes the fewest and the most channels.
    ordered = sorted(feed.output_shapes, key=lambda shape: (shape[0], prod(shape)))
    smallest, *larger = *ordered[: -1 : len(ordered) // _MAX_SHAPES_TRIED + 1], ordered[-1]
    expected = _fan_ins(infer_graph(graph.net, graph.feeds, {feed: smallest}))
    for shape in larger:
        for name, fan_in in _fan_ins(infer_graph(graph.net, graph.feeds, {feed: shape})).items():
            if fan_in.clashes_with(expected[name]):
                what = "has mixed sizes" if shape[0] == smallest[0] else "mixes channels"
                yield Finding(
                    f"{feed.data.name} {what} ({_describe(smallest)}, {_describe(shape)}), but the "
                    f"weights of layer {quoted(name)} cannot take both {expected[name]} and "
                    f"{fan_in}; {feed.remedy_for_mixed_shapes()}"
                )
                return
    for name, fan_in in expected.items():
        if fan_in.feed is feed and not fan_in.count and fan_in.may_differ(smallest, larger[-1]):
            yield _unchecked_size(name, f"the mixed shapes of {feed.data.name}")
            return


def check_shared_weights(training: Graph, test: Graph) -> Finding | None:
    """Check that the weights of the training net fit the inputs of the test net."""
    trained_fan_ins, unchecked = _fan_ins(training), None
    for name, tested in _fan_ins(test).items():
        if (trained := trained_fan_ins.get(name)) is None:
            continue
        shape, trained_shape = tested.feed.output_shapes[0], trained.feed.output_shapes[0]
        both = f"{_describe(shape)} here and {_describe(trained_shape)} in training"
        if tested.clashes_with(trained):
            remedy = "give both phases the same size of record, or the same crop_size"
            if shape[0] != trained_shape[0]:
                remedy = "build both databases in colour, or both with `build images --gray`"
            elif tested.feed.output_shapes == trained.feed.output_shapes:
                remedy = "make the layers before it the same in both phases"
            text = (
                f"its images are {both}, so layer {quoted(name)} gets {tested}, but its weights "
                f"are for {trained}; {remedy}"
            )
            return tested.feed.locate(Finding(text))
        is_unknown = not (tested.count and trained.count)
        if not unchecked and is_unknown and tested.may_differ(shape, trained_shape):
            unchecked = tested.feed.locate(_unchecked_size(name, f"images that are {both}"))
    return unchecked


def _unchecked_size(name: str, shapes: str) -> Finding:
    return not_checked(
        f"the input size of layer {quoted(name)}",
        f"whether layer {quoted(name)} can take {shapes} was not checked, because a layer or a "
        "setting before it is not understood",
    )


def _describe(shape: Shape) -> str:
    return shape_text(shape) if all(shape) else f"of {counted(shape[0], 'channel')}"
