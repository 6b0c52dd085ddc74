"""`physics` for a bench that asks for a list of targets: what `survey map` does to a table."""

from typing import Any

import numpy as np
import xarray as xr

from solvers.calibration.platform import PlatformCalibration, fit_platform
from solvers.methods import Predict
from solvers.noise.diagnosis import NAMES
from solvers.surveys.mapping.maps import SurveyMap, map_survey
from twin.bench.bench import Bench
from twin.numerics.arrays import Floats
from twin.poses import rotate
from twin.schema.errors import InputError
from twin.sensors.magnetometer import Magnetometer
from twin.simulation.nominal import carrier_pose, measured_travel, sensor_heads


def survey_method(bench: Bench, calibration: xr.Dataset | None = None) -> Predict:
    """A calibration run on a path of its own is taken as the flight that shows the platform."""
    surveyor, compass = survey_sensors(bench)
    platforms: list[PlatformCalibration] = []
    if compass and calibration is not None and bench.procedure.calibration.rig is not None:
        flight = calibration.isel(run=0)
        vector, time = readings_of(bench, flight, compass)[:, :3], flight["time"].values
        fits = [
            fit_platform(total, vector, time) for total in readings_of(bench, flight, surveyor).T
        ]
        if reason := next((fit.reason for fit in fits if not fit.ok), ""):
            raise InputError(f"{bench.name}: in the calibration flight, {reason}")
        platforms = [fit.calibration for fit in fits]

    def mapped(run: xr.Dataset) -> SurveyMap:
        time, positions = run["time"].values, heads(bench, surveyor, run)
        values, expected = readings_of(bench, run, surveyor), None
        if values.shape[1] > positions.shape[1]:  # A wobble leaves only the magnitude steady.
            values = np.linalg.norm(values.reshape(len(time), -1, 3), axis=2)
            expected = _earth(bench, run, surveyor)
        elif compass:
            vector, expected = readings_of(bench, run, compass)[:, :3], _earth(bench, run, compass)
            for head, platform in enumerate(platforms):
                values[:, head] -= platform.field(values[:, head], vector, time)
        return map_survey(positions, values, time=time, expected=expected)

    def predict(recording: xr.Dataset, start: Any = None) -> dict[str, Any]:
        return _answers([mapped(recording.isel(run=i)) for i in range(recording.sizes["run"])])

    return predict


def survey_sensors(bench: Bench) -> tuple[str, str | None]:
    """The sensor that surveys, by choice a total-field one; and a three-axis one beside it."""
    moving = {
        name: sensor
        for name, sensor in bench.magnetometers.items()
        if bench.frame(sensor.mount).moves and sensor.baseline is None and not sensor.average
    }
    totals = [name for name, sensor in moving.items() if sensor.axes == "total"]
    vectors = [name for name, sensor in moving.items() if sensor.axes == "xyz"]
    if not totals + vectors:
        needs = "a total-field or a three-axis sensor on a rig that scans an area"
        raise InputError(f"{bench.name}: to find an unknown number of targets takes {needs}")
    return (totals + vectors)[0], vectors[0] if totals and vectors else None


def heads(bench: Bench, name: str, run: xr.Dataset) -> Floats:
    """(sample, head, 3): a sensor's nominal positions in one run."""
    travel = _travel(bench, run)
    return np.asarray(sensor_heads(bench, name, np.nan_to_num(travel)) + 0 * travel[:, None, None])


def _travel(bench: Bench, run: xr.Dataset) -> Floats:
    return np.asarray(measured_travel(bench, run.expand_dims("run"))[0])


def _earth(bench: Bench, run: xr.Dataset, name: str) -> Floats:
    """The field that a three-axis sensor mostly reads, along the world's axes."""
    sensor = bench.typical.sensors[name]
    assert isinstance(sensor, Magnetometer)
    pose = carrier_pose(bench, np.nan_to_num(_travel(bench, run)), sensor.mount)
    vectors = rotate(pose.rotation, readings_of(bench, run, name)[:, :3] @ sensor.frame.T)
    return np.asarray(np.nanmedian(vectors, axis=0))


def readings_of(bench: Bench, run: xr.Dataset, name: str) -> Floats:
    """(sample, channel) of one of the bench's sensors."""
    owners = [key for key, sensor in bench.magnetometers.items() for _ in sensor.channels()]
    return np.array(run["B"].values[:, np.flatnonzero(np.array(owners) == name)])


def _answers(maps: list[SurveyMap]) -> dict[str, Any]:
    size = len(maps), max(1, *(len(it.targets) for it in maps))
    shapes = {"position": (3,), "moment": (3,), "covariance": (6, 6)}
    answers = {name: np.full((*size, *shape), np.nan) for name, shape in shapes.items()}
    ok, reason = np.zeros(size, dtype=bool), np.full(size, "", dtype=object)
    for run, survey in enumerate(maps):
        for index, target in enumerate(survey.targets):
            for name, values in answers.items():
                values[run, index] = getattr(target, name)
            ok[run, index], reason[run, index] = target.ok, NAMES[target.code]
    return answers | {"ok": ok, "reason": reason.astype(str)}
