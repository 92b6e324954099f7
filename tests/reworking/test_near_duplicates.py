"""Copies that were resized, compressed again, mirrored or made gray."""

import io
import warnings
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import caffedb

from image_files import exif, saved
from photos import textured
from support import pixels, write_images


def recompressed(picture, quality=50):
    stream = io.BytesIO()
    picture.save(stream, "JPEG", quality=quality)
    return Image.open(stream)


CHANGES = {
    "recompressed": recompressed,
    "halved": lambda picture: picture.reduce(2),
    "enlarged": lambda picture: picture.resize((301, 226)),
    "stretched": lambda picture: picture.resize((64, 64)),
    "mirrored": ImageOps.mirror,
    "gray": ImageOps.grayscale,
    "gray by the mean": lambda picture: np.asarray(picture).mean(axis=2).astype("u1"),
    "all at once": lambda picture: recompressed(
        ImageOps.mirror(picture).convert("L").resize((80, 50))
    ),
    "floats": lambda picture: np.asarray(picture) + np.float32(0.25),
}


def scenes(count, first=0):
    return [Image.fromarray(textured(96, 128, seed)) for seed in range(first, first + count)]


def write(path, pictures, order="rgb"):
    with caffedb.Writer(path, channel_order=order, layout="chw") as out:
        for number, picture in enumerate(pictures):
            planes = np.atleast_3d(picture).transpose(2, 0, 1)
            out.write(planes[::-1] if order == "bgr" else planes, number % 2)
    return path


def near(*databases):
    return caffedb.duplicates(*databases, near=True).tolist()


@pytest.mark.parametrize("change", CHANGES)
def test_each_copy_is_traced_to_its_original(change):
    originals = scenes(30)
    copies = list(map(CHANGES[change], originals[:20]))
    assert near(write("one", originals + copies)) == [-1] * 30 + [*range(20)]
    write("copies", scenes(3, first=50) + copies, "bgr")
    assert near("copies", write("originals", originals)) == [-1] * 3 + [*range(20)]
    assert (caffedb.duplicates("one") == -1).all()


def test_thumbnails_from_a_resize_that_skips_pixels(cli):
    grainy = [
        np.uint8(textured(300, 400, n) * 0.85 + pixels(300, 400, 1, seed=n) * 0.15)
        for n in range(20)
    ]
    cli("copy", write("large", grainy), "small", "--height", 48, "--width", 48)
    assert near("small", "large") == [*range(20)]
    assert near("small") == [-1] * 20


def test_tall_pictures_of_any_height():
    scene = Image.fromarray(textured(64, 16) // 4 + 190)
    assert near(write("db", [scene.resize((16, rows)) for rows in (64, 191, 767, 17000)])) == [
        -1,
        0,
        0,
        0,
    ]


def test_small_pictures_and_strong_colours():
    small = [Image.fromarray(textured(32, 32, seed)[..., 1]) for seed in range(20)]
    halves = [picture.resize((16, 16), Image.Resampling.BILINEAR) for picture in small]
    assert near(write("halves", halves), write("small", small)) == [*range(20)]
    waves = [np.cos(np.pi * (np.arange(side, dtype="f4") + 0.5) / side) for side in (50, 5)]
    assert near(write("tiny", [np.outer(wave, wave) for wave in waves])) == [-1, 0]
    garish = Image.fromarray(np.dstack([textured(96, 96, seed)[..., 0] for seed in range(3)]))
    assert near(write("garish", [garish, garish.convert("L")])) == [-1, 0]


def test_an_exact_twin_comes_before_the_first_near_one():
    [scene] = scenes(1)
    half = scene.reduce(2)
    assert near(write("db", [scene, half, half, recompressed(half, 90)])) == [-1, 0, 1, 0]


def test_a_photo_that_is_stored_on_its_side():
    [scene] = scenes(1)
    with caffedb.Writer("db", channel_order="bgr") as out:
        out.write_encoded(saved("JPEG", scene.reduce(2)), 0)
        out.write_encoded(saved("JPEG", Image.fromarray(np.rot90(scene)), exif=exif(6)), 0)
    assert near("db") == [-1, 0]


def test_other_colours_and_other_shades_are_other_pictures():
    shape = np.zeros((40, 40, 1))
    shape[5:30, 10:25] = 1
    # The first two are equally bright, so only their colours differ.
    colours = [(200, 0, 0), (0, 102, 0), (120, 0, 0)]
    assert near(write("colours", [np.uint8(shape * colour) for colour in colours])) == [-1] * 3
    shades = [shape * 100, shape * 130, shape * 100 + 20]
    assert near(write("shades", list(map(np.uint8, shades)))) == [-1] * 3


def test_blank_pictures_are_copies_only_of_their_own_level():
    sizes = [(0, 8), (255, 8), (128, 8), (0, 30), (255, 17), (120, 30), (0, 64), (0, 64)]
    blanks = [np.full((side, side), level, "u1") for level, side in sizes]
    blanks[6][10, 10] = blanks[7][40, 30] = 9
    assert near(write("db", blanks)) == [-1, -1, -1, 0, 1, -1, -1, -1]


def test_other_channels_and_odd_floats():
    bands = np.float32(np.dstack([textured(32, 32, 0), textured(32, 32, 1)])) * 1e-6
    holes, huge = bands.copy(), bands * np.float32(1e37)
    holes[:16], huge[0, 0] = np.nan, np.inf
    records = [bands, np.roll(bands, 3, axis=2), holes, huge, bands[:, ::-1], holes[:, ::-1]]
    write_images("db", [record.transpose(2, 0, 1) for record in records], [0] * 6)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert near("db") == [-1, -1, -1, -1, 0, 2]


def test_among_many_that_are_blank_or_alike():
    """There are far more of each than are compared with one record."""
    images, rng = pixels(9000, 1, 12, 12), np.random.default_rng(1)
    images[:3000] = 0
    images[3000:6000] = images[3000] // 2 + images[3000:6000] // 64
    images[8000:] = (images[7000:8000, :, :, ::-1] + rng.normal(0, 6, (1000, 1, 12, 12))).clip(
        0, 255
    )
    caffedb.build(caffedb.sources.arrays(images, [0] * 9000), "db")
    twins = np.array(near("db"))
    assert np.flatnonzero(twins < 0).tolist() == [0, 3000, *range(6000, 8000)]
    assert twins[8000:].tolist() == [*range(7000, 8000)]
    db = caffedb.Reader("db")
    assert near(db[3001:6000], db[[0, 6000, 3000]]) == [2] * 2999
    assert near(db[8000:8005], db[:8000]) == [*range(7000, 7005)]
    assert near(db[:0]) == near(db[:0], db) == []
    assert near(db[:2], db[:0]) == [-1, -1]


def test_few_garments_are_taken_for_copies(fashion):
    caffedb.build(caffedb.sources.mnist(fashion, split="test"), "db")
    assert (caffedb.duplicates("db", near=True) >= 0).sum() < 100


def test_the_lines_go_to_without(cli):
    a, b, c = scenes(3)
    write("train", [a, b.reduce(2), ImageOps.mirror(c), c])
    write("test", [b, c])
    outcome = cli("duplicates", "train", "test", "--near")
    rows = [line.split("\t") for line in outcome.out.splitlines()]
    assert [row[:4] for row in rows] == [
        ["00000001", "1", "00000000", "0"],
        ["00000002", "0", "00000001", "1"],
        ["00000003", "1", "00000001", "1"],
    ]
    assert [row[5] for row in rows[1:]] == ["0.999", "1.000"]
    assert "3 of 4 records in train have the picture of a record of test; the labels" in outcome.err
    assert "Only exact" not in outcome.err
    Path("leaks.txt").write_text(outcome.out)
    cli("copy", "train", "clean", "--without", "leaks.txt")
    assert caffedb.Reader("clean").keys() == [b"00000000"]
    cli("copy", "train", "shuffled", "--shuffle", "--seed", 1)
    cli.refuses("copy", "shuffled", "out", "--without", "leaks.txt", saying=["other pixels"])


def test_split_keeps_copies_on_one_side(cli):
    originals = scenes(20)
    write("db", originals + [recompressed(picture.reduce(2), 80) for picture in originals])
    cli("split", "db", "train", "val", "--val-fraction", 0.5)
    assert max(near("val", "train")) >= 0
    cli("split", "db", "train", "val", "--val-fraction", 0.5, "--near", "--overwrite")
    numbers = [int(key) for key in caffedb.Reader("val").keys()]
    assert numbers[10:] == [number + 20 for number in numbers[:10]]


def test_split_keeps_together_two_that_are_only_like_a_third():
    """The last one has the first as its twin, and is a copy of the second as well."""
    pictures = []
    for seed in range(0, 24, 2):
        middle, change = (textured(48, 48, number)[..., 0] - 128.0 for number in (seed, seed + 1))
        pictures += [np.float32(128 + middle + share * change) for share in (-0.115, 0.115, 0)]
    assert near(write("db", pictures))[:6] == [-1, -1, 0, -1, -1, 3]
    caffedb.split("db", "train", "val", val_fraction=0.5, near=True)
    trios = [int(key) // 3 for key in caffedb.Reader("val").keys()]
    assert set(map(trios.count, trios)) == {3}


def test_what_cannot_be_searched_is_refused(cli):
    write("vectors", np.float32(pixels(4, 1, 1, 5)), None)
    cli.refuses("duplicates", "vectors", "--near", saying=["vectors", "leave out --near"])
    cli.refuses("split", "vectors", "a", "b", "--near", saying=["leave out --near"])
    [scene] = scenes(1)
    assert near(write("colour", [scene, scene.reduce(2)], None)) == [-1, 0]
    write("both", [scene, scene.convert("L").convert("RGB")], None)
    cli.refuses("duplicates", "both", "--near", saying=["--stored-order"])
    assert cli("duplicates", "both", "--near", "--stored-order", "rgb").out.count("\n") == 1
    write("alike", [scene, scene.reduce(2)])
    cli.refuses("split", "alike", "a", "b", "--near", saying=["similar images stay together"])
