"""Turn the arguments of Caffe's three converters, and of SSD's, into jobs for the builder."""

from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

from caffedb import sources
from caffedb._labels.class_file import read_label_map
from caffedb._options.building import BuildOptions
from caffedb._schema.classes import UNUSED, Classes
from caffedb._store.directory import holds_database
from caffedb._util.checks import check_choice
from caffedb._util.wording import quoted, warn
from caffedb.builder._job import Job, plan_job
from caffedb.errors import DataError, ExistsError, NotFoundError, UsageError

_LOSSLESS_TYPES = ("bmp", "dib", "pgm", "pnm", "ppm", "tif", "tiff")
_AS_CAFFE_CONVERTS = {"alpha": "drop", "bits": 16, "first_frame": True, "any_palette": True}
_LABEL_TYPES = {"xml": "voc", "json": "coco", "txt": "ssd"}


def convert_mnist_data(images: str, labels: str, db: str, *, backend: str) -> list[Job]:
    source = sources.mnist(images, labels=labels)
    return [plan_job(source, _new_path(db), BuildOptions(backend=backend))]


def convert_cifar_data(in_dir: str, out_dir: str, backend: str) -> list[Job]:
    jobs = []
    for split in ("train", "test"):
        source = sources.cifar(in_dir, split=split)
        if source.incomplete:  # This tool has no --limit to suggest.
            raise NotFoundError(
                f"{source.incomplete}, or take what is there with "
                f"`caffedb build cifar --limit {len(source)}`"
            )
        db = _new_path(out_dir, f"cifar10_{split}_{backend}")
        jobs.append(plan_job(source, db, BuildOptions(backend=backend)))
    return jobs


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
    **options: Any,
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
    options.update(_AS_CAFFE_CONVERTS, height=height, width=width, gray=gray, encode=encode)
    source = sources.caffe_list(root, list_file, **options)
    job = plan_job(source, _new_path(db), BuildOptions(shuffle=shuffle, backend=backend))
    return [replace(job, check_size=check_size)]


def convert_annoset(
    *arguments: str,
    anno_type: str,
    label_type: str,
    label_map_file: str,
    check_label: bool,
    min_dim: int,
    max_dim: int,
    **flags: Any,
) -> list[Job]:
    check_choice("--anno_type", anno_type, ("classification", "detection"))
    flags |= {"is_for_ssd": True, "min_dim": max(min_dim, 0), "max_dim": max(max_dim, 0)}
    if max(min_dim, max_dim) > 0 and max(flags["resize_height"], flags["resize_width"]) > 0:
        raise UsageError("give --min_dim and --max_dim, or a resize; SSD would ignore the resize")
    if anno_type == "detection":
        check_choice("--label_type", label_type, list(_LABEL_TYPES))
        if not label_map_file and label_type != "txt":
            raise UsageError("--anno_type=detection needs --label_map_file, to number the classes")
        classes = read_label_map(Path(label_map_file)) if label_map_file else None
        if classes and check_label:
            _refuse_repeated_names(classes, label_map_file)
        flags |= {"box_format": _LABEL_TYPES[label_type], "label_map": classes}
    return convert_imageset(*arguments, **flags)


def _refuse_repeated_names(classes: Classes, file: str) -> None:
    # An item that has a display name keeps its name as an alias.
    names = dict(enumerate(classes.names)) | {label: name for name, label in classes.aliases}
    counts = Counter(name for name in names.values() if name != UNUSED)
    if twice := [name for name, count in counts.items() if count > 1]:
        raise DataError(f"{file} has {quoted(twice[0])} twice, which --check_label forbids")


def _new_path(*names: str) -> Path:
    if holds_database(path := Path(*names)):  # These tools have no --overwrite to suggest.
        raise ExistsError(f"{path} already exists; remove it first")
    return path
