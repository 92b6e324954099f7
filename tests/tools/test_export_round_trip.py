"""The command that an export prints builds the same pixels, labels and class names."""

import zipfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb.proto.datum_pb2 import Datum

from support import (
    assert_same,
    numbered,
    photo,
    pixels,
    require_module,
    save_image,
    words_of,
    write_lmdb,
)

FORMS = ["out.npz", "out --by-class", "out.tar", "out.parquet"]
KINDS = {
    "gray": (pixels(4, 1, 5, 3), None),
    "bgr": (pixels(4, 3, 5, 3), "bgr"),
    "rgb": (pixels(4, 3, 5, 6), "rgb"),
}
ODD_NAMES = [
    ["2", "0", "1"],
    ["tench, Tinca tinca", "T-shirt/top", "a 1"],
    ["# a", " b ", ""],
    ["..", ".hidden", "__MACOSX"],
    ["list.txt", "CON", "x" * 300],
    ["a", "A", "é"],
    ["'a", 'b"', "two\nlines"],
]


def rebuilt(cli, form):
    if form.endswith(".parquet"):
        require_module("pyarrow")
    command = cli("export", "db", *form.split()).out.split("again: caffedb ")[1]
    cli(*words_of(command.replace(" DB", " again")))  # On Windows, DB is db.
    before, after = caffedb.Reader("db"), caffedb.Reader("again")
    assert after.labels.tolist() == before.labels.tolist()
    assert after.class_names == before.class_names
    for old, new in zip(before, after, strict=True):
        assert_same(new.image, old.image)
    return after


def write(kind="gray", names=("c", "a", "b", "unused"), labels=(2, 0, 1, 0), keys=None):
    images, order = KINDS[kind]
    with caffedb.Writer("db", channel_order=order, class_names=names) as out:
        out.write_batch(images, labels, keys=keys)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("kind", KINDS)
def test_raw_records(cli, form, kind):
    write(kind)
    assert rebuilt(cli, form).channel_order == KINDS[kind][1]


@pytest.mark.parametrize("form", FORMS)
def test_labels_without_names(cli, form):
    write(names=None, labels=[7, 0, 2**31 - 1, 7])
    rebuilt(cli, form)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("names", [None, ["a", "b"]])
def test_a_negative_label(cli, form, names):
    write(names=names, labels=[1, -1, 0, 0])
    rebuilt(cli, form)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("names", ODD_NAMES)
def test_odd_class_names_and_keys(cli, form, names):
    write(names=names, keys=[b"0 1, 2;3.png", b"1/../..", b"2/.'\xff\t#", b"3/.jpg"])
    rebuilt(cli, form)


@pytest.mark.parametrize("form", FORMS)
def test_encoded_records(cli, form):
    contents = [save_image("x.jpg", photo(seed=seed)).read_bytes() for seed in range(3)]
    with caffedb.Writer("db", class_names=["b", "a"]) as out:
        for content, label in zip(contents, [1, 0, 1], strict=True):
            out.write_encoded(content, label)
    again = rebuilt(cli, form)
    if form != "out.npz":
        assert [again.datum(n).data for n in range(3)] == contents


@pytest.mark.parametrize("form", [form for form in FORMS if "--by-class" not in form])
def test_floats(cli, form):
    with caffedb.Writer("db") as out:
        out.write_batch(pixels(2, 1, 4, 5) / np.float32(-7), [1, 0])
    rebuilt(cli, form)


def test_an_array_has_a_readers_order_and_comes_back_numbered():
    write("bgr", keys=list("abcd"))
    caffedb.export(caffedb.Reader("db", channel_order="rgb"), "out.npz")
    caffedb.build(caffedb.sources.arrays("out.npz", layout="chw"), "again")
    again = caffedb.Reader("again", channel_order="bgr")
    assert_same(again.read().images, KINDS["bgr"][0])
    assert again.keys()[-1] == b"00000003"


def test_an_array_records_a_stated_order(cli):
    caffedb.build(caffedb.sources.arrays(KINDS["rgb"][0], [0] * 4), "db")
    assert rebuilt(cli, "out.npz --channel-order rgb").channel_order == "rgb"


def test_what_is_stated_comes_before_what_an_array_records():
    write("rgb")
    caffedb.export("db", "out.npz")
    with pytest.warns(caffedb.DataWarning, match="records that it is rgb"):
        source = caffedb.sources.arrays("out.npz", class_names=["x", "y", "z"], channel_order="bgr")
    caffedb.build(source, "again")
    again = caffedb.Reader("again")
    assert (again.class_names, again.channel_order) == (["x", "y", "z"], "bgr")


def test_other_labels_do_not_get_an_arrays_class_names():
    write("rgb")
    caffedb.export("db", "out.npz")
    caffedb.build(caffedb.sources.arrays("out.npz", [1, 1, 0, 0]), "again")
    assert caffedb.Reader("again").class_names is None


def test_changed_class_names_are_noticed(cli):
    write("rgb", names=["a", "b", *["long" * 100] * 20, "last"])
    caffedb.export("db", "out.npz")
    old, new = "last".encode("utf-32-le"), "lost".encode("utf-32-le")
    Path("out.npz").write_bytes(Path("out.npz").read_bytes().replace(old, new))
    assert zipfile.ZipFile("out.npz").testzip() == "class_names.npy"
    cli.refuses(
        "build", "arrays", "out.npz", "again", saying=["out.npz", "'class_names' is damaged"]
    )


@pytest.mark.parametrize("form", ["out.npz", "out.tar", "out.parquet"])
def test_a_label_beyond_the_names(cli, form):
    write(names=["a", "b"], labels=[1, 5, 0, 0])
    rebuilt(cli, form)


@pytest.mark.filterwarnings("ignore::caffedb.DataWarning")
@pytest.mark.parametrize("form", ["out", "out.tar"])
@pytest.mark.parametrize("kind", ["alpha", "dark", "pages"])
def test_a_file_that_a_build_would_ask_about(cli, form, kind):
    gray = pixels(6, 8) // 8
    file = {
        "alpha": save_image("a.png", np.dstack([gray] * 4)),
        "dark": save_image("b.png", gray.astype("u2") << 8),
        "pages": save_image("c.tif", gray, save_all=True, append_images=[Image.fromarray(~gray)]),
    }[kind]
    write_lmdb("db", numbered([Datum(data=file.read_bytes(), encoded=True).SerializeToString()]))
    command = cli("export", "db", form).out.split("again: caffedb ")[1]
    cli(*words_of(command.replace(" DB", " again")))
    assert_same(caffedb.Reader("again")[0].image[0], gray)
