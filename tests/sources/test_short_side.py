"""Shrinking to a short side, against Pillow."""

import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import caffedb

pytestmark = pytest.mark.filterwarnings("error")


def picture(height, width):
    """Large shapes that show a shift or a turn, under noise that shows aliasing."""
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(40, 216, (7, 9, 3), np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.BICUBIC), int)
    noisy = smooth + rng.integers(-25, 26, (height, width, 1))
    return Image.fromarray(noisy.clip(0, 255).astype(np.uint8))


def save(tmp_path, name, size, orientation=1):
    path = tmp_path / "photos" / "class" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture(*size).save(path, exif=exif, quality=95)
    return path


def build(tmp_path, **options):
    caffedb.build(caffedb.sources.images(tmp_path / "photos", **options), tmp_path / "db")
    return caffedb.Reader(tmp_path / "db")


@pytest.mark.parametrize("options", [{}, {"gray": True}, {"float": True}, {"encode": "png"}])
@pytest.mark.parametrize(
    ("name", "size", "orientation", "shrunk"),
    [
        ("a.png", (50, 75), 1, (40, 60)),
        ("a.png", (333, 250), 1, (53, 40)),
        ("a.jpg", (90, 131), 1, (40, 58)),
        ("a.jpg", (211, 301), 1, (40, 57)),
        ("a.jpg", (1001, 803), 1, (49, 40)),
        ("a.jpg", (410, 615), 6, (60, 40)),
        ("a.jpg", (30, 500), 1, (30, 500)),
    ],
)
def test_pixels_are_close_to_pillows(tmp_path, name, size, orientation, shrunk, options):
    with Image.open(save(tmp_path, name, size, orientation)) as file:
        upright = ImageOps.exif_transpose(file).convert("L" if "gray" in options else "RGB")
    expected = np.atleast_3d(upright.resize(shrunk[::-1], Image.BILINEAR)).transpose(2, 0, 1)[::-1]
    with build(tmp_path, short_side=40, **options) as reader:
        image = reader[0].image
    assert image.shape == expected.shape
    assert image.dtype == (np.float32 if "float" in options else np.uint8)
    assert np.abs(image.astype(float) - expected).mean() < 2


def test_keep_leaves_small_files_and_shrinks_others_in_their_format(tmp_path):
    small = save(tmp_path, "a.jpg", (40, 90))
    save(tmp_path, "b.jpg", (400, 300))
    save(tmp_path, "c.png", (41, 82))
    with build(tmp_path, short_side=40, encode="keep") as reader:
        files = [reader.datum(position).data for position in range(3)]
    assert files[0] == small.read_bytes()
    shrunk = [Image.open(io.BytesIO(file)) for file in files[1:]]
    assert [(file.format, file.size) for file in shrunk] == [("JPEG", (40, 53)), ("PNG", (80, 40))]


def test_a_mean_still_needs_one_shape(tmp_path):
    save(tmp_path, "a.png", (50, 75))
    save(tmp_path, "b.png", (75, 50))
    source = caffedb.sources.images(tmp_path / "photos", short_side=40)
    with pytest.raises(caffedb.DataError, match="a mean needs one shape"):
        caffedb.build(source, tmp_path / "db", mean_out=tmp_path / "mean.npy")


@pytest.mark.parametrize(
    "other", [{"height": 8, "width": 8}, {"width": 8}, {"resize_mode": "crop"}]
)
def test_other_ways_to_resize_are_refused(tmp_path, other):
    with pytest.raises(caffedb.UsageError, match="short_side= keeps each image's aspect"):
        caffedb.sources.images(tmp_path, short_side=40, **other)
