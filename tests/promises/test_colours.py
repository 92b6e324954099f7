"""The order of the colours is known, or it is asked for."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from promises.slips import grays, images_of, refused, refused_in_python, run, write

import caffedb
from caffedb import Reader, Transform
from caffedb.proto.datum_pb2 import Datum
from caffedb.sources import database

import nets
from support import assert_same, datum_bytes, pixels, require_module, save_image, write_lmdb

ORANGE, AZURE = (200, 100, 10), (10, 100, 200)
RGB = np.uint8(ORANGE)[:, None, None] + pixels(6, 3, 8, 8) % 8
BGR = RGB[:, ::-1]
FLAT = np.tile(np.uint8(ORANGE)[:, None, None], (6, 1, 8, 8))
IN_ORDER = {"rgb": RGB, "bgr": BGR}


@pytest.fixture
def unknown(cli):
    """`db`, of RGB arrays that were stored without an order."""
    np.savez("in.npz", images=RGB, labels=np.arange(6) % 3)
    run(cli, "build arrays in.npz db --layout chw")


def picture(path):
    with Image.open(path) as image:
        return np.array(image.convert("RGB"))


def exported(folder="out"):
    return np.stack([picture(p) for p in sorted(Path(folder).rglob("*.png"))]).transpose(0, 3, 1, 2)


def is_orange(drawn):
    colours = {tuple(colour) for colour in np.array(drawn).reshape(-1, 3).tolist()}
    return ORANGE in colours and AZURE not in colours


def first_batch(db, transform):
    return next(iter(db.batches(len(db), transform=transform)))


def as_gray():
    return np.tensordot([0.299, 0.587, 0.114], RGB, (0, 1))[:, None]


# What is not recorded is asked for.


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ("export db out", exported),
        ("copy db new --encode png", lambda: images_of("new", channel_order="rgb")),
        ("copy db new --channel-order bgr", lambda: images_of("new")[:, ::-1]),
        ("copy db new --channel-order rgb", lambda: images_of("new")),
    ],
)
@pytest.mark.parametrize("order", IN_ORDER)
def test_a_command_that_needs_the_order_asks_for_it(cli, unknown, command, result, order):
    refused(cli, command, "--stored-order")
    assert "Warning" not in run(cli, f"{command} --stored-order {order}").err
    assert_same(result(), IN_ORDER[order])


@pytest.mark.parametrize(
    "command", ["export db out.tar", "export db out --by-class", "copy db new --encode jpg"]
)
def test_no_image_file_is_made_of_colours_in_an_unknown_order(cli, unknown, command):
    refused(cli, command, "--stored-order")
    run(cli, f"{command} --stored-order rgb")


def test_gray_is_not_made_of_colours_in_an_unknown_order(cli, unknown):
    refused(cli, "copy db new --gray", "--stored-order")
    run(cli, "copy db new --gray --stored-order rgb")
    np.testing.assert_allclose(images_of("new"), as_gray(), atol=1.01)  # PNG's gray is cut.


@pytest.mark.parametrize("option", ["--stored-order", "--channel-order"])
def test_show_and_export_take_the_order_under_either_name(cli, option):
    write("db", FLAT)
    refused(cli, "show db", "--stored-order")
    run(cli, f"show db {option} rgb")
    assert is_orange(picture("grid.png"))
    run(cli, f"export db out {option} rgb")
    assert_same(exported(), FLAT)


def test_photos_are_not_appended_to_colours_in_an_unknown_order(cli, unknown):
    save_image("root/0.png", RGB[0].transpose(1, 2, 0))
    Path("list.txt").write_text("0.png 1\n")
    refused(cli, "build images root db --list list.txt --append", "--stored-order")
    run(cli, "copy db known --stored-order rgb")
    run(cli, "build images root known --list list.txt --append --channel-order rgb")
    assert_same(images_of("known", channel_order="rgb"), RGB[[*range(6), 0]])


@pytest.mark.parametrize(
    "command",
    ["copy db known new", "copy known db new", "copy db known --append", "duplicates db known"],
)
def test_an_unknown_order_is_not_joined_or_compared_with_a_known_one(cli, unknown, command):
    write("known", RGB, channel_order="rgb")
    refused(cli, command, "--stored-order")
    lines = run(cli, f"{command} --stored-order rgb").out.splitlines()
    if command.startswith("duplicates"):
        assert len(lines) == 6
    else:
        joined = images_of("new" if "new" in command else "known", channel_order="bgr")
        assert_same(joined, np.concatenate([BGR, BGR]))


def as_pil(db):
    require_module("torch")
    dataset = require_module("caffedb.torch").Dataset(db, pil=True)
    return np.stack([np.array(dataset[n][0]) for n in range(6)]).transpose(0, 3, 1, 2)


def copied(source):
    caffedb.build(source, "new")
    return images_of("new", channel_order="rgb")


def joined(**order):
    return images_of(["db", "known"], channel_order="rgb", **order)[:6]


IN_PYTHON = {
    "Reader": lambda **order: images_of("db", channel_order="rgb", **order),
    "Reader to BGR": lambda **order: images_of("db", channel_order="bgr", **order)[:, ::-1],
    "several paths": joined,
    "Transform": lambda **order: (
        first_batch(Reader("db", **order), Transform(train=False, channel_order="rgb")).images
    ),
    "pil": lambda **order: as_pil(Reader("db", **order)),
    "export": lambda **order: caffedb.export("db", "out", **order) and exported(),
    "export a Reader": lambda **order: caffedb.export(Reader("db", **order), "out") and exported(),
    "encode": lambda **order: copied(database("db", encode="png", **order)),
    "convert": lambda **order: copied(database("db", channel_order="bgr", **order)),
}


@pytest.mark.parametrize("route", IN_PYTHON)
def test_python_asks_for_the_order_too(unknown, route):
    write("known", RGB, channel_order="rgb")
    refused_in_python(IN_PYTHON[route], "stored.order")
    assert np.array_equal(IN_PYTHON[route](stored_order="rgb"), RGB)


def test_grid_and_duplicates_ask_for_the_order():
    write("db", FLAT)
    write("known", FLAT[:1, ::-1], channel_order="bgr")
    refused_in_python(lambda: caffedb.grid("db"), "channel_order=")
    refused_in_python(lambda: caffedb.duplicates("db", "known"), "stored.order")
    assert is_orange(caffedb.grid(Reader("db", stored_order="rgb")))
    assert caffedb.duplicates("db", "known", stored_order="rgb").tolist() == [0] * 6


def test_imagenets_transform_asks_for_the_order(cli):
    np.savez("in.npz", images=FLAT, labels=np.arange(6))
    run(cli, "build arrays in.npz db --layout chw")
    transform = Transform.imagenet(train=False, crop_size=8)
    refused_in_python(lambda: first_batch(Reader("db"), transform), "stored.order")
    run(cli, "build arrays in.npz stated --layout chw --channel-order rgb")
    expected = (np.divide(ORANGE, 255) - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    for db in (Reader("db", stored_order="rgb"), Reader("stated")):
        np.testing.assert_allclose(first_batch(db, transform).images[0, :, 4, 4], expected, 1e-4)


def test_copies_and_splits_record_the_order_that_they_are_told(cli, unknown):
    run(cli, "copy db new --stored-order rgb")
    run(cli, "split db a b --val-fraction 0.5 --stored-order rgb")
    caffedb.split("db", "c", "d", val_fraction=0.5, stored_order="rgb")
    caffedb.build(database(Reader("db", stored_order="rgb")[:2]), "e")
    assert {Reader(path).channel_order for path in ["new", *"abcde"]} == {"rgb"}
    assert_same(images_of("new"), RGB)


@pytest.mark.parametrize(
    "command", ["copy db new", "export db out", "split db a b", "show db", "duplicates db"]
)
def test_a_stored_order_cannot_contradict_the_recorded_one(cli, command):
    write("db", BGR, channel_order="bgr")
    cli.refuses(*command.split(), "--stored-order", "rgb", saying=["db"], status=2)
    run(cli, f"{command} --stored-order bgr")
    refused_in_python(lambda: Reader("db", stored_order="rgb"), kind=caffedb.UsageError)


def test_what_needs_no_order_does_not_ask_for_one(cli, unknown):
    write("gray", grays())
    for command in [
        *("copy db new --shuffle --height 4 --width 4", "copy db db twice", "duplicates db twice"),
        *("split db a b", "mean db mean.npy", "export db out.npz", "info db", "ls db"),
        *("export gray out", "show gray", "copy gray files --encode png"),
    ]:
        assert "order" not in run(cli, command).err
    assert {Reader(path).channel_order for path in ("db", "new", "twice", "a")} == {None}
    assert np.array_equal(first_batch(Reader("db"), Transform(train=False)).images, RGB)


def test_info_guesses_no_order(cli, unknown):
    assert caffedb.info("db").channel_order is None
    assert "bgr" not in run(cli, "info db").out.lower()


@pytest.mark.parametrize("command", ["show mean.binaryproto -o", "export mean.binaryproto"])
def test_a_colour_mean_is_drawn_only_in_a_stated_order(cli, command):
    caffedb.save_mean("mean.binaryproto", FLAT[0].astype("f4"))
    refused(cli, f"{command} mean.png", "-order")
    run(cli, f"{command} mean.png --channel-order rgb")
    red, green, blue = picture("mean.png").mean(axis=(0, 1))
    assert red > green > blue


def test_colour_arrays_are_drawn_only_in_a_stated_order():
    refused_in_python(lambda: caffedb.grid(FLAT), "channel.order")
    assert is_orange(caffedb.grid(FLAT, channel_order="rgb"))


# What Caffe's tools wrote is known.

LARGE = np.kron(RGB, np.ones((4, 4), "u1"))


def as_file(rgb):
    content = save_image("0.png", rgb.transpose(1, 2, 0)).read_bytes()
    return Datum(data=content, label=0, encoded=True).SerializeToString()


@pytest.mark.parametrize(
    ("key", "value", "order"),
    [
        ("{0:08}_{0}.png", lambda rgb: datum_bytes(rgb[::-1], 0, encoded=False), "bgr"),
        ("{0:08}_{0}.png", as_file, "bgr"),
        ("{0:05}", lambda rgb: datum_bytes(rgb, 0), "rgb"),
    ],
    ids=["convert_imageset", "convert_imageset --encoded", "convert_cifar_data"],
)
def test_the_order_of_caffes_tools_is_known_without_a_warning(cli, key, value, order):
    write_lmdb("db", [(key.format(n).encode(), value(rgb)) for n, rgb in enumerate(LARGE)])
    assert Reader("db").channel_order == caffedb.info("db").channel_order == order
    assert_same(images_of("db", channel_order="rgb"), LARGE)
    for command in ("export db out", "show db", "copy db new", "copy db gray --gray"):
        assert "Warning" not in run(cli, command).err
    assert_same(exported(), LARGE)
    assert Reader("new").channel_order == order


@pytest.mark.parametrize(
    ("key", "images", "fields"),
    [
        ("{0:08}_{0}.png", LARGE, {}),
        ("{0:08}", LARGE, {"encoded": False}),
        ("{0:08}", LARGE, {}),
        ("{0:05}", RGB, {}),
    ],
    ids=["no field", "no names", "not CIFAR's keys", "not CIFAR's shape"],
)
def test_the_order_of_any_other_program_is_not_guessed(cli, key, images, fields):
    values = [datum_bytes(image, 0, **fields) for image in images]
    write_lmdb("db", [(key.format(n).encode(), value) for n, value in enumerate(values)])
    assert Reader("db").channel_order is None
    refused(cli, "export db out", "--stored-order")
    run(cli, "export db out --stored-order rgb")
    assert_same(exported(), images)


# Targets and means are converted with their images.

TO_RGB = {"train": False, "channel_order": "rgb"}


@pytest.mark.parametrize(
    "read",
    [
        lambda: Reader("db", channel_order="rgb", targets="colour").read(),
        lambda: Reader("db", channel_order="rgb", targets=Reader("colour")).read(),
        lambda: first_batch(Reader("db", channel_order="rgb", targets="colour"), None),
        lambda: first_batch(Reader("db", targets="colour"), Transform(**TO_RGB)),
        lambda: first_batch(
            Reader("db", channel_order="rgb", targets="colour"), Transform(**TO_RGB)
        ),
        lambda: [*zip(*Reader("db", channel_order="rgb", targets="colour"), strict=True)][1:],
    ],
    ids=["read", "a plain Reader", "batches", "Transform", "both", "records"],
)
@pytest.mark.parametrize("order", IN_ORDER)
def test_colour_targets_are_converted_with_their_images(read, order):
    write("db", BGR, channel_order="bgr")
    write("colour", IN_ORDER[order] // 2, channel_order=order)
    images, targets = read()
    assert np.array_equal(images, RGB)
    assert np.array_equal(targets, RGB // 2)


def test_targets_that_ask_for_their_own_order_keep_it():
    write("db", BGR, channel_order="bgr")
    write("colour", BGR // 2, channel_order="bgr")
    batch = Reader("db", channel_order="rgb", targets=Reader("colour", channel_order="bgr")).read()
    assert_same(batch.images, RGB)
    assert np.array_equal(batch.labels, BGR // 2)


def test_a_vector_of_three_numbers_is_no_colour():
    vectors = np.arange(18, dtype="f4").reshape(6, 3)
    source = caffedb.sources.arrays(BGR, vectors, layout="chw", channel_order="bgr")
    caffedb.build(source, "db", labels_out="db_y")
    assert_same(Reader("db", channel_order="rgb", targets="db_y").read().labels, vectors)
    assert_same(first_batch(Reader("db", targets="db_y"), Transform(**TO_RGB)).labels, vectors)


@pytest.mark.parametrize("file", ["mean.binaryproto", "mean.npy"])
@pytest.mark.parametrize(("stored", "served"), [("bgr", "rgb"), ("rgb", "bgr")])
@pytest.mark.parametrize("by", ["Transform", "Reader", "both"])
def test_an_image_less_its_own_mean_file_is_zero_in_either_order(cli, file, stored, served, by):
    write("db", IN_ORDER[stored][:1], channel_order=stored)
    run(cli, f"mean db {file}")
    db = Reader("db", channel_order=None if by == "Transform" else served)
    order = None if by == "Reader" else served
    transform = Transform(train=True, mean=file, channel_order=order, crop_size=6, mirror=True)
    assert not first_batch(db, transform).images.any()


def test_a_dataset_converts_the_mean_file_too(cli):
    require_module("torch")
    write("db", BGR[:1], channel_order="bgr")
    run(cli, "mean db mean.binaryproto")
    transform = Transform(mean="mean.binaryproto", **TO_RGB)
    assert not require_module("caffedb.torch").Dataset("db", transform)[0][0].any()


@pytest.mark.parametrize("mean", ['mean_file: "mean.binaryproto"', "mean_value: [10, 100, 200]"])
def test_a_nets_mean_is_in_the_stored_order(cli, mean):
    write("db", FLAT[:, ::-1], channel_order="bgr")
    run(cli, "mean db mean.binaryproto")
    Path("net.prototxt").write_text(nets.data("db", mean) + nets.head())
    transform = Transform.from_prototxt("net.prototxt")
    for order in (None, "rgb"):
        assert not first_batch(Reader("db", channel_order=order), transform).images.any()


@pytest.mark.parametrize("mean", [ORANGE, FLAT[0].astype("f4")], ids=["numbers", "an image"])
def test_a_mean_that_is_an_array_is_in_the_order_that_is_served(mean):
    write("db", FLAT[:, ::-1], channel_order="bgr")
    assert not first_batch(Reader("db"), Transform(mean=mean, **TO_RGB)).images.any()


def test_a_transform_that_is_called_directly_cannot_know_its_mean_files_order():
    caffedb.save_mean("mean.binaryproto", BGR[0].astype("f4"))
    refused_in_python(lambda: Transform(mean="mean.binaryproto", **TO_RGB)(RGB[0]))
    assert not Transform(mean=caffedb.load_mean("mean.binaryproto")[::-1], **TO_RGB)(RGB[0]).any()


# What is said of one database is not said of another.


def as_convert_imageset(path, images):
    values = [datum_bytes(image, 0, encoded=False) for image in images]
    return write_lmdb(path, [(b"%08d_a.png" % n, value) for n, value in enumerate(values)])


def write_files(path):
    with caffedb.Writer(path) as out:
        for image in RGB[:4]:
            out.write_encoded(Path(save_image("one.png", image.transpose(1, 2, 0))).read_bytes())


@pytest.mark.parametrize("known", [lambda path: as_convert_imageset(path, BGR[:4]), write_files])
def test_a_stated_order_is_for_the_database_that_needs_it(cli, unknown, known):
    known("known")
    refused(cli, "duplicates db known", "db does not record", "--stored-order")
    assert "4 of 6 records" in run(cli, "duplicates db known --stored-order rgb").err
    for command in "copy db known both", "copy known db both", "copy db known --append":
        refused(cli, command, "db does not record", "--stored-order")
    refused(cli, "copy db known both --stored-order rgb", "db is RGB, but known is BGR")
    run(cli, "copy db converted --stored-order rgb --channel-order bgr")
    run(cli, "copy converted known both")
    assert_same(images_of("both", channel_order="rgb"), np.concatenate([RGB, RGB[:4]]))


def test_a_stated_order_overrules_what_only_the_keys_suggest():
    as_convert_imageset("lookalike", RGB)
    db = Reader("lookalike", stored_order="rgb", channel_order="bgr")
    for each in db, pickle.loads(pickle.dumps(db)):
        assert_same(each.read().images, BGR)


@pytest.mark.parametrize("step", [1, -1])
def test_a_writer_mixes_image_files_only_with_arrays_that_are_bgr(step):
    file = Path(save_image("one.png", RGB[0].transpose(1, 2, 0))).read_bytes()
    first, second = [lambda out: out.write(BGR[0]), lambda out: out.write_encoded(file)][::step]
    with caffedb.Writer("unsaid") as out:
        first(out)
        with pytest.raises(caffedb.UsageError, match='channel_order="bgr"'):
            second(out)
    with caffedb.Writer("said", channel_order="bgr") as out:
        first(out)
        second(out)
    assert_same(images_of("said", channel_order="rgb"), RGB[[0, 0]])


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_three_channels_of_targets_are_converted_only_if_they_are_said_to_be_colours(cli, dtype):
    maps = np.zeros(BGR.shape, dtype)
    maps[:, 0] = 1
    caffedb.build(caffedb.sources.arrays(BGR, maps, layout="chw"), "x", labels_out="y")
    run(cli, "copy x x2 --labels-out y2 --stored-order bgr")
    with pytest.raises(caffedb.DataError, match="y2 does not record whether its three channels"):
        Reader("x2", targets="y2", channel_order="rgb", stored_order="bgr")
    refused(cli, "copy x2 x3 --labels-out y3 --channel-order rgb", "rgb to leave them as they are")
    for order, expected in ("rgb", maps), ("bgr", maps[:, ::-1]):
        targets = Reader("y2", stored_order=order)
        assert_same(Reader("x2", targets=targets, channel_order="rgb").read().labels, expected)


def test_a_vector_of_three_columns_gets_no_channel_order(cli):
    vectors = np.arange(18, dtype=np.float32).reshape(6, 3) + 0.5
    caffedb.build(caffedb.sources.arrays(RGB, vectors, layout="chw"), "x", labels_out="y")
    run(cli, "copy x x2 --labels-out y2 --stored-order rgb")
    assert Reader("y2").channel_order is None
    assert_same(Reader("x2", targets="y2", channel_order="bgr").read().labels, vectors)


def test_records_with_the_field_encoded_are_not_those_of_convert_cifar_data():
    values = [datum_bytes(image, 0, encoded=False) for image in pixels(2, 3, 32, 32)]
    write_lmdb("db", [(b"%05d" % n, value) for n, value in enumerate(values)])
    assert Reader("db").channel_order is None


def test_an_export_is_not_told_two_orders(unknown):
    refused_in_python(
        lambda: caffedb.export("db", "out", stored_order="rgb", channel_order="bgr"), "converts no"
    )
