"""Datasets whose images are files, as Hugging Face's are before decoding."""

import numpy as np
import pytest

import caffedb

from support import assert_holds, bgr, photo, pixels, save_image


def test_bytes_or_a_path_or_both():
    files = [save_image(f"{i}.png", photo(seed=i)) for i in range(4)]
    images = [
        {"bytes": files[0].read_bytes()},
        {"bytes": files[1].read_bytes(), "path": "0.png"},
        {"bytes": None, "path": "2.png"},
        {"path": "3.png"},
    ]
    items = [{"image": image, "label": i} for i, image in enumerate(images)]
    caffedb.build(caffedb.sources.dataset(items), "db")
    assert_holds("db", [bgr(photo(seed=i)) for i in range(4)], range(4))


def test_a_gray_image_and_its_mask():
    image, mask = pixels(5, 6), pixels(5, 6, seed=1) % 3
    files = [{"bytes": save_image("x.png", each).read_bytes()} for each in (image, mask)]
    caffedb.build(caffedb.sources.dataset([files]), "db", labels_out="masks")
    assert_holds("db", image[np.newaxis, np.newaxis], [0])
    assert_holds("masks", mask[np.newaxis, np.newaxis], [0])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda file: (None, 0), "image is null"),
        (lambda file: ({"bytes": file}, None), "label is null"),
        (lambda file: ({"bytes": None, "path": None}, 0), "neither bytes nor a path"),
        (lambda file: ({"path": "gone.png"}, 0), "no file gone.png"),
        (lambda file: ({"bytes": b"words"}, 0), "not an image file"),
        (lambda file: ({"bytes": file[:200]}, 0), "cannot be decoded"),
    ],
)
def test_bad_items(change, words):
    file = save_image("x.png", photo()).read_bytes()
    source = caffedb.sources.dataset([({"bytes": file}, 0), change(file)])
    with pytest.raises(caffedb.DataError, match=f"item 1: .*{words}"):
        caffedb.build(source, "db")
