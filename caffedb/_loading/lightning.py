"""Keeping Lightning in step after an elastic resume.

Lightning restores its own count of an epoch's steps, and ends the epoch when that count reaches the
loader's length. With another length it would leave out records, and it has no interface through
which a loader could tell it. Should its code change, `Batches.set_epoch` warns of what was left.
"""

import sys
import traceback

from caffedb._util.wording import warn


def correct_lightnings_count(step: int, steps: int, *, was_finished: bool) -> bool:
    """Returns whether Lightning is the one that is loading a state."""
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    frame = next(
        (own for own in stack if own.f_code.co_name == "_load_combined_loader_states"), None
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
