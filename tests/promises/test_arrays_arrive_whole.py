"""Arrays are stored with their own axes, values and labels, or are refused."""

import platform
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from promises.slips import images_of, refused, refused_in_python, run

import caffedb
from caffedb import Reader, sources

from support import assert_holds, assert_same, pixels, require_module, write_cifar10, write_mnist

GRAYS, LABELS = pixels(4, 1, 5, 6), [2, 0, 1, 1]


def save_hdf5(path="x.h5", **datasets):
    with require_module("h5py").File(path, "w") as file:
        file.update(datasets)


def from_npz(images, labels, path="db", labels_out=None, **options):
    np.savez("x.npz", x=images, y=labels)
    caffedb.build(sources.arrays("x.npz", **options), path, labels_out=labels_out)


def from_hdf5(images, labels, path="db", labels_out=None, **options):
    save_hdf5(f"{path}.h5", data=images, label=labels)
    caffedb.build(sources.arrays(f"{path}.h5", **options), path, labels_out=labels_out)


def from_memory(images, labels, path="db", labels_out=None, **options):
    caffedb.build(sources.arrays(images, labels, **options), path, labels_out=labels_out)


def from_dataset(images, labels, path="db", labels_out=None, **options):
    items = list(zip(images, labels, strict=True))
    caffedb.build(sources.dataset(items, **options), path, labels_out=labels_out)


def by_write(images, labels, path="db", **options):
    with caffedb.Writer(path, **options) as out:
        for image, label in zip(images, labels, strict=True):
            out.write(image, label)


def by_write_batch(images, labels, path="db", **options):
    with caffedb.Writer(path, **options) as out:
        out.write_batch(images, labels)


BUILDS, WRITES = [from_npz, from_hdf5, from_memory, from_dataset], [by_write, by_write_batch]


def hwc(images):
    return images.transpose(0, 3, 1, 2)


# What each shape is without a layout, in a build and in a Writer. None is a refusal.
SHAPES = {
    (3, 32, 32): ("chw", "chw"),
    (1, 6, 128): ("chw", "chw"),
    (32, 32, 3): ("hwc", None),
    (8, 128, 3): ("hwc", None),
    (28, 28, 1): ("hwc", None),
    (8, 32, 1): ("hwc", None),
    (8, 33, 1): (None, None),
    (6, 128, 1): (None, None),
    (64, 4, 4): (None, None),
    (16, 3, 3): (None, None),
    (4096, 1, 1): (None, "chw"),
    (8, 16, 16): (None, "chw"),
    (3, 8, 3): (None, "chw"),
}


@pytest.mark.parametrize("route", BUILDS + WRITES)
@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_axes_are_never_permuted_by_a_guess(route, shape):
    images = pixels(4, *shape)
    expected = {"chw": images, "hwc": hwc(images)}
    if layout := SHAPES[shape][route in WRITES]:
        route(images, LABELS)
        assert_holds("db", expected[layout], LABELS)
        return
    with pytest.raises(caffedb.DataError, match=r"could be CHW or HWC.*layout"):
        route(images, LABELS)
    assert not Path("db").exists()
    for layout, stored in expected.items():
        route(images, LABELS, layout, layout=layout)
        assert_holds(layout, stored, LABELS)


def test_one_hwc_image_is_no_batch():
    for layout in (None, "hwc"):
        refused_in_python(lambda: by_write_batch(pixels(8, 8, 3), None, layout=layout), "one HWC")  # noqa: B023
    refused_in_python(lambda: caffedb.Writer("db", layout="nhwc"), "layout")


@pytest.mark.parametrize("route", BUILDS)
@pytest.mark.parametrize(
    ("shape", "is_hwc"), [((6, 128, 1), False), ((5, 40, 1), True), ((10, 20, 1), True)]
)
def test_a_target_has_one_channel_last_only_where_that_is_plain(route, shape, is_hwc):
    targets = pixels(4, *shape) / np.float32(2)
    route(pixels(4, 3, 5, 40), targets, labels_out="y", layout="chw")
    assert_same(images_of("y"), hwc(targets) if is_hwc else targets)


@pytest.mark.parametrize("route", BUILDS + WRITES)
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_an_image_holds_only_numbers(route, value, word, dtype):
    images = GRAYS.astype(dtype)
    images[2, 0, 3, 3] = value
    with pytest.raises(caffedb.DataError, match=rf"(image|item|record) 2\b.*holds {word}"):
        route(images, LABELS)
    assert not Path("db").exists()


@pytest.mark.parametrize("route", BUILDS)
def test_a_target_may_have_gaps(route):
    depths = np.where(GRAYS > 99, np.nan, GRAYS).astype("f4")
    with pytest.warns(caffedb.DataWarning, match="labels: some values are NaN"):
        route(GRAYS, depths, labels_out="y")
    assert_same(images_of("y"), depths)


@pytest.mark.parametrize("file", ["x.npy", "x.npz", "x.h5", "split.npz --images-key x_test"])
def test_images_without_labels_need_no_labels(cli, file):
    np.save("x.npy", GRAYS)
    np.savez("x.npz", GRAYS)
    np.savez("split.npz", x_train=GRAYS, y_train=LABELS, x_test=GRAYS)
    if file == "x.h5":
        save_hdf5(data=GRAYS)
    refused(cli, f"build arrays {file} db", "--no-labels")
    assert run(cli, f"build arrays {file} db --no-labels").err == ""
    assert_holds("db", GRAYS, [0] * 4)
    refused(cli, "build arrays split.npz db --images-key x_train --append", "has none")


def test_no_labels_in_python():
    refused_in_python(lambda: sources.arrays(GRAYS), "no_labels=True", caffedb.DataError)
    refused_in_python(lambda: sources.arrays(GRAYS, target_kind="class"), "no_labels=True")
    refused_in_python(lambda: sources.arrays(GRAYS, LABELS, no_labels=True), "drop one")
    np.savez("x.npz", x=GRAYS, y=LABELS)
    caffedb.build(sources.arrays("x.npz", no_labels=True).reopener()(), "db")
    assert_holds("db", GRAYS, [0] * 4)
    caffedb.build(sources.dataset(Reader("db")), "again")
    labelled = sources.arrays(GRAYS, LABELS)
    refused_in_python(lambda: caffedb.build(labelled, "again", append=True), "has none")


def test_an_export_without_labels_is_built_again_as_it_says(cli):
    caffedb.build(sources.arrays(GRAYS, no_labels=True), "first")  # On Windows, DB is db.
    outcome = run(cli, "export first out.npz")
    assert run(cli, (outcome.out + outcome.err).partition("again: caffedb ")[2]).err == ""
    assert_holds("DB", GRAYS, [0] * 4)


def masks_of(values, dtype="i2"):
    """Four masks, each of one pair of values in turn."""
    return np.array([np.resize(pair, (5, 6)) for pair in values], dtype)


EMPTY, OBJECT = (0, 0), (0, 255)
MASKS = {
    "0 and 255": ([EMPTY, OBJECT, (255, 255), EMPTY], {}, {255: 1}),
    "kept": ([OBJECT] * 4, {"binary_masks": False}, {}),
    "a class in the last": ([OBJECT, OBJECT, OBJECT, (0, 1)], {}, {}),
    "-1": ([(0, -1), (1, 2), EMPTY, EMPTY], {}, {-1: 255}),
    "-1 beside 0 and 255": ([(0, -1), OBJECT, EMPTY, EMPTY], {}, {-1: 255, 255: 1}),
}


@pytest.mark.parametrize("route", BUILDS)
@pytest.mark.parametrize("case", MASKS)
def test_the_values_of_masks(route, case):
    values, options, changes = MASKS[case]
    route(GRAYS, masks_of(values), labels_out="y", **options)
    expected = masks_of([[changes.get(value, value) for value in pair] for pair in values], "u1")
    assert_same(images_of("y"), expected[:, None])


@pytest.mark.parametrize("route", BUILDS)
@pytest.mark.parametrize(
    ("values", "dtype", "stored"),
    [(OBJECT, "u1", "u1"), ((-1, 255), "i2", "f4"), ((7, 65535), "u2", "f4")],
)
def test_a_picture_keeps_its_values(route, values, dtype, stored):
    route(GRAYS, masks_of([values] * 4, dtype), labels_out="y", target_kind="image")
    assert_same(images_of("y"), masks_of([values] * 4, stored)[:, None])


@pytest.mark.parametrize("value", [-2, 256])
def test_other_values_are_refused_in_a_mask(value):
    masks = masks_of([(0, value)] * 4)
    refused_in_python(
        lambda: from_memory(GRAYS, masks, labels_out="y"), f"{value}.*target_kind=.image."
    )


def soft_masks(count):
    """The last has a white half, and a seam of gray."""
    masks = np.zeros((count, 20, 20), "u1")
    masks[:, :, :10], masks[-1, :, 10] = 255, 140
    return masks


@pytest.mark.parametrize("route", BUILDS)
def test_soft_edges_are_no_classes(route):
    masks = soft_masks(40)
    for labels, options in [(masks, {"labels_out": "y"}), ([0] * 40, {"target_kind": "mask"})]:
        with pytest.raises(caffedb.DataError, match="mask 39 has soft edges"):
            route(masks, labels, **options)
    names = list(map(str, range(141)))
    meant = {"binary_masks": False}, {"target_kind": "image"}, {"class_names": names}
    for number, options in enumerate(meant):
        route(masks, masks, f"x{number}", f"y{number}", **options)
        assert_same(images_of(f"y{number}")[:, 0], masks)


def test_a_dataset_gives_no_jpeg_mask_and_no_second_page():
    mask = Image.fromarray(soft_masks(1)[0] // 255 * 3)
    mask.save("mask.jpg")
    mask.save("pages.tif", save_all=True, append_images=[mask])
    with Image.open("mask.jpg") as jpeg, Image.open("pages.tif") as pages:
        refused_in_python(lambda: sources.dataset([(mask, jpeg)]), "JPEG")
        for item in [(pages, 0), (mask, pages), ({"path": "pages.tif"}, 0)]:
            refused_in_python(lambda: sources.dataset([item]), "several pages")  # noqa: B023
        from_dataset([pages.copy()], [0])
    assert_holds("db", np.asarray(mask)[None, None], [0])
    with pytest.warns(caffedb.DataWarning, match="first page"), caffedb.Writer("whole") as out:
        out.write_encoded(Path("pages.tif").read_bytes())


@pytest.mark.parametrize("form", [Image.fromarray, np.asarray, lambda mask: mask[None]])
@pytest.mark.parametrize(("orientation", "quarters"), [(3, 2), (6, 1), (8, 3)])
@pytest.mark.parametrize("drawn_on", ["upright", "stored"])
def test_a_mask_in_a_dataset_stays_on_its_rotated_photo(form, orientation, quarters, drawn_on):
    shown = pixels(5, 6) % 7
    stored = np.rot90(shown, quarters).copy()
    picture = Image.fromarray(stored)
    picture.getexif()[0x0112] = orientation
    mask, options = form(stored if drawn_on == "stored" else shown), {}
    if orientation == 3:
        refused_in_python(lambda: sources.dataset([(picture, mask)]), "drawn_on=")
        options = {"drawn_on": drawn_on}
    from_dataset([picture], [mask], labels_out="y", **options)
    for path in ("db", "y"):
        assert_same(images_of(path), shown[None, None])


@pytest.mark.parametrize("route", BUILDS + WRITES)
def test_an_image_does_not_vanish_in_float32(route):
    images = GRAYS.astype("f8")
    images[0], images[1, 0, 0, 0] = 0, 1e-60
    with pytest.warns(caffedb.DataWarning, match="too small"):
        route(images, LABELS, "some")
    images[1] = 1e-60
    with pytest.raises(caffedb.DataError, match=r"all values of .* too small"):
        route(images, LABELS)


def test_the_whole_set_decides_whatever_is_taken_of_it(cli):
    masks = np.zeros((300, 64, 64), "u1")
    masks[:, 0], masks[-1, 1] = 255, 2
    np.savez("x.npz", x=masks, y=masks)
    run(cli, "build arrays x.npz db --labels-out y --limit 2")
    assert_same(images_of("y")[:, 0], masks[:2])


def test_binary_masks_by_themselves_as_pictures_and_once_stored(cli):
    masks = masks_of([OBJECT] * 4, "u1")
    np.save("masks.npy", masks)
    run(cli, "build arrays masks.npy alone --target-kind mask")
    run(cli, "build arrays masks.npy kept --target-kind mask --no-binary-masks")
    from_dataset(GRAYS, map(Image.fromarray, masks), labels_out="pictures")
    from_dataset(masks, LABELS, "items", target_kind="mask")
    run(cli, "export kept kept.npz")
    run(cli, "build arrays kept.npz exported --target-kind mask")
    from_memory(GRAYS, masks, "x", "y", binary_masks=False)
    caffedb.build(sources.dataset(Reader("x", targets="y")), "x2", labels_out="read")
    tops = {"alone": 1, "pictures": 1, "items": 1, "kept": 255, "exported": 255, "read": 255}
    for path, top in tops.items():
        assert_same(images_of(path)[:, 0], masks // 255 * np.uint8(top))


@pytest.mark.parametrize(
    ("prefix", "option", "is_swapped"),
    [
        ("emnist-letters-train", "", True),
        ("EMNIST-digits-train", "--transpose", True),
        ("emnist-letters-train", "--no-transpose", False),
        ("train", "", False),
        ("train", "--transpose", True),
    ],
)
def test_emnist_is_upright(cli, here, prefix, option, is_swapped):
    images, labels = write_mnist(here / "in", prefix=prefix, shape=(4, 5))
    assert run(cli, f"build mnist in db {option}").err == ""
    assert_holds("db", images.swapaxes(2, 3) if is_swapped else images, labels)


def test_emnist_does_not_resume_the_other_way_up(cli, here):
    write_mnist(here / "in", prefix="emnist-letters-train")
    run(cli, "build mnist in db")
    assert "Nothing was left" in run(cli, "build mnist in db --resume --transpose").out
    refused(cli, "build mnist in db --resume --no-transpose")


def test_a_heading_above_cifars_names_does_not_shift_them(cli, here):
    write_cifar10(here / "in")
    Path("in/batches.meta.txt").write_text("\n".join(["name", *"abcdefghij"]))
    refused(cli, "build cifar in db", "batches.meta.txt has 11 lines")


def test_an_image_is_named_by_its_place_in_the_whole_input():
    images = np.zeros((3000, 1, 10, 10), "f4")
    images[2500, 0, 9, 9] = np.nan
    source = sources.arrays(images, np.zeros(3000))
    refused_in_python(lambda: caffedb.build(source, "db", shuffle=True), "image 2500 ")
    refused_in_python(lambda: by_write_batch(images, None), "image 2500 ")


def test_a_vector_of_integers_is_never_rounded():
    vectors = np.full((4, 2), 2**24 + 1)
    refused_in_python(lambda: from_memory(GRAYS, vectors, labels_out="y"), "16777217")


FER2013 = "emotion,pixels,Usage\n" + f"3,{' '.join(['70'] * 48 * 48)},Training\n" * 3


@pytest.mark.parametrize(
    ("kind", "text", "words"),
    [
        ("mnist", FER2013, "a column for each pixel"),
        ("mnist", "emotion,pixels\n3,70 80 82 72\n", "a column for each pixel"),
        ("arrays", FER2013, "a .npy, .npz or HDF5 file"),
        ("arrays", "data/train_0.h5\ndata/train_1.h5\n", "a .npy, .npz or HDF5 file"),
        ("mnist", "data/train_0.h5\ndata/train_1.h5\n", "a column for each pixel"),
    ],
    ids=["FER2013 as MNIST", "two columns", "FER2013", "HDF5 files", "HDF5 files as MNIST"],
)
def test_other_formats_are_told_what_is_read(cli, kind, text, words):
    Path("given.txt").write_text(text)
    error = refused(cli, f"build {kind} given.txt db", "given.txt", words).err
    assert "build images" not in error
    assert "build mnist` packs" not in error


WITHOUT_LOCKS = """
import ctypes, errno, struct, sys
# A seccomp filter, under which flock (73) fails in this process, as on some network file systems.
steps = (0x20, 0, 0, 0), (0x15, 0, 1, 73), (6, 0, 0, 0x50000 | errno.ENOLCK), (6, 0, 0, 0x7FFF0000)
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
prctl = ctypes.CDLL(None).prctl
if prctl(38, 1, 0, 0, 0) or prctl(22, 2, struct.pack("HP", 4, ctypes.addressof(code))):
    sys.exit(77)
from caffedb.cli import main
main(sys.argv[1:])
"""


@pytest.mark.skipif(platform.machine() != "x86_64" or sys.platform != "linux", reason="seccomp")
def test_hdf5_where_files_cannot_be_locked():
    h5py = require_module("h5py")
    save_hdf5("part.h5", data=GRAYS, label=LABELS)
    layout = h5py.VirtualLayout(GRAYS.shape, "u1")
    layout[:] = h5py.VirtualSource("part.h5", "data", GRAYS.shape)
    with h5py.File("x.h5", "w") as file:
        file.create_virtual_dataset("data", layout)
        file["label"] = h5py.ExternalLink("part.h5", "label")
    command = [sys.executable, "-c", WITHOUT_LOCKS, "build", "arrays", "x.h5", "db"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 77:
        pytest.skip("needs seccomp")
    assert done.returncode == 0, done.stderr
    assert_holds("db", GRAYS, LABELS)
