"""`fit_dipoles`: as few dipoles as the readings need."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from solvers.dipole.examine import Examined, Task
from solvers.dipole.fit import DipoleFit, as_fit
from solvers.dipole.inputs import pose_problem
from solvers.dipole.judged import best_judged, judged, task_of, without_gaps
from solvers.dipole.search import Problem, best_of
from solvers.noise.diagnosis import p_value
from solvers.noise.reasons import FALSE_ALARMS, TOLERANCE, Reason
from twin.numerics.arrays import Ints
from twin.schema.errors import InputError

_BLOCK_READINGS = 6_000
_HOPELESS = (Reason.MISSING, Reason.COLLINEAR, Reason.CLIPPED)


@dataclass(frozen=True)
class DipolesFit(DipoleFit):
    """As `DipoleFit`, with an axis for the dipoles, strongest first; NaN beyond `count`."""

    count: Ints


def fit_dipoles(
    points: ArrayLike,
    readings: ArrayLike,
    *,
    most: int = 3,
    axes: ArrayLike | None = None,
    background: bool = False,
    noise: ArrayLike | None = None,
    tolerance: float = TOLERANCE,
    side: ArrayLike | None = None,
) -> DipolesFit:
    """The fewest dipoles, up to `most`, that pass the tests of `fit_dipole` in each row.

    Where no number passes, the row is not `ok` and has as many as were clearly better than fewer.
    Each dipole needs six channels, and six more must be left to test them.
    """
    if most not in (1, 2, 3):
        raise InputError(f"most must be 1, 2 or 3, got {most!r}")
    problem, batch, shape = pose_problem(points, readings, axes, background, noise, side)
    task = task_of(problem, noise is not None, tolerance)
    whole = Examined.empty(len(problem), most, *problem.basis.shape)
    for values in whole[:3]:
        values[:] = np.nan
    counts, size = np.ones(len(problem), np.int64), -(-_BLOCK_READINGS // problem.values.shape[1])
    for first in range(0, len(problem), size):
        _add_dipoles(problem, task, np.arange(len(problem))[first : first + size], whole, counts)
    fit = as_fit(whole, problem.layout, batch, shape, (most,))
    return DipolesFit(**vars(fit), count=counts.reshape(batch)[()])


@np.errstate(all="ignore")
def _add_dipoles(given: Problem, task: Task, rows: Ints, whole: Examined, counts: Ints) -> None:
    _put(whole, rows, judged(given[rows], task))
    rows = rows[~np.isin(whole.code[rows], _HOPELESS)]
    fewer = without_gaps(given[rows]).refine(whole.position[rows, :1])
    cost = fewer.cost
    for count in range(2, whole.position.shape[1] + 1):
        going = (whole.code[rows] != Reason.OK) & (given[rows].dof(count) >= 6)
        if not going.any():
            break
        rows, cost, problem = rows[going], cost[going], without_gaps(given[rows[going]])
        minima = problem.with_next(fewer[going])
        fewer, terms = best_of(minima), 6 * (count - counts[rows])
        p_values = p_value(cost - fewer.cost, terms, cost, problem.dof(count) + terms)
        better = 5 * p_values < FALSE_ALARMS[Reason.SECOND_SOURCE]
        cost[better], counts[rows[better]] = fewer.cost[better], count
        _put(whole, rows[better], best_judged(problem[better], task, [it[better] for it in minima]))


def _put(whole: Examined, rows: Ints, part: Examined) -> None:
    part = part.in_order(np.argsort(-np.linalg.norm(part.moment, axis=2), axis=1))
    for target, values in zip(whole, part, strict=True):
        target[rows, *map(slice, values.shape[1:])] = values  # type: ignore[index]
