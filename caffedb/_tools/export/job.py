"""What the writer of any format is given."""

import os
from dataclasses import dataclass
from pathlib import Path

from caffedb._dataset.dataset import Dataset
from caffedb._schema.classes import Names
from caffedb._store.scan import Contents
from caffedb._util.checks import Progress


@dataclass(frozen=True)
class Export:
    data: Dataset
    contents: Contents
    out: Path
    """Where the output will stand, once it is whole."""
    progress: Progress
    has_boxes: bool = False
    """Whether each image's boxes go with it."""

    @property
    def class_names(self) -> Names | None:
        schema = self.data.schema
        return schema.class_names if schema.is_labelled else None

    def argument(self, *inside: str) -> str:
        """The output or a file in it, spelt so that no command takes it for an option."""
        start = [os.curdir] if str(self.out).startswith("-") else []
        return os.path.join(*start, self.out, *inside)
