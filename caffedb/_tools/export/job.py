"""What the writer of any format is given."""

import os
from dataclasses import dataclass
from pathlib import Path

from caffedb._store.scan import Contents
from caffedb._store.view import View
from caffedb._util.options import Progress


@dataclass(frozen=True)
class Export:
    view: View
    contents: Contents
    out: Path
    """Where the output will stand, once it is whole."""
    stated_order: str | None
    """What the user says of the channel order."""
    progress: Progress

    def argument(self, *inside: str) -> str:
        """The output or a file in it, spelt so that no command takes it for an option."""
        start = [os.curdir] if str(self.out).startswith("-") else []
        return os.path.join(*start, self.out, *inside)
