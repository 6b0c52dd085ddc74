"""The dipoles of each row and their diagnosis: a compiled fit, and a search where it must."""

from dataclasses import replace

import numpy as np

from solvers.dipole.examine import Examined, Scratch, Task, examine
from solvers.dipole.search import NO_PRIOR, Problem, Rows, Solution, best_of
from solvers.noise.diagnosis import p_value
from solvers.noise.reasons import CLOSE, FALSE_ALARMS, Reason
from twin.numerics.arrays import Bools, Floats
from twin.schema.errors import InputError

UNTOLD = np.empty((0, 3))
_PROMISING = 1e-2  # The p-value at a grid's best place, below which a further dipole is fitted.


def task_of(problem: Problem, noise_known: bool, tolerance: float) -> Task:
    if not 0 < tolerance < 1:
        raise InputError(f"the tolerance must be above 0% and below 100%, got {tolerance:.0%}")
    offsets = problem.offsets + np.zeros(problem.values.shape[1])
    mirror = problem.layout.plane(problem.side)
    return Task(mirror, problem.basis, problem.prior, offsets, noise_known, float(tolerance))


def examined(
    problem: Problem,
    task: Task,
    start: Floats | Solution | None = None,
    told: Floats = UNTOLD,
    out: Examined | None = None,
) -> Examined:
    """From positions (row, dipole, 3) or a minimum; with no `start`, one dipole from anywhere."""
    (rows, channels), patterns = problem.values.shape, len(problem.basis)
    positions = start.positions if isinstance(start, Solution) else start
    count = 1 if positions is None else positions.shape[1]
    out = out or Examined.empty(rows, count, patterns, channels)
    out.position[...] = np.nan if positions is None else positions
    if isinstance(start, Solution):
        out.moment[:] = start.moments
    scratch = Scratch.empty(count, patterns, channels, len(task.prior))
    examine(
        problem.layout.geometry, task, problem.values, problem.weights, told, False, out, scratch
    )
    return out


def judged(
    problem: Problem, task: Task, start: Floats | None = None, out: Examined | None = None
) -> Examined:
    """As `examined`, with a search at every scale for the rows that it does not settle."""
    found = examined(problem, task, start, UNTOLD, out)
    if np.count_nonzero(found.settled) < len(problem):
        rows = ~found.settled
        rest = without_gaps(problem[rows])
        minima = [rest.refine(found.position[rows]), *rest.minima()]
        put(found, rows, best_judged(problem[rows], task, minima))
    return found


@np.errstate(all="ignore")  # Empty rows give NaN, which fails every test that `ok` needs.
def best_judged(given: Problem, task: Task, minima: list[Solution]) -> Examined:
    """The best of the `minima`, tried against the others, one more dipole, and clipping."""
    problem, best = without_gaps(given), best_of(minima)
    first = examined(given, task, best)
    weighted = replace(problem, weights=first.weights, prior=NO_PRIOR)
    free = weighted.refine(first.position, 80 * (len(task.prior) > 0))
    told = np.stack(
        [
            _left_by_one_more(weighted, free, first.misfit, task.tolerance),
            np.nan_to_num(problem.runner_up(best, minima) / best.cost, posinf=np.inf),
            _clipped(weighted, free, first.misfit),
        ],
        axis=1,
    )
    return examined(given, task, best, told)


def put(whole: Examined, rows: Rows, part: Examined) -> None:
    for target, values in zip(whole, part, strict=True):
        target[rows] = values


def without_gaps(problem: Problem) -> Problem:
    """With no weight on what is not a number. Instruments send huge values for "no reading"."""
    usable = np.abs(problem.values) < 1e30
    values, weights = np.where(usable, problem.values, 0.0), problem.weights * usable
    return replace(problem, values=values, weights=weights)


def _left_by_one_more(problem: Problem, fit: Solution, misfit: Floats, tolerance: float) -> Floats:
    """The share of the cost that one more dipole leaves; NaN where none is promising."""
    places, gain = problem.starts(fit, 3)
    promising = p_value(gain, 3, fit.cost, problem.dof(fit.count)) < _PROMISING
    rows = (promising | (misfit > tolerance)) & (misfit > CLOSE) & (problem.dof(fit.count) > 6)
    left = np.full(len(rows), np.nan)
    if rows.any():
        problem, fewer = problem[rows], fit[rows]
        more = best_of(problem.with_one_more(fewer, places[:, rows], 12))
        close = more.cost < 0.5 * fewer.cost
        more[close] = problem[close].refine(more.positions[close], 40)
        left[rows] = more.cost / fewer.cost
    return left


def _clipped(problem: Problem, fit: Solution, misfit: Floats) -> Bools:
    """Equal extremes also come from symmetry or coarse steps, but then they fit."""
    sizes = np.abs(problem.values + problem.offsets) * (problem.weights > 0)
    tied = sizes >= (1 - 1e-12) * sizes.max(axis=1, keepdims=True)
    rows = (tied.sum(axis=1) > 1) & (misfit > CLOSE)
    if rows.any():
        rest = replace(problem[rows], weights=(problem.weights * ~tied)[rows])
        gain = fit.cost[rows] - rest.refine(fit.positions[rows]).cost
        test = gain, tied[rows].sum(axis=1), fit.cost[rows], problem.dof(fit.count)[rows]
        rows[rows] = (rest.dof(fit.count) < 2) | (p_value(*test) < FALSE_ALARMS[Reason.CLIPPED])
    return np.asarray(rows)
