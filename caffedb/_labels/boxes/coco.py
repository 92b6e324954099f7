"""Boxes as x, y, width and height: COCO's file, SSD's JSON for one image, and Hugging Face's."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from caffedb._containers.parquet import Parquet
from caffedb._labels.boxes.marks import Class, Marks, Table, is_set, number_in, size_in
from caffedb._util.wording import located, quoted
from caffedb.errors import DataError

_FIELDS = ("x", "y", "width", "height")
_KEPT = ("id", "image_id", "category_id", "bbox", "iscrowd")


def read_coco(content: bytes, file: str) -> Table:
    top = _parsed(content, file)
    images, categories = (_objects(top, key, file) for key in ("images", "categories"))
    with located(file):
        names = {_id(own, "id"): str(own.get("name") or own["id"]).strip() for own in categories}
        marks_of = {
            _id(own, "id"): Marks(size_in(own.get("height"), own.get("width"))) for own in images
        }
        if len(names) < len(categories) or len(marks_of) < len(images):
            raise DataError("two of its images or categories have one id; give each its own")
        by_name = {str(_id(own, "file_name")): marks_of[_id(own, "id")] for own in images}
        if len(by_name) < len(images):
            raise DataError("two of its images have one file_name; join their annotations")
    ids = sorted(names, key=lambda own: (isinstance(own, str), own))
    labels: dict[object, Class] = {own: label for label, own in enumerate(ids, 1)}
    for number, each in enumerate(
        _objects(top, "annotations", file) if "annotations" in top else (), 1
    ):
        place = f"{file}, annotation {number:,}" + (f" (id {each['id']})" if "id" in each else "")
        try:
            marks = marks_of.get(_id(each, "image_id"))
            if marks is None:
                raise DataError(f"its image_id {each['image_id']} is not among the images")
        except DataError as error:
            raise DataError(f"{place}: {error}; correct it or remove it") from None
        try:
            if (label := labels.get(_id(each, "category_id"))) is None:
                raise DataError(f"its category_id {each['category_id']} is not in the categories")
            marks.add(place, label, _corners(each.get("bbox")), is_set(each.get("iscrowd")))
        except DataError as error:
            marks.fault = marks.fault or f"{place}: {error}"
    return Table(by_name, [names[own] for own in ids], list(map(str, ids)))


def read_ssd_json(content: bytes, file: str) -> Marks:
    """A category's id stands for the class of that name."""
    top = _parsed(content, file)
    if not isinstance(image := top.get("image"), dict):
        raise DataError(f'{file} has no "image", as SSD\'s JSON for one image has')
    marks = Marks(size_in(image.get("height"), image.get("width")))
    # SSD's own script writes no list for an image without objects.
    for number, each in enumerate(
        _objects(top, "annotation", file) if "annotation" in top else (), 1
    ):
        with located(place := f"{file}, annotation {number}"):
            corners = _corners(each.get("bbox"), np.float32)
            marks.add(place, str(_id(each, "category_id")), corners, is_set(each.get("iscrowd")))
    return marks


def read_objects(root: Parquet) -> Table:
    """The column `objects`, with a `bbox` and a `category` for each. Categories count from 0."""
    by_name, paths, names = {}, iter(root.paths), root.tables[0].object_names
    for table in root.tables:
        if "objects" not in table.types or table.object_names != names:
            what = "other class names" if "objects" in table.types else "no column 'objects'"
            raise DataError(f"{table.name} has {what}; give the files of one detection dataset")
        for row, cell in enumerate(table.values("objects")):
            marks = by_name[next(paths)] = Marks(counts_from_zero=True)
            place = table.place(row)
            try:
                for number, each in enumerate(_as_rows(cell), 1):
                    place = f"{table.place(row)}, object {number}"
                    kind = _id(each, "category")
                    is_hard = is_set(each.get("difficult", each.get("iscrowd")))
                    label = kind + 1 if isinstance(kind, int) else kind
                    marks.add(place, label, _corners(each.get("bbox")), is_hard)
            except DataError as error:
                marks.fault = f"{place}: {error}"
    return Table(by_name, names)


def _as_rows(cell: Any) -> list[dict[str, Any]]:
    """Hugging Face stores a list of objects as a list for each of their fields."""
    if isinstance(cell, dict):
        columns = {key: own for key, own in cell.items() if isinstance(own, list)}
        if len({len(own) for own in columns.values()}) == 1:
            return [
                dict(zip(columns, own, strict=True)) for own in zip(*columns.values(), strict=True)
            ]
    elif isinstance(cell, list) and all(isinstance(own, dict) for own in cell):
        return cell
    raise DataError("its objects are null, or are not lists of one length")


def _parsed(content: bytes, file: str) -> dict[str, Any]:
    try:
        top = json.loads(content, object_hook=_without_outlines)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file} is not valid JSON ({error!s:.200})") from None
    if not isinstance(top, dict):
        raise DataError(f"{file} holds a list, as a detector's results do, and not annotations")
    return top


def _without_outlines(each: dict[str, Any]) -> dict[str, Any]:
    """Polygons are most of COCO's file, and would take ten times their text in memory."""
    return {key: each[key] for key in _KEPT if key in each} if "category_id" in each else each


def _objects(top: Mapping[str, Any], key: str, file: str) -> list[dict[str, Any]]:
    found = top.get(key)
    if not isinstance(found, list) or not all(isinstance(each, dict) for each in found):
        raise DataError(
            f'{file} has no list of "{key}"; give a file such as instances_val2017.json'
        )
    return found


def _id(each: Mapping[str, Any], key: str) -> int | str:
    """Tools write the same id as 7, 7.0 and "7"."""
    value = each.get(key)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and key.endswith("id") and value.isdecimal() and len(value) < 19:
        return int(value)
    if not isinstance(value, int | str):
        raise DataError(f"{quoted(str(each)[:100])} has no {key}")
    return value


def _corners(box: object, number: Any = float) -> list[float]:
    """`number` is the type in which the sums are made."""
    if not isinstance(box, list) or len(box) != len(_FIELDS):
        raise DataError(f"its bbox is {box!s:.80}, not x, y, width and height")
    x, y, width, height = map(number, map(number_in, box, _FIELDS))
    return [float(x), float(y), float(x + width), float(y + height)]
