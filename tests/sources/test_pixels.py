"""Odd metadata changes nothing, lost data is an error, and what cannot be read is named."""

import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image, ImageOps

import caffedb
from caffedb.proto.datum_pb2 import Datum

import image_files as files
from image_files import DEEP, JPEG, RGB, place, saved
from support import assert_same, bgr, numbered, write_listed, write_lmdb

BUILD = ("build", "images", "root", "db", "--overwrite")
GRAY = RGB[..., 0]


def stored():
    return caffedb.Reader("db")[0].image


def write_encoded_by_hand(path, *contents):
    values = [Datum(data=content, encoded=True).SerializeToString() for content in contents]
    write_lmdb(path, numbered(values))


def by_opencv(content):
    return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_COLOR).transpose(2, 0, 1)


@pytest.mark.parametrize("name", [*files.ODD_JPEGS, *files.ODD_LOSSLESS])
def test_odd_files_give_the_whole_picture(cli, name):
    content = (files.ODD_JPEGS | files.ODD_LOSSLESS)[name]
    expected = by_opencv(JPEG) if name in files.ODD_JPEGS else bgr(RGB)
    place(content, name)
    for options in ([], ["--encode", "keep"]):
        cli(*BUILD, *options)
        assert_same(stored(), expected)
    write_encoded_by_hand("theirs", content)
    assert_same(caffedb.Reader("theirs")[0].image, expected)
    assert "3x48x64" in cli("info", "theirs").out
    cli("verify", "theirs")


def test_a_zstd_tiff(cli):
    # A Zstandard frame of one raw block, since not every Pillow can write the format.
    raw = RGB.tobytes()
    frame = b"\x28\xb5\x2f\xfd\0\x38" + (len(raw) << 3 | 1).to_bytes(3, "little") + raw
    plain = files.tiff([frame], bits=8, channels=3, photometric=2)
    content = plain.replace(b"\3\1\3\0\1\0\0\0\1\0", b"\3\1\3\0\1\0\0\0\x50\xc3")
    place(content, "x.tif")
    try:
        Image.open(io.BytesIO(content)).load()
    except OSError:
        assert "compression 50000" in cli.run(*BUILD).err
    else:
        cli(*BUILD)
        assert_same(stored(), bgr(RGB))


@pytest.mark.parametrize("kind", files.CUT_JPEGS)
def test_lost_jpeg_data_is_an_error_everywhere(cli, kind):
    content = files.CUT_JPEGS[kind]
    place(content)
    for options in ([], ["--gray"], ["--encode", "keep"]):
        cli.refuses(*BUILD, *options, saying=["x.jpg", "cut short"])
    write_encoded_by_hand("theirs", content)
    for command in (["verify", "theirs"], ["export", "theirs", "out"]):  # info reads headers only.
        outcome = cli.run(*command)
        assert outcome.status == 1
        assert "cut short" in outcome.out + outcome.err
    with pytest.raises(caffedb.DataError, match="cut short"):
        caffedb.Reader("theirs").read([0])
    with pytest.raises(caffedb.DataError, match="cut short"), caffedb.Writer("own") as out:
        out.write_encoded(content)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_exif_orientation(cli, orientation):
    content = saved("JPEG", quality=95, exif=files.exif(orientation))
    place(content)
    cli(*BUILD)
    assert_same(stored(), by_opencv(content))
    assert stored().shape[:0:-1] == ImageOps.exif_transpose(Image.open("root/c/x.jpg")).size


@pytest.mark.parametrize("order", "<>")
def test_planar_sixteen_bit_tiff(cli, order):
    place(files.planar_tiff(order), "x.tif")
    assert "--float" in cli(*BUILD).err
    assert_same(stored(), bgr(RGB))
    cli(*BUILD, "--float")
    assert_same(stored(), bgr(DEEP).astype("f4"))


def test_twelve_bit_tiff(cli):
    values = DEEP[..., 0] >> 4
    place(files.twelve_bit_tiff(values), "x.tif")
    cli(*BUILD, "--float", "--gray")
    assert_same(stored()[0], values.astype("f4"))
    assert "12-bit" in cli(*BUILD, "--gray").err
    assert_same(stored()[0], GRAY)


def test_a_deep_tiff_whose_zero_is_white(cli):
    place(files.tiff([DEEP[..., 0].astype("<u2").tobytes()], bits=16, photometric=0), "x.tif")
    cli(*BUILD, "--gray")
    assert_same(stored()[0], 255 - GRAY)


FOREIGN = {"WebP": files.WEBP, "BigTIFF": files.big_tiff(), "16-bit": saved("PNG", DEEP[..., 0])}


@pytest.mark.parametrize("kind", FOREIGN)
def test_formats_that_caffe_aborts_on(cli, kind):
    content = FOREIGN[kind]
    place(content, "x.tif")
    cli(*BUILD, "--encode", "keep")
    assert caffedb.Reader("db").datum(0).data.startswith(b"\x89PNG")
    with pytest.warns(caffedb.DataWarning, match=kind), caffedb.Writer("own") as out:
        out.write_encoded(content)
        out.write_encoded(content)
    outcome = cli("verify", "own")
    assert (outcome.out + outcome.err).count(kind) == 1


def test_growth_is_reported_once(cli):
    for name in ("a.jpg", "b.jpg"):
        place(saved("JPEG", GRAY), name)
    warned = cli(*BUILD, "--encode", "keep").err
    growth = len(caffedb.Reader("db").datum(0).data) / Path("root/c/a.jpg").stat().st_size
    assert warned.count("Warning") == 1
    assert f"{growth:.1f} times" in warned
    assert cli(*BUILD, "--encode", "keep", "--gray").err == ""


UNREADABLE = {
    "HEIC": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic" + bytes(99),
    "JPEG XL": b"\xff\x0a" + bytes(99),
    "6 channels": files.tiff([RGB.tobytes() * 2], bits=8, channels=6),
    "lossless JPEG": JPEG.replace(b"\xff\xc0", b"\xff\xc3", 1),
    "hierarchical JPEG": JPEG.replace(b"\xff\xc0", b"\xff\xc5", 1),
}


@pytest.mark.parametrize("kind", UNREADABLE)
def test_unreadable_kinds_are_named(cli, kind):
    place(UNREADABLE[kind])
    assert "damaged" not in cli.refuses(*BUILD, saying=["x.jpg", kind]).err


def test_numpy_options_are_the_same_as_plain_ones():
    write_listed()
    from_numpy = {"height": np.int64(8), "width": np.uint8(200), "gray": np.True_}
    caffedb.build(caffedb.sources.images("root", "list.txt", **from_numpy), "db")
    plain = caffedb.sources.images("root", "list.txt", height=8, width=200, gray=True)
    report = caffedb.build(plain, "db", resume=True)
    assert (report.count, report.was_finished) == (6, True)
