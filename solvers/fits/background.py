"""One uniform background for a whole recording of a moving dipole."""

from dataclasses import dataclass, replace

import numpy as np

from solvers.fits.descent import inverse_normal
from solvers.fits.dipole import without_gaps
from solvers.fits.dipole_search import Problem, Solution, best_of, orthonormal
from solvers.fits.verdict import chance
from solvers.fits.weighting import reweighted
from twin.arrays import Floats

_MOST_ROWS = 256  # The sensors' errors, not their noise, limit the estimate well before this.
_CHANCE = 0.01  # How often the sensors' errors may pass for a background.


@dataclass(frozen=True)
class SharedBackground:
    """A uniform `field` in T. It is `real` if the sensors' own errors would not explain it."""

    field: Floats
    real: bool


@np.errstate(all="ignore")
def shared_background(given: Problem) -> SharedBackground:
    """Fit one uniform field to all rows, beside a dipole of its own in each."""
    problem = _sample(given)
    if not len(problem):
        return SharedBackground(np.zeros(3), False)
    patterns = problem.layout.visible_axes @ problem.layout.axes
    attempts = [_descend(problem, patterns, start) for start in _starts(problem, patterns)]
    amounts, solution = min(attempts, key=lambda attempt: np.log(attempt[1].cost + 1e-300).sum())
    rest = problem.less(amounts @ patterns)
    problem = replace(problem, weights=reweighted(rest, solution))
    amounts, solution = _descend(problem, patterns, amounts)
    information, _, shared = _pooled(problem, patterns, solution)
    # Noise averages out over the rows, but a sensor's own error stays in their mean residual.
    freedom = max(int(problem.freedom(1).max()) - len(patterns), 3)
    left = shared @ shared / (shared @ shared + amounts @ information @ amounts)
    above_rounding = np.linalg.norm(amounts) > 1e-7 * np.abs(problem.values).max()
    real = above_rounding and chance(left, len(patterns), np.array(freedom)) < _CHANCE
    return SharedBackground(amounts @ problem.layout.visible_axes, bool(real))


def _sample(given: Problem) -> Problem:
    problem, missing = without_gaps(given)
    whole = np.flatnonzero(~missing & problem.values.any(axis=1))
    return problem[whole[:: max(1, -(-len(whole) // _MOST_ROWS))]]


def _starts(problem: Problem, patterns: Floats) -> list[Floats]:
    """None at all; the field of the quietest rows; and the median of a fit in each row."""
    uniform = np.linalg.lstsq(patterns.T, problem.values.T)[0].T
    unevenness = np.linalg.norm(problem.values - uniform @ patterns, axis=1)
    starts = [np.zeros(len(patterns)), uniform[unevenness.argmin()]]
    each = replace(problem, basis=patterns)
    if each.freedom(1).min() >= 3:
        starts.append(np.median(best_of(each.minima()).unknowns[:, : len(patterns)], axis=0))
    return starts


def _descend(problem: Problem, patterns: Floats, amounts: Floats) -> tuple[Floats, Solution]:
    """Gauss–Newton on the background, with each row's dipole eliminated."""
    solution: Solution | None = None
    for step in range(16):
        rest = problem.less(amounts @ patterns)
        minima = [] if solution is None else [rest.refine(solution.positions, 30)]
        solution = best_of(minima + (rest.minima(2) if step in (0, 4) else []))
        information, gradient, _ = _pooled(rest, patterns, solution)
        change = inverse_normal(information)[0] @ gradient
        if step > 4 and not np.abs(change).max() > 1e-6 * np.abs(amounts).max():
            break
        amounts = amounts + np.nan_to_num(change)
    assert solution is not None
    return amounts, solution


def _pooled(problem: Problem, patterns: Floats, solution: Solution) -> tuple[Floats, ...]:
    """The rows' mean information on the background, their mean gradient and mean residual.

    Rows count by the inverse of their residual variance, so a spoilt row counts for nothing.
    """
    span = orthonormal(solution.design[:, :-1])
    weighted = patterns * problem.weights[:, None]
    free = weighted - weighted @ span.mT @ span
    costs = np.nan_to_num(solution.cost, nan=np.inf)
    shares = 1 / (costs + 0.1 * np.median(costs) + 1e-200)
    shares /= shares.sum()
    residual = np.nan_to_num(solution.residual)
    information = np.einsum("r,ric,rjc->ij", shares, free, free)
    return information, np.einsum("r,ric,rc->i", shares, free, residual), shares @ residual
