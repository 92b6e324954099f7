"""Read what the earlier releases stored. No other module knows an older form.

It is loaded with the package, and so imports the rest only when an old pickle is read.
"""

import sys
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

Fields = dict[str, Any]

_VERDICTS = "Mean", "OtherKind", "Misaligned", "Doubtful", "NotFinite", "Mixed", "WrongBoxes", "Net"
# The modules that old pickles name and that are gone, with what each of their names now is.
_MOVED = {
    "_loading.fill": {"Batch": "Batch"},
    "_statistics": {"ChannelStats": "ChannelStats"},
    "_store.table": {"_reopen": "_upgrade.reader"},
    "_store.view": {"reopen": "_upgrade.reader"},
    "_tools.verify": {f"{prefix}Verdict": "Verdict" for prefix in ("", *_VERDICTS)},
    "builder._pipeline": {"Report": "Report", "AlreadyDone": "Report"},
    "sources._source": {"Skipped": "Skipped"},
}
# The attributes in old pickles that are not simply an argument with an underscore in front.
_RENAMED = {
    "_arrays": "_batches",
    "_crop": "_crop_size",
    "_gives_pil": "_pil",
    "_gives_positions": "_positions",
    "_is_elastic": "_elastic",
    "_pins": "_pin_memory",
    "_records": "_database",
    "_resume_at": "_next_step",
    "_resumes_from": "_next_first_slot",
    "_schedule": "_options",
    "_skips_bad": "_skip_bad",
    "_table": "_database",
    "_threads": "_workers",
}
_CACHES = ("_mean_windows", "_slots")


def sidecar(fields: Fields) -> Fields:
    """Complete an append that named no inputs, or that was known only by a + in `build`."""
    if "append" in fields or "+" in str(fields.get("build")):
        unknown = dict.fromkeys(("job", "files", "onto", "inputs"), "")
        return fields | {"append": unknown | (fields.get("append") or {})}
    return fields


def schema(fields: Fields) -> Fields:
    """Move the names of the images' classes, which targets without classes had as `class_names`."""
    if fields.get("target_kind") in ("vector", "image") and not fields.get("label_names"):
        return fields | {"label_names": fields.get("class_names")}
    return fields


def built_with(database: Path, sidecars_in: Callable[[Path], Sequence[Any]]) -> Path | None:
    """Find the other half of a pair whose halves shared only their `build`, and had no kind."""
    if not (sidecars := sidecars_in(database)) or sidecars[0].schema.kind or not sidecars[0].build:
        return None
    halves = [
        path
        for path in database.parent.glob("*")
        for sidecar in sidecars_in(path)[:1]
        if sidecar.build == sidecars[0].build and sidecar.checksums != sidecars[0].checksums
    ]
    return halves[0] if len(halves) == 1 else None


def pickled(names: Sequence[str], attributes: Fields) -> tuple[Fields, Fields]:
    """Split a pickle of attributes into the arguments of these names and the other attributes."""
    extras = {name: value for name, value in attributes.items() if name not in _CACHES}
    if "_open_table" in extras:
        opened = extras.pop("_open_table")
        return {} if opened is None else opened.__getstate__()[0], extras
    new_names = {old: _RENAMED.get(old, old)[1:] for old in extras if old[0] == "_"}
    arguments = {name: extras.pop(old) for old, name in new_names.items() if name in names}
    if "options" in arguments:
        arguments["options"] = vars(arguments["options"])
    if "database" in arguments:
        arguments["database"] = _with_an_order(arguments["database"])
    return arguments, extras


def reader(paths: Any, version: str, settings: Fields) -> Any:
    """Restore a Reader from the order in which it served colours, and whether it flipped them."""
    order, flips = settings["channel_order"], settings["flips_channels"]
    targets = settings.get("targets")
    if targets is not None and order:  # They were served as stored, whatever the images' order.
        stored = _with_an_order(targets).__getstate__()[0]
        targets = _restored(
            stored | {"channel_order": stored["channel_order"] or stored["stored_order"]}
        )
    return _restored(
        {
            "path": paths,
            "version": version,
            "positions": settings["rows"],
            "decode": settings["decode"],
            "channel_order": order if flips or settings.get("order_was_chosen") else None,
            "stored_order": order[::-1] if flips else order,
            "boxes": settings.get("gives_boxes", False),
            "targets": targets,
        }
    )


def _with_an_order(database: Any) -> Any:
    """Return the Reader with BGR as its stored order if it has none, as was then assumed."""
    stored = database.__getstate__()[0]
    return _restored(stored | {"stored_order": stored["stored_order"] or "bgr"})


def _restored(arguments: Fields) -> Any:
    database = object.__new__(import_module("caffedb").Reader)
    database.__setstate__((arguments, {}))
    return database


def keep_old_paths_loadable() -> None:
    """Register an empty module for each one that is gone, so that old pickles load."""
    for name, homes in _MOVED.items():
        module = sys.modules[f"caffedb.{name}"] = ModuleType(f"caffedb.{name}")
        vars(module)["__getattr__"] = partial(_find_moved, homes)


def _find_moved(homes: Mapping[str, str], name: str) -> object:
    if name not in homes:
        raise AttributeError(name)
    module, _, new_name = f"caffedb.{homes[name]}".rpartition(".")
    return getattr(import_module(module), new_name)


in_torch = partial(_find_moved, {"_TensorBatches": "torch.TensorBatches"})
