"""JPEG files cut from the photographs that scikit-image ships."""

import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

COUNT = 1024
TINY_COUNT, TINY_SIDE = 8 * COUNT, 64
WIDTH, HEIGHT = 500, 375

_NAMES = ("astronaut.png", "chelsea.png", "coffee.png", "ihc.png", "motorcycle_left.png")
_QUALITY = 95  # It gives about 80 kB.
_LOCATE = "import importlib.util as u; print(u.find_spec('skimage').submodule_search_locations[0])"


@cache
def folder() -> Path | None:
    """Where the photographs are, if anywhere."""
    if given := os.environ.get("CAFFEDB_PHOTOS"):
        if missing := [name for name in _NAMES if not Path(given, name).is_file()]:
            raise SystemExit(f"{given} has no {missing[0]}; set CAFFEDB_PHOTOS to skimage/data")
        return Path(given).absolute()
    for python in filter(None, (sys.executable, os.environ.get("CAFFEDB_VISION"))):
        found = subprocess.run([python, "-c", _LOCATE], capture_output=True, text=True)
        if not found.returncode:
            return Path(found.stdout.strip(), "data")
    return None


@cache
def _photograph(name: str) -> Image.Image:
    root = folder()
    assert root
    return Image.open(root / name).convert("RGB")


def _view(number: int) -> Image.Image:
    """A large random part of one photograph, scaled to the usual size."""
    photograph, rng = _photograph(_NAMES[number % len(_NAMES)]), np.random.default_rng(number)
    scale = min(photograph.width / WIDTH, photograph.height / HEIGHT) * rng.uniform(0.8, 1)
    left = rng.uniform(0, photograph.width - scale * WIDTH)
    top = rng.uniform(0, photograph.height - scale * HEIGHT)
    box = left, top, left + scale * WIDTH, top + scale * HEIGHT
    return photograph.resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC, box)


def _name(number: int) -> str:
    """Each file is a class of its own, so that the labels tell which files were read."""
    return f"{number:04}/photo.jpg"


def _listed(path: str, count: int, different: int) -> str:
    Path(path).write_text("".join(f"{_name(i % different)} {i}\n" for i in range(count)))
    return path


def jpeg_list(count: int) -> str:
    """A list of `count` JPEGs under jpegs/, where there are COUNT different ones."""
    if not os.path.exists("jpegs"):
        for number in range(COUNT):
            path = Path("jpegs", _name(number))
            path.parent.mkdir(parents=True)
            _view(number).save(path, quality=_QUALITY)
    return _listed(f"jpegs-{count}.txt", count, COUNT)


def pairs() -> list[tuple[str, str]]:
    """Each JPEG of `jpeg_list`, with a PNG under masks/ that has eight classes in large areas."""
    found = []
    for number in range(COUNT):
        path = Path("masks", _name(number)).with_suffix(".png")
        path.parent.mkdir(parents=True)
        smooth = _view(number).convert("L").reduce(25).resize((WIDTH, HEIGHT))
        Image.fromarray(np.asarray(smooth) // 32).save(path)
        found.append((f"jpegs/{_name(number)}", str(path)))
    return found


def tiny_list() -> str:
    """A list of JPEGs under tiny/, with the size and the quality of Tiny ImageNet's."""
    if not os.path.exists("tiny"):
        for number in range(COUNT):
            path = Path("tiny", _name(number))
            path.parent.mkdir(parents=True)
            ImageOps.fit(_view(number), (TINY_SIDE, TINY_SIDE)).save(path, quality=75)
    return _listed("tiny.txt", TINY_COUNT, COUNT)


def large_list(count: int) -> str:
    """A list of 12-megapixel JPEGs under large/. Mosaics keep detail that enlarging would not."""
    different, across = 4, 8
    for number in range(different):
        mosaic = Image.new("RGB", (across * WIDTH, across * HEIGHT))
        for tile in range(across**2):
            row, column = divmod(tile, across)
            mosaic.paste(_view(number * across**2 + tile), (column * WIDTH, row * HEIGHT))
        path = Path("large", _name(number))
        path.parent.mkdir(parents=True)
        mosaic.save(path, quality=90)
    return _listed("large.txt", count, different)
