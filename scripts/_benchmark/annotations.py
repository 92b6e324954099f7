"""Made-up labels, and as many boxes for each image as COCO has."""

import json
import os
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image

from _benchmark.pictures import COUNT, HEIGHT, WIDTH

_BOXES_AN_IMAGE = 860_000 / 118_000
_POINTS_IN_A_POLYGON = 26  # It brings 118,000 images to about 450 MB, as train2017 has.
_CLASSES = 80


@cache
def voc_folder() -> str:
    """An XML file for each of the JPEGs."""
    rng = np.random.default_rng(0)
    for number in range(COUNT):
        objects = [
            f"<object><name>class {rng.integers(_CLASSES)}</name><difficult>0</difficult><bndbox>"
            f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{2 * x}</xmax><ymax>{2 * y}</ymax>"
            "</bndbox></object>\n"
            for x, y in rng.integers(1, HEIGHT // 2, (round(_BOXES_AN_IMAGE), 2))
        ]
        size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height></size>"
        Path(f"voc/{number:04}").mkdir(parents=True, exist_ok=True)
        Path(f"voc/{number:04}/photo.xml").write_text(
            f"<annotation>{size}{''.join(objects)}</annotation>"
        )
    return "voc"


@cache
def _blank_images(count: int) -> tuple[Path, list[str]]:
    # Two levels down, or `build mnist` would list the images as it looks for its labels.
    folder = Path("blank", str(count))
    folder.mkdir(parents=True)
    names = [f"{number:012}.jpg" for number in range(count)]
    for number, name in enumerate(names):
        if number % 50_000:  # A file can have only so many links.
            os.link(folder / names[number - 1], folder / name)
        else:
            Image.new("RGB", (WIDTH, HEIGHT)).save(folder / name)
    return folder, names


@cache
def list_command(count: int, delimiter: str) -> str:
    """It finds all the images and reads all their classes, but builds only the first record."""
    (folder, names), listed = _blank_images(count), f"list-{count}-{ord(delimiter)}.txt"
    header = "path,label\n" if delimiter == "," else ""
    lines = (
        f"{name}{delimiter}{'class ' * bool(header)}{n % 1000}\n" for n, name in enumerate(names)
    )
    Path(listed).write_text(header + "".join(lines))
    return f"build images {folder} {folder}_db --list {listed} --limit 1"


@cache
def coco_command(count: int) -> str:
    """It finds all the images and reads all their boxes, but builds only the first record."""
    (folder, names), rng = _blank_images(count), np.random.default_rng(0)
    images = [
        {"id": n, "file_name": name, "width": WIDTH, "height": HEIGHT}
        for n, name in enumerate(names)
    ]
    categories = [{"id": n, "name": f"class {n}"} for n in range(_CLASSES)]
    with open(f"{folder}.json", "w") as file:
        file.write(json.dumps({"images": images, "categories": categories})[:-1])
        file.write(', "annotations": [')
        for number in range(round(count * _BOXES_AN_IMAGE)):
            points = rng.uniform(1, HEIGHT / 2, 2 * _POINTS_IN_A_POLYGON).round(2).tolist()
            ids = {"id": number, "image_id": number % count, "category_id": number % _CLASSES}
            each = {"segmentation": [points], "area": 1.5, "iscrowd": 0, "bbox": points[:4], **ids}
            file.write("," * bool(number) + json.dumps(each))
        file.write("]}")
    return f"build images {folder} {folder}_db --boxes {folder}.json --limit 1"
