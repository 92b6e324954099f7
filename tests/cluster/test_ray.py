"""Runs the isolated cases where loopback is the only network, since Ray probes outward."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support import require, require_module

ISOLATED = ["unshare", "--net", "--map-root-user"]


@pytest.mark.parametrize(
    "name", ["isolated_cases.py", "isolated_start_cases.py", "isolated_editing_cases.py"]
)
def test_on_a_two_node_cluster(name):
    require_module("ray")
    require(shutil.which("ip") and shutil.which("unshare"), "iproute2 and unshare")
    require(not subprocess.call([*ISOLATED, "true"]), "network namespaces")
    cases = Path(__file__).with_name(name)
    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", cases]
    done = subprocess.run(
        [*ISOLATED, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command],
        env={**os.environ, "RAY_USAGE_STATS_ENABLED": "0"},
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout.splitlines()[-1]
