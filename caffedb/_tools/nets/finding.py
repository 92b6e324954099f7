"""An error or a warning about a net, and its wording."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Finding:
    text: str
    is_error: bool = True
    unchecked: str = ""
    """A few words for what was not checked, if that is what it says."""
    place: str = ""
    phase: str = ""

    def at(self, place: str, phase: str = "") -> "Finding":
        return replace(self, place=place, phase=phase)


def not_checked(what: str, text: str) -> Finding:
    return Finding(text, is_error=False, unchecked=what)


def texts_of(findings: list[Finding], *, are_errors: bool) -> list[str]:
    """A layer that serves both phases is named once."""
    phases: dict[tuple[str, str], dict[str, None]] = {}
    for finding in findings:
        if finding.is_error == are_errors:
            phases.setdefault((finding.place, finding.text), {})[finding.phase] = None
    return [_text(place, " and ".join(own), text) for (place, text), own in phases.items()]


def _text(place: str, phases: str, text: str) -> str:
    if phases:
        return f"{place} ({phases}): {text}"
    return f"{place}: {text}" if place else text
