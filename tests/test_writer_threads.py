"""A Writer among threads and forks."""

import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import lmdb
import numpy as np
import pytest

import caffedb
import caffedb._store.sink

from support import assert_holds, needs, pixels


@pytest.fixture(autouse=True)
def small_commits(monkeypatch):
    monkeypatch.setattr(caffedb._store.sink, "_COMMIT_BYTES", 2000)


def test_threads_may_share_a_writer():
    with caffedb.Writer("db") as writer, ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: writer.write(np.full((9, 9), n % 256, "u1"), n), range(600)))
    batch = caffedb.Reader("db", verify=True).read(range(600))
    assert sorted(batch.labels) == list(range(600))
    assert (batch.images[:, 0, 0, 0] == batch.labels % 256).all()


def test_a_transaction_stays_on_one_thread(monkeypatch):
    threads, open_lmdb = [], lmdb.open

    class Watched:
        def __init__(self, real):
            self.real, self.users = real, set()

        def __getattr__(self, name):
            self.users.add(threading.get_ident())
            return getattr(self.real, name)

        def begin(self, **options):
            transaction = Watched(self.real.begin(**options))
            transaction.users.add(threading.get_ident())
            threads.append(transaction.users)
            return transaction

        def __enter__(self):
            return self

        def __exit__(self, *error):
            return self.__getattr__("__exit__")(*error)

    monkeypatch.setattr(lmdb, "open", lambda *path, **how: Watched(open_lmdb(*path, **how)))
    with caffedb.Writer("db") as writer:
        for image in pixels(5, 50, 50):
            writer.write(image)
    assert list(map(len, threads)) == [1] * 5


def test_no_thread_is_needed(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    images = pixels(50, 1, 9, 9)
    with caffedb.Writer("db") as writer:
        for label, image in enumerate(images):
            writer.write(image, label)
    assert_holds("db", images, range(50))


FORKING = """
import os, sys, caffedb, numpy
with caffedb.Writer("db") as writer:
    writer.write(numpy.zeros((2, 2), "u1"))
    if not os.fork():
        writer.write(numpy.zeros((2, 2), "u1"))
        sys.exit()
    os.wait()
"""


@needs("fork")
def test_a_forked_child_is_refused_and_spoils_nothing():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, check=True)
    assert b"belongs to the process that made it" in done.stderr
    assert len(caffedb.Reader("db", verify=True)) == 1
    assert os.listdir() == ["db"]
