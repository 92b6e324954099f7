"""Building detection databases from annotations as people have them."""

import json
import os
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum

from annotations import (
    CLASSES,
    FORMATS,
    IMAGES,
    bright_part,
    coco,
    cvat,
    expected,
    in_pixels,
    labelme,
    voc,
    write_coco,
    write_csv,
    write_photos,
    write_text,
    write_voc,
    write_yolo,
)
from pairs import write_ssd
from support import lmdb_items, save_image

BUILD = ["build", "images", "images", "db"]
NAMES = ["none_of_the_above", *CLASSES]
FIRST = "000001.png"


@pytest.fixture(autouse=True)
def photos(here):
    write_photos()


def test_a_record_is_ssds(cli):
    assert cli(*BUILD, *write_voc()).err == ""
    key, value = lmdb_items("db")[0]
    record = AnnotatedDatum.FromString(value)
    assert (key, record.HasField("type"), record.datum.label) == (b"00000000_000001.png", True, -1)
    groups = [
        (group.group_label, [each.instance_id for each in group.annotation])
        for group in record.annotation_group
    ]
    assert groups == [(2, [0, 1]), (1, [0])]
    last = b"".join(
        bytes([n << 3 | 5]) + struct.pack("<f", x)
        for n, x in enumerate([0.45, 0.14, 0.71, 0.66], 1)
    )
    assert value.endswith(b"\x08\x00\x12\x16" + last + b"\x30\x00")
    db = caffedb.Reader("db")
    assert (db.target_kind, db.class_names, db.target_names) == ("boxes", NAMES, NAMES)


@pytest.mark.parametrize("options", [[], ["--encode", "keep"], ["--height", 20, "--width", 30]])
def test_all_seven_forms_give_the_same_records(cli, options):
    for name, write in FORMATS.items():
        assert cli("build", "images", "images", f"{name}_db", *write(), *options).err == ""
        assert lmdb_items(f"{name}_db") == lmdb_items("voc_db")
        assert caffedb.Reader(f"{name}_db").class_names == NAMES
    if "--height" not in options:
        assert in_pixels("voc_db") == expected()


@pytest.mark.parametrize("kind", ["zip", "gztar"])
@pytest.mark.parametrize("name", FORMATS)
def test_images_and_annotations_in_archives(cli, kind, name):
    _, place, *options = FORMATS[name]()
    cli(*BUILD, "--boxes", place, *options)
    os.makedirs("all/set")
    for path in ("images", place):
        shutil.move(path, "all/set")
    archive = os.path.basename(shutil.make_archive("data", kind, "all"))
    inside = f"{archive}/set/images", "packed", "--boxes", f"{archive}/set/{place}"
    assert cli("build", "images", *inside, *options).err == ""
    assert lmdb_items("packed") == lmdb_items("db")


def test_annotations_among_the_images_and_in_subfolders(cli):
    nested = {f"{'ab'[i % 2]}/{name}": entry for i, (name, entry) in enumerate(IMAGES.items())}
    write_photos(nested, "set")
    write_voc(nested, "set")
    assert cli("build", "images", "set", "db", "--boxes", "set").err == ""
    assert in_pixels("db") == expected(dict(sorted(nested.items())))


@pytest.mark.parametrize("name", FORMATS)
def test_a_list_of_names_chooses_the_images(cli, name):
    write_text("trainval.txt", "000004\n000003\n000001\n")
    assert cli(*BUILD, *FORMATS[name](), "--list", "trainval.txt").err == ""
    assert in_pixels("db") == [expected()[i] for i in (3, 2, 0)]


def test_a_lists_second_column_names_each_annotation(cli):
    write_voc()
    write_text("a.txt", "".join(f"images/{n} voc/{n[:-4]}.xml\n" for n in IMAGES))
    write_text("b.csv", "image,annotation\n" + "".join(f"{n},{n[:-4]}.xml\n" for n in IMAGES))
    cli("build", "images", ".", "db", "--list", "a.txt")
    cli("build", "images", "images", "other", "--list", "b.csv", "--boxes", "voc")
    assert in_pixels("db") == in_pixels("other") == expected()
    saying = ["a.txt, line 1", "convert_annoset"]
    cli.refuses("caffe", "convert_imageset", ".", "a.txt", "third", saying=saying)
    write_text("c.txt", f"{FIRST} 000001.txt\n")
    cli.refuses(*BUILD[:3], "third", "--list", "c.txt", saying=["--box-format yolo"], status=2)


def labels_by_name(database="db"):
    db = caffedb.Reader(database)
    used = {label for i in range(len(db)) for label in db.boxes(i).labels.tolist()}
    return {db.class_names[label]: label for label in used}


LABEL_MAP = """item { name: "bg" label: 0 }
item { name: "18" label: 12 display_name: "dog" }
item { name: "3" label: 8 display_name: "cat" }
item { name: "90" label: 2 display_name: "traffic light" }"""


@pytest.mark.parametrize("name", ["voc", "coco", "csv"])
@pytest.mark.parametrize(
    ("classes", "labels"),
    [
        ("traffic light\nbird\ndog\ncat", [4, 3, 1]),
        ("__background__\ndog\ncat\ntraffic light", [2, 1, 3]),
        ("1 dog\n2 cat\n3 traffic light", [2, 1, 3]),
        ("0 dog\n1 cat\n2 traffic light", [2, 1, 3]),
        (LABEL_MAP, [8, 12, 2]),
    ],
)
def test_classes_count_from_one(cli, name, classes, labels):
    file = write_text("names.txt", classes)
    cli(*BUILD, *FORMATS[name](), "--classes", file, "--labelmap-out", "map")
    assert labels_by_name() == dict(zip(CLASSES, labels, strict=True))
    assert Path("map").read_text().startswith('item {\n  name: "none_of_the_above"\n  label: 0\n')
    for again in ("map", "db"):
        cli("build", "images", "images", "again", *write_voc(), "--classes", again, "--overwrite")
        assert lmdb_items("again") == lmdb_items("db")
        assert caffedb.Reader("again").class_names == caffedb.Reader("db").class_names


def test_the_order_of_cocos_ids_and_of_yolos_numbers(cli):
    content = coco()
    content["categories"] += [{"id": 0, "name": "things"}, {"id": 5, "name": "bird"}]
    cli(*BUILD, "--boxes", write_text("a.json", json.dumps(content)))
    assert caffedb.Reader("db").class_names[1:] == ["things", "cat", "bird", "dog", "traffic light"]
    assert in_pixels("db") == expected()
    content["categories"][-2]["name"] = "_background_"
    cli(*BUILD, "--boxes", write_text("a.json", json.dumps(content)), "--overwrite")
    assert labels_by_name() == {"cat": 1, "dog": 3, "traffic light": 4}
    cli(*BUILD, *write_yolo({"000002.png": IMAGES["000002.png"]})[:4], "--overwrite")
    assert labels_by_name() == {"(label 3)": 3}


def test_classes_that_are_numbers_sort_as_numbers(cli):
    objects = [(name, 1, 1, 9, 9) for name in ("10", "9", "2")]
    cli(*BUILD, *write_csv(IMAGES | dict.fromkeys(IMAGES, ((1, 1), objects))))
    assert caffedb.Reader("db").class_names[1:] == ["2", "9", "10"]


def test_difficult_crowds_parts_and_fractions(cli):
    write_voc()
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part><difficult>1</difficult>"
    write_text("voc/000002.xml", voc([("cat", 1.5, " 2.0 ", 30.25, "4e1")], (0, 0), part))
    cli(*BUILD, "--boxes", "voc")
    assert in_pixels("db")[1] == [("cat", 1.5, 2, 30.25, 40)]
    assert caffedb.Reader("db").boxes(1).difficult.tolist() == [True]
    content = coco()
    content["annotations"][1]["iscrowd"] = 1
    cli(*BUILD, "--boxes", write_text("a.json", json.dumps(content)), "--overwrite")
    assert caffedb.Reader("db").boxes(0).difficult.tolist() == [False, False, True]


def test_each_oddity_gets_one_warning_with_its_first_image(cli):
    odd = [("cat", 5, 5, 5, 9), ("cat", -3, 0, 9, 9), ("cat", 1, 1, 9, 999), ("dog", 2, 3, 9, 3)]
    write_voc({name: (size, odd) for name, (size, _) in IMAGES.items()})
    write_text("voc/000003.xml", voc([("cat", 8, 16, 32, 64)], (128, 128)))
    first, second, third = cli(*BUILD, "--boxes", "voc", "--shards", 2).err.splitlines()
    assert f"images/{FIRST}: it has a box of no size" in first
    assert f"images/{FIRST}: a box reaches beyond" in second
    assert "images/000003.png: it is 32 wide and 32 high, but its annotation states 128" in third
    assert in_pixels("db")[0] == sorted(odd)
    assert in_pixels("db")[2] == [("cat", 2, 4, 8, 16)]


def changed_coco(**changes):
    content = coco()
    content["annotations"][1] |= changes
    return json.dumps(content)


ROWS = "filename,class,xmin,ymin,xmax,ymax\n" + "".join(f"{n},cat,1,1,5,5\n" for n in IMAGES)
ENTITY = '<!DOCTYPE a [<!ENTITY e SYSTEM "classes.txt">]>' + voc([("&e;", 1, 1, 5, 5)])
BOMB = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(10))
ODD_SHAPE = "cat", "circle", [[1, 2]], None
FAULTS = {
    "no file": ("voc", "voc/000001.xml", None, "voc/000001.xml is missing"),
    "cut": ("voc", "voc/000001.xml", voc([])[:-5], "000001.xml is not valid XML"),
    "external entity": ("voc", "voc/000001.xml", ENTITY, "is not valid XML"),
    "bomb": (
        "voc",
        "voc/000001.xml",
        f'<!DOCTYPE a [<!ENTITY e0 "x">{BOMB}]><a>&e10;</a>',
        "not valid XML",
    ),
    "other XML": ("voc", "voc/000001.xml", "<annotations/>", "is not Pascal VOC"),
    "nested": (
        "voc",
        "voc/000001.xml",
        "<annotation><a><bndbox/></a></annotation>",
        "of <object>s",
    ),
    "reversed": (
        "voc",
        "voc/000001.xml",
        voc([("cat", 9, 1, 5, 5)]),
        "object 1 ('cat'): its corners are reversed",
    ),
    "word": ("voc", "voc/000001.xml", voc([("cat", 1, "top", 5, 5)]), "its ymin is 'top', not a"),
    "NaN": ("voc", "voc/000001.xml", voc([("cat", 1, 1, "nan", 5)]), "its xmax is 'nan'"),
    "no name": ("voc", "voc/000001.xml", voc([("", 1, 1, 5, 5)]), "has no class"),
    "no bndbox": (
        "voc",
        "voc/000001.xml",
        "<annotation><object/></annotation>",
        "needs one <bndbox>",
    ),
    "background": ("voc", "voc/000001.xml", voc([("background", 1, 1, 5, 5)]), "SSD aborts"),
    "pixels": (
        "yolo",
        "yolo/000001.txt",
        "0 .5 .5 .1 .1\n1 5 5 20 20",
        "line 2: its numbers are no fractions",
    ),
    "short": ("yolo", "yolo/000001.txt", "0 .1 .1 .2", "line 1: it is no class"),
    "angle": ("yolo", "yolo/000001.txt", "0 .5 .5 .1 .1 -0.7", "no confidence"),
    "half a class": ("yolo", "yolo/000001.txt", "0.5 .5 .5 .1 .1", "it is no class"),
    "five corners": ("ssd", "ssd/000001.txt", "1 1 1 5 5 9", "no four corners"),
    "ellipse": ("cvat", "cvat.xml", cvat().replace("<box", "<ellipse/><box", 1), "<ellipse>"),
    "points": ("labelme", "labelme/000001.json", labelme([ODD_SHAPE], (9, 9)), "not two or more"),
    "other JSON": ("labelme", "labelme/000001.json", "{}", "neither labelme's"),
    "unnamed number": (
        "yolo",
        "yolo/000001.txt",
        "3 .5 .5 .1 .1",
        "line 1: its class 3 has no name",
    ),
    "negative": ("yolo", "yolo/000001.txt", "0 .5 .5 -.1 .1", "reversed"),
    "fractions": ("ssd", "ssd/000001.txt", "1 .5 .5 .1 .1", "--box-format yolo"),
    "label 0": ("ssd", "ssd/000001.txt", "0 1 1 5 5", "SSD aborts"),
    "no text": ("ssd", "ssd/000001.txt", None, "is missing"),
    "category": (
        "coco",
        "coco.json",
        changed_coco(category_id=4),
        "annotation 2 (id 101): its category_id 4",
    ),
    "width": ("coco", "coco.json", changed_coco(bbox=[5, 5, -1, 1]), "reversed"),
    "no bbox": ("coco", "coco.json", changed_coco(bbox=[]), "its bbox is []"),
    "cell": (
        "csv",
        "boxes.csv",
        ROWS + f"{FIRST},cat,1,,5,5",
        "line 6: its corners ['1', '', '5', '5']",
    ),
}


@pytest.mark.parametrize(("name", "path", "text", "words"), FAULTS.values(), ids=FAULTS)
def test_a_faulty_annotation_is_named_and_can_be_skipped(cli, name, path, text, words):
    options = [*FORMATS[name](), "--labelmap-out", "map"]
    os.remove(path) if text is None else write_text(path, text)
    cli.refuses(*BUILD, *options, saying=[f"images/{FIRST}: ", path, words, "--skip-bad"])
    assert words in cli(*BUILD, *options, "--skip-bad").err
    assert [key[9:].decode() for key in caffedb.Reader("db").keys()] == list(IMAGES)[1:]


@pytest.mark.parametrize("name", ["voc", "coco", "csv"])
def test_a_class_that_is_not_among_the_classes(cli, name):
    options = [*FORMATS[name](), "--classes", write_text("two.txt", "cat\ndog")]
    cli.refuses(*BUILD, *options, saying=["2 of 4 images", "000002.png", "'traffic light' is not"])
    cli(*BUILD, *options, "--skip-bad")
    assert in_pixels("db") == expected()[0::2]


@pytest.mark.parametrize(
    ("file", "text", "words"),
    [
        ("a.json", json.dumps(coco())[:-9], "not valid JSON"),
        ("a.json", "[]", "--boxes reads"),
        ("a.json", '{"images": 3}', 'no list of "images"'),
        ("a.json", changed_coco(image_id=5), "its image_id 5 is not among"),
        ("a.json", json.dumps(coco() | {"images": coco()["images"] * 2}), "have one id"),
        ("a.json", json.dumps(coco({"other.png": ((9, 9), [])})), "has none of its images"),
        ("a.csv", "filename,label,x,y,w,h\na.png,cat,1,1,5,5", "one class and two corners"),
        ("a.csv", ROWS + f"./{FIRST},cat,1,1,5,5", "are one image"),
        ("a.csv", "file,label,x0,y0,x1,y1,x2,y2,x3,y3\na,cat,1,1,5,2,4,5,0,4", "two corners"),
        ("a.csv", "file,label,x1,y1,x2,y2,rotation\na,cat,1,1,5,5,90", "two corners"),
        ("a.json", json.dumps(coco() | {"categories": coco()["categories"] * 2}), "have one id"),
        ("a.csv", "", "has no header"),
        ("a.csv", ROWS + ",cat,1,1,5,5", "line 6: it names no image"),
        ("a.xml", cvat().replace("000002", "000001"), "two images named"),
        ("a.csv", ROWS + "b.png,cat,1,1,5,5,9", "line 6: it has 7 columns"),
        ("a.csv", ROWS + "gone.png,cat,1,1,5,5", "gone.png: a.csv has it, but it is missing"),
    ],
)
def test_a_table_that_cannot_be_used(cli, file, text, words):
    cli.refuses(*BUILD, "--boxes", write_text(file, text), saying=[file, words])


def test_slips_of_options(cli):
    write_yolo(), write_voc(), write_coco()
    write_text("labels.txt", f"{FIRST} 3\n")
    for options, words in (
        (["--boxes", "yolo"], "--box-format yolo"),
        (["--boxes", "voc", "--box-format", "coco"], "its one file"),
        (["--boxes", "coco.json", "--box-format", "voc"], "name a folder"),
        (["--boxes", "yolo/000001.txt"], "by itself"),
        (["--no-labels", "--box-format", "voc"], "needs --boxes"),
        (["--no-labels", "--labelmap-out", "map"], "needs boxes"),
        (["--boxes", "voc", "--labels-out", "labels"], "leave out --labels-out"),
        (["--boxes", "voc", "--masks", "images"], "no mask"),
        (["--boxes", "voc", "--list", "labels.txt"], "--no-labels"),
    ):
        cli.refuses(*BUILD, *options, saying=[words], status=2)
    cli.refuses(*BUILD, "--boxes", "voc/000001.xml", saying=["reads a folder of Pascal VOC"])
    cli.refuses(*BUILD, "--boxes", "nowhere", saying=["nowhere: no such"])
    cli.refuses(*BUILD, "--boxes", "voc", "--box-format", "yolo", saying=["no image has an"])
    cli.refuses(*BUILD, "--boxes", "voc", "--labelmap-out", "labels.txt", saying=["--overwrite"])
    overwriting = "--boxes", "coco.json", "--labelmap-out", "coco.json", "--overwrite"
    cli.refuses(*BUILD, *overwriting, saying=["would overwrite the input"])
    cli(*BUILD, "--boxes", "voc", "--list", "labels.txt", "--no-labels")
    assert in_pixels("db") == expected()[:1]


def test_images_and_annotations_that_the_other_side_lacks(cli):
    some = dict(list(IMAGES.items())[:2]) | {"gone.png": ((9, 9), [])}
    options = [*write_coco(some), "--overwrite"]
    for listed in ([], ["--list", "coco.json"]):
        cli.refuses(*BUILD, *options, *listed, saying=["gone.png", "--skip-bad"])
        assert "skipped images/gone.png" in cli(*BUILD, *options, *listed, "--skip-bad").err
        assert in_pixels("db") == expected()[:2]
    assert cli(*BUILD, *options, "--list", write_text("list", "./000002.png")).err == ""
    assert in_pixels("db") == expected()[1:2]
    options = write_voc(IMAGES | {"00005.png": IMAGES[FIRST]})
    assert "for 1 annotation, such as voc/00005.xml" in cli(*BUILD, *options, "--overwrite").err
    assert in_pixels("db") == expected()


def test_a_table_may_have_more_outer_folders_or_fewer(cli):
    cli(*BUILD, *write_csv({f"C:\\data\\{name}": entry for name, entry in IMAGES.items()}))
    shutil.copytree("images", "outer/train")
    cli("build", "images", "outer", "deeper", *write_csv())
    assert in_pixels("db") == in_pixels("deeper") == expected()
    shutil.copytree("images", "outer/val")
    cli.refuses(
        "build", "images", "outer", "x", *write_csv(), saying=["could be outer/train/000001.png or"]
    )


SIZES = [
    [],
    ["--short-side", 30],
    *(
        ["--height", height, "--width", width, "--resize-mode", mode]
        for mode in ("squash", "crop", "pad")
        for height, width in ((40, 90), (90, 40))
    ),
]


@pytest.mark.parametrize("size", SIZES, ids=str)
@pytest.mark.parametrize("storage", [["--gray"], ["--encode", "jpg"]])
def test_a_bright_rectangle_stays_in_its_box(cli, size, storage):
    image, exif = np.zeros((60, 100), "u1"), Image.Exif()
    image[14:34, 30:56] = 255
    for turn in range(1, 9):
        exif[0x0112] = turn
        for ending in ("jpg", "png"):
            save_image(f"set/{turn}{ending}.{ending}", image, exif=exif)
            write_text(f"set/{turn}{ending}.xml", voc([("cat", 30, 14, 56, 34)], (60, 100)))
    options = "--boxes", "set", "--drawn-on", "stored", *size, *storage
    assert cli("build", "images", "set", "db", *options).err == ""
    for (_, stored, _), [(_, *box)] in zip(caffedb.Reader("db"), in_pixels("db"), strict=True):
        np.testing.assert_allclose(box, bright_part(stored), atol=1)


def test_a_crop_clips_boxes_and_drops_those_outside(cli):
    cli(*BUILD, *write_voc(), "--height", 50, "--width", 20, "--resize-mode", "crop", "--limit", 1)
    assert in_pixels("db") == [[("cat", 5, 7, 20, 33), ("dog", 0, 9, 20, 20)]]


def test_shuffle_shards_mean_and_append(cli):
    size = "--height", 50, "--width", 100
    cli(*BUILD, *write_voc(), *size, "--shuffle", "--shards", 2, "--mean-out", "mean.npy")
    cli("build", "images", "images", "plain", *write_voc(), *size)
    by_name = dict(zip(IMAGES, in_pixels("plain"), strict=True))
    assert in_pixels("db") == [by_name[key[9:].decode()] for key in caffedb.Reader("db").keys()]
    np.testing.assert_allclose(
        caffedb.load_mean("mean.npy"), caffedb.Reader("plain").read()[0].mean(0)
    )
    more = {"new.png": ((50, 100), [("ant", 1, 2, 3, 4), ("dog", 5, 6, 7, 8)])}
    write_photos(more, "more")
    gaps = write_text("gaps", 'item { name: "dog" label: 4 } item { name: "ant" label: 7 }')
    options = *write_voc(more, "more"), "--append", "--labelmap-out", "map", "--classes", gaps
    assert "new classes join" in cli("build", "images", "more", "plain", *options).err
    assert in_pixels("plain") == [*by_name.values(), *expected(more)]
    assert caffedb.Reader("plain").class_names == [*NAMES, "ant"]
    assert 'name: "ant"\n  label: 4' in Path("map").read_text()
    cli.refuses(
        "build", "images", "more", "plain", "--no-labels", "--append", saying=["kinds differ"]
    )


def test_a_resumed_build_keeps_its_warning_and_notices_changed_boxes(monkeypatch):
    monkeypatch.setattr("caffedb.builder._shard.WORTH_RESUMING", 1)
    write_voc({name: (size, [("cat", 1, 1, 1, 1)]) for name, (size, _) in IMAGES.items()})

    def build(path, **options):
        source = caffedb.sources.images("images", boxes="voc")
        return caffedb.build(source, path, workers=0, labelmap_out=f"{path}.map", **options)

    def stop(done, total):
        raise KeyboardInterrupt

    with (
        pytest.warns(caffedb.DataWarning, match="kept in|no size"),
        pytest.raises(KeyboardInterrupt),
    ):
        build("db", progress=stop)
    assert not os.path.exists("db.map")
    saved = Path("voc/000001.xml").read_text()
    write_text("voc/000001.xml", saved.replace("<xmax>1", "<xmax>2"))
    with pytest.raises(caffedb.DataError, match="cannot resume"):
        build("db", resume=True)
    write_text("voc/000001.xml", saved)
    for path in ("db", "whole"):
        with pytest.warns(caffedb.DataWarning, match="images/000001.*no size"):
            build(path, resume=True)
    assert lmdb_items("db") == lmdb_items("whole")
    assert Path("db.map").read_bytes() == Path("whole.map").read_bytes()


@pytest.mark.parametrize("kind", ["zip", "gztar"])
def test_an_archive_of_annotations_alone(cli, kind):
    write_voc(), write_coco()
    options = write_yolo()[2:]
    for folder, form in (("voc", []), ("yolo", options)):
        archive = os.path.basename(shutil.make_archive(folder, kind, base_dir=folder))
        for place in (archive, f"{archive}/{folder}"):
            assert cli(*BUILD, "--boxes", place, *form, "--overwrite").err == ""
            assert in_pixels("db") == expected()
    archive = shutil.make_archive("coco", kind, base_dir="coco.json")
    cli.refuses(*BUILD, "--boxes", archive, "--overwrite", saying=["has coco.json"])


def test_yolos_numbers_are_places_in_its_own_list(cli):
    write_text("yolo/000001.txt", "1 .5 .5 .2 .2\n2 .5 .5 .2 .2")
    options = "--boxes", "yolo", "--box-format", "yolo", "--overwrite", "--classes"
    file = write_text("own.yaml", "names: [background, cat, dog]")
    for classes in (file, "earlier", "map"):
        cli(*BUILD, *options, classes, "--labelmap-out", "next map")
        assert labels_by_name() == {"cat": 2, "dog": 3}
        os.replace("next map", "map")
        cli("copy", "db", "earlier", "--overwrite")
    cli(*BUILD, *options, write_text("own.txt", "none_of_the_above\nant\ncat\ndog"))
    assert labels_by_name() == {"cat": 2, "dog": 3}


def test_cocos_ids_do_not_stand_in_for_names(cli):
    other = write_text("other", LABEL_MAP.replace('"dog"', '"bicycle"'))
    cli.refuses(*BUILD, *write_coco(), "--classes", other, saying=["'dog' is not"])


def test_a_supercategory_with_its_classs_name(cli):
    content = coco()
    content["categories"].append({"id": 0, "name": "cat"})
    cli(*BUILD, "--boxes", write_text("a.json", json.dumps(content)))
    cli("build", "images", "images", "val", "--boxes", "a.json", "--classes", "db")
    assert lmdb_items("val") == lmdb_items("db")


def test_appended_numbers_without_names_keep_their_numbers(cli):
    named = write_yolo()
    cli(*BUILD, *named)
    cli(*BUILD, *named[:4], "--append")
    assert (in_pixels("db"), caffedb.Reader("db").class_names) == (expected() * 2, NAMES)


def test_numbers_without_names_must_get_them_before_named_boxes_are_appended(cli):
    named = write_yolo()
    cli(*BUILD, *named[:4])
    cli.refuses(*BUILD, *named, "--append", saying=["db has numbers without names", "--classes"])
    cli("copy", "db", "named", "--classes", "data.yaml")
    cli("build", "images", "images", "named", *named, "--append")
    assert (in_pixels("named"), caffedb.Reader("named").class_names) == (expected() * 2, NAMES)


def test_an_append_keeps_label_zero_for_the_background(cli):
    with caffedb.Writer("db", class_names=["background", "dog"], channel_order="bgr") as out:
        out.write(np.zeros((3, 8, 8), "u1"), boxes=caffedb.Boxes([[0, 0, 1, 1]], [1]))
    cli(*BUILD, *write_voc(), "--append")
    assert labels_by_name() == {"dog": 1, "cat": 2, "traffic light": 3}
    assert in_pixels("db")[1:] == expected()


@pytest.mark.parametrize("order", [("zero", "ssd"), ("ssd", "zero")])
def test_boxes_that_have_label_zero_keep_their_class(cli, order):
    image = np.zeros((1, 4, 4), "u1")
    write_ssd("zero", [(image, [0, 1])], ["cat", "dog"])
    write_ssd("ssd", [(image, [1])], ["background", "dog"])
    for paths in [*order, "merged"], [*order, "--append"]:
        cli.refuses("copy", *paths, saying=["label 0 'cat'", "copy --classes"])
    for path in order:
        cli("copy", path, f"{path}2", "--classes", write_text("names", "cat\ndog"))
    cli("copy", *(f"{path}2" for path in order), "merged")
    db = caffedb.Reader("merged")
    names = [[db.class_names[label] for label in db.boxes(n).labels] for n in range(2)]
    assert dict(zip(order, names, strict=True)) == {"zero": ["cat", "dog"], "ssd": ["dog"]}


def test_ultralytics_list_and_names_that_keep_their_ending(cli):
    options = write_yolo()[2:]
    shutil.copytree("images", "set/images/train")
    shutil.copytree("yolo", "set/labels/train")
    write_text("train.txt", "".join(f"./images/train/{name}\n" for name in IMAGES))
    cli("build", "images", "set", "db", "--list", "train.txt", "--boxes", "set/labels", *options)
    os.rename("yolo/000002.txt", "yolo/000002.png.txt")
    cli("build", "images", "images", "other", "--boxes", "yolo", *options)
    assert in_pixels("db") == in_pixels("other") == expected()


def test_two_images_do_not_share_an_annotation_by_their_last_name(cli, here):
    shutil.copytree("images", "more")
    write_text("all.txt", f"{here}/images/{FIRST}\n{here}/more/{FIRST}\n")
    cli.refuses(*BUILD, *write_voc(), "--list", "all.txt", saying=["voc/000001.xml", "namesake"])


def test_a_class_may_be_called_like_an_annotation(cli):
    cli(*BUILD, "--list", write_text("a.csv", f"{FIRST},pom.xml\n000002.png,Makefile\n"))
    assert caffedb.Reader("db").class_names == ["Makefile", "pom.xml"]


def test_a_spreadsheets_table_with_sizes_and_difficult(cli):
    rows = ["sep=;", "FileName;Width;Height;Class;xmin;ymin;xmax;ymax;difficult"]
    rows += [f"{FIRST};200;100;cat;1,5;10;50;20;TRUE"]
    cli(*BUILD, "--boxes", write_text("a.csv", "\r\n".join(rows)))
    assert in_pixels("db")[0] == [("cat", 0.75, 5, 25, 10)]
    assert caffedb.Reader("db").boxes(0).difficult.tolist() == [True]


def test_other_names_of_classes_count_from_one_too(cli):
    classes = {"0": ["dog", "Dog"], "1": ["cat", "Cat"], "2": ["traffic light", "Light"]}
    cli(*BUILD, *write_voc(), "--classes", write_text("a.json", json.dumps(classes)))
    assert caffedb.Reader("db").boxes(0).labels.tolist() == [1, 1, 2]


def test_a_huge_annotation_is_refused_unread(cli):
    write_voc()
    with open("voc/000001.xml", "r+b") as file:  # Windows' truncate would write all the zeros.
        file.seek(1 << 32)
        file.write(b"\0")
    assert "limit of 16 MiB" in cli(*BUILD, "--boxes", "voc", "--skip-bad").err
