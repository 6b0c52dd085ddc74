"""Runs each topic's `run(quick)` and prints its rows as a Markdown table."""

import importlib
import os
import pkgutil
from pathlib import Path

import cyclopts

from benchmarks.harness import HEADER

# Peers read these when they are imported. A benchmark of threads asks for more itself.
for pool in ("OMP", "OPENBLAS", "MKL", "RAYON", "NUMBA"):
    os.environ[f"{pool}_NUM_THREADS"] = "1"


def main(*topics: str, quick: bool = False) -> None:
    """Time magtwin beside its peers, on one thread unless a row says otherwise.

    Parameters
    ----------
    topics
        Modules of this folder; all of them by default.
    quick
        Use small inputs, to check only that the benchmarks run and the answers agree.
    """
    modules = pkgutil.iter_modules([str(Path(__file__).parent)])
    for topic in topics or [module.name for module in modules if module.name != "__main__"]:
        module = importlib.import_module(f"benchmarks.{topic}")
        if topics or hasattr(module, "run"):
            print(f"\n### {topic}\n\n| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|")
            for row in module.run(quick):
                print(f"| {' | '.join(row.cells())} |", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
