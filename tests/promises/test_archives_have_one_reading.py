"""An archive, or a set of files, gives what its makers meant or is refused."""

import os
import shutil
import struct
import subprocess
import zipfile
import zlib
from pathlib import Path

import pytest
from archive_files import image, tar_bytes, under, write_files, zip_bytes

import caffedb

from support import require, require_module

PNG = image()
PETS = {"cat/a.png": PNG, "dog/b.png": image(1)}


def built(path="db"):
    """Each record's name, and its class or label."""
    with caffedb.Reader(path) as db:
        names = db.class_names
        found = ((r.key[9:].decode(), names[r.label] if names else r.label) for r in db)
        return sorted(found)


def write_shards(stems, ending):
    """Each has one image, whose name and label are the shard's number."""
    for number, stem in enumerate(stems):
        name = f"{number}.png"
        write_files({f"{stem}.{ending}": tar_bytes({name: PNG, f"{number}.cls": b"%d" % number})})
        if ending == "parquet":
            columns = {"image": [{"bytes": PNG, "path": name}], "label": [number]}
            table = require_module("pyarrow").table(columns)
            require_module("pyarrow.parquet").write_table(table, f"{stem}.parquet")


PATTERNS = [
    # The files, a pattern, and the numbers of the files that it gives, or None if it is refused.
    ("s/train-000 s/test-000", "s/*", None),
    ("s/train-000 s/test-000", "s/t*-000", None),
    ("s/train-000 s/test-000", "s/*-{000,000}", None),
    ("s/train-000 s/test-000", "s/train-*", [0]),
    ("s/train-000 s/test-000", "s/{train,test}-*", [0, 1]),
    ("s/train-000 s/holdout-000", "s/*", None),
    ("train/000 val/000", "*/*", None),
    ("train/000 val/000", "{train,val}/*", [0, 1]),
    ("train_test/train-000 train_test/test-000", "*/*", None),
    ("a-00000-of-00001 b-00000-of-00001", "*", None),
    ("big/train-000 small/train-000", "*/train-*", [0, 1]),
]


@pytest.mark.parametrize("ending", ["tar", "parquet"])
@pytest.mark.parametrize(("stems", "pattern", "numbers"), PATTERNS)
def test_only_braces_mix_splits(cli, stems, pattern, numbers, ending):
    write_shards(stems.split(), ending)
    command = "build", "images", f"{pattern}.{ending}", "db"
    if numbers is None:
        cli.refuses(*command, saying=["several splits", "braces"])
    else:
        assert cli(*command).err == ""
        assert built() == [(f"{number}.png", number) for number in numbers]


def named(stored, shown, *, written_for=None):
    """A member with Info-ZIP's Unicode Path field, after one for its time."""
    info = zipfile.ZipInfo(stored)
    field = struct.pack("<BI", 1, zlib.crc32((written_for or stored).encode())) + shown.encode()
    info.extra = b"UT\5\0\1\0\0\0\0" + struct.pack("<HH", 0x7075, len(field)) + field
    return info, PNG


def in_code_page(names, encoding):
    """A zip as Windows writes it, which does not say how its names are encoded."""
    stand_ins = [chr(65 + i) * len(name.encode(encoding)) for i, name in enumerate(names)]
    content = zip_bytes(dict.fromkeys(stand_ins, PNG))
    for stand_in, name in zip(stand_ins, names, strict=True):
        content = content.replace(stand_in.encode(), name.encode(encoding))
    return content


UNICODE_PATHS = {
    "beside ASCII": (
        [named("_/1.png", "猫/1.png"), named("_/2.png", "狗/2.png")],
        ["狗/2.png", "猫/1.png"],
    ),
    "beside the same name twice": (
        [named("_/1.png", "猫/1.png"), named("./_/1.png", "狗/1.png")],
        ["狗/1.png", "猫/1.png"],
    ),
    "left from before a renaming": (
        [named("cat/1.png", "猫/1.png", written_for="_/1.png"), named("_/2.png", "狗/2.png")],
        ["cat/1.png", "狗/2.png"],
    ),
}


@pytest.mark.parametrize(("members", "names"), UNICODE_PATHS.values(), ids=UNICODE_PATHS)
def test_a_zip_has_its_unicode_paths(cli, members, names):
    write_files({"x.zip": zip_bytes(members)})
    assert cli("build", "images", "x.zip", "db").err == ""
    assert built() == [(name, name.partition("/")[0]) for name in names]


@pytest.mark.parametrize(("members", "names"), UNICODE_PATHS.values(), ids=UNICODE_PATHS)
def test_those_are_what_unzip_shows(members, names):
    require(shutil.which("unzip"), "unzip")
    write_files({"x.zip": zip_bytes(members)})
    environment = os.environ | {"LC_ALL": "C.UTF-8"}
    shown = subprocess.run(["unzip", "-Z1", "x.zip"], capture_output=True, env=environment).stdout
    assert sorted(shown.decode().split()) == names


@pytest.mark.parametrize(
    ("names", "encoding"),
    [(["猫/1.png", "狗/2.png"], "gbk"), (["cafés/1.png", "tea/2.png"], "cp850")],
)
def test_a_class_is_not_named_by_a_guessed_code_page(cli, names, encoding):
    write_files({"x.zip": in_code_page(names, encoding)})
    cli.refuses("build", "images", "x.zip", "db", saying=["how the name of the class", "unpack"])
    assert cli("build", "images", "x.zip", "db", "--no-labels").err == ""


def test_other_names_are_in_the_code_page_of_the_format(cli):
    write_files({"x.zip": in_code_page(["été/cat/é.png", "été/dog/b.png"], "cp437")})
    assert cli("build", "images", "x.zip", "db").err == ""
    assert built() == [("cat/é.png", "cat"), ("dog/b.png", "dog")]


@pytest.mark.parametrize("pack", [zip_bytes, tar_bytes])
@pytest.mark.parametrize("folder", ["photos", "data/photos"])
def test_one_folder_of_images_is_no_class(cli, pack, folder):
    write_files({"x": pack(under(folder, {"a.png": PNG, "b.png": PNG}) | {"README": b"Photos"})})
    cli.refuses("build", "images", "x", "db", saying=["--no-labels"])
    assert cli("build", "images", "x", "db", "--no-labels").err == ""
    assert built() == [("a.png", 0), ("b.png", 0)]


def test_shards_without_labels_do_not_become_classes(cli):
    write_files(under("s", dict.fromkeys(["000.tar", "001.tar"], tar_bytes({"a.png": PNG}))))
    cli.refuses("build", "images", "s", "db", saying=["numbered as shards", "--no-labels"])
    cli("build", "images", "s", "db", "--no-labels")
    assert built() == [("000/a.png", 0), ("001/a.png", 0)]


@pytest.mark.parametrize("other", ["emu.zip", "more/emu.tar"])
def test_a_class_in_another_archive_is_not_left_out(cli, other):
    write_files(
        under("in", dict.fromkeys(["cat.tar", "dog.tar", other], tar_bytes({"a.png": PNG})))
    )
    cli.refuses("build", "images", "in", "db", saying=[f"in/{other}", "'in/*.tar'"])
    assert cli("build", "images", "in/*.tar", "db").err == ""
    assert built() == [("cat/a.png", "cat"), ("dog/a.png", "dog")]


def test_a_folder_of_zips_names_one_to_give(cli):
    write_files({"in/pets.zip": zip_bytes(PETS)})
    cli.refuses("build", "images", "in", "db", saying=["as with 'in/pets.zip'"])


def test_an_archive_beside_images_is_pointed_out(cli):
    write_files({"x.zip": zip_bytes(under("train", PETS) | {"test.zip": zip_bytes(PETS)})})
    assert "ignored 1 archive" in cli("build", "images", "x.zip", "db").err
    assert cli("build", "images", "x.zip/train", "other").err == ""


def stopped(files):
    return tar_bytes(files) + bytes(20_480)


@pytest.mark.parametrize(
    ("root", "files"),
    [
        ("x", {"x": stopped(under("pets", PETS))}),
        ("x/pets", {"x": stopped(under("pets", PETS))}),
        ("x", {"x/a.tar": tar_bytes({"a.png": PNG}), "x/b.tar": stopped({"b.png": PNG})}),
        ("x", {"x": stopped(dict.fromkeys(["a.tar", "b.tar"], tar_bytes({"a.png": PNG})))}),
        ("x", {"x": tar_bytes(dict.fromkeys(["a.tar", "b.tar"], stopped({"a.png": PNG})))}),
    ],
)
def test_a_tar_that_ends_in_zeros_may_lack_files(cli, root, files):
    write_files(files)
    cli.refuses("build", "images", root, "db", saying=["zero bytes", "--limit 2"])
    assert cli("build", "images", root, "db", "--limit", 2).err == ""


@pytest.mark.parametrize("pack", [zip_bytes, tar_bytes, None])
def test_a_line_break_in_a_name_forges_no_line(cli, pack):
    require(pack or os.name != "nt", "names with line breaks")
    files = PETS | {"cat/x\nWrote 9 records.png": b"junk"}
    write_files({"x": pack(files)} if pack else under("x", files))
    error = cli.refuses("build", "images", "x", "db", saying=[]).err
    warning = cli("build", "images", "x", "db", "--skip-bad").err
    for text in (error, warning):
        assert "x\\nWrote 9 records.png" in text
        assert "\nWrote 9" not in text


def test_an_image_with_a_line_break_in_its_name_is_read(cli):
    require(os.name != "nt", "names with line breaks")
    write_files(under("x", {"c\nat/a\n.png": PNG, "dog/b.png": PNG}))
    cli("build", "images", "x", "db")
    assert built() == [("c\nat/a\n.png", "c\nat"), ("dog/b.png", "dog")]


@pytest.mark.parametrize("ending", ["tar", "parquet"])
def test_nor_does_one_in_the_name_of_a_shard(cli, ending):
    require(os.name != "nt", "names with line breaks")
    write_shards(["s/a\nWrote 9"], ending)
    (file,) = Path("s").iterdir()
    file.write_bytes(file.read_bytes()[:-20] if ending == "parquet" else file.read_bytes()[:700])
    error = cli.refuses("build", "images", "s", "db", saying=["cut short"]).err
    assert "a\\nWrote 9" in error
