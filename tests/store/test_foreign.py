"""Other people's LMDBs."""

import pickle
import struct

import pytest

import caffedb

from support import (
    assert_same,
    datum_bytes,
    lmdb_items,
    numbered,
    photo,
    pixels,
    save_image,
    write_lmdb,
)

IMAGE = pixels(1, 2, 3)
PLAIN, UNLABELLED = datum_bytes(IMAGE, 4), datum_bytes(IMAGE)


def field(number, content):
    return bytes([number << 3 | 2, len(content)]) + content


def test_bookkeeping_keys_are_passed_over(cli):
    records = [*numbered([PLAIN] * 500), (b"__own__", PLAIN), (b"a", PLAIN), (b"size", PLAIN)]
    extra = [
        (b"__keys__", pickle.dumps(list(range(9000)))),
        (b"__len__", b"503"),
        (b"num_samples", b"503"),
    ]
    write_lmdb("db", records + extra)
    with pytest.warns(caffedb.DataWarning, match="'__keys__', '__len__', 'num_samples'"):
        db = caffedb.Reader("db")
    assert len(db) == 503
    assert db[-2].key == b"a"
    assert db.get("__len__") is None
    assert [record.key for record in db] == [key for key, _ in records]
    cli("copy", "db", "clean")
    assert lmdb_items("clean") == records


def test_ssds_annotated_datum_gives_its_image():
    annotated = field(1, datum_bytes(IMAGE, -1)) + b"\x10\x00" + field(3, b"\x08\x07")
    [record] = caffedb.Reader(write_lmdb("db", numbered([annotated])))
    assert_same(record.image, IMAGE)
    assert record.label.corners.shape == (0, 4)
    assert caffedb.Reader("db", boxes=False)[0].label == -1


KINDS = {
    "caffe2": (
        lambda: (
            field(1, b"\x08\x02\x10\x03" + field(5, b"ab"))
            + field(1, b"\x10\x02" + field(4, b"\x01"))
        ),
        "Caffe2",
    ),
    "jpeg": (
        lambda: save_image("x.jpg", photo()).read_bytes(),
        "bare image file; `caffedb build images",
    ),
    "png": (
        lambda: save_image("x.png", photo()).read_bytes(),
        "bare image file; `caffedb build images",
    ),
    "pickle": (lambda: pickle.dumps((IMAGE, 1)), "pickle"),
    "old pickle": (lambda: pickle.dumps({"image": 1}, 0), "pickle"),
    "empty": (lambda: b"", "empty"),
    "float label": (lambda: UNLABELLED + b"\x2d" + struct.pack("<f", 1.5), "fork"),
    "repeated label": (lambda: PLAIN + b"\x28\x05", "fork"),
    "packed labels": (lambda: UNLABELLED + field(5, b"\x01\x02"), "fork"),
    "label elsewhere": (lambda: UNLABELLED + b"\x40\x05", "fork"),
    "int64 label": (lambda: UNLABELLED + b"\x28\x80\x80\x80\x80\x20", "fork"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_other_kinds_are_refused_by_name(cli, kind):
    make, words = KINDS[kind]
    write_lmdb("db", numbered([make()] * 20))
    cli.refuses("info", "db", saying=["db, key '00000000'", words])
    with pytest.raises(caffedb.DataError, match=words):
        list(caffedb.Reader("db"))
    cli.refuses("copy", "db", "out", saying=[words])


@pytest.mark.parametrize("first", [0, 1])
def test_text_recognition_is_refused_by_name(cli, first):
    image = save_image("x.png", photo()).read_bytes()
    pairs = [(b"image", image), (b"label", b"HOTEL")]
    items = [(b"%b-%09d" % (word, first + i), value) for i in range(3) for word, value in pairs]
    write_lmdb("db", [*items, (b"num-samples", b"3")])
    for command in ("info db", "ls db", "copy db out", "export db out", "build images db out"):
        cli.refuses(*command.split(), saying=["text recognition", f"'label-00000000{first}'"])
    outcome = cli.run("verify", "db")
    assert (outcome.status, "damaged" in outcome.out + outcome.err) == (1, False)
    with pytest.raises(caffedb.DataError, match="text recognition"):
        caffedb.Reader("db")


def test_datums_may_have_the_keys_of_text_recognition():
    write_lmdb("db", [(b"image-000000001", PLAIN), (b"label-000000001", PLAIN)])
    assert [record.label for record in caffedb.Reader("db")] == [4, 4]
