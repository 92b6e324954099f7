"""What a build has met so far, and what it has to say about that."""

from typing import TYPE_CHECKING

from caffedb._messages import shape_text, warn
from caffedb._wire import Shape
from caffedb.builder._blocks import KeyedBlock
from caffedb.builder._job import Job
from caffedb.errors import DataError
from caffedb.sources._source import Skipped

if TYPE_CHECKING:
    from caffedb._sums import Sums


class Tally:
    def __init__(self, job: Job) -> None:
        self._job = job
        self.count = 0
        self.skipped: list[Skipped] = []
        self.sums: Sums | None = None
        self._first_shape: tuple[Shape, str] | None = None
        self._doubts: set[str] = set()

    def add(self, keyed: KeyedBlock) -> None:
        for position, skipped in keyed.block.skipped.items():
            warn(f"skipped {self._job.source.place(position)}: {skipped.reason}")
            self.skipped.append(skipped)
        for kind, doubt in keyed.block.doubts.items():
            self._warn_once(kind, doubt)
        for shape, place in keyed.block.shapes.items():
            self._meet_shape(shape, place)
        if self.sums is None:
            self.sums = keyed.sums
        elif keyed.sums is not None:
            self.sums.merge(keyed.sums)
        self.count += len(keyed.keys)

    def _meet_shape(self, shape: Shape, place: str) -> None:
        self._first_shape = first, first_place = self._first_shape or (shape, place)
        if shape == first:
            return
        finding = f"{place} is {shape_text(shape)}, but {first_place} is {shape_text(first)}"
        remedy = "`caffedb build images` resizes with --height and --width (and --resize-mode)"
        if self._job.mean_out:
            raise DataError(f"{finding}, and a mean needs one shape; {remedy}")
        if self._job.check_size:
            raise DataError(f"{finding}, which --check_size forbids")
        if not self._job.source.about.is_encoded:
            self._warn_once(
                "shapes", f"{finding}, so they can be batched only with a crop; {remedy}"
            )

    def _warn_once(self, kind: str, message: str) -> None:
        if kind not in self._doubts:
            self._doubts.add(kind)
            warn(message)
