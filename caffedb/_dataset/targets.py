"""These functions settle what a dataset's targets are, and read their numbers and boxes."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

from caffedb._dataset.dataset import Dataset
from caffedb._format.arrays import Array
from caffedb._format.encode import RecordKind
from caffedb._image.header import pending_turn
from caffedb._image.mask import IGNORED
from caffedb._schema import BOXES, CLASS, IMAGE, VECTOR, Schema, Target, infer_kind
from caffedb._schema.boxes import fault_of, turned
from caffedb._schema.mask import sampled
from caffedb._store.pairing import other_framing
from caffedb._store.scan import SCAN_BYTES
from caffedb._util.checks import MAX_PIXELS, Progress
from caffedb._util.wording import located, option, placed, warn
from caffedb.datum import Boxes, datum_to_array, form_of, parse_annotations
from caffedb.errors import DataError, UsageError

_ONE_FLOAT = RecordKind((1, 1, 1), is_float=True)


def with_target_kind(data: Dataset, kind: Target) -> Dataset:
    """Give the targets the kind that the user states, whatever was recorded or inferred."""
    if data.targets is not None and not kind.has_own_database:
        raise UsageError(f"{data.targets.name} holds targets, which cannot be {kind.plural}")
    half = _as_kind(data.holder, kind, data.holder.part.form())
    half = replace(half, schema=replace(half.schema, kind_is_sure=kind.has_own_database or None))
    stated = half if data.targets is None else replace(data, targets=half)
    if stated is not half and (fault := other_framing(data.records, half.records, half.schema)):
        raise DataError(fault)
    if kind.has_coordinates and data.kind is not kind:
        _check_coordinates(stated)
    return stated


def _check_coordinates(data: Dataset) -> None:
    """Check points as a build does. Without their images, they may lie anywhere."""
    records, kind = data.holder.records, data.kind

    def read(positions: Iterable[int]) -> Iterator[tuple[int, Array, int]]:
        for position in positions:
            with suppress(DataError):  # A record's fault is reported when it is read.
                image = data.targets and form_of(bytes(data.records.value(position)))
                side = max(image.shape[1:]) if image else MAX_PIXELS  # It may yet be turned.
                yield position, datum_to_array(records.datum(position)), side

    with located(records.name):
        kind.check_set(target for _, target, _ in read(sampled(len(data))))
    for position, target, side in read(range(len(data))):
        if fault := kind.fault_in(target[None], (side, side)):
            raise DataError(f"{records.place(position)}: {fault[1]}")


def as_targets(data: Dataset) -> Dataset:
    """Read records as the targets of others, even if they were built as images."""
    data = replace(data, targets=None, gives_boxes=False)
    if data.kind.has_own_database:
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
    if not schema.kind and schema.names and any(data.part.numbers(CLASS)):
        schema = replace(schema, kind=CLASS)  # Its names are then those of its labels.
    with located(data.name):
        return replace(data, schema=schema.as_kind(kind, form))


def check_kind_is_known(data: Dataset) -> None:
    """Raise if the records may be masks or gray images, for a job that treats those apart."""
    kind = infer_kind(None if data.schema.kind or data.targets else data.part.form())
    if kind.is_picture and kind.holds_classes and not any(data.part.numbers(CLASS)):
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
    if data.schema.kind and data.schema.names and not any(data.part.numbers(CLASS)):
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
    return data.kind.shows_classes(("",)) and not holds_only_labels(data.holder)


def counts_in_each(data: Dataset, progress: Progress | None = None) -> Iterator[Counter[int]]:
    """Count the numbers in each record's target. This reads whole records."""
    records, kind = data.holder.records, data.kind
    for positions in records.chunks(SCAN_BYTES):
        records.expect(positions)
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
    if data.kind.discarded == IGNORED:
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
            return pending_turn(datum.data)
    return 1


def decoded_boxes(data: Dataset, position: int) -> Boxes | None:
    """Return a record's boxes, turned with its image if decoding sets that upright."""
    boxes = stored_boxes(data, position)
    if boxes and data.decode != "native" and (datum := data.records.datum(position)).encoded:
        with located(data.records.place(position)):
            return turned(boxes, pending_turn(datum.data))
    return boxes


def boxes_as_label(data: Dataset, position: int) -> Boxes:
    """Return a record's boxes, or raise unless a model could be trained on them."""
    boxes = decoded_boxes(data, position)
    if boxes is None or (fault := fault_of(boxes)):
        cause = "it has a class label among records with boxes" if boxes is None else fault
        place = data.records.place(position)
        raise DataError(f"{place}: {cause}; `caffedb verify` names all such records")
    return boxes
