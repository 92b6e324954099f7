"""What the writer of any format is given."""

import os
from dataclasses import dataclass
from pathlib import Path

from caffedb._store.contents import Contents
from caffedb._store.view import View
from caffedb._targets import BOXES
from caffedb._targets.names import Names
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

    @property
    def has_boxes(self) -> bool:
        return self.view.joined.kind is BOXES

    @property
    def class_names(self) -> Names | None:
        """Not those that the images of a pair hold only for their targets."""
        meaning = self.view.joined.meaning
        return None if self.view.targets and meaning.label_names else meaning.class_names

    def argument(self, *inside: str) -> str:
        """The output or a file in it, spelt so that no command takes it for an option."""
        start = [os.curdir] if str(self.out).startswith("-") else []
        return os.path.join(*start, self.out, *inside)
