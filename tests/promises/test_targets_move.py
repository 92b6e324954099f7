"""A target moves with its image."""

import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageOps
from promises.slips import refused, refused_in_python, run

import caffedb
from caffedb import Reader, Transform, sources

from image_files import exif, saved
from support import FULL, assert_same, bgr, photo, pixels, save_image

SIDES = st.integers(28, 60)
RESIZES = st.one_of(
    st.just({}),
    st.fixed_dictionaries({"short_side": SIDES}),
    st.fixed_dictionaries(
        {"height": SIDES, "width": SIDES, "resize_mode": st.sampled_from(["squash", "crop", "pad"])}
    ),
)
TRANSFORMS = st.fixed_dictionaries(
    {"train": st.booleans(), "mirror": st.booleans(), "padding": st.sampled_from([0, 3])},
    optional={
        "crop_size": st.sampled_from([22, (19, 27)]),
        "resize": st.sampled_from([33, (50, 36)]),
        "interpolation": st.just("bicubic"),
    },
) | st.just({"train": True, "mirror": True, "crop_size": (30, 37), "crop_area": (0.4, 1)})
JOBS = {
    "size": st.tuples(SIDES, SIDES),
    "turn": st.integers(1, 8),
    "drawn_on": st.sampled_from(["stored", "upright"]),
    "resize": RESIZES,
    "is_a_copy": st.booleans(),
    "moves": TRANSFORMS,
    "seed": st.integers(0, 99),
}


def shown(stored, turn):
    """As Pillow sets a file with this orientation upright."""
    picture = Image.fromarray(stored)
    picture.getexif()[0x0112] = turn
    return np.asarray(ImageOps.exif_transpose(picture))


def copied(file, target, kind, **options):
    """A source of one file, which keeps its rotation, with a CHW target."""
    with caffedb.Writer("files", overwrite=True) as out:
        out.write_encoded(file)
    with caffedb.Writer("own", overwrite=True, channel_order="bgr", layout="chw") as out:
        out.write(target)
    return sources.database("files", targets="own", target_kind=kind, encode="raw", **options)


def served(source, moves, seed, **more):
    """The record as it was built, and after some random transforms."""
    caffedb.build(source, "x", labels_out="y", overwrite=True)
    with Reader("x", targets="y") as db:
        transform = Transform(**moves, **more)
        [batch] = db[[0] * 4].batches(4, transform=transform, seed=seed)
        return [db[0][1:], *zip(*batch, strict=True)]


def brightest(plane):
    return np.unravel_index(plane.argmax(), plane.shape)[::-1]


@settings(max_examples=settings().max_examples * (2 if FULL else 1))
@given(**JOBS)
def test_a_bright_dot_stays_on_its_keypoint(size, turn, drawn_on, resize, is_a_copy, moves, seed):
    rows, columns = np.mgrid[: size[0], : size[1]]
    x, y = np.random.default_rng(seed).integers(5, np.subtract(size[::-1], 5))
    dot = np.uint8(255 * np.exp(-((columns - x) ** 2 + (rows - y) ** 2) / 6))
    point = (x, y) if drawn_on == "stored" else brightest(shown(dot, turn))
    file, options = saved("PNG", dot, exif=exif(turn)), {"drawn_on": drawn_on, **resize}
    if is_a_copy:
        source = copied(file, np.float32(point).reshape(2, 1, 1), "keypoints", **options)
    else:
        Path("dot.png").write_bytes(file)
        Path("list").write_text("dot.png {} {}".format(*point))
        source = sources.images(".", "list", target_kind="keypoints", gray=True, **options)
    for [image], [point] in served(source, moves, seed, flip_pairs=[]):
        is_bright, last = image > 20, np.subtract(image.shape[::-1], 1)
        if np.isnan(point).any():
            assert not is_bright.any() or is_cut(image)
            continue
        assert (point >= -0.5).all()
        assert (point <= last + 0.5).all()
        assert image[tuple(np.rint(point).astype(int).clip(0, last)[::-1])] > 0.4 * image.max() > 0
        if not is_cut(image):
            places, weights = np.argwhere(is_bright)[:, ::-1], image[is_bright] - 20.0
            assert np.abs(np.average(places, 0, weights) - point).max() < 0.15


def is_cut(image):
    """Whether a dot has a sharp edge, at the image's border or at its padding."""
    padded = np.pad(image.astype(int), 1)
    is_black = padded <= 0
    beside = is_black[:-2, 1:-1] | is_black[2:, 1:-1] | is_black[1:-1, :-2] | is_black[1:-1, 2:]
    return bool((image[beside] > 20).any())


@settings(max_examples=settings().max_examples * (2 if FULL else 1))
@given(**JOBS, multiple=st.sampled_from([1, 1, 2, 3]), encode=st.sampled_from([None, "png"]))
def test_a_picture_equals_its_own_twin(
    size, turn, drawn_on, resize, is_a_copy, moves, seed, multiple, encode
):
    image = twin = pixels(*size, 3, seed=seed)
    if multiple > 1:  # It is filtered at another scale, so both show one smooth picture.
        image, twin = (photo(size[0] * n, size[1] * n, seed) for n in (1, multiple))
    twin = twin if drawn_on == "stored" else shown(twin, turn)
    file, options = saved("PNG", image, exif=exif(turn)), {"drawn_on": drawn_on, **resize}
    if is_a_copy:
        source = copied(file, bgr(twin), "image", **options)
    else:
        root = Path(tempfile.mkdtemp(dir="."))
        save_image(root / "twins/a.png", twin)
        save_image(root / "images/a.png", image, exif=exif(turn))
        source = sources.images(root / "images", targets=root / "twins", encode=encode, **options)
    for image, target in served(source, moves, seed):
        channels, height, width = image.shape
        assert target.shape == (channels, height * multiple, width * multiple)
        reduced = target.reshape(channels, height, multiple, width, multiple).mean(axis=(2, 4))
        gaps = np.abs(reduced - image)
        assert gaps.max() == 0 if multiple == 1 else np.median(gaps) <= 1


@pytest.mark.parametrize("multiple", [2, 4])
@pytest.mark.parametrize("mode", ["crop", "pad"])
@pytest.mark.parametrize("is_a_copy", [False, True])
def test_a_larger_picture_is_cut_and_padded_at_its_images_pixels(cli, multiple, mode, is_a_copy):
    image = pixels(9, 12, 3)  # Its margins are odd, so the target's own centre is another.
    save_image("small/a.png", image)
    save_image("large/a.png", image.repeat(multiple, 0).repeat(multiple, 1))
    side = 9 if mode == "crop" else 12
    resize = f" --height {side} --width {side} --resize-mode {mode}"
    if is_a_copy:
        run(cli, "build images small first --targets large --labels-out first_y --encode png")
    start = "copy first x" if is_a_copy else "build images small x --targets large"
    run(cli, f"{start} --labels-out y{resize}")
    transform = Transform(train=True, padding=2, crop_size=(7, 10), mirror=True, dtype="uint8")
    [(images, targets)] = Reader("x", targets="y")[[0] * 20].batches(
        20, transform=transform, seed=0
    )
    assert len(np.unique(images, axis=0)) > 10
    assert_same(targets, images.repeat(multiple, 2).repeat(multiple, 3))


def test_a_photo_that_was_stored_without_a_kind_is_scaled_as_its_image_is(cli):
    photos = pixels(4, 3, 40, 50)
    caffedb.build(sources.arrays(photos, photos), "x", labels_out="y")
    transform = Transform(train=True, crop_size=16, crop_area=(0.3, 1), dtype="uint8")
    assert_same(*next(iter(Reader("x", targets="y").batches(4, transform=transform))))
    run(cli, "copy x x2 --labels-out y2 --short-side 16")
    assert_same(*Reader("x2", targets="y2").read())


@pytest.mark.parametrize("kind", [None, "image"])
def test_bytes_that_may_be_several_masks_are_blended_only_if_they_are_said_to_be_a_picture(
    cli, kind
):
    stored = pixels(2, 2, 20, 20) // 128 * 200
    source = sources.arrays(stored, stored, layout="chw", target_kind=kind)
    caffedb.build(source, "x", labels_out="y")
    run(cli, "copy x x2 --labels-out y2 --height 13 --width 13")
    [scaled] = Reader("x", targets="y").batches(2, transform=Transform(train=False, resize=13))
    for images, targets in (scaled, Reader("x2", targets="y2").read()):
        assert np.array_equal(images, targets) if kind else set(targets.ravel()) == {0, 200}


def write_list(header, cells="10,5,20,15"):
    save_image("faces/a.png", photo(24, 32))
    Path("list.csv").write_text(f"image,{header}\na.png,{cells}\n")
    return "build images faces x --list list.csv --labels-out y"


POINTS = [
    ("x1,y1,x2,y2", "10,5,20,15"),
    ("nose_x,nose_y,chin_x,chin_y", "10,5,20,15"),
    ("Nose.X,Nose.Y,Chin.X,Chin.Y", "10,5,20,15"),
    ("xmin,ymin,xmax,ymax", "10,5,20,15"),
    ("landmarks", "10 5 20 15"),
]
MOVES = [{"mirror": True}, {"crop_size": 20}, {"resize": 12}, {"padding": 1}]


@pytest.mark.parametrize(("header", "cells"), POINTS)
def test_numbers_that_may_be_points_do_not_stay_behind(cli, header, cells):
    build, saying = write_list(header, cells), ("--target-kind keypoints", "--target-kind vector")
    refused(cli, f"{build} --height 48 --width 64", *saying)
    refused(cli, f"{build} --short-side 12 --skip-bad", *saying)
    run(cli, build)
    refused(cli, "copy x x2 --labels-out y2 --height 48 --width 64", *saying)
    db = Reader("x", targets="y")
    for moves in MOVES:
        transform = Transform(train=True, **moves)
        refused_in_python(
            lambda moving=transform: db.batches(1, transform=moving), "target_kind='keypoints'"
        )
    [(_, still)] = db.batches(1, transform=Transform(train=True, scale=2))
    assert still.tolist() == [[10, 5, 20, 15]]

    run(cli, "copy x x2 --labels-out y2 --height 48 --width 64 --target-kind keypoints")
    assert Reader("x2", targets="y2")[0].label.tolist() == [[20.5, 10.5], [40.5, 30.5]]
    run(cli, "copy y plain --target-kind vector")
    run(cli, "copy plain again")
    crop = Transform(train=True, crop_size=20)
    [(_, numbers)] = Reader("x", targets="again").batches(1, transform=crop)
    assert numbers.tolist() == [[10, 5, 20, 15]]


def test_what_was_said_of_numbers_outlasts_an_append_and_an_export(cli):
    build = write_list("x1,y1,x2,y2")
    run(cli, f"{build} --target-kind vector --height 12 --width 16")
    run(cli, f"{build} --target-kind vector --height 12 --width 16 --append")
    run(cli, "export x out")
    run(cli, "build images out x2 --list out/list.txt --labels-out y2 --short-side 6")
    assert Reader("x2", targets="y2").read().labels.tolist() == [[10, 5, 20, 15]] * 2


def test_numbers_that_may_be_points_do_not_stay_behind_in_a_turn(cli):
    build = write_list("x1,y1,x2,y2")
    save_image("faces/a.png", photo(24, 32), exif=exif(3))
    refused(cli, build, "--target-kind keypoints")
    refused(cli, f"{build} --target-kind keypoints", "a.png", "--drawn-on")


@pytest.mark.parametrize("shape", [(4,), (2, 2)])
def test_an_array_that_is_called_keypoints_does_not_stay_behind(cli, shape):
    images, points = pixels(2, 1, 8, 8), np.full((2, *shape), 3)
    np.savez("plain.npz", images=images, labels=points)
    np.savez("faces.npz", images=images, keypoints=points)
    run(cli, "build arrays plain.npz x --labels-out y")
    run(cli, "build arrays faces.npz x --labels-out y --append")
    refused(cli, "copy x x2 --labels-out y2 --short-side 4", "y, key", "--target-kind keypoints")


@pytest.mark.parametrize("header", ["x1,y1,x2,y2", "a,b,c,d"])
def test_numbers_do_not_become_the_points_of_images_that_were_resized_alone(cli, header):
    run(cli, write_list(header))
    run(cli, "copy x small --no-targets --short-side 20")
    refused(cli, "copy small x2 --targets y --labels-out y2 --target-kind keypoints", "resized")
    if "x1" in header:
        refused(cli, "copy small x2 --targets y --labels-out y2", "--target-kind vector")
    run(cli, "copy y plain --target-kind vector")
    run(cli, "copy small x2 --targets plain --labels-out y2")


@pytest.mark.parametrize("header", ["age,weight,sex,fox", "x,z,u,v"])
def test_other_numbers_pass_unchanged(cli, header):
    run(cli, f"{write_list(header)} --height 12 --width 16")
    assert Reader("x", targets="y")[0].label.tolist() == [10, 5, 20, 15]


def test_tags_are_no_points(cli):
    run(cli, f"{write_list('tags', 'box+boy')} --tags + --height 12 --width 16")
    assert Reader("y").target_names == ["box", "boy"]


@pytest.mark.parametrize("options", ["--height 12 --width 16", "--short-side 12"])
def test_keypoints_are_refused_beside_images_that_were_resized_alone(cli, options):
    run(cli, f"{write_list('x1,y1,x2,y2')} --target-kind keypoints")
    run(cli, f"copy x small --no-targets {options}")
    refused_in_python(lambda: Reader("small", targets="y"), "resized.*labels_out=")
    run(cli, "copy x gray --no-targets --gray")
    assert Reader("gray", targets="y")[0].label.tolist() == [[10, 5], [20, 15]]


def test_a_decode_that_would_turn_an_image_and_not_its_keypoints_is_refused():
    copied(saved("JPEG", photo(8, 8), exif=exif(6)), np.ones((2, 1, 1), "f4"), "keypoints")
    caffedb.build(sources.database("own", target_kind="keypoints"), "y")
    refused_in_python(Reader("files", targets="y", decode="color").read, "but not its target")


RAMP = np.add.outer(np.arange(48), 2 * np.arange(64)).astype("u1")
PICTURES = {
    "depth.png": RAMP.astype("u2") * 30,
    "shallow.png": RAMP,
    "depth.tif": RAMP / np.float32(7),
    "photo.png": photo(48, 64),
    "photo.jpg": photo(48, 64),
    "gray.jpg": RAMP,
    "larger.png": np.zeros((96, 128), "u1"),
    "flow.npy": np.zeros((48, 64, 2), "f4"),
}


@pytest.mark.parametrize("name", PICTURES)
def test_a_picture_that_is_given_as_a_mask_is_sent_to_targets(cli, name):
    save_image(f"images/{Path(name).stem}.png", photo(48, 64))
    Path("other").mkdir()
    (np.save if name.endswith("npy") else save_image)(f"other/{name}", PICTURES[name])
    refused(cli, "build images images x --masks other --labels-out y", name, "give --targets")
    run(cli, "build images images x --targets other --labels-out y")
    assert Reader("y").target_kind == "image"


def test_masks_of_many_classes_are_no_pictures(cli):
    save_image("images/a.png", photo(48, 64))
    save_image("masks/a.png", mask := pixels(12, 16).repeat(4, 0).repeat(4, 1) % 100)
    run(cli, "build images images x --masks masks --labels-out y")
    assert_same(Reader("x", targets="y")[0].label, mask)


def test_show_draws_a_picture_beside_its_image(cli):
    save_image("images/a.png", np.full((20, 20, 3), (200, 30, 0), "u1"))
    save_image("targets/a.png", np.full((40, 40, 3), (0, 30, 200), "u1"))
    run(cli, "build images images x --targets targets --labels-out y")
    run(cli, "show x -o both.png")
    with Image.open("both.png") as sheet:
        left, right = (sheet.getpixel((sheet.width * n // 4, 50)) for n in (1, 3))
    assert (left, right) == ((200, 30, 0), (0, 30, 200))


def test_show_spreads_depths_in_metres_from_black_to_white():
    depths = np.float32([[[2, 2, 9, 9]] * 4])
    caffedb.build(sources.arrays(pixels(1, 4, 4), depths), "x", labels_out="y")
    sheet = caffedb.grid("x")
    assert [sheet.getpixel((sheet.width * n // 8, 40))[0] for n in (5, 7)] == [0, 255]


def test_show_draws_keypoints_where_they_are():
    points = [[[30, 4], [np.nan, np.nan]]]
    source = sources.arrays(np.zeros((1, 1, 20, 40), "u1"), points, target_kind="keypoints")
    caffedb.build(source, "x", labels_out="y")
    for sheet in (caffedb.grid("x"), caffedb.grid(Reader("x", targets="y").read())):
        tile = np.asarray(sheet)[6:86, 6:166]  # It is four times the image.
        rows, columns = np.nonzero(tile.any(axis=2))
        assert np.abs([columns.mean() - 121.5, rows.mean() - 17.5]).max() <= 0.5
