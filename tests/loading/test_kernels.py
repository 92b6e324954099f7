"""The kernels: their pixels at any scale, their bounds, and their start."""

import io
import os
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import caffedb
from caffedb import Transform
from caffedb.proto.datum_pb2 import Datum

from photos import encoded, epoch, gap, textured, write
from support import ROOT, assert_same, long_run, needs, numbered, pixels, require_module, write_lmdb

FILTERS = ["bilinear", "bicubic"]


@pytest.mark.parametrize("how", FILTERS)
@pytest.mark.parametrize("seed", range(25))
def test_any_shrink_or_enlargement_gives_pillows_pixels(how, seed):
    rng = np.random.default_rng(seed)
    frame, size = np.exp(rng.uniform(0, 6, (2, 2))).astype(int).tolist()
    harsh, kind = rng.choice([0, 255], (*frame, 3)).astype("u1"), Image.Resampling[how.upper()]
    # In two steps, because which comes first depends on Pillow's version.
    expected = Image.fromarray(harsh).resize((size[1], frame[0]), kind).resize(size[::-1], kind)
    transform = Transform(train=False, resize=size, interpolation=how)
    for record in (harsh.transpose(2, 0, 1), encoded(harsh, "PNG")):
        [actual] = epoch(write("db", [record]), transform)
        assert gap(actual[::-1] if isinstance(record, bytes) else actual, expected) < 0.1
    floats = Image.fromarray(harsh[..., 0].astype("f4"))
    expected = floats.resize(size[::-1], kind)
    np.testing.assert_allclose(transform(np.asarray(floats)[None])[0], expected, atol=2e-3)


@pytest.mark.parametrize("how", FILTERS)
@pytest.mark.parametrize("shrink", [2.4, 5, 8.7, 9, 14, 22.5, 33, 70])
def test_a_jpeg_that_is_decoded_at_a_reduced_scale_stays_near_pillows(how, shrink):
    file, size = encoded(textured(699, 1001)), (int(699 / shrink), int(1001 / shrink))
    expected = Image.open(io.BytesIO(file)).resize(size[::-1], Image.Resampling[how.upper()])
    transform = Transform(train=False, resize=size, interpolation=how, channel_order="rgb")
    assert gap(epoch(write("db", [file]), transform)[0], expected) < 0.5


def test_imagenet_takes_an_interpolation_and_a_state_knows_it():
    image, bicubic = pixels(3, 20, 20), Transform.imagenet(False, 7, interpolation="bicubic")
    as_bytes = Transform.imagenet(False, 7, interpolation="bicubic", dtype="uint8")
    expected = Image.fromarray(image.transpose(1, 2, 0)).resize((8, 8), Image.Resampling.BICUBIC)
    assert gap(as_bytes(image).astype(int), expected.crop((0, 0, 7, 7))) < 0.1
    db = write("db", [image], channel_order="rgb")
    state = db.batches(1, transform=Transform.imagenet(False, 7)).state_dict()
    with pytest.raises(caffedb.DataError, match="different transform"):
        db.batches(1, transform=bicubic).load_state_dict(state)
    with pytest.raises(caffedb.UsageError, match="interpolation must be one of"):
        Transform(train=False, interpolation="nearest")


def test_a_nan_spreads_no_further_than_the_filter():
    image = np.ones((1, 9, 9), "f4")
    image[0, 4, 4] = np.nan
    assert_same(Transform(train=False, resize=9, padding=1)(image), np.pad(image, 1)[1:2])


def test_float16_is_numpys_to_the_bit():
    halves = np.arange(1 << 16, dtype="u2").view("f2").astype("f4")
    finite = np.sort(halves[np.isfinite(halves)])
    ties = (finite[:-1] + finite[1:]) / 2
    near = [np.nextafter(ties, np.float32(side)) for side in (-np.inf, np.inf)]
    values = np.concatenate([finite, ties, *near, np.float32([np.inf, -np.inf, 65519.996, 1e-30])])
    narrow = Transform(train=False, dtype="float16")
    assert_same(narrow(values[None, None])[0, 0].view("u2"), values.astype("f2").view("u2"))
    assert np.isnan(narrow(np.float32([[[np.nan]]])))


@pytest.mark.parametrize("scaling", [{}, pytest.param({"resize": 2}, marks=long_run)])
def test_a_value_beyond_float16_is_refused(scaling):
    with pytest.raises(caffedb.DataError, match="beyond 65,504"):
        Transform(train=False, dtype="float16", **scaling)(np.float32([[[-65521, -65521]]]))


def run(program, **environment):
    command, environment = [sys.executable, "-c", program], {**os.environ, **environment}
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)


def output_of(process):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == 0
    return output


def lying(file, height, width):
    """A JPEG or a PNG whose header states another size."""
    if file.startswith(b"\x89PNG"):
        return file[:16] + struct.pack(">II", width, height) + file[24:]
    start = file.index(b"\xff\xc0") + 5
    return file[:start] + struct.pack(">HH", height, width) + file[start + 4 :]


WITH_BOUNDS_CHECKED = """
import itertools, numba, numpy as np, caffedb
assert numba.config.BOUNDSCHECK
T, rng = caffedb.Transform, np.random.default_rng(0)
geometries = [
    {}, {"crop_size": 1}, {"crop_size": (3, 20), "padding": 11}, {"resize": (1, 1)},
    {"resize": (37, 2), "padding": 3}, {"resize": 2, "crop_size": 9, "padding": 4},
    {"crop_size": (5, 17), "crop_area": (0.0001, 1)},
    {"crop_size": 8, "crop_area": (0.001, 0.2), "padding": 30},
]
transforms = [
    T(train=True, mirror=True, interpolation=how, channels_last=how == "bicubic", **geometry)
    for geometry in geometries for how in ("bilinear", "bicubic")
]
for transform in transforms:
    for name in ("shapes", "files"):
        db = caffedb.Reader(name, targets="masks")
        for position in range(len(db)):
            [(images, masks)] = db[[position] * 5].batches(5, seed=position, transform=transform)
            assert set(np.unique(images)) <= set(range(12)), (transform, position)
            assert set(np.unique(masks)) <= {9, 255}
    db = caffedb.Reader("damaged", stored_order="bgr")
    for position in range(1, len(db)):
        for positions in ([position], [0] * 30 + [position, 0]):
            try:
                list(db[positions].batches(32, seed=0, transform=transform))
                raise SystemExit(f"record {position} was not refused")
            except caffedb.DataError as error:
                assert f"key '{position:08}'" in str(error), error
print("done")
"""


@long_run
def test_extreme_shapes_and_damage_stay_within_bounds():
    shapes = [(8, 8), (1, 2), (7, 1), (1, 1), (9, 17), (1, 3000), (3000, 2), (333, 555)]
    images = [np.full((*shape, (1, 3)[n % 2]), 9, "u1") for n, shape in enumerate(shapes)]
    write("shapes", [image.transpose(2, 0, 1) for image in images])
    write("files", [encoded(image if image.shape[2] > 1 else image[..., 0]) for image in images])
    write("masks", [image[..., 0] for image in images])
    jpeg, png = (encoded(textured(40, 48), kind) for kind in ("JPEG", "PNG"))
    sizes = [(0, 48), (40, 0), (400, 48), (40, 4800), (65535, 65535)]
    files = [lying(file, *size) for file in (jpeg, png) for size in sizes]
    files += [lying(png, 4, 4), lying(png, 2**32 - 1, 2**32 - 1), jpeg[:200], jpeg[:700], png[:30]]
    values = [Datum(data=file, encoded=True) for file in (jpeg, *files)]
    raw = [(3, 40, 49), (3, 40, 47), (0, 40, 48), (3, -40, -48), (3, 2**31 - 1, 2**31 - 1)]
    values += [Datum(channels=c, height=h, width=w, data=bytes(5760)) for c, h, w in raw]
    values += [Datum(channels=3, height=40, width=48, float_data=[0.5] * 7)]
    write_lmdb("damaged", numbered(value.SerializeToString() for value in values))
    assert output_of(run(WITH_BOUNDS_CHECKED, NUMBA_BOUNDSCHECK="1")) == "done\n"


ONE_CUT = """
import caffedb, numpy as np
image = np.arange(4, dtype="{}").reshape(1, 2, 2)
print(caffedb.Transform(train=False, crop_size=(1, 2), dtype="{}")(image).tolist())
"""
CUT = "[[[0.0, 1.0]]]\n"


def test_it_works_where_no_cache_can_be_written():
    """Root can write anywhere, but cannot make a folder where there is a file."""
    shutil.copytree(ROOT / "caffedb", "caffedb", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("caffedb/_image/__pycache__", "home"):
        Path(name).touch()
    nowhere = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], os.path.abspath("home"))
    assert output_of(run(ONE_CUT.format("u1", "float32"), **nowhere)) == CUT
    assert not list(Path().rglob("*.nbi"))


@long_run
def test_processes_that_start_together_share_a_cache_and_survive_its_damage():
    programs = [ONE_CUT.format(*types) for types in (("u1", "float32"), ("f4", "float16"))]

    def together():
        processes = [run(program, NUMBA_CACHE_DIR=os.path.abspath("cache")) for program in programs]
        assert list(map(output_of, processes)) == [CUT] * 2
        return {path: path.stat().st_mtime_ns for path in Path("cache").rglob("*.nb?")}

    files = together()
    assert sorted(path.suffix for path in files) == [".nbc", ".nbc", ".nbi", ".nbi"]
    assert together() == files
    for path in files:
        path.write_bytes(path.read_bytes()[:50])
    together()


IN_WORKERS = """
import sys, torch, caffedb.torch
def has_numba(worker):
    assert ("numba" in sys.modules) == (sys.argv[1] == "fork")
if __name__ == "__main__":
    dataset = caffedb.torch.Dataset("db", caffedb.Transform(train=False, crop_size=2))
    if sys.argv[1] == "spawn":
        __import__("shutil").rmtree("cache")
    options = {"multiprocessing_context": sys.argv[1], "worker_init_fn": has_numba}
    loader = torch.utils.data.DataLoader(dataset, 2, num_workers=2, **options)
    print([images.sum().item() for images, _ in loader])
"""


@needs("fork")
@pytest.mark.parametrize("method", ["spawn", "fork"])
def test_spawned_workers_compile_together_and_forked_ones_inherit(method):
    require_module("torch")
    write("db", [np.full((1, 3, 3), number, "u1") for number in range(4)])
    Path("train.py").write_text(IN_WORKERS)
    environment = {**os.environ, "NUMBA_CACHE_DIR": os.path.abspath("cache")}
    output = subprocess.check_output(
        [sys.executable, "train.py", method], env=environment, text=True
    )
    assert output == "[4.0, 20.0]\n"
