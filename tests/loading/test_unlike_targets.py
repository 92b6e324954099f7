"""Where reading does something to an image, and not to the picture that is its target."""

import pytest

import caffedb

from image_files import exif, saved
from support import assert_same, photo, pixels, write_images

READS = [lambda db: db[0], lambda db: db.read()]


@pytest.mark.parametrize("read", READS)
def test_a_decode_that_turns_an_image(cli, read):
    with caffedb.Writer("x") as out:
        out.write_encoded(saved("JPEG", photo(8, 8), exif=exif(6)))
    write_images("y", pixels(1, 1, 8, 8), [0])
    read(caffedb.Reader("x", targets="y"))
    with pytest.warns(caffedb.DataWarning, match="but not their targets"):
        read(caffedb.Reader("x", targets="y", decode="color"))
    cli("copy", "x", "x2", "--targets", "y", "--labels-out", "y2", "--encode", "png")
    read(caffedb.Reader("x2", targets="y2", decode="color"))


@pytest.mark.parametrize("read", READS)
def test_a_channel_order_that_converts_an_image(read):
    source = caffedb.sources.arrays(pixels(1, 3, 4, 5), [0], channel_order="bgr")
    caffedb.build(source, "x")
    with pytest.warns(caffedb.DataWarning, match="their targets do not"):
        read(caffedb.Reader("x", targets="x", channel_order="rgb"))
    to_rgb = caffedb.Transform(train=False, channel_order="rgb")
    with pytest.warns(caffedb.DataWarning, match="their targets do not"):
        next(iter(caffedb.Reader("x", targets="x").batches(1, transform=to_rgb)))
    read(caffedb.Reader("x", targets="x", channel_order="bgr"))
    targets = caffedb.Reader("x", channel_order="rgb")
    assert_same(*read(caffedb.Reader("x", targets=targets, channel_order="rgb"))[-2:])
