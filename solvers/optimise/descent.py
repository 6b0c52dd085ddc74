"""Levenberg–Marquardt on many rows at once, with bounds, Gaussian priors and a robust loss."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from solvers.noise.diagnosis import Linearised
from solvers.noise.matrices import solve_damped
from solvers.noise.model import Noise
from twin.numerics.arrays import Bools, Floats, Ints
from twin.schema.errors import InputError

Model = Callable[..., Floats]
Pair = tuple[ArrayLike, ArrayLike]

# Cauchy's loss at this many standard deviations keeps 95% efficiency on Gaussian noise.
CAUCHY_WIDTH = 2.385
_DAMPINGS, _FEW_ROWS = 8, 64
_PRECISE = 1e-8


@dataclass(frozen=True)
class Objective:
    """One fit for each row of `values` (row, n), which are whitened by `noise` already.

    `low`, `high`, `mean`, `stiffness` (1 / the prior's deviation) and `scale` are (row, parameter).
    """

    model: Model
    derivatives: Model | None
    args: tuple[np.ndarray, ...]
    values: Floats
    noise: Noise
    low: Floats
    high: Floats
    mean: Floats
    stiffness: Floats
    scale: Floats
    robust: bool = False

    @classmethod
    def of(
        cls,
        model: Model,
        values: Floats,
        noise: Noise,
        *,
        args: Sequence[np.ndarray] = (),
        jacobian: Model | None = None,
        prior: Pair = (0.0, np.inf),
        bounds: Pair = (-np.inf, np.inf),
        scale: ArrayLike = 1.0,
        robust: bool = False,
    ) -> Self:
        """`model(parameters, *args)` gives readings (m, n), and `jacobian` the same as (m, p, n).

        Without a `jacobian` there are differences, in steps sized by `scale`. NaN hides a value.
        """
        noise = noise.only(np.isfinite(values))
        low, high, mean, deviation, scales = (
            np.broadcast_to(it, (len(values), np.shape(np.atleast_1d(it))[-1]))
            for it in np.broadcast_arrays(*bounds, *prior, scale)
        )
        given = model, jacobian, tuple(args), noise.whiten(values), noise
        return cls(*given, low, high, mean, 1 / deviation, scales, robust)

    def __getitem__(self, rows: Ints | Bools | slice) -> Self:
        arrays = {key: value[rows] for key, value in vars(self).items() if hasattr(value, "shape")}
        args = tuple(arg[rows] for arg in self.args)
        return replace(self, args=args, noise=self.noise[rows], **arrays)

    def scaled(self, factor: Floats) -> Self:
        """With each row's noise multiplied by its `factor`."""
        return replace(self, values=self.values / factor[:, None], noise=self.noise.scaled(factor))

    def predict(self, parameters: Floats) -> Floats:
        """The model's readings, whitened."""
        return self.noise.whiten(evaluated(self.model, parameters, self.args, self.values.shape[1]))

    def cost(self, parameters: Floats, predicted: Floats) -> Floats:
        squares = (self.values - predicted) ** 2
        if self.robust:
            squares = CAUCHY_WIDTH**2 * np.log1p(squares / CAUCHY_WIDTH**2)
        total = squares.sum(axis=1) + (((parameters - self.mean) * self.stiffness) ** 2).sum(axis=1)
        return np.where(np.isnan(total), np.inf, total)

    def linearised(self, parameters: Floats, predicted: Floats | None = None) -> Linearised:
        """Under the robust loss, each reading counts by the weight that the loss leaves it."""
        predicted = self.predict(parameters) if predicted is None else predicted
        residual, jacobian = self.values - predicted, self._jacobian(parameters, predicted)
        if self.robust:
            trust = 1 / np.sqrt(1 + (residual / CAUCHY_WIDTH) ** 2)
            residual, jacobian = residual * trust, jacobian * trust[:, None]
        stiffness = np.broadcast_to(self.stiffness, parameters.shape)
        strain = np.where(stiffness > 0, parameters - self.mean, 0) * stiffness
        return Linearised(residual, jacobian, self.noise, stiffness, strain)

    def _jacobian(self, parameters: Floats, predicted: Floats) -> Floats:
        (rows, size), length = parameters.shape, self.values.shape[1]
        if self.derivatives is not None:
            given = self.derivatives(parameters, *self.args)
            jacobian = self.noise.whiten(np.reshape(given, (rows, size, length)))
        else:
            # Forward differences that stay within the bounds, all from one call of the model.
            steps = 1e-7 * np.maximum(self.scale, 1e-2 * np.abs(parameters))
            steps = (
                parameters + np.where(parameters + steps > self.high, -steps, steps)
            ) - parameters
            moved = (parameters[:, None] + steps[..., None] * np.eye(size)).reshape(-1, size)
            args = [np.repeat(arg, size, axis=0) for arg in self.args]
            ahead = evaluated(self.model, moved, args, length).reshape(rows, size, length)
            jacobian = (self.noise.whiten(ahead) - predicted[:, None]) / steps[..., None]
        jacobian[~np.isfinite(jacobian)] = 0
        return jacobian


def evaluated(model: Model, parameters: Floats, args: Sequence[np.ndarray], length: int) -> Floats:
    """The model's readings as (row, `length`)."""
    readings = np.asarray(model(parameters, *args), dtype=np.float64)
    if readings.size != len(parameters) * length:
        raise InputError(
            f"the model gave the shape {readings.shape} for {len(parameters)} rows of parameters, "
            f"but each row has {length} readings"
        )
    return readings.reshape(len(parameters), length)


def descend(
    objective: Objective, start: Floats, iterations: int, least_gain: float = _PRECISE
) -> tuple[Floats, Floats, Bools]:
    """The minimum downhill of each `start`, its cost, and whether the descent came to rest.

    It rests once a step gains less than the share `least_gain` of the cost. Unless that is as small
    as the default, it also rests once the last Jacobian promises a tenth of that from the next.
    """
    parameters = np.clip(start, objective.low, objective.high)
    predicted = objective.predict(parameters)
    cost = objective.cost(parameters, predicted)
    damping = np.full(len(cost), 1e-3)
    converged = np.zeros(len(cost), dtype=bool)
    rounding = 1e-24 * (objective.values**2).sum(axis=1)
    moving = np.flatnonzero(np.isfinite(cost))
    rough = least_gain > _PRECISE and not objective.robust
    for _ in range(iterations):
        if not len(moving):
            break
        own, before, rows = objective[moving], cost[moving], moving
        fit = own.linearised(parameters[moving], predicted[moving])
        normal, gradient = _local_model(own, fit, parameters[moving], fit.residual)
        # The Jacobian is the costly part, so it serves every damping until a step goes downhill.
        left, bend = _DAMPINGS, np.zeros_like(gradient)
        while left and len(rows):
            # A few stubborn rows try all the rest in one call, as each call has its overhead.
            first = left == _DAMPINGS
            many = left if not first and len(rows) <= _FEW_ROWS else 1
            each, left = np.repeat(np.arange(len(rows)), many), left - many
            part = own if len(each) == len(rows) == len(moving) else objective[rows[each]]
            tried = np.outer(damping[rows], 8.0 ** np.arange(many)).ravel()
            right = gradient[each]
            right[::many] += bend
            step = solve_damped(normal[each], right, tried)
            trial = np.clip(parameters[rows[each]] + step, part.low, part.high)
            outcome = part.predict(trial)
            reached = part.cost(trial, outcome)
            lower = reached.reshape(-1, many) < cost[rows, None]
            better = lower.any(axis=1)
            chosen = many * np.arange(len(rows)) + np.where(better, lower.argmax(axis=1), many - 1)
            bend, raised = 0 * bend, np.maximum(tried[chosen] * 8, 1e-7)
            if first and rough:
                # In a curved valley the step left the floor. Try it again, less what it has shown
                # of the curvature: a second-order correction.
                off = np.flatnonzero(~better)
                linear = (trial - parameters[rows])[off, None] @ fit.jacobian[off]
                missed = np.nan_to_num(linear - (outcome[off] - predicted[rows[off]])[:, None])
                bend[off], raised = (missed @ fit.jacobian[off].mT)[:, 0], tried
            took, taken, tried = rows[better], chosen[better], tried[chosen]
            parameters[took], predicted[took] = trial[taken], outcome[taken]
            cost[took] = reached[taken]
            damping[rows] = np.where(better, tried / 8, raised)
            promise = np.vecdot(step[chosen], right[chosen])
            again = ~better & (promise > 1e-10 * cost[rows] + rounding[rows])
            rows, normal, gradient, bend = (it[again] for it in (rows, normal, gradient, bend))
        gain = before - cost[moving]
        if rough:
            ahead = _local_model(own, fit, parameters[moving], own.values - predicted[moving])
            gain = np.fmin(gain, 10 * np.vecdot(solve_damped(*ahead, 1e-9), ahead[1]))
        resting = (gain <= least_gain * cost[moving] + rounding[moving]) & ~np.isin(moving, rows)
        converged[moving[resting]] = True
        moving = moving[~resting]
    return parameters, cost, converged


def _local_model(
    objective: Objective, fit: Linearised, parameters: Floats, residual: Floats
) -> tuple[Floats, Floats]:
    """The normal matrix and the downhill gradient, without parameters that a bound holds."""
    pull = np.where(fit.stiffness > 0, parameters - objective.mean, 0) * fit.stiffness**2
    gradient = (fit.jacobian @ residual[..., None])[..., 0] - pull
    free = np.where(gradient > 0, parameters < objective.high, parameters > objective.low)
    return fit.normal * free[:, None] * free[..., None], gradient * free
