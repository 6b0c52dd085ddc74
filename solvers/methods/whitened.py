"""Least squares with a full covariance for each row, and Gaussian priors about 0."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from solvers.detection.matrices import inverse_roots
from solvers.fits.descent import Model, Objective, descend, evaluated, inverse_normal
from twin.arrays import Bools, Floats, Ints

_STEP = 1e-6  # Of a parameter, which is of the order of 1.
_CHANCE = 1e-4
_SLACK = 1.5  # The covariance is itself an estimate, and errors that multiply have long tails.


@dataclass(frozen=True)
class _Whitened(Objective):
    """`values` are whitened already. All of a Jacobian comes from one call of the model."""

    whitener: Floats | None = None

    def predict(self, parameters: Floats) -> Floats:
        return self._white(super().predict(parameters)[:, None])[:, 0]

    def jacobian(self, parameters: Floats, predicted: Floats) -> Floats:
        rows, size = parameters.shape
        moved = (parameters[:, None] + _STEP * np.eye(size)).reshape(-1, size)
        args = [np.repeat(arg, size, axis=0) for arg in self.args]
        ahead = evaluated(self.model, moved, args, predicted.shape[1]).reshape(rows, size, -1)
        slopes = (self._white(ahead) - predicted[:, None]) * (self.weights[:, None] / _STEP)
        return np.asarray(np.nan_to_num(slopes, copy=False, posinf=0, neginf=0))

    def _white(self, values: Floats) -> Floats:
        return values if self.whitener is None else values @ self.whitener.mT


@dataclass(frozen=True)
class WhiteFit:
    parameters: Floats
    covariance: Floats
    cost: Floats
    """χ², with the priors' share."""
    surprise: Floats
    """Twice the negative log-likelihood, which compares fits whose covariances differ."""
    explained: Bools
    """The stated errors explain the residual."""


def downhill(
    model: Model,
    values: Floats,
    weights: Floats,
    start: Floats,
    deviation: Floats,
    args: tuple[Floats, ...],
    iterations: int,
) -> tuple[Floats, Floats]:
    """The minimum below each start and its cost, with independent errors of 1 / `weights`."""
    objective = _objective(model, values, weights, deviation, args, None)
    return descend(objective, start, iterations, least_gain=1e-2)[:2]


def fit_whitened(
    model: Model,
    values: Floats,
    covariance: Floats,
    start: Floats,
    deviation: Floats,
    args: tuple[Floats, ...] = (),
) -> WhiteFit:
    """Fit each row of `values`, leaving out NaN. It overwrites `covariance` (row, n, n)."""
    present = np.isfinite(values)
    if not present.all():
        covariance *= present[:, None] & present[..., None]
        np.einsum("rii->ri", covariance)[~present] = 1
    whitener = inverse_roots(covariance)
    white = (whitener @ np.where(present, values, 0)[..., None])[..., 0]
    objective = _objective(model, white, 1.0 * present, deviation, args, whitener)
    parameters, cost, _ = descend(objective, start, 40, least_gain=1e-3)
    slopes = objective.jacobian(parameters, objective.predict(parameters))
    count = present.sum(axis=1)
    excess = np.maximum(cost / np.maximum(count, 1), 1)[:, None, None]
    return WhiteFit(
        parameters=parameters,
        covariance=inverse_normal(objective.normal(slopes, objective.weights))[0] * excess,
        cost=cost,
        surprise=cost - 2 * np.log(np.einsum("rii->ri", whitener)).sum(axis=1),
        explained=cost < explained_cost(count),
    )


def explained_cost(count: Ints | int) -> Floats:
    """The largest χ² of `count` values that the stated errors account for."""
    return np.asarray(_SLACK * chdtri(count, _CHANCE))


def _objective(
    model: Model,
    values: Floats,
    weights: Floats,
    deviation: Floats,
    args: tuple[Floats, ...],
    whitener: Floats | None,
) -> _Whitened:
    ones = np.ones((len(values), len(deviation)))
    limits = (-np.inf * ones, np.inf * ones)
    return _Whitened(
        model, args, values, weights, *limits, 0 * ones, ones / deviation, ones, whitener=whitener
    )
