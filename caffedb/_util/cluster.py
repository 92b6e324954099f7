"""Run a function over items as Ray tasks. Ray does all scheduling and transport."""

import logging
import platform
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from caffedb._util.imports import require
from caffedb._util.wording import names_flags, naming_flags, warn
from caffedb.errors import DataWarning, Error, NotFoundError

_Shared = TypeVar("_Shared")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_STOP_SECONDS = 30
_PATIENCE_SECONDS = 2


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Yield the `ray` module, joined to the cluster at `address` unless it has joined one."""
    ray = require("ray")
    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        cause = " ".join(str(error).split())
        raise Error(f"cannot join the Ray cluster at {address}: {cause}") from None
    try:
        yield ray
    finally:
        ray.shutdown()


def cluster_map(
    ray: Any,
    function: Callable[[_Shared, _Item], _Result],
    reopen: Callable[[], _Shared],
    items: Sequence[_Item],
    cores: int = 1,
    stop: Callable[[], None] | None = None,
) -> Generator[_Result, None, None]:
    """Yield `function(reopen(), item)` for each item, in order. A task may run more than once.

    At the first failure, `stop` is to make the other tasks end early, and they are waited for.
    (`ray.cancel` can crash the driver when it meets a task that is just finishing.)
    """
    needed = min(cores, _most_cores(ray) or cores)
    task, shared = ray.remote(num_cpus=needed)(_run), ray.put(reopen)
    tasks = (task.remote(function, shared, item, names_flags()) for item in items)
    running = {reference: number for number, reference in enumerate(tasks)}
    finished: dict[int, _Result] = {}
    try:
        for number in range(len(items)):
            while number not in finished:
                ready = _next_ready(ray, list(running), needed)
                finished[running.pop(ready)] = _result(ray, ready)
            yield finished.pop(number)
    finally:
        if running and stop:
            stop()
            ray.wait(list(running), num_returns=len(running), timeout=_STOP_SECONDS)


def _most_cores(ray: Any) -> float:
    cores = (node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
    return float(max(cores, default=0))


def _next_ready(ray: Any, running: list[Any], cores: float) -> Any:
    """Wait for a task to finish. If no node can fit one, warn and wait for the cluster to grow."""
    has_warned = False
    while not (ready := ray.wait(running, timeout=_PATIENCE_SECONDS)[0]):
        if not has_warned and (most := _most_cores(ray)) < cores:
            has_warned = True
            warn(
                f"a task needs {cores:g} of a node's cores, but the largest node of the Ray "
                f"cluster has {most:g}; waiting for one to join"
            )
    return ready[0]


def _result(ray: Any, reference: Any) -> Any:
    try:
        result = ray.get(reference)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise Error(
            f"a Ray task failed ({cause}); check that every node has this version of caffedb, "
            "its extras, and enough memory"
        ) from error
    if isinstance(result, Error):
        raise result
    return result


def _run(
    function: Callable[[_Shared, _Item], _Result],
    reopen: Callable[[], _Shared],
    item: _Item,
    for_command_line: bool,
) -> _Result | Error:
    """Run one task. Our errors are returned, so that they arrive without Ray's wrapping."""
    try:
        with naming_flags(for_command_line):
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", DataWarning)  # The driver has given them.
                    shared = reopen()
            except NotFoundError as error:
                return cannot_see("the input", error)
            return function(shared, item)
    except Error as error:
        return error


def cannot_see(what: str, cause: object) -> NotFoundError:
    return NotFoundError(
        f"the Ray worker on {platform.node()} cannot see {what} ({cause}); "
        "it must be on a shared file system, at the same path on every node"
    )
