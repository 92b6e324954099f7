"""Checking a database down to its pixels."""

from collections.abc import Callable
from functools import partial

import numpy as np

from caffedb._format.arrays import Array, Indices, Shape
from caffedb._image import jpeg
from caffedb._image.codec import warning_for_caffe
from caffedb._image.header import format_of, read_header
from caffedb._loading.records import read_one, records_at
from caffedb._store.integrity import Findings, find_damage
from caffedb._store.view import View
from caffedb._util.wording import located
from caffedb.errors import DataError, MissingExtraError

Visitor = Callable[[list[bytes], list[int], list[Shape]], None]
"""Given the keys of some records, and the labels and shapes of the valid ones among them."""


def check_database(view: View, visit: Visitor = lambda *_: None) -> Findings:
    """The files and the checksums, and that each record parses, decodes and is finite."""
    return find_damage(view, partial(_check_records, visit))


def _check_records(visit: Visitor, view: View, positions: Indices, findings: Findings) -> None:
    records = records_at(view, positions)
    images = records.block(range(len(records)))
    if images is not None and _is_finite(images):
        visit(view.keys(positions), records.labels.tolist(), [images.shape[1:]] * len(images))
        return
    labels, shapes = [], []
    for position in positions.tolist():
        try:
            image, label = _valid_record(view, position, findings)
        except DataError as error:
            findings.errors.append(str(error))
        except MissingExtraError as error:
            findings.unchecked.append(f"encoded records were not decoded. {error}")
        else:
            labels.append(label)
            shapes.append(image.shape)
    visit(view.keys(positions), labels, shapes)


def _valid_record(view: View, position: int, findings: Findings) -> tuple[Array, int]:
    datum = view.datum(position)
    kind = format_of(datum.data) if datum.encoded else None
    if kind:
        with located(view.place(position)):
            warning = warning_for_caffe(read_header(datum.data))
        if warning and warning not in findings.unchecked:
            findings.unchecked.append(warning)
    try:
        image, label = read_one(view, position)
    except MissingExtraError:
        if kind == "JPEG":
            with located(view.place(position)):
                jpeg.check(datum.data)
        raise
    if not _is_finite(image):
        findings.add_not_finite(view.place(position))
    return image, label


def _is_finite(images: Array) -> bool:
    return images.dtype == np.uint8 or bool(np.isfinite(images).all())
