"""Run with a release on the path: stores things, and records its values for each case."""

import os
import pickle
import sys
import traceback
import warnings
from importlib.util import find_spec
from pathlib import Path

from release.releases import cases_of, modules_of


def _enter(folder):
    folder.mkdir(parents=True)
    os.chdir(folder)


def record(commit, folder):
    cases = cases_of(commit)
    if find_spec("torch"):
        cases |= cases_of(commit, pytorch=True)
    _enter(folder / "stored/databases")
    for module in modules_of(commit, "databases"):
        module.write_databases()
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
    record(sys.argv[1], folder)
    ours = [module for name, module in sys.modules.items() if name.split(".")[0] == "caffedb"]
    # What stands in for a module that is gone has no file.
    files = [module.__file__ for module in ours if hasattr(module, "__file__")]
    (folder / "imported.txt").write_text("\n".join(files))
