"""Collect and word the errors and warnings that `verify` reports."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

DAMAGED = "is damaged"


@dataclass(frozen=True)
class Finding:
    """A finding is one error or warning, with the place that it concerns."""

    text: str
    is_error: bool = True
    gist: str = ""
    """A few words for the last line: what an error makes of the whole, or what was not checked."""
    place: str = ""
    phase: str = ""

    def at(self, place: str, phase: str = "") -> "Finding":
        return replace(self, place=place, phase=phase)


def warning(text: str) -> Finding:
    return Finding(text, is_error=False)


def not_checked(what: str, text: str) -> Finding:
    return Finding(text, is_error=False, gist=what)


def texts_of(findings: Sequence[Finding], *, are_errors: bool) -> list[str]:
    """Return each distinct text once, naming both phases for a layer that serves both."""
    phases: dict[tuple[str, str], dict[str, None]] = {}
    for finding in findings:
        if finding.is_error == are_errors:
            phases.setdefault((finding.place, finding.text), {})[finding.phase] = None
    texts = []
    for (place, text), names in phases.items():
        where = f"{place} ({' and '.join(names)})" if any(names) else place
        texts.append(f"{where}: {text}" if where else text)
    return texts
