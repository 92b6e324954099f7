"""What a build has met so far."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from caffedb._messages import shape_text
from caffedb._wire import Shape
from caffedb.builder._job import Job
from caffedb.errors import DataError
from caffedb.sources._source import Skipped

if TYPE_CHECKING:
    from caffedb._sums import Sums


@dataclass
class Tally:
    """Of a block, a part or a whole job. Each is merged, in order, into the next larger."""

    done: int = 0
    """Positions, skipped ones included."""
    count: int = 0
    stamp: int = 0
    """The sum of `Source.stamp` over the positions."""
    skipped: list[Skipped] = field(default_factory=list)
    notes: dict[str, str] = field(default_factory=dict)
    """Warnings by their kind."""
    shapes: dict[Shape, str] = field(default_factory=dict)
    """Where shapes first occur. Two are enough to know that they are mixed."""
    sums: "Sums | None" = None

    def merge(self, later: "Tally", job: Job) -> dict[str, str]:
        """Returns the warnings that are new."""
        notes = dict(later.notes)
        for shape, place in later.shapes.items():
            if len(self.shapes) < 2 and shape not in self.shapes:
                self.shapes[shape] = place
                if len(self.shapes) == 2:
                    notes |= _mixed_shapes(job, self.shapes)
        if self.sums is None:
            self.sums = deepcopy(later.sums)  # What arrives from Ray is read-only.
        elif later.sums is not None:
            self.sums.merge(later.sums)
        self.done += later.done
        self.count += later.count
        self.stamp += later.stamp
        self.skipped += later.skipped
        new = {kind: note for kind, note in notes.items() if kind not in self.notes}
        self.notes |= new
        return new


def _mixed_shapes(job: Job, shapes: dict[Shape, str]) -> dict[str, str]:
    (first, first_place), (other, place) = shapes.items()
    finding = f"{place} is {shape_text(other)}, but {first_place} is {shape_text(first)}"
    remedy = "`caffedb build images` resizes with --height and --width (and --resize-mode)"
    if job.mean_out:
        raise DataError(f"{finding}, and a mean needs one shape; {remedy}")
    if job.check_size:
        raise DataError(f"{finding}, which --check_size forbids")
    if job.source.about.is_encoded:
        return {}
    return {"shapes": f"{finding}, so they can be batched only with a crop; {remedy}"}
