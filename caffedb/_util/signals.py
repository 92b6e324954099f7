"""Defer the signals that ask a process to stop, or turn them into exceptions."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

_STOPS = [stop for stop in signal.Signals if stop.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Terminated(BaseException):
    """This is to SIGTERM and SIGHUP what `KeyboardInterrupt` is to Ctrl-C."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Make a signal that arrives in the block take effect after it."""
    with ExitStack() as afterwards:

        def defer(number: int, _: object) -> None:
            afterwards.callback(signal.raise_signal, number)

        # None is a handler that was not set from Python, and so could not be put back.
        heeded = [stop for stop in _STOPS if signal.getsignal(stop) not in (None, signal.SIG_IGN)]
        with _handling(heeded, defer):
            yield


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """Make a signal that would end the process on the spot raise `Terminated` instead."""

    def unwind(number: int, _: object) -> None:
        raise Terminated(number)

    with _handling([stop for stop in _STOPS if signal.getsignal(stop) == signal.SIG_DFL], unwind):
        yield


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # No other may set a handler.
            for number in numbers:
                stack.callback(signal.signal, number, signal.getsignal(number))
                signal.signal(number, handler)
        yield
