"""Work on threads survives collection, forks, and a machine that has no thread to give."""

import gc
import subprocess
import sys
import textwrap
import threading

import pytest

from caffedb._util.threads import ordered_map

from support import LISTED, needs, write_listed


def run_script(script):
    """In a process of its own, so that a hang fails the test."""
    start = "import gc, os, signal, threading, time\n"
    start += "from caffedb._util.threads import ordered_map\n"
    command = [sys.executable, "-W", "ignore", "-c", start + textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=30, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def test_closing_joins_the_threads():
    before = set(threading.enumerate())
    results = ordered_map(abs, range(100), 3)
    next(results)
    assert len(set(threading.enumerate()) - before) == 3
    gc.collect()
    results.close()
    assert set(threading.enumerate()) <= before


@pytest.mark.parametrize(("ahead", "taken"), [(None, 5), (0, 1), (9, 10)])
def test_ahead_bounds_what_is_taken(ahead, taken):
    items = iter(range(100))
    results = ordered_map(abs, items, 2, ahead)
    assert next(results) == 0
    assert next(items) == taken
    assert list(results) == [n for n in range(1, 100) if n != taken]


def test_an_error_of_the_items_arrives_in_its_turn():
    results = ordered_map(abs, (6 // n for n in (3, 2, 0)), 2)
    assert [next(results), next(results)] == [2, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)


@pytest.mark.parametrize("allowed", [0, 1])
def test_fewer_threads_do_when_no_more_can_start(monkeypatch, allowed):
    permits = [threading.Thread.start] * allowed

    def start(thread):
        if not permits:
            raise RuntimeError("can't start new thread")
        permits.pop()(thread)

    monkeypatch.setattr(threading.Thread, "start", start)
    assert list(ordered_map(abs, range(50), 4)) == list(range(50))


@pytest.mark.parametrize("collector", ["with lock: gc.collect()", "may_collect.set()"])
def test_collection_neither_hangs_nor_leaks(collector):
    script = f"""
        gc.disable()
        lock, begun, may_collect = threading.Lock(), threading.Event(), threading.Event()
        def work(n):
            if n == 1:
                begun.set()
                may_collect.wait()
                with lock:
                    gc.collect()
        cycle = [ordered_map(work, range(99), 2)]
        cycle.append(cycle)
        next(cycle[0])
        begun.wait()
        del cycle
        {collector}
        may_collect.set()
        while threading.active_count() > 1:
            time.sleep(0.001)
        print("ended")
    """
    assert run_script(script) == "ended"


def test_a_collection_may_start_at_any_step_of_closing():
    script = """
        import sys
        def trace(frame, event, argument):
            frame.f_trace_opcodes = True
            if frame.f_code.co_name == "close":
                gc.collect(0)
                return trace
        sys.settrace(trace)
        print(list(ordered_map(abs, range(3), 2)), threading.active_count())
    """
    assert run_script(script) == "[0, 1, 2] 1"


@needs("fork")
def test_a_forked_child_goes_on():
    script = """
        parent, forked = os.getpid(), threading.Event()
        def work(n):
            if n and os.getpid() == parent:
                forked.wait()
            return n
        results = ordered_map(work, range(20), 2)
        next(results)
        if not os.fork():
            signal.alarm(10)
            print(sum(results), flush=True)
            os._exit(0)
        os.wait()
        forked.set()
        print(sum(results))
    """
    assert run_script(script).split() == ["190", "190"]


def test_a_process_ends_with_an_iterator_open():
    assert run_script("held = ordered_map(time.sleep, [0.01] * 99, 2); print(next(held))") == "None"


@needs("fork")
def test_batches_of_encoded_records_survive_collection_and_a_fork(cli):
    write_listed(40, size=(8, 8))
    cli(*LISTED, "db", "--encode", "keep")
    script = """
        import caffedb
        db = caffedb.Reader("db")
        for _ in range(300):
            cycle = [iter(db.batches(2, workers=2))]
            cycle.append(cycle)
            next(cycle[0])
        rest = cycle[0]
        if not os.fork():
            signal.alarm(10)
            print(len(list(rest)), flush=True)
            os._exit(0)
        os.wait()
        rest.close()
        gc.collect()
        while threading.active_count() > 1:
            time.sleep(0.001)
    """
    assert run_script(script) == "19"
