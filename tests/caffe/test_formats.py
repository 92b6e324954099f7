"""Whatever a build stores, Caffe's Data layer reads."""

import json
from itertools import product
from pathlib import Path

import numpy as np
from PIL import Image, features

import caffedb

import image_files as files
from image_files import DEEP, RGB, place, saved
from support import assert_same

READ_ALL_LAYERS = """
import caffe, numpy as np
net = caffe.Net("layers.prototxt", caffe.TEST)
np.savez("layers.npz", **net.forward())
"""


def every_kind():
    picture = Image.fromarray(RGB)
    modes = {
        "png": ("1", "L", "LA", "P", "RGB", "RGBA"),
        "jpeg": ("L", "RGB", "CMYK"),
        "bmp": ("1", "L", "P", "RGB", "RGBA"),
        "tiff": ("1", "L", "LA", "P", "RGB", "RGBA", "CMYK"),
        "ppm": ("1", "L", "RGB"),
        "webp": ("RGB", "RGBA"),
        "gif": ("P",),
        "jpeg2000": ("L", "RGB"),
    }
    if "avif" in features.get_supported_modules():
        modes["avif"] = ("RGB",)
    kinds = files.ODD_JPEGS | files.ODD_LOSSLESS
    for kind, listed in modes.items():
        kinds |= {f"{mode}.{kind}": saved(kind, picture.convert(mode)) for mode in listed}
    for compression in ("tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg"):
        kinds[f"{compression}.tif"] = saved("TIFF", compression=compression)
    for kind in ("jpeg", "png", "tiff"):
        kinds[f"rotated.{kind}"] = saved(kind, np.rot90(RGB).copy(), exif=files.exif(6))
    return kinds | {
        "progressive.jpg": files.PROGRESSIVE,
        "transparent.png": saved("PNG", picture.convert("P"), transparency=0),
        "deep.png": saved("PNG", DEEP[..., 0]),
        "deep.pgm": b"P5 64 48 65535\n" + DEEP[..., 0].astype(">u2").tobytes(),
        "planar.tif": files.planar_tiff("<"),
        "twelve.tif": files.twelve_bit_tiff(DEEP[..., 0] >> 4),
    }


def test_every_format_in_every_mode(caffe, cli):
    kinds = every_kind()
    for name, content in kinds.items():
        place(content, name)
    Path("list.txt").write_text("".join(f"c/{name} 0\n" for name in kinds))
    builds = {
        f"{encode}-{colour}": ["--gray"] * (colour == "gray")
        + ["--encode", encode] * (encode != "raw")
        for encode, colour in product(("raw", "keep", "jpg", "png"), ("colour", "gray"))
    }
    for name, options in builds.items():
        cli("build", "images", "root", name, "--list", "list.txt", *options)
    Path("layers.prototxt").write_text(
        "".join(
            f'layer {{ name: {name} type: "Data" top: {name} data_param '
            f"{{ source: {name} backend: LMDB batch_size: {len(kinds)} }} }}\n"
            for name in map(json.dumps, builds)
        )
    )
    caffe("python", "-c", READ_ALL_LAYERS)
    with np.load("layers.npz") as blobs:
        for name in builds:
            db = caffedb.Reader(name)
            for position, theirs in enumerate(blobs[name]):
                key, ours, _ = db[position]
                assert theirs.shape == ours.shape, (name, key)
                if db.datum(position).data.startswith(b"\xff\xd8") and len(ours) == 3:
                    # Builds of libjpeg enlarge the colour planes differently, but not brightness.
                    gap = np.tensordot([0.114, 0.587, 0.299], theirs - ours, 1)
                    assert np.abs(gap).mean() < 1, (name, key)
                else:
                    assert np.array_equal(theirs, ours), (name, key)
    for colour in ("colour", "gray"):
        raw = caffedb.Reader(f"raw-{colour}").read(range(len(kinds))).images
        for encode in ("keep", "png"):
            assert_same(caffedb.Reader(f"{encode}-{colour}").read(range(len(kinds))).images, raw)
