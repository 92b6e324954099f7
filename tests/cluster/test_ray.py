"""Runs the isolated cases where loopback is the only network, since Ray probes outward."""

from pathlib import Path

import pytest

from support import require_module, run_isolated


@pytest.mark.parametrize(
    "name", ["isolated_cases.py", "isolated_start_cases.py", "isolated_editing_cases.py"]
)
def test_on_a_two_node_cluster(name):
    require_module("ray")
    run_isolated(Path(__file__).with_name(name), RAY_USAGE_STATS_ENABLED="0")
