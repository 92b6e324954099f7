"""A Data layer's labels against the number of classes that the net scores."""

from collections.abc import Iterator

import numpy as np

from caffedb._format.arrays import Array
from caffedb._format.net import DataLayer, Net, type_of
from caffedb._tools.nets.data import Data, Finding
from caffedb._util.wording import quoted, some_of
from caffedb.proto.net_pb2 import LayerParameter

_KEEP_CHANNELS = {
    *("relu", "prelu", "elu", "sigmoid", "tanh", "dropout", "batchnorm", "bn", "scale", "bias"),
    *("pooling", "crop", "eltwise", "lrn", "power", "interp", "upsample", "split"),
}
_KEEP_VALUES = {"split", "reshape", "flatten"}


def check_labels(net: Net, layer: DataLayer, data: Data) -> Iterator[Finding]:
    """Caffe's SoftmaxWithLoss reads outside the scores without a word."""
    for number, loss, top in _losses(net, layer):
        scorer, _ = _origin(net, number, loss.bottom[0], _KEEP_CHANNELS)
        if scorer is None or loss.softmax_param.axis != 1:
            continue
        classes = scorer.inner_product_param.num_output or scorer.convolution_param.num_output
        values = np.array(sorted(data.contents.labels), float) if top else _transformed(layer, data)
        if not classes or values is None:
            continue
        labels = np.unique(np.trunc(values))
        if loss.loss_param.HasField("ignore_label"):
            labels = labels[labels != loss.loss_param.ignore_label]
        if len(outside := labels[(labels < 0) | (labels >= classes)]):
            remedy = "raise num_output, or correct the labels, which count from 0"
            if len(outside) == 1 and outside[0] in (-1, 255):
                remedy = f"to leave it out of the loss, set ignore_label: {outside[0]:.0f}"
            yield Finding(
                f"{data.view.name} has the label {some_of([f'{own:.0f}' for own in outside])}, but "
                f"layer {quoted(scorer.name)} gives {quoted(loss.name)} a num_output of {classes}; "
                f"{remedy}"
            )
        if len(fractions := values[values != np.trunc(values)]):
            text = (
                f"it gives {quoted(loss.name)} the label {fractions[0]:g}, which Caffe cuts to "
                f"{np.trunc(fractions[0]):.0f}; class numbers need no scale and no mean"
            )
            yield Finding(text, is_error=False)


def is_used_as_label(net: Net, layer: DataLayer) -> bool:
    """Whether its images, such as masks, go to a loss."""
    return any(top == 0 for _, _, top in _losses(net, layer))


def _losses(net: Net, layer: DataLayer) -> Iterator[tuple[int, LayerParameter, int]]:
    """Each loss whose labels come from the layer, with its place, and from which top they come."""
    for number, loss in enumerate(net.layers):
        if type_of(loss) == "softmaxwithloss" and len(loss.bottom) >= 2:
            origin, blob = _origin(net, number, loss.bottom[1], _KEEP_VALUES)
            if origin is layer.message:
                yield number, loss, list(origin.top).index(blob)


def _origin(
    net: Net, before: int, blob: str, passed: set[str]
) -> tuple[LayerParameter | None, str]:
    """The layer that makes a blob, looking back through those of the `passed` types."""
    for layer in reversed(net.layers[:before]):
        if blob in layer.top:
            if type_of(layer) not in passed or not layer.bottom:
                return layer, blob
            blob = layer.bottom[0]
    return None, blob


def _transformed(layer: DataLayer, data: Data) -> Array | None:
    settings = layer.transform
    if settings.HasField("mean_file") or len({*settings.mean_value}) > 1:
        return None
    mean = np.float32(settings.mean_value[0] if settings.mean_value else 0)
    values: Array = (data.values - mean) * np.float32(settings.scale)
    return values
