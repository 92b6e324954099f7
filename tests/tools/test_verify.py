import json
import os
from pathlib import Path

import numpy as np
import pytest

import caffedb

from support import FULL, datum_bytes, lmdb_items, numbered, photo, pixels, save_image, write_lmdb

IMAGE = pixels(1, 4, 4)


def build(images):
    with caffedb.Writer("db") as out:
        out.write_batch(images, np.arange(len(images)) % 10)
    return Path("db/data.mdb")


def test_a_sound_database_and_a_changed_pixel(cli):
    images = pixels(3000, 1, 8, 8)
    data = build(images)
    assert json.loads(cli("verify", "db", "--json").out) == {
        "ok": True,
        "count": 3000,
        "errors": [],
        "warnings": [],
    }
    assert cli("verify", "db").out == "db is valid: 3,000 records\n"
    data.write_bytes(data.read_bytes().replace(images[1500].tobytes(), bytes(64)))
    outcome = cli.run("verify", "db")
    assert outcome.status == 1
    assert outcome.out == "db is damaged: 1 fault\n"
    assert "key '00001500'" in outcome.err
    assert len(caffedb.Reader("db")) == 3000
    cli.refuses("copy", "db", "washed", "--shuffle", saying=["key '00001500'"])
    cli.refuses("split", "db", "a", "b", saying=["checksum"])
    with pytest.raises(caffedb.DataError, match="checksum"):
        caffedb.Reader("db", verify=True)


def test_each_bad_record_is_named_without_a_sidecar():
    jpeg = save_image("x.jpg", photo(8, 8)).read_bytes()[:-30]
    values = [datum_bytes(IMAGE / np.float32(1), i % 2) for i in range(30)]
    values[3] = b"junk"
    values[9] = datum_bytes(np.full((1, 4, 4), np.inf), 0)
    values[12] = datum_bytes(IMAGE, 0).replace(b"\x10\x04", b"\x10\x05", 1)
    values[20] = caffedb.proto.datum_pb2.Datum(data=jpeg, encoded=True).SerializeToString()
    verdict = caffedb.verify(write_lmdb("db", numbered(values)))
    assert [error.split("'")[1] for error in verdict.errors] == [
        "00000003",
        "00000009",
        "00000012",
        "00000020",
    ]
    assert (verdict.ok) is False
    assert ["no checksums" in warning for warning in verdict.warnings] == [True]


def test_another_count_is_an_error_where_nothing_shows_a_commit():
    build(pixels(5, 1, 4, 4))
    os.remove("db/MANIFEST-1")
    write_lmdb("db", [(b"more", datum_bytes(IMAGE, 0))])
    assert "built with 5 records, but has 6" in caffedb.verify("db").errors[0]


TROUBLES = {
    "shapes are mixed": (numbered([datum_bytes(IMAGE, 0), datum_bytes(IMAGE[:, :2], 0)]), {}),
    "'img_11' is read before 'img_2'": (
        [(b"img_%d" % i, datum_bytes(IMAGE, 0)) for i in range(12)],
        {},
    ),
    "sorted by label": (numbered(datum_bytes(IMAGE, i // 10) for i in range(30)), {}),
    "'__len__'": ([(b"0", datum_bytes(IMAGE, 0)), (b"__len__", b"1")], {}),
    "LMDB 1.0": (numbered([datum_bytes(IMAGE, 0)]), {"lib_version": 1}),
    "no records": ([], {}),
}


@pytest.mark.parametrize("words", TROUBLES)
def test_what_will_trouble_caffe(words):
    items, options = TROUBLES[words]
    verdict = caffedb.verify(write_lmdb("db", items, **options))
    assert verdict.ok
    assert [words in warning for warning in verdict.warnings] == [True, False]


@pytest.mark.parametrize("side", [3, 50])
def test_every_cut_or_changed_byte_that_matters_is_found(side):
    images = pixels(400 if side == 3 else 150, 1, side, side)
    data = build(images)
    whole, rng = data.read_bytes(), np.random.default_rng(side)
    expected = numbered(datum_bytes(image, i % 10) for i, image in enumerate(images))
    trials, found = int(os.environ.get("CAFFEDB_EXAMPLES", 400 if FULL else 100)), 0
    for trial in range(trials):
        if trial % 8 == 0:
            data.write_bytes(whole[: rng.integers(len(whole))])
            with pytest.raises(caffedb.DataError):
                caffedb.Reader("db")
            assert not caffedb.verify("db").ok
            continue
        # Half the changes go to the start of a page, where the structure is.
        page = rng.integers(len(whole) // 4096)
        offset = page * 4096 + rng.integers(160 if trial % 2 else 4096)
        changed = bytearray(whole)
        changed[offset] ^= rng.integers(1, 256)
        data.write_bytes(changed)
        if caffedb.verify("db").ok:
            assert lmdb_items("db") == expected, offset  # By liblmdb, which shares no code with us.
        else:
            found += 1
    assert found > trials / 4


@pytest.mark.parametrize("bit", [0, 1, 24])
def test_a_changed_number_of_a_transaction_is_not_taken_for_a_commit(bit):
    """LMDB then takes its first header for the newer, and that has no records."""
    data = build(pixels(5, 1, 4, 4))
    content = bytearray(data.read_bytes())
    content[144 + bit // 8] ^= 1 << bit % 8
    data.write_bytes(content)
    assert not caffedb.verify("db").ok
    with pytest.raises(caffedb.DataError):
        caffedb.Reader("db")


@pytest.mark.parametrize("command", ["info", "verify"])
def test_unpadded_keys_are_warned_of_once(cli, command):
    write_lmdb("db", [(b"%d" % i, datum_bytes(IMAGE, 0)) for i in range(11)])
    assert cli(command, "db").err.count("'10' is read before '2'") == 1
