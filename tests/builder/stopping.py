"""Runs builds in forked children and kills each at a chosen step. Used by test_resume.py.

Reads requests as JSON lines, and answers each with the child's exit status, or with the number
of steps if it ran to its end. A step is a call that touches the disk or adds records.
"""

import json
import os
import signal
import sys
import threading

import cv2  # noqa: F401

import caffedb._store.sink
import caffedb._util.staging
import caffedb.builder._shard
import caffedb.sources._images.opening
from caffedb.cli import main

STEPS = {"mkdir", "fsync", "rename", "replace", "unlink", "rmdir", "putmulti", "sync", "write"}


def run(arguments, kill_at, can_exchange, answer):
    caffedb.builder._shard.CHECKPOINT_SECONDS = 0.002
    caffedb._store.sink._COMMIT_BYTES = 4096
    if not can_exchange:
        caffedb._util.staging._exchange = lambda *_: False
    steps = 0

    def count(frame, event, function):
        nonlocal steps
        if event == "c_return" and function.__name__ in STEPS:
            steps += 1
            if steps == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

    os.dup2(2, 1)
    sys.setprofile(count)
    threading.setprofile(count)
    try:
        main(arguments)
    except SystemExit as exit:
        sys.setprofile(None)
        os.write(answer, b"%d\n" % (steps if exit.code == 0 else -1))
    finally:
        os._exit(0)


for line in sys.stdin:
    if not (child := os.fork()):
        run(*json.loads(line), os.dup(1))
    if os.WIFSIGNALED(os.waitpid(child, 0)[1]):
        os.write(1, b'"killed"\n')
