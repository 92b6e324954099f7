"""The main job, from IDX files to a picture. Run by scripts/demo.

Without bash: python scripts/_demo.py demo [FOLDER]
"""

import argparse
import os
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import caffedb

DIGITS = 1000


def draw_digits(folder: Path) -> None:
    rng = np.random.default_rng(0)
    labels = rng.integers(0, 10, DIGITS, dtype=np.uint8)
    pixels = bytearray()
    for label in labels:
        canvas = Image.new("L", (28, 28))
        font = ImageFont.load_default(int(rng.integers(20, 27)))
        x, y = rng.uniform(12, 16, 2)
        ImageDraw.Draw(canvas).text((x, y), str(label), 255, font, anchor="mm")
        pixels += canvas.rotate(rng.uniform(-20, 20), Image.Resampling.BICUBIC).tobytes()
    folder.mkdir(parents=True, exist_ok=True)
    header = struct.pack(">4I", 0x803, DIGITS, 28, 28)
    (folder / "train-images-idx3-ubyte").write_bytes(header + pixels)
    header = struct.pack(">2I", 0x801, DIGITS)
    (folder / "train-labels-idx1-ubyte").write_bytes(header + labels.tobytes())


def shown(path: Path) -> str:
    try:
        return os.path.relpath(path)
    except ValueError:  # Windows has no relative path to another drive.
        return str(path)


def run(*arguments: str | Path) -> None:
    words = [shown(word) if isinstance(word, Path) else word for word in arguments]
    line = subprocess.list2cmdline(words) if sys.platform == "win32" else shlex.join(words)
    print(f"\n$ caffedb {line}", flush=True)
    if status := subprocess.call([sys.executable, "-m", "caffedb", *words]):
        sys.exit(status)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo")
    parser.add_argument("out", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("folder", type=Path, nargs="?", help="MNIST's files, or its kin's")
    arguments = parser.parse_args()
    out, folder = arguments.out, arguments.folder
    if folder is None:
        folder = out / "digits"
        print(f"No folder was given, so the demo draws {DIGITS:,} digits itself and saves them as")
        print("IDX. They are not MNIST; for that, add its folder to this command.")
        draw_digits(folder)
    has_only_test = any(folder.glob("t10k*")) and not any(folder.glob("train*"))
    split = ["--split", "test"] if has_only_test else []

    database = out / "digits_lmdb"
    run("build", "mnist", folder, database, *split, "--overwrite")
    run("info", database)
    run("mean", database, out / "mean.binaryproto", "--overwrite")
    run("show", database, "-o", out / "grid.png")
    print(f"\n>>> for key, image, label in caffedb.Reader({shown(database)!r})[:3]: ...")
    for key, image, label in caffedb.Reader(database)[:3]:
        print(key, image.shape, image.dtype, label)


if __name__ == "__main__":
    main()
