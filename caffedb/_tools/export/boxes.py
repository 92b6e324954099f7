"""The boxes of an export, in pixels, as COCO's file and Hugging Face's detection sets have them."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from caffedb._dataset.targets import box_counts, boxes_as_label
from caffedb._image.header import read_header
from caffedb._schema.boxes import exported
from caffedb._schema.classes import UNUSED, placeholder, with_placeholders
from caffedb._tools.export.images import ImageFile, set_upright
from caffedb._tools.export.job import Export
from caffedb._util.wording import located
from caffedb.errors import DataError

_REMEDY = "`caffedb verify` names such records, and `--without` leaves them out"


def category_names(job: Export) -> tuple[str, ...]:
    """Of the labels from 1 on."""
    labels = sorted(box_counts(job.data))
    if labels and labels[0] < 1:
        raise DataError(
            f"{job.data.name} has boxes of the class {labels[0]}, which is none; {_REMEDY}"
        )
    names = job.data.schema.names or ("",)
    with located(job.data.name):
        names = with_placeholders(names, [label for label in labels if label >= len(names)])
    return tuple(placeholder(n) if name == UNUSED else name for n, name in enumerate(names))[1:]


def objects_of(job: Export, file: ImageFile) -> tuple[dict[str, int], list[dict[str, Any]]]:
    """The size of the image that is written, and its objects."""
    header, datum = read_header(file.content), job.data.records.datum(file.position)
    data = set_upright(job.data, datum.data) if datum.encoded else job.data
    size = header.height, header.width
    return {"width": size[1], "height": size[0]}, exported(
        boxes_as_label(data, file.position), size
    )


class CocoFile:
    """Gathers the entries as text, which takes a tenth of the memory."""

    def __init__(self, job: Export) -> None:
        self._job, self._names = job, category_names(job)
        self._images: list[str] = []
        self._annotations: list[str] = []

    def add(self, file: ImageFile, path: str) -> None:
        size, objects = objects_of(self._job, file)
        image_id = file.position + 1  # COCO's evaluation takes an id of 0 for none.
        self._images.append(json.dumps({"id": image_id, "file_name": path, **size}))
        for each in objects:
            ids = {"id": len(self._annotations) + 1, "image_id": image_id}
            ids |= {"category_id": each.pop("label"), "iscrowd": int(each.pop("difficult"))}
            self._annotations.append(json.dumps(ids | each))

    def write(self, path: Path) -> None:
        categories = (json.dumps({"id": n, "name": own}) for n, own in enumerate(self._names, 1))
        lists: dict[str, Iterable[str]] = {
            "categories": categories,
            "images": self._images,
            "annotations": self._annotations,
        }
        with path.open("w", encoding="ascii", newline="\n") as file:
            file.write('{"info": {}, "licenses": []')
            for key, entries in lists.items():
                file.writelines([f',\n"{key}": [\n', ",\n".join(entries), "\n]"])
            file.write("}\n")
