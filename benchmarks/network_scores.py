"""Trains each bench's default network, and prints the scores that docs/scores.md gives.

`python -m benchmarks.network_scores FOLDER [BENCH...]` keeps the models in FOLDER.
"""

import os
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from multiprocessing import get_context
from pathlib import Path

import cyclopts

import learn
import magtwin
import twin

RUNS = {
    "magnet-array": 6300,
    "coil-map": 4800,
    "iron-balls": 4000,
    "plates": 3000,
    "plates-fixed": 4500,
    "galvanometer": 2000,
    "examples/drone.toml": 1000,
    "angle-sensor": 3600,
    "em-tracker": 2000,
    "finger-tracking": 100,
    "metal-detector": 2000,
}


def scored(bench: str, folder: Path, device: str) -> str:
    twin.set_threads(1)
    out, began = folder / Path(bench).stem, time.process_time()
    is_saved = (out / "model.json").exists()
    model = learn.load_model(out) if is_saved else learn.train(bench, out, device=device)
    taken = "Trained before" if is_saved else f"Trained in {time.process_time() - began:.0f} s"
    result = magtwin.validate(bench, model.unchecked(), runs=RUNS.get(bench, 1000), seed=1)
    return f"{taken}. {result}"


def main(folder: Path, *benches: str, device: str = "cpu") -> None:
    """One core for each bench. The check by physics changes only `ok`, and is left out."""
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        jobs = {pool.submit(scored, it, folder, device): it for it in benches or RUNS}
        for job in as_completed(jobs):
            print(f"\n### {jobs[job]}\n\n{job.exception() or job.result()}", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
