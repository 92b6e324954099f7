"""Times caffedb and each peer in turn, checks that they agree, and prints Markdown tables.

Peers: CAFFEDB_CAFFE is the folder of Caffe's tools, and CAFFEDB_DALI a Python that has DALI.
"""

import argparse
import compileall
import os
import platform
import sys
import tempfile

import caffedb
from _benchmark import builds, growth, inputs, reads
from _benchmark.contest import HEADING, Contests

PARTS = ("reads", "builds", "memory", "cold")


def main() -> None:
    parser = argparse.ArgumentParser("scripts/benchmark", description=__doc__)
    parser.add_argument("--part", choices=PARTS, action="append", help="run this part alone")
    parser.add_argument("--only", default="", metavar="TEXT", help="only jobs with this text")
    parser.add_argument("--rounds", type=int, default=7, help="timed rounds for each job [7]")
    parser.add_argument("--scratch", metavar="DIR", help="a folder on the disk to time (20 GB)")
    arguments = parser.parse_args()
    parts, contests = arguments.part or PARTS, Contests(arguments.rounds, arguments.only)

    for name in {"CAFFEDB_CAFFE", "CAFFEDB_DALI"} & os.environ.keys():
        if os.sep in os.environ[name]:  # The jobs run in another folder.
            os.environ[name] = os.path.abspath(os.environ[name])

    # As pip does on installing. An editable install may have no bytecode to start from.
    compileall.compile_dir(os.path.dirname(caffedb.__file__), quiet=1)
    print(f"{platform.system()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    if not inputs.FASHION.is_dir():
        print("Fashion-MNIST is absent, so noise of its size stands in for it")
    with tempfile.TemporaryDirectory(
        dir=arguments.scratch and os.path.abspath(arguments.scratch)
    ) as scratch:
        os.chdir(scratch)
        if {"reads", "builds"} & set(parts):
            print(f"\n{HEADING}")
        if "reads" in parts:
            reads.run(contests)
        if "builds" in parts:
            builds.run(contests)
        if "memory" in parts and sys.platform == "linux":
            growth.memory()
        if "cold" in parts and sys.platform == "linux":
            growth.cold()


main()
