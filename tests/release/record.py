"""Run with a release on the path: stores things, and records its values for each case."""

import importlib
import os
import pickle
import sys
import traceback
import warnings
from importlib.util import find_spec
from pathlib import Path

from release import commands, interface, pickles, reading, resuming, writing
from release.databases import write_databases

CASES = {
    name: case
    for module in (interface, reading, writing, commands, resuming, pickles)
    for name, case in module.CASES.items()
}


def _enter(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)


def record(folder):
    cases = dict(CASES)
    if find_spec("torch"):
        cases |= importlib.import_module("release.pytorch").CASES
    _enter(folder / "stored/databases")
    write_databases()
    for name, case in cases.items():
        if case.needs and not find_spec(case.needs):
            continue
        try:
            # Using what was stored can use it up, so it is stored once for each version.
            for side in ("working", "released"):
                _enter(folder / side / name)
                case.prepare()
            values = case.run()
            Path("values.pickle").write_bytes(pickle.dumps(values))
        except Exception:
            (folder / f"{name}.failure").write_text(traceback.format_exc())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    folder = Path.cwd()
    record(folder)
    ours = [module for name, module in sys.modules.items() if name.split(".")[0] == "caffedb"]
    (folder / "imported.txt").write_text("\n".join(module.__file__ for module in ours))
