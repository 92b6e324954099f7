"""The signals that ask a process to stop: putting them off, and cleaning up on them."""

import signal
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager

_STOPS = [each for each in signal.Signals if each.name in ("SIGINT", "SIGTERM", "SIGHUP")]


class Terminated(BaseException):
    """What `KeyboardInterrupt` is to Ctrl-C, for the other signals."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


@contextmanager
def uninterrupted() -> Iterator[None]:
    """A signal that arrives in the block takes effect after it."""
    with ExitStack() as afterwards:

        def put_off(number: int, _: object) -> None:
            afterwards.callback(signal.raise_signal, number)

        # None is a handler that was not set from Python, and so could not be put back.
        heeded = [each for each in _STOPS if signal.getsignal(each) not in (None, signal.SIG_IGN)]
        with _handling(heeded, put_off):
            yield


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """A signal that would end the process on the spot raises `Terminated` instead."""

    def unwind(number: int, _: object) -> None:
        raise Terminated(number)

    with _handling([each for each in _STOPS if signal.getsignal(each) == signal.SIG_DFL], unwind):
        yield


@contextmanager
def _handling(numbers: Iterable[int], handler: Callable[[int, object], None]) -> Iterator[None]:
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():  # No other may set a handler.
            for number in numbers:
                stack.callback(signal.signal, number, signal.getsignal(number))
                signal.signal(number, handler)
        yield
