"""What the grid draws, read back from its pixels."""

from itertools import combinations, pairwise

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
    of_batch, of_db = np.asarray(caffedb.grid(db.read(), channel_order="rgb")), caffedb.grid(db)
    assert_same(of_batch[:-10], np.asarray(of_db)[: len(of_batch) - 10])  # Keys follow below.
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


def count_of(picture, colour):
    return (np.asarray(picture) == colour).all(axis=2).sum()


@pytest.mark.parametrize(("count", "side"), [(1, 900), (4, 632), (16, 316), (40, 200), (99, 160)])
def test_a_few_large_images_are_drawn_large(count, side):
    images = np.broadcast_to(np.uint8([9, 9, 77])[:, None, None], (count, 3, 900, 900))
    picture = caffedb.grid(images, limit=99, channel_order="rgb")
    assert count_of(picture, (9, 9, 77)) == count * side**2
    assert picture.width < 1750


def test_the_size_of_a_tile_can_be_given(cli):
    write("db", flat([[9, 9, 77]] * 3, 3), channel_order="rgb")
    cli("show", "db", "--tile", 320)
    assert count_of(Image.open("grid.png"), (9, 9, 77)) == 3 * 320**2
    assert caffedb.grid(pixels(4, 8), tile=40).size == (40, 20)
    cli.refuses("show", "db", "--tile", 8, saying=["tile", "32"], status=2)
    with pytest.raises(caffedb.UsageError, match="lower tile= or limit="):
        caffedb.grid(flat(range(40)), tile=4096)


def under(key, **options):
    with caffedb.Writer("named", overwrite=True) as out:
        out.write(flat([100])[0], 0, key=key)
    return caffedb.grid("named", **options).tobytes()


def test_a_tile_has_its_name_or_what_leads_to_it():
    assert under("00000001_a.png") == under("00000002_a.png") != under("00000001_b.png")
    assert under("00000001") != under("00000002")
    assert under(f"{'long/' * 40}1.png") != under(f"{'long/' * 40}2.png")
    assert under("00000001_\u732b.png") != under("00000002_\u732b.png")


def test_captions():
    assert under("a", captions=np.float32([0.123456])) == under("a", captions=["0.1235"])
    assert len({under("a"), under("a", captions=["cat"]), under("a", captions=["dog"])}) == 3
    assert under("a", captions=["said to be a tabby cat"]) != under(
        "a", captions=["said to be a tabby dog"]
    )
    db = caffedb.Reader(write("db", flat(range(5))))
    assert caffedb.grid(db, limit=2, captions=[*"abcde"]) == caffedb.grid(db[:2], captions=[*"ab"])
    assert caffedb.grid(pixels(4, 4), captions=["a"]) != caffedb.grid(pixels(4, 4), captions=["b"])
    for wrong, cause in ((["a"] * 4, "4 captions for 5 images"), ("abcde", "is a list")):
        with pytest.raises(caffedb.UsageError, match=cause):
            caffedb.grid(db, captions=wrong)


def test_each_class_has_a_colour_unlike_its_neighbours_and_a_place_in_the_legend():
    masks = np.arange(1, 91, dtype="u1").reshape(1, 1, 1, 90)
    caffedb.build(caffedb.sources.arrays(masks, masks[:, 0], layout="chw"), "x", labels_out="y")
    picture = np.asarray(caffedb.grid("y", tile=900))
    colours = picture[10, 11:906:10].astype(int)
    assert len(np.unique(colours, axis=0)) == 90
    assert min(np.linalg.norm(a - b) for a, b in pairwise(colours)) > 80
    assert min(np.linalg.norm(a - b) for a, b in combinations(colours[:20], 2)) > 50
    assert all(count_of(picture[20:], colour) >= 100 for colour in colours)


def test_a_tag_hides_no_other_box():
    def drawn(*corners):
        boxes = caffedb.Boxes(np.array(corners), [1, 2][: len(corners)])
        return np.asarray(caffedb.grid((np.zeros((1, 1, 160, 160), "u1"), [boxes])))[6:166, 6:166]

    small, below = (0.25, 0.4, 0.28, 0.47), (0.25, 0.5, 0.75, 0.9)
    alone, both = drawn(small), drawn(small, below)
    is_drawn = alone.any(axis=2)
    assert not is_drawn[:63].any(), "It is too narrow for a tag of its own."
    assert_same(both[is_drawn], alone[is_drawn])


def test_a_message_about_the_order_names_the_option_that_the_caller_has(cli):
    write("unknown", flat([[9, 9, 77]], 3))
    with pytest.raises(caffedb.DataError, match=r"^unknown does not .* with channel_order=$"):
        caffedb.grid("unknown")
    cli.refuses("show", "unknown", saying=["with --stored-order"])
    assert count_of(caffedb.grid("unknown", channel_order="bgr"), (77, 9, 9)) == SIDE**2
    write("known", flat([[9, 9, 77]], 3), channel_order="rgb")
    with pytest.raises(caffedb.UsageError, match="not bgr; leave out channel_order=,"):
        caffedb.grid("known", channel_order="bgr")
