"""Caffe's three converters, as jobs for the builder."""

from pathlib import Path

from caffedb._store.directory import holds_database
from caffedb._util.wording import warn
from caffedb.builder._job import Job
from caffedb.errors import ExistsError, NotFoundError, UsageError
from caffedb.sources._cifar import open_cifar
from caffedb.sources._images import image_list
from caffedb.sources._mnist import mnist

_LOSSLESS_TYPES = ("bmp", "dib", "pgm", "pnm", "ppm", "tif", "tiff")


def convert_mnist_data(images: str, labels: str, db: str, *, backend: str) -> list[Job]:
    return [Job(mnist(images, labels=labels), _new(db), backend=backend)]


def convert_cifar_data(in_dir: str, out_dir: str, backend: str) -> list[Job]:
    def refuse(message: str) -> None:
        raise NotFoundError(f"{message}; `caffedb build cifar` builds what is there")

    return [
        Job(
            open_cifar(Path(in_dir), split, coarse=False, on_missing=refuse),
            _new(out_dir, f"cifar10_{split}_{backend}"),
            backend=backend,
        )
        for split in ("train", "test")
    ]


def convert_imageset(
    root: str,
    list_file: str,
    db: str,
    *,
    gray: bool,
    shuffle: bool,
    backend: str,
    resize_width: int,
    resize_height: int,
    check_size: bool,
    encoded: bool,
    encode_type: str,
) -> list[Job]:
    height, width = (size if size > 0 else None for size in (resize_height, resize_width))
    if (height is None) != (width is None):
        raise UsageError(
            "give both --resize_height and --resize_width; Caffe would ignore one alone"
        )
    encode = encode_type.lower().lstrip(".").replace("jpeg", "jpg") or ("keep" if encoded else None)
    if encode in _LOSSLESS_TYPES:
        warn(f"--encode_type={encode_type}: storing PNG instead, which gives the same pixels")
        encode = "png"
    if encode_type and encode not in ("jpg", "png"):
        raise UsageError(f"--encode_type must be jpg or png, not {encode_type!r}")
    source = image_list(root, list_file, height=height, width=width, gray=gray, encode=encode)
    return [Job(source, _new(db), shuffle=shuffle, backend=backend, check_size=check_size)]


def _new(*names: str) -> Path:
    if holds_database(path := Path(*names)):  # These tools have no --overwrite to suggest.
        raise ExistsError(f"{path} already exists; remove it first")
    return path
