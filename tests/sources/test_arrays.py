from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

import caffedb

from support import assert_holds, bgr, photo, pixels

IMAGES, LABELS = pixels(6, 3, 5, 7), np.array([0, 1, 2, 300, -1, 5])
HWC = IMAGES.transpose(0, 2, 3, 1)


@pytest.mark.parametrize(
    ("saved", "expected"),
    [
        (IMAGES, IMAGES),
        (HWC.copy(), IMAGES),
        (np.asfortranarray(HWC), IMAGES),
        (IMAGES[:, 0], IMAGES[:, :1]),
        ((IMAGES / 3).astype(">f8"), IMAGES / 3),
    ],
)
def test_npy_and_npz(cli, saved, expected):
    np.save("x.npy", saved)
    np.save("y.npy", LABELS[:, None])
    np.savez_compressed("both.npz", saved, LABELS, notes=np.array([{}]))
    cli("build", "arrays", "x.npy", "a", "--labels", "y.npy")
    cli("build", "arrays", "both.npz", "b")
    caffedb.build(caffedb.sources.arrays(saved, LABELS.tolist()), "c")
    for path in "abc":
        assert_holds(path, expected, LABELS)


def test_keras_file(cli):
    np.savez(
        "mnist.npz",
        x_train=IMAGES[:3, 0],
        y_train=LABELS[:3],
        x_test=IMAGES[3:, 0],
        y_test=LABELS[3:],
    )
    build = ("build", "arrays", "mnist.npz", "db")
    for key in ([], ["--images-key", "x"]):
        cli.refuses(*build, *key, saying=["'x_train' (3x5x7)", "--images-key"])
    cli(*build, "--images-key", "x_test")
    assert_holds("db", IMAGES[3:, :1], LABELS[3:])


def test_ambiguous_labels_and_layout(cli):
    np.savez("x.npz", pictures=IMAGES[..., :3], ids=np.arange(6), kinds=LABELS)
    build = ("build", "arrays", "x.npz", "db")
    cli.refuses(*build, saying=["3x5x3", "--layout"])
    cli.refuses(*build, "--layout", "hwc", saying=["--labels-key"])
    cli(*build, "--layout", "hwc", "--labels-key", "kinds", "--channel-order", "rgb")
    assert_holds("db", IMAGES[..., :3].transpose(0, 3, 1, 2), LABELS)
    assert caffedb.Reader("db").channel_order == "rgb"


def test_faults(cli):
    np.save("x.npy", IMAGES)
    np.savez("x.npz", x=IMAGES, y=LABELS)
    for labels, words in (
        (LABELS[:5], "need 6 labels"),
        (np.eye(6), "one-hot"),
        (LABELS / 2, "0.5"),
    ):
        np.save("y.npy", labels)
        cli.refuses("build", "arrays", "x.npy", "db", "--labels", "y.npy", saying=["y.npy", words])
    for name in ("x.npy", "x.npz"):
        Path(name).write_bytes(Path(name).read_bytes()[:400])
        cli.refuses("build", "arrays", name, "db", saying=[name, "cut short"])
    for array, words in ((np.array([{}]), "object"), (IMAGES.reshape(6, -1), "reshape")):
        np.save("x.npy", array)
        cli.refuses("build", "arrays", "x.npy", "db", saying=["x.npy", words])


def test_a_dataset_of_arrays():
    caffedb.build(caffedb.sources.dataset(list(zip(HWC, LABELS, strict=True))), "db", workers=3)
    assert_holds("db", IMAGES, LABELS)
    with pytest.raises(caffedb.DataError, match=r"item 1: the label 0\.5"):
        caffedb.build(caffedb.sources.dataset([(HWC[0], 0), (HWC[1], 0.5)]), "other")


def test_a_dataset_of_pictures():
    class Pictures(list):
        classes = ("a", "b")

    rgb = photo()
    turned = Image.fromarray(np.rot90(rgb))
    turned.getexif()[0x0112] = 6
    opaque = np.dstack([rgb, np.full_like(rgb[..., 0], 255)])
    pictures = [Image.fromarray(x) for x in (rgb, opaque, rgb[..., 0])]
    caffedb.build(caffedb.sources.dataset(Pictures((x, 1) for x in [*pictures, turned])), "db")
    assert_holds("db", [bgr(rgb), bgr(rgb), bgr(rgb[..., [0, 0, 0]]), bgr(rgb)], [1] * 4)
    assert caffedb.Reader("db").class_names == ["a", "b"]
    assert caffedb.Reader("db").channel_order == "bgr"
    with pytest.raises(caffedb.DataError, match="item 1: it is in colour"):
        caffedb.build(caffedb.sources.dataset([(x, 0) for x in pictures[::-1]]), "other")


def test_a_dataset_of_dicts():
    class Rows(list):
        features = {"label": SimpleNamespace(names=["x", "y"])}  # noqa: RUF012

    rows = Rows({"image": Image.fromarray(image[0]), "label": 1, "id": 7} for image in IMAGES)
    caffedb.build(caffedb.sources.dataset(rows), "db")
    assert_holds("db", IMAGES[:, :1], [1] * 6)
    assert caffedb.Reader("db").class_names == ["x", "y"]
    with pytest.raises(caffedb.DataError, match="labels_key"):
        caffedb.sources.dataset([{"image": IMAGES[0], "kind": 1}])


def test_labels_are_never_taken_from_another_array(cli):
    np.savez("x.npz", images=IMAGES, ids=np.arange(6), labels=np.array(list("ababab")))
    cli.refuses("build", "arrays", "x.npz", "db", saying=["'labels'", "not plain numbers"])
    np.savez("x.npz", x_train=IMAGES, y_train=LABELS, x_test=IMAGES)
    cli.refuses("build", "arrays", "x.npz", "db", "--images-key", "x_test", saying=["--labels-key"])


def test_one_hwc_image_is_not_quietly_a_batch():
    with pytest.raises(caffedb.DataError, match="one HWC image"):
        caffedb.sources.arrays(photo(), np.zeros(24))
    caffedb.build(caffedb.sources.arrays(photo(), np.zeros(24), layout="chw"), "db")
    assert_holds("db", photo()[:, None], [0] * 24)


def test_classes_do_not_name_labels_that_a_target_transform_changed():
    class Remapped(list):
        classes, target_transform = ("cat", "dog"), staticmethod(lambda label: 1 - label)

    caffedb.build(caffedb.sources.dataset(Remapped([(pixels(1, 2, 2), 1)])), "db")
    assert caffedb.Reader("db").class_names is None


def test_two_npz_files_may_use_the_same_name(cli):
    np.savez("x.npz", pixels(3, 4, 5))
    np.savez("y.npz", [7, 8, 9])
    assert cli("build", "arrays", "x.npz", "db", "--labels", "y.npz").err == ""
    assert caffedb.Reader("db").labels.tolist() == [7, 8, 9]
