"""The recipe for photos, against Pillow's filter and torchvision's rules."""

import io
import json
import math
import os
import pickle
import random
import signal
import sys
import tracemalloc
from itertools import islice, product

import cv2
import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb.proto.annotated_datum_pb2 import AnnotatedDatum
from caffedb.proto.datum_pb2 import Datum

from photos import MEAN, STD, box_in, encoded, epoch, gap, ramp, textured, write
from support import assert_same, bgr, datum_bytes, lmdb_items, needs, numbered, pixels, write_lmdb


@pytest.mark.parametrize(
    ("storage", "frame", "side"),
    [
        *product(["JPEG", "PNG", "raw", "float"], [(60, 45), (150, 200)], [96]),
        ("JPEG", (901, 1203), 48),  # Only a JPEG is decoded at a reduced scale.
        *product(["PNG", "raw", "float"], [(301, 403)], [16]),
    ],
)
@pytest.mark.parametrize("how", ["bilinear", "bicubic"])
def test_a_random_box_is_scaled_as_pillow_would(storage, frame, side, how):
    rgb = textured(*frame)
    record = encoded(rgb, storage) if storage.isupper() else bgr(rgb)
    picture = Image.open(io.BytesIO(record)) if storage.isupper() else Image.fromarray(rgb)
    record = record.astype("f4") if storage == "float" else record
    settings = {"train": True, "crop_size": side, "crop_area": (0.02, 1), "mirror": True}
    write("one", [record], channel_order="bgr")
    write("ramp", [ramp(*frame)])
    actual = epoch(
        caffedb.Reader(["one"] * 12),
        caffedb.Transform(**settings, channel_order="rgb", interpolation=how),
    )
    boxes = map(box_in, epoch(caffedb.Reader(["ramp"] * 12), caffedb.Transform(**settings)))
    for image, (box, is_mirrored) in zip(actual, boxes, strict=True):
        expected = picture.crop(box).resize((side, side), Image.Resampling[how.upper()])
        assert gap(image[:, :, ::-1] if is_mirrored else image, expected) < 0.5, box


@pytest.mark.parametrize("frame", [(375, 500), (500, 333), (100, 131), (256, 256), (1500, 2101)])
def test_evaluation_is_resize_and_centre_crop(frame):
    file = encoded(textured(*frame))
    height, width = (int(256 * side / min(frame)) for side in frame)
    top, left = round((height - 224) / 2), round((width - 224) / 2)
    resized = Image.open(io.BytesIO(file)).resize((width, height), Image.Resampling.BILINEAR)
    db = write("db", [file])
    [actual] = epoch(db, caffedb.Transform.imagenet(train=False))
    levels = (actual * STD[:, None, None] + MEAN[:, None, None]) * 255
    assert gap(levels, resized.crop((left, top, left + 224, top + 224))) < 0.5
    [whole] = epoch(db, caffedb.Transform(train=False, resize=256, channel_order="rgb"))
    assert gap(whole, resized) < 0.5


def torchvision_box(height, width, rng):
    """The rule that RandomResizedCrop documents."""
    for _ in range(10):
        area = height * width * rng.uniform(0.08, 1)
        aspect = math.exp(rng.uniform(math.log(3 / 4), math.log(4 / 3)))
        w, h = round(math.sqrt(area * aspect)), round(math.sqrt(area / aspect))
        if 0 < w <= width and 0 < h <= height:
            left, top = rng.randint(0, width - w), rng.randint(0, height - h)
            return left, top, left + w, top + h
    w, h = min(width, round(height * 4 / 3)), min(height, round(width * 4 / 3))
    return (width - w) // 2, (height - h) // 2, (width - w) // 2 + w, (height - h) // 2 + h


@pytest.mark.parametrize("frame", [(48, 64), (20, 120)])
def test_boxes_have_torchvisions_distribution(frame):
    count, rng = 1500, random.Random(0)
    transform = caffedb.Transform(train=True, crop_size=32, crop_area=(0.08, 1), mirror=True)
    found = list(map(box_in, epoch(write("db", [ramp(*frame)] * count), transform)))
    assert 0.45 < np.mean([is_mirrored for _, is_mirrored in found]) < 0.55

    def measures(boxes):
        left, top, right, bottom = np.transpose(boxes)
        return left, top, (right - left) * (bottom - top), (right - left) / (bottom - top)

    expected = measures([torchvision_box(*frame, rng) for _ in range(10 * count)])
    for ours, theirs in zip(measures([box for box, _ in found]), expected, strict=True):
        shares = [np.searchsorted(np.sort(x), theirs, "right") / len(x) for x in (ours, theirs)]
        assert np.abs(shares[0] - shares[1]).max() < 0.05  # Kolmogorov and Smirnov, at 0.2%.


def test_resize_then_a_random_crop():
    transform = caffedb.Transform(train=True, resize=32, crop_size=24)
    boxes = {box_in(image)[0] for image in transform(np.stack([ramp(64, 68)] * 1500), rng=0)}
    assert boxes == {(x, y, x + 48, y + 48) for x in range(0, 21, 2) for y in range(0, 17, 2)}


@pytest.mark.parametrize("scaling", [{}, {"resize": 16}])
@pytest.mark.parametrize("served", [None, "rgb"])
def test_three_channels_in_the_asked_order_whatever_is_stored(scaling, served):
    rgb, gray = pixels(16, 16, 3), pixels(16, 16, seed=1)
    deep = bytes(cv2.imencode(".png", rgb[..., ::-1].astype("u2") * 257)[1])
    colour = [bgr(rgb)] * 20 + [encoded(rgb, "PNG"), encoded(np.dstack([rgb, gray]), "PNG"), deep]
    with pytest.warns(caffedb.DataWarning, match="16-bit PNG"):
        write("bgr", [*colour, gray, encoded(gray, "PNG")], channel_order="bgr")
    expected = np.float32([rgb.transpose(2, 0, 1)] * 23 + [[gray] * 3] * 2)
    for order, step in (("rgb", 1), ("bgr", -1)):
        transform = caffedb.Transform(train=False, channel_order=order, **scaling)
        db = caffedb.Reader("bgr", channel_order=served)
        assert_same(epoch(db, transform), expected[:, ::step])
        assert_same(epoch(write("gray", [gray] * 20), transform)[0], expected[-1])
        assert_same(transform(bgr(rgb)), bgr(rgb).astype("f4"))


@pytest.fixture
def mixed():
    photos = [textured(30 + i, 70 - i, seed=i) for i in range(37)]
    return write("db", [encoded(p[..., 0] if i % 5 == 0 else p) for i, p in enumerate(photos)])


def test_results_depend_on_seed_epoch_and_position_alone(mixed):
    transform = caffedb.Transform.imagenet(True, crop_size=16)
    usual = epoch(mixed, transform, shuffle=True, workers=0)
    assert_same(epoch(mixed, transform, 5, shuffle=True, workers=7), usual)
    assert_same(epoch(mixed, pickle.loads(pickle.dumps(transform)), shuffle=True), usual)
    assert_same(epoch(mixed, transform, shuffle=True, rank=1, world_size=2), usual[1::2])
    first, second = (mixed.batches(8, shuffle=True, seed=0, transform=transform) for _ in range(2))
    list(islice(first, 2))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert_same(np.concatenate([images for images, _ in second]), usual[16:])
    other = caffedb.Transform(train=True, crop_size=16, crop_area=(0.5, 1), mirror=True)
    with pytest.raises(caffedb.DataError, match="different transform"):
        mixed.batches(8, shuffle=True, transform=other).load_state_dict(first.state_dict())


@pytest.mark.parametrize("workers", [0, 4])
@pytest.mark.parametrize("frame", [(40, 40), (400, 400)])
def test_a_damaged_record_is_named_in_its_turn(workers, frame):
    file = encoded(textured(*frame))
    write("one", [file])
    good = lmdb_items("one")[0][1]
    cut = good.replace(file, file[: len(file) * 3 // 4].ljust(len(file), b"\xff")[:-1] + b"\xd9")
    db = caffedb.Reader(write_lmdb("db", numbered([good] * 21 + [cut, cut] + [good] * 9)))
    seen, transform = [], caffedb.Transform.imagenet(True, crop_size=8)
    with pytest.raises(caffedb.DataError, match="key '00000021'"):
        seen.extend(db.batches(4, transform=transform, workers=workers))
    assert len(seen) == 5


def test_memory_does_not_grow_with_the_threads():
    db = write("db", [encoded(np.zeros((512, 512, 3), "u1"))] * 400)
    batch_bytes, transform = 48 * 3 * 512 * 512 * 4, caffedb.Transform(train=False)
    epoch(db[:1], transform)  # Numba's own memory is not counted.
    tracemalloc.start()
    for _ in db.batches(48, transform=transform, workers=12):
        pass
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3.5 * batch_bytes  # The loop's, the next, and the start of the one after it.


def test_a_short_last_batch_takes_no_more_memory():
    images = np.random.default_rng(0).integers(0, 256, (56, 3, 128, 128), np.uint8)
    db, transform = write("db", images), caffedb.Transform(train=False)
    batch_bytes = 16 * 3 * 128 * 128 * 4
    epoch(db[:1], transform)
    batches = iter(db.batches(16, transform=transform, workers=0))
    for _ in range(3):
        next(batches)
    tracemalloc.start()
    last = next(batches).images
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < batch_bytes / 4  # Its own memory would be half a batch.
    np.testing.assert_array_equal(last, images[48:])


def test_large_images_are_decoded_a_few_at_a_time():
    db = write("db", [encoded(np.zeros((1000, 1000, 3), "u1"), "PNG")] * 32)
    epoch(db[:1], caffedb.Transform.imagenet(True, crop_size=8))
    tracemalloc.start()
    epoch(db, caffedb.Transform.imagenet(True, crop_size=8), workers=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 5 * 3_000_000


def test_the_channel_order_changes_no_value():
    db = write("db", [encoded(textured(60, 80 + seed, seed)) for seed in range(40)])
    for side in (20, 30, 43):
        rgb, as_bgr = (
            caffedb.Transform(train=False, resize=side, channel_order=order)
            for order in ("rgb", "bgr")
        )
        pairs = zip(db.batches(1, transform=rgb), db.batches(1, transform=as_bgr), strict=True)
        assert all((one.images == other.images[:, ::-1]).all() for one, other in pairs)


def test_batches_that_are_kept_are_never_written_again():
    images = pixels(48, 3, 128, 128)
    db = caffedb.Reader(write_lmdb("db", numbered(datum_bytes(image, 0) for image in images)))
    batches = db.batches(6, transform=caffedb.Transform(train=False), workers=2)
    kept = [batch.images[1:2, 0] if step % 2 else None for step, batch in enumerate(batches)]
    assert_same(np.concatenate(kept[1::2]), images[7::12, 0].astype("f4"))


def labels(batches):
    return [label for batch in batches for label in batch.labels.tolist()]


def test_a_state_brings_its_epoch_unless_one_was_given():
    db = write("db", pixels(20, 1, 2, 2))
    first = db.batches(8, shuffle=True, epoch=5)
    next(iter(first))
    for epoch_set, skipped in ((None, 8), (5, 8), (6, 0)):
        second = db.batches(8, shuffle=True)
        second.load_state_dict(first.state_dict())
        if epoch_set:
            second.set_epoch(epoch_set)
        order = np.random.RandomState([0, 0, epoch_set or 5, 0]).permutation(20)
        assert labels(second) == order[skipped:].tolist()
    with pytest.raises(caffedb.DataError, match="different epoch"):
        db.batches(8, shuffle=True, epoch=0).load_state_dict(first.state_dict())


@pytest.mark.parametrize("frame", [(1, 1), (1, 900), (70000, 2), (3, 5)])
@pytest.mark.parametrize("train", [False, True])
def test_any_size_gives_the_crop(frame, train):
    db = write("db", [np.full((3, *frame), 51, "u1")] * 4, channel_order="rgb")
    expected = np.broadcast_to(((0.2 - MEAN) / STD)[:, None, None], (4, 3, 32, 32))
    actual = epoch(db, caffedb.Transform.imagenet(train, 32))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@needs("fork")
def test_a_forked_child_loads_after_opencv_has_used_its_pool(mixed):
    cv2.GaussianBlur(pixels(900, 900), (9, 9), 2)
    if not (child := os.fork()):
        signal.alarm(20)
        os._exit(len(epoch(mixed, caffedb.Transform.imagenet(True, crop_size=8), workers=2)) != 37)
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.parametrize("decode", ["native", "color"])
def test_alpha_does_not_decide_whether_an_image_is_turned(decode):
    rgb, exif, files = pixels(6, 6, 3), Image.Exif(), [io.BytesIO(), io.BytesIO()]
    exif[0x0112] = 6
    for mode, file in zip(("RGB", "RGBA"), files, strict=True):
        Image.fromarray(rgb).convert(mode).save(file, "PNG", exif=exif)
    write("db", [file.getvalue() for file in files])
    as_rgb = caffedb.Transform(train=False, channel_order="rgb", dtype="uint8")
    expected = rgb if decode == "native" else np.rot90(rgb, -1)
    actual = epoch(caffedb.Reader("db", decode=decode), as_rgb)
    assert_same(actual, np.array([expected.transpose(2, 0, 1)] * 2))


def test_an_image_does_not_depend_on_its_neighbours_or_its_wrapping():
    """A large JPEG is decoded at a reduced scale, however it was found."""
    file, centre = encoded(textured(400, 420)), caffedb.Transform.imagenet(False, 16)
    [expected] = epoch(write("alone", [file]), centre)
    value = lmdb_items("alone")[0][1]
    wrapped = AnnotatedDatum(datum=Datum.FromString(value)).SerializeToString()
    bmp = Datum(data=encoded(textured(30, 20), "BMP"), encoded=True).SerializeToString()
    others = {"raw": datum_bytes(pixels(3, 90, 90), 0), "bmp": bmp, "ssd": wrapped, "same": value}
    exif, turned = Image.Exif(), io.BytesIO()
    exif[0x0112] = 6
    Image.fromarray(textured(400, 420)).save(turned, "JPEG", exif=exif)
    write("turned", [turned.getvalue(), file])
    assert_same(epoch(caffedb.Reader("turned", decode="color"), centre)[1], expected)
    for name, other in others.items():
        write_lmdb(name, numbered([other] * 30 + [value, wrapped]))
        db = caffedb.Reader(name, stored_order="bgr", boxes=False)
        assert_same(epoch(db, centre)[-2:], np.array([expected] * 2))
        assert_same(epoch(db[:31], centre)[-1], expected)
        assert_same(epoch(db[29:31], centre)[-1], expected)


def test_photos_that_reduce_to_one_size_keep_their_own_results():
    db = write("db", [encoded(textured(500, 999)), encoded(textured(499, 1000))])
    with pytest.raises(caffedb.DataError, match=r"is 3x32x63, and .* is 3x32x64"):
        epoch(db, caffedb.Transform(train=False, resize=32), workers=0)


def test_a_whole_batch_of_files_gives_each_its_label_and_its_size():
    labels = [0, 1, 127, 128, -1, 2**31 - 1, -(2**31), 70000] * 4
    sizes = [(1 + number % 3 * 70, 2 + number % 5 * 40) for number in range(32)]
    files = [encoded(textured(*size), "PNG" if size[0] == 1 else "JPEG") for size in sizes]
    values = [Datum(data=file, encoded=True) for file in files]
    for datum, label in zip(values[1:], labels[1:], strict=True):
        datum.label = label
    db = caffedb.Reader(write_lmdb("db", numbered(datum.SerializeToString() for datum in values)))
    scaling = caffedb.Transform(train=False, resize=(9, 9))
    [(images, found)] = db.batches(32, transform=scaling)
    assert found.tolist() == labels
    assert_same(images, epoch(db, scaling, 1))


def test_an_epoch_of_small_jpegs_makes_few_calls_for_each():
    """Python that runs for each image caps every core. Calls are counted, since times vary."""
    db, calls = write("db", [encoded(textured(32, 32))] * 512), []
    epoch(
        db[:1], caffedb.Transform.imagenet(True, crop_size=28)
    )  # Loading the kernel is not counted.
    batches = db.batches(128, transform=caffedb.Transform.imagenet(True, crop_size=28), workers=0)
    sys.setprofile(lambda frame, event, _: calls.append(event == "call"))
    try:
        assert sum(len(labels) for _, labels in batches) == 512
    finally:
        sys.setprofile(None)
    assert sum(calls) < 3 * 512
