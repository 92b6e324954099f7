"""Running a program as two ranks of a real process group."""

import json
import os
import subprocess
import sys
from pathlib import Path

START = """
import datetime, json, os, warnings, torch, caffedb.torch
rank = int(os.environ["LOCAL_RANK"])
def join():
    meet, patience = f"file://{os.getcwd()}/meet", datetime.timedelta(seconds=60)
    torch.distributed.init_process_group("gloo", meet, patience, world_size=2, rank=rank)
def report(seen):
    with open(f"{rank}.json", "w") as file:
        json.dump(seen, file)
"""


def two_ranks(program):
    """What each reports. They meet through a file, and talk over loopback."""
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    environment = {**os.environ, **loopback, "MASTER_PORT": "0"}
    command = [sys.executable, "-c", START + program]
    ranks = [subprocess.Popen(command, env={**environment, "LOCAL_RANK": rank}) for rank in "01"]
    try:
        assert [rank.wait(180) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
    return [json.loads(Path(f"{rank}.json").read_text()) for rank in "01"]
