"""Progress, warnings, errors and exit statuses."""

import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from caffedb._util.options import Progress
from caffedb._util.wording import printable
from caffedb.errors import DataWarning, Error, UsageError

FAILED, WRONG_USAGE, INTERRUPTED = 1, 2, 130


def say(text: str, *, err: bool = False) -> None:
    """Print text that may hold users' keys and file names, in whatever the stream can encode."""
    encoding = (sys.stderr if err else sys.stdout).encoding or "utf-8"
    safe = "\n".join(map(printable, text.split("\n")))
    click.echo(safe.encode(encoding, "backslashreplace").decode(encoding), err=err)


def run_reporting(command: click.Command, arguments: Sequence[str] | None) -> int:
    """Run the command and return its exit status. What a user can cause gives no traceback."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", DataWarning)
        warnings.showwarning = _show_warning
        try:
            return int(command.main(arguments, "caffedb", standalone_mode=False) or 0)
        except click.ClickException as error:
            error.show()
            return error.exit_code
        except (click.Abort, KeyboardInterrupt):
            say("Interrupted.", err=True)
            return INTERRUPTED
        except (Error, OSError) as error:
            say(f"Error: {error}", err=True)
            return WRONG_USAGE if isinstance(error, UsageError) else FAILED
        except MemoryError:
            say("Error: out of memory; try fewer --workers or smaller images", err=True)
            return FAILED


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    if sys.stderr.isatty():
        click.echo("\r\x1b[K", err=True, nl=False)  # Wipes the progress bar, which is redrawn.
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
