"""The minima of a fit of one body or several, under weights that need no pose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from solvers.methods.fitting.bodies import Bank, Body
from solvers.methods.model.model import Model
from solvers.noise.covariance import Covariance
from solvers.noise.model import Noise
from solvers.optimise.descent import Objective, descend
from solvers.optimise.rows import Rows, joined
from twin.numerics.arrays import Bools, Floats, Ints

_ROUGH = 0.03  # The share of the signal that a unit's errors are, before the pose is known.
_SCALE_SPREAD = 0.02  # Of the factor on a template, which its own strength soon takes over.
STANDS_OUT = 30.0  # The χ² that a body must gain, if it may be missing.
_STEP = 10.0  # Sizes the differences, which metal's solvers need to be not too small.


@dataclass(frozen=True)
class Guesses(Rows):
    x: Floats
    there: Bools
    cost: Floats

    def where_better(self, other: "Guesses", margin: float = 0.0) -> "Guesses":
        better = other.cost < self.cost + margin
        return self.with_rows(better, other[better])


def objective_of(
    signal: Callable[..., Floats],
    bodies: Sequence[Body],
    values: Floats,
    noise: Noise,
    start: Guesses,
    *args: np.ndarray,
) -> tuple[Objective, Ints]:
    """Of the bodies' coordinates, which are given too. `signal` takes x, `there` and `args`."""
    columns = np.concatenate([np.empty(0, np.int64), *(it.columns for it in bodies)])
    mean, deviation = (np.concatenate([[], *(it.prior[k] for it in bodies)]) for k in range(2))
    low, high = (np.concatenate([[], *(it.bounds[k] for it in bodies)]) for k in range(2))
    if bodies:
        mean = np.where(bodies[0].model.fitted.free[columns], start.x[:, columns], mean)

    def model(parameters: Floats, x: Floats, *rest: np.ndarray) -> Floats:
        x = x.copy()
        x[:, columns] = parameters
        return signal(x, *rest)

    given, prior = [start.x, start.there, *args], (mean, deviation)
    objective = Objective.of(
        model, values, noise, args=given, prior=prior, bounds=(low, high), scale=_STEP
    )
    return objective, columns


class Search:
    """For runs whose values have this `covariance` when there is no signal."""

    def __init__(self, model: Model, covariance: Covariance) -> None:
        self._model = model.coarse
        noise = covariance.symmetric_noise()
        self._whiten, self._deviations = noise.whiten, noise.precision(1).ravel() ** -0.5
        self._tables: dict[Bank, Floats] = {}

    def minima(self, values: Floats, bodies: Sequence[Body], tries: int, thorough: bool) -> Guesses:
        """(row, candidate). Bodies are placed one by one, each on what the others leave."""
        first, *others = bodies
        found, many = self._alone(first, values, tries, thorough), np.repeat(values, tries, axis=0)
        if first.is_optional:
            found = found.where_better(self._without(first, many, [first], found), STANDS_OUT)
        if others:  # Tries that end alike would else place the others alike.
            starts = self._alone(first, values, tries, thorough, steps=0)
            found.x[1::2] = starts.x[1::2]
        for count, body in enumerate(others, 2):
            placed = self._placed(body, found, self._rest(many, found, body), thorough)
            placed = self.descended(many, bodies[:count], placed)
            found = placed.where_better(found, STANDS_OUT) if body.is_optional else placed
        candidates = found[np.arange(len(many)).reshape(-1, tries)]
        if not others:
            return candidates
        best = candidates[np.arange(len(values)), candidates.cost.argmin(axis=1)]
        for body in bodies if thorough else []:  # Two bodies may have shared one source.
            left = self._without(body, values, bodies, best)
            placed = self._placed(body, left, self._rest(values, left, body), thorough)
            best = best.where_better(self.descended(values, bodies, placed))
        for body in [it for it in bodies[::-1] if it.is_optional]:
            best = best.where_better(self._without(body, values, bodies, best), STANDS_OUT)
        origins, swapped = self._model.origins, [best]
        for at, one in enumerate(bodies):
            for other in bodies[at + 1 :] if one.name not in self._model.clutter else []:
                if origins[one.name or ""] != origins[other.name or ""]:
                    placed = self._placed(one, best, self._rest(values, best, other), thorough)
                    placed = self._placed(other, placed, self._rest(values, best, one), thorough)
                    placed.there[:] = best.there | one.there
                    swapped.append(self.descended(values, bodies, placed))
        if any(it.is_optional for it in bodies):  # The first tries kept every body.
            candidates = candidates[:, :0]
        return joined([candidates, *(it[:, None] for it in swapped)], axis=1)

    def glance(self, values: Floats, body: Body) -> Guesses:
        """A few steps from the likeliest draw, which tell whether it is worth a search."""
        return self._alone(body, values, 1, thorough=False, steps=3)

    def descended(self, values: Floats, bodies: Sequence[Body], start: Guesses) -> Guesses:
        white, noise = self._weighed(values)
        present = np.isfinite(values)
        objective, columns = objective_of(self._white, bodies, white, noise, start, present)
        x, iterations = start.x.copy(), 10 if len(bodies) == 1 else 25
        x[:, columns], cost, _ = descend(objective, x[:, columns], iterations, least_gain=1e-2)
        return Guesses(x, start.there, cost)

    def _alone(
        self, body: Body, values: Floats, tries: int, thorough: bool, steps: int = 10
    ) -> Guesses:
        """The minima, a row for each try, below the bank's likeliest draws."""
        bank = body.thorough if thorough else body.usual
        if bank not in self._tables:
            self._tables[bank] = self._whiten(bank.signals)
        (white, noise), present = self._weighed(values), np.isfinite(values)
        white = np.nan_to_num(white)
        x, scales = bank.best(self._tables[bank], white, self._level(white), present, tries)
        x, rows = x.reshape(-1, x.shape[2]), np.repeat(np.arange(len(values)), tries)
        there, columns = np.tile(body.there, (len(x), 1)), body.columns

        def scaled(parameters: Floats, x: Floats, there: Bools, present: Bools) -> Floats:
            x = x.copy()
            x[:, columns] = parameters[:, :-1]
            return self._white(x, there, present) * np.exp(parameters[:, -1:])

        mean = np.where(self._model.fitted.free[columns], x[:, columns], body.prior[0])
        prior = np.c_[mean, np.zeros(len(x))], np.r_[body.prior[1], _SCALE_SPREAD]
        args = [x, there, present[rows]]
        bounds = np.r_[body.bounds[0], -np.inf], np.r_[body.bounds[1], np.inf]
        objective = Objective.of(
            scaled, white[rows], noise[rows], args=args, prior=prior, bounds=bounds, scale=_STEP
        )
        ends, cost, _ = descend(
            objective, np.c_[x[:, columns], scales.ravel()], steps, least_gain=1e-2
        )
        x[:, columns] = ends[:, :-1]
        return Guesses(x, there, cost)

    def _placed(self, body: Body, others: Guesses, rest: Floats, thorough: bool) -> Guesses:
        found, x = self._alone(body, rest, 2, thorough), others.x.copy()
        best = 2 * np.arange(len(rest)) + found.cost.reshape(-1, 2).argmin(axis=1)
        x[:, body.columns] = found.x[best][:, body.columns]
        return Guesses(x, others.there | body.there, others.cost)

    def _without(self, body: Body, values: Floats, bodies: Sequence[Body], at: Guesses) -> Guesses:
        return self.descended(values, bodies, Guesses(at.x, at.there & ~body.there, at.cost))

    def _rest(self, values: Floats, found: Guesses, body: Body) -> Floats:
        """What is left for `body` once the others are taken away."""
        return np.asarray(values - self._model.signal(found.x, found.there & ~body.there))

    def _white(self, x: Floats, there: Bools, present: Bools) -> Floats:
        return self._whiten(self._model.signal(x, there) * present)

    def _weighed(self, values: Floats) -> tuple[Floats, Noise]:
        present = np.isfinite(values)
        white = self._whiten(np.where(present, values, 0))
        return white, Noise.independent(np.sqrt(1 + _ROUGH**2 * self._level(white)), present)

    def _level(self, white: Floats) -> Floats:
        """Taken in tesla, or an axis with little noise would leave the others no weight."""
        return np.asarray(self._model.level(white * self._deviations) / self._deviations**2)
