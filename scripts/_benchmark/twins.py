"""`caffedb duplicates`: its time beside that of `verify`, and how it grows."""

import shutil
from functools import partial

import numpy as np

import caffedb
from _benchmark import inputs, pictures
from _benchmark.builds import CAFFEDB, call
from _benchmark.contest import Contests, Runner, timed
from _benchmark.means import peak_mb

DATABASE = "with_twins"
DUPLICATES = (CAFFEDB, "duplicates", DATABASE)
MILLION = 1_000_000


def run(contests: Contests) -> None:
    if contests.wants(job := "duplicates among 60,000 MNIST records"):
        caffedb.build(caffedb.sources.arrays(*inputs.digits()), DATABASE)
        _against_verify(contests, job)
    if contests.wants(job := "duplicates among 50,000 CIFAR records"):
        caffedb.build(caffedb.sources.arrays(*inputs.cifar(50_000)), DATABASE)
        _against_verify(contests, job)
    if contests.wants(job := "duplicates among 1,024 JPEGs of 500x375") and pictures.folder():
        listed = pictures.jpeg_list(pictures.COUNT)
        caffedb.build(caffedb.sources.images("jpegs", listed, encode="keep"), DATABASE)
        _against_verify(contests, job)
    if contests.wants(job := "duplicates among 10 million records of 8x8"):
        _write("million", 1)
        _write(DATABASE, 10)
        fewer = _runner(CAFFEDB, "duplicates", "million")
        contests.hold(job, _runner(*DUPLICATES), "caffedb, 1 million", fewer)
        size = peak_mb(DUPLICATES) / 10
        print(f"| {job}: own memory | | | {size:,.0f} bytes a record | | |", flush=True)
        shutil.rmtree("million")
        shutil.rmtree(DATABASE)


def _against_verify(contests: Contests, job: str) -> None:
    """It is the database's last use, so that is removed."""
    contests.hold(job, _runner(*DUPLICATES), "caffedb verify", _runner(CAFFEDB, "verify", DATABASE))
    shutil.rmtree(DATABASE)


def _runner(*command: str) -> Runner:
    return Runner(timed(partial(call, *command)), lambda: None)


def _write(path: str, millions: int) -> None:
    """Noise, in which every thousandth image repeats the one before it."""
    with caffedb.Writer(path) as out:
        for seed in range(millions):
            images = np.random.default_rng(seed).integers(0, 256, (MILLION, 1, 8, 8), np.uint8)
            images[1::1000] = images[::1000]
            out.write_batch(images)
    places = np.arange(millions * MILLION)
    if not np.array_equal(caffedb.duplicates(path), np.where(places % 1000 == 1, places - 1, -1)):
        raise SystemExit(f"duplicates did not find just the twins that were put into {path}")
