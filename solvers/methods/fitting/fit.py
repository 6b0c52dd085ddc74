"""The fit under the errors that a unit has at each pose, and its diagnosis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from solvers.methods.fitting.bodies import Body
from solvers.methods.fitting.rivals import Rivals
from solvers.methods.fitting.search import STANDS_OUT, Guesses, objective_of
from solvers.methods.model.asked import Asked
from solvers.methods.model.errors import Errors
from solvers.noise.covariance import Covariance
from solvers.noise.diagnosis import Linearised, diagnose, level_dof_of
from solvers.noise.model import TWIN
from solvers.noise.reasons import APART, Reason
from solvers.optimise.descent import Objective, descend
from solvers.optimise.rows import Rows, in_blocks, joined
from twin.numerics.arrays import Bools, Floats, Ints

_CLUTTER_TRIES, _MOST_CONTENDERS = 4, 4
_LOOSE = 0.1  # Of its prior's deviation. A coordinate known better may be taken as linear.
_NO_GAIN = 0.05  # A difference in χ².
_OUTSIDE = 4.0  # The standard deviations past which another minimum is another answer.
_FAR_OUTSIDE = 30.0  # Past these, it is one however near it lies.
_NUMBERS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Fit(Rows):
    x: Floats
    there: Bools
    covariance: Floats
    """Of x."""
    evidence: Floats
    """The logarithm of the readings' likelihood, averaged over the prior by Laplace's method."""
    code: Ints
    sensor: Ints
    refutes: Bools
    """A number that the bench fixes is clearly not what it says."""

    @property
    def explained(self) -> Bools:
        """The model accounts for the readings, though they may not tell much."""
        return np.isin(self.code, [Reason.OK, Reason.NO_SOURCE, Reason.AMBIGUOUS, Reason.LOOSE])


class Fitter:
    """For runs whose values have the covariance `noise` when there is no signal."""

    def __init__(
        self, asked: Asked, errors: Errors, rivals: Rivals, noise: Covariance, empty: Floats | None
    ) -> None:
        """`empty` holds such runs of many units, unless the noise is that of one."""
        self.model, self.asked, self.errors, self.rivals = asked.model, asked, errors, rivals
        self.noise, self._quiet = noise, noise.noise()
        self._level_dof = (
            TWIN if empty is None else level_dof_of(self._quiet.whiten(empty), asked.shape)
        )

    def fitted(self, values: Floats, bodies: Sequence[Body], found: Guesses, least: Floats) -> Fit:
        """From each row's best of `found` (row, candidate), unless it is far above the `least`."""
        rows, size = len(values), found.x.shape[2]
        best, unknown = (
            found[np.arange(rows), found.cost.argmin(axis=1)],
            np.zeros((rows, size, size)),
        )
        verdict = (np.full(rows, it) for it in (-np.inf, Reason.EXCESS.value, -1, False))
        fit = Fit(best.x, best.there, unknown, *verdict)
        if not len(close := np.flatnonzero(~(best.cost > close_to(least)))):
            return fit
        width = max(values.shape[1] // self.model.blocks, self.rivals.size)
        width *= 1 + _CLUTTER_TRIES * len(self.model.clutter)
        blocks = in_blocks(close, _NUMBERS_AT_ONCE // (values.shape[1] * width))
        parts = [self._polished(values[it], bodies, found[it]) for it in blocks]
        return fit.with_rows(close, joined(parts))

    def objective(
        self, values: Floats, bodies: Sequence[Body], start: Guesses
    ) -> tuple[Objective, Ints]:
        """`objective_of` under the errors that the bench has at `start`."""
        given = self.model.given(start.x, start.there)
        covariance = self.errors.covariance(given, self.model.signal_of(given)) + self.noise
        noise = covariance.noise(np.isfinite(values))
        return objective_of(self.model.signal, bodies, values, noise, start)

    def _polished(self, values: Floats, bodies: Sequence[Body], found: Guesses) -> Fit:
        tried = np.nonzero(self._contenders(found))
        start = found[tried]
        objective, columns = self.objective(values[tried[0]], bodies, start)
        x, cost = start.x.copy(), np.zeros(len(start.x))
        if bodies:
            least_gain = max(_NO_GAIN / values.shape[1], 1e-3)
            x[:, columns], cost, _ = descend(objective, x[:, columns], 20, least_gain)
        ends = Guesses(x, start.there, cost + objective.noise.log_determinant)
        best, other = self._best_and_runner_up(ends, tried[0])
        if self.model.clutter:
            return self._with_clutter_moved(values, bodies, ends[best], ends[other])
        return self._judged(values, objective[best], columns, ends[best], ends[other])

    def _with_clutter_moved(
        self, values: Floats, bodies: Sequence[Body], best: Guesses, other: Guesses
    ) -> Fit:
        """The best fit once each body of clutter has been tried elsewhere, under the true errors.

        The search's rough weights hide faint clutter in the target's signal. So it often leaves
        that in a false minimum, which moves the target by many deviations.
        """
        model, rows, starts = self.model, np.arange(len(values)), [best, other]
        objective, columns = self.objective(values, bodies, best)
        for body in [it for it in bodies if it.name in model.clutter]:
            without = replace(objective, args=(best.x, best.there & ~body.there))
            places = body.usual.beside(without.linearised(best.x[:, columns]), _CLUTTER_TRIES)
            own = np.isin(np.arange(best.x.shape[1]), body.columns)
            starts += [
                Guesses(np.where(own, it, best.x), best.there | body.there, best.cost)
                for it in places.swapaxes(0, 1)
            ]
        start, each = joined(starts), np.tile(rows, len(starts))
        noise = objective.noise[each]
        objective, _ = objective_of(model.signal, bodies, values[each], noise, start)
        x = start.x.copy()
        x[:, columns], cost, _ = descend(objective, x[:, columns], 30, least_gain=1e-4)
        cost -= np.square((x - start.x)[:, columns] * model.fitted.free[columns]).sum(axis=1)
        cost += STANDS_OUT * sum(start.there @ (1 * it.there) for it in bodies if it.is_optional)
        ends = Guesses(x, start.there, cost)
        first, second = self._best_and_runner_up(ends, each)
        return self._judged(values, objective[first], columns, ends[first], ends[second])

    def _best_and_runner_up(self, minima: Guesses, row: Ints) -> tuple[Ints, Ints]:
        """Of each `row`'s minima, the best, and the one that adds most to the answer's variance.

        The second lowest will not do. It may be the best over again, and hide a mirror image.
        """
        firsts = np.unique(np.sort(row), return_index=True)[1]
        best = np.lexsort([minima.cost, row])[firsts]
        if len(best) == len(row):
            return best, best
        items, leader = self.asked.items(minima.x, minima.there), best[row]
        gaps = self.asked.distances(items[leader], items) / self.asked.reach(items[leader])
        added = 2 * np.log(np.nan_to_num(gaps).max(axis=1)) - minima.cost / 2
        return best, np.lexsort([minima.cost, -added, row])[firsts]

    def _judged(
        self, values: Floats, objective: Objective, columns: Ints, best: Guesses, other: Guesses
    ) -> Fit:
        """`other` is each row's best minimum elsewhere, or else the same."""
        model, asked, x, there = self.model, self.asked, best.x, best.there
        mean = np.where(model.fitted.free[columns], x[:, columns], objective.mean)
        objective = replace(objective, mean=mean)  # No turn strains a prior that allows any.
        given = model.given(x, there)
        signal = model.signal_of(given)
        fit = (
            objective.linearised(x[:, columns], objective.noise.whiten(signal))
            if len(columns)
            else Linearised.of(values, None, objective.noise)
        )
        jacobian, both = asked.jacobian(x, there)[..., columns], joined([best, other])
        items, others = np.split(asked.items(both.x, both.there), 2)
        spread = np.nan_to_num(jacobian @ fit.inverse[:, None] @ jacobian.mT)
        errors, reach = np.sqrt(np.einsum("rtii->rt", spread)), asked.reach(items)
        looseness = np.where(np.isnan(reach), 0, errors / reach)
        gaps, lead = asked.distances(items, others), other.cost - best.cost
        apart = (gaps > np.fmin(APART * reach, _FAR_OUTSIDE * errors)).any(axis=1)
        placed = not model.question.classes
        rivalled = apart & (gaps > _OUTSIDE * errors).any(axis=1) & placed
        rivalled &= asked.beyond(items, errors) | ~asked.beyond(others, _OUTSIDE * errors)
        sought = placed and model.question.sources and not model.nominal_question.counted
        contradicts, wholly, refutes = self.rivals.contradict_the_bench(fit, given, signal)
        verdict = diagnose(
            fit,
            shape=asked.shape,
            level_dof=self._level_dof,
            null_cost=Linearised.of(values, None, self._quiet).cost if sought else None,
            runner_up=np.where(rivalled, lead, np.inf),
            looseness=looseness.max(axis=1) if placed else None,
            rivals=self.rivals.patterns,
            flags={Reason.PRIOR: contradicts},
        )
        covariance = np.zeros((len(x), x.shape[1], x.shape[1]))
        if placed:
            loosest = np.arange(len(x)), looseness.argmax(axis=1)
            longest = np.linalg.eigh(spread[loosest])[1][..., -1]
            along = np.nan_to_num(longest[:, None] @ jacobian[loosest])[:, 0]
            bends = _bends(objective, fit, x[:, columns], along, ~model.fitted.free[columns])
            # A minimum close by is the same answer, and widens it by its share of the likelihood.
            # The way there may be far longer than the gap, if it swaps targets or makes a turn.
            way = np.nan_to_num(other.x - x)[:, None, columns]
            length = np.linalg.norm(np.nan_to_num(jacobian) @ way[..., None], axis=(2, 3)).max(
                axis=1
            )
            shorter = np.fmin(np.nan_to_num(gaps).max(axis=1) / length, 1)
            near = np.where(~apart & (lead >= 0), shorter * np.sqrt(expit(-lead / 2)), 0)
            background = self.rivals.shift_by_background(fit)[:, None]
            shifts = np.hstack([bends, background, near[:, None, None] * way])
            covariance[:, columns[:, None], columns] = fit.inverse + shifts.mT @ shifts
        relative = fit.normal / fit.stiffness[:, None] / fit.stiffness[..., None]
        volume = fit.noise.log_determinant + np.linalg.slogdet(relative)[1]
        evidence = np.nan_to_num(-(fit.cost + volume) / 2, nan=-np.inf)
        covariance *= verdict.variance[:, None, None]
        code = np.where(wholly, Reason.PRIOR, verdict.code)
        sensor = np.where(wholly, -1, verdict.sensor)
        return Fit(x, there, covariance, evidence, code, sensor, refutes)

    def _contenders(self, found: Guesses) -> Bools:
        """Each row's best candidate, and the next with other answers, as long as they come close.

        The search's rough weights cannot rank those, such as the periods of a multi-pole strip.
        """
        asked, (rows, count) = self.asked, found.cost.shape
        flat = found[np.unravel_index(np.arange(rows * count), (rows, count))]
        answers = asked.items(flat.x, flat.there)
        left = found.cost < close_to(found.cost.min(axis=1, keepdims=True))
        chosen, going = np.zeros((rows, count), bool), np.arange(rows)
        for _ in range(_MOST_CONTENDERS):
            first = np.where(left, found.cost, np.inf)[going].argmin(axis=1)
            chosen[going, first] = True
            leading = answers[np.repeat(count * going + first, count)]
            each = answers[(count * going[:, None] + np.arange(count)).ravel()]
            elsewhere = asked.distances(leading, each) > APART / 4 * asked.reach(leading)
            left[going] &= elsewhere.any(axis=1).reshape(-1, count)
            if not len(going := np.flatnonzero(left.any(axis=1))):
                break
        return chosen


def close_to(cost: Floats) -> Floats:
    """The highest of a search's costs that may yet beat these, under the true errors."""
    return 3 * cost + 30


def _bends(
    objective: Objective, fit: Linearised, at: Floats, first: Floats, bounded: Bools
) -> Floats:
    """Shifts (row, k, parameter) whose squares add up to the error of taking the model as linear.

    Each comes from how far the valley of χ² has curved away at one deviation: along the quantity
    with the gradient `first`, then along each `bounded` coordinate that the readings hardly fix.
    Such a one may act by its square alone, as a ring magnet's distance from its sensors' axis does.
    """
    left, steps = fit.inverse, []
    loose = bounded & (np.einsum("rii->ri", left) > _LOOSE**2).any(axis=0)
    for index, gradient in enumerate([first, *np.eye(at.shape[1])[loose]]):
        step = (left @ gradient[..., None])[..., 0]
        size = np.sqrt(np.vecdot(step, gradient))[:, None]
        steps.append(np.where(size > _LOOSE * (index > 0), step / size, 0))
        left = left - steps[-1][:, None] * steps[-1][..., None]
    moved = np.clip(at + np.array(steps), objective.low, objective.high).swapaxes(0, 1)
    rows, taken = np.nonzero((moved != at[:, None]).any(axis=2))
    missed = (at[:, None] - moved) @ fit.jacobian
    if len(rows):
        predicted = (objective.values - fit.residual)[rows]
        missed[rows, taken] += objective[rows].predict(moved[rows, taken]) - predicted
    shifts = np.nan_to_num(missed) @ fit.jacobian.mT @ fit.inverse
    # Each grows as the square of a normal number, which has the mean 1 and the variance 2.
    return np.hstack([2**0.5 * shifts, shifts.sum(axis=1, keepdims=True)])
