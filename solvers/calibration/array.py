"""Each sensor's position, response and offset, from a magnet at known poses."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.calibration.stored import save_calibration, stored_array, stored_calibration
from solvers.dipole.layout import Layout
from solvers.dipole.models import dipole_readings
from solvers.noise.clipping import clipped
from solvers.noise.diagnosis import Linearised, Rival, p_value
from solvers.noise.matrices import inverse_normal
from solvers.noise.reasons import APART, FALSE_ALARMS, TOLERANCE, Reason, implausible, listed, words
from solvers.optimise.fit import ModelFit, fit_model
from solvers.optimise.mixed import Normal, fit_mixed
from solvers.results import Explained, Shown
from twin.numerics.arrays import Floats
from twin.schema.errors import InputError
from twin.schema.files import PathLike

FORMAT, VERSION = "magtwin array calibration", 1
_KEYS = {"positions": "position_m", "matrices": "matrix", "offsets": "offset_T"}
_FEWEST_POSES = 10
_FEWEST_ALIKE = 4  # Sensors, for their errors to show a spread.
_KINDS = np.repeat([0, 1, 2], [3, 9, 3])  # Of a sensor's parameters: position, response, offset.


@dataclass(frozen=True)
class ArrayCalibration:
    """The measured places and responses of an array's sensors.

    Sensor i sits at `positions[i]` and reads `matrices[i] @ B + offsets[i]`.

    The offsets include the background that was present. Gains and the magnet's `moment` trade
    against each other, so unless the moment was given the gains are 1 on average.
    """

    names: tuple[str, ...]
    positions: Floats
    matrices: Floats
    offsets: Floats
    moment: float

    def save(self, path: PathLike, overwrite: bool = False) -> None:
        sensors = [
            {"name": name} | {key: getattr(self, k)[i].tolist() for k, key in _KEYS.items()}
            for i, name in enumerate(self.names)
        ]
        content = {"moment_Am2": self.moment, "sensors": sensors}
        save_calibration(path, FORMAT, VERSION, content, overwrite)

    @staticmethod
    def load(path: PathLike) -> "ArrayCalibration":
        with stored_calibration(path, FORMAT, VERSION) as stored:
            names = tuple(str(sensor["name"]) for sensor in stored["sensors"])
            arrays = {name: _stored(stored["sensors"], key) for name, key in _KEYS.items()}
            return ArrayCalibration(names, **arrays, moment=float(stored["moment_Am2"]))


def _stored(sensors: list[dict[str, ArrayLike]], key: str) -> Floats:
    shape = (3, 3) if key == "matrix" else (3,)
    arrays = [stored_array(it, key, shape, f" of sensor {it['name']!r}") for it in sensors]
    return np.reshape(arrays, (len(arrays), *shape))


@dataclass(frozen=True)
class ArrayFit(Explained, Shown):
    """A `calibration`, and how well it fits the readings that it was made from."""

    calibration: ArrayCalibration
    misfit: Floats
    """(sensor,): the residual's RMS as a fraction of the signal."""
    position_error: Floats
    """(sensor,): the standard error of each position in m, were the poses exact."""
    reason: str
    """Why it is not `ok`, or empty."""


def fit_array(
    points: ArrayLike,
    readings: ArrayLike,
    positions: ArrayLike,
    directions: ArrayLike,
    *,
    moment: float | None = None,
    names: Sequence[str] | None = None,
) -> ArrayFit:
    """Calibrate three-axis sensors near `points` (n, 3) from `readings` (pose, n, 3) in T.

    `positions` (pose, 3) and `directions` (pose, 3) are the magnet's known centre and axis, and
    `moment` its size in A·m², if known. NaN leaves a reading or a pose out, as does clipping.
    """
    layout = Layout.of(points)
    values, centres, axes = _known_poses(len(layout.sensors), readings, positions, directions)
    if moment is not None and not moment > 0:
        raise InputError(f"the moment must be above 0, got {moment:g}")
    if names is not None and len(names) != len(values):
        raise InputError(
            f"names must have one entry for each of {len(values)} sensors, got {len(names)}"
        )
    reach = float(np.median(layout.distance(centres)))
    nominal = dipole_readings(layout.sensors, centres, axes).swapaxes(0, 1)
    fit = _fit_sensors(layout.sensors, values, centres, axes, nominal, reach)
    responses = fit.parameters[:, 3:12].reshape(-1, 3, 3)
    gains = np.linalg.svd(np.nan_to_num(responses), compute_uv=False)
    strength = moment or float(gains.mean())
    labels = tuple(names or (str(i + 1) for i in range(len(values))))
    calibration = ArrayCalibration(
        labels, fit.parameters[:, :3], responses / strength, fit.parameters[:, 12:], strength
    )
    signal = np.nan_to_num(values - calibration.offsets[:, None]).reshape(len(values), -1)
    with np.errstate(all="ignore"):
        left, level = np.nanmedian(fit.residual**2, axis=1), np.median(signal**2, axis=1)
        misfit = np.sqrt(left / level)
    # A distant sensor's residual is a large share of its signal, but no larger than the others'.
    close = misfit < TOLERANCE
    if close.any():
        poses, usual = len(centres), np.median(left[close])
        excess = p_value(left, poses, left + usual, 2 * poses) < FALSE_ALARMS[Reason.FAULTY_SENSOR]
        close |= (level < np.median(level[close])) & np.isfinite(left) & ~excess
    blind = ~(gains[:, -1] > TOLERANCE * np.median(gains))
    faults = {
        "reads nothing along one axis": blind & close.any(),  # Wrong poses leave the gains open.
        "does not follow the known poses": ~close,
        "needs poses that differ more": ~fit.ok,
    }
    found = [
        f"{listed([*compress(labels, bad)])} {why}" for why, bad in faults.items() if bad.any()
    ]
    found.append(words(Reason.IMPLAUSIBLE) if implausible("moment", strength) else "")
    return ArrayFit(calibration, misfit, np.linalg.norm(fit.error[:, :3], axis=1), found[0])


def _fit_sensors(
    sensors: Floats, values: Floats, centres: Floats, axes: Floats, nominal: Floats, reach: float
) -> ModelFit:
    """Parameters: the position, the response to a unit moment, and the offset."""
    size = np.sqrt(np.nanmean(values**2)) + 1e-30
    unit = size / np.sqrt(np.mean(nominal**2))
    starts = np.concatenate([sensors, np.zeros((len(sensors), 12))], axis=1)
    # An error in a pose is a fraction of the field, so strong readings must not rule the fit.
    strength = (nominal**2).sum(axis=2, keepdims=True)
    noise = np.sqrt(1 + strength / np.median(strength, axis=1, keepdims=True)).repeat(3, axis=2)
    scaled = (values / noise).reshape(len(sensors), -1)
    scale = np.array([reach, unit, size])[_KINDS]
    model = partial(_sensor_readings, centres=centres, axes=axes)

    def tests(fit: Linearised, *_: Floats) -> dict[str, Any]:
        """Each sensor is a row. Its misfit is weighed against the others' afterwards."""
        error = np.sqrt(np.linalg.trace(fit.inverse[:, :3, :3]))
        return {
            "shape": (len(centres), 1, 3),
            # A sensor must be placed far better than the magnets that it is to find.
            "looseness": error / (APART * reach),
            "rivals": {Reason.PRIOR: Rival(0, 0)},  # One may well be unlike the rest.
            "misfit": TOLERANCE,
        }

    fitted = partial(fit_model, model, scaled, args=(noise,), scale=scale, robust=True, tests=tests)
    fit = fitted(starts, linear=range(3, 15))
    if len(sensors) >= _FEWEST_ALIKE and fit.determined.all():
        mean, spread = _likeness(fit.parameters - starts, fit.covariance)
        # Twice the spread, as few sensors show it only roughly.
        fit = fitted(fit.parameters, prior=(starts + mean, 2 * spread))
    return replace(fit, residual=fit.residual * noise.reshape(len(sensors), -1))


def _likeness(errors: Floats, covariance: Floats) -> tuple[Floats, Floats]:
    """The mean and the spread of the sensors' true errors. Those of place have the mean 0.

    One array's sensors are alike. As a prior, that keeps each one's fit from straying where the
    poses leave it open, and changes nothing where they do not.
    """
    each = inverse_normal(covariance)[0]
    gradient = np.vecdot(each, errors[:, None])
    shared = each.sum(axis=0)[3:, 3:], gradient.sum(axis=0)[3:]
    start = np.bincount(_KINDS, np.mean(errors**2, axis=0)) / np.bincount(_KINDS) + 1e-40
    fit = fit_mixed(Normal(each, each[..., 3:], shared[0], gradient, shared[1]), _KINDS, start)
    return np.r_[0, 0, 0, fit.fixed], np.sqrt(fit.variances)[_KINDS]


def _sensor_readings(parameters: Floats, noise: Floats, centres: Floats, axes: Floats) -> Floats:
    fields = dipole_readings(parameters[:, :3], centres, axes).swapaxes(0, 1)
    responses = parameters[:, 3:12].reshape(-1, 3, 3)
    return np.asarray((fields @ responses.mT + parameters[:, None, 12:]) / noise)


def _known_poses(
    sensors: int, readings: ArrayLike, positions: ArrayLike, directions: ArrayLike
) -> tuple[Floats, Floats, Floats]:
    """Readings as (sensor, pose, 3), centres and unit axes, for the poses that are known."""
    values, centres, axes = (np.asarray(a, np.float64) for a in (readings, positions, directions))
    if values.shape[1:] != (sensors, 3) or not centres.shape == axes.shape == (len(values), 3):
        raise InputError(
            f"readings must be (pose, {sensors}, 3), and positions and directions (pose, 3); "
            f"got {values.shape}, {centres.shape} and {axes.shape}"
        )
    values = np.where(clipped(values), np.nan, values)
    lengths = np.linalg.norm(axes, axis=1, keepdims=True)
    known = np.isfinite(centres * axes).all(axis=1) & (lengths[:, 0] > 0)
    if (fewest := np.isfinite(values[known]).sum(axis=0).min()) < _FEWEST_POSES:
        raise InputError(f"too few poses: each channel needs {_FEWEST_POSES}, got {fewest}")
    return values[known].swapaxes(0, 1), centres[known], axes[known] / lengths[known]
