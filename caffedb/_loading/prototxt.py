"""A Data layer's transform_param as the settings of a Transform."""

from pathlib import Path
from typing import Any

from caffedb._format.arrays import NPY_MAGIC, Array
from caffedb._format.net import DataLayer, no_data_layer, read_nets
from caffedb._util.checks import check_choice
from caffedb._util.files import map_file
from caffedb._util.wording import located, placed, quoted, shape_text, some_of, warn
from caffedb.blob import as_mean, load_mean
from caffedb.errors import DataError, NotFoundError, UsageError
from caffedb.proto.blob_pb2 import BlobProto


def transform_settings(path: Path, phase: str, name: str | None) -> dict[str, Any]:
    layer = _chosen_layer(path, phase, name)
    settings = layer.transform
    try:
        with located(layer.place):
            mean = mean_of(layer)
    except NotFoundError as error:
        raise placed(layer.place, error) from None
    if settings.force_color and settings.force_gray:
        raise DataError(f"{layer.place}: Caffe refuses force_color with force_gray; keep one")
    forks, misplaced = some_of(layer.fork_settings, 20), some_of(layer.ignored_settings)
    unfollowed = {
        "mirror, since it mirrors nothing in testing": settings.mirror and not layer.is_training,
        f"{forks}, which only a fork of Caffe has": forks,
        f"{misplaced} in data_param, and nor does Caffe": misplaced,
    }
    for setting in filter(unfollowed.get, unfollowed):
        warn(f"{layer.place}: the Transform does not follow {setting}")
    return {
        "train": layer.is_training,
        "mean": mean,
        "scale": settings.scale if settings.HasField("scale") else None,
        "crop_size": settings.crop_size or None,
        "mirror": settings.mirror,
        "forced_channels": 1 if settings.force_gray else 3 if settings.force_color else None,
    }


def mean_of(layer: DataLayer) -> Array | None:
    """CHW, or C x 1 x 1 for mean_value. Errors do not name the layer."""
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


def _chosen_layer(path: Path, phase: str, name: str | None) -> DataLayer:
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
