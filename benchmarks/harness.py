"""Timing, memory and reporting for every benchmark."""

import gc
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parent.parent


@dataclass(frozen=True)
class Result:
    """One measure, for "pdp" and for each peer, as a cost: less is better.

    Attributes:
        unit: "s" or "MB".
        target: The ratio that pdp aims for: the best peer's cost over its own.
        rows: The rows that one timing covers, to show rows per second.
        notes: For each peer that failed, was timed on few calls, or did other work.
    """

    measure: str
    costs: Mapping[str, float]
    unit: str = "s"
    target: float | None = None
    rows: int | None = None
    notes: Mapping[str, str] = field(default_factory=dict)

    @property
    def best_peer(self) -> str | None:
        return min((n for n in self.costs if n != "pdp"), key=self.costs.get, default=None)

    @property
    def ratio(self) -> float | None:
        return self.best_peer and self.costs[self.best_peer] / max(self.costs["pdp"], 1e-12)

    def shown(self, cost: float) -> str:
        if self.unit != "s":
            return f"{cost:,.0f} {self.unit}"
        if self.rows:
            return f"{self.rows / cost:,.0f} rows/s"
        scale, unit = (1, "s") if cost >= 0.1 else (1e3, "ms") if cost >= 1e-3 else (1e6, "µs")
        return f"{cost * scale:.3g} {unit}"

    def __str__(self) -> str:
        head = self.measure
        if self.ratio is not None:
            head += f": {self.ratio:.2f}x {self.best_peer}"
            if self.target is not None:
                verdict = "met" if self.ratio >= self.target else "MISSED"
                head += f" (target {self.target:.3g}x: {verdict})"
        costs = sorted(self.costs.items(), key=lambda item: item[1])
        lines = [f"{name:<28}{self.shown(cost):>20}" for name, cost in costs]
        return "\n    ".join([head, *lines, *map(": ".join, self.notes.items())])


def race(
    contestants: Mapping[str, Callable[[], object]], *, rounds: int = 5, calls: int = 1
) -> dict[str, float]:
    """The best time per call of each. They take turns, so that drift hits all alike.

    One that takes over three seconds, and over thrice the best so far, runs only once.
    """
    best = dict.fromkeys(contestants, float("inf"))
    for _ in range(rounds):
        for name, call in contestants.items():
            if max(3, 3 * calls * min(best.values())) < best[name] * calls < float("inf"):
                continue
            gc.collect()
            start = time.perf_counter()
            for _ in range(calls):
                result = call()
            best[name] = min(best[name], (time.perf_counter() - start) / calls)
            del result
    return best


def peak_megabytes(setup: str, work: str) -> float:
    """How far `work` raises the resident memory of a new process that has run `setup`. Linux."""
    script = f"""{setup}
def _megabytes(name):
    with open("/proc/self/status") as lines:
        return next(int(line.split()[1]) for line in lines if line.startswith(name)) / 1024
with open("/proc/self/clear_refs", "w") as _file:
    _file.write("5")
_before = _megabytes("VmRSS")
{work}
print(_megabytes("VmHWM") - _before)
"""
    run = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    if run.returncode:
        raise RuntimeError(run.stderr)
    return float(run.stdout.splitlines()[-1])
