"""Simulating runs of a bench, in batches."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import xarray as xr

from twin.bench.bench import Bench
from twin.bench.loading import BenchLike, load_bench
from twin.bench.procedure import Capture, perform
from twin.numerics.arrays import Floats, Ints
from twin.recording.assembly import assemble
from twin.recording.layout import Joined
from twin.schema.errors import InputError
from twin.schema.memory import check_fits, keep_freed_memory
from twin.simulation.world import World

_SURELY_FIT = 8  # Batches.
_SAMPLES_WEIGHED = 16


def simulate(
    bench: BenchLike,
    runs: int | Sequence[int] | Ints = 100,
    seed: int = 0,
    *,
    calibration: bool = False,
    progress: Callable[[int, int], None] | None = None,
) -> xr.Dataset:
    """A recording of `runs` measurement runs, or of the runs with the numbers given.

    With `calibration`, the calibration runs of their units come first. A run is the same, to the
    last bit, whichever others are simulated with it.
    """
    bench = load_bench(bench)
    _check_memory(bench, runs, seed, calibration)
    numbers = run_numbers(bench, runs, calibration)
    joined, done = Joined(len(numbers)), 0
    for some in _batches(bench, numbers):
        joined.add(_simulated(bench, some, seed, joined.room()))
        done += len(some)
        if progress:
            progress(done, len(numbers))
    return joined.whole()


def simulate_in_batches(bench: Bench, numbers: Ints, seed: int) -> Iterator[xr.Dataset]:
    return (_simulated(bench, some, seed) for some in _batches(bench, numbers))


def _simulated(bench: Bench, runs: Ints, seed: int, room: Floats | None = None) -> xr.Dataset:
    keep_freed_memory()
    world = World(bench, seed, runs=runs)
    return assemble(bench, world.draw, list(perform(world.draw.steps, world)), seed, room=room)


def run_numbers(bench: Bench, runs: int | Sequence[int] | Ints, calibration: bool = False) -> Ints:
    """The numbers of `runs`, after those of their units' calibration runs if they are wanted."""
    numbers = np.arange(runs) if isinstance(runs, int | np.integer) else np.asarray(runs)
    if numbers.ndim != 1 or not len(numbers) or numbers.dtype.kind not in "iu":
        raise InputError(f"runs: needs a whole number above 0, or a list of runs; got {runs!r:.40}")
    if not calibration:
        return numbers
    units = numbers[numbers >= 0] // bench.levels.runs_per_unit
    return np.concatenate([bench.calibration_runs(units), numbers])


def _batches(bench: Bench, numbers: Ints) -> Iterator[Ints]:
    """Calibration runs that have steps or a rig of their own share no batch with others."""
    changes = np.flatnonzero(np.diff(numbers < 0) & bench.procedure.calibration.differs) + 1
    for alike in np.split(numbers, changes):
        size = (bench.calibration_dry_run if alike[0] < 0 else bench.dry_run).runs_at_once
        yield from np.split(alike, range(size, len(alike), size))


def _check_memory(
    bench: Bench, runs: int | Sequence[int] | Ints, seed: int, calibration: bool
) -> None:
    """Weigh the start of one run, and refuse a recording that the machine cannot hold."""
    count = int(runs) if isinstance(runs, int | np.integer) else np.size(runs)
    longest = bench.dry_run.recorded.max()
    if calibration and bench.procedure.calibration.runs:
        units = -(-count // bench.levels.runs_per_unit)
        if not isinstance(runs, int | np.integer):
            units = len(np.unique(run_numbers(bench, runs) // bench.levels.runs_per_unit))
        count += units * bench.procedure.calibration.runs
        longest = max(longest, bench.calibration_dry_run.recorded.max())
    if bench.dry_run.runs_at_once > 1 and count <= _SURELY_FIT * bench.dry_run.runs_at_once:
        return
    world, seconds = World(bench, seed), min(longest, _SAMPLES_WEIGHED / bench.rate)
    start = assemble(bench, world.draw, [Capture(world.settings, world.acquire(seconds))], seed)
    size = sum(
        it.nbytes * (longest / seconds if any(str(d).endswith("sample") for d in it.dims) else 1)
        for it in start.variables.values()
        if "run" in it.dims
    )
    check_fits(
        count * size, f"{count:,} run{'s' * (count > 1)}", "use generate, which needs little"
    )
