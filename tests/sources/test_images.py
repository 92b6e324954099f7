import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

import caffedb

from support import (
    LISTED,
    assert_same,
    bgr,
    lmdb_items,
    needs,
    photo,
    pixels,
    save_image,
    write_listed,
)

RGB = photo()
GRAY = RGB[..., 0]
FOLDERS = ("build", "images", "root", "--no-shuffle")


def labels_of(path):
    return [record.label for record in caffedb.Reader(path)]


def gap(actual, expected):
    assert actual.shape == expected.shape
    return np.abs(actual.astype(float) - expected).mean()


def test_class_folders(cli):
    for name in ("dog/2.png", "dog/10.png", "cat/deep/a.png", ".trash/x.png", "__MACOSX/x.png"):
        save_image(f"root/{name}", RGB)
    for name in ("dog/.DS_Store", "dog/Thumbs.db", "dog/._2.png", "README.txt"):
        Path("root", name).write_text("junk")
    for _ in range(2):  # The first database, inside the root, does not become a class.
        assert cli(*FOLDERS, "root/db", "--overwrite").err == ""
    db = caffedb.Reader("root/db")
    assert db.keys() == [b"00000000_cat/deep/a.png", b"00000001_dog/10.png", b"00000002_dog/2.png"]
    assert labels_of("root/db") == [0, 1, 1]
    assert db.class_names == ["cat", "dog"]
    assert db.channel_order == "bgr"
    Path("classes").write_text("dog\nbird\ncat\n")
    cli(*FOLDERS, "fixed", "--classes", "classes")
    assert labels_of("fixed") == [2, 0, 0]


def test_imagenets_synset_words(cli):
    save_image("root/n01443537/a.png", RGB)
    Path("words").write_text("n01440764 tench, Tinca tinca\nn01443537 goldfish\n")
    cli(*FOLDERS, "db", "--classes", "words")
    assert labels_of("db") == [1]


def test_folders_that_would_lose_images(cli):
    cli.refuses(*FOLDERS, "db", saying=["root: no such folder"])
    save_image("root/loose.png", RGB)
    cli.refuses(*FOLDERS, "db", saying=["no class subfolders", "--list"])
    save_image("root/b/0.png", RGB)
    Path("root/a").mkdir()
    cli.refuses(*FOLDERS, "db", saying=["loose.png", "--skip-bad"])
    warned = cli(*FOLDERS, "db", "--skip-bad").err
    assert "loose.png" in warned
    assert "no images in a" in warned
    assert labels_of("db") == [1]


@needs("symbolic links")
def test_a_link_to_a_folder_above(cli):
    save_image("root/b/0.png", RGB)
    Path("root/b/loop").symlink_to("..")
    assert "link to a folder above" in cli.run(*FOLDERS, "other", "--skip-bad").err


def through_jpeg(record):
    """What Pillow's JPEG at quality 95 makes of a record's pixels."""
    picture = record[0] if len(record) == 1 else record[::-1].transpose(1, 2, 0)
    decoded = np.array(Image.open(save_image("reference.jpg", picture, quality=95)))
    return decoded[None] if len(record) == 1 else bgr(decoded)


def rotated(suffix, **options):
    exif = Image.Exif()
    exif[0x0112] = 6
    return save_image(f"root/c/x.{suffix}", np.rot90(RGB).copy(), exif=exif, **options)


PALETTE = Image.fromarray(RGB).quantize(64)
KINDS = {
    "exif jpeg": (lambda: rotated("jpg", quality=98, subsampling=0), RGB, 2),
    "exif png": (lambda: rotated("png"), RGB, 0),
    "exif tiff": (lambda: rotated("tif"), RGB, 0),
    "alpha": (lambda: save_image("root/c/x.png", np.dstack([RGB, GRAY])), RGB, 0),
    "gray and alpha": (
        lambda: save_image("root/c/x.png", np.dstack([GRAY, RGB[..., 1]])),
        np.dstack([GRAY] * 3),
        0,
    ),
    "palette": (
        lambda: save_image("root/c/x.png", PALETTE, transparency=0),
        np.array(PALETTE.convert("RGB")),
        0,
    ),
    "alpha tiff": (lambda: save_image("root/c/x.tif", np.dstack([RGB, GRAY])), RGB, 0),
    "gif": (lambda: save_image("root/c/x.gif", PALETTE), np.array(PALETTE.convert("RGB")), 0),
    "cmyk": (
        lambda: save_image("root/c/x.jpg", Image.fromarray(RGB).convert("CMYK"), quality=98),
        RGB,
        2,
    ),
    "gray": (lambda: save_image("root/c/x.jpg", GRAY, quality=98), np.dstack([GRAY] * 3), 2),
    "bmp": (lambda: save_image("root/c/x.bmp", RGB), RGB, 0),
    "webp": (lambda: save_image("root/c/x.webp", RGB, lossless=True), RGB, 0),
    "16-bit": (
        lambda: save_image("root/c/x.png", GRAY.astype("u2") * 256 + 200),
        np.dstack([GRAY] * 3),
        0,
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_one_rule_for_raw_and_encoded(cli, kind):
    make, expected, tolerance = KINDS[kind]
    file = make()
    for colour in (["--alpha", "drop"], ["--alpha", "drop", "--gray"]):
        warned = cli(*FOLDERS, "raw", *colour, "--overwrite").err
        words = {"16-bit": "--float"}.get(kind)
        assert (words in warned) if words else warned == ""
        raw = caffedb.Reader("raw")[0].image
        if "--gray" in colour:
            assert gap(raw[0], expected @ [0.299, 0.587, 0.114]) <= tolerance + 1
        else:
            assert gap(raw, bgr(expected)) <= tolerance
        for encode in ("keep", "png", "jpg"):
            cli(*FOLDERS, "db", *colour, "--encode", encode, "--overwrite")
            with caffedb.Reader("db") as db:
                assert db.datum(0).encoded
                if encode == "jpg" and db.datum(0).data != file.read_bytes():
                    assert gap(db[0].image, through_jpeg(raw)) < 1
                else:
                    assert_same(db[0].image, raw)


def test_float_keeps_sixteen_bits(cli):
    deep = GRAY.astype("u2") * 256 + 200
    save_image("root/c/x.png", deep)
    save_image("root/c/y.tif", GRAY / np.float32(7))
    assert "only --float" in cli.run(*FOLDERS, "db").err
    assert cli(*FOLDERS, "db", "--float", "--gray").err == ""
    assert_same(
        caffedb.Reader("db").read([0, 1]).images[:, 0], np.stack([deep, GRAY / np.float32(7)])
    )


@pytest.mark.parametrize("suffix", ["jpg", "png"])
def test_original_bytes_are_kept_where_they_are_right(cli, suffix):
    original = save_image(f"root/c/x.{suffix}", RGB).read_bytes()

    def stored(*options):
        cli(*FOLDERS, "db", "--overwrite", *options)
        return caffedb.Reader("db").datum(0).data

    assert stored("--encode", "keep") == stored("--encode", suffix) == original
    assert stored("--encode", "keep", "--height", 24, "--width", 32) == original
    resized = Image.open(io.BytesIO(stored("--encode", "keep", "--height", 8, "--width", 9)))
    assert resized.size == (9, 8)
    assert resized.format == Image.open(f"root/c/x.{suffix}").format
    assert len(stored("--encode", "jpg", "--quality", 10)) < len(
        stored("--encode", "jpg", "--quality", 99)
    )


@pytest.mark.parametrize("tall", [False, True])
def test_resize_modes(cli, tall):
    stripes = np.tile(np.repeat(np.uint8([50, 100, 100, 200]), 8), (16, 1))
    save_image("root/c/x.png", stripes.T.copy() if tall else stripes)
    padded = np.zeros((8, 8), np.uint8)
    padded[2:6] = stripes[:4, ::4]
    expected = {"squash": stripes[::2, ::4], "crop": np.full((8, 8), 100, np.uint8), "pad": padded}
    for mode, image in expected.items():
        cli(*FOLDERS, mode, "--gray", "--height", 8, "--width", 8, "--resize-mode", mode)
        assert_same(caffedb.Reader(mode)[0].image[0], image.T if tall else image)


@pytest.mark.parametrize(
    "options",
    [["--height", 8], ["--resize-mode", "pad"], ["--float", "--encode", "png"], ["--quality", 50]],
)
def test_options_that_make_no_sense(cli, options):
    write_listed()
    cli.refuses(*LISTED, "db", *options, saying=["--"], status=2)


def test_any_number_of_workers_gives_the_same(cli):
    write_listed(90, "jpg")
    options = "--shuffle", "--encode", "jpg", "--height", 9, "--width", 9
    for workers in (1, 2, 7):
        mean = f"{workers}/mean.binaryproto"
        cli(*LISTED, workers, "--workers", workers, "--mean-out", mean, *options)
        assert lmdb_items(str(workers)) == lmdb_items("1")
        assert_same(caffedb.load_mean(mean), caffedb.compute_mean("1"))


def test_different_sizes(cli):
    write_listed()
    save_image("root/2.png", photo(10, 10))
    save_image("root/3.png", photo(11, 11))
    words = ["line 3: root/2.png is 3x10x10", "root/0.png is 3x24x32", "--height"]
    warned = cli(*LISTED, "db").err
    assert warned.count("Warning") == 1
    assert all(word in warned for word in words)
    assert cli(*LISTED, "encoded", "--encode", "keep").err == warned
    for options in ([], ["--encode", "keep"]):
        cli.refuses(*LISTED, "other", "--mean-out", "mean", *options, saying=words)


def png_claiming(width, height):
    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 0, 0, 0, 0)
    content = save_image("small.png", GRAY).read_bytes()
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


def cut(suffix):
    content = save_image(f"whole.{suffix}", pixels(64, 64, 3)).read_bytes()
    return content[: len(content) * 3 // 4]


BAD_FILES = {
    "empty": (lambda: b"", "empty"),
    "text": (lambda: b"hello", "not an image"),
    "html": (lambda: b"<html>", "web page"),
    "huge": (lambda: png_claiming(60000, 60000), "--max-pixels"),
    **{f"cut {s}": (lambda s=s: cut(s), "cut short") for s in ("jpg", "png", "bmp", "tif", "webp")},
}


@pytest.mark.parametrize("encode", [[], ["--encode", "keep"]])
@pytest.mark.parametrize("fault", BAD_FILES)
def test_bad_files(cli, fault, encode):
    write_listed()
    make, words = BAD_FILES[fault]
    Path("root/4.png").write_bytes(make())
    outcome = cli.refuses(
        *LISTED, "db", *encode, saying=["list.txt, line 5: root/4.png", words, "--skip-bad"]
    )
    assert outcome.err.startswith("Error:")


def test_max_pixels(cli):
    write_listed()
    cli.refuses(*LISTED, "db", "--max-pixels", 24 * 32 - 1, saying=["32 wide and 24 high"])
    cli(*LISTED, "db", "--max-pixels", 24 * 32)


def test_label_database_stays_aligned_through_skips_and_copies(cli):
    images, _ = write_listed(20)
    Path("list.txt").write_text("".join(f"{i}.png {i} {i / 4} -1\n" for i in range(20)))
    Path("root/0.png").unlink()
    Path("root/7.png").write_bytes(b"")
    outcome = cli(*LISTED, "db", "--labels-out", "labels", "--skip-bad", "--shuffle")
    assert outcome.out == "Wrote 18 records to db, their labels to labels; skipped 2 files\n"
    assert "line 1: root/0.png: the file is missing" in outcome.err
    assert "line 8: root/7.png: the file is empty" in outcome.err
    for name, alone in ("db", ["--no-targets"]), ("labels", []):
        cli("copy", name, f"{name}2", "--shuffle", "--seed", 5, "--limit", 11, *alone)
        cli("split", name, f"{name}3", f"{name}4", "--val-fraction", 0.3, *alone)
    for copy, count in (("", 18), ("2", 11), ("3", 13), ("4", 5)):
        pairs = list(zip(caffedb.Reader(f"db{copy}"), caffedb.Reader(f"labels{copy}"), strict=True))
        assert len(pairs) == count
        for image, labels in pairs:
            i = int(image.key[9:-4])
            assert image.key == labels.key
            assert_same(image.image, images[i])
            assert_same(labels.image, np.float32([i, i / 4, -1]).reshape(3, 1, 1))


def test_skipping_is_reported_and_cannot_leave_nothing():
    write_listed(2)
    Path("root/0.png").write_bytes(b"")
    source = caffedb.sources.images("root", "list.txt", skip_bad=True)
    with pytest.warns(caffedb.DataWarning, match="skipped"):
        report = caffedb.build(source, "db")
    assert report.count == 1
    assert [skipped.path for skipped in report.skipped] == ["root/0.png"]
    assert caffedb.Reader("db").keys() == [b"00000001_1.png"]
    with pytest.warns(caffedb.DataWarning), pytest.raises(caffedb.DataError, match="every file"):
        caffedb.build(source, "none", limit=1)
    assert sorted(path.name for path in Path().iterdir()) == ["db", "list.txt", "root"]


@pytest.mark.parametrize("output", ["list.txt", "root/3.png"])
def test_the_mean_cannot_replace_an_input(cli, output):
    write_listed()
    cli.refuses(*LISTED, "db", "--mean-out", output, "--overwrite", saying=["overwrite the input"])


def test_encoded_records_are_decoded_everywhere(cli):
    with caffedb.Writer("db") as out:
        out.write_encoded(save_image("a.png", RGB).read_bytes(), label=3)
        out.write_encoded(save_image("b.jpg", GRAY).read_bytes(), label=300, key="gray")
        for content in (cut("jpg"), cut("bmp"), save_image("x.gif", RGB).read_bytes(), b"junk"):
            with pytest.raises(caffedb.DataError, match="record 2"):
                out.write_encoded(content)
    assert [record.image.shape for record in caffedb.Reader("db")] == [(3, 24, 32), (1, 24, 32)]
    assert caffedb.Reader("db", decode="gray").read([0, 1]).images.shape == (2, 1, 24, 32)
    images, labels = caffedb.Reader("db", decode="color", channel_order="rgb").read([0, 1])
    assert_same(images[0], RGB.transpose(2, 0, 1))
    assert labels.tolist() == [3, 300]
    cli.refuses("mean", "db", saying=["'gray' is 1x24x32", "--decode color"])
    cli("mean", "db", "mean", "--decode", "color")
    assert_same(caffedb.load_mean("mean"), images[:, ::-1].mean(axis=0, dtype="f4"))
    described = cli("info", "db").out
    assert "3x24x32 (1), 1x24x32 (1)" in described
    assert "encoded PNG (1), encoded JPEG (1)" in described
    assert cli("show", "db").err == ""


@pytest.mark.parametrize("module", ["cv2", "simplejpeg"])
def test_a_missing_extra_is_one_line(module):
    write_listed(suffix="jpg" if module == "simplejpeg" else "png")
    code = f"import sys; sys.modules['{module}'] = None; from caffedb.cli import main; main()"
    command = [sys.executable, "-c", code, *LISTED, "db"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "pip install opencv-python-headless simplejpeg" in done.stderr


def test_a_colour_float_tiff(cli):
    Path("root/c").mkdir(parents=True)
    cv2.imwrite("root/c/x.tif", RGB / np.float32(7), [cv2.IMWRITE_TIFF_COMPRESSION, 1])
    cli(*FOLDERS, "db", "--float")
    assert_same(caffedb.Reader("db")[0].image, RGB.transpose(2, 0, 1) / np.float32(7))
