"""What the grid draws, read back from its pixels."""

import numpy as np
import pytest
from PIL import Image

import caffedb

from support import assert_same, pixels

SIDE = 84  # Of a tile. Six pixels lie between tiles.


def flat(values, channels=1):
    return np.broadcast_to(
        np.uint8(values).reshape(-1, channels, 1, 1), (len(values), channels, 4, 4)
    )


def write(path, images, **options):
    with caffedb.Writer(path, **options) as out:
        out.write_batch(images, np.arange(len(images)) % 2)
    return path


def tiles(picture, count):
    return [np.asarray(picture)[6 : 6 + SIDE, 6 + 90 * i :][:, :SIDE] for i in range(count)]


def shown(cli, *options, count=3):
    cli("show", *options, "--limit", count)
    return [int(tile[0, 0, 0]) for tile in tiles(Image.open("grid.png"), count)]


def test_choosing_the_records(cli):
    write("db", flat(range(20)))
    assert shown(cli, "db", "--start", 5) == [5, 6, 7]
    assert shown(cli, "db", "--label", 1, "--start", 1) == [3, 5, 7]
    order = np.random.RandomState([4, 0, 0, 0]).permutation(20).tolist()
    assert shown(cli, "db", "--shuffle", "--seed", 4, "--start", 2) == order[2:5]
    cli.refuses("show", "db", "--start", 20, saying=["past the end"])


def test_arrays_batches_and_means():
    images = pixels(5, 3, 4, 4)
    db = caffedb.Reader(write("db", images, channel_order="rgb"))
    assert caffedb.grid(db.read(), channel_order="rgb") == caffedb.grid(db)
    for given in (images, list(images), images / 255):
        drawn = tiles(caffedb.grid(given, channel_order="rgb"), 5)
        assert_same(np.stack(drawn)[:, ::21, ::21], images.transpose(0, 2, 3, 1))
    caffedb.save_mean("mean.npy", images[0])
    for given in ("mean.npy", caffedb.load_mean("mean.npy")):
        with pytest.raises(caffedb.DataError, match="channel_order"):
            caffedb.grid(given)
        drawn = np.asarray(caffedb.grid(given, channel_order="bgr"))
        assert_same(drawn[::64, ::64], images[0, ::-1].transpose(1, 2, 0))
    with pytest.raises(caffedb.DataError, match="CHW"):
        caffedb.grid(np.arange(5))


def test_float_vectors_are_written_out():
    first, second = tiles(
        caffedb.grid(write("db", np.float32([[9, 0, 0.5], [9, 0, 0.25]])[..., None, None])), 2
    )
    assert (first[..., 0] == first[..., 2]).all()
    assert (first == 255).mean() > 0.8
    assert (first != second).any()


def test_masks_lie_over_their_images_in_distinct_colours(cli):
    masks = np.tile(np.uint8([0, 1, 2, 255]), (1, 1, 4, 1))
    cli("show", write("images", flat([100])), "--targets", write("masks", masks))
    clear, *coloured = map(tuple, tiles(Image.open("grid.png"), 1)[0][0, ::21].tolist())
    assert clear == (100, 100, 100)
    assert len({clear, *coloured}) == 4
    assert all(max(colour) - min(colour) > 100 for colour in coloured[:2])


def test_vectors_stand_under_their_images():
    def caption(value):
        targets = write(f"{value}", np.full((1, 2, 1, 1), value, "f4"))
        return np.asarray(caffedb.grid(caffedb.Reader("images", targets=targets)))[6 + SIDE :]

    write("images", flat([100]))
    assert (caption(1.5) != caption(2.5)).any()
