"""Parse each format of annotation, which has a file for each image or one for a whole dataset."""

import json
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from caffedb._image.header import IMAGE_SUFFIX
from caffedb._labels.table import Table, is_numeric, parse_numbers, parse_table
from caffedb._labels.text import (
    PATH_HEADING,
    decode_lines,
    decode_text,
    find_label_columns,
    fold_heading,
)
from caffedb._schema.boxes import LARGEST_FRACTION, NO_CLASS
from caffedb._schema.classes import LARGEST_NAMED, Names
from caffedb._util.wording import located, option, placed, quoted
from caffedb.errors import DataError

_VOC_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_CVAT_CORNERS = ("xtl", "ytl", "xbr", "ybr")
_CORNER_HEADINGS = (
    _VOC_CORNERS,
    ("x0", "y0", "x1", "y1"),
    ("x1", "y1", "x2", "y2"),
    _CVAT_CORNERS,
    ("left", "top", "right", "bottom"),
)
_CLASS_HEADINGS = ("class|label", "(class|label|category)name|category", "name|categoryid")
_WITHOUT_AREA = ("tag", "point", "points", "line", "linestrip", "polyline", "skeleton")
_LARGEST_CORNER = 1e9


class Box(NamedTuple):
    place: str
    category: str | int
    """A name, or a number from 1. A format that counts from 0 gives one more than it has."""
    corners: Sequence[float]
    """xmin, ymin, xmax and ymax."""
    difficult: bool = False
    area: object = None
    """The area that the file states beside a `bbox`."""


@dataclass(slots=True)
class Annotation:
    """An annotation holds the boxes of one image."""

    size: tuple[float, float] | None = None
    """The height and width that it gives its image."""
    boxes: list[Box] = field(default_factory=list)
    fault: str | None = None
    """The first reason to refuse or skip the image, with its place."""

    def add(self, box: Box) -> None:
        left, top, right, bottom = box.corners
        if box.category == "":
            raise DataError("it has no class")
        if right < left or bottom < top:
            shown = ", ".join(f"{corner:g}" for corner in box.corners)
            raise DataError(f"its corners are reversed: xmin, ymin, xmax and ymax are {shown}")
        self.boxes.append(box)

    @contextmanager
    def reading(self, place: str) -> Iterator[str]:
        """Record an error in one object as a fault of this image alone."""
        try:
            yield place
        except DataError as error:
            self.fault = self.fault or f"{place}: {error}"


@dataclass(frozen=True)
class Annotations:
    """These are all the annotations in one file or folder."""

    name: str
    format: str
    """A value of `box_format`, or "objects" for Hugging Face's."""
    by_name: Mapping[str, Annotation]
    """The key is the image's name in a file for a whole dataset, and else the annotation's path."""
    categories: Names = ()
    """The names of the numbers from 1, if it has any."""
    inputs: Sequence[str] = ()


@dataclass(frozen=True)
class Dialect:
    """A dialect says how to read what a file leaves ambiguous."""

    encoding: str | None = None
    bbox: str | None = None
    has_poses: bool | None = None
    ignores_rotation: bool = False


def unknown_format(finding: str) -> DataError:
    return DataError(f"{finding}. {known_formats()}")


def known_formats() -> str:
    return (
        f"{option('boxes')} reads a folder of Pascal VOC's XML, labelme's JSON, YOLO's text "
        f"({option('box_format', 'yolo')}) or SSD's text ({option('box_format', 'ssd')}); or one "
        "file of COCO's JSON, CVAT's XML for images, a CSV headed filename, class, xmin, ymin, "
        "xmax and ymax, or Hugging Face's `objects` in JSON Lines or in the Parquet files that are "
        "also ROOT"
    )


# A file for each image.


def _read_voc(content: bytes, file: str, dialect: Dialect) -> Annotation:
    """Parse Pascal VOC's XML. An object's parts, such as a person's hands, are left out."""
    root = _xml(content, file, dialect)
    objects = root.findall("object")
    if root.tag.lower() != "annotation" or (not objects and root.findall(".//bndbox")):
        raise DataError(f"{file} is not Pascal VOC's XML: an <annotation> of <object>s")
    annotation = Annotation(_size(root.findtext("size/height"), root.findtext("size/width")))
    for number, element in enumerate(objects, 1):
        name = _text(element.findtext("name"))
        with annotation.reading(f"{file}, object {number} ({quoted(name)})") as place:
            if len(boxes := element.findall("bndbox")) != 1:
                raise DataError(f"it needs one <bndbox>, and has {len(boxes)}")
            corners = [_number(boxes[0].findtext(corner), corner) for corner in _VOC_CORNERS]
            if not dialect.ignores_rotation:
                corners = _rotated(corners, element.findtext("attributes/*[name='rotation']/value"))
            annotation.add(Box(place, name, corners, _is_set(element.findtext("difficult"))))
    return annotation


def _read_yolo(content: bytes, file: str, dialect: Dialect) -> Annotation:
    """Parse YOLO's lines, which have a box or a polygon. Keypoints or a confidence may follow."""
    annotation = Annotation()
    for place, category, values in _numbered_lines(content, file, dialect):
        with located(place):
            is_pose = dialect.has_poses and len(values) > 5
            if max(values[:4] if is_pose else values) >= LARGEST_FRACTION:
                raise DataError(
                    f"its numbers are no fractions; pixels need {option('box_format', 'ssd')}"
                )
            if len(values) == 5 and not 0 <= values[4] <= 1:
                raise DataError("its last number is no confidence from 0 to 1; remove it")
            x, y, width, height = values[:4]
            corners = [x - width / 2, y - height / 2, x + width / 2, y + height / 2]
            if len(values) > 5 and not is_pose:
                corners = _enclosing(values[: len(values) // 2 * 2])
            annotation.add(Box(place, category + 1, corners))
    return annotation


def has_poses(contents: Iterable[bytes], dialect: Dialect) -> bool:
    """Return whether YOLO's longer lines are boxes with keypoints. Raise if they fit both ways."""
    rows: list[list[float]] = []
    for content in contents:
        with suppress(DataError):  # It is reported in its turn.
            rows += (row for _, _, row in _numbered_lines(content, "", dialect) if len(row) > 5)
    if len(set(map(len, rows))) != 1:
        return False
    if 2 * sum(map(_is_like_a_pose, rows)) > len(rows):
        return True
    if sum(map(_could_be_a_pose, rows)) >= 0.9 * len(rows):
        raise DataError(
            "its longer lines could be polygons, or boxes with keypoints; give "
            f"{option('box_format', 'yolo-polygon')} or yolo-pose"
        )
    return False


def _could_be_a_pose(values: Sequence[float]) -> bool:
    """Return whether the first four numbers are a box in the image that suits the later points."""
    x, y, width, height = values[:4]
    is_inside = width / 2 <= min(x, 1 - x) + 0.01 and height / 2 <= min(y, 1 - y) + 0.01
    points = zip(values[4::2], values[5::2], strict=False)
    reach = max(max(abs(a - x) / (width or 1), abs(b - y) / (height or 1)) for a, b in points)
    return is_inside and 0.2 < reach < 0.55 and not _is_parallelogram(values)


def _is_parallelogram(values: Sequence[float]) -> bool:
    return len(values) in (8, 9) and all(
        abs(values[i] + values[i + 4] - values[i + 2] - values[i + 6]) < 0.001 for i in (0, 1)
    )


def _is_like_a_pose(values: Sequence[float]) -> bool:
    """Return whether the first four numbers are likelier a box than two points of a polygon."""
    x, y, width, height, *rest = values
    is_tracked = len(rest) == 2 and rest[1] >= 1  # A confidence, and the object's id.
    if is_tracked or min(rest) <= -1 or max(rest) >= 2:  # A missing keypoint, or a visible one.
        return True
    for step in (2, 3):  # Each keypoint may have a visibility or a confidence.
        points = [point for point in zip(rest[::step], rest[1::step], strict=False) if any(point)]
        left, top, right, bottom = _enclosing([x, y, *(n for point in points for n in point)])
        is_within = max(x - left, right - x) < 0.55 * width
        is_within &= max(y - top, bottom - y) < 0.55 * height
        has_flags = step == 3 and len(rest) % 3 == 0 and set(rest[2::3]) <= {0, 1}
        is_around = min(x - left, right - x) > width / 8 and min(y - top, bottom - y) > height / 8
        gap = max(left - width, width - right, top - height, height - bottom)
        is_apart = gap > max(right - left, bottom - top)  # A second point would be near the others.
        if is_within and (has_flags or is_around or is_apart):
            return True
    return False


def _read_ssd(content: bytes, file: str, dialect: Dialect) -> Annotation:
    annotation = Annotation()
    for place, label, corners in _numbered_lines(content, file, dialect):
        with located(place):
            if len(corners) > 4 or are_fractions(corners):
                raise DataError(
                    f"it has no four corners in pixels; YOLO's need {option('box_format', 'yolo')}"
                )
            annotation.add(Box(place, label, corners))
    return annotation


def are_fractions(corners: Sequence[float]) -> bool:
    """Return whether corners are fractions of the image, which they may exceed a little."""
    return max(corners) < LARGEST_FRACTION and any(corner % 1 for corner in corners)


def _numbered_lines(
    content: bytes, file: str, dialect: Dialect
) -> Iterator[tuple[str, int, list[float]]]:
    for number, text in decode_lines(content, file, dialect.encoding):
        if text.lstrip().startswith("#"):
            continue
        with located(place := f"{file}, line {number}"):
            category, *values = (_number(word, "class or coordinate") for word in text.split())
            if len(values) < 4 or not (0 <= category < LARGEST_NAMED and category.is_integer()):
                raise DataError("it is no class from 0 to a million with four numbers after it")
        yield place, int(category), values


def _read_json(content: bytes, file: str, dialect: Dialect) -> Annotation:
    root = _json(content, file, dialect)
    if "shapes" in root:
        return _read_labelme(root, file)
    if isinstance(root.get("image"), dict):
        return _read_ssd_json(root, file)
    raise DataError(f'{file} has neither labelme\'s "shapes" nor SSD\'s "image"')


def _read_labelme(root: Mapping[str, Any], file: str) -> Annotation:
    """Parse labelme's JSON. Shapes of one label and one group are the parts of one object."""
    annotation = Annotation(_size(root.get("imageHeight"), root.get("imageWidth")))
    objects: dict[tuple[str, str], tuple[str, list[float]]] = {}
    for number, shape in enumerate(_entries(root, "shapes", file), 1):
        name, group = _text(shape.get("label")), shape.get("group_id")
        if shape.get("shape_type") in _WITHOUT_AREA or name == "__ignore__":
            continue
        with located(place := f"{file}, shape {number} ({quoted(name)})"):
            values = _points(shape.get("points"))
        if shape.get("shape_type") == "circle":
            (x, y), radius = values[:2], math.dist(values[:2], values[2:4])
            values = [x - radius, y - radius, x + radius, y + radius]
        key = name, place if group is None else str(group)
        objects.setdefault(key, (place, []))[1].extend(values)
    for (name, _), (place, values) in objects.items():
        with annotation.reading(place):
            annotation.add(Box(place, name, _enclosing(values)))
    return annotation


def _read_ssd_json(root: Mapping[str, Any], file: str) -> Annotation:
    """Parse SSD's JSON, adding in float32 as SSD does. A category's id is its class's name."""
    annotation = Annotation(_stated_size(root["image"]))
    for number, entry in enumerate(_entries(root, "annotation", file), 1):
        with annotation.reading(f"{file}, annotation {number}") as place:
            box = np.array(_bbox(entry), np.float32)
            corners = [*box[:2].tolist(), *(box[:2] + box[2:]).tolist()]
            name = str(_id(entry, "category_id"))
            annotation.add(Box(place, name, corners, _is_set(entry.get("iscrowd"))))
    return annotation


# One file for a whole dataset.


def _read_coco(content: bytes, file: str, dialect: Dialect) -> Annotations:
    root = _json(content, file, dialect)
    if not ("images" in root and "categories" in root):
        raise unknown_format(f'{file} has no list of "images" and of "categories", as COCO\'s has')
    images, names = _entries(root, "images", file), _categories(root, content, file)
    with located(file):
        by_id = {_id(image, "id"): Annotation(_stated_size(image)) for image in images}
        by_name = {str(_id(image, "file_name")): by_id[_id(image, "id")] for image in images}
        if not len(by_name) == len(by_id) == len(images):
            raise DataError("two of its images have one id or one file_name; give each its own")
    labels = {key: label for label, key in enumerate(names, 1)}
    for number, entry in enumerate(_entries(root, "annotations", file), 1):
        place, annotation = f"{file}, annotation {number:,} (id {entry.get('id')!r:.40})", None
        try:  # `reading` would add seconds to the million objects of COCO's training set.
            if (annotation := by_id.get(image_id := _id(entry, "image_id"))) is None:
                raise DataError(f"its image_id {image_id!r} is not among the images; correct it")
            if (category := _id(entry, "category_id")) not in labels:
                raise DataError(f"its category_id {category!r} is no class in the categories")
            annotation.add(_box_of(place, labels[category], entry, dialect))
        except DataError as error:
            if annotation is None:
                raise placed(place, error) from None
            annotation.fault = annotation.fault or f"{place}: {error}"
    return Annotations(file, "coco", by_name, tuple(names.values()))


def read_coco_categories(content: bytes, file: str, dialect: Dialect) -> Annotations:
    """Parse only the categories, since the rest of COCO's training set takes half a minute."""
    if len(starts := list(re.finditer(rb'"categories"\s*:\s*', content))) == 1:
        with suppress(ValueError, RecursionError):  # Reading it all says what is wrong.
            rest = decode_text(content[starts[0].end() :], dialect.encoding)
            root = {"categories": json.JSONDecoder().raw_decode(rest)[0]}
            return Annotations(file, "coco", {}, tuple(_categories(root, content, file).values()))
    return _read_coco(content, file, dialect)


def _categories(root: Mapping[str, Any], content: bytes, file: str) -> dict[int | str, str]:
    """Return the name of each class by its id, in the order of the ids."""
    categories = _entries(root, "categories", file)
    with located(file):
        names = {_id(entry, "id"): _text(entry.get("name") or entry["id"]) for entry in categories}
        if len(names) < len(categories):
            raise DataError("two of its categories have one id; give each its own")
    ids = sorted(names, key=lambda key: (isinstance(key, str), key))
    # Roboflow puts a heading above its classes, as a category 0 that no object has.
    headings = [entry.get("supercategory") for entry in categories if _id(entry, "id")]
    if 0 in names and names[0] in headings and not re.search(rb'"category_id"[\s:"]+0', content):
        ids.remove(0)
    elif ids and ids[0] != 1 and NO_CLASS.fullmatch(names[ids[0]]):
        ids.pop(0)
    return {key: names[key] for key in ids}


def _read_cvat(content: bytes, file: str, dialect: Dialect) -> Annotations:
    root = _xml(content, file, dialect)
    if root.find("image[@name]") is None or root.find("track") is not None:
        raise unknown_format(
            f"{file} is not CVAT's XML for images, which has <image> and no <track>"
        )
    by_name: dict[str, Annotation] = {}
    for image in root.iterfind("image"):
        if (name := image.get("name", "")) in by_name:
            raise DataError(f"{file} has two images named {quoted(name)}; rename or remove one")
        annotation = by_name[name] = Annotation(_stated_size(image.attrib))
        for number, shape in enumerate(image, 1):
            with annotation.reading(f"{file}, {quoted(name)}, shape {number}") as place:
                if shape.tag == "box":
                    corners = [_number(shape.get(corner), corner) for corner in _CVAT_CORNERS]
                elif shape.tag == "polygon":
                    points = [point.split(",") for point in shape.get("points", "").split(";")]
                    corners = _enclosing(_points(points))
                elif shape.tag in _WITHOUT_AREA:
                    continue
                else:
                    raise DataError(f"a <{shape.tag}> is no box or polygon; export it as COCO")
                difficult = _is_set(shape.findtext("attribute[@name='difficult']"))
                corners = _rotated(corners, shape.get("rotation"))
                annotation.add(Box(place, _text(shape.get("label")), corners, difficult))
    return Annotations(file, "cvat", by_name)


def read_rows(content: bytes, file: str, dialect: Dialect) -> Annotations:
    """Parse a table that has a row for each box, or `objects` in a row for each image."""
    expected = [heading for headings in _CORNER_HEADINGS for heading in headings]
    table = parse_table(decode_lines(content, file, dialect.encoding), file, headings=expected)
    headings = list(map(fold_heading, table.headings))
    paths = [i for i, heading in enumerate(headings) if PATH_HEADING.fullmatch(heading)]
    if not paths:
        raise unknown_format(f"{file} has no header with a column of images")
    path = max(paths, key=lambda i: any(map(IMAGE_SUFFIX.search, map(str, table.column(i)[:1]))))
    if "" in (names := list(map(_text, table.column(path)))):
        raise DataError(f"{table.place(names.index(''))}: it names no image; fill that in")
    if "objects" in headings:
        return read_objects(table, names, (), dialect)
    headings[path] = ""  # It may be `name`, as the class's may.
    classes = find_label_columns(headings, *_CLASS_HEADINGS)
    corners = next((c for c in _CORNER_HEADINGS if all(headings.count(h) == 1 for h in c)), ())
    if len(classes) != 1 or not corners or {"x3", "rotation"} & set(headings):
        raise unknown_format(
            f"{file}: {table.column_summary} are not headed as one class and two corners"
        )
    return _read_box_rows(table, names, classes[0], list(map(headings.index, corners)))


def _read_box_rows(
    table: Table, names: Sequence[str], class_column: int, columns: Sequence[int]
) -> Annotations:
    """Parse a row for each box. One with neither class nor corners is an image without objects."""
    flags, sizes = _column(table, "difficult", "iscrowd"), _sizes(table)
    is_number = cache(lambda text: is_numeric(text, table))
    by_name, rows = defaultdict[str, Annotation](Annotation), []
    for row, name in enumerate(names):
        texts = [_text(table.column(i)[row]) for i in columns]
        with by_name[name].reading(table.place(row)):
            if all(map(is_number, texts)):
                rows.append(row)
            elif any(texts) or _text(table.column(class_column)[row]):
                raise DataError(f"its corners {texts!r:.80} are not four numbers")
    for row, values in zip(rows, parse_numbers(table, columns, rows).tolist(), strict=True):
        annotation, name = by_name[names[row]], _text(table.column(class_column)[row])
        annotation.size = annotation.size or sizes[row]
        with annotation.reading(table.place(row)) as place:
            corners = [_number(value, "coordinate") for value in values]
            annotation.add(Box(place, name, corners, _is_set(flags[row])))
    return Annotations(table.name, "csv", dict(by_name))


def read_objects(
    table: Table, names: Sequence[str], categories: Names, dialect: Dialect
) -> Annotations:
    """Parse Hugging Face's column `objects`, in which each has a `bbox` and a category."""
    if "objects" not in map(fold_heading, table.headings):
        raise unknown_format(f"{table.name} has no column 'objects' among {table.column_summary}")
    by_name = defaultdict[str, Annotation](Annotation)
    for row, (cell, size) in enumerate(zip(_column(table, "objects"), _sizes(table), strict=True)):
        annotation = by_name[names[row]]
        annotation.size = size
        with annotation.reading(table.place(row)) as place:
            for number, entry in enumerate(_as_rows(cell), 1):
                with annotation.reading(f"{place}, object {number}") as within:
                    category = _id(entry, "categories" if "categories" in entry else "category")
                    category = category + 1 if isinstance(category, int) else category.strip()
                    annotation.add(_box_of(within, category, entry, dialect))
    if len({type(box.category) for image in by_name.values() for box in image.boxes}) > 1:
        raise DataError(f"{table.name} has both names and numbers as categories; keep to one")
    return Annotations(table.name, "objects", dict(by_name), categories)


def _column(table: Table, *headings: str) -> Sequence[Any]:
    """Return the cells under the first of these headings that the table has, or else Nones."""
    columns = {fold_heading(heading): i for i, heading in enumerate(table.headings)}
    return next((table.column(columns[h]) for h in headings if h in columns), [None] * len(table))


def _sizes(table: Table) -> list[tuple[float, float] | None]:
    heights, widths = (_column(table, f"image{side}", side) for side in ("height", "width"))
    return list(map(cache(_size), map(_text, heights), map(_text, widths)))


def _as_rows(cell: Any) -> list[dict[str, Any]]:
    """Return a cell's objects. Hugging Face stores them as a list for each of their fields."""
    if isinstance(cell, dict):
        columns = {key: values for key, values in cell.items() if isinstance(values, list)}
        if len(set(map(len, columns.values()))) == 1:
            rows = zip(*columns.values(), strict=True)
            return [dict(zip(columns, row, strict=True)) for row in rows]
    elif isinstance(cell, list) and all(isinstance(entry, dict) for entry in cell):
        return cell
    raise DataError("its objects are null, or are not lists of one length")


# What the readers share.


def _xml(content: bytes, file: str, dialect: Dialect) -> ElementTree.Element:
    try:
        is_declared = not dialect.encoding and b" encoding=" in content[:60]
        text = content if is_declared else decode_text(content, dialect.encoding)
        # ElementTree fetches no external entity, and expat limits the growth of the others.
        return ElementTree.fromstring(text.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        hint = "" if content.isascii() else f"; if it is not UTF-8, give {option('list_encoding')}"
        raise DataError(f"{file} is not valid XML ({error}){hint}") from None


def _json(content: bytes, file: str, dialect: Dialect) -> dict[str, Any]:
    """Parse a JSON object. Any other JSON value gives an empty one."""
    with located(file):
        text = decode_text(content, dialect.encoding)
    try:
        root = json.loads(text, object_hook=_without_outline)
    except (ValueError, RecursionError) as error:
        raise DataError(f"{file} is not valid JSON ({error!s:.200})") from None
    return root if isinstance(root, dict) else {}


def _without_outline(entry: dict[str, Any]) -> dict[str, Any]:
    """Drop polygons, which are most of COCO's file and take ten times their text in memory."""
    entry.pop("segmentation", None)
    entry.pop("keypoints", None)
    return entry


def _entries(root: Mapping[str, Any], key: str, file: str) -> list[dict[str, Any]]:
    entries = root.get(key, [])
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise DataError(f'{file}: its "{key}" are not a list of objects; correct that')
    return entries


def _id(entry: Mapping[str, Any], key: str) -> int | str:
    """Return an id or a name. Tools write the same id as 7, 7.0 and "7" alike."""
    if isinstance(value := entry.get(key), int):
        return value
    if isinstance(value, float) and value.is_integer():
        return int(value)
    if isinstance(value, str) and key.endswith("id") and value.isdecimal() and len(value) < 19:
        return int(value)
    if not isinstance(value, str):
        raise DataError(f"{quoted(str(entry)[:100])} has no {key}")
    return value


def _box_of(place: str, category: str | int, entry: Mapping[str, Any], dialect: Dialect) -> Box:
    """Return the box of an object with COCO's fields, to which CVAT adds a rotation."""
    x, y, right, bottom = _bbox(entry)
    corners: Sequence[float]
    corners = (x, y, right, bottom) if dialect.bbox == "xyxy" else (x, y, x + right, y + bottom)
    if isinstance(attributes := entry.get("attributes"), dict):
        corners = _rotated(corners, attributes.get("rotation"))
    difficult = _is_set(entry.get("difficult", entry.get("iscrowd")))
    return Box(place, category, corners, difficult, entry.get("area"))


def _bbox(entry: Mapping[str, Any]) -> list[float]:
    if not isinstance(box := entry.get("bbox"), list) or len(box) != 4:
        raise DataError(f"its bbox is {box!r:.80}, not four numbers")
    return [_number(value, "coordinate") for value in box]


def _points(points: object) -> list[float]:
    """Return the x and the y of each point, in one flat list."""
    pairs = points if isinstance(points, list) else []
    if len(pairs) < 2 or not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise DataError(f"its points are {points!r:.80}, not two or more pairs of x and y")
    return [_number(value, "coordinate") for pair in pairs for value in pair]


def _enclosing(points: Sequence[float]) -> list[float]:
    return [min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])]


def _rotated(corners: Sequence[float], degrees: object) -> list[float]:
    """Return the box that encloses this one, once it is rotated about its centre."""
    if not degrees or not (angle := math.radians(_number(degrees, "rotation"))):
        return list(corners)
    left, top, right, bottom = corners
    # Rounded, so that a quarter turn is exact.
    cos, sin = (abs(round(part(angle), 15)) for part in (math.cos, math.sin))
    x, y, dx, dy = (left + right) / 2, (top + bottom) / 2, (right - left) / 2, (bottom - top) / 2
    dx, dy = dx * cos + dy * sin, dx * sin + dy * cos
    return [x - dx, y - dy, x + dx, y + dy]


def _number(value: Any, what: str) -> float:
    try:
        if abs(number := float(value)) < _LARGEST_CORNER and not isinstance(value, bool):
            return number
    except (TypeError, ValueError, OverflowError):
        pass
    shown = "missing" if value in (None, "") else f"{quoted(str(value)[:40])}, not a number"
    raise DataError(f"its {what} is {shown}")


def _size(height: object, width: object) -> tuple[float, float] | None:
    """Return the height and width, or None if one is missing, 0 or unreadable, as is common."""
    with suppress(DataError):
        if min(size := (_number(height, "height"), _number(width, "width"))) >= 1:
            return size
    return None


def _stated_size(image: Mapping[str, Any]) -> tuple[float, float] | None:
    return _size(image.get("height"), image.get("width"))


def _text(cell: object) -> str:
    return "" if cell is None else str(cell).strip()


def _is_set(flag: object) -> bool:
    """Return whether a flag is on. Tools write "1", "true" and "Unspecified" there."""
    return bool(flag) and _text(flag).lower() in ("1", "1.0", "true", "yes")


# The reader of each format, and the extensions that show a format.

IMAGE_READERS = {"voc": _read_voc, "labelme": _read_json, "yolo": _read_yolo, "ssd": _read_ssd}
EXTENSIONS = {"voc": ".xml", "labelme": ".json", "yolo": ".txt", "ssd": ".txt"}
DATASET_READERS = {"coco": _read_coco, "cvat": _read_cvat, "csv": read_rows}
DATASET_FORMATS = {".json": "coco", ".xml": "cvat", ".csv": "csv", ".tsv": "csv", ".jsonl": "csv"}
