import io
import os
import pickle
import shutil
import subprocess
import sys
import warnings
import zipfile
from importlib.util import find_spec
from pathlib import Path

import pytest
from release.cases import assert_matches
from release.inputs import write_inputs

import caffedb

from support import ROOT, require

RELEASES = ["4d607c7"]


def _extract(commit, folder):
    require(shutil.which("git"), "git")
    command = ["git", "-C", ROOT, "archive", "--format=zip", commit, "caffedb"]
    archive = subprocess.run(command, capture_output=True)
    require(archive.returncode == 0, f"commit {commit} in git ({archive.stderr.decode().strip()})")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)


@pytest.fixture(scope="session", params=RELEASES)
def recorded(request, tmp_path_factory):
    """A folder with all that a release stored, and its values for each case."""
    folder = tmp_path_factory.mktemp(request.param).resolve()
    code = folder / "code"
    _extract(request.param, code)
    write_inputs(folder / "inputs")
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([str(code), str(ROOT / "tests")])}
    command = [sys.executable, "-m", "release.record"]
    outcome = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert outcome.returncode == 0, outcome.stderr
    imported = (folder / "imported.txt").read_text().splitlines()
    assert str(code / "caffedb/__init__.py") in imported
    assert [file for file in imported if not Path(file).is_relative_to(code)] == []
    assert not Path(caffedb.__file__).is_relative_to(code)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def check(recorded, here, monkeypatch):
    """Runs a case with the working tree, and compares its values with the release's."""

    def check(name, case):
        require(not case.needs or find_spec(case.needs), case.needs)
        failure = recorded / f"{name}.failure"
        if failure.exists():
            pytest.fail(f"the release itself fails in {name!r}:\n{failure.read_text()}")
        released = pickle.loads((recorded / "released" / name / "values.pickle").read_bytes())
        monkeypatch.chdir(recorded / "working" / name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", caffedb.DataWarning)  # New warnings break nothing.
            assert_matches(case.run(), released, name)

    return check
