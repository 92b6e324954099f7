"""The files that the cases read. No version of caffedb has a hand in them."""

import pickle
from pathlib import Path

import numpy as np

from support import (
    datum_bytes,
    numbered,
    photo,
    pixels,
    save_image,
    write_cifar10,
    write_lmdb,
    write_mnist,
)

MANY_ARRAYS = 2800
MANY_FILES = 1050
"""A stopped build keeps its work only from a thousand records on."""


def write_inputs(folder):
    _write_photos(folder)
    _write_arrays(folder)
    _write_many(folder)
    write_mnist(folder / "mnist", 30, shape=(8, 6))
    write_mnist(folder / "mnist", 10, prefix="t10k", zipped=True, shape=(8, 6), seed=5)
    write_cifar10(folder / "cifar")
    _write_cifar100(folder / "cifar100")
    images = pixels(150, 3, 6, 6, seed=3)
    values = [datum_bytes(image, i % 7, encoded=False) for i, image in enumerate(images)]
    write_lmdb(folder / "no_sidecar", numbered(values))


def write_lines(path, lines, encoding="utf-8"):
    path.write_text("".join(f"{line}\n" for line in lines), encoding)


def _write_photos(folder):
    classes = ["bird", "cat", "dog"]
    names = [f"{classes[i % 3]}/{i:02d}.{'jpg' if i % 2 else 'png'}" for i in range(18)]
    for i, name in enumerate(names):
        save_image(folder / "photos" / name, photo(12, 16, seed=i))
        save_image(folder / "sizes" / name, photo(10 + i % 4, 16 - i % 5, seed=i))
    listed = [f"{name} {i % 3}" for i, name in enumerate(names)]
    write_lines(folder / "list.txt", listed)
    write_lines(folder / "utf-16.txt", listed, "utf-16-le")
    write_lines(folder / "floats.txt", (f"{name} {i / 4} -1.5" for i, name in enumerate(names)))
    write_lines(folder / "bad.txt", [*listed[:3], "../odd/damaged.png 1", *listed[3:]])
    write_lines(folder / "classes.txt", reversed(classes))
    save_image(folder / "odd/alpha.png", pixels(12, 16, 4))
    save_image(folder / "odd/gray.png", pixels(12, 16))
    save_image(folder / "odd/deep.png", pixels(12, 16).astype(np.uint16) * 257)
    (folder / "odd/damaged.png").write_bytes(b"not an image")


def _write_arrays(folder):
    images, labels = pixels(40, 3, 10, 12), np.arange(40) % 4
    np.save(folder / "images.npy", images)
    np.save(folder / "labels.npy", labels)
    np.savez(folder / "sets.npz", a=images.transpose(0, 2, 3, 1), b=images, c=labels, d=labels + 1)


def _write_cifar100(folder):
    folder.mkdir()
    batch = {"data": pixels(6, 3072), "fine_labels": [9, 99, 0] * 2, "coarse_labels": [1, 19] * 3}
    for name in ("train", "test"):
        (folder / name).write_bytes(pickle.dumps(batch, protocol=4))


def _write_many(folder):
    images, labels = write_mnist(folder / "many_mnist", MANY_ARRAYS, shape=(24, 24))
    np.save(folder / "many.npy", images)
    np.save(folder / "many_labels.npy", labels)
    write_lmdb(folder / "many_lmdb", numbered(map(datum_bytes, images, labels.tolist())))
    write_cifar10(folder / "many_cifar", rows=240)
    names = [Path("many", "abc"[i % 3], f"{i:04d}.png") for i in range(MANY_FILES)]
    for i, name in enumerate(names):
        save_image(folder / name, pixels(5, 7, 3, seed=i))
    odd = ["odd/alpha.png", "odd/deep.png", "odd/damaged.png"]
    write_lines(folder / "many.txt", (f"{name} {i % 5}" for i, name in enumerate(odd + names)))
