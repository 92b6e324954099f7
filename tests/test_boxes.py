"""SSD's detection databases. The records are written here by hand, from the field numbers."""

import json
import struct

import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum
from caffedb.proto.datum_pb2 import Datum

from support import assert_same, datum_bytes, lmdb_items, numbered, pixels, save_image, write_lmdb

BLACK = np.zeros((1, 160, 160), np.uint8)
PLAIN = datum_bytes(BLACK, -1)


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def number(field, value):
    return varint(field << 3) + varint(value)


def message(field, content):
    return varint(field << 3 | 2) + varint(len(content)) + content


def box(*corners, difficult=False):
    floats = [varint(n << 3 | 5) + struct.pack("<f", x) for n, x in enumerate(corners, 1)]
    return message(2, number(1, 9) + message(2, b"".join(floats) + number(6, difficult)))


def group(label, *boxes):
    return message(3, number(1, label) + b"".join(boxes))


def annotated(*groups, datum=PLAIN):
    return message(1, datum) + number(2, 0) + b"".join(groups)


RECORDS = [
    annotated(
        group(300, box(0.1, 0.2, 0.3, 0.4), box(0, 0, 1, 1, difficult=True)),
        group(2, box(0.5, 0.25, 0.75, 1)),
    ),
    annotated(),
    annotated(group(2, box(0.25, 0.5, 0.75, 0.875))),
]


@pytest.fixture
def db():
    return caffedb.Reader(write_lmdb("db", numbered(RECORDS)))


def test_the_compiled_message_has_ssds_field_numbers():
    record = AnnotatedDatum.FromString(RECORDS[2])
    record.DiscardUnknownFields()
    assert record.SerializeToString() == RECORDS[2]
    [parsed] = record.annotation_group
    assert (record.datum.label, parsed.group_label, parsed.annotation[0].instance_id) == (-1, 2, 9)
    found = parsed.annotation[0].bbox
    assert (found.xmin, found.ymin, found.xmax, found.ymax) == (0.25, 0.5, 0.75, 0.875)


def test_boxes(db):
    boxes = db.boxes(0)
    corners = [[0.1, 0.2, 0.3, 0.4], [0, 0, 1, 1], [0.5, 0.25, 0.75, 1]]
    assert_same(boxes.corners, np.array(corners, np.float32))
    assert_same(boxes.labels, np.array([300, 300, 2], np.int64))
    assert_same(boxes.difficult, np.array([False, True, False]))
    assert db.boxes(1).corners.shape == (0, 4)
    assert db.boxes(-1).labels.tolist() == db[[2, 0]].boxes(0).labels.tolist() == [2]
    with pytest.raises(IndexError):
        db.boxes(3)


def test_the_boxes_of_an_encoded_image():
    file = save_image("x.png", pixels(4, 5)).read_bytes()
    datum = Datum(channels=1, height=4, width=5, data=file, label=-1, encoded=True)
    value = annotated(group(7, box(0, 0, 1, 1)), datum=datum.SerializeToString())
    assert caffedb.Reader(write_lmdb("db", numbered([value]))).boxes(0).labels.tolist() == [7]
    found = caffedb.info("db")
    assert (found.box_counts, found.storage) == ({7: 1}, {"encoded PNG": 1})


@pytest.mark.parametrize(
    ("value", "words"),
    [(PLAIN, "a plain Datum"), (b"some text", "not a Caffe Datum")],
    ids=["plain", "text"],
)
def test_other_records_have_no_boxes(value, words):
    with pytest.raises(caffedb.DataError, match=f"'00000000'.*{words}"):
        caffedb.Reader(write_lmdb("db", numbered([value]))).boxes(0)


@pytest.mark.parametrize(
    "rest",
    [message(3, b"\x12\x7f"), number(2, 1), number(3, 1)],
    ids=["a cut group", "another type", "another field"],
)
def test_unreadable_boxes_are_not_taken_for_none(cli, rest):
    write_lmdb("db", numbered([RECORDS[2], message(1, PLAIN) + rest]))
    with pytest.raises(caffedb.DataError, match=r"'00000001'.*not SSD's boxes"):
        caffedb.Reader("db").boxes(1)
    cli.refuses("info", "db", saying=["'00000001'", "not SSD's boxes"])
    assert "'00000001'" in cli("show", "db").err
    cli.refuses("export", "db", "out.npz", saying=["holds no boxes"], status=2)


def test_info_counts_the_boxes(cli, db):
    assert caffedb.info(db).box_counts == {2: 2, 300: 2}
    assert json.loads(cli("info", "db", "--json").out)["boxes"] == {"2": 2, "300": 2}
    lines = [line.split()[:2] for line in cli("info", "db").out.splitlines()]
    assert ["format", "SSD's"] in lines
    assert lines[-3:] == [["boxes", "4,"], ["2", "2"], ["300", "2"]]


def test_info_tells_no_boxes_from_no_annotations(cli):
    write_lmdb("plain", numbered([PLAIN]))
    write_lmdb("mixed", numbered([datum_bytes(BLACK, 5), annotated()]))
    assert json.loads(cli("info", "plain", "--json").out)["boxes"] is None
    assert "SSD" not in cli("info", "plain").out
    assert caffedb.info("mixed").box_counts == {}
    assert "from -1 to 5" in cli("info", "mixed").out


def test_show_draws_a_box_where_it_is(cli, db):
    cli("show", "db", "--start", 2)
    tile = np.array(Image.open("grid.png"))[6:166, 6:166]
    is_drawn = tile.any(axis=2)
    # The corners' shares of the last pixel's place, 159, are 40, 80, 119 and 139.
    assert np.flatnonzero(is_drawn[110]).tolist() == [40, 41, 118, 119]
    assert np.flatnonzero(is_drawn[:, 100]).tolist() == [80, 81, 138, 139]
    assert is_drawn[70, 40], "The tag stands above the top left corner."


def test_show_takes_boxes_that_leave_the_image():
    value = annotated(group(1, box(2, float("nan"), -1, float("inf"))))
    tile = np.array(caffedb.grid(write_lmdb("db", numbered([value]))))[6:166, 6:166]
    assert np.flatnonzero(tile[80].any(axis=1)).tolist() == [0, 1, 158, 159]


def test_copy_and_split_keep_the_boxes(cli):
    distinct = [value.replace(PLAIN, datum_bytes(BLACK + n, -1)) for n, value in enumerate(RECORDS)]
    write_lmdb("db", numbered(distinct))
    cli("copy", "db", "shuffled", "--shuffle")
    cli("split", "db", "train", "val", "--val-fraction", 0.3)
    for items in (lmdb_items("shuffled"), lmdb_items("train") + lmdb_items("val")):
        assert sorted(value for _, value in items) == sorted(distinct)


@pytest.mark.parametrize("starts_plain", [False, True])
@pytest.mark.parametrize("out", ["out.npz", "out.tar"])
def test_an_export_drops_them_only_on_request(out, starts_plain):
    write_lmdb("db", numbered([PLAIN] * starts_plain + RECORDS))
    with pytest.raises(caffedb.Error, match=r"boxes.*no.targets"):
        caffedb.export("db", out)
    assert caffedb.export("db", out, no_targets=True) == 3 + starts_plain
