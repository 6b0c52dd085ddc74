"""`Body`: unknowns that are searched for together, their prior, and a template bank of them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.spatial import KDTree

from solvers.methods.model.asked import Asked
from solvers.methods.model.model import Model
from solvers.noise.diagnosis import Linearised
from solvers.noise.model import Noise
from solvers.optimise.descent import Objective, descend
from solvers.optimise.rows import in_blocks
from twin.numerics.arrays import Bools, Floats, Ints

_HALVINGS = 7  # Each of 2 ** this many clusters of like draws offers one start, so starts differ.
_FEWEST_DRAWS, _MOST_DRAWS, _BANK_VALUES = 512, 8192, 8e6
_SCORED_DRAWS = 1024  # Each has to be whitened for each run.
_MISMATCH = 0.2  # The share by which even the nearest draw's signal is off.
_COSTS_AT_ONCE = 200_000
_UNTOLD = 10  # How much wider than its stand-in the prior of a withheld field is.
_MARGIN = 0.1  # Of the range of its draws: how much nearer the coils metal may be than those.
_NEARER = 0.9  # A side faces the coils if the draws' gap shrinks to this share there.


@dataclass(frozen=True, eq=False)
class Body:
    """A source with the frame that only it rides, or else all that is fitted."""

    asked: Asked
    name: str | None
    columns: Ints
    """Its own among the model's fitted coordinates."""
    of_class: int = 0
    """The value of the question's `by` that it is held to, counted from 1."""

    @classmethod
    def of(cls, asked: Asked, name: str | None, of_class: int = 0, first: bool = True) -> Self:
        """The `first` body of a fit also has the coordinates that belong to none."""
        return cls(asked, name, np.flatnonzero(asked.model.columns_of(name, first)), of_class)

    @property
    def model(self) -> Model:
        return self.asked.model

    @property
    def there(self) -> Bools:
        return np.array([it == self.name for it in self.model.bodies], bool)

    @cached_property
    def is_optional(self) -> bool:
        """Whether it may be missing, while others are there."""
        if self.name not in self.model.clutter and not self.model.nominal_question.counted:
            return False
        return not self.model.prior(256, []).sources[self.name or ""].is_present.all()

    @cached_property
    def prior(self) -> tuple[Floats, Floats]:
        """The mean and deviation of its coordinates."""
        if self.of_class:
            draws = self.draws(_FEWEST_DRAWS)[:, self.columns]
            by = f"sources.{self.name}.{self.model.nominal_question.by}"
            own = self.model.fitted.under([by])[self.columns]
            return own * draws.mean(axis=0), np.where(own, np.maximum(draws.std(axis=0), 1e-6), 1)
        untold = self.model.fitted.under(["ambient.field"] if self.model.bench.withheld else [])
        return np.zeros(len(self.columns)), np.where(untold, _UNTOLD, 1.0)[self.columns]

    @cached_property
    def bounds(self) -> tuple[Floats, Floats]:
        """Of its coordinates. They keep metal out of the coils, where one trial can take minutes.

        Only a side of its region that faces the sensors is closed.
        """
        model, bounds = self.model, np.outer([-np.inf, np.inf], np.ones(len(self.columns)))
        if self.name and model.bench.lock_ins and model.bench.sources[self.name].source.induced:
            x = self.draws(_FEWEST_DRAWS)
            usual, margins = self._usual_gap(x), _MARGIN * np.ptp(x, axis=0)
            sides = np.array([x.min(axis=0) - margins, x.max(axis=0) + margins])
            for side, at in np.ndindex(bounds.shape):
                moved, column = x.copy(), self.columns[at]
                moved[:, column] = sides[side, column]
                if self._usual_gap(moved) < _NEARER * usual:
                    bounds[side, at] = sides[side, column]
        return bounds[0], bounds[1]

    def _usual_gap(self, x: Floats) -> float:
        places = self.model.items(self.model.given(x, self.there[None]))
        return float(np.median(self.model.gap(places[:, self.there.argmax()])))

    def draws(self, count: int) -> Floats:
        """Of all the model's coordinates; those of other bodies are 0."""
        many = 2 * len(self.model.nominal_question.classes) if self.of_class else 1
        x, classes = self.model.classified(many * count)[:2]
        x = x[classes == self.of_class] if self.of_class else x
        return np.resize(x, (count, x.shape[1])) * np.isin(np.arange(x.shape[1]), self.columns)

    @cached_property
    def usual(self) -> "Bank":
        return Bank(self, self.draws(self._count))

    @cached_property
    def thorough(self) -> "Bank":
        """For runs that the usual search fails. Half of it lies far from where the bench says."""
        if self.model.bench.lock_ins:  # Such draws come close to a coil, where fields are slow.
            return self.usual
        x = self.draws(self._count * (4 if self._count > _FEWEST_DRAWS else 2))
        places = [key.endswith((".position", ".along")) for key in self.model.fitted.keys]
        x[::2, places] *= np.geomspace(1, 8, len(x) // 2)[:, None]
        return Bank(self, x)

    @property
    def _count(self) -> int:
        observer = self.model.observer
        work = len(observer.commands) * sum(it.width for it in observer.arrays.values())
        count = min(_BANK_VALUES / work, 64 * 4.0 ** len(self.columns), _MOST_DRAWS)
        return int(2 ** np.round(np.log2(max(count, _FEWEST_DRAWS))))

    def traits(self, x: Floats) -> Floats:
        """Its position and axis, or the numbers, each in about its own spread."""
        model, given = self.model, self.model.given(x, self.there[None])
        if not model.question.targets:
            return self.as_traits(model.items(given)[..., 0])
        return self.as_traits(model.poses(given)[:, self.there.argmax() if self.name else 0, :2])

    def as_traits(self, answers: Floats) -> Floats:
        """From positions and axes (row, 2, 3), or numbers (row, number)."""
        if self.model.question.targets:
            return np.hstack([answers[:, 0] / self.model.standoff, answers[:, 1] / 2])
        angles = 2 * np.pi * answers / self.asked.periods
        first = np.where(np.isnan(angles), answers / self.asked.spreads, np.cos(angles))
        return np.hstack([first, np.nan_to_num(np.sin(angles))])

    def matched(self, traits: Floats) -> Floats:
        """Coordinates with about these traits. A column of NaN is left open."""
        known, bank, columns = np.isfinite(traits).all(axis=0), self.usual, self.columns
        x = bank.x[KDTree(bank.traits[:, known]).query(traits[:, known])[1]]

        def own(parameters: Floats, x: Floats) -> Floats:
            x = x.copy()
            x[:, columns] = parameters
            return self.traits(x)[:, known]

        noise, prior = Noise.independent(np.full(known.sum(), 0.01)), (x[:, columns], self.prior[1])
        objective = Objective.of(own, traits[:, known], noise, args=[x], prior=prior, scale=10)
        x[:, columns] = descend(objective, x[:, columns], 4, least_gain=0.5)[0]
        return np.asarray(x)


class Bank:
    """The signal of each of a body's draws. Their number is a power of 2."""

    def __init__(self, body: Body, x: Floats) -> None:
        model = body.model
        traits = np.nan_to_num(body.traits(x))
        alike = traits
        if model.magnitudes:  # A source and its reverse then read the same.
            axes = traits[:, 3:6]
            alike = np.c_[traits[:, :3], 2 * (axes[:, None] * axes[..., None]).reshape(-1, 9)]
        order = _clustered(alike)
        self.x, self.traits = x[order], traits[order]
        centres = alike[order].reshape(2**_HALVINGS, -1, alike.shape[1]).mean(axis=1)
        nearest = np.asarray(KDTree(centres).query(centres, [2, 3])[1])
        # A pose's clusters are so wide that each may hold a minimum of its own.
        self._neighbours = nearest[:, :0] if model.question.targets else nearest
        self.signals = np.nan_to_num(
            model.coarse.signal(self.x, body.there[None]), posinf=0, neginf=0
        )

    def best(
        self, table: Floats, values: Floats, level: Floats, present: Bools, tries: int
    ) -> tuple[Floats, Floats]:
        """Starts (row, try, coordinate) for `values` of this `level`, whitened as `table` is.

        Each is scaled to fit, and the logarithm of that factor is given too.
        """
        weights = present / (1 + _MISMATCH**2 * level)
        # Single precision halves the work, once each signal is of the order of 1.
        sizes = np.maximum(abs(table).max(axis=1), 1e-300)
        shapes = (table / sizes[:, None]).T.astype(np.float32)
        squares, log_sizes = shapes**2, np.log(sizes).astype(np.float32)
        heaviest = np.maximum(weights.max(axis=1, keepdims=True), 1e-300)
        pulls = (weights * values / np.sqrt(heaviest)).astype(np.float32)
        weights = (weights / heaviest).astype(np.float32)
        log_roots = np.log(heaviest).astype(np.float32) / 2
        chosen, scales = [], []
        for rows in in_blocks(len(values), _COSTS_AT_ONCE // len(table)):
            overlap = np.maximum(pulls[rows] @ shapes, 1e-15)
            ratio = overlap / (weights[rows] @ squares + 1e-20)
            log_scale = np.log(ratio) - log_sizes - log_roots[rows]
            chosen.append(own := self._leaders(overlap * ratio - np.square(log_scale), tries))
            scales.append(np.take_along_axis(log_scale, own, axis=1))
        return self.x[np.concatenate(chosen)], np.nan_to_num(np.concatenate(scales)).clip(-8, 8)

    def beside(self, fit: Linearised, tries: int) -> Floats:
        """Starts (row, try, coordinate) that best explain what a fit of other bodies leaves."""
        step = max(len(self.x) // _SCORED_DRAWS, 1)
        gains, amounts, _ = fit.scores(self.signals[None, ::step, None])
        log_scale = np.log(np.maximum(amounts[..., 0], 1e-300))
        return np.asarray(self.x[::step][self._leaders(gains - np.square(log_scale), tries)])

    def _leaders(self, gain: Floats, count: int) -> Ints:
        """For each row, the best draw of each of the `count` best clusters.

        One that a neighbour beats lies on the slope of the same minimum, and so comes last.
        """
        grouped = gain.reshape(len(gain), 2**_HALVINGS, -1)
        within = grouped.argmax(axis=2)
        best = np.take_along_axis(grouped, within[..., None], 2)[..., 0]
        beaten = (best[:, self._neighbours] > best[..., None]).any(axis=2)
        clusters = np.lexsort([-best, beaten])[:, :count]
        return np.asarray(clusters * grouped.shape[2] + np.take_along_axis(within, clusters, 1))


def _clustered(traits: Floats) -> Ints:
    """An order in which each stretch of draws is alike."""
    order = np.arange(len(traits))[None]
    for _ in range(_HALVINGS):
        own = traits[order]
        widest = own[np.arange(len(own)), :, own.var(axis=1).argmax(axis=1)]
        order = np.take_along_axis(order, widest.argsort(axis=1), 1).reshape(2 * len(order), -1)
    return order.ravel()
