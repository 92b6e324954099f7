"""What a loader has to learn from Lightning, or to tell it, for which it has no interface."""

import sys
import traceback
from collections.abc import Iterator
from types import FrameType

from caffedb._util.wording import warn

_RUNNERS = {
    "lightning.pytorch": "Trainer",
    "pytorch_lightning": "Trainer",
    "lightning.fabric": "Fabric",
    "lightning_fabric": "Fabric",
}


def data_parallel_place() -> tuple[int, int] | None:
    """Return the rank and the world size among the copies of a model that Lightning has divided.

    The ranks that hold the parts of one copy must get the same batches.
    """
    runners = [getattr(sys.modules.get(home), name, None) for home, name in _RUNNERS.items()]
    for frame in _stack() if any(runners) else ():
        for own in list(frame.f_locals.values()):
            is_a_runner = not {*type(own).__mro__}.isdisjoint(runners)
            if is_a_runner and getattr(own.strategy, "_device_mesh", None) is not None:
                place = own.strategy.distributed_sampler_kwargs
                return place["rank"], place["num_replicas"]
    return None


def correct_lightnings_count(step: int, steps: int, *, was_finished: bool) -> bool:
    """Keep Lightning in step after an elastic resume. Return whether it is the one that loads.

    It restores its own count of an epoch's steps, and ends the epoch when that count reaches the
    loader's length. With another length it would leave out records. Should its code change,
    `Batches` warns of what was left.
    """
    frame = next(
        (own for own in _stack() if own.f_code.co_name == "_load_combined_loader_states"), None
    )
    if frame is None:
        return False
    loop = frame.f_locals["self"]
    # A longer loader beside this one, or limit_train_batches, may be what ends its epochs.
    loaders = loop._combined_loader
    if (min if loaders._mode == "min_size" else max)(loaders.limits) == steps:
        count = loop.epoch_loop.batch_progress.current
        change = step - count.ready
        for name in ("ready", "started", "processed", "completed"):
            setattr(count, name, getattr(count, name) + change)
        if step == steps and not was_finished:
            warn(
                "the rest of the resumed epoch is too short for a batch, so Lightning leaves out "
                "its validation and its step of the scheduler; resume from another checkpoint"
            )
    return True


def _stack() -> Iterator[FrameType]:
    return (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
