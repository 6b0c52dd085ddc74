"""`magtwin generate`."""

from dataclasses import asdict
from pathlib import Path

from rich.filesize import decimal

import twin
from magtwin.console import Json, Overrides, emit, progress


def generate(
    bench: str,
    /,
    *,
    out: Path,
    runs: int = 100,
    seed: int = 0,
    workers: int | None = None,
    scheduler: str | None = None,
    changes: Overrides = (),
    as_json: Json = False,
) -> None:
    """Write a dataset of simulated runs. Repeat the command to resume, extend or mend it.

    Parameters
    ----------
    bench
        A built-in bench, or a bench file.
    out
        The dataset's folder.
    runs
        How many measurement runs it should hold. Their units' calibration runs come with them.
    seed
        Datasets with different seeds share no draw.
    workers
        How many of this machine's cores to use; all by default.
    scheduler
        The address of a Dask scheduler, whose workers must see the folder at the same path.
    """
    loaded = twin.load_bench(bench, changes)
    with progress(f"Generating {loaded.name}") as report:
        done = twin.generate(
            loaded, out, runs, seed, workers=workers, scheduler=scheduler, progress=report
        )
    beside = f" and {done.calibration_runs:,} calibration runs" if done.calibration_runs else ""
    text = (
        f"{out} holds {done.runs:,} runs{beside} of {loaded.name}, in {decimal(done.bytes)}. "
        f"Shards: {done.made:,} made, {done.shards - done.made:,} kept."
    )
    emit(asdict(done) | {"bench": loaded.name, "seed": seed}, text, as_json)
