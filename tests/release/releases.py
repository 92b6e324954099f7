"""The released commits, and the modules that came with each.

A release runs its own modules and those of the releases before it. It never imports a later one's,
so a module may use all that its release has.
"""

from dataclasses import dataclass
from importlib import import_module


@dataclass(frozen=True)
class Release:
    """`package` has the modules `inputs`, `databases` and `pytorch`, and those named in `cases`."""

    package: str
    cases: list[str]
    once: tuple[str, ...] = ()
    """Those of `cases` that later releases do not run, since they could add nothing."""


RELEASES = {
    "4d607c7": Release(
        "release",
        ["interface", "reading", "writing", "commands", "resuming", "pickles"],
        once=("writing",),
    ),
    "ba47073": Release(
        "release.since_ba47073",
        [
            "photos",
            "pairs",
            "views",
            "appending",
            "containers",
            "exports",
            "boxes",
            "nets",
            "pickles",
        ],
    ),
}


def _up_to(commit):
    return list(RELEASES.values())[: list(RELEASES).index(commit) + 1]


def modules_of(commit, name):
    return [import_module(f"{release.package}.{name}") for release in _up_to(commit)]


def cases_of(commit, *, pytorch=False):
    """Either those that need PyTorch, or all the others."""
    cases = {}
    for release in _up_to(commit):
        for name in ["pytorch"] if pytorch else release.cases:
            if name in release.once and release is not RELEASES[commit]:
                continue
            own = import_module(f"{release.package}.{name}").CASES
            assert not own.keys() & cases.keys()
            cases |= own
    return cases
