"""The boxes of records, and the numbers in their targets. These read whole records."""

from collections import Counter
from collections.abc import Iterator

from caffedb._image.header import orientation_of
from caffedb._store.scan import SCAN_BYTES
from caffedb._store.view import View
from caffedb._targets import TargetKind
from caffedb._targets.boxes import fault_of, turned
from caffedb._util.options import Progress
from caffedb._util.wording import located, placed, warn
from caffedb.datum import Boxes, parse_annotations
from caffedb.errors import DataError


def boxes_at(view: View, position: int) -> Boxes | None:
    """Of a valid record. None if it is not SSD's."""
    value = bytes(view.value(position))
    view.check_unchanged_at(position)
    with located(view.place(position)):
        boxes, without = parse_annotations(value)
    if without:
        warn(f"{view.name} has annotations without a box, which are left out; see `caffedb verify`")
    return boxes


def boxes_as_decoded(view: View, position: int) -> Boxes | None:
    """A decode to colour or gray sets an image upright, and so its boxes have to turn."""
    boxes = boxes_at(view, position)
    if boxes and view.decode != "native" and (datum := view.datum(position)).encoded:
        with located(view.place(position)):
            return turned(boxes, orientation_of(datum.data))
    return boxes


def boxes_as_label(view: View, position: int) -> Boxes:
    """Of a valid record. It raises unless a model could be trained on them."""
    boxes = boxes_as_decoded(view, position)
    if boxes is None or (fault := fault_of(boxes)):
        cause = "it has a class label among records with boxes" if boxes is None else fault
        raise DataError(f"{view.place(position)}: {cause}; `caffedb verify` names all such records")
    return boxes


def count_targets(view: View, kind: TargetKind, progress: Progress | None = None) -> Counter[int]:
    counts: Counter[int] = Counter()
    for positions in view.chunks(SCAN_BYTES):
        view.expect(positions)
        records = view.values(positions)
        with located(view.name):
            counts += kind.count(records)
        if progress:
            progress(positions.item(-1) + 1, len(view))
    return counts


def numbers_in_each(view: View, kind: TargetKind) -> Iterator[Counter[int]]:
    for positions in view.chunks(SCAN_BYTES):
        view.expect(positions)
        for position, record in zip(positions.tolist(), view.values(positions), strict=True):
            try:
                yield kind.count([record])
            except DataError as error:
                raise placed(view.place(position), error) from None
