"""Building pairs: images with masks or vectors."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffedb

from support import assert_same, bgr, photo, pixels, save_image

RGB = photo(24, 32)
MASK = np.kron(np.uint8([[0, 3, 7, 3], [20, 7, 0, 3], [3, 3, 20, 7]]), np.ones((8, 8), "u1"))
PAIR = ("build", "images", "root", "db", "--masks", "masks", "--labels-out", "labels")


def with_palette(mask):
    image = Image.fromarray(mask).convert("P")
    image.putpalette(pixels(768).tobytes())
    return image


def built():
    return caffedb.Reader("db", targets="labels", verify=True)


FORMS = {
    "gray.png": MASK,
    "palette.png": with_palette(MASK),
    "palette.tif": with_palette(MASK),
    "palette.bmp": with_palette(MASK),
    "rgb.png": np.dstack([MASK] * 3),
    "opaque.png": np.dstack([MASK] * 3 + [np.full_like(MASK, 255)]),
    "deep.png": MASK.astype("u2"),
    "float.tif": MASK.astype("f4"),
    "plain.pgm": MASK,
}


def test_every_form_gives_the_class_numbers(cli):
    for number, (name, mask) in enumerate(FORMS.items()):
        save_image(f"root/{number}{Path(name).stem}.png", RGB)
        save_image(f"masks/{number}{name}", mask)
    names = list("abcdefghijklmnopqrstu")
    Path("classes").write_text("\n".join(names))
    assert cli(*PAIR, "--classes", "classes", "--encode", "keep").err == ""
    assert_same(built().read().labels, np.stack([MASK] * len(FORMS)))
    assert not built().labels.any()
    assert built().class_names is None
    assert caffedb.Reader("labels").class_names == names


@pytest.mark.parametrize(
    "line", ["a b.png m/a b.png", "image,mask\na b.png,m\\a b.png", "/a b.png\t/m/a b.png"]
)
def test_masks_in_a_list(cli, line):
    save_image("root/a b.png", RGB)
    save_image("root/m/a b.png", MASK)
    Path("list.txt").write_text(line)
    build = ("build", "images", "root", "db", "--list", "list.txt")
    cli.refuses(*build, saying=["the mask root/m/a b.png", "--labels-out"])
    cli(*build, "--labels-out", "labels")
    assert_same(built()[0].label, MASK)


def test_a_folder_of_masks_with_classes_or_a_list_of_stems(cli):
    for name in ("cat/2007_01", "dog/2007_02"):
        save_image(f"root/{name}.jpg", RGB)
        save_image(f"root/masks/{name}.png", MASK)
    inside = ("build", "images", "root", "db", "--masks", "root/masks", "--labels-out", "labels")
    cli(*inside, "--no-shuffle")
    assert built().class_names == ["cat", "dog"]
    assert built().labels.tolist() == caffedb.Reader("labels").labels.tolist() == [0, 1]
    Path("list.txt").write_text("dog/2007_02\ncat/2007_01\n")
    cli(*inside, "--list", "list.txt", "--overwrite")
    assert built().keys() == [b"00000000_dog/2007_02.jpg", b"00000001_cat/2007_01.jpg"]


@pytest.mark.parametrize(
    "options",
    [["--height", 17, "--width", 13, "--resize-mode", mode] for mode in ("squash", "crop", "pad")]
    + [["--height", 50, "--width", 90, "--resize-mode", "pad"], ["--short-side", 15]],
)
def test_a_mask_gets_its_images_geometry_and_keeps_its_numbers(cli, options):
    save_image("root/a.png", MASK * 10 + 10)
    save_image("masks/a.png", MASK)
    cli(*PAIR, "--gray", *options)
    _, [image], mask = built()[0]
    assert set(np.unique(mask)) == {0, 3, 7, 20, *([255] if "pad" in options else [])}
    assert_same(mask == 255, image == 0)
    is_inner = np.isin(image, [10, 40, 80, 210])  # Not blended at an edge between two classes.
    assert is_inner.mean() > 0.4
    assert (mask[is_inner] * 10 + 10 == image[is_inner]).mean() > 0.99


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (RGB, "in colour"),
        (MASK.astype("u2") * 100, "the value 300"),
        (MASK[:-1], "it is 23x32, but the image is 24x32"),
        (np.dstack([MASK * 0] * 3 + [MASK]), "transparent"),
        (None, "has no mask"),
    ],
)
def test_a_bad_mask_names_both_files_and_drops_both(cli, mask, words):
    for name in "ab":
        save_image(f"root/{name}.jpg", RGB)
    save_image("masks/b.png", MASK)
    if mask is not None:
        save_image("masks/a.png", mask)
    cli.refuses(*PAIR, saying=["root/a.jpg", "masks/a.png", words, "--skip-bad"])
    cli(*PAIR, "--skip-bad")
    assert built().keys() == [b"00000001_b.jpg"]


def test_no_labels(cli):
    for name in ("b 1.png", "a/deep/x.png"):
        save_image(f"root/{name}", RGB)
    cli("build", "images", "root", "all", "--no-labels")
    Path("list.txt").write_text("a/deep/x.png\nb 1.png\n")
    cli.refuses("build", "images", "root", "db", "--list", "list.txt", saying=["--no-labels"])
    cli("build", "images", "root", "db", "--list", "list.txt", "--no-labels")
    for db in map(caffedb.Reader, ["all", "db"]):
        assert db.keys() == [b"00000000_a/deep/x.png", b"00000001_b 1.png"]
        assert db.labels.tolist() == [0, 0]
        assert db.class_names is None


IMAGES = pixels(6, 3, 5, 7)
LABELS = {
    "vectors": (pixels(6, 4) / np.float32(8), "f4"),
    "one-hot": (np.eye(6, dtype="u1"), "f4"),
    "masks": (pixels(6, 5, 7).astype("i8"), "u1"),
    "true or false": (pixels(6, 5, 7) > 99, "u1"),
    "depths": (pixels(6, 5, 7) / 4, "f4"),
    "images": (IMAGES[::-1], "u1"),
}


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize("route", ["npz", "arrays", "dataset"])
def test_vector_and_mask_labels_of_arrays(cli, kind, route):
    labels, dtype = LABELS[kind]
    if route == "npz":
        np.savez("pairs.npz", x=IMAGES, y=labels)
        cli.refuses("build", "arrays", "pairs.npz", "db", saying=["--labels-out"])
        cli("build", "arrays", "pairs.npz", "db", "--labels-out", "labels", "--shuffle")
    else:
        given = (IMAGES, labels) if route == "arrays" else [list(zip(IMAGES, labels, strict=True))]
        source = getattr(caffedb.sources, route)(*given)
        with pytest.raises(caffedb.DataError, match=r"labels[-_]out"):
            caffedb.build(source, "db")
        caffedb.build(source, "db", labels_out="labels", shuffle=True)
    order = np.random.RandomState([0, 0, 0, 0]).permutation(6)
    assert_same(built().read().images, IMAGES[order])
    assert_same(built().read().labels, labels[order].astype(dtype))


def test_pil_masks_and_numbers_that_do_not_fit():
    items = [{"image": Image.fromarray(RGB), "annotation": with_palette(MASK)}]
    caffedb.build(caffedb.sources.dataset(items), "db", labels_out="labels")
    assert_same(built()[0].image, bgr(RGB))
    assert_same(built()[0].label, MASK)
    with pytest.raises(caffedb.DataError, match=r"-100.*255 means ignore"):
        caffedb.build(caffedb.sources.arrays(IMAGES, np.full((6, 5, 7), -100)), "a", labels_out="b")
