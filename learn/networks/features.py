"""From a recording to what a network reads: the physics that it need not learn."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy.spatial import KDTree

from solvers.detection import Observer
from solvers.scores.outcomes import truth_named
from twin.arrays import Floats
from twin.bench.bench import Bench
from twin.errors import InputError
from twin.ideal import measured_travel, sensor_heads
from twin.tasks import Locate

_NANOTESLA = 1e-9  # Signals go in as nT, so that their squares suit single precision.
_PATH_POINTS = 256
_QUIET_SHARE, _QUIET_MARGIN = 0.25, 4


@dataclass(frozen=True)
class Background:
    """What a unit reads with no target, from its calibration runs."""

    mean: Floats
    hush: Floats
    """Turns the loud mixtures of channels, such as a rig's wobble, down to the level of the quiet
    ones. Those it leaves alone, so that a signal has the same size in every unit."""


class Signals:
    """Reduces runs to (run, station, channel) in nT.

    A station is a stretch of a pass, or a sweep of still sensors; a driven target is locked in to.
    Where the target `rides` the rig, each sample is a station, and an example, of its own.
    """

    def __init__(self, bench: Bench) -> None:
        assert isinstance(bench.task, Locate)
        self._bench, self._target = bench, bench.task.target
        placed = bench.sources[self._target]
        self.rides = bench.rig.moves and placed.mount == "rig"
        self.passes = bench.rig.moves and not self.rides
        if self.rides and placed.is_driven:
            raise InputError("there is no default network for a driven target that rides the rig")
        self.observer = Observer(bench, self._target, self._distance() if self.passes else np.inf)
        self.shape = (1 if self.rides else self.observer.stations, self.observer.channels)

    def of(self, recording: xr.Dataset, background: Background | None = None) -> Floats:
        values = recording["B"].values if self.rides else self.observer.features(recording)
        values = values.reshape(-1, *self.shape) / _NANOTESLA
        return values if background is None else (values - background.mean) @ background.hush

    def background(self, calibration: xr.Dataset | None) -> Background:
        empty = np.empty((0, *self.shape)) if calibration is None else self.of(calibration)
        empty = empty[np.isfinite(empty).all(axis=(1, 2))]
        if not len(empty):
            raise InputError(
                f"this network needs each unit's calibration runs, made without the "
                f"{self._target}, and the input has no whole one"
            )
        mean, hush = empty.mean(axis=0), np.eye(self.shape[1])
        if self.passes:
            noise = empty - mean
            noise = (noise - noise.mean(axis=1, keepdims=True)).reshape(-1, len(hush))
            variances, directions = np.linalg.eigh(noise.T @ noise)
            if (quiet := _QUIET_MARGIN * np.quantile(variances, _QUIET_SHARE)) > 0:
                hush = (directions * np.sqrt(quiet / np.maximum(variances, quiet))) @ directions.T
        return Background(mean, hush)

    def _distance(self) -> float:
        """How near the sensors typically come to the target, and so how narrow its signal is."""
        bench = self._bench
        travel = np.linspace(0, np.max(bench.typical.rig.path_length()), _PATH_POINTS)
        heads = sensor_heads(bench, bench.main_sensor, travel)[0].reshape(-1, 3)
        targets = bench.rehearsal.draw.sources[self._target].source.position
        return max(float(np.quantile(KDTree(heads).query(targets)[0], 0.25)), 1e-6)


def needs_background(bench: Bench) -> bool:
    calibration = bench.procedure.calibration
    return calibration.runs > 0 and getattr(bench.task, "target", None) in calibration.without


def speed(bench: Bench, recording: xr.Dataset) -> Floats:
    """The mean speed of each run."""
    travel, time = measured_travel(bench, recording), recording["time"].values
    far, long = (np.fmax.reduce(it, axis=1) - np.fmin.reduce(it, axis=1) for it in (travel, time))
    return np.asarray(far / long)


def truth(recording: xr.Dataset, key: str, size: int, each_sample: bool, needed: bool) -> Floats:
    """`true_<key>` or `reference_<key>`, with a row for each run or sample. NaN if it is absent."""
    rows = recording["time"].shape[: 1 + each_sample]
    if (values := truth_named(recording, key)) is None:
        if needed:
            raise InputError(f"the recording has no true_{key} or reference_{key} to learn from")
        return np.full((math.prod(rows), size), np.nan)
    values = values.reshape(rows[0], -1, size)
    if not each_sample:
        return values[:, 0]
    return np.broadcast_to(values, (*rows, size)).reshape(-1, size)
