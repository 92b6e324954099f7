"""Runs the cases in Chromium where loopback is the only network."""

import shutil
from pathlib import Path

from support import require, require_module, run_isolated


def test_in_chromium():
    require_module("playwright")
    require(shutil.which("chromium"), "Chromium")
    run_isolated(Path(__file__).with_name("isolated_cases.py"))
