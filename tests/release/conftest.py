import io
import os
import pickle
import shutil
import subprocess
import sys
import warnings
import zipfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import pytest
from release.cases import assert_matches
from release.releases import modules_of

import caffedb

from support import ROOT, WINDOWS, require


def _extract(commit, folder):
    if WINDOWS:
        pytest.skip("the releases did not run on Windows")
    require(shutil.which("git"), "git")
    command = ["git", "-C", ROOT, "archive", "--format=zip", commit, "caffedb"]
    archive = subprocess.run(command, capture_output=True)
    require(archive.returncode == 0, f"commit {commit} in git ({archive.stderr.decode().strip()})")
    zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(folder)


def _record(commit, folder):
    """Fills the folder with all that the release stores, and its values for each case."""
    _extract(commit, folder / "code")
    for module in modules_of(commit, "inputs"):
        module.write_inputs(folder / "inputs")
    path = os.pathsep.join([str(folder / "code"), str(ROOT / "tests")])
    command, environment = [sys.executable, "-m", "release.record", commit], {"PYTHONPATH": path}
    return subprocess.run(
        command, cwd=folder, env=os.environ | environment, capture_output=True, text=True
    )


@pytest.fixture(scope="session")
def recording_of(tmp_path_factory):
    """Gives a release's folder. Each is recorded once, when it is first needed."""
    root, record_once = tmp_path_factory.mktemp("releases").resolve(), cache(_record)

    @cache
    def recording_of(commit):
        folder, code = root / commit, root / commit / "code"
        outcome = record_once(commit, folder)  # Also if it fails.
        assert outcome.returncode == 0, outcome.stderr
        imported = (folder / "imported.txt").read_text().splitlines()
        assert str(code / "caffedb/__init__.py") in imported
        assert [file for file in imported if not Path(file).is_relative_to(code)] == []
        assert not Path(caffedb.__file__).is_relative_to(code)
        return folder

    yield recording_of
    shutil.rmtree(root, ignore_errors=True)


@pytest.fixture
def check(recording_of, here, monkeypatch):
    """Runs a case with the working tree, and compares its values with the release's."""

    def check(commit, name, case):
        require(not case.needs or find_spec(case.needs), case.needs)
        recorded = recording_of(commit)
        failure = recorded / f"{name}.failure"
        if failure.exists():
            pytest.fail(f"the release itself fails in {name!r}:\n{failure.read_text()}")
        released = pickle.loads((recorded / "released" / name / "values.pickle").read_bytes())
        monkeypatch.chdir(recorded / "working" / name)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", caffedb.DataWarning)  # New warnings break nothing.
            assert_matches(case.run(), released, name)

    return check
