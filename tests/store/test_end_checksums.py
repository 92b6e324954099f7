"""The label, key and shape of a large record are checked, though its pixels are not read."""

import json
import os
import time
from pathlib import Path

import numpy as np
import pytest
import xxhash

import caffedb

from support import datum_bytes, lmdb_items, pixels

LARGE = 1, 128, 130


def write(images):
    with caffedb.Writer("db") as out:
        for image in images:
            out.write(image, 77)


def overwrite(old, new):
    file = Path("db/data.mdb")
    assert len(old) == len(new)
    assert old in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(old, new))


def assert_refused(cli, key, command="ls"):
    cli.refuses(command, "db", saying=[key, "checksum"])
    with pytest.raises(caffedb.DataError, match=f"{key}.*checksum"):
        _ = caffedb.Reader("db").labels


@pytest.mark.parametrize(("count", "position"), [(4, 1), (12, 11), (1040, 1030)])
@pytest.mark.parametrize("dtype", ["u1", "f4"])
def test_a_damaged_label_is_refused_and_the_others_are_given(cli, count, position, dtype):
    images = pixels(count, *(LARGE if dtype == "u1" else (1, 58, 58))).astype(dtype)
    write(images)
    overwrite(datum_bytes(images[position], 77), datum_bytes(images[position], 5))
    assert_refused(cli, f"{position:08d}", "info")
    assert caffedb.Reader("db")[:position].labels.tolist() == [77] * position


def test_a_damaged_shape_is_refused(cli):
    write(images := pixels(12, *LARGE))
    overwrite(datum_bytes(images[3], 77), datum_bytes(images[3].reshape(1, 130, 128), 77))
    assert_refused(cli, "00000003")


def test_a_damaged_key_is_refused(cli):
    write(pixels(12, *LARGE))
    overwrite(b"00000001", b"0000000!")
    assert_refused(cli, "0000000!")


def test_a_small_record_among_large_ones_is_checked(cli):
    write([*pixels(12, 1, 200, 200), small := pixels(1, 8, 8)])
    overwrite(datum_bytes(small, 77), datum_bytes(small, 5))
    assert_refused(cli, "00000012")


def test_the_checksums_are_as_documented():
    write([pixels(1, 8, 8), *pixels(1030, *LARGE)])
    ends = [key + value[:64] + value[-32:] for key, value in lmdb_items("db")]
    expected = [xxhash.xxh3_64_hexdigest(b"".join(block)) for block in (ends[1:1024], ends[1024:])]
    assert json.loads(Path("db/caffedb.json").read_text())["end_checksums"] == expected


@pytest.mark.parametrize("recorded", [None, ["0" * 16]])
def test_sound_records_are_given_whatever_the_sidecar_has(recorded):
    write(pixels(12, *LARGE))
    fields = json.loads(Path("db/caffedb.json").read_text())
    del fields["end_checksums"]
    Path("db/caffedb.json").write_text(
        json.dumps(fields | {"end_checksums": recorded} if recorded else fields)
    )
    assert caffedb.Reader("db").labels.tolist() == [77] * 12


def test_the_pixels_are_not_read():
    write(images := pixels(12, *LARGE))
    middle = images[5, 0, 60].tobytes()
    overwrite(middle, bytes(len(middle)))
    assert np.array_equal(caffedb.Reader("db").labels, [77] * 12)


def test_a_copy_has_them_too(cli):
    with caffedb.Writer("old") as out:
        out.write_batch(images := pixels(12, *LARGE), [77] * 12)
    cli("copy", "old", "db")
    overwrite(datum_bytes(images[7], 77), datum_bytes(images[7], 5))
    assert_refused(cli, "00000007")


def test_the_ends_are_checked_again_when_the_file_is_written_over():
    write(images := pixels(12, *LARGE))
    os.utime(file := Path("db/data.mdb"), (1, 1))
    db = caffedb.Reader("db")
    assert db[:].labels.tolist() == [77] * 12
    offset = file.read_bytes().index(datum_bytes(images[3], 77))
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(datum_bytes(images[3], 5))
    time.sleep(0.01)  # A Reader looks at the file's time at most once in a millisecond.
    with pytest.raises(caffedb.DataError, match=r"00000003.*checksum"):
        _ = db[:].labels


@pytest.mark.parametrize("commands", [["db new --shards 2"], ["db new", "db new --append"]])
def test_shards_and_appends_have_the_checksums_of_their_own_records(cli, commands):
    write(pixels(6, *LARGE))
    for command in commands:
        cli("copy", *command.split())
    for folder in sorted(Path("new").glob("part-*")) or [Path("new")]:
        ends = b"".join(key + value[:64] + value[-32:] for key, value in lmdb_items(folder))
        recorded = json.loads((folder / "caffedb.json").read_text())["end_checksums"]
        assert recorded == [xxhash.xxh3_64_hexdigest(ends)]
