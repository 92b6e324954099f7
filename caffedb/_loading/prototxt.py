"""Reads a Data layer's transform_param."""

from pathlib import Path

from caffedb._format.arrays import NPY_MAGIC, Array
from caffedb._format.net import DataLayer, no_data_layer, read_nets
from caffedb._util.checks import check_choice
from caffedb._util.files import map_file
from caffedb._util.wording import quoted, shape_text, some_of, warn
from caffedb.blob import as_mean, load_mean
from caffedb.errors import DataError, UsageError
from caffedb.proto.blob_pb2 import BlobProto


def warn_of_unfollowed(layer: DataLayer) -> None:
    start = f"{layer.place}: the Transform does not follow"
    if layer.transform.mirror and not layer.is_training:
        warn(f"{start} mirror, since it mirrors nothing in testing")
    if layer.fork_settings:
        warn(f"{start} {some_of(layer.fork_settings, 20)}, which only a fork of Caffe has")
    if layer.ignored_settings:
        warn(f"{start} {some_of(layer.ignored_settings)} in data_param, and nor does Caffe")


def mean_of(layer: DataLayer) -> Array | None:
    """Return a layer's mean as CHW, or C x 1 x 1 for mean_value. Errors do not name the layer."""
    settings = layer.transform
    if settings.HasField("mean_file") and settings.mean_value:
        raise DataError("it has both mean_file and mean_value, which Caffe refuses; keep one")
    if not settings.HasField("mean_file"):
        return as_mean(list(settings.mean_value)) if settings.mean_value else None
    file = layer.find("mean_file", settings.mean_file)
    content = map_file(file)
    if content[: len(NPY_MAGIC)] == NPY_MAGIC:
        raise DataError(f"Caffe cannot read the .npy file {file}; save the mean as .binaryproto")
    mean, blob = load_mean(file), BlobProto.FromString(content[:])
    is_legacy = any(map(blob.HasField, ("num", "channels", "height", "width")))
    axes = [blob.num, blob.channels, blob.height, blob.width] if is_legacy else blob.shape.dim
    if (*axes, 1, 1, 1)[:4] != (1, *mean.shape):  # Caffe adds missing axes at the end.
        raise DataError(
            f"its mean_file {file} is {shape_text(tuple(axes))}, but Caffe needs four axes, "
            f"1x{shape_text(mean.shape)}; load it with caffedb.load_mean and save it with save_mean"
        )
    return mean


def find_layer(path: Path, phase: str, name: str | None) -> DataLayer:
    check_choice("phase", str(phase).lower(), ("train", "test"))
    nets = read_nets(path)
    if not any(net.data_layers for net in nets):
        raise no_data_layer(path, nets)
    nets = [net for net in nets if net.phase == phase.upper()]
    for warning in filter(None, (net.level_warning for net in nets)):
        warn(warning)
    layers = [layer for net in nets for layer in net.data_layers]
    usual = [layer for net in nets if not net.lifts_an_exclusion for layer in net.data_layers]
    chosen = _named(usual, name) or _named(layers, name)
    names = list(dict.fromkeys(quoted(layer.message.name) for layer in layers))
    if not layers:
        raise DataError(f"{path} has no Data layer in the {phase.lower()} phase; try the other")
    if len({layer.message.name for layer in chosen}) != 1:
        raise UsageError(
            f"{path}: choose a Data layer of that phase with layer=, from {some_of(names, 20)}"
        )
    if len({str(layer.transform) for layer in chosen}) > 1:
        raise DataError(f"{chosen[0].place}: layers of this name differ in settings; rename them")
    return chosen[0]


def _named(layers: list[DataLayer], name: str | None) -> list[DataLayer]:
    return [layer for layer in layers if name in (None, layer.message.name)]
