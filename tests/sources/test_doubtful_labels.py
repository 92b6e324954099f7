"""Lists and class files that could be misread give the right labels, or else say so."""

import csv
import json
from pathlib import Path

import pytest
from archive_files import image, write_files

import caffedb

from annotations import write_text
from support import require_module

BUILD = "build", "images", "root", "db"
TAGS = "--labels-out", "tags", "--tags"


@pytest.fixture(autouse=True)
def _images(here):
    write_files({f"root/{number}.png": image(number) for number in range(6)})


def listed(text):
    return "--list", write_text("list.csv", text)


def classes(text):
    return "--classes", write_text("classes.txt", text)


def column(*cells, heading="label"):
    with open("list.csv", "w", newline="") as file:
        rows = [(f"{number}.png", cell) for number, cell in enumerate(cells)]
        csv.writer(file).writerows([("image", heading), *rows])
    return "--list", "list.csv"


def files():
    return [key.partition(b"_")[2].decode() for key in caffedb.Reader("db").keys()]


def tags():
    reader = caffedb.Reader("db", targets="tags")
    names = reader.target_names
    return [[names[i] for i in vector.nonzero()[0]] for _, _, vector in reader]


@pytest.mark.parametrize(
    "form",
    [
        "[[0.{0},0.2],[0.1,0.3]]",
        "[(30{0}, 109), (1, 2)]",
        "[np.float64(0.{0}), np.float64(0.2)]",
        "[0.3{0} 0.57 ... 0.04]",
        "tensor(0.{0})",
        "2{0}.1%",
        "${0}.50",
        "{0}.5 kg",
        "[" + "(1, 2), " * 100 + "({0}, 2)]",
    ],
)
def test_values_that_become_class_names(cli, form):
    cells = [form.format(number) for number in range(3)]
    assert "its value is not stored" in cli(*BUILD, *column(*cells)).err
    confirmed = *column(*cells), *classes(json.dumps(cells)), "--overwrite"
    assert cli(*BUILD, *confirmed).err == ""


@pytest.mark.parametrize("names", [["cat", "dog", "5.1 ch"], ["B(747)", "A320"], ["(a)", "(b)"]])
def test_names_that_are_no_values(cli, names):
    assert cli(*BUILD, *column(*names)).err == ""


@pytest.mark.parametrize(
    ("cells", "words"), [(["3.5", "12.0"], "value is not stored"), (["cat", "nan"], "missing")]
)
def test_text_in_parquet_is_doubted_alike(cli, cells, words):
    arrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")
    parquet.write_table(arrow.table({"image": [image(0), image(1)], "label": cells}), "a.parquet")
    build = "build", "images", "a.parquet", "db", "--overwrite"
    assert words in cli(*build).err
    assert cli(*build, *classes(json.dumps(cells))).err == ""


@pytest.mark.parametrize(
    "header", ["index,frame,label", "Unnamed: 0,img_no,label", "id,photo_id,label"]
)
def test_a_second_column_of_numbers_that_name_images(cli, header):
    table = listed(f"{header}\n0,5,1\n1,3,0\n2,4,1\n")
    rival = header.split(",")[1]
    assert f"{rival!r} could name them too" in cli(*BUILD, *table).err
    assert cli(*BUILD, *table, "--path-column", rival, "--label-column", 3, "--overwrite").err == ""
    assert files() == ["5.png", "3.png", "4.png"]


@pytest.mark.parametrize(
    "text",
    [
        "id,label\n0,5\n1,3\n2,4",
        "id,age,label\n0,5,1\n1,5,0\n2,4,1",
        "id,age,label\n0,5,1\n1,3,0\n2,40,1",
        "id,frame,label\n0,0,1\n1,1,0\n2,2,1",
        ",id,label\n0,5,1\n1,3,0\n2,4,1",
    ],
)
def test_numbers_that_name_no_other_images(cli, text):
    assert cli(*BUILD, *listed(text)).err == ""


@pytest.mark.parametrize("top", ["0,1", '"0","1"', "0, 1,", "sep=,\n0,1", "Survey\n0,1"])
def test_the_header_that_pandas_gives_to_columns_without_names(cli, top):
    assert cli(*BUILD, *listed(f"{top}\n3.png,0\n4.png,2\n")).err == ""
    assert (files(), caffedb.Reader("db").labels.tolist()) == (["3.png", "4.png"], [0, 2])
    assert "header that pandas writes" in cli(*BUILD, *listed("0,1\n0,0\n1,2"), "--overwrite").err
    for text in ("0,1\n1,0\n2,1", "id,label\n0,1\n2,0\n1,1", "0 1\n2 0\n1 1"):
        assert cli(*BUILD, *listed(text), "--overwrite").err == ""
        assert sorted(files()) == ["0.png", "1.png", "2.png"]


def test_json_whose_keys_are_the_files(cli):
    mapping = listed('{"0.png": "cat", "1.png": "dog"}')
    cli.refuses(*BUILD, *mapping, saying=["its keys are files", '{"file_name": "0.png"'])


def test_a_number_that_is_missing_among_names_that_are_numbers(cli):
    names = classes("0\n1\n10\n11\n2\n3\n4\n5\n6\n8\n9")
    err = cli(*BUILD, *column(2, 7, 10), *names).err
    assert "the label 2 is not the class '2'" in err
    assert "also has 7" in err
    places = column(2, 7, 10, heading="class_index")
    assert cli(*BUILD, *places, *names, "--overwrite").err == ""
    assert cli(*BUILD, *column(0, 1, 2), *classes("1\n2\n5"), "--overwrite").err == ""
    stated = classes('{"0": "1", "1": "2", "2": "5"}')
    assert cli(*BUILD, *column(1, 2), *stated, "--overwrite").err == ""


def test_columns_that_the_classes_do_not_fit(cli):
    build = *BUILD, *listed("0.png 1.5 2 3"), "--labels-out", "targets", "--overwrite"
    assert "its 3 columns get no names" in cli(*build, *classes("1 x\n2 y\n3 z")).err
    assert cli(*build, *classes("x\ny\nz")).err == ""
    assert caffedb.Reader("targets").target_names == ["x", "y", "z"]


@pytest.mark.parametrize(
    "text",
    [
        "id,name,category\n0,cat,animal\n1,dog,animal\n2,car,vehicle",
        "id,category,name\n0,animal,cat\n1,animal,dog\n2,vehicle,car",
        "0\tcat\t#ff0000\n1\tdog\t#00FF00\n2\tcar\t#000000",
        "id,name,name\n0,Felis,cat\n1,Canis,dog\n2,Fiat,car",
        "id,species\n0,cat\n1,dog\n2,car",
        "0,n01,cat\n1,n02,dog\n2,n03,car",
    ],
)
def test_the_column_of_names_in_a_class_table(cli, text):
    assert cli(*BUILD, *column(0, 2), *classes(text)).err == ""
    assert caffedb.Reader("db").class_names == ["cat", "dog", "car"]


@pytest.mark.parametrize(
    "text",
    [
        "id,species,family\n0,cat,Felidae\n1,dog,Canidae",
        "id,name,category\n0,cat,animal\n1,car,vehicle",
        "0,cat,animal\n1,dog,animal",
    ],
)
def test_a_doubtful_column_of_names(cli, text):
    assert "names are taken from column 3" in cli(*BUILD, *column(0, 1), *classes(text)).err


@pytest.mark.parametrize(
    "top", ["name", "names", "categories", "Classes:", "0", '"class"', "name,description"]
)
def test_a_heading_above_class_names(cli, top):
    err = cli(*BUILD, *column(0, 1), *classes(f"{top}\ncat\ndog")).err
    assert "becomes class 0; if it is a heading, remove it" in err


@pytest.mark.parametrize("top", ["ClassId SignName", "-1 ignore"])
def test_a_line_without_a_label_above_numbered_ones(cli, top):
    err = cli(*BUILD, *column(0, 1), *classes(f"{top}\n0 cat\n1 dog")).err
    assert f"{top!r} states no label" in err


@pytest.mark.parametrize("text", ["0\nA\nB", "none\ngrade 1\ngrade 2", "car\nBoeing 7\nFiat 500"])
def test_first_lines_that_are_classes(cli, text):
    assert cli(*BUILD, *column(0, 1), *classes(text)).err == ""


def test_tags_that_are_numbers_keep_their_names(cli):
    cli("build", "images", "root", "train", *column("0 1 2", "4 5"), *TAGS, " ")
    Path("tags").rename("train_tags")
    known = *TAGS, " ", "--classes", "train_tags"
    cli.refuses(*BUILD, *column("3", "4"), *known, saying=["'3' is not in --classes"])
    cli(*BUILD, *column("2", "4"), *known)
    assert tags() == [["2"], ["4"]]
    stated = classes('{"0": "1", "1": "2", "2": "5"}')
    cli(*BUILD, *column("1", "2"), *TAGS, " ", *stated, "--overwrite")
    assert tags() == [["2"], ["5"]]


def test_tags_as_python_prints_tuples_sets_and_numpy_scalars(cli):
    cells = "()", "set()", "(1, 2)", "{2}", "[np.str_('cat'), np.str_('dog')]", "[np.int64(1)]"
    assert cli(*BUILD, *column(*cells), *TAGS, ",").err == ""
    assert tags() == [[], [], ["1", "2"], ["2"], ["cat", "dog"], ["1"]]


def test_tags_that_keep_their_commas(cli):
    err = cli(*BUILD, *column("cat, dog", "owl"), *TAGS, " ").err
    assert "'cat,' ends in a separator; try --tags ','" in err


@pytest.mark.parametrize(("tag", "warnings"), [("owl", 1), ("cat", 0)])
def test_an_image_that_comes_again_further_down(cli, tag, warnings):
    err = cli(*BUILD, *listed(f"image,tags\n0.png,cat\n1.png,dog\n0.png,{tag}"), *TAGS, " ").err
    assert err.count("line 4") == err.count("comes again with other tags") == warnings
