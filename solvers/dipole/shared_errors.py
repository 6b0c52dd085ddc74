"""The errors that all rows of a recording share, fitted beside dipoles of its own in each row.

A channel reads `(axis + response) · B + offset`, a little away from where its sensor is listed.
The offsets are any amounts of given patterns. The other errors are the random effects of a mixed
model. Among them is the magnets' shape, which adds the field's curvature along the moment. Left
out, they would pass for a background.
"""

from dataclasses import dataclass, replace

import numpy as np

from solvers.dipole.examine import LEVEL, Examined
from solvers.dipole.judged import examined, task_of
from solvers.dipole.layout import Layout
from solvers.dipole.models import dipole_readings
from solvers.dipole.search import Problem, Solution, best_of, orthonormal
from solvers.noise.diagnosis import p_value
from solvers.noise.matrices import solve_damped, spread_of
from solvers.noise.reasons import APART, SHARED_DOF, SPARE, TOLERANCE
from solvers.optimise.mixed import Normal, fit_mixed
from twin.numerics.arrays import Bools, Floats, Ints

SHAPE = 4  # Its place among the kinds of error.
_ROUNDS = 4  # Of linearising, at most. Each cuts what is left of the change about tenfold.
_CLEARLY_BETTER = 0.5  # A later start must leave this share of a typical row's cost, or less.


@dataclass(frozen=True)
class SharedErrors:
    amounts: Floats
    """Of each pattern, in T."""
    covariance: Floats
    """Of the amounts."""
    errors: Floats
    """(kind, channel): no offset, three for the axis, the shape, and any three for the place."""
    root: Floats
    """(kind · channel, k): `root @ root.T` is the covariance of the offsets and those errors."""
    positions: Floats
    """(row, dipole, 3)"""
    scatter: float
    """The RMS of a typical row's residual in T."""
    drift: float
    """The p-value of the test that all rows have the same uniform field."""

    def corrected(self, layout: Layout) -> Layout:
        """With the axes and places that the sensors really have."""
        each = self.errors.T.reshape(*layout.shape, -1)
        shifts = each[:, 0, SHAPE + 1 :] if len(self.errors) > SHAPE + 1 else 0
        return Layout.of(layout.sensors + shifts, layout.directions + each[..., 1:4])


@np.errstate(all="ignore")
def fit_shared(
    problem: Problem, patterns: Floats, starts: list[Floats], near: Floats, places: bool = False
) -> SharedErrors:
    """Fit the amounts of `patterns` (pattern, channel) from the best of `starts`, and the errors.

    The dipoles are sought `near` (row, dipole, 3), and a lone one everywhere. `places` adds errors
    of the sensors' positions.
    """
    amounts, solution = _best_start(problem, patterns, starts, near)
    rest = problem.less(amounts @ patterns)
    weights = examined(rest, task_of(rest, False, TOLERANCE), solution).weights
    problem, taken, variances = replace(problem, weights=weights), np.zeros_like(weights), None
    fixed, random, kinds = _effects(problem, patterns, solution, places)
    dof = max(problem.dof(solution.count).sum() - len(patterns), 1)
    for _ in range(_ROUNDS):
        solution = problem.less(amounts @ patterns + taken).refine(solution.positions, 30)
        jacobian, before = _jacobian(problem, solution, 5 + 3 * places), taken
        whole, gradient, cost = _pooled(problem, solution, jacobian, before)
        fit = fit_mixed(_normal(whole, gradient, fixed, random), kinds, variances, (cost, dof))
        step, errors = np.nan_to_num(fit.fixed), np.nan_to_num(fit.random @ random)
        amounts, errors = amounts + step, errors.reshape(jacobian.shape[1:])
        taken, variances = (jacobian * errors).sum(axis=1), fit.variances
        change = abs(taken - before + step @ patterns) * weights
        if np.median(change) < 0.1 * np.median(abs(solution.residual)):
            break

    # An F-test, beside errors of the same variances. The model's faults limit its terms.
    uniform = problem.layout.uniform * weights[:, None]
    each = replace(solution, design=np.concatenate([uniform, solution.design], axis=1))
    whole, gradient, cost = _pooled(problem, each, jacobian, before)
    terms = uniform[..., 0].size
    spare, few = max(dof - terms, 1), min(terms, SHARED_DOF)
    own = fit_mixed(_normal(whole, gradient, fixed[:0], random), kinds, variances, (cost, spare), 1)
    gain = (fit.noise / own.noise * dof - spare) * few / terms
    drift = float(p_value(gain, few, gain + spare, few + spare))

    covariance = np.nan_to_num(fit.noise * fit.covariance)
    by_fixed = spread_of(covariance) @ (fixed + fit.moves[0].T @ random)
    root = np.r_[by_fixed, spread_of(np.nan_to_num(fit.noise * fit.conditional[0])) @ random].T
    residual = np.nan_to_num(solution.residual / weights, posinf=0, neginf=0)
    scatter = float(np.sqrt(np.median(np.mean(residual**2, axis=1))))
    return SharedErrors(amounts, covariance, errors, root, solution.positions, scatter, drift)


def _normal(whole: Floats, gradient: Floats, fixed: Floats, random: Floats) -> Normal:
    """The normal equations of the effects, from those of all the errors that they cause."""
    across, own = random[None] @ whole, fixed @ whole @ fixed.T
    return Normal(
        across @ random.T, across @ fixed.T, own, random[None] @ gradient, fixed @ gradient
    )


def _jacobian(problem: Problem, solution: Solution, kinds: int) -> Floats:
    """(row, kind, channel): of each reading by its offset, response, magnets' shape and place."""
    (rows, channels), layout = solution.residual.shape, problem.layout
    centres, moments = solution.positions.reshape(-1, 3), solution.moments.reshape(-1, 3)
    step = 1e-2 * layout.radius
    along = step * moments / np.linalg.norm(moments, axis=1, keepdims=True)
    behind, field, ahead = (
        dipole_readings(layout.sensors, centres + sign * along, moments)
        .reshape(rows, -1, *layout.sensors.shape)
        .sum(axis=1)
        .repeat(layout.shape[1], axis=1)
        for sign in (-1, 0, 1)
    )
    by_shape = np.vecdot(behind - 2 * field + ahead, layout.axes.T)[:, None] / step**2
    by_dipoles = solution.design[:, -1 - 3 * solution.count : -1].reshape(rows, -1, 3, channels)
    by_place = -by_dipoles.sum(axis=1) / problem.weights[:, None]
    whole = np.concatenate([np.ones_like(by_shape), field.mT, by_shape, by_place], axis=1)
    return np.asarray(np.nan_to_num(whole[:, :kinds], posinf=0, neginf=0))


def _effects(
    problem: Problem, patterns: Floats, solution: Solution, places: bool
) -> tuple[Floats, Floats, Ints]:
    """The errors (effect, kind · channel) of the fixed and of the random effects, and their kinds.

    The random ones are each response and the shape, and of a second kind each sensor's shifts.
    """
    (sensors, each), channels = problem.layout.shape, patterns.shape[1]
    unit = np.eye((5 + 3 * places) * channels)
    offsets, responses, shapes, shifts = np.split(unit, channels * np.array([1, 4, 5]))
    # The field changes by its own size over a third of the distance to its source. A shape is
    # given far more room than one sensor's error, as it may be large beside flawless sensors.
    length = np.nanmedian(problem.layout.distance(solution.positions)) / 3
    shifts = shifts.reshape(3 * sensors * places, each, len(unit)).sum(axis=1)
    random = np.r_[responses, 10 * length**2 * shapes.sum(axis=0, keepdims=True), shifts]
    return patterns @ offsets, random, np.repeat([0, 1], [len(responses) + 1, len(shifts)])


def _best_start(
    problem: Problem, patterns: Floats, starts: list[Floats], near: Floats
) -> tuple[Floats, Solution]:
    """`_descend` from each start, until one finds the dipoles of most rows."""
    attempts = []
    for start in starts:
        attempts.append(_descend(problem, patterns, start, near))
        if _found(problem, attempts[-1][0] @ patterns, attempts[-1][1]).mean() > 0.5:
            break
    costs = np.array([np.log(solution.cost + 1e-300).mean() for _, solution in attempts])
    return attempts[np.argmax(costs <= np.nanmin(costs) - np.log(_CLEARLY_BETTER))]


def _descend(
    problem: Problem, patterns: Floats, amounts: Floats, near: Floats
) -> tuple[Floats, Solution]:
    """Gauss–Newton on the amounts alone, which also finds each row's dipoles."""

    def fitted(positions: Floats, afresh: bool) -> tuple[Solution, bool]:
        rest = problem.less(amounts @ patterns)
        solution = rest.refine(positions, 30)
        lost = ~_found(problem, amounts @ patterns, solution)
        if afresh and near.shape[1] == 1 and lost.any():
            solution[lost] = best_of([solution[lost], *rest[lost].minima(2)])
        return solution, not lost.any()

    solution, _ = fitted(near, afresh=len(patterns) > 0)
    for step in range(1, 17 if len(patterns) else 0):
        normal, gradient, _ = _pooled(problem, solution, np.ones((1, 1, 1)))
        change = solve_damped(patterns @ normal @ patterns.T, patterns @ gradient, 1e-6)
        amounts = amounts + np.nan_to_num(change)
        solution, found = fitted(solution.positions, afresh=step % 4 == 0)
        if (found or step % 4 == 0) and not np.abs(change).max() > 1e-2 * np.abs(amounts).max():
            break
    return amounts, solution


def _found(problem: Problem, offsets: Floats, solution: Solution) -> Bools:
    """With readings to spare, a row that fits within the tolerance is in the right minimum."""
    # A background and a distant dipole can cancel each other, so neither counts as signal.
    uniform, values = orthonormal(problem.layout.uniform), problem.values
    uneven = [it - it @ uniform.T @ uniform for it in (values, values - offsets)]
    signal = np.mean((np.array(uneven) * problem.weights) ** 2, axis=2).min(axis=0)
    dof = problem.dof(solution.count)
    return np.asarray((dof >= 2 * SPARE) & (solution.cost < TOLERANCE**2 * signal * dof))


def _pooled(
    problem: Problem, solution: Solution, jacobian: Floats, taken: Floats | float = 0.0
) -> tuple[Floats, Floats, float]:
    """The normal matrix, gradient and cost of k numbers in each channel, without the dipoles.

    `jacobian` (row, k, channel) is the readings' by those numbers, and what they have `taken` off
    the residual is put back. Rows count by the inverse of their own cost, so a spoilt row counts
    for nothing.
    """
    costs = np.nan_to_num(solution.cost, nan=np.inf)
    shares = 1 / (costs + 0.1 * np.median(costs) + 1e-200)
    roots = np.sqrt(shares / shares.sum())[:, None]
    span = orthonormal(solution.design[:, :-1])
    jacobian = jacobian * (problem.weights * roots)[:, None]
    residual = np.nan_to_num((solution.residual + taken * problem.weights) * roots)
    residual -= (residual[:, None] @ span.mT @ span)[:, 0]
    size, channels = jacobian[0].size, np.eye(jacobian.shape[2])
    alone = np.einsum("rkc,rlc->kcl", jacobian, jacobian)[..., None] * channels[:, None]
    absorbed = (span[:, :, None] * jacobian[:, None]).reshape(-1, size)
    gradient = np.einsum("rkc,rc->kc", jacobian, residual).ravel()
    return alone.reshape(size, size) - absorbed.T @ absorbed, gradient, float((residual**2).sum())


@np.errstate(all="ignore")
def with_shared_errors(given: Problem, found: Examined, bias: Floats, root: Floats) -> Floats:
    """The covariance of each row, where the sensors are off by `bias`, give or take `root`.

    A row's own residual shows only part of those errors, and takes them for noise.
    """
    problem, (rows, count, _) = replace(given, weights=found.weights), found.position.shape
    solution = problem.refine(found.position, 0, found.moment, found.noise[:, LEVEL])
    jacobian = _jacobian(problem, solution, len(bias)) * problem.weights[:, None]
    gains = solution.inverse @ solution.design[:, :-1]
    rest = solution.residual - (jacobian * bias).sum(axis=1)
    rest -= ((gains @ rest[..., None]).mT @ solution.design[:, :-1])[:, 0]
    noise_share = np.fmin((rest**2).sum(axis=1) / solution.cost, 1)
    order = np.arange(-6 * count, 0).reshape(2, count, 3)[::-1].swapaxes(0, 1).ravel()
    moves = (gains[:, order, None] * jacobian[:, None]).reshape(-1, len(root))
    moves = (moves @ np.c_[bias.ravel(), root]).reshape(rows, 6 * count, -1)
    of_positions = np.arange(6 * count) % 6 < 3
    plain = np.diagonal(found.covariance, 0, 1, 2) @ of_positions
    # The move is that of a linear model, and so may be off in any direction by a part of itself.
    noise_share += APART**2 / 2 * (moves[..., 0] ** 2 @ of_positions) / plain
    whole = found.covariance * noise_share[:, None, None] + moves @ moves.mT
    wider = np.diagonal(whole, 0, 1, 2) @ of_positions > plain
    return np.where(wider[:, None, None], whole, found.covariance)
