"""A class file has one reading, or is refused. A | stands for a line break."""

from pathlib import Path

import pytest
from promises.slips import grays, refused, run, write

import caffedb

from support import photo, save_image


def with_classes(name, text, labels=(0, 1)):
    save_image("in/x.png", photo())
    Path("list.txt").write_text("".join(f"x.png {label}\n" for label in labels))
    Path(name).write_text(text.replace("|", "\n"))
    return f"build images in db --list list.txt --classes {name}"


def with_folders(folders, text):
    for folder in folders:
        save_image(f"in/{folder}/x.png", photo())
    Path("classes").write_text(text)
    return "build images in db --classes classes"


def stored(path="db"):
    db = caffedb.Reader(path)
    return [(record.label, db.class_names[record.label]) for record in db]


@pytest.mark.parametrize(
    ("name", "text", "saying"),
    [
        ("classes.txt", "1 cat|2 dog", "the label 0 has no name"),
        ("classes.csv", "id,name|1,cat|2,dog", "the label 0 has no name"),
        ("classes.csv", "id,species,family|0,cat,Felidae|1,dog,Canidae", "2 (species)"),
        ("data.yaml", "train: images|nc: 2", "no list of class names"),
        ("data.txt", "nc: 2", "no list of class names"),
        ("data.yaml", "kpt:|  names: [a, b]|train: images", "'kpt'"),
    ],
)
def test_or_the_file_is_refused(cli, name, text, saying):
    refused(cli, with_classes(name, text), saying)


def test_a_stated_number_is_the_label_after_a_gap(cli):
    run(cli, with_classes("classes.txt", "0 road|1 car|3 sky", [3]))
    assert stored() == [(3, "sky")]


@pytest.mark.parametrize("folders", [("3", "21"), ("00003", "00021")])
def test_a_folder_is_the_class_of_its_number(cli, folders):
    run(cli, with_folders(folders, '{"21": "fire lily", "3": "canterbury bells"}'))
    assert sorted(stored()) == [(3, "canterbury bells"), (21, "fire lily")]


@pytest.mark.parametrize(
    "text", ['["a", "b"]', '{"0": "1", "1": "2"}', "n01\ta\nn02\tb", 'item { id: 0 name: "a" }']
)
def test_but_only_if_the_number_is_stated_and_no_name_is_a_number(cli, text):
    refused(cli, with_folders(["0", "1"], text), "'0' is not in --classes")


@pytest.mark.parametrize("item", ["*a", "{{id: {}, name: *a}}", "{{id: {}, name: [*a, b]}}"])
def test_aliases_cannot_make_a_small_file_large(cli, item):
    items = ", ".join(map(item.format, range(20_000 if item == "*a" else 100)))
    text = f"a: &a {'x' * 500_000}|names: [{items}]"
    refused(cli, with_classes("data.yaml", text), "data.yaml", "aliases")


@pytest.mark.parametrize("name", ["Tabby cat", "tabby  cat", "tabby cat "])
def test_no_class_is_added_that_differs_only_in_case_or_spaces(cli, name):
    write("old", grays(2), class_names=["tabby cat", "a"])
    write("new", grays(1), class_names=[name])
    refused(cli, "copy new old --append", f"'{name}' and 'tabby cat'")
    refused(cli, "copy old new merged", "would be two classes")
    Path("both.json").write_text(f'["tabby cat", "a", "{name}"]')
    run(cli, "copy old both --classes both.json")
    run(cli, "copy new both --append")
    assert stored("both")[-1] == (2, name)


@pytest.mark.parametrize("options", ["", "--classes db"])
def test_an_append_of_folders_adds_other_classes(cli, options):
    for folder in ("old/a", "old/cat", "new/A", "new/dog", "slip/Cat"):
        save_image(f"{folder}/x.png", photo())
    run(cli, "build images old db")
    refused(cli, f"build images slip db --append {options}", "'Cat' and 'cat'")
    run(cli, f"build images new db --append {options}")
    assert sorted(stored()) == [(0, "a"), (1, "cat"), (2, "A"), (3, "dog")]
