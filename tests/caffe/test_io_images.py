"""load_image and resize_image, against real pycaffe."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffedb

from image_files import DEEP, RGB, exif, planar_tiff, saved
from support import require_module

LOAD = """import sys, caffe, numpy as np
np.savez("theirs", **{name + str(color): caffe.io.load_image(name, color)
                      for name in sys.argv[1:] for color in (True, False)})"""

RESIZE = """import json, caffe, numpy as np
images = np.load("images.npz")
np.savez("theirs", *[caffe.io.resize_image(images[name], size, order)
                     for name, size, order in json.load(open("cases.json"))])"""


def files():
    cv2 = require_module("cv2")
    colour, rgba = Image.fromarray(RGB), Image.fromarray(np.dstack([RGB, RGB[::-1, :, 0]]))
    gray, palette = colour.convert("L"), colour.quantize(40)
    return {
        **{f"rgb.{kind}": saved(kind) for kind in ("png", "bmp", "ppm", "tiff", "jpeg")},
        **{f"gray.{kind}": saved(kind, gray) for kind in ("png", "bmp", "ppm", "tiff", "gif")},
        **{f"rgba.{kind}": saved(kind, rgba) for kind in ("png", "tiff")},
        **{f"palette.{kind}": saved(kind, palette) for kind in ("png", "bmp", "gif")},
        **{f"bits.{kind}": saved(kind, gray.convert("1")) for kind in ("png", "bmp", "ppm")},
        **{f"deep_gray.{kind}": saved(kind, DEEP[..., 0]) for kind in ("png", "tiff")},
        **{f"deep.{kind}": cv2.imencode(f".{kind}", DEEP)[1].tobytes() for kind in ("png", "tif")},
        "planar.tif": planar_tiff(">"),
        "gray_alpha.png": saved("png", rgba.convert("LA")),
        "gray_palette.png": saved("png", gray.convert("P")),
        "clear_palette.png": saved("png", palette, transparency=bytes(range(40))),
        "clear.gif": saved("gif", palette, transparency=3),
        "constant.png": saved("png", np.full((3, 4, 3), 9, "u1")),
        "gray.jpg": saved("jpeg", gray),
        "turned.jpg": saved("jpeg", gray, exif=exif(6)),
        "turned.png": saved("png", exif=exif(6)),
        "cmyk.jpeg": saved("jpeg", colour.convert("CMYK")),
    }


def test_load_image(caffe):
    names = [name for name, data in files().items() if Path(name).write_bytes(data)]
    caffe("python", "-c", LOAD, *names)
    with np.load("theirs.npz") as loaded:
        for name, color in itertools.product(names, (True, False)):
            ours, theirs = caffedb.io.load_image(name, color), loaded[f"{name}{color}"]
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), name
            if name.endswith(".jpeg"):  # In colour, and Caffe links another libjpeg.
                assert np.abs(ours - theirs).mean() < 2 / 255, name
            else:
                assert np.abs(ours - theirs).max() < 1e-7, name


@pytest.mark.filterwarnings("ignore:Bi-quadratic")
def test_resize_image(caffe):
    require_module("skimage")
    noise = np.random.default_rng(0).random((15, 21, 5), np.float32)
    images = {f"{count} channels": noise[..., :count] for count in range(1, 6)}
    images |= {
        "bytes": (noise[..., :3] * 255).astype("u1"),
        "four of bytes": (noise[..., :4] * 255).astype("u1"),
        "signed": noise[..., :3].astype("f8") * 300 - 120,
        "constant": np.full((4, 6, 3), 0.3),
        "two constant": np.full((5, 7, 2), 0.3),
        "row": noise[:1, :, :3],
        "column": noise[:, :1, :1],
    }
    sizes = (15, 21), (5, 7), (8, 10), (30, 42), (47, 64), (4, 50), (1, 1)
    cases = list(itertools.product(images, sizes, range(6)))
    np.savez("images", **images)
    Path("cases.json").write_text(json.dumps(cases))
    caffe("python", "-c", RESIZE)
    with np.load("theirs.npz") as resized:
        for number, (name, size, order) in enumerate(cases):
            ours = caffedb.io.resize_image(images[name], size, order)
            theirs, case = resized[f"arr_{number}"], (name, size, order)
            assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), case
            assert np.abs(ours - theirs).max() <= 1e-6 * np.abs(images[name]).max(), case
