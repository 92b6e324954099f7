"""MNIST as Kaggle has it: CSV files, and zip archives."""

import gzip
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import assert_holds, idx_bytes, pixels

IMAGES, LABELS = pixels(12, 1, 3, 3), np.arange(12) % 10
PIXELS = ",".join(f"pixel{i}" for i in range(9))


def table(row="{label},{pixels}", header=None, images=IMAGES, labels=LABELS):
    lines = [
        row.format(label=label, pixels=",".join(map(str, image.ravel())), number=number)
        for number, (image, label) in enumerate(zip(images, labels, strict=True))
    ]
    return "\n".join([header, *lines] if header else lines) + "\n"


def write_zip(path, members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members:
            archive.writestr(name, content)


HEADED = table(header=f"label,{PIXELS}")
FORMS = {
    "bare": table().encode(),
    "headed": HEADED.encode(),
    "other heading": table(header=f"number,{PIXELS}").encode(),
    "label last": table("{pixels},{label}", f"{PIXELS},Label").encode(),
    "last, by its heading": table("{pixels},{label}", f"{PIXELS},kind").encode(),
    "rows and columns": table(header="label,1x1,1x2,1x3,2x1,2x2,2x3,3x1,3x2,3x3").encode(),
    "columns and rows": table(header="label,1x1,2x1,3x1,1x2,2x2,3x2,1x3,2x3,3x3").encode(),
    "named pixels": table(header="label,a1,a2,a3,b1,b2,b3,c1,c2,c3").encode(),
    "joined": "".join(
        table(header="0,1,2,3,4,5,6,7,8,9", images=IMAGES[half], labels=LABELS[half])
        for half in (slice(6), slice(6, 12))
    ).encode(),
    "pandas' header": table(header="0,1,2,3,4,5,6,7,8,9").encode(),
    "numbered pixels": table(header="label,1,2,3,4,5,6,7,8,9").encode(),
    "index": table("{number},{label},{pixels}", f",label,{PIXELS}").encode(),
    "named rows": table("a{number},{label},{pixels}", f"id,label,{PIXELS}").encode(),
    "notes": table("{label},{pixels},fine", f"label,{PIXELS},note").encode(),
    "other order": table(
        header=",".join(["label", *PIXELS.split(",")[::-1]]), images=IMAGES[..., ::-1, ::-1]
    ).encode(),
    "savetxt": (table("{pixels},{label}", f"# {PIXELS},label") + "# The end\n").encode(),
    "floats": table().replace(",", ".0,").encode(),
    "decimal commas": table().replace(",", ",0;").encode(),
    "spreadsheet": ("Digits 2024\n" + HEADED + ",,,\n").replace(",", ";").encode("utf-8-sig"),
    "tabs": HEADED.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "spaces": table().replace(",", " ").encode(),
    "gzip": gzip.compress(HEADED.encode()),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms_of_table(cli, form):
    Path("digits.csv").write_bytes(FORMS[form])
    assert cli("build", "mnist", "digits.csv", "db").err == ""
    assert_holds("db", IMAGES, LABELS)


@pytest.mark.parametrize("side", [1, 28, 200])
def test_any_square_size(cli, side):
    images = pixels(12, 1, side, side)
    Path("a.csv").write_text(table(images=images))
    cli("build", "mnist", "a.csv", "db", "--transpose")
    assert_holds("db", images.swapaxes(2, 3), LABELS)


@pytest.mark.parametrize(("header", "row"), [(None, "{label}"), ("id,y", "{number},{label}")])
def test_tables_of_labels(cli, header, row):
    Path("a.csv").write_text(table("{pixels}"))
    Path("labels.csv").write_text(table(row, header))
    cli("build", "mnist", "a.csv", "db", "--labels", "labels.csv")
    assert_holds("db", IMAGES, LABELS)


BAD_TABLES = {
    "too bright": (HEADED + "1,0,0,256,0,0,0,0,0,0", "line 14: '256' in column 4 is a pixel"),
    "negative": (HEADED + "1,-1,0,0,0,0,0,0,0,0", "'-1' in column 2"),
    "huge": (HEADED + f"1,{2**64},0,0,0,0,0,0,0,0", "from 0 to 255"),
    "fraction": ("1,0.5,0,0,0\n", "line 1: '0.5' in column 2"),
    "no pixel": (HEADED + "1,0,,0,0,0,0,0,0,0", "line 14: there is no label or number"),
    "no label": (HEADED + ",0,0,0,0,0,0,0,0,0", "line 14: there is no label or number"),
    "spreadsheet's error": (HEADED + "#N/A,0,0,0,0,0,0,0,0,0", "line 14: '#N/A'"),
    "word": ("cat,0,0,0,0\n", "line 1: 'cat'"),
    "large label": (f"{2**31},0,0,0,0\n", "is a label"),
    "label with a fraction": ("1.5,0,0,0,0\n", "is a label"),
    "cut": (HEADED + "1,0,0", "line 14: there is no label or number"),
    "too long": (HEADED + "1,0,0,0,0,0,0,0,0,0,0", "line 14: it has 11 columns"),
    "not square": (table("{label},{pixels},0"), "11 columns"),
    "two others": (table("{label},1,{pixels}", f"kind,age,{PIXELS}"), "'kind', 'age'"),
    "only a header": (f"label,{PIXELS}\n", "no rows"),
    "unlabelled": (table("{pixels}", PIXELS), "no column of labels"),
    "only ids": (table("{number},{pixels}", f"id,{PIXELS}"), "no column of labels"),
    "last, by its values": (table("0,0,9,0,{label}"), "label may be last"),
    "last, and numbered": (table("0,0,9,0,{label}", "c0,c1,c2,c3,c4"), "label may be last"),
    "MATLAB": ("MATLAB 5.0 MAT-file", "scipy.io.loadmat"),
    "Parquet": ("PAR1\x15\x04", "caffedb build images"),
}


@pytest.mark.parametrize("fault", BAD_TABLES)
def test_bad_tables(cli, fault):
    text, words = BAD_TABLES[fault]
    Path("a.csv").write_text(text)
    cli.refuses("build", "mnist", "a.csv", "db", saying=["a.csv", words])


def test_a_competitions_zip(cli):
    answers = "ImageId,Label\n" + "".join(f"{i + 1},{i % 3}\n" for i in range(12))
    test = table("{pixels}", PIXELS, IMAGES[::-1])
    members = [("train.csv", HEADED), ("test.csv", test), ("sample_submission.csv", answers)]
    write_zip("a.zip", [*members, ("__MACOSX/._train.csv", "junk")])
    Path("answers.csv").write_text(answers)
    cli("build", "mnist", "a.zip", "train")
    assert_holds("train", IMAGES, LABELS)
    cli.refuses("build", "mnist", "a.zip", "test", "--split", "test", saying=["--labels"])
    cli("build", "mnist", "a.zip", "test", "--split", "test", "--labels", "answers.csv")
    assert_holds("test", IMAGES[::-1], np.arange(12) % 3)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_zip_of_idx_files(pack):
    members = [("mnist/mnist_test.csv", HEADED), ("mnist/train-images.idx3-ubyte/", "")]
    for prefix, step in (("train", 1), ("t10k", -1)):
        members += [
            (f"mnist/{prefix}-images-idx3-ubyte", pack(idx_bytes(IMAGES[::step, 0]))),
            (f"mnist/{prefix}-labels-idx1-ubyte", pack(idx_bytes(LABELS[::step].astype("u1")))),
        ]
    write_zip("a.zip", members)
    source = caffedb.sources.mnist("a.zip", split="test")
    caffedb.build(source, "test")
    caffedb.build(pickle.loads(pickle.dumps(source.reopener()))(), "reopened")
    caffedb.build(caffedb.sources.mnist("a.zip"), "train")
    assert_holds("train", IMAGES, LABELS)
    assert_holds("test", IMAGES[::-1], LABELS[::-1])
    assert_holds("reopened", IMAGES[::-1], LABELS[::-1])


def test_a_lone_table_in_a_zip_and_tables_in_a_folder(cli):
    write_zip("a.zip", [("mnist_test.csv", HEADED)])
    cli("build", "mnist", "a.zip", "lone")
    cli.refuses("build", "mnist", "a.zip", "x", "--split", "train", saying=["--split test"])
    Path("train.csv").write_text(HEADED)
    Path("test.csv").write_text(table(images=IMAGES[::-1]))
    cli("build", "mnist", ".", "train")
    assert_holds("lone", IMAGES, LABELS)
    assert_holds("train", IMAGES, LABELS)


def with_field(content, offset, value):
    """A zip archive with two bytes of its directory changed."""
    at = content.index(b"PK\x01\x02") + offset
    return content[:at] + value.to_bytes(2, "little") + content[at + 2 :]


BAD_ZIPS = {
    "cut": (["train.csv"], lambda content: content[:-30], "cut short"),
    "changed": (["train.csv"], lambda content: content.replace(b"\n1,", b"\n2,"), "damaged"),
    "expands": (["train.csv"], lambda content: with_field(content, 24, 200), "damaged"),
    "encrypted": (["train.csv"], lambda content: with_field(content, 8, 1), "encrypted"),
    "link": (["train.csv"], lambda content: with_field(content, 40, 0o120777), "a link"),
    "outside": (["../train.csv"], bytes, "outside"),
    "absolute": (["/train.csv"], bytes, "outside"),
    "twice": (["train.csv", "./train.csv"], bytes, "twice"),
    "nested": (["train.csv.zip"], bytes, "unpack any archive"),
    "several": (["a_train.csv", "b_train.csv"], bytes, "several datasets"),
}


@pytest.mark.parametrize("fault", BAD_ZIPS)
def test_bad_zips(cli, fault):
    names, spoil, words = BAD_ZIPS[fault]
    write_zip("a.zip", [(name, HEADED) for name in names], zipfile.ZIP_STORED)
    Path("a.zip").write_bytes(spoil(Path("a.zip").read_bytes()))
    cli.refuses("build", "mnist", "a.zip", "db", saying=["a.zip", words])
