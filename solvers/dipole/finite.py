"""The pose and strength of a coil or magnet that is too near to pass for a dipole."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation

from solvers.dipole.inputs import pose_problem
from solvers.dipole.judged import without_gaps
from solvers.dipole.layout import shells
from solvers.dipole.models import dipole_readings
from solvers.dipole.search import Problem, Solution, best_of
from solvers.noise.diagnosis import Judged, Linearised
from solvers.noise.reasons import APART, TOLERANCE, Reason, implausible
from solvers.optimise.fit import ModelFit, fit_model
from solvers.results import Shown
from twin.numerics.arrays import Floats, Ints
from twin.poses import z_towards
from twin.scene import each_field
from twin.schema.errors import InputError, suggestion
from twin.sources.base import Source

_POSE = 7  # The position, two tilts, the roll about the moment, and the strength.
_RIVALS = np.array([0.3, 0.9, 2, 5])  # From the source, over its distance from the nearest sensor.


@dataclass(frozen=True)
class SourceFit(Judged, Shown):
    """Each field has the batch axes of the readings first."""

    position: Floats
    orientation: Rotation
    moment: Floats
    strength: Floats
    """The field over that of the source as given, which scales its current or polarisation."""
    sizes: dict[str, Floats]
    """The value of each quantity that was `free`."""
    covariance: Floats
    """Position (3), two tilts, the roll about the moment, strength, then each size's logarithm."""
    residual: Floats
    misfit: Floats
    code: Ints
    """The `Reason` why it is not `ok`, or 0."""


@dataclass(frozen=True)
class _Model:
    source: Source
    free: tuple[str, ...]
    problem: Problem

    def turned(self, parameters: Floats, base: Floats) -> Rotation:
        """Roll the source about its moment, tilt that, then turn it as the dipole fit says."""
        upright = Rotation.from_matrix(z_towards(self.source.local_moment).T)
        roll = Rotation.from_rotvec(parameters[:, 3:6] * [0, 0, 1])
        tilt = Rotation.from_rotvec(parameters[:, 3:6] * [1, 1, 0])
        return Rotation.from_quat(base) * tilt * roll * upright

    def sizes(self, parameters: Floats) -> dict[str, Floats]:
        factors = np.exp(parameters[:, _POSE:].T)
        return {k: getattr(self.source, k) * f for k, f in zip(self.free, factors, strict=True)}

    def placed(self, parameters: Floats, base: Floats) -> Source:
        finite = np.nan_to_num(parameters)
        pose = {"position": finite[:, :3], "orientation": self.turned(finite, base)}
        return self.source.replace(**pose, **self.sizes(finite))

    def __call__(self, parameters: Floats, base: Floats) -> Floats:
        layout = self.problem.layout
        fields = each_field(self.placed(parameters, base), layout.sensors)
        readings = np.einsum("rsi,ski->rsk", fields, layout.directions)
        return np.asarray(parameters[:, 6, None, None] * readings)

    def tests(
        self, tolerance: float, fit: Linearised, best: Floats, base: Floats
    ) -> dict[str, Any]:
        """The rival is one more dipole: within the source if its shape is wrong, or elsewhere."""
        layout = self.problem.layout
        signal = fit.noise.whiten(self(best, base).reshape(len(best), -1))
        null, reach = np.vecdot(signal, signal), layout.distance(best[:, :3])
        misfit = np.sqrt(fit.cost / fit.dof * signal.shape[1] / null)
        places = np.nan_to_num(best[:, None, :3] + reach[:, None, None] * shells(_RIVALS, 6))
        fields = dipole_readings(
            layout.points.T,
            places.reshape(-1, 3).repeat(3, 0),
            np.tile(np.eye(3), (places.size // 3, 1)),
        )
        patterns = np.vecdot(fields, layout.axes.T).reshape(*places.shape, -1)
        moments = best[:, 6] * np.linalg.norm(self.source.local_moment)
        return {
            "shape": (1, *layout.shape),
            "null_cost": null + fit.cost,
            "looseness": np.sqrt(np.linalg.trace(fit.inverse[:, :3, :3])) / reach,
            "apart": np.where(np.arange(best.shape[1]) < 3, APART * reach[:, None], np.inf),
            "rivals": {Reason.SIMPLE_MODEL: patterns[:, :6], Reason.SECOND_SOURCE: patterns[:, 6:]},
            "misfit": misfit,
            "tolerance": tolerance,
            "flags": {
                Reason.MISSING: (fit.noise.present < self.problem.weights.any(axis=0)).any(axis=1),
                Reason.COLLINEAR: layout.collinear,
                Reason.IMPLAUSIBLE: implausible("moment", moments),
            },
        }


def fit_source(
    source: Source,
    points: ArrayLike,
    readings: ArrayLike,
    *,
    free: Sequence[str] = (),
    axes: ArrayLike | None = None,
    noise: ArrayLike | None = None,
    tolerance: float = TOLERANCE,
    side: ArrayLike | None = None,
) -> SourceFit:
    """Find where `source`, any coil or magnet of the twin, is and which way it points.

    Its own pose is ignored and its strength is fitted. `free` names sizes to fit too, such as
    "length", within a factor of 3. The other arguments are those of `fit_dipole`.
    """
    _check(source, free)
    given, batch, shape = pose_problem(points, readings, axes, False, noise, side)
    problem, model = without_gaps(given), _Model(source, tuple(free), given)
    with np.errstate(all="ignore"):
        fit, base = _fit(model, best_of(problem.minima()), noise is None, tolerance)
        left = np.nansum(fit.residual**2, axis=1) / (problem.values**2).sum(axis=1)
        misfit = np.sqrt(left * given.values.shape[1] / fit.dof)
    placed, strength = model.placed(fit.parameters, base), fit.parameters[:, 6]

    def shaped(array: np.ndarray) -> np.ndarray:
        return array.reshape(batch + array.shape[1:])[()]

    return SourceFit(
        position=shaped(fit.parameters[:, :3]),
        orientation=Rotation.from_quat(shaped(model.turned(fit.parameters, base).as_quat())),
        moment=shaped(strength[:, None] * placed.dipole_moment),
        strength=shaped(strength),
        sizes={name: shaped(size) for name, size in model.sizes(fit.parameters).items()},
        covariance=shaped(fit.covariance),
        residual=fit.residual.reshape(batch + shape),
        misfit=shaped(misfit),
        code=shaped(fit.code),
    )


def _fit(
    model: _Model, dipole: Solution, estimate: bool, tolerance: float
) -> tuple[ModelFit, Floats]:
    """Start at the best dipole, and around it by up to the source's own size."""
    given = model.problem
    centres, moments = np.nan_to_num(dipole.positions[:, 0]), np.nan_to_num(dipole.moments[:, 0])
    base = Rotation.from_matrix(z_towards(moments)).as_quat()
    size = float(np.linalg.norm(model.source.half_size)) or given.layout.radius
    shifts = np.r_[np.zeros((1, 3)), shells(size * np.array([0.4, 1]), 8)]
    turns = [[0, 0, roll] for roll in np.pi / 4 * np.arange(-2, 2)]
    turns += [[np.cos(angle), np.sin(angle), 0] for angle in np.pi / 3 * np.arange(6)]
    starts = np.zeros((len(centres), len(shifts), len(turns), _POSE + len(model.free)))
    starts[..., :3] = given.layout.folded(centres[:, None] + shifts, given.side)[:, :, None]
    starts[..., 3:6] = turns
    sizes = np.full(len(model.free), np.log(3))
    strength = np.median(np.linalg.norm(moments, axis=1)) / np.linalg.norm(
        model.source.local_moment
    )
    fit = fit_model(
        model,
        given.values,
        candidates=starts.reshape(len(centres), -1, starts.shape[-1]),
        tries=8,
        linear=[6],
        bounds=(np.r_[[-np.inf] * 6, 0, -sizes], np.r_[[np.inf] * 7, sizes]),
        # A round source looks the same at any roll.
        prior=(0, np.r_[[np.inf] * 5, 10, np.inf, sizes * np.inf]),
        noise=None if estimate else 1 / np.maximum(given.weights, 1e-300),
        args=(base,),
        scale=np.r_[[size] * 3, 1, 1, 1, strength or 1, sizes],
        tests=partial(model.tests, tolerance),
    )
    return fit, base


def _check(source: Source, free: Sequence[str]) -> None:
    if not isinstance(source, Source) or source.batch_shape or not source.local_moment.any():
        raise InputError("source must be one coil or magnet of the twin, with a moment")
    quantities = source.quantities().items()
    sizes = [name for name, kind in quantities if kind.dimension == "length" and not kind.shape]
    for name in free:
        if name not in sizes:
            raise InputError(f"{name!r} is no size of this source; {suggestion(name, sizes)}")
