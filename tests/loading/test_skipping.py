"""Positions in batches, and leaving damaged records out of them."""

import io
import pickle
import warnings
from pathlib import Path

import lmdb
import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb import Transform
from caffedb.proto.datum_pb2 import Datum

from photos import encoded, epoch, textured, write
from support import assert_same, datum_bytes, needs, numbered, pixels, write_lmdb

RAW = [datum_bytes(image, label) for label, image in enumerate(pixels(40, 3, 12, 12))]
FILES = [encoded(textured(12, 12, seed)) for seed in range(40)]
JPEGS = [Datum(data=f, label=i, encoded=True).SerializeToString() for i, f in enumerate(FILES)]
MASKS = [datum_bytes(mask, 0) for mask in pixels(40, 1, 12, 12, seed=1)]
DAMAGE = {
    0: b"junk",
    9: Datum(data=FILES[0][:-40], encoded=True).SerializeToString(),
    10: Datum(channels=3, height=12, width=12, data=b"few").SerializeToString(),
    39: Datum(data=FILES[0][:30], encoded=True).SerializeToString(),
}
TRANSFORMS = {
    "none": None,
    "cut": Transform(train=True, crop_size=9, mirror=True, channels_last=True),
    "scaled": Transform(train=True, crop_size=9, crop_area=(0.2, 1), augment=lambda x, _: ~x),
}


def damaged(path, values, damage):
    return write_lmdb(path, numbered(damage.get(i, value) for i, value in enumerate(values)))


def test_positions_are_those_in_the_reader():
    db = write("db", pixels(40, 1, 2, 2))[5:][::-2]
    batches = db.batches(4, shuffle=True, positions=True, rank=3, world_size=4, even="pad")
    seen = [pickle.loads(pickle.dumps(batch)) for batch in batches]
    order = np.random.RandomState([0, 0, 0, 0]).permutation(18).astype(np.int64)
    assert_same(np.concatenate([batch.positions for batch in seen]), order[[3, 7, 11, 15, 1]])
    for images, labels, positions in seen:
        assert_same(images, db.read(positions).images)
        assert_same(labels, 39 - 2 * positions)


@pytest.mark.parametrize("values", [RAW, JPEGS], ids=["raw", "JPEG"])
@pytest.mark.parametrize("transform", TRANSFORMS.values(), ids=TRANSFORMS)
@pytest.mark.parametrize("has_masks", [False, True])
@pytest.mark.parametrize("workers", [0, 3])
def test_the_other_records_are_as_they_would_have_been(values, transform, has_masks, workers):
    def batches(name, damage, damage_to_masks, **options):
        masks = damaged(f"{name} masks", MASKS, damage_to_masks) if has_masks else None
        db = caffedb.Reader(damaged(name, values, damage), targets=masks)
        return db.batches(16, shuffle=True, transform=transform, positions=True, **options)

    whole = batches("whole", {}, {})
    skipping = batches("db", DAMAGE, {9: b"junk", 20: b"junk"}, skip_bad=True, workers=workers)
    lost = [*DAMAGE, 20] if has_masks else [*DAMAGE]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for number in range(2):
            whole.set_epoch(number)
            skipping.set_epoch(number)
            for actual, expected in zip(skipping, whole, strict=True):
                for ours, theirs in zip(actual, expected, strict=True):
                    assert_same(ours, theirs[~np.isin(expected.positions, lost)])
                assert actual.images.strides[1:] == expected.images.strides[1:]
    assert sorted(int(str(warning.message).split("'")[1]) for warning in caught) == sorted(lost)
    assert {warning.filename for warning in caught} == {__file__}


def test_a_batch_without_a_good_record_is_an_error_in_its_turn():
    db, seen = caffedb.Reader(damaged("db", JPEGS, dict.fromkeys([6, 7], b"junk"))), []
    with pytest.raises(caffedb.DataError, match=r"no good record: db, key '00000006'"):
        seen.extend(db.batches(2, skip_bad=True))
    assert len(seen) == 3


def test_a_damaged_first_mask_does_not_change_what_the_others_are():
    db = caffedb.Reader(damaged("db", RAW, {}), targets=damaged("masks", MASKS, {0: b"junk"}))
    with pytest.warns(caffedb.DataWarning, match="00000000"):
        [(_, masks)] = db.batches(40, skip_bad=True, transform=Transform(train=False, padding=1))
    assert (db.target_kind, set(masks[:, 0].ravel())) == ("mask", {255})


@pytest.mark.parametrize("is_damaged", [False, True])
@needs("resizing a mapped file, as a second writer does")
def test_a_write_in_the_middle_of_a_batch_is_noticed(is_damaged):
    def write_to_it(image, _):
        with lmdb.open("db") as env, env.begin(write=True) as transaction:
            transaction.put(b"00000000", b"junk")
        return image

    large = Datum(data=encoded(np.zeros((900, 900, 3), "u1")), encoded=True).SerializeToString()
    db = caffedb.Reader(damaged("db", [large] * 2, {1: DAMAGE[9]} if is_damaged else {}))
    with pytest.raises(caffedb.DataError, match="something wrote"):
        epoch(db, Transform(train=True, augment=write_to_it), workers=0)


def test_a_run_that_met_damage_resumes_past_it():
    db = caffedb.Reader(damaged("db", JPEGS, {33: b"junk"}))
    first, second = db.batches(8), db.batches(8, skip_bad=True, positions=True)
    with pytest.raises(caffedb.DataError, match="00000033"):
        list(first)
    second.load_state_dict(first.state_dict())
    with pytest.warns(caffedb.DataWarning, match=r"00000033.*skipping"):
        assert [batch.positions.tolist() for batch in second] == [[32, *range(34, 40)]]


def test_only_damage_is_skipped():
    db = write("db", [pixels(3, 9, 9), pixels(3, 4, 4)])
    with pytest.raises(caffedb.DataError, match=r"00000001.*crop_size of 8"):
        epoch(db, Transform(train=True, crop_size=8), skip_bad=True)
    with pytest.raises(caffedb.DataError, match="different shapes"):
        epoch(db, None, skip_bad=True)


@needs("resizing a mapped file, as a second writer does")
def test_a_write_to_the_database_is_not_skipped():
    loop = iter(caffedb.Reader(damaged("live", JPEGS, {})).batches(8, skip_bad=True, workers=0))
    next(loop)
    with lmdb.open("live") as env, env.begin(write=True) as transaction:
        transaction.put(b"00000009", b"junk")
    with pytest.raises(caffedb.DataError, match="something wrote"):
        next(loop)


@pytest.mark.parametrize("records", [pixels(40, 3, 12, 12), FILES], ids=["raw", "JPEG"])
def test_a_record_that_fails_its_checksum_is_never_transformed(records):
    write("db", records).close()
    file, stored = Path("db/data.mdb"), bytes(records[20])
    file.write_bytes(file.read_bytes().replace(stored, stored[:15] + b"?" + stored[16:]))
    calls = []
    counting = Transform(train=True, augment=lambda image, _: calls.append(1) or image)
    with pytest.warns(caffedb.DataWarning, match="'00000020'.*checksum"):
        assert len(epoch(caffedb.Reader("db"), counting, skip_bad=True)) == len(calls) == 39


def test_a_progressive_jpeg_that_lacks_its_last_scans_is_refused():
    stream = io.BytesIO()
    Image.fromarray(textured(24, 24)).save(stream, "JPEG", progressive=True)
    cut = stream.getvalue().rpartition(b"\xff\xda")[0] + b"\xff\xd9"
    db = caffedb.Reader(
        damaged("db", JPEGS, {5: Datum(data=cut, encoded=True).SerializeToString()})
    )
    with pytest.raises(caffedb.DataError, match=r"'00000005'.*cut short"):
        epoch(db, TRANSFORMS["cut"])
