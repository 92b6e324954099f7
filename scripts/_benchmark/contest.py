"""Timing several ways to do one job, in turn."""

import operator
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

HEADING = (
    "| Job | Peer | Peer, ms | caffedb, ms | Ratio | Times the limit |\n|---|---|--:|--:|--:|--:|"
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
        *,
        limit: Callable[[], float] | None = None,
        agree: Callable[[Any, Any], bool] = operator.eq,
    ) -> None:
        """Print one row of the table. A peer that is None is absent."""
        self.hold_among(job, ours, {peer_name: peer}, limit=limit, agree=agree)

    def hold_among(
        self,
        job: str,
        ours: Runner,
        peers: Mapping[str, Runner | None],
        *,
        limit: Callable[[], float] | None = None,
        agree: Callable[[Any, Any], bool] = operator.eq,
    ) -> None:
        """Print a row for each peer. An untimed first round warms the caches."""
        if not self.wants(job):
            return
        present = {name: peer for name, peer in peers.items() if peer}
        runs = {"caffedb": ours.run} | {name: peer.run for name, peer in present.items()}
        times = self._in_turn(runs | ({"limit": limit} if limit else {}))
        expected = ours.digest() if present else None
        for name, peer in present.items():
            if not agree(expected, peer.digest()):
                raise SystemExit(f"{job}: caffedb and {name} did not produce the same data")
        medians = {name: statistics.median(seconds) for name, seconds in times.items()}
        for name in peers:
            cells = [
                job,
                name,
                spread(times[name]) if name in present else "absent",
                spread(times["caffedb"]),
                f"{medians[name] / medians['caffedb']:.2f}" if name in present else "",
                f"{medians['caffedb'] / medians['limit']:.1f}" if limit else "",
            ]
            print("|", " | ".join(cells), "|", flush=True)

    def _in_turn(self, runs: Mapping[str, Callable[[], float]]) -> dict[str, list[float]]:
        rounds = [{name: run() for name, run in runs.items()} for _ in range(self.rounds + 1)]
        return {name: [seconds[name] for seconds in rounds[1:]] for name in runs}
