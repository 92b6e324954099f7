"""One Data layer against its database and its mean."""

from collections.abc import Iterator

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._format.net import DataLayer, Net, type_of
from caffedb._loading.prototxt import mean_of
from caffedb._tools.nets.data import Data, Finding
from caffedb._util.wording import counted, shape_text, some_of
from caffedb.errors import DataError, NotFoundError

_FAR, _NOTICEABLE = 0.5, 0.1  # In standard deviations of the data.


def check_layer(net: Net, layer: DataLayer, data: Data | None) -> Iterator[Finding]:
    mean = None
    try:
        mean = mean_of(layer)
    except (DataError, NotFoundError) as error:
        yield Finding(str(error))
    if not layer.is_seen_by_caffe:
        yield Finding(
            "Caffe 1.0 ignores old `layers` inside a solver; move the net to a file of its own"
        )
    if not layer.message.data_param.batch_size:
        yield Finding("there is no batch_size; add one to data_param")
    if layer.fork_settings:
        yield Finding(
            f"Caffe has no {some_of(layer.fork_settings)} in transform_param; correct that unless "
            "you train with a fork, whose own settings these checks do not follow",
            is_error=False,
        )
    if layer.ignored_settings:
        names = some_of(layer.ignored_settings)
        text = f"Caffe ignores {names} in data_param; move that to transform_param"
        yield Finding(text, is_error=False)
    if data is None:
        return
    yield from _check_backend(layer, data)
    yield from _check_forcing(layer, data)
    shapes = _served_shapes(layer, data)
    yield from _check_sizes(net, layer, data, shapes)
    if mean is not None:
        yield from _check_mean(layer, data, shapes, mean)


def _check_backend(layer: DataLayer, data: Data) -> Iterator[Finding]:
    given = layer.message.data_param
    backend = given.DB.Name(given.backend)
    if backend != data.backend:
        said = "its backend is " + ("not one of Caffe's" if backend == "OTHER" else backend)
        said = said if given.HasField("backend") else "it has no backend, which means LEVELDB"
        yield Finding(
            f"{said}, and {data.view.name} is in {data.backend}; write backend: {data.backend}"
        )


def _check_forcing(layer: DataLayer, data: Data) -> Iterator[Finding]:
    forced = [name for name in ("force_color", "force_gray") if getattr(layer.transform, name)]
    if forced and not data.view.is_encoded:
        text = f"Caffe ignores {forced[0]}, as the records of {data.view.name} are not encoded"
        yield Finding(text, is_error=False)
    elif len(forced) > 1:
        yield Finding("it has both force_color and force_gray, which Caffe refuses; keep one")


def _served_shapes(layer: DataLayer, data: Data) -> list[Shape]:
    forced = 3 if layer.transform.force_color else 1 if layer.transform.force_gray else None
    if forced and data.view.is_encoded:
        return list(dict.fromkeys((forced, *shape[1:]) for shape in data.shapes))
    return data.shapes


def _takes_any_size(net: Net) -> bool:
    """An InnerProduct needs one size, unless something pools to one first."""
    types = set(map(type_of, net.layers))
    pools = types & {"spp", "roipooling"} or any(
        layer.pooling_param.global_pooling for layer in net.layers
    )
    return bool(pools) or "innerproduct" not in types


def _check_sizes(net: Net, layer: DataLayer, data: Data, shapes: list[Shape]) -> Iterator[Finding]:
    crop, name = layer.transform.crop_size, data.view.name
    if small := [shape_text(shape) for shape in shapes if min(shape[1:]) < crop]:
        yield Finding(
            f"its crop_size of {crop} is larger than records of {name} ({some_of(small, 3)}); "
            "crop less, or build larger records"
        )
    if layer.message.data_param.batch_size == 1 and _takes_any_size(net):
        return  # Caffe then reshapes the net for each record.
    listed = some_of([shape_text(shape) for shape in shapes], 3)
    if len({shape[0] for shape in shapes}) > 1:
        remedy = "add force_color: true" if data.view.is_encoded else "build it again"
        yield Finding(f"{name} mixes numbers of channels ({listed}), which no batch can; {remedy}")
    elif len(shapes) > 1 and not crop:
        yield Finding(
            f"{name} has mixed sizes ({listed}), and there is no crop_size; add one, or build with "
            "--height and --width"
        )


def _check_mean(
    layer: DataLayer, data: Data, shapes: list[Shape], mean: Array
) -> Iterator[Finding]:
    is_image = layer.transform.HasField("mean_file")
    for shape in shapes:
        if is_image and mean.shape != shape:
            remedy = "make it with `caffedb mean`" if len(shapes) == 1 else "use mean_value"
            yield Finding(
                f"its mean_file {layer.transform.mean_file} is {shape_text(mean.shape)}, but "
                f"{data.view.name} has records of {shape_text(shape)}; {remedy}"
            )
            return
        if len(mean) not in (1, shape[0]):
            yield Finding(
                f"it has {counted(len(mean), 'mean_value')}, but {data.view.name} has records of "
                f"{counted(shape[0], 'channel')}; give one, or one for each channel"
            )
            return
    if shapes == data.shapes and mean.any() and data.channel_moments:
        yield from _compare(mean.mean(axis=(1, 2), dtype=float), *data.channel_moments)


def _compare(given: Array, actual: Array, std: Array) -> Iterator[Finding]:
    unit = max(std.mean(), np.abs(actual).max() / 10, 1e-6)  # Flat images have no spread.
    gap, reversed_gap = (np.abs(own - actual).max() / unit for own in (given, given[::-1]))
    own, theirs = (" ".join(f"{value:.4g}" for value in each) for each in (given, actual))
    if len(given) == 3 and gap > _NOTICEABLE and reversed_gap < gap / 2:
        yield Finding(
            f"its mean ({own}) looks like the data's ({theirs}) with the channels reversed; give "
            "the mean in the order of the records",
            is_error=False,
        )
    elif gap > _FAR:
        text = f"its mean ({own}) is far from the data's ({theirs}); `caffedb mean` makes theirs"
        yield Finding(text, is_error=False)
