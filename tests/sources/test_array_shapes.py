"""Flat rows, which --shape turns into images."""

import re

import numpy as np
import pytest

import caffedb

from support import assert_holds, pixels, require_module

IMAGES, LABELS = pixels(6, 3, 5, 7), np.array([0, 1, 2, 300, -1, 5])
HWC = IMAGES.transpose(0, 2, 3, 1)


@pytest.mark.parametrize("kind", ["npy", "npz", "h5"])
@pytest.mark.parametrize(("saved", "layout"), [(IMAGES, []), (HWC, ["--layout", "hwc"])])
def test_flat_rows_in_a_file(cli, kind, saved, layout):
    rows = np.asfortranarray(saved.reshape(6, 105))
    np.save("x.npy", rows)
    np.save("y.npy", LABELS)
    np.savez("x.npz", rows=rows, other=np.eye(6), volume=pixels(6, 2, 2))
    if kind == "h5":
        with require_module("h5py").File("x.h5", "w") as file:
            file.update(rows=rows, other=np.eye(6))
    cli("build", "arrays", f"x.{kind}", "db", "--labels", "y.npy", "--shape", "3x5x7", *layout)
    assert_holds("db", IMAGES, LABELS)


@pytest.mark.parametrize("shape", [(3, 5, 7), [3, 5, 7], np.array([3, 5, 7]), "3x5x7", "3X5X7"])
@pytest.mark.parametrize("rows", [IMAGES, IMAGES.reshape(6, 105), IMAGES.reshape(6, 105, 1, 1)])
def test_in_memory(rows, shape):
    caffedb.build(caffedb.sources.arrays(rows, LABELS, shape=shape), "db")
    assert_holds("db", IMAGES, LABELS)


@pytest.mark.parametrize(
    ("size", "shapes"),
    [
        (128, ["128x1x1"]),
        (784, ["784x1x1", "1x28x28"]),
        (3072, ["3072x1x1", "3x32x32"]),
        (1, ["1x1x1"]),
    ],
)
def test_the_advice_for_flat_rows_works(cli, size, shapes):
    rows = pixels(9, size) / np.float32(4)
    np.savez("x.npz", x=rows, y=np.arange(9))
    outcome = cli.refuses("build", "arrays", "x.npz", "db", saying=["x.npz: 'x'", f"9x{size}"])
    assert re.findall(r"--shape (\S+)", outcome.err) == shapes[:1]
    for shape in shapes:
        cli("build", "arrays", "x.npz", shape, "--shape", shape)
        assert_holds(shape, rows.reshape(9, *map(int, shape.split("x"))), range(9))


@pytest.mark.parametrize(
    ("rows", "words"),
    [
        (pixels(6, 104), ["x.npy", "104 values", "--shape 104x1x1"]),
        (HWC, ["not flat but 5x7x3", "leave --shape out"]),
        (IMAGES[:, None], ["6x1x3x5x7"]),
        (np.uint8(1), ["a single number"]),
    ],
)
def test_a_shape_that_does_not_fit(cli, rows, words):
    np.save("x.npy", rows)
    cli.refuses("build", "arrays", "x.npy", "db", "--shape", "3x5x7", saying=words)


@pytest.mark.parametrize(
    "shape", ["105", "15x7", "3x5x7x1", "0x5x7", "-3x-5x7", 105, (15, 7), (3.0, 5, 7), {3, 5, 7}]
)
def test_what_is_no_shape(shape):
    with pytest.raises(caffedb.UsageError, match="shape must be"):
        caffedb.sources.arrays(IMAGES, LABELS, shape=shape)


def test_a_build_does_not_resume_with_another_shape(cli):
    np.savez("x.npz", x=IMAGES.reshape(6, 105), y=LABELS)
    build = ("build", "arrays", "x.npz", "db", "--resume", "--shape")
    cli(*build, "3x5x7")
    assert "Nothing was left" in cli(*build, "3x5x7").out
    assert cli.run(*build, "3x7x5").status == 1


def test_a_shape_with_its_channels_last_is_refused(cli):
    np.savez("x.npz", x=HWC.reshape(6, 105), y=LABELS)
    build = "build", "arrays", "x.npz"
    for layout in ([], ["--layout", "hwc"]):
        error = cli.refuses(*build, "db", "--shape", "5x7x3", *layout, saying=["5 channels"]).err
    cli(*build, "db", *re.search("give (.*)", error)[1].split())
    assert_holds("db", IMAGES, LABELS)
    cli(*build, "meant", "--shape", "5x7x3", "--layout", "chw")
    assert_holds("meant", HWC, LABELS)


def test_names_in_place_of_labels_are_refused_with_the_remedy():
    images, names = pixels(2, 3, 8, 8), ["cat", "dog"]
    with pytest.raises(caffedb.DataError, match="give each class an int32"):
        caffedb.sources.arrays(images, names)
    with pytest.raises(caffedb.DataError, match="give each class an int32"):
        caffedb.sources.dataset(list(zip(images, names, strict=True)))
    with pytest.raises(caffedb.DataError, match="give each class"), caffedb.Writer("db") as out:
        out.write_batch(images, names)
