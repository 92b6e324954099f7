"""Running a peer from outside.py in its own Python."""

import json
import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from _benchmark import outside
from _benchmark.contest import Runner, timed
from caffedb._util.threads import usable_cores

CORES = usable_cores()

_QUIET = {"GLOG_minloglevel": "2", "TQDM_DISABLE": "1"}


@contextmanager
def started(
    python: str | None, name: str, *arguments: object, report: str = "digest"
) -> Iterator[Runner | None]:
    """The peer, or None without a Python. `report` names the function that sums up an epoch.

    The process is suspended except while it answers. DALI and Caffe read ahead into the next
    epoch, which would otherwise take cores from the next runner and be work that nobody timed.
    """
    if python is None:
        yield None
        return
    command = [python, outside.__file__, name]
    pipe, environment = subprocess.PIPE, {**os.environ, **_QUIET, "PYTHONPATH": ""}
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=environment) as process:

        def ask(request: object) -> Any:
            assert process.stdin
            assert process.stdout
            process.send_signal(signal.SIGCONT)
            print(json.dumps(request), file=process.stdin, flush=True)
            if not (reply := process.stdout.readline()):
                raise SystemExit(f"the peer {name} failed in {python}; its error is above")
            process.send_signal(signal.SIGSTOP)
            return json.loads(reply)

        try:
            ask(arguments)
            yield Runner(timed(partial(ask, "epoch")), partial(ask, report))
        finally:
            process.send_signal(signal.SIGCONT)
