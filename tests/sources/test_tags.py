"""Tags, one-hot columns and JSON Lines, each held against the same data in a plain list."""

import itertools
import json
from pathlib import Path

import pytest
from archive_files import image, write_files

import caffedb

from support import WINDOWS, lmdb_items, require_module

BY_COMMAS = '--tags ","' if WINDOWS else "--tags ,"  # PowerShell reads a bare comma itself.

BUILD = ("build", "images", "root", "db", "--list", "list")
PAIR = (*BUILD, "--labels-out", "tags")
FILES = ["a.png", "b.png", "c.png"]
VECTORS = "image,fog,road,sun\na.png,1,1,0\nb.png,0,0,0\nc.png,0,1,1\n"
CLASSES = "a.png dog\nb.png cat\nc.png dog\n"


@pytest.fixture(autouse=True)
def _images(here):
    write_files({f"root/{name}": image(seed) for seed, name in enumerate(FILES)})


def held(*paths):
    return [
        (lmdb_items(path), caffedb.Reader(path).class_names, caffedb.Reader(path).target_names)
        for path in paths
    ]


def plain_vectors(cli, text=VECTORS):
    Path("plain").write_text(text)
    cli("build", "images", "root", "plain_db", "--list", "plain", "--labels-out", "plain_tags")
    return held("plain_db", "plain_tags")


def plain_classes(cli, text=CLASSES):
    Path("plain").write_text(text)
    cli("build", "images", "root", "plain_db", "--list", "plain")
    return held("plain_db")


def json_lines(**columns):
    rows = zip(FILES, *columns.values(), strict=True)
    return "".join(
        json.dumps(dict(zip(["file_name", *columns], row, strict=True))) + "\n" for row in rows
    )


def vectors():
    db = caffedb.Reader("db", targets="tags")
    return db.target_names, db.read().labels.reshape(len(db), -1).tolist()


@pytest.mark.parametrize(
    ("separator", "text"),
    [
        (" ", "a.png,road fog\nb.png,\nc.png,sun  road sun\n"),
        (" ", "image_name,tags\na,road fog\nb,\nc,road sun\n"),
        (" ", "a.png road fog\nb.png\nc.png road sun\n"),
        (",", 'a.png,"road, fog"\nb.png,""\nc.png,"road,sun,"\n'),
        (",", "a.png,road,fog\nb.png\nc.png,road,sun\n"),
        (";", "a.png road; fog\nb.png\nc.png road;sun\n"),
        ("|", ",path,age,tags\n0,a.png,3,road|fog\n1,b.png,4,\n2,c.png,5,road|sun\n"),
        ("|", "labels\tfile\nroad|fog\ta.png\n\tb.png\nroad|sun\tc.png\n"),
        (",", "a.png,\"['road', 'fog']\"\nb.png,[]\nc.png,['road' 'sun']\n"),
        (" ", "a.png\t[road, fog]\nb.png\t[]\nc.png\t('road', 'sun')\n"),
        (",", json_lines(tags=[["road", "fog"], [], ["sun", "road"]])),
        (" ", json_lines(size=[1, 2, 3], tags=["road fog", None, "sun road"])),
    ],
)
def test_tags(cli, separator, text):
    Path("list").write_text(text)
    assert cli(*PAIR, "--tags", separator).err == ""
    assert held("db", "tags") == plain_vectors(cli)
    assert vectors() == (["fog", "road", "sun"], [[1, 1, 0], [0, 0, 0], [0, 1, 1]])


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("b.png,\na.png,x\n", ["x"], [[0], [1]]),
        ("a.png,x\n" * 1200 + "b.png,x,y,z\n", [*"xyz"], [[1, 0, 0]] * 1200 + [[1, 1, 1]]),
        (
            'a.png\t[\'Drama\' "Children\'s"]\nb.png\t["AC\\/DC", "a, b"]\n',
            ["AC/DC", "Children's", "Drama", "a, b"],
            [[0, 1, 1, 0], [1, 0, 0, 1]],
        ),
    ],
    ids=["none at first", "more in a late row", "quotes"],
)
def test_odd_rows_of_tags(cli, text, names, rows):
    Path("list").write_text(text)
    cli(*PAIR, "--tags", ",")
    assert vectors() == (names, rows)


def test_tags_that_are_numbers(cli):
    Path("list").write_text("Id,Target\na,10 0\nb,2 1\n")
    assert cli(*PAIR, "--tags", " ").err == ""
    assert vectors() == (["0", "1", "2", "10"], [[1, 0, 0, 1], [0, 1, 1, 0]])
    named = (*PAIR, "--tags", " ", "--overwrite", "--classes", "classes")
    write_files({"list": b"a.png,2 1\nb.png,2\n", "classes": b'["2", "9", "1"]'})
    cli(*named)
    assert vectors()[1] == [[1, 0, 1], [1, 0, 0]]
    write_files({"classes": b"x\ny\n"})
    cli.refuses(*named, saying=["line 1"])


def test_captions(cli):
    Path("list").write_text(json_lines(text=["a cat", "cut \ud83d", "two dogs"]))
    cli.refuses(*BUILD, saying=["caption", "--no-labels"])
    cli.refuses(*BUILD, "--label-column", "text", saying=["line 2", "not UTF-8"])
    assert cli(*BUILD, "--no-labels", "--overwrite").err == ""


@pytest.mark.parametrize("cells", [("road fog", "fog"), ("0 2", "2")])
def test_classes_give_the_columns(cli, cells):
    Path("list").write_text("a.png,{}\nb.png,{}\n".format(*cells))
    Path("classes").write_text("road\nsun\nfog\n")
    cli(*PAIR, "--tags", " ", "--classes", "classes")
    assert vectors() == (["road", "sun", "fog"], [[1, 0, 1], [0, 0, 1]])
    assert caffedb.Reader("db").class_names is None


def test_another_part_takes_the_columns_of_the_first(cli):
    Path("list").write_text("a.png,road fog\nb.png,sun\n")
    cli(*PAIR, "--tags", " ")
    Path("list").write_text("c.png,sun\n")
    cli.refuses(*PAIR, "--tags", " ", "--append", saying=["--classes"])
    cli(*PAIR, "--tags", " ", "--append", "--classes", "tags")
    assert vectors() == (["fog", "road", "sun"], [[1, 1, 0], [0, 0, 1], [0, 0, 1]])
    Path("list").write_text("c.png,snow\n")
    cli.refuses(*PAIR, "--tags", " ", "--append", "--classes", "tags", saying=["line 1", "'snow'"])


def test_tags_stay_with_their_images(cli):
    write_files({f"root/{i}.png": image(i) for i in range(30) if i != 7})
    Path("list").write_text("".join(f"{i}.png,t{i:02} all\n" for i in range(30)))
    cli(*PAIR, "--tags", " ", "--shuffle", "--skip-bad", "--workers", "2")
    db = caffedb.Reader("db", targets="tags")
    assert len(db) == 29
    for key, _, vector in db:
        tags = [db.target_names[column] for column in vector.ravel().nonzero()[0]]
        assert tags == ["all", f"t{int(key[9:-4]):02}"]


@pytest.mark.filterwarnings("ignore:the work so far")
def test_a_build_resumes_only_with_the_same_tags():
    def stop(done, total):
        if done > 1100:
            raise KeyboardInterrupt

    def build(last, name="db", **options):
        Path("list").write_text("a.png,x y\n" * 1300 + f"b.png,{last}\n")
        source = caffedb.sources.images("root", "list", tags=" ")
        caffedb.build(source, name, labels_out=f"{name}_tags", **options)

    with pytest.raises(KeyboardInterrupt):
        build("x", progress=stop)
    with pytest.raises(caffedb.DataError, match="changed"):
        build("y", resume=True)
    build("x", resume=True)
    build("x", "whole")
    assert held("db", "db_tags") == held("whole", "whole_tags")


@pytest.mark.parametrize(
    ("text", "separator"),
    [
        ("a.png,fog road\nb.png,road\nc.png,fog\n", " "),
        ("a.png,fog|road\nb.png,road\nc.png,fog\n", "|"),
        ("a.png,['fog']\nb.png,['road']\nc.png,\"['fog', 'road']\"\n", ","),
    ],
)
def test_tags_without_the_option_are_refused(cli, text, separator):
    Path("list").write_text(text)
    cli.refuses(*BUILD, saying=[f"--tags '{separator}' and --labels-out"])
    assert cli(*PAIR, "--tags", separator, "--overwrite").err == ""
    assert vectors()[0] == ["fog", "road"]


def test_names_of_several_words_get_no_warning(cli):
    Path("list").write_text("a.png,hot dog\nb.png,dog\nc.png,ice cream\n")
    assert cli(*BUILD).err == ""


@pytest.mark.parametrize(
    "text",
    [
        "image,cat,dog\na.png,0,1\nb.png,1,0\nc.png,0,1\n",
        "image,cat,dog\na,0.0,1.0\nb,1.0,0.0\nc,0.0,1.0\n",
        "image;cat;dog\na.png;0,0;1,0\nb.png;1,0;0,0\nc.png;0,0;1,0\n",
        ",file,cat,dog\n0,a.png,False,True\n1,b.png,True,False\n2,c.png,False,True\n",
        "filename, cat, dog\na.png, 0, 1\nb.png, 1, 0\nc.png, 0, 1\n",
        "cat,image,dog\n0,a.png,1\n1,b.png,0\n0,c.png,1\n",
        json_lines(cat=[0, 1, 0], dog=[True, False, True]),
    ],
)
def test_one_hot(cli, text):
    Path("list").write_text(text)
    assert cli(*BUILD, "--one-hot").err == ""
    assert held("db") == plain_classes(cli)


def test_one_hot_classes_are_in_the_order_of_the_columns_or_of_the_classes(cli):
    Path("list").write_text("image,age,yes,no\na.png,30,0,1\nb.png,40,1,0\n")
    chosen = (*BUILD, "--one-hot", "--label-column", "yes", "--label-column", "no")
    cli(*chosen)
    db = caffedb.Reader("db")
    assert (db.class_names, db.labels.tolist()) == (["yes", "no"], [1, 0])
    db.close()
    Path("list").write_text("image,yes,no\na.png,0,1\nb.png,1,0\n")
    Path("classes").write_text("no\nmaybe\nyes\n")
    cli(*BUILD, "--one-hot", "--classes", "classes", "--overwrite")
    db = caffedb.Reader("db")
    assert (db.class_names, db.labels.tolist()) == (["no", "maybe", "yes"], [0, 2])


def test_one_hot_appends_by_name(cli):
    Path("list").write_text("image,cat,dog\na.png,0,1\n")
    cli(*BUILD, "--one-hot")
    Path("list").write_text("image,dog,cat\nb.png,0,1\nc.png,1,0\n")
    cli(*BUILD, "--one-hot", "--append")
    assert held("db") == plain_classes(cli)


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (json_lines(label=["dog", "cat", "dog"]), []),
        pytest.param(json_lines(x=[[1] * 70_000] * 3, label=["dog", "cat", "dog"]), [], id="long"),
        ("// Exported today\n" + json_lines(label=["dog", " cat ", "dog"]), []),
        ("# Exported today\n" + json_lines(label=["dog", "cat", "dog"]), []),
        (json_lines(objects=[{"bbox": [1]}] * 3, label=["dog", "cat", "dog"]), []),
        (json_lines(text=["x, y", 'a "b"\nc', ""], kind=["dog", "cat", "dog"]), ["kind"]),
        ('{"label":"dog","file_name":"a.png"}\n\n{"file_name":"b.png","label":"cat","x":1}\n'
         '  {"file_name":"c.png","label":"dog"}', []),
        ('file_name,text,label\na.png,"x, y",dog\nb.png,"a\nb",cat\nc.png,,dog\n', []),
    ],
)  # fmt: skip
def test_metadata_of_hugging_face(cli, text, options):
    Path("list").write_text(text)
    assert cli(*BUILD, *(f"--label-column={name}" for name in options)).err == ""
    assert held("db") == plain_classes(cli)


def test_numbers_in_json(cli):
    Path("list").write_text(json_lines(label=[1, 0, 1], other=FILES[::-1]))
    cli(*BUILD, "--label-column", "label", "--path-column", "other")
    assert held("db") == plain_classes(cli, "c.png 1\nb.png 0\na.png 1\n")
    Path("list").write_text(json_lines(label=[[0.5, 1], [2, 3], [1e-7, 5]]))
    cli(*PAIR, "--overwrite")
    assert vectors()[1] == [[0.5, 1], [2, 3], [pytest.approx(1e-7), 5]]


def write_table(features=None, **columns):
    arrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")
    images = [{"bytes": Path("root", name).read_bytes(), "path": name} for name in FILES]
    metadata = {"huggingface": json.dumps({"info": {"features": features or {}}})}
    parquet.write_table(arrow.table({"image": images} | columns, metadata=metadata), "x.parquet")
    return ("build", "images", "x.parquet", "db")


LISTED = {"_type": "List", "feature": {"_type": "ClassLabel", "names": ["fog", "road", "sun"]}}


@pytest.mark.parametrize(
    ("features", "cells"),
    [
        ({"labels": LISTED}, [[1, 0], [], [2, 1]]),
        (None, [["road", "fog"], None, ["sun", "road"]]),
        (None, ["road,fog", "", "sun,road"]),
    ],
)
def test_tags_in_parquet(cli, features, cells):
    build = (*write_table(features, labels=cells), "--labels-out", "tags")
    assert cli(*build, "--tags", ",").err == ""
    assert held("db", "tags") == plain_vectors(cli)


def test_lists_of_classes_in_parquet_without_the_option(cli):
    build = (*write_table({"labels": LISTED}, labels=[[1, 0], [], [2]]), "--labels-out", "tags")
    cli.refuses(*build, saying=["row 0", BY_COMMAS])
    write_table({"labels": LISTED}, labels=[[1, 0], [0, 1], [2, 7]])
    cli.refuses(*build, "--tags", ",", saying=["row 2", "label 7"])
    cli.refuses(*build, saying=[BY_COMMAS])
    cli(*write_table({"labels": LISTED}, labels=[[2], [0], [2]]))
    assert caffedb.Reader("db").class_names == ["fog", "road", "sun"]


def test_one_hot_in_parquet(cli):
    cli(*write_table(id=[5, 6, 7], note=[*"xyz"], cat=[0, 1, 0], dog=[1.0, 0.0, 1.0]), "--one-hot")
    assert held("db") == plain_classes(cli)
    cli(*write_table(yes=[0, 1, 0], no=[1, 0, 1]), "--one-hot", "--overwrite")
    assert caffedb.Reader("db").class_names == ["yes", "no"]


TAGS, ONE_HOT = ("--tags", " ", "--labels-out", "tags"), ("--one-hot",)
NEVER_ALONE = "".join(f"a.png,{a} {b}\n" for a, b in itertools.combinations("vwxyz", 2))
TOO_MANY = "\n".join("a.png," + " ".join(f"t{row}_{i}" for i in range(1000)) for row in range(70))
GOOD_JSON = '{"file_name": "a.png", "label": 1}\n'


@pytest.mark.parametrize(
    ("text", "options", "words"),
    [
        ("image,cat,dog\na.png,0,1\nb.png,1,1\n", ONE_HOT, ["line 3", "'cat', 'dog'"]),
        ("image,cat,dog\na.png,0,1\nb.png,0,0\n", ONE_HOT, ["line 3", "under no class"]),
        ("image,cat,dog\na.png,0.5,0.5\n", ONE_HOT, ["line 2", "'0.5' under 'cat'"]),
        ("image,cat,dog\na.png,0,1\nb.png,1\n", ONE_HOT, ["line 3"]),
        ("image,cat,dog\na.png,0,1\nb.png,1,0,1\n", ONE_HOT, ["line 3"]),
        ("image,cat,cat\na.png,0,1\n", ONE_HOT, ["two columns are headed 'cat'"]),
        ("a.png,0,1\nb.png,1,0\n", ONE_HOT, ["needs a header"]),
        ("image,label\na.png,1\n", ONE_HOT, ["two or more"]),
        ("image,cat,dog\na.png,0,1\n", (), ["--one-hot takes"]),
        (json_lines(label=[[1, 0], [0, 1], [1, 1]]), TAGS, ["leave out --tags"]),
        ("a.png\t['x', y]\n", TAGS, ["line 1", "no list of tags"]),
        ("a.png,\nb.png,\n", TAGS, ["no image has a tag"]),
        ("a.png,x y,3\nb.png,x,4\n", TAGS, ["line 1", "--label-column"]),
        ("image,sky,ground\na.png,x y,z\n", TAGS, ["sky", "--label-column"]),
        (json_lines(tags=[{"a": 1}] * 3), TAGS, ["line 1", "no list of tags"]),
        (GOOD_JSON + '{"file_name": "b.png", "lab', (), ["line 2", "as JSON"]),
        (GOOD_JSON + '{"file_name": "b.png"}', (), ["line 2", "no label"]),
        (GOOD_JSON + '{"label": 1}', (), ["line 2"]),
        (json.dumps(dict.fromkeys(range(5000))), (), ["line 1", "4,096 different keys"]),
        (f'a.png,"{"x" * 140_000}"', (), ["line 1", "too long"]),
        (GOOD_JSON + "[1]", (), ["line 2", "no object"]),
        (GOOD_JSON + '{"a":' + "[" * 100_000, (), ["line 2", "too deep"]),
        (GOOD_JSON + '{"file_name": "b.png", "label": NaN}', (), ["line 2"]),
        (GOOD_JSON, ("--label-column", "kind"), ["'kind'", "file_name"]),
        ('[\n  {"file_name": "a.png", "label": 1}\n]', (), ["line 1", "on each line"]),
        (json_lines(label=[["x", "y"], ["x"], []]), (), ["line 1", BY_COMMAS]),
        (json_lines(objects=[{"bbox": [1]}] * 3), (), ["line 1", "--label-column"]),
        ("a.png,x\na.png,x\nb.png,x\nb.png,y\n", TAGS, ["line 4: root/b.png: it comes again"]),
        (f"image,tags\n{NEVER_ALONE}", (), ["--tags", "--label-column"]),
        ("a.png,fog|road\nb.png,road\nc.png,fog\n", TAGS, ["--tags '|'"]),
        (TOO_MANY, TAGS, ["line 66", "65,536"]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_lists(cli, text, options, words):
    Path("list").write_text(text)
    cli.refuses(*BUILD, *options, saying=["list", *words])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--tags", " "], "add --labels-out"),
        (["--tags", "", "--labels-out", "tags"], "the text that separates"),
        ([*TAGS, "--one-hot"], "choose one"),
        ([*ONE_HOT, "--no-labels"], "choose one"),
        ([*TAGS, "--mask-suffix", "_mask"], "either tags or masks"),
    ],
)
def test_options_that_do_not_go_together(cli, options, words):
    Path("list").write_text("a.png,x y\n")
    cli.refuses(*BUILD, *options, saying=[words], status=2)


@pytest.mark.parametrize("options", [TAGS, ONE_HOT])
def test_the_options_need_a_table(cli, options):
    cli.refuses(*BUILD[:4], *options, saying=[f"{options[0]} needs --list"], status=2)
