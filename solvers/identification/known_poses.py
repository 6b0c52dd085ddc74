"""An array's errors, the source's strength, and the scatter of the known poses themselves.

An error in a pose moves every sensor's reading at once, so sensor-by-sensor fits take it for
noise and overstate what they know. Here each pose has five errors of its own, drawn with a spread
that is fitted too, in a mixed model.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import block_diag
from scipy.optimize import nnls

from solvers.calibration.array import ArrayCalibration, fit_array
from solvers.identification.estimate import Estimate, margin_factor
from solvers.identification.response import propagated, split_response
from solvers.noise.matrices import inverse_root
from solvers.noise.reasons import ROUNDING
from solvers.optimise.mixed import MixedFit, Normal, fit_mixed
from twin.numerics.arrays import Floats
from twin.poses import as_rotation, rotate, z_towards
from twin.scene import each_field
from twin.schema.errors import InputError
from twin.sources.base import Source

MAX_SENSORS = 256
_MOST_VALUES = 2e7  # Poses × parameters; beyond it, evenly spaced poses are enough.
_WILD = 10  # Times the median misfit.
_STEP = 1e-6  # In m and rad, for derivatives.
_KINDS = np.array([0, 0, 0, 1, 1])  # Of a pose's errors: three shifts, then two tilts.
_USUAL_VARIANCES = np.array([1e-8, 1e-4])  # m² and rad², where their fit starts.


@dataclass(frozen=True)
class PoseFit:
    sensors: dict[str, Estimate]
    """(sensor, 3) each: position_error, mounting, non_orthogonality, gain and offset."""
    moment: Estimate
    noise: Estimate
    unsteadiness: Estimate
    """The misfit that grows with the signal, as the scatter of the gains from pose to pose."""
    scatter: Estimate
    tilt: Estimate
    left_out: int
    """Poses that fitted far worse than the rest."""
    reason: str


def fit_known_poses(
    source: Source,
    points: Floats,
    readings: Floats,
    centres: Floats,
    axes: Floats,
    *,
    names: tuple[str, ...],
    frame: Floats,
    moment: float | None = None,
) -> PoseFit:
    """Fit `readings` (pose, sensor, 3) of a `source` whose moment lies along its z.

    Gains and the moment trade against each other: unless `moment` is known, the gains average 0.
    `frame` turns the array's axes to the world's.
    """
    if len(points) > MAX_SENSORS:
        raise InputError(f"{len(points)} sensors are past the limit of {MAX_SENSORS}")
    some = slice(None, None, int(len(readings) * len(points) * 15 / _MOST_VALUES) + 1)
    readings, centres, axes = readings[some], centres[some], axes[some]
    start = fit_array(points, readings, centres, axes, names=names)
    model = _Model(source, readings, centres, axes, start.calibration)
    misfit = np.divide(*np.linalg.norm([model.linearised()[0], readings], axis=(2, 3)))
    kept = misfit <= _WILD * np.median(misfit)
    model = _Model(source, readings[kept], centres[kept], axes[kept], start.calibration)
    try:
        errors, (noise, unsteadiness, scatter, tilt) = model.fit()
    except np.linalg.LinAlgError:
        raise InputError(start.reason or "the poses must differ more") from None

    def quantities(parameters: Floats) -> dict[str, Floats]:
        each = parameters.reshape(len(parameters), len(points), 15)
        sizes, leaning, mounting = split_response(
            each[..., 3:12].reshape(*each.shape[:2], 3, 3) @ frame
        )
        strength = np.full(len(each), moment) if moment else abs(sizes).mean(axis=(1, 2))
        return {
            "position_error": each[..., :3] - points,
            "mounting": mounting,
            "non_orthogonality": leaning,
            "gain": sizes / strength[:, None, None] - 1,
            "offset": each[..., 12:],
            "moment": strength,
        }

    found = propagated(quantities, model.parameters.ravel(), errors, margin_factor(kept.sum() - 4))
    strength, left_out = found.pop("moment"), int((~kept).sum())
    return PoseFit(found, strength, noise, unsteadiness, scatter, tilt, left_out, start.reason)


class _Model:
    """For each sensor: position, response to a unit moment, offset. For each pose: its errors."""

    def __init__(
        self,
        source: Source,
        readings: Floats,
        centres: Floats,
        axes: Floats,
        start: ArrayCalibration,
    ) -> None:
        self.source, self.readings, self.centres = source, readings, centres
        self.frames = z_towards(axes)
        responses = start.moment * start.matrices.reshape(-1, 9)
        self.parameters = np.c_[start.positions, responses, start.offsets]
        self.deviations = np.zeros((len(readings), 5))

    def _field(self, deviations: Floats) -> Floats:
        axes = rotate(self.frames, np.c_[deviations[:, 3:], np.ones(len(deviations))])
        turns = as_rotation(z_towards(axes))
        sources = self.source.replace(position=self.centres + deviations[:, :3], orientation=turns)
        strength = np.linalg.norm(self.source.local_moment)
        return np.asarray(each_field(sources, self.parameters[:, :3]) / strength)

    def linearised(self) -> tuple[Floats, Floats, Floats]:
        """The residual (pose, sensor, 3), and its Jacobians by the sensors and by the poses."""
        response = self.parameters[:, 3:12].reshape(-1, 3, 3)
        field = self._field(self.deviations)
        steps = _STEP * np.eye(5)
        jacobian = [
            self._field(self.deviations + s) - self._field(self.deviations - s) for s in steps
        ]
        by_pose = response @ np.stack(jacobian, axis=-1) / (2 * _STEP)
        by_response = np.einsum("ij,psk->psijk", np.eye(3), field).reshape(*field.shape, 9)
        by_offset = np.broadcast_to(np.eye(3), (*field.shape, 3))
        by_sensor = np.concatenate([-by_pose[..., :3], by_response, by_offset], axis=-1)
        residual = self.readings - rotate(response, field) - self.parameters[:, 12:]
        return residual, by_sensor, by_pose

    def fit(self) -> tuple[Floats, list[Estimate]]:
        """The root of the sensors' covariance; and the noise, unsteadiness, scatter and tilt."""
        shapes = np.stack([np.ones(self.readings.size), self.readings.ravel() ** 2], axis=1)
        linear, least = self.linearised(), ROUNDING**2 * np.mean(self.readings**2)
        of_readings, of_poses = np.array([np.mean(linear[0] ** 2), 0]), _USUAL_VARIANCES
        for _ in range(100):
            noise, before = np.maximum(shapes @ of_readings, least), of_readings
            fit, leverage = self._step(*linear, noise.reshape(self.readings.shape), of_poses)
            self.parameters = self.parameters + fit.fixed.reshape(-1, 15)
            self.deviations, of_poses = fit.random, fit.variances
            linear, root = self.linearised(), inverse_root(fit.information)
            squares = linear[0].ravel() ** 2
            of_readings, errors = _reading_variances(squares, 1 - leverage, shapes, noise)
            rests = fit.fixed @ fit.information @ fit.fixed < 1e-4 * len(fit.fixed)
            if rests and fit.settled and np.all(abs(of_readings - before) < 0.02 * errors):
                break
        spreads = map(_spread, [*of_readings, *of_poses], [*errors, *fit.variance_errors])
        return root, list(spreads)

    def _step(
        self, residual: Floats, by_sensor: Floats, by_pose: Floats, noise: Floats, prior: Floats
    ) -> tuple[MixedFit, Floats]:
        """A Gauss-Newton step of the sensors and the poses, and each reading's leverage."""
        poses, weight = len(residual), 1 / np.sqrt(noise)[..., None]
        residual = (residual + np.vecdot(by_pose, self.deviations[:, None, None])) * weight[..., 0]
        by_sensor, by_pose = by_sensor * weight, by_pose * weight
        flat = by_pose.reshape(poses, -1, 5)
        stacked = by_sensor.swapaxes(0, 1).reshape(len(self.parameters), -1, 15)
        normal = Normal(
            flat.mT @ flat,
            (by_pose.mT @ by_sensor).swapaxes(1, 2).reshape(poses, 5, -1),
            block_diag(*(stacked.mT @ stacked)),
            np.einsum("psad,psa->pd", by_pose, residual),
            np.einsum("psak,psa->sk", by_sensor, residual).ravel(),
        )
        fit = fit_mixed(normal, _KINDS, prior, rounds=1)
        # Each part's leverage is taken as if the other were known; their total is known exactly.
        on_sensor = (np.linalg.qr(stacked)[0] ** 2).sum(axis=2).reshape(-1, poses, 3).swapaxes(0, 1)
        leverage = on_sensor.ravel() + np.vecdot(flat @ fit.conditional, flat).ravel()
        leverage *= (self.parameters.size + fit.seen.sum()) / leverage.sum()
        return fit, np.minimum(leverage, 0.99)


def _reading_variances(
    squares: Floats, dof: Floats, shapes: Floats, noise: Floats
) -> tuple[Floats, Floats]:
    """The variance of a reading as a constant plus a share of its square; and their errors."""
    design = shapes * (np.sqrt(dof) / noise)[:, None]
    target, sizes = squares / (np.sqrt(dof) * noise), np.linalg.norm(design, axis=0)
    variances = nnls(design / sizes, target)[0] / sizes
    errors = np.sqrt(2 * np.diagonal(np.linalg.inv((design / sizes).T @ (design / sizes)))) / sizes
    if variances[1] < 3 * errors[1]:
        variances = np.array([design[:, 0] @ target / sizes[0] ** 2, 0])
    return np.array([max(variances[0], 1e-6 * noise.min(), 1e-36), variances[1]]), errors


def _spread(variance: float, error: float) -> Estimate:
    """A standard deviation, from a variance and its standard error."""
    margin = margin_factor(60) * error
    low = max(variance - margin, 0)
    return Estimate(*np.sqrt([variance if low else 0, low, variance + margin]))
