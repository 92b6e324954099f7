"""Timing two ways to do one job, in turn."""

import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass

HEADING = (
    "| Job | Peer | Peer, ms | caffedb, ms | Ratio | Goal | Times the limit |\n"
    "|---|---|--:|--:|--:|--:|--:|"
)


@dataclass(frozen=True)
class Runner:
    run: Callable[[], float]
    """Does the job once, and returns the seconds that count."""
    digest: Callable[[], object]
    """What the job gives, after a run. It is never timed."""


def timed(work: Callable[[], object]) -> Callable[[], float]:
    def run() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return run


def spread(seconds: list[float]) -> str:
    low, middle, high = (1000 * f(seconds) for f in (min, statistics.median, max))
    digits = 1 if middle < 100 else 0
    return f"{middle:,.{digits}f} ({low:,.{digits}f}-{high:,.{digits}f})"


@dataclass(frozen=True)
class Contests:
    rounds: int
    only: str

    def wants(self, job: str) -> bool:
        return self.only.lower() in job.lower()

    def hold(
        self,
        job: str,
        ours: Runner,
        peer_name: str,
        peer: Runner | None,
        goal: float | None,
        limit: Callable[[], float] | None = None,
        agree: Callable[[object, object], bool] = lambda a, b: a == b,
    ) -> None:
        """Print one row of the table. An untimed first round warms the caches."""
        if not self.wants(job):
            return
        runs = {"ours": ours.run, "peer": peer.run if peer else None, "limit": limit}
        times: dict[str, list[float]] = {name: [] for name in runs}
        for _ in range(self.rounds + 1):
            for name, run in runs.items():
                if run:
                    times[name].append(run())
        if peer and not agree(ours.digest(), peer.digest()):
            raise SystemExit(f"{job}: caffedb and {peer_name} did not produce the same data")
        medians = {name: statistics.median(all[1:]) for name, all in times.items() if all}
        ratio = medians["peer"] / medians["ours"] if peer else None
        cells = [
            job,
            peer_name,
            spread(times["peer"][1:]) if peer else "absent",
            spread(times["ours"][1:]),
            "" if ratio is None else f"{ratio:.2f}" + " (short)" * (ratio < (goal or 0)),
            "" if goal is None else f"{goal:.2g}",
            f"{medians['ours'] / medians['limit']:.1f}" if limit else "",
        ]
        print("|", " | ".join(cells), "|", flush=True)
