"""`generate`: making, resuming, extending and mending a dataset.

A shard appears whole or not at all, so a crash or a full disk costs only the shards in progress. A
dataset grows only when its last new shard has landed: until then it opens with its old runs, and a
new one does not open. Finding the damaged shards reads every shard once.

A folder whose runs this version does not reproduce is refused. Workers may join or die at any time.
"""

import os
import re
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xarray as xr

from twin.bench.bench import Bench
from twin.bench.loading import BenchLike, load_bench
from twin.bench.parsing import parse_bench
from twin.datasets.cluster import on_cluster
from twin.datasets.job import Job, probe_of
from twin.datasets.local import on_this_machine
from twin.datasets.manifest import ROLES, Manifest, Span, claimed
from twin.kernels.threads import get_threads
from twin.recording.batches import simulate
from twin.schema.errors import InputError, check_count
from twin.schema.files import PathLike

MAX_RUNS = 10**15
MAX_SHARDS = 10**7
MAX_WORKERS = 1024
_BYTES_PER_SHARD = 32e6


@dataclass(frozen=True)
class Generated:
    """What the folder now holds. It can be passed to `open_dataset` as a path."""

    path: Path
    runs: int
    calibration_runs: int
    shards: int
    made: int  # The other shards were there already, and sound.
    bytes: int

    def __fspath__(self) -> str:
        return str(self.path)


def generate(
    bench: BenchLike,
    out: PathLike,
    runs: int = 100,
    seed: int = 0,
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    runs_per_shard: int | None = None,
    progress: Callable[[int, int], None] | None = None,
) -> Generated:
    """See that the folder `out` holds at least `runs` runs, and their units' calibration runs.

    Only shards that are missing or damaged are made. They are made on `workers` cores, by default
    all, or on the Dask cluster at the address `scheduler`. A new dataset's shards hold up to 32 MB
    each, or `runs_per_shard` runs.
    """
    check_count("runs", runs, MAX_RUNS)
    if runs_per_shard is not None:
        check_count("runs_per_shard", runs_per_shard, MAX_RUNS)
    if workers is not None:
        check_count("workers", workers, MAX_WORKERS)
    if workers is not None and scheduler is not None:
        raise InputError("give workers or a scheduler, not both: a cluster has its own workers")
    bench, folder = load_bench(bench), Path(out).absolute()
    first_run = simulate(bench, 1, seed)
    with claimed(Path(out)) as found:
        if found is not None:
            _refuse_another(Path(out), found, bench, seed)
        manifest = found or _new_manifest(bench, int(seed), first_run, runs_per_shard)
        job = Job(folder, _extended(manifest, bench, int(runs)), bench)
        job.check_simulator(first_run)
        if found is None:
            manifest.save(folder)
        spans = list(job.manifest.spans(*ROLES))
        made = _ensure_all(job, spans, workers or get_threads(), scheduler, progress)
        if job.manifest.runs != manifest.runs:
            job.manifest.save(folder)
        _remove_outgrown(folder, spans)
        size = sum((folder / span.name).stat().st_size for span in spans)
    counts = job.manifest.runs, job.manifest.calibration_runs
    return Generated(Path(out), *counts, len(spans), made, size)


def _new_manifest(
    bench: Bench, seed: int, first_run: xr.Dataset, runs_per_shard: int | None
) -> Manifest:
    stored = sum(it.nbytes for it in first_run.variables.values() if "run" in it.dims)
    # One batch at most: it needs no joining, and keeps the workers' last shards short.
    fitting = min(max(_BYTES_PER_SHARD // stored, 1), bench.dry_run.runs_at_once)
    return Manifest(
        origin="generated",
        seed=seed,
        runs_per_shard=int(runs_per_shard or fitting),
        probe=probe_of(first_run),
        bench=bench.to_toml(),
    )


def _extended(manifest: Manifest, bench: Bench, runs: int) -> Manifest:
    runs = max(runs, manifest.runs)
    calibration_runs = -(-runs // bench.levels.runs_per_unit) * bench.procedure.calibration.runs
    if runs + calibration_runs > MAX_SHARDS * manifest.runs_per_shard:
        raise InputError(f"runs: {runs:,} would take over the limit of {MAX_SHARDS:,} shards")
    return manifest.model_copy(update={"runs": runs, "calibration_runs": calibration_runs})


def _refuse_another(folder: Path, found: Manifest, bench: Bench, seed: int) -> None:
    if found.origin != "generated":
        raise InputError(f"{folder} holds runs recorded on devices; choose another folder")
    if found.bench != bench.to_toml():
        key = _difference(parse_bench(found.bench).document, bench.document).strip(".")
        raise InputError(
            f"{folder} holds another bench, which differs in {key or 'the order of its keys'}; "
            "choose another folder"
        )
    if found.seed != seed:
        raise InputError(f"{folder} holds seed {found.seed}, not {seed}; choose another folder")


def _difference(old: Any, new: Any) -> str:
    """The first dotted key at which two documents differ."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return ""
    changed = (key for key in new | old if old.get(key) != new.get(key))
    return next((f"{key}.{_difference(old.get(key), new.get(key))}" for key in changed), "")


def _ensure_all(
    job: Job,
    spans: list[Span],
    workers: int,
    scheduler: str | None,
    progress: Callable[[int, int], None] | None,
) -> int:
    if scheduler is None:
        finished = on_this_machine(job, spans, int(workers))
    else:
        finished = on_cluster(job, spans, scheduler)
    done = made = 0
    with closing(finished):
        for span, was_made in finished:
            if was_made:
                _sync(job.folder / span.name)
            done, made = done + span.stop - span.start, made + was_made
            if progress:
                progress(done, job.manifest.runs + job.manifest.calibration_runs)
    return made


def _sync(path: Path) -> None:
    """Wait for the disk here, so that the workers can go on.

    The next shards then reuse this one's pages of the system's cache. On a virtual machine, writing
    into fresh pages can take ten times as long.
    """
    try:
        with path.open("r+b") as file:
            os.fsync(file.fileno())
            if hasattr(os, "posix_fadvise"):
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None


def _remove_outgrown(folder: Path, spans: list[Span]) -> None:
    """Remove what was once the last shard of a role, where a longer one has taken its place."""
    stops = {(span.role, span.start): span.stop for span in spans}
    for path in folder.iterdir():
        if match := re.fullmatch(r"([a-z]+)-(\d{9,})-(\d{9,})\.nc", path.name):
            role, start, last = match[1], int(match[2]), int(match[3])
            if last + 1 < stops.get((role, start), 0):
                path.unlink()
