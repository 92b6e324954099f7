"""What records have as their targets. Each kind has a file here, and a place in `KINDS`."""

from caffedb._format.encode import RecordKind
from caffedb._targets.boxes import BOXES
from caffedb._targets.classes import CLASS
from caffedb._targets.image import IMAGE
from caffedb._targets.kind import TargetKind
from caffedb._targets.mask import MASK
from caffedb._targets.vector import VECTOR

__all__ = ["BOXES", "CLASS", "IMAGE", "KINDS", "MASK", "VECTOR", "TargetKind", "infer_kind"]

KINDS = {kind.name: kind for kind in (CLASS, BOXES, VECTOR, MASK, IMAGE)}


def infer_kind(target: RecordKind | None) -> TargetKind:
    """The kind of a label database whose records are stored so, where nothing records it.

    This is the only place where a shape decides a kind. None stands for a damaged record.
    """
    return next((kind for kind in KINDS.values() if target and kind.is_stored_as(target)), IMAGE)
