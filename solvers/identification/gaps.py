"""Making the twin repeat a recording, and taking the same measures of both."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

import twin
from solvers.identification.measure import NEGLIGIBLE, Measure, rms
from solvers.identification.sampling import evenly, row_rate
from solvers.identification.spectra import (
    allan_deviation,
    averaging_counts,
    band_density,
    band_edges,
)
from solvers.identification.stretches import Stretch
from solvers.methods.answers import question_of
from twin.bench.bench import Bench
from twin.bench.documents import OFF, holds
from twin.bench.placed import PlacedSource
from twin.numerics.arrays import Floats
from twin.simulation.forward import ForwardOperator
from twin.simulation.shake import usual_commands
from twin.simulation.unknowns import Unknowns
from twin.sources.base import Source

_FEWEST_SAMPLES = 16
_MOST_VALUES = 2e7  # That are simulated for one comparison.
_MOST_REPEATS = 40
_FEWEST_REPEATS = 4


def repeat_count(values_in_each: float) -> int:
    return int(np.clip(_MOST_VALUES / values_in_each, _FEWEST_REPEATS, _MOST_REPEATS))


def repeats_of(bench: Bench, runs: int, repeats: int, seed: int) -> list[xr.Dataset]:
    """`runs` runs from each of several units, so that unit-to-unit errors vary too."""
    stride = -(-runs // bench.levels.runs_per_unit) * bench.levels.runs_per_unit
    whole = twin.simulate(
        bench, np.add.outer(stride * np.arange(repeats), np.arange(runs)).ravel(), seed
    )
    return [whole.isel(run=slice(i * runs, (i + 1) * runs)) for i in range(repeats)]


def at_poses(bench: Bench, centres: Floats, axes: Floats) -> Bench:
    """The bench with its target put through these poses, once in each unit."""
    target = f"sources.{question_of(bench).sources[0]}"
    unwanted = [f"{target}.{key}" for key in ("rotation", "keep_inside", "present")]
    changes: dict[str, Any] = {
        **{key: OFF for key in unwanted if holds(bench.document, key)},
        "levels": {
            "runs_per_placement": 1,
            "placements_per_setup": len(centres),
            "setups_per_unit": 1,
        },
        f"{target}.position_m": {"cycle": centres, "per": "placement"},
        f"{target}.axis": {"cycle": axes, "per": "placement"},
    }
    return bench.changed(changes)


def left_alone(bench: Bench, rest: Stretch) -> Bench:
    """The bench with no motion and no target, recording for as long and as fast as `rest`."""
    targets = bench.question.sources if bench.question else ()
    changes: dict[str, Any] = {
        **{key: OFF for key in ("rig", "task", "procedure", "one_of") if key in bench.document},
        **{f"sources.{name}": OFF for name in targets},
        **{f"sensors.{name}": OFF for name in bench.sensors if name not in bench.magnetometers},
        "procedure.steps": [{"do": "acquire", "duration_s": rest.duration + 1 / bench.rate}],
    }
    return bench.changed(changes)


def as_performed(bench: Bench, recording: xr.Dataset) -> Bench:
    """The bench itself or, if the recording is a plain stream, one that streams for as long."""
    duration, usual = recording["length"].values.max() / bench.rate, bench.dry_run.recorded
    if bench.rig.moves:
        is_stream = "stage" in recording and np.nanstd(recording["stage"].values) == 0
    else:
        is_stream = not np.min(usual) / NEGLIGIBLE <= duration <= np.max(usual) * NEGLIGIBLE
    steps = {"procedure.steps": [{"do": "acquire", "duration_s": duration}]}
    return bench.changed(steps) if is_stream else bench


def known_poses(recording: xr.Dataset) -> tuple[Floats, Floats] | None:
    """Each run's centre and axis: as an operator noted them, or else as simulated."""
    for kind in ("reference", "true"):
        found = [recording.get(f"{kind}_{name}") for name in ("position", "axis")]
        if found[0] is not None and found[1] is not None and found[0].dims == ("run", "xyz"):
            return found[0].values, found[1].values
    return None


def residuals(bench: Bench, source: Source, recording: xr.Dataset) -> tuple[Floats, Floats]:
    """Each run's mean readings (run, channel), and those less what the twin expects there."""
    poses = known_poses(recording)
    assert poses is not None
    steady = ForwardOperator.steady(bench, usual_commands(bench, 1), Unknowns.of(bench))
    operator = steady.with_sources({"known": PlacedSource(source=source)})
    given = {"sources.known.position": poses[0], "sources.known.axis": poses[1]}
    readings = recording["B"].mean("sample").values
    return readings, readings - operator.readings(given)[:, 0]


def pose_measures(
    bench: Bench, source: Source, recording: xr.Dataset, repeats: list[xr.Dataset]
) -> list[Measure]:
    """How well the twin predicts the readings at known poses: the recording's, and its own."""
    pairs = np.array([residuals(bench, source, each) for each in (recording, *repeats)])
    signal, misfit = np.sqrt(np.nanmean(pairs**2, axis=2)).swapaxes(0, 1)
    whole = (np.linalg.norm(misfit, axis=1) / np.linalg.norm(signal, axis=1))[:, None]
    channels = list(map(str, recording["channel"].values))
    each = Measure.of("residual", "T", channels, misfit)
    # One channel whose errors happen to cancel is no fault of the twin.
    each = replace(each, bounds=each.bounds * [[0], [1]])
    return [Measure.of("relative_residual", "", ["all channels"], whole), each]


def stretches_of(recording: xr.Dataset) -> list[Stretch]:
    """Each run's valid samples, if they are enough for a spectrum."""
    runs = zip(*(recording[name].values for name in ("time", "B", "valid")), strict=True)
    stretches = [Stretch(time[valid], field[valid]) for time, field, valid in runs]
    return [it for it in stretches if len(it.time) >= _FEWEST_SAMPLES and it.duration > 0]


def series_measures(
    recorded: list[Stretch], repeats: list[list[Stretch]], channels: list[str]
) -> list[Measure]:
    """The field's size, each channel's scatter, and the pooled spectrum and Allan deviation."""
    groups = [
        [(evenly(it.time, it.values), row_rate(it.time)) for it in group]
        for group in (recorded, *repeats)
    ]
    rates = [group[0][1] for group in groups]
    duration = min(len(values) / rate for group in groups for values, rate in group)
    slowest = min(rates)
    times = averaging_counts(round(duration * slowest)) / slowest
    edges = band_edges(round(duration * slowest), slowest)
    centres = np.sqrt(edges[1:] * edges[:-1])
    measures: dict[str, tuple[str, list[str], Floats | None, Callable[[Floats, float], Floats]]] = {
        "rate": ("Hz", ["all channels"], None, lambda _, rate: np.array([rate])),
        "field": ("T", ["all channels"], None, _field_size),
        "scatter": ("T", channels, None, lambda values, _: values.std(axis=0)),
        "spectrum": (
            "T/√Hz",
            [f"{centre:.3g} Hz" for centre in centres],
            centres,
            lambda values, rate: rms(band_density(values, rate, edges), 1),
        ),
        "allan_deviation": (
            "T",
            [f"{time:.3g} s" for time in times],
            times,
            lambda values, rate: rms(allan_deviation(values, np.rint(times * rate).astype(int)), 1),
        ),
    }
    results = []
    for name, (unit, points, axis, take) in measures.items():
        values = [rms(np.array([take(*run) for run in group]), 0) for group in groups]
        results.append(Measure.of(name, unit, points, np.array(values), axis))
    return results


def _field_size(values: Floats, rate: float) -> Floats:
    """The RMS magnitude, for three-axis sensors."""
    return np.sqrt([np.mean(values**2) * min(values.shape[1], 3)])
