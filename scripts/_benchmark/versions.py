"""Calling the benchmark's functions in a fresh process, with the working tree or a release."""

import compileall
import importlib
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import caffedb

RELEASE = "436e493"
TREE = Path(caffedb.__file__).parents[1]
"""The folder that holds the package of this process."""

_SCRIPTS = Path(__file__).parents[1]

Call = Callable[..., Any]
"""It takes a function and its arguments. Those and the result travel as JSON."""


@cache
def release() -> Path | None:
    """The folder that holds the release's package, if the project's git history is here."""
    archive = os.path.abspath("release.zip")
    git = ["git", "-C", str(_SCRIPTS.parent), "archive", "--output", archive, RELEASE, "caffedb"]
    try:
        subprocess.run(git, check=True, capture_output=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    shutil.unpack_archive(archive, "release")
    compileall.compile_dir("release", quiet=1)
    return Path("release").absolute()


@contextmanager
def started(package: Path, folder: str) -> Iterator[Call]:
    """A process that imports caffedb from `package`, and works in `folder`."""
    os.makedirs(folder, exist_ok=True)
    command, pipe = [sys.executable, "-m", __name__], subprocess.PIPE
    environment = {**os.environ, "PYTHONPATH": f"{package}{os.pathsep}{_SCRIPTS}"}
    with subprocess.Popen(
        command, stdin=pipe, stdout=pipe, text=True, env=environment, cwd=folder
    ) as process:

        def reply() -> Any:
            assert process.stdout
            if not (line := process.stdout.readline()):
                raise SystemExit(f"the caffedb in {package} failed; its error is above")
            return json.loads(line)

        def call(function: Callable[..., object], *arguments: object) -> Any:
            request = function.__module__, function.__name__, arguments
            print(json.dumps(request), file=process.stdin, flush=True)
            return reply()

        if not package.samefile(found := reply()):
            raise SystemExit(f"caffedb came from {found}, not {package}; install it with pip")
        yield call


if __name__ == "__main__":
    print(json.dumps(str(TREE)), flush=True)
    for module, name, arguments in map(json.loads, sys.stdin):
        print(json.dumps(getattr(importlib.import_module(module), name)(*arguments)), flush=True)
