"""Settle what a dataset's targets are, read their numbers and boxes, and pair them with images."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array
from caffedb._format.encode import RecordKind
from caffedb._image.header import pending_orientation
from caffedb._image.mask import IGNORED
from caffedb._schema import BOXES, CLASS, IMAGE, VECTOR, Schema, Target, infer_kind
from caffedb._schema.boxes import describe_invalid, turned
from caffedb._schema.target import sample_positions
from caffedb._store.pairing import geometry_mismatch, other_halves, pair_mismatch
from caffedb._store.records import Records
from caffedb._store.scan import SCAN_BYTES, all_labels
from caffedb._util.checks import MAX_PIXELS, Progress
from caffedb._util.wording import counted, located, option, placed, quoted, warn
from caffedb.datum import Boxes, datum_to_array, form_of, parse_annotations
from caffedb.errors import DataError, NotFoundError, UsageError

_ONE_FLOAT = RecordKind((1, 1, 1), is_float=True)


def with_target_kind(data: Dataset, kind: Target) -> Dataset:
    """Give the targets the kind that the user states, whatever was recorded or inferred."""
    if data.targets is not None and not kind.has_label_database:
        raise UsageError(f"{data.targets.name} holds targets, which cannot be {kind.plural}")
    half = _as_kind(data.target_half, kind, data.target_half.profile.form())
    half = replace(
        half,
        schema=replace(half.schema, kind_is_stated=kind.has_label_database, has_points_name=False),
    )
    stated = half if data.targets is None else replace(data, targets=half)
    if stated is not half and (fault := geometry_mismatch(data.records, half.records, half.schema)):
        raise DataError(fault)
    if kind.has_coordinates and data.kind is not kind:
        _check_coordinates(stated)
    return stated


def _check_coordinates(data: Dataset) -> None:
    """Check points as a build does. Without their images, they may lie anywhere."""
    records, kind = data.target_half.records, data.kind

    def read(positions: Iterable[int]) -> Iterator[tuple[int, Array, int]]:
        for position in positions:
            with suppress(DataError):  # A record's fault is reported when it is read.
                image = data.targets and form_of(bytes(data.records.value(position)))
                side = max(image.shape[1:]) if image else MAX_PIXELS  # It may yet be turned.
                yield position, datum_to_array(records.datum(position)), side

    with located(records.name):
        kind.check_sample(target for _, target, _ in read(sample_positions(len(data))))
    for position, target, side in read(range(len(data))):
        if fault := kind.first_invalid(target[None], (side, side)):
            raise DataError(f"{records.place(position)}: {fault[1]}")


def as_targets(data: Dataset) -> Dataset:
    """Read records as the targets of others, even if they were built as images."""
    data = replace(data, targets=None, gives_boxes=False)
    if data.kind.has_label_database:
        return data
    forms = {shard.path: shard.form(data.decode) for shard in data.records.shards}
    kinds = {infer_kind(form): path for path, form in forms.items() if form}
    if len(kinds) > 1 and not all(kind.is_picture for kind in kinds):
        held = " and ".join(f"{path} holds {kind.plural}" for kind, path in kinds.items())
        raise DataError(f"the kinds of the targets differ: {held}; read them apart")
    data = replace(data, schema=replace(data.schema, kind=data.schema.kind and CLASS))
    return _as_kind(data, next(iter(kinds)) if len(kinds) == 1 else IMAGE, None)


def _as_kind(data: Dataset, kind: Target, form: RecordKind | None) -> Dataset:
    schema = data.schema
    if not schema.kind and schema.names and any(data.profile.numbers(CLASS)):
        schema = replace(schema, kind=CLASS)  # Its names are then those of its labels.
    with located(data.name):
        return replace(data, schema=schema.as_kind(kind, form))


def check_kind_is_known(data: Dataset) -> None:
    """Raise if the records may be masks or gray images, for a job that treats those apart."""
    kind = infer_kind(None if data.schema.kind or data.targets else data.profile.form())
    if kind.is_picture and kind.holds_classes and not any(data.profile.numbers(CLASS)):
        raise DataError(
            f"{data.name} has no labels, and does not record whether it holds gray images or "
            f"{kind.plural}; say which with {option('target_kind', 'class')} or "
            f"{option('target_kind', kind.name)}"
        )


def repeats_labels(data: Dataset) -> bool:
    """Return whether each record is its label as one float, as `labels_out` stores classes."""
    if data.schema.kind not in (None, VECTOR) or data.records.kinds != {_ONE_FLOAT}:
        return False
    if data.schema.label_names:
        return True
    if data.schema.kind and data.schema.names and not any(data.profile.numbers(CLASS)):
        return False  # It is a named quantity.
    for shard in data.records.shards:
        for position in range(shard.file.count):
            with suppress(DataError):  # A record's fault is reported when it is read.
                if (datum := shard.datum(position)).float_data != [datum.label]:
                    return False
    return True


def holds_only_labels(data: Dataset) -> bool:
    """Return whether it `repeats_labels`, and says nothing more, such as a column's name."""
    return not (data.schema.kind and data.schema.names) and repeats_labels(data)


def has_target_classes(data: Dataset) -> bool:
    """Return whether the targets have classes, or would once their columns had names."""
    return data.kind.shows_classes(("",)) and not holds_only_labels(data.target_half)


def counts_in_each(data: Dataset, progress: Progress | None = None) -> Iterator[Counter[int]]:
    """Count the numbers in each record's target. This reads whole records."""
    records, kind = data.target_half.records, data.kind
    for positions in records.chunks(SCAN_BYTES):
        records.prefetch(positions)
        for position, record in zip(positions.tolist(), records.values(positions), strict=True):
            try:
                yield kind.count([record])
            except DataError as error:
                raise placed(records.place(position), error) from None
        if progress:
            progress(positions.item(-1) + 1, len(records))


def total_counts(data: Dataset, progress: Progress | None = None) -> Counter[int]:
    total: Counter[int] = Counter()
    for counts in counts_in_each(data, progress):
        total.update(counts)
    return total


def is_black_and_white(data: Dataset) -> bool:
    """Return whether these are masks that hold only 0 and 255, with some 255."""
    values = set[int]()
    if data.kind.ignore_label == IGNORED:
        records = data.records.whole()
        for position in range(len(records)):
            with suppress(DataError):  # A record's fault is reported when it is read.
                values.update(data.kind.count([bytes(records.value(position))]))
            if values - {0, IGNORED}:
                return False
    return IGNORED in values


def box_counts(data: Dataset) -> Counter[int]:
    """Count the boxes of each class in its own records, even if only some records have any."""
    return total_counts(Dataset(data.records, Schema(BOXES)))


def stored_boxes(data: Dataset, position: int) -> Boxes | None:
    """Check a record and return its boxes, or None if it is not SSD's."""
    value = bytes(data.records.value(position))
    data.records.check_one(position)
    with located(data.records.place(position)):
        boxes, lacks_boxes = parse_annotations(value)
    if lacks_boxes:
        warn(f"{data.name} has annotations without a box, which are left out; see `caffedb verify`")
    return boxes


def exif_turn(data: Dataset, position: int) -> int:
    """Return the EXIF orientation of a record's image. It is 1 for a raw or a damaged record."""
    with suppress(DataError):  # A record's fault is reported when it is read.
        if (datum := data.records.datum(position)).encoded:
            return pending_orientation(datum.data)
    return 1


def decoded_boxes(data: Dataset, position: int) -> Boxes | None:
    """Return a record's boxes, turned with its image if decoding sets that upright."""
    boxes = stored_boxes(data, position)
    if boxes and data.decode != "native" and (datum := data.records.datum(position)).encoded:
        with located(data.records.place(position)):
            return turned(boxes, pending_orientation(datum.data))
    return boxes


def boxes_as_label(data: Dataset, position: int) -> Boxes:
    """Return a record's boxes, or raise unless a model could be trained on them."""
    boxes = decoded_boxes(data, position)
    if boxes is None or (fault := describe_invalid(boxes)):
        cause = "it has a class label among records with boxes" if boxes is None else fault
        place = data.records.place(position)
        raise DataError(f"{place}: {cause}; `caffedb verify` names all such records")
    return boxes


def paired(images: Dataset, targets: Dataset) -> Dataset:
    """Give images their targets, or raise unless each belongs to the image at its position."""
    if fault := pair_mismatch(images.records, targets.records):
        raise DataError(fault)
    return replace(images, targets=as_targets(targets), gives_boxes=False)


def other_half_of(data: Dataset) -> Dataset | None:
    """Open the records that were written with these, if any were. Raise if they are gone."""
    if not (paths := other_halves(data.records)):
        return None
    half = Dataset.of(Records.open(paths))
    if len(half) != len(data.records.whole()):
        return half  # `pair_mismatch` says how they differ.
    return replace(half, records=replace(half.records, selection=data.records.selection))


def with_recorded_targets(images: Dataset, *, required: bool) -> Dataset:
    """Give images the targets that were written with them, if there were any.

    If those are no longer in their place, this raises where they are `required`, and else warns.
    """
    if images.targets is not None or images.schema.target.has_label_database:
        return images
    try:
        targets = other_half_of(images)
    except NotFoundError as error:
        if required:
            remedy = (
                f"name them with {option('targets')}, or leave them with "
                f"{option('no_targets', True)}"
            )
            raise NotFoundError(f"{error}; {remedy}") from None
        warn(f"{error}; going on with the images alone")
        return images
    return images if targets is None else paired(images, targets)


def check_can_be_written(
    data: Dataset, *, compares_labels: bool = True, skip_bad: bool = False
) -> None:
    """Refuse a wrong pair before it is written anew, after which nothing would show that."""
    if (targets := data.targets) is None:
        return
    if (kind := data.schema.target).has_label_database:
        raise UsageError(
            f"{data.name} holds {kind.plural}, which have no targets; give the images first, and "
            f"{data.name} as {option('targets')}"
        )
    try:
        fault = differing_classes(data, targets) if compares_labels else None
    except DataError:
        if skip_bad:  # The damaged record is skipped in its turn.
            return
        raise
    if fault:
        raise DataError(fault)


def only_repeat_labels(data: Dataset) -> bool:
    """Return whether the targets say nothing that the labels of the images do not."""
    targets = data.targets
    return bool(targets and holds_only_labels(targets) and not differing_labels(data, targets))


def differing_classes(images: Dataset, targets: Dataset) -> str | None:
    """Return a message if a label database of classes no longer repeats its images' labels."""
    if not (targets and holds_only_labels(targets)):
        return None
    # In Caffe's own pairs, the labels of one half may all be fillers.
    are_used = (all_labels(half.records).any() for half in (targets, images))
    is_meant = targets.schema.label_names or all(are_used)
    return differing_labels(images, targets) if is_meant else None


def differing_labels(images: Dataset, targets: Dataset) -> str | None:
    differ = all_labels(images.records) != all_labels(targets.fully_checked().records)
    if not differ.any():
        return None
    return (
        f"{counted(int(differ.sum()), 'image')} of {images.name} have another label than in "
        f"{targets.name}, such as {quoted(images.records.key(int(differ.argmax())))}; if one half "
        "was relabelled, shuffled or appended to, do the same to the other"
    )
