"""Pictures as targets, from their files to a database and back."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from promises.slips import refused, run

import caffedb
from caffedb import Reader

from image_files import exif
from support import assert_same, bgr, lmdb_items, photo, pixels, require_module, save_image

BUILD = "build images images x --targets targets --labels-out y"
RGB, GRAY = photo(24, 32), photo(24, 32)[..., 0]
DEEP, FLOATS = RGB.astype("u2") * 257 - RGB // 2, (RGB - np.float32(99)) / 7
HOLES = np.where(GRAY > 128, np.float32("nan"), FLOATS[..., 0])

# The name of a file, its HW or HWC values, and how a record holds them with --encode.
FILES = {
    "colour": ("a.png", RGB, "encoded PNG"),
    "gray": ("a.png", GRAY, "encoded PNG"),
    "16 bits": ("a.png", DEEP[..., 0], "encoded PNG"),
    "16 bits in colour": ("a.png", DEEP, "encoded PNG"),
    "dark 16 bits": ("a.pgm", GRAY.astype("u2") + 300, "encoded PNG"),
    "floats": ("a.tif", FLOATS[..., 0], "encoded TIFF"),
    "floats in colour": ("a.tif", FLOATS, "encoded TIFF"),
    "signed": ("a.tif", GRAY.astype("i2") - 300, "encoded TIFF"),
    "an array of doubles": ("a.npy", FLOATS[..., 0].astype("f8"), "encoded TIFF"),
    "an array with holes": ("a.npy", HOLES, "encoded TIFF"),
    "an array of 16 bits": ("a.npy", DEEP[..., :1], "encoded PNG"),
    "an array of truths": ("a.npy", GRAY > 128, "encoded PNG"),
    "a flow": ("a.npy", FLOATS[..., :2], "float32"),
    "heat maps": ("a.npy", pixels(24, 32, 5), "uint8"),
    "normals": ("a.npy", FLOATS, "float32"),
}


def write(name, values, size=(24, 32)):
    save_image(f"images/{Path(name).stem}.png", photo(*size, seed=1))
    Path("targets").mkdir(exist_ok=True)
    if name.endswith(".npy"):
        np.save(f"targets/{name}", values)
    else:
        plain = [cv2.IMWRITE_TIFF_COMPRESSION, 1] if name.endswith(".tif") else []
        assert cv2.imwrite(f"targets/{name}", values, plain)


def as_served(values):
    values = np.atleast_3d(values).transpose(2, 0, 1).squeeze()
    return values.astype("u1" if values.itemsize == 1 else "f4")


@pytest.mark.parametrize("options", ["", "--encode png", "--gray --float"])
@pytest.mark.parametrize("case", FILES)
def test_a_target_keeps_its_values(cli, case, options):
    name, values, storage = FILES[case]
    write(name, values)
    run(cli, f"{BUILD} {options}")
    db = Reader("x", targets="y")
    assert db.target_kind == "image"
    assert_same(db[0].label, as_served(values))
    assert list(caffedb.info("y").storage) == [
        storage if "encode" in options else db[0].label.dtype
    ]


@pytest.mark.parametrize("encode", ["", "--encode jpg"])
@pytest.mark.parametrize("out", ["out", "out.tar", "out.parquet"])
@pytest.mark.parametrize("case", FILES)
def test_an_export_builds_back(cli, case, out, encode):
    if "parquet" in out:
        require_module("pyarrow")
    name, values, _ = FILES[case]
    write(name, values, size=(12, 16))
    run(cli, f"{BUILD} {encode}")
    export = f"export x {out}" + " --stored-order rgb" * (case == "normals")
    if (outcome := cli.run(*export.split())).status:
        assert out != "out"
        assert values.shape[2] > 1
        assert "export to a plain folder" in outcome.err
        return
    run(cli, outcome.out.partition("again: caffedb ")[2])
    assert_same(Reader("DB", targets="LABELS_DB")[0].label, as_served(values))
    assert caffedb.info("LABELS_DB").storage == caffedb.info("y").storage


def test_encoded_depth_is_about_as_small_as_its_file(cli):
    write("a.png", cv2.resize(DEEP[..., 0] // 16, (640, 480)), size=(480, 640))
    run(cli, f"{BUILD} --encode jpg")
    assert len(lmdb_items("y")[0][1]) < 1.01 * Path("targets/a.png").stat().st_size


@pytest.mark.parametrize(("options", "storage"), [("", "JPEG"), ("--short-side 12", "PNG")])
def test_a_photo_is_not_compressed_again(cli, options, storage):
    write("a.jpg", RGB)
    run(cli, f"{BUILD} {options}")
    run(cli, f"{BUILD.replace(' x ', ' x2 ')}2 --encode jpg --quality 9 {options}")
    assert_same(Reader("y2")[0].image, Reader("y")[0].image)
    assert list(caffedb.info("y2").storage) == [f"encoded {storage}"]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_copy_keeps_deep_targets_as_files(cli, name):
    write(name, np.full((24, 32), 40_000, "u2" if name == "a.png" else "f4"))
    run(cli, f"{BUILD} --encode png")
    run(cli, "copy x x2 --labels-out y2 --height 12 --width 12 --resize-mode pad")
    expected = np.pad(np.full((9, 12), 40_000, "f4"), ((1, 2), (0, 0)))
    assert_same(Reader("x2", targets="y2")[0].label, expected)
    assert caffedb.info("y2").storage == caffedb.info("y").storage


def test_deep_targets_that_are_copied_alone_keep_their_values(cli):
    write("a.png", DEEP[..., 0])
    run(cli, f"{BUILD} --encode png")
    refused(cli, "copy y y2 --encode jpg", "more than 8 bits")
    for encode in ("png", "raw"):
        run(cli, f"copy y {encode} --encode {encode}")
        assert_same(Reader("x", targets=encode)[0].label, as_served(DEEP[..., 0]))


def test_a_large_jpeg_is_decoded_whole_before_it_shrinks(cli):
    write("a.jpg", photo(1600, 2400), size=(1600, 2400))
    run(cli, f"{BUILD} --short-side 100")
    assert np.abs(Reader("y")[0].image - bgr(photo(100, 150))[::-1].astype(int)).mean() < 2


def test_arrays_at_a_multiple_turn_with_their_photo(cli):
    write("a.npy", FLOATS)
    path = save_image("images/a.png", photo(12, 16), exif=exif(6))
    run(cli, BUILD)
    with Image.open(path) as picture:
        caffedb.build(caffedb.sources.dataset([(picture, FLOATS)]), "x2", labels_out="y2")
    for targets in ("y", "y2"):
        assert_same(Reader(targets)[0].image, as_served(np.rot90(FLOATS, -1)))


@pytest.mark.parametrize("order", ["rgb", "bgr"])
def test_colours_are_in_the_order_of_the_images(cli, order):
    save_image("images/a.png", RGB)
    run(cli, f"build images images x --targets images --labels-out y --channel-order {order}")
    assert_same(*Reader("x", targets="y")[0][1:])
    assert_same(Reader("x", targets="y", channel_order="rgb")[0].label, RGB.transpose(2, 0, 1))


def test_a_photo_is_the_target_of_its_gray_copy(cli):
    save_image("images/cats/a.png", RGB)
    run(cli, "build images images x --targets images --labels-out y --gray")
    _, image, target = Reader("x", targets="y")[0]
    assert image.shape == (1, 24, 32)
    assert_same(target, bgr(RGB))


def test_an_array_may_have_its_channels_first(cli):
    write("a.npy", FLOATS.transpose(2, 0, 1), size=(12, 16))
    run(cli, BUILD)
    assert_same(Reader("y")[0].image, as_served(FLOATS))
    assert Reader("y").channel_order is None


LAYOUTS = {
    "a suffix": ("images/a.png", "targets/a_d.png", "--targets targets --target-suffix _d"),
    "the images' suffix": (
        "images/ax4.png",
        "targets/a.png",
        "--targets targets --image-suffix x4",
    ),
    "among the images": ("images/a.png", "images/a_d.png", "--target-suffix _d"),
    "an archive": ("images/c/a.jpg", "targets/c/a.png", "--targets targets.zip"),
    "a list": ("images/a.png", "images/b.png", "--list list --target-kind image"),
    "a listed array": ("images/a.png", "images/b.npy", "--list list --target-kind image"),
    "a table": ("images/a.png", "images/b.png", "--list table --target-kind image"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_target_is_found_as_a_mask_is(cli, layout):
    image, target, options = LAYOUTS[layout]
    save_image(image, photo(12, 16))
    (np.save if target.endswith("npy") else save_image)(target, DEEP[..., 0])
    Path("targets").mkdir(exist_ok=True)
    shutil.make_archive("targets", "zip", base_dir="targets")
    Path("list").write_text(f"a.png {Path(target).name}\n")
    Path("table").write_text("rgb;depth\na.png;b.png\n")
    run(cli, f"build images images x --labels-out y {options}")
    [(_, _, depth)] = Reader("x", targets="y")
    assert_same(depth, as_served(DEEP[..., 0]))


@pytest.mark.parametrize("size", [(25, 32), (48, 32), (36, 48), (12, 16), (32, 24), (48, 65)])
@pytest.mark.parametrize("name", ["a.png", "a.npy"])
def test_any_other_size_is_refused_with_both_files(cli, size, name):
    write(name, np.zeros((*size, 3), "u1"))
    refused(
        cli, BUILD, "images/a.png", f"targets/{name}", "{}x{}".format(*size), "24x32", "multiple"
    )


def test_a_gray_file_among_colour_ones_gets_three_channels(cli):
    write("a.png", GRAY)
    write("b.png", RGB)
    run(cli, BUILD)
    assert_same(Reader("y").read().images, np.stack([np.stack([GRAY] * 3), as_served(RGB)]))


def test_targets_of_two_depths_are_refused_or_skipped(cli):
    write("a.png", DEEP[..., 0])
    write("b.png", GRAY)
    refused(cli, BUILD, "targets/b.png", "8 bits, but targets/a.png")
    assert "skipped 1 file" in run(cli, f"{BUILD} --skip-bad").out
    shutil.rmtree("images")
    write("b.png", GRAY)
    refused(cli, f"{BUILD} --append", "floats or 16 bits")


def test_a_value_that_float32_would_change_is_refused(cli):
    write("a.npy", np.full((24, 32), 2**24 + 1))
    refused(cli, BUILD, "targets/a.npy", "16777217")


def test_a_target_with_a_rotation_of_its_own_follows_that(cli):
    for folder in ("images", "targets"):
        save_image(f"{folder}/a.png", RGB, exif=exif(3))
    run(cli, f"{BUILD} --encode keep")
    for picture in Reader("x", targets="y")[0][1:]:
        assert_same(picture, bgr(RGB[::-1, ::-1]))


@pytest.mark.parametrize(
    ("options", "saying"),
    [
        ("--targets targets", "--labels-out"),
        ("--labels-out y --targets targets --masks targets", "either"),
        ("--labels-out y --targets targets --binary-masks", "needs masks"),
        ("--labels-out y --targets targets --classes names", "leave out --classes"),
        ("--labels-out y --targets targets --target-kind keypoints", "--list"),
        ("--labels-out y --targets targets --target-suffix _d", "--target-suffix"),
        ("--labels-out y --no-labels --target-kind image", "--targets"),
    ],
)
def test_options_that_do_not_go_with_pictures(cli, options, saying):
    write("a.png", RGB)
    Path("names").write_text("road\nsky\n")
    refused(cli, f"build images images x {options}", saying)


def test_the_tools_take_both_halves(cli):
    for seed in range(10):
        write(f"{seed}.png", DEEP[..., 0] // (seed + 1))
        save_image(f"images/{seed}.png", photo(12, 16, seed))
    run(cli, f"{BUILD} --encode keep")
    run(cli, f"{BUILD} --encode keep --append")
    assert "image of 1x24x32" in run(cli, "ls x").out
    assert "images that are targets" in run(cli, "info x").out
    assert "20 records, aligned with y" in run(cli, "verify x").out
    run(cli, "split x a b --labels-out a_y b_y")
    for key, _, depth in Reader("b", targets="b_y"):
        assert_same(depth, as_served(DEEP[..., 0] // (int(key[9:10]) + 1)))
