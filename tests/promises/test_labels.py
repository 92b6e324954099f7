"""A label has one reading, or is refused: lists, tables and class folders."""

import csv
import io
import json
import os
from pathlib import Path

import pytest
from archive_files import image, tar_bytes, under, write_files, zip_bytes

import caffedb

from support import lmdb_items, require_module, words_of

PNG = image()
FLAT = {f"root/{number}.png": PNG for number in range(6)}
LIST = "root db --list list.csv"
TAGS = f"{LIST} --labels-out y --tags"


def folders(top, *names):
    return {f"{top}/{name}/{name[0]}.png": PNG for name in names}


def table(*cells, heading="label", name="list.csv"):
    text = io.StringIO()
    csv.writer(text).writerows(
        [("image", heading), *((f"{i}.png", c) for i, c in enumerate(cells))]
    )
    return FLAT | {name: text.getvalue()}


def listed(text, name="list.csv"):
    return FLAT | {name: text.replace("|", "\n")}


def write(files):
    write_files({path: c.encode() if isinstance(c, str) else c for path, c in files.items()})


def labels(path="db"):
    """Each file's label, whatever the order of the records."""
    with caffedb.Reader(path) as db:
        found = {key[9:].decode(): int(n) for key, n in zip(db.keys(), db.labels, strict=True)}
        return found, db.class_names


def build(cli, command):
    return cli("build", "images", *words_of(command))


PETS = ["cat", "dog", "fox"]
SETS = folders("train", *PETS) | folders("val", "cat", "fox")
TWO_LISTS = table(*PETS, name="train.csv") | table("fox", "cat", name="val.csv")
FOX_IS_2 = {"cat/c.png": 0, "fox/f.png": 2}, PETS
LISTED_FOX_IS_2 = {"0.png": 2, "1.png": 0}, PETS

RIGHT = {
    "a set lacks a class": (SETS, "val db", FOX_IS_2),
    "in a zip": ({"a.zip": zip_bytes(SETS)}, "a.zip/val db", FOX_IS_2),
    "in two tars": (
        {
            "pets_train.tar": tar_bytes(folders("x", *PETS)),
            "pets_test.tar": tar_bytes(folders("x", "cat", "fox")),
        },
        "pets_test.tar db",
        FOX_IS_2,
    ),
    "with capitals": (
        folders("Training", *PETS) | folders("Testing", "cat", "fox"),
        "Testing db",
        FOX_IS_2,
    ),
    "one folder down": (
        folders("seg_train/seg_train", *PETS) | folders("seg_test/seg_test", "cat", "fox"),
        "seg_test/seg_test db",
        FOX_IS_2,
    ),
    "a training set of another form": (
        {"train/a.png": PNG} | folders("val", "cat", "fox"),
        "val db",
        ({"cat/c.png": 0, "fox/f.png": 1}, ["cat", "fox"]),
    ),
    "a list lacks a class": (TWO_LISTS, "root db --list val.csv", LISTED_FOX_IS_2),
    "the training list has more columns": (
        TWO_LISTS | listed("age,Label,image|1,dog,0.png|1,fox,1.png|1,cat,2.png", "train.csv"),
        "root db --list val.csv",
        LISTED_FOX_IS_2,
    ),
    "lists in the folders of their sets": (
        table(*PETS, name="train/metadata.csv") | table("fox", "cat", name="test/metadata.csv"),
        "root db --list test/metadata.csv",
        LISTED_FOX_IS_2,
    ),
    "one-hot columns": (
        listed("image,cat,dog,fox|0.png,1,0,0", "train.csv")
        | listed("image,fox,cat|0.png,1,0|1.png,0,1", "val.csv"),
        "root db --list val.csv --one-hot",
        LISTED_FOX_IS_2,
    ),
    "lists without labels": (
        folders("root", *PETS) | {"train.txt": "cat/c\ndog/d\nfox/f", "test.txt": "fox/f\ncat/c"},
        "root db --list test.txt",
        FOX_IS_2,
    ),
    "--classes comes first": (
        SETS | {"names": "fox\ncat"},
        "val db --classes names",
        ({"cat/c.png": 1, "fox/f.png": 0}, ["fox", "cat"]),
    ),
    "numbered folders": (
        {f"root/{n}/a.png": PNG for n in range(12)},
        "root db",
        ({f"{n}/a.png": n for n in range(12)}, list(map(str, range(12)))),
    ),
    "numbered folders beside a word": (
        folders("root", "10", "9", "other"),
        "root db",
        ({"9/9.png": 0, "10/1.png": 1, "other/o.png": 2}, ["9", "10", "other"]),
    ),
    "a zip of one class that is named": (
        {"a.zip": zip_bytes({"fox/a.png": PNG}), "names": "cat\nfox"},
        "a.zip db --classes names",
        ({"a.png": 1}, ["cat", "fox"]),
    ),
    "a class that is left out": (
        SETS | {"names": "fox\ncat"},
        "train db --classes names --skip-bad",
        ({"cat/c.png": 1, "fox/f.png": 0}, ["fox", "cat"]),
    ),
    "one letter": (table("a", "A"), LIST, ({"0.png": 1, "1.png": 0}, ["A", "a"])),
    "odd names that are listed": (
        table("NA", "Cat", "cat", "7") | {"names": '["cat", "Cat", "NA", "7"]'},
        f"{LIST} --classes names",
        ({"0.png": 2, "1.png": 1, "2.png": 0, "3.png": 3}, ["cat", "Cat", "NA", "7"]),
    ),
    "captions that are chosen": (
        table("a cat", "a dog", heading="text"),
        f"{LIST} --label-column text",
        ({"0.png": 0, "1.png": 1}, ["a cat", "a dog"]),
    ),
    "names that are no values": (
        table("B(747)", "A320", "cat"),
        LIST,
        ({"0.png": 1, "1.png": 0, "2.png": 2}, ["A320", "B(747)", "cat"]),
    ),
    "a label before the path": (
        listed("1,0.png|0,1.png|1,2.png"),
        LIST,
        ({"0.png": 1, "1.png": 0, "2.png": 1}, None),
    ),
    "pandas' header above files": (
        listed("0,1|3.png,0|4.png,2"),
        LIST,
        ({"3.png": 0, "4.png": 2}, None),
    ),
    "a header above 0,1": (listed("id,label|0,1|2,0"), LIST, ({"0.png": 1, "2.png": 0}, None)),
    "labels that could name images": (
        listed("id,label|0,5|1,3"),
        LIST,
        ({"0.png": 5, "1.png": 3}, None),
    ),
    "pandas' index, which could too": (
        listed(",id,label|0,5,1|1,3,0"),
        LIST,
        ({"5.png": 1, "3.png": 0}, None),
    ),
    "ages, which seldom could": (
        listed("id,age,label|0,5,1|1,30,0|2,40,1"),
        LIST,
        ({"0.png": 1, "1.png": 0, "2.png": 1}, None),
    ),
    "headings from 1": (
        listed("filename,1,2,3|0.png,0,0,1|1.png,1,0,0"),
        f"{LIST} --one-hot",
        ({"0.png": 2, "1.png": 0}, ["1", "2", "3"]),
    ),
    "a 0 shows that labels count lines": (
        table(0, 2) | {"names": "1\n2\n5"},
        f"{LIST} --classes names",
        ({"0.png": 0, "1.png": 2}, ["1", "2", "5"]),
    ),
    "so does class_index": (
        table(1, 2, heading="class_index") | {"names": "1\n2\n5"},
        f"{LIST} --classes names",
        ({"0.png": 1, "1.png": 2}, ["1", "2", "5"]),
    ),
    "paths of another machine": (
        {
            "CamVid/train/a.png": PNG,
            "CamVid/a.png": b"junk",
            "list.csv": "/SegNet/CamVid/train/a.png 3",
        },
        "CamVid db --list list.csv",
        ({"/SegNet/CamVid/train/a.png": 3}, None),
    ),
    "Darknet's paths": (listed("data/obj/0.png 3"), LIST, ({"data/obj/0.png": 3}, None)),
    "paths of Windows": (listed(r"C:\me\0.png,3"), LIST, ({"C:/me/0.png": 3}, None)),
    "names without their folders": (
        folders("root", *PETS) | {"list.csv": "d 1\nc.png 0"},
        LIST,
        ({"d.png": 1, "c.png": 0}, None),
    ),
    "names with dots, in subfolders": (
        {"root/x/1.2.png": PNG, "root/y/1.3.png": PNG, "list.csv": "1.3 1\n1.2.png 0"},
        LIST,
        ({"1.3.png": 1, "1.2.png": 0}, None),
    ),
    "one name in many subfolders": (
        {"root/x/p/a.png": PNG, "root/x/q/a.png": PNG, "list.csv": "q/a.png 1\np/a 0"},
        LIST,
        ({"q/a.png": 1, "p/a.png": 0}, None),
    ),
    "a validation list in the folder of the training set": (
        folders("train", *PETS) | {"val.txt": "d.png 1"},
        "train db --list val.txt",
        ({"d.png": 1}, None),
    ),
    **{
        f"{other} beside {train}": (
            folders(train, *PETS) | folders(other, "cat", "fox"),
            f"{other} db",
            FOX_IS_2,
        )
        for train, other in [
            ("train", "validate"),
            ("trainval", "test"),
            ("trainImages", "testImages"),
            ("catsTrain", "catsTest"),
            ("train", "test1"),
            ("training", "validation_set"),
        ]
    },
    **{
        f"a `train` that is {what}": (
            files | folders("val", "cat", "fox"),
            "val db",
            ({"cat/c.png": 0, "fox/f.png": 1}, ["cat", "fox"]),
        )
        for what, files in {
            "a script": {"train": "echo"},
            "a database": {"train/data.mdb": "x"},
            "flat": {"train/a.png": PNG, "train/old/a.png": PNG},
            "for YOLO": {"train/images/a.png": PNG, "train/labels/a.txt": "0"},
        }.items()
    },
    "a training list with an index": (
        listed(",kind,path|0,cat,0.png|1,dog,1.png|2,fox,2.png", "train.csv")
        | listed("0.png,fox|1.png,cat", "val.csv"),
        "root db --list val.csv",
        LISTED_FOX_IS_2,
    ),
    "a training list of another root, with the label first": (
        listed("cat a.png|dog b.png|fox c.png", "train.txt")
        | listed("fox 0.png|cat 1.png", "val.txt"),
        "root db --list val.txt",
        LISTED_FOX_IS_2,
    ),
    "lists without labels from Windows": (
        folders("root", *PETS)
        | {"train.txt": "cat\\c\ndog\\d\nfox\\f", "test.txt": "fox/f\ncat/c"},
        "root db --list test.txt",
        FOX_IS_2,
    ),
    "classes with the word for a split": (
        folders("root", "extra_large", "extra_small"),
        "root db",
        ({"extra_large/e.png": 0, "extra_small/e.png": 1}, ["extra_large", "extra_small"]),
    ),
    "a sentence above names of several words": (
        listed("# name of the class|0.png big red fox|1.png small tabby cat"),
        LIST,
        ({"0.png": 0, "1.png": 1}, ["big red fox", "small tabby cat"]),
    ),
    "a first label that is a usual heading": (
        folders("root", *PETS) | {"list.csv": "cat/c,photo\ndog/d,art"},
        LIST,
        ({"cat/c.png": 1, "dog/d.png": 0}, ["art", "photo"]),
    ),
    **{
        form: (listed(text), f"{LIST} {options}", ({"4.png": 1, "3.png": 0, "5.png": 1}, None))
        for form, (text, options) in {
            "three numbers before the path": (
                "image_id class_id super_id path|1 1 7 4.png|2 0 7 3.png|3 1 7 5.png",
                "--label-column class_id",
            ),
            "R's write.table": ('"path" "label"|"1" "4.png" 1|"2" "3.png" 0|"3" "5.png" 1', ""),
            "the same with commas": (
                '"path","label"|"1","4.png",1|"2","3.png",0|"3","5.png",1',
                "",
            ),
            "two columns of numbers": ("id,has_cactus|4,1|3,0|5,1", ""),
            "the same in Caffe's form": ("4 1|3 0|5 1", ""),
            "pandas' index, saved twice": ("Unnamed: 0,id,label|0,4,1|1,3,0|2,5,1", ""),
            "a comment of usual headings": ("# path label|4.png 1|3.png 0|5.png 1", ""),
        }.items()
    },
    "a comment with a heading that is chosen": (
        listed("# path age size|0.png 3 7|1.png 4 8"),
        f"{LIST} --label-column age",
        ({"0.png": 3, "1.png": 4}, None),
    ),
    "numbered classes with subfolders": (
        folders("root", "0/x", "1/y"),
        "root db",
        ({"0/x/0.png": 0, "1/y/1.png": 1}, ["0", "1"]),
    ),
    "a stray image in the training set": (SETS | {"train/a.png": PNG}, "val db", FOX_IS_2),
    "a validation list of images under trainval": (
        {"root/trainval/0.png": PNG, "val.txt": "0.png 1"},
        "root db --list val.txt",
        ({"0.png": 1}, None),
    ),
    "a name without a folder beside a deeper one": (
        {"root/x/p/a.png": PNG, "root/x/b.png": PNG, "list.csv": "p/a.png 1\nb.png 0"},
        LIST,
        ({"p/a.png": 1, "b.png": 0}, None),
    ),
    "numbered images after the label": (
        listed("label,nr|1,4|0,3"),
        LIST,
        ({"4.png": 1, "3.png": 0}, None),
    ),
    "pandas' Series": (
        folders("root", *PETS) | {"list.csv": ",breed\ncat/c,x\ndog/d,y"},
        LIST,
        ({"cat/c.png": 0, "dog/d.png": 1}, ["x", "y"]),
    ),
    "an extension within a path": (
        FLAT | {"root/0.png copy.png": PNG, "list.csv": "0.png copy.png 3\n1.png 4"},
        LIST,
        ({"0.png copy.png": 3, "1.png": 4}, None),
    ),
    **{
        f"real classes named {' '.join(names)}": (
            folders("root", *names),
            "root db",
            ({f"{name}/{name[0]}.png": label for label, name in enumerate(names)}, names),
        )
        for names in (
            ["bus", "train"],
            ["bus", "car", "test", "train"],
            ["images", "text", "video"],
        )
    },
    "splits that are named as classes": (
        folders("root", "train", "test") | {"names": "train\ntest"},
        "root db --classes names",
        ({"train/t.png": 0, "test/t.png": 1}, ["train", "test"]),
    ),
}


@pytest.mark.parametrize(("files", "command", "expected"), RIGHT.values(), ids=RIGHT)
def test_right(cli, files, command, expected):
    write(files)
    warned = build(cli, command).err
    assert labels() == expected
    assert warned == "" or "--skip-bad" in command


CONFIRM = "--classes"
REFUSED = {
    "a class that the training set lacks": (
        SETS | folders("val", "owl"),
        "val db",
        ["owl/o.png", "not in train", "--skip-bad"],
    ),
    "the same in a list": (
        TWO_LISTS | table("owl", name="val.csv"),
        "root db --list val.csv",
        ["line 2", "not in train.csv"],
    ),
    "a training list with a slip": (
        TWO_LISTS | table("cat", "Cat", name="train.csv"),
        "root db --list val.csv",
        ["train.csv, line 3", CONFIRM],
    ),
    "splits": (under("root", SETS), "root db", ["`caffedb build images root/train DB`"]),
    "one split": (
        folders("root/train", *PETS),
        "root db",
        ["`caffedb build images root/train DB`"],
    ),
    "a folder around the classes": (folders("root/pets", *PETS), "root db", ["root/pets DB`"]),
    "folds": (folders("root/a", *PETS) | folders("root/b", *PETS), "root db", ["root/a DB`"]),
    "masks among the images": (
        FLAT | {"root/0_mask.png": PNG},
        "root db --no-labels",
        ["--mask-suffix _mask"],
    ),
    "a zip of one folder": ({"a.zip": zip_bytes(FLAT)}, "a.zip db", ["--no-labels", CONFIRM]),
    "folders in two cases": (
        {"a.zip": zip_bytes(folders("x", "cat", "Cat"))},
        "a.zip db",
        ["'Cat'", CONFIRM],
    ),
    "two cases": (table("cat", "dog", "Cat."), LIST, ["line 4", "'Cat.' and 'cat'", CONFIRM]),
    **{
        gap: (table("cat", gap), LIST, ["line 3", "missing value", CONFIRM])
        for gap in ("NA", "nan", "#N/A", "NULL", "null", "n/a", "#NV", "#REF!", "#DIV/0!")
    },
    "a letter for a digit": (table(0, 1, 2, "1O"), LIST, ["line 5", "'1O'", CONFIRM]),
    **{
        form: (table(*map(form.format, range(3))), LIST, ["line 2", "a value", CONFIRM])
        for form in (
            "2{}%",
            "${}.50",
            "{}.5 kg",
            "tensor(0.{})",
            "[[0.{},0.2],[0.1,0.3]]",
            "[np.float64(0.{})]",
        )
    },
    "tags as a class": (table("cat", "dog", "cat dog"), LIST, ["line 4", "--tags ' '", CONFIRM]),
    "captions": (
        table("a cat on a mat", "two dogs at play", heading="about"),
        LIST,
        ["caption", "--label-column"],
    ),
    **{
        f"the numbers {numbers} before the path": (
            listed("|".join(f"{n},{i}.png" for i, n in enumerate(numbers))),
            LIST,
            ["no label", "--label-column"],
        )
        for numbers in ("012", "102")
    },
    "the first file is missing": (listed("gone,cat|0,dog|1,cat"), LIST, ["line 1: root/gone"]),
    "the same among extensions": (
        listed("gone,cat|0.png,dog|1.png,cat"),
        LIST,
        ["line 1: root/gone"],
    ),
    "pandas' header, or the image 0": (listed("0,1|3,0|4,2"), LIST, ["line 1", "pandas"]),
    **{
        header: (listed(f"{header}|0,5,1|1,3,0|2,4,1"), LIST, ["several columns", "--path-column"])
        for header in ("index,frame,label", "Unnamed: 0,img_no,label", "id,photo_id,label")
    },
    "1.200 beside 950": (
        table("950", "1.200"),
        f"{LIST} --labels-out y",
        ["line 3", "'1.200'", "thousands"],
    ),
    "1.200 between semicolons": (
        listed("0.png;1.200|1.png;2.300"),
        f"{LIST} --labels-out y",
        ["line 1", "thousands"],
    ),
    "a gap among names that are numbers": (
        table(2, 7, 10) | {"names": "0\n1\n10\n11\n2\n3\n4\n5\n6\n8\n9"},
        f"{LIST} --classes names",
        ["line 3", "7 is no name", "class_index"],
    ),
    "labels from 0, and classes from 1": (
        table(0, 1) | {"names": "1 cat\n2 dog"},
        f"{LIST} --classes names",
        ["line 2", "from 1 to 2"],
    ),
    "columns that are not the classes": (
        listed("image,x,y|0.png,1.5,2") | {"names": "x\nz"},
        f"{LIST} --labels-out y --classes names",
        ["(x, y)", "(x, z)"],
    ),
    "a first image without a mask": (
        listed("image,mask|0.png,|1.png,2.png"),
        LIST,
        ["line 2", "no mask"],
    ),
    "a table of boxes": (listed("file,label,x1,y1,x2,y2|0.png,cat,0,0,8,8"), LIST, ["--boxes"]),
    "VoTT's": (listed("image,xmin,ymin,xmax,ymax,label|0.png,0,0,8,8,cat"), LIST, ["--boxes"]),
    "Hugging Face's": (
        listed(
            json.dumps(
                {"file_name": "0.png", "objects": {"bbox": [[0, 0, 8, 8]], "categories": [0]}}
            )
        ),
        LIST,
        ["--boxes"],
    ),
    "JSON whose keys are files": (listed('{"0.png": "cat"}'), LIST, ['{"file_name": "a.jpg"']),
    "a missing tag": (table("x", "N/A"), f"{TAGS} ' '", ["line 3", "missing value"]),
    "tags that keep their commas": (
        table("cat, dog", "cat"),
        f"{TAGS} ' '",
        ["'cat,'", "--tags ','"],
    ),
    "two names for one file": (listed("x/0.png 1|y/0.png 2"), LIST, ["line 2", "namesake"]),
    "two files for one name": (
        {"root/x/a.png": PNG, "root/y/a.png": PNG, "list.csv": "a.png 1"},
        LIST,
        ["root/x/a.png or root/y/a.png"],
    ),
    "a namesake of a missing file": (
        listed("0.png 1|gone/1.png 2"),
        LIST,
        ["line 2: root/gone/1.png"],
    ),
    "a namesake above its folder": (
        FLAT | {"root/cat/9.png": PNG, "list.csv": "data/cat/0.png 1"},
        LIST,
        ["cannot find"],
    ),
    "a namesake beside the root": (
        listed("root/0.png 1|dogs/1.png 2"),
        LIST,
        ["cannot find 1 of 2"],
    ),
    "a namesake in another split": (
        {"val/0.png": PNG, "list.csv": "train/0.png 1"},
        "val db --list list.csv",
        ["another split"],
    ),
    "a subfolder of another split than the list": (
        {"root/train/0.png": PNG, "test.txt": "0.png 1"},
        "root db --list test.txt",
        ["another split"],
    ),
    "a namesake outside the folders that others lead to": (
        FLAT | {"root/cat/9.png": PNG, "list.csv": "x/cat/9.png 0\nx/dog/2.png 1"},
        LIST,
        ["cannot find 1 of 2"],
    ),
    "a sentence above several numbers": (
        listed("#ID: 1:37 Class ids|0.png 1 1 1|1.png 5 2 4"),
        LIST,
        ["--label-column"],
    ),
    "a slip in the first path": (listed("0.pgn,cat|1.png,dog"), LIST, ["line 1: root/0.pgn"]),
    "two first files are missing": (listed("x,cat|y,fox|1.png,dog"), LIST, ["root/y"]),
    "an id that starts with #": (listed("id,path,label|#a,1,cat|b,2,dog"), LIST, ["line 2", "#a"]),
    **{
        f"only the ages find images under {header}": (
            listed(f"{header}|10,1,0|11,2,1|12,3,1"),
            LIST,
            ["several columns", "--path-column"],
        )
        for header in ("image_id,age,label", ",age,label")
    },
    "only another column finds images": (
        listed("filename,original,label|a.png,1.png,0"),
        LIST,
        ["cannot find"],
    ),
    "single quotes": (table("'1'", "'10'"), LIST, ["line 2", "quotes", CONFIRM]),
    "tags of which one is alone": (table("a", "a|b"), LIST, ["line 3", "--tags '|'"]),
    "numbers as tags": (table("16 0", "7"), LIST, ["--tags their separator"]),
    **{
        f"the tag {tag}": (table(tag, "7"), f"{TAGS} ,", ["line 2", "several tags"])
        for tag in ("16 0", "cat;dog")
    },
    "captions of which one repeats": (
        table("a cat on a mat", "a cat on a mat", "two dogs at play", heading="comment"),
        LIST,
        ["caption"],
    ),
    "boxes in a cell": (table("n01 85 1 499 272", "n02 131 0 499 254"), LIST, ["long text"]),
    "a header that lacks the last column": (
        listed("image,mask|0.png,1.png,1|2.png,3.png,0"),
        LIST,
        ["line 2", "3 columns"],
    ),
    "10 200 between semicolons": (
        listed("0.png;10 200|1.png;30 400"),
        f"{LIST} --labels-out y",
        ["line 1", "one number or several"],
    ),
    "an empty cell among many": (
        listed("path,x,y|0.png,1,2|1.png,3,"),
        f"{LIST} --labels-out y",
        ["line 3", "column y"],
    ),
    "boxes with a size": (listed("file,class,x,y,w,h|0.png,cat,0,0,8,8"), LIST, ["--boxes"]),
    "boxes of images without a label": (
        listed(json.dumps({"file_name": "0.png", "label": -1, "objects": {"bbox": []}})),
        LIST,
        ["--boxes"],
    ),
    "a damaged training set": (
        {"train.zip": zip_bytes(SETS)[:99], "test.zip": zip_bytes(folders("x", *PETS))},
        "test.zip db",
        ["training set beside it", CONFIRM],
    ),
    **{
        " beside ".join(names): (
            {f"root/{name}/0.png": PNG for name in names},
            "root db",
            ["would be the classes", *advice],
        )
        for *names, advice in [
            ("train", "trainannot", ["root/train DB --masks root/trainannot --labels-out"]),
            ("rgb", "depth", ["root/rgb DB --no-labels` (give any labels"]),
            ("trainA", "testA", ["root/trainA DB --no-labels`"]),
            ("train/cat", "train/dog", "sample", ["root/train DB`"]),
            ("cat", "dog", "data/cat", "data/dog", ["root/data DB`"]),
            ("a/abbey", "a/arch", "b/bar", ["nested ones by their paths"]),
            ("x/Images/0", "x/Images/1", ["root/x/Images DB`"]),
            (
                "JPEGImages/480p/bear",
                "JPEGImages/480p/bus",
                "Annotations/480p/bear",
                ["JPEGImages/480p DB --masks root/Annotations/480p --labels-out"],
            ),
        ]
    },
    "folders without images beside `images`": (
        folders("root/images", *PETS) | {"root/parts/a.txt": "", "root/attributes/a.txt": ""},
        "root db",
        ["root/images DB`"],
    ),
    "annotations among the images": (
        {f"root/{part}/0.{end}": PNG for part in ("train", "valid") for end in ("png", "xml")},
        "root db",
        ["root/train DB --boxes root/train`"],
    ),
    "labels of an unknown form": (
        {"root/images/0.png": PNG, "root/labels.json": "{}"},
        "root db",
        ["root/images DB --no-labels` (give any labels as --list, --boxes or --masks"],
    ),
    "annotations of another split": (
        {"root/images/train/0.png": PNG, "root/labels/val/0.txt": ""},
        "root db",
        ["root/images/train DB --no-labels"],
    ),
    "a list of paths below initials": (
        folders("root", "a/abbey", "b/bar") | {"list.csv": "a/abbey/a.png\nb/bar/b.png"},
        LIST,
        ["no label"],
    ),
    "a label that would find an image": (listed("gone 1|lost 2"), LIST, ["root/gone"]),
    "two columns of numbers without labels": (
        listed("id,nr|0,1|1,0"),
        f"{LIST} --no-labels",
        ["several columns"],
    ),
    "a late label in a list without labels": (
        folders("root", *PETS) | {"list.csv": "cat/c.png\ndog/d.png\n" * 600 + "fox/f.png 7"},
        LIST,
        ["line 1201", "2 columns"],
    ),
}


@pytest.mark.parametrize(("files", "command", "words"), REFUSED.values(), ids=REFUSED)
def test_refused(cli, files, command, words):
    write(files)
    cli.refuses("build", "images", *words_of(command), saying=words)


def targets():
    with caffedb.Reader("db", targets="y") as db:
        return db.target_names, db.read().labels.tolist()


VECTORS = {
    "a label beside other numbers": (
        listed("path,label,age|0.png,1,30"),
        f"{LIST} --labels-out y",
        (None, [[1]]),
    ),
    "corners": (
        listed("path,x1,y1,x2,y2|0.png,1,2,3,4"),
        f"{LIST} --labels-out y",
        (["x1", "y1", "x2", "y2"], [[1, 2, 3, 4]]),
    ),
    "in the order of --classes": (
        listed("image,dog,cat,eel|0.png,1,2,3") | {"names": "eel\ndog\ncat"},
        f"{LIST} --labels-out y --classes names",
        (["eel", "dog", "cat"], [[3, 1, 2]]),
    ),
    "named by --classes": (
        listed("0.png 1.5 2") | {"names": "x\ny"},
        f"{LIST} --labels-out y --classes names",
        (["x", "y"], [[1.5, 2]]),
    ),
    "tags that a set lacks": (
        table("a b", "c", name="train.csv") | table("c a", name="val.csv"),
        "root db --list val.csv --labels-out y --tags ' '",
        (["a", "b", "c"], [[1, 0, 1]]),
    ),
    "tags as Python prints them": (
        table("()", "set()", "(1, 2)", "{2}", "[np.str_('cat'), np.str_('dog')]", "[np.int64(1)]"),
        f"{TAGS} ,",
        (
            ["1", "2", "cat", "dog"],
            [[0] * 4, [0] * 4, [1, 1, 0, 0], [0, 1, 0, 0], [0, 0, 1, 1], [1, 0, 0, 0]],
        ),
    ),
    "True and False": (
        listed("path,x,y|0.png,True,False"),
        f"{LIST} --labels-out y --label-column x --label-column y",
        (["x", "y"], [[1, 0]]),
    ),
    "several numbers after a semicolon": (
        listed("0.png;1,5 2|1.png;3 4"),
        f"{LIST} --labels-out y",
        (None, [[1.5, 2], [3, 4]]),
    ),
    "NaN in JSON": (
        listed('{"file_name": "0.png", "tags": "x"}|{"file_name": "1.png", "tags": NaN}'),
        f"{TAGS} ,",
        (["x"], [[1], [0]]),
    ),
    "tags that are stated numbers": (
        table("1", "2") | {"names": '{"0": "1", "1": "2", "2": "5"}'},
        f"{TAGS} , --classes names",
        (["1", "2", "5"], [[0, 1, 0], [0, 0, 1]]),
    ),
}


@pytest.mark.parametrize(("files", "command", "expected"), VECTORS.values(), ids=VECTORS)
def test_vectors(cli, files, command, expected):
    write(files)
    assert build(cli, command).err == ""
    assert targets() == expected


def test_class_folders_are_shuffled_and_a_list_is_not(cli):
    paths = [f"{name}/{number:02}.png" for name in "abcd" for number in range(25)]
    write({f"root/{path}": PNG for path in paths} | {"list.csv": "\n".join(paths)})
    for command, is_shuffled in [
        ("", True),
        ("--no-shuffle", False),
        ("--list list.csv", False),
        ("--no-labels", False),
    ]:
        build(cli, f"root db --overwrite {command}")
        assert sorted(labels()[0]) == paths
        assert (list(labels()[0]) != paths) == is_shuffled
    build(cli, "root few --limit 25")
    assert set(labels("few")[0].values()) == {0, 1, 2, 3}
    build(cli, "root asked --shuffle --seed 3")
    caffedb.build(caffedb.sources.images("root"), "unasked", seed=3)
    assert lmdb_items("asked") == lmdb_items("unasked")


@pytest.mark.parametrize("name", ["Cat", "owl"])
def test_a_class_that_a_database_lacks(cli, name):
    write(folders("first", *PETS) | folders("more", "fox", name))
    build(cli, "first first_lmdb")
    command = "more db --classes first_lmdb"
    cli.refuses("build", "images", *command.split(), saying=[f"'{name}' is not in", "--skip-bad"])
    assert f"skipped more/{name}/" in build(cli, f"{command} --skip-bad").err
    assert labels() == ({"fox/f.png": 2}, PETS)


@pytest.mark.parametrize("options", ["", "--classes db", "--classes db --skip-bad"])
def test_an_append_still_adds_a_class(cli, options):
    write(SETS | folders("val", "ant"))
    build(cli, "train db")
    assert "'ant' (3)" in build(cli, f"val db --append {options}").err
    found, names = labels()
    assert (found["ant/a.png"], found["fox/f.png"], names) == (3, 2, [*PETS, "ant"])


def test_a_database_of_classes_does_not_make_images_of_masks(cli):
    write(SETS | {"val/cat/c_mask.png": PNG})
    build(cli, "train first")
    cli.refuses("build", "images", "val", "db", "--classes", "first", saying=["--mask-suffix"])


def test_tags_that_the_first_thousand_images_lack(cli):
    write(listed("0.png,|" * 1100 + "1.png,x y"))
    build(cli, f"{TAGS} ' '")
    assert targets() == (["x", "y"], [[0, 0]] * 1100 + [[1, 1]])


def test_the_training_list_is_an_input(cli):
    write(TWO_LISTS)
    command = "root db --list val.csv --mean-out train.csv --overwrite"
    cli.refuses("build", "images", *command.split(), saying=["train.csv"], status=None)


def test_a_set_is_known_by_its_folder_from_inside_it(cli, monkeypatch):
    write(SETS)
    monkeypatch.chdir("val")
    build(cli, ". ../db")
    assert labels("../db") == FOX_IS_2


def write_parquet(path, *names):
    arrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")
    images = [{"bytes": PNG, "path": f"{number}.png"} for number in range(len(names))]
    parquet.write_table(arrow.table({"image": images, "label": names}), path)


def test_text_in_parquet_follows_the_same_rules(cli):
    write_parquet("train-00000-of-00002.parquet", "dog", "cat")
    write_parquet("train-00001-of-00002.parquet", "fox")
    write_parquet("test-00000-of-00001.parquet", "fox", "cat")
    build(cli, "test-00000-of-00001.parquet db")
    assert labels() == LISTED_FOX_IS_2
    build(cli, "test-00000-of-*.parquet db --overwrite")
    assert labels() == LISTED_FOX_IS_2
    for names, words in [(("3.5", "12.0"), "a value"), (("cat", "nan"), "missing value")]:
        write_parquet("a.parquet", *names)
        cli.refuses("build", "images", "a.parquet", "other", saying=[words])
    write_parquet("a.parquet", "10", "9")
    build(cli, "a.parquet other")
    assert labels("other") == ({"0.png": 1, "1.png": 0}, ["9", "10"])


def test_a_column_of_masks_beside_the_label_is_read_when_it_is_named(cli):
    write(listed("image,mask,label|0.png,1.png,1"))
    assert build(cli, LIST).err == ""
    command = f"{LIST} --overwrite --labels-out y"
    cli.refuses("build", "images", *command.split(), saying=["'mask'", "--label-column"], status=2)
    build(cli, f"{command} --label-column label")
    assert targets()[1] == [[1]]


@pytest.mark.parametrize("start", ["['", "[np.int64(", "(1, ", "a "])
def test_a_huge_cell_of_tags_is_read_or_refused(cli, start):
    write(table(start * (60_000 // len(start)) + "]"))
    outcome = cli.run("build", "images", *f"{TAGS} ,".split())
    assert outcome.status == 0 or "line 2" in outcome.err


@pytest.mark.skipif(os.name == "nt", reason="needs a line break in a file's name")
def test_a_line_break_in_a_name_forges_no_line(cli):
    write(folders("root", "cat") | {"root/cat/a\nWrote 9 records.png": b"junk"})
    Path("root/cat/b\nWrote notes").write_text("x")
    lines = build(cli, "root db --skip-bad").err.splitlines()
    assert [line.partition(":")[0] for line in lines] == ["Warning"] * 2
