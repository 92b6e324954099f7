"""Print results, progress, warnings and errors, and choose the exit status."""

import errno
import io
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import click

from caffedb._util.checks import Progress
from caffedb._util.imports import load_failure
from caffedb._util.signals import Terminated, unwinding_on_termination
from caffedb._util.wording import naming_flags, printable
from caffedb.errors import DataWarning, Error, UsageError

FAILED, _WRONG_USAGE, _INTERRUPTED = 1, 2, 130
_READER_HAS_GONE = (errno.EPIPE, errno.EINVAL) if sys.platform == "win32" else (errno.EPIPE,)


def say(text: str, *, err: bool = False) -> bool:
    """Print text that may hold users' keys and file names, in whatever the stream can encode.

    Return False if the stream's reader has gone, which stops no job.
    """
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    safe = "\n".join(map(printable, text.split("\n")))
    return _write(safe.encode(encoding, "backslashreplace").decode(encoding) + "\n", err=err)


def say_rows(rows: Sequence[Sequence[str]]) -> bool:
    """Print cells that are already escaped, with tabs between them, and return as `say` does."""
    return _write("".join("\t".join(cells) + "\n" for cells in rows), err=False)


def is_output_ascii() -> bool:
    """Tell whether cells must be escaped to ASCII, so that a saved line can be read back."""
    return not (sys.stdout.encoding or "utf-8").lower().startswith("utf")


def _write(text: str, *, err: bool) -> bool:
    try:
        click.echo(text, err=err, nl=False)
    except OSError as error:
        with suppress(OSError):  # What is still buffered would fail again at exit.
            _discard_output((sys.stderr if err else sys.stdout).fileno())
        if not (err or error.errno in _READER_HAS_GONE):
            raise  # A result that did not reach its file is a failure.
        return False
    return True


def _discard_output(descriptor: int) -> None:
    null = os.open(os.devnull, os.O_RDWR)
    if null != descriptor:
        os.dup2(null, descriptor)
        os.close(null)


def _fill_closed_streams() -> None:
    """Open any closed standard stream, lest a database get its number and libraries write there."""
    for descriptor in range(3):
        try:
            os.fstat(descriptor)
        except OSError:
            _discard_output(descriptor)
    sys.stdout = sys.stdout or io.StringIO()
    sys.stderr = sys.stderr or io.StringIO()


def run_reporting(command: click.Command, arguments: Sequence[str] | None) -> int:
    """Run the command and return its exit status. What a user can cause gives no traceback."""
    _fill_closed_streams()
    if sys.platform == "win32" and isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(newline="\n")  # A saved result is the same file on every system.
    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = _show_warning
        try:
            with unwinding_on_termination(), naming_flags():
                # Patterns are for the commands, and click would expand even quoted ones.
                status = command.main(
                    arguments, "caffedb", standalone_mode=False, windows_expand_args=False
                )
            return int(status or 0)
        except click.ClickException as error:
            message = io.StringIO()
            error.show(message)
            _write(message.getvalue(), err=True)
            return error.exit_code
        except (click.Abort, KeyboardInterrupt):
            say("Interrupted.", err=True)
            return _INTERRUPTED
        except Terminated as stop:
            say("Terminated.", err=True)
            return 128 + stop.number
        except (Error, OSError) as error:
            say(f"Error: {error}", err=True)
            return _WRONG_USAGE if isinstance(error, UsageError) else FAILED
        except ImportError as error:
            say(f"Error: a library cannot be loaded: {load_failure(error)}", err=True)
            return FAILED
        except MemoryError:
            say("Error: out of memory; try fewer --workers or smaller images", err=True)
            return FAILED


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if sys.stderr.isatty():
        _write("\r\x1b[K", err=True)  # Wipes the progress bar, which is redrawn.
    say(f"Warning: {message}", err=True)


@contextmanager
def progress_bar(unit: str = " records") -> Iterator[Progress | None]:
    if not sys.stderr.isatty():
        yield None
        return
    from tqdm import tqdm

    with tqdm(unit=unit, unit_scale=True, leave=False, dynamic_ncols=True) as bar:

        def update(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield update
