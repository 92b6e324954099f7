"""Where reading does something to an image, and not to the picture that is its target."""

import numpy as np
import pytest

import caffedb

from image_files import exif, saved
from support import assert_same, photo, pixels, write_images

READS = [lambda db: db[0], lambda db: db.read()]


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("encode", ["raw", "png"])
def test_a_decode_that_would_turn_only_the_image_is_refused(cli, read, encode):
    with caffedb.Writer("x") as out:
        out.write_encoded(saved("JPEG", photo(8, 8), exif=exif(6)))
    mask = pixels(1, 8, 8) % 3
    write_images("y", [mask], [0])
    *_, image, _ = read(caffedb.Reader("x", targets="y"))
    with pytest.raises(caffedb.DataError, match=r"but not its target.*caffedb copy --encode raw"):
        read(caffedb.Reader("x", targets="y", decode="color"))
    cli("copy", "x", "x2", "--targets", "y", "--labels-out", "y2", "--encode", encode)
    *_, turned, target = read(caffedb.Reader("x2", targets="y2", decode="color"))
    assert_same(turned, np.rot90(image, -1, (-2, -1)))
    assert np.array_equal(target.squeeze(), np.rot90(mask[0], -1))
