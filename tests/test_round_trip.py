"""The fast paths against the compiled message."""

import shutil

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import caffedb
from caffedb.proto.datum_pb2 import Datum

from support import assert_holds, assert_same, datum_bytes, numbered, pixels, write_lmdb

EDGES = [0, 56, 127, 128, 999, 7168, 2**14 - 1, 2**14, 2**21 - 1, 2**21, 2**31 - 1, -1, -(2**31)]
labels = st.sampled_from(EDGES) | st.integers(0, 1000) | st.integers(-(2**31), 2**31 - 1)
shapes = st.tuples(st.sampled_from([1, 2, 3, 4]), st.integers(1, 130), st.integers(1, 3))
dtypes = st.sampled_from(["u1", "u1", "?", "i1", "<u2", ">i2", "i4", "u8", "f2", "f4", ">f4", "f8"])


@st.composite
def batches(draw):
    dtype, count = np.dtype(draw(dtypes)), draw(st.integers(1, 30))
    elements = {"allow_nan": False, "allow_infinity": False}
    if dtype.itemsize >= 4 and dtype.kind != "f":
        elements = st.integers(0, 2**24)
    elif dtype.itemsize == 8:
        elements = st.floats(width=32, **elements)
    images = draw(arrays.arrays(dtype, (count, *draw(shapes)), elements=elements))
    return images, draw(st.lists(labels, min_size=count, max_size=count))


@given(batches(), st.booleans())
def test_any_shape_label_and_type_comes_back(batch, singly):
    images, labels = batch
    with caffedb.Writer("db", overwrite=True) as out:
        if singly:
            for image, label in zip(images, labels, strict=True):
                out.write(image, label=label)
        else:
            out.write_batch(np.asfortranarray(images), labels)
    assert_holds("db", images, labels)
    expected = images if images.dtype == np.uint8 else images.astype(np.float32)
    read = caffedb.Reader("db").read(range(len(images)))
    assert_same(read.images, expected)
    assert read.labels.tolist() == labels
    datum = caffedb.array_to_datum(images[0], labels[0])
    assert datum.SerializeToString() == datum_bytes(images[0], labels[0])
    assert_same(caffedb.datum_to_array(datum), expected[0])


def with_fields_reversed(image, label):
    return Datum(label=label).SerializeToString() + datum_bytes(image)


def with_packed_floats(image, label):
    floats = image.astype("<f4").tobytes()
    head = Datum(channels=len(image), height=image.shape[1], width=image.shape[2], label=label)
    return head.SerializeToString() + bytes([0x32, len(floats)]) + floats


FORMS = [
    datum_bytes,
    lambda image, label: datum_bytes(image, label, encoded=False),
    lambda image, label: datum_bytes(image),
    lambda image, label: datum_bytes(image, encoded=False),
    lambda image, label: datum_bytes(image.reshape(1, 3, 2), label),
    lambda image, label: datum_bytes(image.astype("f4"), label),
    lambda image, label: datum_bytes(image, label) + b"\x40\x00",  # A field that Caffe ignores.
    with_fields_reversed,
    with_packed_floats,
]


@given(
    st.sampled_from(["u1", "f4"]),
    st.lists(st.tuples(st.sampled_from(FORMS[:4]), labels), min_size=12, max_size=40),
    st.lists(st.tuples(st.sampled_from(FORMS), labels, st.integers(0, 12)), max_size=3),
    st.booleans(),
)
def test_mixed_layouts_read_as_the_compiled_message_does(dtype, usual, odd, small_labels):
    for form, label, position in odd:
        usual.insert(position, (form, label))
    images = pixels(len(usual), 1, 2, 3).astype(dtype)
    images.reshape(len(usual), -1).view("u1")[::2, -2:] = 0x38, 0  # Looks like `encoded: false`.
    values = [
        form(image, label % 2**21 if small_labels else label)
        for image, (form, label) in zip(images, usual, strict=True)
    ]
    shutil.rmtree("db", ignore_errors=True)
    db = caffedb.Reader(write_lmdb("db", numbered(values)))
    for record, datum in zip(db, map(Datum.FromString, values), strict=True):
        flat = np.frombuffer(datum.data, "u1") if datum.data else np.array(datum.float_data, "f4")
        assert_same(record.image, flat.reshape(datum.channels, datum.height, datum.width))
        assert record.label == datum.label


@given(st.sampled_from(["u1", "f4"]), st.integers(0, 60), st.integers(0, 255), labels)
def test_a_changed_byte_reads_the_same_in_a_block_as_alone(dtype, offset, byte, label):
    image = pixels(1, 1, 3).astype(dtype)
    changed = bytearray(datum_bytes(image, label, encoded=False))
    changed[offset % len(changed)] = byte
    shutil.rmtree("db", ignore_errors=True)
    db = caffedb.Reader(write_lmdb("db", numbered([datum_bytes(image, 1)] * 20 + [changed])))

    def outcome(read):
        try:
            record = read()
        except caffedb.DataError as error:
            return str(error)
        return record.image.shape, record.image.tobytes(), record.label

    assert outcome(lambda: list(db)[-1]) == outcome(lambda: db[-1])
