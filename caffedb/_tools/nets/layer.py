"""One Data layer against its database and its mean."""

from collections.abc import Iterator

import numpy as np

from caffedb._format.arrays import Array, Shape
from caffedb._format.net import DataLayer, Net
from caffedb._loading.prototxt import mean_of
from caffedb._tools.nets.data import Data
from caffedb._util.findings import Finding
from caffedb._util.wording import counted, option, shape_text, some_of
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
    if not 1 <= (count := len(layer.message.top)) <= 2:
        yield Finding(f"it has {count} tops; give it one for the images, and one for any labels")
    if layer.fork_settings and not layer.is_annotated:
        yield Finding(
            f"Caffe has no {some_of(layer.fork_settings)} in transform_param; correct that unless "
            "you train with a fork, whose own settings these checks do not follow",
            is_error=False,
            gist=f"{some_of(layer.fork_settings)} in transform_param",
        )
    if layer.ignored_settings:
        names = some_of(layer.ignored_settings)
        text = f"Caffe ignores {names} in data_param; move that to transform_param"
        yield Finding(text, is_error=False)
    if data is None:
        return
    yield from _check_backend(layer, data)
    yield from _check_forcing(layer, data)
    yield from _check_depth(layer, data)
    shapes = data.decoded_shapes(layer)
    yield from _check_sizes(layer, data, shapes)
    if net.phase == "TRAIN" and data.order_warning:
        yield Finding(data.order_warning, is_error=False)
    if mean is not None:
        yield from _check_mean(layer, data, shapes, mean)


def _check_backend(layer: DataLayer, data: Data) -> Iterator[Finding]:
    given = layer.message.data_param
    backend = given.DB.Name(given.backend)
    if backend != data.backend:
        said = "its backend is " + ("not one of Caffe's" if backend == "OTHER" else backend)
        said = said if given.HasField("backend") else "it has no backend, which means LEVELDB"
        yield Finding(
            f"{said}, and {data.records.name} is in {data.backend}; write backend: {data.backend}"
        )


def _check_forcing(layer: DataLayer, data: Data) -> Iterator[Finding]:
    forced = [name for name in ("force_color", "force_gray") if getattr(layer.transform, name)]
    if forced and not data.records.is_encoded:
        text = f"Caffe ignores {forced[0]}, as the records of {data.records.name} are not encoded"
        yield Finding(text, is_error=False)
    elif len(forced) > 1:
        yield Finding("it has both force_color and force_gray, which Caffe refuses; keep one")


def _check_depth(layer: DataLayer, data: Data) -> Iterator[Finding]:
    if layer.transform.force_color or layer.transform.force_gray:
        return
    for header in data.deep_files[:1]:
        setting = "force_gray" if {shape[0] for shape in data.shapes} == {1} else "force_color"
        yield Finding(
            f"{data.records.name} has records encoded as {header.bits}-bit {header.format}, on "
            f"which Caffe aborts; add {setting}: true to keep their top 8 bits, or build it with "
            f"{option('float', True)}"
        )


def _is_resized(layer: DataLayer) -> bool:
    return layer.is_annotated and "resize_param" in layer.fork_settings


def served_shapes(layer: DataLayer, data: Data) -> list[Shape]:
    """What the layer makes of its records. A fork's own settings may resize them, to 0x0 here."""
    shapes, crop = data.decoded_shapes(layer), layer.transform.crop_size
    if layer.fork_settings or layer.is_annotated:
        shapes = [(shape[0], 0, 0) for shape in shapes]
    elif crop:
        shapes = [(shape[0], crop, crop) for shape in shapes]
    return list(dict.fromkeys(shapes))


def remedy_for_mixed(layer: DataLayer, data: Data) -> str:
    shapes = data.decoded_shapes(layer)
    if len({shape[0] for shape in shapes}) > 1:
        if data.contents.raw_kinds:
            return f"build it again, all in colour or with {option('gray', True)}"
        return "add force_color: true"
    remedy = "add a crop_size, or use `caffedb copy --height H --width W`"
    if {shape[1:] for shape in shapes} != {shape[1:] for shape in data.shapes}:
        return f"Caffe turns JPEGs by their EXIF when it forces their colours, so {remedy}"
    return remedy


def _check_sizes(layer: DataLayer, data: Data, shapes: list[Shape]) -> Iterator[Finding]:
    crop, name = layer.transform.crop_size, data.records.name
    is_sure = layer.is_annotated or not layer.fork_settings  # A fork's own may resize.
    if _is_resized(layer):
        shapes = list({shape[0]: (shape[0], crop, crop) for shape in shapes}.values())
    if small := [shape_text(shape) for shape in shapes if min(shape[1:]) < crop]:
        yield Finding(
            f"its crop_size of {crop} is larger than records of {name} ({some_of(small, 3)}); "
            "crop less, or build larger records",
            is_error=is_sure,
        )
    if layer.message.data_param.batch_size == 1:
        return  # Caffe then reshapes the net for each record, if its weights allow that.
    listed = some_of([shape_text(shape) for shape in shapes], 3)
    remedy = remedy_for_mixed(layer, data)
    if len({shape[0] for shape in shapes}) > 1:
        yield Finding(f"{name} mixes numbers of channels ({listed}), which no batch can; {remedy}")
    elif len(shapes) > 1 and not crop:
        text = f"{name} has mixed sizes ({listed}), which no batch can; {remedy}"
        yield Finding(text, is_error=is_sure)


def _check_mean(
    layer: DataLayer, data: Data, shapes: list[Shape], mean: Array
) -> Iterator[Finding]:
    is_image = layer.transform.HasField("mean_file") and not _is_resized(layer)
    for shape in shapes:
        if is_image and mean.shape != shape:
            remedy = "make it with `caffedb mean`" if len(shapes) == 1 else "use mean_value"
            yield Finding(
                f"its mean_file {layer.transform.mean_file} is {shape_text(mean.shape)}, but "
                f"{data.records.name} has records of {shape_text(shape)}; {remedy}"
            )
            return
        if len(mean) not in (1, shape[0]):
            yield Finding(
                f"it has {counted(len(mean), 'mean_value')}, but {data.records.name} has records "
                f"of {counted(shape[0], 'channel')}; give one, or one for each channel"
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
