"""What every benchmark shares: timing, peak memory, and the row that it reports."""

import os
import time
import tracemalloc
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

DATA = Path(os.environ.get("MAGTWIN_DATA", Path(__file__).parents[2] / "shared" / "data"))


@dataclass(frozen=True)
class Row:
    """One piece of work. `ours` and `theirs` are costs in `unit`, so less is better."""

    work: str
    unit: str
    ours: float
    peer: str = ""
    theirs: float | None = None
    goal: float | None = None  # The least acceptable theirs / ours.
    peak_bytes: int | None = None
    remark: str = ""

    def cells(self) -> list[str]:
        ratio = None if self.theirs is None else self.theirs / self.ours
        short = ratio is not None and self.goal is not None and ratio < self.goal
        return [
            self.work,
            f"{_rounded(self.ours)} {self.unit}",
            self.peer if self.theirs is None else f"{self.peer}: {_rounded(self.theirs)}",
            "" if ratio is None else f"{_rounded(ratio)}×",
            "" if self.goal is None else f"{self.goal:g}×" + (" **short**" if short else ""),
            "" if self.peak_bytes is None else f"{self.peak_bytes / 1e6:.1f} MB",
            self.remark,
        ]


HEADER = ["Work", "magtwin", "Peer or baseline", "Ratio", "Goal", "Peak memory", "Remark"]


def best_time(work: Callable[[], object], budget: float = 0.5, least: int = 3) -> float:
    """The shortest time of `work` in seconds, over about `budget` seconds, after one warm-up."""
    work()
    calls = max(1, int(1e-3 / _mean_time(work, 1)))  # Short work is timed a millisecond at a time.
    times: list[float] = []
    while len(times) < least or sum(times) * calls < budget:
        times.append(_mean_time(work, calls))
    return min(times)


def peak_bytes(work: Callable[[], object]) -> int:
    """The most memory that `work` holds at once in Python objects and arrays."""
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _mean_time(work: Callable[[], object], calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        work()
    return (time.perf_counter() - start) / calls


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
