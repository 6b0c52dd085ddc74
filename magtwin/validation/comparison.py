"""`compare`: the gap between a bench's twin and a recording."""

from dataclasses import dataclass, replace

import numpy as np
import xarray as xr

from magtwin.scales import unit_for
from magtwin.validation.loading import MethodLike
from magtwin.validation.validate import Validation, validate
from solvers.identification import gaps
from solvers.identification.evidence import Log, only_magnetometer, read
from solvers.identification.from_motion import axial_magnet
from solvers.identification.measure import NEGLIGIBLE, Measure
from solvers.scores import SCORES
from solvers.scores.marking import Progress
from solvers.scores.statistics import Share
from solvers.scores.summary import plural
from solvers.table_rows import during
from twin.bench.bench import Bench
from twin.bench.loading import BenchLike, load_bench
from twin.schema.errors import InputError
from twin.tables import DEFAULTS, Readings, TableOptions, to_recording
from twin.tables.formats import is_recording
from twin.tables.recordings import RecordingLike, load_recording

_MOST_POSES = 1000
_MOST_SERIES = 8
_SCORED_RUNS = 300


@dataclass(frozen=True)
class Mismatch:
    measure: str
    point: str
    unit: str
    recorded: float
    twin: float
    significant: bool
    """Whether it lies clearly outside the twin's own scatter."""

    @classmethod
    def of(cls, measure: Measure) -> "Mismatch":
        i = measure.worst
        values = float(measure.recorded[i]), float(measure.twin[i])
        significant = bool(measure.excess[i] > NEGLIGIBLE)
        return cls(measure.name, measure.points[i], measure.unit, *values, significant)

    def __str__(self) -> str:
        recorded, twin = (shown(it, self.unit, self.point) for it in (self.recorded, self.twin))
        remark = "" if self.significant else " (within its own scatter)"
        name = self.measure.replace("_", " ")
        return f"{name}, {point_title(self.point)}: {recorded} recorded, {twin} on the twin{remark}"


def point_title(point: str) -> str:
    return SCORES[point].title if point in SCORES else point


def shown(value: float, unit: str, point: str) -> str:
    """A score in its own unit, a share in percent, or a field with the prefix that suits it."""
    if not unit:
        return SCORES[point].text(value) if point in SCORES else f"{value:.2%}"
    name, size = unit_for(value, "T") if unit.startswith("T") else ("T", 1.0)
    return f"{value / size:.3g} {unit.replace('T', name)}"


@dataclass(frozen=True)
class Comparison:
    """Measures of a recording beside the same measures of its twin."""

    bench: Bench
    source: str
    measures: dict[str, Measure]
    notes: list[str]
    on_recording: Validation | None = None
    on_twin: Validation | None = None

    @property
    def mismatches(self) -> list[Mismatch]:
        """Each measure where it is worst, the largest first; but a cause before the score."""
        ranked = sorted(self.measures.values(), key=lambda it: it.badness(it.worst), reverse=True)
        found = map(Mismatch.of, ranked)
        return sorted(found, key=lambda it: (not it.significant, it.measure == "score"))

    @property
    def largest(self) -> Mismatch:
        return self.mismatches[0]


def compare(
    bench: BenchLike,
    recording: RecordingLike,
    method: MethodLike = "physics",
    *,
    start: float | None = None,
    stop: float | None = None,
    seed: int = 0,
    table: TableOptions = DEFAULTS,
    progress: Progress | None = None,
) -> Comparison:
    """Do on the twin what the recording shows, several times over, and measure both alike.

    A magnet is put through the recording's known poses; a log of something else is compared where
    it was at rest; runs of the bench are compared as they are. `start` and `stop`, in seconds,
    choose a part of the poses or of the log.
    """
    bench = load_bench(bench)
    source = "the recording" if isinstance(recording, xr.Dataset) else str(recording)
    is_ours = isinstance(recording, xr.Dataset) or is_recording(recording)
    is_part = start is not None or stop is not None
    if is_part or not is_ours:
        readings = read(recording, table)[0]
        if _is_at_rest(readings, is_part):
            return _at_rest(bench, readings, start, stop, seed)
        recording = to_recording(readings.rows(during(readings, start, stop)), bench)
    runs = load_recording(recording, bench, calibration=True)
    comparison, twin_bench = _as_runs(bench, runs, source, seed)
    if bench.question is None:
        return comparison
    try:
        on_recording = validate(bench, method, runs, runs=_MOST_POSES, progress=progress)
    except InputError as error:
        if method != "physics":
            raise
        return replace(comparison, notes=[*comparison.notes, f"Not scored: {error}."])
    count = on_recording.runs * -(-_SCORED_RUNS // on_recording.runs)
    on_twin = validate(bench, method, twin_bench, runs=count, seed=seed, progress=progress)
    scores = _score_measure(on_recording, on_twin)
    measures = comparison.measures | {scores.name: scores}
    notes = [*comparison.notes, f"Scores are those of {on_twin.method_name}."]
    return Comparison(bench, source, measures, notes, on_recording, on_twin)


def _is_at_rest(readings: Readings, is_part: bool) -> bool:
    """Whether to look for a rest: with no known poses, in a plain log or in any chosen part."""
    structure = readings.table.find(["run", "stage", "travel", "position", "distance", "laser"])
    return readings.reference_position is None and (is_part or structure is None)


def _at_rest(
    bench: Bench, readings: Readings, start: float | None, stop: float | None, seed: int
) -> Comparison:
    sensor = only_magnetometer(bench)
    log = Log.of(readings, sensor, start, stop)
    times = readings.time
    if log.stretch is None or (rest := log.stretch.rest) is None:
        raise InputError(f"{log.source}: has no known poses, no runs and no stretch at rest")
    still, width = gaps.left_alone(bench, rest), rest.values.shape[1]
    count = gaps.repeat_count(still.dry_run.values_per_run)
    simulated = [run.isel(channel=slice(width)) for run in gaps.repeats_of(still, 1, count, seed)]
    channels = list(map(str, simulated[0]["channel"].values))
    measures = gaps.series_measures([rest], list(map(gaps.stretches_of, simulated)), channels)
    first, last = rest.time[[0, -1]] - np.nanmin(times)
    notes = [
        f"Compared at rest, from {first:.4g} to {last:.4g} s, with {count} simulations.",
        "Not scored: the recording holds no known answers.",
    ]
    return Comparison(bench, log.source, {it.name: it for it in measures}, notes)


def _as_runs(bench: Bench, runs: xr.Dataset, source: str, seed: int) -> tuple[Comparison, Bench]:
    """The measures of a recording's first unit, and the twin that they were compared with."""
    measured = runs.isel(run=runs["role"].values == "measurement")
    if not measured.sizes["run"]:
        raise InputError(f"{source}: has no measurement runs")
    units = measured["unit"].values
    measured = measured.isel(run=np.flatnonzero(units == units[0])[:_MOST_POSES])
    magnet, poses = axial_magnet(bench), gaps.known_poses(measured)
    twin_bench = gaps.as_performed(bench, measured)
    known = np.arange(min(measured.sizes["run"], _MOST_SERIES))
    if magnet and poses:
        known = np.flatnonzero(np.isfinite(np.c_[poses]).all(axis=1))
        if not np.size(known):
            raise InputError(f"{source}: none of its poses is a number")
        twin_bench = gaps.at_poses(twin_bench, poses[0][known], poses[1][known])
    measured = measured.isel(run=known).load()
    count = measured.sizes["run"]
    repeats = gaps.repeats_of(
        twin_bench, count, gaps.repeat_count(count * twin_bench.dry_run.values_per_run), seed
    )
    measures = gaps.pose_measures(bench, magnet, measured, repeats) if magnet and poses else []
    series = [
        gaps.stretches_of(each.isel(run=slice(_MOST_SERIES))) for each in (measured, *repeats)
    ]
    if all(series):
        measures += gaps.series_measures(series[0], series[1:], list(measured["channel"].values))
    if not measures:
        raise InputError(f"{source}: has neither a magnet's known poses nor runs of some length")
    where = "of the bench's own procedure" if twin_bench is bench else "of a plain stream"
    where = "at the recording's poses" if magnet and poses else where
    which = plural(count, "run") + " of the first unit" * bool((units != units[0]).any())
    notes = [f"Compared {which} with {len(repeats)} simulations of as many, {where}."]
    return Comparison(bench, source, {it.name: it for it in measures}, notes), twin_bench


def _score_measure(on_recording: Validation, on_twin: Validation) -> Measure:
    """The twin's range is widened by the recording's own interval, which has the fewer runs."""
    names = [name for name in on_recording.scores if name in on_twin.scores]
    recorded, twin = (
        np.array([it.scores[name] for name in names]) for it in (on_recording, on_twin)
    )
    own, twins = (
        np.array([it.intervals[name] for name in names]).T for it in (on_recording, on_twin)
    )
    spread = np.hypot(np.nan_to_num(own[::-1] - recorded), np.nan_to_num(twins - twin))
    most = [1 if isinstance(SCORES[name].statistic, Share) else np.inf for name in names]
    bounds = np.clip(twin + np.array([[-1], [1]]) * spread, 0, most)
    return Measure("score", "", names, recorded, twin, bounds)
