"""load_image and resize_image, by arithmetic that needs no Caffe."""

import io
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb.io import load_image, resize_image

from image_files import RGB, exif, saved
from support import assert_same, require_module

PICTURE = Image.fromarray(RGB)


def test_a_file_is_rgb_from_0_to_1_without_its_alpha_or_its_turn():
    data = saved("PNG", np.uint8([[[255, 0, 0, 0], [0, 51, 255, 9]]]), exif=exif(6))
    Path("a.png").write_bytes(data)
    for file in ("a.png", Path("a.png"), io.BytesIO(data)):
        assert_same(load_image(file), np.float32([[[1, 0, 0], [0, 0.2, 1]]]))
    assert_same(load_image("a.png", False), np.float32([[[0.2125], [0.2 * 0.7154 + 0.0721]]]))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"words", "not an image"),
        (saved("JPEG")[:-200], "cut short"),
        (saved("GIF", save_all=True, append_images=[PICTURE.rotate(9)]), "several frames"),
        (saved("TIFF", PICTURE.quantize(9)), "save it as a PNG"),
        (saved("TIFF", np.float32([[7]])), "save it as a PNG"),
        (b"P5 1 1 15 \x07", "save it as a PNG"),
        (b"P5 1 1 65535 \x07\x07", "save it as a PNG"),
    ],
    ids=range(7),
)
def test_a_file_is_refused_by_name(data, cause):
    Path("bad").write_bytes(data)
    with pytest.raises(caffedb.DataError, match=f"^bad: .*{cause}"):
        load_image("bad")


def test_what_is_no_file():
    with pytest.raises(caffedb.NotFoundError, match=r"^missing: "):
        load_image("missing")
    with pytest.raises(caffedb.UsageError, match="must be a path"):
        load_image(None)


def test_three_channels_align_the_edges_and_two_align_the_corner_pixels():
    require_module("skimage")
    ramp = np.uint8([0, 12]).reshape(1, 2, 1)
    for channels, values in [(3, [3, 3, 9, 9]), (2, [0, 4, 8, 12])]:
        resized = resize_image(ramp.repeat(channels, 2), np.array([1.0, 4.0]))
        assert_same(resized, np.float32(values).reshape(1, 4, 1).repeat(channels, 2))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ((RGB[..., 0], (4, 4)), r"im\[..., None\]"),
        ((RGB * np.nan, (4, 4)), "NaN"),
        ((RGB, 4), r"\(height, width\)"),
        ((RGB, (4, 0)), "at least 1"),
        ((RGB, (4, 2.5)), "whole number"),
        ((RGB, (4, 4), 6), "from 0 to 5"),
        ((RGB, (24, 32), 0), "midway"),
    ],
)
def test_a_resize_is_refused(arguments, cause):
    require_module("skimage")
    with pytest.raises(caffedb.Error, match=cause):
        resize_image(*arguments)


def test_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "skimage.transform", None)
    with pytest.raises(caffedb.MissingExtraError, match=r"pycaffe extra.*install scikit-image"):
        resize_image(RGB, (4, 4))
