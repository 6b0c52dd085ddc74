"""The fit under the errors that a unit has at each pose, and its diagnosis."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from solvers.methods.fitting.bodies import Body
from solvers.methods.fitting.rivals import Rivals
from solvers.methods.fitting.search import STANDS_OUT, Guesses, Search, objective_of
from solvers.methods.model.asked import Asked
from solvers.methods.model.errors import Errors
from solvers.noise.covariance import Covariance
from solvers.noise.diagnosis import Linearised, diagnose, level_dof_of
from solvers.noise.model import TWIN
from solvers.noise.reasons import APART, Reason
from solvers.optimise.descent import Objective, descend
from solvers.optimise.rows import Rows, in_blocks, joined
from twin.numerics.arrays import Bools, Floats, Ints

_AMPLE = 16  # With this many values more than unknowns, a false minimum cannot fit.
_FEW_TRIES, _SEVERAL_TRIES, _MANY_TRIES = 2, 6, 12
_CLUTTER_TRIES = 4
_LOOSE = 0.1  # Of its prior's deviation. A coordinate known better may be taken as linear.
_NO_GAIN, _FAR_BETTER = 0.05, 100.0  # Differences in χ².
_OUTSIDE = 4.0  # The standard deviations past which another minimum is another answer.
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
        self.search = Search(asked.model, noise)

    @np.errstate(all="ignore")  # A trial step may leave the model's range, and is then refused.
    def fits(
        self,
        values: Floats,
        sets: Sequence[Sequence[Body]],
        hints: Sequence[Guesses | None],
        search: bool,
    ) -> list[Fit]:
        """Of each set of bodies. A hint with a finite cost is tried beside what a search finds.

        Only rows that no set explains get the thorough search. With no `search`, also the usual.
        """
        fits = self._round(values, sets, hints, thorough=False, search=search)
        for thorough in [True] if search else [False, True]:
            lost = ~np.any([it.explained for it in fits], axis=0) & np.isfinite(values).any(axis=1)
            if len(rows := np.flatnonzero(lost)):
                second = self._round(values[rows], sets, [None] * len(sets), thorough, search=True)
                fits = [_improved(it, rows, again) for it, again in zip(fits, second, strict=True)]
        return fits

    def _round(
        self,
        values: Floats,
        sets: Sequence[Sequence[Body]],
        hints: Sequence[Guesses | None],
        thorough: bool,
        search: bool,
    ) -> list[Fit]:
        # Where nothing tells the drive's phase, the readings may have either sign.
        model, rows, rounds = self.model, np.arange(len(values)), []
        for sign in [1.0] if model.observer.knows_sign or model.magnitudes else [1.0, -1.0]:
            found = self._shortlisted(sign * values, sets, hints, thorough, search)
            least = np.min(
                [it.cost.min(axis=1) for it, own in zip(found, sets, strict=True) if own], axis=0
            )
            rounds.append(
                [self._fitted(sign * values, *it, least) for it in zip(sets, found, strict=True)]
            )
        return [
            joined(fits)[rows + len(rows) * np.argmax([it.evidence for it in fits], axis=0)]
            for fits in zip(*rounds, strict=True)
        ]

    def _shortlisted(
        self,
        values: Floats,
        sets: Sequence[Sequence[Body]],
        hints: Sequence[Guesses | None],
        thorough: bool,
        search: bool,
    ) -> list[Guesses]:
        """Each set's candidates. A lone body that fits far worse than another gets a glance."""
        lone = {at: it[0] for at, it in enumerate(sets) if len(it) == 1}
        glances = {at: self.search.glance(values, it) for at, it in lone.items() if len(lone) > 1}
        limit = _close(np.min([it.cost for it in glances.values()] or [np.zeros(1)], axis=0))
        limit, found = _close(limit) if thorough else limit, []
        for at, (bodies, hint) in enumerate(zip(sets, hints, strict=True)):
            rows = np.arange(len(values))
            close = np.flatnonzero(~(glances[at].cost > limit)) if at in glances else rows
            parts = (
                [self._candidates(values[close], bodies, hint and hint[close], thorough, search)]
                if len(close)
                else []
            )
            if len(close) < len(rows):
                parts.append(
                    glances[at][np.tile(rows[:, None], parts[0].cost.shape[1] if parts else 1)]
                )
                rows += len(close)
                rows[close] = np.arange(len(close))
            found.append(joined(parts)[rows])
        return found

    def _candidates(
        self,
        values: Floats,
        bodies: Sequence[Body],
        hints: Guesses | None,
        thorough: bool,
        search: bool,
    ) -> Guesses:
        model, shape = self.model, (len(values), 1)
        if not bodies:
            there = np.zeros((*shape, len(model.bodies)), bool)
            return Guesses(np.zeros((*shape, len(model.fitted))), there, np.zeros(shape))
        if hints is not None and not search:
            return replace(hints, cost=np.zeros(len(values)))[:, None]
        size = sum(len(it.columns) for it in bodies)
        mirrored = model.has_mirror and not model.question.classes
        tries = (
            min(_MANY_TRIES, 3 * size)
            if values.shape[1] - size < _AMPLE or mirrored
            else _FEW_TRIES
        )
        tries = max(tries, _SEVERAL_TRIES * (len(bodies) > 1))
        found = self.search.minima(
            values, bodies, tries + thorough * _MANY_TRIES // len(bodies), thorough
        )
        if hints is None:
            return found
        ends = self.search.descended(values, bodies, hints)
        return joined([found, replace(ends, cost=ends.cost + hints.cost)[:, None]], axis=1)

    def _fitted(self, values: Floats, bodies: Sequence[Body], found: Guesses, least: Floats) -> Fit:
        """From each row's best of `found` (row, candidate), unless other bodies fit far better."""
        rows, first = np.arange(len(values)), found.cost.argmin(axis=1)
        best, size = found[rows, first], found.x.shape[2]
        none, excess = np.full(len(rows), -np.inf), np.full(len(rows), Reason.EXCESS.value)
        unknown = np.zeros((len(rows), size, size))
        parts = [Fit(best.x, best.there, unknown, none, excess, 0 * excess - 1, excess < 0)]
        close = np.flatnonzero(~(best.cost > _close(least)))
        width = max(values.shape[1] // self.model.blocks, self.rivals.size)
        many = _NUMBERS_AT_ONCE // (values.shape[1] * width)
        many //= 1 + _CLUTTER_TRIES * len(self.model.clutter)
        parts += [
            self._polished(values[it], bodies, found[it])
            for it in in_blocks(close, many)
            if len(it)
        ]
        rows[close] = len(rows) + np.arange(len(close))
        return joined(parts)[rows]

    def objective(
        self, values: Floats, bodies: Sequence[Body], start: Guesses
    ) -> tuple[Objective, Ints]:
        """`objective_of` under the errors that the bench has at `start`."""
        given = self.model.given(start.x, start.there)
        covariance = self.errors.covariance(given, self.model.signal_of(given)) + self.noise
        noise = covariance.noise(np.isfinite(values))
        return objective_of(self.model.signal, bodies, values, noise, start)

    def _polished(self, values: Floats, bodies: Sequence[Body], found: Guesses) -> Fit:
        rows, first = np.arange(len(values)), found.cost.argmin(axis=1)
        second, contested = self._contested(found, first)
        tried = np.r_[rows, contested], np.r_[first, second[contested]]
        start = found[tried]
        objective, columns = self.objective(values[tried[0]], bodies, start)
        x, cost = start.x.copy(), np.zeros(len(start.x))
        if bodies:
            least_gain = max(_NO_GAIN / values.shape[1], 1e-3)
            x[:, columns], cost, _ = descend(objective, x[:, columns], 20, least_gain)
        ends, other = Guesses(x, start.there, cost + objective.noise.log_determinant), rows.copy()
        other[contested] = len(rows) + np.arange(len(contested))
        best, other = np.where(ends.cost[other] < ends.cost[rows], [other, rows], [rows, other])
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
        model, asked, rows, starts = self.model, self.asked, np.arange(len(values)), [best, other]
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
        objective = objective_of(model.signal, bodies, values[each], objective.noise[each], start)[
            0
        ]
        x = start.x.copy()
        x[:, columns], cost, _ = descend(objective, x[:, columns], 30, least_gain=1e-4)
        cost -= np.square((x - start.x)[:, columns] * model.fitted.free[columns]).sum(axis=1)
        cost += STANDS_OUT * sum(start.there @ (1 * it.there) for it in bodies if it.is_optional)
        ends, items = Guesses(x, start.there, cost), asked.items(x, start.there)
        first = rows + len(rows) * cost.reshape(len(starts), -1).argmin(axis=0)
        # The runner-up is the minimum that adds most to the answer's variance.
        gaps = np.nan_to_num(asked.distances(items[first[each]], items)).max(axis=1)
        added = np.nan_to_num(gaps**2 * np.exp((cost[first[each]] - cost) / 2))
        second = rows + len(rows) * added.reshape(len(starts), -1).argmax(axis=0)
        return self._judged(values, objective[first], columns, ends[first], ends[second])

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
        apart = (gaps > APART * reach).any(axis=1)
        placed = not model.question.classes
        rivalled = apart & (gaps > _OUTSIDE * errors).any(axis=1) & placed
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
            share = np.where(apart | ~(lead >= 0), 0, expit(-lead / 2))
            near = np.sqrt(share)[:, None] * np.nan_to_num(other.x - x)[:, columns]
            shifts = np.hstack(
                [bends, self.rivals.shift_by_background(fit)[:, None], near[:, None]]
            )
            covariance[:, columns[:, None], columns] = fit.inverse + shifts.mT @ shifts
        relative = fit.normal / fit.stiffness[:, None] / fit.stiffness[..., None]
        volume = fit.noise.log_determinant + np.linalg.slogdet(relative)[1]
        evidence = np.nan_to_num(-(fit.cost + volume) / 2, nan=-np.inf)
        covariance *= verdict.variance[:, None, None]
        code, sensor = np.where(wholly, [[Reason.PRIOR], [-1]], [verdict.code, verdict.sensor])
        return Fit(x, there, covariance, evidence, code, sensor, refutes)

    def _contested(self, found: Guesses, first: Ints) -> tuple[Ints, Ints]:
        """Each row's best candidate with another answer, and the rows where that comes close."""
        asked, (rows, count) = self.asked, found.cost.shape
        flat = found[np.unravel_index(np.arange(rows * count), (rows, count))]
        answers = asked.items(flat.x, flat.there)
        leading = answers[np.repeat(count * np.arange(rows) + first, count)]
        elsewhere = (asked.distances(leading, answers) > APART / 4 * asked.reach(leading)).any(
            axis=1
        )
        others = np.where(elsewhere.reshape(rows, count), found.cost, np.inf)
        return others.argmin(axis=1), np.flatnonzero(
            others.min(axis=1) < _close(found.cost.min(axis=1))
        )


def _close(cost: Floats) -> Floats:
    """The highest of a search's costs that may yet beat these, under the true errors."""
    return 3 * cost + 30


def _improved(fit: Fit, rows: Ints, again: Fit) -> Fit:
    better = again.explained | ~(2 * again.evidence < 2 * fit.evidence[rows] + _FAR_BETTER)
    order = np.arange(len(fit.code))
    order[rows[better]] = len(order) + np.flatnonzero(better)
    return joined([fit, again])[order]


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
