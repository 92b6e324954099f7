"""Pascal VOC's XML: a file for each image."""

from xml.etree import ElementTree

from caffedb._labels.boxes.marks import Marks, is_set, number_in, size_in
from caffedb._labels.words import CORNERS
from caffedb._util.wording import located, quoted
from caffedb.errors import DataError


def read_voc(content: bytes, file: str) -> Marks:
    """An object's parts, such as a person's hands, are no objects."""
    try:
        # ElementTree fetches no external entity, and expat limits the growth of the others.
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise DataError(f"{file} is not valid XML in UTF-8 or UTF-16 ({error})") from None
    if root.tag.lower() != "annotation":
        raise DataError(f"{file} is not Pascal VOC's XML: it holds <{root.tag}>, not <annotation>")
    marks = Marks(size_in(root.findtext("size/height"), root.findtext("size/width")))
    objects = root.findall("object")
    if not objects and root.find(".//bndbox") is not None:
        raise DataError(f"{file} has boxes, but no <object> directly in its <annotation>")
    for number, each in enumerate(objects, 1):
        name = (each.findtext("name") or "").strip()
        with located(place := f"{file}, object {number} ({quoted(name)})"):
            if len(boxes := each.findall("bndbox")) != 1:
                raise DataError(f"it needs one <bndbox>, and has {len(boxes)}")
            corners = [number_in(boxes[0].findtext(corner), corner) for corner in CORNERS]
            marks.add(place, name, corners, is_set(each.findtext("difficult")))
    return marks
