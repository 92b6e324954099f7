"""A small detection dataset, written in each format as its own tools write it."""

import json
from pathlib import Path

import numpy as np

import caffedb

from support import photo, save_image

CLASSES = ["cat", "dog", "traffic light"]
# Each image's height and width, and its objects: a class, and xmin, ymin, xmax and ymax.
IMAGES = {
    "000001.png": (
        (50, 100),
        [("dog", 1, 1, 40, 50), ("cat", 45, 7, 71, 33), ("dog", 8, 9, 97, 20)],
    ),
    "000002.png": ((61, 37), [("traffic light", 3, 5, 20, 60)]),
    "000003.png": ((32, 32), []),
    "000004.png": ((43, 70), [("cat", 0, 0, 70, 43), ("traffic light", 13, 17, 19, 23)]),
}


def write_text(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text, "utf-8")
    return path


def write_photos(images=IMAGES, folder="images"):
    for seed, (name, (size, _)) in enumerate(images.items()):
        save_image(f"{folder}/{name}", photo(*size, seed))


def voc(objects, size=None, more=""):
    stated = (
        "" if size is None else f"<size><width>{size[1]}</width><height>{size[0]}</height></size>"
    )
    each = [
        f"<object><name>{name}</name><bndbox><xmin>{left}</xmin><ymin>{top}</ymin>"
        f"<xmax>{right}</xmax><ymax>{bottom}</ymax></bndbox>{more}</object>\n"
        for name, left, top, right, bottom in objects
    ]
    return f"<annotation>\n{stated}\n{''.join(each)}</annotation>\n"


def write_voc(images=IMAGES, folder="voc"):
    for name, (size, objects) in images.items():
        write_text(Path(folder, name).with_suffix(".xml"), voc(objects, size))
    return ["--boxes", folder]


def write_yolo(images=IMAGES):
    for name, ((height, width), objects) in images.items():
        lines = [
            f"{CLASSES.index(kind)} {(left + right) / 2 / width:.6f} "
            f"{(top + low) / 2 / height:.6f} "
            f"{(right - left) / width:.6f} {(low - top) / height:.6f}\n"
            for kind, left, top, right, low in objects
        ]
        if lines:
            write_text(Path("yolo", name).with_suffix(".txt"), "".join(lines))
    write_text("data.yaml", f"nc: 3\nnames: {CLASSES}\n")
    return ["--boxes", "yolo", "--box-format", "yolo", "--classes", "data.yaml"]


def write_ssd(images=IMAGES):
    for name, (_, objects) in images.items():
        lines = [" ".join(map(str, [CLASSES.index(kind) + 1, *box])) for kind, *box in objects]
        write_text(Path("ssd", name).with_suffix(".txt"), "\n".join(lines))
    write_text("classes.txt", "\n".join(CLASSES))
    return ["--boxes", "ssd", "--box-format", "ssd", "--classes", "classes.txt"]


def coco(images=IMAGES):
    ids = {"cat": 3, "dog": 18, "traffic light": 90}
    objects = [(n, *each) for n, (_, boxes) in enumerate(images.values()) for each in boxes]
    return {
        "images": [
            {"id": 7 * n, "file_name": name, "height": size[0], "width": size[1]}
            for n, (name, (size, _)) in enumerate(images.items())
        ][::-1],
        "annotations": [
            {"id": 100 + i, "image_id": 7 * n, "category_id": ids[kind], "iscrowd": 0}
            | {"bbox": [left, top, right - left, low - top], "segmentation": [[1, 2, 3, 4, 5, 6]]}
            for i, (n, kind, left, top, right, low) in enumerate(objects)
        ],
        "categories": [{"id": ids[name], "name": name} for name in CLASSES[::-1]],
    }


def write_coco(images=IMAGES):
    return ["--boxes", write_text("coco.json", json.dumps(coco(images)))]


def write_csv(images=IMAGES):
    rows = ["ymax,class,xmin,filename,xmax,ymin"]
    for name, (_, objects) in images.items():
        lines = [
            f"{low},{kind},{left},{name},{right},{top}" for kind, left, top, right, low in objects
        ]
        rows += lines or [f",,,{name},,"]
    return ["--boxes", write_text("boxes.csv", "\n".join(rows) + "\n")]


def cvat(images=IMAGES):
    parts = [
        f'<image id="{n}" name="{name}" width="{width}" height="{height}">\n'
        + "".join(
            f'<box label="{kind}" occluded="0" xtl="{left:.2f}" ytl="{top:.2f}" xbr="{right:.2f}" '
            f'ybr="{low:.2f}"></box>\n'
            for kind, left, top, right, low in objects
        )
        + "</image>\n"
        for n, (name, ((height, width), objects)) in enumerate(images.items())
    ]
    start = '<?xml version="1.0" encoding="utf-8"?>\n<annotations><version>1.1</version>\n'
    return f"{start}{''.join(parts)}</annotations>\n"


def write_cvat(images=IMAGES):
    return ["--boxes", write_text("cvat.xml", cvat(images))]


def labelme(shapes, size):
    """Each shape is a label, a type, its points and its group."""
    keys = "label", "shape_type", "points", "group_id"
    listed = [dict(zip(keys, shape, strict=True)) for shape in shapes]
    return json.dumps({"shapes": listed, "imageHeight": size[0], "imageWidth": size[1]})


def write_labelme(images=IMAGES):
    """A rectangle starts at whichever corner it was drawn from."""
    for name, (size, objects) in images.items():
        shapes = [(k, "rectangle", [[x2, y1], [x1, y2]], None) for k, x1, y1, x2, y2 in objects]
        write_text(Path("labelme", name).with_suffix(".json"), labelme(shapes, size))
    return ["--boxes", "labelme"]


FORMATS = {
    "voc": write_voc,
    "yolo": write_yolo,
    "ssd": write_ssd,
    "coco": write_coco,
    "csv": write_csv,
    "cvat": write_cvat,
    "labelme": write_labelme,
}


def in_pixels(database):
    """Each record's boxes, as sorted rows of a class name and four corners."""
    db, found = caffedb.Reader(database), []
    for position, (_, image, _) in enumerate(db):
        boxes = db.boxes(position)
        corners = np.round(boxes.corners * np.array(image.shape[:0:-1] * 2), 3).tolist()
        names = (db.class_names[label] for label in boxes.labels)
        found.append(sorted((name, *box) for name, box in zip(names, corners, strict=True)))
    return found


def expected(images=IMAGES):
    return [sorted(objects) for _, objects in images.values()]


def bright_part(image):
    """xmin, ymin, xmax and ymax of what is bright in a CHW image, or None."""
    rows, columns = np.nonzero(np.asarray(image).min(axis=0) > 127)
    return [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1] if len(rows) else None
