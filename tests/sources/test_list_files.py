import os
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest

import caffedb

from support import LISTED, assert_same, bgr, needs, photo, save_image

NAMES = ["a/0.png", "b c/my 1, 2.png", "café/猫.png"]
LABELS = [3, 0, 12]


@pytest.fixture(autouse=True)
def files(here):
    for seed, name in enumerate(NAMES):
        save_image(Path("root", name), photo(seed=seed))


def listed(pattern="{} {}", end="\n", names=NAMES, labels=LABELS):
    return "".join(pattern.format(*pair) + end for pair in zip(names, labels, strict=True))


def write_list(content):
    Path("list.txt").write_bytes(content.encode() if isinstance(content, str) else content)


def assert_built(labels=LABELS):
    db = caffedb.Reader("db")
    assert [record.label for record in db] == labels
    for seed, record in enumerate(db):
        assert_same(record.image, bgr(photo(seed=seed)))
    return db


FORMS = {
    "clean": listed(),
    "bom": listed().encode("utf-8-sig"),
    "utf-16": listed(end="\r\n").encode("utf-16"),
    "utf-16 big-endian": ("\ufeff" + listed()).encode("utf-16-be"),
    "crlf": listed(end="\r\n"),
    "cr": listed(end="\r"),
    "no last newline": listed()[:-1],
    "blank lines": "\n" + listed(end="\n \n\n"),
    "spaces": listed("  {}   {}  "),
    "no-break space": listed("{}\xa0{}"),
    "tabs": listed("{}\t{}\t"),
    "commas": listed("{},{}"),
    "commas and spaces": listed("{} , {},,") + ",,\n",
    "semicolons": "sep=;\n" + listed("{};{}"),
    "decimal comma": listed("{};{},0"),
    "quoted": listed('"{}" {}'),
    "all quoted": '"path","label"\n' + listed('"{}","{}"'),
    "header": "filename label\n" + listed(),
    "title and header": "Training images, exported 2024-01-05\n\nfile,class\n" + listed("{},{}"),
    "comments": "# version 2\n#a/0.png 1\n" + listed("{} {}  # checked 1\n# gone.png 4"),
    "tight comments": listed("{},{} #cat"),
    "backslashes": listed().replace("/", "\\"),
    "leading slash": listed("/{} {}"),
    "leading dot": listed("./{} {}"),
    "decomposed": unicodedata.normalize("NFD", listed()),
    "floats": listed("{} {}.0"),
    "zeros": listed("{} 0{}"),
    "savetxt": listed("{} {:.18e}"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_lists_records(cli, form):
    write_list(FORMS[form])
    assert cli(*LISTED, "db").err == ""
    assert assert_built().class_names is None


@pytest.mark.parametrize("root", ["root", "root/", "root/a"])
def test_absolute_paths_and_roots(cli, here, root):
    write_list(listed(f"{here}/root/{{}} {{}}"))
    cli("build", "images", root, "db", "--list", "list.txt")
    assert_built()


def test_keys_hold_the_path_as_listed(cli):
    long = "/".join(["é" * 100] * 3) + "/x.png"
    save_image(Path("root", long), photo(seed=2))
    write_list(listed(names=["/a/0.png", "b c\\my 1, 2.png", long]))
    cli(*LISTED, "db")
    first, second, third = assert_built().keys()
    assert first == b"00000000_/a/0.png"
    assert second == b"00000001_b c/my 1, 2.png"
    assert third[:9] == b"00000002_"
    assert len(third) in (510, 511)
    assert long.endswith(third[9:].decode())


def test_names_without_a_suffix_or_with_a_hash(cli):
    names = ["img 1", "#2.png", "img"]
    for old, new in zip(NAMES, names, strict=True):
        os.rename(f"root/{old}", f"root/{new}")
    write_list(listed(names=names))
    cli(*LISTED, "db")
    assert_built()


@pytest.mark.parametrize("pattern", ["{} {}", "{},{}", '{}\t"{}"'])
def test_words_become_class_names(cli, pattern):
    write_list("file label\n" + listed(pattern, labels=["tabby cat", "dog", "tabby cat"]))
    cli(*LISTED, "db")
    assert assert_built([1, 0, 1]).class_names == ["dog", "tabby cat"]
    Path("classes").write_text("tabby cat\r\nbird\r\ndog", encoding="utf-16")
    cli(*LISTED, "db", "--classes", "classes", "--overwrite")
    assert assert_built([0, 2, 0]).class_names == ["tabby cat", "bird", "dog"]


def test_classes_may_name_digits_among_words():
    write_list(listed(labels=["b", "1", "a"]))
    caffedb.build(caffedb.sources.images("root", "list.txt", classes=["a", "b", "1"]), "db")
    assert_built([1, 2, 0])


@pytest.mark.parametrize(
    ("labels", "words"), [(LABELS, "line 1"), (["x", "y", "z"], "2.png: the class 'y' is not in")]
)
def test_labels_outside_the_classes(cli, labels, words):
    write_list(listed(labels=labels))
    Path("classes").write_text("x\nz\n")
    cli.refuses(*LISTED, "db", "--classes", "classes", saying=[words, "--classes"])


def test_a_legacy_encoding(cli):
    write_list(listed().encode("gbk"))
    for extra in ([], ["--skip-bad"]):
        cli.refuses(*LISTED, "db", *extra, saying=["line 3", "not UTF-8", "--list-encoding"])
    cli.refuses(*LISTED, "db", "--list-encoding", "nonsense", saying=["nonsense"], status=2)
    cli(*LISTED, "db", "--list-encoding", "gbk")
    assert_built()


def test_the_encoding_serves_every_file_that_has_no_mark(cli):
    write_list(listed(labels=["猫", "狗", "猫"]).encode("utf-16-le"))
    for encoding in ("utf-16-le", "utf-8-sig"):
        Path("classes").write_text("狗\n猫\n", encoding)
        cli(*LISTED, "db", "--list-encoding", "utf-16-le", "--classes", "classes", "--overwrite")
        assert_built([1, 0, 1]).close()


@needs("such file names")
def test_a_legacy_encoding_that_the_files_share(cli):
    os.rename("root/café", os.fsdecode(b"root/caf\xe9"))
    write_list(listed().encode().replace("é".encode(), b"\xe9"))
    cli(*LISTED, "db")
    assert_built()


FAULTS = {
    "no label": (listed() + "\na/0.png\n", ["line 5", "no label"]),
    "no label at first": ("a/0.png\n" + listed(), ["line 1", "no label"]),
    "no label, path ends in a number": ("b c/my 1, 2.png\n", ["line 1", "no label"]),
    "missing first": ("gone 3\n" + listed(), ["line 1: root/gone\n"]),
    "missing first, words": ("gone.png cat\na/0.png dog\n", ["line 1: root/gone.png"]),
    "missing together": (
        "x.png 1\n" + listed() + "y z.png 2\n",
        ["2 of 5", "line 1: root/x.png", "line 5: root/y z.png"],
    ),
    "words among numbers": (listed(labels=[1, "cat", 2]), ["line 2", "'cat'", "line 1"]),
    "word beside a number": (listed("{} {} cat"), ["line 1", "--label-column"]),
    "uneven": (listed(labels=["1 2", "1 2", "1"]), ["line 3", "1 number", "line 1 has 2"]),
    "empty cell between tabs": (listed("{}\t1\t\t{}"), ["line 1", "3: ''"]),
    "not finite": (listed("{} nan"), ["line 1", "missing value"]),
    "bracketed": (listed('"{}","[{}, 1]"'), ["line 1", "several labels"]),
    "empty cell": (listed("{},1,,{}"), ["line 1", "3: ''"]),
    "comma": (listed("{} {},5"), ["line 1", "one number or two"]),
    "fraction": (listed(labels=[1, 2.7, 3]), ["line 2", "2.7", "--labels-out"]),
    "too large": (listed(labels=[1, 2, 2**31]), ["line 3", "--labels-out"]),
    "several": (listed("{} {} 1"), ["line 1", "--labels-out"]),
    "empty": ("", ["no images"]),
    "only comments": ("# nothing\n", ["no images"]),
    "binary": (b"\x89PNG\r\n\x1a\n" + b"x" * 300 + b"\0", ["not a text file"]),
    "utf-16 unmarked": (listed().encode("utf-16-le"), ["zero byte", "UTF-8"]),
    "utf-32": (listed().encode("utf-32"), ["zero byte", "UTF-8"]),
    "html": ("<!DOCTYPE html>\n<html>", ["web page"]),
    "endless line": ("a" * (2**20 + 1), ["line 1 is longer than"]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faults(cli, fault):
    content, words = FAULTS[fault]
    write_list(content)
    cli.refuses(*LISTED, "db", saying=["list.txt", *words])


def test_missing_files_are_found_before_any_decoding(cli):
    Path("root/a/0.png").write_bytes(b"junk")
    write_list(listed() + "gone.png 1")
    assert "0.png" not in cli.refuses(*LISTED, "db", saying=["gone.png"]).err


def test_a_missing_list(cli):
    cli.refuses(*LISTED, "db", saying=["list.txt: no such file"])


def test_under_an_ascii_locale():
    write_list(listed())
    environment = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-m", "caffedb", *LISTED, "db"], env=environment, check=True)
    assert assert_built().keys()[2].decode() == "00000002_café/猫.png"


def test_classes_that_are_numbers_mean_what_they_do_for_folders(cli):
    write_list(listed(labels=[1, 10, 2]))
    Path("classes").write_text("1\n2\n10\n")
    assert cli(*LISTED, "db", "--classes", "classes").err == ""
    assert_built([0, 2, 1])


def test_markdown_fences_are_not_classes_or_records(cli):
    write_list("```text\n" + listed(labels=["dog", "cat", "dog"]) + "```\n")
    Path("classes").write_text("```csv\n0,dog\n1,cat\n```\n")
    cli(*LISTED, "db", "--classes", "classes")
    assert assert_built([0, 1, 0]).class_names == ["dog", "cat"]
