"""The boxes of an export, in pixels, as COCO's file and Hugging Face's detection sets have them."""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from caffedb._image.header import read_header
from caffedb._store.targets import boxes_as_label
from caffedb._targets.names import UNUSED, placeholder, with_placeholders
from caffedb._tools.export.images import ImageFile
from caffedb._tools.export.job import Export
from caffedb._util.wording import located
from caffedb.errors import DataError

_REMEDY = "`caffedb verify` names such records, and `--without` leaves them out"


def category_names(job: Export) -> tuple[str, ...]:
    """Of the labels from 1 on."""
    labels = sorted(job.contents.boxes or ())
    if labels and labels[0] < 1:
        raise DataError(
            f"{job.view.name} has boxes of the class {labels[0]}, which is none; {_REMEDY}"
        )
    names = job.view.class_names or ("",)
    with located(job.view.name):
        names = with_placeholders(names, [label for label in labels if label >= len(names)])
    return tuple(placeholder(n) if name == UNUSED else name for n, name in enumerate(names))[1:]


def objects_of(job: Export, file: ImageFile) -> tuple[dict[str, int], list[dict[str, Any]]]:
    """The size of the image that is written, and its objects."""
    view, header = job.view, read_header(file.content)
    is_its_own_file = view.decode == "native" or view.datum(file.position).data == file.content
    boxes = boxes_as_label(
        replace(view, decode="native") if is_its_own_file else view, file.position
    )
    sides = np.array([header.width, header.height] * 2)
    pixels = boxes.corners * sides.astype(np.float64)
    # Two decimals, wherever they give the same float32 again.
    short = pixels.round(2)
    pixels = np.where((short / sides).astype(np.float32) == boxes.corners, short, pixels)
    bboxes = np.concatenate([pixels[:, :2], (pixels[:, 2:] - pixels[:, :2]).round(12)], axis=1)
    objects = [
        {"bbox": bbox, "area": round(bbox[2] * bbox[3], 4), "label": label, "difficult": difficult}
        for bbox, label, difficult in zip(
            bboxes.tolist(), boxes.labels.tolist(), boxes.difficult.tolist(), strict=True
        )
    ]
    return {"width": header.width, "height": header.height}, objects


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
