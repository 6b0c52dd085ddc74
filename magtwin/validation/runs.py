"""The runs that a method is scored on, in batches, from wherever they come."""

import sys
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import replace
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from solvers.methods.answers import question_of
from solvers.scores.marking import Runs, simulated
from twin.bench.bench import Bench
from twin.recording.batches import run_numbers
from twin.schema.errors import InputError, check_count, suggestion
from twin.schema.files import PathLike
from twin.tables.options import TableOptions

if TYPE_CHECKING:
    from hil.acquisition.connection import Devices

DEFAULT_RUNS = 100
MAX_RUNS = 10**7
_BACKINGS = ("twin", "virtual", "emulated")
_VALUES_PER_BATCH = 4e6
_VALUES_IN_MEMORY = 2e7


def runs_on(
    bench: Bench,
    on: PathLike | xr.Dataset | Bench,
    runs: int | None,
    seed: int,
    table: TableOptions,
) -> Runs:
    if runs is not None:
        check_count("runs", runs, MAX_RUNS)
    if isinstance(on, Bench):
        return simulated(on, runs or DEFAULT_RUNS, seed)
    if not isinstance(on, xr.Dataset):
        if on == "twin":
            return simulated(bench, runs or DEFAULT_RUNS, seed)
        if on not in _BACKINGS and not Path(on).exists():
            hint = "" if Path(on).suffix else f"; {suggestion(str(on), _BACKINGS)}"
            raise InputError(f"{on}: no such file{hint}")
        if on in _BACKINGS or Path(on).suffix.lower() == ".toml":
            return _from_devices(bench, on, runs or DEFAULT_RUNS, seed)
    from twin.tables.recordings import load_recording

    return recorded(load_recording(on, bench, table, calibration=True), runs)


def recorded(recording: xr.Dataset, runs: int | None) -> Runs:
    """The first `runs` measurement runs, or all. A lazy recording is read a batch at a time."""
    units, calibrates = recording["unit"].values, recording["role"].values == "calibration"
    chosen = np.flatnonzero(~calibrates)[:runs]
    if not len(chosen):
        raise InputError("the recording has no measurement runs")
    chosen = chosen[np.argsort(units[chosen], kind="stable")]
    size = max(1, int(_VALUES_PER_BATCH * len(units) / max(recording["B"].size, 1)))
    starts = range(0, len(chosen), size)
    batches = (recording.isel(run=chosen[i : i + size]).load() for i in starts)

    def calibration(unit: int) -> xr.Dataset:
        return recording.isel(run=np.flatnonzero(calibrates & (units == unit))).load()

    return Runs(len(chosen), batches, calibration if calibrates.any() else None)


def _from_devices(bench: Bench, backing: PathLike, runs: int, seed: int) -> Runs:
    """Real runs are kept. Many simulated ones wait in a folder, which goes once they are read."""
    import hil

    values = len(run_numbers(bench, runs, calibration=True)) * bench.dry_run.values_per_run
    folder = out = None
    with hil.connect(bench, backing, seed=seed) as devices:
        _check_answers(devices)
        if any(device.backing == "real" for device in devices.values()):
            # They took someone's time, and a device or the method may yet fail.
            out = Path(f"magtwin-runs-{datetime.now():%Y%m%d-%H%M%S}")
            print(f"The runs are kept in {out}, which --on can score again.", file=sys.stderr)
        elif values > _VALUES_IN_MEMORY:
            folder = TemporaryDirectory()
            out = Path(folder.name, "runs")
        recording = devices.record(runs=runs, calibration=True, out=out)
    made = recorded(recording, None)

    def batches() -> Iterator[xr.Dataset]:
        with folder or nullcontext(), recording:
            yield from made.batches

    return replace(made, batches=batches())


def _check_answers(devices: "Devices") -> None:
    """Refuse runs that could not be scored, before anyone spends a day making them."""
    if devices.simulated:
        return
    if numbers := question_of(devices.bench).numbers:
        name, unit = numbers[0].name, numbers[0].unit
        raise InputError(
            f"real devices give no true {name} to score against; record and export the runs, "
            f"add a column {f'reference_{name}_{unit}'.rstrip('_')}, and validate on that table"
        )
    if devices["operator"].backing != "real":
        raise InputError(
            "with real or replayed devices, runs are scored against what the operator was asked "
            "to do; add [devices.operator] to the devices file"
        )
