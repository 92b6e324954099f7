"""Running a function over items as Ray tasks. Ray does all scheduling and transport."""

import logging
import platform
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from caffedb._util.extras import require
from caffedb.errors import DataWarning, Error, NotFoundError

_Shared = TypeVar("_Shared")
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

_STOP_SECONDS = 30


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """The `ray` module, on the cluster at `address`, or on the one this process has joined."""
    ray = require("ray")
    if ray.is_initialized():
        yield ray
        return
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (OSError, ValueError, RuntimeError) as error:
        cause = str(error).partition("\n")[0]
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
    """`function(reopen(), item)` for each item, in order. A task may run more than once.

    At the first failure, `stop` is to make the other tasks end early, and they are waited for.
    (`ray.cancel` can crash the driver when it meets a task that is just finishing.)
    """
    most = max((node["Resources"].get("CPU", 0) for node in ray.nodes()), default=0)
    task, shared = ray.remote(num_cpus=min(cores, most or cores))(_run), ray.put(reopen)
    running = {task.remote(function, shared, item): number for number, item in enumerate(items)}
    finished: dict[int, _Result] = {}
    try:
        for number in range(len(items)):
            while number not in finished:
                [ready], _ = ray.wait(list(running))
                finished[running.pop(ready)] = _result(ray, ready)
            yield finished.pop(number)
    finally:
        if running and stop:
            stop()
            ray.wait(list(running), num_returns=len(running), timeout=_STOP_SECONDS)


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
    function: Callable[[_Shared, _Item], _Result], reopen: Callable[[], _Shared], item: _Item
) -> _Result | Error:
    """Our errors travel as results, so that they arrive without Ray's wrapping."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DataWarning)  # The driver has given them already.
            try:
                shared = reopen()
            except NotFoundError as error:
                raise cannot_see("the input", error) from None
        return function(shared, item)
    except Error as error:
        return error


def cannot_see(what: str, finding: object) -> NotFoundError:
    return NotFoundError(
        f"the Ray worker on {platform.node()} cannot see {what} ({finding}); "
        "it must be on a shared file system, at the same path on every node"
    )
