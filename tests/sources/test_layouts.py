"""Downloads as they come: what is in them is either read rightly, or named with a remedy."""

import re
import struct
import zipfile
import zlib
from pathlib import Path

import pytest
from archive_files import image, tar_bytes, under, write_files, zip_bytes

import caffedb

from annotations import voc
from support import lmdb_items, pixels, require_module, words_of, write_images

BUILD = ("build", "images", "root", "db")
FLAT = {"a.png": image(1), "b.png": image(2)}
MASKS = {name: image(pixels=pixels(24, 32) % 3) for name in FLAT}
VOC = voc([("cat", 0, 0, 8, 8)], (24, 32)).encode()
PETS = under("cat", FLAT) | under("dog", FLAT)


def built(path="db"):
    db = caffedb.Reader(path)
    names = db.class_names
    return [(r.key.decode().partition("_")[2], names[r.label] if names else r.label) for r in db]


def shard(name, label):
    return tar_bytes({f"{name}.png": image(), f"{name}.cls": b"%d" % label})


@pytest.mark.parametrize("ending", ["tar", "parquet"])
def test_tars_and_tables_have_one_rule_for_splits(cli, ending):
    Path("root").mkdir()
    for label, split in enumerate(["dev", "eval", "train"]):
        if ending == "tar":
            write_files({f"root/{split}-000.tar": shard(split, label)})
        else:
            table = require_module("pyarrow").table({"image": [image()], "label": [label]})
            require_module("pyarrow.parquet").write_table(table, f"root/{split}-000.parquet")
    cli.refuses(*BUILD, saying=["several splits", f"such as 'root/train-000.{ending}'"])
    assert cli("build", "images", f"root/train-*.{ending}", "one").err == ""
    assert caffedb.Reader("one").labels.tolist() == [2]


LAYOUTS = {
    "flat splits": (
        under("train", FLAT) | under("valid", FLAT) | under("test", FLAT),
        "root/train DB --no-labels",
    ),
    "Tiny ImageNet": (under("train", PETS) | under("val/images", FLAT), "root/train DB"),
    "only images": (under("images", FLAT) | {"notes.txt": b"x"}, "root/images DB --no-labels"),
    "VOC": (
        under("JPEGImages", FLAT) | {f"Annotations/{stem}.xml": VOC for stem in "ab"},
        "root/JPEGImages DB --boxes root/Annotations",
    ),
    "YOLO": (
        under("images", FLAT) | {"labels/a.txt": b"0 .5 .5 1 1"},
        "root/images DB --boxes root/labels --box-format yolo",
    ),
    "masks": (
        under("images", FLAT) | under("labels", MASKS),
        "root/images DB --masks root/labels --labels-out MASKS_DB",
    ),
    "Food-101": (under("images", PETS) | {"meta/train.txt": b"cat/a"}, "root/images DB"),
    "Carvana": (
        under("train", FLAT) | under("train_masks", MASKS) | under("test", FLAT),
        "root/train DB --masks root/train_masks --labels-out MASKS_DB",
    ),
    "splits inside": (
        under("images/train", FLAT) | under("images/val", FLAT) | under("masks/train", MASKS),
        "root/images/train DB --masks root/masks/train --labels-out MASKS_DB",
    ),
    "Hugging Face": (
        under("test", FLAT) | under("train", FLAT | {"metadata.csv": b"file_name,label\na.png,1"}),
        "root/train DB --list root/train/metadata.csv",
    ),
    "splits of masks": (
        under("train/img", FLAT) | under("train/masks", MASKS) | under("val/img", FLAT),
        "root/train/img DB --masks root/train/masks --labels-out MASKS_DB",
    ),
}


@pytest.mark.parametrize(("files", "command"), LAYOUTS.values(), ids=LAYOUTS)
def test_folders_that_are_no_classes_get_a_command_that_works(cli, files, command):
    write_files(under("root", files))
    advised = re.search("`caffedb (.*?)`", cli.refuses(*BUILD, saying=["--classes"]).err)[1]
    assert advised == f"build images {command}"
    assert cli(*words_of(advised.replace(" DB", " again"))).err == ""  # On Windows, DB is db.


def test_csv_and_parquet_choose_the_same_label(cli):
    arrow, parquet = require_module("pyarrow"), require_module("pyarrow.parquet")
    write_files(
        under("root", FLAT) | {"list": b"image,fine_label,coarse_label\na.png,7,1\nb.png,9,2"}
    )
    columns = {"image": [*FLAT.values()], "fine_label": [7, 9], "coarse_label": [1, 2]}
    parquet.write_table(arrow.table(columns), "x.parquet")
    cli(*BUILD, "--list", "list")
    cli("build", "images", "x.parquet", "other")
    assert [*dict(lmdb_items("db")).values()] == [*dict(lmdb_items("other")).values()]
    assert caffedb.Reader("db").labels.tolist() == [7, 9]


def zip_in_code_page(names, encoding, *, stale=False):
    """As WinRAR and 7-Zip write one: Info-ZIP's field has the CRC of the other name, and UTF-8."""
    entries = []
    for number, name in enumerate(names):
        stored = name.encode(encoding)
        info = zipfile.ZipInfo(str(number) * len(stored))
        field = struct.pack("<BI", 1, zlib.crc32(stored) + stale) + name.encode()
        info.extra = (
            struct.pack("<HH4x", 0xCAFE, 4) + struct.pack("<HH", 0x7075, len(field)) + field
        )
        entries.append((info, stored))
    content = zip_bytes([(info, image()) for info, _ in entries])
    for info, stored in entries:
        content = content.replace(info.filename.encode(), stored)
    return content


@pytest.mark.parametrize(
    ("encoding", "classes"), [("shift_jis", ["表紙", "表面"]), ("gbk", ["誠信", "誠實"])]
)
def test_a_zip_gives_the_names_in_its_unicode_fields(cli, encoding, classes):
    names = [f"{classes[0]}/a.png", f"{classes[1]}/b.png"]
    assert all(b"\\" in name.encode(encoding) for name in names)
    write_files({"root": zip_in_code_page(names, encoding)})
    assert cli(*BUILD).err == ""
    assert sorted(built()) == list(zip(names, classes, strict=True))


def test_braces_name_shards_in_their_order(cli):
    write_files({f"shard-{i:06}.tar": shard(i, i) for i in range(12)})
    cli("build", "images", "shard-{000000..000009}.tar", "db")
    assert caffedb.Reader("db").labels.tolist() == list(range(10))
    cli("build", "images", "shard-0000{11,03}.tar", "two")
    assert caffedb.Reader("two").labels.tolist() == [11, 3]
    for pattern, words in {
        "shard-{000008..000012}.tar": "there is no shard-000012.tar",
        "shard-{0..99999999999}.tar": "more than 1,000,000",
        "shard-{000000..000009.tar": "no such folder or file",
    }.items():
        cli.refuses("build", "images", pattern, "other", saying=[words])


def test_the_fields_of_a_sample_may_have_names(cli):
    files = {"x.input.png": image(), "x.output.cls": b"4", "y.input.png": image(), "y.cls": b"5"}
    write_files({"root": tar_bytes(files | {"z.1.png": image(), "z.1.cls": b"6"})})
    cli(*BUILD)
    assert built() == [("x.input.png", 4), ("y.input.png", 5), ("z.1.png", 6)]
    for more, words in [
        ({"x.other.cls": b"1"}, "'x.other.cls', 'x.output.cls'"),
        ({"z.1.png": image(), "z.1.cls": b"6", "z.2.png": image()}, "z.2.png: it has no .cls"),
    ]:
        write_files({"root": tar_bytes(files | more)})
        cli.refuses(*BUILD, "--overwrite", saying=[words])


def test_a_list_without_labels_takes_the_folders(cli):
    write_files({f"root/images/{name}/1.jpg": image(kind="JPEG") for name in ("pie", "soup")})
    write_files({"list": b"soup/1\npie/1\n", "deep": b"images/pie/1.jpg\nimages/soup/1.jpg\n"})
    assert cli("build", "images", "root/images", "db", "--list", "list").err == ""
    assert built() == [("soup/1.jpg", "soup"), ("pie/1.jpg", "pie")]
    cli(*BUILD, "--list", "deep", "--overwrite")
    assert caffedb.Reader("db").class_names == ["pie", "soup"]

    write_files({"one": b"images/pie/1.jpg\n", "classes": b"soup\npie\n"})
    cli.refuses(*BUILD, "--list", "one", "--overwrite", saying=["no label", "--no-labels"])
    cli(*BUILD, "--list", "one", "--overwrite", "--classes", "classes")
    assert caffedb.Reader("db").labels.tolist() == [1]


def test_masks_that_would_pass_for_images(cli):
    write_files(under("root/x", FLAT | {"a_mask.png": MASKS["a.png"]}))
    cli.refuses(*BUILD, saying=["give --mask-suffix _mask and --labels-out"])
    Path("root/x/a.png").unlink()
    assert cli(*BUILD, "--overwrite").err == ""


def test_several_numbers_beside_masks(cli):
    write_files(under("root", FLAT) | under("masks", MASKS) | {"list": b"a 1 1 1\nb 2 1 2\n"})
    build = (*BUILD, "--list", "list", "--masks", "masks", "--labels-out", "labels")
    cli.refuses(*build, saying=["--label-column", "--no-labels"], status=2)
    cli(*build, "--label-column", "2")
    assert caffedb.Reader("db").labels.tolist() == [1, 2]


def test_pairs_of_images_are_not_dropped_in_silence(cli):
    write_files(under("root", FLAT) | {"list": b"a.png b.png 1\nb.png a.png 0\n"})
    for options in ([], ["--label-column", "3"]):
        cli.refuses(*BUILD, "--list", "list", *options, saying=["--path-column", "pairs"])
    cli(*BUILD, "--list", "list", "--label-column", "3", "--path-column", "2")
    assert built() == [("b.png", 1), ("a.png", 0)]


def test_an_archive_without_images_says_what_it_has(cli):
    write_images("train_lmdb", pixels(2, 1, 4, 4), [0, 1])
    files = {"train_lmdb/data.mdb": Path("train_lmdb/data.mdb").read_bytes()}
    write_files({"a.zip": zip_bytes(files), "b.tar": tar_bytes({"x/a.wav": b"RIFF", "y/b": b"b"})})
    for options in ([], ["--no-labels"]):
        words = ["has no images", "data.mdb"]
        cli.refuses("build", "images", "a.zip", "db", *options, saying=words)
        cli.refuses("build", "images", "b.tar", "db", *options, saying=["only x/a.wav, y/b"])
    write_files({"root/a.wav": b"RIFF"})
    for options in ([], ["--no-labels"]):
        cli.refuses(*BUILD, *options, saying=["root has no images", "a.wav"])
