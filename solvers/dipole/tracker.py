"""Following one to eight magnets reading by reading, as they arrive.

An update runs all the tests when the fit worsens, and at least every 25 readings. It searches
afresh when the tests fail or a magnet jumps. A magnet that was out of reach gets its place back.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from solvers.dipole.examine import Examined, Scratch, Task, examine
from solvers.dipole.fit import DipoleFit, Progress, as_fit
from solvers.dipole.inputs import as_rows, pose_problem, strengths_known
from solvers.dipole.judged import UNTOLD, best_judged, put, task_of, without_gaps
from solvers.dipole.kernels import kernel
from solvers.dipole.search import Problem
from solvers.noise.reasons import APART, ROUNDING, TOLERANCE, Reason
from twin.numerics.arrays import Floats
from twin.schema.errors import InputError

RECHECK = 25
_SWERVE = 3.0  # The prior's deviation over the recent misses, so that it never outweighs readings.
_WORSE = 1.3  # The growth of the misfit that calls for the tests,
_FAR_WORSE = 2.0  # and that which calls for a search.


class Tracker:
    """A tracker of one to eight magnets.

    Fits one reading after another, each from where the magnets were heading.

    While they move smoothly and fit as well as they did, that spares the search and most tests.
    The tests run again when the fit worsens, and every `recheck` readings; the search runs when
    they fail or a magnet jumps. So readings that do not follow each other are still found.

    Parameters
    ----------
    magnets
        How many there are, up to 8. Results then have an axis for them, in which each keeps its
        place. Without it there is one, and no such axis.
    moment
        Their strength in A·m², or one for each, if it is known to about 1%.

    The other options are those of `fit_dipole`.
    """

    def __init__(
        self,
        points: ArrayLike,
        *,
        magnets: int | None = None,
        moment: ArrayLike | None = None,
        axes: ArrayLike | None = None,
        background: bool = False,
        noise: ArrayLike | None = None,
        tolerance: float = TOLERANCE,
        side: ArrayLike | None = None,
        recheck: int = RECHECK,
    ) -> None:
        problem, _, self._shape = pose_problem(points, None, axes, background, noise, side)
        problem = replace(problem, prior=strengths_known(problem, magnets, moment))
        self._magnets = () if magnets is None else (magnets,)
        self._follower = Follower(problem, task_of(problem, noise is not None, tolerance), recheck)
        self._layout = problem.layout

    def update(self, readings: ArrayLike) -> DipoleFit:
        """The fit of one more reading of all sensors."""
        values, batch = as_rows(readings, self._shape)
        if batch:
            raise InputError(f"update takes one reading of the shape {self._shape}; see follow")
        return as_fit(self._follower.next(values), self._layout, (), self._shape, self._magnets)

    def follow(self, readings: ArrayLike) -> DipoleFit:
        """`update` with each of several readings in turn."""
        values, batch = as_rows(readings, self._shape)
        found = self._follower.through(values)
        return as_fit(found, self._layout, batch, self._shape, self._magnets)

    def reset(self, guess: ArrayLike | None = None) -> None:
        """Forget the motion so far. Positions (magnet, 3) in `guess` give the magnets' order."""
        if guess is not None and np.shape(guess) != (*self._magnets, 3):
            raise InputError(
                f"guess must have the shape {(*self._magnets, 3)}, got {np.shape(guess)}"
            )
        self._follower.reset(np.nan if guess is None else guess)


class Follower:
    """The magnets that the `task` has a prior for, whose positions there are the prediction."""

    def __init__(self, problem: Problem, task: Task, recheck: int = RECHECK) -> None:
        self._problem, self._task = problem, task._replace(prior=task.prior.copy())
        self._sizes = len(task.prior), len(problem.basis), problem.basis.shape[1]
        self._geometry, self._recheck = problem.layout.geometry, recheck
        self._scratch = Scratch.empty(*self._sizes, len(task.prior))
        self.reset(np.nan)
        if len(task.prior) > 1:  # The import takes many readings' time, and one magnet needs none.
            from scipy.optimize import linear_sum_assignment

            self._assignment = linear_sum_assignment

    def reset(self, guess: ArrayLike) -> None:
        self._motion = np.zeros((self._sizes[0], 5))  # As `_advance` takes it.
        self._task.prior[:, 2:5] = guess
        self._last, self._checked = Examined.empty(1, *self._sizes), math.nan
        self._searched, self._verdict, self._unchecked = math.nan, -1, 0

    def through(self, values: Floats, progress: Progress = None) -> Examined:
        whole = Examined.empty(len(values), *self._sizes)
        for row in range(len(values)):
            put(whole, slice(row, row + 1), self.next(values[row : row + 1]))
            if progress:
                progress(row + 1, len(values))
        return whole

    def next(self, values: Floats) -> Examined:
        prior = self._task.prior
        self._unchecked += 1
        if self._verdict == Reason.OK and self._unchecked < self._recheck:
            found = self._from_prediction(values, follow=True)
            fits = not found.code[0] and found.misfit[0] < _WORSE * self._checked + ROUNDING
            if fits and _advance(found.position, found.covariance, prior, self._motion):
                self._last = found
                return found
        prior[:, 5] = 0
        if not math.isnan(prior[0, 2]):
            found = self._from_prediction(values, follow=False)
            # A lasting fault is not searched for again at every reading.
            due = self._verdict != Reason.OK and self._unchecked >= self._recheck
            fits = found.misfit[0] < _FAR_WORSE * self._searched + ROUNDING
            fine = found.code[0] == Reason.OK
            same = fits and self._verdict >= 0 and fine == (self._verdict == Reason.OK)
            if same and fine and _advance(found.position, found.covariance, prior, self._motion):
                self._unchecked = 0
                return self._kept(found)
            near = max(len(prior) - 1, min(len(prior), 2))  # A lost one may be anywhere.
            if same and not (fine or due) and (self._steps(found) < 1).sum() >= near:
                return self._moved(self._named(found))
        if not (len(prior) == 1 and not math.isnan(prior[0, 2]) and found.settled[0]):
            found = self._named(self._search(values))
        self._searched, self._verdict, self._unchecked = found.misfit[0], int(found.code[0]), 0
        return self._moved(found)

    def _from_prediction(self, values: Floats, follow: bool) -> Examined:
        earlier: list[Any] = [array.copy() for array in self._last[1:]]
        found = Examined(self._task.prior[None, :, 2:5].copy(), *earlier)
        given = self._geometry, self._task, values, self._problem.weights
        examine(*given, UNTOLD, follow, found, self._scratch)
        return found

    @np.errstate(all="ignore")
    def _search(self, values: Floats) -> Examined:
        """Look for a lost magnet beside the others first, and then for all of them afresh."""
        prior = np.nan_to_num(self._task.prior)
        given, task = replace(self._problem, values=values), self._task._replace(prior=prior)
        problem, minima = replace(without_gaps(given), prior=prior), []
        if np.isfinite(self._task.prior).all():
            minima = [problem.refine(prior[None, :, 2:5])]
            if len(prior) > 2:
                found = best_judged(given, task, minima := problem.reseated(minima))
                if found.code[0] == Reason.OK and found.misfit[0] < _WORSE * self._searched:
                    return found
        return best_judged(given, task, [*minima, *problem.search(len(prior))])

    def _named(self, found: Examined) -> Examined:
        """Magnets of one strength in the order that moves and turns them least."""
        prior = self._task.prior
        if len(prior) == 1 or not np.isfinite([prior[:, 2:5], found.position[0]]).all():
            return found
        reach = APART * self._problem.layout.distance(prior[:, 2:5]).min()
        steps = np.linalg.norm(prior[:, None, 2:5] - found.position, axis=2)
        before, after = (_directions(it.moment[0]) for it in (self._last, found))
        # The logarithm keeps one that was lost, and may be anywhere, from displacing the others.
        costs = np.log1p((steps / reach) ** 2) - before @ after.T
        order = self._assignment(costs + 1e3 * (prior[:, :1] != prior[:, 0]))[1]
        return found.in_order(order[None])

    @np.errstate(all="ignore")
    def _steps(self, found: Examined) -> Floats:
        """How far each magnet is from its prediction, over the most that counts as smooth."""
        misses = np.linalg.norm(found.position[0] - self._task.prior[:, 2:5], axis=1)
        return np.asarray(misses / (self._motion[:, 4] + 1e-300))

    def _moved(self, found: Examined) -> Examined:
        """Take up a result that may lie anywhere."""
        prior, code = self._task.prior, found.code[0]
        if not np.isfinite(found.position).all():
            return found
        if not _advance(found.position, found.covariance, prior, self._motion):
            # A result that is not ok says nothing of where a magnet went that it puts far away.
            taken = ~(self._steps(found) > 1 / APART) | (code == Reason.OK)
            prior[taken, 2:5], prior[:, 5], self._motion[:] = found.position[0, taken], 0, 0
        return self._kept(found)

    def _kept(self, found: Examined) -> Examined:
        self._motion[:, 4] = APART * self._problem.layout.distance(self._task.prior[:, 2:5])
        self._last, self._checked = found, found.misfit[0]
        return found


def _directions(moments: Floats) -> Floats:
    return np.asarray(moments / (np.linalg.norm(moments, axis=1, keepdims=True) + 1e-300))


@kernel
def _advance(position: Floats, covariance: Floats, prior: Floats, motion: Floats) -> bool:
    """If each magnet's `position` is near where the `prior` has it, move that on by one reading.

    A row of `motion` is a velocity, the recent mean square of the misses, and the largest miss.
    """
    for k in range(len(prior)):
        square = 0.0
        for i in range(3):
            square += (position[0, k, i] - prior[k, 2 + i]) ** 2
        if not square < motion[k, 4] ** 2:
            return False
    for k in range(len(prior)):
        square = 0.0
        for i in range(3):
            miss = position[0, k, i] - prior[k, 2 + i]
            motion[k, i] += miss / 2
            prior[k, 2 + i] += miss + motion[k, i]
            # With its own variance, a magnet that the readings lose cannot seem to stand still.
            square += (miss**2 + covariance[0, 6 * k + i, 6 * k + i]) / 3
        motion[k, 3] = max(square, 0.9 * motion[k, 3] + 0.1 * square)
        prior[k, 5] = 1 / (_SWERVE * math.sqrt(motion[k, 3]) + 1e-6 * motion[k, 4])
    return True
