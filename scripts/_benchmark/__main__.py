"""Times caffedb and each peer in turn, checks that they agree, and prints Markdown tables.

Peers: CAFFEDB_CAFFE is the folder of Caffe's tools, CAFFEDB_DALI a Python that has DALI, and
CAFFEDB_VISION one that has torchvision, timm, albumentations, imagehash, FFCV, py-spy and caffedb.
The photographs are scikit-image's, from the folder CAFFEDB_PHOTOS, or else from where this Python
or CAFFEDB_VISION has it installed. CAFFEDB_PHOTO_SETS lists, as PATH does, the absolute paths of
databases of different photos, in which near copies are looked for.
"""

import argparse
import compileall
import os
import platform
import sys
import tempfile

import caffedb
from _benchmark import (
    browsing,
    builds,
    cold,
    gil,
    growth,
    inputs,
    means,
    near,
    peers,
    photos,
    pictures,
    reads,
    regressions,
    threads,
    twins,
)
from _benchmark.contest import HEADING, Contests

PARTS: tuple[str, ...] = (
    "photos",
    "reads",
    "builds",
    "means",
    "duplicates",
    "near",
    "browse",
    "gil",
    "threads",
    "start-up",
)
PARTS += ("memory", "release", "cold")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("--part", choices=PARTS, action="append", help="run this part alone")
    parser.add_argument("--only", default="", metavar="TEXT", help="only jobs with this text")
    parser.add_argument("--rounds", type=int, default=5, help="timed rounds for each job [5]")
    parser.add_argument("--scratch", metavar="DIR", help="a folder on the disk to time (20 GB)")
    arguments = parser.parse_args()
    parts, contests = arguments.part or PARTS, Contests(arguments.rounds, arguments.only)

    for name in {"CAFFEDB_CAFFE", "CAFFEDB_DALI", "CAFFEDB_VISION"} & os.environ.keys():
        if os.sep in os.environ[name]:  # The jobs run in another folder.
            os.environ[name] = os.path.abspath(os.environ[name])

    # As pip does on installing. An editable install may have no bytecode to start from.
    compileall.compile_dir(os.path.dirname(caffedb.__file__), quiet=1)
    print(f"{platform.system()}, {peers.CORES} cores, Python {platform.python_version()}")
    if not inputs.FASHION.is_dir():
        print("Fashion-MNIST is absent, so noise of its size stands in for it")
    if not pictures.folder():
        print("scikit-image's photographs are absent, so the jobs with JPEGs are left out")
    with tempfile.TemporaryDirectory(
        dir=arguments.scratch and os.path.abspath(arguments.scratch)
    ) as scratch:
        os.chdir(scratch)
        if {"photos", "reads", "builds", "means", "duplicates", "near"} & set(parts):
            print(f"\n{HEADING}")
        if "photos" in parts and pictures.folder():
            photos.run(contests)
        if "reads" in parts:
            reads.run(contests)
        if "builds" in parts:
            builds.run(contests)
        if "means" in parts:
            means.run(contests)
        if "duplicates" in parts:
            twins.run(contests)
        if "near" in parts:
            near.run(contests)
        if "near" in parts and contests.wants("recall"):
            near.recall()
        if "browse" in parts and sys.platform == "linux":
            browsing.run(arguments.rounds)
        if "gil" in parts and pictures.folder():
            gil.run()
        if "threads" in parts and pictures.folder():
            threads.run(arguments.rounds)
        if "start-up" in parts and pictures.folder() and sys.platform == "linux":
            threads.start_up(arguments.rounds)
        if "memory" in parts and sys.platform == "linux":
            growth.memory()
        if "release" in parts:
            regressions.run(contests)
        if "cold" in parts and sys.platform == "linux":
            cold.run(contests)


main()
