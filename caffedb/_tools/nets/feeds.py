"""Check each Data layer by itself, against its database, its mean and SSD's label map."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from caffedb._dataset.dataset import Dataset
from caffedb._dataset.targets import box_counts
from caffedb._format.arrays import Array, Indices, Shape
from caffedb._format.net import DataLayer, Net
from caffedb._image.codec import warning_for_caffe
from caffedb._image.header import Header, format_of, orientation_of, read_header
from caffedb._image.orientation import is_sideways
from caffedb._labels.class_file import read_label_map
from caffedb._loading.fetch import fetch
from caffedb._loading.render import read_images
from caffedb._loading.transform import load_layer_mean
from caffedb._schema import BOXES, infer_kind
from caffedb._schema.classes import UNUSED, Classes
from caffedb._store.directory import holds_lmdb, holds_plain_database, shards_in
from caffedb._store.records import Records
from caffedb._store.scan import SCAN_BYTES, Contents, all_labels, labels_and_shapes
from caffedb._tools.digests import Digests, compute_digests
from caffedb._util.findings import Finding, not_checked, warning
from caffedb._util.wording import counted, quoted, shape_text, some_of
from caffedb.datum import parse_datum
from caffedb.errors import DataError, MissingExtraError, NotFoundError

_SAMPLED_RECORDS = 1000
_FAR, _NOTICEABLE = 0.5, 0.1  # In standard deviations of the data.
_DETECTION_SETTINGS = ("multibox_loss_param", "detection_output_param", "detection_evaluate_param")


class Facts:
    """These are the facts about a valid database that the checks need, each worked out once."""

    def __init__(self, source: Path, dataset: Dataset) -> None:
        self.dataset, self.records, self.schema = dataset, dataset.records, dataset.schema
        self.name = self.records.name
        self.contents = Contents(self.records)
        self.backend = "LMDB" if holds_lmdb(source) else "LEVELDB"
        self.shapes: list[Shape] = list(self.contents.shapes)
        self.has_pictures = infer_kind(dataset.profile.form()).is_picture

    @cached_property
    def upright_sizes(self) -> list[Shape]:
        """The sizes of its encoded records, once each JPEG is rotated as its EXIF says."""
        sizes: dict[Shape, None] = {}
        for positions in self.records.chunks(SCAN_BYTES):
            shapes = labels_and_shapes(self.records, positions)[1]
            for value, shape in zip(self.records.values(positions), shapes, strict=True):
                if (datum := parse_datum(value)).encoded:
                    is_jpeg = format_of(datum.data) == "JPEG"
                    is_turned = is_jpeg and is_sideways(orientation_of(datum.data))
                    sizes[shape[:0:-1] if is_turned else shape[1:]] = None
        return list(sizes)

    @cached_property
    def deep_headers(self) -> list[Header]:
        """One header for each kind of encoded record that has more than 8 bits."""
        headers = {}
        if self.contents.storage.keys() & {"encoded PNG", "encoded TIFF"}:
            for positions in self.records.chunks(SCAN_BYTES):
                for datum in map(parse_datum, self.records.values(positions)):
                    if datum.encoded and (header := read_header(datum.data)).bits > 8:
                        headers[header.format, header.bits] = header
        return list(headers.values())

    @cached_property
    def lacks_values(self) -> bool:
        """Whether some of its targets are NaN, as missing keypoints are."""
        targets = _images(self.dataset) if self.dataset.kind.may_lack_values else ()
        return any(np.isnan(target).any() for target in targets)

    @cached_property
    def box_classes(self) -> list[int]:
        return sorted(box_counts(self.dataset))

    @cached_property
    def order_warning(self) -> str | None:
        return order_warning(self.records, all_labels(self.records))

    @cached_property
    def digests(self) -> Digests:
        return compute_digests(self.dataset)

    @cached_property
    def channel_moments(self) -> tuple[Array, Array] | None:
        """Each channel's mean and std, from records spread over the database."""
        step = len(self.dataset) // _SAMPLED_RECORDS + 1
        means, squares = [], []
        try:
            for image in _images(self.dataset.subset(slice(None, None, step))):
                means.append(image.mean(axis=(1, 2), dtype=float))
                squares.append(np.square(image, dtype=float).mean(axis=(1, 2)))
        except MissingExtraError:
            return None
        if len(set(map(len, means))) > 1:
            return None
        mean = np.mean(means, axis=0)
        return mean, np.sqrt(np.maximum(np.mean(squares, axis=0) - mean * mean, 0))

    @cached_property
    def values(self) -> Array:
        """The different numbers in its images, as a mask or a vector of labels has them."""
        values = np.empty(0, np.float32)
        for image in _images(self.dataset):
            if image.dtype == np.uint8:
                image = np.flatnonzero(np.bincount(image.ravel()))
            values = np.union1d(values, image.astype(np.float32))
            if len(values) > 1 << 16:  # That is enough to show that they are no class numbers.
                break
        return values


@dataclass(frozen=True, eq=False)
class Feed:
    """A feed is a Data layer in one state of a net, with the database that it reads."""

    net: Net
    layer: DataLayer
    data: Facts

    @property
    def name(self) -> str:
        return quoted(self.layer.message.name)

    @property
    def batch_size(self) -> int:
        return self.layer.message.data_param.batch_size

    @cached_property
    def decoded_shapes(self) -> list[Shape]:
        """The shapes of its images before any crop. Forcing the colours also rotates a JPEG."""
        transform, data = self.layer.transform, self.data
        if not (transform.force_color or transform.force_gray) or not data.records.is_encoded:
            return data.shapes
        shapes = [(3 if transform.force_color else 1, *size) for size in data.upright_sizes]
        return list(dict.fromkeys([*shapes, *(kind.shape for kind in data.contents.raw_kinds)]))

    @cached_property
    def output_shapes(self) -> list[Shape]:
        """The shapes of the images in its top. Where a fork may resize them, the size is 0x0."""
        shapes, crop = self.decoded_shapes, self.layer.transform.crop_size
        if self.layer.fork_settings or self.layer.is_annotated:
            shapes = [(shape[0], 0, 0) for shape in shapes]
        elif crop:
            shapes = [(shape[0], crop, crop) for shape in shapes]
        return list(dict.fromkeys(shapes))

    def locate(self, finding: Finding) -> Finding:
        return finding.at(self.layer.place, self.net.phase)

    def remedy_for_mixed_shapes(self) -> str:
        if len({shape[0] for shape in self.decoded_shapes}) > 1:
            if self.data.contents.raw_kinds:
                return "build it again, all in colour or with `build images --gray`"
            return "add force_color: true"
        remedy = "add a crop_size, or use `caffedb copy --height H --width W`"
        stored_sizes = {shape[1:] for shape in self.data.shapes}
        if {shape[1:] for shape in self.decoded_shapes} != stored_sizes:
            return f"Caffe turns JPEGs by their EXIF when it forces their colours, so {remedy}"
        return remedy


def _images(dataset: Dataset) -> Iterator[Array]:
    for positions in dataset.records.chunks(SCAN_BYTES):
        yield from read_images(fetch(dataset, positions))


def unreadable_by_caffe(records: Records) -> Iterator[str]:
    """Yield each reason why Caffe cannot read a database that is valid."""
    for shard in records.shards:
        if not shard.file.count:
            yield f"{shard.path}: there are no records, so Caffe cannot read it"
        if shard.foreign_keys_warning:
            yield shard.foreign_keys_warning
        if shard.file.is_lmdb_1:
            yield (
                f"{shard.path} is in LMDB 1.0's format, which Caffe cannot open; "
                "`caffedb copy` writes the older one"
            )


def order_warning(records: Records, labels: Indices) -> str | None:
    """Return a warning if `labels`, one for each record, come class by class."""
    runs = 1 + np.count_nonzero(np.diff(labels))
    if not 1 < len(np.unique(labels)) == runs <= len(labels) // 2:
        return None
    return (
        f"{records.name}: the records are sorted by label, and Caffe reads them in that order; "
        "to train on them, use `caffedb copy --shuffle`"
    )


def missing_points_text(name: str) -> str:
    return (
        f"{name}: some of its points are missing, and their NaN would spoil Caffe's EuclideanLoss; "
        "`caffedb ls` marks those records as missing, and `caffedb copy --without` takes its lines"
    )


def open_facts(source: Path, verified: list[Finding]) -> tuple[Facts | None, list[Finding]]:
    """Open a layer's source if it is valid and has records. `verified` is what `verify` found."""
    if errors := [Finding(finding.text) for finding in verified if finding.is_error]:
        return None, errors
    if not holds_plain_database(source):
        what = "has shards, which Caffe cannot read as one" if shards_in(source) else "is no folder"
        return None, [Finding(f"the source {source} {what}; `caffedb copy` makes a plain database")]
    records = Records.open([source])
    try:
        data = Facts(source, Dataset.of(records)) if records else None
    except MissingExtraError as error:
        raise DataError(f"the shapes in {source} cannot be checked. {error}") from None
    # Whether Caffe can read deep files depends on the layer, so _check_decoding judges that.
    about_depth = set(map(warning_for_caffe, data.deep_headers)) if data else set()
    findings = [finding for finding in verified if finding.text not in about_depth]
    return data, [*findings, *map(Finding, unreadable_by_caffe(records))]


def require_matching_type(layer: DataLayer, data: Facts) -> None:
    """Raise unless the layer is of the type that reads such records."""
    if data.contents.annotated and not layer.is_annotated:
        raise DataError(
            f"{data.name} is SSD's, which only the AnnotatedData layer of that fork reads"
        )
    if layer.is_annotated and not data.contents.annotated:
        raise DataError(
            f"{data.name} has no boxes; build it with `build images --boxes`, or read it with a "
            "Data layer"
        )


def check_layer(layer: DataLayer, feed: Feed | None) -> Iterator[Finding]:
    """Check a layer's settings, and its database too if that could be opened."""
    mean = None
    try:
        mean = load_layer_mean(layer)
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
        what = f"{some_of(layer.fork_settings)} in transform_param"
        yield not_checked(
            what,
            f"Caffe has no {what}; correct that unless you train with a fork, whose own settings "
            "these checks do not follow",
        )
    if ignored := some_of(layer.ignored_settings):
        yield warning(f"Caffe ignores {ignored} in data_param; move that to transform_param")
    if feed is None:
        return
    yield from _check_backend(layer, feed.data)
    yield from _check_decoding(layer, feed.data)
    yield from _check_sizes(feed)
    if feed.net.phase == "TRAIN" and feed.data.order_warning:
        yield warning(feed.data.order_warning)
    if mean is not None:
        yield from _check_mean(feed, mean)
    if layer.is_annotated:
        yield from _check_box_classes(feed)


def _check_backend(layer: DataLayer, data: Facts) -> Iterator[Finding]:
    settings = layer.message.data_param
    backend = settings.DB.Name(settings.backend)
    if backend == data.backend:
        return
    cause = "its backend is " + ("not one of Caffe's" if backend == "OTHER" else backend)
    if not settings.HasField("backend"):
        cause = "it has no backend, which means LEVELDB"
    yield Finding(f"{cause}, and {data.name} is in {data.backend}; write backend: {data.backend}")


def _check_decoding(layer: DataLayer, data: Facts) -> Iterator[Finding]:
    forced = [name for name in ("force_color", "force_gray") if getattr(layer.transform, name)]
    if forced and not data.records.is_encoded:
        yield warning(f"Caffe ignores {forced[0]}, as the records of {data.name} are not encoded")
    elif len(forced) > 1:
        yield Finding("it has both force_color and force_gray, which Caffe refuses; keep one")
    elif not forced and data.deep_headers:
        header = data.deep_headers[0]
        setting = "force_gray" if {shape[0] for shape in data.shapes} == {1} else "force_color"
        yield Finding(
            f"{data.name} has records encoded as {header.bits}-bit {header.format}, on which Caffe "
            f"aborts; add {setting}: true to keep their top 8 bits, or build it with "
            "`build images --float`"
        )


def _is_resized_by_ssd(layer: DataLayer) -> bool:
    return layer.is_annotated and "resize_param" in layer.fork_settings


def _check_sizes(feed: Feed) -> Iterator[Finding]:
    layer, name, shapes = feed.layer, feed.data.name, feed.decoded_shapes
    crop = layer.transform.crop_size
    is_certain = layer.is_annotated or not layer.fork_settings  # A fork's settings may resize.
    if _is_resized_by_ssd(layer):
        shapes = list(dict.fromkeys((shape[0], crop, crop) for shape in shapes))
    if small := [shape_text(shape) for shape in shapes if min(shape[1:]) < crop]:
        yield Finding(
            f"its crop_size of {crop} is larger than records of {name} ({some_of(small, 3)}); "
            "crop less, or build larger records",
            is_error=is_certain,
        )
    if feed.batch_size == 1:
        return  # Caffe then reshapes the net for each record, if its weights allow that.
    listed, remedy = some_of(list(map(shape_text, shapes)), 3), feed.remedy_for_mixed_shapes()
    if len({shape[0] for shape in shapes}) > 1:
        yield Finding(f"{name} mixes numbers of channels ({listed}), which no batch can; {remedy}")
    elif len(shapes) > 1 and not crop:
        text = f"{name} has mixed sizes ({listed}), which no batch can; {remedy}"
        yield Finding(text, is_error=is_certain)


def _check_mean(feed: Feed, mean: Array) -> Iterator[Finding]:
    transform, data, shapes = feed.layer.transform, feed.data, feed.decoded_shapes
    is_image = transform.HasField("mean_file") and not _is_resized_by_ssd(feed.layer)
    for shape in shapes:
        if is_image and mean.shape != shape:
            remedy = "make it with `caffedb mean`" if len(shapes) == 1 else "use mean_value"
            yield Finding(
                f"its mean_file {transform.mean_file} is {shape_text(mean.shape)}, but "
                f"{data.name} has records of {shape_text(shape)}; {remedy}"
            )
            return
        if len(mean) not in (1, shape[0]):
            yield Finding(
                f"it has {counted(len(mean), 'mean_value')}, but {data.name} has records "
                f"of {counted(shape[0], 'channel')}; give one, or one for each channel"
            )
            return
    if not (shapes == data.shapes and mean.any() and data.channel_moments):
        return
    stated = mean.mean(axis=(1, 2), dtype=float)
    actual, std = data.channel_moments
    unit = max(std.mean(), np.abs(actual).max() / 10, 1e-6)  # Flat images have no spread.
    gap, reversed_gap = (np.abs(mean - actual).max() / unit for mean in (stated, stated[::-1]))
    its, theirs = (" ".join(f"{value:.4g}" for value in mean) for mean in (stated, actual))
    if len(stated) == 3 and gap > _NOTICEABLE and reversed_gap < gap / 2:
        yield warning(
            f"its mean ({its}) looks like the data's ({theirs}) with the channels reversed; give "
            "the mean in the order of the records"
        )
    elif gap > _FAR:
        yield warning(
            f"its mean ({its}) is far from the data's ({theirs}); `caffedb mean` makes theirs"
        )


def _check_box_classes(feed: Feed) -> Iterator[Finding]:
    """Check SSD's label map, and each layer's num_classes, against the classes of the boxes."""
    data, labels, names = feed.data, feed.data.box_classes, feed.data.schema.class_names
    if file := feed.layer.message.annotated_data_param.label_map_file:
        try:
            classes = read_label_map(feed.layer.find("label_map_file", file))
        except (DataError, NotFoundError) as error:
            yield Finding(str(error))
        else:
            yield from _check_label_map(classes, file, data)
            names = classes.names
    for layer in feed.net.layers:
        for field in filter(layer.HasField, _DETECTION_SETTINGS):
            settings, which = getattr(layer, field), f"layer {quoted(layer.name)}"
            count, background = settings.num_classes, settings.background_label_id
            if outside := [label for label in labels if not 0 <= label < count]:
                yield Finding(
                    f"{data.name} has boxes of the class {some_of(outside)}, but {which} has a "
                    f"num_classes of {count}; with the background, it needs {labels[-1] + 1}"
                )
            elif names and count != len(names):
                yield warning(
                    f"{which} has a num_classes of {count}, but there are {len(names)} classes "
                    "with the background; give it that"
                )
            if background in labels:
                yield Finding(
                    f"{data.name} has boxes of the class {background}, which {which} takes for the "
                    "background, so SSD aborts; count the classes from 1"
                )


def _check_label_map(classes: Classes, file: str, data: Facts) -> Iterator[Finding]:
    remedy = "write its own with `build images --labelmap-out`"
    named = {label for label, name in enumerate(classes.names) if name != UNUSED}
    if missing := [label for label in data.box_classes if label not in named]:
        yield Finding(
            f"{data.name} has boxes of the class {some_of(missing)}, which {file} lacks; {remedy}"
        )
    for label, name in enumerate(data.schema.class_names or ()):
        if BOXES.is_a_name(label, name) and label in named and label not in classes.labels_of(name):
            yield Finding(
                f"the label {label} is {quoted(name)} in {data.name}, but "
                f"{quoted(classes.names[label])} in {file}; {remedy}"
            )
            return
