"""What becomes of the Data layers' tops, as far as the commonest layers tell.

No layer is checked here. Past any other layer, a shape is just not known.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod

from caffedb._format.arrays import Shape
from caffedb._format.net import DataLayer, Net, type_of
from caffedb._tools.nets.data import Opened
from caffedb._tools.nets.layer import served_shapes
from caffedb._tools.nets.windows import size_after
from caffedb.proto.net_pb2 import LayerParameter

_KEEP_SHAPE = {
    *("relu", "prelu", "elu", "sigmoid", "tanh", "absval", "bnll", "exp", "log", "threshold"),
    *("dropout", "batchnorm", "bn", "scale", "bias", "eltwise", "lrn", "mvn", "power", "softmax"),
}
_KEEP_CHANNELS = {"pooling", "crop", "interp", "upsample"}
_CONVOLVE = {"convolution", "deconvolution"}
_JOIN_RECORDS = {
    *("concat", "eltwise", "accuracy", "softmaxwithloss", "euclideanloss", "hingeloss"),
    *("sigmoidcrossentropyloss", "contrastiveloss", "multinomiallogisticloss", "infogainloss"),
}


@dataclass(frozen=True)
class Blob:
    shape: Shape = (0, 0, 0, 0)
    """From the batch axis on. A length that is not known is 0."""
    rows: tuple[DataLayer, ...] = ()
    """Whose records it stems from, in their order in the batch."""
    tops: tuple[tuple[DataLayer, int], ...] = ()
    """The tops of Data layers whose very numbers it holds."""
    scorer: LayerParameter | None = None
    """The layer whose num_output is its number of channels."""

    @property
    def per_record(self) -> int:
        return prod(self.shape[1:])


Flow = list[tuple[LayerParameter, list[Blob]]]
"""Each layer that has bottoms, with them."""


def follow(net: Net, opened: Opened, record: Mapping[DataLayer, Shape] | None = None) -> Flow:
    """`record` picks one of the shapes of a layer that has several."""
    blobs: dict[str, Blob] = {}
    for source, data in opened.items():
        shapes = [record[source]] if record and source in record else served_shapes(source, data)
        common = (own[0] if len({*own}) == 1 else 0 for own in zip(*shapes, strict=True))
        size = source.message.data_param.batch_size
        made = (size, *common), (size, 0 if source.is_annotated else 1)
        for top, (name, shape) in enumerate(zip(source.message.top, made, strict=False)):
            blobs[name] = Blob(shape, (source,), ((source, top),))
    flow = []
    for layer in net.layers:
        if bottoms := [blobs.get(name, Blob()) for name in layer.bottom]:
            flow.append((layer, bottoms))
            blobs |= dict.fromkeys(layer.top, _top(layer, bottoms))
    return flow


def is_stacking(layer: LayerParameter) -> bool:
    """Whether it puts batches one after the other."""
    return type_of(layer) == "concat" and _concat_axis(layer) == 0


def joins_records(layer: LayerParameter) -> bool:
    """Whether it is known to take the n-th record of each bottom together."""
    return type_of(layer) in _JOIN_RECORDS and not is_stacking(layer)


def _concat_axis(layer: LayerParameter) -> int:
    settings = layer.concat_param
    return settings.concat_dim if settings.HasField("concat_dim") else settings.axis


def _top(layer: LayerParameter, bottoms: list[Blob]) -> Blob:
    kind, first = type_of(layer), bottoms[0]
    if kind == "concat":
        return _concatenated(layer, bottoms)
    if kind == "split":
        return first
    if kind == "flatten" and not layer.HasField("flatten_param"):
        return Blob((first.shape[0], first.per_record), first.rows, first.tops)
    if kind in ("flatten", "reshape"):
        return Blob(rows=first.rows, tops=first.tops)
    if kind in _KEEP_SHAPE:
        return replace(first, tops=())
    if kind == "innerproduct" and layer.inner_product_param.axis == 1:
        return Blob((first.shape[0], layer.inner_product_param.num_output), first.rows, (), layer)
    if kind in _CONVOLVE and len(bottoms) == 1:
        size = size_after(kind, layer.convolution_param, first.shape[2:])
        shape = (first.shape[0], layer.convolution_param.num_output, *size)
        return Blob(shape, first.rows, (), layer)
    if kind in _KEEP_CHANNELS:
        return _resized(layer, bottoms)
    rows = {blob.rows for blob in bottoms if blob.rows}
    return Blob(rows=rows.pop() if len(rows) == 1 else ())


def _resized(layer: LayerParameter, bottoms: list[Blob]) -> Blob:
    kind, first = type_of(layer), bottoms[0]
    size: Sequence[int] = (0, 0)
    if kind == "pooling":
        size = size_after(kind, layer.pooling_param, first.shape[2:])
    elif kind == "crop":
        if layer.crop_param.HasField("axis") and layer.crop_param.axis != 2:
            return Blob(rows=first.rows)
        size = bottoms[-1].shape[2:]
    return replace(first, shape=(*first.shape[:2], *size), tops=())


def _concatenated(layer: LayerParameter, bottoms: list[Blob]) -> Blob:
    axis, shape = _concat_axis(layer), Blob().shape
    if axis in (0, 1):
        lengths, shape = [blob.shape[axis] for blob in bottoms], bottoms[0].shape
        shape = (*shape[:axis], sum(lengths) if all(lengths) else 0, *shape[axis + 1 :])
    if axis != 0:
        return Blob(shape, next((blob.rows for blob in bottoms if blob.rows), ()))
    rows = tuple(row for blob in bottoms for row in blob.rows)
    return Blob(shape, rows, tuple(top for blob in bottoms for top in blob.tops))
