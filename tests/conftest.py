import gc
import os
import queue
import random
import re
import shutil
import sys
import webbrowser
from dataclasses import dataclass
from pathlib import Path

import hypothesis
import numpy as np
import pytest

from caffedb.cli import main

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"  # Its import would ask the internet.
pytest.register_assert_rewrite("support")
from support import as_pattern, require, snapshot  # noqa: E402

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("CAFFEDB_EXAMPLES", "100")),
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")


def pytest_collection_finish():
    """Keep the collector from walking thousands of collected tests in each of its full passes."""
    gc.collect()
    gc.freeze()


@dataclass
class Outcome:
    status: int
    out: str
    err: str


class CommandLine:
    def __init__(self, capture, folder):
        self._capture, self._folder = capture, folder

    def run(self, *arguments):
        self._capture.readouterr()
        with pytest.raises(SystemExit) as exit:
            main([str(argument) for argument in arguments])
        return Outcome(exit.value.code, *self._capture.readouterr())

    def __call__(self, *arguments):
        outcome = self.run(*arguments)
        assert outcome.status == 0, outcome.err
        return outcome

    def refuses(self, *arguments, saying, status=1):
        """One message with all these words, and nothing made or changed. None is 1 or 2."""
        before = snapshot(self._folder)
        outcome = self.run(*arguments)
        status = status or (2 if outcome.status == 2 else 1)
        assert (outcome.status, outcome.out, outcome.err.count("Error:")) == (status, "", 1), (
            outcome
        )
        for words in saying:
            assert re.search(as_pattern(words), outcome.err), f"{words!r} not in {outcome.err!r}"
        assert snapshot(self._folder) == before
        return outcome


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """Each test runs in an empty folder, which goes afterwards because some are large."""
    monkeypatch.chdir(tmp_path)
    yield tmp_path
    shutil.rmtree(tmp_path, ignore_errors=True)


@pytest.fixture(autouse=True)
def seeded():
    """Batches and transforms without a seed draw from these generators."""
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


@pytest.fixture
def cli(capfd, here):
    return CommandLine(capfd, here)


@pytest.fixture
def settings(here, monkeypatch):
    """Keeps `browse` from the user's own marks and web browser. It returns the opened addresses."""
    for name in ("XDG_CONFIG_HOME", "APPDATA", *["HOME"] * (sys.platform == "darwin")):
        monkeypatch.setenv(name, str(here / "settings"))
    opened = queue.Queue()
    monkeypatch.setattr(webbrowser, "open", opened.put)
    return opened


@pytest.fixture(scope="session")
def fashion():
    folder = Path(os.environ.get("CAFFEDB_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
    require(folder.is_dir(), "Fashion-MNIST (Debian's dataset-fashion-mnist)")
    return folder


@pytest.fixture(scope="session")
def samples():
    if "CAFFEDB_SAMPLES" not in os.environ:
        pytest.skip("needs CAFFEDB_SAMPLES")
    return Path(os.environ["CAFFEDB_SAMPLES"])
