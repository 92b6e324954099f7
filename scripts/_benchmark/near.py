"""`caffedb duplicates --near`: what it finds beside imagehash, its time, and how that grows."""

import io
import os
import shutil
import subprocess
import warnings
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

import caffedb
from _benchmark import inputs, pictures
from _benchmark.builds import CAFFEDB, call
from _benchmark.contest import Contests, Runner, timed

MOST_COPIES = 2000

# It prints how many files of the first folder have an earlier twin, or one in the second.
_IMAGEHASH = """
import pathlib, sys, imagehash, numpy as np, PIL.Image
def hashes(folder):
    files = sorted(pathlib.Path(folder).iterdir())
    return np.packbits([imagehash.phash(PIL.Image.open(f)).hash for f in files]).view("u8")
ours, *other = map(hashes, sys.argv[1:])
known = (other[0] if other else ours[:n] for n in range(len(ours)))
print(sum((np.bitwise_count(hashed ^ theirs) <= 4).any() for hashed, theirs in zip(ours, known)))
"""


def _recompressed(picture: Image.Image) -> Image.Image:
    picture.save(stream := io.BytesIO(), "JPEG", quality=50)
    return Image.open(stream)


def _as_caffe_resizes(picture: Image.Image, side: int) -> Image.Image:
    """It skips pixels where it shrinks by more than half."""
    return Image.fromarray(cv2.resize(np.asarray(picture), (side, side)))


CHANGES: dict[str, Callable[[Image.Image], Image.Image]] = {
    "JPEG quality 50": _recompressed,
    "Half the size": lambda image: image.resize(
        (image.width // 2, image.height // 2), Image.Resampling.BILINEAR
    ),
    "Stretched": lambda image: image.resize((image.width * 3 // 2, image.height * 3 // 4)),
    "64x64, as Caffe resizes": partial(_as_caffe_resizes, side=64),
    "32x32, as Caffe resizes": partial(_as_caffe_resizes, side=32),
    "Mirrored": ImageOps.mirror,
    "Gray": ImageOps.grayscale,
}


def run(contests: Contests) -> None:
    if contests.wants(job := "near copies among 1,024 JPEGs of 500x375") and pictures.folder():
        listed = pictures.jpeg_list(pictures.COUNT)
        caffedb.build(caffedb.sources.images("jpegs", listed, encode="keep"), "near")
        contests.hold(job, _search("near", "--near"), "caffedb, exact", _search("near"))
    if contests.wants(job := "near copies among 8,192 raw 3x256x256 photos") and pictures.folder():
        listed = pictures.jpeg_list(pictures.COUNT)
        caffedb.build(caffedb.sources.images("jpegs", listed, height=256, width=256), "squares")
        images = caffedb.Reader("squares").read().images
        with caffedb.Writer("near", channel_order="bgr", overwrite=True) as out:
            for shift in range(0, 256, 32):  # So that no two are equal.
                out.write_batch(np.roll(images, shift, axis=2))
        contests.hold(job, _search("near", "--near"), "caffedb, exact", _search("near"))
    for path in _photo_sets():
        if contests.wants(job := f"near copies among {path.name}, as JPEGs"):
            _store("near", _pictures_in(path), ".jpg")
            python = os.environ.get("CAFFEDB_VISION")
            peer = _runner(python, "-c", _IMAGEHASH, "near_files") if python else None
            peers = {"caffedb, exact": _search("near"), "imagehash": peer}
            contests.hold_among(job, _search("near", "--near"), peers)
    for kind in ("different", "blank or alike"):
        if contests.wants(job := f"near copies among a million {kind} records of 16x16"):
            _write_noise("fewer", 100_000, are_alike=kind != "different")
            _write_noise("near", 1_000_000, are_alike=kind != "different")
            contests.hold(
                job, _search("near", "--near"), "caffedb, 100,000", _search("fewer", "--near")
            )


def recall() -> None:
    """Copies are saved as PNG, so that nothing but the change itself tells them apart."""
    print(f"\n| Set | Method | {' | '.join(CHANGES)} | Flagged without any copy |")
    print(f"|---|---|{'--:|' * (len(CHANGES) + 1)}")
    methods = {"caffedb": _found, "imagehash": _found_by_imagehash}
    if "CAFFEDB_VISION" not in os.environ:
        del methods["imagehash"]
    sets = {path.name: _pictures_in(path) for path in _photo_sets()}
    if inputs.FASHION.is_dir():
        caffedb.build(caffedb.sources.mnist(inputs.FASHION, split="test"), "fashion_test")
        sets["Fashion-MNIST's test set"] = _pictures_in(Path("fashion_test"))
    for name, originals in sets.items():
        _store("originals", originals, ".png")
        cells: dict[str, list[str]] = {method: [] for method in methods}
        for change in CHANGES.values():
            _store("copies", map(change, some := originals[:MOST_COPIES]), ".png")
            for method, count in methods.items():
                cells[method].append(f"{count('copies', 'originals') / len(some):.1%}")
        for method, count in methods.items():
            flagged = f"{count('originals'):,} of {len(originals):,}"
            print("|", " | ".join([name, method, *cells[method], flagged]), "|", flush=True)


def _photo_sets() -> list[Path]:
    return [
        Path(path) for path in os.environ.get("CAFFEDB_PHOTO_SETS", "").split(os.pathsep) if path
    ]


def _pictures_in(path: Path) -> list[Image.Image]:
    records = caffedb.Reader(path, channel_order="rgb")
    return [Image.fromarray(image.transpose(1, 2, 0).squeeze()) for _, image, _ in records]


def _store(name: str, images: Iterable[Image.Image], extension: str) -> None:
    """The same files go into a database, and into a folder for imagehash."""
    shutil.rmtree(folder := Path(f"{name}_files"), ignore_errors=True)
    folder.mkdir()
    with warnings.catch_warnings(), caffedb.Writer(name, overwrite=True) as out:
        warnings.simplefilter("ignore", caffedb.DataWarning)  # Their sizes may differ.
        for number, image in enumerate(images):
            image.save(file := folder / f"{number:08}{extension}", quality=95)
            out.write_encoded(file.read_bytes(), 0)


def _found(*names: str) -> int:
    return int((caffedb.duplicates(*names, near=True) >= 0).sum())


def _found_by_imagehash(*names: str) -> int:
    folders = [f"{name}_files" for name in names]
    return int(subprocess.check_output([os.environ["CAFFEDB_VISION"], "-c", _IMAGEHASH, *folders]))


def _search(*arguments: str) -> Runner:
    return _runner(CAFFEDB, "duplicates", *arguments)


def _runner(*command: str) -> Runner:
    return Runner(timed(partial(call, *command)), lambda: None)


def _write_noise(path: str, count: int, *, are_alike: bool) -> None:
    """If they `are_alike`, a third are blank, a third copies of one, and a third nearly so."""
    images = np.random.default_rng(0).integers(0, 256, (count, 1, 16, 16), np.uint8)
    if are_alike:
        images[::3] = 0
        images[1::3] = images[1] // 4 * 3 + images[1::3] // 32
        images[2::3] = images[2] // 4 * 3 + images[2::3] // 6
    with caffedb.Writer(path, overwrite=True) as out:
        out.write_batch(images)
