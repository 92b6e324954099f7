"""Boxes land on their objects, under their own names, or the build is refused."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from promises.slips import refused, run

import caffedb
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum

from annotations import (
    CLASSES,
    FORMATS,
    IMAGES,
    bright_part,
    cvat,
    expected,
    in_pixels,
    labelme,
    voc,
    write_csv,
    write_photos,
    write_text,
    write_voc,
    write_yolo,
)
from image_files import exif, saved
from support import lmdb_items, numbered, photo, require_module, save_image, words_of, write_lmdb

BUILD = "build images set db --boxes"
YOLO = f"{BUILD} labels --box-format yolo"
HEADER = "filename,class,xmin,ymin,xmax,ymax\n"
BOX = 10, 20, 50, 40
CAT = [[("cat", *BOX)]]
LINE = "0.3 0.375 0.4 0.25"
"""BOX as YOLO writes it."""


def write(files, images=("a.png",)):
    """The images are 100 wide and 80 high."""
    write_photos(dict.fromkeys(images, ((80, 100), [])), "set")
    for path, text in files.items():
        write_text(path, text)


def one_coco(categories=({"id": 1, "name": "cat"},), name="a.png", size=(80, 100), **fields):
    return json.dumps(
        {
            "images": [{"id": 1, "file_name": name, "height": size[0], "width": size[1]}],
            "categories": categories,
            "annotations": [{"image_id": 1, "category_id": 1, "bbox": [10, 20, 40, 20]} | fields],
        }
    )


def one_cvat(shape):
    return f'<annotations><image name="a.png" width="100" height="80">{shape}</image></annotations>'


def objects(name="a.png", **fields):
    return json.dumps({"file_name": name, "objects": fields})


def names_in(database="db"):
    return caffedb.Reader(database).class_names[1:]


def labels_in(database="db"):
    return [boxes.labels.tolist() for _, _, boxes in caffedb.Reader(database)]


SAME_BOX = {
    "x1.csv": "file,label,x1,y1,x2,y2\na.png,cat,10,20,50,40",
    "x0.csv": "image_id,name,x0,y0,x1,y1\na,cat,10,20,50,40",
    "vott.csv": '"image","xmin","ymin","xmax","ymax","label"\n"a.png",10.0,20.0,50,40,"cat"',
    "both.csv": "id,path,class_id,class_name,left,top,right,bottom\n7,a.png,3,cat,10,20,50,40",
    "pandas.csv": f"Boxes\n,{HEADER}0,a.png,cat,10,20,50,40",
    "name.csv": "name,category_id,x1,y1,x2,y2\na.png,cat,10,20,50,40",
    "flat.jsonl": '{"image": "a.png", "label": "cat", "x1": 10, "y1": 20, "x2": 50, "y2": 40}',
    "category.jsonl": objects(bbox=[[10, 20, 40, 20]], category=["cat"]),
    "categories.jsonl": objects(bbox=[[10, 20, 40, 20]], categories=["cat"]),
    "category_id.json": one_coco([{"id": 1, "category_id": 1, "name": "cat"}]),
    "roboflow.json": one_coco(
        [{"id": 0, "name": "pets"}, {"id": 1, "name": "cat", "supercategory": "pets"}]
    ),
    "one name.json": one_coco(
        [{"id": 1, "name": "cat", "supercategory": "cat"}, {"id": 0, "name": "cat"}]
    ),
    "turned.json": one_coco(bbox=[20, 10, 20, 40], attributes={"rotation": 90.0}),
    "turned.xml": one_cvat('<box label="cat" xtl="20" ytl="10" xbr="40" ybr="50" rotation="270"/>'),
    "polygon.xml": one_cvat(
        '<tag label="day"/><polygon label="cat" points="10,30;30,20;50,40"/><points label="eye"/>'
    ),
}


@pytest.mark.parametrize(("file", "text"), SAME_BOX.items(), ids=SAME_BOX)
def test_one_file_for_all_gives_the_box_and_chooses_its_image(cli, file, text):
    write({file: text}, ["a.png", "b.png", "c.png", "d.png"])
    assert cli(*BUILD.split(), file).err == ""
    assert (in_pixels("db"), names_in()) == (CAT, ["cat"])


def test_a_box_at_any_angle_gives_the_box_that_encloses_it(cli):
    shape = '<box label="cat" xtl="30" ytl="30" xbr="70" ybr="50" rotation="30">'
    write({"a.xml": one_cvat(f'{shape}<attribute name="difficult">true</attribute></box>')})
    run(cli, f"{BUILD} a.xml")
    # 20 cos 30 + 10 sin 30 is 22.321, and 20 sin 30 + 10 cos 30 is 18.660.
    assert in_pixels("db") == [[("cat", 27.679, 21.34, 72.321, 58.66)]]
    assert caffedb.Reader("db").boxes(0).difficult.tolist() == [True]


def test_the_shapes_of_labelme(cli):
    shapes = [
        ("cat", "polygon", [[10, 30], [30, 20], [20, 25]], 1),
        ("cat", "polygon", [[40, 40], [50, 35], [45, 30]], 1),
        ("cat", "circle", [[60, 60], [63, 64]], None),
        ("cat", "rectangle", [[1, 2], [3, 4]], None),
        ("eye", "point", [[12, 30]], 1),
        ("__ignore__", "rectangle", [[0, 0], [9, 9]], None),
    ]
    write({"set/a.json": labelme(shapes, (80, 100))})
    assert run(cli, f"{BUILD} set").err == ""
    assert in_pixels("db") == [[("cat", 1, 2, 3, 4), ("cat", *BOX), ("cat", 55, 55, 65, 65)]]


LINES = {
    "polygon": "0 .1 .3 .3 .25 .5 .4 .4 .5 .2 .45",
    "triangle": "0 .1 .25 .5 .3 .3 .5",
    "four corners": "0 .3 .25 .5 .375 .3 .5 .1 .375",
    "four corners and a confidence": "0 .3 .25 .5 .375 .3 .5 .1 .375 .9",
    "confidence": f"0 {LINE} 0.93",
    "pose": f"0 {LINE} .2 .3 2 .9 .9 1",
    "hidden pose": f"0 {LINE} .2 .3 1 0 0 0 0 0 0",
    "pose without visibilities": f"0 {LINE} .2 .3 .45 .3 0 0 .3 .45",
    "pose with confidences": f"0 {LINE} .2 .3 .9 .45 .3 .8 .3 .45 .7 .95",
    "pose that is all visible": f"0 {LINE} .2 .3 1 .4 .3 1",
    "face without landmarks": f"0 {LINE}" + " -1" * 10,
    "confidence and track": f"0 {LINE} .91 1",
    "later track": f"0 {LINE} .91 3",
    "float": f"0.000000000000000000e+00 {LINE}",
}


@pytest.mark.parametrize("line", LINES.values(), ids=LINES)
def test_the_longer_lines_of_yolo(cli, line):
    write({"labels/a.txt": line, "labels/classes.txt": "cat"})
    assert run(cli, YOLO).err == ""
    assert in_pixels("db") == CAT


# Its first point lies among the others, which would fit in a box around it.
DENTED = "0 .3 .3 .5 .5 .1 .4 .1 .1 .4 .1"
POLYGONS_OR_POSES = {
    "a dented polygon": ([DENTED, LINES["polygon"]], [(10, 8, 50, 40), BOX]),
    "two of them": ([DENTED, DENTED, LINES["triangle"]], [(10, 8, 50, 40)] * 2 + [BOX]),
    "small polygons of one length": (
        ["0 .52 .46 .54 .455 .56 .45 .6 .5 .55 .55 .5 .5"] * 3,
        [(50, 36, 60, 44)] * 3,
    ),
    "a rotated box": (["0 .4 .4 .5 .3 .6 .4 .5 .5"], [(40, 24, 60, 40)]),
    "a polygon that starts as no box in the image": (["0 .8 .5 .9 .6 .6 .7"], [(60, 40, 90, 56)]),
    "keypoints on one side of a box": (
        ["0 .7 .5 .2 .25 .65 .45 .75 .45"],
        [(60, 30, 80, 50)],
    ),
    "corners between pixels": (["0 0.5 0.5 0.202 0.505"], [(39.9, 19.8, 60.1, 60.2)]),
}


@pytest.mark.parametrize(("lines", "boxes"), POLYGONS_OR_POSES.values(), ids=POLYGONS_OR_POSES)
def test_yolos_lines_that_are_easily_misread(cli, lines, boxes):
    write({"labels/a.txt": "\n".join(lines), "labels/classes.txt": "cat"})
    run(cli, YOLO)
    assert in_pixels("db") == [[("cat", *box) for box in boxes]]


def test_a_polygon_along_the_edge_is_no_pose(cli):
    write({"labels/a.txt": "1.000e+01 .1 .1 .5 .2 .6 .5 1 .8 .2 1"})
    run(cli, YOLO)
    assert in_pixels("db") == [[("(label 11)", 10, 8, 100, 80)]]


def test_the_file_of_a_dataset_says_that_its_lines_are_poses(cli):
    write({"labels/a.txt": f"0 {LINE} .2 .3", "data.yaml": "kpt_shape: [1, 2]\nnames: [cat]"})
    run(cli, YOLO)
    assert in_pixels("db") == CAT


@pytest.mark.parametrize(
    ("folder", "file", "text"),
    [
        ("boxes", "boxes/classes.txt", "dog\ncat"),
        ("labels", "classes.txt", "dog\ncat"),
        ("train/labels", "data.yaml", "names: [dog, cat]"),
        ("labels/train", "dataset.yaml", "names: {0: dog, 1: cat}"),
        ("obj_train_data", "obj.names", "dog\ncat"),
    ],
)
def test_the_class_file_beside_yolos_files_names_their_numbers(cli, folder, file, text):
    write({f"{folder}/a.txt": f"1 {LINE}", file: text, "voc/a.xml": voc(*CAT)})
    command = f"{BUILD} {folder} --box-format yolo --overwrite"
    assert run(cli, command).err == ""
    assert (in_pixels("db"), names_in()) == (CAT, ["dog", "cat"])
    run(cli, "build images set cats --boxes voc")
    for classes in ("cats", write_text("other.txt", "cat\ndog")):
        run(cli, f"{command} --classes {classes}")
        assert (in_pixels("db"), labels_in()) == (CAT, [[1]])
    write_text("other.txt", "ant\nbee")
    refused(cli, f"{command} --classes other.txt", "'cat' is not in")
    refused(cli, f"{command} --labelmap-out {file}", "input")


def test_a_class_file_beside_another_folder_is_not_theirs(cli):
    write({"boxes/a.txt": f"0 {LINE}", "classes.txt": "dog"})
    run(cli, f"{BUILD} boxes --box-format yolo")
    assert names_in() == ["(label 1)"]


def test_a_class_file_that_cannot_be_read_gives_way_to_the_option(cli):
    write({"labels/a.txt": f"0 {LINE}", "data.yaml": "names: [", "names": "cat"})
    refused(cli, YOLO, "data.yaml", "--classes")
    run(cli, f"{YOLO} --classes names")
    assert in_pixels("db") == CAT


@pytest.mark.parametrize("classes", ["", "--classes pets", "--classes labels/classes.txt"])
def test_yolos_numbers_from_one_are_never_skipped(cli, classes):
    files = {"labels/a.txt": f"1 {LINE}", "labels/b.txt": f"2 {LINE}"}
    write(files | {"labels/classes.txt": "cat\ndog"}, ["a.png", "b.png"])
    with caffedb.Writer("pets", class_names=["background", "cat", "dog"]) as writer:
        writer.write(photo(8, 8)[None, ..., 0], boxes=caffedb.Boxes([[0, 0, 1, 1]], [1]))
    refused(cli, f"{YOLO} --skip-bad {classes}", "b.txt, line 1", "`background` on its first line")
    write_text("labels/classes.txt", "background\ncat\ndog")
    assert run(cli, f"{YOLO} {classes}").err == ""
    assert in_pixels("db") == [[("cat", *BOX)], [("dog", *BOX)]]
    run(cli, "build images set again --boxes labels --box-format yolo --classes db")
    assert lmdb_items("again") == lmdb_items("db")


@pytest.mark.parametrize("names", ["1,cat\n2,dog", "background\ncat\ndog"])
def test_yolos_zero_without_a_class_is_never_skipped(cli, names):
    write({"labels/a.txt": f"0 {LINE}", "labels/b.txt": f"1 {LINE}"}, ["a.png", "b.png"])
    refused(cli, f"{YOLO} --skip-bad --classes {write_text('names', names)}", "its class is 0")


def test_folders_whose_class_files_differ(cli):
    files = {f"labels/{name}/a.txt": f"0 {LINE}" for name in ("cat", "dog")}
    files |= {f"labels/{name}/classes.txt": name for name in ("cat", "dog")}
    write(files, ["cat/a.png", "dog/a.png"])
    refused(cli, YOLO, "labels/cat/classes.txt", "labels/dog/classes.txt")


NOT_READ = {
    "KITTI": ("boxes/a.txt", "Car 0.00 0 -1.58 10 20 50 40 1.65 1.67 3.64 -0.65 1.71 46.7 -1.59"),
    "DOTA": ("boxes/a.txt", "10 20 50 20 50 40 10 40 plane 0"),
    "Label Studio": ("boxes.json", '[{"data": {"image": "a.png"}, "annotations": []}]'),
    "CreateML": ("boxes/a.json", '[{"image": "a.png", "annotations": []}]'),
    "CreateML for all": ("boxes/all.json", '[{"image": "a.png", "annotations": []}]'),
    "CVAT's video": ("boxes.xml", '<annotations><track label="cat"><box/></track></annotations>'),
    "no header": ("boxes.csv", "a.png,10,20,50,40,cat"),
}


@pytest.mark.parametrize(("file", "text"), NOT_READ.values(), ids=NOT_READ)
def test_a_form_that_is_not_read_gets_the_list_of_those_that_are(cli, file, text):
    write({file: text})
    forms = ["", "--box-format yolo", "--box-format ssd"] if file.endswith(".txt") else [""]
    for form in forms:
        error = refused(cli, f"{BUILD} {file.partition('/')[0]} {form}", "--boxes reads").err
        assert error.count("labelme's JSON") == 1
        assert "give --" not in error
        assert "--skip" not in error


def test_the_folder_of_one_file_for_all_leads_to_that_file(cli):
    write({"task/annotations.xml": cvat({"a.png": ((80, 100), *CAT)})})
    refused(cli, f"{BUILD} task", "has annotations.xml", "one file of")
    run(cli, f"{BUILD} task/annotations.xml")
    assert in_pixels("db") == CAT


REFUSED = {
    "swapped": ({"boxes/a.xml": voc(*CAT, (100, 80))}, "boxes", "states 80 and 100"),
    "swapped and scaled": ({"boxes/a.xml": voc(*CAT, (200, 160))}, "boxes", "no mere scaling"),
    "cropped": ({"boxes/a.xml": voc(*CAT, (80, 104))}, "boxes", "no mere scaling"),
    "too small": ({"boxes/a.xml": voc(*CAT, (32, 40))}, "boxes", "no mere scaling"),
    "large fractions": ({"a.json": one_coco(bbox=[0.6, 0.6, 0.95, 0.95])}, "a.json", "fractions"),
    "fractions": ({"a.csv": f"{HEADER}a.png,cat,.1,.25,.5,1.01"}, "a.csv", "line 2: its corners"),
    "skipped fractions": ({"a.json": one_coco(bbox=[0.1] * 4)}, "a.json --skip-bad", "fractions"),
    "no box": ({"boxes/a.xml": voc([])}, "boxes", "none of the images a box"),
    "no row": ({"a.csv": HEADER}, "a.csv", "none of the images a box"),
    "missing value": ({"a.csv": f"{HEADER}a.png,NA,1,1,5,5"}, "a.csv", "missing value"),
    "case": ({"boxes/a.xml": voc([("cat", *BOX), ("Cat", *BOX)])}, "boxes", "two classes"),
    "mixed": ({"a.jsonl": objects(bbox=[BOX] * 2, category=[0, "cat"])}, "a.jsonl", "both names"),
    "no bbox": ({"boxes/a.xml": voc(*CAT)}, "boxes --bbox xyxy", "leave out --bbox"),
    "the training set as an output": (
        dict.fromkeys(["train.jsonl", "val.jsonl"], SAME_BOX["category.jsonl"]),
        "val.jsonl --overwrite --labelmap-out train.jsonl",
        "the input",
    ),
}


@pytest.mark.parametrize(("files", "options", "words"), REFUSED.values(), ids=REFUSED)
def test_boxes_that_would_be_wrong(cli, files, options, words):
    write(files)
    refused(cli, f"{BUILD} {options}", words)


def test_convert_annoset_takes_what_ssd_takes(cli):
    files = {"a.xml": voc([("cat", 0.25, 0.25, 0.5, 0.5)], (100, 80)), "b.xml": voc([])}
    write(files | {"map": 'item { name: "cat" label: 1 }'})
    for name, corners in (("a", [0.25 / 80, 0.25 / 100, 0.5 / 80, 0.5 / 100]), ("b", [])):
        write_text("list", f"set/a.png {name}.xml")
        run(cli, f"caffe convert_annoset --anno_type=detection --label_map_file=map ./ list {name}")
        assert np.allclose(caffedb.Reader(name).boxes(0).corners.ravel(), corners)


@pytest.mark.parametrize(
    ("file", "text", "is_refused"),
    [
        ("a.json", one_coco(bbox=[40, 30, 90, 70]), True),
        ("a.json", one_coco(bbox=[10, 20, 50, 40], area=800), True),
        ("a.jsonl", objects(bbox=[[10, 30, 50, 70]], category=["cat"]), True),
        ("a.json", one_coco(bbox=[10, 20, 50, 40]), False),
        ("a.json", one_coco(bbox=[40, 30, 90, 70], area=6300), False),
        ("a.json", one_coco(bbox=[40, 30, 120, 70]), False),
        ("a.json", one_coco(bbox=[60, 30, 50, 70]), False),
    ],
)
def test_a_bbox_that_fits_only_as_two_corners(cli, file, text, is_refused):
    write({file: text})
    x, y, a, b = json.loads(
        text.partition('"bbox": ')[2].partition("]")[0].replace("[[", "[") + "]"
    )
    if is_refused:
        refused(cli, f"{BUILD} {file}", "--bbox xyxy")
        run(cli, f"{BUILD} {file} --bbox xyxy")
        assert in_pixels("db") == [[("cat", x, y, a, b)]]
    run(cli, f"{BUILD} {file} --overwrite {'--bbox xywh' * is_refused}")
    assert in_pixels("db") == [[("cat", x, y, x + a, y + b)]]


def write_parquet(path, content=None, name=None, features=None, **fields):
    arrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")
    image = {"bytes": content or saved("PNG", photo(80, 100)), "path": name}
    table = arrow.Table.from_pylist([{"image": image, "objects": fields}])
    described = json.dumps({"info": {"features": {"objects": features or {}}}})
    parquet.write_table(table.replace_schema_metadata({"huggingface": described}), path)


@pytest.mark.parametrize("field", ["category", "categories"])
def test_the_categories_of_hugging_face(cli, field):
    features = {field: {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["a", "cat"]}}}
    write_parquet("a.parquet", features=features, bbox=[[10, 20, 40, 20]], **{field: [1]})
    run(cli, "build images a.parquet db --boxes a.parquet")
    assert (in_pixels("db"), labels_in()) == (CAT, [[2]])


def test_parquets_boxes_are_not_matched_by_row_numbers(cli):
    for kind, (file, name) in enumerate((("one", None), ("two", None), ("named", "a.png"))):
        write_parquet(f"{file}.parquet", name=name, bbox=[[1, 1, 1, 1]], category=[kind])
    write({})
    refused(cli, f"{BUILD} named.parquet", "that are also ROOT")
    refused(cli, "build images two.parquet x --boxes one.parquet", "that are also ROOT")
    cli("build", "images", "two.parquet", "x", "--boxes", os.path.abspath("two.parquet"))
    assert labels_in("x") == [[2]]


# Where the stored rectangle 10, 20, 50, 40 lies once its image of 100 x 80 is upright.
UPRIGHT = {3: ((80, 100), (50, 40, 90, 60)), 6: ((100, 80), (40, 10, 60, 50))}


def turned_photo(turn):
    image = np.zeros((80, 100, 3), "u1")
    image[20:40, 10:50] = 255
    Path("set").mkdir(exist_ok=True)
    Path("set/a.jpg").write_bytes(content := saved("JPEG", image, exif=exif(turn), quality=100))
    return content


def assert_is_on_its_object(database="db"):
    assert [*in_pixels(database)[0][0][1:]] == bright_part(caffedb.Reader(database)[0].image)


@pytest.mark.parametrize("turn", UPRIGHT)
@pytest.mark.parametrize("form", ["yolo", "jsonl", "parquet"])
def test_yolo_and_hugging_face_draw_on_the_upright_photo(cli, turn, form):
    content, ((height, width), (x, y, right, low)) = turned_photo(turn), UPRIGHT[turn]
    fields = {"bbox": [[x, y, right - x, low - y]], "category": [0]}
    size = {"height": 80, "width": 100}
    write_text("a.jsonl", json.dumps({"file_name": "a.jpg", "objects": fields} | size))
    if form == "parquet":
        write_parquet("a.parquet", content, "a.jpg", **fields)
    options = write_yolo({"a.jpg": ((height, width), [("cat", x, y, right, low)])})
    root, boxes = "a.parquet" if form == "parquet" else "set", [f"a.{form}"]
    boxes = options[1:] if form == "yolo" else boxes
    assert cli("build", "images", root, "db", "--boxes", *boxes).err == ""
    assert_is_on_its_object()


def test_the_option_says_that_yolos_boxes_were_drawn_on_the_stored_photo(cli):
    turned_photo(6)
    write_text("labels/a.txt", f"0 {LINE}")
    run(cli, f"{YOLO} --drawn-on stored")
    assert_is_on_its_object()


@pytest.mark.parametrize("drawn_on", ["upright", "stored"])
@pytest.mark.parametrize("turn", UPRIGHT)
@pytest.mark.parametrize("form", ["voc", "coco", "cvat", "labelme", "csv", "ssd"])
def test_a_stated_size_decides_or_the_option_is_asked_for(cli, form, turn, drawn_on):
    turned_photo(turn)
    size, box = UPRIGHT[turn] if drawn_on == "upright" else ((80, 100), BOX)
    command = " ".join([BUILD, *FORMATS[form]({"a.jpg": (size, [("cat", *box)])})[1:]])
    if turn == 3 or form in ("csv", "ssd"):
        refused(cli, command, "set/a.jpg", "--drawn-on")
        command += f" --drawn-on {drawn_on}"
    assert run(cli, command).err == ""
    assert_is_on_its_object()


@pytest.mark.parametrize(
    ("corners", "size"), [((20, 40, 100, 80), (160, 200)), ((80, 20, 120, 100), (200, 160))]
)
def test_a_turned_photo_that_was_resized_later(cli, corners, size):
    turned_photo(6)
    write_text("set/a.xml", voc([("cat", *corners)], size))
    assert "scaled" in run(cli, f"{BUILD} set").err
    assert_is_on_its_object()


def test_a_turned_photo_without_boxes_needs_no_option(cli):
    turned_photo(3)
    write({"set/a.xml": voc([]), "set/b.xml": voc(*CAT)}, ["b.png"])
    run(cli, f"{BUILD} set")
    assert in_pixels("db") == [[], *CAT]


@pytest.mark.parametrize("turn", UPRIGHT)
@pytest.mark.parametrize("out", ["out", "out.parquet"])
def test_the_export_of_a_turned_photo_builds_back(cli, out, turn):
    if out.endswith(".parquet"):
        require_module("pyarrow")
    record = AnnotatedDatum(type=0)
    record.datum.data, record.datum.encoded = turned_photo(turn), True
    box = record.annotation_group.add(group_label=1).annotation.add().bbox
    box.xmin, box.ymin, box.xmax, box.ymax = 0.1, 0.25, 0.5, 0.5
    write_lmdb("ssd", numbered([record.SerializeToString()]))
    words = words_of(run(cli, f"export ssd {out}").out.partition("again: caffedb ")[2])
    cli(*["db" if word == "DB" else word for word in words])
    assert_is_on_its_object()


@pytest.mark.parametrize("out", ["folder", "table.parquet"])
def test_a_class_named_background_and_a_box_beyond_its_image_build_back(cli, out):
    if out.endswith(".parquet"):
        require_module("pyarrow")
    boxes = caffedb.Boxes([[0.25, 0.25, 1.25, 1.25]] * 2, [1, 2])
    with caffedb.Writer("db", class_names=["none_of_the_above", "background", "cat"]) as writer:
        writer.write(photo(8, 8)[None, ..., 0], boxes=boxes)
    run(cli, f"export db {out}")
    run(cli, f"build images {out} again --boxes {out}{'/annotations.json' * (out == 'folder')}")
    assert (in_pixels("again"), labels_in("again")) == (in_pixels("db"), [[1, 2]])


def test_vocs_lists_number_their_classes_by_all_the_annotations(cli):
    write_photos(folder="set")
    write_voc()
    write_text("val.txt", "000002")
    write_text("pairs.txt", "set/000002.png voc/000002.xml")
    run(cli, f"{BUILD} voc --list val.txt")
    run(cli, "build images . paired --list pairs.txt")
    assert (labels_in(), labels_in("paired"), names_in()) == ([[3]], [[3]], CLASSES)


@pytest.mark.parametrize("form", ["voc", "coco", "csv", "cvat", "labelme", "yolo"])
def test_a_validation_set_takes_the_classes_of_its_training_set(cli, form, monkeypatch):
    only_light = {"000002.png": IMAGES["000002.png"]}
    for split, images in (("train", IMAGES), ("val", only_light)):
        os.mkdir(split)
        with monkeypatch.context() as inside:
            inside.chdir(split)
            write_photos(images)
            _, place, *options = FORMATS[form](images)[:4]
    # As tools that know only one set write it.
    write_text("val/coco.json", one_coco([{"id": 1, "name": CLASSES[2]}], "000002.png", (61, 37)))
    write_text("val/yolo/000002.txt", f"0 {LINE}")
    write_text("val/yolo/classes.txt", CLASSES[2])
    write_text("train/yolo/classes.txt", "\n".join(CLASSES))
    cli("build", "images", "val/images", "db", "--boxes", f"val/{place}", *options)
    assert (labels_in(), names_in()) == ([[3]], CLASSES)


@pytest.mark.parametrize("classes", ["--classes pets", ""])
def test_a_class_that_the_training_set_lacks_is_added_only_by_an_append(cli, classes):
    rows = {"train.csv": "a.png,dog,1,1,9,9", "val.csv": "a.png,dog,1,1,9,9\nb.png,ant,1,1,9,9"}
    write({file: HEADER + text for file, text in rows.items()}, ["a.png", "b.png"])
    run(cli, "build images set pets --boxes train.csv")
    refused(cli, f"{BUILD} val.csv {classes}", "val.csv, line 3", "'ant' is not in")
    run(cli, f"{BUILD} val.csv {classes} --skip-bad")
    assert (labels_in(), names_in()) == ([[1]], ["dog"])
    run(cli, f"build images set pets --boxes val.csv {classes} --append")
    assert (labels_in("pets"), names_in("pets")) == ([[1], [1], [2]], ["dog", "ant"])


def test_roboflows_category_zero_is_a_class_if_a_box_has_it(cli):
    categories = [{"id": 0, "name": "pets"}, {"id": 1, "name": "cat", "supercategory": "pets"}]
    write({"a.json": one_coco(categories, category_id=0)})
    run(cli, f"{BUILD} a.json")
    assert (labels_in(), names_in()) == ([[1]], ["pets", "cat"])


@pytest.mark.parametrize(
    ("stray", "images", "options", "words"),
    [
        ("labels/b_1.txt", ["b.png"], "", "no image takes labels/b_1.txt"),
        ("labels/more/b.txt", ["b.png"], "", "no image takes labels/more/b.txt"),
        ("labels/more/b.txt", ["b.png"], "--list list", "no image takes labels/more/b.txt"),
        ("labels/b.xml", ["b.png"], "", "no image takes labels/b.xml"),
        ("elsewhere/b.txt", ["night/b.png"], "", "all of its folder's"),
    ],
)
def test_a_yolo_file_that_is_passed_over_makes_no_background(cli, stray, images, options, words):
    write({"labels/a.txt": f"0 {LINE}", stray: f"0 {LINE}", "list": "a\nb"}, ["a.png", *images])
    refused(cli, f"{YOLO} {options}", words)
    run(cli, f"{YOLO} {options} --skip-bad")
    assert labels_in() == [[1]]


def test_an_image_without_a_yolo_file_has_no_objects(cli):
    files = {"labels/a.txt": f"0 {LINE}", "labels/README.txt": "By hand", "labels/night/c.txt": ""}
    write(files, ["a.png", "b.png", "night/c.png", "night/d.png"])
    assert run(cli, YOLO).err == ""
    assert labels_in() == [[1], [], [], []]
    write({"labels/left out.txt": f"0 {LINE}", "list": "a\nb"})
    assert run(cli, f"{YOLO} --list list --overwrite").err == ""
    assert labels_in() == [[1], []]


def test_a_listed_image_that_the_table_lacks_is_no_background(cli):
    write({"a.json": one_coco(), "list": "a\nb"}, ["a.png", "b.png"])
    refused(cli, f"{BUILD} a.json --list list", "set/b.png", "a.json does not mention it")


@pytest.mark.parametrize(("root", "boxes"), [("set", "set"), (".", "set"), ("set", "labels")])
def test_absolute_paths_find_their_own_boxes(cli, root, boxes):
    files = {f"{boxes}/{n}.txt": f"{i} {LINE}" for i, n in enumerate(("a", "c", "x/a", "x/b"))}
    write(files, ["a.png", "c.png", "x/a.png", "x/b.png", "x/c.png"])
    write_text("list", "\n".join(os.path.abspath(f"set/x/{name}.png") for name in "abc"))
    run(cli, f"build images {root} db --list list --boxes {boxes} --box-format yolo")
    assert labels_in() == [[3], [4], []]


def test_a_listed_image_with_an_unusual_extension_has_its_boxes(cli):
    write({"labels/b.TXT": f"0 {LINE}", "list": "b.pic"})
    os.rename("set/a.png", "set/b.pic")
    run(cli, f"{YOLO} --list list")
    assert labels_in() == [[1]]


def test_the_boxes_of_another_split(cli):
    write({"labels/train/a.xml": voc(*CAT), "a.csv": f"{HEADER}train/a.png,cat,1,1,5,5"}, [])
    write({}, ["val/a.png"])
    for boxes in ("labels/train", "a.csv"):
        refused(cli, f"build images set/val db --boxes {boxes}", "another split")


@pytest.mark.parametrize("names", ["0 none\n1 cat\n2 dog", "BG\ncat\ndog", "cat\ndog"])
def test_the_numbers_of_ssd_are_those_that_the_classes_state(cli, names):
    write({"boxes/a.txt": "1 10 20 50 40", "classes": names})
    run(cli, f"{BUILD} boxes --box-format ssd --classes classes")
    assert (labels_in(), names_in()) == ([[1]], ["cat", "dog"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
@pytest.mark.parametrize("form", ["voc", "coco", "csv", "cvat", "labelme"])
def test_each_form_in_each_encoding(cli, form, encoding):
    write({})
    place = FORMATS[form]({"a.png": ((80, 100), *CAT)})[1]
    for file in [Path(place)] if os.path.isfile(place) else Path(place).iterdir():
        file.write_text(file.read_text().replace('"cat"', '"狗"').replace("cat,", "狗,"), "utf-8")
        file.write_text(file.read_text("utf-8").replace(">cat<", ">狗<"), encoding)
    if encoding == "gbk":
        refused(cli, f"{BUILD} {place}", "--list-encoding")
    run(cli, f"{BUILD} {place} {'--list-encoding gbk' * (encoding == 'gbk')}")
    assert in_pixels("db") == [[("狗", *BOX)]]


def test_xml_in_the_encoding_that_it_declares(cli):
    write({})
    text = '<?xml version="1.0" encoding="ISO-8859-1"?>' + voc([("bär", *BOX)])
    Path("set/a.xml").write_text(text, "latin-1")
    run(cli, f"{BUILD} set")
    assert names_in() == ["bär"]


def test_the_objects_of_hugging_face_give_the_records_of_the_other_forms(cli):
    write_photos(folder="set")
    rows = [
        objects(
            name,
            bbox=[[x, y, right - x, low - y] for _, x, y, right, low in boxes],
            categories=[CLASSES.index(box[0]) for box in boxes],
        )
        for name, (_, boxes) in IMAGES.items()
    ]
    write_text("set/metadata.jsonl", "\n".join(rows))
    run(cli, f"{BUILD} set/metadata.jsonl --classes {write_text('names', chr(10).join(CLASSES))}")
    cli("build", "images", "set", "other", *write_csv())
    assert (in_pixels("db"), lmdb_items("db")) == (expected(), lmdb_items("other"))


def test_a_class_file_in_the_archive_of_yolos_files(cli):
    write({"all/train/labels/a.txt": f"0 {LINE}", "all/data.yaml": "names: [cat]"})
    shutil.make_archive("all", "zip", "all")
    for boxes in ("all.zip", "all.zip/train/labels"):
        run(cli, f"{BUILD} {boxes} --box-format yolo --overwrite")
        assert in_pixels("db") == CAT


def test_a_database_of_masks_names_yolos_classes_as_its_class_file_would(cli):
    write({"boxes/a.txt": f"1 {LINE}", "names": "background\ncat\ndog"})
    save_image("masks/a.png", np.ones((80, 100), "u1"))
    run(cli, "build images set x --masks masks --labels-out y --classes names")
    run(cli, f"{BUILD} boxes --box-format yolo --classes y")
    assert in_pixels("db") == CAT
    error = refused(cli, "copy db again --classes names", "drop it with").err
    cli("copy", "db", "again", "--classes", "names", *words_of(error.partition("drop it with")[2]))
    assert labels_in("again") == [[1]]


def test_another_orientation_is_another_build(cli):
    turned_photo(3)
    write_text("set/a.xml", voc(*CAT))
    run(cli, f"{BUILD} set --drawn-on upright")
    run(cli, f"{BUILD} set --drawn-on stored --resume --overwrite")
    assert_is_on_its_object()


def test_parquets_rows_keep_their_order(cli):
    for number, name in enumerate(("b.png", "a.png")):
        write_parquet(f"{number}.parquet", name=name, bbox=[[1, 1, 1, 1]], category=[number])
    run(cli, "build images *.parquet db --boxes *.parquet")
    assert labels_in() == [[1], [2]]


def test_only_the_categories_of_cocos_training_set_are_parsed(cli):
    categories = [{"id": 1, "name": "dog"}, {"id": 2, "name": "cat"}]
    write({"val.json": one_coco(), "train.json": one_coco(categories)[:-9]})
    run(cli, f"{BUILD} val.json")
    assert (labels_in(), names_in()) == ([[2]], ["dog", "cat"])


def test_parquets_validation_set_takes_the_classes_of_its_training_set(cli):
    write_parquet("train.parquet", bbox=[[1, 1, 1, 1]] * 2, category=["ant", "cat"])
    write_parquet("val.parquet", bbox=[[1, 1, 1, 1]], category=["cat"])
    run(cli, "build images val.parquet db --boxes val.parquet")
    assert labels_in() == [[2]]


def test_one_file_of_the_training_set_is_not_taken_for_other_images(cli):
    write(dict.fromkeys(["train.json", "val.json"], one_coco()), ["val/a.png", "train/a.png"])
    refused(cli, "build images set/val db --boxes train.json", "another split")
    run(cli, "build images set/train db --boxes val.json")
    write({"set/val/train.json": one_coco()}, [])
    run(cli, "build images set/val other --boxes set/val/train.json")


def test_one_odd_box_does_not_hide_that_the_others_are_corners(cli):
    bboxes = [[10, 30, 50, 70]] * 3 + [[60, 30, 102, 50], [50, 20, 49.9, 40]]
    write({"a.jsonl": objects(bbox=bboxes, category=["cat"] * 5)})
    refused(cli, f"{BUILD} a.jsonl", "--bbox xyxy")
    write({"a.jsonl": objects(bbox=[bboxes[0], *[[50, 20, 9, 9]] * 2], category=["cat"] * 3)})
    run(cli, f"{BUILD} a.jsonl")


def test_a_box_that_starts_before_its_image(cli):
    write({"set/a.xml": voc([("cat", -3, 0, 9, 9)])})
    assert "reaches beyond" in run(cli, f"{BUILD} set").err


def test_yolos_own_class_file_as_the_option_changes_no_label(cli):
    write({"labels/a.txt": f"1 {LINE}", "labels/classes.txt": "background\ncat"})
    run(cli, f"{YOLO} --classes labels/classes.txt")
    assert (in_pixels("db"), labels_in()) == (CAT, [[2]])


TWICE = {"bbox": [[20, 40, 80, 40]], "category": ["cat"]}
STATED_SIZES = {
    "a.jsonl": json.dumps({"file_name": "a.png", "width": 200, "height": 160, "objects": TWICE}),
    "a.csv": "file,label,x1,y1,x2,y2,image_width,image_height\na.png,cat,20,40,100,80,200,160",
}


@pytest.mark.parametrize(("file", "text"), STATED_SIZES.items(), ids=STATED_SIZES)
def test_a_table_states_the_size_that_was_annotated(cli, file, text):
    write({file: text})
    assert "scaled" in run(cli, f"{BUILD} {file}").err
    assert in_pixels("db") == CAT


def test_a_scaled_image_is_rounded_to_whole_pixels(cli):
    write({"set/a.xml": voc([("cat", 0, 0, 333, 267)], (267, 333))})
    run(cli, f"{BUILD} set")
    assert in_pixels("db") == [[("cat", 0, 0, 100, 80)]]


def test_cvats_rotation_in_vocs_form_counts_but_for_ssds_tool(cli):
    more = "<attributes><attribute><name>rotation</name><value>90</value></attribute></attributes>"
    write({"set/a.xml": voc([("cat", 20, 10, 40, 50)], more=more), "list": "a.png a.xml"})
    run(cli, f"{BUILD} set --labelmap-out map")
    run(cli, "caffe convert_annoset --anno_type=detection --label_map_file=map set/ list ssd")
    assert (in_pixels("db"), in_pixels("ssd")) == (CAT, [[("cat", 20, 10, 40, 50)]])


def test_a_size_that_contradicts_the_option(cli):
    turned_photo(6)
    write_text("set/a.xml", voc([("cat", *UPRIGHT[6][1])], (80, 100)))
    refused(cli, f"{BUILD} set --drawn-on upright", "correct the stated size")


def test_the_class_file_of_labelme_names_its_boxes_too(cli):
    write({"set/a.xml": voc(*CAT), "labels.txt": "__ignore__\n_background_\ndog\ncat"})
    run(cli, f"{BUILD} set --classes labels.txt")
    assert (labels_in(), names_in()) == ([[2]], ["dog", "cat"])


def test_a_class_file_above_any_subfolder_of_yolos_files(cli):
    write({"boxes/day/a.txt": f"0 {LINE}", "boxes/classes.txt": "cat"}, ["day/a.png"])
    run(cli, f"{BUILD} boxes --box-format yolo")
    assert in_pixels("db") == CAT


def test_labelmes_file_may_hold_a_large_image(cli):
    content = json.loads(labelme([("cat", "rectangle", [BOX[:2], BOX[2:]], None)], (80, 100)))
    write({"set/a.json": json.dumps(content | {"imageData": "A" * (17 << 20)})})
    run(cli, f"{BUILD} set")
    assert in_pixels("db") == CAT


def test_longer_lines_that_fit_both_ways_need_the_option(cli):
    write({"labels/a.txt": f"0 {LINE} .18 .3 .42 .3", "labels/classes.txt": "cat"})
    cli.refuses(*YOLO.split(), saying=["yolo-polygon or yolo-pose"])
    run(cli, f"{YOLO}-pose")
    assert in_pixels("db") == CAT
    run(cli, f"{YOLO}-polygon --overwrite")
    assert in_pixels("db") == [[("cat", 18, 20, 42, 30)]]


@pytest.mark.parametrize("turn", UPRIGHT)
def test_the_boxes_of_a_tiff_record_stay_with_its_upright_pixels(cli, turn):
    image = np.zeros((80, 100, 3), "u1")
    image[20:40, 10:50] = 255
    (height, width), corners = UPRIGHT[turn]
    boxes = caffedb.Boxes([np.divide(corners, [width, height] * 2)], [1])
    with caffedb.Writer("tiffs", class_names=["background", "cat"]) as out:
        out.write_encoded(saved("TIFF", image, exif=exif(turn)), boxes=boxes)
    run(cli, "copy tiffs raw --encode raw")
    run(cli, "export tiffs out")
    run(cli, "build images out/images again --boxes out/annotations.json")
    for database in ("tiffs", "raw", "again"):
        assert_is_on_its_object(database)
    colour = caffedb.Reader("tiffs", decode="color")[0]
    assert np.allclose(colour.label.corners, boxes.corners)
